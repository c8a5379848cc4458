"""Kernels that compare predicted vectors with the ground truth at a sample of moving pixels.

``points`` is 4×N, with the rows x, y and the ground truth's u and v. ``vectors`` is 2×N, with the predicted u and v at
those points. All values are in pixels. A *sign permutation* is one of the eight ways to swap and negate u and v.
"""

import math

import numpy as np
from numpy import float32, ndarray

from flowkit.arrays.jit import FLOAT, INT, brief_kernel, input_array, output_array, step, strided_array

X, Y, U, V = range(4)
"""The rows of ``points``."""
SIGNS = ((1.0, 1.0), (1.0, -1.0), (-1.0, 1.0), (-1.0, -1.0))
"""The factors for u and v. A sign permutation's index is that of its signs, plus 4 if u and v are swapped first."""

_VISITS_PER_POINT = 64
# Roberts' R2 low-discrepancy sequence in 32-bit fixed point. The strides are 1/ρ and 1/ρ² for the plastic number ρ.
_PLASTIC_NUMBER = 1.324717957244746
_ROW_STRIDE = int(2**32 / _PLASTIC_NUMBER)
_COLUMN_STRIDE = int(2**32 / _PLASTIC_NUMBER**2)

_FLOW = strided_array("float32", 3)
_MASK = strided_array("boolean", 2)
_ROWS = input_array("float32", 2)


@step
def _count_at_most(values: ndarray, limit: float32) -> int:
    count = 0
    for index in range(values.size):
        count += values[index] <= limit
    return count


@step
def _select_median(values: ndarray) -> float32:
    """Return the upper median. Each count narrows the bounds, so it takes about 2 ln n vectorized passes."""
    low = float32(-np.inf)
    high = float32(np.inf)
    for value in values:
        if low < value < high:
            if _count_at_most(values, value) > values.size // 2:
                high = value
            else:
                low = value
    return high


@brief_kernel(_FLOW, _MASK, FLOAT, FLOAT, output_array("float32", 2))
def sample_points(
    flow: ndarray, mask: ndarray, min_speed: float, max_component: float, points: ndarray
) -> tuple[int, float, float]:
    """Sample valid pixels of at least ``min_speed``, evenly over the image. An empty ``mask`` excludes none.

    ``flow`` is H×W×2 in pixels, and a component beyond ``max_component`` marks an invalid pixel. Fill the first
    columns of ``points``, and return their count, their median speed, and the highest speed of any visited pixel.
    """
    height, width, _ = flow.shape
    max_count = points.shape[1]
    squared_speeds = np.empty(max_count, float32)
    count = 0
    max_squared_speed = 0.0
    for visit in range(1, 1 + min(max_count * _VISITS_PER_POINT, 4 * height * width)):
        row = (visit * _ROW_STRIDE & 0xFFFFFFFF) * height >> 32
        column = (visit * _COLUMN_STRIDE & 0xFFFFFFFF) * width >> 32
        u = flow[row, column, 0]
        v = flow[row, column, 1]
        if not (abs(u) <= max_component and abs(v) <= max_component) or (mask.size and not mask[row, column]):
            continue
        squared_speed = u * u + v * v
        max_squared_speed = max(max_squared_speed, squared_speed)
        if squared_speed >= min_speed * min_speed:
            points[X, count] = column
            points[Y, count] = row
            points[U, count] = u
            points[V, count] = v
            squared_speeds[count] = squared_speed
            count += 1
            if count == max_count:
                break
    return count, math.sqrt(_select_median(squared_speeds[:count])), math.sqrt(max_squared_speed)


def gather_vectors(flow: ndarray, points: ndarray) -> ndarray:
    """Return the 2×N vectors that the H×W×2 ``flow`` has at ``points``."""
    vectors = np.empty((2, points.shape[1]), float32)
    _copy_vectors(flow, points, vectors)
    return vectors


@brief_kernel(_FLOW, _ROWS, output_array("float32", 2))
def _copy_vectors(flow: ndarray, points: ndarray, vectors: ndarray) -> None:
    for index in range(points.shape[1]):
        for component in range(2):
            vectors[component, index] = flow[np.intp(points[Y, index]), np.intp(points[X, index]), component]


@step
def _compute_squared_errors(vectors: ndarray, points: ndarray, swap: int, factors: tuple, out: ndarray) -> None:
    """Write the squared errors of ``vectors``, swapped if ``swap`` is 1 and then scaled. NaN becomes infinite."""
    for index in range(out.size):
        du = vectors[swap, index] * float32(factors[0]) - points[U, index]
        dv = vectors[1 - swap, index] * float32(factors[1]) - points[V, index]
        squared = du * du + dv * dv
        out[index] = squared if squared >= 0 else float32(np.inf)


