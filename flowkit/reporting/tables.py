"""Build the headline table, and tables of score arrays, differences and DataFrames."""

import itertools
import json
import math
import numbers
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from flowkit.checks.status import VariantStatus, classify_variants
from flowkit.datasets.ground_truth import PARTS, get_display_name
from flowkit.datasets.manifest import validate_choices
from flowkit.datasets.pairs import format_label
from flowkit.errors import InputError, format_count, make_unknown_error
from flowkit.metrics.registry import ScoreKey
from flowkit.reporting import footnotes
from flowkit.reporting.table import IntervalParts, Table, build_cells, format_interval, format_number
from flowkit.results.aggregation import (
    Groups,
    aggregate_seeds,
    compute_seed_scores,
    compute_std,
    rank_variants,
)
from flowkit.results.inference import MIN_SEQUENCES_FOR_SIGNIFICANCE, SIGNIFICANT, compute_interval
from flowkit.results.metadata import EVERY_PAIR, RunMetadata, assign_baseline, assign_convention, get_metadata
from flowkit.results.schema import ESTIMATOR
from flowkit.results.scores import add_mirrored_rows, compute_differences, get_group_labels, require_column
from flowkit.results.validation import Results, as_results

type CustomColumns = Mapping[str, Mapping[str, object]]
"""By heading, a value for each method or variant."""
type Columns = str | Sequence[str | CustomColumns]
type Digits = int | Mapping[str, int] | None


_MAX_METHOD_COLUMNS = 8
"""A table of scores with more methods is transposed."""
_AXIS_ORDER = {"region": 1, "part": 2, "metric": 3, "score": 4, ESTIMATOR: 5}
"""The order of the key columns that follow those of the labels."""
NOT_SCORED = "Not scored"


# Ranks and marks, for every table


def format_scores(
    metadata: RunMetadata, status: VariantStatus, cells: pd.DataFrame, default_unit: str = "", digits: int | None = None
) -> pd.DataFrame:
    """Return ``cells`` with the fields ``text``, ``spread`` and ``rank``, and the ``sort_key`` of the displayed value.

    ``cells`` has the columns ``value``, ``sd``, ``metric``, ``region``, ``variant``, ``group`` and ``is_ranked``.
    A derived value has an empty ``metric``; it has the unit ``default_unit``, and is not ranked.
    """
    records = []
    for cell in cells.itertuples():
        metric = cell.metric and metadata.get_metric(cell.metric)
        text = format_number(cell.value, metric.unit if metric else default_unit, digits)
        decimals = len(text.partition(".")[2])
        sort_key = math.nan
        is_ranked = metric and cell.is_ranked and metric.better and cell.variant in status.ranked
        if is_ranked and metadata.is_comparable(ScoreKey(cell.metric, cell.region)):
            sort_key = metric.to_sort_key(round(cell.value, decimals))
        records.append((text, "" if math.isnan(cell.sd) else f" ± {cell.sd:,.{decimals}f}", sort_key))
    return assign_ranks(cells.join(pd.DataFrame(records, cells.index, ["text", "spread", "sort_key"])))


def assign_ranks(cells: pd.DataFrame) -> pd.DataFrame:
    """Return ``cells`` with the ``rank`` of their ``sort_key`` within each ``group``. The worst is never marked."""
    groups = cells["sort_key"].astype(float).groupby(cells["group"])
    ranks = groups.rank("dense")
    return cells.assign(rank=ranks.where(ranks < groups.transform("nunique").clip(upper=3)))


# The headline table


