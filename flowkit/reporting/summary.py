"""Summaries of results: badges, the ranking sentence, terminal text, JSON and CSV."""

import textwrap
from typing import NamedTuple

import msgspec
import pandas as pd
import xarray as xr

from flowkit.checks import get_badge_text
from flowkit.checks.status import classify_variants
from flowkit.datasets.ground_truth import PARTS
from flowkit.errors import convert_keywords_to_flags, format_count
from flowkit.reporting.footnotes import format_names
from flowkit.reporting.table import BEST_IN_TEXT, NOTE_WIDTH, Table, format_number, to_csv
from flowkit.reporting.tables import (
    Columns,
    build_difference_table,
    build_headline_table,
    build_score_table,
)
from flowkit.results.aggregation import compute_variant_score, rank_variants
from flowkit.results.explain import Explanation
from flowkit.results.inference import MIN_SEQUENCES_FOR_SIGNIFICANCE
from flowkit.results.metadata import RunMetadata, get_metadata
from flowkit.results.provenance import compute_fingerprint
from flowkit.results.scores import add_mirrored_rows, breakdown_labels, compare, mci_for_scale, scores


class Badge(NamedTuple):
    """The status and the text of a check that warned or failed."""

    status: str
    text: str


class MergedVerdict(NamedTuple):
    """A verdict that is identical for ``methods``. That list is empty if it would hold every scored method."""

    status: str
    id: str
    message: str
    methods: list[str]
    pairs: list[str]
    """The ids of the affected pairs, concatenated over the methods."""


def collect_warnings(results: xr.Dataset, verdicts: pd.DataFrame) -> list[Badge]:
    """Return a badge for each check that warned or failed, in the order of ``verdicts``."""
    badges = []
    warnings = verdicts[verdicts["status"].isin(["fail", "warn"])]
    for (status, check_id), names in warnings.groupby(["status", "id"], sort=False)["method"]:
        if check_id != "input":  # an unreadable seed does not affect the other seeds of its variant
            names = names.map(get_metadata(results).variant_by_method)
        badges.append(Badge(status, get_badge_text(check_id, status, names.unique().tolist())))
    return badges


def merge_equal_verdicts(verdicts: pd.DataFrame) -> list[MergedVerdict]:
    """Return the rows of ``verdicts``, the output of `check`, with those that differ only in their method merged."""
    all_methods = set(verdicts.loc[verdicts["id"] != "input", "method"])
    merged = []
    for (status, check_id, message), rows in verdicts.groupby(["status", "id", "message"], sort=False):
        methods = [] if set(rows["method"]) == all_methods else list(rows["method"])
        merged.append(MergedVerdict(status, check_id, message, methods, rows["pairs"].sum()))
    return merged


def summarize_ranking(results: xr.Dataset, verdicts: pd.DataFrame) -> str:
    """Return sentences on each subset's best variant, its margin and its significance, and on failed ``verdicts``."""
    metadata = get_metadata(results)
    if metadata.is_experiment:
        return "These pairs have no ground truth, so no score measures accuracy, and no method is ranked."
    metric, region = metadata.ranking_key
    status = classify_variants(results, verdicts)
    differences = add_mirrored_rows(compare(results, metric=metric, region=region))
    sentences = []
    for subset in metadata.subsets:
        prefix = "" if subset == "all" else f"On the {subset} {metadata.subset_label}, "
        sentences.append(prefix + _describe_leader(results, subset, status.ranked, differences))

    if status.failed:
        sentences.append(f"The ranking omits {format_names(status.failed, 3)}, for which a check failed.")
    if metadata.problems:
        sentences.append(f"This excludes {format_names(list(metadata.problems), 3)}.")
    if metric == "mci":
        sentences.append("A low MCI is not accuracy.")
    if metadata.protocol.is_relative:
        sentences.append("This measures robustness, not accuracy.")
    return " ".join(sentences)


