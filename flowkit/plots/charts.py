"""Charts of any benchmark's results. Each returns a figure, or None if the results have no data for it."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flowkit.checks.status import classify_variants
from flowkit.errors import InputError
from flowkit.metrics.registry import ScoreKey
from flowkit.plots.style import (
    DEFAULT_WIDTH_INCHES,
    Width,
    add_legend,
    add_source_note,
    create_subplots,
    fit_figure,
    format_log_ticks,
    format_source,
    get_line_styles,
    set_row_labels,
    set_title,
)
from flowkit.results.aggregation import aggregate_seeds, compute_variant_score, get_pair_sums, rank_variants
from flowkit.results.inference import compute_interval
from flowkit.results.metadata import get_metadata
from flowkit.results.scores import add_mirrored_rows, compare
from flowkit.results.validation import Results, as_results

_MAX_TICK_COUNT = 10


def intervals(
    results: Results,
    metric: str | None = None,
    region: str | None = None,
    *,
    verdicts: pd.DataFrame | None = None,
    width: Width = None,
) -> Figure:
    """Plot each method's score and its paired difference from the baseline, or else the best, with 95 % intervals.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    metric, region
        The score to plot; by default that of `flowkit.ranked_by`.
    verdicts
        As in `flowkit.table`. A method that failed a check is marked, and follows the ranked ones.
    width
        A ``"column"`` or the ``"page"`` of a two-column paper, or inches. Panels that do not fit are stacked.
    """
    results = as_results(results)
    metadata = get_metadata(results)
    key = ScoreKey(metric or metadata.ranking_key.metric, region or metadata.ranking_key.region)
    heading = metadata.get_metric(key.metric).format_heading(key.region)
    differences = add_mirrored_rows(compare(results, metric=key.metric, region=key.region))
    status = classify_variants(results, verdicts)
    styles = get_line_styles(metadata.variants)

    figure, axes = create_subplots(2 * len(metadata.subsets), 2, 0.85 + 0.3 * len(styles), sharex="col", sharey="row")
    for (subset, rows), (score_ax, difference_ax) in zip(
        metadata.subsets.items(), itertools.batched(axes, 2, strict=True), strict=True
    ):
        ranking = status.sort_ranked_first(rank_variants(results, key, rows))
        reference = metadata.baseline if metadata.baseline in ranking else next(iter(ranking), "")
        for rank, method in enumerate(ranking):
            bounds = compute_interval(results, metadata.variants[method], key, rows)
            _draw_interval(score_ax, rank, compute_variant_score(results, method, key, rows), bounds, styles[method])
            if (subset, method, reference) in differences.index:
                paired = differences.loc[subset, method, reference]
                _draw_interval(
                    difference_ax, rank, paired["difference"], (paired["low"], paired["high"]), styles[method]
                )
        set_row_labels(score_ax, list(map(status.format_name, ranking)))
        difference_ax.axvline(0, color="0.5", linewidth=0.8)
        set_title(score_ax, heading if subset == "all" else f"{subset}: {heading}")
        set_title(difference_ax, f"difference from {reference}" if ranking else "")
    return add_source_note(figure, format_source(results), width)


def _draw_interval(ax: Axes, row: int, score: float, bounds: Sequence[float], style: dict) -> None:
    ax.plot(bounds, (row, row), color=style["color"], linewidth=2)
    ax.plot(score, row, **style)


def error_by_motion(results: Results, *, width: Width = None) -> Figure | None:
    """Plot the EPE of each method, and of zero flow, in each band of true speed.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    width
        A ``"column"`` or the ``"page"`` of a two-column paper, or inches. Panels that do not fit are stacked.
    """
    results = as_results(results)
    metadata = get_metadata(results)
    total_count = get_pair_sums(results, metadata.methods[0], "pixels", metadata.first_region).sum()
    tick_labels = {}
    covered_speed = 0.0
    for band in metadata.protocol.regions:
        if band.is_band and band.speed[0] >= covered_speed and band.name in metadata.regions:
            covered_speed = band.speed[1]  # bands that overlap earlier ones exist only for checks
            if count := get_pair_sums(results, metadata.methods[0], "pixels", band.name).sum():
                tick_labels[band.name] = f"{band.name[1:].replace('-', '–')}\n{100 * count / total_count:.2g} %"
    if not tick_labels:
        return None

    def compute_curve(variant: str, metric: str) -> list[float]:
        """Return the score in each band, with NaN for 0, which a logarithmic axis cannot show."""
        return [compute_variant_score(results, variant, ScoreKey(metric, band)) or np.nan for band in tick_labels]

    figure, (ax,) = create_subplots(1, 1, 3.2)
    for variant, style in get_line_styles(metadata.variants, classify_variants(results).format_name).items():
        ax.plot(compute_curve(variant, "epe"), **style)
    ax.plot(compute_curve(next(iter(metadata.variants)), "zero_epe"), "k:", label="zero flow")
    ax.set(xlabel="true displacement (px), and its share of the pixels", ylabel="EPE (px)")
    if metadata.shares_points:
        set_title(ax, "The methods are scored at different positions: compare the curves' shapes, not their order")
    format_category_axes(ax, list(tick_labels.values()))
    add_legend(figure)
    return add_source_note(figure, format_source(results), width)


def format_category_axes(ax: Axes, labels: Sequence[str]) -> None:
    """Put ``labels`` at x = 0, 1, …, and make the y axis logarithmic if it has a positive value."""
    step = math.ceil(len(labels) / _MAX_TICK_COUNT)
    ax.set_xticks(range(0, len(labels), step), labels[::step])
    if ax.dataLim.y1 > 0:
        ax.set_yscale("log")
        format_log_ticks(ax.yaxis)


def sparsification(results: Results, *, with_reliability: bool = False, width: Width = None) -> Figure | None:
    """Plot the remaining error as the most uncertain pixels are removed, together with the oracle's.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    with_reliability
        Add the `reliability` diagram, if any method's uncertainty has a scale in pixels.
    width
        A ``"column"`` or the ``"page"`` of a two-column paper, or inches. Panels that do not fit are stacked.
    """
    results = as_results(results)
    panels = _select_subset_curves(results)
    if not _has_curves(panels):
        return None
    charts = {"{}": _draw_sparsification}
    if with_reliability and _has_levels(panels):
        charts = {"{}: sparsification": _draw_sparsification, "reliability, {}": _draw_reliability}
    return add_source_note(_plot_curves(panels, charts), format_source(results), width)


def sparsification_panels(panels: Mapping[str, xr.Dataset], *, width: Width = None) -> Figure:
    """Plot the mean of the pairs' sparsification curves, each divided by its EPE. The oracle's curve is dashed.

    Parameters
    ----------
    panels
        By title, Datasets with ``curve`` and ``oracle_curve`` along ``estimator``, ``pair`` and ``fraction``.
    width
        A ``"column"`` or the ``"page"`` of a two-column paper, or inches. Panels that do not fit are stacked.
    """
    if not _has_curves(panels):
        raise InputError(f"None of the panels {list(panels)} has a sparsification curve. Score with `uncertainty=`.")
    return fit_figure(_plot_curves(panels, {"{}": _draw_sparsification}), width)


def reliability(results: Results, *, width: Width = None) -> Figure | None:
    """Plot the share of errors inside an uncertainty's central intervals against the intervals' probability.

    A curve below the diagonal is overconfident, and one above it underconfident. AUCE is the mean distance. Unless
    the results have ``auce`` or ``nll``, the curve is computed from a sample of each pair's pixels.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    width
        A ``"column"`` or the ``"page"`` of a two-column paper, or inches. Panels that do not fit are stacked.
    """
    results = as_results(results)
    panels = _select_subset_curves(results)
    if not _has_levels(panels):
        return None
    return add_source_note(_plot_curves(panels, {"{}": _draw_reliability}), format_source(results), width)


def _select_subset_curves(results: xr.Dataset) -> dict[str, xr.Dataset]:
    """Return each subset's curves by its title. Those scored against another convention's ground truth are NaN."""
    metadata = get_metadata(results)
    names = [name for name in ("curve", "oracle_curve", "levels") if name in results]
    if not names:
        return {}
    curves = results[names].where(~results["estimator"].isin(list(metadata.unavailable_metrics)))
    curves = aggregate_seeds(results, curves)
    curves["estimator"] = curves.get_index("estimator").map(classify_variants(results).format_name)
    return {"" if subset == "all" else subset: curves.isel(pair=rows) for subset, rows in metadata.subsets.items()}


def _has_curves(panels: Mapping[str, xr.Dataset]) -> bool:
    return any("curve" in panel and panel["curve"].count() for panel in panels.values())


def _has_levels(panels: Mapping[str, xr.Dataset]) -> bool:
    return any("levels" in panel and panel["levels"].sum() for panel in panels.values())


def _plot_curves(panels: Mapping[str, xr.Dataset], charts: Mapping[str, Callable]) -> Figure:
    """Draw each of ``charts`` for each panel. The keys of ``charts`` are format strings for the panels' titles."""
    count = len(panels) * len(charts)
    figure, axes = create_subplots(count, 2, 3, DEFAULT_WIDTH_INCHES if count > 1 else 6, sharey=len(charts) == 1)
    for ax, (name, title) in zip(axes, itertools.product(panels, charts), strict=True):
        charts[title](ax, panels[name])
        set_title(ax, title.format(name).strip(":, "))
    for ax in axes:  # setting a limit ends the autoscaling of shared axes, so it comes last
        ax.set(xlim=(0, 100), ylim=(0, None))
    add_legend(figure)
    return figure


