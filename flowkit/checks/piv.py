"""Checks of particle image velocimetry, with and without a ground truth."""

import math

import numpy as np
import pandas as pd

from flowkit.checks.general import ZERO_FLOW_VERDICT, is_unrelated, is_zero_flow
from flowkit.checks.registry import MethodResults, Verdict, register_check
from flowkit.datasets.pairs import format_label
from flowkit.errors import format_count
from flowkit.metrics.kernels import COARSE_EPS
from flowkit.metrics.registry import ScoreKey
from flowkit.protocols import EXPERIMENT, SHARED, STILL
from flowkit.results.aggregation import compute_pair_scores, compute_variant_score, divide, divide_scalars
from flowkit.results.inference import LEVEL
from flowkit.results.metadata import MAX_EPS_SENSITIVITY, MAX_STILL_SHARE
from flowkit.results.scores import mci_for_scale

_EPE = ScoreKey("epe", "all")


@register_check("shared-vectors", badge="the ranking uses under half of the valid vectors")
def check_shared_vectors(method: MethodResults, *, min_shared_fraction: float = 0.5) -> Verdict | None:
    """Warn if a window method is ranked on a small fraction of its valid vectors."""
    metadata = method.metadata
    if not metadata.shares_points or method.name not in metadata.window_methods:
        return None
    shared_count = int(method.get_sums("pixels", SHARED.name).sum())
    valid_count = int(method.get_sums("pixels").sum())
    noun = "interpolated vectors" if metadata.options.compare == "dense" else "valid vectors"
    message = f"The region shared, in which methods are ranked, has {shared_count:,} of its {valid_count:,} {noun}."
    figures = {"shared_count": shared_count, "valid_count": valid_count}
    if shared_count >= min_shared_fraction * valid_count:
        return Verdict("pass", message, figures)
    message += (
        " The ranking may not hold for the rest. Score the files again without the window method that covers the "
        "least area. If these are stored results of different grids, first score them again as they are."
    )
    return Verdict("warn", message, figures)


def _select_matched_pairs(method: MethodResults, label: str) -> pd.DataFrame:
    """Return the ``level`` of ``label`` and a ``setting`` number for the pairs whose setting has every level.

    A setting is a combination of the other labels among flow type, speed and density. The index holds the pairs'
    indices. The result is empty unless there are two levels or more.
    """
    metadata = method.metadata
    if not (metadata.has_label(label) and method.has_score("epe")):
        return pd.DataFrame()
    levels = pd.Series(metadata.get_label_values(label))
    other_labels = [name for name in ("flow_type", "speed", "density") if name != label and metadata.has_label(name)]
    keys = [metadata.get_label_values(name) for name in other_labels]
    settings = levels.groupby(keys or np.zeros(len(levels)), dropna=False)
    is_matched = settings.transform("nunique") >= max(levels.nunique(dropna=False), 2)
    return pd.DataFrame({"level": levels, "setting": settings.ngroup()})[is_matched]


@register_check("speed", badge="accuracy falls at high speed", protocols=["piv"])
def check_speed(
    method: MethodResults, *, max_nepe_ratio: float = 1.5, min_epe_ratio: float = 2, max_flat_nepe_ratio: float = 1.25
) -> Verdict:
    """Compare the highest speed with the lowest. A higher EPE means lower accuracy only if NEPE rises too."""
    pairs = _select_matched_pairs(method, "speed")
    if pairs.empty or pairs.level.dtype.kind not in "fi":
        return Verdict("skipped", "This needs the same flow types and densities at two or more numeric speeds.")
    min_speed = pairs.level.min()
    max_speed = pairs.level.max()
    rows = [pairs.index[pairs.level == speed].to_numpy() for speed in (max_speed, min_speed)]
    epe_ratio = _compute_score_ratio(method, method.metadata.get_comparable_key(_EPE), *rows)
    nepe_ratio = _compute_score_ratio(method, method.metadata.get_comparable_key(ScoreKey("nepe", "all")), *rows)
    if math.isnan(epe_ratio + nepe_ratio):
        return Verdict("skipped", f"This needs some error at speed {min_speed:g} to compare with.")

    message = f"From speed {min_speed:g} to {max_speed:g}, EPE changes ×{epe_ratio:.2f} and NEPE ×{nepe_ratio:.2f}."
    if len(pairs) < len(method.pair_ids):
        message += " Unlike the table by speed, this omits the conditions that do not occur at every speed."
    figures = {"epe_ratio": epe_ratio, "nepe_ratio": nepe_ratio}
    if nepe_ratio > max_nepe_ratio:
        return Verdict("warn", f"{message} Accuracy really falls with speed: report each speed separately.", figures)
    if epe_ratio >= min_epe_ratio and nepe_ratio <= max_flat_nepe_ratio:
        return Verdict("note", f"{message} The larger EPE comes from larger motion, not from lower accuracy.", figures)
    return Verdict("pass", message, figures)


