"""A transformer for any prior: a shipped one where there is one, otherwise one trained once and kept."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

import filelock
import platformdirs
import torch

from posterior_icl.digests import content_digest
from posterior_icl.errors import LimitError
from posterior_icl.likelihoods import GaussianNoise
from posterior_icl.priors import Besov, GaussianProcess, Prior, same_distribution
from posterior_icl.priors.base import TASK_SHARE
from posterior_icl.transformer.batches import prompts_digest
from posterior_icl.transformer.checkpoints import FORMAT_VERSION, MODEL_FILE, Checkpoint
from posterior_icl.transformer.linear.keys import has_inputs_in_cube
from posterior_icl.transformer.predictor import TransformerPredictor, load_transformer
from posterior_icl.transformer.recipe import RECIPES, Recipe
from posterior_icl.transformer.training import train

SHIPPED = Path(__file__).parent / "weights"

_TERMS_A_STEP = 2**23


def transformer_for(
    prior: Prior, device: str | torch.device = "cpu", progress: bool = True, recipe: Recipe | None = None
) -> TransformerPredictor:
    """Return a transformer for a prior: the shipped one if there is one, or else one from a cache.

    A missing one is trained first, and resumes if it is interrupted. That takes two or three minutes on two
    cores, or up to 25 for a Besov prior in two dimensions. It is kept in the user's cache folder, or in
    `$POSTERIOR_ICL_CACHE`.

    Args:
        prior: The distribution of tasks that the model is to have been trained on.
        device: Where it trains and runs, such as "cpu" or "cuda".
        progress: Whether to show a progress bar if it has to be trained.
        recipe: How to train it. With a recipe, the shipped models are skipped.

    Returns:
        The model, as a predictor.

    Example:
        >>> from posterior_icl import Besov, Mixture
        >>> from posterior_icl.transformer import transformer_for
        >>> transformer_for(Mixture([Besov(2), Besov(4)])).lengths  # this one is shipped
        (8, 65536)
    """
    if recipe is None:
        for path in sorted(SHIPPED.glob("*.safetensors")):
            checkpoint = Checkpoint.load(path)
            if same_distribution(checkpoint.prior, prior):
                return TransformerPredictor(checkpoint.network(), prior, checkpoint.recipe.lengths, device)
        recipe = _usual_recipe(prior)
    folder = _cache_folder(prior, recipe)
    if not (folder / MODEL_FILE).exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        if progress:
            print(f"Training a transformer for this prior, once. It is kept in {folder}", file=sys.stderr)
        # A second caller waits here, and then finds the run finished.
        with filelock.FileLock(folder.with_suffix(".lock")):
            train(
                prior, folder, recipe, device=device, oracle=False, validation_prompts=64, progress=progress
            )
    return load_transformer(folder, device)


def _usual_recipe(prior: Prior) -> Recipe:
    """Choose linear attention for the families that it is known to learn, and otherwise the small encoder."""
    families = (Besov, GaussianProcess) if prior.dim == 1 else (Besov,)
    is_known = all(
        isinstance(each, families) and isinstance(each.likelihood, GaussianNoise) and not each.hyperpriors
        for each in prior.components
    )
    if is_known and prior.dim <= 2 and has_inputs_in_cube(prior):
        recipe = RECIPES["long" if prior.dim == 1 else "long-2d"]
        if _is_quick_to_draw(prior, recipe):
            return recipe
    return RECIPES["small"]


def _is_quick_to_draw(prior: Prior, recipe: Recipe) -> bool:
    """Tell whether the recipe can afford its functions. A very rough one has millions of terms at long n."""
    try:
        terms = max(each.truncated(recipe.lengths[1], TASK_SHARE).function_size for each in prior.components)
    except LimitError:
        return False
    return bool(terms * recipe.batch // recipe.prompts_per_function <= _TERMS_A_STEP)


def _cache_folder(prior: Prior, recipe: Recipe) -> Path:
    cache = os.environ.get("POSTERIOR_ICL_CACHE") or platformdirs.user_cache_dir("posterior-icl")
    identity: list[object] = [FORMAT_VERSION, prior.describe(), recipe.describe()]
    if prompts := prompts_digest(prior, recipe):  # a description cannot tell that a user's code has changed
        identity += [prompts, prior.probes()]
    settings = json.dumps(identity, sort_keys=True)
    return Path(cache, "transformers", content_digest([settings]))