def table(
    results: Results,
    columns: Columns | None = None,
    baseline: str | None = None,
    *,
    convention: str | None = None,
    verdicts: pd.DataFrame | None = None,
    digits: Digits = None,
) -> Table:
    """Return the headline table, which has the methods ``to_text``, ``to_markdown``, ``to_latex`` and ``to_csv``.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    columns
        The columns, in order; by default, the benchmark's headline. A score is ``"epe"`` or ``"fl/noc"``. A custom
        column is a dict such as ``{"Time (ms)": {"ours": 12, "raft": 90}}``, or the name of a coordinate along
        ``estimator``. ``"runtime"`` and ``"parameters"`` are those that `predict` recorded.
    baseline
        The method or variant from which a star marks a significant difference; by default, that of the results.
    convention
        The averaging convention; by default, the one that the results were scored with.
    verdicts
        The output of `check`, for example with ``extra_checks``. A method that failed a check is marked with ‡.
        By default, the built-in checks are run.
    digits
        The number of decimals, or a dict of them by metric. By default, it depends on the unit.
    """
    results = assign_baseline(assign_convention(as_results(results), convention), baseline)
    return build_headline_table(results, verdicts, columns, digits=digits)


def build_headline_table(
    results: xr.Dataset,
    verdicts: pd.DataFrame | None,
    columns: Columns | None = None,
    *,
    all_intervals: bool = True,
    digits: Digits = None,
) -> Table:
    """Return a table with a row per subset and variant, and a row per method that could not be scored.

    The parameters are as in `table`. If ``all_intervals`` is false, only the first column has confidence intervals.
    """
    metadata = get_metadata(results)
    problems = metadata.problems
    status = classify_variants(results, verdicts)
    selected = metadata.headline if columns is None else list(parse_columns(results, columns))
    keys = [column for column in selected if isinstance(column, ScoreKey)]
    digits_by_metric = parse_digits(digits, keys)

    variants = list(metadata.variants) * len(metadata.subsets)
    row_keys = [("Method", [*map(status.format_name, variants), *problems])]
    if metadata.subset_label:
        subsets = [subset for subset in metadata.subsets for _ in metadata.variants]
        row_keys.insert(0, (metadata.subset_label.capitalize(), subsets + [""] * len(problems)))
    scope = footnotes.describe_scope(metadata)
    caveats, details = footnotes.describe_scores(results, status, keys)
    headline = Table("headline", f"Headline scores: {scope}", row_keys, caveats)
    headline.caption_texts[headline.title] = scope
    headline.add_details(*details)
    headline.notes.append(footnotes.describe_intervals(metadata))
    headline.interval_parts = IntervalParts(headline.notes[-1])

    reasons = [f"{NOT_SCORED}: {footnotes.format_problem(reason)}" for reason in problems.values()]
    unscored = build_cells(reasons, lambda _: NOT_SCORED)
    for index, column in enumerate(selected):
        if isinstance(column, ScoreKey):
            heading = _format_headline_heading(metadata, column, keys)
            with_intervals = all_intervals or index == 0
            cells = compute_headline_cells(results, status, column, digits_by_metric[column.metric], with_intervals)
        else:
            heading = column.name
            cells = build_cells(column.reindex(variants), format_custom_value)
        headline.add_cells(heading, pd.concat([cells, unscored]))
        unscored = unscored.assign(value=math.nan, text="")  # only the first column gives the reason
    return headline


def _format_headline_heading(metadata: RunMetadata, key: ScoreKey, keys: Sequence[ScoreKey]) -> str:
    """Return the heading of ``key``, with its region if that would be ambiguous among ``keys``."""
    metric = metadata.get_metric(key.metric)
    metrics, regions = zip(*keys, strict=True)
    is_per_pair = (metric.needs_uncertainty or metric.is_per_pair) and key.region == metadata.first_region
    if set(regions) == {"all"} or (is_per_pair and metrics.count(key.metric) == 1):
        return metric.format_heading()
    return metric.format_heading(key.region)


