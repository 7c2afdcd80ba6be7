"""Kernel density estimates of weighted samples, binned on the unit interval or square.

Smoothing is done on the cosine transform, which reflects mass at the edges. So where an edge is
a prior's bound, no mass lies beyond it and the density has no boundary bias.
"""

import math
from functools import cache

import numpy as np

from abcboard_core.arrays import Floats

_MAX_DERIVATIVE_ORDER = 5
_EXPANSION_FACTORS = 2.0 ** np.arange(0, 2.6, 0.5)
_WIDENING_FACTORS = 1.15 ** np.arange(1, 9)
_NOISE_LIMIT = 2.5
_MIN_PROMINENCE = 0.005  # of the highest density
_SHRINK_FACTORS = 2.0 ** -np.arange(0, 4.1, 0.25)


def _compute_spectrum(masses: Floats) -> Floats:
    mirrored = np.concatenate([masses, masses[..., ::-1]], axis=-1)
    return np.fft.rfft(mirrored)  # type: ignore[return-value]


def _compute_damping(bandwidths: Floats | float, term_count: int) -> Floats:
    """Compute a Gaussian kernel's factor (..., term_count) for each cosine term."""
    frequencies = np.multiply.outer(bandwidths, np.pi * np.arange(term_count))
    # The cap avoids exp's slow path for results that underflow.
    return np.asarray(np.exp(-0.5 * np.minimum(frequencies, 12) ** 2))


def _smooth_masses(masses: Floats, bandwidths: Floats | float) -> Floats:
    bin_count = masses.shape[-1]
    smoothed = np.fft.irfft(_compute_spectrum(masses) * _compute_damping(bandwidths, bin_count + 1))
    return np.maximum(smoothed[..., :bin_count], 0)


def estimate_bandwidth(masses: Floats, ess: float, max_bandwidth: float) -> float:
    """Compute the improved Sheather-Jones bandwidth (Botev, Grotowski and Kroese 2010).

    `masses` is (bins,). No normal reference is assumed, so separate modes stay separate. Iterating
    down from `max_bandwidth` finds the largest fixed point; a root finder can find a spurious one.
    """
    squared_frequencies = (np.pi * np.arange(1, len(masses) + 1)) ** 2
    power = np.abs(_compute_spectrum(masses)[1:]) ** 2 / 2
    terms = {
        order: power * squared_frequencies**order for order in range(2, _MAX_DERIVATIVE_ORDER + 1)
    }
    min_bandwidth = 1 / len(masses)
    bandwidth = max_bandwidth
    for _ in range(20):
        variance = bandwidth**2
        for order in range(_MAX_DERIVATIVE_ORDER, 1, -1):
            term_count = np.searchsorted(squared_frequencies, 60 / variance) + 1
            roughness = (
                terms[order][:term_count] @ np.exp(-squared_frequencies[:term_count] * variance)
                + 1e-100
            )
            constant = (1 + 0.5 ** (order - 0.5)) / 3 * math.prod(range(1, 2 * order - 2, 2))
            ratio = constant / (ess * math.sqrt(math.pi / 2) * roughness)
            variance = min(ratio ** (2 / (2 * order + 1)), 1)
        next_bandwidth = (2 * ess * math.sqrt(math.pi) * roughness) ** -0.2
        if not min_bandwidth < next_bandwidth < 0.98 * bandwidth:
            return max(min(float(next_bandwidth), bandwidth), min_bandwidth)
        bandwidth = float(next_bandwidth)
    return bandwidth


