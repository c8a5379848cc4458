"""Captions of content that was computed from a slice of the page's results."""

import pytest
from support.result_sets import SintelRun, export_markdown

import flowkit as fk


@pytest.fixture
def sintel_run(tmp_path_factory):
    return SintelRun(tmp_path_factory.mktemp("sintel_run"))


@pytest.mark.slow
def test_page_caption_describes_content_instead_of_page_results(sintel_run, tmp_path):
    subset = sintel_run.results.isel(pair=slice(10))
    epe = fk.scores(subset, convention="u2flow").epe.sel(region="occ")
    differences = fk.compare(subset, convention="u2flow", metric="epe", region="all")
    for content in (epe, differences.iloc[:2]):
        text = export_markdown(sintel_run.results, tmp_path, content)
        assert "10 of 1,041 clean pairs, u2flow convention" in text and "Per-image means are given for EPE" in text
    assert "all 3 comparisons" in text

    assert "| base |" in export_markdown(sintel_run.results, tmp_path, epe.sel(estimator="base"))
    for computed in (epe.sel(estimator="base", drop=True) - epe, epe.max("pass")):
        title, _, body = export_markdown(sintel_run.results, tmp_path, computed).partition("\n")
        assert title.startswith("**Computed from EPE") and "**" not in body and "Per-image" not in body
    assert "| clean | ours |" in export_markdown(sintel_run.results, tmp_path, epe.idxmin("estimator"))
