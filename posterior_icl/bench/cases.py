"""Test distributions, and the labels that they carry in the tables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..priors import Prior, WaveletPrior, same_distribution
from ..priors.inputs import probe_generator
from .shown_settings import ShownSettings

Tests = Prior | Iterable[Prior] | Mapping[str, Prior] | None

WHOLE_PRIOR = "all"
NO_SHIFT = "none"


@dataclass(frozen=True)
class Case:
    """A case is a test distribution μ. `name` is unique within a run; `beta` and `shift` describe it."""

    name: str
    beta: str
    shift: str
    prior: Prior


def cases_of(prior: Prior, test: Tests, hints: Mapping[str, Prior] | None = None) -> list[Case]:
    """Label the `test` argument of `evaluate` by how each distribution differs from `prior`.

    `hints` has the user's names for some of them, which stand for code that has no name of its own.
    """
    if test is None:
        return [Case(f"beta={WHOLE_PRIOR}", WHOLE_PRIOR, NO_SHIFT, prior)]
    if isinstance(test, Mapping):
        named = list(test.items())
    else:
        named = [("", each) for each in (test if isinstance(test, Iterable) else [test])]
    if not named or not all(isinstance(each, Prior) for _, each in named):
        raise ValueError(f"test must be a prior, or a non-empty list or dict of priors, not {test!r}")
    for _, each in named:
        if each.dim != prior.dim:
            raise ValueError(f"every test distribution must have the prior's domain, with dim={prior.dim}")
        prior.check_inputs("a test distribution's x", each.draw_inputs(probe_generator(), 1024))
    components = [it for each in (prior, *(each for _, each in named)) for it in each.components]
    show_index_dim = len({it.index_dim for it in components if isinstance(it, WaveletPrior)}) > 1
    shown = ShownSettings(components, [*(hints or {}).items(), *named])
    cases = []
    for name, each in named:
        beta, shift = _labels(each, prior, shown, show_index_dim)
        default_name = f"beta={beta}" + (f", {shift}" if shift != NO_SHIFT else "")
        cases.append(Case(str(name) or default_name, beta, shift, each))
    names = [case.name for case in cases]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two test distributions are both {repeated[0]!r}; drop one, or name them in a dict")
    return cases


def _labels(test: Prior, prior: Prior, shown: ShownSettings, show_index_dim: bool) -> tuple[str, str]:
    has_beta = len(test.components) == 1 and isinstance(test.components[0], WaveletPrior)
    if not has_beta and same_distribution(test, prior):
        return WHOLE_PRIOR, NO_SHIFT
    betas = [_difficulty(component, prior, shown, show_index_dim) for component in test.components]
    changes = [change for component in test.components for change in _changes(component, prior, shown)]
    if len(set(test.weights)) > 1:
        changes.append(_setting("weights", list(test.weights)))
    return "+".join(betas), " ".join(dict.fromkeys(changes)) or NO_SHIFT


def _difficulty(component: Prior, prior: Prior, shown: ShownSettings, show_index_dim: bool) -> str:
    """Return a component's smoothness or family, and what tells the prior's ones of that kind apart."""

    def kind(it: Prior) -> str:
        if not isinstance(it, WaveletPrior):
            return type(it).__name__
        return f"{it.alpha:g}" + (f" r={it.index_dim}" if show_index_dim else "")

    peers = [shown.of(each) for each in prior.components if kind(each) == kind(component)]
    varying = [
        (key, it)
        for key, it in shown.of(component).items()
        if any(p.get(key) != peers[0].get(key) for p in peers)
    ]
    return " ".join([kind(component), *(_setting(*each) for each in varying)])


def _changes(component: Prior, prior: Prior, shown: ShownSettings) -> list[str]:
    """Return the settings, difficulty aside, in which a component differs from the prior's nearest."""
    settings = shown.of(component)
    difficulty = _difficulty(component, prior, shown, True)
    peers = [it for it in prior.components if _difficulty(it, prior, shown, True) == difficulty]
    differences = [
        [key for key in settings if shown.of(peer).get(key) != settings[key]]
        for peer in peers or prior.components
    ]
    keys = min(([key for key in it if key not in ("alpha", "index_dim")] for it in differences), key=len)
    return [_setting(key, settings[key]) for key in keys]


def _setting(key: str, value: object) -> str:
    if isinstance(value, list):
        return f"{key}=({', '.join(it if isinstance(it, str) else f'{it:g}' for it in value)})"
    return f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
