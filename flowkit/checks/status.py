"""Decide which variants are ranked, and which pairs are their worst. Every table, chart and sentence follows that."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from flowkit.checks.general import is_zero_flow
from flowkit.checks.registry import MethodResults, check
from flowkit.metrics.registry import ScoreKey
from flowkit.results.aggregation import compute_pair_scores, rank_variants
from flowkit.results.metadata import get_metadata
from flowkit.results.scores import require_column
from flowkit.results.validation import Results, as_results

TRAINED_MARK = "†"
FAILED_MARK = "‡"
MARK_MEANINGS = {
    FAILED_MARK: "A check failed, so it is not ranked: do not trust these numbers before you have read its verdict.",
    TRAINED_MARK: "Trained on these pairs, and so not ranked.",
}


class VariantStatus(NamedTuple):
    """Which variants are ranked, and the footnote symbols of each."""

    ranked: list[str]
    """The variants that may be bold, lead, or set an order or a colour scale."""
    failed: list[str]
    """The variants of which a seed failed a check."""
    zero_flow: list[str]
    marks: dict[str, str]

    def format_name(self, variant: str) -> str:
        """Return ``variant``, followed by its footnote symbols."""
        return f"{variant} {self.marks.get(variant, '')}".rstrip()

    def sort_ranked_first(self, variants: Iterable[str]) -> list[str]:
        """Return ``variants`` in their order, but with the unranked ones last."""
        return sorted(variants, key=lambda variant: variant not in self.ranked)

    def describe(self) -> list[str]:
        """Return the meaning of each footnote symbol in ``marks``."""
        symbols = "".join(self.marks.values())
        return [f"{symbol} {meaning}" for symbol, meaning in MARK_MEANINGS.items() if symbol in symbols]


def classify_variants(results: xr.Dataset, verdicts: pd.DataFrame | None = None) -> VariantStatus:
    """Decide which variants are ranked: all except zero flow, those trained on the pairs and those that failed a check.

    ``verdicts`` is the output of `check`; by default, the built-in checks are run. The check ``input`` is
    ignored, since it concerns an unscored seed.
    """
    metadata = get_metadata(results)
    if verdicts is None:
        verdicts = check(results)
    failures = verdicts[(verdicts["status"] == "fail") & (verdicts["id"] != "input")]
    failed = failures["method"].map(metadata.variant_by_method).unique().tolist()
    zero_flow = []
    marks = {}
    for variant, seeds in metadata.variants.items():
        if metadata.first_region and all(is_zero_flow(MethodResults(results, seed)) for seed in seeds):
            zero_flow.append(variant)
        marks[variant] = TRAINED_MARK if variant in metadata.trained_variants else ""
        if variant in failed:
            marks[variant] += FAILED_MARK
    unranked = metadata.trained_variants.union(failed, zero_flow)
    return VariantStatus([variant for variant in marks if variant not in unranked], failed, zero_flow, marks)


def worst_pairs(results: Results, metric: str, region: str, count: int | None = None) -> list[str]:
    """Return the ids of each method's worst pair, starting with the best method's, and then of their next worst.

    A variant's score on a pair is the mean of its seeds'. Among the next worst, no ground truth is repeated. Zero
    flow and methods that failed a check count only if there are no others.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    metric, region
        The score to sort by.
    count
        The number of pairs. By default, enough for every method's worst: at least 3, and at most 8.
    """
    results = as_results(results, any_regions=True)
    metadata = get_metadata(results)
    key = require_column(results, metric, region)
    orders = list(order_worst_pairs(results, key, classify_variants(results)).values())
    worst = list(dict.fromkeys(metadata.pairs[rows[0]] for rows in orders))
    if count is None:
        count = min(max(len(worst), 3), 8)
    candidates = np.array([rows[: count * len(metadata.subsets)] for rows in orders], int)
    return list(dict.fromkeys(worst + deduplicate_passes(results, candidates.T.ravel())))[:count]


def order_worst_pairs(results: xr.Dataset, key: ScoreKey, status: VariantStatus) -> dict[str, np.ndarray]:
    """Return, for each variant from the best, the pairs' indices from its seeds' worst mean score to their best."""
    metadata = get_metadata(results)
    variants = status.sort_ranked_first(rank_variants(results, key))
    valid_variants = [variant for variant in variants if variant not in status.failed + status.zero_flow]
    orders = {}
    for variant in valid_variants or variants:
        pair_scores = np.mean([compute_pair_scores(results, seed, key) for seed in metadata.variants[variant]], axis=0)
        sort_keys = metadata.get_metric(key.metric).to_sort_key(pair_scores)
        orders[variant] = np.argsort(-sort_keys, kind="stable")  # NaN sorts last
    return orders


def deduplicate_passes(results: xr.Dataset, rows: np.ndarray) -> list[str]:
    """Return the ids of the pairs ``rows``, without those that repeat an earlier pair in another pass."""
    metadata = get_metadata(results)
    pair_by_ground_truth: dict[str, str] = {}
    for pair in results["pair"].values[rows].tolist():
        subset, _, remainder = pair.partition("/")
        has_subset = metadata.subset_label and subset in metadata.subsets
        pair_by_ground_truth.setdefault(remainder if has_subset else pair, pair)
    return list(pair_by_ground_truth.values())
