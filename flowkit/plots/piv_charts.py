"""Charts of a PIV study's conditions, and of the analyses in `flowkit.piv`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.colors import CenteredNorm, LogNorm
from matplotlib.figure import Figure

from flowkit.checks.status import classify_variants
from flowkit.datasets.pairs import format_label
from flowkit.metrics.registry import ScoreKey
from flowkit.piv import analysis
from flowkit.plots import colormaps
from flowkit.plots.charts import format_category_axes
from flowkit.plots.fields import draw_arrows
from flowkit.plots.pair_panels import downsample_panels
from flowkit.plots.style import (
    DEFAULT_WIDTH_INCHES,
    Width,
    add_legend,
    add_source_note,
    create_subplots,
    escape_text,
    fit_figure,
    format_log_ticks,
    format_source,
    get_line_styles,
    set_row_labels,
    set_title,
    wrap_label,
)
from flowkit.results.aggregation import Groups, aggregate_seeds
from flowkit.results.metadata import get_metadata
from flowkit.results.scores import scores
from flowkit.results.validation import Results, as_results

_MAX_ROW_COUNT = 16
_MAX_COLUMN_COUNT = 20
_VORTICITY_RESOLUTION = 512
_ARROWS_PER_SIDE = 16


def label_grid(results: Results, metric: str = "nepe", *, width: Width = None) -> Figure | None:
    """Plot a score by flow type, density and speed, as one heat map per method on the ranked methods' log scale.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    metric
        The metric to plot.
    width
        A ``"column"`` or the ``"page"`` of a two-column paper, or inches. Panels that do not fit are stacked.
    """
    results = as_results(results).assign_attrs(apart="")
    metadata = get_metadata(results)
    labels = list(filter(metadata.has_label, ("density", "speed")))
    key = metadata.get_comparable_key(ScoreKey(metric, "all"))
    if not (labels and metadata.has_score(key)):
        return None
    if not metadata.has_label("flow_type"):
        results = results.assign_coords(flow_type=("pair", [""] * len(metadata.pairs)))
    groups = Groups(results, ["flow_type", *labels])
    conditions = pd.DataFrame({label: groups.get_values(label) for label in labels})
    conditions = conditions.drop_duplicates().sort_values(labels)
    if len(conditions) > _MAX_COLUMN_COUNT or len(groups.levels[0]) > _MAX_ROW_COUNT:
        return None

    cells = _compute_label_scores(results, key, groups.labels)
    is_static = np.zeros(cells.shape[1:], bool)
    is_static[*groups.codes] = [metric == "nepe" and metadata.is_nepe_meaningless(rows) for rows in groups.get_rows()]
    cells = cells.assign_coords(is_static=(cells.dims[1:], is_static)).sel(conditions.to_xarray())
    status = classify_variants(results)
    ranked = cells.where(~cells.is_static & (cells > 0)).sel(estimator=status.ranked or slice(None))
    norm = LogNorm(ranked.min().fillna(1).item(), ranked.max().fillna(1).item() * 1.001, clip=True)
    colorizer = colormaps.create_colorizer("viridis", norm)
    flow_types = list(map(format_label, cells["flow_type"].values.tolist()))
    column_labels = conditions[labels[-1]].map(format_label)
    if len(labels) > 1:
        densities = conditions["density"].drop_duplicates().map(format_label)
        column_labels[densities.index] += "\n" + densities

    figure, axes = create_subplots(len(metadata.variants), 2, 1.05 + 0.22 * len(flow_types), sharey=True)
    for ax, method in zip(axes, metadata.variants, strict=True):
        grid = cells.sel(estimator=method)
        colored = grid.where(~cells.is_static).values
        ax.imshow(colored, colorizer=colorizer, aspect="auto", interpolation="none")
        for (row, column), score in np.ndenumerate(grid):
            if not np.isnan(score):
                text = f"{score:.0f}" if 10 <= score < 1e4 else f"{score:.2g}".replace("0.", ".")
                color = colormaps.FIXED_BLACK if norm(score) > 0.6 else colormaps.FIXED_WHITE
                if np.isnan(colored[row, column]):
                    text, color = f"({text})", colormaps.FIXED_BLACK
                ax.text(column, row, text, ha="center", va="center", fontsize=7, color=color, in_layout=False)
        ax.set_xticks(range(len(conditions)), map(escape_text, column_labels))
        ax.tick_params(labelsize=8)
        set_row_labels(ax, flow_types)
        set_title(ax, status.format_name(method))
    heading = metadata.get_metric(metric).format_heading(key.region if metadata.shares_points else "")
    note = "\nIn (grey cells), static pixels make NEPE meaningless" if is_static.any() else ""
    figure.suptitle(f"{heading}; columns are {' within '.join(reversed(labels))}{note}", fontsize=10, wrap=True)
    return add_source_note(figure, format_source(results), width)


def _compute_label_scores(results: xr.Dataset, key: ScoreKey, labels: list[str]) -> xr.DataArray:
    """Return each variant's score ``key``, with an axis for each of ``labels``."""
    values = scores(results, labels, metrics=[key.metric], regions=[key.region])[key.metric]
    return aggregate_seeds(results, values.squeeze("region"))


