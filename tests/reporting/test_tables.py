"""The builders of score tables: columns, ranks and orientation."""

import re

import numpy as np
import pytest
from support.report_inputs import SAMPLE_NAMES, get_sample_results

import flowkit as fk
from flowkit.checks.status import classify_variants
from flowkit.reporting.tables import build_difference_table, build_score_table

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def results():
    return get_sample_results("kitti2015")


@pytest.mark.parametrize(
    ("values", "expected_ranks"),
    [([3, 1, 2], [0, 1, 2]), ([1, 1, 2], [1, 1, 0]), ([1, 1, 1], [0, 0, 0]), ([np.nan, 2, 1], [0, 0, 1])],
)
def test_worst_value_is_never_ranked(results, values, expected_ranks):
    results = fk.merge([results.sel(estimator=["dis"]).assign_coords(estimator=[name]) for name in "abc"])
    scores = fk.scores(results)["epe"].sel(region="all").copy(data=np.array(values, float))
    assert build_score_table(results, scores).get_field("rank").iloc[0].tolist() == expected_ranks


@pytest.mark.parametrize("benchmark", ["kitti2015", "spring"])
def test_zero_flow_is_not_ranked(benchmark):
    status = classify_variants(get_sample_results(benchmark))
    assert (status.ranked, status.zero_flow, status.failed) == (["farneback", "dis"], ["zero"], [])


def test_failed_method_is_marked_and_unranked_in_every_table(results):
    def check_budget(results, method):
        return fk.Verdict("fail" if method == "dis" else "pass", "A fixed verdict.")

    verdicts = fk.check(results, extra_checks=[check_budget])
    scores = fk.scores(results)["epe"]
    assert build_score_table(results, scores).best["dis"].any()
    differences = build_difference_table(results, fk.compare(results, metric="epe"), verdicts=verdicts)
    assert differences.values["Against"][0] == "farneback"
    for table in (
        fk.table(results, verdicts=verdicts),
        build_score_table(results, scores, verdicts=verdicts),
        differences,
    ):
        assert not table.best.any(axis=None)
        assert r"dis $^\ddagger$" in table.to_latex()
        for text in (table.to_text(), table.to_markdown(), table.to_csv()):
            assert "dis ‡" in text and "‡ A check failed" in text


def test_more_than_eight_methods_become_rows(results):
    methods = results["estimator"].values
    merged = fk.merge([results.assign_coords(estimator=[f"{name}{copy}" for name in methods]) for copy in range(3)])
    scores = fk.scores(merged)["epe"].sel(region=["all", "noc"])
    table = build_score_table(merged, scores)
    assert table.header == ["Method", "all", "noc"]
    assert table.values["noc"].tolist()[:9] == scores.sel(region="noc").values.tolist()
    assert table.values["Method"][table.best["noc"]].tolist() == ["dis0", "dis1", "dis2"]


def test_table_without_rows_renders_in_every_format(results):
    table = build_score_table(results, fk.scores(results).to_dataarray("metric") * np.nan)
    assert table.values.empty
    for text in (table.to_text(), table.to_markdown(), table.to_csv(), table.to_latex(), table._repr_html_()):
        assert "farneback" in text


def test_best_value_follows_metric_direction(results):
    table = fk.table(results)
    for heading in table.header[1:]:
        scores = table.values[heading].dropna()
        assert table.values[heading][table.best[heading].astype(bool)].tolist() == [
            (max if "↑" in heading else min)(scores)
        ]
    assert {"↑", "↓"} <= set("".join(table.header))


def test_columns_are_selected_ordered_and_added(results):
    results = results.assign_coords(runtime=("estimator", [0, 31.5, 12]))
    values = {"Params & more": {"dis": 5_300_000, "farneback": "n/a"}}
    table = fk.table(results, ["runtime", "epe/occ", values, "fl/all", "ause"])
    assert table.header == ["Method", "runtime", "EPE occ ↓ (px)", "Params & more", "Fl-all ↓ (%)", "AUSE ↓"]
    assert table.values["EPE occ ↓ (px)"].tolist() == pytest.approx(fk.scores(results).epe.sel(region="occ").values)
    latex = table.to_latex()
    assert re.search(r"dis & 12 & \\textbf\{[\d.]+\} & 5,300,000", latex)
    assert re.search(r"farneback & 31.5 & [\d.]+ & n/a", latex)
    assert "*" not in latex.replace("table*", "") + table.to_text() and "•" in table.to_text()
    for columns, pattern in {"epe/ocx": "ocx.*'occ'", "runtim": "metric.*runtim", (): "empty"}.items():
        with pytest.raises(fk.InputError, match=pattern):
            fk.table(results, columns)
    with pytest.raises(fk.InputError, match=r"diss.*'dis'"):
        fk.table(results, [{"Time": {"diss": 1}}])


def test_benchmark_table_has_default_and_selected_columns():
    samples = {name: get_sample_results(name) for name in SAMPLE_NAMES}
    header = fk.benchmark_table(samples).header
    assert {
        f"kitti{year} (training)\n{score}" for year in (2012, 2015) for score in ("EPE ↓ (px)", "Fl-all ↓ (%)")
    } <= set(header)
    selected = fk.benchmark_table(samples, [{"Time": {"dis": 3}}, "kitti2015/fl/noc", "sintel/epe"], baseline="zero")
    assert selected.header[1:] == [
        "Time",
        "kitti2015 (training)\nFl-noc ↓ (%)",
        *(f"sintel (training)\n{name} EPE ↓ (px)" for name in ("clean", "final")),
    ]
    assert selected.values.iloc[:3, 2].tolist() == pytest.approx(
        fk.scores(samples["kitti2015"]).fl.sel(region="noc").values
    )
    assert selected.to_latex().partition(r"\midrule")[2].count("{*}") == 6


def test_score_command_prints_selected_latex_columns_with_intervals(cli):
    data, directories = fk.samples.example("kitti2015")
    options = ["--format", "latex", "--columns", "out3", "--intervals"]
    result = cli("score", "kitti2015", "--data", data, "--pred", directories["dis"], *options)
    assert "Out-3" in result.out and "EPE" not in result.out and r"\tiny {[}" in result.out


def test_benchmark_table_selects_one_sintel_pass():
    table = fk.benchmark_table({"sintel": get_sample_results("sintel")}, ["sintel/final/epe"])
    assert table.header == ["Method", "sintel (training)\nfinal EPE ↓ (px)"]


@pytest.mark.parametrize("columns", [{"Time": {"dis": 1}}, [("epe", "all")], "epe,,fl"])
def test_table_rejects_columns_that_are_not_scores_or_custom_columns(results, columns):
    with pytest.raises(fk.InputError, match=re.escape(f"`columns=` is {columns!r}")):
        fk.table(results, columns)
