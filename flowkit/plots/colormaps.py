"""Colour scales for flow and for scalar maps."""

import cv2
import numpy as np
from matplotlib import colormaps
from matplotlib.colorizer import Colorizer
from matplotlib.colors import Colormap, Normalize

from flowkit.arrays.conversion import ArrayLike, as_field, mask_invalid
from flowkit.errors import make_unknown_error

MISSING_RGB = (150, 150, 150)
MISSING_COLOR = "#969696"
# A report's dark mode swaps pure black and white, so marks on top of a colour map use these.
FIXED_BLACK = "#010101"
FIXED_WHITE = "#fefefe"

# These colour maps are ordered by lightness, so they suit colour-blind readers.
ERROR_CMAP = "magma"
UNCERTAINTY_CMAP = "viridis"
SIGNED_CMAP = "RdBu_r"

# The Middlebury wheel (Baker et al. 2011): red, yellow, green, cyan, blue and magenta, at uneven steps.
_HUES = np.array([(1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1), (1, 0, 0)])
_HUE_POSITIONS = (0, 15, 21, 25, 36, 49, 55)
_MIN_DILATED_SIDE = 64
_MAX_DENSE_EDGE_FRACTION = 0.25


def compute_limit(*maps: np.ndarray) -> float:
    """Return the largest 99th percentile of ``maps``, to two significant digits; or 1 if that is 0 or undefined."""
    samples = [_sample_finite(values, 50_000) for values in maps]
    limit = max((np.percentile(sample, 99) for sample in samples if sample.size), default=0)
    return float(f"{limit:.2g}") or 1.0


def flow_limit(*flows: ArrayLike) -> float:
    """Return a colour limit for all ``flows``, in pixels: the largest 99th percentile of their speeds.

    Parameters
    ----------
    *flows
        Flow fields in pixels, channels first or last. Their sizes may differ.

    Examples
    --------
    >>> flow_limit(np.full((3, 3, 2), [1, 0]), np.full((3, 3, 2), [10, 0]))
    10.0
    """
    return compute_limit(*(np.abs(_as_complex(flow)) for flow in flows))


def flow_colours(flow: ArrayLike, limit: float | None = None) -> np.ndarray:
    """Return flow in the Middlebury colours, as H×W×3 bytes. Hue is direction, saturation is speed, unknown is grey.

    Parameters
    ----------
    flow
        One flow field in pixels, channels first or last.
    limit
        The speed, in pixels, that is fully saturated. Faster vectors are darker. By default, `flow_limit`.
    """
    vectors = _as_complex(flow) / np.float32(limit or flow_limit(flow))
    # As in the Middlebury code, a full turn spans 54 of the wheel's 55 steps.
    position = np.angle(vectors) % (2 * np.pi) / (2 * np.pi) * (_HUE_POSITIONS[-1] - 1)
    hue = np.dstack([np.interp(position, _HUE_POSITIONS, channel) for channel in _HUES.T])
    speed = np.abs(vectors)[..., None]
    rgb = np.rint(255 * np.where(speed <= 1 + 1e-6, 1 - speed * (1 - hue), 0.75 * hue))
    rgb[np.isnan(vectors)] = MISSING_RGB
    return rgb.astype(np.uint8)


def colorize_flow(flow: np.ndarray, limit: float) -> np.ndarray:
    """Return an H×W×2 ``flow`` as RGB bytes that saturate at ``limit`` pixels, with sparse vectors dilated."""
    return flow_colours(dilate_values(flow), limit)


def render_color_wheel(size: int) -> np.ndarray:
    """Return the legend of `flow_colours` as RGBA bytes: a disc of ``size`` pixels whose rim is the limit."""
    axis = np.linspace(-1, 1, size)
    flow = np.dstack(np.meshgrid(axis, axis))
    radius = np.linalg.norm(flow, axis=-1, keepdims=True)
    alpha = 255 * np.clip((1 - radius) * size / 2 + 0.5, 0, 1)
    return np.dstack([flow_colours(flow / np.maximum(radius, 1), 1), alpha.astype(np.uint8)])


def create_colorizer(cmap: str | Colormap, norm: Normalize) -> Colorizer:
    """Return matplotlib's mapping from values to the colours of ``cmap`` through ``norm``, with grey for NaN."""
    if isinstance(cmap, str) and cmap not in colormaps:
        raise make_unknown_error("colour map", cmap, colormaps)
    return Colorizer(colormaps.get_cmap(cmap).with_extremes(bad=MISSING_COLOR), norm)


def compute_ranks(values: np.ndarray, population: np.ndarray) -> np.ndarray:
    """Return the approximate rank of ``values`` in ``population``, from 0 to 1. Ties get their mean rank."""
    sample = np.sort(_sample_finite(population, 1000))
    ranks = (sample.searchsorted(values, "left") + sample.searchsorted(values, "right")) / 2 / max(sample.size, 1)
    return np.where(np.isfinite(values), ranks, np.nan)


def dilate_values(values: np.ndarray) -> np.ndarray:
    """Fill the NaN pixels within 2 px of sparse ``values``, so that those stay visible in a downscaled image.

    Dense regions and small maps are returned unchanged.
    """
    is_missing = np.isnan(np.atleast_3d(values)[..., 0])
    # Values are sparse if many of them have a missing neighbour.
    missing = is_missing.astype(np.uint8, order="C")
    is_edge = cv2.dilate(missing, np.ones((3, 3), np.uint8))[~is_missing]
    if min(missing.shape) < _MIN_DILATED_SIDE or is_edge.sum() <= _MAX_DENSE_EDGE_FRACTION * is_edge.size:
        return values

    # OpenCV labels the pixels that have a value from 1, in row-major order.
    distance, labels = cv2.distanceTransformWithLabels(missing, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    dilated = values[~is_missing][labels.astype(np.intp) - 1]
    dilated[distance > 2] = np.nan
    return dilated


def _sample_finite(values: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to ``max_count`` of the finite ``values``, at a constant stride."""
    finite = values[np.isfinite(values)]
    return finite[:: finite.size // max_count + 1]


def _as_complex(flow: ArrayLike) -> np.ndarray:
    """Return each vector as u + iv, or NaN if it is unknown."""
    return mask_invalid(as_field(flow, "The flow")).view(np.complex64)[..., 0]
