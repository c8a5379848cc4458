"""The images of a report's worst pairs."""

import re
import tracemalloc

import numpy as np
import pytest
from matplotlib import pyplot
from support import synthetic
from support.report_inputs import SCENE_PAIR_IDS, evaluate_scene_errors, write_mhof_project
from support.reports import PREDICTION_IMAGE, capture_html, run_template
from support.synthetic import create_flow

import flowkit as fk
from flowkit.plots import colormaps
from flowkit.plots.pair_panels import RESIDUAL_LIMIT, ColorScales
from flowkit.reporting.image_grid import compute_residual


def test_residual_spans_colour_map_and_is_grey_where_warp_is_black():
    image1 = np.full((1, 3, 3), 100, np.uint8)
    warped = image1.copy()
    warped[0, 1] += RESIDUAL_LIMIT
    warped[0, 2] = 0
    low, high = pyplot.get_cmap(colormaps.ERROR_CMAP)([0.0, 1.0], bytes=True)[:, :3]
    rgb = ColorScales(1, 1).scalars["residual"].colorize(compute_residual(image1, warped))
    np.testing.assert_array_equal(rgb[0], [low, high, colormaps.MISSING_RGB])


@pytest.mark.slow
def test_worst_pair_of_each_method_is_labelled(tmp_path):
    errors = {name: 1 + index + 9 * (np.arange(7) == index) for index, name in enumerate("abcd")}
    page = run_template("flow", tmp_path, results=evaluate_scene_errors(tmp_path, errors), draw_figures=False).page
    labels = re.findall(r"<h3>(.*?)</h3>\s*<p>(.*?)</p>", page)
    assert labels == [
        (SCENE_PAIR_IDS[index], f"This is the worst pair of {name}.") for index, name in enumerate("abcd")
    ]


@pytest.mark.slow
def test_sliced_results_show_images_of_remaining_pairs(tmp_path, monkeypatch):
    monkeypatch.chdir(write_mhof_project(tmp_path))
    results = fk.evaluate("mhof", "data", {"a": "a", "b": "b"}).isel(pair=[2]).assign_coords(estimator=["x", "y"])
    page = run_template("human", tmp_path, results=results, draw_figures=False).page
    assert page.count(PREDICTION_IMAGE) == 2
    assert "<h3>2/00000" in page
    assert "--only sequence=2" in page.replace("</code>", "")


@pytest.mark.slow
def test_images_are_downsampled_before_colorization(tmp_path):
    """The limit of 80 bytes per pixel is 2.7 GB at 8K. Colorizing at full resolution needs twice as much."""
    size = (1080, 3840)
    data = synthetic.write_custom(tmp_path, {"a": create_flow(1, size=size)}, [[np.zeros((*size, 3), np.uint8)] * 2])
    prediction_directory = synthetic.write_predictions(tmp_path / "pred", {"a": create_flow(2, size=size)})
    uncertainties = synthetic.write_predictions(tmp_path / "uncertainty", {"a": np.ones(size, "f4")}, ".npy")
    page = fk.Page(fk.evaluate("custom", data, prediction_directory, uncertainty=uncertainties))
    tracemalloc.start()
    with capture_html() as fragments:
        page.pictures(["a"], "epe", "all")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 'alt="uncertainty"' in "".join(fragments)
    assert peak_bytes < 80 * np.prod(size)