def smooth_1d(masses: Floats, bandwidth: float) -> Floats:
    """Smooth `masses` (bins,), with wider kernels where particles are sparse (Abramson 1982)."""
    log_pilot = np.log(_smooth_masses(masses, bandwidth) + 1e-12)
    expansion = 1.25 * np.exp((masses @ log_pilot - log_pilot) / 2)
    # Each bin's mass is split between the two nearest of a few bandwidths.
    fractions = np.array(
        [np.interp(expansion, _EXPANSION_FACTORS, row) for row in np.eye(len(_EXPANSION_FACTORS))]
    )
    bandwidths = np.maximum(bandwidth * _EXPANSION_FACTORS, 1 / len(masses))
    return np.asarray(_smooth_masses(fractions * masses, bandwidths).sum(axis=0))


def smooth_without_noise_modes(masses: Floats, variances: Floats, bandwidth: float) -> Floats:
    """Call `smooth_1d` with a wider kernel, if that removes modes that sampling noise explains.

    `variances` (bins,) are the sums of squared weights. A wider kernel is admissible while its
    estimate stays within `_NOISE_LIMIT` standard errors of the first one.
    """
    best = first = smooth_1d(masses, bandwidth)
    kernel_width = 2 * math.sqrt(math.pi) * max(1.25 * bandwidth * len(masses), 1)
    for factor in _WIDENING_FACTORS:
        if _count_modes(best) == 1:
            break
        candidate = smooth_1d(masses, factor * bandwidth)
        variance = _smooth_masses(variances, 1.25 * factor * bandwidth) / kernel_width
        tolerance = _NOISE_LIMIT * np.sqrt(variance) + _MIN_PROMINENCE * first.max()
        if (np.abs(candidate - first) > tolerance).any():
            break
        if _count_modes(candidate) < _count_modes(best):
            best = candidate
    return best


def _count_modes(density: Floats) -> int:
    """Count the peaks that are separated by a visible valley on each side."""
    padded = np.pad(density, 1)
    slopes = np.diff(padded)
    extrema = padded[1:-1][(slopes[:-1] > 0) != (slopes[1:] > 0)]
    threshold = _MIN_PROMINENCE * density.max()
    count, is_rising, level = 0, True, 0.0
    for value in [*extrema.tolist(), 0.0]:
        if (value > level) == is_rising:
            level = value
        elif abs(value - level) > threshold:
            count, is_rising, level = count + is_rising, not is_rising, value
    return count


@cache
def _make_cosine_basis(bin_count: int) -> Floats:
    """Build the orthonormal DCT-II matrix (bin_count, bin_count)."""
    basis = np.cos(np.pi * np.outer(np.arange(bin_count), np.arange(bin_count) + 0.5) / bin_count)
    return np.asarray(basis / np.linalg.norm(basis, axis=1, keepdims=True))


def smooth_2d(
    masses: Floats, ess: float, max_bandwidths: Floats, min_bandwidths: Floats
) -> tuple[Floats, float]:
    """Smooth `masses` (bins, bins), and also return a particle's contribution to its own bin.

    The bandwidths are (2,), for the rows and columns. Marginal bandwidths would blur a thin ridge,
    so both shrink for as long as that clearly improves the least-squares cross-validation score.
    """
    bin_count = len(masses)
    basis = _make_cosine_basis(bin_count)
    coefficients = basis @ masses @ basis.T
    bandwidths = np.maximum(np.outer(max_bandwidths, _SHRINK_FACTORS), min_bandwidths[:, None])
    rows, columns = _compute_damping(bandwidths, bin_count)
    power = coefficients**2
    self_contribution = rows.sum(axis=1) * columns.sum(axis=1) / (bin_count**2 * ess)
    leave_one_out = ((rows @ power * columns).sum(axis=1) - self_contribution) / max(
        1 - 1 / ess, 0.5
    )
    scores = (rows**2 @ power * columns**2).sum(axis=1) - 2 * leave_one_out
    best_index = np.argmax(scores <= scores.min() + abs(scores.min()) * 0.3 / math.sqrt(ess))
    smoothed = basis.T @ (coefficients * np.outer(rows[best_index], columns[best_index])) @ basis
    return np.maximum(smoothed, 0), float(self_contribution[best_index])
