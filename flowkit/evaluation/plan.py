"""What to compute for each pair, decided once from the metrics' needs and the inputs that the run has."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flowkit.datasets.applicability import InapplicableOptionError, validate_run_options
from flowkit.datasets.ground_truth import FRAME_FIELDS, GROUND_TRUTH_FIELDS, REGION_PREFIX
from flowkit.datasets.manifest import Manifest
from flowkit.errors import InputError, attribute_errors_to, format_keyword, format_list, make_unknown_error
from flowkit.metrics.alignment import Region, RegionSet
from flowkit.metrics.custom import CustomMetric, hash_callable
from flowkit.metrics.registry import METRICS, Metric, ScoreKey
from flowkit.metrics.statistics import (
    ALWAYS,
    FIXED_AXES,
    KERNEL_SUMS,
    OF_FIRST,
    REGION,
    REGIONAL,
    REGISTRY,
    ComputeFunction,
    Statistic,
)
from flowkit.options import SIZED_KINDS, PredictionOptions, RunOptions
from flowkit.protocols import (
    CONVENTIONS,
    EXPERIMENT,
    EXPERIMENT_METRICS,
    SHARED,
    UNMASKED,
    VIDEO,
    Protocol,
    get_convention,
    get_protocol,
    list_optional_regions,
)

_MASK_SOURCES = {"occluded": "flow_noc", "body": "parts"}
"""The field from which a mask is derived if it has no file."""
_FIELD_DESCRIPTIONS = {
    "flow": "the ground truth for all pixels",
    "occluded": "occlusion masks",
    "foreground": "object maps",
    "body": "body masks",
    "parts": "body-part labels",
    "detailed": "detail maps",
    "unmatched": "match maps",
    "non_rigid": "rigid maps",
    "sky": "sky maps",
}


class Step(NamedTuple):
    """One alignment of a pair, and the statistics that are computed on it."""

    region_set: RegionSet
    uses_first_vector: bool
    targets: dict[ComputeFunction, dict[str, np.ndarray | None]]
    """For each function, its statistics, each with the indices of the regions to fill; None fills the whole value."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The description of a run that is sent to every worker."""

    options: RunOptions
    protocol: Protocol
    metrics: tuple[str, ...]
    custom_metrics: tuple[CustomMetric, ...]
    custom_regions: tuple[Region, ...]
    regions: tuple[Region, ...]
    inputs: tuple[str, ...]
    """The dataset's field names, and whatever else a `Statistic` requires and the run has."""
    left_out: dict[str, str] = field(default_factory=dict)
    """What cannot be computed, with the input that it needs."""

    @property
    def custom_definitions(self) -> dict[str, dict[str, str]]:
        """The description of each custom metric and region function that the results store."""
        hashes = {
            region.inside[0]: {"code_hash": hash_callable(region.mask_function)} for region in self.custom_regions
        }
        return hashes | {metric.name: metric.definition for metric in self.custom_metrics}

    @property
    def has_functions(self) -> bool:
        """Whether a user's function computes a metric or a region."""
        return bool(self.custom_metrics or self.custom_regions)

    @property
    def shares_points(self) -> bool:
        """Whether each method is also scored in the area that all of them share."""
        return "shared" in self.inputs

    @property
    def uses_first_vector(self) -> bool:
        """Whether the convention's ground truth is the first of a pixel's four vectors."""
        return CONVENTIONS[self.options.convention].uses_first_vector

    @cached_property
    def uses_frames(self) -> bool:
        """Whether every pair's frames must be decoded."""
        return "frames_hash" in self.statistics or any("frames" in item.requires for item in self.statistics.values())

    @property
    def mci_regions(self) -> tuple[str, ...]:
        """The regions of MCI; none if the run lacks that metric."""
        if "mci" not in self.metrics:
            return ()
        return ("all", "body") if "body" in self.inputs else ("all",)

    def validate_options(self, has_windows: bool) -> None:
        """Refuse a run option that cannot apply. PIV accepts ``compare`` for dense flow, which does not need it."""
        compares_windows = "ground_truth" in self.inputs and (has_windows or self.protocol.name == "piv")
        validate_run_options(self.options, compares_windows=compares_windows, has_nepe="nepe" in self.metrics)

    def get_metric(self, name: str) -> Metric:
        """Return one of the run's metrics."""
        return find_metric(name, self.custom_metrics)

    @cached_property
    def statistics(self) -> dict[str, Statistic]:
        """The statistics of the run, by name."""
        needed = {ALWAYS, *self.protocol.for_checks}
        for name in self.metrics:
            needed.update(self.get_metric(name).needs)
        needed.update(REGIONAL + token.partition("/")[0] for token in self.options.metrics if "/" in token)
        if any(name in FRAME_FIELDS for region in self.regions for name in region.parameters):
            needed.add("frames_hash")
        statistics: dict[str, Statistic] = {}
        for statistic in (*REGISTRY.values(), *(metric.statistic for metric in self.custom_metrics)):
            is_needed = statistic.name in needed or statistic.stored_with in (ALWAYS, *statistics)
            if is_needed and set(statistic.requires) <= set(self.inputs):
                statistics[statistic.name] = statistic
        return statistics

    @cached_property
    def record_dtype(self) -> np.dtype:
        """The type of one method's record on one pair: its statistics, and the signature of its files."""
        axes = {**FIXED_AXES, "region": self.regions, "mci_region": self.mci_regions}
        fields = [("file_signature", np.float64, ())]
        for name, statistic in self.statistics.items():
            fields.append((name, statistic.dtype, tuple(len(axes[dim]) for dim in statistic.dims)))  # type: ignore
        return np.dtype(fields)

    def create_records(self, pair_count: int, method_count: int) -> np.ndarray:
        """Return pair × method records that are NaN throughout."""
        return np.full((pair_count, method_count), np.nan, self.record_dtype)

    def unpack(self, records: np.ndarray) -> dict[str, np.ndarray]:
        """Return views of pair × method ``records`` as method × pair arrays, by statistic."""
        return {name: records.T[name] for name in self.statistics}

    @cached_property
    def steps(self) -> list[Step]:
        """The alignments of each prediction. The first has the first region, and the statistics without regions."""
        regions_by_field = defaultdict(list)
        for region in self.regions:
            if region != SHARED:
                regions_by_field[region.get_ground_truth_field(self.inputs)].append(region)
        first_field = next(iter(regions_by_field), "flow")
        regions = regions_by_field.pop(first_field, [SHARED])
        names = list(self.statistics)
        if "subpixels" not in self.inputs:
            other_steps = [self._create_regional_step(*item) for item in regions_by_field.items()]
            return [self._create_step(first_field, regions, names), *other_steps]

        # The kernel's sums are stored for both vectors, and every other statistic for the convention's.
        nearest_names = [statistic.name for statistic in KERNEL_SUMS if statistic.name in names]
        first_names = [OF_FIRST + name for name in nearest_names]
        other_names = [name for name in names if name not in nearest_names + first_names]
        (first_names if self.uses_first_vector else nearest_names).extend(other_names)
        return [
            self._create_step(first_field, regions, nearest_names),
            self._create_step(first_field, regions, first_names, uses_first_vector=True),
        ]

    @cached_property
    def shared_step(self) -> Step:
        """The alignment that fills the region ``shared``."""
        return self._create_regional_step("flow", [SHARED])

    def _create_regional_step(self, ground_truth_field: str, regions: list[Region]) -> Step:
        names = [name for name, statistic in self.statistics.items() if statistic.dims == REGION]
        return self._create_step(ground_truth_field, regions, names)

    def _create_step(
        self, ground_truth_field: str, regions: list[Region], names: list[str], *, uses_first_vector: bool = False
    ) -> Step:
        terms = [statistic.name for statistic in KERNEL_SUMS if statistic.name in self.statistics]
        if uses_first_vector:
            terms = ["from1" if term == "over1" else term for term in terms]
        region_set = RegionSet(regions, ground_truth_field, terms, self.options.eps)
        indices = None
        if self.regions and tuple(region_set.regions) != self.regions:
            indices = np.array([self.regions.index(region) for region in region_set.regions])
        targets: dict[ComputeFunction, dict[str, np.ndarray | None]] = defaultdict(dict)
        for name in names:
            statistic = self.statistics[name]
            if statistic.compute:
                targets[statistic.compute][name] = indices if statistic.dims == REGION else None
        return Step(region_set, uses_first_vector, targets)


