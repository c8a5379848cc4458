"""The `Check` and `Verdict` records, the registry of built-in checks, and the functions that run them."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from flowkit.errors import (
    InputError,
    convert_keywords_to_flags,
    format_list,
    make_unknown_error,
)
from flowkit.metrics.registry import ScoreKey
from flowkit.options import PREDICTION_OPTIONS
from flowkit.results.aggregation import compute_score, compute_score_terms, get_pair_sums, get_variable, rank_variants
from flowkit.results.metadata import EVERY_PAIR, Rows, assign_convention, get_metadata
from flowkit.results.validation import Results, as_results

STATUSES = ("fail", "warn", "note", "skipped", "pass")
"""In descending order of severity."""
COLUMNS = ["id", "method", "status", "message", "figures", "pairs", "repair"]
_MAX_LISTED_COUNT = 6

# fmt: off
_DISPLAY_ORDER = (
    "no-truth", "fits-frames", "spurious-vectors", "peak-locking",
    "split", "complete", "holes", "mask", "identical-frames", "zero-vectors", "truth-sign",
    "vectors", "frame-offset", "duplicates", "beats-zero", "dominant-pairs",
    "background", "small-motion", "resolution", "mci-coverage",
    "shared-vectors", "speed", "transfer", "density", "near-zero-speed",
    "fl-regions", "uncertainty-direction", "calibration", "runtime",
)
"""The order of verdicts that have the same status. A check that is not listed follows these."""
# fmt: on


class Verdict(NamedTuple):
    """The outcome of one check for one method.

    Parameters
    ----------
    status
        ``"fail"``, ``"warn"``, ``"note"``, ``"skipped"`` or ``"pass"``.
    message
        What the check found, and what to do about it.
    figures
        The values that the decision is based on, by name.
    pairs
        The ids of the affected pairs.
    repair
        The command-line arguments that correct the fault.
    """

    status: str
    message: str
    figures: Mapping[str, object] = {}
    pairs: Collection[str] = ()
    repair: Sequence[str] = ()

    def to_row(self, check_id: str, method: str | None) -> tuple:
        """Return the values of `COLUMNS`."""
        return check_id, method, self.status, self.message, dict(self.figures), list(self.pairs), list(self.repair)


class MethodResults:
    """One method's part of a results Dataset: the argument of a built-in check."""

    def __init__(self, results: xr.Dataset, name: str) -> None:
        self.results = results
        self.name = name
        self.metadata = get_metadata(results)
        self.pair_ids = np.array(self.metadata.pairs, object)

    def get_variable(self, name: str) -> np.ndarray:
        """Return the values of a statistic, with the pairs on the first axis; NaN if the results lack it."""
        if name not in self.results:
            return np.full(len(self.pair_ids), np.nan)
        return get_variable(self.results, name, self.name)

    def get_sums(self, name: str, region: str = "all") -> np.ndarray:
        """Return each pair's sum ``name`` in ``region``."""
        return get_pair_sums(self.results, self.name, name, region)

    def has_score(self, metric: str, region: str = "all") -> bool:
        """Return whether the method has ``metric`` in ``region``."""
        return self.metadata.has_score(ScoreKey(metric, region), self.name)

    def compute_score(self, metric: str, region: str = "all", rows: Rows = EVERY_PAIR) -> float:
        """Return a score over the pairs ``rows``; NaN if the method does not have it."""
        return compute_score(self.results, self.name, ScoreKey(metric, region), rows)

    def compute_epe_terms(self, region: str) -> tuple[np.ndarray, ...]:
        """Return each pair's numerator and denominator of the EPE in ``region``."""
        return compute_score_terms(self.results, self.name, ScoreKey("epe", region))[:2]

    def format_rank_inversions(self, metric: str, *regions: str) -> str:
        """List the variants that are ahead of this one in one of two ``regions``, and behind it in the other."""
        first, second = (rank_variants(self.results, ScoreKey(metric, region)) for region in regions)
        variant = self.metadata.variant_by_method[self.name]
        names = [name for name in first if name in second]
        if variant not in names:
            return ""
        inverted = [name for name in names if (first[name] - first[variant]) * (second[name] - second[variant]) < 0]
        return format_list(inverted, 4, " and ")

    def format_pairs(self, pair_ids: Collection[str]) -> str:
        """List a few ``pair_ids``, or summarize many by sequence and pass: "all of cave_2 in clean and final"."""
        metadata = self.metadata
        clauses = list(pair_ids)
        if len(pair_ids) == 1:
            return clauses[0]
        if len(pair_ids) > _MAX_LISTED_COUNT and metadata.sequence_label:
            labels = filter(None, (metadata.sequence_label, metadata.subset_label))
            groups = pd.Series(self.pair_ids).isin(pair_ids).groupby(list(map(metadata.get_label_values, labels)))
            subsets: dict[str, list[str]] = defaultdict(list)
            for (sequence, *subset), is_listed in groups:
                if is_listed.any():
                    subsets[f"{'all' if is_listed.all() else is_listed.sum()} of {sequence}"] += subset
            clauses = [f"{extent} in {' and '.join(names)}" if names else extent for extent, names in subsets.items()]
        return f"{len(pair_ids):,} pairs ({format_list(clauses, _MAX_LISTED_COUNT)})"

    def format_options(self, **options: str) -> tuple[str, list[str]]:
        """Return ``options`` as keywords for a message, and as command-line arguments.

        Among several methods, a prediction option is given for this one alone.
        """
        keywords = []
        for option, text in options.items():
            value = text if re.fullmatch(r"-?\d+(\.\d+)?|True", text) else json.dumps(text)
            if option in PREDICTION_OPTIONS and len(self.metadata.all_methods) > 1:
                value = f"{{{json.dumps(self.name, ensure_ascii=False)}: {value}}}"
            keywords.append(f"`{option}={value}`")
        return " and ".join(keywords), shlex.split(convert_keywords_to_flags(" ".join(keywords)))


