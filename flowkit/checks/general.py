"""Checks of the scored pairs, the ground truth and the accuracy on any benchmark, and checks across benchmarks."""

import itertools
import json
from collections.abc import Mapping

import numpy as np
import pandas as pd

from flowkit.checks.diagnostics.inputs import MAX_ERROR_SHARE, MOVING_PX, NO_MASK
from flowkit.checks.diagnostics.kernels import count_isolated_zeros
from flowkit.checks.registry import COLUMNS, MethodResults, Verdict, register_check
from flowkit.errors import format_list
from flowkit.metrics.alignment import AlignedPair
from flowkit.metrics.statistics import ALWAYS, AS_STORED, TRUTH_READINGS, Statistic, Values, register_statistics
from flowkit.results.aggregation import divide, divide_scalars, find_duplicate_seeds, rank_variants
from flowkit.results.metadata import get_metadata
from flowkit.results.validation import Results, as_results

ZERO_FLOW_VERDICT = Verdict("note", "This is zero flow: the baseline that the other methods' errors are read against.")
NO_MOTION_VERDICT = Verdict("skipped", "This needs a ground truth in which something moves.")
_ZERO_ROW_COUNT = 4


@register_check("split", badge="these pairs were seen in training")
def check_split(method: MethodResults) -> Verdict:
    """Warn if the method was trained on the scored split, and note a training split."""
    split = method.metadata.split
    if method.name in method.metadata.trained_methods:
        return Verdict(
            "warn",
            f"Trained on the {split} split that it is scored on, so the score shows fit, not generalisation. "
            "Report it separately from methods that have not seen this data.",
        )
    if method.metadata.is_training_split:
        message = "These pairs include the training split" if split == "all" else f"This is the {split} split"
        return Verdict(
            "note",
            f"{message}. Do not set these scores against a test server's, and declare a method that has seen "
            "it with `trained_on=`.",
        )
    return Verdict("pass", "It is not declared as trained on these pairs.")


@register_check("complete", badge="only part of the benchmark was scored", is_about_data=True)
def check_completeness(method: MethodResults, *, count_tolerance: float = 0.1) -> Verdict:
    """Warn if the number of scored pairs is not the split's. An unconfirmed one may be off by ``count_tolerance``."""
    metadata = method.metadata
    scored_counts, listed_counts = zip(*metadata.pair_counts.values(), strict=True)
    missing_subsets = [subset for subset in metadata.subset_values if subset not in metadata.subsets]
    is_unconfirmed = not metadata.is_listed_count_confirmed
    status = "note"
    if scored_counts != listed_counts:
        advice = " That is all there is in the directory; the listed count is unconfirmed."
        min_count = max(metadata.present_pair_count, (1 - count_tolerance) * max(listed_counts))
        if not is_unconfirmed or min(scored_counts) < min_count:
            status = "warn"
            advice = " These are not the scores of the whole split: say so wherever you quote them."
    elif is_unconfirmed and not metadata.listed_pair_count:
        advice = " That is all there is in the directory; flowkit does not know how many pairs the release has."
    elif missing_subsets and metadata.subset_label:
        advice = f" The {format_list(missing_subsets)} {metadata.subset_label} was not."
    else:
        status = "pass"
        advice = ""
    figures = {"scored": sum(scored_counts), "listed": sum(listed_counts)}
    return Verdict(status, f"{metadata.coverage} were scored.{advice}", figures)


@register_check("holes", badge="many vectors are missing")
def check_holes(method: MethodResults, *, min_yield_percent: float = 50) -> Verdict | None:
    """Report a dense prediction whose holes were filled before scoring."""
    percent = method.compute_score("yield", method.metadata.first_region)
    if not percent < 100 or method.metadata.by_method[method.name].points != "pixels":
        return None
    return Verdict(
        "warn" if percent < min_yield_percent else "note",
        f"Only {percent:.2f} % of the scored pixels were predicted; the rest were filled as KITTI's devkit does. "
        "If the prediction is meant to be dense, set the PNG's third channel to 1.",
        {"yield": percent},
    )


