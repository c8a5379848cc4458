"""Aggregate the stored sums into scores: over pairs, over groups of pairs, and over seeds."""

import math
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from flowkit.datasets.ground_truth import PARTS
from flowkit.datasets.pairs import format_label
from flowkit.metrics.calibration import compute_excess_coverage
from flowkit.metrics.registry import ScoreKey
from flowkit.metrics.statistics import REGIONAL
from flowkit.protocols import POOLED
from flowkit.results.metadata import EVERY_PAIR, Rows, get_metadata
from flowkit.results.schema import ESTIMATOR

type Array = np.ndarray


class Groups:
    """The pairs grouped by their values of ``labels``, in ascending order. Without labels there is one group."""

    def __init__(self, results: xr.Dataset, labels: Sequence[str]) -> None:
        self._metadata = get_metadata(results)
        self.labels = list(labels)
        self.levels: list[Array] = []
        """The distinct values of each label."""
        self.pair_groups = np.zeros(results.sizes["pair"], int)
        """The index of each pair's group."""
        pair_codes = np.zeros((len(labels), len(self.pair_groups)), int)
        for codes, label in zip(pair_codes, labels, strict=True):
            values = self._metadata.get_label_values(label)
            codes[:], levels = pd.factorize(values, sort=label != "pair", use_na_sentinel=False)
            self.pair_groups, _ = pd.factorize(self.pair_groups * len(levels) + codes, sort=True)
            self.levels.append(levels)
        _, first_rows, self.sizes = np.unique(self.pair_groups, return_index=True, return_counts=True)
        self.codes = pair_codes[:, first_rows]
        """A label × group array of indices into ``levels``."""

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def names(self) -> Array:
        """Each group's name, such as ``all``, ``clean`` or ``flow_type=channel,speed=4``."""
        parts = []
        for label in self.labels:
            prefix = "" if label == self._metadata.subset_label else f"{label}="
            parts.append([prefix + format_label(value) for value in self.get_values(label).tolist()])
        return np.array(list(map(",".join, zip(*parts, strict=True))) or ["all"], object)

    def sum(self, values: Array) -> Array:
        """Return each group's sum of ``values``, whose first axis is the pair."""
        if len(self) == 1:
            return values.sum(axis=0, keepdims=True, dtype=float)
        totals = np.zeros((len(self), *values.shape[1:]))
        np.add.at(totals, self.pair_groups, values.astype(float))
        return totals

    def get_rows(self) -> list[Array]:
        """Return the indices of each group's pairs."""
        return np.split(self.pair_groups.argsort(kind="stable"), self.sizes.cumsum()[:-1])

    def get_values(self, label: str) -> Array:
        """Return each group's value of ``label``."""
        index = self.labels.index(label)
        return self.levels[index][self.codes[index]]


class GroupScores(NamedTuple):
    """One score in each group, with the numbers of pairs and pixels that it covers."""

    scores: Array
    pair_counts: Array
    pixel_counts: Array


def get_variable(results: xr.Dataset, name: str, method: str) -> Array:
    """Return the values of the variable ``name`` for ``method``. The first axis is the pair."""
    return results.variables[name].values[get_metadata(results).all_methods.index(method)]


def get_pair_sums(results: xr.Dataset, method: str, name: str, region: str) -> Array:
    """Return each pair's value of the statistic ``name`` in ``region``, against the convention's ground truth."""
    metadata = get_metadata(results)
    if metadata.protocol.has_subpixel_flow:
        name = metadata.convention.subpixel_statistics.get(name, name)
    if region != metadata.first_region and REGIONAL + name in results.variables:
        name = REGIONAL + name
    values = get_variable(results, name, method)
    regions = metadata.regions_by_axis.get(results.variables[name].dims[-1])
    return values[:, regions.index(region)].copy() if regions else values  # arithmetic on strided columns is slow


def _get_metric_sums(results: xr.Dataset, method: str, key: ScoreKey) -> dict[str, Array]:
    """Return the statistics that the score ``key`` needs, and its sample sizes under the name ``pixels``."""
    metadata = get_metadata(results)
    metric = metadata.get_metric(key.metric)
    count_name = "pixels" if metadata.first_region else "offered"
    sums = {name: get_pair_sums(results, method, name, key.region) for name in {*metric.needs} - {"pixels"}}
    sums["pixels"] = get_pair_sums(results, method, "area" if metric.needs_frames else count_name, key.region)
    if metadata.convention.moving_parts_only and key.region in PARTS and sums.keys() & {"error", "motion"}:
        sums["error"] = get_pair_sums(results, method, "moving_error", key.region)
        sums["pixels"] = get_pair_sums(results, method, "moving", key.region) * (sums["error"] > 0)
    return sums


