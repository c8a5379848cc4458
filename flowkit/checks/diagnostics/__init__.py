"""The checks ``vectors`` and ``frame-offset``, which name the faults in prediction files and the options that fix them.

During a run, `detection.detect_faults` records a finding for each pair whose median error a known correction halves.
It is *conclusive* if the correction also beats the assumption of a biased, short or saturating model. The checks here
combine the findings of whichever pairs they are given, and report one if any of these holds:

- Over a quarter of the method's pairs have it, and a quarter of those findings are conclusive.
- Over half of a sequence's pairs have it, and a quarter of those findings are conclusive.
- Its correction brings the pair into the range of the accurate pairs of like speed.
"""

from typing import Any

import numpy as np
import pandas as pd

from flowkit.checks.diagnostics.detection import BACKWARD_CAUSE
from flowkit.checks.diagnostics.inputs import (
    AMBIGUOUS,
    CONCLUSIVE,
    ERROR_TOLERANCE,
    GAIN_TOLERANCE,
    KNOWN_FACTOR_TOLERANCE,
    MAX_ERROR_SHARE,
    MIN_MODEL_GAIN,
    NEGLIGIBLE_ERROR_PX,
    NEIGHBOUR_BITS,
    STILL_PX,
    UNCHANGED,
    Finding,
    Screened,
)
from flowkit.checks.registry import CHECKS, MethodResults, Verdict, register_check
from flowkit.errors import format_count
from flowkit.results.aggregation import divide_scalars
from flowkit.results.migrations import get_recorded_verdicts
from flowkit.results.schema import parse_tokens

MIN_SYSTEMATIC_SHARE = 0.25
"""The share of a method's pairs that must have a fault, and the share of those findings that must be conclusive."""
MAX_REGRESSED_SHARE = 0.01
"""The number of valid pairs that an option may regress, per pair that it fixes."""
PEER_COUNT = 9
"""The number of pairs of like speed that a single pair is compared with."""

_MAX_CAUSE_COUNT = 5
_GAINS = ["gain_u", "gain_v"]


@register_check("vectors", badge="the vectors have a wrong sign, scale or order")
def check_vectors(method: MethodResults) -> Verdict | None:
    """Fail if a swap, a sign, a scale or a file layout explains the error; note a model's bias or gain."""
    if method.metadata.protocol.is_relative:
        return None
    pairs = _load_diagnostics(method)
    if pairs.empty:
        return _get_recorded_verdict(method, "vectors") or Verdict("skipped", "This needs a ground truth that moves.")
    verdict = _explain_faults(method, pairs, is_offset=False) or _explain_gains(method, pairs)
    ground_truth_verdict = verdict.status == "fail" and CHECKS["truth-sign"].function(method.results, method.name)
    if ground_truth_verdict and ground_truth_verdict.status == "fail":
        return Verdict("fail", "The vectors do not fit the ground truth, but nor do its frames. See truth-sign first.")
    return verdict


@register_check("frame-offset", badge="the files are numbered one off")
def check_frame_offset(method: MethodResults) -> Verdict | None:
    """Fail if the predictions fit the ground truth of the previous or the next pair."""
    if method.metadata.protocol.is_relative:
        return None
    pairs = _load_diagnostics(method)
    if failure := _explain_faults(method, pairs, is_offset=True):
        return failure
    if (pairs.alike & NEIGHBOUR_BITS != NEIGHBOUR_BITS).any():
        return Verdict("pass", f"No shift by one frame explains the error in {format_count(len(pairs), 'pair')}.")
    skipped = Verdict("skipped", "This needs adjacent frames whose ground truths differ.")
    return _get_recorded_verdict(method, "frame-offset") or skipped


def _load_diagnostics(method: MethodResults) -> pd.DataFrame:
    """Return the fields of `Screened` and `Finding` for the pairs with motion. The index holds the pairs' indices."""
    columns = {name: method.get_variable(name) for name in Screened._fields + Finding._fields}
    rows = np.flatnonzero(~np.isnan(columns["alike"]))
    columns |= {
        "id": method.pair_ids,
        "sequence": method.metadata.sequence_codes,
        "key": np.where(columns["repair"] != "", columns["repair"], columns["fault"]),
        "has_finding": ~np.isnan(columns["repaired_median"]),
        "is_conclusive": columns["repair_evidence"] == CONCLUSIVE,
        "relative_error": columns["median_error"] / columns["median_speed"],
        "alike": np.nan_to_num(columns["alike"]).astype(int),
        "repair_bits": np.nan_to_num(columns["repair_bits"]).astype(int),
    }
    return pd.DataFrame({name: values[rows] for name, values in columns.items()}, rows)


