"""Resample fields: sampling, warping, resizing, cropping, hole filling and Spring's subpixels."""

import math

import cv2
import numpy as np
from numpy import float32

from flowkit.arrays.conversion import UNKNOWN
from flowkit.arrays.jit import FLOAT, Kernel, input_array, kernel, output_array, step

Array = np.ndarray
_MAX_MIDPOINT_ITERATIONS = 12
_MIDPOINT_TOLERANCE_PX = 1e-5


def _interpolate_grid(field: Array, rows: Array, columns: Array, out: Array) -> None:
    """Interpolate vertically and then horizontally. Each row of `out` is flat, with its channels interleaved."""
    channel_count = field.shape[2]
    left = np.empty(out.shape[1], np.uint32)
    right = np.empty_like(left)
    weights = np.empty(left.size, field.dtype)
    for index in range(left.size):
        column, channel = divmod(index, channel_count)
        left[index] = math.floor(columns[column]) * channel_count + channel
        right[index] = math.ceil(columns[column]) * channel_count + channel
        weights[index] = columns[column] % 1

    for row, y in enumerate(rows):
        above = field[math.floor(y)].ravel()
        below = field[math.ceil(y)].ravel()
        line = above + (below - above) * field.dtype.type(y % 1)
        target = out[row]
        for index in range(target.size):
            target[index] = line[left[index]] + (line[right[index]] - line[left[index]]) * weights[index]


_POSITIONS = input_array("float64")
_INTERPOLATION_KERNELS = {
    dtype: Kernel(_interpolate_grid, (input_array(dtype, 3), _POSITIONS, _POSITIONS, output_array(dtype, 2)))
    for dtype in ("float32", "float64")
}


def sample(field: Array, rows: Array, columns: Array) -> Array:
    """Sample an H×W×… ``field`` bilinearly on the grid of pixel indices ``rows`` × ``columns``.

    The edges are repeated. NaN propagates only with a nonzero weight.
    """
    dtype = "float32" if field.dtype == float32 else "float64"
    height, width = field.shape[:2]
    source = np.ascontiguousarray(field, dtype).reshape(height, width, -1)
    out = np.empty((len(rows), len(columns) * source.shape[2]), dtype)
    rows = np.clip(rows, 0, height - 1, dtype=float)
    columns = np.clip(columns, 0, width - 1, dtype=float)
    _INTERPOLATION_KERNELS[dtype](source, rows, columns, out)
    return out.reshape(len(rows), len(columns), *field.shape[2:])


@step
def _interpolate_point(field: Array, y: float, x: float) -> float:
    """Sample bilinearly at one point, repeating the edges."""
    y = min(max(y, 0.0), field.shape[0] - 1.0)
    x = min(max(x, 0.0), field.shape[1] - 1.0)
    top = math.floor(y)
    bottom = math.ceil(y)
    left = math.floor(x)
    right = math.ceil(x)
    x_weight = x - left
    y_weight = y - top
    above = field[top, left] * (1 - x_weight) + field[top, right] * x_weight
    below = field[bottom, left] * (1 - x_weight) + field[bottom, right] * x_weight
    return above * (1 - y_weight) + below * y_weight


@kernel(input_array("float32", 3), _POSITIONS, _POSITIONS, output_array("float32", 3))
def _solve_midpoints(flow: Array, rows: Array, columns: Array, out: Array) -> None:
    """Write to ``out`` the result of `sample_at_midpoints`, by iterating d ← flow(q − d / 2) at each grid point q."""
    for row, column in np.ndindex(out.shape[:2]):
        u = v = 0.0
        for _ in range(_MAX_MIDPOINT_ITERATIONS):
            y = rows[row] - v / 2
            x = columns[column] - u / 2
            next_u = _interpolate_point(flow[..., 0], y, x)
            next_v = _interpolate_point(flow[..., 1], y, x)
            change = abs(next_u - u) + abs(next_v - v)
            u = next_u
            v = next_v
            if not change > _MIDPOINT_TOLERANCE_PX:  # NaN also ends the iteration
                break
        out[row, column] = u, v


def sample_at_midpoints(flow: Array, rows: Array, columns: Array) -> Array:
    """Return, for each grid point q, the vector d(x) whose path has its midpoint there: x + d(x) / 2 = q.

    It is solved by fixed-point iteration from x = q, and is NaN if an iteration samples NaN.

    >>> stretching = np.dstack([np.tile(np.arange(12.0) / 2, (2, 1)), np.zeros((2, 12))])
    >>> sample_at_midpoints(stretching, [0], [5]).round(3).tolist()
    [[[2.0, 0.0]]]
    """
    out = np.empty((len(rows), len(columns), 2), float32)
    _solve_midpoints(np.ascontiguousarray(flow, float32), np.array(rows, float), np.array(columns, float), out)
    return out


