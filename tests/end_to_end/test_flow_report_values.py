"""Every table and figure of the flow and overview templates, compared with numpy oracles."""

import itertools
import re
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import oracles, synthetic
from support.reports import find_line, find_panel, get_tick_texts, parse_numbers, run_template
from support.synthetic import SIZE, create_random_flow

import flowkit as fk

pytestmark = pytest.mark.slow
SCENES = [f"scene_{letter}" for letter in "abcdefghijkl"]
PAIR_IDS = [f"{scene}/frame_{frame:04d}" for index, scene in enumerate(SCENES) for frame in range(1, 2 + index % 3)]
PASSES = ("clean", "final")
NOISE = {"medium": 1.55, "good": 1.5, "poor": 3.0}
METHODS_WITH_UNCERTAINTY = ("medium", "good")
LABELS = {"EPE": "epe", "Fl": "fl", "WAUC": "wauc", "AUSE": "ause", "Spearman": "spearman"}
LABELS |= {f"Out-{k}": f"out{k}" for k in range(1, 6)}


@pytest.fixture(scope="module")
def sintel(tmp_path_factory):
    root = tmp_path_factory.mktemp("sintel")
    rng = np.random.default_rng(0)
    ground_truths = np.array([create_random_flow(index, 4 + 3 * (index % 7)) for index in range(len(PAIR_IDS))])
    occluded = rng.random((len(PAIR_IDS), *SIZE)) < rng.uniform(0.05, 0.5, (len(PAIR_IDS), 1, 1))
    occluded[3] = False
    synthetic.write_sintel(
        root, dict(zip(PAIR_IDS, ground_truths, strict=True)), dict(zip(PAIR_IDS, occluded, strict=True))
    )
    difficulty = rng.uniform(0.6, 1.4, (len(PAIR_IDS), 1, 1)) * (1 + occluded)
    flows, uncertainties = {}, {}
    for method, noise in NOISE.items():
        for pass_name in PASSES:
            std = noise * difficulty * rng.uniform(0.8, 1.2, (len(PAIR_IDS), 1, 1))
            flows[method, pass_name] = (ground_truths + rng.normal(0, std[..., None], ground_truths.shape)).astype("f4")
            uncertainties[method, pass_name] = oracles.compute_endpoint_error(
                flows[method, pass_name], ground_truths
            ) + rng.normal(0, 2, occluded.shape)
            synthetic.write_predictions(
                root / method / pass_name, dict(zip(PAIR_IDS, flows[method, pass_name], strict=True))
            )
            synthetic.write_predictions(
                root / f"{method}-uncertainty" / pass_name,
                dict(zip(PAIR_IDS, uncertainties[method, pass_name], strict=True)),
                ".npy",
            )
    results = fk.evaluate(
        "sintel",
        root,
        {method: root / method for method in NOISE},
        uncertainty={method: root / f"{method}-uncertainty" for method in METHODS_WITH_UNCERTAINTY},
    )
    fk.save_results(results, root / "results.nc")
    speed = oracles.compute_magnitude(ground_truths)
    regions = {"all": speed >= 0, "noc": ~occluded, "occ": occluded}
    regions |= {"s0-10": speed < 10, "s10-40": (speed >= 10) & (speed < 40), "s40+": speed >= 40}
    report = run_template("flow", root, results=root / "results.nc", save_figures=False)
    return SimpleNamespace(
        root=root, ground_truths=ground_truths, flows=flows, uncertainties=uncertainties, regions=regions, report=report
    )


def iter_errors_and_uncertainties(sintel, method, pass_name):
    errors = oracles.compute_endpoint_error(sintel.flows[method, pass_name], sintel.ground_truths)
    return zip(
        errors.reshape(len(PAIR_IDS), -1),
        sintel.uncertainties[method, pass_name].reshape(len(PAIR_IDS), -1),
        strict=True,
    )


def compute_score(
    sintel, method, pass_name, metric="epe", region="all", scene="", average="pooled", empty_is_zero=False
):
    if metric in ("ause", "spearman"):
        pair_scores = [
            getattr(oracles, metric)(*pair) for pair in iter_errors_and_uncertainties(sintel, method, pass_name)
        ]
        return np.mean(pair_scores) if method in METHODS_WITH_UNCERTAINTY else np.nan
    rows = [index for index, pair in enumerate(PAIR_IDS) if pair.startswith(scene)]
    pairs = [
        (sintel.flows[method, pass_name][index], sintel.ground_truths[index], sintel.regions[region][index])
        for index in rows
    ]
    return oracles.score_pairs(metric, pairs, average, empty_is_zero)


