"""The kernel that reduces a pair of flows to sums by region.

To check a formula, read `_compute_errors` for the endpoint error and the true speed, and `_write_terms` for all that
follows from them. The rest of the file only accumulates.

The kernel processes the image in blocks that fit the L1 cache. For each block it writes the statistics' terms
and adds them up over each region's pixels, so statistics and regions are independent and every
loop is a vector loop. Up to 256 terms are accumulated in float32, and those partial sums in float64.
"""

import math
import threading
from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np
from numpy import float32, float64, int16, int32, uint8

from flowkit.arrays.conversion import UNKNOWN, get_valid_mask, reject_unknown_vectors
from flowkit.arrays.jit import BOOL, FLOAT, input_array, kernel, output_array, reduction, step
from flowkit.errors import InputError
from flowkit.options import DEFAULT_EPS

Array = np.ndarray


class Term(IntEnum):
    """A per-pixel value that the kernel can sum over a region. The value is its column in the sums."""

    pixels = 0
    error = auto()
    motion = auto()
    outliers = auto()
    over1 = auto()
    over2 = auto()
    over3 = auto()
    over4 = auto()
    over5 = auto()
    from1 = auto()
    outliers_of_nearest = auto()
    accuracy = auto()
    angle = auto()
    relative = auto()
    relative_coarse = auto()
    moving = auto()
    moving_error = auto()
    within_sigma = auto()
    within_2sigma = auto()
    external = auto()
    du = auto()
    dv = auto()
    du_squared = auto()
    dv_squared = auto()


STATISTICS = tuple(Term.__members__)

OUTLIER_COUNTS = (Term.over1, Term.over2, Term.over3, Term.over4, Term.over5)
"""If all five are requested, one loop counts them, and their terms are not written."""
MOMENTS = (Term.du, Term.dv, Term.du_squared, Term.dv_squared)
"""These may cancel, so they are added up in float64 throughout."""

# An Fl outlier's error is above 3 px and above a twentieth of the true speed.
FL_PX = 3
FL_TIMES = 20
# WAUC's thresholds are 1/20, 2/20, … 100/20 px.
WAUC_STEPS = 100
WAUC_STEPS_PER_PX = 20

COARSE_EPS = 1e-3
"""The larger eps with which NEPE is computed again, to measure the contribution of still pixels."""

TERMS_PER_LOOP = 5
"""Terms are added up five at a time, since one long loop is faster than five short ones."""
BLOCK_PIXELS = 1024
FLOAT32_PIXELS = 256
"""The number of terms accumulated in float32. With more, a uniform field's sum has a relative error over 1e-6."""

# ``block`` is a scratch array with a column for each pixel of the current block, and a row for each statistic's
# terms. These rows follow those.
_PIXELS = int(Term.pixels)
_OVER1 = int(Term.over1)
_DU, _DV, _DU_SQUARED, _DV_SQUARED = map(int, MOMENTS)
_ERROR = int(Term.error)
_SPEED = int(Term.motion)
_LONGEST = len(Term)  # the speed in Fl's relative threshold, if a pixel has several ground-truth vectors
_GROUND_TRUTH = _LONGEST + 1  # two rows: u and v
_PREDICTION = _GROUND_TRUTH + 2
BLOCK_ROW_COUNT = _PREDICTION + 2

# The rows of ``byte_rows``, a scratch array of bytes that are 1 at some of the block's pixels.
_ALL_ONES = 0  # never written
_SCORED = 1
_IN_REGION = 2
_ROUNDED_ERROR = 3  # except this one, which holds the errors rounded up
BYTE_ROW_COUNT = 4
_MAX_BYTE = 255


class _Components(NamedTuple):
    """A value for each component, at each pixel."""

    u: Array
    v: Array


class _Requested(NamedTuple):
    """The requested sums, in the form that `reduce_pair` takes."""

    summed: Array
    rounded_errors: Array
    """The errors rounded up, if `OUTLIER_COUNTS` are requested."""
    has_moments: bool


