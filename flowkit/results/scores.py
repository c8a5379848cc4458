"""Scores as labelled Datasets and long-form DataFrames, and paired comparisons of methods."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from flowkit.datasets.pairs import get_coordinate_names
from flowkit.errors import InputError, format_count, make_unknown_error
from flowkit.metrics.registry import METRICS, ScoreKey
from flowkit.metrics.statistics import MCI_REFERENCES
from flowkit.results import aggregation, inference
from flowkit.results.aggregation import Array, Groups
from flowkit.results.metadata import assign_baseline, assign_convention, get_metadata
from flowkit.results.schema import ESTIMATOR, METHOD_COORDINATES
from flowkit.results.validation import Results, as_results

type Labels = str | Sequence[str] | None

_MAX_SCORE_COUNT = 20_000_000
_MAX_BREAKDOWN_SIZE = 120
_MAX_EXPERIMENT_BREAKDOWN_SIZE = 12
_MAX_GROUP_COUNT = 500
_MAX_COMBINED_LABEL_COUNT = 3
_RESERVED_NAMES = {*METRICS, "metric", "score", "part", "n_pairs", "n_pixels"}


def scores(
    results: Results,
    by: Labels = None,
    *,
    convention: str | None = None,
    metrics: Sequence[str] | None = None,
    regions: Sequence[str] | None = None,
) -> xr.Dataset:
    """Return every score, as one variable for each metric along ``estimator`` and ``region``.

    Subsets that are reported separately, such as Sintel's passes, have an axis too. An undefined score is NaN: a
    per-pair metric, such as AUSE, has a value in the first region only. The coordinates ``n_pairs`` and ``n_pixels``
    are the sample sizes of each region's scores. If those differ between metrics, they are those of the metric that
    the results list first. Each seed has separate scores, and the coordinate ``variant`` groups the seeds.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    by
        A label or several, each of which becomes an axis; or ``"pair"`` for per-pair scores.
    convention
        The averaging convention. By default, that of the results.
    metrics, regions
        The names to compute, by default all. Fewer save time on large results.
    """
    results = assign_convention(as_results(results, any_regions=True), convention)
    metadata = get_metadata(results)
    metrics = _select_metrics(results, metrics)
    regions = _select_names("region", regions, metadata.regions or metadata.mci_regions)
    labels = get_group_labels(results, by)
    groups = Groups(results, ["pair"] if "pair" in labels else labels)
    shape = (len(metadata.all_methods), *map(len, groups.levels), len(regions))
    if math.prod(shape) > _MAX_SCORE_COUNT:
        raise InputError(
            f"by={labels} gives {math.prod(shape):,} values per metric; the maximum is {_MAX_SCORE_COUNT:,}. "
            "Pass fewer labels in `by=`, or restrict `regions=`."
        )

    values = {metric: np.full(shape, np.nan) for metric in metrics}
    counts = np.zeros((2, *shape), np.int64)
    counting_order = sorted(metrics, key=metadata.get_metrics().index, reverse=True)  # the last write is kept
    for method, name, region in itertools.product(metadata.methods, counting_order, regions):
        key = ScoreKey(name, region)
        if metadata.has_score(key, method):
            cells = (metadata.all_methods.index(method), *groups.codes, [regions.index(region)])
            values[name][cells], *key_counts = aggregation.compute_group_scores(results, method, key, groups)
            counts[:, *cells] = np.where(key_counts[0], key_counts, counts[:, *cells])

    reserved_names = {*_RESERVED_NAMES, *metrics}
    label_axes = get_coordinate_names(map(metadata.get_label_coordinate, groups.labels), reserved_names).values()
    axes = (ESTIMATOR, *label_axes, "region")
    coordinates = {
        name: results.variables[name]
        for name in results.coords.keys() - reserved_names - set(METHOD_COORDINATES.values())
        if set(results.variables[name].dims) <= {ESTIMATOR, "pair"} & set(axes)
    }
    if metadata.has_variants:
        coordinates["variant"] = xr.Variable(ESTIMATOR, list(metadata.variant_by_method.values()))
    indexes = dict(zip(axes, [metadata.all_methods, *groups.levels, regions], strict=True))
    coordinates.update(n_pairs=xr.Variable(axes, counts[0]), n_pixels=xr.Variable(axes, counts[1]))

    scope = {"scope": metadata.scope, "convention": metadata.convention.name}
    variables = {}
    for name in metrics:
        metric = metadata.get_metric(name)
        attributes = {"long_name": metric.label, "units": metric.unit or "1", "better": metric.better, **scope}
        # xarray keeps an encoding in selections and drops it in arithmetic, so it marks unmodified scores.
        variables[name] = xr.Variable(axes, values[name], attributes, encoding={"metric": name})
    attributes = {"benchmark": metadata.benchmark, "split": metadata.split, **scope}
    return xr.Dataset(variables, {**coordinates, **indexes}, attributes)


def get_group_labels(results: xr.Dataset, by: Labels) -> list[str]:
    """Return the labels to group by: the label of the subsets that are reported separately, followed by ``by``."""
    if isinstance(by, xr.DataArray):
        raise InputError(
            "`by=` takes label names, not a DataArray. Add it as a label with results.assign_coords(name=array)."
        )
    return list(filter(None, _to_unique_list([get_metadata(results).subset_label, *_to_unique_list(by)])))


def _to_unique_list(names: Labels) -> list[str]:
    """Return ``names`` as a list without duplicates. A string is one name, and None is no name."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(() if names is None else names))


