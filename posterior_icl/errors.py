"""The ways in which a well-formed request can go unanswered."""


class LimitError(ValueError):
    """The request is past a stated limit of size or precision."""


class ConvergenceError(RuntimeError):
    """The sampler could not meet its tolerance on a prompt."""


class CollapseWarning(RuntimeWarning):
    """A few prior draws carry all the weight, so their average is not the posterior mean."""
