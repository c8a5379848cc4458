"""A report's grid of small images of one pair, and the HTML legend of its colour scales."""

import io
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr
from PIL import Image

from flowkit.checks.status import VariantStatus
from flowkit.datasets.predictions import get_forward_displacement
from flowkit.metrics import warp
from flowkit.metrics.registry import ScoreKey
from flowkit.plots import colormaps
from flowkit.plots.pair_panels import (
    ColorScales,
    compute_error_limit,
    compute_flow_limit,
    create_method_panels,
    downsample_panels,
    read_data_panels,
)
from flowkit.reporting.markup import encode_data_uri
from flowkit.reporting.table import format_number
from flowkit.results.aggregation import compute_pair_scores
from flowkit.results.files import ScoredFiles
from flowkit.results.metadata import get_metadata

_MAX_IMAGE_SIZE = (440, 308)
_COLORIZED_SIDE = 880
"""Colouring takes about 100 bytes per pixel, so larger panels are first downsampled to about this side."""
_MAX_METHOD_COUNT = 6


class LegendEntry(NamedTuple):
    """The data URI of a colour wheel, or of a colour bar with the labels of its ends."""

    label: str
    source: str
    low: str = ""
    high: str = ""


class ImageGrid(NamedTuple):
    """The images of one pair. ``rows`` maps each heading to data URIs by their labels."""

    pair: str
    rows: dict[str, dict]
    legend: list[LegendEntry]
    is_wide: bool
    rank: int
    """The pair's lowest index in any variant's order, worst first."""
    worst_variants: list[str]
    """The variants in whose order it has that index."""


def build_worst_pair_grid(
    files: ScoredFiles,
    results: xr.Dataset,
    key: ScoreKey,
    pair: str,
    orders: Mapping[str, np.ndarray],
    status: VariantStatus,
) -> ImageGrid:
    """Build a row with the frames and the ground truth of ``pair``, and a row for each of up to six variants.

    ``orders`` holds each variant's pair indices, worst first. The variants that ``status`` ranks set the colour scales.
    """
    metadata = get_metadata(results)
    index = metadata.pairs.index(pair)
    ranks = {variant: np.argmax(order == index) for variant, order in orders.items()}
    rank = int(min(ranks.values(), default=0))
    worst_variants = [variant for variant in ranks if ranks[variant] == rank]
    ranked = [variant for variant in orders if variant in status.ranked]
    shown_variants = list(dict.fromkeys([*ranked[:1], *worst_variants, *ranked, *metadata.variants]))[
        :_MAX_METHOD_COUNT
    ]

    data = downsample_panels(read_data_panels(files, pair), _COLORIZED_SIDE)
    methods = {}
    scaled = []
    for variant in dict.fromkeys([*ranked, *metadata.variants]):
        if variant in shown_variants:
            seeds = metadata.variants[variant]
            scores = [compute_pair_scores(results, seed, key)[index] for seed in seeds]
            heading = f"{status.format_name(variant)}: {format_pair_score(results, key, np.mean(scores))}"
            if len(seeds) > 1:
                heading += (
                    f" over {len(seeds)} seeds. Pictured is {seeds[0]}: {format_pair_score(results, key, scores[0])}"
                )
            methods[heading] = _read_method_row(files, pair, seeds[0], data)
            if variant in (ranked or shown_variants):
                scaled.append(methods[heading])
    error_limit = compute_error_limit(panels["error"].values for panels in scaled if "error" in panels)
    scales = ColorScales(compute_flow_limit(data, scaled), error_limit)

    rows = {}
    for heading, panels in ({"": data} | methods).items():
        rows[heading] = {name: _encode_image(scales.colorize(panel), "jpeg") for name, panel in panels.items()}
    is_wide = data.sizes["x"] > 1.6 * data.sizes["y"]
    return ImageGrid(pair, rows, build_legend(scales, set().union(*rows.values())), is_wide, rank, worst_variants)


def _read_method_row(files: ScoredFiles, pair: str, method: str, data: xr.Dataset) -> xr.Dataset:
    """Read the downsampled panels of ``method``, with the warped frame and its residual if MCI was scored."""
    aligned = files.align(pair, method, at_pixels=True)
    panels = downsample_panels(create_method_panels(aligned), _COLORIZED_SIDE)
    if aligned.prediction.reference is not None:
        return panels.rename({"ground truth": "on clean frames"})
    if "image2" in aligned.source:
        image2 = aligned.source["image2"]
        warped = warp(image2, get_forward_displacement(aligned.prediction, image2.shape[:2]))
        warped = warped[np.ix_(data["y"].values, data["x"].values)]
        panels["frame 2, warped"] = (("y", "x", "channel"), warped)
        panels["residual"] = (("y", "x"), compute_residual(data["frame 1"].values, warped))
    return panels.drop_vars("ground truth", errors="ignore")


def compute_residual(image1: np.ndarray, warped: np.ndarray) -> np.ndarray:
    """Return the H×W RMS difference of the H×W×3 ``image1`` and ``warped``, with NaN where ``warped`` is black."""
    residual = np.sqrt(np.square(np.subtract(image1, warped, dtype=np.float32)).mean(axis=-1))
    return np.where(warped.any(axis=-1), residual, np.nan)


def format_pair_score(results: xr.Dataset, key: ScoreKey, score: float) -> str:
    """Format one pair's ``score`` with the name and the unit of its metric."""
    metric = get_metadata(results).get_metric(key.metric)
    if np.isnan(score):
        return f"no {metric.label}"
    return f"{metric.format_label(key.region)} {format_number(score, metric.unit)} {metric.unit}"


def build_legend(scales: ColorScales, panel_names: Collection) -> list[LegendEntry]:
    """Return a legend entry for the flow, and one for each scalar scale in ``scales`` that is in ``panel_names``."""
    wheel = _encode_image(colormaps.render_color_wheel(48), "png")
    entries = [LegendEntry(f"flow: {scales.flow_limit:g} px at the rim, and darker beyond", wheel)]
    for name, scale in scales.scalars.items():
        if name in panel_names:
            gradient = scale.colorize(np.tile(np.linspace(scale.vmin, scale.vmax, 96), (12, 1)))
            entries.append(LegendEntry(name, _encode_image(gradient, "png"), scale.low_label, scale.high_label))
    return entries


def _encode_image(pixels: np.ndarray, image_format: str) -> str:
    """Return a data URI of RGB or RGBA ``pixels``, downscaled to at most `_MAX_IMAGE_SIZE`."""
    image = Image.fromarray(pixels)
    image.thumbnail(_MAX_IMAGE_SIZE)
    buffer = io.BytesIO()
    image.save(buffer, image_format, quality=82)
    return encode_data_uri(image_format, buffer.getvalue())
