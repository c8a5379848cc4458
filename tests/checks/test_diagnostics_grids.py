"""Faults of window vectors: a shifted grid, the direction of y, and rejected vectors that are stored as zeros."""

import numpy as np
import pytest
from openpiv import pyprocess, tools
from support import synthetic
from support.verdicts import add_noise, compute_epe, create_smooth_flow, get_verdict, parse_keywords

import flowkit as fk

GROUND_TRUTH = create_smooth_flow(3, 2, (250, 318)) + np.float32(3)
ROWS = np.arange(16, 235, 16)
COLUMNS = np.arange(16, 303, 16)
VECTORS = add_noise(GROUND_TRUTH[np.ix_(ROWS, COLUMNS)], sigma=0.02)
OPTIONS = {"y_axis": "down", "vectors_at": "start"}


def write_files(directory, vectors, shift=(0, 0)):
    """Write `vectors` with their positions off by `shift`. Return the arguments of `evaluate`."""
    x, y = COLUMNS + 0.5 + shift[0], ROWS + 0.5 + shift[1]
    np.savez(directory / "a.npz", x=x, y=y, u=vectors[..., 0], v=vectors[..., 1])
    return "custom", synthetic.write_array(directory / "truth.flo", GROUND_TRUTH), directory / "a.npz"


@pytest.mark.parametrize("shift", [(7, 5), (1, 1), (-10, -3)], ids=["centred by OpenPIV", "PIVlab's ROI", "ROI"])
def test_shifted_grid_is_named(tmp_path, shift):
    arguments = write_files(tmp_path, VECTORS, shift)
    verdict = get_verdict(fk.evaluate(*arguments, **OPTIONS), "vectors")
    assert parse_keywords(verdict.message) == {"origin": f"{-shift[0]},{-shift[1]}"}
    repaired = fk.evaluate(*arguments, **OPTIONS, **parse_keywords(verdict.message))
    assert compute_epe(repaired) == pytest.approx(0.02 * np.sqrt(np.pi / 2), rel=0.1)
    assert get_verdict(repaired, "vectors").status == "pass"


@pytest.mark.slow
@pytest.mark.parametrize(("is_centred", "status"), [(True, "fail"), (False, "pass")])
def test_default_coordinates_of_openpiv_are_named(tmp_path, is_centred, status):
    """On a rotation, a shift of the grid has the effect of a constant bias."""
    frames, (ground_truth,) = fk.samples.particle_sequence(
        lambda x, y: (-0.04 * (y - 125), 0.04 * (x - 159)), size=(250, 318), density=0.04
    )
    u, v, _ = pyprocess.extended_search_area_piv(*frames.astype(np.int32), window_size=32, overlap=16)
    x, y = pyprocess.get_coordinates((250, 318), 32, 16, center_on_field=is_centred)
    tools.save(tmp_path / "a.txt", x, y, u, v)
    path = synthetic.write_array(tmp_path / "truth.flo", ground_truth)
    verdict = get_verdict(fk.evaluate("custom", path, tmp_path / "a.txt", y_axis="down"), "vectors")
    assert (verdict.status, "get_coordinates" in verdict.message) == (status, is_centred)


def test_wrong_y_axis_is_named(real):
    results = fk.evaluate("piv-cai", real / "piv-cai", real / "predictions/piv-cai/openpiv", y_axis="down")
    assert get_verdict(results, "vectors").repair == ["--y-axis", "up"]


@pytest.mark.parametrize("repair", [None, "negate-u"])
def test_isolated_zeros_fail_until_masked(tmp_path, repair):
    vectors = VECTORS * ([-1, 1] if repair else 1)
    vectors[::4, ::5] = 0
    arguments = write_files(tmp_path, vectors)
    verdict = get_verdict(fk.evaluate(*arguments, **OPTIONS, repair=repair), "zero-vectors")
    assert (verdict.status, verdict.figures["count"]) == ("fail", 16)
    repaired = fk.evaluate(*arguments, **OPTIONS, **parse_keywords(verdict.message))
    assert compute_epe(repaired) == pytest.approx(0.02 * np.sqrt(np.pi / 2), rel=0.1)
    assert get_verdict(repaired, "zero-vectors") is None


@pytest.mark.parametrize(
    "vectors",
    [
        VECTORS * (ROWS > 100)[:, None, None],
        np.rint(add_noise(0 * VECTORS + 0.7, sigma=0.3)),
        0.31 * np.dstack(np.meshgrid(COLUMNS - 160, ROWS - 128)) / 16,
    ],
    ids=["still fluid", "rounded", "stagnation point"],
)
def test_measured_zeros_are_not_reported(tmp_path, vectors):
    assert get_verdict(fk.evaluate(*write_files(tmp_path, vectors), **OPTIONS), "zero-vectors") is None


def test_mask_zeros_is_refused_for_dense_flow(tmp_path):
    path = synthetic.write_array(tmp_path / "a.flo", GROUND_TRUTH)
    with pytest.raises(fk.InputError, match=r"mask-zeros.*a\.flo"):
        fk.evaluate("custom", path, path, repair="mask-zeros")


def test_missing_y_axis_is_advised_for_one_method(tmp_path):
    *arguments, windows = write_files(tmp_path, VECTORS)
    methods = {"windows": windows, "dense": synthetic.write_array(tmp_path / "dense.flo", add_noise(GROUND_TRUTH))}
    with pytest.raises(fk.InputError) as error:
        fk.evaluate(*arguments, methods)
    best_choice = str(error.value).splitlines()[1]
    assert parse_keywords(best_choice) == {"y_axis": {"windows": "down"}}
