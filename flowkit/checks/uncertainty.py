"""Checks of the direction and the calibration of an uncertainty."""

import math

import numpy as np

from flowkit.checks.registry import MethodResults, Verdict, register_check
from flowkit.metrics.calibration import SAMPLED_PIXELS, SCALE_FACTORS, compute_excess_coverage, fit_scale_factor
from flowkit.options import GAUSSIAN_KINDS, SIZED_KINDS

MIN_SPEARMAN = 0.2
"""The smallest magnitude of Spearman's coefficient that counts as a correlation."""
_CALIBRATION_METRICS = {"nll", "auce", "within_sigma", "within_2sigma"}


@register_check("uncertainty-direction", badge="the uncertainty does not find the errors")
def check_uncertainty_direction(method: MethodResults) -> Verdict | None:
    """Fail if the uncertainty falls as the error rises, and warn if it is no better than a constant."""
    metadata = method.metadata
    if "ause" not in metadata.get_metrics(method.name):
        return Verdict("skipped", "This needs an uncertainty.") if metadata.protocol.template == "flow" else None
    ause = method.compute_score("ause", metadata.first_region)
    spearman = method.compute_score("spearman", metadata.first_region)
    if np.isnan(ause):
        return Verdict("skipped", "This needs pixels with a ground truth.")

    reversed_ause = float(np.nanmean(method.get_variable("ause_reversed")))
    constant_ause = float(np.nanmean(method.get_variable("ause_constant")))
    figures = {"ause": ause, "spearman": spearman, "ause_reversed": reversed_ause, "ause_constant": constant_ause}
    if spearman < -MIN_SPEARMAN and reversed_ause < ause:
        is_confidence = metadata.get_prediction_options(method.name).uncertainty_kind == "confidence"
        other_kind = "score" if is_confidence else "confidence"
        keywords, arguments = method.format_options(uncertainty_kind=other_kind)
        message = (
            f"The map looks reversed: Spearman is {spearman:.3f}, and reading it the other way takes AUSE from "
            f"{ause:.3f} to {reversed_ause:.3f}. If it is a {other_kind}, pass {keywords}."
        )
        return Verdict("fail", message, figures, repair=arguments)
    message = f"AUSE is {ause:.3f} (lower is better), against {constant_ause:.3f} for a constant uncertainty"
    if ause >= constant_ause * (1 - 1e-9):
        return Verdict("warn", f"{message}: the map does not find the errors. Check that it is the right one.", figures)
    return Verdict("pass", f"{message}; Spearman is {spearman:.3f} (higher is better).", figures)


@register_check("calibration", badge="the uncertainty has the wrong size")
def check_calibration(
    method: MethodResults, *, min_pixel_count: int = 50, max_factor: float = 1.5, max_auce: float = 0.1
) -> Verdict | None:
    """Report an uncertainty whose scale or distribution differs from the errors'. Warn if a metric depends on it."""
    metadata = method.metadata
    kind = metadata.get_prediction_options(method.name).scored_kind
    if kind not in SIZED_KINDS or not metadata.first_region:
        return None
    if "mean_level" not in method.results:
        return Verdict("skipped", "These results were scored without this check. Score them again.")
    if method.name in metadata.unavailable_metrics:
        return Verdict("skipped", "These results were scored under another convention. Score them again.")
    mean_levels = method.get_variable("mean_level")
    is_sampled = ~np.isnan(mean_levels).any(axis=1)
    pixel_counts = method.get_sums("pixels", metadata.first_region)[is_sampled]
    if np.minimum(pixel_counts, SAMPLED_PIXELS).sum() < min_pixel_count:
        return Verdict("skipped", f"This needs {min_pixel_count} scored pixels or more.")

    factor = fit_scale_factor(np.average(mean_levels[is_sampled], axis=0, weights=pixel_counts))
    histogram = np.nansum(method.get_variable("levels"), axis=0, dtype=float)
    coverage = histogram[:90].sum() / histogram.sum()
    auce = np.abs(compute_excess_coverage(histogram)).mean() / histogram.sum()
    figures = {"factor": factor, "coverage_90": coverage, "gap": auce}
    coverage_text = f"Its 90 % intervals hold {100 * coverage:.0f} % of the errors."
    status = "note" if _CALIBRATION_METRICS.isdisjoint(metadata.get_metrics(method.name)) else "warn"

    magnitude = max(factor, 1 / factor)
    if magnitude <= max_factor:
        if auce <= max_auce:
            return Verdict("pass", f"The uncertainty has about the errors' size. {coverage_text}", figures)
        return Verdict(
            status,
            f"The uncertainty is overconfident at some pixels and underconfident at others. {coverage_text} "
            "No one factor would correct that: the errors have another distribution than the one stated.",
            figures,
        )

    symbol = "σ" if kind in GAUSSIAN_KINDS else "b"
    amount = "over" if math.isclose(magnitude, SCALE_FACTORS[-1]) else "about"
    fault, operation = ("overconfident", "multiplied") if factor > 1 else ("underconfident", "divided")
    return Verdict(
        status,
        f"The uncertainty is {fault}: its {symbol} fits best if it is {operation} by {amount} {magnitude:.3g}. "
        f"{coverage_text} Check that it is of the kind {kind}, and fit any factor on other data than you score.",
        figures,
    )