class _Regions(NamedTuple):
    """The regions' definitions, and the current block's range of speeds, which decides most bands without a loop."""

    masks: Array
    sides: Array
    bands: Array
    min_speed: float32
    max_speed: float32


@step
def _is_valid(u: float32, v: float32, max_component: float) -> np.bool_:
    """Return whether a vector is neither NaN nor one of the huge values that mark it as unknown."""
    return (abs(u) <= float32(max_component)) & (abs(v) <= float32(max_component))


@step
def _compute_errors(
    prediction: _Components, ground_truth: _Components, valid: Array, max_component: float, block: Array, scored: Array
) -> bool:
    """Write each pixel's endpoint error and squared ground-truth speed to ``block``; 0 if it is not ``scored``.

    Return whether every predicted vector is valid.
    """
    all_valid = True
    for pixel in range(scored.size):
        u = ground_truth.u[pixel]
        v = ground_truth.v[pixel]
        is_scored = _is_valid(u, v, max_component) & (valid[pixel] != 0)
        all_valid &= _is_valid(prediction.u[pixel], prediction.v[pixel], max_component)
        du = prediction.u[pixel] - u
        dv = prediction.v[pixel] - v
        error_squared = du * du + dv * dv
        speed_squared = u * u + v * v
        if not is_scored:
            error_squared = speed_squared = float32(0)
        scored[pixel] = is_scored
        block[_ERROR, pixel] = math.sqrt(error_squared)
        block[_SPEED, pixel] = speed_squared
    return all_valid


@step
def _write_terms(
    statistic: int,
    prediction: _Components,
    ground_truth: _Components,
    sigma: _Components,
    values: Array,
    eps: float,
    coarse_eps: float,
    fl_speed: Array,
    block: Array,
) -> None:
    """Write each pixel's term of ``statistic`` to its row of ``block``. The terms of unscored pixels are unused."""
    u, v = ground_truth
    error = block[_ERROR]
    speed = block[_SPEED]
    terms = block[statistic]

    if statistic == Term.outliers:
        # KITTI's Fl: the error exceeds both 3 px and 5 % of the true speed.
        for pixel in range(u.size):
            terms[pixel] = (error[pixel] > float32(FL_PX)) & (error[pixel] * float32(FL_TIMES) > fl_speed[pixel])
    elif statistic == Term.outliers_of_nearest:
        # Fl by the length of the nearest of a pixel's four ground-truth vectors, instead of the longest.
        for pixel in range(u.size):
            length = math.sqrt(u[pixel] * u[pixel] + v[pixel] * v[pixel])
            terms[pixel] = (error[pixel] > float32(FL_PX)) & (error[pixel] * float32(FL_TIMES) > length)
    elif statistic == Term.from1:
        for pixel in range(u.size):
            terms[pixel] = error[pixel] >= 1
    elif statistic == Term.accuracy:
        # WAUC. An error that meets the last m thresholds earns the weights m + … + 2 + 1, out of 100 + … + 2 + 1.
        for pixel in range(u.size):
            first_threshold = max(np.ceil(error[pixel] * float32(WAUC_STEPS_PER_PX)), float32(1))
            threshold_count = max(float32(WAUC_STEPS + 1) - first_threshold, float32(0))
            terms[pixel] = (
                threshold_count * (threshold_count + float32(1)) * float32(1 / (WAUC_STEPS * (WAUC_STEPS + 1)))
            )
    elif Term.over1 <= statistic <= Term.over5:
        # KITTI's Out-k: the error exceeds k px.
        threshold = float32(1 + statistic - Term.over1)
        for pixel in range(u.size):
            terms[pixel] = error[pixel] > threshold
    elif statistic == Term.du or statistic == Term.dv:
        predicted = prediction.u if statistic == Term.du else prediction.v
        expected = u if statistic == Term.du else v
        for pixel in range(u.size):
            terms[pixel] = predicted[pixel] - expected[pixel]
    elif statistic == Term.angle:
        # Between the ground truth a = (u, v, 1) and the prediction b = (u + du, v + dv, 1), in degrees.
        # atan2(|a × b|, a · b) keeps its precision at small angles, where arccos loses it.
        for pixel in range(u.size):
            true_u = float64(u[pixel])
            true_v = float64(v[pixel])
            du = prediction.u[pixel] - u[pixel]
            dv = prediction.v[pixel] - v[pixel]
            cross = math.sqrt(float64(error[pixel]) ** 2 + (du * true_v - dv * true_u) ** 2)
            dot = (true_u + du) * true_u + (true_v + dv) * true_v + 1
            terms[pixel] = math.degrees(math.atan2(cross, dot)) if error[pixel] != 0 else 0
    elif statistic == Term.relative or statistic == Term.relative_coarse:
        # NEPE. The coarse variant has a larger eps, which measures the contribution of still pixels.
        offset = float32(coarse_eps if statistic == Term.relative_coarse and eps < coarse_eps else eps)
        for pixel in range(u.size):
            terms[pixel] = error[pixel] / (speed[pixel] + offset)
    elif statistic == Term.moving:
        for pixel in range(u.size):
            terms[pixel] = (u[pixel] != 0) | (v[pixel] != 0)
    elif statistic == Term.moving_error:
        for pixel in range(u.size):
            moving_weight = float32((u[pixel] != 0) | (v[pixel] != 0))
            terms[pixel] = error[pixel] * moving_weight
    elif statistic == Term.within_sigma or statistic == Term.within_2sigma:
        # The fraction of the two components whose error is within 1 or 2 sigma; NaN if there is no sigma.
        multiple = float32(1 if statistic == Term.within_sigma else 2)
        for pixel in range(u.size):
            terms[pixel] = np.nan
        for pixel in range(sigma.u.size):
            u_within = float32(abs(prediction.u[pixel] - u[pixel]) <= multiple * sigma.u[pixel])
            v_within = float32(abs(prediction.v[pixel] - v[pixel]) <= multiple * sigma.v[pixel])
            terms[pixel] = float32(0.5) * (u_within + v_within)
    elif statistic == Term.external:
        # Values that the caller computed, such as those of a custom metric.
        for pixel in range(values.size):
            terms[pixel] = values[pixel]