def _select_names(kind: str, requested: Labels, available: list[str]) -> list[str]:
    """Return the ``requested`` names, by default all, and raise `InputError` for one that is not ``available``."""
    if requested is None:
        return available
    names = _to_unique_list(requested)
    for name in names:
        if name not in available:
            raise make_unknown_error(kind, name, available)
    return names


def _select_metrics(results: xr.Dataset, requested: Labels) -> list[str]:
    """Return the ``requested`` metrics, by default all, and raise `InputError` for one that ``results`` lack."""
    metadata = get_metadata(results)
    available = metadata.get_metrics()
    for metric in _to_unique_list(requested):
        if metric not in available and metric in itertools.chain(*metadata.unavailable_metrics.values()):
            convention = metadata.convention.name
            raise InputError(
                f"{metric} was computed against another ground-truth vector than the convention {convention} uses. "
                f'Score again with `convention="{convention}"`.'
            )
    return _select_names("metric", requested, available)


def require_column(results: xr.Dataset, metric: str, region: str) -> ScoreKey:
    """Return the key of ``metric`` in ``region``, and raise `InputError` if the results lack that score."""
    _select_metrics(results, metric)
    _select_names("region", region, get_metadata(results).get_regions(metric))
    return ScoreKey(metric, region)


def summarize(results: Results, by: Labels = None, *, convention: str | None = None) -> pd.DataFrame:
    """Return the long form of `scores`, with each value's sample sizes and the headline's 95 % intervals.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    by
        A label or several, or ``"pair"``; each gets a column. By default the rows are those of all pairs, and then
        those of the dataset's labels and their combinations.
    convention
        The averaging convention. By default, that of the results.
    """
    results = assign_convention(as_results(results), convention)
    metadata = get_metadata(results)
    groups = Groups(results, get_group_labels(results, by))
    breakdowns = [] if by else _group_breakdowns(results)
    tables = []
    for method in metadata.methods:
        for metric in metadata.get_metrics(method):
            regions = metadata.get_regions(metric)
            tables.append(tabulate_scores(results, method, metric, regions, groups))
            regions = [region for region in regions if region not in metadata.protocol.bands]
            tables += [tabulate_scores(results, method, metric, regions, breakdown) for breakdown in breakdowns]
    table = pd.concat(tables)

    table["of"] = table["pairs"] + table["left_out"]
    bounds = np.full((2, len(table)), np.nan)
    for subset, rows in metadata.subsets.items():
        is_subset = table["subset"] == subset
        table.loc[is_subset, "of"] = metadata.pair_counts[subset][1]
        for index, row in zip(np.flatnonzero(is_subset), table[is_subset].itertuples(), strict=True):
            key = ScoreKey(row.metric, row.region)
            if key in metadata.headline:
                bounds[:, index] = inference.compute_interval(results, [row.method], key, rows)
    table["low"], table["high"] = bounds
    if metadata.has_variants:
        table["variant"] = table["method"].map(metadata.variant_by_method)
    return _add_label_columns(table, groups, by)


def _group_breakdowns(results: xr.Dataset) -> list[Groups]:
    """Group the pairs by each of the dataset's labels and by their combinations, unless that gives too many groups."""
    breakdowns = [
        Groups(results, get_group_labels(results, labels))
        for label_count in range(1, _MAX_COMBINED_LABEL_COUNT + 1)
        for labels in itertools.combinations(get_metadata(results).breakdown_labels, label_count)
    ]
    return [groups for groups in breakdowns if len(groups) <= _MAX_GROUP_COUNT]