def _compute_score_ratio(method: MethodResults, key: ScoreKey, rows: np.ndarray, other_rows: np.ndarray) -> float:
    """Return the score over the pairs ``rows`` divided by that over ``other_rows``."""
    return divide_scalars(method.compute_score(*key, rows), method.compute_score(*key, other_rows))


@register_check("transfer", badge="accuracy on particles is poor", protocols=["piv"])
def check_transfer(method: MethodResults, *, min_skill: float = 0.5, max_baseline_ratio: float = 1.5) -> Verdict:
    """Compare the EPE on particle images with zero flow's and with the baseline's."""
    zero_epe = method.compute_score("zero_epe")
    if not zero_epe > 0:
        return Verdict("skipped", "This needs a ground truth in which the fluid moves.")
    if is_zero_flow(method):
        return ZERO_FLOW_VERDICT
    skill = 1 - method.compute_score("epe") / zero_epe
    message = f"Skill, 1 − EPE / mean motion, is {skill:.2f}."
    figures = {"skill": skill}
    if skill < min_skill:
        message += " Check its units and axes; if they are right, it does not transfer to particle images."
        status = "fail" if skill <= 0 and is_unrelated(method) else "warn"
        return Verdict(status, message, figures)

    metadata = method.metadata
    baseline = metadata.baseline
    if baseline and baseline != metadata.variant_by_method[method.name]:
        key = metadata.get_comparable_key(_EPE)
        epe = method.compute_score(*key)
        baseline_epe = compute_variant_score(method.results, baseline, key)
        if epe > max_baseline_ratio * baseline_epe:
            scope = " at the shared points" if metadata.shares_points else ""
            message += (
                f" Its EPE of {epe:.3f} px{scope} is well above the baseline {baseline}'s {baseline_epe:.3f} px. "
                "Prefer the baseline, or train on particle images."
            )
            return Verdict("warn", message, figures | {"baseline_epe": baseline_epe})
    return Verdict("pass", message, figures)


@register_check("density", badge="accuracy depends on the seeding density", protocols=["piv"])
def check_density(method: MethodResults, *, max_ratio: float = 1.25) -> Verdict:
    """Compare the worst seeding density's EPE with the best one's, at matched flow type and speed."""
    log_epes = _compute_log_epes(method)
    if log_epes.empty:
        return Verdict("skipped", "This needs errors for the same flow types and speeds at two or more densities.")
    densities = log_epes.columns.tolist()
    worst = densities[log_epes.mean().argmax()]
    best = densities[log_epes.mean().argmin()]
    log_ratios = log_epes[worst] - log_epes[best]

    # Student's interval is valid for two or three sets, unlike a bootstrap. scipy.stats is slow to import.
    from scipy.special import stdtrit

    margin = stdtrit(len(log_ratios) - 1, (1 + LEVEL) / 2) * log_ratios.sem()
    ratio, low, high = np.exp(log_ratios.mean() + np.array([0, -margin, margin]))
    figures = {"ratio": ratio, "low": low, "high": high, "worst": worst, "best": best}
    footnote = _explain_table_ratio(method, ratio, worst, best)
    if not ratio > max_ratio:
        message = f"At matched flow type and speed, EPE differs between densities by ×{ratio:.2f} at most.{footnote}"
        return Verdict("pass", message, figures)

    suffixes = {}
    if log_epes.columns.dtype.kind in "fi":
        suffixes = {densities[0]: " (the sparse end)", densities[-1]: " (the dense end)"}
    message = (
        f"At matched flow type and speed, EPE at density {format_label(worst)}{suffixes.get(worst, '')} "
        f"is ×{ratio:.2f} that at {format_label(best)}"
    )
    if low > 1:
        message += f" (95 % interval {low:.2f} to {high:.2f}). Report each density separately.{footnote}"
        return Verdict("warn", message, figures)
    message += f", but {format_count(len(log_epes), 'matched set')} of sequences cannot tell that from chance."
    return Verdict("note", message + footnote, figures)


