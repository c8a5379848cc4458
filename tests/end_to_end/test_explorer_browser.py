"""The explorer in JupyterLab, under mouse and keyboard events from Chromium. All tests share a server and a kernel."""

import re
import shutil

import nbformat
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from support import synthetic
from support.jupyterlab import evaluate_in_kernel, open_notebook, start_jupyterlab
from support.processes import TIMEOUT_SECONDS, wait_until
from support.vector_grids import format_rows

import flowkit as fk

pytestmark = pytest.mark.slow
expect.set_options(timeout=1000 * TIMEOUT_SECONDS)

SIZE = (48, 64)
ROWS, COLUMNS = np.indices(SIZE)
GROUND_TRUTH = synthetic.create_flow(COLUMNS / 4 - 5, ROWS / 2, SIZE)
"""It is linear, so its value at a window's centre does not depend on the interpolation."""
WINDOW_ROWS, WINDOW_COLUMNS = np.arange(7.5, 41, 8), np.arange(7.5, 57, 8)
WINDOW_FLOW = synthetic.create_random_flow(0, size=(len(WINDOW_ROWS), len(WINDOW_COLUMNS)))
DENSE_FLOWS = {pair: GROUND_TRUTH + synthetic.create_random_flow(1, scale, SIZE) for scale, pair in enumerate("cba", 1)}
SOURCE = """import flowkit as fk

explorer = fk.explore("results.nc", baseline="windows")
explorer.region.value = "all"
explorer"""
PADDING = "text\n\n" * 25


def write_project(directory):
    """Write results.nc, with the methods dense and windows, and a notebook that can scroll past its explorer."""
    frames = [synthetic.create_shifted_frames(1, 0, size=SIZE)] * len(DENSE_FLOWS)
    data = synthetic.write_custom(directory / "data", dict.fromkeys(DENSE_FLOWS, GROUND_TRUTH), frames)
    predictions = {"dense": directory / "dense", "windows": directory / "windows"}
    predictions["windows"].mkdir()
    x, y = np.meshgrid(WINDOW_COLUMNS + 0.5, WINDOW_ROWS + 0.5)  # an export's origin is the corner of the image
    export = "x [px] y [px] u [px] v [px]\n" + format_rows(x, y, WINDOW_FLOW[..., 0], WINDOW_FLOW[..., 1])
    for pair, flow in DENSE_FLOWS.items():
        synthetic.write_array(directory / f"dense/{pair}.flo", flow)
        synthetic.write_array(directory / f"uncertainty/{pair}.npy", np.abs(flow[..., 0]) + 1)
        (directory / f"windows/{pair}.txt").write_text(export)
    uncertainty = {"dense": directory / "uncertainty"}
    results = fk.evaluate("custom", data, predictions, uncertainty=uncertainty, y_axis={"windows": "down"})
    fk.save_results(results, directory / "results.nc")
    cells = [nbformat.v4.new_markdown_cell(PADDING) for _ in range(2)]
    cells.insert(1, nbformat.v4.new_code_cell(SOURCE))
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), directory / "explore.ipynb")


@pytest.fixture(scope="module")
def notebook_page(tmp_path_factory):
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    directory = tmp_path_factory.mktemp("jupyterlab")
    write_project(directory)
    with start_jupyterlab(directory) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = open_notebook(browser, url.format("explore.ipynb"))
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        expect(get_canvas(page)).to_have_attribute("width", "800")
        expect(page.locator(".jupyter-matplotlib-button").first).to_be_visible()
        yield page


@pytest.fixture
def page(notebook_page):
    """The page, with the explorer zoomed out on its first pair, at the top of the notebook's viewport."""
    notebook_page.mouse.move(0, 0)
    evaluate_in_kernel(notebook_page, "0", "explorer.baseline.value = 'windows'; explorer.rank.value = 1")
    if get_view_limits(notebook_page)[0, 0] != -0.5:
        notebook_page.locator(".fk-explorer").get_by_title("Reset original view").click()
        wait_until(lambda: get_view_limits(notebook_page)[0, 0] == -0.5)
    scroll_explorer(notebook_page, 0)
    return notebook_page


def get_canvas(page):
    return page.locator(".fk-explorer canvas").last


def scroll_explorer(page, offset):
    """Scroll until the explorer's top edge is `offset` px below that of the notebook's viewport."""
    script = """(explorer, offset) => {
        const viewport = explorer.closest(".jp-WindowedPanel-outer");
        const excess = explorer.getBoundingClientRect().top - viewport.getBoundingClientRect().top - offset;
        viewport.scrollTop += excess;
        return Math.abs(excess) < 1;
    }"""
    wait_until(lambda: page.locator(".fk-explorer").evaluate(script, offset))