def compute_headline_cells(
    results: xr.Dataset, status: VariantStatus, key: ScoreKey, digits: int | None, with_intervals: bool = True
) -> pd.DataFrame:
    """Return a row of `Table` fields for each subset and variant, with the score ``key`` and its significance mark.

    The column ``group`` holds the subset. The bootstrap intervals are computed only if ``with_intervals`` is true.
    """
    metadata = get_metadata(results)
    metric = metadata.get_metric(key.metric)
    significant = set()
    if metadata.baseline and metric.better and metadata.is_comparable(key):
        differences = compute_differences(results, key, Groups(results, get_group_labels(results, None)))
        for row in differences.itertuples():
            if row.significant and row.other == metadata.baseline:
                significant.add((row.subset, row.method))

    records = []
    for subset, rows in metadata.subsets.items():
        is_ranked = key.metric != "nepe" or not metadata.is_nepe_meaningless(rows)
        for variant in metadata.variants:
            seed_scores = compute_seed_scores(results, variant, key, rows)
            cell = {"group": subset, "variant": variant, "is_ranked": is_ranked, **key._asdict()}
            cell["value"] = seed_scores.mean()
            cell["sd"] = compute_std(seed_scores)
            cell["marks"] = footnotes.SIGNIFICANT_MARK if (subset, variant) in significant else ""
            if with_intervals and not math.isnan(cell["value"]):
                low, high = compute_interval(results, metadata.variants[variant], key, rows)
                cell.update(low=low, high=high, interval=format_interval(low, high, metric.unit, digits))
            records.append(cell)
    return format_scores(metadata, status, pd.DataFrame(records), digits=digits)


# The parameters `columns` and `digits`. A custom column is a Series of values by variant, whose name is its heading.


def parse_digits(digits: Digits, keys: Iterable[ScoreKey]) -> dict[str, int | None]:
    """Return the number of decimals for the metric of each of ``keys``, or None for the default."""
    defaults = dict.fromkeys(dict(keys))
    counts = dict(digits) if isinstance(digits, Mapping) else dict.fromkeys(defaults, digits)
    validate_choices("metric in digits:", counts, defaults)
    if not all(count is None or (type(count) is int and 0 <= count <= 9) for count in counts.values()):
        raise InputError(f"digits is {digits!r}; expected numbers of decimals from 0 to 9.")
    return defaults | counts


def to_column_list(columns: Columns) -> list:
    """Return the items of ``columns``, or raise `InputError` if it is empty or invalid. A string is split at commas."""
    items = [token.strip() for token in columns.split(",")] if isinstance(columns, str) else list(columns)
    if isinstance(columns, Mapping) or not items or not all(isinstance(item, str | Mapping) and item for item in items):
        raise InputError(
            f"`columns=` is {columns!r}; expected a non-empty list of scores and custom columns. "
            'Pass a list such as ["epe", "fl/noc", {"Time": {"ours": 12}}].'
        )
    return items


def parse_columns(results: xr.Dataset, columns: Columns) -> Iterator[ScoreKey | pd.Series]:
    """Yield the scores and the custom columns in the parameter ``columns`` of `table`."""
    metadata = get_metadata(results)
    for item in to_column_list(columns):
        if isinstance(item, Mapping):
            for heading, values in item.items():
                yield _aggregate_custom_column(metadata, heading, values)
        elif item in results.coords and results[item].dims == (ESTIMATOR,):
            yield _aggregate_custom_column(metadata, item, results[item].to_series())
        elif item == "runtime" and "runtime" in results and "runtime" not in metadata.get_metrics():
            runtimes = results["runtime"].to_pandas().mean(axis="columns").map(_round_measurement)
            yield _aggregate_custom_column(metadata, "Runtime (ms)", runtimes)
        elif item == "parameters":
            records = metadata.get_method_values("model")
            counts = pd.Series(
                {name: json.loads(text or "{}").get("parameter_count") for name, text in records.items()}
            )
            yield _aggregate_custom_column(metadata, "Params (M)", (counts.astype(float) / 1e6).map(_round_measurement))
        else:
            key = ScoreKey.from_token(item, "")
            if not key.region and key.metric in metadata.get_metrics():
                key = metadata.get_comparable_key(ScoreKey(key.metric, metadata.get_regions(key.metric)[0]))
            yield require_column(results, *key)