@register_check("mask", badge="the masks keep very few pixels", is_about_data=True)
def check_mask_coverage(method: MethodResults, *, min_kept_share: float = 0.1) -> Verdict | None:
    """Warn about masks that exclude most of the ground truth, as an inverted mask does."""
    shares = method.get_variable("kept_share")
    if not (shares < 1).any():
        return None
    is_sparse = shares < min_kept_share
    if not is_sparse.any():
        return Verdict(
            "pass", f"Each mask keeps at least {100 * np.nanmin(shares):.0f} % of the pixels that have a ground truth."
        )
    share = shares[is_sparse].mean()
    pair_ids = method.pair_ids[is_sparse]
    return Verdict(
        "warn",
        f"In {method.format_pairs(pair_ids)}, the mask keeps only {100 * share:.3g} % of the ground truth. "
        "A mask is not zero where a pixel is scored, and an invalid mask where it is not. Check which yours is.",
        {"share": share},
        pair_ids,
    )


@register_check("identical-frames", badge="some pairs have the same frame twice", is_about_data=True)
def check_identical_frames(method: MethodResults) -> Verdict | None:
    """Warn about pairs whose two frames are equal, unless their ground truth is zero flow."""
    is_identical = method.get_variable("identical_frames") == 1
    if "motion" in method.results and method.metadata.first_region:
        is_identical &= method.get_variable("motion").any(axis=1)
    if not is_identical.any():
        return None
    pair_ids = method.pair_ids[is_identical]
    return Verdict(
        "warn",
        f"In {method.format_pairs(pair_ids)}, image1 and image2 have identical pixels, so no motion can be measured. "
        "Name two different frames, or one two-page TIFF, and run the method again.",
        {"pair_count": len(pair_ids)},
        pair_ids,
    )


@register_statistics(
    Statistic("isolated_zeros", "window vectors that are (0, 0) among moving ones", "vectors", stored_with=ALWAYS),
    Statistic(
        "truth_zeros", "such vectors of the ground truth, estimated from a few rows", "pixels", stored_with=ALWAYS
    ),
    requires=(),
)
def _count_zero_vectors(pair: AlignedPair, names: object) -> Values:
    """Count the isolated zeros of window vectors, or else estimate those of the ground truth."""
    if pair.prediction.grid:
        return {"isolated_zeros": count_isolated_zeros(pair.prediction.flow, NO_MASK, 1)}
    if "flow" not in pair.arrays:
        return {}
    step = len(pair.grid.rows) // _ZERO_ROW_COUNT + 1
    return {"truth_zeros": step * count_isolated_zeros(pair.arrays["flow"], pair.arrays.get("mask", NO_MASK), step)}


@register_check("zero-vectors", badge="missing vectors are stored as zeros")
def check_zero_vectors(method: MethodResults, *, max_ground_truth_percent: float = 0.5) -> Verdict | None:
    """Report exact (0, 0) vectors among moving neighbours, which some programs write for a missing vector."""
    counts = method.get_variable("isolated_zeros")
    cause = "exactly (0, 0) among moving neighbours. They are probably missing, but are scored as measurements."
    if counts.sum() > 0:
        pair_ids = method.pair_ids[counts > 0]
        steps = method.metadata.get_prediction_options(method.name).repair
        keywords, arguments = method.format_options(
            repair=f"none,{','.join(steps)},mask-zeros" if steps else "mask-zeros"
        )
        message = f"In {method.format_pairs(pair_ids)}, {counts.sum():,.0f} vectors are {cause}"
        return Verdict("fail", f"{message} Mask them with {keywords}.", {"count": counts.sum()}, pair_ids, arguments)
    percent = 100 * divide_scalars(method.get_variable("truth_zeros").sum(), method.get_variable("offered").sum())
    if not percent > max_ground_truth_percent:
        return None
    advice = "Set them to NaN in the ground truth, or give each pair a mask that is 0 there."
    return Verdict("warn", f"About {percent:.2g} % of the true vectors are {cause} {advice}", {"percent": percent})


