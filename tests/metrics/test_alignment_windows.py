"""Alignment of window vectors with dense ground truth, alone and with other methods."""

import numpy as np
import pytest
from openpiv import tools
from scipy.ndimage import uniform_filter
from support import oracles, synthetic
from support.files import write_file
from support.reports import run_template
from support.window_correlation import create_multipass, get_repairs, run_single_pass

import flowkit as fk

SIZE = (200, 264)
ROWS = np.arange(15.5, 185, 8)
COLUMNS = np.arange(15.5, 249, 8)
FLAGGED = np.broadcast_to(COLUMNS > 200, (len(ROWS), len(COLUMNS)))


def get_scores(results, metric="epe"):
    rows = fk.summarize(results).query("metric == @metric and subset == 'all'")
    return rows.set_index(["method", "region"])["value"]


def create_rotation(size):
    return lambda x, y: (-0.04 * (y - size[0] / 2), 0.04 * (x - size[1] / 2))


GROUND_TRUTH = synthetic.create_flow(*create_rotation(SIZE)(*np.indices(SIZE)[::-1]), size=SIZE)
NOISY_FLOW = GROUND_TRUTH + np.random.default_rng(0).normal(0, 0.1, GROUND_TRUTH.shape).astype("f4")


@pytest.fixture
def evaluate_methods(tmp_path):
    """Return a function that evaluates any of three methods.

    They are noisy dense flow, OpenPIV vectors with an error of 0.25 px and some flags, and PIVlab vectors on
    every second row.
    """
    x, y = np.meshgrid(COLUMNS, ROWS)
    u, v = np.moveaxis(oracles.sample_at_points(GROUND_TRUTH, ROWS, COLUMNS, midpoint=True), -1, 0)
    (tmp_path / "openpiv").mkdir()
    tools.save(
        tmp_path / "openpiv/a.txt", *tools.transform_coordinates(x + 0.5, y + 0.5, u + 0.25, v), FLAGGED, fmt="%.8e"
    )
    pivlab_flow = oracles.sample_at_points(GROUND_TRUTH, ROWS, COLUMNS) + np.dstack([0 * x, np.where(FLAGGED, 1, 0.5)])
    pivlab_grid = np.dstack([x + 1.5, y + 1.5, pivlab_flow])[::2].swapaxes(0, 1)  # in PIVlab's order, y varies fastest
    lines = [",".join(map(str, row)) for row in pivlab_grid.reshape(-1, 4)]
    write_file(tmp_path / "pivlab/a.txt", "\n".join(["x [px],y [px],u [px/frame],v [px/frame]", *lines]))
    synthetic.write_predictions(tmp_path / "dense", {"a": NOISY_FLOW})
    data = synthetic.write_custom(tmp_path / "data", {"a": GROUND_TRUTH})

    def evaluate(*names, **options):
        y_axis = {"openpiv": "up"} if "openpiv" in names else None
        return fk.evaluate("piv", data, [tmp_path / name for name in names], y_axis=y_axis, **options)

    return evaluate


@pytest.mark.slow
@pytest.mark.parametrize("size", [(256, 256), (263, 250)], ids=str)
@pytest.mark.parametrize(
    ("program", "expected_anchor", "max_median_error"),
    [
        (run_single_pass, "midpoint", 0.25),
        (create_multipass("symmetric"), "midpoint", 0.09),
        (create_multipass("second image"), "start", 0.09),
    ],
    ids=["one pass", "symmetric", "second image"],
)
def test_openpiv_vectors_are_scored_at_window_centres(program, expected_anchor, max_median_error, size, tmp_path):
    frames, (ground_truth,) = fk.samples.particle_sequence(create_rotation(size), size=size, density=0.04)
    x, y, u, v = program(*frames.astype(np.int32))
    tools.save(tmp_path / "a.txt", x, y, u, v)
    ground_truth_path = synthetic.write_array(tmp_path / "ground_truth.flo", ground_truth)

    def evaluate(**options):
        return fk.evaluate("custom", ground_truth_path, tmp_path / "a.txt", y_axis="up", **options)

    # OpenPIV's first window covers pixels 0 to 31, and its arrays have the image's row order.
    rows = 15.5 + 16 * np.arange(u.shape[0])
    columns = 15.5 + 16 * np.arange(u.shape[1])
    errors = {
        anchor: oracles.compute_endpoint_error(
            np.dstack([u, -v]), oracles.sample_at_points(ground_truth, rows, columns, anchor == "midpoint")
        )
        for anchor in ("start", "midpoint")
    }
    results = {anchor: evaluate(vectors_at=anchor) for anchor in errors}
    for anchor in errors:
        assert get_scores(results[anchor]).item() == pytest.approx(errors[anchor].mean(), rel=1e-3)
    assert get_scores(evaluate()).item() == get_scores(results["midpoint"]).item()
    assert min(errors, key=lambda anchor: np.median(errors[anchor])) == expected_anchor
    assert np.median(errors[expected_anchor]) < max_median_error
    for anchor in errors:
        gain = 1 - np.median(errors[expected_anchor]) / np.median(errors[anchor])
        assert get_repairs(results[anchor]) == (["--vectors-at", expected_anchor] if gain >= 0.25 else [])