def _round_measurement(value: float) -> float:
    """Round ``value`` to three significant digits."""
    return float(f"{value:.3g}")


def parse_custom_column(heading: str, values: Mapping[str, object], valid_names: Collection[str]) -> pd.Series:
    """Return ``values`` as a custom column, and raise `InputError` for a key that is not in ``valid_names``."""
    if not hasattr(values, "items"):
        raise InputError(
            f"The custom column {heading!r} is {values!r}; expected a value for each method. "
            'Pass a dict such as {"ours": 12}.'
        )
    column = pd.Series(dict(values.items()), name=str(heading), dtype=object)
    for name in column.index:
        if name not in valid_names:
            raise make_unknown_error(f"method in the column {heading}:", name, valid_names)
    return column


def _aggregate_custom_column(metadata: RunMetadata, heading: str, values: Mapping[str, object]) -> pd.Series:
    """Return ``values``, which are by method or variant, as a custom column with the name ``heading``.

    A variant without a value gets the mean of its seeds' values, or their joined texts.
    """
    column = parse_custom_column(heading, values, [*metadata.variants, *metadata.all_methods])
    aggregated = column.copy()
    for variant, seeds in metadata.variants.items():
        seed_values = column.filter(seeds)
        if seed_values.empty or (variant in column and variant not in seeds):
            continue
        if seed_values.nunique(dropna=False) == 1:
            aggregated[variant] = seed_values.iloc[0]
        elif all(isinstance(value, numbers.Real) for value in seed_values):
            aggregated[variant] = float(f"{seed_values.mean(skipna=False):.4g}")
        else:
            aggregated[variant] = ", ".join(map(str, seed_values.unique()))
    return aggregated


def format_custom_value(value: Any) -> str:
    """Format a cell of a custom column: numbers to six significant digits, and None or NaN as a dash."""
    if value is None or value != value:
        return "–"
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return str(value)
    return format(value, ",.0f" if math.fabs(value) >= 1e4 else ".6g")


# Tables of arrays and DataFrames


