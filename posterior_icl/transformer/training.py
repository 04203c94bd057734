"""Training from start to finish: resuming, validating, reporting and saving."""

from __future__ import annotations

import contextlib
import math
import os
import time
from pathlib import Path

import torch
from tqdm.auto import tqdm

from posterior_icl.checks import whole
from posterior_icl.oracle import PosteriorMean
from posterior_icl.priors import Prior
from posterior_icl.progress import progress_bar
from posterior_icl.transformer.checkpoints import Checkpoint
from posterior_icl.transformer.folder import TrainingFolder
from posterior_icl.transformer.predictor import TransformerPredictor
from posterior_icl.transformer.processes import Processes, available_device, join_processes
from posterior_icl.transformer.recipe import RECIPES, Recipe
from posterior_icl.transformer.trainer import Trainer
from posterior_icl.transformer.validation import Validation

_REPORTS = 20
_MOST_STEPS_BETWEEN_REPORTS = 5000


def train(
    prior: Prior,
    out: str | os.PathLike[str],
    recipe: Recipe = RECIPES["small"],
    *,
    device: str | torch.device = "cpu",
    compile: bool = False,
    workers: int = 0,
    oracle: bool = True,
    validation_prompts: int = 256,
    report_every: int | None = None,
    until: int | None = None,
    progress: bool = True,
) -> TransformerPredictor:
    """Train a transformer to predict in context on tasks from a prior, or resume that run.

    The arguments after `recipe` say where and how visibly it runs, and may change when it resumes.

    Args:
        prior: The distribution of the training tasks.
        out: The folder for the checkpoints, log.csv and the learning curve. One that holds another run, or
            other files, is refused.
        recipe: The network and how to train it.
        device: Where to train, such as "cpu" or "cuda".
        compile: Whether to use `torch.compile`, which pays on a GPU after a few thousand steps.
        workers: The number of processes that draw prompts ahead of time. With 0 they are drawn between steps.
        oracle: Whether to log the Bayes risk, and the excess risk above it, on the validation prompts.
        validation_prompts: The number of those prompts at each of the shortest, a middle and the longest n.
        report_every: The steps between reports, each with a checkpoint. By default it is a twentieth of the
            run, and at most 5,000.
        until: A step after which to pause.
        progress: Whether to show a progress bar.

    Returns:
        The model after the last step, as a predictor.

    Example:
        >>> from posterior_icl import Linear
        >>> from posterior_icl.transformer import Architecture, Recipe, train
        >>> recipe = Recipe(Architecture(layers=1), lengths=(8, 8), steps=2)  # far too short to learn
        >>> model = train(Linear(dim=2), "runs/first", recipe, progress=False)
        >>> tasks = model.prior.sample(3, n=8, queries=5)
        >>> model(tasks.x, tasks.y, tasks.x_query).shape
        (3, 5)
    """
    workers = whole("workers", workers)
    validation_prompts = whole("validation_prompts", validation_prompts, 2)
    last = recipe.steps if until is None else min(whole("until", until, 1), recipe.steps)
    if report_every is None:
        report_every = min(math.ceil(recipe.steps / _REPORTS), _MOST_STEPS_BETWEEN_REPORTS)
    report_every = whole("report_every", report_every, 1)
    folder = TrainingFolder(Path(out))
    with contextlib.ExitStack() as stack:
        processes = stack.enter_context(join_processes(available_device(device)))
        claimed = stack.enter_context(folder.claim(prior, recipe)) if processes.is_leader else None
        checkpoint = processes.from_leader(claimed)
        if checkpoint.step < last:
            trainer = Trainer(prior, checkpoint, processes, compile, workers)
            reporter = None
            if processes.is_leader:
                reference = PosteriorMean(prior) if oracle else None
                validation = Validation(prior, recipe.lengths, validation_prompts, reference)
                # The mean pace includes the pauses for reports, so it estimates the time left best.
                bar = progress_bar(
                    progress, desc="training", total=recipe.steps, initial=trainer.step, smoothing=0
                )
                reporter = _Reporter(folder, validation, stack.enter_context(bar), checkpoint)
            checkpoint = _run(trainer, processes, reporter, last, report_every)
        if processes.is_leader:
            folder.publish(checkpoint)
        return TransformerPredictor.from_checkpoint(checkpoint, processes.device)


class _Reporter:
    """A reporter does the leader's extra work: the progress bar, validation, the log and the checkpoints."""

    def __init__(self, folder: TrainingFolder, validation: Validation, bar: tqdm, start: Checkpoint) -> None:
        self.bar = bar
        self.log = list(start.log)
        self._folder = folder
        self._validation = validation
        self._seconds = self.log[-1]["seconds"] if self.log else 0.0

    def report(self, trainer: Trainer, loss: float, seconds: float) -> None:
        self._seconds += seconds
        rows = self._validation.score(trainer.predictor())
        self.log += [{"step": trainer.step, "seconds": self._seconds, "loss": loss, **row} for row in rows]
        self._folder.save(trainer.checkpoint(self.log))
        self.bar.set_postfix({f"risk at n={row['n']}": f"{row['risk']:.2e}" for row in rows})


def _run(
    trainer: Trainer, processes: Processes, reporter: _Reporter | None, last: int, report_every: int
) -> Checkpoint:
    while trainer.step < last:
        first = trainer.step
        started = time.perf_counter()
        total = torch.zeros((), device=processes.device)
        for loss in trainer.steps_until(min(first - first % report_every + report_every, last)):
            total += loss
            if reporter:
                reporter.bar.update()
        mean_loss = processes.mean(total) / (trainer.step - first)
        if not math.isfinite(mean_loss):
            raise ValueError(
                f"training diverged between steps {first} and {trainer.step}, and those steps "
                "were not saved; try a lower learning rate in another folder"
            )
        if reporter:
            reporter.report(trainer, mean_loss, time.perf_counter() - started)
    return trainer.checkpoint(reporter.log if reporter else [])