@register_check("truth-sign", badge="the ground truth does not fit its frames", is_about_data=True)
def check_ground_truth_sign(
    method: MethodResults, *, min_gain: float = 0.2, min_area_share: float = 0.5, max_mci_ratio: float = 2
) -> Verdict | None:
    """Fail if another sign, scale or encoding of the ground truth lowers its photometric error by ``min_gain``.

    A reading is compared only if the area that it warps into the image is over ``min_area_share`` of the largest.
    Warn if the ground truth's photometric error is over ``max_mci_ratio`` times the prediction's.
    """
    residuals = method.get_variable("reading_residual")
    areas = method.get_variable("reading_area")
    total_areas = np.nansum(areas, axis=0)
    if not total_areas.any():
        skipped = Verdict("skipped", "This needs frames with texture, and a ground truth that moves.")
        return skipped if method.metadata.protocol.checks_truth else None

    readings = method.metadata.get_axis_labels("truth_reading")
    errors = {}
    for reading, residual, area in zip(readings, np.nansum(residuals, axis=0), total_areas, strict=True):
        if reading == AS_STORED or area > min_area_share * total_areas.max():
            errors[reading] = float(residual / area) if area else np.inf
    best = min(reversed(errors), key=errors.__getitem__)  # in a tie, prefer an encoding to the equivalent factor
    gain = 1 - divide_scalars(errors[best], errors[AS_STORED])
    if not gain >= min_gain:
        ratios = method.get_variable("truth_mci_ratio")
        pair_ids = method.pair_ids[ratios > max_mci_ratio]
        if not len(pair_ids):
            return Verdict("pass", "No other sign or scale of the ground truth fits the frames clearly better.", errors)
        message = (
            f"In {method.format_pairs(pair_ids)}, the ground truth's MCI is up to {np.nanmax(ratios):.1f} times the "
            "prediction's, away from occlusions. Inspect the ground truth, and restore it if it is damaged."
        )
        return Verdict("warn", message, errors, pair_ids)

    pair_errors = divide(residuals, areas)
    is_improved = pair_errors[:, 0] > pair_errors[:, readings.index(best)]
    pair_ids = method.pair_ids[is_improved & (method.get_variable("is_witness") == 1)]
    scope = method.format_pairs(pair_ids) if len(pair_ids) else "a nearby pair of the dataset"
    message = (
        f"In {scope}, the ground truth does not fit its frames: the photometric error of moving pixels falls by "
        f"{100 * gain:.0f} % with"
    )
    if best not in TRUTH_READINGS:
        keywords, arguments = method.format_options(truth_encoding=best)
        return Verdict("fail", f"{message} the encoding {best}. Add {keywords}.", errors, pair_ids, arguments)
    message += f" {best}. Restore the original files"
    if TRUTH_READINGS[best] == (-1, -1):
        message += ", or score with a manifest that has the opposite reversed_sign"
    return Verdict("fail" if len(pair_ids) else "warn", f"{message}.", errors, pair_ids)


@register_check("duplicates", badge="some files are copies of others")
def check_duplicates(method: MethodResults, *, max_copy_error: float = 1e-4) -> Verdict | None:
    """Warn about a prediction that equals another seed's, another pair's, or its own ground truth.

    A copy of the ground truth has up to ``max_copy_error`` times zero flow's error.
    """
    duplicate_seeds = find_duplicate_seeds(method.results, method.name)
    if duplicate_seeds:
        return Verdict(
            "warn",
            f"It has the same predictions as the seed {format_list(duplicate_seeds)}, so the spread over seeds is too "
            "small, and the test over them too lenient. Give each training run once.",
        )
    region = method.metadata.first_region
    if method.metadata.protocol.is_relative or not region:
        return None
    relative_errors = _compute_relative_errors(method, region)
    pair_ids = method.pair_ids[relative_errors <= max_copy_error]
    if len(pair_ids):
        message = "the prediction equals the ground truth. Check that the path and the files are the method's."
        return Verdict("warn", f"In {method.format_pairs(pair_ids)}, {message}", {"copies": len(pair_ids)}, pair_ids)

    hashes = method.get_variable("prediction_hash")
    if np.isnan(hashes).all():
        return None
    pairs = pd.DataFrame({"id": method.pair_ids, "prediction": hashes, "truth": method.get_variable("truth_hash")})
    pairs["relative_error"] = relative_errors
    pairs = pairs[pairs.duplicated("prediction", keep=False) & (method.get_variable("largest_component") > 0)]
    originals = pairs.sort_values(["relative_error", "id"]).drop_duplicates("prediction")
    copies = pairs.merge(originals, on="prediction", suffixes=("", "_original"))
    copies = copies[copies.truth != copies.truth_original]
    if copies.empty:
        return Verdict("pass", "No two pairs with different ground truths have the same prediction.")
    example = copies.iloc[0]
    return Verdict(
        "warn",
        f"In {method.format_pairs(copies.id)}, the prediction is a copy of another pair's. The file of "
        f"{example.id} equals that of {example.id_original}, and fits that pair better. Predict those pairs again.",
        {"copies": len(copies)},
        copies.id,
    )


