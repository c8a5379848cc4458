"""Every table and figure of the human template, compared with numpy oracles."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import oracles, synthetic
from support.reports import find_line, find_panel, get_tick_texts, normalize_label, run_template
from support.synthetic import SIZE, create_random_flow

import flowkit as fk
from flowkit.datasets.ground_truth import get_display_name

pytestmark = pytest.mark.slow
PAIR_COUNT = 6
NOISE = {"fine": 0.2, "coarse": 0.5}
PARTS = {"leftThigh": 2, "head": 16, "rightHand": 22, "lIndex0": 23}
BANDS = {"s0-0.5": (0, 0.5), "s0.5-1": (0.5, 1), "s1-3": (1, 3), "s3-10": (3, 10), "s10+": (10, np.inf)}


@pytest.fixture(scope="module")
def mhof(tmp_path_factory):
    root = tmp_path_factory.mktemp("mhof")
    rng = np.random.default_rng(0)
    labels = rng.choice([0, *PARTS.values()], (PAIR_COUNT, *SIZE), p=[0.5, 0.2, 0.15, 0.1, 0.05])
    labels[0, :12] = 0
    ground_truths = np.array([create_random_flow(index, 1 + index) for index in range(PAIR_COUNT)]) * (
        rng.random((PAIR_COUNT, *SIZE, 1)) < 0.8
    )
    frames = [synthetic.create_shifted_frames(1, 0, seed) for seed in range(PAIR_COUNT)]
    pair_ids = synthetic.write_mhof(root, ground_truths, labels, frames)
    std = (1 + labels / 8 + oracles.compute_magnitude(ground_truths) / 5)[..., None]
    flows = {
        method: (ground_truths + rng.normal(0, noise * std, ground_truths.shape)).astype("f4")
        for method, noise in NOISE.items()
    }
    directories = {
        method: synthetic.write_predictions(root / method, dict(zip(pair_ids, flows[method], strict=True)))
        for method in NOISE
    }
    speed = oracles.compute_magnitude(ground_truths)
    regions = {"all": labels >= 0, "body": labels > 0, "background": labels == 0}
    regions |= {"hands": labels == 22, "fingers": labels == 23}
    regions |= {name: (speed >= low) & (speed < high) for name, (low, high) in (BANDS | {"s0.1-1": (0.1, 1)}).items()}
    regions |= {name: labels == label for name, label in PARTS.items()}
    report = run_template("human", root, benchmark="mhof", data=root, pred=directories, save_figures=False)
    flows |= {"(zero flow)": 0 * ground_truths, "(ground truth)": ground_truths}
    results = fk.evaluate("mhof", root, directories)
    return SimpleNamespace(
        ground_truths=ground_truths, flows=flows, frames=frames, regions=regions, report=report, results=results
    )


def compute_epe(mhof, method, region, average="per-image", pixel_mask=True):
    pairs = zip(mhof.flows[method], mhof.ground_truths, mhof.regions[region] & pixel_mask, strict=True)
    return oracles.score_pairs("epe", list(pairs), average)


def compute_mci(mhof, method, region):
    pairs = zip(mhof.frames, mhof.flows[method], mhof.regions[region], strict=True)
    return np.mean([oracles.mci(*frames, flow, mask) for frames, flow, mask in pairs])


def compute_dropped_percent(mhof, method, region):
    pairs = zip(mhof.frames, mhof.flows[method], mhof.regions[region], strict=True)
    return 100 * np.mean([(~oracles.warp(frames[1], flow).any(axis=-1))[mask].mean() for frames, flow, mask in pairs])


def test_report_exports_only_tested_tables_and_figures(mhof):
    shared = {"headline", "differences", "metrics"}
    assert set(mhof.report.tables) == shared | {"epe-by-region", "epe-by-part", "epe-by-sequence", "mci-scale"}
    assert set(mhof.report.figures) == {"intervals", "body-against-image", "body-parts", "error-by-motion"}


def test_headline_and_metrics_tables(mhof):
    metrics = {row["Metric"].text: row for row in mhof.report.tables["metrics"]}
    for row in mhof.report.tables["headline"]:
        method = row["Method"].text
        assert row["EPE body ↓ (px)"].shows_value(compute_epe(mhof, method, "body"))
        assert row["EPE all ↓ (px)"].shows_value(compute_epe(mhof, method, "all"))
        assert row["MCI all ↓ (intensity²)"].shows_value(compute_mci(mhof, method, "all"))
        assert metrics["Zero flow's EPE (px)"][method].shows_value(compute_epe(mhof, "(zero flow)", "all"))
        assert metrics["Dropped from MCI (%)"][method].shows_value(compute_dropped_percent(mhof, method, "all"))


def test_tables_by_region_and_by_part(mhof):
    rows = {row["Region"].text: row for row in mhof.report.tables["epe-by-region"]}
    rows_by_display_name = {(row["Limb"].text, row["Part"].text): row for row in mhof.report.tables["epe-by-part"]}
    rows |= {part: rows_by_display_name[get_display_name(part)] for part in fk.BODY_PARTS}
    for name, mask in mhof.regions.items():
        row = rows.pop(name)
        assert all(row[method].shows_value(compute_epe(mhof, method, name)) for method in NOISE)
        assert row["Zero flow"].shows_value(compute_epe(mhof, "(zero flow)", name))
        assert row["Pixels"].numbers + row["Pairs"].numbers == [mask.sum(), mask.any(axis=(1, 2)).sum()]
    assert [row["fine"].text for row in rows.values()] == ["–"] * (52 - len(PARTS))


def test_parts_are_grouped_by_limb_and_sorted_by_error(mhof):
    parts = pd.DataFrame(mhof.report.read_csv("epe-by-part"))
    assert len(parts[["Limb", "Part"]].drop_duplicates()) == 52
    assert (parts["Limb"] != parts["Limb"].shift()).sum() == 7
    errors = parts[list(NOISE)].apply(pd.to_numeric).mean(axis="columns").groupby(parts["Limb"], sort=False)
    assert errors.mean().dropna().is_monotonic_decreasing
    assert all(limb_errors.dropna().is_monotonic_decreasing for _, limb_errors in errors)


def test_table_by_sequence(mhof):
    rows = mhof.report.tables["epe-by-sequence"]
    assert [row["Sequence"].numbers for row in rows] == [[index] for index in range(PAIR_COUNT)]
    for index, row in enumerate(rows):
        is_in_sequence = np.arange(PAIR_COUNT)[:, None, None] == index
        assert all(
            row[method].shows_value(compute_epe(mhof, method, "body", pixel_mask=is_in_sequence)) for method in NOISE
        )


@pytest.mark.parametrize(("region", "convention"), [("body", "pooled"), ("head", "humanflow"), ("all", "standard")])
def test_explain_identifies_convention(mhof, region, convention):
    method = next(iter(NOISE))
    oracle_options = {
        "pooled": {"average": "pooled"},
        "humanflow": {"pixel_mask": mhof.ground_truths.any(axis=-1)},
    }.get(convention, {})
    best = fk.explain(mhof.results, f"{compute_epe(mhof, method, region, **oracle_options):.6g}").matches.iloc[0]
    assert (best["method"], best["region"], convention in best["conventions"]) == (method, region, True)


def test_mci_scale_table(mhof):
    rows = mhof.report.tables["mci-scale"]
    assert [normalize_label(row["Flow"].text) for row in rows] == list(mhof.flows)
    for row, method in zip(rows, mhof.flows, strict=True):
        for region in ("all", "body"):
            assert row[f"MCI {region} ↓ (intensity²)"].shows_value(compute_mci(mhof, method, region))
            assert row[f"Dropped from MCI {region} (%)"].shows_value(compute_dropped_percent(mhof, method, region))


def test_body_against_image_figure(mhof):
    (ax,) = mhof.report.figures["body-against-image"].axes
    assert get_tick_texts(ax.get_yticklabels()) == list(NOISE)
    for position, method in enumerate(NOISE):
        dots = [line for line in ax.lines if list(line.get_ydata()) == [position]]
        plotted = {"all" if dot.get_markerfacecolor() == "white" else "body": dot.get_xdata()[0] for dot in dots}
        assert plotted == pytest.approx({region: compute_epe(mhof, method, region) for region in ("all", "body")})


@pytest.mark.parametrize("method", NOISE)
def test_body_parts_figure_maps_epe_to_part_positions(mhof, method):
    """The body is seen from the front, so its left side has x > 0. The y axis starts at the top of the head."""
    (shapes,) = find_panel(mhof.report.figures["body-parts"], method).collections
    centres = np.array([path.vertices.mean(axis=0) for path in shapes.get_paths()])
    values = shapes.get_array().filled(np.nan)
    positions = {name: centres[np.isclose(values, compute_epe(mhof, method, name))] for name in PARTS}
    assert np.isfinite(values).sum() == sum(map(len, positions.values())) == 6
    assert positions["head"][0, 1] == centres[:, 1].min()
    assert positions["leftThigh"][0, 0] > 0 and 90 < positions["leftThigh"][0, 1] < 130
    assert (positions["rightHand"][:, 0] < -30).all() and (positions["lIndex0"][:, 0] > 30).all()


def test_error_by_motion_figure(mhof):
    (ax,) = mhof.report.figures["error-by-motion"].axes
    for label, method in {"fine": "fine", "coarse": "coarse", "zero flow": "(zero flow)"}.items():
        assert_allclose(find_line(ax, label)[1], [compute_epe(mhof, method, band) for band in BANDS], rtol=1e-5)
    for band, tick in zip(BANDS, get_tick_texts(ax.get_xticklabels()), strict=True):
        assert tick == f"{band[1:].replace('-', '–')}\n{100 * mhof.regions[band].mean():.2g} %"
