"""The named ways in which a posterior can fail its checks."""

from enum import Enum

from ..errors import ConvergenceError


class Failure(Enum):
    """A `ConvergenceError` carries one of these names, in lower case, as its `diagnostic`."""

    MC_ERROR = "the importance weights stay too uneven for the mean to meet the tolerance"
    LOW_ESS = "the importance weights stay too uneven to give enough effective draws"
    EVIDENCE_ERROR = "the importance weights stay too uneven for the evidence to meet the tolerance"
    REPLICATES_DISAGREE = "the importance weights stay too uneven between the replicates"
    MISSED_MODE = "the fit is poor or few searches found it, so a mode may have been missed"
    UNRESOLVED_SETTINGS = "quadrature cannot resolve the posterior of the settings"
    TOO_FEW_DRAWS = "the first attempt needs more draws than are allowed"
    TEMPERING_STALLED = "tempering did not reach the posterior"
    SINGULAR = "the noise is too small beside the prior for float64: a covariance is singular"
    NOT_FINITE = "a log-weight or a moment is NaN or +inf: a drawn function or its likelihood is not finite"
    NO_SUPPORT = "every log-weight is -inf: no draw gives the prompt any likelihood"

    def error(self, details: str = "") -> ConvergenceError:
        """Return the exception to raise, with any `details` after the cause."""
        error = ConvergenceError(f"{self.value} ({self.name.lower()}){details}")
        error.diagnostic = self.name.lower()
        return error