def _explain_faults(method: MethodResults, pairs: pd.DataFrame, is_offset: bool) -> Verdict | None:
    """Name the faulty pairs, and recommend an option if the fault is the method's and no valid pair would regress.

    Report only frame offsets if ``is_offset``, and only other faults if not.
    """
    if not pairs.has_finding.any():
        return None
    findings = pairs[pairs.has_finding]
    frequent = findings.drop_duplicates("key").set_index("key", drop=False).loc[findings.key.value_counts().index]
    finding = max(frequent[:_MAX_CAUSE_COUNT].itertuples(), key=lambda row: _is_consistent(findings, row).sum())
    is_consistent = _is_consistent(pairs, finding)
    has_fault = pairs.has_finding & is_consistent
    valid_count = _count_valid_pairs(pairs, has_fault, ~pairs.has_finding & ~is_consistent)
    has_fault &= _is_systematic(has_fault, pairs.is_conclusive) and has_fault.sum() > valid_count

    is_named = has_fault | _find_sequence_faults(pairs) | _find_isolated_faults(pairs)
    is_named &= (pairs.repair_bits & NEIGHBOUR_BITS != 0) == is_offset
    faulty = pairs[is_named]
    if faulty.empty:
        return None
    if not finding.repair or valid_count >= MAX_REGRESSED_SHARE * np.sum(has_fault & is_named):
        advice = "No option corrects those pairs alone. Correct the code that wrote their files, and predict again."
        if finding.fault == BACKWARD_CAUSE:
            advice = "Predict forward flow: pass frame 1 to the model first, and frame 2 second."
        return Verdict("fail", f"{_format_causes(method, faulty)} {advice}", {"pairs": len(faulty)}, faulty.id)

    message, figures, arguments = _recommend_option(method, pairs[pairs.key == finding.key])
    if (is_named & ~has_fault).any():
        message += f" That will not correct them all. {_format_causes(method, pairs[is_named & ~has_fault])}"
    return Verdict("fail", message, figures, faulty.id, arguments)


def _is_consistent(pairs: pd.DataFrame, finding: Any) -> pd.Series:
    """Return a mask of the pairs that have the fault of the row ``finding``, or that its correction fits as well."""
    return (pairs.key == finding.key) | (pairs.alike & finding.repair_bits > UNCHANGED)


def _is_systematic(has_fault: pd.Series, is_conclusive: pd.Series) -> bool:
    """Return whether enough pairs have a fault, and enough of those conclusively, to attribute it to the method."""
    share = (has_fault.sum() - 0.5) / len(has_fault)  # so that one pair of three is not enough
    return min(share, is_conclusive[has_fault].mean()) >= MIN_SYSTEMATIC_SHARE


def _count_valid_pairs(pairs: pd.DataFrame, has_fault: pd.Series, is_changed: pd.Series) -> int:
    """Count the pairs that a correction changes, although they are far more accurate than those with its fault."""
    return np.sum(is_changed & (pairs.relative_error < MAX_ERROR_SHARE * pairs.relative_error[has_fault].median()))


def _find_sequence_faults(pairs: pd.DataFrame) -> pd.Series:
    """Return a mask of the findings that over half of their sequence shares, often enough conclusively."""
    groups = pairs.groupby(["sequence", "fault"]).is_conclusive
    is_shared = 2 * groups.transform("size") > pairs.groupby("sequence").id.transform("size").clip(2)
    return is_shared & (groups.transform("mean") >= MIN_SYSTEMATIC_SHARE)


def _find_isolated_faults(pairs: pd.DataFrame) -> pd.Series:
    """Return a mask of the findings whose correction moves their pair into the range of its peers."""
    peers = pairs[~pairs.has_finding].sort_values("median_speed")
    if peers.empty:
        return pairs.is_conclusive
    windows = peers.relative_error.rolling(PEER_COUNT, min_periods=1, center=True)
    typical = np.interp(pairs.median_speed, peers.median_speed, windows.median())
    worst = np.interp(pairs.median_speed, peers.median_speed, windows.max())
    is_in_range = pairs.repaired_median <= ERROR_TOLERANCE * worst * pairs.median_speed + STILL_PX
    is_outlier = (pairs.repair_evidence > AMBIGUOUS) & (typical < MAX_ERROR_SHARE * pairs.relative_error)
    return is_in_range & (typical < MAX_ERROR_SHARE) & (is_outlier | pairs.is_conclusive)


