"""The colour wheel, and the dilation of sparse values."""

import numpy as np

import flowkit as fk
from flowkit.plots import colormaps


def test_flow_colours_match_middlebury_wheel():
    vectors = [[1, 0], [0, 1], [-1, 0], [0, -1], [0, 0], [0.5, 0]]
    right, down, left, up, zero, half = fk.plots.flow_colours([vectors], 1)[0].tolist()
    assert (right, zero, half) == ([255, 0, 0], [255, 255, 255], [255, 128, 128])
    assert down[0] == 255 and down[1] > 200 and down[2] == 0  # yellow
    assert left[0] == 0 and left[1] > 200 and left[2] == 255  # cyan
    assert 0 < up[0] < 128 and up[1:] == [0, 255]  # violet


def test_dilate_values_changes_only_sparse_maps():
    sparse = np.full((80, 80), np.nan)
    sparse[10, 10] = 1
    sparse[50, 50] = 2
    dense = np.full((80, 80), np.nan)
    dense[:40] = 1
    dilated = colormaps.dilate_values(sparse)
    assert (dilated[9:12, 9:12] == 1).all() and (dilated[49:52, 49:52] == 2).all() and np.isnan(dilated[30, 30])
    np.testing.assert_array_equal(colormaps.dilate_values(dense), dense)
