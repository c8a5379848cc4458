"""Photometric consistency of a flow with its frames, computed with scipy."""

import numpy as np
from scipy import ndimage


def read_files(root):
    """Return the bytes of every file below `root`, by relative path."""
    return {file.relative_to(root).as_posix(): file.read_bytes() for file in root.rglob("*") if file.is_file()}


def compute_residual(image1, image2, flow):
    """Return each pixel's mean absolute difference between frame 1 and the warped frame 2."""
    y, x = np.indices(flow.shape[:2])
    u, v = np.nan_to_num(flow).transpose(2, 0, 1)
    channels = image2.astype(float).transpose(2, 0, 1)
    warped = np.dstack([ndimage.map_coordinates(channel, [y + v, x + u], order=1) for channel in channels])
    return abs(warped - image1).mean(axis=-1)


def assert_flow_matches_frames(image1, image2, flow, visible, noise):
    """Assert that the median residual is near `noise`, and rises if `flow` is negated or shifted by half a pixel."""

    def compute_median_residual(candidate):
        return np.median(compute_residual(image1, image2, candidate)[visible])

    assert compute_median_residual(flow) < 1.3 * noise
    assert compute_median_residual(-flow) > 3 * compute_median_residual(flow)
    for perturbation in [(0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5)]:
        assert compute_median_residual(flow + perturbation) > compute_median_residual(flow)