@pytest.mark.slow
def test_origin_locates_openpiv_region_of_interest(tmp_path):
    frames, (ground_truth,) = fk.samples.particle_sequence(create_rotation((256, 256)), density=0.04)
    tools.save(tmp_path / "a.txt", *create_multipass("symmetric")(*frames[:, 24:225, 40:200].astype(np.int32)))
    files = synthetic.write_array(tmp_path / "ground_truth.flo", ground_truth), tmp_path / "a.txt"
    with_origin = fk.evaluate("custom", *files, y_axis="up", origin="40,24")
    assert get_scores(with_origin).item() < 0.15
    assert get_repairs(with_origin) == []

    without_origin = fk.evaluate("custom", *files, y_axis="up")
    assert get_scores(without_origin).item() > 1
    option, corner = get_repairs(without_origin)
    assert (option, np.array(corner.split(","), float).tolist()) == ("--origin", pytest.approx([40, 24], abs=1))


@pytest.mark.parametrize(
    ("anchor", "expected"), [("start", [0.4798221, 0.1075308, 0.1591943]), (None, [0.47839, 0.10785, 0.16033])]
)
def test_real_openpiv_scores_match_reference_at_start_and_midpoint(real, anchor, expected):
    results = fk.evaluate(
        "piv-cai", real / "piv-cai", real / "predictions/piv-cai/openpiv", y_axis="up", vectors_at=anchor
    )
    by_type = fk.summarize(results, by="flow_type").query("metric == 'epe' and region == 'all'")
    assert by_type["value"].tolist()[:3] == pytest.approx(expected, abs=6e-6)
    assert f"at the {anchor or 'midpoint'}" in " ".join(fk.table(results).notes)


@pytest.mark.slow
def test_cross_correlation_files_default_to_midpoint(tmp_path):
    frames, (ground_truth,) = fk.samples.particle_sequence(create_rotation((256, 256)), density=0.04)
    data = synthetic.write_custom(tmp_path / "data", {"a": ground_truth}, [list(frames)])
    prediction_directory = fk.predict(fk.estimators.cross_correlate, "piv", data, tmp_path / "correlation")
    x, y, flow = fk.estimators.cross_correlate(*frames)
    midpoint_epe = get_scores(fk.evaluate("piv", data, prediction_directory))["correlation", "all"]
    start_epe = get_scores(fk.evaluate("piv", data, prediction_directory, vectors_at="start"))["correlation", "all"]
    assert midpoint_epe == pytest.approx(
        np.nanmean(oracles.compute_endpoint_error(flow, oracles.sample_at_points(ground_truth, y, x, midpoint=True))),
        rel=1e-4,
    )
    assert midpoint_epe < 0.9 * start_epe


@pytest.mark.slow
@pytest.mark.parametrize("mode", [{}, {"compare": "dense"}, {"compare": "window", "window": 16}], ids=str)
def test_method_scores_are_independent_of_other_methods(evaluate_methods, mode):
    joint_scores = fk.summarize(evaluate_methods("dense", "openpiv", "pivlab", **mode)).query("region != 'shared'")
    for name in ("dense", "openpiv", "pivlab"):
        single_scores = fk.summarize(evaluate_methods(name, **mode))
        np.testing.assert_array_equal(joint_scores.query("method == @name")["value"], single_scores["value"])


