"""`scores`, `summarize` and `compare`, against numpy oracles and xarray's own reductions."""

import numpy as np
import pytest
import xarray as xr
from support import oracles
from support.result_sets import SINTEL_IDS
from support.synthetic import SIZE

import flowkit as fk


def test_scores_are_labelled_and_match_oracle(sintel_run):
    scores = fk.scores(sintel_run.results, by="scene")
    assert scores.epe.dims == ("estimator", "pass", "scene", "region")
    assert (scores.epe.units, scores.fl.units, scores.epe.long_name) == ("px", "%", "EPE")
    difference = scores.epe.sel(estimator="ours") - scores.epe.sel(estimator="base")

    def compute_expected_epe(method):
        pairs = [
            (sintel_run.flows[method, "final"][pair], sintel_run.ground_truths[pair], np.ones(SIZE, bool))
            for pair in SINTEL_IDS[4:6]
        ]
        return oracles.score_pairs("epe", pairs, "pooled")

    selection = {"pass": "final", "scene": "c", "region": "all"}
    assert difference.sel(selection).item() == pytest.approx(
        compute_expected_epe("ours") - compute_expected_epe("base")
    )
    assert scores.n_pixels.sel(selection).values.tolist() == [2 * np.prod(SIZE)] * 3
    assert scores.ause.notnull().any(["pass", "scene"]).sum().item() == 1  # only ours has AUSE, and only in all


@pytest.mark.parametrize("by", [None, "scene", ["scene", "frame"], "pair"])
@pytest.mark.parametrize("convention", ["standard", "u2flow"])
def test_summarize_equals_scores_in_long_form(sintel_run, by, convention):
    scores = fk.scores(sintel_run.results, by, convention=convention)
    rows = fk.summarize(sintel_run.results, by, convention=convention).rename(columns={"method": "estimator"})
    rows["pass"] = rows["subset"].str[:5]
    points = {axis: xr.DataArray(rows[axis].to_numpy(), dims="row") for axis in [*scores.dims, "metric"]}
    np.testing.assert_array_equal(scores.to_dataarray("metric").sel(points), rows["value"])
    assert scores.to_dataarray().count() == rows["value"].count()


@pytest.mark.slow
@pytest.mark.parametrize("labels", ["pass", ["pass", "scene"]])
@pytest.mark.parametrize("has_strings_and_failed_method", [False, True])
def test_groupby_and_ratio_equal_scores(sintel_run, labels, has_strings_and_failed_method):
    results = sintel_run.results
    if has_strings_and_failed_method:
        results = sintel_run.evaluate(["base", "missing"], keep_going=True, hash=True, repair={"base": "swap"})
        assert {results.sha256.dtype.kind, results.fault.dtype.kind} <= set("OU")
        assert results.method_problem.sel(estimator="missing").item()
    sums = results.groupby(labels).sum()
    pooled = fk.scores(results, by=labels)
    per_image = fk.scores(results, by=labels, convention="ptlflow").sel(region="all")
    pair_epe = (results.error / results.pixels).sel(region="all")
    for actual, expected in [
        (sums.error / sums.pixels, pooled.epe),
        (100 * sums.outliers / sums.pixels, pooled.fl),
        (pair_epe.groupby(labels).mean(), per_image.epe),
    ]:
        actual = actual.reset_coords(drop=True).transpose(*expected.dims)
        xr.testing.assert_allclose(actual, expected.reset_coords(drop=True))


def test_score_condition_selects_pairs(sintel_run):
    epe = fk.scores(sintel_run.results, by="pair").epe.sel(estimator="ours", region="all")
    high_error_pairs = sintel_run.results.where(epe > epe.median())
    assert (
        fk.summarize(high_error_pairs).query("region == 'all' and metric == 'epe' and method == 'base'")["pairs"].sum()
        == 12
    )


def test_paired_difference_has_narrower_interval_and_counts_sequences(two_methods):
    results = fk.evaluate("custom", *two_methods)
    difference = fk.compare(results).set_index("metric").loc["epe"]
    assert (difference["difference"], difference["wins"], difference["losses"], difference["sequences"]) == (
        -0.4375,
        5,
        1,
        6,
    )
    score = fk.summarize(results).query("metric == 'epe'").iloc[0]
    assert (
        difference["low"]
        < difference["difference"]
        < difference["high"]
        < difference["low"] + (score["high"] - score["low"]) / 5
    )
    by_sequence = fk.summarize(results, by="sequence").query("metric == 'epe' and method == 'a'")
    assert by_sequence.set_index("sequence").loc["s3", ["subset", "value"]].tolist() == ["sequence=s3", 20]