def find_metric(name: str, custom_metrics: Sequence[CustomMetric]) -> Metric:
    """Return the built-in metric ``name``, or the one among ``custom_metrics``."""
    metrics = METRICS | {custom.name: custom.metric for custom in custom_metrics}
    if name not in metrics:
        raise make_unknown_error("metric", name, metrics)
    return metrics[name]


def make_plan(
    manifest: Manifest,
    field_names: Collection[str],
    methods: Mapping[str, PredictionOptions],
    options: RunOptions,
    window_methods: Sequence[str],
    custom_metrics: Sequence[CustomMetric],
    custom_regions: tuple[Region, ...],
) -> Plan:
    """Plan the scoring of ``methods`` on a dataset that has ``field_names``, and refuse what cannot be computed."""
    protocol = _get_manifest_protocol(manifest)
    inputs = _add_derived_fields([*field_names, "flow"] if protocol.is_relative else field_names)
    if protocol.name == "piv" and inputs.isdisjoint(GROUND_TRUTH_FIELDS):
        protocol = get_protocol(EXPERIMENT)
    if protocol.name == "general" and inputs.isdisjoint(GROUND_TRUTH_FIELDS):
        protocol = get_protocol(VIDEO)
    with attribute_errors_to("convention", options.convention):
        get_convention(options.convention, protocol)
    if options.compare == "window" and not options.window:
        raise InputError('`compare="window"` needs the window size, which exports lack. Pass it, such as `window=32`.')
    has_midpoints = any(method.vectors_at == "midpoint" for method in methods.values())
    if protocol.has_subpixel_flow and (window_methods or has_midpoints):
        raise InputError(
            f"{manifest.name} needs dense forward flow, not window vectors or midpoint vectors. Predict that."
        )

    regions, left_out = select_regions(protocol, [*field_names, *inputs])
    if not regions and any(name.startswith(REGION_PREFIX) for name in field_names):
        raise InputError(
            "Regions need a ground truth, and these pairs have none. Use the column mask, or add the column flow."
        )
    if options.boundaries and (manifest.sparse or protocol.is_relative or "flow" not in inputs):
        raise InapplicableOptionError("boundaries", True, "it needs a dense ground truth, which this data lacks")
    if options.textureless and not inputs >= {"frames", "flow"}:
        raise InapplicableOptionError("textureless", True, "it needs both frames and a ground truth for each pair")
    for region in (*list_optional_regions(options), *custom_regions):
        if protocol.find_region(region.name) not in (None, region) or region.name in [other.name for other in regions]:
            raise InputError(f"The region name '{region.name}' is already in use. Rename your region.")
        missing = {"flow", *region.parameters} - inputs
        if not protocol.is_relative:
            missing.discard("ground_truth")
        if missing:
            raise InputError(f"The region {region.name} needs {min(missing)}, which the pairs lack. Remove the region.")
        regions.append(region)
    missing_masks = set(manifest.ground_truth_rules.masks) & manifest.files.keys() - inputs
    if regions and missing_masks and "mask" not in field_names:
        left_out[UNMASKED] = "the dataset's masks"
    if window_methods and len(methods) > 1 and "flow" in inputs:
        if any(region.name == SHARED.name for region in regions):
            raise InputError(f"The region name '{SHARED.name}' is reserved in a run with window vectors. Rename it.")
        regions.insert(1, SHARED)
        inputs.add("shared")
    if window_methods:
        inputs.add("windows")
    if regions:
        inputs.add("ground_truth")
        if protocol.has_subpixel_flow:
            inputs.add("subpixels")
    if any(method.scored_kind in SIZED_KINDS for method in methods.values()):
        inputs.add("distribution")

    requested = [ScoreKey.from_token(token).metric for token in options.metrics]
    for token, name in zip(options.metrics, requested, strict=True):
        with attribute_errors_to("metrics", token):
            _validate_requested_metric(find_metric(name, custom_metrics), protocol, methods.values(), inputs)
            _validate_requested_region(token, regions)
    applicable = [
        name
        for name in (*protocol.with_uncertainty, "occlusion_f1", "fb_error")
        if any(map(METRICS[name].applies_to, methods.values()))
    ]
    metrics = [*protocol.metrics, *manifest.metrics, *requested, *applicable]
    if "occlusion_f1" in metrics and inputs.isdisjoint(("occluded", "unmatched")):
        raise InputError(
            "`occlusion=` needs ground-truth occlusion masks, which this data lacks. Add them, or remove the option."
        )
    frame_metrics = [name for name, metric in METRICS.items() if metric.needs_frames]
    if not regions and protocol.name != EXPERIMENT:
        metrics = [name for name in metrics if not find_metric(name, custom_metrics).needs_ground_truth]
    if not set(metrics).isdisjoint(frame_metrics):
        if "frames" in inputs:
            metrics += frame_metrics
        else:
            metrics = [name for name in metrics if name not in frame_metrics]
            left_out["mci"] = "frames"
    if "mci" in metrics and protocol.name != EXPERIMENT and (window_methods or has_midpoints):
        cause = f"{window_methods[0]} has window vectors" if window_methods else '`vectors_at="midpoint"` is set'
        with attribute_errors_to("metrics", "mci"):
            raise InputError(f"MCI needs dense forward flow, and {cause}. Score that method in a run without mci.")
    return Plan(
        options=options,
        protocol=protocol,
        metrics=tuple(dict.fromkeys(metrics)),
        custom_metrics=tuple(custom_metrics),
        custom_regions=custom_regions,
        regions=tuple(regions),
        inputs=tuple(sorted(inputs)),
        left_out=left_out,
    )


