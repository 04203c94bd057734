"""Transformers that learn in context: their layers, their training and their checkpoints."""

from posterior_icl.transformer.architecture import Architecture
from posterior_icl.transformer.predictor import TransformerPredictor, load_transformer
from posterior_icl.transformer.pretrained import transformer_for
from posterior_icl.transformer.pretraining_size import risk_against_prompts
from posterior_icl.transformer.recipe import RECIPES, Recipe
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
