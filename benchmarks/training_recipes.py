"""Time to equal risk: the default recipe beside the paper's, on one and the same network.

The paper's recipe (one query a sequence, a noisy target, AdamW with a cosine schedule) runs at several
learning rates, and its best result is the risk to reach. The default recipe then runs with more and
more steps, each run a whole schedule, until it gets there.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import pandas as pd

from posterior_icl.commands.options import Command, prior_options
from posterior_icl.transformer import RECIPES, train


def run(name, prior, recipe, device):
    """Seconds of training, and the geometric mean over n of the validation risk."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"oracle": False, "validation_prompts": 2000, "report_every": recipe.steps}
        train(prior, folder, recipe, device=device, progress=False, **options)
        log = pd.read_csv(Path(folder, "log.csv"))
    seconds, risk = log.seconds.max(), np.exp(np.log(log.risk).mean())
    print(f"{name:8} {recipe.learning_rate:8g} {recipe.steps:7} {seconds:8.1f} {risk:9.2e}", flush=True)
    return risk, seconds


@click.command(cls=Command, help=__doc__)
@prior_options
@click.option("--steps", default=4000, show_default=True, help="Of the paper's recipe.")
@click.option("--batch", default=32, show_default=True, help="Of the paper's recipe.")
@click.option("--learning-rate", "rates", multiple=True, default=(3e-4, 1e-3, 3e-3, 1e-2), show_default=True)
@click.option("--device", default="cpu", show_default=True)
def main(prior, preset, steps, batch, rates, device):
    default = RECIPES["small"]
    if preset == "paper":
        default = replace(default, lengths=RECIPES["paper"].lengths)
    shared = {"architecture": default.architecture, "lengths": default.lengths}
    no_curriculum = {"dimension_curriculum": 0, "smoothness_curriculum": 0, "prompts_per_function": 1}
    paper = replace(RECIPES["paper"], steps=steps, batch=batch, **shared, **no_curriculum)
    print("recipe       rate   steps  seconds      risk")
    target, paper_seconds = min(run("paper", prior, replace(paper, learning_rate=it), device) for it in rates)
    for count in np.geomspace(steps / 32, 2 * steps, 13).round():
        risk, seconds = run("default", prior, replace(default, steps=count), device)
        if risk <= target:
            print(f"The default recipe reaches {target:.2e} in 1/{paper_seconds / seconds:.1f} of the time.")
            return
    print(f"The default recipe did not reach {target:.2e}.")


if __name__ == "__main__":
    main()