def _describe_leader(results: xr.Dataset, subset: str, ranked: list[str], differences: pd.DataFrame) -> str:
    """Return a sentence on the best of ``ranked`` in ``subset``. ``differences`` is from `add_mirrored_rows`."""
    metadata = get_metadata(results)
    key = metadata.ranking_key
    metric = metadata.get_metric(key.metric)
    rows = metadata.subsets[subset]
    label = metric.label if key.region == "all" else f"{metric.label} ({key.region})"
    label = metric.regional_labels.get(key.region, label)

    def format_value(value: float) -> str:
        return f"{format_number(value, metric.unit)} {metric.unit}".strip()

    if not metric.better:
        return f"{label} has no better direction, so no method leads."
    sort_keys = rank_variants(results, key, rows)
    texts = {
        name: format_value(compute_variant_score(results, name, key, rows)) for name in sort_keys if name in ranked
    }
    if not texts:
        return (
            f"{label} ranks no method: each has no score, failed a check, was trained on these pairs or is zero flow."
        )
    first, *others = texts
    score = texts[first]
    if not others:
        return f"{first} scores {score} in {label}, with no other method to rank against."
    tied = [name for name in texts if texts[name] == score]
    if len(tied) > 1:
        return f"{format_names(tied, 4)} tie in {label}, at {score}."
    second = others[0]
    margin = format_value(sort_keys[second] - sort_keys[first]).replace("%", "points")
    significance = _describe_margin_significance(metadata, differences, (subset, first, second), list(sort_keys))
    return f"{first} leads in {label} with {score}, {margin} ahead of {second}{significance}"


def _describe_margin_significance(
    metadata: RunMetadata, differences: pd.DataFrame, comparison: tuple[str, str, str], ranking: list[str]
) -> str:
    """Return the clause on whether the margin in ``comparison``, a (subset, first, second) tuple, is significant.

    With a baseline, ``differences`` has only the comparisons with it, so that of the first variant is reported instead.
    ``ranking`` lists the variants from the best.
    """
    subset, first, _ = comparison
    baseline = str(metadata.baseline)
    is_tested = comparison in differences.index
    if not is_tested:
        comparison = (subset, first, baseline)
    if comparison not in differences.index:
        return "."
    sequence_count, is_significant = differences.loc[comparison, ["sequences", "significant"]]
    if sequence_count < MIN_SEQUENCES_FOR_SIGNIFICANCE:
        return f"; that lead cannot be tested on only {format_count(sequence_count, metadata.sequence_noun)}."
    if is_tested:
        return f"; that lead is {'significant' if is_significant else 'not significant'}."

    if not is_significant:
        outcome = "not significantly different from"
    elif ranking.index(baseline) < ranking.index(first):
        outcome = "significantly worse than"
    else:
        outcome = "significantly better than"
    return f". That lead is not tested, but {first} is {outcome} the baseline {baseline}."


def to_json(
    results: xr.Dataset,
    summary: pd.DataFrame,
    verdicts: pd.DataFrame,
    changes: list[str] | None = None,
    explanation: Explanation | None = None,
) -> bytes:
    """Encode a run as strict JSON, in which NaN is null.

    ``summary`` is the output of `summarize`, and ``verdicts`` that of `check`. ``changes`` are the findings of
    ``--verify``, and ``explanation`` is that of ``--explain``.
    """
    metadata = get_metadata(results)
    content: dict[str, object] = {
        "benchmark": metadata.benchmark,
        "split": metadata.split,
        "convention": metadata.convention.name,
        "eps": metadata.options.eps,
        "synthetic": metadata.is_synthetic,
        "coverage": metadata.coverage,
    }
    if set(metadata.get_method_values("points").values()) != {"pixels"}:
        content["compare"] = metadata.options.compare
    if metadata.truth_encoding:
        content["truth_encoding"] = metadata.truth_encoding
    content |= {
        "scores": summary.to_dict("records"),
        "differences": compare(results).to_dict("records"),
        "checks": verdicts.assign(message=verdicts["message"].map(convert_keywords_to_flags)).to_dict("records"),
        "notes": build_headline_table(results, verdicts, all_intervals=False).notes,
        "left_out": metadata.omissions,
        "broken": metadata.problems,
        "methods": {method: metadata.get_prediction_options(method) for method in metadata.methods},
        "fingerprint": compute_fingerprint(results),
    }
    if changes is not None:
        content["changed"] = changes
    if explanation:
        content["explanation"] = {"text": explanation.text, "matches": explanation.matches.to_dict("records")}
    return msgspec.json.encode(content, enc_hook=lambda number: number.item())


def format_scores_csv(results: xr.Dataset, summary: pd.DataFrame) -> str:
    """Return ``summary`` as CSV, with an additional row that gives the reason for each unscored method."""
    problems = get_metadata(results).problems
    if problems:
        summary = pd.concat([summary.astype(object), pd.DataFrame(problems.items(), columns=["method", "reason"])])
    return to_csv(summary)


