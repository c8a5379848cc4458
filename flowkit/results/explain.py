"""Find the conventions, regions and output formats that reproduce a number from a paper or a script."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

import pandas as pd
import xarray as xr

from flowkit.errors import InputError, format_list
from flowkit.protocols import list_conventions
from flowkit.results.aggregation import Groups
from flowkit.results.metadata import RunMetadata, assign_convention, get_metadata
from flowkit.results.scores import get_group_labels, tabulate_scores
from flowkit.results.validation import Results, as_results

_MAX_DESCRIBED_COUNT = 4
_MIN_DIGIT_COUNT = 3
"""A number with fewer significant digits often matches by chance."""
_RELATIVE_TOLERANCE = 1e-4
"""The typical error of a script that accumulates in single precision."""
_MAX_SEQUENCE_COUNT = 50
_KEYS = ["method", "subset", "region", "metric"]
_OUTLIER_METRICS = ("fl", "out1", "out2", "out3", "out4", "out5")


@dataclass(frozen=True)
class Explanation:
    """The result of `explain`. Printing it shows ``text``."""

    text: str
    matches: pd.DataFrame
    """A row for each score that equals the number, the likeliest first."""

    def __repr__(self) -> str:
        return self.text


def explain(results: Results, number: float | str) -> Explanation:
    """Report which convention, region or outlier rule gives a number from a paper or a script, or that none does.

    Every score is tried under every convention, as a mean over sequences, on each of them, and in the forms
    that tools print: as a fraction, as the share within a threshold, or times 100.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    number
        The quoted value. It is compared up to its last digit, so pass a string to keep a final zero: ``"2.50"``.
    """
    results = as_results(results)
    metadata = get_metadata(results)
    quoted = parse_quoted_number(number)
    _, digits, exponent = quoted.as_tuple()
    candidates = _list_candidates(results)
    distances = abs(candidates["value"] - float(quoted))
    matches = candidates[distances <= max(10.0 ** int(exponent) / 2, _RELATIVE_TOLERANCE * abs(float(quoted)))]

    if matches.empty:
        is_usual = (candidates["region"] == metadata.ranking_key.region) & (candidates["deviations"] <= 1)
        nearest = candidates.loc[distances[is_usual].idxmin()]
        lines = [
            f"No convention, region or outlier rule gives {quoted}.",
            f"Of the usual scores, the nearest is {nearest['value']:.4g}: {_describe_candidate(metadata, nearest)}.",
            f"So it comes from other predictions, other pairs ({metadata.coverage} were scored here), another "
            "way of resizing, or a rule that flowkit does not know.",
        ]
        skipped = [name for name in list_conventions(metadata.protocol) if not metadata.has_masks_of(name)]
        if skipped:
            lines.append(
                f"Conventions that score other pixels were not tried. Score again under: {format_list(skipped)}."
            )
    else:
        first, *others = (_describe_candidate(metadata, row) for _, row in matches[:_MAX_DESCRIBED_COUNT].iterrows())
        lines = [f"{quoted} is {first}.", *(f"It is also {other}." for other in others)]
        if len(matches) > _MAX_DESCRIBED_COUNT:
            lines.append(f"Number of further matches: {len(matches) - _MAX_DESCRIBED_COUNT:,}.")
        if len(digits) < _MIN_DIGIT_COUNT:
            lines.append("With so few digits, a match may be chance. Pass more digits if you have them.")
    columns = [*_KEYS, "average", "conventions", "form", "value"]
    return Explanation("\n".join(lines), matches[columns].reset_index(drop=True))


def parse_quoted_number(number: float | str) -> Decimal:
    """Parse ``number``, keeping its significant digits."""
    try:
        quoted = Decimal(str(number).strip().removesuffix("%").removesuffix("px").replace("−", "-"))
    except InvalidOperation:
        quoted = Decimal("NaN")
    if not quoted.is_finite() or abs(quoted.adjusted()) > 100:
        raise InputError(
            f"The value to explain must be a finite number, not '{number}'. Pass one with a decimal point, as 2.71."
        )
    return quoted


def _list_candidates(results: xr.Dataset) -> pd.DataFrame:
    """Return each distinct value with its conventions, sorted by the number of deviations from the headline."""
    metadata = get_metadata(results)
    table = pd.concat(_iterate_averages(results), ignore_index=True).dropna(subset="value")
    table = table.groupby([*_KEYS, table["value"].round(9).rename("rounded")], sort=False).agg(
        value=("value", "first"), average=("average", "first"), unit=("unit", "first"), conventions=("convention", list)
    )
    table = table.reset_index()

    percentages = table[table["unit"] == "%"]
    outliers = table[table["metric"].isin(_OUTLIER_METRICS)]
    forms = [
        table.assign(form=""),
        percentages.assign(form="as a fraction", value=percentages["value"] / 100),
        outliers.assign(form="as the percentage within the threshold", value=100 - outliers["value"]),
        outliers.assign(form="as the fraction within the threshold", value=1 - outliers["value"] / 100),
    ]
    if metadata.protocol.name == "piv":
        lengths = table[table["unit"] == "px"]
        forms.append(lengths.assign(form="times 100", value=100 * lengths["value"]))
    table = pd.concat(forms, ignore_index=True)

    table["deviations"] = (
        table["conventions"].map(lambda names: metadata.convention.name not in names).astype(int)
        + (table["region"] != metadata.headline[0].region)
        + ~table["metric"].isin(dict(metadata.headline))
        + ~table["subset"].isin(metadata.subsets)
        + (table["form"] != "")
        + table["average"].str.endswith(" alone")
    )
    return table.sort_values("deviations", kind="stable")


def _iterate_averages(results: xr.Dataset) -> Iterator[pd.DataFrame]:
    """Yield the scores under each convention, starting with the run's, and then the scores by sequence."""
    metadata = get_metadata(results)
    groupings = [Groups(results, get_group_labels(results, None))]
    if len(metadata.subsets) > 1:
        groupings.append(Groups(results, []))
    conventions = dict.fromkeys([metadata.convention.name, *list_conventions(metadata.protocol)])
    for groups in groupings:
        for name in filter(metadata.has_masks_of, conventions):
            yield _tabulate_ranked_metrics(assign_convention(results, name), groups).assign(convention=name)

    label = metadata.sequence_label
    if label and metadata.sequence_codes.any():
        groups = Groups(results, get_group_labels(results, label))
        table = _tabulate_ranked_metrics(results, groups).assign(convention="")
        table = table[table["region"].isin(key.region for key in metadata.headline)]
        table["subset"] = groups.get_values(metadata.subset_label)[table.index] if metadata.subset_label else "all"
        means = table.groupby([*_KEYS, "unit", "convention"], sort=False, as_index=False)["value"].mean()
        yield means.assign(average=f"as the mean of the per-{label} scores")
        sequences = groups.get_values(label)[table.index]
        for sequence in groups.levels[-1][:_MAX_SEQUENCE_COUNT]:
            yield table[sequences == sequence].assign(average=f"on the {label} {sequence} alone")