@step
def _round_errors_up(error: Array, rounded_errors: Array) -> None:
    """Write each error rounded up. It exceeds k px exactly if the error does, and bytes compare faster than floats."""
    for pixel in range(rounded_errors.size):
        rounded = np.ceil(error[pixel])
        rounded_errors[pixel] = int32(rounded if rounded < float32(_MAX_BYTE) else float32(_MAX_BYTE))


@step
def _count_outliers(rounded_errors: Array, members: Array, sums: Array) -> None:
    """Write the counts of ``members`` whose error exceeds 1 to 5 px: KITTI's Out-1 to Out-5."""
    over1 = over2 = over3 = over4 = over5 = int16(0)
    for pixel in range(members.size):
        rounded_error = uint8(rounded_errors[pixel] * members[pixel])
        over1 = int16(over1 + (rounded_error > 1))
        over2 = int16(over2 + (rounded_error > 2))
        over3 = int16(over3 + (rounded_error > 3))
        over4 = int16(over4 + (rounded_error > 4))
        over5 = int16(over5 + (rounded_error > 5))
    sums[_OVER1] = over1
    sums[_OVER1 + 1] = over2
    sums[_OVER1 + 2] = over3
    sums[_OVER1 + 3] = over4
    sums[_OVER1 + 4] = over5


@reduction
def _add_moments(block: Array, start: int, members: Array, sums: Array) -> None:
    """Write the sums of each component's error and of its square, over the ``members`` from ``start`` on."""
    all_du = block[_DU][start:]
    all_dv = block[_DV][start:]
    du_sum = dv_sum = du_squares = dv_squares = 0.0
    for pixel in range(members.size):
        du = all_du[pixel]
        dv = all_dv[pixel]
        if not members[pixel]:
            du = dv = float32(0)
        du_sum += float64(du)
        dv_sum += float64(dv)
        du_squares += float64(du) * float64(du)
        dv_squares += float64(dv) * float64(dv)
    sums[_DU] = du_sum
    sums[_DV] = dv_sum
    sums[_DU_SQUARED] = du_squares
    sums[_DV_SQUARED] = dv_squares