def compute_scene_totals(sintel, method, pass_name):
    """Return the error sum and the pixel count of each scene."""
    pixels = np.array([np.prod(SIZE) * sum(pair.startswith(scene) for pair in PAIR_IDS) for scene in SCENES])
    return pixels * [compute_score(sintel, method, pass_name, scene=scene) for scene in SCENES], pixels


def parse_heading(heading):
    """Return the metric and the region of a column heading."""
    name = re.sub("[↓↑]", "", heading).partition("(")[0].replace("Fl-", "Fl ")
    label, region, *_ = [*name.split(), "all"]
    return LABELS[label], region


def assert_interval(actual, expected):
    assert_allclose(actual, expected, atol=0.06 * np.ptp(expected))


def test_report_exports_only_tested_tables_and_figures(sintel):
    tables = {"headline", "differences", "epe-by-region", "epe-by-scene", "metrics"}
    assert (set(sintel.report.tables), set(sintel.report.figures)) == (tables, {"intervals", "sparsification"})


def test_headline_table(sintel):
    rows = sintel.report.tables["headline"]
    assert [(row["Pass"].text, row["Method"].text) for row in rows] == list(itertools.product(PASSES, NOISE))
    headings = list(rows[0])[2:]
    assert [parse_heading(heading) for heading in headings[:4]] == [
        ("epe", "all"),
        ("epe", "noc"),
        ("epe", "occ"),
        ("fl", "all"),
    ]
    scores_by_column = {
        (pass_name, heading): {
            method: compute_score(sintel, method, pass_name, *parse_heading(heading)) for method in NOISE
        }
        for pass_name, heading in itertools.product(PASSES, headings)
    }
    for row in rows:
        pass_name, method = row["Pass"].text, row["Method"].text
        for heading in headings:
            scores = scores_by_column[pass_name, heading]
            best = (np.nanmax if "↑" in heading else np.nanmin)(list(scores.values()))
            assert row[heading].shows_value(scores[method]), heading
            assert row[heading].bold == (scores[method] == best)
        assert_interval(
            row[headings[0]].numbers[1:], oracles.bootstrap_interval(*compute_scene_totals(sintel, method, pass_name))
        )


def test_table_by_region(sintel):
    rows = sintel.report.tables["epe-by-region"]
    assert [row["Region"].text for row in rows] == 2 * list(sintel.regions)
    for row in rows:
        region = row["Region"].text
        assert all(
            row[method].shows_value(compute_score(sintel, method, row["Pass"].text, region=region)) for method in NOISE
        )
        assert row["Pixels"].numbers == [sintel.regions[region].sum()]
        assert row["Pairs"].numbers == [sintel.regions[region].any(axis=(1, 2)).sum()]


def test_table_by_scene(sintel):
    rows = sintel.report.tables["epe-by-scene"]
    assert [row["Scene"].text for row in rows] == 2 * SCENES
    for row in rows:
        scores = {method: compute_score(sintel, method, row["Pass"].text, scene=row["Scene"].text) for method in NOISE}
        assert all(row[method].shows_value(value) for method, value in scores.items())
        assert [method for method in NOISE if row[method].bold] == [min(scores, key=scores.get)]
        assert row["Pairs"].numbers == [1 + SCENES.index(row["Scene"].text) % 3]


def test_metrics_table(sintel):
    rows = sintel.report.tables["metrics"]
    assert len(rows) == 2 * len(LABELS)
    for row in rows:
        metric, _ = parse_heading(row["Metric"].text)
        assert all(row[method].shows_value(compute_score(sintel, method, row["Pass"].text, metric)) for method in NOISE)


def test_differences_table(sintel):
    rows = sintel.report.tables["differences"]
    assert len(rows) == 6
    differences = {}
    for pass_name, (first, second) in itertools.product(PASSES, itertools.combinations(NOISE, 2)):
        differences[pass_name, frozenset([first, second])] = (
            compute_scene_totals(sintel, first, pass_name)[0] - compute_scene_totals(sintel, second, pass_name)[0]
        )
    p_values = dict(zip(differences, oracles.compute_adjusted_p_values(list(differences.values())), strict=True))
    for row in rows:
        method_totals, pixels = compute_scene_totals(sintel, row["Method"].text, row["Pass"].text)
        other_totals, _ = compute_scene_totals(sintel, row["Against"].text, row["Pass"].text)
        assert row["Difference"].shows_value((method_totals - other_totals).sum() / pixels.sum())
        assert_interval(row["95 % interval"].numbers, oracles.bootstrap_interval(method_totals - other_totals, pixels))
        assert row["Scenes won : lost"].numbers == [
            (method_totals < other_totals).sum(),
            (method_totals > other_totals).sum(),
            len(SCENES),
        ]
        p_value = p_values[row["Pass"].text, frozenset([row["Method"].text, row["Against"].text])]
        assert row["Adjusted p"].shows_value(p_value)
        assert row["Significant?"].text == ("yes" if p_value <= 0.05 else "no")
    assert {row["Significant?"].text for row in rows} == {"yes", "no"}


