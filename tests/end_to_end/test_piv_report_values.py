"""Every table and figure of the PIV template, compared with numpy oracles.

Each ground truth is a drift plus two shear waves, so its vorticity and its spectrum have closed forms.
"""

import itertools
import re
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import trapezoid
from support import oracles, synthetic
from support.reports import find_line, find_panel, get_tick_texts, run_template

import flowkit as fk

pytestmark = pytest.mark.slow
SIZE = (64, 64)
Y, X = np.indices(SIZE)
WAVENUMBER = 1 / 16
PHASE_X, PHASE_Y = 2 * np.pi * WAVENUMBER * X, 2 * np.pi * WAVENUMBER * Y
LABELS = {"flow_type": ("jet", "wake"), "density": (0.001, 0.01), "speed": (1, 4)}
CONDITIONS = [dict(zip(LABELS, values, strict=True)) for values in itertools.product(*LABELS.values())]
PAIR_IDS = [f"p{index}x" for index in range(len(CONDITIONS))]
METHODS = ("smooth", "locked")
BANDS = {"s0-0.1": (0, 0.1), "s0.1-1": (0.1, 1), "s1-2": (1, 2), "s2-4": (2, 4), "s4-8": (4, 8), "s8+": (8, np.inf)}
METRICS = {"EPE": "epe", "WAUC": "wauc", "NEPE": "nepe", "Relative EPE": "relative_epe", "Zero flow's EPE": "zero_epe"}
METRICS |= {f"{kind.capitalize()} {axis}": f"{kind}_{axis}" for kind in ("bias", "random") for axis in "uv"}
AMPLITUDES = [condition["speed"] * (0.4 + 0.03 * index) for index, condition in enumerate(CONDITIONS)]


def create_waves(amplitude, drift):
    return synthetic.create_flow(drift + amplitude * np.sin(PHASE_Y), 2 * amplitude * np.sin(PHASE_X), SIZE)


@pytest.fixture(scope="module")
def piv(tmp_path_factory):
    root = tmp_path_factory.mktemp("piv")
    drifts = [1.03 * condition["speed"] for condition in CONDITIONS]
    ground_truths = np.array([create_waves(*parameters) for parameters in zip(AMPLITUDES, drifts, strict=True)])
    smooth = np.array(
        [create_waves(0.8 * amplitude, drift + 0.1) for amplitude, drift in zip(AMPLITUDES, drifts, strict=True)]
    )
    flows = {
        "smooth": smooth + np.float32([0, 0.3]),  # without an offset, the check vectors reports a scaled v
        "locked": ground_truths - np.float32(0.12) * np.sin(2 * np.pi * ground_truths),
        "ground truth": ground_truths,
    }
    columns = {name: [condition[name] for condition in CONDITIONS] for name in LABELS}
    synthetic.write_custom(root, dict(zip(PAIR_IDS, ground_truths, strict=True)), **columns)
    directories = {
        method: synthetic.write_predictions(root / method, dict(zip(PAIR_IDS, flows[method], strict=True)))
        for method in METHODS
    }
    report = run_template("piv", root, data=root, pred=directories, save_figures=False)
    return SimpleNamespace(
        ground_truths=ground_truths, flows=flows, report=report, results=fk.evaluate("piv", root, directories)
    )


def compute_score(piv, method, metric, band=(0, np.inf), average="per-image", **labels):
    speed = oracles.compute_magnitude(piv.ground_truths)
    masks = (speed >= band[0]) & (speed < band[1])
    rows = [index for index, condition in enumerate(CONDITIONS) if labels.items() <= condition.items()]
    pairs = [(piv.flows[method][index], piv.ground_truths[index], masks[index]) for index in rows]
    return oracles.score_pairs(metric, pairs, average) if masks.any() else np.nan


def parse_metric(heading):
    return METRICS[heading.split(" (")[0].removesuffix(" all ↓").rstrip(" ↓↑→0")]


