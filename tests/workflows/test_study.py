"""Reading and running a study file."""

import csv
import json
import re
import shutil

import pytest
from support.in_process_kernel import run_kernels_in_process
from support.reports import HtmlDocument

import flowkit as fk
from flowkit.io.files import get_bundled_path
from flowkit.reporting.table import FORMATS
from flowkit.workflows.study_file import read_study

TORCH_MODEL = """
import torch
import flowkit as fk

class Network(torch.nn.Conv2d):
    def forward(self, image1, image2):
        return super().forward(torch.cat([image1, image2], dim=1))

def build():
    return fk.wrap_torch_model(Network(6, 2, 1), input_range=(0, 1), device="cpu")
"""


@pytest.fixture
def study(tmp_path):
    """The path of a study file that refers to two KITTI samples by relative paths."""
    (tmp_path / "paper").mkdir()
    for name in ("kitti2012", "kitti2015"):
        (tmp_path / name).symlink_to(fk.samples.example(name).data.parent)
    return shutil.copy(get_bundled_path("tests") / "stored/format1-study.yml", tmp_path / "paper/study.yml")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_read_study_detects_encoding(study, encoding):
    study.write_text(study.read_text().replace("<small>", "Düse"), encoding)
    assert read_study(study).title == "A Düse study"


@pytest.mark.slow
@run_kernels_in_process(draw_figures=False)
def test_run_renders_overview_and_reproduces_scores(study, tmp_path, cli):
    output_directory = tmp_path / "out"
    study.write_text(study.read_text() + "\ntable: {groups: {Classical: [farneback]}}\n")
    assert cli("run", study, "--out", output_directory, "--hash").status == 0
    assert "| Classical | farneback |" in (output_directory / "tables/benchmarks.md").read_text("utf-8")
    page, first_scores = (
        HtmlDocument(output_directory / "index.html"),
        (output_directory / "k15/scores.csv").read_bytes(),
    )
    assert [link for link in page.links if link.endswith(".html")] == ["k15/report.html", "kitti2012/report.html"]
    assert all(fragment in page.text for fragment in ("A <small> study", "Trained on these pairs", "k15 (testing)"))
    rows = {
        row["Method"]: row
        for row in csv.DictReader((output_directory / "tables/joint-uncertainty.csv").open(encoding="utf-8"))
    }
    ause_by_benchmark = [
        fk.load_results(output_directory / name / "results.nc")["ause"].sel(estimator="farneback")
        for name in ("k15", "kitti2012")
    ]
    assert float(rows["farneback"]["kitti2012+kitti2015 (training) AUSE ↓"]) == pytest.approx(
        sum(values.sum().item() for values in ause_by_benchmark) / sum(values.size for values in ause_by_benchmark)
    )
    assert re.search("kitti2012: 4 of 194 pairs.*kitti2015: 10 of 200 pairs", rows["farneback"]["notes"])
    assert "| quoted | – | – | – | – | – | 1.5§ |" in (output_directory / "tables/benchmarks.md").read_text("utf-8")
    assert re.search(
        "results.nc.*input|input.*results.nc",
        cli("run", study, "--out", output_directory, "--verify", output_directory, "--force").err,
    )
    result = cli(
        "run",
        study,
        "--out",
        output_directory,
        "--verify",
        shutil.copytree(output_directory, tmp_path / "previous"),
        "--workers",
        1,
    )
    assert (result.status, "Verified" in result.err, (output_directory / "k15/scores.csv").read_bytes()) == (
        0,
        True,
        first_scores,
    )
    assert json.loads((output_directory / "k15/scores.json").read_text())["differences"][0]["low"] is not None