def tabulate_scores(results: xr.Dataset, method: str, metric: str, regions: list[str], groups: Groups) -> pd.DataFrame:
    """Return one method's values of ``metric``, with a row for each group and region. The index is the group's."""
    keys = [ScoreKey(metric, region) for region in regions]
    by_region = [aggregation.compute_group_scores(results, method, key, groups) for key in keys]
    values, pair_counts, pixel_counts = np.stack(by_region, axis=-1).reshape(3, -1)
    index = np.arange(len(groups)).repeat(len(regions))
    columns = {
        "method": method,
        "subset": groups.names[index],
        "region": regions * len(groups),
        "metric": metric,
        "average": [aggregation.get_averaging(results, key) for key in keys] * len(groups),
        "value": values,
        "unit": get_metadata(results).get_metric(metric).unit,
        "pairs": pair_counts.astype(int),
        "pixels": pixel_counts.astype(int),
        "left_out": groups.sizes[index] - pair_counts.astype(int),
    }
    return pd.DataFrame(columns, index)


def _add_label_columns(table: pd.DataFrame, groups: Groups, by: Labels) -> pd.DataFrame:
    """Replace the index of ``table``, which is the group's, with a column for each label in ``by``."""
    for label, name in get_coordinate_names(_to_unique_list(by), table.columns).items():
        table[name] = groups.get_values(label)[table.index]
    return table.reset_index(drop=True)


class Difference(NamedTuple):
    """One row of `compare`: the score of ``method`` minus that of ``other``."""

    subset: str
    metric: str
    region: str
    method: str
    other: str
    difference: float
    low: float
    high: float
    sequences: int
    wins: int
    losses: int


def compare(
    results: Results,
    baseline: str | None = None,
    by: Labels = None,
    *,
    convention: str | None = None,
    metric: Labels = None,
    region: Labels = None,
) -> pd.DataFrame:
    """Return the pairwise differences in each headline score, their 95 % intervals, and the sequences won and lost.

    Seeds are not compared with each other: their variant's mean is compared instead. A difference is
    ``significant`` if its ``p`` is at most 0.05. That is the larger of ``p_sequences``, from a permutation test over
    sequences, and ``p_seeds``, from Welch's test over seeds. Both are adjusted for all comparisons of that score.
    Unless both sides have two seeds or more, ``p_seeds`` is NaN, and the noise of training is not covered.

    For a metric that is better nearer 0, the tests compare the scores' absolute values, while ``difference`` keeps
    their signs. A metric with no better direction has no wins or losses.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    baseline
        The one method or variant to compare the others with; it is the ``other``. By default, that of the results.
    by
        A label or several, to compare within each of their values. Each gets a column.
    convention
        The averaging convention. By default, that of the results.
    metric, region
        One name or a list of each, to compare instead of the headline's scores. If only one is given, the other is
        that of `ranked_by`.
    """
    results = assign_baseline(assign_convention(as_results(results), convention), baseline)
    metadata = get_metadata(results)
    keys = list(filter(metadata.is_comparable, metadata.headline))
    if metric or region:
        metrics = np.ravel(metric or metadata.ranking_key.metric).tolist()
        regions = np.ravel(region or metadata.ranking_key.region).tolist()
        keys = [require_column(results, *names) for names in dict.fromkeys(itertools.product(metrics, regions))]
        for key in keys:
            if not metadata.is_comparable(key) and not metadata.is_experiment:
                raise InputError(
                    f"In the region {key.region}, the methods are scored at different points. Pass the region shared."
                )
    if metadata.is_experiment:  # without a ground truth, no score ranks the methods
        return pd.DataFrame(columns=[*Difference._fields, "p", "significant", "p_sequences", "p_seeds"])
    groups = Groups(results, get_group_labels(results, by))
    if len(groups) > _MAX_GROUP_COUNT:
        raise InputError(
            f"by={by} gives {len(groups):,} subsets to test; the maximum is {_MAX_GROUP_COUNT}. "
            "Pass fewer labels, or subtract the arrays from fk.scores."
        )

    tables = [compute_differences(results, key, groups) for key in keys]
    table = pd.concat(list(filter(len, tables)) or tables).sort_index(kind="stable")
    table.attrs = {
        "scope": metadata.scope,
        "convention": metadata.convention.name,
        "comparisons": table.groupby(["metric", "region"]).size().to_dict(),
        "baseline": metadata.baseline,
    }
    return _add_label_columns(table, groups, by)


