"""Saving, loading and merging results."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import synthetic
from support.files import get_error_message
from support.result_sets import assert_equal_outputs, export_markdown
from support.synthetic import create_flow

import flowkit as fk

STORED_FILE = Path(__file__).parents[1] / "stored/format1-kitti2015.nc"


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", ["sintel", "mhof", "piv"])
def test_results_round_trip_and_can_be_sliced(benchmark, evaluate_sample, tmp_path):
    results = evaluate_sample(benchmark)
    fk.save_results(results, file := tmp_path / "é {x}/results.nc")
    loaded = fk.load_results(file)
    xr.testing.assert_equal(loaded, results)
    for function in (fk.summarize, fk.compare, fk.check):
        pd.testing.assert_frame_equal(function(loaded), function(results))
    with h5py.File(file) as hdf5_file:
        assert hdf5_file.attrs["format_version"] == 3
    single_pair = fk.summarize(results.sel(estimator="dis").isel(pair=0)).query("metric == 'epe' and region == 'all'")
    assert single_pair["value"].iloc[0] == (results["error"] / results["pixels"]).sel(estimator="dis", region="all")[0]
    with pytest.raises(fk.InputError, match="region"):
        fk.summarize(results.isel(region=[1]))


@pytest.mark.slow
def test_functions_accept_path_of_results(tmp_path):
    path = tmp_path / "results.nc"
    fk.save_results(STORED_FILE, path)
    loaded = fk.load_results(STORED_FILE)
    for function in (fk.summarize, fk.compare, fk.check):
        pd.testing.assert_frame_equal(function(path), function(loaded))
    assert fk.table(path).to_text() == fk.table(loaded).to_text()


@pytest.mark.slow
def test_label_may_have_name_of_variable(tmp_path):
    data = synthetic.write_custom(tmp_path, dict.fromkeys("ab", create_flow(0)), error=["x", "y"], method=["p", "p"])
    fk.save_results(
        fk.evaluate(
            "custom", data, synthetic.write_predictions(tmp_path / "m", {"a": create_flow(1), "b": create_flow(3)})
        ),
        tmp_path / "r.nc",
    )
    assert fk.summarize(tmp_path / "r.nc").query("metric == 'epe' and subset == 'error=y'")["value"].item() == 3


@pytest.mark.slow
def test_newer_foreign_or_truncated_file_is_rejected(two_methods, tmp_path, cli):
    fk.save_results(fk.evaluate("custom", *two_methods).assign_attrs(format_version=99), tmp_path / "newer.nc")
    fk.write_flow(tmp_path / "flow.nc", create_flow(0))
    (tmp_path / "truncated.nc").write_bytes((tmp_path / "newer.nc").read_bytes()[:3000])
    for name, expected_fragment in (("newer.nc", "99"), ("flow.nc", "flowkit results"), ("truncated.nc", "read")):
        message = get_error_message(cli("score", tmp_path / name))
        assert name in message
        assert expected_fragment in message.replace(str(tmp_path), "")


@pytest.mark.slow
def test_categorical_and_reserved_labels_are_saved_and_shown(sintel_run, tmp_path):
    labelled = sintel_run.results.assign_coords(
        third=("pair", pd.qcut(np.arange(24), 3)), metric=sintel_run.results.scene.variable
    )
    fk.save_results(labelled, tmp_path / "labelled.nc")
    np.testing.assert_allclose(
        np.sort(fk.scores(tmp_path / "labelled.nc", "third").epe, None), np.sort(fk.scores(labelled, "third").epe, None)
    )
    assert "| clean | c |" in export_markdown(labelled, tmp_path, fk.scores(labelled, "metric").epe.sel(region="all"))
    assert fk.merge(tmp_path.glob("*.nc")).sizes == sintel_run.results.sizes
    with pytest.raises(fk.InputError, match="assign_coords"):
        fk.scores(sintel_run.results, by=sintel_run.results.scene)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("new_defaults", [False, True])
@pytest.mark.parametrize("combine", [xr.concat, lambda runs, axis: fk.merge(runs)], ids=["concat", "merge"])
def test_concatenated_runs_equal_single_run(sintel_run, combine, new_defaults):
    with xr.set_options(use_new_combine_kwarg_defaults=new_defaults):
        assert_equal_outputs(
            combine([sintel_run.evaluate(["ours"]), sintel_run.evaluate(["base", "third"])], "estimator"),
            sintel_run.results,
        )
        assert_equal_outputs(
            combine([sintel_run.evaluate(only={"pass": name}) for name in ("clean", "final")], "pair"),
            sintel_run.results,
        )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("benchmark", "options", "pattern"),
    [("piv", {"eps": 0.1}, r"eps.*1e-06.*0\.1"), ("custom", {}, "benchmark.*piv.*custom")],
)
def test_results_with_different_rules_cannot_be_merged(tmp_path, benchmark, options, pattern):
    data = synthetic.write_custom(tmp_path, {"a": create_flow(1)})
    predictions = synthetic.write_predictions(tmp_path / "pred", {"a": create_flow(2)})
    runs = [
        fk.evaluate("piv", data, {"first": predictions}),
        fk.evaluate(benchmark, data, {"second": predictions}, **options),
    ]
    with pytest.raises(fk.InputError, match=pattern):
        fk.merge(runs)
    with pytest.raises(fk.InputError, match=r"benchmark.*merge"):
        fk.scores(xr.concat(runs, "estimator"))


@pytest.mark.slow
def test_merge_rejects_different_ground_truth_split_or_pairs(tmp_path):
    predictions = synthetic.write_predictions(tmp_path / "pred", {"a": create_flow(2), "b": create_flow(2)})
    first = fk.evaluate(
        "custom",
        synthetic.write_custom(tmp_path / "original", {"a": create_flow(1), "b": create_flow(0)}),
        {"m": predictions},
    )
    mirrored = synthetic.write_custom(
        tmp_path / "mirrored", {"a": create_flow(-1), "b": create_flow(0)}
    )  # equal magnitudes, opposite sign
    with pytest.raises(fk.InputError, match="truth"):
        fk.merge([first, fk.evaluate("custom", mirrored, {"n": predictions})])
    with pytest.raises(fk.InputError, match="'m'"):
        fk.merge([first, fk.evaluate("custom", tmp_path / "original", {"m": predictions}, scale=2)])
    with pytest.raises(fk.InputError, match=r"\bn\b.*\bb\b"):
        fk.merge([first, fk.evaluate("custom", tmp_path / "original", {"n": predictions}, only={"id": "a"})])
    assert fk.merge([first, first]).identical(first)

    scorers = [fk.Scorer("mhof", name, split=split) for name, split in (("m", "test"), ("n", "val"), ("o", "test"))]
    for scorer, speed in zip(scorers, (1, 1, 2), strict=True):
        scorer.update(create_flow(0), create_flow(speed))
    with pytest.raises(fk.InputError, match=r"split.*test.*val"):
        fk.merge([scorers[0].results(), scorers[1].results()])
    with pytest.raises(fk.InputError, match="truth"):
        fk.merge([scorers[0].results(), scorers[2].results()])


@pytest.mark.slow
def test_window_vectors_merge_only_with_equal_shared_positions():
    data, predictions = fk.samples.example("piv")

    def evaluate_methods(*methods):
        return fk.evaluate("piv", data, {method: predictions[method] for method in methods}, only={"speed": 4})

    with pytest.raises(fk.InputError, match=r"correlation.*window"):
        fk.merge([evaluate_methods("dis"), evaluate_methods("correlation")])
    merged = fk.merge([evaluate_methods("dis", "correlation"), evaluate_methods("farneback", "correlation")])
    assert fk.table(merged).to_markdown() == fk.table(evaluate_methods("dis", "correlation", "farneback")).to_markdown()
    dense = fk.merge([merged.sel(estimator=["dis"]), evaluate_methods("farneback")])
    assert fk.table(dense).to_markdown() == fk.table(evaluate_methods("dis", "farneback")).to_markdown()
    assert (
        fk.table(merged.sel(estimator="correlation")).to_markdown()
        == fk.table(evaluate_methods("correlation")).to_markdown()
    )


def test_label_with_space_is_saved_and_label_with_slash_is_rejected(tmp_path):
    results = fk.evaluate("kitti2015", *fk.samples.example("kitti2015"))
    hours = ("pair", np.arange(results.sizes["pair"]) % 2)
    with pytest.warns(xr.SerializationWarning, match="time of day"):
        fk.save_results(results.assign_coords({"time of day": hours}), tmp_path / "results.nc")
    assert fk.scores(tmp_path / "results.nc", by="time of day").sizes["time of day"] == 2
    with pytest.raises(fk.InputError, match="day/night"):
        fk.save_results(results.assign_coords({"day/night": hours}), tmp_path / "other.nc")
