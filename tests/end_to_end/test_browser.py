"""Rendered reports in Chromium: print, phone and dark layouts, links and downloads."""

import base64
import io
import re
import shutil
from urllib.parse import unquote, urlparse

import nbformat
import numpy as np
import pypdf
import pytest
from matplotlib import pyplot
from playwright.sync_api import expect, sync_playwright
from support.in_process_kernel import run_kernels_in_process
from support.report_inputs import (
    evaluate_scene_errors,
)

import flowkit as fk

pytestmark = pytest.mark.slow
PAGES = ["index.html", "sintel/report.html", "mhof/report.html", "piv/report.html"]


@pytest.fixture(scope="module")
def page():
    """The only page of all tests, since Chromium starts several processes for each new one."""
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()


def load_file(page, path, width=1100, color_scheme="light"):
    """Load `path` in `page` as a new document, with a viewport of `width` px."""
    page.goto("about:blank")
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media="null", color_scheme=color_scheme)
    page.goto(path.as_uri())


def get_cell_texts(page):
    return page.eval_on_selector_all("table[class^=keys] td", "cells => cells.map(cell => cell.textContent)")


@pytest.mark.parametrize("paper", ["A4", "Letter"])
@pytest.mark.parametrize("name", PAGES)
def test_printed_page_contains_all_table_values(page, rendered_study, name, paper):
    load_file(page, rendered_study / name, width=703)  # the width of A4 without its margins, in px
    pdf = pypdf.PdfReader(io.BytesIO(page.pdf(format=paper)))
    printed_text = re.sub(r"\s", "", "".join(pdf_page.extract_text() for pdf_page in pdf.pages))
    numbers = set(re.findall(r"\d+\.\d+", " ".join(get_cell_texts(page))))
    assert len(numbers) > 20
    assert {number for number in numbers if number not in printed_text} == set()
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 703


@pytest.mark.parametrize("name", PAGES)
def test_phone_layout_has_legible_charts_and_sticky_method_column(page, rendered_study, name):
    load_file(page, rendered_study / name, width=390)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for chart in page.locator("figure img").all():
        box = chart.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= 390
        svg = base64.b64decode(chart.evaluate("img => img.currentSrc").partition(",")[2]).decode()
        points = float(re.search(r'width="([\d.]+)pt"', svg)[1])
        glyph_scales = re.findall(r"scale\(([\d.]+) -\1\)", svg)  # matplotlib defines glyphs at 100 pt
        assert 100 * min(map(float, glyph_scales)) * box["width"] / points >= 9

    table = page.locator(".scroll").first
    assert table.evaluate("box => box.scrollLeft = 1000") and table.evaluate("box => box.scrollLeft") > 0
    method = table.get_by_text("farneback").first.bounding_box()
    assert 0 <= method["x"] < 130


def test_page_follows_color_scheme(page, rendered_study):
    def get_brightness(css_property):
        return np.mean(
            list(map(int, re.findall(r"\d+", page.evaluate(f"getComputedStyle(document.body).{css_property}"))))
        )

    for scheme, dark_property, light_property in [
        ("light", "color", "backgroundColor"),
        ("dark", "backgroundColor", "color"),
    ]:
        load_file(page, rendered_study / PAGES[1], color_scheme=scheme)
        assert get_brightness(dark_property) < 60 < 200 < get_brightness(light_property)
        pixels = pyplot.imread(io.BytesIO(page.locator("figure img").first.screenshot()))[..., :3].mean(axis=-1)
        assert (np.median(pixels) < 0.2) == (scheme == "dark")
        assert np.mean(abs(pixels - np.median(pixels)) > 0.6) > 0.002  # the text and the axes contrast with it
    wheel = page.get_by_alt_text("colour wheel").first.get_attribute("src")
    assert pyplot.imread(io.BytesIO(base64.b64decode(wheel.partition(",")[2])))[0, 0, 3] == 0


@pytest.mark.parametrize("name", PAGES)
def test_links_resolve(page, rendered_study, name):
    load_file(page, rendered_study / name)
    links = page.eval_on_selector_all("a:not([download])", "links => links.map(link => link.href)")
    for link in map(urlparse, links):
        assert (rendered_study / unquote(link.path)).is_file()
        assert not link.fragment or page.locator(f"#{link.fragment}").count() == 1
    assert set(page.locator("h2").all_text_contents()) <= set(page.locator("nav a").all_text_contents())
    assert (rendered_study / ("sintel/report.html" if name == "index.html" else "index.html")).as_uri() in links