def build_score_table(
    results: xr.Dataset,
    scores: xr.DataArray,
    title: str | None = None,
    *,
    across: str = ESTIMATOR,
    beside: Mapping[str, xr.DataArray] | None = None,
    verdicts: pd.DataFrame | None = None,
) -> Table:
    """Return ``scores`` with a column per label of the dimension ``across``, and a row per element of the others.

    ``beside`` has additional columns by heading. Each is taken at its first label along ``across``.
    ``verdicts`` is as in `table`.
    """
    if not scores.size:
        raise InputError(f"The array of scores has the sizes {dict(scores.sizes)}. Select at least one score.")
    metadata = get_metadata(results)
    status = classify_variants(results, verdicts)
    axes = sorted((str(axis) for axis in scores.dims if axis != across), key=lambda axis: _AXIS_ORDER.get(axis, 0))
    is_by_part = "part" in axes and set(scores["part"].values) <= PARTS.keys()
    if is_by_part:
        scores = scores.sel(part=_sort_parts(metadata, status, scores))
    metric = "" if {"region", "part"}.isdisjoint(scores.coords) else scores.encoding.get("metric", "")
    name, default_title = _build_name_and_title(metadata, scores, metric, axes)

    deviations = scores * np.nan
    if ESTIMATOR in scores.dims:
        deviations = aggregate_seeds(results, scores, spreads=True)
        scores = aggregate_seeds(results, scores)
    if across not in scores.dims:
        scores = scores.expand_dims(across if across in scores.coords else {across: ["Value"]})
    scores = scores.transpose(*axes, across)
    column_count = scores.sizes[across]

    # One record per cell, in row-major order. Coordinates are kept apart, since a label may have a field's name.
    coordinates = scores.to_dataframe("value of the cell").reset_index()
    coordinates["metric"] = coordinates.get("metric", metric)
    coordinates["region"] = coordinates.get("region", coordinates.get("part", "all"))
    cells = coordinates[["metric", "region"]].assign(
        value=_flatten_like(scores, scores),
        sd=_flatten_like(deviations, scores),
        variant=coordinates[across],
        group=coordinates.index // column_count,
    )
    labels = [axis for axis in axes if metadata.has_label(axis) or axis == "pair"]
    is_breakdown = bool(set(labels) - {metadata.subset_label})
    if is_breakdown or "metric" in axes or "score" in axes:  # drop the rows that have no value
        cells = cells[cells.groupby("group")["value"].transform("count") > 0]
    rows = coordinates.loc[cells.index[::column_count]]

    is_ranked = across == ESTIMATOR
    is_static = _find_static_rows(metadata, rows, labels) & is_ranked
    cells["is_ranked"] = np.repeat(is_ranked & ~is_static, column_count)
    unit = scores.attrs.get("units", "")
    cells = format_scores(metadata, status, cells, "" if unit == "1" else unit)  # "1" is netCDF's dimensionless unit

    keys = []
    for axis in axes:
        if is_by_part and axis == "part":
            parts = pd.DataFrame(map(get_display_name, rows["part"]), columns=["Limb", "Part"])
            keys += parts.items()
        else:
            keys.append(_format_axis(metadata, status, axis, rows))
    table = Table(name, f"{title or default_title}: {_describe_array_scope(metadata, scores)}", keys)
    _, headings = _format_axis(metadata, status, across, coordinates[:column_count])
    for index, heading in enumerate(headings):
        table.add_cells(heading, cells[index::column_count])
    for heading, array in (beside or {}).items():
        by_variant = aggregate_seeds(results, array) if ESTIMATOR in array.dims else array
        values = _flatten_like(by_variant.isel({across: 0}, drop=True, missing_dims="ignore"), scores)
        table.add(heading, values[rows.index], partial(format_number, unit=array.attrs.get("units", "")))

    if ESTIMATOR in scores.dims:
        table.notes += [*status.describe(), *footnotes.describe_prediction_options(metadata)]
    if deviations.notnull().any():
        table.notes += footnotes.describe_seeds(results)
    score_keys = [ScoreKey(*key) for key in coordinates[["metric", "region"]].drop_duplicates().values if key[0]]
    if metadata.is_experiment:
        table.notes.append("There is no ground truth, so these scores do not measure accuracy, and nothing is ranked.")
    elif is_ranked and not all(map(metadata.is_comparable, score_keys)):
        table.notes.append(
            "Only the region shared is ranked. In the others, each method is scored at different positions. Any "
            f"counts in the rows are those of {scores[ESTIMATOR].values[0]}."
        )
    averaged = assign_convention(results, scores.attrs.get("convention"))
    table.add_details(*footnotes.describe_details(averaged, status, score_keys))

    is_by_region = "region" in axes or "part" in axes
    if is_by_region and "n_pixels" in rows:
        table.add("Pixels", rows["n_pixels"], "{:,}".format)
    if (is_by_region or is_breakdown) and "n_pairs" in rows:
        pair_counts = build_cells(rows["n_pairs"], "{:,}".format)
        if is_breakdown and is_static.any():
            pair_counts.loc[is_static, "text"] += " (static)"
            table.notes.append("In rows marked (static), static pixels make NEPE meaningless, so it is not ranked.")
        table.add_cells("Pairs", pair_counts)
    return table.transpose("Method") if is_ranked and column_count > _MAX_METHOD_COLUMNS else table


def _flatten_like(array: xr.DataArray, scores: xr.DataArray) -> np.ndarray:
    """Return the value of ``array`` for each element of ``scores``, in row-major order."""
    return array.reindex_like(scores).variable.set_dims(dict(scores.sizes)).values.ravel()


