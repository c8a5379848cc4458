"""Compute the sums behind MCI: the difference between frame 1 and the warped frame 2."""

import cv2
import numpy as np

from flowkit.arrays.conversion import get_valid_mask
from flowkit.arrays.resampling import warp_frame
from flowkit.errors import InputError
from flowkit.io.limits import format_shape
from flowkit.metrics.alignment import Grid, find_nearest_pixels

Array = np.ndarray

PHOTOMETRIC = ("area", "residual", "dropped")
"""Pixels with a known vector; their squared difference, as a mean over R, G and B; those that warp to black."""

_LATTICE_POINT_COUNT = 1000
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def compute_photometric_sums(image1: Array, image2: Array, flow: Array, mask: Array | None = None) -> Array:
    """Return the `PHOTOMETRIC` sums of two RGB frames: one row for the whole image, and one for `mask`."""
    if not image1.shape == image2.shape == (*flow.shape[:2], 3):
        raise InputError(
            f"The frames are {format_shape(image1.shape)} and {format_shape(image2.shape)}, and the flow is "
            f"{format_shape(flow.shape)}. Pass arrays of the same height and width."
        )
    warped = warp_frame(image2, flow)
    not_black = cv2.inRange(warped, np.zeros(3), np.zeros(3)) == 0
    differences = np.subtract(warped, image1, out=warped)
    valid = get_valid_mask(flow)

    sums = np.zeros((2, len(PHOTOMETRIC)))
    for row, region in enumerate([valid] if mask is None else [valid, np.logical_and(valid, mask)]):
        compared = region & not_black
        area = np.count_nonzero(region)
        residual = cv2.norm(differences, cv2.NORM_L2SQR, compared.view(np.uint8)) / 3
        sums[row] = area, residual, area - np.count_nonzero(compared)
    return sums


def estimate_dropped_percentage(image2: Array, flow: Array) -> float:
    """Estimate the percentage of pixels that warp to black, by nearest-neighbour sampling on a lattice."""
    height, width = flow.shape[:2]
    point_count = min(height * width, _LATTICE_POINT_COUNT)
    indices = np.arange(point_count)
    rows = ((indices + 0.5) * height / point_count).astype(int)
    columns = indices % width
    if point_count < height * width:
        columns = (indices * _GOLDEN_RATIO % 1 * width).astype(int)

    vectors = flow[rows, columns]
    x = columns + vectors[:, 0]
    y = rows + vectors[:, 1]
    inside = (x > -1) & (x < width) & (y > -1) & (y < height)
    nearest = image2[find_nearest_pixels(Grid(y[inside], x[inside]), image2.shape)]
    valid_count = np.count_nonzero(get_valid_mask(vectors))
    return 100 * (valid_count - np.count_nonzero(nearest.any(axis=1))) / (valid_count or np.nan)
