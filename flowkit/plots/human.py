"""Charts of the human-flow protocol, and the mannequin that they and the synthetic samples draw.

Points are complex numbers x + iy in centimetres, with x to the right and y down.
"""

from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from flowkit.checks.status import classify_variants
from flowkit.datasets.ground_truth import GROUPS, PARTS
from flowkit.metrics.registry import ScoreKey
from flowkit.plots import colormaps
from flowkit.plots.style import (
    Width,
    add_legend,
    add_source_note,
    create_subplots,
    format_source,
    get_line_styles,
    set_row_labels,
    set_title,
)
from flowkit.results.aggregation import compute_variant_score
from flowkit.results.metadata import get_metadata
from flowkit.results.validation import Results, as_results

MANNEQUIN_HEIGHT_CM = 180


class MannequinPart(NamedTuple):
    """A convex outline that rotates about a joint on its parent."""

    parent: str | None
    joint: complex
    outline: np.ndarray


def get_rest_pose() -> dict[str, np.ndarray]:
    """Return each part's outline as N×2 points, in drawing order."""
    return {name: np.column_stack([part.outline.real, part.outline.imag]) for name, part in MANNEQUIN.items()}


def compute_part_transform(name: str, angles: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the complex rotation and shift that map a point z of the part ``name`` to rotation × z + shift.

    ``angles`` has each part's joint angle in radians, with one value per frame.
    """
    part = MANNEQUIN[name]
    joint_rotation = np.exp(1j * angles[name])
    if part.parent is None:
        return joint_rotation, part.joint * (1 - joint_rotation)
    rotation, shift = compute_part_transform(part.parent, angles)
    return rotation * joint_rotation, shift + rotation * part.joint * (1 - joint_rotation)


def _parse_points(text: str) -> np.ndarray:
    """Return the points of an SVG attribute, such as ``"1,2 3,4"``."""
    return np.array(text.replace(",", " ").split(), float).view(complex)


MANNEQUIN = {
    part.attrib["id"]: MannequinPart(
        part.get("data-parent"), _parse_points(part.attrib["data-joint"]).item(), _parse_points(part.attrib["points"])
    )
    for part in ElementTree.parse(Path(__file__).with_name("mannequin.svg")).getroot()
}
"""The parts by name, in drawing order."""

_HAND_ZOOM = 3.2
_HAND_CENTERS = {"left": (78, 150), "right": (-78, 150)}
"""The positions of the enlarged hands."""


def body_parts(results: Results, *, width: Width = None) -> Figure | None:
    """Plot each part's EPE on one mannequin per method, with enlarged hands and the ranked methods' colour scale.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    width
        A ``"column"`` or the ``"page"`` of a two-column paper, or inches. Panels that do not fit are stacked.
    """
    results = as_results(results)
    metadata = get_metadata(results)
    if PARTS.keys().isdisjoint(metadata.regions):
        return None
    pose = get_rest_pose()
    outlines = list(pose.values())
    parts = list(pose)
    for side, center in _HAND_CENTERS.items():
        hand = [part for part in pose if PARTS[part] in GROUPS["hands"] + GROUPS["fingers"] and part[0] == side[0]]
        points = np.concatenate([pose[part] for part in hand])
        origin = (points.min(axis=0) + points.max(axis=0)) / 2
        outlines += [(pose[part] - origin) * _HAND_ZOOM + center for part in hand]
        parts += hand

    methods = list(metadata.variants)
    status = classify_variants(results)
    epes = np.array(
        [[compute_variant_score(results, name, ScoreKey("epe", part)) for part in parts] for name in methods]
    )
    limit = colormaps.compute_limit(*epes[np.isin(methods, status.ranked or methods), : len(pose)])
    colorizer = colormaps.create_colorizer("viridis", Normalize(0, limit))
    figure, axes = create_subplots(len(methods), 3, 3.1 if len(methods) > 2 else 3.8, min(5.2 * len(methods), 8.4))
    for ax, method, values in zip(axes, methods, epes, strict=True):
        shapes = PolyCollection(outlines, array=values, colorizer=colorizer, edgecolors="w", linewidths=0.4)
        ax.add_collection(shapes)
        for side, (x, _) in _HAND_CENTERS.items():
            ax.text(x, 196, f"{side} hand", ha="center", fontsize=8)
        ax.set(xlim=(-112, 112), ylim=(200, -3), aspect="equal")
        ax.axis("off")
        set_title(ax, status.format_name(method))
    figure.colorbar(
        shapes, ax=axes, label="EPE (px)", extend="max", location="bottom", fraction=0.05, pad=0.02, aspect=30
    )
    return add_source_note(figure, format_source(results), width)


def body_against_image(results: Results, *, width: Width = None) -> Figure | None:
    """Plot each method's whole-image EPE and its body-only EPE.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    width
        A ``"column"`` or the ``"page"`` of a two-column paper, or inches. Panels that do not fit are stacked.
    """
    results = as_results(results)
    metadata = get_metadata(results)
    if not metadata.has_score(ScoreKey("epe", "body")):
        return None
    figure, (ax,) = create_subplots(1, 1, 1.15 + 0.3 * len(metadata.variants))
    for row, (method, line_style) in enumerate(get_line_styles(metadata.variants).items()):
        image_epe, body_epe = (
            compute_variant_score(results, method, ScoreKey("epe", region)) for region in ("all", "body")
        )
        color = line_style["color"]
        ax.plot((image_epe, body_epe), (row, row), color=color)
        ax.plot(image_epe, row, "o", color=color, markerfacecolor="white")
        ax.plot(body_epe, row, "o", color=color)
    ax.plot([], "o", color="0.3", markerfacecolor="white", label="whole image")
    ax.plot([], "o", color="0.3", label="body only")
    ax.set(xlabel="EPE (px)", xlim=(0, None))
    set_row_labels(ax, list(map(classify_variants(results).format_name, metadata.variants)))
    add_legend(figure)
    return add_source_note(figure, format_source(results), width)