def to_page_position(page, panel, x, y):
    """Return the page coordinates of the image position (`x`, `y`) in `panel`."""
    expression = f"ax.transData.transform(({x}, {y})).tolist()"
    left, bottom = evaluate_in_kernel(page, expression, f"ax = explorer.viewer.axes[{panel!r}]; ax.apply_aspect()")
    box = get_canvas(page).bounding_box()
    return box["x"] + left, box["y"] + box["height"] - bottom


def get_view_limits(page):
    """Return the left, right, bottom and top limit of each panel."""
    return np.array(evaluate_in_kernel(page, "[list(map(float, ax.axis())) for ax in explorer.viewer.axes.values()]"))


def read_probe(page, panel, x, y):
    """Point at the pixel (`x`, `y`) of `panel`, and return the numbers in each of the probe's lines."""
    page.mouse.move(*to_page_position(page, panel, x, y))
    probe = page.locator(".fk-probe")
    expect(probe).to_contain_text(f"dense at x = {x}, y = {y}:")
    lines = probe.inner_text().strip().replace("−", "-").splitlines()
    return [list(map(float, re.findall(r"-?\d+(?:\.\d+)?", line))) for line in lines]


def test_explorer_with_baseline_fits_window(page):
    assert len(get_view_limits(page)) == 8
    explorer = page.locator(".fk-explorer")
    expect(explorer).to_be_in_viewport(ratio=0.99)
    overflow = "widgets => widgets.map(box => box.scrollWidth - box.clientWidth)"
    assert max(page.locator(".fk-explorer, .fk-explorer > *").evaluate_all(overflow)) == 0
    expect(get_canvas(page)).to_be_in_viewport(ratio=0.99)
    toolbar = page.locator(".jupyter-matplotlib-toolbar").bounding_box()
    assert toolbar["x"] + toolbar["width"] <= get_canvas(page).bounding_box()["x"] + 2


@pytest.mark.parametrize(("offset", "panel"), [(-250, "method error"), (300, "frame")])
def test_drag_zooms_to_box_without_scrolling(page, offset, panel):
    """At these offsets the canvas is partly out of view, where focusing it would scroll."""
    page.evaluate("document.activeElement.blur()")
    scroll_explorer(page, offset)
    canvas_box = get_canvas(page).bounding_box()
    start, end = to_page_position(page, panel, 10, 12), to_page_position(page, panel, 42, 30)
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()
    wait_until(lambda: get_view_limits(page)[0, 0] != -0.5)
    assert get_canvas(page).bounding_box() == canvas_box
    np.testing.assert_allclose(get_view_limits(page), [[10, 42, 30, 12]] * 8, atol=0.6)


@pytest.mark.parametrize(("panel", "x", "y"), [("method flow", 21, 13), ("baseline error", 49, 38)])
def test_probe_equals_files_for_dense_flow_and_window_vectors(page, panel, x, y):
    dense, window = read_probe(page, panel, x, y)
    vector, ground_truth = DENSE_FLOWS["a"][y, x], GROUND_TRUTH[y, x]
    assert dense == pytest.approx([x, y, *vector, *ground_truth, np.linalg.norm(vector - ground_truth)], abs=0.0051)

    row, column = np.abs(WINDOW_ROWS - y).argmin(), np.abs(WINDOW_COLUMNS - x).argmin()
    centre = WINDOW_COLUMNS[column], WINDOW_ROWS[row]
    vector, ground_truth = WINDOW_FLOW[row, column], [centre[0] / 4 - 5, centre[1] / 2]
    expected = [*centre, *vector, *ground_truth, np.linalg.norm(vector - ground_truth)]
    assert window == pytest.approx(expected, abs=0.0051)


def test_probe_omits_window_method_outside_its_grid(page):
    assert len(read_probe(page, "frame", 2, 4)) == 1


def test_arrow_keys_step_pair_and_frame(page):
    page.mouse.click(*to_page_position(page, "frame", 21, 13))
    canvas_box = get_canvas(page).bounding_box()
    for key, pair in [("ArrowRight", "b"), ("ArrowLeft", "a")]:
        page.keyboard.press(key)
        expect(page.locator(".fk-explorer .fk b").first).to_have_text(pair)
    expect(page.locator(".fk-probe")).not_to_contain_text("x = ")
    for key, frame in [("ArrowDown", "frame 2, warped"), ("ArrowUp", "frame 1")]:
        page.keyboard.press(key)
        expect(page.locator(".widget-toggle-button.mod-active")).to_have_text(frame)
    assert get_canvas(page).bounding_box() == canvas_box


def test_baseline_menu_shows_none(page):
    menu = page.locator(".fk-explorer").get_by_label("Baseline")
    menu.select_option("none")
    expect(page.locator(".fk-explorer .notes")).not_to_contain_text("against")
    expect(menu).to_have_value("none")
