"""Confidence intervals and significance tests over sequences and seeds."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import xarray as xr

from flowkit.metrics.registry import ScoreKey
from flowkit.results.aggregation import Array, compute_mean_terms
from flowkit.results.metadata import Rows, get_metadata

LEVEL = 0.95
NO_INTERVAL = (math.nan, math.nan)
MIN_SEQUENCES_FOR_INTERVAL = 5
SIGNIFICANT = 0.05
"""The largest adjusted p value that is significant."""
MIN_SEQUENCES_FOR_SIGNIFICANCE = 6
"""With fewer sequences, even winning all of them gives a p value above 0.05."""

_RESAMPLE_COUNT = 2000
_MAX_CLUSTER_COUNT = 1000
_MAX_EXACT_COUNT = 13
"""Up to this many sequences, the permutation test enumerates all signs. Beyond it, as many are drawn at random."""


def compute_interval(results: xr.Dataset, methods: Sequence[str], key: ScoreKey, rows: Rows) -> tuple[float, float]:
    """Return the interval of the mean score of ``methods``. It covers the choice of sequences, and not of seeds."""
    numerator, denominator = compute_mean_terms(results, methods, key, rows)
    low, high = bootstrap_interval(numerator, denominator, get_metadata(results).sequence_codes[rows])
    if key.metric == "auce":  # a sequence's contribution can be negative, but AUCE cannot
        low = max(low, 0.0)
    return low, high


def bootstrap_interval(numerator: Array, denominator: Array, sequences: Array) -> tuple[float, float]:
    """Return the studentized bootstrap interval of Σ numerator / Σ denominator, or NaNs for too few ``sequences``.

    The interval is clipped to the range of the sequences' scores.
    """
    numerator, denominator = sum_by_sequence(numerator, denominator, sequences)
    if len(numerator) < MIN_SEQUENCES_FOR_INTERVAL:
        return NO_INTERVAL
    sequence_scores = numerator / denominator
    numerator, denominator = sum_by_sequence(numerator, denominator, assign_clusters(len(numerator)))
    estimate = numerator.sum() / denominator.sum()
    residual = numerator - estimate * denominator
    standard_error = np.linalg.norm(residual) / denominator.sum()

    # Each resample's estimate and standard error follow from five sums. Unlike a matrix product, einsum adds in the
    # same order for any number of threads.
    products = [residual, denominator, residual**2, residual * denominator, denominator**2]
    counts = _draw_resample_counts(len(numerator))
    residuals, weight, squares, cross, weight_squares = np.einsum("rg,pg->pr", counts, products)
    shift = residuals / weight
    resampled_error = np.sqrt(np.maximum(squares - 2 * shift * cross + shift**2 * weight_squares, 0)) / weight
    pivots = shift / np.where(resampled_error > 1e-6 * standard_error, resampled_error, np.inf)

    bounds = estimate - standard_error * np.quantile(pivots, [(1 + LEVEL) / 2, (1 - LEVEL) / 2])
    low, high = bounds.clip(sequence_scores.min(), sequence_scores.max()).tolist()
    return low, high


def sum_by_sequence(numerator: Array, denominator: Array, sequences: Array) -> tuple[Array, Array]:
    """Return the sums of both terms for each sequence whose denominator is positive."""
    numerators = np.bincount(sequences, numerator)
    denominators = np.bincount(sequences, denominator)
    return numerators[denominators > 0], denominators[denominators > 0]


def assign_clusters(sequence_count: int) -> Array:
    """Return each sequence's resampling unit. Beyond 1,000 sequences, random clusters of them limit the cost."""
    if sequence_count <= _MAX_CLUSTER_COUNT:
        return np.arange(sequence_count)
    return np.random.default_rng(0).permutation(sequence_count) % _MAX_CLUSTER_COUNT


@lru_cache(4)
def _draw_resample_counts(cluster_count: int) -> Array:
    """Return how often each resample draws each cluster."""
    draws = np.random.default_rng(0).integers(cluster_count, size=(_RESAMPLE_COUNT, cluster_count))
    return np.array([np.bincount(resample, minlength=cluster_count) for resample in draws], float)


def compute_adjusted_p(differences: Array) -> Array:
    """Return the two-sided p value of each comparison in a step-down permutation test, adjusted for all of them.

    ``differences`` has a row for each comparison, and each column is one sequence's contribution to its difference.

    >>> compute_adjusted_p(np.array([[1.0, 2, 3, 4, 5, 6]])).tolist()
    [0.03125]
    """
    differences = differences[:, differences.any(axis=0)]
    if not differences.size:
        return np.ones(len(differences))
    statistics = np.array([_compute_test_statistics(row) for row in differences])

    # In ascending order of the observed statistic, test each comparison against the maximum of those up to it.
    order = statistics[:, 0].argsort()
    statistics = statistics[order]
    p_values = (np.maximum.accumulate(statistics) >= statistics[:, :1]).mean(axis=1)

    # No comparison is more significant than one with a larger statistic.
    return np.maximum.accumulate(p_values[::-1])[order[::-1].argsort()]


def _compute_test_statistics(differences: Array) -> Array:
    """Return, for each sign permutation, the rank of the absolute sum of ``differences`` plus a tie-breaker.

    With ranks, a comparison that a few hard sequences dominate has the same null distribution as any other.
    """
    scale = np.abs(differences).sum() or 1.0
    sums = _get_sign_permutations(len(differences)) @ differences
    magnitudes = np.round(abs(sums) / scale, 10)  # equal sums stay equal in any order of addition
    ranks = np.searchsorted(np.sort(magnitudes), magnitudes)

    # A sum divided by the norm of its n terms is at most √n, so the tie-breaker is below 1.
    standardized = magnitudes * scale / (np.linalg.norm(differences) or 1.0)
    return ranks + standardized / (1 + np.sqrt(len(differences)))


@lru_cache(2)
def _get_sign_permutations(sequence_count: int) -> Array:
    """Return rows of ±1, starting with the identity. A row's negation has the same statistic, and is omitted."""
    if sequence_count <= _MAX_EXACT_COUNT:
        is_negated = (np.arange(2 ** (sequence_count - 1))[:, None] >> np.arange(sequence_count)) & 1
    else:
        shape = (2 ** (_MAX_EXACT_COUNT - 1), sequence_count)
        is_negated = np.random.default_rng(0).integers(2, size=shape, dtype=np.int8)
        is_negated[0] = 0
    return np.where(is_negated, -1.0, 1.0)


def compute_welch_p(first: Array, second: Array) -> float:
    """Return the two-sided p value of Welch's test between two samples, or NaN if either has fewer than two values.

    >>> round(compute_welch_p(np.array([1.0, 2, 3]), np.array([4.0, 5, 6])), 4)
    0.0213
    """
    if min(len(first), len(second)) < 2:
        return math.nan
    if first.var() == second.var() == 0:
        return float(first.mean() == second.mean())
    from scipy.stats import ttest_ind

    return float(ttest_ind(first, second, equal_var=False).pvalue)


def adjust_holm(p_values: Array) -> Array:
    """Apply Holm's step-down adjustment to the ``p_values`` that are not NaN.

    >>> adjust_holm(np.array([0.01, np.nan, 0.04, 0.03])).round(2).tolist()
    [0.03, nan, 0.06, 0.06]
    """
    order = p_values.argsort()  # NaN sorts last
    factors = np.isfinite(p_values).sum() - np.arange(len(order))
    return np.maximum.accumulate(p_values[order] * factors).clip(max=1)[order.argsort()]
