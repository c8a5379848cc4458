"""Build a paper's main table: measured and published scores on several benchmarks."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from msgspec import Struct

from flowkit.checks.status import VariantStatus, classify_variants
from flowkit.datasets.manifest import load_manifest, validate_choices
from flowkit.errors import InputError, make_unknown_error
from flowkit.io.files import AnyPath, expand_path
from flowkit.io.text import read_table
from flowkit.metrics.registry import METRICS, Metric, ScoreKey
from flowkit.options import parse_struct
from flowkit.reporting import footnotes
from flowkit.reporting.latex import validate_key
from flowkit.reporting.table import GROUP_HEADING, IntervalParts, Table, build_cells
from flowkit.reporting.tables import (
    NOT_SCORED,
    Columns,
    Digits,
    assign_ranks,
    compute_headline_cells,
    format_custom_value,
    format_scores,
    parse_columns,
    parse_custom_column,
    parse_digits,
    to_column_list,
)
from flowkit.results.aggregation import (
    compute_pair_scores,
    compute_std,
)
from flowkit.results.metadata import assign_baseline, get_metadata
from flowkit.results.validation import Results, as_results

type Published = AnyPath | Sequence[Mapping[str, object]]


class PublishedScore(Struct, kw_only=True):
    """A score that is quoted from ``source``. A ``value`` that is text keeps its digits."""

    method: str
    benchmark: str
    split: str
    metric: str
    value: str | int | float
    source: str
    subset: str = "all"
    region: str = "all"
    cite: str = ""

    def __post_init__(self) -> None:
        validate_choices("metric", [self.metric], METRICS)
        validate_key("cite", self.cite)
        if not re.fullmatch(r"[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?", str(self.value)):
            raise InputError(f"value is {self.value!r}; expected a number such as 5.10, without a unit.")


class _ScoreColumn(NamedTuple):
    """A column of the main table. ``name`` may join benchmarks with +, and ``subset`` the subsets of one."""

    name: str
    split: str
    subset: str
    key: ScoreKey

    def format_heading(self, metric: Metric) -> str:
        """Return the group and the heading. Outlier rates always name their region, as KITTI's tables do."""
        has_region = self.key.region != "all" or metric.name.startswith(("fl", "out"))
        heading = metric.format_heading(self.key.region if has_region else "")
        subset = "" if self.subset == "all" else f"{self.subset} "
        return f"{_format_group(self.name, self.split)}\n{subset}{heading}"


def _format_group(name: str, split: str) -> str:
    """Return the heading that spans the columns of one ``split`` of the benchmark ``name``."""
    return name if split == "all" else f"{name} ({split})"


def read_published(published: Published, prefix: str = "") -> list[PublishedScore]:
    """Validate the rows of a CSV file, or a list of dicts. ``prefix`` starts each error message about a list."""
    rows: dict[str, object]
    if isinstance(published, str | os.PathLike):
        columns, lines = read_table(expand_path(published), ["method", "benchmark", "split", "metric", "value"])
        rows = {
            f"{published}, line {line}: ": {name: cells[index] or None for name, cells in columns.items()}
            for index, line in enumerate(lines)
        }
    else:
        rows = {f"{prefix}published number {number}: ": row for number, row in enumerate(published, start=1)}
    return [parse_struct(PublishedScore, row, location) for location, row in rows.items()]