def test_link_opens_folded_table(page, rendered_study):
    load_file(page, rendered_study / PAGES[1])
    table = page.locator("details", has=page.locator("[data-table^='Every metric']")).locator("table")
    expect(table).to_be_hidden()
    page.locator("nav").get_by_text("Tables").click()
    page.get_by_role("link", name="Every metric").click()
    expect(table).to_be_in_viewport()


def test_cut_table_says_so_and_keeps_label_columns_in_view(page, rendered_study):
    get_hint = "table => getComputedStyle(table, '::after').content"
    load_file(page, rendered_study / PAGES[1])
    assert page.locator(".scroll table").first.evaluate(get_hint) == "none"
    load_file(page, rendered_study / PAGES[1], width=390)
    box = page.locator(".scroll").first
    page.wait_for_function(f"({get_hint})(document.querySelector('.scroll table')).includes('Scroll')")
    labels = [box.get_by_text(text, exact=True).first for text in ("clean", "farneback")]
    positions = [label.bounding_box()["x"] for label in labels]
    assert box.evaluate("box => (box.scrollLeft = 1000, box.scrollLeft)") > 0
    assert [label.bounding_box()["x"] for label in labels] == pytest.approx(positions, abs=1)


def test_printed_pair_shares_a_page_with_its_colour_key(page, rendered_study):
    load_file(page, rendered_study / PAGES[2])
    for pdf_page in pypdf.PdfReader(io.BytesIO(page.pdf(format="A4"))).pages:
        text = re.sub(r"\s", "", pdf_page.extract_text())
        assert len(re.findall("worstpairs?of", text)) == text.count("attherim")
    assert page.locator(".legend").count() > 1


def test_standalone_page_offers_table_downloads(page, rendered_study, tmp_path):
    load_file(page, tmp_path / shutil.copy(rendered_study / PAGES[1], tmp_path))
    for label, file_name in (("LaTeX", "headline.tex"), ("CSV", "headline.csv")):
        with page.expect_download() as download:
            page.get_by_role("link", name=label).first.click()
        assert download.value.suggested_filename == file_name
        assert download.value.path().read_bytes() == (rendered_study / "sintel/tables" / file_name).read_bytes()


def test_unstyled_output_separates_intervals_and_aligns_images(page, rendered_study, tmp_path):
    outputs = [
        output
        for cell in nbformat.read(rendered_study / "sintel/report.ipynb", 4).cells
        for output in cell.get("outputs", ())
    ]
    unstyled = re.sub(
        r'(?s)<style.*?</style>| style="[^"]*"', "", "".join(output.data["text/html"] for output in outputs)
    )
    (tmp_path / "unstyled.html").write_text(f"<meta charset=utf-8>{unstyled}", "utf-8")
    load_file(page, tmp_path / "unstyled.html")
    assert re.fullmatch(r"[\d.]+\n\[.*\]", page.locator("td:has(small)").first.inner_text())
    assert (
        len({page.get_by_alt_text(name).first.bounding_box()["y"] for name in ("frame 1", "frame 2", "ground truth")})
        == 1
    )
    assert page.get_by_alt_text("colour scale").first.bounding_box()["height"] >= 10


@run_kernels_in_process(draw_figures=False)
def test_fifty_methods_are_rows_without_horizontal_overflow(page, tmp_path, cli):
    results = evaluate_scene_errors(tmp_path, {f"method_{index:02d}": 1 + index / 10 for index in range(50)})
    load_file(page, fk.report(results, tmp_path / "out"))
    assert page.eval_on_selector_all(".scroll", "boxes => boxes.every(box => box.scrollWidth <= box.clientWidth)")
    row = (tmp_path / "out/tables/epe-by-sequence.md").read_text("utf-8").split("| method\\_10 | ")[1]
    assert row.startswith("1.400 | 1.600 | 1.800")
    assert max(map(len, cli("score", tmp_path / "out/results.nc").out.splitlines())) <= 120


def test_nepe_formula_parenthesizes_mean_argument(page, rendered_study):
    # Chromium renders an overline one letter wide, so NEPE would read as e / (mean g + ϵ).
    load_file(page, rendered_study / "piv/report.html")
    formula = page.locator("tr", has_text=fk.metrics.METRICS["nepe"].meaning).locator("math")
    assert formula.text_content() == "mean(e/(g+ϵ))"
    assert not any("overline" in metric.formula for metric in fk.metrics.METRICS.values())