def build_main_breakdowns(results: xr.Dataset) -> list[Table]:
    """Return the tables below the headline in a terminal: scores by label or else by region, MCI and differences."""
    metadata = get_metadata(results)
    metric, region = metadata.ranking_key
    tables = []
    for label in breakdown_labels(results) if metadata.breakdown_labels else ():
        by_label = scores(results, label, metrics=[metric], regions=[region])
        tables.append(build_score_table(results, by_label[metric].sel(region=region)))

    regions = [name for name in metadata.get_regions(metric) if name not in PARTS]
    if not tables and len(regions) > 1:
        has_zero_flow = metric == "epe" and "zero_epe" in metadata.get_metrics()
        by_region = scores(results, metrics=[metric, "zero_epe"] if has_zero_flow else [metric], regions=regions)
        beside = {"Zero flow": by_region["zero_epe"]} if has_zero_flow else None
        tables.append(build_score_table(results, by_region[metric], beside=beside))

    if mci_table := build_mci_table(results):
        tables.append(mci_table)
    differences = compare(results, metric=metric, region=region)
    if len(differences):
        tables.append(build_difference_table(results, differences))
    return tables


def build_mci_table(results: xr.Dataset, verdicts: pd.DataFrame | None = None) -> Table | None:
    """Return the table of `mci_for_scale`, with each method's MCI on all pairs. ``verdicts`` is as in `table`."""
    sampled = mci_for_scale(results)
    if sampled is None:
        return None
    overall = scores(results, metrics=["mci"], regions=["all"])["mci"].rename(estimator="flow")
    beside = {"MCI all, on every pair": overall.squeeze("region", drop=True)} if overall.ndim == 2 else {}
    table = build_score_table(results, sampled, "MCI for scale", across="score", beside=beside, verdicts=verdicts)
    table.name = "mci-scale"
    table.notes.append(
        "The references in brackets are computed on the sample only, so the methods are given on that sample too. "
        "Any other table has their MCI on every pair."
    )
    return table


def format_summary(
    results: xr.Dataset, verdicts: pd.DataFrame, details: list[Table], columns: Columns | None = None
) -> str:
    """Return the headline table with ``columns``, the tables ``details`` and ``verdicts`` as terminal text."""
    headline = build_headline_table(results, verdicts, columns, all_intervals=False)
    headline.notes = list(map(convert_keywords_to_flags, headline.notes))
    if headline.best.any(axis=None):
        headline.notes.append(f"{BEST_IN_TEXT} marks the best.")
    return "\n\n".join([*map(Table.to_text, [headline, *details]), format_verdicts(verdicts)])


def format_verdicts(verdicts: pd.DataFrame) -> str:
    """Return terminal text with the failures, warnings and notes in ``verdicts``, and the ids of the other checks."""
    lines = ["Checks"]
    reported_ids = set()
    for verdict in merge_equal_verdicts(verdicts):
        if verdict.status not in ("pass", "skipped"):
            reported_ids.add(verdict.id)
            methods = f" ({', '.join(verdict.methods)})" if verdict.methods else ""
            message = convert_keywords_to_flags(verdict.message)
            lines.append(wrap_text(f"{verdict.status.upper():<4}  {verdict.id}{methods}: {message}", indent=6))
    unreported = verdicts[~verdicts["id"].isin(reported_ids)]
    status_counts = unreported.groupby("id")["status"].nunique()
    for status, heading in (("pass", "Passed"), ("skipped", "Skipped")):
        labels = [
            check_id if status_counts[check_id] == 1 else f"{check_id} ({', '.join(methods)})"
            for check_id, methods in unreported[unreported["status"] == status].groupby("id", sort=False)["method"]
        ]
        if labels:
            lines.append(f"{heading}: {', '.join(labels)}.")
    return "\n".join(lines)


def wrap_text(text: str, indent: int = 2) -> str:
    """Wrap each line of ``text`` for a terminal, with a hanging indent of ``indent`` spaces."""
    wrapper = textwrap.TextWrapper(
        NOTE_WIDTH, subsequent_indent=" " * indent, break_on_hyphens=False, break_long_words=False
    )
    return "\n".join(map(wrapper.fill, text.splitlines()))