def _compute_terms(results: xr.Dataset, key: ScoreKey, sums: dict[str, Array], pair_groups: Array) -> tuple[Array, ...]:
    """Return each pair's numerator and denominator, and a mask of the pairs on which the score is defined.

    Over the pairs that share a value of ``pair_groups``, the score is Σ numerator / Σ denominator. For a pooled score,
    these are the metric's two sums. For a per-image score, they are the pair's score and 1.
    """
    metadata = get_metadata(results)
    metric = metadata.get_metric(key.metric)
    numerator, denominator = metric.ratio(sums)
    sample_sizes = sums.get("offered", sums["pixels"])  # a pair with no valid vector has a yield of 0
    is_defined = (denominator > 0) & (sample_sizes > 0)
    numerator = np.where(is_defined, numerator, 0)
    denominator = np.where(is_defined, denominator, 0)
    if get_averaging(results, key) != POOLED:
        counts_empty_pairs = metadata.convention.empty_is_zero and "pixels" in metric.needs
        return numerator / np.where(is_defined, denominator, 1), 1.0 * (is_defined | counts_empty_pairs), is_defined
    if metadata.has_label(metadata.balance_label) and metadata.convention.name != POOLED:
        # Within a group, each value of the label gets a total weight of 1.
        strata = [pair_groups, metadata.get_label_values(metadata.balance_label)]
        totals = pd.Series(denominator).groupby(strata).transform("sum").to_numpy()
        totals = np.where(is_defined, totals, 1)
        return numerator / totals, denominator / totals, is_defined
    return numerator, denominator, is_defined


def compute_score_terms(results: xr.Dataset, method: str, key: ScoreKey, rows: Rows = EVERY_PAIR) -> tuple[Array, ...]:
    """Return the numerators, the denominators and the validity mask of the score ``key`` on the pairs ``rows``."""
    sums = _get_metric_sums(results, method, key)
    if key.metric == "auce":
        # Excess coverage can cancel between pairs, so each pair contributes with the sign of the total.
        levels = sums["levels"][rows].astype(float)
        excess = compute_excess_coverage(levels)
        pixels = levels.sum(axis=-1)
        return (excess * np.sign(excess.sum(axis=0))).mean(axis=-1), pixels, pixels > 0
    is_selected = np.zeros(results.sizes["pair"], bool)
    is_selected[rows] = True
    return tuple(terms[rows] for terms in _compute_terms(results, key, sums, is_selected))


def compute_group_scores(results: xr.Dataset, method: str, key: ScoreKey, groups: Groups) -> GroupScores:
    """Return the score ``key`` of ``method``, and its sample sizes, with one element for each of ``groups``."""
    metric = get_metadata(results).get_metric(key.metric)
    sums = _get_metric_sums(results, method, key)
    numerator, denominator, is_defined = _compute_terms(results, key, sums, groups.pair_groups)
    if not metric.poolable and get_averaging(results, key) == POOLED:  # AUCE, for example, needs summed histograms
        scores = divide(*metric.ratio({name: groups.sum(sums[name]) for name in sums}))
    else:
        scores = divide(groups.sum(numerator), groups.sum(denominator))
    return GroupScores(scores, groups.sum(is_defined), groups.sum(np.where(is_defined, sums["pixels"], 0)))


def get_averaging(results: xr.Dataset, key: ScoreKey) -> str:
    """Return whether the score ``key`` is pooled or per-image."""
    metadata = get_metadata(results)
    return metadata.convention.get_averaging(metadata.protocol, metadata.get_metric(key.metric), key.region)