def _recommend_option(method: MethodResults, fixed: pd.DataFrame) -> tuple[str, dict, list[str]]:
    """Return the message, the figures and the command-line arguments for the one option of the pairs ``fixed``."""
    finding = fixed.iloc[0]
    rows = fixed.index.to_numpy()
    region = method.metadata.first_region
    weights = method.compute_epe_terms(region)[1][rows]
    keywords, arguments = method.format_options(**parse_tokens(finding.repair))
    epe = method.compute_score("epe", region, rows)
    epe_after = divide_scalars(fixed.repaired_epe @ weights, weights.sum())
    message = (
        f"It looks as if {finding.fault}. On {format_count(len(rows), 'pair')}, correcting that takes the EPE from "
        f"{epe:.4g} to {round(epe_after, 5):.4g} px. Correct the files, or score them with {keywords}."
    )
    if "negate-u,negate-v" in finding.repair:
        message += " If they hold flow from frame 2 to frame 1, predict forward instead: negating it is no repair."
    option = " ".join(arguments).replace(f"{method.name}=", "")
    return message, {"pairs": len(rows), "epe": epe, "epe_after": epe_after, "option": option}, arguments


def _format_causes(method: MethodResults, faulty: pd.DataFrame) -> str:
    """Return one sentence for each of the most frequent causes, with its pairs."""
    return " ".join(
        f"In {method.format_pairs(faulty.id[faulty.fault == cause])}, it looks as if {cause}."
        for cause in faulty.fault.value_counts().index[:_MAX_CAUSE_COUNT]
    )


def _explain_gains(method: MethodResults, pairs: pd.DataFrame) -> Verdict:
    """Fail if the pairs share gains that no model has; otherwise note the median bias or gains, or pass."""
    median = pairs[list(Screened._fields)].median()
    figures = {"pairs": len(pairs), **median[["median_error", "bias_u", "bias_v", *_GAINS]]}
    message = f"No swap, sign, known factor or layout explains the error in {format_count(len(pairs), 'pair')}."
    bias = np.hypot(median.bias_u, median.bias_v)
    is_biased = bias >= max(STILL_PX, MAX_ERROR_SHARE * median.median_error) and median.largest_component > 0
    if is_biased and median.unbiased_error <= median.rescaled_error:
        return Verdict("note", f"{message} The median bias is ({median.bias_u:.2f}, {median.bias_v:.2f}) px.", figures)
    gains = median[_GAINS].fillna(abs(median[_GAINS].max()))
    if not median.rescaled_error < MAX_ERROR_SHARE * median.median_speed or _is_near_one(gains).all():
        return Verdict("pass", message, figures)

    message = f"The predicted u is {gains.gain_u:.3g} times the ground truth's, and v {gains.gain_v:.3g} times."
    has_gains = _is_near_one((pairs[_GAINS] / gains).fillna(1)).all(axis=1)
    limits = MAX_ERROR_SHARE * pairs[["median_error", "unbiased_error", "median_speed"]].min(axis=1)
    low, high = sorted(abs(gains))
    is_uniform = high < GAIN_TOLERANCE * low
    is_short = MIN_MODEL_GAIN < high < KNOWN_FACTOR_TOLERANCE
    is_natural = is_short and (is_uniform or low < MAX_ERROR_SHARE)
    may_saturate = is_short and pairs.sequence[has_gains].nunique() < 2  # u and v can saturate separately
    if is_natural or may_saturate or not _is_systematic(has_gains, pairs.rescaled_error + NEGLIGIBLE_ERROR_PX < limits):
        status = "note" if is_natural or median.rescaled_error > MAX_ERROR_SHARE * median.median_error else "warn"
        return Verdict(status, f"{message} If you resized the flow, check that you scaled its vectors.", figures)

    pair_ids = pairs.id[has_gains]
    message += f" That happens when flow is resized but its vectors are not. Correct {method.format_pairs(pair_ids)}"
    if _count_valid_pairs(pairs, has_gains, ~has_gains) >= MAX_REGRESSED_SHARE * len(pair_ids):
        return Verdict("fail", f"{message}.", figures, pair_ids)
    if is_uniform:
        gains = np.copysign((low + high) / 2, gains)
    factors = (method.metadata.get_prediction_options(method.name).scale or 1) / gains
    keywords, arguments = method.format_options(scale=",".join(factors.map("{:.4g}".format).unique()))
    return Verdict("fail", f"{message}, or score with a fitted factor, {keywords}.", figures, pair_ids, arguments)


def _is_near_one(ratios: Any) -> Any:
    return (ratios < GAIN_TOLERANCE) & (ratios > 1 / GAIN_TOLERANCE)


def _get_recorded_verdict(method: MethodResults, check_id: str) -> Verdict | None:
    """Return the verdict that the results store, if any. It has no ``repair``, since it is based on a sample."""
    verdicts = get_recorded_verdicts(method.results, method.name)
    if check_id not in verdicts:
        return None
    status, message = verdicts[check_id]
    return Verdict(status, f"{message} Score again to check every pair.")
