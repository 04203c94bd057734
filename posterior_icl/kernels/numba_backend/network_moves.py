"""Hamiltonian Monte Carlo on all the weights of a network.

Each step follows the prior exactly, by a rotation of the weights and their momenta, and takes the likelihood
as a kick halfway through. Only the directions that the examples constrain then limit the step size.
"""

import math
from typing import Any

import numpy as np

from ..compiling import inlined, kernel
from ..elementwise import at_least, at_most
from ..networks import LARGEST_ENERGY_CHANGE
from ..packs import read, read_float64, write, write_float64, zero, zero_packs
from .packed_algebra import TILE, apply, multiply, read_column, whole_tiles

# The rows of the scratch array that holds what depends on a network's step size.
_STEP, _HALF_TURN, _WHOLE_TURN, _SETTINGS = 0, 1, 3, 5  # a turn has a cosine and then a sine


def move_scratch(n: int, dim: int, hidden: int, dtype: Any) -> tuple[np.ndarray, ...]:
    n = whole_tiles(n)
    units = whole_tiles(hidden)
    state = units, dim + 1
    shapes = state, state, (units, n), (TILE, n), (TILE, whole_tiles(dim) + 1), (3, n), (_SETTINGS,)
    return tuple(zero_packs(shape, dtype) for shape in shapes)


@inlined
def _subtract_units(x: np.ndarray, units: np.ndarray, inputs: np.ndarray, residuals: np.ndarray) -> None:
    """Store the `inputs` wᵀx of a tile of units, and take their outputs from the residuals."""
    dim = units.shape[1] - 1
    multiply(units[:, :dim], x, inputs, 0.0)
    outer = read_column(units, 0, dim)
    for example in range(len(x)):
        residual = read(residuals, example)
        for unit in range(TILE):
            residual -= outer[unit] * at_least(read(inputs, (unit, example)), 0.0)
        write(residuals, example, residual)


@inlined
def _forces(
    columns: np.ndarray,
    units: np.ndarray,
    inputs: np.ndarray,
    pulls: np.ndarray,
    ramps: np.ndarray,
    slopes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Store the gradient of the log-likelihood for a tile of units, from its gradient `pulls` in f."""
    dim = units.shape[1] - 1
    for unit in range(TILE):
        for example in range(len(pulls)):
            slope = at_most(at_least(read(inputs, (unit, example)) * read(ramps, example) + 0.5, 0.0), 1.0)
            write(slopes, (unit, example), slope * read(pulls, example))
    multiply(slopes, columns, out, 0.0)
    for unit in range(TILE):
        # A unit's output is its slope times wᵀx, so the force on a follows from that on w.
        on_outer = zero(out)
        for axis in range(dim):
            on_outer += read(out, (unit, axis)) * read(units, (unit, axis))
            write(out, (unit, axis), read(out, (unit, axis)) * read(units, (unit, dim)))
        write(out, (unit, dim), on_outer)


@inlined
def _kick_and_turn(
    units: np.ndarray, momenta: np.ndarray, forces: np.ndarray, step: Any, turn: np.ndarray
) -> Any:
    """Advance a tile of units, and return the energy that the kick added. The turn adds none."""
    cosine = read(turn, 0)
    sine = read(turn, 1)
    added = zero(units)
    for unit in range(TILE):
        for axis in range(units.shape[1]):
            at = unit, axis
            kick = step * read(forces, at)
            added += kick * (read(momenta, at) + 0.5 * kick)
            momentum = read(momenta, at) + kick
            write(momenta, at, cosine * momentum - sine * read(units, at))
            write(units, at, cosine * read(units, at) + sine * momentum)
    return added


@inlined
def _trajectory(model: Any, steps: int, scratch: Any) -> Any:
    """Follow the dynamics, and return the log of the Metropolis ratio."""
    x, columns, y, precision, _ = model
    position, momenta, inputs, slopes, forces, by_example, settings = scratch
    residuals = by_example[0]
    pulls = by_example[1]
    ramps = by_example[2]
    log_ratio = zero(position)
    # Pass -1 finds the energy at the start, and pass 0 makes the first half turn. The rest start with a kick.
    for index in range(-1, steps + 1):
        turn = settings[_WHOLE_TURN if 0 < index < steps else _HALF_TURN :]
        for example in range(len(y)):
            write(residuals, example, read(y, example))
        for first in range(0, len(position), TILE):
            units = position[first : first + TILE]
            if index > 0:
                _forces(columns, units, inputs[first:], pulls, ramps, slopes, forces)
            if index >= 0:
                log_ratio -= _kick_and_turn(units, momenta[first:], forces, read(settings, _STEP), turn)
            _subtract_units(x, units, inputs[first:], residuals)
        apply(precision, residuals, pulls)
        if index < 0 or index == steps:
            for example in range(len(y)):
                log_ratio += (0.5 if index < 0 else -0.5) * read(residuals, example) * read(pulls, example)
    return log_ratio


@kernel
def move_runs(
    weights: np.ndarray,
    model: Any,
    step_sizes: np.ndarray,
    steps: int,
    normals: np.ndarray,
    stride: int,
    thresholds: np.ndarray,
    scratch: Any,
    log_ratios: np.ndarray,
) -> None:
    """Do the work of `move` for some runs of one prompt."""
    position, momenta, _, _, forces, by_example, settings = scratch
    ramps = model[-1]
    runs, hidden, columns, size = weights.shape
    lanes = position.shape[-1]
    for run in range(runs):
        for first in range(0, size, lanes):
            for lane in range(lanes):
                step = step_sizes[run, first + lane]
                settings[_STEP, lane] = step
                for row, angle in ((_HALF_TURN, step / 2), (_WHOLE_TURN, step)):
                    settings[row, lane] = math.cos(angle)
                    settings[row + 1, lane] = math.sin(angle)
            for example in range(len(ramps)):
                write(by_example, (2, example), read(ramps, example) / read(settings, _STEP))
            # A trajectory that diverged may have left NaN in the forces, and in the units that fill a tile.
            forces.fill(0.0)
            position[hidden:] = 0.0
            momenta[hidden:] = 0.0
            for unit in range(hidden):
                for axis in range(columns):
                    start = first + (unit * columns + axis) * stride
                    write(position, (unit, axis), read_float64(weights, (run, unit, axis, first), position))
                    write(momenta, (unit, axis), read_float64(normals, (run, start), momenta))

            write_float64(log_ratios, (run, first), _trajectory(model, steps, scratch), 1.0)
            for network in range(first, first + lanes):
                if not abs(log_ratios[run, network]) < LARGEST_ENERGY_CHANGE:
                    log_ratios[run, network] = -math.inf
            at = run, first
            margins = read_float64(log_ratios, at, position) - read_float64(thresholds, at, position)
            for unit in range(hidden):
                for axis in range(columns):
                    write_float64(weights, (run, unit, axis, first), read(position, (unit, axis)), margins)
