"""Results after xarray operations: a valid slice equals a run on the same selection, and an invalid one raises."""

import contextlib

import numpy as np
import pytest
import xarray as xr
from support import synthetic
from support.result_sets import (
    assert_equal_outputs,
)
from support.synthetic import create_random_flow

import flowkit as fk


@pytest.mark.slow
@pytest.mark.parametrize("operation", ["isel", "where", "drop", "concat"])
@pytest.mark.parametrize(
    ("methods", "scenes", "passes"),
    [
        (["third"], "d", ["final"]),
        (["third", "base"], "abcef", ["clean"]),
        (["base", "ours", "third"], "bf", ["clean", "final"]),
    ],
    ids=["single", "without-uncertainty", "reordered"],
)
def test_slice_equals_run_on_same_selection(sintel_run, methods, scenes, passes, operation):
    subset = sintel_run.results.sel(estimator=methods)
    is_selected = subset.scene.isin(list(scenes)) & subset["pass"].isin(list(passes))
    if operation == "isel":
        subset = subset.isel(pair=is_selected.values)
    elif operation == "concat":
        subset = xr.concat(
            [subset.isel(pair=index) for index in np.flatnonzero(is_selected)],
            "pair",
            coords="different",
            compat="equals",
        )
    else:
        subset = subset.where(is_selected, drop=operation == "drop")
    assert_equal_outputs(subset, sintel_run.evaluate(methods, only={"scene": list(scenes), "pass": list(passes)}))


@pytest.mark.slow
def test_renamed_methods_keep_metadata_and_custom_labels_group(sintel_run):
    renamed = sintel_run.results.assign_coords(
        estimator=["third", "B", "C"], half=("pair", sintel_run.results.scene.values < "d")
    )
    table = fk.table(renamed)
    assert table.values["Method"].tolist()[:3] == ["third", "B", "C †"]
    assert "Applied to C: --scale 1.01." in table.notes
    by_half = fk.scores(renamed.assign_coords(family=("estimator", list("xxy"))), by="half")
    expected = fk.scores(sintel_run.evaluate(only={"scene": list("abc")})).epe
    np.testing.assert_allclose(by_half.epe.sel(half=True), expected)
    assert by_half.family.values.tolist() == list("xxy")


def test_single_method_or_region_can_be_selected(sintel_run):
    all_scores = fk.scores(sintel_run.results)
    assert fk.scores(sintel_run.results.sel(estimator="base", region="occ")).epe.equals(
        all_scores.epe.sel(estimator=["base"], region=["occ"])
    )
    assert "ause" not in fk.scores(sintel_run.results.sel(estimator="base"))
    assert fk.table(sintel_run.results.sel(region=["all", "occ"])).header[2:4] == ["EPE all ↓ (px)", "EPE occ ↓ (px)"]


@pytest.mark.slow
def test_slice_attributes_fault_to_renamed_method(tmp_path):
    ground_truths = {f"p{seed}x": create_random_flow(seed) for seed in range(20)}
    swapped = {pair: ground_truth[..., ::-1] for pair, ground_truth in ground_truths.items()}
    methods = {
        "bad": synthetic.write_predictions(tmp_path / "bad", swapped),
        "good": synthetic.write_predictions(tmp_path / "good", ground_truths),
    }
    results = fk.evaluate("custom", synthetic.write_custom(tmp_path / "data", ground_truths), methods)
    results = results.assign_coords(estimator=["good", "bad"])
    for index in range(20):
        statuses = fk.verdict(results.isel(pair=[index]), id="vectors")["status"]
        assert statuses["good"] == "fail" and statuses["bad"] == "pass"


def test_verdict_of_slice_ignores_unselected_pairs(tmp_path):
    ground_truths = {f"p{seed}x": create_random_flow(seed) for seed in range(20)}
    flows = {
        pair: -ground_truth if index % 4 == 0 else ground_truth
        for index, (pair, ground_truth) in enumerate(ground_truths.items())
    }
    results = fk.evaluate(
        "custom",
        synthetic.write_custom(tmp_path / "data", ground_truths),
        synthetic.write_predictions(tmp_path / "m", flows),
    )
    negated = fk.verdict(results.isel(pair=slice(0, None, 4)), "vectors").iloc[0]
    assert (negated["status"], "negate-u,negate-v" in negated["message"]) == ("fail", True)
    assert fk.verdict(results.isel(pair=[1, 2, 3]), "vectors")["status"].item() == "pass"


@pytest.mark.slow
def test_selection_drops_failed_method(sintel_run, tmp_path):
    data = sintel_run.results.method_data[0].item()
    results = fk.evaluate(
        "sintel", data, {"unscored": tmp_path / "nonexistent", "base": f"{data}/base"}, keep_going=True
    )
    assert "Not scored" in fk.table(results).to_text()
    assert fk.scores(results).epe.sel(estimator="unscored").isnull().all()
    assert "unscored" not in fk.table(results.sel(estimator=["base"])).to_text()
    assert_equal_outputs(results.sel(estimator=["base"]), sintel_run.evaluate(["base"]))


def change_ground_truth_hash(results):
    return results.assign(truth_hash=results.truth_hash + 1).assign_coords(estimator=list("xyz"))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("transform", "pattern"),
    [
        (lambda results: results.isel(pair=[]), r"\bpair"),
        (lambda results: results.isel(pair=[0, 0]), "clean/a/frame_0001"),
        (lambda results: results.assign_coords(estimator=list("aab")), "estimator.*'a'"),
        (lambda results: results.where(results.scene == "z"), "method.*pair"),
        (lambda results: results.where(results.error > 100), "axes|dimensions"),
        (
            lambda results: results.where(results.truth_hash + xr.DataArray([0, 0, 9e15], dims="estimator") > 2e15),
            "clean/[a-f]/frame_000[12]",
        ),
        (lambda results: results.where(results.scene == "a", 0), "NaN"),
        (lambda results: results.sum("pair", keep_attrs=True), r"\bpair\b"),
        (lambda results: results.groupby("scene").sum(keep_attrs=True), r"\bpair\b"),
        (lambda results: results.drop_vars("outliers"), "outliers"),
        (lambda results: results.drop_vars("pass"), r"label.*\bpass\b"),
        (lambda results: results.isel(fraction=[0]), "fraction"),
        (lambda results: results.drop_attrs(), "flowkit results"),
        (lambda results: results.error, "DataArray"),
        (lambda results: xr.concat([results, change_ground_truth_hash(results)], "estimator"), "truth"),
        (
            lambda results: xr.concat(
                [results.isel(estimator=[0], pair=[0]), results.isel(estimator=[1])], "estimator"
            ),
            "clean/[a-f]/frame_000[12]",
        ),
    ],
)
def test_invalid_transformation_raises_input_error(sintel_run, transform, pattern):
    invalid = transform(sintel_run.results)
    for function in (fk.scores, fk.summarize, fk.compare, fk.check, fk.table, fk.plots.intervals):
        with pytest.raises(fk.InputError, match=pattern):
            function(invalid)


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", ["kitti2015", "mhof", "piv"])
def test_region_selection_raises_only_input_error(benchmark, evaluate_sample):
    results = evaluate_sample(benchmark)
    expected = fk.scores(results)
    for regions in ([0], [0, 1], [0, 2], [1], [2, 0, 1], [0, -1]):
        subset = results.isel(region=regions)
        scores = fk.scores(subset)
        xr.testing.assert_allclose(scores.epe, expected.epe.sel(region=scores.region))
        for function in (fk.summarize, fk.compare, fk.check, fk.table):
            with contextlib.suppress(fk.InputError):
                function(subset)