def benchmark_table(
    results_by_name: Mapping[str, Results],
    columns: Columns | None = None,
    baseline: str | None = None,
    *,
    published: Published = (),
    groups: Mapping[str, Sequence[str]] = {},
    digits: Digits = None,
    title: str = "Comparison of methods",
    label: str = "",
) -> Table:
    """Return a paper's main table: each method's scores on several benchmarks, ranked within a column only.

    Parameters
    ----------
    results_by_name
        Each benchmark's results, by its name in the study.
    columns
        The columns, in order; by default, each benchmark's leading scores. A score starts with the benchmark's name,
        as in ``"kitti/epe"`` or ``"kitti/fl/noc"``; ``"sintel/final/epe"`` selects one pass. A per-pair score can be
        averaged over joined sets: ``"kitti2012+kitti2015/ause"`` or ``"sintel/clean+final/ause"``. The other columns
        are ``"kitti/runtime"``, ``"parameters"``, and dicts as in `table`.
    baseline
        The method or variant from which a star marks a significant difference; by default, that of the results.
    published
        Quoted scores: a CSV file, or a list of dicts, with the keys that a study gives them. Each gets a column.
    groups
        The methods of each group of rows, by its heading. Methods are ranked within their group.
    digits
        The number of decimals of measured scores, or a dict of them by metric.
    title, label
        The first sentence of the caption, and the LaTeX label.
    """
    benchmarks = {}
    variants: dict[str, None] = {}
    for name, source in results_by_name.items():
        results = as_results(source)
        metadata = get_metadata(results)
        benchmarks[name] = assign_baseline(results, baseline if baseline in metadata.variants else None)
        variants |= dict.fromkeys(metadata.variant_by_method.values())
    if baseline and baseline not in variants:
        raise make_unknown_error("baseline", baseline, variants)
    statuses = {name: classify_variants(results) for name, results in benchmarks.items()}
    quoted = _tabulate_published(read_published(published), benchmarks)
    row_groups = _assign_groups([*quoted["row"][~quoted["row"].isin(variants)].unique(), *variants], groups)
    rows = row_groups.index

    combined = Table("benchmarks", title, [(GROUP_HEADING, row_groups)] if groups else [])
    combined.label = validate_key("label", label)
    citations = quoted.groupby("row")["citation"].agg(lambda keys: ",".join(filter(None, keys.unique())))
    combined.add_cells("Method", build_cells(rows, str).assign(cite=citations.reindex(rows).values))
    combined.key_count += 1

    selected = list(_parse_benchmark_columns(benchmarks, rows, columns))
    for column in quoted["column"]:
        _insert_column(selected, column)
    digits_by_metric = parse_digits(digits, [item.key for item in selected if isinstance(item, _ScoreColumn)])

    keys_by_name = defaultdict(list)
    for item in selected:
        if not isinstance(item, _ScoreColumn):
            combined.add(item.name, item.reindex(rows), format_custom_value)
            continue
        parts = _find_measured_parts(benchmarks, item)
        cells = quoted.loc[[column == item for column in quoted["column"]]].set_index("row")
        get_metric: Callable[[str], Metric] = METRICS.__getitem__
        for name in parts or benchmarks.keys() & {item.name}:
            keys_by_name[name].append(item.key)
        if parts:
            get_metric = get_metadata(benchmarks[name]).get_metric
            measured = _compute_measured_cells(parts, statuses, item, digits_by_metric[item.key.metric])
            cells = pd.concat([cells, measured])
        cells = assign_ranks(cells.reindex(rows).assign(group=row_groups))
        combined.add_cells(item.format_heading(get_metric(item.key.metric)), cells)

    caveats = {}
    details = {}
    for name, keys in keys_by_name.items():
        metadata = get_metadata(benchmarks[name])
        caveats[name], details[name] = footnotes.describe_scores(benchmarks[name], statuses[name], keys)
        caveats[name][:0] = footnotes.describe_deviations(metadata)
        details[name].insert(0, f"{footnotes.describe_scope(metadata)}.")
    combined.notes += footnotes.merge_notes(caveats)
    if len(quoted):
        combined.notes.append(f"{footnotes.QUOTED_MARK} Quoted, not measured here.")
        combined.add_details(*(quoted["row"] + " is quoted from " + quoted["source"] + ".").unique())
    scope = "a column and a group of rows" if groups else "a column"
    combined.add_details(f"Methods are ranked within {scope} only.", *footnotes.merge_notes(details))
    if combined.get_field("interval").any(axis=None):
        combined.notes.append(footnotes.INTERVAL_NOTE.format("the sequences, where there are enough"))
        combined.interval_parts = IntervalParts(combined.notes[-1])
    return combined


def _insert_column(selected: list[_ScoreColumn | pd.Series], column: _ScoreColumn) -> None:
    """Insert a missing ``column`` into ``selected``, after the last column of its split, or else the last score."""
    scores = {index: item for index, item in enumerate(selected) if isinstance(item, _ScoreColumn)}
    if column not in scores.values():
        siblings = [index for index, item in scores.items() if (item.name, item.split) == (column.name, column.split)]
        selected.insert(max(siblings or scores, default=-1) + 1, column)


