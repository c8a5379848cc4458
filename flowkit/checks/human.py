"""Checks of the human-flow protocol."""

import numpy as np

from flowkit.checks.general import NO_MOTION_VERDICT, ZERO_FLOW_VERDICT, is_unrelated, is_zero_flow
from flowkit.checks.registry import MethodResults, Verdict, register_check
from flowkit.datasets.ground_truth import FINGERS
from flowkit.errors import format_count
from flowkit.protocols import SMALL_MOTION
from flowkit.results.aggregation import divide_scalars


@register_check("background", badge="the ranking differs between the body and the whole image", protocols=["human"])
def check_background(method: MethodResults, *, max_body_to_image_ratio: float = 1.5) -> Verdict:
    """Compare the EPE on the body with that on the whole image, which a static background lowers."""
    if not method.has_score("epe", "body"):
        return Verdict("skipped", "Body-only EPE could not be computed: this needs a ground truth and body masks.")
    body_epe = method.compute_score("epe", "body")
    image_epe = method.compute_score("epe")
    pixel_count = method.get_sums("pixels").sum()
    body_share = divide_scalars(method.get_sums("pixels", "body").sum(), pixel_count)
    static_share = 1 - divide_scalars(method.get_sums("moving").sum(), pixel_count)
    figures = {"body_epe": body_epe, "image_epe": image_epe, "body_share": body_share, "static_share": static_share}
    message = (
        f"EPE is {body_epe:.3f} px on the body and {image_epe:.3f} px on the whole image; the body is "
        f"{100 * body_share:.1f} % of the pixels, and {100 * static_share:.1f} % of all pixels do not move."
    )
    inversions = method.format_rank_inversions("epe", "body", "all")
    if inversions:
        message += f" It ranks differently against {inversions} in the two, so rank by the body's EPE."
        return Verdict("warn", message, figures)
    if body_epe > max_body_to_image_ratio * image_epe:
        return Verdict("note", f"{message} Quote the body's EPE.", figures)
    return Verdict("pass", message, figures)


@register_check("small-motion", badge="predicting no motion does about as well", protocols=["human", "general"])
def check_small_motion(method: MethodResults, *, max_ratio: float = 0.8) -> Verdict:
    """Divide the EPE by zero flow's, since any EPE is low where the motion is small."""
    region = "body" if method.has_score("epe", "body") else "all"
    epe = method.compute_score("epe", region)
    zero_epe = method.compute_score("zero_epe", region)
    if not zero_epe > 0:
        return NO_MOTION_VERDICT
    if is_zero_flow(method):
        return ZERO_FLOW_VERDICT
    ratio = epe / zero_epe
    band = SMALL_MOTION.name
    band_ratio = divide_scalars(method.compute_score("epe", band), method.compute_score("zero_epe", band))
    figures = {"epe": epe, "zero_epe": zero_epe, "ratio": ratio, "small_motion_ratio": band_ratio}
    scope = " on the body" if region == "body" else ""
    message = f"EPE{scope} is {epe:.3f} px, which is {ratio:.2f} times zero flow's {zero_epe:.3f} px."

    if ratio > max_ratio:
        status = "fail" if ratio >= 1 and is_unrelated(method) else "warn"
        return Verdict(status, f"{message} Predicting no motion does about as well, so report both.", figures)
    if np.isnan(band_ratio):
        return Verdict("pass", message, figures)
    message += f" At a {SMALL_MOTION.meaning} that ratio is {band_ratio:.2f}. Even accurate methods can exceed 1 there."
    return Verdict("note", message, figures)


@register_check("resolution", badge="the fingers are too coarse to judge", protocols=["human"])
def check_finger_resolution(
    method: MethodResults, *, min_pixel_count: int = 100, min_pair_count: int = 10, max_finger_to_body_ratio: float = 2
) -> Verdict:
    """Warn if the fingers cover too few pixels or pairs, or if the prediction was upsampled."""
    if not method.has_score("epe", "fingers"):
        return Verdict("skipped", "This needs a ground truth and body-part labels.")
    pixel_counts = method.get_sums("pixels", "fingers")
    pixel_count = int(pixel_counts.sum())
    pair_count = int(np.sum(pixel_counts > 0))
    finger_area = divide_scalars(pixel_count, pair_count * 2 * len(FINGERS))
    finger_epe = method.compute_score("epe", "fingers")
    body_epe = method.compute_score("epe", "body")
    figures = {
        "finger_epe": finger_epe,
        "body_epe": body_epe,
        "pixels": pixel_count,
        "pairs": pair_count,
        "pixels_per_finger": finger_area,
    }
    message = "No finger is visible."
    if pair_count:
        message = (
            f"Finger EPE is {finger_epe:.3f} px against the body's {body_epe:.3f} px, from "
            f"{format_count(pixel_count, 'pixel')} in {format_count(pair_count, 'pair')}. A finger covers about "
            f"{finger_area:.0f} pixels in a frame, summed over all people."
        )

    if pixel_count < min_pixel_count or pair_count < min_pair_count:
        return Verdict("warn", f"{message} That is too little to conclude anything about fingers.", figures)
    if method.get_variable("upsampled").any():
        message += " The prediction was upsampled, which blurs fingers: predict at full size."
        return Verdict("warn", message, figures)
    if finger_epe > max_finger_to_body_ratio * body_epe:
        return Verdict("note", f"{message} The body's EPE hides the fingers' errors, so give both.", figures)
    return Verdict("pass", message, figures)


@register_check("mci-coverage", badge="vectors that leave the image lower the MCI")
def check_mci_coverage(method: MethodResults, *, max_excess_percent: float = 5) -> Verdict | None:
    """Warn if more of the method's vectors than of the ground truth's point out of the image, which lowers MCI."""
    if not method.has_score("mci_dropped"):
        is_expected = "mci" in method.metadata.omissions
        return Verdict("skipped", "This needs both frames of each pair.") if is_expected else None
    percent = method.compute_score("mci_dropped")
    figures = {"dropped": percent}
    message = f"{percent:.2f} % of pixels warp to black and cost nothing in MCI"
    expected_percents = method.get_variable("truth_dropped")
    if np.isnan(expected_percents).all():
        return Verdict("skipped", f"{message}. Judging that needs the ground truth.", figures)

    expected_percent = figures["truth_dropped"] = np.nanmean(expected_percents)
    message += f", against about {expected_percent:.1f} % for the ground truth."
    if percent >= expected_percent + max_excess_percent:
        message += " Its MCI is lowered by pointing out of the image: do not rank by it."
        return Verdict("warn", message, figures)
    return Verdict("pass", message, figures)
