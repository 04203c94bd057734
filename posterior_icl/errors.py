"""The ways in which a well-formed request can go unanswered."""

from typing import Any


class LimitError(ValueError):
    """The request is valid, but past a stated limit of size or precision.

    The message names the limit. It is a `ValueError`, so code that catches those catches this too.

    Example:
        >>> from posterior_icl import Besov, LimitError
        >>> try:
        ...     Besov(2, dim=50)
        ... except LimitError:
        ...     print("too many dimensions")
        too many dimensions
    """


class ConvergenceError(RuntimeError):
    """The oracle's sampler could not meet its tolerance on a prompt.

    It takes the place of a poor answer. If you capped `draws`, raise the cap. Otherwise loosen `tolerance`,
    or check that the prompt could have come from the prior. The other prompts of the call are finished first.

    Attributes:
        diagnostic: The name of the check that failed, such as "mc_error", "low_ess" or "missed_mode".
        prompts: The positions of the prompts that failed, or None if the whole call was given up.
        posterior: The `Posterior` of all the prompts, in NumPy arrays with a batch axis, or None likewise.
            The row of one that failed holds its last attempt, or NaN if there was none.

    Example:
        >>> from posterior_icl import Besov, ConvergenceError, PosteriorMean
        >>> prior = Besov(2, dim=2, noise=1e-4)
        >>> tasks = prior.sample(2, n=128)
        >>> try:
        ...     PosteriorMean(prior, draws=256)(tasks.x, tasks.y, tasks.x_query)
        ... except ConvergenceError as error:
        ...     print(error.diagnostic)
        low_ess
    """

    diagnostic: str | None = None
    prompts: Any = None
    posterior: Any = None


class CollapseWarning(RuntimeWarning):
    """A few prior draws carry all the weight, so their average is not the posterior mean.

    It comes from `method="prior"`, which weights random functions from the prior by how well they fit. With
    low noise or many examples, almost none of them fit. The default method does not have this problem.

    Example:
        >>> import warnings
        >>> from posterior_icl import Besov, PosteriorMean
        >>> prior = Besov(2, noise=0.01)
        >>> tasks = prior.sample(1, n=32)
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     _ = PosteriorMean(prior, "prior", draws=100)(tasks.x, tasks.y, tasks.x_query)
        >>> "CollapseWarning" in [each.category.__name__ for each in caught]
        True
    """


class PoorFitWarning(UserWarning):
    """The prior cannot explain the data that `fit` was given.

    The predictions are still the posterior mean, but of a prior that the data contradict, so they may be
    poor and their `std` is not to be trusted. The usual causes are responses in other units than the
    prior's, and a `noise` that is far too small. The message says what does not fit.

    Example:
        >>> import warnings
        >>> from posterior_icl import Linear, PosteriorMean
        >>> tasks = Linear(dim=3).sample(1, n=50)
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     _ = PosteriorMean(Linear(dim=3)).fit(tasks.x[0], tasks.y[0] + 100)
        >>> "PoorFitWarning" in [each.category.__name__ for each in caught]
        True
    """