def _tabulate_published(scores: list[PublishedScore], benchmarks: Mapping[str, xr.Dataset]) -> pd.DataFrame:
    """Return the `Table` fields of ``scores``, each with its ``row``, its ``column`` and its ``source``.

    If a method was also measured on the split, or is quoted twice, the name of the row includes the source.
    """
    cells = {}
    for score in scores:
        column = _ScoreColumn(score.benchmark, score.split, score.subset, ScoreKey(score.metric, score.region))
        row = score.method
        for name, results in benchmarks.items():
            metadata = get_metadata(results)
            if score.benchmark not in (name, metadata.benchmark):
                continue
            split = score.split
            with suppress(InputError):  # a split may have two names, such as KITTI's test and testing
                split = load_manifest(metadata.benchmark).resolve_split_name(split)
            column = column._replace(name=name, split=split)
            if split == metadata.split:
                break
        parts = _find_measured_parts(benchmarks, column).values()
        if (row, column) in cells or any(row in get_metadata(part).variant_by_method.values() for part in parts):
            row += f" ({score.source})"
        if (row, column) in cells:
            raise InputError(f"published has {score.metric} of {row} on {score.benchmark} twice. Remove one.")
        metric = METRICS[score.metric]
        value = float(score.value)
        sort_key = metric.to_sort_key(value) if metric.better else math.nan
        cells[row, column] = (row, column, score.source, score.cite, value, str(score.value), sort_key)
    fields = ["row", "column", "source", "citation", "value", "text", "sort_key"]
    return pd.DataFrame(cells.values(), columns=fields, dtype=object).assign(marks=footnotes.QUOTED_MARK)


def _assign_groups(rows: list[str], groups: Mapping[str, Sequence[str]]) -> pd.Series:
    """Return the group of each of ``rows``, in the order of ``groups``. Rows without one follow, in the group ""."""
    group_by_row: dict[str, str] = {}
    for group, names in groups.items():
        validate_choices(f"method in the group {group}:", names, rows)
        for name in names:
            if group_by_row.setdefault(name, group) != group:
                raise InputError(f"groups has {name} in both {group_by_row[name]} and {group}. Remove one.")
    return pd.Series({row: group_by_row.get(row, "") for row in [*group_by_row, *rows]})


def _find_measured_parts(benchmarks: Mapping[str, xr.Dataset], column: _ScoreColumn) -> dict[str, xr.Dataset]:
    """Return the results that give the measured scores of ``column`` by name; none if it has only quoted scores."""
    parts = {}
    for name in [column.name] if column.name in benchmarks else column.name.split("+"):
        if name not in benchmarks:
            return {}
        metadata = get_metadata(benchmarks[name])
        has_subset = column.subset in (*metadata.subsets, "+".join(metadata.subsets))
        if not (has_subset and column.split == metadata.split and metadata.has_score(column.key)):
            return {}
        parts[name] = benchmarks[name]
    return parts


def _compute_measured_cells(
    parts: Mapping[str, xr.Dataset], statuses: Mapping[str, VariantStatus], column: _ScoreColumn, digits: int | None
) -> pd.DataFrame:
    """Return the `Table` fields of ``column`` by variant. A joined set has no intervals and no significance marks."""
    name, results = next(iter(parts.items()))
    metadata = get_metadata(results)
    if len(parts) == 1 and column.subset in metadata.subsets:
        cells = compute_headline_cells(results, statuses[name], column.key, digits)
        cells = cells[cells["group"] == column.subset]
    else:
        cells = format_scores(metadata, statuses[name], _compute_joint_scores(parts, column.key), digits=digits)
    cells = cells.set_index("variant").astype(object)
    for variant in cells.index:
        marks = "".join(statuses[name].marks.get(variant, "") for name in parts)
        cells.loc[variant, "marks"] += "".join(dict.fromkeys(marks))
        if any(variant not in statuses[name].ranked for name in parts):
            cells.loc[variant, "sort_key"] = math.nan
    for variant in set(metadata.variant_by_method.values()) - metadata.variants.keys():
        cells.loc[variant, ["value", "text"]] = NOT_SCORED
    return cells