def compute_differences(results: xr.Dataset, key: ScoreKey, groups: Groups) -> pd.DataFrame:
    """Return all comparisons of the score ``key``, indexed by group, with p values that are adjusted jointly."""
    metadata = get_metadata(results)
    metric = metadata.get_metric(key.metric)
    variants = {
        variant: seeds
        for variant, seeds in metadata.variants.items()
        if all(metadata.has_score(key, seed) for seed in seeds)
    }
    comparison_pairs = list(itertools.combinations(variants, 2))
    if metadata.baseline in variants:
        comparison_pairs = [(variant, metadata.baseline) for variant in variants if variant != metadata.baseline]
    clusters = inference.assign_clusters(metadata.sequence_codes.max() + 1)[metadata.sequence_codes]
    cluster_count = clusters.max() + 1

    differences = []
    cluster_differences = []
    seed_p_values = []
    for subset, rows in zip(groups.names, groups.get_rows(), strict=True):
        sequences = metadata.sequence_codes[rows]
        terms = {name: aggregation.compute_mean_terms(results, seeds, key, rows) for name, seeds in variants.items()}
        seed_scores = {name: aggregation.compute_seed_scores(results, name, key, rows) for name in variants}
        for method, other in comparison_pairs:
            numerators, denominator = _align_terms(terms[method], terms[other])
            pair_differences = numerators[0] - numerators[1]
            low, high = inference.bootstrap_interval(pair_differences, denominator, sequences)
            method_totals, other_totals = (
                metric.to_sort_key(inference.sum_by_sequence(numerator, denominator, sequences)[0])
                for numerator in numerators
            )
            difference = Difference(
                subset=subset,
                metric=key.metric,
                region=key.region,
                method=method,
                other=other,
                difference=aggregation.divide_scalars(pair_differences.sum(), denominator.sum()),
                low=low,
                high=high,
                sequences=len(method_totals),
                wins=int((method_totals < other_totals).sum()) if metric.better else 0,
                losses=int((method_totals > other_totals).sum()) if metric.better else 0,
            )
            differences.append(difference)

            # Opposite biases of equal magnitude must test as equal.
            signs = np.where((numerators.sum(axis=1) < 0) & (metric.better == "nearer 0"), -1, 1)
            signed_differences = signs[0] * numerators[0] - signs[1] * numerators[1]
            cluster_differences.append(np.bincount(clusters[rows], signed_differences, cluster_count))
            seed_p_values.append(
                inference.compute_welch_p(signs[0] * seed_scores[method], signs[1] * seed_scores[other])
            )

    table = pd.DataFrame(differences, np.arange(len(groups)).repeat(len(comparison_pairs)), Difference._fields)
    p_sequences = inference.compute_adjusted_p(np.reshape(cluster_differences, (-1, cluster_count)))
    p_seeds = inference.adjust_holm(np.array(seed_p_values))
    p = np.fmax(p_sequences, p_seeds)
    return table.assign(p=p, significant=p <= inference.SIGNIFICANT, p_sequences=p_sequences, p_seeds=p_seeds)


def _align_terms(terms: Array, other_terms: Array) -> tuple[Array, Array]:
    """Return both numerators over the denominator of ``terms``. All are 0 on pairs where either score is undefined."""
    numerator, denominator = terms
    other_numerator, other_denominator = other_terms
    is_defined = (denominator > 0) & (other_denominator > 0)
    numerators = [numerator, other_numerator * aggregation.divide(denominator, other_denominator)]
    return np.where(is_defined, numerators, 0), np.where(is_defined, denominator, 0)


