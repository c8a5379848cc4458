"""The summary of the ranking, and the badges, at the top of a page."""

import html
import re

import pytest
from support.report_inputs import evaluate_scene_errors, get_sample_results
from support.reports import run_notebook

import flowkit as fk
from flowkit.checks import CHECKS
from flowkit.io.files import get_bundled_path
from flowkit.reporting.summary import collect_warnings, format_verdicts

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("errors", "options", "expected_text"),
    [
        ({"b": 2, "a": 1.5}, {}, "a leads in EPE with 1.500 px, 0.500 px ahead of b; that lead is significant."),
        ({"a": 1, "b": [3, 0, 3, 0, 3, 0, 3]}, {}, "ahead of b; that lead is not significant."),
        ({"a": 1, "b": 1}, {}, "a and b tie in EPE, at 1.000 px."),
        ({"a": 1, "b": 2}, {"trained_on": {"a": "custom"}}, "b scores 2.000 px in EPE, with no other method"),
        ({"a": 1, "b": 2, "c": 3}, {"baseline": "c"}, "a is significantly better than the baseline c."),
        ({"a": 1, "b": 2, "c": 3}, {"baseline": "a", "trained_on": {"a": "custom"}}, "b is significantly worse than"),
        ({"a": 1, "b": 2}, {"trained_on": "custom"}, "EPE ranks no method"),
        ({"a": 1, "b": 1, "c": 1, "d": 2}, {}, "a, b and c tie in EPE"),
        ({"a": 1, "b": 2}, {"only": {"sequence": ["s2", "s4"]}}, "that lead cannot be tested on only 2 sequences."),
        ({"a": 1, "b": 2}, {"scale": {"b": -1}}, "to rank against. The ranking omits b, for which a check failed."),
    ],
)
def test_overview_summarizes_ranking_and_significance(tmp_path, errors, options, expected_text):
    results = evaluate_scene_errors(tmp_path, errors, **options)
    page, _ = run_notebook(
        get_bundled_path("notebooks") / "reports/overview.ipynb", results={"mine": results}, save_figures=False
    )
    assert expected_text in page
    assert "Results on mine" in page and "ynthetic" not in page and "report.html" not in page


def test_overview_shows_badge_of_failed_check(tmp_path):
    results = evaluate_scene_errors(tmp_path, {"a": 1, "b": 2}, scale={"b": -1})
    page, _ = run_notebook(
        get_bundled_path("notebooks") / "reports/overview.ipynb", results={"mine": results}, save_figures=False
    )
    assert fk.verdict(results, "vectors")["status"]["b"] == "fail"
    assert f"Failed for b: {CHECKS['vectors'].badge}." in html.unescape(page)


def test_failed_extra_check_adds_table_mark_and_badge():
    results = get_sample_results("kitti2015")

    def check_budget(results, method):
        return fk.Verdict("fail" if method == "dis" else "pass", "The budget is 1 px.")

    verdicts = fk.check(results, extra_checks=[check_budget])
    table = fk.table(results, verdicts=verdicts)
    assert [name for name in table.values["Method"] if "‡" in name] == ["dis ‡"]
    assert any(note.startswith("‡") for note in table.notes)
    assert "‡" not in fk.table(results).to_text()
    badge = collect_warnings(results, verdicts)[0]
    assert badge.status == "fail"
    assert re.search("dis: .*budget", badge.text)


def test_check_that_is_skipped_for_some_methods_names_them():
    verdicts = fk.check(get_sample_results("kitti2015")).query("id == 'split'")[:2]
    first, second = verdicts["method"]
    assert format_verdicts(verdicts.assign(status="pass")).endswith("Passed: split.")
    text = format_verdicts(verdicts.assign(status=["pass", "skipped"]))
    assert text.endswith(f"Passed: split ({first}).\nSkipped: split ({second}).")


def test_kitti_headlines_have_the_benchmarks_headings():
    assert fk.table(get_sample_results("kitti2012")).header[1:3] == ["Out-Noc ↓ (%)", "Out-All ↓ (%)"]
    assert fk.table(get_sample_results("kitti2015")).header[1:3] == ["Fl-all ↓ (%)", "Fl-noc ↓ (%)"]
