"""A protocol defines how a benchmark is scored: its metrics, regions, averaging and headline."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from flowkit.datasets.ground_truth import GROUPS, PARTS
from flowkit.datasets.manifest import ProtocolOverrides
from flowkit.errors import InputError, format_list, make_unknown_error
from flowkit.metrics.alignment import (
    ALL,
    BOUNDARY,
    BOUNDARY_JUMP_PX,
    BOUNDARY_RADIUS_PX,
    TEXTURELESS_GRADIENT,
    Region,
    find_boundary_pixels,
    find_textureless_pixels,
)
from flowkit.metrics.registry import METRICS, Metric, ScoreKey
from flowkit.metrics.statistics import KERNEL_SUMS, OF_FIRST
from flowkit.options import RunOptions

STILL_PX = 0.1
POOLED = "pooled"
PER_IMAGE = "per-image"
EXPERIMENT = "experiment"
"""The protocol of particle images that have no ground truth."""
VIDEO = "video"
"""The protocol of other frames that have no ground truth."""
EXPERIMENT_METRICS = ("median_test", "divergence", "peak_locking", "displacement")
"""The metrics that only an experiment has."""
UNMASKED = "the score of the valid pixels alone"
"""The name under which results record that the dataset's masks of valid pixels were missing."""
CONVENTION_GROUND_TRUTH = "convention_ground_truth"
"""The results variable that is 1 where a pair was scored with a convention's ground truth instead of the standard."""


@dataclass(frozen=True)
class Protocol:
    """A benchmark's metrics and regions. A run is ranked by the first column of ``headline`` that it has."""

    name: str
    metrics: tuple[str, ...]
    regions: tuple[Region, ...]
    headline: tuple[ScoreKey, ...]
    also_across: tuple[ScoreKey, ...] = ()
    """The columns that a table of several benchmarks shows after the headline's first."""
    template: str = "flow"
    pooled: tuple[str, ...] = ()
    """The metrics that are pooled. All others are per-image."""
    pools_bands: bool = False
    """Whether every metric is pooled in the bands of speed. Per pair, a few fast pixels count as a whole image."""
    with_uncertainty: tuple[str, ...] = ("ause", "spearman")
    for_checks: tuple[str, ...] = ()
    """Statistics that a check or a convention needs, though no metric does."""
    checks_truth: bool = True
    """Whether the ground truth is checked against its frames. Datasets with a fixed format need no such check."""
    has_subpixel_flow: bool = False
    """Whether each pixel has four true vectors, of which the nearest counts."""
    is_relative: bool = False
    """Whether a method is scored against its own reference prediction, with equal weights for a label's values."""

    @property
    def possible_regions(self) -> tuple[Region, ...]:
        """The protocol's regions, and those that any dataset with the required masks has."""
        return tuple(dict.fromkeys((*self.regions, _NOC, _OCC, *_OBJECTS, *_BODY, *_PARTS)))

    def find_region(self, name: str) -> Region | None:
        """Return the region ``name``; None for a custom region."""
        return next((region for region in (SHARED, *BY_BOUNDARY, *self.possible_regions) if region.name == name), None)

    @cached_property
    def mask_sides(self) -> dict[str, tuple[str, bool]]:
        """For each name that stands for one side of one mask: that mask, and whether the side is its outside."""
        sides = {}
        for region in self.possible_regions:
            masks = region.inside + region.outside
            if len(masks) == 1:
                sides[masks[0]] = (masks[0], False)
                sides[region.name] = (masks[0], bool(region.outside))
        return sides

    @cached_property
    def bands(self) -> set[str]:
        """The names of its bands of the true speed."""
        return {region.name for region in self.regions if region.is_band}


def _create_band(low: float, high: float) -> Region:
    if high == math.inf:
        return Region(f"s{low:g}+", f"true speed of {low:g} px or more", speed=(low, high))
    return Region(f"s{low:g}-{high:g}", f"true speed from {low:g} px to under {high:g} px", speed=(low, high))


def _create_bands(*edges: float) -> tuple[Region, ...]:
    return tuple(_create_band(low, high) for low, high in itertools.pairwise((0, *edges, math.inf)))