def test_report_exports_only_tested_tables_and_figures(piv):
    groups = ("flow_type", "density", "speed", "flow_type-density-speed", "region")
    tables = {f"{metric}-by-{group}" for metric in ("epe", "nepe") for group in groups}
    assert set(piv.report.tables) == tables | {"headline", "differences", "metrics"}
    figures = {"nepe-grid", "epe-grid", "error-by-displacement", "error-by-density", "peak-locking"}
    assert set(piv.report.figures) == figures | {"intervals", "vorticity", "spectra"}


def test_headline_and_metrics_tables(piv):
    for row in piv.report.tables["headline"]:
        method, *cells, yield_cell = row.values()
        for cell, metric in zip(cells, ("nepe", "epe", "relative_epe"), strict=True):
            assert cell.shows_value(compute_score(piv, method.text, metric))
        assert yield_cell.shows_value(100)
    for row in piv.report.tables["metrics"][:-1]:
        assert all(
            row[method].shows_value(compute_score(piv, method, parse_metric(row["Metric"].text))) for method in METHODS
        )


def test_explain_identifies_pooling_and_factor_100(piv):
    method = next(iter(METHODS))
    explanation = fk.explain(piv.results, compute_score(piv, method, "relative_epe", average="pooled"))
    assert re.search("pooled .*convention", explanation.text)
    best = fk.explain(piv.results, f"{100 * compute_score(piv, method, 'epe'):.3f}").matches.iloc[0]
    assert (best["method"], best["metric"], best["form"]) == (method, "epe", "times 100")


@pytest.mark.parametrize("metric", ["epe", "nepe"])
@pytest.mark.parametrize("names", [["flow_type"], ["density"], ["speed"], list(LABELS)], ids="-".join)
def test_tables_by_label(piv, metric, names):
    rows = piv.report.tables[f"{metric}-by-{'-'.join(names)}"]
    for row, values in zip(rows, itertools.product(*(LABELS[name] for name in names)), strict=True):
        labels = dict(zip(names, values, strict=True))
        assert [cell.text for cell in row.values()][: len(names)] == list(map(str, values))
        assert all(row[method].shows_value(compute_score(piv, method, metric, **labels)) for method in METHODS)


@pytest.mark.parametrize("metric", ["epe", "nepe"])
@pytest.mark.parametrize("method", METHODS)
def test_condition_grid_figure(piv, metric, method):
    figure = piv.report.figures[f"{metric}-grid"]
    ax = find_panel(figure, method)
    expected = [compute_score(piv, method, metric, **condition) for condition in CONDITIONS]
    assert_allclose(ax.images[0].get_array(), np.reshape(expected, (2, 4)), rtol=1e-5)
    assert_allclose([float(text.get_text()) for text in ax.texts], expected, rtol=0.05)
    assert get_tick_texts(ax.get_xticklabels()) == ["1\n0.001", "4", "1\n0.01", "4"]
    assert get_tick_texts(figure.axes[0].get_yticklabels()) == ["jet", "wake"]


@pytest.mark.parametrize("metric", ["epe", "nepe"])
def test_speed_band_tables_are_pooled(piv, metric):
    overall_row, *bands = piv.report.tables[f"{metric}-by-region"]
    assert [row["Region"].text for row in bands] == list(BANDS)
    for method in METHODS:
        assert overall_row[method].shows_value(compute_score(piv, method, metric))
        for row, band in zip(bands, BANDS.values(), strict=True):
            assert row[method].shows_value(compute_score(piv, method, metric, band, "pooled"))
    assert f"Pooled means are given for {metric.upper()} in bands of the true speed" in piv.report.read_markdown(
        f"{metric}-by-region"
    )


