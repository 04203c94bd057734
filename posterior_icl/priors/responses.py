"""Priors that take either a `noise` or a `likelihood`."""

from dataclasses import dataclass, field
from typing import Any

from ..checks import one_of
from ..hyperpriors import checked_noise
from ..labels import NAMED_LIKELIHOODS
from ..likelihoods import Likelihood, additive_noise
from .base import Prior

USUAL_NOISE = 0.1


@dataclass(frozen=True)
class TakesLikelihood(Prior):
    """The base of the priors that have both settings. Their `likelihood` always ends up a `Likelihood`."""

    # The likelihood that the noise gave, which `dataclasses.replace` must not carry past a change.
    _noise: Likelihood | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        # The field's default would hide a likelihood that a subclass gives as a class attribute.
        if self.likelihood is None and isinstance(type(self).likelihood, Likelihood):
            vars(self)["likelihood"] = type(self).likelihood
        super().__post_init__()

    @property
    def has_noise(self) -> bool:
        """Whether the responses come from `noise`, and not from a `likelihood` that was given."""
        return self.likelihood is None or self.likelihood is self._noise

    @property
    def likelihood_name(self) -> str | None:
        """The name of a likelihood such as "logistic", or None for any other."""
        return next((name for name, it in NAMED_LIKELIHOODS.items() if it == self.likelihood), None)

    def checked_responses(self: Any) -> dict[str, Any]:
        """Return the settings for Gaussian noise, or for a likelihood that has a name."""
        if self.has_noise:
            noise = checked_noise(self.noise, self.may_be_noiseless)
            likelihood = additive_noise("gaussian", noise)
            return {"noise": noise, "likelihood": likelihood, "_noise": likelihood}
        if self.noise != USUAL_NOISE:
            raise ValueError("give either a likelihood or the settings of the noise, not both")
        if self.likelihood is type(self).likelihood and isinstance(self.likelihood, Likelihood):
            return {}
        name = one_of("likelihood", self.likelihood_name or self.likelihood, tuple(NAMED_LIKELIHOODS))
        return {"likelihood": NAMED_LIKELIHOODS[name]}

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({"likelihood": self.likelihood_name} if self.likelihood_name else {})