SHARED = Region("shared", "the positions that are compared where every window method has a valid vector")
SMALL_MOTION = _create_band(STILL_PX, 1)
STILL = _create_band(0, STILL_PX)
BY_BOUNDARY = (
    Region(
        "motion-boundary",
        f"within {BOUNDARY_RADIUS_PX} px of a jump of over {BOUNDARY_JUMP_PX} px in the ground truth, "
        "as flowkit defines it",
        inside=(BOUNDARY,),
        mask_function=find_boundary_pixels,
    ),
    Region("no-boundary", "further from such a jump", outside=(BOUNDARY,)),
)
BY_TEXTURE = (
    Region(
        "textureless",
        f"where frame 1's grey gradient is under {TEXTURELESS_GRADIENT} levels per pixel throughout a 3×3 "
        "neighbourhood; this is flowkit's definition",
        inside=("textureless",),
        mask_function=find_textureless_pixels,
    ),
    Region("textured", "not textureless", outside=("textureless",)),
)
_SPRING_MAPS = (
    Region("low-detail", "where the four true vectors are alike", outside=("detailed",)),
    Region("high-detail", "where they differ", inside=("detailed",)),
    Region("matched", "seen in the other frame too", outside=("unmatched",)),
    Region("unmatched", "not seen in the other frame", inside=("unmatched",)),
    Region("rigid", "moved by the camera alone", outside=("non_rigid",)),
    Region("non-rigid", "moving independently of the camera", inside=("non_rigid",)),
    Region("not-sky", "all but the sky", outside=("sky",)),
    Region("sky", "the sky", inside=("sky",)),
)
_NOC = Region("noc", "not occluded", outside=("occluded",), preferred_ground_truth="flow_noc")
_OCC = Region("occ", "occluded only", inside=("occluded",))
_OBJECTS = (
    Region("bg", "background", outside=("foreground",)),
    Region("fg", "moving objects", inside=("foreground",)),
    Region("noc-bg", "background, not occluded", outside=("occluded", "foreground"), preferred_ground_truth="flow_noc"),
    Region(
        "noc-fg",
        "moving objects, not occluded",
        inside=("foreground",),
        outside=("occluded",),
        preferred_ground_truth="flow_noc",
    ),
)
_BODY = (
    Region("body", "any person", inside=("body",)),
    Region("background", "no person", outside=("body",)),
    Region("hands", "the palms", labels=GROUPS["hands"]),
    Region("fingers", "all 30 finger segments", labels=GROUPS["fingers"]),
)
_PARTS = tuple(Region(name, f"label {label}", labels=(label,)) for name, label in PARTS.items())
_OUTLIER_METRICS = tuple(f"out{k}" for k in range(1, 6))
_ERROR_METRICS = ("epe", "fl", *_OUTLIER_METRICS, "wauc")