@step
def _mask_term(term: float32, bit_mask: int32) -> float32:
    """Return ``term`` if ``bit_mask`` is all ones, and 0 if it is 0. On AVX2 this is faster than an ``if``."""
    return int32(float32(term).view(int32) & bit_mask).view(float32)


@reduction
def _sum_float32_terms(statistics: Array, block: Array, start: int, members: Array) -> tuple[float32, ...]:
    """Return the sums of the first five statistics' terms, over the ``members`` from ``start`` on."""
    first = block[statistics[0]][start:]
    second = block[statistics[1]][start:]
    third = block[statistics[2]][start:]
    fourth = block[statistics[3]][start:]
    fifth = block[statistics[4]][start:]
    first_sum = second_sum = third_sum = fourth_sum = fifth_sum = float32(0)
    for pixel in range(members.size):
        bit_mask = -int32(members[pixel])  # -1 has every bit set
        first_sum += _mask_term(first[pixel], bit_mask)
        second_sum += _mask_term(second[pixel], bit_mask)
        third_sum += _mask_term(third[pixel], bit_mask)
        fourth_sum += _mask_term(fourth[pixel], bit_mask)
        fifth_sum += _mask_term(fifth[pixel], bit_mask)
    return first_sum, second_sum, third_sum, fourth_sum, fifth_sum


@step
def _add_terms(statistics: Array, block: Array, start: int, members: Array, sums: Array) -> None:
    """Write the sums of the first five statistics' terms, over some pixels from ``start`` on."""
    first = second = third = fourth = fifth = 0.0
    for offset in range(0, members.size, FLOAT32_PIXELS):
        partial = _sum_float32_terms(statistics, block, start + offset, members[offset : offset + FLOAT32_PIXELS])
        first += partial[0]
        second += partial[1]
        third += partial[2]
        fourth += partial[3]
        fifth += partial[4]
    sums[statistics[0]] = first
    sums[statistics[1]] = second
    sums[statistics[2]] = third
    sums[statistics[3]] = fourth
    sums[statistics[4]] = fifth


@step
def _get_components(flow: Array, planar: bool, start: int, stop: int, scratch_rows: Array) -> _Components:
    """Return u and v of a block's pixels. If they are interleaved, they are copied into two ``scratch_rows``."""
    if planar:
        size = flow.size // 2
        u = flow[start:stop]
        v = flow[size + start :]
    else:
        vectors = flow[2 * start :]
        for pixel in range(stop - start):
            scratch_rows[0, pixel] = vectors[2 * pixel]
            scratch_rows[1, pixel] = vectors[2 * pixel + 1]
        u = scratch_rows[0][: stop - start]
        v = scratch_rows[1]
    return _Components(u, v)


@step
def _copy_speeds(means: Array, longest: Array, scored: Array, block: Array) -> None:
    """Replace the ground truth's speeds: squared ``means`` for bands and ratios, and ``longest`` for Fl."""
    for pixel in range(scored.size):
        block[_SPEED, pixel] = means[pixel] * means[pixel] if scored[pixel] else float32(0)
        block[_LONGEST, pixel] = longest[pixel]


@step
def _compute_speeds(speed: Array) -> tuple[float32, float32]:
    """Replace squared speeds by speeds in place, and return their minimum and maximum."""
    # As integers, the bits of floats that are not negative have the same order, and vector loops can compare them.
    lowest = highest = float32(math.sqrt(speed[0])).view(int32)
    for pixel in range(speed.size):
        speed[pixel] = math.sqrt(speed[pixel])
        bits = float32(speed[pixel]).view(int32)
        lowest = bits if bits < lowest else lowest
        highest = bits if bits > highest else highest
    return int32(lowest).view(float32), int32(highest).view(float32)


