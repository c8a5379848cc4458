"""The report templates use only the public API, and reject unknown parameters."""

import re

import nbformat
import papermill
import pytest
from support import synthetic
from support.reports import execute_cell

import flowkit as fk
from flowkit.io.files import get_bundled_path


@pytest.mark.slow
def test_notebook_rejects_unknown_parameter_without_traceback(tmp_path):
    template = get_bundled_path("notebooks") / "reports/flow.ipynb"
    with pytest.raises(papermill.PapermillExecutionError):
        papermill.execute_notebook(template, tmp_path / "out.ipynb", {"scale": 20}, progress_bar=False)
    outputs = [cell.outputs for cell in nbformat.read(tmp_path / "out.ipynb", 4).cells if cell.get("outputs")]
    ((error,),) = outputs
    (line,) = error.traceback
    assert re.match("InputError: .*'scale'.*options", line)


@pytest.mark.parametrize("name", ["flow", "human", "piv", "overview"])
def test_report_notebook_has_short_cells_of_public_calls(name):
    cells = [
        cell.source for cell in nbformat.read(get_bundled_path("notebooks") / f"reports/{name}.ipynb", 4).cells[1:]
    ]
    assert max(cell.count("\n") for cell in cells) < 12
    assert set(re.findall(r"\bfk\.(\w+)", " ".join(cells))) <= set(fk.__all__)
    assert not re.search(r"\._|from flowkit", " ".join(cells))


def run_until_scored(name, **parameters):
    """Execute a template up to its call of `fk.evaluate`, and return its variables and its scoring cells."""
    parameter_cell, *cells = nbformat.read(get_bundled_path("notebooks") / f"reports/{name}.ipynb", 4).cells
    first, last = ([call in cell.source for cell in cells].index(True) for call in ("fk.reopen(", "fk.evaluate("))
    variables = {}
    execute_cell(parameter_cell, variables)
    variables.update(parameters)
    for cell in cells[: last + 1]:
        execute_cell(cell, variables)
    return variables, cells[first : last + 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flow", "human", "piv"])
def test_scoring_cell_scores_again_unless_results_are_stored(name, tmp_path):
    data = synthetic.write_custom(tmp_path / "data", {"a": synthetic.create_flow(1)})
    pred = synthetic.write_predictions(tmp_path / "ours", {"a": synthetic.create_flow(3)})
    scored = run_until_scored(name, benchmark="custom", data=data, pred=pred, options={"scale": 2})
    fk.save_results(scored[0]["results"], tmp_path / "results.nc")
    stored = run_until_scored(name, results=tmp_path / "results.nc")
    synthetic.write_predictions(pred, {"a": synthetic.create_flow(4)})
    for (variables, (cell,)), expected_epe in [(scored, 7), (stored, 5)]:
        execute_cell(cell, variables)
        assert fk.scores(variables["results"]).epe.sel(region="all").item() == expected_epe


@pytest.mark.slow
def test_accuracy_scoring_cells_score_again():
    sweeps = {name: [] for name in ("locking", "diameter", "density", "noise", "shear", "out_of_plane", "wavelength")}
    variables, cells = run_until_scored("piv-accuracy", method="zero", sweeps=sweeps | {"shift": [1]}, pairs=1)
    variables["pairs"] = 2
    for cell in cells:
        execute_cell(cell, variables)
    assert variables["results"].sizes["pair"] == 2


@pytest.mark.parametrize("name", ["flow", "human", "piv"])
def test_scoring_errors_name_template_parameters(name, tmp_path):
    with pytest.raises(fk.InputError, match="`data=`"):
        run_until_scored(name, pred=tmp_path)
    with pytest.raises(fk.InputError, match="`pred="):
        run_until_scored(name, data=tmp_path, pred={})


def test_unscored_method_names_keyword_in_notebook_and_flag_in_terminal(cli, tmp_path):
    data = synthetic.write_custom(tmp_path / "data", {"a": synthetic.create_flow(1)})
    sizes = {"valid": synthetic.SIZE, "small": (12, 20)}
    pred = {
        name: synthetic.write_predictions(tmp_path / name, {"a": synthetic.create_flow(1, size=size)})
        for name, size in sizes.items()
    }
    results = fk.evaluate("custom", data, pred, keep_going=True)
    for text in (fk.verdict(results, "input").message["small"], " ".join(fk.table(results).notes)):
        assert "`fit=" in text and "--fit" not in text
    output = cli(
        "score", "custom", "--data", data, "--pred", pred["valid"], "--pred", pred["small"], "--keep-going"
    ).out
    assert "--fit" in output and "`fit=" not in output
