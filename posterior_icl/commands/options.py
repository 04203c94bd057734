"""What the subcommands share: the flags of a prior, flags with several values, and plain errors."""

from __future__ import annotations

import functools
import itertools
import os
import pkgutil
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from ..errors import ConvergenceError

if TYPE_CHECKING:
    from ..priors import Mixture, Prior

PRESETS: dict[str, dict[str, Any]] = {
    # Section 5 of Ma, Wang and Samworth.
    "paper": {"alpha": (2, 2.5, 3, 4), "dim": 5, "index_dim": (1,), "noise": 0.01, "basis": "line"},
}


class Command(click.Command):
    """This command reads `--alpha 2 4` as `--alpha 2 --alpha 4`, and reports bad input plainly."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [option for option in self.get_params(ctx) if isinstance(option, click.Option)]
        flags = {flag for option in options for flag in option.opts}
        lists = {flag for it in options if it.multiple and it.nargs == 1 for flag in it.opts}
        spelled_out = []
        open_list = None
        for previous, word in itertools.pairwise(["", *args]):
            if word in flags or word.startswith("--"):
                flag = word.partition("=")[0]
                open_list = flag if flag in lists else None
            elif open_list and previous != open_list:
                spelled_out.append(open_list)
            spelled_out.append(word)
        return super().parse_args(ctx, spelled_out)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings(), _ctrl_c_stops_at_once():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except (ValueError, OSError, ConvergenceError) as error:
            notes = getattr(error, "__notes__", [])
            raise click.ClickException("\n".join([str(error), *notes])) from error


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


@contextmanager
def _ctrl_c_stops_at_once() -> Iterator[None]:
    """Let Ctrl-C kill the process, since Python would first wait for a compiled call that can take minutes.

    That is safe, because every command resumes after a kill.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _use_preset(ctx: click.Context, _: click.Parameter, name: str | None) -> str | None:
    if name is not None:
        ctx.default_map = PRESETS[name]
    return name


def imported(reference: str) -> Any:
    """Import the object `package.module:name`, looking in the current folder first, as `python -m` does."""
    if ":" not in reference:
        raise ValueError(f"{reference!r} is not of the form package.module:name")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return pkgutil.resolve_name(reference)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot import {reference}: {error}") from error


def imported_prior(reference: str) -> Prior:
    from ..priors import Prior

    if not isinstance(prior := imported(reference), Prior):
        raise ValueError(f"{reference} must be a prior, such as a LatentPrior or a Mixture, not {prior!r}")
    return prior


def oracle_options(command: Callable[..., None]) -> Callable[..., None]:
    for flag in (
        click.option("--scheduler", metavar="ADDRESS", help="Run the shards on this Dask cluster."),
        click.option("--device", default="cpu", show_default=True, help="Where oracles and transformer run."),
        click.option(
            "--tolerance", default=0.1, show_default=True, help="Monte Carlo error over posterior s.d."
        ),
        click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True),
    ):
        flag(command)
    return command


_WAVELET_FLAGS = "preset", "alpha", "dim", "index_dim", "weights", "noise", "scale", "basis", "wavelet"
_PRIOR_FLAGS = [
    click.option("--prior", metavar="MODULE:NAME", help="Any prior object, in place of the next nine flags."),
    click.option(
        "--preset",
        type=click.Choice(list(PRESETS)),
        is_eager=True,
        callback=_use_preset,
        help="Start from Section 5 of the paper. Other flags override it.",
    ),
    click.option(
        "--alpha",
        type=float,
        multiple=True,
        default=(2, 4),
        metavar="A...",
        help="Smoothness of each pretraining component.  [default: 2 4]",
    ),
    click.option("--dim", type=int, help="Dimension of x.  [default: 1, or 5 with --index-dim]"),
    click.option(
        "--index-dim",
        type=int,
        multiple=True,
        metavar="P...",
        help="Use multi-index components, one for each pair of alpha and P.",
    ),
    click.option(
        "--weights",
        type=float,
        multiple=True,
        metavar="W...",
        help="Weight of each component, alpha varying fastest.  [default: equal]",
    ),
    click.option("--noise", default=0.1, show_default=True, help="Standard deviation of y - g(x)."),
    click.option("--scale", default=2.0, show_default=True, help="C0 of equation (7)."),
    click.option(
        "--basis",
        type=click.Choice(["periodic", "line", "cdv"]),
        default="periodic",
        show_default=True,
        help="How the wavelets meet the ends of the interval.",
    ),
    click.option("--wavelet", default="db6", show_default=True, help="A Daubechies wavelet or symlet."),
]


def prior_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of a prior. It receives `prior` and `preset` in their place."""

    @functools.wraps(command)
    def with_prior(
        *,
        prior: str | None,
        alpha: tuple[float, ...],
        dim: int | None,
        index_dim: tuple[int, ...],
        weights: tuple[float, ...],
        **flags: Any,
    ) -> None:
        shared = {name: flags.pop(name) for name in ("noise", "scale", "basis", "wavelet")}
        if dim is not None:
            shared["dim"] = dim
        source = click.get_current_context().get_parameter_source
        given = [name for name in _WAVELET_FLAGS if source(name) == click.core.ParameterSource.COMMANDLINE]
        if prior and given:
            raise click.UsageError(
                f"--{given[0].replace('_', '-')} cannot go with --prior, which is complete"
            )
        command(
            prior=imported_prior(prior) if prior else _mixture(alpha, index_dim, weights, shared), **flags
        )

    for flag in reversed(_PRIOR_FLAGS):
        flag(with_prior)
    return with_prior


def _mixture(
    alphas: tuple[float, ...],
    index_dims: tuple[int, ...],
    weights: tuple[float, ...],
    shared: dict[str, Any],
) -> Mixture:
    from ..priors import Besov, Mixture, MultiIndex

    for flag, values in (("--alpha", alphas), ("--index-dim", index_dims)):
        if len(set(values)) < len(values):
            raise ValueError(f"{flag} repeats a value; use --weights to favour a component")
    if index_dims:
        pairs = itertools.product(index_dims, alphas)
        return Mixture([MultiIndex(a, index_dim=p, **shared) for p, a in pairs], weights or None)
    return Mixture([Besov(alpha, **shared) for alpha in alphas], weights or None)
