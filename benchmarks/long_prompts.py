"""The time of the shipped linear transformer, beside a softmax encoder and the oracle on the same prompts.

The encoder has the shape of the `besov` recipe. Its weights are random, which does not change its time.
"""

from timing import best_time, peak_megabytes, report

from posterior_icl import Besov, Mixture, PosteriorMean
from posterior_icl.transformer import RECIPES, TransformerPredictor, transformer_for
from posterior_icl.transformer.networks import build_network, initial_weights

PRIOR = Mixture([Besov(2), Besov(4)])
SIZES = (32, 256), (1024, 32), (16_384, 4), (65_536, 4), (2**20, 1)  # examples and prompts
LONGEST_FOR_SOFTMAX = 16_384


def main():
    shape = RECIPES["besov"].architecture
    softmax = TransformerPredictor(build_network(shape, 1, initial_weights(shape, 1, 0)), PRIOR, (1, 2**20))
    linear = transformer_for(PRIOR)
    linear.lengths = softmax.lengths
    models = {"linear": linear, "oracle": PosteriorMean(PRIOR), "softmax": softmax}
    times = {}
    for n, count in SIZES:
        tasks = PRIOR.sample(count, n, queries=64)
        line = f"n = {n:<8}"
        for name, model in models.items():
            if model is not softmax or n <= LONGEST_FOR_SOFTMAX:

                def call(model=model, tasks=tasks):
                    return model(tasks.x, tasks.y, tasks.x_query)

                times[name, n] = best_time(call, 2)[0] / count
                line += f"  {name} {times[name, n] * 1e3:8.2f} ms a prompt, {peak_megabytes(call):.0f} MB"
        print(line, flush=True)
    report(
        [("softmax over linear at n = 16,384", times["softmax", 16_384] / times["linear", 16_384], 100)],
        [("time of 16 times the examples", times["linear", 2**20] / times["linear", 65_536], 20)],
    )


if __name__ == "__main__":
    main()
