"""Stored results whose data, predictions or manifest have moved, as on another machine."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support.in_process_kernel import run_kernels_in_process
from support.report_inputs import write_mhof_project
from support.reports import PREDICTION_IMAGE, run_notebook

import flowkit as fk
from flowkit.io.files import get_bundled_path

pytestmark = pytest.mark.slow
HUMAN_TEMPLATE = get_bundled_path("notebooks") / "reports/human.ipynb"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(write_mhof_project(tmp_path / "secret-project"))


def count_prediction_images(notebook, **parameters):
    page, _ = run_notebook(notebook, draw_figures=False, **parameters)
    return page.count(PREDICTION_IMAGE)


@run_kernels_in_process()
def test_report_stores_no_untyped_path_and_shows_images(cli, monkeypatch):
    assert cli("report", "mhof", "--data", "data", "--pred", "a", "--out", "out/one", "--hash").status == 0
    for path in Path("out").rglob("*.*"):
        assert b"secret-project" not in path.read_bytes(), path
    page = Path("out/one/report.html").read_text("utf-8")
    assert page.count(PREDICTION_IMAGE) == 3

    monkeypatch.chdir("out/one")  # Jupyter runs a notebook in its own directory
    assert count_prediction_images("report.ipynb") == 3


@run_kernels_in_process(draw_figures=False)
def test_moved_files_are_accepted_and_different_files_rejected(cli):
    cli("score", "mhof", "--data", "data", "--pred", "a", "--save", "a.nc")
    cli("score", "mhof", "--data", "data", "--pred", "b", "--save", "b.nc")
    expected_json = cli("score", "mhof", "--data", "data", "--pred", "a", "--pred", "b", "--json").json
    for name in ("data", "a", "b"):
        shutil.move(name, f"moved-{name}")

    assert cli("score", "a.nc", "b.nc", "--json").json == expected_json
    assert "no pictures" in run_notebook(HUMAN_TEMPLATE, results="a.nc", draw_figures=False)[0]
    moved_options = ["--data", "moved-data", "--pred", "a=moved-a", "--pred", "b=moved-b"]
    assert cli("report", "a.nc", "b.nc", *moved_options, "--out", "out").status == 0
    page = Path("out/report.html").read_text("utf-8")
    assert (page.count(PREDICTION_IMAGE), "b=moved-b" in page) == (6, True)
    assert json.loads(Path("out/scores.json").read_text())["scores"] == expected_json["scores"]
    assert count_prediction_images(HUMAN_TEMPLATE, results="a.nc", data="moved-data", pred="moved-a") == 3
    assert cli("score", "a.nc", "--data", "moved-data", "--pred", "moved-a").status == 0

    for arguments, pattern in [
        (["--data", "moved-data", "--pred", "moved-b"], "moved-b.*changed"),
        (["--data", "moved-data", "--pred", "c=moved-b"], "'c'.*merge"),
        (["--data", "moved-a"], "moved-a.*mhof"),
        (["--fit", "resize"], "--fit"),
    ]:
        result = cli("report", "a.nc", *arguments, "--out", "rejected")
        assert result.status == 2
        assert re.search(pattern, result.err), result.err
        assert not Path("rejected").exists()


def test_merged_report_does_not_overwrite_input(cli):
    Path("out").mkdir()
    cli("score", "mhof", "--data", "data", "--pred", "a", "--save", "out/results.nc")
    cli("score", "mhof", "--data", "data", "--pred", "b", "--save", "b.nc")
    result = cli("report", "out/results.nc", "b.nc", "--out", "out", "--force")
    assert result.status == 2
    assert "results.nc" in result.err and "input" in result.err


def test_moved_manifest_is_passed_before_results(cli):
    manifest = 'name: tiles\nprotocol: general\nid: "{n:d}/00000"\nfiles: {flow: "test/{n:d}/flow/00000.flo"}\n'
    Path("tiles.yml").write_text(manifest)
    cli("score", "tiles.yml", "--data", "data", "--pred", "a", "--save", "a.nc")
    Path("tiles.yml").rename("moved.yml")
    assert "tiles.yml" in cli("score", "a.nc", "--data", "data").err
    assert cli("score", "moved.yml", "a.nc", "--data", "data").status == 0


def test_stored_paths_have_forward_slashes_on_windows(monkeypatch):
    """Linux allows a backslash in a name, so it can simulate Windows' separator."""
    monkeypatch.setattr("flowkit.io.files.SEPARATOR", "\\")
    shutil.move("data", r"sets\mhof")
    shutil.move("a", r"runs\a")
    shutil.move("b", r"runs\b")
    results = fk.evaluate("mhof", r"sets\mhof", {"m": r"runs\a"}, ensemble={"m": [r"runs\b"]}, hash=True)
    assert (results.method_data.item(), results.method_path.item()) == ("sets/mhof", "runs/a")
    assert "runs/b" in results.method_options.item()
    names = [line.split()[-1] for line in results.sha256.values[0, 0].splitlines()]
    assert ("test/0/flow/00000.flo" in names, "0/00000.flo" in names) == (True, True)
    assert "\\" not in "".join(map(str, [*results.attrs.values(), *names]))