def _add_derived_fields(field_names: Collection[str]) -> set[str]:
    """Return ``field_names`` with the masks that are derived from them, and with ``frames`` if both are there."""
    inputs = {*field_names, *(mask for mask, source in _MASK_SOURCES.items() if source in field_names)}
    if "invalid" in inputs:
        inputs.add("mask")
    if inputs.issuperset(FRAME_FIELDS):
        inputs.add("frames")
    return inputs


def _get_manifest_protocol(manifest: Manifest) -> Protocol:
    """Return a manifest's protocol, whose headline must name regions that the dataset can have."""
    try:
        protocol = get_protocol(manifest.protocol, manifest.scoring)
        for _, name in protocol.headline:
            if not (protocol.find_region(name) or manifest.table or REGION_PREFIX + name in manifest.files):
                raise make_unknown_error("region", name, [region.name for region in protocol.regions])
    except InputError as error:
        raise InputError(f"The manifest of {manifest.name}: {error}") from None
    return protocol


def _validate_requested_metric(
    metric: Metric, protocol: Protocol, methods: Collection[PredictionOptions], inputs: Collection[str]
) -> None:
    """Raise `InputError` if the run lacks an input of a metric that the user named."""
    if metric.name in EXPERIMENT_METRICS and protocol.name != EXPERIMENT:
        raise InputError(f"{metric.name} is for particle images that have no ground truth. Remove the metric.")
    if metric.needs_frames and "frames" not in inputs:
        raise InputError("MCI needs both frames of each pair, and this data has none. Add them, or remove mci.")
    is_available = not metric.needs_ground_truth or (protocol.name == EXPERIMENT and metric.name in protocol.metrics)
    if "ground_truth" not in inputs and not is_available:
        keyword = format_keyword("metrics", metric.name)
        raise InputError(f"{keyword} needs a ground truth, which the pairs lack. Add it, or remove the metric.")
    require_inputs(metric, methods)