def error_by_density(results: Results, *, width: Width = None) -> Figure | None:
    """Plot each method's EPE against the seeding density.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    width
        A ``"column"`` or the ``"page"`` of a two-column paper, or inches. Panels that do not fit are stacked.
    """
    results = as_results(results).assign_attrs(apart="")
    metadata = get_metadata(results)
    key = metadata.get_comparable_key(ScoreKey("epe", "all"))
    if not (metadata.has_label("density") and metadata.has_score(key)):
        return None
    epe = _compute_label_scores(results, key, ["density"])
    densities = [escape_text(format_label(value)) for value in epe["density"].values.tolist()]
    if len(densities) < 2:
        return None

    figure, (ax,) = create_subplots(1, 1, 3.1)
    for method, style in get_line_styles(metadata.variants, classify_variants(results).format_name).items():
        ax.plot(epe.where(epe > 0).sel(estimator=method), **style)
    ax.set_xlabel("density (particles per pixel)")
    ax.set_ylabel("EPE at the shared points (px)" if metadata.shares_points else "EPE (px)")
    format_category_axes(ax, densities)
    add_legend(figure)
    return add_source_note(figure, format_source(results), width)


def peak_locking(
    ground_truth: xr.DataArray | None, methods: Mapping[str, xr.DataArray], *, width: Width = None
) -> Figure:
    """Plot each method's histogram of subpixel displacements, together with the ground truth's.

    Parameters
    ----------
    ground_truth, methods
        The `flowkit.piv.fraction_histogram` of the ground truth, and of each method by name. If ``ground_truth``
        is None, a uniform distribution is drawn instead.
    width
        A ``"column"`` or the ``"page"`` of a two-column paper, or inches. Panels that do not fit are stacked.
    """
    figure, axes = create_subplots(len(methods), 4, 2.1, min(DEFAULT_WIDTH_INCHES, 1 + 2.6 * len(methods)), sharey=True)
    for ax, (method, style) in zip(axes, get_line_styles(methods).items(), strict=True):
        percentages = methods[method]
        edges = np.linspace(-0.5, 0.5, len(percentages) + 1)
        ax.stairs(percentages, edges, fill=True, color=style["color"], alpha=0.7)
        if ground_truth is None:
            ax.axhline(100 / len(percentages), color="k", linewidth=1, label="no locking")
        else:
            ax.stairs(ground_truth, edges, color="k", label="ground truth")
        ax.set(xticks=(-0.5, 0, 0.5), xlabel="fraction (px)")
        set_title(ax, method)
    axes[0].set_ylabel("components (%)")
    add_legend(figure)
    return fit_figure(figure, width)