@pytest.mark.slow
def test_dense_flow_is_not_smoothed_at_shared_points(evaluate_methods):
    results = evaluate_methods("dense", "openpiv", "pivlab")
    rows = np.rint(ROWS[:-1]).astype(int)  # the last row is on the open edge of PIVlab's last cell
    columns = np.rint(COLUMNS[~FLAGGED[0]]).astype(int)
    errors = oracles.compute_endpoint_error(NOISY_FLOW, GROUND_TRUTH)
    expected = {("dense", "shared"): errors[np.ix_(rows, columns)].mean(), ("dense", "all"): errors.mean()}
    expected |= {("openpiv", "shared"): 0.25, ("openpiv", "all"): 0.25}
    expected |= {("pivlab", "shared"): 0.5, ("pivlab", "all"): 0.5 + 0.5 * FLAGGED.mean()}
    scores = get_scores(results)
    assert {key: scores[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert scores["dense", "shared"] == pytest.approx(0.1 * np.sqrt(np.pi / 2), rel=0.1)
    row_counts = results["pixels"].sel(region="shared", pair="a") / len(columns)
    assert row_counts.values.tolist() == [len(rows), len(rows), len(ROWS[::2])]
    assert set(fk.compare(results).query("metric == 'epe'")["region"]) == {"shared"}


def test_window_and_dense_modes_have_shared_region(evaluate_methods):
    # Pixel 16 is the mean of pixels 8 to 23.
    averaged = uniform_filter((NOISY_FLOW - GROUND_TRUTH).astype(float), (16, 16, 1))
    window_errors = averaged[np.ix_((ROWS + 0.5).astype(int), (COLUMNS + 0.5).astype(int))]
    actual = get_scores(evaluate_methods("dense", "openpiv", compare="window", window=16))
    assert actual["dense", "shared"] == pytest.approx(
        oracles.compute_magnitude(window_errors)[~FLAGGED].mean(), rel=1e-3
    )
    assert actual["openpiv", "shared"] == pytest.approx(0.25, rel=1e-3)
    actual = get_scores(evaluate_methods("dense", "openpiv", compare="dense"))
    assert actual["dense", "shared"] == pytest.approx(
        oracles.compute_endpoint_error(NOISY_FLOW, GROUND_TRUTH)[16:184, 16:200].mean(), rel=1e-5
    )
    assert actual["openpiv", "shared"] == pytest.approx(0.25, rel=1e-3)


@pytest.mark.slow
def test_report_ranks_by_shared_region_and_shows_all_region(evaluate_methods, tmp_path):
    results = evaluate_methods("dense", "pivlab", "openpiv")
    report = run_template("piv", tmp_path, results=results, save_figures=False)
    scores = get_scores(results)
    for row in report.tables["headline"]:
        method = row["Method"].text
        shared = row["EPE shared ↓ (px)"]
        overall = row["EPE all ↓ (px)"]
        assert shared.shows_value(scores[method, "shared"])
        assert overall.shows_value(scores[method, "all"])
        assert (shared.bold, overall.bold) == (method == "dense", False)
    assert [row["Region"].text for row in report.tables["epe-by-region"] if row["dense"].bold] == ["shared"]
    difference = scores["dense", "shared"] - 0.25
    assert report.tables["differences"][0]["Difference"].shows_value(-difference)


@pytest.mark.slow
def test_dense_flow_accepts_vectors_at_midpoint(tmp_path):
    midpoint_flow = oracles.sample_at_points(GROUND_TRUTH, np.arange(SIZE[0]), np.arange(SIZE[1]), midpoint=True)
    files = (
        synthetic.write_array(tmp_path / "ground_truth.flo", GROUND_TRUTH),
        synthetic.write_array(tmp_path / "prediction.flo", midpoint_flow),
    )
    assert get_scores(fk.evaluate("custom", *files, vectors_at="midpoint")).item() < 1e-5
    assert get_scores(fk.evaluate("custom", *files)).item() > 0.05


@pytest.mark.slow
def test_pair_without_valid_vectors_has_yield_zero(tmp_path):
    data = synthetic.write_custom(tmp_path / "data", dict.fromkeys(("measured", "invalid"), synthetic.create_flow(1)))
    for name, u in (("measured", 1), ("invalid", np.nan)):
        rows = "".join(f"{x},{y},{u},0\n" for y in (4, 12) for x in (4, 12, 20))
        write_file(tmp_path / f"windows/{name}.csv", f"x,y,u,v\n{rows}")
    results = fk.evaluate("piv", data, tmp_path / "windows", y_axis="down", vectors_at="start")
    assert get_scores(results, "yield")["windows", "all"] == 50
    assert get_scores(results, "epe")["windows", "all"] == 0
    run_template(
        "piv", tmp_path, results=results, save_figures=False
    )  # its cells raise unless they compute the same yield