def is_zero_flow(method: MethodResults) -> bool:
    """Return whether the method predicts zero flow for every pair. On Spring, its error is not the motion."""
    return bool(_find_zero_predictions(method).all() or (method.get_variable("largest_component") == 0).all())


def _find_zero_predictions(method: MethodResults) -> np.ndarray:
    """Return a mask of the pairs whose error equals their motion, and whose sampled vectors are all zero."""
    region = method.metadata.first_region
    has_zero_flow_error = np.isclose(method.get_sums("error", region), method.get_sums("motion", region), atol=0)
    return has_zero_flow_error & ~(method.get_variable("largest_component") > 0)


def is_unrelated(method: MethodResults) -> bool:
    """Return whether `check_beats_zero` fails, so that a weak model does not explain the errors."""
    verdict = check_beats_zero(method)
    return verdict is not None and verdict.status == "fail"


def _get_motion_region(method: MethodResults) -> str:
    """Return ``"body"`` if there are body masks, or else the first region, which is empty without a ground truth."""
    return "body" if method.has_score("epe", "body") else method.metadata.first_region


def _compute_relative_errors(method: MethodResults, region: str) -> np.ndarray:
    """Return each pair's error divided by zero flow's."""
    return divide(method.get_sums("error", region), method.get_sums("motion", region))


@register_check("beats-zero", badge="zero flow does as well, on some pairs or all")
def check_beats_zero(method: MethodResults, *, max_model_error_px: float = 2) -> Verdict:
    """Fail if most predictions are unrelated to the ground truth, and warn if zero flow does as well on any.

    On slow motion, a model's bias or noise exceeds the motion. It can explain errors up to ``max_model_error_px``.
    """
    region = _get_motion_region(method)
    has_motion = region and method.get_sums("motion", region).any()
    if method.metadata.protocol.is_relative:  # the motion is that of the method's own reference prediction
        if not has_motion:
            return Verdict("note", "This is zero flow. It ignores the frames, so it is perfectly robust, and useless.")
        return Verdict(
            "note", "Zero flow would be perfectly robust, so read these scores beside the method's accuracy."
        )
    if not has_motion:
        return NO_MOTION_VERDICT
    if is_zero_flow(method):
        return ZERO_FLOW_VERDICT

    _, weights = method.compute_epe_terms(region)
    speeds = divide(method.get_sums("motion", region), method.get_sums("pixels", region))
    epe = method.compute_score("epe", region)
    zero_epe = divide_scalars(np.nansum(speeds * weights), weights.sum())
    figures = {"epe": epe, "zero_epe": zero_epe, "ratio": divide_scalars(epe, zero_epe)}
    scope = " on the body" if region == "body" else ""
    reference = "a mean speed of" if method.metadata.protocol.has_subpixel_flow else "zero flow's"
    message = f"EPE{scope} is {epe:.3f} px, against {reference} {zero_epe:.3f} px."
    pair_ids = method.pair_ids[_find_failed_pairs(method, _compute_relative_errors(method, region))].tolist()
    if pair_ids:
        message += f" The method beats zero flow by far on other pairs, but not on {method.format_pairs(pair_ids)}."
    elif epe < zero_epe:
        return Verdict("pass", message, figures)

    limits = MAX_ERROR_SHARE * method.get_variable("median_speed")
    errors = method.get_variable("median_error")
    is_too_slow = (speeds < MOVING_PX) | (method.get_variable("unbiased_error") < limits)
    is_related = (errors < limits) | (is_too_slow & (errors < max_model_error_px))
    status = "warn"
    if epe >= zero_epe:
        message += " The method is no better than predicting no motion."
        if is_related.mean() < 0.5:
            status = "fail"
    message += " Check that the files are this data's flow, and are complete."
    return Verdict(status, message, figures, pair_ids)


