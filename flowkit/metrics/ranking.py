"""Compute AUSE, Spearman and the other scores of a ranking from two shared sorts.

Each pixel becomes one 64-bit key: a 32-bit sort code in the high half, a payload in the low half. The first sort
orders by uncertainty and carries the error. The second orders by error and carries the uncertainty's rank.
"""

import math
from typing import NamedTuple

import numpy as np

from flowkit.arrays.jit import INT, input_array, kernel, output_array, step
from flowkit.errors import InputError

Array = np.ndarray

STEPS = 50
FRACTIONS = np.arange(STEPS + 1) / STEPS
"""The fraction of pixels removed at each point of a sparsification curve."""

_AUSE_EPS = 1e-6

# The bits of a float32. Without its sign they sort by magnitude, with NaN above infinity.
_SIGN = 0x80000000
_MAGNITUDE = 0x7FFFFFFF
_INFINITY = 0x7F800000

# The bit offsets of a key's two halves.
_PAYLOAD_SHIFT = 0
_CODE_SHIFT = 32
_HALF_BITS = np.uint64(_CODE_SHIFT)
_PAYLOAD_BITS = np.uint64(0xFFFFFFFF)
_UNSCORED = np.uint64(2**64 - 1)

# A code is sorted as a number of three digits, in base 2048.
_DIGIT_COUNT = 3
_DIGIT_BITS = 11
_MAX_DIGIT = np.uint64(2**_DIGIT_BITS - 1)


class Ranking(NamedTuple):
    """The scores of an uncertainty as a ranking of one pair's errors."""

    ause: float
    ause_reversed: float
    """The AUSE of the negated uncertainty."""
    ause_constant: float
    """The AUSE of a constant uncertainty."""
    spearman: float
    aurg: float
    ause_poggi: float
    aurg_poggi: float
    auroc: float
    """NaN unless ``outliers`` was passed, and the pair has both outliers and inliers."""
    curve: Array
    """The remaining mean error when each of `FRACTIONS` of the pixels is removed, the most uncertain first."""
    oracle_curve: Array
    """The same when the largest errors are removed first."""


CURVES = ("curve", "oracle_curve")
SCORES = tuple(name for name in Ranking._fields if name not in CURVES)
UNRANKED = Ranking(*[math.nan] * len(SCORES), *np.full((len(CURVES), STEPS + 1), np.nan))  # type: ignore[arg-type]


def rank(error: Array, uncertainty: Array, name: str = "The uncertainty", outliers: Array | None = None) -> Ranking:
    """Score ``uncertainty`` as a ranking of ``error``. Return `UNRANKED` if no pixel is scored.

    ``error`` is float32, with NaN at unscored pixels. ``uncertainty`` and the mask ``outliers``, which AUROC needs,
    have the same shape. Error messages refer to the uncertainty as ``name``.
    """
    error = error.reshape(-1)
    order_bits = _to_order_bits(uncertainty)
    keys, buffer = np.empty((2, error.size), np.uint64)
    count, nonfinite_count = _pack_keys(error.view(np.uint32), order_bits, keys)
    if nonfinite_count:
        raise InputError(
            f"{name} is NaN or infinite at {nonfinite_count:,} scored pixels. Save a finite value for each pixel."
        )
    if count == 0:
        return UNRANKED

    keys, buffer = _radix_sort(keys[:count], buffer[:count])
    curve, reversed_curve = _compute_curves(keys, error_shift=_PAYLOAD_SHIFT)
    auroc = math.nan
    if outliers is not None:
        indices = np.flatnonzero(outliers)
        auroc = _compute_auroc(keys, error[indices], order_bits[indices])

    ranks = np.empty(count, np.int32)
    _compute_centred_ranks(keys, ranks)
    _repack_keys(keys, ranks)
    keys, buffer = _radix_sort(keys, buffer)
    oracle, _ = _compute_curves(keys, error_shift=_CODE_SHIFT)
    _compute_centred_ranks(keys, ranks)
    uncertainty_squares, error_squares, products = _sum_rank_products(keys, ranks)

    # With a constant uncertainty all pixels tie, so none is removed before the last point.
    mean_error = oracle[0]
    constant_curve = mean_error * (FRACTIONS < 1)
    oracle_area, area, reversed_area, constant_area = np.trapezoid(
        [oracle, curve, reversed_curve, constant_curve], FRACTIONS
    )
    scale = mean_error + _AUSE_EPS

    # Spearman's coefficient is Pearson's, of the centred ranks.
    norm = math.sqrt(uncertainty_squares * error_squares)
    return Ranking(
        ause=abs(area - oracle_area) / scale,
        ause_reversed=abs(reversed_area - oracle_area) / scale,
        ause_constant=abs(constant_area - oracle_area) / scale,
        spearman=products / norm if norm else math.nan,
        aurg=(constant_area - area) / scale,
        ause_poggi=area - oracle_area,
        aurg_poggi=mean_error - area,  # Poggi's random curve does not drop to 0 at its end
        auroc=auroc,
        curve=curve,
        oracle_curve=oracle,
    )