def divide(numerator: Array, denominator: Array) -> Array:
    """Return the quotients, with NaN where ``denominator`` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def divide_scalars(numerator: float, denominator: float) -> float:
    """Return the quotient, or NaN if ``denominator`` is 0."""
    return float(numerator / denominator) if denominator else math.nan


def compute_score(results: xr.Dataset, method: str, key: ScoreKey, rows: Rows = EVERY_PAIR) -> float:
    """Return the score ``key`` of ``method`` on the pairs ``rows``, or NaN if it has none."""
    if not get_metadata(results).has_score(key, method):
        return math.nan
    numerator, denominator, _ = compute_score_terms(results, method, key, rows)
    return divide_scalars(numerator.sum(), denominator.sum())


def compute_pair_scores(results: xr.Dataset, method: str, key: ScoreKey) -> Array:
    """Return the score ``key`` of ``method`` on each pair, with NaN where it is undefined."""
    metadata = get_metadata(results)
    if not metadata.has_score(key, method):
        return np.full(results.sizes["pair"], np.nan)
    sums = _get_metric_sums(results, method, key)
    numerator, denominator = metadata.get_metric(key.metric).ratio(sums)
    return divide(numerator, denominator * (sums["pixels"] > 0))


def compute_seed_scores(results: xr.Dataset, variant: str, key: ScoreKey, rows: Rows = EVERY_PAIR) -> Array:
    """Return the score ``key`` on the pairs ``rows`` for each seed of ``variant``."""
    return np.array([compute_score(results, seed, key, rows) for seed in get_metadata(results).variants[variant]])


def compute_variant_score(results: xr.Dataset, variant: str, key: ScoreKey, rows: Rows = EVERY_PAIR) -> float:
    """Return the mean score of the seeds of ``variant``, or NaN if any seed has none."""
    return float(compute_seed_scores(results, variant, key, rows).mean())


def compute_std(scores: Array) -> float:
    """Return the sample standard deviation of ``scores``, or NaN for a single score."""
    return float(scores.std(ddof=1)) if len(scores) > 1 else math.nan


def compute_mean_terms(results: xr.Dataset, methods: Sequence[str], key: ScoreKey, rows: Rows) -> Array:
    """Return two rows: each pair's numerator and denominator of the unweighted mean score of ``methods``."""
    terms = np.array([compute_score_terms(results, method, key, rows)[:2] for method in methods])
    totals = terms[:, 1].sum(axis=1)
    weights = totals.mean() / np.where(totals > 0, totals, np.inf)
    return (weights[:, None, None] * terms).mean(axis=0)


def rank_variants(results: xr.Dataset, key: ScoreKey, rows: Rows = EVERY_PAIR) -> dict[str, float]:
    """Return the variants that have the score ``key``, best first, each with a sort key that is lower if better."""
    metadata = get_metadata(results)
    scores = pd.Series({variant: compute_variant_score(results, variant, key, rows) for variant in metadata.variants})
    return scores.dropna().map(metadata.get_metric(key.metric).to_sort_key).sort_values(kind="stable").to_dict()


def aggregate_seeds[T: (xr.DataArray, xr.Dataset)](results: xr.Dataset, values: T, *, spreads: bool = False) -> T:
    """Reduce ``values`` along ``estimator`` to each variant's mean, or to its standard deviation with ``spreads``.

    Methods that could not be scored are dropped. Coordinates and encodings are those of each variant's first seed.
    """
    metadata = get_metadata(results)
    values = values.drop_sel({ESTIMATOR: list(metadata.problems)}, errors="ignore")
    if not (spreads or metadata.has_variants):
        return values
    variants = [metadata.variant_by_method.get(method, method) for method in values[ESTIMATOR].values.tolist()]
    values = values.assign_coords({ESTIMATOR: variants})
    seeds = values.groupby(ESTIMATOR)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a single seed's deviation is NaN
        reduced = seeds.std(ddof=1, skipna=False) if spreads else seeds.mean(skipna=False)
    first_seeds = values.drop_duplicates(ESTIMATOR)
    return first_seeds.copy(data=reduced.reindex_like(first_seeds))


def find_duplicate_seeds(results: xr.Dataset, method: str) -> list[str]:
    """Return the other seeds of the variant of ``method`` whose predictions are identical to its on every pair."""
    metadata = get_metadata(results)
    hashes = get_variable(results, "prediction_hash", method)
    return [
        seed
        for seed in metadata.variants[metadata.variant_by_method[method]]
        if seed != method and (get_variable(results, "prediction_hash", seed) == hashes).all()
    ]
