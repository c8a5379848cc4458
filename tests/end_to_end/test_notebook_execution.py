"""The bundled notebooks, executed by papermill and Jupyter without flowkit's runner."""

import subprocess
import sys

import nbclient
import nbformat
import numpy as np
import pytest
from support import synthetic
from support.reports import execute_cell, run_notebook

import flowkit as fk
from flowkit.io.files import get_bundled_path

pytestmark = pytest.mark.slow


def test_template_runs_under_plain_papermill(tmp_path):
    data, predictions = fk.samples.example("kitti2012")
    parameters = {"benchmark": "kitti2012", "data": data, "pred": predictions["farneback"], "convention": "pooled"}
    options = [token for name, value in parameters.items() for token in ("-p", name, value)]
    template = get_bundled_path("notebooks") / "reports/flow.ipynb"
    subprocess.run(
        [sys.executable, "-m", "papermill", template, tmp_path / "out.ipynb", *options], check=True, capture_output=True
    )
    assert "kitti2012 layout, training split, 10 of 194 pairs, pooled" in (tmp_path / "out.ipynb").read_text("utf-8")


def test_cells_after_explorer_display_inline_plots():
    notebook = nbformat.read(get_bundled_path("notebooks") / "explore.ipynb", 4)
    nbclient.execute(notebook, kernel_name="python3")
    (cell,) = (cell for cell in notebook.cells if "fk.plots.scalar" in cell.source)
    assert [list(output.data) for output in cell.outputs if "data" in output] == [["text/plain", "image/png"]]


def test_explore_notebook_requires_data_with_predictions(tmp_path):
    fk.copy_notebooks(tmp_path)
    with pytest.raises(fk.InputError, match=r"`data=`.*missing"):
        run_notebook(tmp_path / "explore.ipynb", predictions={"mine": tmp_path})


def test_explore_notebook_explains_empty_region(tmp_path, capsys):
    occluded = np.zeros(synthetic.SIZE, bool)
    data = synthetic.write_custom(tmp_path / "data", {"a": synthetic.create_flow(1)}, occluded=[occluded])
    predictions = {"ours": synthetic.write_predictions(tmp_path / "ours", {"a": synthetic.create_flow(3)})}
    path = get_bundled_path("notebooks") / "explore.ipynb"
    _, variables = run_notebook(path, benchmark="custom", data=data, predictions=predictions)
    assert "The EPE is 2.000 px" in capsys.readouterr().out
    variables["explorer"].region.value = "occ"
    for cell in nbformat.read(path, 4).cells[-3:]:
        execute_cell(cell, variables)
    output = capsys.readouterr().out
    assert "no ground truth in the region occ" in output and "nan" not in output


def test_explore_notebook_runs_without_ground_truth(tmp_path, capsys):
    video = fk.samples.example("sintel").data / "training/clean/synthetic_1"
    predictions = {"zero": fk.predict("zero", "frames", video, tmp_path / "zero")}
    path = get_bundled_path("notebooks") / "explore.ipynb"
    run_notebook(path, benchmark="frames", data=video, predictions=predictions)
    assert "no ground truth in the region all" in capsys.readouterr().out


def test_training_how_to_scores_its_checkpoint_like_its_validation_loop(tmp_path):
    pytest.importorskip("torch.utils.tensorboard")
    _, variables = run_notebook(get_bundled_path("notebooks") / "how-to/train.ipynb", out=tmp_path, epoch_count=2)
    assert variables["study_epe"] == pytest.approx(variables["scores"]["epe/all"], abs=1e-3)


def test_progress_bar_leaves_no_output_in_notebook():
    source = """from flowkit.evaluation.executor import create_progress_bar
with create_progress_bar(2) as bar:
    bar.delay = bar.mininterval = 0
    bar.update(2)"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    nbclient.execute(notebook, kernel_name="python3")
    outputs = notebook.cells[0].outputs
    assert {output.get("name") for output in outputs} == {"stdout"}
    *_, bar, blank, end = "".join(output.text for output in outputs).split("\r")
    assert "2/2" in bar and blank == " " * len(bar) and not end
