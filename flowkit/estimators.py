"""Classical flow estimators: baselines that need no training.

Frames are H×W×3 RGB or H×W grey, in any intensity range. Flow is H×W×2 float32, in pixels.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flowkit.arrays.resampling import warp_frame
from flowkit.errors import InputError, make_unknown_error
from flowkit.piv.analysis import MEDIAN_TEST_LIMIT, compute_median_residuals

Estimator = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""A function from two frames to their flow."""

_FARNEBACK_GAIN = 8
_HOT_PIXEL_RATIO = 2
_NEIGHBOUR_KERNEL = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)
_MIN_DIS_SIDE = 96
_MIN_WINDOW = 4
_MIN_CORRELATION = 0.3
_MEDIAN_TEST_NOISE = 0.2


def zero(image1: np.ndarray, image2: np.ndarray) -> np.ndarray:
    """Return zero flow, the trivial baseline.

    Parameters
    ----------
    image1, image2
        The frames. Only the first one's height and width are read.

    Returns
    -------
    numpy.ndarray
        H×W×2 float32 zeros.
    """
    return np.zeros((*image1.shape[:2], 2), np.float32)


def farneback(image1: np.ndarray, image2: np.ndarray) -> np.ndarray:
    """Estimate dense flow by polynomial expansion on an image pyramid (Farnebäck 2003), with OpenCV.

    Parameters
    ----------
    image1, image2
        Frames of one size, H×W×3 RGB or H×W grey, in any intensity range.

    Returns
    -------
    numpy.ndarray
        H×W×2 float32 flow from frame 1 to frame 2, in pixels.
    """
    grey1, grey2 = _to_grey(image1, image2)
    # Without the gain, OpenCV's fixed regularisation would give zero flow for low contrast and sparse particles.
    return cv2.calcOpticalFlowFarneback(
        _FARNEBACK_GAIN * grey1,
        _FARNEBACK_GAIN * grey2,
        zero(image1, image2),
        pyr_scale=0.5,
        levels=5,
        winsize=25,
        iterations=3,
        poly_n=7,
        poly_sigma=1.5,
        flags=0,
    )


def dis(image1: np.ndarray, image2: np.ndarray) -> np.ndarray:
    """Estimate dense flow by inverse search with variational refinement (Kroeger et al. 2016), with OpenCV.

    Parameters
    ----------
    image1, image2
        Frames of one size, H×W×3 RGB or H×W grey, in any intensity range.

    Returns
    -------
    numpy.ndarray
        H×W×2 float32 flow from frame 1 to frame 2, in pixels.
    """
    grey1, grey2 = _to_grey(image1, image2)
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    solver.setPatchSize(12)
    solver.setPatchStride(4)
    flow = solver.calc(_to_dis_input(grey1), _to_dis_input(grey2), np.empty(0, np.float32))
    height, width = grey1.shape
    return flow[:height, :width]


ESTIMATORS: dict[str, Estimator] = {"zero": zero, "farneback": farneback, "dis": dis}
NAMES = (*ESTIMATORS, "correlation")


def built_in(name: str, uncertainty: bool = False) -> Callable[..., np.ndarray | tuple[np.ndarray, ...]]:
    """Return an estimator by name, for `flowkit.predict`.

    Parameters
    ----------
    name
        ``"zero"``, ``"farneback"``, ``"dis"``, or ``"correlation"`` for `cross_correlate`.
    uncertainty
        Whether a dense estimator also returns a variance, as in `with_uncertainty`.
    """
    if name == "correlation":
        if uncertainty:
            raise InputError(
                "uncertainty=True cannot apply to the estimator correlation. Remove it, or choose a dense estimator."
            )
        return cross_correlate
    if name not in ESTIMATORS:
        raise make_unknown_error("estimator", name, NAMES)
    if uncertainty:
        return with_uncertainty(ESTIMATORS[name])
    return ESTIMATORS[name]