def vorticity(
    ground_truth: xr.DataArray | None, methods: Mapping[str, xr.DataArray], pair: str = "", *, width: Width = None
) -> Figure:
    """Plot the vectors over the vorticity of the ground truth and of each method, on the scales of the first field.

    Parameters
    ----------
    ground_truth, methods
        The ground truth of one pair, or None; and each method's flow by name. Their coordinates are in pixels.
    pair
        The pair's id, for the title.
    width
        A ``"column"`` or the ``"page"`` of a two-column paper, or inches. Panels that do not fit are stacked.
    """
    titles = list(methods)
    flows = list(methods.values())
    if ground_truth is not None:
        titles.insert(0, "ground truth")
        flows.insert(0, ground_truth)
    for flow in flows:
        analysis.validate_pixel_units(flow)
    frame_height, frame_width = (round(max(flow[axis].max().item() for flow in flows)) + 1 for axis in "yx")
    curls = [downsample_panels(analysis.vorticity(flow), _VORTICITY_RESOLUTION) for flow in flows]
    norm = CenteredNorm(halfrange=colormaps.compute_limit(abs(curls[0].values)))
    colorizer = colormaps.create_colorizer(colormaps.SIGNED_CMAP, norm)
    speed_limit = colormaps.flow_limit(downsample_panels(flows[0], _VORTICITY_RESOLUTION))
    spacing = max(max(frame_height, frame_width) // _ARROWS_PER_SIDE, 1)

    column_count = 2 if len(flows) == 4 else min(len(flows), 3)
    row_height = 0.7 + 2.5 * min(frame_height / frame_width, 1.5)
    figure, axes = create_subplots(len(flows), column_count, row_height, 0.2 + 2.6 * column_count)
    for ax, title, flow, curl in zip(axes, titles, flows, curls, strict=True):
        mesh = ax.pcolormesh(curl["x"], curl["y"], curl, colorizer=colorizer, rasterized=True)
        draw_arrows(ax, flow, max(round(spacing * flow.sizes["x"] / frame_width), 1), speed_limit)
        ax.set(xlim=(0, frame_width), ylim=(frame_height, 0), aspect=1)
        ax.set(xticks=[], yticks=[], facecolor=colormaps.MISSING_COLOR)
        set_title(ax, title)

    is_in_pixels = all(flow.attrs.get("units") == "px" for flow in flows)
    curl_unit, speed_unit = (" (1/frame)", " px") if is_in_pixels else ("", "")
    figure.colorbar(
        mesh,
        ax=axes,
        label=f"vorticity{curl_unit}, clockwise positive",
        extend="both",
        location="bottom",
        fraction=0.05,
        pad=0.02,
        aspect=30,
    )
    title = f"{pair}; an arrow that reaches the next is {speed_limit:g}{speed_unit}"
    figure.suptitle(wrap_label(title.removeprefix("; "), 50), fontsize=10)
    return fit_figure(figure, width)


def spectra(
    ground_truth: xr.DataArray | None, methods: Mapping[str, xr.DataArray], pair: str = "", *, width: Width = None
) -> Figure:
    """Plot the kinetic energy spectrum of the ground truth and of each method.

    Parameters
    ----------
    ground_truth, methods
        The `flowkit.piv.energy_spectrum` of the ground truth, or None; and that of each method by name.
    pair
        The pair's id, for the title.
    width
        A ``"column"`` or the ``"page"`` of a two-column paper, or inches. Panels that do not fit are stacked.
    """
    figure, (ax,) = create_subplots(1, 1, 3.3)
    if ground_truth is not None and ground_truth.any():
        ax.loglog(ground_truth["wavenumber"], ground_truth, color="k", label="ground truth", linewidth=2)
    for spectrum, style in zip(methods.values(), get_line_styles(methods).values(), strict=True):
        if spectrum.any():
            ax.loglog(spectrum["wavenumber"], spectrum, markevery=0.15, **style)
    if all("units" in spectrum.attrs for spectrum in (ground_truth, *methods.values()) if spectrum is not None):
        ax.set(xlabel="wavenumber (cycles per px)", ylabel="energy density (px³/frame²)")
    else:
        ax.set(xlabel="wavenumber", ylabel="energy density")
    if ax.lines:
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, high * 1e-9))
        format_log_ticks(ax.xaxis)
        format_log_ticks(ax.yaxis)
    set_title(ax, pair)
    add_legend(figure)
    return fit_figure(figure, width)


def sweep(
    panels: Mapping[str, xr.DataArray], label: str, theory: xr.DataArray | None = None, *, width: Width = None
) -> Figure:
    """Plot each method's curve against one parameter of an accuracy study, with a panel for each quantity.

    Parameters
    ----------
    panels
        By the label of its y axis, each quantity along ``estimator`` and the parameter.
    label
        The label of the x axis.
    theory
        A curve along the parameter, which is drawn dashed in each panel. Its name is the legend entry.
    width
        A ``"column"`` or the ``"page"`` of a two-column paper, or inches. Panels that do not fit are stacked.
    """
    figure, axes = create_subplots(len(panels), 2, 2.9)
    for ax, (quantity, values) in zip(axes, panels.items(), strict=True):
        ax.axhline(0, color="0.7", linewidth=0.8)
        for method, style in get_line_styles(values["estimator"].values).items():
            ax.plot(values.sel(estimator=method).to_series(), **style)
        if theory is not None:
            ax.plot(theory.to_series(), "k--", linewidth=1, label=escape_text(theory.name))
        ax.set(xlabel=escape_text(label), ylabel=escape_text(quantity))
    add_legend(figure)
    return fit_figure(figure, width)