@brief_kernel(_ROWS, _ROWS, FLOAT, FLOAT)
def match_permutations(vectors: ndarray, points: ndarray, limit: float, other_limit: float) -> tuple[int, int]:
    """Return, for each limit, one bit for each sign permutation whose median error is within it."""
    errors = np.empty(points.shape[1], float32)
    bits = other_bits = 0
    for permutation in range(8):
        _compute_squared_errors(vectors, points, permutation // 4, SIGNS[permutation % 4], errors)
        bits |= (2 * _count_at_most(errors, float32(limit * limit)) > errors.size) << permutation
        other_bits |= (2 * _count_at_most(errors, float32(other_limit * other_limit)) > errors.size) << permutation
    return bits, other_bits


@brief_kernel(_ROWS, _ROWS)
def measure_errors(vectors: ndarray, points: ndarray) -> tuple[float, float, float, float, float]:
    """Return the median error, the largest component, the median errors of u and v, and the median without those."""
    errors = np.empty(points.shape[1], float32)
    _compute_squared_errors(vectors, points, np.int64(0), SIGNS[0], errors)
    error = math.sqrt(_select_median(errors))
    largest = 0.0
    du = np.empty(errors.size, float32)
    dv = np.empty(errors.size, float32)
    for index in range(errors.size):
        largest = max(max(largest, math.fabs(vectors[0, index])), math.fabs(vectors[1, index]))
        du[index] = vectors[0, index] - points[U, index]
        dv[index] = vectors[1, index] - points[V, index]

    u_bias = _select_median(du)
    v_bias = _select_median(dv)
    for index in range(errors.size):
        u_residual = du[index] - u_bias
        v_residual = dv[index] - v_bias
        errors[index] = u_residual * u_residual + v_residual * v_residual
    return error, largest, u_bias, v_bias, math.sqrt(_select_median(errors))


@step
def _estimate_gain(actual: ndarray, expected: ndarray, min_size: float, buffer: ndarray) -> float:
    """Return the median of actual / expected for one component; NaN if it is under ``min_size`` at most points.

    Points under half of the mean size are left out, because noise dominates their ratios.
    """
    total = 0.0
    for value in expected:
        total += abs(value)
    min_size = max(min_size, total / expected.size / 2)
    count = 0
    for index, value in enumerate(expected):
        buffer[count] = actual[index] / value
        count += abs(value) >= min_size
    return _select_median(buffer[:count]) if 8 * count > expected.size else math.nan


@brief_kernel(_ROWS, _ROWS, INT, FLOAT)
def fit_gains(vectors: ndarray, points: ndarray, swap: int, min_size: float) -> tuple[float, float, float]:
    """Return the gains of u and v, after a swap if ``swap`` is 1, and the median error after dividing by them.

    A gain is predicted / true. It is NaN for a component under ``min_size``, which is divided by the other's size.
    """
    buffer = np.empty(points.shape[1], float32)
    u_gain = _estimate_gain(vectors[swap], points[U], min_size, buffer)
    v_gain = _estimate_gain(vectors[1 - swap], points[V], min_size, buffer)
    u_divisor = abs(v_gain) if math.isnan(u_gain) else u_gain
    v_divisor = abs(u_gain) if math.isnan(v_gain) else v_gain
    _compute_squared_errors(vectors, points, swap, (1 / u_divisor, 1 / v_divisor), buffer)
    return u_gain, v_gain, math.sqrt(_select_median(buffer))


@brief_kernel(_FLOW, _MASK, INT)
def count_isolated_zeros(flow: ndarray, mask: ndarray, row_step: int) -> int:
    """Count the exact (0, 0) vectors with three or four moving neighbours, in every ``row_step``-th row of ``flow``.

    An empty ``mask`` excludes none. A stagnation point does not count, since its neighbours cancel; nor do the zeros
    that rounding to whole pixels gives.
    """
    height, width, _ = flow.shape
    count = 0
    for y in range(row_step // 2, height, row_step):
        for x in range(width):
            if flow[y, x, 0] or flow[y, x, 1] or (mask.size and not mask[y, x]):
                continue
            total = 0j
            moving_count = 0
            for row, column in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
                u = flow[row % height, column % width, 0]
                v = flow[row % height, column % width, 1]
                if 0 < abs(u) + abs(v) < 1e9:  # larger values mark invalid pixels
                    total += complex(u, v)
                    moving_count += 1
            count += moving_count >= 3 and abs(total) > (0.4 if total.real % 1 else 6)
    return count