def _compute_joint_scores(parts: Mapping[str, xr.Dataset], key: ScoreKey) -> pd.DataFrame:
    """Return each variant's mean of ``key`` over the pairs of all ``parts``; NaN unless all have the same seeds."""
    first, *others = map(get_metadata, parts.values())
    if not first.get_metric(key.metric).is_per_pair:
        raise InputError(f"{key.metric} is not a per-pair score such as ause, so + cannot join it. Remove the column.")
    records = []
    for variant, seeds in first.variants.items():
        scores = np.array([math.nan])
        if all(other.variants.get(variant) == seeds for other in others):
            by_seed = [np.hstack([compute_pair_scores(part, seed, key) for part in parts.values()]) for seed in seeds]
            is_complete = all(run.has_score(key, seed) for run in (first, *others) for seed in seeds)
            if is_complete:
                scores = pd.DataFrame(by_seed).mean(axis="columns").to_numpy()
        records.append({"variant": variant, "value": scores.mean(), "sd": compute_std(scores)})
    return pd.DataFrame(records).assign(group="", marks="", is_ranked=True, **key._asdict())


def validate_column_names(columns: Columns | None, benchmarks: Collection[str], prefix: str) -> None:
    """Reject an unknown benchmark or metric in a study's ``columns`` before scoring. ``prefix`` starts the message."""
    try:
        for item in () if columns is None else to_column_list(columns):
            if isinstance(item, str) and item != "parameters":
                _parse_benchmark_names(item, benchmarks)
                tokens = item.split("/")[1:]
                if {*METRICS, "parameters"}.isdisjoint(tokens):
                    raise make_unknown_error("metric", "/".join(tokens), METRICS)
    except InputError as error:
        raise InputError(f"{prefix}{error}") from None


def _parse_benchmark_names(column: str, benchmarks: Collection[str]) -> list[str]:
    """Return the one of ``benchmarks`` that ``column`` starts with, or the several that it joins with +."""
    name, _, score = column.partition("/")
    names = [name] if name in benchmarks else name.split("+")
    if not (score and set(names) <= set(benchmarks)):
        raise InputError(
            f"{make_unknown_error('benchmark', name, benchmarks)} A column is BENCHMARK/METRIC, as in kitti/epe."
        )
    return names


def _parse_benchmark_columns(
    benchmarks: Mapping[str, xr.Dataset], rows: Collection[str], columns: Columns | None
) -> Iterator[_ScoreColumn | pd.Series]:
    """Yield the columns in the parameter ``columns`` of `benchmark_table`, whose methods are ``rows``."""
    if columns is None:
        for name, results in benchmarks.items():
            metadata = get_metadata(results)
            keys = dict.fromkeys([metadata.headline[0], *filter(metadata.has_score, metadata.protocol.also_across)])
            yield from (_ScoreColumn(name, metadata.split, subset, key) for key in keys for subset in metadata.subsets)
        return
    for item in to_column_list(columns):
        if isinstance(item, Mapping):
            yield from (parse_custom_column(heading, values, rows) for heading, values in item.items())
            continue
        if item == "parameters":
            counts = [next(parse_columns(results, item)) for results in benchmarks.values()]
            yield pd.concat(counts).groupby(level=0).first()
            continue
        name, _, score = item.partition("/")
        names = _parse_benchmark_names(item, benchmarks)
        metadata = get_metadata(benchmarks[names[0]])
        subsets = list(metadata.subsets)
        subset, _, remainder = score.partition("/")
        if subset in (*subsets, "+".join(subsets)):
            subsets = [subset]
            score = remainder
        parsed = ScoreKey.from_token(score)
        # A score that lacks its uncertainty or its masks is no error, so that one study suits any model and data.
        lacks_uncertainty = parsed.metric in set(metadata.protocol.with_uncertainty) - set(metadata.get_metrics())
        if not (lacks_uncertainty or (parsed.metric in METRICS and parsed.region in metadata.omissions)):
            parsed = next(parse_columns(benchmarks[names[0]], [score]))
        if isinstance(parsed, ScoreKey):
            yield from (_ScoreColumn(name, metadata.split, subset, parsed) for subset in subsets)
        else:
            yield parsed.rename(f"{_format_group(name, metadata.split)}\n{parsed.name}")
