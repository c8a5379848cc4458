"""Resizing, cropping and hole filling, compared with OpenCV, scipy and the algorithm of the KITTI devkit."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from support.files import (
    create_unique_flow,
    get_epe_and_pair_count,
    get_error_message,
    write_flo,
    write_kitti_png,
    write_npy,
)

import flowkit as fk

SAVED_SIZE = (11, 13)
TARGET_SIZE = (6, 10)
SCALE_FACTORS = np.array([TARGET_SIZE[1] / SAVED_SIZE[1], TARGET_SIZE[0] / SAVED_SIZE[0]])


ORACLES = {
    "resize": lambda flow: cv2.resize(flow, TARGET_SIZE[::-1]) * SCALE_FACTORS,
    "resize-corners": lambda flow: (
        ndimage.zoom(flow, (*SCALE_FACTORS[::-1], 1), order=1, mode="nearest") * SCALE_FACTORS
    ),
    "resize-unscaled": lambda flow: cv2.resize(flow, TARGET_SIZE[::-1]),
    "crop-centre": lambda flow: flow[2:8, 1:11],
    "crop-top": lambda flow: flow[:6, 1:11],
    "crop-corner": lambda flow: flow[:6, :10],
}


def open_fitted_prediction(directory, prediction, size, **options):
    ground_truth = write_flo(directory / "t.flo", np.zeros((*size, 2)))
    return fk.open_predictions("custom", ground_truth, prediction, **options).isel(pair=0)


@pytest.mark.parametrize("fit", ORACLES)
def test_fit_matches_reference(fit, tmp_path):
    flow = create_unique_flow(0, SAVED_SIZE)
    uncertainty = create_unique_flow(1, SAVED_SIZE)[..., 0]
    prediction = write_flo(tmp_path / "p.flo", flow)
    actual = open_fitted_prediction(
        tmp_path, prediction, TARGET_SIZE, fit=fit, uncertainty=write_npy(tmp_path / "u.npy", uncertainty)
    )
    assert_allclose(actual.flow, ORACLES[fit](flow), atol=1e-5)
    assert_allclose(actual.uncertainty, ORACLES[fit if "crop" in fit else "resize-unscaled"](uncertainty), atol=1e-5)


def test_resize_scales_each_component_by_its_axis(tmp_path):
    actual = open_fitted_prediction(tmp_path, write_flo(tmp_path / "p.flo", np.ones((2, 4, 2))), (4, 12), fit="resize")
    assert_array_equal(actual.flow, np.broadcast_to([3, 2], (4, 12, 2)))


def test_log_variance_is_resized_as_variance(tmp_path):
    log_variance = create_unique_flow(1, (3, 4))[..., 0]
    options = {
        "fit": "resize",
        "uncertainty": write_npy(tmp_path / "u.npy", log_variance),
        "uncertainty_kind": "log-variance",
    }
    actual = open_fitted_prediction(
        tmp_path, write_flo(tmp_path / "p.flo", create_unique_flow(0, (3, 4))), TARGET_SIZE, **options
    )
    expected = cv2.resize(np.exp(log_variance), TARGET_SIZE[::-1])[..., None] * np.square([10 / 4, 6 / 3])
    assert_allclose(np.exp(actual.uncertainty), expected, rtol=1e-5)


def test_padding_error_lists_best_fit_first(tmp_path, cli):
    ground_truth = create_unique_flow(0, (436, 8))
    files = (
        write_flo(tmp_path / "t.flo", ground_truth),
        write_flo(tmp_path / "p.flo", np.pad(ground_truth, [(2, 2), (0, 0), (0, 0)], "edge")),
    )
    message = get_error_message(cli("score", *files))
    assert "440×8" in message and min(ORACLES, key=message.index) == "crop-centre"
    assert get_epe_and_pair_count(cli("score", *files, "--fit", "crop-centre", "--json")) == (0, 1)
    message = get_error_message(cli("score", *files[::-1], "--fit", "crop-top"))
    assert "436×8" in message and "enlarge" in message


def fill_like_devkit(flow, valid):
    flow = np.where(valid[..., None], flow, 0)
    for row, row_valid in zip(flow, valid, strict=True):
        valid_columns = np.flatnonzero(row_valid)
        if valid_columns.size == 0:
            continue
        for x in range(len(row)):
            nearest_left = valid_columns[valid_columns <= x][-1:]
            nearest_right = valid_columns[valid_columns >= x][:1]
            row[x] = row[[*nearest_left, *nearest_right]].min(axis=0)
    rows = np.flatnonzero(valid.any(axis=1))
    return flow[np.clip(np.arange(len(flow)), rows[0], rows[-1])]


@pytest.mark.parametrize("seed", range(5))
def test_hole_filling_matches_kitti_devkit(seed, tmp_path, cli):
    flow = create_unique_flow(seed, SAVED_SIZE)
    valid = np.random.default_rng(seed).random(SAVED_SIZE) < 0.3
    valid[[0, 1, 5, 10]] = False
    files = (
        write_flo(tmp_path / "t.flo", fill_like_devkit(flow, valid)),
        write_kitti_png(tmp_path / "p.png", flow, valid),
    )
    result = cli("score", *files, "--metrics", "yield", "--json")
    assert get_epe_and_pair_count(result) == (0, 1)
    assert result.get_score("yield", subset="all")["value"] == pytest.approx(100 * valid.mean())