@step
def _select_band(candidates: Array, speed: Array, low: float, high: float, out: Array) -> None:
    """Write to ``out`` the ``candidates`` whose true speed is in [low, high)."""
    for pixel in range(out.size):
        out[pixel] = candidates[pixel] & (speed[pixel] >= low) & (speed[pixel] < high)


@step
def _select_mask_side(candidates: Array, mask: Array, inside: bool, out: Array) -> None:
    """Write to ``out`` the ``candidates`` that are inside ``mask``, or else outside it."""
    for pixel in range(out.size):
        out[pixel] = candidates[pixel] & ((mask[pixel] != 0) == inside)


@step
def _count_members(members: Array) -> int16:
    """Return the number of ones in the byte mask ``members``."""
    count = int16(0)  # a wider count would leave fewer pixels in a vector instruction
    for pixel in range(members.size):
        count = int16(count + members[pixel])
    return count


@step
def _count_invalid_vectors(prediction: _Components, scored: Array, max_component: float) -> tuple[int, int]:
    """Count the predicted vectors that are invalid at a scored pixel, and those that are non-finite at any."""
    invalid_count = 0
    nonfinite_count = 0
    for pixel in range(scored.size):
        u = prediction.u[pixel]
        v = prediction.v[pixel]
        if scored[pixel] and not _is_valid(u, v, max_component):
            invalid_count += 1
        if not (math.isfinite(u) and math.isfinite(v)):
            nonfinite_count += 1
    return invalid_count, nonfinite_count


@step
def _select_members(regions: _Regions, region: int, start: int, speed: Array, byte_rows: Array) -> tuple[Array, int16]:
    """Return a mask of a block's scored pixels in ``region``, and their count. With a count of 0, ignore the mask."""
    members = byte_rows[_SCORED][: speed.size]
    out = byte_rows[_IN_REGION][: speed.size]
    low = regions.bands[region, 0]
    high = regions.bands[region, 1]
    if high <= regions.min_speed or low > regions.max_speed:
        return members, int16(0)
    if low > regions.min_speed or high <= regions.max_speed:
        _select_band(members, speed, low, high, out)
        members = out
    for mask in range(regions.sides.shape[1]):
        side = regions.sides[region, mask]
        if side != 0:
            _select_mask_side(members, regions.masks[mask, start:], side > 0, out)
            members = out
    return members, _count_members(members)


@step
def _sum_terms(requested: _Requested, block: Array, start: int, members: Array, sums: Array) -> None:
    """Write the sums of all requested terms over the ``members`` from ``start`` on."""
    for first in range(0, requested.summed.size, TERMS_PER_LOOP):
        _add_terms(requested.summed[first:], block, start, members, sums)
    if requested.rounded_errors.size:
        _count_outliers(requested.rounded_errors[start:], members, sums)
    if requested.has_moments:
        _add_moments(block, start, members, sums)


@step
def _accumulate_sums(partial_sums: Array, count: int16, sums: Array) -> None:
    """Add the ``partial_sums`` of ``count`` pixels to a region's ``sums``."""
    for statistic in range(partial_sums.size):
        sums[statistic] += partial_sums[statistic]
    sums[_PIXELS] += count


@step
def _get_run_length(labels: Array) -> int:
    """Return the number of consecutive ``labels`` that equal the first."""
    for pixel in range(labels.size):
        if labels[pixel] != labels[0]:
            return pixel
    return labels.size


@step
def _copy_terms(terms: Array, members: Array, count: int16, output_terms: Array) -> None:
    """Copy the terms of a region's pixels, with NaN at all others."""
    for pixel in range(output_terms.size):
        term = terms[pixel]
        output_terms[pixel] = term if (members[pixel] != 0) & (count > 0) else float32(np.nan)


