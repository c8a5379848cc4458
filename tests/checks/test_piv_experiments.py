"""Particle images without a truth: each figure against a plain loop, and each check firing and quiet."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import synthetic
from support.reports import run_template
from support.verdicts import get_verdict, parse_keywords

import flowkit as fk

SIZE = (160, 192)
PIXELS = np.indices(SIZE)
ROWS, COLUMNS = np.arange(15.5, 145, 8), np.arange(15.5, 177, 8)


def compute_displacement(x, y):
    """Its divergence is 0.01 a frame."""
    return 1 + 0.02 * y + 0.01 * x, -1 - 0.02 * x


def compute_residuals(flow):
    """Westerweel and Scarano's test, one vector at a time."""
    actual = np.full(flow.shape[:2], np.nan)
    for y, x in np.ndindex(actual.shape):
        block = itertools.product(range(max(y - 1, 0), y + 2), range(max(x - 1, 0), x + 2))
        others = [
            flow[index] for index in block if index != (y, x) and index[0] < len(flow) and index[1] < flow.shape[1]
        ]
        others = np.reshape([vector for vector in others if not np.isnan(vector).any()], (-1, 2))
        if len(others):
            median = np.median(others, axis=0)
            actual[y, x] = np.hypot(*(flow[y, x] - median) / (np.median(abs(others - median), axis=0) + 0.1))
    return actual


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(1, 7), st.integers(1, 19), st.floats(0, 0.9))
def test_median_test_matches_plain_loop(seed, height, width, invalid):
    rng = np.random.default_rng(seed)
    flow = rng.normal(0, 1, (height, width, 2)).round(1).astype(np.float32)
    flow[rng.random((height, width)) < invalid] = np.nan
    actual = fk.piv.median_test(xr.DataArray(flow, dims=("y", "x", "component")))
    np.testing.assert_allclose(actual, compute_residuals(flow), rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("experiment")
    frames, (ground_truth,) = fk.samples.particle_sequence(compute_displacement, size=SIZE, density=0.03, peak=150)
    fk.samples.write_pairs(root / "data", [({"id": "a"}, frames, ground_truth)])
    table = root / "data/pairs.csv"
    pd.read_csv(table).drop(columns="flow").to_csv(table, index=False)
    synthetic.write_predictions(root / "exact", {"a": ground_truth})
    return root


def write_window_vectors(directory, change=lambda vectors: None):
    vectors = np.dstack(compute_displacement(*np.meshgrid(COLUMNS, ROWS)))
    change(vectors)
    directory.mkdir(exist_ok=True)
    np.savez(directory / "a.npz", x=COLUMNS + 0.5, y=ROWS + 0.5, u=vectors[..., 0], v=vectors[..., 1])
    return directory, vectors


def inject_outliers(vectors):
    vectors[3, 4] += 5
    vectors[9, 2] -= 5
    vectors[12, 10:13] = np.nan


def get_statuses(results):
    return dict(fk.check(results)[["id", "status"]].values)


def test_window_vector_metrics_match_oracle(root, tmp_path, cli):
    directory, vectors = write_window_vectors(tmp_path / "ours", inject_outliers)
    output = cli("score", "piv", "--data", root / "data", "--pred", directory, "--y-axis", "down", "--json")
    output = json.loads(output.out)
    scores = {row["metric"]: row["value"] for row in output["scores"] if row["subset"] == "all"}
    count = vectors.size // 2
    assert scores["yield"] == pytest.approx(100 * (count - 3) / count)
    assert scores["median_test"] == pytest.approx(100 * (compute_residuals(vectors) > 2).sum() / (count - 3))
    assert (compute_residuals(vectors) > 2).sum() >= 2
    divergence = (np.gradient(vectors[..., 0], 8, axis=1) + np.gradient(vectors[..., 1], 8, axis=0))[1:-1, 1:-1]
    assert scores["divergence"] == pytest.approx(np.sqrt(np.nanmean(divergence**2)), rel=1e-4)
    valid = vectors[~np.isnan(vectors)].astype(np.float32)
    valid = valid[abs(valid) >= 0.5]
    assert scores["peak_locking"] == pytest.approx(100 * np.mean(abs(valid - np.round(valid)) < 0.25))
    assert scores["displacement"] == pytest.approx(np.nanmean(np.linalg.norm(vectors, axis=-1)), rel=1e-5)
    assert "accuracy" in " ".join(output["notes"])
    assert output["differences"] == []


def test_mci_covers_dense_flow_and_midpoint_vectors(root, tmp_path):
    pair = fk.open_dataset("piv", root / "data").isel(pair=0)
    ground_truth = fk.read_flow(root / "exact/a.flo")
    results = fk.evaluate("piv", root / "data", root / "exact")
    assert fk.scores(results).mci.item() == pytest.approx(fk.metrics.mci(pair.image1, pair.image2, ground_truth))
    assert {"fits-frames": "pass", "spurious-vectors": "pass", "peak-locking": "pass"}.items() <= get_statuses(
        results
    ).items()

    # The velocity at the middle of a path is its displacement, to second order.
    results = fk.evaluate(
        "piv", root / "data", write_window_vectors(tmp_path / "ours")[0], y_axis="down", vectors_at="midpoint"
    )
    assert abs(fk.ScoredFiles(results).at_pixels("a", "ours") - ground_truth.flow).max() < 1e-3


@pytest.mark.parametrize(
    ("change", "options", "check", "status"),
    [
        (lambda vectors: None, {"y_axis": "up"}, "fits-frames", "fail"),
        (lambda vectors: None, {"y_axis": "down", "scale": 0.01}, "fits-frames", "warn"),
        (lambda vectors: vectors[::3].fill(np.nan), {"y_axis": "down"}, "spurious-vectors", "warn"),
        (lambda vectors: vectors.fill(np.nan), {"y_axis": "down"}, "spurious-vectors", "warn"),
        (lambda vectors: np.rint(vectors, out=vectors), {"y_axis": "down"}, "peak-locking", "warn"),
        (lambda vectors: vectors.fill(2), {"y_axis": "down"}, "peak-locking", "skipped"),
    ],
)
def test_check_reports_fault(root, tmp_path, change, options, check, status):
    results = fk.evaluate("piv", root / "data", write_window_vectors(tmp_path / "ours", change)[0], **options)
    assert get_statuses(results)[check] == status


@pytest.mark.parametrize("names", [["ours"], ["ours", "other"]])
def test_frame_fit_advice_corrects_y_axis(root, tmp_path, names):
    directories = {name: write_window_vectors(tmp_path / name)[0] for name in names}
    y_axes = {"ours": "up", "other": "down"}
    results = fk.evaluate("piv", root / "data", directories, y_axis={name: y_axes[name] for name in names})
    expected = {"ours": "down"} if len(names) > 1 else "down"
    assert parse_keywords(get_verdict(results, "fits-frames", "ours").message) == {"y_axis": expected}


def test_spurious_vectors_offers_under_resolution_for_smooth_jet(root, tmp_path):
    def add_jet(vectors):
        vectors[..., 0] = 6 * np.exp(-(((ROWS[:, None] - 80) / 9) ** 2)) + 3 * np.exp(
            -(((ROWS[:, None] - 40) / 7) ** 2)
        )

    results = fk.evaluate("piv", root / "data", write_window_vectors(tmp_path / "ours", add_jet)[0], y_axis="down")
    verdict = get_verdict(results, "spurious-vectors")
    assert verdict.status == "warn"
    assert "under-resolves" in verdict.message and "smaller windows" in verdict.message


def test_ambiguous_y_axis_and_accuracy_metric_raise_input_error(root, tmp_path):
    with pytest.raises(fk.InputError, match=r'(?s)best first:\W+y_axis="down"\W+MCI.*y_axis="up"'):
        fk.evaluate("piv", root / "data", write_window_vectors(tmp_path / "ours")[0])
    with pytest.raises(fk.InputError, match='"epe"` needs a ground truth'):
        fk.evaluate("piv", root / "data", root / "exact", metrics="epe")


def test_mask_excludes_non_fluid_pixels(root, tmp_path):
    table = pd.read_csv(root / "data/pairs.csv").assign(
        mask=synthetic.write_array(tmp_path / "mask.png", PIXELS[0] > 60)
    )
    table[["image1", "image2"]] = f"{root}/data/" + table[["image1", "image2"]]
    table.to_csv(tmp_path / "pairs.csv", index=False)
    directory, _ = write_window_vectors(tmp_path / "ours", lambda vectors: vectors[:4].fill(np.nan))
    masked_flow = np.where((PIXELS[0] > 60)[..., None], np.dstack(compute_displacement(*PIXELS[::-1])), np.nan)
    directories = {
        "windows": directory,
        "dense": synthetic.write_predictions(tmp_path / "dense", {"a": masked_flow}, ".npy"),
    }
    results = fk.evaluate("piv", tmp_path, directories, y_axis="down")
    assert (fk.scores(results)["yield"] == 100).all()
    assert not fk.check(results)["status"].isin(["warn", "fail"]).any()

    table.assign(truth="a.flo").to_csv(tmp_path / "pairs.csv", index=False)
    with pytest.raises(fk.InputError, match="no column flow, but its column truth"):
        fk.evaluate("piv", tmp_path, directory, y_axis="down")


@pytest.mark.slow
def test_report_is_unranked_and_maps_disagreement(root, tmp_path):
    shifted = fk.read_flow(root / "exact/a.flo").flow.values.copy()
    shifted[:, :48] += [0.6, 0.8]
    directories = {
        "exact": root / "exact",
        "shifted": synthetic.write_predictions(tmp_path / "shifted", {"a": shifted}),
    }
    first = fk.evaluate("piv", root / "data", directories)
    later = fk.evaluate(
        "piv", root / "data", write_window_vectors(tmp_path / "windows", inject_outliers)[0], y_axis="down"
    )
    fk.save_results(fk.merge([first, later]), tmp_path / "results.nc")

    report = run_template("piv", tmp_path, results=tmp_path / "results.nc")
    assert not any(cell.bold for row in report.tables["headline"] for cell in row.values())
    # Over a whole frame, the displacement's divergence gains half the trace of the velocity gradient's square.
    assert report.tables["headline"][0]["RMS divergence ↓ (1/frame)"].shows_value(
        0.01 + (0.01**2 - 2 * 0.02**2) / 2 - 4e-6
    )
    disagreement = report.read_csv("disagreement")[0]
    assert [float(disagreement[name]) for name in list(disagreement)[1:4]] == pytest.approx([0, 1, 25], abs=1e-5)
    drawn = report.figures["disagreement"].axes[0].images[0].get_array()
    assert (drawn[80, 10], drawn[80, 100]) == pytest.approx((1, 0), abs=1e-5)
    assert {"median-test", "divergence", "peak-locking"} <= report.figures.keys()
    assert "There are no pictures" not in report.page


def test_field_maps_require_pixel_units():
    assert fk.piv.divergence(np.dstack(compute_displacement(*PIXELS[::-1])))[5, 5] == pytest.approx(0.01, abs=1e-5)
    with pytest.raises(fk.InputError, match="in m/s"):
        fk.piv.median_test(xr.DataArray(np.zeros((4, 4, 2)), dims=("y", "x", "component"), attrs={"units": "m/s"}))


def test_jet_in_still_fluid_passes_peak_locking(root, tmp_path):
    jet = synthetic.create_flow(6 * np.exp(-(((PIXELS[0] - 80) / 25) ** 2)), size=SIZE)
    assert (
        get_statuses(fk.evaluate("piv", root / "data", synthetic.write_predictions(tmp_path, {"a": jet})))[
            "peak-locking"
        ]
        == "pass"
    )


def test_reference_mci_uses_mask_without_ground_truth(tmp_path):
    first = np.full((*synthetic.SIZE, 3), 100, np.uint8)
    second = first + 2
    second[:, 20:] += 50
    mask = np.indices(synthetic.SIZE)[1] < 10
    for name, array in (("a", first), ("b", second), ("mask", mask)):
        synthetic.write_array(tmp_path / f"data/p_{name}.png", array)
    manifest = tmp_path / "frames.yml"
    files = '{image1: "{name}_a.png", image2: "{name}_b.png", mask: "{name}_mask.png", flow: "{name}.flo"}'
    manifest.write_text(f'name: frames\nprotocol: general\nid: "{{name}}"\nfiles: {files}\n')
    zero_flow = synthetic.write_predictions(tmp_path / "zero", {"p": synthetic.create_flow(0)})
    results = fk.evaluate(manifest, tmp_path / "data", zero_flow, metrics="mci")
    assert fk.scores(results).mci.item() == pytest.approx(2**2)
    assert results.reference_mci.sel(mci_reference="zero flow").item() == pytest.approx(2**2)
