"""The lifetime and the import path of prestarted notebook kernels."""

import sys
from pathlib import Path

import nbformat
import psutil
import pytest
from support.processes import write_score_inputs

import flowkit as fk

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="inspects Linux processes")]


@pytest.fixture
def disable_kernel_prestart():
    """Override the fixture of tests/conftest.py, so that kernels are prestarted."""


@pytest.fixture(autouse=True)
def dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_score_inputs(tmp_path, 2)


def test_prestarted_kernel_exits_on_invalid_input(cli):
    initial_children = set(psutil.Process().children())
    assert cli("report", "piv", "--data", "data", "--pred", "nonexistent", "--out", "out").status == 2
    assert set(psutil.Process().children()) <= initial_children


def test_kernel_does_not_import_from_working_directory(cli):
    Path("xarray.py").write_text("raise SystemExit('imported xarray.py from the working directory')")
    fk.copy_notebooks("notebooks")
    template = nbformat.read("notebooks/reports/piv.ipynb", 4)
    template.cells = [cell for cell in template.cells if "parameters" in cell.metadata.get("tags", ())]
    template.cells.append(nbformat.v4.new_code_cell("import flowkit as fk\nfk.table(results)"))
    nbformat.write(template, "table.ipynb")
    result = cli("report", "piv", "--data", "data", "--pred", "pred", "--template", "table.ipynb", "--out", "out")
    assert result.status == 0, result.err
    assert "EPE" in Path("out/report.html").read_text()