def _draw_sparsification(ax: Axes, panel: xr.Dataset) -> None:
    """Draw each method's mean normalized sparsification curve in ``panel``, its oracle, and the area between."""
    styles = get_line_styles(panel["estimator"].values)
    curves = panel[["curve", "oracle_curve"]].dropna("estimator", how="all")
    epe = curves["oracle_curve"].isel(fraction=0, drop=True)
    means = (curves / epe.where(epe > 0)).mean("pair").fillna(0)
    removed = 100 * means["fraction"]
    methods = means["estimator"].values
    for method in methods:
        curve, oracle = means.sel(estimator=method).values()
        color = styles[method]["color"]
        ax.plot(removed, curve, markevery=10, **styles[method])
        ax.plot(removed, oracle, "--", color=color, linewidth=1)
        ax.fill_between(removed, curve, oracle, color=color, alpha=0.25 / len(methods), linewidth=0)
    ax.plot([], "--", color="0.4", linewidth=1, label="oracle")
    ax.set(xlabel="most uncertain pixels removed (%)", ylabel="remaining EPE / total EPE")


def _draw_reliability(ax: Axes, panel: xr.Dataset) -> None:
    """Draw each method's percentage of errors inside each central interval, from the counts ``panel.levels``."""
    styles = get_line_styles(panel["estimator"].values)
    inside_counts = panel["levels"].astype(float).sum("pair").cumsum("level").values
    probabilities = 100 * panel["level"][:-1]
    ax.plot([0, 100], [0, 100], "--", color="0.4", linewidth=1)
    for style, counts in zip(styles.values(), inside_counts, strict=True):
        if counts[-1]:
            ax.plot(probabilities, 100 * counts[:-1] / counts[-1], markevery=(9, 20), clip_on=False, **style)
    ax.text(97, 8, "overconfident", ha="right", fontsize=8, color="0.4")
    ax.text(3, 92, "underconfident", va="center", fontsize=8, color="0.4")
    ax.set(xlabel="probability of the interval (%)", ylabel="errors inside it (%)", ylim=(0, 100))