def _tabulate_ranked_metrics(results: xr.Dataset, groups: Groups) -> pd.DataFrame:
    """Return the long-form scores in ``groups`` of every method and every metric that has a better direction."""
    metadata = get_metadata(results)
    return pd.concat(
        tabulate_scores(results, method, metric, metadata.get_regions(metric), groups)
        for metric in metadata.get_metrics()
        for method in metadata.methods
        if metadata.get_metric(metric).better and metric in metadata.get_metrics(method)
    )


def _describe_candidate(metadata: RunMetadata, row: pd.Series) -> str:
    """Return a noun phrase that names the metric, method, region, subset and averaging of the candidate ``row``."""
    metric = metadata.get_metric(row.metric)
    rule = f" ({metric.meaning[0].lower()}{metric.meaning[1:-1]})" if row.metric in _OUTLIER_METRICS else ""
    clauses = [f"the {metric.label}{rule} of {row.method}", f"in the region {row.region}"]
    if label := metadata.subset_label:
        clauses.append(f"on every {label} together" if row.subset == "all" else f"on the {row.subset} {label}")

    conventions = list(filter(None, row.conventions))
    if row.deviations == 0:
        clauses.append("as flowkit reports it")
    elif not conventions:
        clauses.append(row.average)
    elif metadata.convention.name not in conventions:
        names = "of that name" if conventions == [row.average] else format_list(conventions, separator=" or ")
        clauses.append(f"{row.average} as under the convention {names}")
    return ", ".join(filter(None, [*clauses, row.form]))