def test_error_by_displacement_figure(piv):
    (ax,) = piv.report.figures["error-by-displacement"].axes
    curves = {method: (method, "epe") for method in METHODS} | {"zero flow": ("ground truth", "zero_epe")}
    for label, method_and_metric in curves.items():
        expected = np.array([compute_score(piv, *method_and_metric, band, "pooled") for band in BANDS.values()])
        assert_allclose(find_line(ax, label)[1], expected[np.isfinite(expected)], rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_error_by_density_figure(piv, method):
    (ax,) = piv.report.figures["error-by-density"].axes
    assert get_tick_texts(ax.get_xticklabels()) == ["0.001", "0.01"]
    assert_allclose(
        find_line(ax, method)[1],
        [compute_score(piv, method, "epe", density=density) for density in LABELS["density"]],
        rtol=1e-5,
    )


@pytest.mark.parametrize("method", METHODS)
def test_peak_locking_histogram(piv, method):
    steps = find_panel(piv.report.figures["peak-locking"], method).patches
    for patch, name in zip(steps, (method, "ground truth"), strict=True):
        percentages, edges, _ = patch.get_data()
        fractions = (piv.flows[name].astype(float).ravel() + 0.5) % 1 - 0.5
        assert_allclose(edges[[0, -1]], [-0.5, 0.5])
        assert_allclose(percentages, 100 * np.histogram(fractions, edges)[0] / fractions.size, atol=0.01)


@pytest.mark.parametrize(("name", "gain"), [("ground truth", 1), ("smooth", 0.8)])
def test_vorticity_is_clockwise_positive_with_y_down(piv, name, gain):
    figure = piv.report.figures["vorticity"]
    pair_index = PAIR_IDS.index(figure.get_suptitle().partition(";")[0])
    ax = find_panel(figure, name)
    curl, arrows = ax.collections
    slope = gain * AMPLITUDES[pair_index] * 2 * np.pi * WAVENUMBER
    expected_curl = 2 * slope * np.cos(PHASE_X) - slope * np.cos(PHASE_Y)
    assert_allclose(curl.get_array()[1:-1, 1:-1], expected_curl[1:-1, 1:-1], rtol=0.03, atol=1e-5)
    assert ax.yaxis_inverted() and "clockwise positive" in figure.axes[-1].get_xlabel()
    expected_vectors = piv.flows[name][pair_index][arrows.Y.astype(int), arrows.X.astype(int)]
    assert_allclose(np.column_stack([arrows.U, arrows.V]), expected_vectors, atol=1e-6)


@pytest.mark.parametrize(("name", "gain"), [("ground truth", 1), ("smooth", 0.8)])
def test_spectrum_peak_and_integral_match_waves(piv, name, gain):
    (ax,) = piv.report.figures["spectra"].axes
    amplitude = gain * AMPLITUDES[PAIR_IDS.index(ax.get_title())]
    wavenumbers, density = find_line(ax, name)
    assert wavenumbers[density.argmax()] == WAVENUMBER
    assert trapezoid(density, wavenumbers) == pytest.approx((amplitude**2 + (2 * amplitude) ** 2) / 4, rel=0.01)


@pytest.mark.parametrize("has_static_region", [False, True])
def test_ranking_metric_is_first_bold_and_compared(tmp_path, has_static_region):
    ground_truth = synthetic.create_flow(2.0)
    ground_truth[:, :10] *= not has_static_region
    names = list("abcdefg")
    data = synthetic.write_custom(
        tmp_path / "data", dict.fromkeys(names, ground_truth), [synthetic.create_shifted_frames(2, 0)] * len(names)
    )
    errors = {"good": 0.1, "poor": 0.3}
    directories = {
        name: synthetic.write_predictions(tmp_path / name, dict.fromkeys(names, ground_truth + error))
        for name, error in errors.items()
    }
    report = run_template("piv", tmp_path, data=data, pred=directories, draw_figures=False)

    best_row = report.tables["headline"][0]
    order = ["EPE", "Relative", "NEPE"] if has_static_region else ["NEPE", "EPE", "Relative"]
    assert [heading.split()[0] for heading in best_row][1:4] == order
    assert list(best_row.values())[1].bold
    assert best_row["NEPE ↓ (%)"].bold != has_static_region
    assert f"Paired differences in {order[0]} " in report.read_markdown("differences")
