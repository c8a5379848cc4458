"""Conversion of an export's positions and units to pixels."""

import numpy as np
import pytest
from support.files import get_error_message
from support.vector_grids import Y_DOWN, U, V, X, create_linear_flow, format_rows, get_epe


@pytest.mark.parametrize("mode", ["centres", "window --window 32"])
def test_window_of_pixels_0_to_31_is_centred_at_15_5(mode, score_export):
    ground_truth = np.indices((32, 32))[1][..., None] * [0.1, 0]
    assert get_epe(
        score_export("16 16 0 0\n", f"--program other --y-axis down --compare {mode}", ground_truth)
    ) == pytest.approx(1.55)


def test_physical_units_require_pixel_size(score_export):
    export = "x [px],y [px],u [m/s],v [m/s]\n16,16,0.2,0\n"
    ground_truth = np.zeros((32, 32, 2))
    assert get_epe(score_export(export, "--pixel-size 0.1mm --time-step 1ms", ground_truth)) == pytest.approx(2)
    assert "--pixel-size" in get_error_message(score_export(export, "--time-step 1ms", ground_truth))


def test_small_pixel_grid_needs_no_units(score_export):
    export = format_rows(X[:2, :2], Y_DOWN[:2, :2], U[:2, :2], V[:2, :2])
    assert get_epe(score_export(export, "--program other --y-axis down", create_linear_flow((200, 200)))) < 1e-5
