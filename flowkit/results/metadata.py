"""`RunMetadata`: the typed description of a results Dataset, parsed once from its attributes and coordinates."""

import weakref
from collections.abc import Hashable
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from msgspec.structs import asdict, replace

from flowkit.datasets.manifest import has_convention_masks, is_manifest_path
from flowkit.errors import InputError, make_unknown_error
from flowkit.metrics.alignment import Region
from flowkit.metrics.custom import build_custom_metric
from flowkit.metrics.registry import METRICS, Metric, ScoreKey
from flowkit.metrics.statistics import REGIONAL, get_statistic
from flowkit.options import DEFAULT_EPS, PredictionOptions, RunOptions
from flowkit.protocols import (
    BY_BOUNDARY,
    BY_TEXTURE,
    CONVENTION_GROUND_TRUTH,
    EXPERIMENT,
    SHARED,
    STILL,
    get_convention,
    get_protocol,
    list_optional_regions,
)
from flowkit.results.schema import (
    ESTIMATOR,
    METHOD_COORDINATES,
    RunAttributes,
    decode_attributes,
    decode_method,
)

type Rows = np.ndarray | slice
"""Indices along the axis ``pair``."""
EVERY_PAIR = slice(None)

MAX_STILL_SHARE = 0.25
MAX_EPS_SENSITIVITY = 0.2
"""NEPE ranks no methods if still pixels contribute a larger fraction, or if a coarser eps lowers it by more."""

_metadata_by_id: dict[int, RunMetadata] = {}


def get_metadata(results: xr.Dataset) -> RunMetadata:
    """Return the metadata of ``results``, which is cached for as long as that object exists.

    `as_results` returns a new Dataset object, so a user's in-place edit never meets a cached entry.
    """
    key = id(results)
    if key not in _metadata_by_id:
        _metadata_by_id[key] = RunMetadata(
            variables=dict(results.variables), **asdict(decode_attributes(results.attrs))
        )
        weakref.finalize(results, _metadata_by_id.pop, key, None)
    return _metadata_by_id[key]


