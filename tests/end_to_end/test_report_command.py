"""The page and the files that `flowkit report` and `fk.report` write."""

import csv
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import synthetic
from support.in_process_kernel import run_kernels_in_process
from support.report_inputs import SPECIAL_NAMES, evaluate_scene_errors, evaluate_special_names
from support.reports import HtmlDocument, run_notebook
from support.synthetic import create_flow

import flowkit as fk
from flowkit.results.metadata import get_metadata

pytestmark = pytest.mark.slow


@run_kernels_in_process()
def test_special_characters_are_escaped_in_all_outputs(tmp_path):
    output_directory = tmp_path / "é {out}"
    page = HtmlDocument(fk.report(evaluate_special_names(tmp_path), output_directory))
    assert all(name in page.text for name in [*SPECIAL_NAMES, "<u>broken", "<i>"])
    assert not {"u", "s", "script", "link"} & set(page.tags)
    assert "<b>x</b>" not in (output_directory / "report.html").read_text("utf-8")
    for path in [output_directory / "scores.csv", *output_directory.glob("tables/*.csv")]:
        cells = {cell for row in csv.reader(io.StringIO(path.read_text("utf-8"))) for cell in row}
        assert not any(cell.startswith("=1+1") for cell in cells)
        assert any(cell.startswith("'=1+1") for cell in cells)
    assert "&lt;b&gt;x&lt;/b&gt;" in (output_directory / "tables/headline.md").read_text("utf-8")


def test_report_is_complete_and_rerenders_without_predictions(tmp_path, cli):
    data, predictions = fk.samples.example("kitti2015")
    prediction_directory = shutil.copytree(predictions["dis"], tmp_path / "dis")
    output_directory = tmp_path / "out"
    temporary_directory = tmp_path / ("t" * 93)  # too long for the path of the kernel's Unix socket
    temporary_directory.mkdir()
    command = [
        sys.executable,
        "-m",
        "flowkit",
        "report",
        "kitti2015",
        "--data",
        data,
        "--pred",
        prediction_directory,
        "--out",
        output_directory,
    ]
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")

    page = HtmlDocument(output_directory / "report.html")
    sections = [
        "Synthetic sample",
        "10 of 200",
        "Headline",
        "Verdicts",
        "Uncertainty",
        "worst pairs",
        "Definitions",
        "Provenance",
    ]
    assert sorted(sections, key=page.text.index) == sections
    assert "math" in page.tags
    assert "import flowkit" not in page.text
    assert len(page.links) > 15
    assert all(link.startswith(("data:", "#")) or (output_directory / link).exists() for link in page.links)
    assert {path.name for path in output_directory.iterdir()} >= {
        "report.html",
        "report.ipynb",
        "results.nc",
        "scores.csv",
    }
    assert (output_directory / "figures/sparsification.pdf").read_bytes().startswith(b"%PDF")
    fl = next(row for row in csv.DictReader((output_directory / "scores.csv").open()) if row["metric"] == "fl")
    assert f"{float(fl['value']):.2f}" in page.text

    shutil.rmtree(prediction_directory)
    with run_kernels_in_process(draw_figures=False):
        assert (
            cli("report", output_directory / "results.nc", "--convention", "pooled", "--out", output_directory).status
            == 0
        )
    rerendered_text = HtmlDocument(output_directory / "report.html").text
    assert "pooled convention" in rerendered_text
    assert "no pictures" in rerendered_text


@run_kernels_in_process()
def test_scorer_results_without_body_masks_render(tmp_path):
    scorer = fk.Scorer("mhof")
    scorer.update(create_flow(0), create_flow(0))
    assert "whole-image EPE" in HtmlDocument(fk.report(scorer.results(), tmp_path / "loop")).text


@run_kernels_in_process()
def test_results_without_ground_truth_show_residual(tmp_path):
    for index, frame in enumerate(synthetic.create_shifted_frames(2, 0)):
        synthetic.write_array(tmp_path / f"test/0/composition/{index:05d}.png", frame)
    methods = {
        name: synthetic.write_predictions(tmp_path / name, {"0/00000": create_flow(u)})
        for name, u in (("a", 2), ("b", 1))
    }
    assert (
        "residual"
        in HtmlDocument(fk.report(fk.evaluate("mhof", tmp_path, methods, metrics="mci"), tmp_path / "mci")).text
    )


@run_kernels_in_process(draw_figures=False)
def test_in_place_report_reruns_with_variants_and_baseline(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()
    fk.save_results(evaluate_scene_errors(tmp_path, {"a": 1, "b": 1.5, "c": 2}), "out/results.nc")
    stored = Path("out/results.nc").read_bytes()
    options = ["--variant", "a=ours", "--variant", "b=ours", "--baseline", "c"]
    result = cli("report", "out/results.nc", *options, "--out", "out")
    assert result.status == 0, result.err
    assert Path("out/results.nc").read_bytes() == stored
    headline = Path("out/tables/headline.md").read_text("utf-8")
    assert "| ours" in headline

    page = Path("out/report.html").read_text("utf-8")
    assert "Were these pairs seen in training?" in page and "From sums to scores" not in page
    assert "From sums to scores" in Path("out/report.ipynb").read_text("utf-8")

    monkeypatch.chdir("out")
    _, variables = run_notebook("report.ipynb", draw_figures=False)
    assert get_metadata(variables["page"].results).baseline == "c"
    assert Path("tables/headline.md").read_text("utf-8") == headline
