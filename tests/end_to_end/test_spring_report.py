"""The report of the synthetic Spring sample."""

import pytest
from support.reports import run_template

import flowkit as fk


@pytest.mark.slow
def test_spring_sample_has_backward_flow_and_renders_report(tmp_path):
    data, predictions = fk.samples.example("spring")
    results = fk.evaluate("spring", data, predictions, metrics="mci")
    by_direction = fk.scores(results, by="direction").epe.sel(region="all")
    assert (by_direction.sel(estimator="dis") < 0.5 * by_direction.sel(estimator="zero")).all()
    assert set(fk.check(results).query("status in ('warn', 'fail')")["id"]) <= {"mci-coverage"}
    report = run_template("flow", tmp_path, results=results, save_figures=False)
    assert len(report.tables["out1-by-region"]) == 12 and report.page.count('alt="error"') == 9
