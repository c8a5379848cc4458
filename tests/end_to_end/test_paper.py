"""The tables and figures that reports and the how-to export for a paper."""

import shutil
from pathlib import Path

import cv2
import nbformat
import pytest
from support import synthetic
from support.latex import compile_latex, needs_latex
from support.report_inputs import SAMPLE_NAMES, get_sample_results
from support.reports import get_pdf_width, run_notebook, run_template

import flowkit as fk
from flowkit.io.files import get_bundled_path

pytestmark = pytest.mark.slow


@needs_latex
def test_exported_tables_and_figures_fit_two_column_layout(rendered_study, tmp_path):
    samples = {name: get_sample_results(name) for name in SAMPLE_NAMES}
    run_template("flow", tmp_path, results=samples["kitti2012"])
    run_template("overview", tmp_path, results=samples)
    roots = (rendered_study, tmp_path)
    tables = [path.read_text("utf-8") for root in roots for path in root.glob("*/tables/*.tex")]
    assert len(tables) > 25 and not any(r"\tiny {[}" in table or "Brackets" in table for table in tables)
    headlines = [fk.table(results).to_latex() for results in samples.values()]
    assert not any("table*" in table for table in headlines)
    with_intervals = [fk.table(results).to_latex(intervals=True) for results in samples.values()]
    assert all(r"\tiny {[}" in table for table in with_intervals[:2])
    assert compile_latex(tmp_path, "".join(tables + headlines + with_intervals)) == []

    figures = [path.read_bytes() for root in roots for path in root.glob("*/figures/*.pdf")]
    assert len(figures) > 15
    assert [get_pdf_width(pdf) for pdf in figures] == pytest.approx([237] * len(figures))
    assert all(b"/Type3" not in pdf and b"/FontFile2" in pdf for pdf in figures)


@needs_latex
def test_how_to_output_compiles(tmp_path):
    run_notebook(get_bundled_path("notebooks") / "how-to/paper.ipynb", out=tmp_path)
    assert "table*" not in (tmp_path / "ablation.tex").read_text("utf-8")
    assert compile_latex(tmp_path) == []
    assert get_pdf_width((tmp_path / "runtime.pdf").read_bytes()) == pytest.approx(237)
    assert cv2.VideoCapture(tmp_path / "supplementary.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 3


def test_how_to_takes_custom_runs_from_its_parameter_cell(tmp_path, capsys):
    pair_ids = synthetic.write_kitti(tmp_path / "data", [synthetic.create_flow(u) for u in (4, 8)])
    runs = {
        name: synthetic.write_predictions(tmp_path / name, dict.fromkeys(pair_ids, synthetic.create_flow(u)))
        for name, u in (("a_1", 5), ("base", 3))
    }
    parameters = {"data": {"kitti2015": tmp_path / "data"}, "runs": {"kitti2015": runs}, "out": tmp_path / "out"}
    _, variables = run_notebook(get_bundled_path("notebooks") / "how-to/paper.ipynb", **parameters)
    assert variables["ablation"].values.values.tolist() == [["a_1", 2], ["base", 3]]
    assert variables["limit"] == pytest.approx(8)
    assert "synthetic" not in (tmp_path / "out/paper.tex").read_text("utf-8")
    assert str(tmp_path / "out") in capsys.readouterr().out


def run_last_how_to_cell(results, **parameters):
    fk.copy_notebooks("notebooks")
    cells = [cell for cell in nbformat.read("notebooks/how-to/paper.ipynb", 4).cells if cell.cell_type == "code"]
    variables = {}
    exec(cells[0].source, variables)
    outputs = {"ablation.tex": fk.table(results).to_latex(), "paper.tex": r"\documentclass{article}"}
    exec(cells[-1].source, variables | parameters | {"fk": fk, "outputs": outputs})


def test_how_to_keeps_existing_manuscript(one_pair_results):
    manuscript = Path("manuscript/paper.tex")
    manuscript.parent.mkdir()
    manuscript.write_text("user text")
    with pytest.raises(fk.InputError, match=r"paper\.tex"):
        run_last_how_to_cell(one_pair_results, out="manuscript")
    assert list(manuscript.parent.iterdir()) == [manuscript]
    assert manuscript.read_text() == "user text"

    run_last_how_to_cell(one_pair_results, out="manuscript", force=True)
    assert "documentclass" in manuscript.read_text("utf-8")


def test_how_to_expands_home_and_replaces_only_unedited_output(one_pair_results):
    run_last_how_to_cell(one_pair_results, out="~/x")
    run_last_how_to_cell(one_pair_results, out="~/x")
    assert not Path("~").exists()
    Path("home/x/ablation.tex").write_text("edited")
    with pytest.raises(fk.InputError, match=r"ablation\.tex"):
        run_last_how_to_cell(one_pair_results, out="~/x")
    assert Path("home/x/ablation.tex").read_text() == "edited"


def test_overview_explains_absent_joint_set_and_starts_with_its_warning(tmp_path):
    results = {name: get_sample_results(name) for name in ("kitti2015", "piv")}
    data, directories = fk.samples.example("kitti2012")
    shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("flow_occ"))
    results["kitti2012"] = fk.evaluate("kitti2012", tmp_path / "data", {"dis": directories["dis"]})
    page = run_template("overview", tmp_path, results=results, save_figures=False).page
    assert "kitti2012 lacks flow_occ" in page
    assert page.index("<b>transfer</b>") < page.index('class="reports"')