def _compute_log_epes(method: MethodResults) -> pd.DataFrame:
    """Return log EPE with a column per density, and a row per independent set of sequences in each setting.

    A setting has as many sets as its density with the fewest sequences has sequences.
    """
    pairs = _select_matched_pairs(method, "density")
    if pairs.empty:
        return pairs
    pairs["epe"] = compute_pair_scores(method.results, method.name, _EPE)[pairs.index]
    pairs["sequence"] = method.metadata.sequence_codes[pairs.index]
    sequences = pairs.groupby(["setting", "level"]).sequence
    set_counts = sequences.transform("nunique").groupby(pairs.setting).transform("min")
    pairs["set"] = (sequences.rank("dense") - 1) % set_counts
    epes = pairs.groupby(["setting", "set", "level"]).epe.mean().unstack()
    return epes[(epes > 0).all(axis=1)].map(math.log)


def _explain_table_ratio(method: MethodResults, ratio: float, *densities: object) -> str:
    """Return why the report's table has another ratio than ``ratio`` for two ``densities``; empty if it does not."""
    key = method.metadata.get_comparable_key(_EPE)
    rows = [np.flatnonzero(method.metadata.get_label_values("density") == density) for density in densities]
    table_ratio = f"{_compute_score_ratio(method, key, *rows):.2f}"
    if table_ratio in (f"{ratio:.2f}", "nan"):
        return ""
    scope = ", and it takes only the points that all methods share" if key != _EPE else ""
    return (
        " This is the geometric mean of the settings' own ratios. The report's table of EPE by density gives "
        f"×{table_ratio}, since its plain means lean on the settings with the largest errors{scope}."
    )


@register_check("near-zero-speed", badge="still fluid makes NEPE meaningless", protocols=["piv"], is_about_data=True)
def check_near_zero_speed(method: MethodResults) -> Verdict:
    """Report a NEPE that still pixels dominate. The thresholds are in `RunMetadata`, which orders the headline."""
    sensitivity = method.metadata.compute_nepe_sensitivity(method.name)
    if sensitivity is None:
        return Verdict("skipped", f"This needs a ground truth, and the region {STILL.name}.")
    still_share, decrease = sensitivity
    message = f"Pixels slower than {STILL.speed[1]:g} px give {100 * still_share:.0f} % of NEPE"
    figures = {"still_share": still_share, "fall": decrease}
    if decrease > MAX_EPS_SENSITIVITY:
        message += f", and it falls by {100 * decrease:.0f} % if eps is {COARSE_EPS:g}: it measures eps, not the method"
    elif still_share <= MAX_STILL_SHARE:
        return Verdict("pass", f"{message}.", figures)
    return Verdict("note", f"{message}. So the table ranks by EPE. To use NEPE, mask the still fluid.", figures)


@register_check("no-truth", badge="there is no ground truth", protocols=[EXPERIMENT], is_about_data=True)
def check_no_ground_truth(method: MethodResults) -> Verdict:
    """Note that an experiment's figures are not accuracies."""
    return Verdict(
        "note",
        "These pairs have no ground truth, so none of these figures is an accuracy. To learn a method's, run the "
        "notebook piv-accuracy with your particle size, seeding and noise.",
    )