@kernel(
    input_array("float32"),  # prediction
    input_array("float32"),  # ground_truth
    BOOL,  # planar_prediction
    BOOL,  # planar_ground_truth
    input_array("uint8"),  # valid
    input_array("float32"),  # sigma_u
    input_array("float32"),  # sigma_v
    input_array("float32", 2),  # speeds
    input_array("float32"),  # values
    input_array("uint8", 2),  # masks
    input_array("int64", 2),  # sides
    input_array("float32", 2),  # bands
    input_array("uint8"),  # labels
    input_array("int64"),  # written
    input_array("int64"),  # summed
    BOOL,  # has_counts
    BOOL,  # has_moments
    FLOAT,  # eps
    FLOAT,  # coarse_eps
    FLOAT,  # max_component
    BOOL,  # needs_speed
    output_array("float32", 2),  # block
    output_array("uint8", 2),  # byte_rows
    output_array("float64", 2),  # sums
    output_array("float32"),  # output_terms
)
def reduce_pair(
    prediction: Array,
    ground_truth: Array,
    planar_prediction: bool,
    planar_ground_truth: bool,
    valid: Array,
    sigma_u: Array,
    sigma_v: Array,
    speeds: Array,
    values: Array,
    masks: Array,
    sides: Array,
    bands: Array,
    labels: Array,
    written: Array,
    summed: Array,
    has_counts: bool,
    has_moments: bool,
    eps: float,
    coarse_eps: float,
    max_component: float,
    needs_speed: bool,
    block: Array,
    byte_rows: Array,
    sums: Array,
    output_terms: Array,
) -> tuple[int, int]:
    """Add a pair to ``sums``. `reduce_pixels` explains the arguments; an empty array means None.

    Return the counts of predicted vectors that are invalid at a scored pixel, and non-finite at any pixel.
    """
    size = ground_truth.size // 2
    block_sums = sums[len(sums) - 2]
    partial_sums = sums[len(sums) - 1]
    fl_speed = block[_LONGEST] if speeds.size else block[_SPEED]
    first_pixel = np.int64(0)  # for a plain 0, numba would compile each step that takes it a second time
    invalid_count = 0
    nonfinite_count = 0
    for start in range(0, size, BLOCK_PIXELS):
        stop = start + BLOCK_PIXELS if start + BLOCK_PIXELS < size else size
        scored = byte_rows[_SCORED][: stop - start]
        speed = block[_SPEED][: stop - start]

        predicted = _get_components(prediction, planar_prediction, start, stop, block[_PREDICTION:])
        expected = _get_components(ground_truth, planar_ground_truth, start, stop, block[_GROUND_TRUTH:])
        is_valid = valid[start:] if valid.size else byte_rows[_ALL_ONES]
        all_valid = _compute_errors(predicted, expected, is_valid, max_component, block, scored)
        scored_count = _count_members(scored)
        if not all_valid:
            block_invalid_count, block_nonfinite_count = _count_invalid_vectors(predicted, scored, max_component)
            invalid_count += block_invalid_count
            nonfinite_count += block_nonfinite_count
        if speeds.size:
            _copy_speeds(speeds[0, start:], speeds[1, start:], scored, block)
        min_speed = float32(0)
        max_speed = float32(0)
        if needs_speed:
            min_speed, max_speed = _compute_speeds(speed)

        sigma = _Components(sigma_u[start:stop], sigma_v[start:stop])
        for column in range(written.size):
            _write_terms(
                written[column], predicted, expected, sigma, values[start:stop], eps, coarse_eps, fl_speed, block
            )
        requested = _Requested(summed, byte_rows[_ROUNDED_ERROR][: scored.size if has_counts else 0], has_moments)
        _round_errors_up(block[_ERROR], requested.rounded_errors)

        regions = _Regions(masks, sides, bands, min_speed, max_speed)
        has_block_sums = False
        for region in range(len(sides)):
            members, count = _select_members(regions, region, start, speed, byte_rows)
            if count > 0:
                covers_block = count == scored_count  # most regions hold all of a block or none of it
                region_sums = block_sums if covers_block else partial_sums
                if not (covers_block and has_block_sums):
                    _sum_terms(requested, block, first_pixel, members, region_sums)
                has_block_sums |= covers_block
                _accumulate_sums(region_sums, count, sums[region])
            if region == 0 and output_terms.size:
                _copy_terms(block[written[written.size - 1]], members, count, output_terms[start:stop])

        # Body parts are summed over each run of consecutive pixels with one label.
        block_labels = labels[start:stop]
        run_start = first_pixel
        while run_start < block_labels.size:
            run_stop = run_start + _get_run_length(block_labels[run_start:])
            label = block_labels[run_start]
            if label != 0:
                members = scored[run_start:run_stop]
                _sum_terms(requested, block, run_start, members, partial_sums)
                _accumulate_sums(partial_sums, _count_members(members), sums[len(sides) + label - 1])
            run_start = run_stop
    return invalid_count, nonfinite_count