def warp_frame(image2: Array, flow: Array, border_mode: int = cv2.BORDER_CONSTANT) -> Array:
    """Sample `image2` bilinearly at (x + u, y + v), as float32. By default it is 0 outside; NaN flow gives NaN."""
    source = image2.astype(float32, copy=False)
    interpolation = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    # The second map must be None: with an empty array, OpenCV returns undefined values.
    return cv2.remap(source, flow, None, interpolation, borderMode=border_mode)


def resize(field: Array, size: tuple[int, ...], *, align_corners: bool = False) -> Array:
    """Resize an H×W×… ``field`` bilinearly to ``size``, with half-pixel centres unless ``align_corners``."""
    positions = []
    for old_length, new_length in zip(field.shape, size, strict=False):
        if align_corners:
            positions.append(np.linspace(0, old_length - 1, new_length))
        else:
            positions.append((np.arange(new_length) + 0.5) * old_length / new_length - 0.5)
    return sample(field, *positions)


def average_windows(field: Array, rows: Array, columns: Array, window: int) -> Array:
    """Average an H×W×C ``field`` over squares of ``window`` px at ``rows`` × ``columns``, clipped to the image."""
    for centres in (rows, columns):
        starts = np.floor(centres - window / 2 + 1).astype(int)
        means = [field[max(start, 0) : max(start + window, 1)].mean(axis=0, dtype=float) for start in starts]
        field = np.stack(means, axis=1)  # this swaps the axes, and the second iteration swaps them back
    return field.astype(float32)


def _crop_padding(field: Array, size: tuple[int, ...], fit: str) -> Array:
    """Remove padding. Half of an odd padding is rounded down on the top and left."""
    height, width = size
    top = (field.shape[0] - height) // 2 if fit == "crop-centre" else 0
    left = (field.shape[1] - width) // 2 if fit in ("crop-centre", "crop-top") else 0
    return field[top : top + height, left : left + width]


def fit_flow(flow: Array, size: tuple[int, ...], fit: str) -> Array:
    """Crop or resize a flow to `size`.

    >>> fit_flow(np.ones((2, 4, 2), np.float32), (4, 12), "resize")[0, 0].tolist()
    [3.0, 2.0]
    """
    if fit.startswith("crop"):
        return _crop_padding(flow, size, fit)
    resized = resize(flow, size, align_corners=fit == "resize-corners")
    return scale_flow(resized, *get_fit_factors(flow.shape[:2], size, fit))


def get_fit_factors(saved_size: tuple[int, ...], size: tuple[int, ...], fit: str) -> tuple[float, float]:
    """Return the factors by which `fit` multiplies u and v."""
    if fit in ("resize", "resize-corners"):
        return size[1] / saved_size[1], size[0] / saved_size[0]
    return 1, 1


def fit_uncertainty(values: Array, size: tuple[int, ...], fit: str, kind: str | None) -> Array:
    """Crop or resize an uncertainty to `size`, with half-pixel centres and without rescaling its values."""
    if fit.startswith("crop"):
        return _crop_padding(values, size, fit)
    if kind == "u2flow":  # U²Flow interpolates exp(α), which is proportional to the squared Laplace scale
        return np.sqrt(resize(values**2, size))
    if kind != "log-variance":
        return resize(values, size)
    with np.errstate(over="ignore", divide="ignore"):
        variance = np.exp(values, dtype=float)
        return np.log(resize(variance, size)).astype(float32)


def scale_flow(flow: Array, u_factor: float, v_factor: float) -> Array:
    """Return a copy with each component multiplied by its factor."""
    factors = np.array([u_factor, v_factor], float32)
    return flow * np.tile(factors, (flow.shape[-2], 1))  # numpy broadcasts a row much faster than two numbers


def fill_holes(flow: Array) -> None:
    """Fill NaN vectors in place as KITTI's devkit does: along rows, then at the ends of columns, then with zero."""
    _fill_rows(flow)
    is_filled = ~np.isnan(flow[:, 0, 0])
    flow[~is_filled] = 0
    rows = np.flatnonzero(is_filled)
    if rows.size:
        flow[: rows[0]] = flow[rows[0]]
        flow[rows[-1] :] = flow[rows[-1]]


@kernel(output_array("float32", 3))
def _fill_rows(flow: Array) -> None:
    """Fill each gap with the signed, componentwise minimum of the known vectors at its one or two ends."""
    for row in flow:
        start = 0
        for stop in range(len(row) + 1):
            if stop < len(row) and np.isnan(row[stop, 0]):
                continue
            # The gap is row[start:stop]. At an edge of the image, its only neighbour is used for both ends.
            left = start - 1 if start > 0 else min(stop, len(row) - 1)
            right = stop if stop < len(row) else left
            for hole in range(start, stop):
                for component in range(2):
                    row[hole, component] = min(row[left, component], row[right, component])
            start = stop + 1