def _radix_sort(keys: Array, buffer: Array) -> tuple[Array, Array]:
    """Sort keys by their codes alone. Both arrays are overwritten, and the sorted one is returned first.

    Each pass is a stable counting sort by one digit, from the least significant. On AVX2, numpy's sort takes twice
    as long for an image of Sintel's size.
    """
    counts = np.zeros((_DIGIT_COUNT, 2**_DIGIT_BITS), np.uint32)
    _count_digits(keys, counts)
    starts = counts.cumsum(axis=1, dtype=np.uint32) - counts
    for position in range(_DIGIT_COUNT):
        _scatter_by_digit(keys, position, starts[position], buffer)
        keys, buffer = buffer, keys
    return keys, buffer


def _compute_curves(sorted_keys: Array, error_shift: int) -> tuple[Array, Array]:
    """Return the mean error up to each percentile, including ties, in ascending and in descending order."""
    count = sorted_keys.size
    percentiles = (count - 1) * np.arange(STEPS, 0, -1) // STEPS
    stops = sorted_keys.searchsorted(sorted_keys[percentiles] | _PAYLOAD_BITS, "right")
    starts = sorted_keys.searchsorted(sorted_keys[count - 1 - percentiles] & ~_PAYLOAD_BITS, "left")

    edges = np.sort(np.concatenate([starts, stops]))  # the first is 0 and the last is the count
    segment_sums = np.zeros(edges.size + 1)
    _sum_segments(sorted_keys, error_shift, edges, segment_sums[1:])
    sums_before = segment_sums.cumsum()
    sums_after = segment_sums[::-1].cumsum()[::-1]

    curve = sums_before[edges.searchsorted(stops)] / stops
    reversed_curve = sums_after[edges.searchsorted(starts) + 1] / (count - starts)
    return np.append(curve, 0), np.append(reversed_curve, 0)


def _compute_auroc(sorted_keys: Array, outlier_errors: Array, outlier_bits: Array) -> float:
    """Return the normalised Mann–Whitney U: the probability that an outlier is more uncertain than an inlier."""
    keys = np.empty(outlier_errors.size, np.uint64)
    outlier_count, _ = _pack_keys(outlier_errors.view(np.uint32), outlier_bits, keys)
    inlier_count = sorted_keys.size - outlier_count
    if not (outlier_count and inlier_count):
        return math.nan
    keys = np.sort(keys[:outlier_count])
    lower_count = np.searchsorted(sorted_keys, keys & ~_PAYLOAD_BITS, "left")
    lower_or_equal_count = np.searchsorted(sorted_keys, keys | _PAYLOAD_BITS, "right")
    rank_sum = (lower_count + 1 + lower_or_equal_count).sum() / 2  # ties share their mean rank
    return (rank_sum - outlier_count * (outlier_count + 1) / 2) / (outlier_count * inlier_count)


def _to_order_bits(values: Array) -> Array:
    """Return float32 bit patterns in the order of `values`, or ranks if float32 would merge distinct values."""
    values = np.ascontiguousarray(values).reshape(-1)
    if values.dtype == np.float32:
        return values.view(np.uint32)
    with np.errstate(over="ignore"):
        single_precision = values.astype(np.float32)
    exact = (single_precision == values) | ~np.isfinite(values)
    if exact.all():
        return single_precision.view(np.uint32)
    _, ranks = np.unique(values, return_inverse=True)
    return np.where(np.isfinite(values), ranks.astype(np.uint32), single_precision.view(np.uint32))