_PROTOCOLS = [
    Protocol(
        name="sintel",
        metrics=_ERROR_METRICS,
        regions=(ALL, _NOC, _OCC, *_create_bands(10, 40)),
        headline=(ScoreKey("epe", "all"), ScoreKey("epe", "noc"), ScoreKey("epe", "occ"), ScoreKey("fl", "all")),
        pooled=tuple(METRICS),
        checks_truth=False,
    ),
    Protocol(
        name="kitti2015",
        metrics=(*_ERROR_METRICS, "yield"),
        regions=(ALL, _NOC, _OCC, *_OBJECTS),
        headline=(ScoreKey("fl", "all"), ScoreKey("fl", "noc"), ScoreKey("epe", "all"), ScoreKey("epe", "noc")),
        also_across=(ScoreKey("epe", "all"),),
        pooled=("fl", *_OUTLIER_METRICS, "wauc", "yield"),
    ),
    Protocol(
        name="kitti2012",
        metrics=(*_ERROR_METRICS, "yield"),
        regions=(ALL, _NOC, _OCC),
        headline=(ScoreKey("out3", "noc"), ScoreKey("out3", "all"), ScoreKey("epe", "noc"), ScoreKey("epe", "all")),
        also_across=(ScoreKey("fl", "all"), ScoreKey("epe", "all")),
        pooled=("fl",),
    ),
    Protocol(
        name="spring",
        metrics=("out1", "epe", "fl", "wauc"),
        regions=(ALL, *_SPRING_MAPS, *_create_bands(10, 40)),
        headline=tuple(ScoreKey(metric, "all") for metric in ("out1", "epe", "fl", "wauc")),
        pooled=tuple(METRICS),
        for_checks=("outliers_of_nearest",),
        checks_truth=False,
        has_subpixel_flow=True,
    ),
    Protocol(
        name="robustness",
        metrics=("epe", "out1", "fl", "wauc"),
        regions=(Region("all", "every pixel; the method's clean prediction replaces the ground truth"),),
        headline=tuple(ScoreKey(metric, "all") for metric in ("epe", "out1", "fl")),
        pooled=tuple(METRICS),
        checks_truth=False,
        is_relative=True,
    ),
    Protocol(
        name="human",
        metrics=("epe", "zero_epe", "wauc", "mci"),
        regions=(ALL, *_BODY, *_create_bands(0.5, 1, 3, 10), SMALL_MOTION, *_PARTS),
        headline=(ScoreKey("epe", "body"), ScoreKey("epe", "all"), ScoreKey("mci", "all")),
        template="human",
        for_checks=("moving", "moving_error"),
    ),
    Protocol(
        name="piv",
        metrics=(
            "epe",
            "nepe",
            "relative_epe",
            "zero_epe",
            "bias_u",
            "bias_v",
            "random_u",
            "random_v",
            "wauc",
            "yield",
        ),
        regions=(ALL, *_create_bands(STILL_PX, 1, 2, 4, 8)),
        headline=(
            ScoreKey("nepe", "all"),
            ScoreKey("epe", "all"),
            ScoreKey("relative_epe", "all"),
            ScoreKey("yield", "all"),
        ),
        template="piv",
        with_uncertainty=("ause", "spearman", "within_sigma", "within_2sigma"),
        pools_bands=True,
        for_checks=("relative_coarse",),
    ),
    Protocol(
        name=EXPERIMENT,
        metrics=("mci", "yield", *EXPERIMENT_METRICS),
        regions=(),
        headline=tuple(
            ScoreKey(metric, "all") for metric in ("yield", "median_test", "divergence", "mci", "peak_locking")
        ),
        template="piv",
        with_uncertainty=(),
        checks_truth=False,
    ),
    Protocol(
        name=VIDEO,
        metrics=("mci",),
        regions=(),
        headline=(ScoreKey("mci", "all"), ScoreKey("fb_error", "all")),
        with_uncertainty=(),
        checks_truth=False,
    ),
    Protocol(
        name="general",
        metrics=(*_ERROR_METRICS, "zero_epe"),
        regions=(ALL,),
        headline=(ScoreKey("epe", "all"), ScoreKey("fl", "all")),
    ),
]
PROTOCOLS = {protocol.name: protocol for protocol in _PROTOCOLS}


@dataclass(frozen=True)
class Convention:
    """The differences between a tool's averaging and the standard one."""

    name: str
    meaning: str
    protocols: tuple[str, ...] = tuple(PROTOCOLS)
    averages: Mapping[str, str] = field(default_factory=dict)
    """By protocol, the averaging (`POOLED` or `PER_IMAGE`) of every metric."""
    empty_is_zero: bool = False
    moving_parts_only: bool = False
    subpixel_statistics: Mapping[str, str] = field(default_factory=dict)
    """Where a pixel has four true vectors, the statistics that it uses instead of the server's."""

    @property
    def uses_first_vector(self) -> bool:
        """Whether the ground truth is the first of a pixel's four vectors instead of the nearest."""
        return "error" in self.subpixel_statistics

    def get_averaging(self, protocol: Protocol, metric: Metric, region: str) -> str:
        """Return `POOLED` or `PER_IMAGE`. A custom metric is averaged as EPE is."""
        is_pooled_band = protocol.pools_bands and region in protocol.bands and not metric.is_per_pair
        if metric.always_pooled or is_pooled_band:
            return POOLED
        if not metric.poolable:
            return PER_IMAGE
        name = metric.name if metric.name in METRICS else "epe"
        default = POOLED if name in protocol.pooled else PER_IMAGE
        return self.averages.get(protocol.name, default)