def _to_planes(flow: Array) -> Array:
    """Return H×W×2 ``flow`` as a contiguous 2×H×W array."""
    return np.ascontiguousarray(flow.transpose(2, 0, 1))


def average_subpixels(subpixel_flow: Array) -> Array:
    """Return the mean of each pixel's four vectors, which is unknown if any of them is."""
    height, width, _ = subpixel_flow.shape
    out = np.empty((2, height // 2, width // 2), float32)
    _average_blocks(_to_planes(subpixel_flow), UNKNOWN, out)
    return out.transpose(1, 2, 0)


@kernel(input_array("float32", 3), FLOAT, output_array("float32", 3))
def _average_blocks(planes: Array, max_component: float, out: Array) -> None:
    """Write the mean of each 2×2 block of ``planes``, or NaN if its magnitudes sum to over ``max_component``."""
    for component, y in np.ndindex(out.shape[:2]):
        for x in range(out.shape[2]):
            total = magnitude = float32(0)
            for row in range(2):
                left = planes[component, 2 * y + row, 2 * x]
                right = planes[component, 2 * y + row, 2 * x + 1]
                total += left + right
                magnitude += abs(left) + abs(right)
            out[component, y, x] = total / 4 if magnitude <= max_component else np.nan


def select_nearest_subpixels(subpixel_flow: Array, flow: Array) -> tuple[Array, Array]:
    """Return each pixel's ground-truth vector that is nearest to `flow`, which is unknown if any of the four is.

    The second result has two flat rows: the mean and the maximum length of the four vectors.
    """
    nearest = np.empty((2, *flow.shape[:2]), float32)
    speeds = np.empty_like(nearest)
    _select_nearest(_to_planes(subpixel_flow), _to_planes(flow), UNKNOWN, nearest, speeds)
    return nearest.transpose(1, 2, 0), speeds.reshape(2, -1)


_PLANES = input_array("float32", 3)


@kernel(_PLANES, _PLANES, FLOAT, output_array("float32", 3), output_array("float32", 3))
def _select_nearest(planes: Array, flow: Array, max_component: float, nearest: Array, speeds: Array) -> None:
    """Write the results of `select_nearest_subpixels`. ``planes`` is 2×2H×2W, and the other arrays are 2×H×W."""
    for y in range(flow.shape[1]):
        for x in range(flow.shape[2]):
            min_error = float32(np.nan)
            nearest_u = nearest_v = total_speed = max_speed = float32(0)
            for subpixel in range(4):
                u = planes[0, 2 * y + subpixel // 2, 2 * x + subpixel % 2]
                v = planes[1, 2 * y + subpixel // 2, 2 * x + subpixel % 2]
                error = (flow[0, y, x] - u) ** 2 + (flow[1, y, x] - v) ** 2
                if not error >= min_error:  # also true for the initial NaN
                    min_error = error
                    nearest_u = u
                    nearest_v = v
                speed = np.sqrt(u * u + v * v)
                total_speed += speed
                max_speed = max(max_speed, speed)
            is_known = total_speed <= max_component  # false if any of the four is NaN or marked as unknown
            nearest[0, y, x] = nearest_u if is_known else np.nan
            nearest[1, y, x] = nearest_v
            speeds[0, y, x] = total_speed / 4 if is_known else 0
            speeds[1, y, x] = max_speed if is_known else 0


def select_first_subpixels(subpixel_flow: Array) -> Array:
    """Return each pixel's upper left vector, with 0 for an unknown component, as SEA-RAFT does."""
    planes = subpixel_flow[::2, ::2].transpose(2, 0, 1).copy()
    planes[~(abs(planes) <= UNKNOWN)] = 0
    return planes.transpose(1, 2, 0)


def downsample_mask(mask: Array) -> Array:
    """Return the pixels in which at least two of the four subpixels are True."""
    rows = mask[::2].view(np.uint8) + mask[1::2].view(np.uint8)
    return rows[:, ::2] + rows[:, 1::2] >= 2


def group_subpixels(subpixel_flow: Array) -> Array:
    """Reshape 2H×2W×2 to H×W×4×2, with each pixel's vectors in row-major order."""
    height = len(subpixel_flow) // 2
    return subpixel_flow.reshape(height, 2, -1, 2, 2).swapaxes(1, 2).reshape(height, -1, 4, 2)


def ungroup_subpixels(vectors: Array) -> Array:
    """Invert `group_subpixels`."""
    height = len(vectors)
    return vectors.reshape(height, -1, 2, 2, 2).swapaxes(1, 2).reshape(2 * height, -1, 2)