@register_check("fits-frames", badge="the vectors do not fit the frames", protocols=[EXPERIMENT])
def check_frame_fit(method: MethodResults, *, min_gain: float = 0.2, max_residual_share: float = 0.75) -> Verdict:
    """Fail if reversing the y axis lowers MCI by ``min_gain``, and warn if MCI is near zero flow's."""
    mirrored_mcis = method.get_variable("mirrored_mci")
    mcis = compute_pair_scores(method.results, method.name, ScoreKey("mci", "all"))
    is_sampled = np.isfinite(mirrored_mcis + mcis)
    gain = 1 - divide_scalars(mirrored_mcis[is_sampled].sum(), mcis[is_sampled].sum())
    if gain >= min_gain:
        is_up = (
            1 in method.get_variable("y_is_up") or method.metadata.get_prediction_options(method.name).y_axis == "up"
        )
        keywords, arguments = method.format_options(y_axis="down" if is_up else "up")
        message = f"With y pointing the other way, its MCI falls by {100 * gain:.0f} %. Score it with {keywords}."
        return Verdict("fail", message, {"gain": gain}, repair=arguments)

    table = mci_for_scale(method.results.sel(estimator=[method.name]))
    share = math.nan if table is None else divide_scalars(table.values[0, 0], table.values[-1, 0])
    if math.isnan(share):
        return Verdict("skipped", "This needs valid vectors, and frames that differ, on one of the sampled pairs.")
    message = f"Warping by its vectors leaves {100 * share:.0f} % of the squared difference between the frames."
    if share > max_residual_share:
        message += (
            " Check its units and the direction of its y axis, unless the fluid barely moves or the images are noisy."
        )
        return Verdict("warn", message, {"share": share})
    return Verdict("pass", message, {"share": share})


@register_check("spurious-vectors", badge="many vectors are spurious", protocols=[EXPERIMENT])
def check_spurious_vectors(method: MethodResults, *, max_share: float = 0.1) -> Verdict:
    """Warn about pairs in which over ``max_share`` of the vectors are invalid or fail the median test."""
    valid_counts = method.get_variable("predicted") - method.get_variable("spurious")
    shares = np.nan_to_num(1 - divide(valid_counts, method.get_variable("offered")))
    worst_share = float(shares.max())
    figures = {"worst_share": worst_share}
    if worst_share <= max_share:
        message = (
            f"In every pair, at most {100 * worst_share:.1f} % of the vectors are invalid or fail the median test."
        )
        return Verdict("pass", message, figures)
    pair_ids = method.pair_ids[shares > max_share]
    return Verdict(
        "warn",
        f"In {method.format_pairs(pair_ids)}, over {100 * max_share:.0f} % of the vectors are invalid or fail the "
        f"median test (up to {100 * worst_share:.0f} %). Valid vectors fail it too if the grid under-resolves the "
        "flow: if the failures follow its gradients, use smaller windows or more overlap. If they are scattered, try "
        "more seeding, a shorter time step or larger windows. Mask what is not fluid.",
        figures,
        pair_ids,
    )


@register_check("peak-locking", badge="the vectors lock onto whole pixels", protocols=[EXPERIMENT])
def check_peak_locking(method: MethodResults, *, max_percent: float = 60, min_value_count: int = 200) -> Verdict:
    """Warn if over ``max_percent`` of the components are within 0.25 px of an integer."""
    percent = method.compute_score("peak_locking")
    if math.isnan(percent) or method.get_variable("varied").sum() < min_value_count:
        message = f"This needs {min_value_count} values of a u or a v that varies by about a pixel or more."
        return Verdict("skipped", message)
    message = f"{percent:.0f} % of the components lie within a quarter of a whole pixel, where 50 % are expected."
    if percent > max_percent:
        message += (
            " If the particles are under 2 px across, defocus a little. Uniform regions can have this effect too."
        )
        return Verdict("warn", message, {"share": percent})
    return Verdict("pass", message, {"share": percent})
