"""Daubechies' filters, extremal-phase (db) and least asymmetric (sym), and exact dyadic values of φ."""

from functools import cache

import numpy as np
import pywt

from .precise import high_precision, polish

# log2 of the table's cells. Rough wavelets need finer tables for the same interpolation error.
_TABLE_DEPTH = {1: 0, 2: 20, 3: 17, 4: 14}
_SMOOTH_TABLE_DEPTH = 12


def vanishing_moments(wavelet: str) -> int:
    families = pywt.wavelist("db"), pywt.wavelist("sym")
    if not any(wavelet in names for names in families):
        ranges = " or ".join(f"{names[0]!r} to {names[-1]!r}" for names in families)
        raise ValueError(f"wavelet must be one of {ranges}, not {wavelet!r}")
    return pywt.Wavelet(wavelet).dec_len // 2


@cache
def filters(wavelet: str) -> tuple[np.ndarray, np.ndarray]:
    """Return (h, g) with φ(t) = Σ h[k] φ(2t - k) and ψ(t) = Σ g[k] φ(2t - k)."""
    bank = pywt.Wavelet(wavelet)
    low = np.sqrt(2) * np.array(bank.rec_lo)
    if bank.short_family_name == "sym":  # PyWavelets has these to only about 12 digits
        with high_precision():
            low = polish(low).astype(float)
    return low, low[::-1] * (-1) ** np.arange(len(low))


@cache
def scaling_table(wavelet: str) -> np.ndarray:
    """Tabulate the 2N - 1 translates of φ that meet [0, 1], leftmost first: [dyadic cells + 1, 2N - 1].

    The values solve the refinement equation. Those of `pywt.Wavelet.wavefun` are off by part of a step.
    """
    moments = vanishing_moments(wavelet)
    if moments == 1:
        return np.ones((2, 1))
    low = filters(wavelet)[0]
    width = 2 * moments - 1
    # With v(t)[i] = φ(t + i), v((t + digit) / 2) = halves[digit] @ v(t).
    taps = 2 * np.arange(width)[:, None] - np.arange(width)
    padded = np.pad(low, width)
    halves = [padded[taps + digit + width] for digit in (0, 1)]
    fixed_point = np.vstack([halves[0] - np.eye(width), np.ones(width)])
    at_integers = np.linalg.lstsq(fixed_point, np.eye(width + 1)[-1])[0]
    values = at_integers[None]
    for _ in range(_TABLE_DEPTH.get(moments, _SMOOTH_TABLE_DEPTH)):
        values = np.vstack([values @ half.T for half in halves])
    values = np.vstack([values, np.append(at_integers[1:], 0)])
    return np.ascontiguousarray(values[:, ::-1])