def with_uncertainty(estimator: Estimator) -> Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Wrap an estimator so that it also returns its squared forward–backward error as a variance.

    ``variance(x) = |forward(x) + backward(x + forward(x))|²``, which is 0 where the backward flow leads a pixel
    back to its start.

    Parameters
    ----------
    estimator
        A function from two frames to their H×W×2 flow, such as `dis`. It runs twice for each pair.

    Returns
    -------
    callable
        A function from two frames to their flow and its H×W variance, in px².
    """

    def estimate(image1: np.ndarray, image2: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        forward = estimator(image1, image2)
        return forward, compute_squared_round_trip(forward, estimator(image2, image1))

    return estimate


def compute_squared_round_trip(flow: np.ndarray, backward: np.ndarray) -> np.ndarray:
    """Return |flow(x) + backward(x + flow(x))|² as H×W, in px². Beyond the image, ``backward`` repeats its edges."""
    flow = np.ascontiguousarray(flow, np.float32)
    # One component at a time, since OpenCV rounds positions to 1/32 px for an image of two channels.
    u, v = (flow[..., axis] + warp_frame(backward[..., axis], flow, cv2.BORDER_REPLICATE) for axis in (0, 1))
    return u**2 + v**2


def cross_correlate(
    image1: np.ndarray, image2: np.ndarray, *, window: int = 32, step: int = 16
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Estimate window vectors by cross-correlation, as in particle image velocimetry.

    Each window of either frame is sought in an area of the other that is half a window larger on every side, so no
    particle pairs are lost. The two correlations are averaged, which puts each vector at the middle of its path, and
    a three-point Gaussian locates the peak.

    Parameters
    ----------
    image1, image2
        Frames of one size, H×W×3 RGB or H×W grey, in any intensity range.
    window
        The side of an interrogation window, in pixels. Displacements must be under half of it.
    step
        The distance between neighbouring windows, in pixels.

    Returns
    -------
    x, y
        The centres of the windows' columns and rows, as pixel indices.
    flow
        A vector for each window, in pixels, with the shape ``(len(y), len(x), 2)``. It is NaN if its peak is weak or
        it fails the normalised median test (Westerweel and Scarano 2005).
    """
    grey1, grey2 = _to_grey(image1, image2)
    shorter_side = min(grey1.shape)
    if not _MIN_WINDOW <= window <= shorter_side or step < 1:
        raise InputError(
            f"Cannot correlate with window={window} and step={step}. "
            f"Choose a window from {_MIN_WINDOW} to {shorter_side} px (the shorter side) and a step of 1 or more."
        )
    margin = window // 2
    windows1, areas1 = _extract_windows(grey1, window, step, margin)
    windows2, areas2 = _extract_windows(grey2, window, step, margin)
    flow = np.empty((*windows1.shape[:2], 2), np.float32)
    for index in np.ndindex(flow.shape[:2]):
        forward = _correlate(windows1[index], areas2[index])
        backward = _correlate(windows2[index], areas1[index])
        flow[index] = _locate_peak((forward + backward[::-1, ::-1]) / 2) - margin
    flow[compute_median_residuals(flow, _MEDIAN_TEST_NOISE).max(axis=0) > MEDIAN_TEST_LIMIT] = np.nan

    first_centre = (window - 1) / 2
    x = first_centre + step * np.arange(flow.shape[1])
    y = first_centre + step * np.arange(flow.shape[0])
    return x, y, flow


def _to_grey(image1: np.ndarray, image2: np.ndarray) -> np.ndarray:
    """Return both frames as H×W float32, with their joint intensity range mapped to 0–255."""
    if image1.shape[:2] != image2.shape[:2]:
        raise InputError(f"The frames have shapes {image1.shape} and {image2.shape}. Pass two of one size.")
    frames = []
    for image in (image1, image2):
        frame = np.ascontiguousarray(image, np.float32)
        frames.append(frame if frame.ndim == 2 else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY))
    return _normalise_intensity(np.stack(frames))


def _normalise_intensity(frames: np.ndarray) -> np.ndarray:
    """Map 2×H×W frames to 0–255 with one offset and one gain, and clip hot pixels.

    A hot pixel is over `_HOT_PIXEL_RATIO` times as bright as any two adjacent pixels. Unlike a percentile, this
    criterion does not depend on the seeding density.
    """
    if not np.isfinite(frames).all():
        raise InputError("`image1` or `image2` contains NaN or infinity. Replace those values with finite intensities.")
    frames = frames - frames.min()
    adjacent_peak = max(np.minimum(frame, cv2.dilate(frame, _NEIGHBOUR_KERNEL)).max() for frame in frames)
    peak = frames.max(where=frames <= _HOT_PIXEL_RATIO * adjacent_peak, initial=0)
    if peak == 0:  # a constant background, with at most isolated pixels on it
        peak = frames.max() or 1
    return np.minimum(frames / peak, 1) * np.float32(255)


def _to_dis_input(grey: np.ndarray) -> np.ndarray:
    """Convert to uint8 and pad, since OpenCV's DIS fails on frames that are too small for its pyramid."""
    quantised = np.rint(grey).astype(np.uint8)
    padding = [(0, max(0, _MIN_DIS_SIDE - side)) for side in grey.shape]
    return np.pad(quantised, padding, "edge")


def _extract_windows(grey: np.ndarray, window: int, step: int, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """Return views of a frame's interrogation windows, and of its search areas, which are larger by `margin`."""
    padded = np.pad(grey, margin, constant_values=np.median(grey))
    areas = sliding_window_view(padded, (window + 2 * margin,) * 2)[::step, ::step]
    return areas[..., margin:-margin, margin:-margin], areas


def _correlate(window: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Return the correlation coefficient of `window` at each position in `area`; 0 where either is constant."""
    coefficients = cv2.matchTemplate(area - area.mean(), window - window.mean(), cv2.TM_CCOEFF_NORMED)
    return coefficients * (np.ptp(window) > 0)  # OpenCV returns 1 for a constant window


def _locate_peak(coefficients: np.ndarray) -> np.ndarray:
    """Return the sub-pixel (x, y) of the maximum, or NaN if it is weak or is not a local maximum."""
    _, maximum, _, (x, y) = cv2.minMaxLoc(coefficients[1:-1, 1:-1])  # a peak needs a neighbour on every side
    profiles = np.column_stack([coefficients[y + 1, x : x + 3], coefficients[y : y + 3, x + 1]])
    # A Gaussian through three points is a parabola through their logarithms.
    before, peak, after = np.log(profiles.clip(0.01), dtype=float)
    if maximum > _MIN_CORRELATION and (peak > before).all() and (peak >= after).all():
        return (x + 1, y + 1) + (before - after) / (2 * (before - 2 * peak + after))
    return np.full(2, np.nan)