_SINTEL_AND_KITTI = ("sintel", "kitti2015", "kitti2012")
_CONVENTIONS = [
    Convention("standard", "the benchmark's averaging; empty regions are excluded"),
    Convention("raft", "RAFT, SEA-RAFT and PDC-Net", protocols=_SINTEL_AND_KITTI),
    Convention(
        "u2flow",
        "U²Flow: Sintel per-image; an empty region adds 0",
        protocols=_SINTEL_AND_KITTI,
        averages={"sintel": PER_IMAGE},
        empty_is_zero=True,
    ),
    Convention(
        "sea-raft",
        "SEA-RAFT and MEMFOF on Spring: every second true vector, with 0 for NaN; 1 px is an outlier; per-image",
        protocols=("spring",),
        averages={"spring": PER_IMAGE},
        subpixel_statistics={statistic.name: OF_FIRST + statistic.name for statistic in KERNEL_SUMS},
    ),
    Convention(
        "ptlflow",
        "ptlflow, ARFlow, and mmflow at batch size 1: all per-image; an empty region adds 0",
        protocols=(*_SINTEL_AND_KITTI, "general", "spring"),
        averages=dict.fromkeys(PROTOCOLS, PER_IMAGE),
        empty_is_zero=True,
        subpixel_statistics={"outliers": "outliers_of_nearest"},
    ),
    Convention("pooled", "all pooled, as UniMatch's EPE is", averages=dict.fromkeys(PROTOCOLS, POOLED)),
    Convention(
        "humanflow",
        "humanflow2: a part's still pixels, and pairs where it has no error, are left out",
        protocols=("human",),
        moving_parts_only=True,
    ),
]
CONVENTIONS = {convention.name: convention for convention in _CONVENTIONS}


@cache
def get_protocol(name: str, overrides: ProtocolOverrides = ProtocolOverrides()) -> Protocol:  # noqa: B008  (it is frozen)
    """Return the protocol ``name`` with a manifest's ``overrides`` applied."""
    if name not in PROTOCOLS:
        raise make_unknown_error("protocol", name, PROTOCOLS)
    protocol = PROTOCOLS[name]
    headline = tuple(map(ScoreKey.from_token, overrides.headline))
    pooled = tuple(METRICS) if overrides.pooled == ("all",) else overrides.pooled
    for metric in (*dict(headline), *pooled):
        if metric not in METRICS:
            raise make_unknown_error("metric", metric, METRICS)

    if overrides.speed_bands:
        regions = [region for region in protocol.regions if not region.is_band]
        protocol = replace(protocol, regions=(*regions, *_create_bands(*overrides.speed_bands)))
    if headline:
        metrics = tuple(dict.fromkeys((*protocol.metrics, *dict(headline))))
        protocol = replace(protocol, headline=headline, metrics=metrics)
    return replace(protocol, pooled=pooled) if pooled else protocol


def list_optional_regions(options: RunOptions) -> tuple[Region, ...]:
    """Return the regions that the options ``boundaries`` and ``textureless`` add."""
    return (BY_BOUNDARY if options.boundaries else ()) + (BY_TEXTURE if options.textureless else ())


def list_conventions(protocol: Protocol) -> dict[str, Convention]:
    """Return the conventions that are defined for ``protocol``, by name."""
    return {name: convention for name, convention in CONVENTIONS.items() if protocol.name in convention.protocols}


def get_convention(name: str, protocol: Protocol) -> Convention:
    """Return the convention ``name``, or raise `InputError` if it is not defined for ``protocol``."""
    if name not in CONVENTIONS:
        raise make_unknown_error("convention", name, list_conventions(protocol))
    if name not in list_conventions(protocol):
        choices = format_list([*list_conventions(protocol)])
        raise InputError(
            f"The convention {name} is not defined for the protocol {protocol.name}. Choose from: {choices}."
        )
    return CONVENTIONS[name]