def _find_failed_pairs(
    method: MethodResults, relative_errors: np.ndarray, *, min_error: float = 0.99, max_out_of_range_error: float = 1.25
) -> np.ndarray:
    """Return a mask of the pairs that are no better than zero flow. The thresholds are relative to its error.

    Zero predictions always count. Others count if a quarter of the pairs are accurate. A pair that is clearly
    faster than those is out of the method's range, and counts only from ``max_out_of_range_error``.
    """
    speeds = method.get_variable("median_speed")
    is_zero = _find_zero_predictions(method) & (speeds > 0)
    is_accurate = method.get_variable("median_error") < MAX_ERROR_SHARE * speeds
    if is_accurate.sum() <= np.isfinite(speeds).sum() / 4:
        return is_zero
    limits = np.where(speeds > 1.25 * np.quantile(speeds[is_accurate], 0.9), max_out_of_range_error, min_error)
    return is_zero | (~is_accurate & (relative_errors >= limits) & (speeds >= MOVING_PX))


@register_check("dominant-pairs", badge="a few pairs make most of the error")
def check_dominant_pairs(
    method: MethodResults, *, min_pair_count: int = 50, max_error_share: float = 0.5, min_ratio_to_median: float = 10
) -> Verdict | None:
    """Warn if the worst 1 % of the pairs give over ``max_error_share`` of the error."""
    region = _get_motion_region(method)
    if not region:
        return None
    if len(method.pair_ids) < min_pair_count:
        return Verdict("skipped", f"This needs {min_pair_count} pairs or more.")
    errors, _ = method.compute_epe_terms(region)
    order = np.lexsort((method.pair_ids, -errors))
    worst_errors = errors[order[: max(len(order) // 100, 1)]]
    share = worst_errors.sum() / (errors.sum() or 1)
    if share <= max_error_share:
        return Verdict("pass", f"The worst 1 % of the pairs give {100 * share:.0f} % of the error.", {"share": share})

    outlier_count = np.sum(worst_errors > min_ratio_to_median * np.median(errors))
    outliers, others = np.split(order, [max(outlier_count, 1)])
    pair_ids = method.pair_ids[outliers]
    share = errors[outliers].sum() / errors.sum()
    epe = method.compute_score("epe", region)
    others_epe = method.compute_score("epe", region, others)
    return Verdict(
        "warn",
        f"{100 * share:.0f} % of the error comes from {method.format_pairs(pair_ids)}: EPE is {epe:.3f} px in all, and "
        f"{others_epe:.3f} px for the rest. Look at the worst pairs before you draw a conclusion.",
        {"share": share, "epe": epe, "epe_without": others_epe},
        pair_ids,
    )


@register_check("fl-regions", badge="the ranking differs without the occlusions", protocols=["kitti2015", "kitti2012"])
def check_fl_regions(method: MethodResults) -> Verdict:
    """Note Fl-all, Fl-noc and Fl-occ, and warn if the first two rank the methods differently."""
    figures: dict[str, float] = {}
    clauses = []
    for region in ("all", "noc", "occ"):
        if not method.has_score("fl", region):
            return Verdict("skipped", "This needs both flow_occ and flow_noc.")
        score = method.compute_score("fl", region)
        share = divide_scalars(method.get_sums("pixels", region).sum(), method.get_sums("pixels").sum())
        figures |= {f"fl_{region}": score, f"share_{region}": share}
        if share > 0:
            clauses.append(f"Fl-{region} is {score:.2f} % on {100 * share:.0f} % of the pixels")

    message = ", ".join(clauses)
    inversions = method.format_rank_inversions("fl", "all", "noc")
    if inversions:
        message += f". It ranks differently against {inversions} in noc and in all, so give both."
        return Verdict("warn", message, figures)
    return Verdict("note", f"{message}. Name the region whenever you quote one.", figures)


def check_across(results_by_name: Mapping[str, Results]) -> pd.DataFrame:
    """Run the checks that compare benchmarks, and return their verdicts with the columns of `check`.

    Parameters
    ----------
    results_by_name
        Each benchmark's results, by the name to use for it in the messages.
    """
    scene_rankings: dict[str, dict[str, float]] = {}
    piv_rankings: dict[str, dict[str, float]] = {}
    mean_speeds = {}
    for name, source in results_by_name.items():
        results = as_results(source)
        metadata = get_metadata(results)
        region = metadata.first_region
        if region and not metadata.protocol.is_relative:
            rankings = piv_rankings if metadata.protocol.name == "piv" else scene_rankings
            rankings[name] = rank_variants(results, metadata.ranking_key)
            get_sums = MethodResults(results, metadata.methods[0]).get_sums
            mean_speeds[name] = divide_scalars(get_sums("motion", region).sum(), get_sums("pixels", region).sum())
    rows = [
        _compare_rankings(scene_rankings, piv_rankings).to_row("transfer", None),
        _compare_mean_speeds(mean_speeds).to_row("small-motion", None),
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def _compare_rankings(scene_rankings: Mapping[str, dict], piv_rankings: Mapping[str, dict]) -> Verdict:
    """Warn if two methods rank differently on a PIV benchmark and on another one."""
    is_comparable = False
    clauses = []
    for (scene, scene_scores), (piv, piv_scores) in itertools.product(scene_rankings.items(), piv_rankings.items()):
        for first, second in itertools.combinations(filter(piv_scores.__contains__, scene_scores), 2):
            is_comparable = True
            if scene_scores[first] < scene_scores[second] and piv_scores[first] > piv_scores[second]:
                clauses.append(f"{first} beats {second} on {scene} but not on {piv}")
    if not is_comparable:
        return Verdict("skipped", "This needs two methods that are both scored on particle images and on other data.")
    if not clauses:
        return Verdict("pass", "The methods rank the same on particle images as on the other benchmarks.")
    message = f"The ranking does not carry over to particles: {format_list(sorted(clauses), 3)}."
    return Verdict("warn", f"{message} Choose a PIV method on PIV data.")


def _compare_mean_speeds(mean_speeds: Mapping[str, float], *, max_ratio: float = 2) -> Verdict:
    """Note if the benchmarks' mean speeds differ by a factor of over ``max_ratio``."""
    if len(mean_speeds) < 2:
        return Verdict("skipped", "This needs two benchmarks with a ground truth.")
    message = "Mean motion is " + ", ".join(f"{speed:.2f} px on {name}" for name, speed in mean_speeds.items())
    if max(mean_speeds.values()) > max_ratio * min(mean_speeds.values()):
        message += ". An EPE on one says nothing of an EPE on another: compare down a column only."
        return Verdict("note", message, mean_speeds)
    return Verdict("pass", f"{message}.", mean_speeds)


@register_check("runtime", badge="the runtimes are not comparable", is_about_data=True)
def check_runtime(method: MethodResults) -> Verdict | None:
    """Warn if the scored runtimes come from several devices or batch sizes, or from concurrent calls."""
    if "runtime" not in method.metadata.get_metrics():
        return None
    models = method.metadata.get_method_values("model")
    setups = {name: json.loads(model)["setup"] for name, model in models.items() if model}
    message = " ".join(f"{name} ran on {setup}." for name, setup in setups.items())
    if len(set(setups.values())) > 1 or any(";" in setup or "concurrent" in setup for setup in setups.values()):
        return Verdict("warn", f"{message} Predict again on one device, with one `batch_size=` and `workers=1`.")
    return Verdict("pass", message)