ANY_SPEED = (0.0, math.inf)
_CACHE_LINE_BYTES = 64
_SCRATCH_SUM_ROWS = 2
"""The kernel uses the last rows of its sums for the current block."""
_NO_BYTES = np.zeros(0, np.uint8)
_NO_FLOATS = np.zeros(0, np.float32)


class ReductionSpec(NamedTuple):
    """The statistics to sum, and the regions to sum them in."""

    statistics: Array
    """The `Term` values, in the requested order."""
    written: Array
    """The statistics whose terms the kernel writes for each pixel."""
    summed: Array
    """The statistics that `_add_terms` sums. The last is repeated up to a multiple of `TERMS_PER_LOOP`."""
    has_counts: bool
    has_moments: bool
    sides: Array
    """Per region and mask: 1 for inside the mask, −1 for outside, 0 for either."""
    bands: Array
    """Per region: the half-open range of true speeds."""
    eps: float
    """The constant that NEPE adds to the true speed, in pixels."""
    needs_speed: bool
    """Whether anything needs the true speed, which costs a square root."""

    @classmethod
    def of(
        cls,
        statistics: Sequence[str],
        sides: Sequence[Sequence[int]] | Array = ((),),
        bands: Sequence[tuple[float, float]] | Array = (ANY_SPEED,),
        eps: float = DEFAULT_EPS,
    ) -> ReductionSpec:
        """Create the specification of ``statistics``, by name. By default there is one region, of every pixel."""
        codes = [Term[name] for name in statistics]
        written = [code for code in codes if code != Term.pixels]
        has_counts = set(OUTLIER_COUNTS) <= set(written)
        if has_counts:
            written = [code for code in written if code not in OUTLIER_COUNTS]
        summed = [code for code in written if code not in MOMENTS]
        has_moments = len(summed) < len(written)
        if has_moments:  # they need both components
            written = [code for code in (Term.du, Term.dv) if code not in written] + written
        summed += summed[-1:] * (-len(summed) % TERMS_PER_LOOP)
        only_errors = set(statistics) <= {"pixels", "error"}
        has_bands = any(tuple(band) != ANY_SPEED for band in bands)
        return cls(
            statistics=np.array(codes, np.int64),
            written=np.array(written, np.int64),
            summed=np.array(summed, np.int64),
            has_counts=has_counts,
            has_moments=has_moments,
            sides=np.array(sides, np.int64),
            bands=np.array(bands, np.float32),
            eps=float(eps),
            needs_speed=has_bands or not only_errors,
        )


class _Scratch(threading.local):
    """The kernel's buffers for one block. They are thread-local."""

    def __init__(self) -> None:
        self.block = _allocate_aligned_rows(BLOCK_ROW_COUNT, np.float32)
        self.byte_rows = _allocate_aligned_rows(BYTE_ROW_COUNT, np.uint8)