def _sort_parts(metadata: RunMetadata, status: VariantStatus, scores: xr.DataArray) -> list[str]:
    """Return the body parts of ``scores``, in descending order of the ranked methods' mean by limb and then by part."""
    if ESTIMATOR in scores.dims:
        is_ranked = scores[ESTIMATOR].to_index().map(metadata.variant_by_method).isin(status.ranked)
        if is_ranked.any():
            scores = scores.isel({ESTIMATOR: is_ranked})
    means = scores.to_series().groupby("part", sort=False).mean()
    limbs = [get_display_name(part).limb for part in means.index]
    order = pd.DataFrame({"limb_mean": means.groupby(limbs).transform("mean"), "limb": limbs, "part_mean": means})
    return order.sort_values(list(order), ascending=False).index.tolist()


def _find_static_rows(metadata: RunMetadata, rows: pd.DataFrame, labels: list[str]) -> np.ndarray:
    """Return a mask of the ``rows`` whose metric is NEPE, and in whose pairs static pixels dominate it."""
    is_static = np.zeros(len(rows), bool)
    for index in np.flatnonzero(rows["metric"] == "nepe"):
        is_selected = np.ones(len(metadata.pairs), bool)
        for label in labels:
            is_selected &= metadata.get_label_values(label) == rows[label].iloc[index]
        is_static[index] = metadata.is_nepe_meaningless(is_selected)
    return is_static


def _format_axis(metadata: RunMetadata, status: VariantStatus, axis: str, rows: pd.DataFrame) -> tuple[str, list[str]]:
    """Return the heading of ``axis``, and its label in each of the ``rows`` of coordinates."""
    heading = axis.removeprefix("label_").replace("_", " ").capitalize()
    if axis == ESTIMATOR:
        return "Method", list(map(status.format_name, rows[axis]))
    if axis in ("score", "metric") and all(rows["metric"]):
        keys = rows[["metric", "region"]].values
        return heading, [
            metadata.get_metric(name).format_heading(region if axis == "score" else "") for name, region in keys
        ]
    return heading, list(map(format_label, rows[axis]))


def _build_name_and_title(metadata: RunMetadata, scores: xr.DataArray, metric: str, axes: list[str]) -> tuple[str, str]:
    """Return the file stem and the default title. An empty ``metric`` means that ``scores`` holds derived values."""
    name = str(scores.name or "scores")
    title = name.capitalize()
    if metric:
        region = scores["region"].item() if "region" in scores.coords and not scores["region"].ndim else "all"
        title = metadata.get_metric(metric).format_heading("" if region == "all" else region)
    elif name in metadata.get_metrics():
        title = f"Computed from {metadata.get_metric(name).label}"
        name = f"from-{name}"
    labels = [axis.removeprefix("label_") for axis in axes if axis not in (metadata.subset_label, ESTIMATOR)]
    if not labels:
        return name, title
    return f"{name}-by-{'-'.join(labels)}", f"{title} by {' × '.join(labels).replace('_', ' ')}"


def _describe_array_scope(metadata: RunMetadata, scores: xr.DataArray) -> str:
    """Return the scope in the attributes of ``scores``, which may be of a slice or of another convention."""
    clauses = [scores.attrs.get("scope", metadata.scope)]
    for name, coordinate in scores.coords.items():
        if not coordinate.ndim and metadata.has_label(str(name)):
            clauses.append(f"of which only {name} {format_label(coordinate.item())}")
    clauses.append(f"{scores.attrs.get('convention', metadata.convention.name)} convention")
    if "sample" in scores.attrs:
        clauses.append(scores.attrs["sample"])
    return ", ".join(clauses)


def build_frame_table(frame: pd.DataFrame, title: str) -> Table:
    """Return ``frame`` as an unranked table with ``title``. The named levels of its index are the key columns."""
    levels = [name for name in frame.index.names if name is not None]
    table = Table(title, title, [(str(name), map(format_label, frame.index.get_level_values(name))) for name in levels])
    for name, column in frame.items():
        table.add(str(name), column, lambda value: format_number(value) if isinstance(value, float) else str(value))
    return table


