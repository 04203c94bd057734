"""The risk of the transformer that `bench` uses for a prior, over the oracle's on the same fresh prompts."""

import click

from posterior_icl import evaluate
from posterior_icl.commands.options import Command, prior_options
from posterior_icl.transformer import load_transformer, transformer_for

FEWEST_TASKS = 200
SHORT = 32


@click.command(cls=Command, help=__doc__)
@prior_options
@click.option("--n", "lengths", type=int, multiple=True, help="[default: the trained lengths, by doubling]")
@click.option("--tasks", default=20_000, show_default=True, help=f"Up to n = {SHORT}; then fewer, as 1/n.")
@click.option("--model", "path", help="Score this checkpoint instead.")
def main(prior, preset, lengths, tasks, path):
    model = load_transformer(path) if path else transformer_for(prior)
    shortest, longest = model.lengths
    for n in lengths or [shortest << octave for octave in range((longest // shortest).bit_length())]:
        count = min(tasks, max(tasks * SHORT // n, FEWEST_TASKS))
        row = evaluate({"model": model}, prior, n, count, queries=64).set_index("predictor").loc["model"]
        interval = f"[{row.bayes_ratio_low:.3f}, {row.bayes_ratio_high:.3f}]"
        print(
            f"n = {n:<6} {count:6} prompts  risk {row.risk:.4g}  ratio {row.bayes_ratio:.3f} {interval}",
            flush=True,
        )


if __name__ == "__main__":
    main()
