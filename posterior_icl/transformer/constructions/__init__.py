"""The two transformers whose weights the theory writes down. Neither is trained."""

from posterior_icl.transformer.constructions.lasso import RampLasso
from posterior_icl.transformer.constructions.lasso_transformer import LassoTransformer
from posterior_icl.transformer.constructions.posterior import ExactMapTransformer
from posterior_icl.transformer.constructions.posterior_relu import ReluTransformer

__all__ = ["ExactMapTransformer", "LassoTransformer", "RampLasso", "ReluTransformer"]