@pytest.mark.parametrize("pass_name", PASSES)
def test_intervals_figure(sintel, pass_name):
    figure = sintel.report.figures["intervals"]
    left = find_panel(figure, f"{pass_name}: EPE all")
    right = figure.axes[figure.axes.index(left) + 1]
    order = sorted(NOISE, key=lambda method: compute_score(sintel, method, pass_name))
    assert get_tick_texts(left.get_yticklabels()) == order
    assert f"difference from {order[0]}" in right.get_title()
    best_totals, pixels = compute_scene_totals(sintel, order[0], pass_name)
    for position, method in enumerate(order):
        totals, _ = compute_scene_totals(sintel, method, pass_name)
        for ax, expected_totals in [(left, totals), (right, totals - best_totals)][: 2 if position else 1]:
            assert_allclose(find_line(ax, method).ravel(), [expected_totals.sum() / pixels.sum(), position], rtol=1e-4)
            (bar,) = (line for line in ax.lines if list(line.get_ydata()) == [position, position])
            assert_interval(bar.get_xdata(), oracles.bootstrap_interval(expected_totals, pixels))


def assert_curves(ax, method, pairs):
    """Assert that the line of `method` is the mean of the EPE-normalized curves, and the next line is the oracle's."""
    pairs = list(pairs)
    removed, remaining = find_line(ax, method)
    oracle = ax.lines[[line.get_label() for line in ax.lines].index(method) + 1].get_ydata()
    assert_allclose(removed, np.arange(0, 101, 2))
    assert_allclose(
        remaining,
        np.mean(
            [
                oracles.compute_sparsification_curve(errors, uncertainty) / errors.mean()
                for errors, uncertainty in pairs
            ],
            axis=0,
        ),
        rtol=1e-4,
    )
    assert_allclose(
        oracle,
        np.mean([oracles.compute_sparsification_curve(errors, errors) / errors.mean() for errors, _ in pairs], axis=0),
        rtol=1e-4,
    )


@pytest.mark.parametrize("pass_name", PASSES)
def test_sparsification_figure(sintel, pass_name):
    for method in METHODS_WITH_UNCERTAINTY:
        assert_curves(
            find_panel(sintel.report.figures["sparsification"], pass_name),
            method,
            iter_errors_and_uncertainties(sintel, method, pass_name),
        )


def test_worst_pair_is_shown_first_with_pair_scores(sintel):
    def compute_pair_epes(method):
        errors = {
            pass_name: oracles.compute_endpoint_error(sintel.flows[method, pass_name], sintel.ground_truths).mean(
                axis=(1, 2)
            )
            for pass_name in PASSES
        }
        return {
            f"{pass_name}/{pair}": errors[pass_name][index]
            for pass_name in PASSES
            for index, pair in enumerate(PAIR_IDS)
        }

    best = min(NOISE, key=lambda method: np.mean(list(compute_pair_epes(method).values())))
    worst = max(compute_pair_epes(best), key=compute_pair_epes(best).get)
    image_grid = sintel.report.page.split("<h3>")[1]
    assert image_grid.startswith(worst)
    assert all(f"{method}: EPE {compute_pair_epes(method)[worst]:.3f} px" in image_grid for method in NOISE)


@pytest.mark.parametrize("name", ["headline", "differences", "epe-by-region", "epe-by-scene", "metrics"])
def test_html_latex_and_csv_match_markdown(sintel, name):
    report = sintel.report
    numbers = [value for row in report.tables[name] for cell in row.values() for value in cell.numbers]
    assert numbers in report.parse_page_tables()
    without_intervals = [cell.text.partition("[")[0] for row in report.tables[name] for cell in row.values()]
    assert report.read_latex_numbers(name) == parse_numbers(" ".join(without_intervals))
    for markdown_row, csv_row in zip(report.tables[name], report.read_csv(name), strict=True):
        for heading, cell in markdown_row.items():
            assert csv_row[heading] == cell.text or cell.shows_value(float(csv_row[heading] or "nan"))
            if f"{heading} low" in csv_row and cell.numbers:
                bounds = [float(csv_row[f"{heading} {end}"]) for end in ("low", "high")]
                assert_allclose(bounds, cell.numbers[1:], atol=0.0051)


