"""For a solver that spends most of its time on the evidence: computing that only if somebody reads it."""

from collections.abc import Callable
from dataclasses import astuple, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import ConvergenceError
from ..kernels import Backend
from ..prompts import Prompts
from .posterior import Posterior
from .refinement import AutoMethod, Visitor


class DeferredPosterior(Posterior):
    """A posterior whose `log_evidence` is computed when it is first read."""

    @classmethod
    def of(cls, fields: dict[str, Any], log_evidence: Callable[[], Any]) -> "DeferredPosterior":
        posterior = object.__new__(cls)
        vars(posterior).update(fields, _compute=log_evidence)
        vars(posterior).pop("log_evidence", None)
        return posterior

    @cached_property
    def log_evidence(self) -> Any:  # type: ignore[override]
        return vars(self)["_compute"]()

    def mapped(self, function: Callable[[np.ndarray], Any]) -> "DeferredPosterior":
        """Return the posterior with `function` applied to each field."""
        fields = {name: function(it) for name, it in vars(self).items() if name != "_compute"}
        return self.of(fields, lambda: function(self.log_evidence))

    def __reduce__(self) -> tuple[Any, ...]:
        return Posterior, astuple(self)


class DeferringMethod:
    """Answers with the `quick` method, whose evidence means nothing, and leaves that to the `full` one."""

    def __init__(self, quick: AutoMethod, full: AutoMethod) -> None:
        self._quick = quick
        self._full = full
        self.check = quick.check

    def __call__(self, backend: Backend, prompts: Prompts, visit: Visitor | None = None) -> Posterior:
        # The caller may change the arrays before the evidence is read.
        examples = replace(prompts, x=prompts.x.copy(), y=prompts.y.copy(), x_query=prompts.x_query[:, :0])

        def completed(posterior: Posterior) -> Posterior:
            return DeferredPosterior.of(vars(posterior), lambda: self._full(backend, examples).log_evidence)

        try:
            return completed(self._quick(backend, prompts, visit))
        except ConvergenceError as error:
            if error.posterior is not None:
                error.posterior = completed(error.posterior)
            raise
