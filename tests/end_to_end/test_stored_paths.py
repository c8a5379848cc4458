"""Reports and studies store only paths that the user passed, with the home directory abbreviated to ``~``."""

import html
import os
import re
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from support import synthetic
from support.in_process_kernel import run_kernels_in_process
from support.reports import PREDICTION_IMAGE, run_notebook

import flowkit as fk

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="uses HOME and a POSIX shell")]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory, inside a home directory, with a dataset and the predictions a, b and c."""
    directory = tmp_path / "private-user" / "private-project"
    directory.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(directory.parent))
    monkeypatch.chdir(directory)
    synthetic.write_custom(Path("data"), {"p": synthetic.create_flow(1), "q": synthetic.create_flow(2)})
    for speed, name in enumerate("abc"):
        synthetic.write_predictions(Path(name), dict.fromkeys("pq", synthetic.create_flow(speed + 0.5)))
    return directory


def find_files_containing(directory, text):
    files = [path for path in directory.rglob("*") if path.is_file()]
    assert files
    leaks = [path for path in files if text.encode() in path.read_bytes()]
    return leaks + [path for path in directory.rglob("*.nc") if text in str(fk.load_results(path).to_dict())]


def test_report_outside_working_directory_stores_no_directory_name(project, tmp_path, monkeypatch):
    output_directory = tmp_path / "out"
    page = fk.report(fk.evaluate("custom", "data", "a"), output_directory)
    assert PREDICTION_IMAGE in page.read_text("utf-8")
    assert find_files_containing(output_directory, "private-") == []

    monkeypatch.chdir(output_directory)
    assert "paths_from" in run_notebook("report.ipynb", draw_figures=False)[0]
    assert PREDICTION_IMAGE in run_notebook("report.ipynb", draw_figures=False, paths_from=project)[0]


@run_kernels_in_process()
def test_home_is_stored_as_tilde_and_printed_command_runs_in_shell(project, tmp_path, monkeypatch, cli):
    manifest = project / "custom.yml"
    manifest.write_text('name: mine\nprotocol: general\nid: "{n}"\nfiles: {flow: "{n}.flo"}\n')
    arguments = [manifest, "--data", project / "c", "--pred", f"m={project}/a", "--ensemble", f"m={project}/b"]
    result = cli("report", *arguments, "--hash", "--out", tmp_path / "out")
    assert result.status == 0, result.err
    assert find_files_containing(tmp_path / "out", "private-user") == []

    monkeypatch.chdir(tmp_path / "out")
    assert PREDICTION_IMAGE in run_notebook("report.ipynb", draw_figures=False)[0]
    text = html.unescape(re.sub(r"<[^>]+>", "", Path("report.html").read_text("utf-8")))
    command = re.search(r"flowkit report .*?--out report", text, re.DOTALL)[0]
    assert "~/private-project/b" in command
    _, *expanded_arguments = subprocess.check_output(f"printf '%s\\n' {command}", shell=True, text=True).splitlines()
    with run_kernels_in_process(draw_figures=False):
        assert cli(*expanded_arguments).status == 0
    assert Path("report/scores.json").read_text() == Path("scores.json").read_text()
    assert fk.verify("report/results.nc", "results.nc") == []


@run_kernels_in_process(draw_figures=False)
def test_study_stores_home_as_tilde(project, tmp_path):
    Path("study.yml").write_text("benchmarks: {custom: data}\nmethods: {a: {predictions: {custom: a}}}\n")
    fk.run_study(project / "study.yml", tmp_path / "out")
    assert find_files_containing(tmp_path / "out", "private-user") == []
    assert "~/private-project/study.yml" in (tmp_path / "out/index.html").read_text("utf-8")


def test_reopened_results_store_home_as_tilde(project):
    results = fk.evaluate("custom", "data", {"m": "a"}, ensemble={"m": ["b"]})
    reopened = fk.reopen(results, data=project / "data", ensemble=[project / "a", project / "b"])
    assert reopened.method_path.item() == "~/private-project/a"
    assert "private-user" not in str(reopened.to_dict())


def test_error_of_broken_method_stores_no_untyped_path(project):
    Path("b/p.flo").write_bytes(b"corrupt")
    shutil.copytree("b", "../d")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        results = fk.evaluate("custom", "data", {"a": "a", "b": "b", "d": "~/d"}, keep_going=True, executor=pool)
    assert "b/p.flo" in results.method_problem.sel(estimator="b").item()
    assert "~/d/p.flo" in results.method_problem.sel(estimator="d").item()
    assert "private-" not in str(results.to_dict())


def test_figure_link_does_not_contain_home(project, tmp_path, monkeypatch):
    fragments = []
    monkeypatch.setattr("IPython.display.HTML.__init__", lambda self, text: fragments.append(text))
    results = fk.evaluate("custom", "data", "a")
    fk.Page(results, "~/paper").show(Figure(), "chart")
    assert "../paper/figures/chart.pdf" in fragments[-1]
    monkeypatch.chdir(tmp_path)
    fk.Page(results, "~/paper").show(Figure(), "chart")
    assert "private-user" not in fragments[-1]


def test_results_with_absolute_home_paths_keep_command(project, tmp_path, monkeypatch):
    Path("a/q.flo").unlink()
    with monkeypatch.context() as other_user:
        other_user.setenv("HOME", str(tmp_path / "other"))
        results = fk.evaluate("custom", project / "data", project / "a", allow_missing=True)
    fk.copy_notebooks("notebooks")
    assert "--allow-missing" in run_notebook("notebooks/reports/flow.ipynb", results=results, draw_figures=False)[0]