@pytest.fixture(scope="module")
def overview(sintel, tmp_path_factory):
    """The overview of Sintel, three KITTI 2012 pairs and two KITTI 2015 pairs. KITTI has only the method good."""
    root = tmp_path_factory.mktemp("overview")
    rng = np.random.default_rng(1)
    results, errors, outliers, uncertainties = {"sintel": sintel.root / "results.nc"}, {}, {}, {}
    for name, pair_count in (("kitti2012", 3), ("kitti2015", 2)):
        ground_truths = np.array([create_random_flow(index, 40) for index in range(pair_count)])
        flows = (ground_truths + rng.normal(0, 2, ground_truths.shape)).astype("f4")
        errors[name] = oracles.compute_endpoint_error(flows, ground_truths).reshape(pair_count, -1)
        outliers[name] = oracles.PER_PIXEL["fl"](flows, ground_truths)
        uncertainties[name] = errors[name] + rng.normal(0, pair_count, errors[name].shape)
        pair_ids = synthetic.write_kitti(root / name, list(ground_truths))
        prediction_directory = synthetic.write_predictions(
            root / f"{name}-flow", dict(zip(pair_ids, flows, strict=True))
        )
        uncertainty_directory = synthetic.write_predictions(
            root / f"{name}-uncertainty",
            dict(zip(pair_ids, uncertainties[name].reshape(-1, *SIZE), strict=True)),
            ".npy",
        )
        results[name] = fk.evaluate(
            name, root / name, {"good": prediction_directory}, uncertainty=uncertainty_directory
        )
    quoted = {"method": "theirs", "benchmark": "kitti2015", "split": "testing", "metric": "fl", "value": 4.25}
    quoted |= {"source": "an invented example", "subset": "all", "region": "all"}
    report = run_template("overview", root, results=results, published=[quoted], save_figures=False)
    groups = {"KITTI": [pair for name in errors for pair in zip(errors[name], uncertainties[name], strict=True)]}
    groups["sintel"] = [pair for name in PASSES for pair in iter_errors_and_uncertainties(sintel, "good", name)]
    return SimpleNamespace(report=report, errors=errors, outliers=outliers, groups=groups)


def test_overview_tables(sintel, overview):
    tables = overview.report.tables
    assert set(tables) == {"benchmarks", "joint-uncertainty"}
    quoted, *measured = tables["benchmarks"]
    for row in measured:
        method, clean, final, kitti2012, fl_2012, epe_2012, kitti2015, epe_2015, _ = row.values()
        is_scored = method.text == "good"
        assert clean.shows_value(compute_score(sintel, method.text, "clean")) and final.shows_value(
            compute_score(sintel, method.text, "final")
        )
        assert kitti2012.shows_value(100 * (overview.errors["kitti2012"] > 3).mean() if is_scored else np.nan)
        assert kitti2015.shows_value(overview.outliers["kitti2015"].mean() if is_scored else np.nan)
        assert fl_2012.shows_value(overview.outliers["kitti2012"].mean() if is_scored else np.nan)
        assert epe_2012.shows_value(overview.errors["kitti2012"].mean() if is_scored else np.nan)
        assert epe_2015.shows_value(overview.errors["kitti2015"].mean() if is_scored else np.nan)
    assert quoted["kitti2015 (testing) Fl-all ↓ (%)"].text == "4.25§"


@pytest.mark.parametrize(
    ("group", "heading"), [("KITTI", "kitti2012+kitti2015 (training)"), ("sintel", "sintel (training) clean+final")]
)
def test_overview_joint_uncertainty(overview, group, heading):
    pairs = overview.groups[group]
    rows = overview.report.tables["joint-uncertainty"]
    (row,) = (row for row in rows if row["Method"].text == "good")
    assert row[f"{heading} AUSE ↓"].shows_value(np.mean([oracles.ause(*pair) for pair in pairs]))
    assert row[f"{heading} Spearman ↑"].shows_value(np.mean([oracles.spearman(*pair) for pair in pairs]))
    assert_curves(find_panel(overview.report.figures["joint-sparsification"], group), "good", pairs)