type BuiltinCheckFunction = Callable[[MethodResults], Verdict | None]
type CheckFunction = Callable[[xr.Dataset, str], Verdict | None]
"""Takes the results and a method's name. Returns None if the check does not apply."""


class Check(NamedTuple):
    """A check function with its id, its badge text and its scope. `register_check` describes the fields."""

    function: CheckFunction
    id: str
    badge: str = ""
    protocols: Sequence[str] = ()
    is_about_data: bool = False


CHECKS: dict[str, Check] = {}
"""The built-in checks, by id."""


def register_check(
    check_id: str, *, badge: str, protocols: Sequence[str] = (), is_about_data: bool = False
) -> Callable[[BuiltinCheckFunction], BuiltinCheckFunction]:
    """Return a decorator that adds a function to `CHECKS`. Its keyword-only parameters are its thresholds.

    Parameters
    ----------
    check_id
        The value of the column ``id`` in its verdicts.
    badge
        A clause that states what a warning or a failure means.
    protocols
        The protocols that it runs on; by default, all.
    is_about_data
        Whether it describes the dataset instead of a method, so that its badge lists no methods.
    """

    def register(function: BuiltinCheckFunction) -> BuiltinCheckFunction:
        CHECKS[check_id] = Check(
            lambda results, name: function(MethodResults(results, name)), check_id, badge, protocols, is_about_data
        )
        return function

    return register