def _allocate_aligned_rows(row_count: int, dtype: type[np.generic]) -> Array:
    """Return rows of ones that each start a cache line. Padding keeps them from sharing a cache set."""
    row_bytes = BLOCK_PIXELS * np.dtype(dtype).itemsize + _CACHE_LINE_BYTES
    memory = np.empty(row_count * row_bytes + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    aligned = memory[start : start + row_count * row_bytes].view(dtype).reshape(row_count, -1)
    aligned.fill(1)
    return aligned


_scratch = _Scratch()


class Pixels(NamedTuple):
    """A pair's ground truth, and the arrays of the same size that select among its pixels."""

    ground_truth: Array
    valid: Array | None = None
    """The mask of pixels that may be scored. By default, all pixels with a known ground truth."""
    masks: Array = np.zeros((0, 0), np.uint8)
    """One flat row of bytes for each mask."""
    labels: Array | None = None
    """Each pixel's body part, as a byte; 0 is the background."""
    highest_label: int = 0
    speeds: Array = np.zeros((0, 0), np.float32)
    """Where a pixel has several ground-truth vectors, two flat rows: their mean length and the longest."""

    @property
    def scored(self) -> Array:
        """The mask of pixels whose ground truth is known and ``valid``."""
        is_known = get_valid_mask(self.ground_truth)
        return is_known if self.valid is None else is_known & self.valid


def flatten_mask(mask: Array | None) -> Array:
    """Return a boolean or uint8 image as flat bytes; an empty array for None."""
    if mask is None:
        return _NO_BYTES
    return np.ascontiguousarray(mask).view(np.uint8).reshape(-1)


def _flatten_flow(flow: Array) -> tuple[Array, bool]:
    """Return the flat values, without a copy if possible, and whether all of u precedes all of v."""
    if not flow.flags.c_contiguous:
        channels_first = flow.transpose(-1, *range(flow.ndim - 1))
        if channels_first.flags.c_contiguous:
            return channels_first.reshape(-1), True
    return np.ascontiguousarray(flow).reshape(-1), False


def reduce_pixels(
    spec: ReductionSpec,
    prediction: Array,
    pixels: Pixels,
    *,
    name: str = "The prediction",
    sigmas: tuple[Array, Array] | None = None,
    values: Array = _NO_FLOATS,
    output_terms: Array = _NO_FLOATS,
    finite_everywhere: bool = False,
) -> Array:
    """Return sums with a row for each region, then for each label from 1, and a column for each statistic.

    Parameters
    ----------
    spec
        The statistics and the regions.
    prediction
        Flow as float32 with (u, v) last, in the ground truth's shape.
    pixels
        The ground truth and its masks.
    name
        The prediction's name in error messages.
    sigmas
        The predicted standard deviations of u and of v, as float32.
    values
        Each pixel's term of the statistic ``external``, as float32.
    output_terms
        Receives each pixel's term of the last statistic, or NaN where the first region has no scored pixel.
    finite_everywhere
        Whether to reject a NaN or infinite vector even at a pixel that is not scored.
    """
    if prediction.shape != pixels.ground_truth.shape:
        raise InputError(
            f"{name} has the shape {prediction.shape}, but the ground truth has {pixels.ground_truth.shape} (both "
            "with (u, v) last). Pass arrays of the same shape; they are not broadcast."
        )
    flat_prediction, planar_prediction = _flatten_flow(prediction)
    flat_ground_truth, planar_ground_truth = _flatten_flow(pixels.ground_truth)
    sigma_u, sigma_v = sigmas or (_NO_FLOATS, _NO_FLOATS)
    sums = np.zeros((len(spec.sides) + pixels.highest_label + _SCRATCH_SUM_ROWS, len(STATISTICS)))
    invalid_count, nonfinite_count = reduce_pair(
        flat_prediction,
        flat_ground_truth,
        planar_prediction,
        planar_ground_truth,
        flatten_mask(pixels.valid),
        sigma_u.ravel(),
        sigma_v.ravel(),
        pixels.speeds,
        values.ravel(),
        pixels.masks,
        spec.sides,
        spec.bands,
        flatten_mask(pixels.labels),
        spec.written,
        spec.summed,
        spec.has_counts,
        spec.has_moments,
        spec.eps,
        COARSE_EPS,
        UNKNOWN,
        spec.needs_speed,
        _scratch.block,
        _scratch.byte_rows,
        sums,
        output_terms.reshape(-1),
    )
    if finite_everywhere:
        invalid_count = max(invalid_count, nonfinite_count)
    reject_unknown_vectors(name, invalid_count)
    return sums[:-_SCRATCH_SUM_ROWS].take(spec.statistics, axis=1)
