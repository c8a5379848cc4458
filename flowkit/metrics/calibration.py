"""Measure an uncertainty's calibration: the likelihood of the errors, and the coverage of its intervals.

An error's *level* is the probability of the narrowest central interval that contains it, 2 |F(d) − ½|. If errors have
the stated distribution, their levels are uniform on 0–1. A histogram of levels adds up across pairs.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, reduce
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from flowkit.arrays.conversion import get_valid_mask
from flowkit.arrays.jit import input_array, kernel, output_array
from flowkit.datasets.uncertainty import Uncertainty
from flowkit.errors import InputError

Array = np.ndarray

BINS = 100
LEVELS = np.arange(1, BINS + 1) / BINS
"""The upper edges of the histogram's bins."""
BIN_CENTRES = LEVELS - 0.5 / BINS
SCALE_FACTORS = 2.0 ** np.arange(-8, 9)
"""The factors on σ or b that `sample_level_histograms` tries."""
SAMPLED_PIXELS = 256

_MAX_VALUE = 4
_CELLS_PER_UNIT = 256
"""The resolution of the lookup table from values to bins. Each cell contains at most one bin edge."""


def _build_bins(edges: Iterable[float]) -> tuple[Array, Array]:
    """Return the bins' upper edges, and the index of each cell's first bin."""
    upper_edges = np.array([*edges, math.inf], np.float32)
    cell_starts = np.arange(_MAX_VALUE * _CELLS_PER_UNIT + 1) / _CELLS_PER_UNIT
    return upper_edges, np.searchsorted(upper_edges, cell_starts).astype(np.uint8)


_LEVEL_BINS = _build_bins(LEVELS[:-1])
_GAUSSIAN_BINS = _build_bins(NormalDist().inv_cdf((1 + level) / 2) for level in LEVELS[:-1])


class Likelihood(NamedTuple):
    """The fit of one pair's errors to their predicted distribution. Each component counts as half a pixel."""

    log_loss: Array
    """Each pixel's −log p(d), as the mean of its two components'; 0 where it is not scored."""
    levels: Array
    """For each row of the image, the pixel count in each bin of the level."""


def compute_likelihood(errors: Array, scored: Array, uncertainty: Uncertainty) -> Likelihood:
    """Evaluate the H×W×2 errors of the `scored` pixels under the distribution of `uncertainty`."""
    is_gaussian, scales, weights = uncertainty.to_distribution()
    log_loss = np.zeros(scored.shape, np.float32)
    levels = np.zeros((len(scored), BINS), np.int32)
    scored = np.ascontiguousarray(scored)
    with np.errstate(all="ignore"):  # pixels that are not scored may contain any value
        for component in (0, -1):
            magnitudes = np.abs(errors[..., component])
            if is_gaussian:
                sigmas = scales[:, :, component, 0]
                values = magnitudes / sigmas
                losses = 0.5 * math.log(2 * math.pi) + np.log(sigmas) + 0.5 * values**2
            else:
                losses, values = _evaluate_laplace_mixture(
                    magnitudes, scales[:, :, component], weights[:, :, component]
                )
            bins = _GAUSSIAN_BINS if is_gaussian else _LEVEL_BINS
            _update_histograms(np.ascontiguousarray(values), scored, *bins, levels)
            log_loss += losses
    return Likelihood(np.where(scored, log_loss / 2, 0), levels / 2)


def _evaluate_laplace_mixture(magnitudes: Array, scales: Array, weights: Array) -> tuple[Array, Array]:
    """Return −log p and the levels under p(d) = Σ w exp(−|d| / b) / 2b, whose terms are on the last axis."""
    terms = range(scales.shape[-1])
    log_tails = [np.log(weights[..., term]) - magnitudes / scales[..., term] for term in terms]
    max_log_tail = reduce(np.maximum, log_tails)  # factored out to prevent underflow
    tails = [np.exp(log_tail - max_log_tail) for log_tail in log_tails]
    density = sum(tails[term] / (2 * scales[..., term]) for term in terms)
    return -max_log_tail - np.log(density), 1 - sum(tails) * np.exp(max_log_tail)


@kernel(
    input_array("float32", 2),
    input_array("boolean", 2),
    input_array("float32"),
    input_array("uint8"),
    output_array("int32", 2),
)
def _update_histograms(values: Array, scored: Array, edges: Array, bin_of_cell: Array, counts: Array) -> None:
    """Add each row's scored values to its histogram. NaN, which a scale of 0 gives, goes into the last bin."""
    for y in range(values.shape[0]):
        for x in range(values.shape[1]):
            value = values[y, x]
            index = bin_of_cell[np.uint32(min(np.float32(_MAX_VALUE), abs(value)) * _CELLS_PER_UNIT)]
            counts[y, index + np.uint8(value > edges[index])] += scored[y, x]


def get_finite_log_loss(likelihood: Likelihood, name: str) -> Array:
    """Return each pixel's −log p(d), or raise an `InputError` if any is not finite."""
    count = np.count_nonzero(~np.isfinite(likelihood.log_loss))
    if count:
        raise InputError(
            f"{name} has a σ or b that is 0, infinite or NaN at {count:,} scored pixels, so NLL is undefined. Clamp "
            "it as the model's loss does, or remove the metric nll."
        )
    return likelihood.log_loss


def sample_level_histograms(
    prediction: Array, ground_truth: Array, valid: Array | None, uncertainty: Uncertainty
) -> Array:
    """Return the level histogram of a pixel sample for each factor in `SCALE_FACTORS`."""
    pixels = _sample_pixels(*ground_truth.shape[:2])
    vectors = ground_truth[pixels]
    scored = get_valid_mask(vectors)
    if valid is not None:
        scored &= valid[pixels]
    # A wider distribution is the same as smaller errors. Each scale factor is one row.
    errors = (prediction[pixels] - vectors) / SCALE_FACTORS[:, None, None].astype(np.float32)
    sampled_uncertainty = replace(uncertainty, values=uncertainty.values[pixels])
    return compute_likelihood(errors, scored.repeat(len(SCALE_FACTORS), axis=0), sampled_uncertainty).levels


@lru_cache(16)
def _sample_pixels(height: int, width: int) -> tuple[Array, ...]:
    """Return the row and column indices of a fixed pixel sample, each of shape 1×N."""
    count = min(height * width, SAMPLED_PIXELS)
    indices = np.random.default_rng(0).choice(height * width, count, replace=False)
    return np.unravel_index(np.sort(indices)[None], (height, width))


def compute_excess_coverage(levels: Array) -> Array:
    """Return, for p = 0.01 … 0.99, the pixel count in the intervals of probability p minus its expectation."""
    cumulative_counts = np.cumsum(levels, axis=-1)
    return (cumulative_counts - LEVELS * cumulative_counts[..., -1:])[..., :-1]


def fit_scale_factor(mean_levels: Array) -> float:
    """Return the factor on σ or b, within `SCALE_FACTORS`, for which the mean level has its calibrated value of ½.

    >>> fit_scale_factor(1 / (1 + SCALE_FACTORS / 4))
    4.0
    """
    clipped_levels = np.clip(mean_levels, 1e-9, 1 - 1e-9)
    log_odds = np.log(clipped_levels / (1 - clipped_levels))  # they fall almost linearly with the factor's logarithm
    return float(2 ** np.interp(0, -log_odds, np.log2(SCALE_FACTORS)).round(9))