def get_badge_text(check_id: str, status: str, method_names: Sequence[str]) -> str:
    """Return the sentence on the badge of a check that has the status ``"fail"`` or ``"warn"`` for ``method_names``.

    This is the whole text, so a caller needs no table of badge texts and no list of the checks that describe the
    dataset. An id that is not in `CHECKS` is a custom check's, and is quoted.

    >>> get_badge_text("holes", "warn", ["a", "b"])
    'Warning for a and b: many vectors are missing.'
    >>> get_badge_text("mask", "warn", ["a", "b"])
    'Warning: the masks keep very few pixels.'
    >>> get_badge_text("budget", "fail", ["a"])
    'Failed for a: the check budget did not pass.'
    """
    prefix = "Failed" if status == "fail" else "Warning"
    scope = f" for {format_list(method_names, 4, ' and ')}"
    if check_id == "input":
        return f"{prefix}{scope}: the files could not be scored."
    if check_id not in CHECKS:
        return f"{prefix}{scope}: the check {check_id} did not pass."
    if CHECKS[check_id].is_about_data:
        scope = ""
    return f"{prefix}{scope}: {CHECKS[check_id].badge}."


def check(
    results: Results, *, convention: str | None = None, extra_checks: Iterable[CheckFunction] = ()
) -> pd.DataFrame:
    """Run the checks on each method, and return one row per verdict, the most severe first.

    The columns are ``id``, ``method`` and the fields of `Verdict`. A method that could not be scored fails the
    check ``input``.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    convention
        The averaging convention; by default, the one that the results were scored with.
    extra_checks
        Custom checks. Each is called as ``function(results, method)``, and returns a `Verdict`, or None if it does
        not apply. Its id derives from its name: ``check_error_budget`` has the id ``error-budget``.
    """
    results = assign_convention(as_results(results), convention)
    metadata = get_metadata(results)
    rows = [Verdict("fail", reason).to_row("input", method) for method, reason in metadata.problems.items()]
    for entry in _list_checks(extra_checks):
        if entry.protocols and metadata.protocol.name not in entry.protocols:
            continue
        for method in metadata.methods:
            outcome = entry.function(results, method)
            if outcome is not None:
                _validate_verdict(outcome, entry.id)
                rows.append(outcome.to_row(entry.id, method))
    table = pd.DataFrame(rows, columns=COLUMNS)
    return table.sort_values("status", key=lambda column: column.map(STATUSES.index), kind="stable", ignore_index=True)


def _list_checks(extra_checks: Iterable[CheckFunction]) -> list[Check]:
    """Return the built-in checks in display order, followed by ``extra_checks``."""
    if not isinstance(extra_checks, Iterable):
        raise InputError(f"extra_checks must be a list of functions, not {extra_checks!r}.")
    checks = {check_id: CHECKS[check_id] for check_id in _DISPLAY_ORDER} | CHECKS
    for function in extra_checks:
        if not callable(function):
            raise InputError(f"extra_checks must contain functions of (results, method), not {function!r}.")
        unwrapped = getattr(function, "func", function)  # a functools.partial has no name
        name = getattr(unwrapped, "__name__", type(unwrapped).__name__)
        check_id = name.strip("<_>").removeprefix("check_").replace("_", "-")
        if check_id in checks or check_id == "input":
            raise InputError(f"{name} in extra_checks has the id '{check_id}', which is in use. Rename the function.")
        checks[check_id] = Check(function, check_id)
    return list(checks.values())


def _validate_verdict(outcome: object, check_id: str) -> None:
    if not (isinstance(outcome, Verdict) and isinstance(outcome.message, str)):
        raise InputError(
            f"The check {check_id} returned {outcome!r}. Return fk.Verdict(status, message) with two strings, or None."
        )
    if outcome.status not in STATUSES:
        raise InputError(
            f"The check {check_id} returned the status {outcome.status!r}. Choose from: {format_list(STATUSES)}."
        )


def verdict(results: Results, id: str) -> pd.DataFrame:
    """Return the ``status`` and the ``message`` of one built-in check, indexed by method.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    id
        The check's id, such as ``"vectors"``.
    """
    if id not in CHECKS and id != "input":
        raise make_unknown_error("check", id, CHECKS)
    verdicts = check(results)
    return verdicts[verdicts["id"] == id].set_index("method")[["status", "message"]]
