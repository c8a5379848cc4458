"""Each template runs as it is shipped, on a synthetic sample."""

import pytest
from support.reports import run_notebook

from flowkit.io.files import get_bundled_path

TEMPLATES = sorted((get_bundled_path("notebooks") / "reports").glob("*.ipynb"))
PAGE_TEMPLATES = [path for path in TEMPLATES if path.stem != "piv-statistics"]


@pytest.mark.slow
@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)
def test_template_runs_without_parameters(template, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, _ = run_notebook(template, save_figures=False)
    assert "synthetic" in (page if template in PAGE_TEMPLATES else template.read_text("utf-8")).lower()
    assert not list(tmp_path.iterdir())
