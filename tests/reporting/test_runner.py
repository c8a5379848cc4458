"""Custom templates, executed in a real kernel."""

import re

import nbformat
import pytest
from support import synthetic
from support.synthetic import create_flow

pytestmark = pytest.mark.slow


def run_edited_template(cli, directory, source):
    """Replace the last cells of a copied template with `source`, and render it over an existing out/report.html."""
    assert cli("notebooks", directory / "custom").status == 0
    template = directory / "custom/reports/flow.ipynb"
    notebook = nbformat.read(template, 4)
    notebook.cells = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    notebook.cells.append(nbformat.v4.new_code_cell(source))
    nbformat.write(notebook, template)
    assert "Kept" in cli("notebooks", directory / "custom").out

    (directory / "out").mkdir()
    (directory / "out/report.html").write_text("previous")
    flow_files = [synthetic.write_array(directory / f"{name}.flo", create_flow(1)) for name in "ab"]
    return cli("report", *flow_files, "--out", directory / "out", "--template", template, "--force")


def test_edited_template_writes_stdout_to_page_and_stderr_to_terminal(tmp_path, cli):
    result = run_edited_template(cli, tmp_path, "import warnings\nwarnings.warn('noisy')\nprint('cell output')")
    assert result.status == 0, result.err
    main_element = re.search("<main.*</main>", (tmp_path / "out/report.html").read_text("utf-8"), re.DOTALL)[0]
    assert re.sub("<[^>]*>", "", main_element).strip() == "cell output"
    assert "UserWarning" not in (tmp_path / "out/report.ipynb").read_text("utf-8")
    assert "UserWarning: noisy" in result.err


@pytest.mark.parametrize(
    ("source", "expected_fragment"), [("1 / 0", "ZeroDivisionError"), ("raise SystemExit(0)", "exit")]
)
def test_failing_template_keeps_previous_output(tmp_path, cli, source, expected_fragment):
    result = run_edited_template(cli, tmp_path, source)
    assert result.status == 2
    assert expected_fragment in result.err
    assert (tmp_path / "out/report.html").read_text() == "previous"
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [".flowkit-lock", "report.html"]
