"""The parameter `width` of every chart."""

import io
import itertools

import numpy as np
import pytest
import xarray as xr
from support.reports import get_pdf_width

import flowkit as fk

pytestmark = pytest.mark.slow
LONG_NAME = "raft_large_finetuned_on_sintel_and_kitti_seed_7"


@pytest.fixture(scope="module")
def charts(get_sample):
    """By name, a function that draws the chart at a width. One method has `LONG_NAME`."""
    results = {}
    for benchmark in ("sintel", "mhof", "piv"):
        data, predictions = get_sample(benchmark)
        renamed = {LONG_NAME if name == "dis" else name: path for name, path in predictions.items()}
        results[benchmark] = fk.evaluate(benchmark, data, renamed)
    sintel, mhof, piv = results.values()
    files = fk.ScoredFiles(piv)
    flows = {method: files.prediction(piv.pair.item(0), method) for method in files.methods}
    curve = xr.DataArray(np.eye(2), {"estimator": [LONG_NAME, "b"], "value": [1, 2]})
    arguments = {
        "intervals": [sintel],
        "error_by_motion": [mhof],
        "sparsification": [sintel],
        "sparsification_panels": [fk.joint_uncertainty({"sintel": sintel})],
        "reliability": [sintel],
        "body_parts": [mhof],
        "body_against_image": [mhof],
        "label_grid": [piv],
        "error_by_density": [piv],
        "peak_locking": [None, {name: fk.piv.fraction_histogram([flow]) for name, flow in flows.items()}],
        "vorticity": [None, flows, "mixing/0.01/4/000"],
        "spectra": [None, {name: fk.piv.energy_spectrum(flow) for name, flow in flows.items()}],
        "sweep": [{"bias (px)": curve, "random error (px)": curve}, "diameter (px)"],
        "panels": [flows],
    }

    def draw(name, width):
        chart = getattr(fk.plots, name)(*arguments[name], width=width)
        return chart[0].figure if name == "panels" else chart

    return draw


@pytest.mark.parametrize(
    "name",
    [
        "intervals",
        "error_by_motion",
        "sparsification",
        "sparsification_panels",
        "reliability",
        "body_parts",
        "body_against_image",
        "label_grid",
        "error_by_density",
        "peak_locking",
        "vorticity",
        "spectra",
        "sweep",
        "panels",
    ],
)
def test_chart_fits_column_without_overlaps(charts, name):
    figure = charts(name, "column")
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf")
    assert get_pdf_width(pdf.getvalue()) == pytest.approx(237)

    boxes = [artist.get_tightbbox().padded(-1) for artist in (*figure.axes, *figure.legends, *figure.texts)]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.get_points())
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    assert all(legend.get_tightbbox().y1 < ax.bbox.y0 for legend in figure.legends for ax in figure.axes)


@pytest.mark.parametrize(("width", "points", "column_count"), [("column", 237, 1), ("page", 496, 2), (10, 722.7, 2)])
def test_panels_are_stacked_only_if_narrow(charts, width, points, column_count):
    figure = charts("sparsification", width)
    assert 72.27 * figure.get_figwidth() == pytest.approx(points)
    assert len({ax.get_position().x0 for ax in figure.axes}) == column_count


@pytest.mark.parametrize("width", ["half", 0, -1, float("nan"), (3, 2)])
def test_invalid_width_is_refused(charts, width):
    with pytest.raises(fk.InputError, match="width="):
        charts("sweep", width)
