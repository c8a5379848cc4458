"""Reports of variants with several seeds."""

import re

import numpy as np
import pytest
from support import oracles
from support.reports import find_line, find_panel, run_template
from support.result_sets import (
    SCENE_DIFFICULTY,
    SEED_ERRORS,
    evaluate_seed_runs,
    write_seed_runs,
)

import flowkit as fk

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def seed_results(tmp_path_factory):
    return evaluate_seed_runs(write_seed_runs(tmp_path_factory.mktemp("seeds")))


def test_report_has_one_row_per_variant(seed_results, tmp_path):
    fk.save_results(seed_results, tmp_path / "results.nc")
    report = run_template("flow", tmp_path, results=tmp_path / "results.nc", options={"baseline": "base"})
    rows = {row["Method"].text: row["EPE ↓ (px)"] for row in report.tables["headline"]}
    assert list(rows) == list(SEED_ERRORS)
    for name, errors in SEED_ERRORS.items():
        mean, std, low, high = rows[name].numbers
        assert [mean, std] == pytest.approx([np.mean(errors), np.std(errors, ddof=1)], abs=6e-4)
        assert [low, high] == pytest.approx(oracles.bootstrap_interval(mean * SCENE_DIFFICULTY, np.ones(8)), abs=0.05)
        by_half = report.tables["epe-by-half"][1][name].numbers
        assert by_half == pytest.approx(SCENE_DIFFICULTY[4:].mean() * np.array([mean, std]), abs=2e-3)
        assert find_line(find_panel(report.figures["intervals"], "EPE"), name)[0] == pytest.approx(mean, abs=1e-3)
    assert [(cell.bold, cell.underlined, "*" in cell.text) for cell in rows.values()] == [
        (False, False, False),
        (True, False, True),
        (False, True, False),
    ]
    assert float(report.read_csv("headline")[2]["EPE ↓ (px) sd"]) == pytest.approx(
        np.std(SEED_ERRORS["noisy"], ddof=1), rel=1e-4
    )
    differences = [
        (row["Method"].text, row["Against"].text, row["Significant?"].text) for row in report.tables["differences"]
    ]
    assert differences == [("ours", "base", "yes"), ("noisy", "base", "no")]
    assert report.tables["differences"][0]["Difference"].shows_value(
        find_line(find_panel(report.figures["intervals"], "diff"), "ours")[0][0]
    )
    assert "Welch" in report.read_markdown("differences") and "over 3 seeds" in report.read_markdown("epe-by-half")
    assert set(re.findall(r"over 3 seeds. Pictured is (\S+):", report.page)) == {"base/1", "ours/1", "noisy/1"}
    assert "noisy/3=noisy" in report.page and "base" in report.page.rpartition("--baseline")[2]


@pytest.mark.parametrize(("benchmark", "template"), [("sintel", "flow"), ("mhof", "human"), ("piv", "piv")])
def test_template_groups_seeds_by_variant(benchmark, template, get_sample, tmp_path):
    data, directories = get_sample(benchmark)
    seeds = {"seeded": [directories["dis"], directories["zero"]], "single": directories["dis"]}
    report = run_template(template, tmp_path, benchmark=benchmark, data=data, pred=seeds, save_figures=False)
    assert {row["Method"].text for row in report.tables["headline"]} == {"seeded", "single"}
    assert all("seeded/" not in text for text in map(report.read_markdown, report.tables.keys() - {"mci-scale"}))