def add_mirrored_rows(differences: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `compare` in both orders of the methods, indexed by subset, method and other."""
    mirrored = differences.assign(
        method=differences["other"],
        other=differences["method"],
        difference=-differences["difference"],
        low=-differences["high"],
        high=-differences["low"],
        wins=differences["losses"],
        losses=differences["wins"],
    )
    return pd.concat([differences, mirrored]).set_index(["subset", "method", "other"]).sort_index()


def ranked_by(results: Results) -> ScoreKey:
    """Return the metric and the region that methods are compared by: the headline's first.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    """
    return get_metadata(as_results(results)).ranking_key


def breakdown_labels(results: Results) -> list[str]:
    """Return the labels that a report breaks scores down by: those of the manifest, or else the sequence.

    A label is omitted if it has one value only, or more than 120. Without a ground truth, the pairs are usually time
    steps, so a label is also omitted if it has more than 12 values, or a different one for each pair.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    """
    results = as_results(results, any_regions=True)
    metadata = get_metadata(results)
    labels = filter(None, metadata.breakdown_labels or [metadata.sequence_label])
    max_size = _MAX_BREAKDOWN_SIZE
    if metadata.is_experiment:
        max_size = min(_MAX_EXPERIMENT_BREAKDOWN_SIZE, len(metadata.pairs) - 1)
    return [label for label in labels if 1 < len(Groups(results, get_group_labels(results, label))) <= max_size]


def mci_for_scale(results: Results) -> xr.DataArray | None:
    """Return the MCI of each method, of zero flow and of the ground truth, on the sample of pairs that has all three.

    It runs along ``flow`` and ``score``. It is None if the results have no MCI, or none of those pairs.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    """
    results = as_results(results)
    metadata = get_metadata(results)
    if "reference_mci" not in results:
        return None
    # All methods of a run have the same reference values, so use the first method that has any.
    is_sampled = np.isfinite(results["reference_mci"].values[:, :, 0, 0])
    method_index = is_sampled.any(axis=1).argmax()
    rows = np.flatnonzero(is_sampled[method_index])
    if not rows.size or metadata.reference_sample_size not in (0, rows.size):
        return None

    keys = [ScoreKey(metric, region) for metric in ("mci", "mci_dropped") for region in metadata.mci_regions]
    table = {
        method: [aggregation.compute_score(results, method, key, rows) for key in keys] for method in metadata.methods
    }
    means = results[["reference_mci", "reference_mci_dropped"]].isel({ESTIMATOR: method_index}).mean("pair")
    for reference in MCI_REFERENCES:
        values = means.sel(mci_reference=reference).to_dataarray()
        if values.count():
            table[f"({reference})"] = values.values.ravel().tolist()

    metrics, regions = map(list, zip(*keys, strict=True))
    coordinates = {"flow": list(table), "metric": ("score", metrics), "region": ("score", regions)}
    sample = f"on a sample of {rows.size} of the {format_count(results.sizes['pair'], 'scored pair')}"
    return xr.DataArray(list(table.values()), coordinates, ("flow", "score"), attrs={"sample": sample})


def joint_uncertainty(results_by_name: Mapping[str, Results]) -> dict[str, xr.Dataset]:
    """Return each pair's ``ause``, ``spearman``, ``curve`` and ``oracle_curve`` in the sets of pairs that U²Flow joins.

    A set has the methods with an uncertainty on all of it; one that was trained on any of it has † after its name.
    Seeds are averaged. Its attribute ``listed_pairs`` is the N of "n of N".

    Parameters
    ----------
    results_by_name
        Each benchmark's results, by its name in the study.
    """
    key = ScoreKey("ause", "all")
    results_by_benchmark: dict[str, xr.Dataset] = {}
    sets = {}
    for name, value in results_by_name.items():
        results = as_results(value)
        metadata = get_metadata(results)
        if metadata.has_score(key):
            results_by_benchmark.setdefault(metadata.benchmark, results)
            if len(metadata.subsets) > 1:
                sets[f"{name}, {' + '.join(metadata.subsets)}"] = [results]
    if results_by_benchmark.keys() >= {"kitti2012", "kitti2015"}:
        sets = {"KITTI 2012 + 2015": [results_by_benchmark["kitti2012"], results_by_benchmark["kitti2015"]], **sets}

    joined_by_name = {}
    for name, parts in sets.items():
        runs = list(map(get_metadata, parts))
        methods = [
            method
            for method in runs[0].methods
            if all(method in run.methods and run.has_score(key, method) for run in runs)
        ]
        if not methods:
            continue
        variables = ["ause", "spearman", "curve", "oracle_curve"]
        selected = [part[variables].sel({ESTIMATOR: methods}).reset_coords(drop=True) for part in parts]
        joined = aggregation.aggregate_seeds(parts[0], xr.concat(selected, "pair").drop_vars("pair"))
        joined.attrs = {"listed_pairs": sum(count for run in runs for _, count in run.pair_counts.values())}
        trained = {variant for run in runs for variant in run.trained_variants}
        joined[ESTIMATOR] = [f"{variant} †" if variant in trained else variant for variant in joined[ESTIMATOR].values]
        joined_by_name[f"{name} (synthetic)" if any(run.is_synthetic for run in runs) else name] = joined
    return joined_by_name