@pytest.mark.slow
@pytest.mark.parametrize(
    "published",
    [
        "published.csv",
        "[{<<: &row {benchmark: k15, split: test, metric: fl, source: invented}, method: A, value: 5.10, cite: a20}]",
    ],
)
def test_run_without_reports_prints_and_writes_main_table(study, tmp_path, cli, published):
    pytest.importorskip("torch")
    rows = "Method,benchmark,split,metric,value,source,cite,region\nA,kitti2015,testing,fl,5.10,invented,a20,\n"
    study.with_name("published.csv").write_text(rows)
    study.with_name("model.py").write_text(TORCH_MODEL)
    study.write_text(
        "benchmarks: {k15: {benchmark: kitti2015, data: ../kitti2015/data, only: {frame: [0, 1]}}}\n"
        "methods: {dis: {predictions: {k15: ../kitti2015/dis}}, net: {model: {entry_point: 'model.py:build'}}}\n"
        f"published: {published}\n"
        "table: {columns: [k15/fl, k15/runtime, parameters, {Memory: {A: 1.50}}], digits: 1, label: 'tab:main'}\n"
    )
    result = cli("run", study, "--out", tmp_path / "out", "--no-reports")
    assert re.search(r"A +– +5\.10§ +– +– +1\.50", result.out), result.out + result.err
    assert {path.name for path in (tmp_path / "out/tables").iterdir()} == {f"benchmarks.{end}" for end in FORMATS}
    latex = (tmp_path / "out/tables/benchmarks.tex").read_text("utf-8")
    assert all(fragment in latex for fragment in (r"A~\cite{a20}", "5.10", r"\label{tab:main}"))
    *_, net = csv.DictReader((tmp_path / "out/tables/benchmarks.csv").read_text("utf-8").splitlines())
    runtime = fk.load_results(tmp_path / "out/k15/results.nc")["runtime"].sel(estimator="net").mean().item()
    assert float(net["k15 (training) Runtime (ms)"]) == pytest.approx(runtime, rel=5e-3)
    assert float(net["Params (M)"]) == pytest.approx((6 * 2 + 2) / 1e6)


def test_invalid_published_csv_names_file_and_line(study):
    study.with_name("published.csv").write_text("method,benchmark,split,metric,value,source\nA,k15,test,fl,n/a,x\n")
    study.write_text(study.read_text().partition("published:")[0] + "published: published.csv")
    with pytest.raises(fk.InputError, match=r"published\.csv, line 2: value is 'n/a'"):
        read_study(study)


@pytest.mark.parametrize(
    ("old", "new", "pattern"),
    [
        ("title:", "titel:", "'titel'.*'title'"),
        ("trained_on:", "trained-on:", "method dis: .*'trained-on'.*'trained_on'"),
        ("{data: ../kitti2012", "{date: ../kitti2012", "'date'.*'data'"),
        ("trained_on: [k15]", "trained_on: [kiti2012]", "method dis on k15: .*kiti2012.*'kitti2012'"),
        ("fit: resize", "fit: resise", "resise.*'resize'"),
        ("      k15: ../kitti2015/dis", "      k51: ../kitti2015/dis", "benchmark 'k51'"),
        ("  farneback:", "  dis:", "line .*duplicate key"),
        ("  k15: {benchmark", "  ../k15: {benchmark", r"benchmark \.\./k15: .*(folder|directory)"),
        (", source: an invented example", "", "source"),
        ("format: 1", "table: {digit: 2}", "table: .*'digit'.*'digits'"),
        ("format: 1", "table: {columns: [k15/epee]}", "table: .*'epee'"),
        ("format: 1", "format: 2", "format 2.*[Uu]pgrade"),
        ("../kitti2012/dis", "../nowhere", "kitti2012: .*nowhere"),
        ("methods:", "methods: [", "line"),
    ],
)
def test_invalid_study_is_rejected_without_output(study, tmp_path, cli, old, new, pattern):
    assert old in study.read_text()
    study.write_text(study.read_text().replace(old, new))
    result = cli("run", study, "--out", tmp_path / "out")
    assert (result.status, (tmp_path / "out").exists()) == (2, False)
    assert re.search(pattern, result.err), result.err