@kernel(input_array("uint32"), input_array("uint32"), output_array("uint64"))
def _pack_keys(error_bits: Array, uncertainty_bits: Array, keys: Array) -> tuple[int, int]:
    """Write a key for each pixel whose error is not NaN.

    Return the number of keys, and the number of those whose uncertainty is not finite.
    """
    count = 0
    nonfinite_count = 0
    for pixel in range(error_bits.size):
        error = error_bits[pixel] & _MAGNITUDE
        magnitude = uncertainty_bits[pixel] & _MAGNITUDE
        is_negative = uncertainty_bits[pixel] & _SIGN
        # Offset binary, so that unsigned codes have the order of the floats, and −0 equals 0.
        code = _SIGN - magnitude if is_negative else _SIGN + magnitude
        scored = error <= _INFINITY
        keys[pixel] = (np.uint64(code) << _HALF_BITS) | np.uint64(error) if scored else _UNSCORED
        nonfinite_count += scored & (magnitude >= _INFINITY)
        count += scored

    if count < error_bits.size:
        # Branch-free compaction: copy every key, but advance the index only for a scored one.
        index = 0
        for pixel in range(error_bits.size):
            key = keys[pixel]
            keys[index] = key
            index += key != _UNSCORED
    return count, nonfinite_count


@step
def _get_digit(key: np.uint64, position: int) -> np.uint64:
    """Return the base-2048 digit of the code of ``key`` at ``position``, where 0 is the least significant."""
    return (key >> np.uint64(_CODE_SHIFT + position * _DIGIT_BITS)) & _MAX_DIGIT


@kernel(input_array("uint64"), output_array("uint32", 2))
def _count_digits(keys: Array, counts: Array) -> None:
    """Build a histogram of the digits at each position of the codes."""
    for index in range(keys.size):
        key = keys[index]
        for position in range(_DIGIT_COUNT):
            counts[position, _get_digit(key, position)] += 1


@kernel(input_array("uint64"), INT, output_array("uint32"), output_array("uint64"))
def _scatter_by_digit(keys: Array, position: int, next_indices: Array, out: Array) -> None:
    """Copy each key to the next free index of its digit at `position`. Equal digits keep their order."""
    for index in range(keys.size):
        key = keys[index]
        digit = _get_digit(key, position)
        target = next_indices[digit]
        out[target] = key
        next_indices[digit] = target + 1


@kernel(input_array("uint64"), output_array("int32"))
def _compute_centred_ranks(sorted_keys: Array, ranks: Array) -> None:
    """Write each key's rank minus the mean rank, doubled to be an integer. Ties get their average rank."""
    count = sorted_keys.size
    for index in range(count):
        ranks[index] = 2 * index + 1 - count
    start = 0
    for stop in range(1, count + 1):
        if stop == count or (sorted_keys[stop - 1] ^ sorted_keys[stop]) > _PAYLOAD_BITS:
            if stop - start > 1:
                for index in range(start, stop):
                    ranks[index] = start + stop - count
            start = stop


@kernel(output_array("uint64"), input_array("int32"))
def _repack_keys(keys: Array, ranks: Array) -> None:
    """Move each key's payload to its code, and store its rank as the payload."""
    for index in range(keys.size):
        keys[index] = (keys[index] << _HALF_BITS) | np.uint64(np.uint32(ranks[index]))


@kernel(input_array("uint64"), INT, input_array("int64"), output_array("float64"), may_reorder=True)
def _sum_segments(keys: Array, shift: int, edges: Array, sums: Array) -> None:
    """Sum the floats at bit offset `shift` of the keys, between each two consecutive `edges`."""
    for edge in range(edges.size - 1):
        segment = keys[edges[edge] : edges[edge + 1]]
        total = 0.0
        for index in range(segment.size):
            total += float(np.uint32(segment[index] >> np.uint64(shift)).view(np.float32))
        sums[edge] = total


@kernel(input_array("uint64"), input_array("int32"), may_reorder=True)
def _sum_rank_products(keys: Array, ranks: Array) -> tuple[float, float, float]:
    """Return the sums of the squared payloads, of the squared `ranks`, and of their products."""
    payload_squares = squares = products = 0.0
    for index in range(keys.size):
        payload = float(np.int32(keys[index]))
        error_rank = float(ranks[index])
        payload_squares += payload * payload
        squares += error_rank * error_rank
        products += payload * error_rank
    return payload_squares, squares, products