def build_difference_table(
    results: xr.Dataset, differences: pd.DataFrame, title: str | None = None, *, verdicts: pd.DataFrame | None = None
) -> Table:
    """Return a table of ``differences``, the output of `compare` for one score, with an optional custom ``title``.

    Each variant is compared with the baseline. Without one, it is compared with the best and the next better variant.
    Unranked variants come last. ``verdicts`` is as in `table`.
    """
    keys = set(map(ScoreKey, differences["metric"], differences["region"], strict=True))
    if len(keys) != 1:
        raise InputError(f"The differences hold {len(keys)} scores; expected 1. Pass a metric and a region to compare.")
    key = keys.pop()
    results = assign_convention(results, differences.attrs.get("convention"))
    metadata = get_metadata(results)
    metric = metadata.get_metric(key.metric)

    status = classify_variants(results, verdicts)
    baseline = differences.attrs.get("baseline")
    comparisons: list[tuple[str, str, str]] = []
    for subset in differences["subset"].unique():
        ranking = status.sort_ranked_first(rank_variants(results, key, metadata.subsets.get(subset, EVERY_PAIR)))
        comparisons += [(subset, variant, baseline or ranking[0]) for variant in ranking]
        if not baseline:
            comparisons += [(subset, worse, better) for better, worse in itertools.pairwise(ranking)]
    mirrored = add_mirrored_rows(differences)
    rows = mirrored.loc[[index for index in dict.fromkeys(comparisons) if index in mirrored.index]].reset_index()

    row_keys = [("Method", rows["method"].map(status.format_name)), ("Against", rows["other"].map(status.format_name))]
    subsets = set(rows["subset"])
    if subsets - {"all"}:
        heading = metadata.subset_label.capitalize() if subsets <= metadata.subsets.keys() else "Subset"
        row_keys.insert(0, (heading, rows["subset"]))
    title = title or f"Paired differences in {metric.format_heading(key.region)}"
    scope = differences.attrs.get("scope", metadata.scope)
    table = Table("differences", f"{title}: {scope}, {metadata.convention.name} convention", row_keys)

    records = list(rows.itertuples())
    table.add("Difference", rows["difference"], partial(format_number, unit=metric.unit))
    table.add("95 % interval", [format_interval(row.low, row.high, metric.unit) or "–" for row in records])
    table.add("Adjusted p", rows["p"], lambda p: f"{p:.4f}" if p < 0.1 else f"{p:.2f}")
    table.add("Significant?", [_format_significance(row.significant, row.sequences) for row in records])
    if metric.better:
        heading = f"{metadata.sequence_noun.capitalize()}s won : lost"
        table.add(heading, [f"{row.wins} : {row.losses} of {row.sequences}" for row in records])

    test = f"a permutation test over {metadata.sequence_noun}s"
    if differences["p_seeds"].notna().any():
        test = f"the stricter of {test} and Welch's test over seeds"
    comparison_count = differences.attrs.get("comparisons", {}).get(key, len(differences))
    if comparison_count > 1:
        test += f", adjusted for all {format_count(comparison_count, 'comparison')} of this score"
    direction = {
        "lower": ", so above 0 it is worse",
        "higher": ", so above 0 it is better",
        "nearer 0": ". The score nearer 0 is better, so the test compares absolute values",
    }.get(metric.better, "")
    interval_note = "The interval shows the size of a difference, and is not the test."
    table.interval_parts = IntervalParts(interval_note, table.header.index("95 % interval"))
    table.notes = [
        *status.describe(),
        *footnotes.describe_prediction_options(metadata),
        interval_note,
    ]
    table.add_details(
        f"A difference is the method's score minus that of the method in the column Against{direction}.",
        f"A difference is significant if its p, from {test}, is at most {SIGNIFICANT:g}.",
        footnotes.describe_training_noise(metadata),
        *footnotes.describe_details(results, status, [key]),
    )
    return table


def _format_significance(is_significant: bool, sequence_count: int) -> str:
    if is_significant:
        return "yes"
    return "no" if sequence_count >= MIN_SEQUENCES_FOR_SIGNIFICANCE else "too few sequences"
