"""Transformers that learn in context: their layers, their training and their checkpoints."""

from posterior_icl.transformer.architecture import Architecture
from posterior_icl.transformer.predictor import TransformerPredictor, load_transformer
from posterior_icl.transformer.pretrained import transformer_for
from posterior_icl.transformer.pretraining_size import risk_against_prompts
from posterior_icl.transformer.recipe import RECIPES as _RECIPES
from posterior_icl.transformer.recipe import Recipe
from posterior_icl.transformer.training import train

__all__ = [
    "RECIPES",
    "Architecture",
    "Recipe",
    "TransformerPredictor",
    "load_transformer",
    "risk_against_prompts",
    "train",
    "transformer_for",
]

# A dict cannot carry a docstring to the module that imports it.
RECIPES = _RECIPES
"""These are the ready-made recipes, by the names that `posterior-icl train --recipe` takes.

"small" and "long" suit a laptop, for n up to 128 and 65,536; "long-2d" is the second for two dimensions.
"long-shipped" and "single-index" trained the two shipped models. "besov" is a larger encoder, for a GPU.
"paper" is the recipe of Ma, Wang and Samworth (arXiv:2510.23254, Appendix I).

Example:
    >>> from dataclasses import replace
    >>> from posterior_icl.transformer import RECIPES
    >>> list(RECIPES)
    ['small', 'long', 'long-2d', 'long-shipped', 'besov', 'single-index', 'paper']
    >>> replace(RECIPES["besov"], steps=1000).batch
    512
"""