class RunMetadata(RunAttributes, dict=True, kw_only=True):
    """The run, the methods, the pairs and the available scores of one results Dataset, or of a slice of one."""

    variables: dict[Hashable, xr.Variable]

    def __post_init__(self) -> None:
        self.title = f"Synthetic sample in the {self.benchmark} layout" if self.is_synthetic else self.dataset_title
        self.protocol = get_protocol(self.protocol_name, self.protocol_overrides)
        self.convention = get_convention(self.convention_name, self.protocol)
        self.is_experiment = self.protocol_name == EXPERIMENT

        self.labels = [str(name) for name, variable in self.variables.items() if variable.dims == ("pair",)]
        self.breakdown_labels = list(filter(self.has_label, self.stored_breakdown_labels))
        self.regions = self.get_axis_labels("region")
        self.mci_regions = self.get_axis_labels("mci_region")
        self.regions_by_axis: dict[Hashable, list[str]] = {"region": self.regions, "mci_region": self.mci_regions}

        self.all_methods = self.get_axis_labels(ESTIMATOR)
        self.by_method = {name: decode_method(self.variables, index) for index, name in enumerate(self.all_methods)}
        self.problems = {name: method.problem for name, method in self.by_method.items() if method.problem}
        """The methods that could not be scored, each with the reason."""
        self.methods = [name for name in self.all_methods if name not in self.problems]
        """The methods that were scored."""
        self.is_scored = np.isin(self.all_methods, self.methods)
        self.variant_by_method = {name: method.variant or name for name, method in self.by_method.items()}
        """The variant that each method is a seed of. It defaults to the method's name."""
        self.variants: dict[str, list[str]] = {}
        """The scored seeds of each variant."""
        for name in self.methods:
            self.variants.setdefault(self.variant_by_method[name], []).append(name)
        self.has_variants = any(self.get_method_values("variant").values())

    def get_axis_labels(self, axis: str) -> list[str]:
        """Return the labels along ``axis``; none if the results lack it."""
        return self.variables[axis].values.tolist() if axis in self.variables else []

    @cached_property
    def options(self) -> RunOptions:
        """The stored options, updated for the methods, regions and convention of this slice."""
        metrics = self.get_metrics()
        implied = {
            *self.protocol.metrics,
            *self.protocol.with_uncertainty,
            "yield",
            "mci_dropped",
            "occlusion_f1",
            "fb_error",
        }
        tokens = ["/".join(filter(None, key)) for key in self.requested_scores]
        tokens += [metric for metric in metrics if metric not in implied]
        is_default_encoding = self.truth_encoding == "kitti" and not is_manifest_path(self.manifest)
        has_windows = set(self.get_method_values("points").values()) != {"pixels"} and not self.is_experiment
        compare = self.stored_options.compare if has_windows else "centres"
        return replace(
            self.stored_options,
            split=self.split,
            truth_encoding=None if is_default_encoding else self.truth_encoding,
            convention=self.convention_name,
            metrics=tuple(dict.fromkeys(tokens)),
            boundaries=BY_BOUNDARY[0].name in self.regions,
            textureless=self.stored_options.textureless and BY_TEXTURE[0].name in self.regions,
            eps=self.stored_options.eps if "nepe" in metrics else DEFAULT_EPS,
            compare=compare,
            window=self.stored_options.window if compare == "window" else 0,
            baseline=self.declared_baseline,
            keep_going=bool(self.problems),
            hash="sha256" in self.variables,
        )

    def find_region(self, name: str) -> Region | None:
        """Return the definition of the region ``name``; None if it is a custom one."""
        optional_regions = {region.name: region for region in list_optional_regions(self.options)}
        return optional_regions.get(name) or self.protocol.find_region(name)

    # Methods

    def get_method_values(self, field: str) -> dict:
        """Return each method's value of the coordinate ``method_<field>``."""
        return dict(zip(self.all_methods, self.get_axis_labels(METHOD_COORDINATES[field]), strict=True))

    def get_prediction_options(self, name: str) -> PredictionOptions:
        """Return the directories and the options that the method ``name`` was scored with."""
        return self.by_method[name].options

    @property
    def data_path(self) -> str:
        """The dataset's directory as it was typed; empty if the ground truth was in memory."""
        return next((method.data for method in self.by_method.values() if method.data), "")

    @property
    def window_methods(self) -> list[str]:
        """The methods that are scored at the positions of their window vectors."""
        return [name for name, method in self.by_method.items() if method.points == "windows"]

    @property
    def shares_points(self) -> bool:
        """Whether the methods are scored at different positions, and so are ranked in the region ``shared``."""
        return bool(self.window_methods) and len(self.methods) > 1 and not self.is_experiment

    @property
    def has_seeds(self) -> bool:
        """Whether any variant has several seeds."""
        return len(self.variants) < len(self.methods)

    @property
    def declared_baseline(self) -> str | None:
        """The variant that the user named as the baseline, whether or not it could be scored."""
        baselines = [name for name, method in self.by_method.items() if method.is_baseline]
        return self.variant_by_method[baselines[0]] if baselines else None

    @property
    def baseline(self) -> str | None:
        """The baseline variant, if it was scored."""
        return self.declared_baseline if self.declared_baseline in self.variants else None

    @cached_property
    def trained_methods(self) -> set[str]:
        """The methods that are declared as trained on this split. A bare benchmark means its training split."""
        names = {f"{self.benchmark}/{self.split}".lower()}
        if self.is_training_split or self.split == "all":
            names.add(self.benchmark.lower())
        return {
            name for name, method in self.by_method.items() if names & set(map(str.lower, method.options.trained_on))
        }

    @property
    def trained_variants(self) -> set[str]:
        """The variants of which any seed is declared as trained on this split."""
        return {self.variant_by_method[method] for method in self.trained_methods}

    # Pairs

    @cached_property
    def pairs(self) -> list[str]:
        """The pairs' ids."""
        return self.get_axis_labels("pair")

    def has_label(self, label: str) -> bool:
        """Return whether the pairs have ``label``."""
        return label in self.labels or f"label_{label}" in self.labels

    def get_label_coordinate(self, label: str) -> str:
        """Return the name of a label's coordinate, which has the prefix ``label_`` if the plain name was taken."""
        if not self.has_label(label):
            raise make_unknown_error("label", label, self.labels)
        return label if label in self.labels else f"label_{label}"

    def get_label_values(self, label: str) -> np.ndarray:
        """Return each pair's value of ``label``."""
        return self.variables[self.get_label_coordinate(label)].values

    @cached_property
    def subsets(self) -> dict[str, Rows]:
        """The pairs of each subset that has a headline: all of them, or those of each of Sintel's passes."""
        if not self.subset_label:
            return {"all": EVERY_PAIR}
        values = self.get_label_values(self.subset_label)
        return {str(value): np.flatnonzero(values == value) for value in np.unique(values)}

    @cached_property
    def sequence_codes(self) -> np.ndarray:
        """The integer code of each pair's sequence, which is the unit of resampling."""
        if not self.sequence_label:
            return np.arange(len(self.pairs))
        return pd.factorize(self.get_label_values(self.sequence_label), sort=True, use_na_sentinel=False)[0]

    @property
    def sequence_noun(self) -> str:
        """The name of an independent unit: scene, sequence or pair."""
        return self.sequence_label or "pair"

    @property
    def pair_counts(self) -> dict[str, tuple[int, int]]:
        """For each subset, the number of scored pairs and the number of pairs that it should have."""
        counts = {}
        for subset, rows in self.subsets.items():
            scored_count = len(self.pairs) if isinstance(rows, slice) else len(rows)
            counts[subset] = (scored_count, self.listed_pair_count or max(self.present_pair_count, scored_count))
        return counts

    @property
    def coverage(self) -> str:
        """The "n of N" that every table states."""
        texts = {subset: f"{scored:,} of {listed:,}" for subset, (scored, listed) in self.pair_counts.items()}
        if "all" in texts:
            return f"{texts['all']} pairs"
        if len(texts) > 1 and len(set(texts.values())) == 1:
            return f"{next(iter(texts.values()))} pairs in each {self.subset_label}"
        return " and ".join(f"{text} {subset} pairs" for subset, text in texts.items())

    @property
    def scope(self) -> str:
        """The dataset, the split and the coverage, as text."""
        split = "" if self.split == "all" else f", {self.split} split"
        return f"{self.title}{split}, {self.coverage}"

    # Scores

    @property
    def _uses_convention_ground_truth(self) -> np.ndarray:
        """A method × pair mask of the sums that used a convention's ground truth instead of the standard one."""
        if CONVENTION_GROUND_TRUTH not in self.variables:
            return np.zeros(self.variables["rules_hash"].shape, bool)
        return self.variables[CONVENTION_GROUND_TRUTH].values == 1

    def has_masks_of(self, convention: str) -> bool:
        """Return whether the stored sums cover the pixels that ``convention`` scores."""
        if self.protocol.has_subpixel_flow:  # the sums of both ground truths are stored
            return True
        expected = has_convention_masks(self.benchmark, convention)
        return bool((self._uses_convention_ground_truth[self.is_scored] == expected).all())

    def validate_masks(self) -> None:
        """Raise `InputError` if any stored sum covers other pixels than the results' convention scores."""
        convention = self.convention_name
        if not self.has_masks_of(convention):
            raise InputError(
                f"On {self.benchmark}, the convention {convention} scores other pixels than some or all of these "
                f'results cover. Score every method again with `convention="{convention}"`.'
            )

    @cached_property
    def unavailable_metrics(self) -> dict[str, list[str]]:
        """By method, the stored metrics that used another ground-truth vector than the convention does."""
        if not self.protocol.has_subpixel_flow:
            return {}
        has_other_vector = (self._uses_convention_ground_truth != self.convention.uses_first_vector).any(axis=1)
        return {
            name: [metric for metric in method.metrics.split() if self.get_metric(metric).has_one_ground_truth]
            for (name, method), is_affected in zip(self.by_method.items(), has_other_vector, strict=True)
            if is_affected
        }

    def get_metrics(self, method: str | None = None) -> list[str]:
        """Return the names of the metrics that ``method`` has, or that any method has."""
        metrics = []
        for name in [method] if method else self.all_methods:
            unavailable = self.unavailable_metrics.get(name, ())
            metrics += [metric for metric in self.by_method[name].metrics.split() if metric not in unavailable]
        return list(dict.fromkeys(metrics))

    def get_metric(self, name: str) -> Metric:
        """Return a built-in metric, or a custom one as the results describe it."""
        if name in METRICS:
            return METRICS[name]
        for method in self.by_method.values():
            if name in method.own_metrics:
                return build_custom_metric(name, **method.own_metrics[name])
        raise make_unknown_error("metric", name, self.get_metrics())

    @cached_property
    def requested_scores(self) -> list[ScoreKey]:
        """The scores in the option ``metrics``. The region is empty where none was named."""
        keys = dict.fromkeys(ScoreKey.from_token(token, "") for token in self.stored_options.metrics)
        return [key for key in keys if key.metric in self.get_metrics()]

    def get_regions(self, metric: str) -> list[str]:
        """Return the regions in which ``metric`` has a value. A per-pair score has the first, and any requested."""
        statistic = get_statistic(self.get_metric(metric).needs[0])
        if statistic and statistic.dims in (("region",), ("mci_region",)):
            return self.regions_by_axis[statistic.dims[0]]
        if not self.first_region:  # there is no ground truth
            return self.mci_regions[:1]
        regions = {self.first_region}
        if REGIONAL + metric in self.variables:
            regions.update(key.region for key in self.requested_scores if key.metric == metric)
        return [region for region in self.regions if region in regions]

    def has_score(self, key: ScoreKey, method: str | None = None) -> bool:
        """Return whether ``method``, or any method, has the score ``key``."""
        return key.metric in self.get_metrics(method) and key.region in self.get_regions(key.metric)

    def get_comparable_key(self, key: ScoreKey) -> ScoreKey:
        """Return the score at shared positions that replaces a whole-image ``key``, or else ``key`` itself."""
        shared = ScoreKey(key.metric, SHARED.name)
        return shared if key.region == "all" and self.shares_points and self.has_score(shared) else key

    def is_comparable(self, key: ScoreKey) -> bool:
        """Return whether all methods that have the score ``key`` have it at the same positions."""
        if self.is_experiment:
            return False
        if not self.shares_points or key.region == SHARED.name or key.metric == "yield":
            return True
        return not any(self.has_score(key, method) for method in self.window_methods)

    @cached_property
    def headline(self) -> list[ScoreKey]:
        """The headline table's columns: the protocol's, then those of any additional metrics."""
        keys = list(filter(self.has_score, self.protocol.headline))
        if not keys:  # a manifest's custom headline needs a region that this run lacks
            keys = list(filter(self.has_score, get_protocol(self.protocol.name).headline))
        shown_metrics = {key.metric for key in keys}
        additional = [ScoreKey(metric, "") for metric in self.get_metrics() if metric not in self.protocol.metrics]
        for metric, region in (*self.requested_scores, *additional):
            if not region and self.get_metric(metric).better and metric not in shown_metrics:
                keys += [ScoreKey(metric, first) for first in self.get_regions(metric)[:1]]
        for key in self.requested_scores:
            if key.region:
                indices = [index for index, other in enumerate(keys) if other.metric == key.metric]
                keys.insert(indices[-1] + 1 if indices else len(keys), key)
        if self.shares_points:
            keys = [*map(self.get_comparable_key, keys), ScoreKey("epe", "all")]
        if "nepe" in dict(keys) and self.is_nepe_meaningless():
            leading = [key for key in keys if key.metric in ("epe", "relative_epe")][:2]
            keys = [*leading, *keys]
        return list(filter(self.has_score, dict.fromkeys(keys)))

    @property
    def ranking_key(self) -> ScoreKey:
        """The score that ranks methods and pairs: the headline's first, or MCI in an experiment."""
        return ScoreKey("mci", "all") if self.is_experiment else self.headline[0]

    def compute_nepe_sensitivity(self, method: str, rows: Rows = EVERY_PAIR) -> tuple[float, float] | None:
        """Return the fraction of NEPE from still pixels, and its relative decrease under a coarser eps."""
        if "relative_coarse" not in self.variables or not self.has_score(ScoreKey("nepe", STILL.name)):
            return None

        def get_sums(name: str, region: str) -> np.ndarray:
            return self.variables[name].values[self.all_methods.index(method), rows, self.regions.index(region)]

        pixels = np.maximum(get_sums("pixels", "all"), 1)
        total = (get_sums("relative", "all") / pixels).sum()
        still = (get_sums("relative", STILL.name) / pixels).sum()
        coarse = (get_sums("relative_coarse", "all") / pixels).sum()
        return (still / total, 1 - coarse / total) if total else (0.0, 0.0)

    def is_nepe_meaningless(self, rows: Rows = EVERY_PAIR) -> bool:
        """Return whether still pixels dominate any method's NEPE on the pairs ``rows``."""
        sensitivities = filter(None, (self.compute_nepe_sensitivity(method, rows) for method in self.methods))
        return any(share > MAX_STILL_SHARE or decrease > MAX_EPS_SENSITIVITY for share, decrease in sensitivities)


def assign_convention(results: xr.Dataset, convention: str | None) -> xr.Dataset:
    """Return the same sums under ``convention``, or ``results`` itself if that is None."""
    if convention is None:
        return results
    converted = results.assign_attrs(convention=convention)
    get_metadata(converted).validate_masks()
    return converted


def assign_baseline(results: xr.Dataset, baseline: str | None) -> xr.Dataset:
    """Return the same sums with the method or variant ``baseline`` as the baseline, if that is not None."""
    if baseline is None:
        return results
    metadata = get_metadata(results)
    variant = baseline if baseline in metadata.variants else metadata.variant_by_method.get(baseline)
    if variant not in metadata.variants:
        raise make_unknown_error("baseline", baseline, metadata.variants)
    is_baseline = [other == variant for other in metadata.variant_by_method.values()]
    return results.assign_coords({METHOD_COORDINATES["is_baseline"]: (ESTIMATOR, is_baseline)})