def require_inputs(metric: Metric, methods: Collection[PredictionOptions]) -> None:
    """Raise `InputError` if none of ``methods`` has the uncertainty or the occlusion map that ``metric`` needs."""
    if any(map(metric.applies_to, methods)):
        return
    if metric.required_option:
        raise InputError(f"{metric.name} needs `{metric.required_option}=`, which no method has. Add it.")
    kinds = sorted({method.scored_kind for method in methods} - {""})
    if not kinds:
        raise InputError(
            f"No method has an uncertainty that gives {metric.name}. Add `uncertainty=` and `uncertainty_kind=`."
        )
    reason = "ranks the pixels, and does not state their errors' size"
    if kinds[0] in SIZED_KINDS:
        reason = "is not a Gaussian σ"
    raise InputError(
        f"An uncertainty of the kind {kinds[0]} {reason}, so it gives no {metric.name}. Remove that metric or, "
        f"if the maps are one of {format_list(metric.uncertainty_kinds)}, set `uncertainty_kind=`."
    )


def _validate_requested_region(token: str, regions: list[Region]) -> None:
    """Raise `InputError` if ``token`` has the form METRIC/REGION, and the run cannot give that score."""
    metric, separator, name = token.partition("/")
    if not separator:
        return
    is_ranking = REGIONAL + metric in REGISTRY
    if metric in METRICS and not is_ranking and REGISTRY[METRICS[metric].needs[0]].dims != REGION:
        raise InputError(f"{metric} has no value by region. Remove /{name} from {token}.")
    names = [region.name for region in regions if region != SHARED or not is_ranking]
    if name not in names:
        raise make_unknown_error(f"region of {metric}", name, names)


def select_regions(protocol: Protocol, field_names: Collection[str]) -> tuple[list[Region], dict[str, str]]:
    """Return the regions that ``field_names`` give, and the input that each of the protocol's other regions needs."""
    candidates = {region.name: region for region in protocol.possible_regions}
    for field_name in field_names:
        if field_name.startswith(REGION_PREFIX):
            name = field_name.removeprefix(REGION_PREFIX)
            if name == "all":
                raise InputError("A region cannot be named 'all'. Rename it, or use it as the mask of scored pixels.")
            candidates[name] = Region(name, "a custom mask", inside=(field_name,))

    available = _add_derived_fields(field_names)
    regions = []
    left_out = {}
    for region in candidates.values():
        needed = [region.get_ground_truth_field(available), *region.inside, *region.outside]
        if region.labels:
            needed.append("parts")
        missing = [name for name in needed if name not in available]
        if not missing:
            regions.append(region)
        elif region in protocol.regions or region not in protocol.possible_regions:
            left_out[region.name] = _FIELD_DESCRIPTIONS[missing[0]]
    return regions, left_out if regions else {}
