"""The registry of statistics: the values that results hold for each method and pair.

A run's record type and the results' schema derive from it. A `Metric` is a function of statistics.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, get_args

import numpy as np
import numpy.typing as npt

from flowkit.arrays.conversion import get_valid_mask, mask_invalid, require_dense
from flowkit.datasets.ground_truth import get_size
from flowkit.datasets.pairs import hash_arrays
from flowkit.datasets.predictions import get_forward_displacement
from flowkit.estimators import compute_squared_round_trip
from flowkit.metrics import calibration, ranking
from flowkit.metrics.alignment import AlignedPair, find_nearest_pixels
from flowkit.metrics.photometric import PHOTOMETRIC, compute_photometric_sums, estimate_dropped_percentage
from flowkit.options import SIZED_KINDS, Encoding
from flowkit.piv.analysis import compute_validation_sums
from flowkit.piv.readers import READING_NOTES

type Values = Mapping[str, npt.ArrayLike]
type ComputeFunction = Callable[[AlignedPair, Collection[str]], Values]
"""Returns values by statistic name, given a pair and the names that the run needs. An omitted value is NaN."""

ALWAYS = "always"
REGION = ("region",)
SUM_OF = "sum_of_"
"""The prefix of the statistic that sums a custom metric."""
OF_FIRST = "first_"
"""The prefix of a sum against the first of a pixel's four ground-truth vectors."""
REGIONAL = "regional_"
"""The prefix of a ranking's score by region. It is NaN in the regions that were not requested."""

MCI_REFERENCES = ("zero flow", "truth")
AS_STORED = "as it is"
TRUTH_READINGS = {
    AS_STORED: (1, 1),
    "u negated": (-1, 1),
    "v negated": (1, -1),
    "u and v negated": (-1, -1),
    "its vectors halved": (1 / 2, 1 / 2),
    "its vectors doubled": (2, 2),
    "its vectors times 20": (20, 20),
    "its vectors over 20": (1 / 20, 1 / 20),
}
"""The factors for u and v that `truth-sign` tries. A ground truth in PNG files is also tried in each encoding."""
FIXED_AXES: dict[str, Sequence] = {
    "fraction": ranking.FRACTIONS.tolist(),
    "level": calibration.LEVELS.tolist(),
    "widening": calibration.SCALE_FACTORS.tolist(),
    "mci_reference": MCI_REFERENCES,
    "truth_reading": (*TRUTH_READINGS, *get_args(Encoding)),
}


class Statistic(NamedTuple):
    """One variable of the results."""

    name: str
    long_name: str
    units: str = "1"
    dims: tuple[str, ...] = ()
    """Its dimensions after ``estimator`` and ``pair``."""
    dtype: type[np.floating] = np.float64
    stored_with: str | None = None
    """`ALWAYS`, or the statistic whose presence adds this one. By default, only a metric's ``needs`` adds it."""
    requires: tuple[str, ...] = ()
    """The inputs that a run needs to have it: ground_truth, frames, distribution, subpixels, shared or a mask."""
    compute: ComputeFunction | None = None
    """None for a value that the evaluation records itself."""


REGISTRY: dict[str, Statistic] = {}


def register_statistics[F: ComputeFunction](
    *statistics: Statistic, requires: tuple[str, ...] = ("ground_truth",)
) -> Callable[[F], F]:
    """Return a decorator that registers ``statistics`` with the function that computes all of them in one call."""

    def register(compute: F) -> F:
        for statistic in statistics:
            REGISTRY[statistic.name] = statistic._replace(requires=requires + statistic.requires, compute=compute)
        return compute

    return register


def get_statistic(name: str) -> Statistic | None:
    """Return a registered statistic, or the sum of a custom metric; None for any other ``name``."""
    if name.startswith(SUM_OF):
        return Statistic(name, f"sum of the pixels' {name.removeprefix(SUM_OF)}", dims=REGION)
    return REGISTRY.get(name)


KERNEL_SUMS = (
    Statistic("pixels", "scored pixels", "pixels", REGION, stored_with=ALWAYS),
    Statistic("error", "sum of the endpoint errors", "px", REGION, stored_with=ALWAYS),
    Statistic("motion", "sum of the true speeds", "px", REGION, stored_with=ALWAYS),
    Statistic("outliers", "pixels with an error over 3 px and over 5 %", "pixels", REGION),
    *(Statistic(f"over{limit}", f"pixels with an error over {limit} px", "pixels", REGION) for limit in range(1, 6)),
    Statistic("outliers_of_nearest", "Fl outliers by the nearest ground-truth vector", "pixels", REGION),
    Statistic("accuracy", "sum of the pixels' terms of WAUC", "pixels", REGION),
    Statistic("angle", "sum of the angular errors", "degrees", REGION),
    Statistic("relative", "sum of error / (true speed + eps)", "1", REGION),
    Statistic("relative_coarse", "sum of error / (true speed + 0.001 px)", "1", REGION),
    Statistic("moving", "pixels with a nonzero ground truth", "pixels", REGION),
    Statistic("moving_error", "sum of the endpoint errors of moving pixels", "px", REGION),
    Statistic("within_sigma", "pixels within one σ, each component counting half", "pixels", REGION),
    Statistic("within_2sigma", "pixels within two σ, each component counting half", "pixels", REGION),
    Statistic("du", "sum of the errors of u", "px", REGION),
    Statistic("dv", "sum of the errors of v", "px", REGION),
    Statistic("du_squared", "sum of the squared errors of u", "px²", REGION),
    Statistic("dv_squared", "sum of the squared errors of v", "px²", REGION),
)


@register_statistics(*KERNEL_SUMS)
def get_kernel_sums(pair: AlignedPair, names: Collection[str]) -> Values:
    """Return the sums that the kernel computes in one pass over the pixels."""
    return pair.sums


@register_statistics(
    *(
        Statistic(OF_FIRST + name, f"{name} under SEA-RAFT's Spring convention", units, REGION, stored_with=name)
        for name, _, units, *_ in KERNEL_SUMS
    ),
    requires=("subpixels",),
)
def get_first_vector_sums(pair: AlignedPair, names: Collection[str]) -> Values:
    """Return the kernel's sums of a pair that is aligned with the first vectors. Here 1 px counts as over 1 px."""
    return {OF_FIRST + name.replace("from1", "over1"): sums for name, sums in pair.sums.items()}


@register_statistics(
    Statistic("offered", "vectors that the method could have predicted", "vectors", stored_with=ALWAYS),
    Statistic("predicted", "vectors that the method predicted", "vectors", stored_with=ALWAYS),
    Statistic("upsampled", "1 if the prediction was made at a smaller size", stored_with=ALWAYS),
    Statistic("prediction_hash", "hash of the flow and its uncertainty", stored_with=ALWAYS),
    requires=(),
)
def _describe_prediction(pair: AlignedPair, names: Collection[str]) -> Values:
    """Return the numbers of possible and of predicted vectors, and the prediction's metadata."""
    prediction = pair.prediction
    if "flow" not in pair.arrays:
        mask = _get_grid_mask(pair)
        if prediction.grid is None:
            require_dense(prediction.name, prediction.flow[mask][None])
        offered_count = np.count_nonzero(mask)
        predicted_count = np.count_nonzero(get_valid_mask(_get_measured_flow(pair)))
    elif prediction.predicted is None:
        offered_count = predicted_count = pair.sums["pixels"][0]
    elif prediction.grid is None:
        offered_count = pair.sums["pixels"][0]
        predicted_count = np.count_nonzero(prediction.predicted & pair.pixels.scored)
    else:
        offered_count = np.intp(prediction.predicted.size)
        predicted_count = np.count_nonzero(prediction.predicted)
    return {
        "offered": offered_count,
        "predicted": predicted_count,
        "upsampled": prediction.upsampled,
        "prediction_hash": prediction.content_hash,
    }


@register_statistics(
    Statistic("reading_note", "index of the note on how the file was read", stored_with=ALWAYS), requires=("windows",)
)
def _get_reading_note(pair: AlignedPair, names: Collection[str]) -> Values:
    return {"reading_note": list(READING_NOTES).index(pair.prediction.reading_note)}


def _get_grid_mask(pair: AlignedPair) -> np.ndarray:
    """Return the pair's mask at the prediction's positions."""
    if "mask" not in pair.source:
        return np.ones(pair.prediction.flow.shape[:2], bool)
    return pair.source["mask"][np.ix_(*find_nearest_pixels(pair.grid, get_size(pair.source)))]


def _get_measured_flow(pair: AlignedPair) -> np.ndarray:
    """Return the prediction, with NaN outside the pair's mask and wherever the method predicted no vector."""
    mask = _get_grid_mask(pair)
    if pair.prediction.predicted is not None:
        mask &= pair.prediction.predicted
    return mask_invalid(pair.prediction.flow, mask)


@register_statistics(
    Statistic("travel", "sum of the lengths of the method's vectors", "px"),
    Statistic("tested", "vectors with a neighbour for the median test", "vectors"),
    Statistic("spurious", "vectors that fail the median test", "vectors"),
    Statistic("differentiated", "vectors at which the divergence is known", "vectors"),
    Statistic("divergence_squared", "sum of the squared divergences", "1/frame²"),
    Statistic("varied", "sampled components that vary enough to show peak locking"),
    Statistic("near_whole", "those of them within 0.25 px of an integer"),
    requires=(),
)
def _compute_validation_sums(pair: AlignedPair, names: Collection[str]) -> Values:
    """Return the sums of the PIV metrics that need no ground truth."""
    return compute_validation_sums(_get_measured_flow(pair), *pair.grid)


@register_statistics(
    Statistic("metres_per_pixel", "side of a square pixel, if it is known", "m", stored_with="travel"),
    Statistic("seconds_per_frame", "time between the frames, if it is known", "s", stored_with="travel"),
    requires=(),
)
def _get_calibration(pair: AlignedPair, names: Collection[str]) -> Values:
    calibration = pair.prediction.calibration
    if calibration is None or calibration.pixel_width != calibration.pixel_height:
        return {}
    return {"metres_per_pixel": calibration.pixel_width, "seconds_per_frame": calibration.time_step}


@register_statistics(
    Statistic("area", "pixels that MCI covers", "pixels", ("mci_region",)),
    Statistic("residual", "sum of the squared differences from the warped frame", "intensity²", ("mci_region",)),
    Statistic("dropped", "pixels that warp to black", "pixels", ("mci_region",)),
    requires=("frames",),
)
def compute_warping_sums(pair: AlignedPair, names: Collection[str] = ()) -> dict[str, np.ndarray]:
    """Return MCI's sums for the whole image and, if it has a mask, for the body."""
    arrays = pair.source
    flow = pair.prediction.flow
    if "flow" not in pair.arrays:
        flow = mask_invalid(get_forward_displacement(pair.prediction, get_size(arrays)), arrays.get("mask"))
    sums = compute_photometric_sums(arrays["image1"], arrays["image2"], flow, arrays.get("body"))
    return dict(zip(PHOTOMETRIC, sums[: 2 if "body" in arrays else 1].T, strict=True))


@register_statistics(
    Statistic("truth_dropped", "sampled pixels that the ground truth warps to black", "%", stored_with="area"),
    Statistic(
        "kept_share",
        "fraction of the pixels with a ground truth that the mask keeps; 1 if it covers most of the image",
        stored_with=ALWAYS,
        requires=("mask",),
    ),
)
def _describe_ground_truth(pair: AlignedPair, names: Collection[str]) -> Values:
    """Return the percentage of pixels that the ground truth warps to black, and the fraction that the mask keeps."""
    ground_truth = pair.source.get(pair.region_set.ground_truth_field)
    if ground_truth is None:  # the method's reference prediction replaces it
        return {}
    values = {"kept_share": 1.0}
    if "truth_dropped" in names:
        values["truth_dropped"] = estimate_dropped_percentage(pair.source["image2"], ground_truth)
    mask = pair.source.get("mask")
    if mask is not None and 2 * np.count_nonzero(mask) < mask.size:
        valid_mask = get_valid_mask(ground_truth)
        values["kept_share"] = float(np.count_nonzero(valid_mask & mask) / (np.count_nonzero(valid_mask) or np.nan))
    return values


_RANKING_SCORES = (
    Statistic("ause", "area under the sparsification error"),
    Statistic("ause_reversed", "AUSE of the negated uncertainty", stored_with="ause"),
    Statistic("ause_constant", "AUSE of a constant uncertainty", stored_with="ause"),
    Statistic("spearman", "rank correlation of uncertainty and error"),
    Statistic("aurg", "area under the random gain"),
    Statistic("ause_poggi", "AUSE under Poggi's rule", "px"),
    Statistic("aurg_poggi", "AURG under Poggi's rule", "px"),
    Statistic("auroc", "probability that an outlier is more uncertain than an inlier"),
)


@register_statistics(
    *_RANKING_SCORES,
    *(Statistic(REGIONAL + name, long_name, units, REGION) for name, long_name, units, *_ in _RANKING_SCORES),
    Statistic("curve", "EPE after removing the most uncertain pixels", "px", ("fraction",), np.float32, "ause"),
    Statistic("oracle_curve", "EPE after removing the largest errors", "px", ("fraction",), np.float32, "ause"),
)
def _rank_errors(pair: AlignedPair, names: Collection[str]) -> Values:
    """Rank all scored pixels by their uncertainty, and those of each region that the option ``metrics`` names."""
    uncertainty = pair.prediction.uncertainty
    if uncertainty is None:
        return {}
    order = uncertainty.to_rank()
    needs_outliers = "auroc" in names or REGIONAL + "auroc" in names

    def rank(selection: AlignedPair) -> ranking.Ranking:
        outliers = selection.compute_terms("outliers") > 0 if needs_outliers else None
        return ranking.rank(selection.compute_terms("error"), order, uncertainty.name, outliers)

    requested = {token.partition("/")[2] for token in pair.options.metrics if token.partition("/")[0] in ranking.SCORES}
    rankings = []
    for index, region in enumerate(pair.region_set.regions):
        if index == 0 and "ause" in names:
            rankings.append(rank(pair))
        else:
            rankings.append(rank(pair.select_region(region)) if region.name in requested else ranking.UNRANKED)
    regional = {REGIONAL + name: [getattr(result, name) for result in rankings] for name in ranking.SCORES}
    return rankings[0]._asdict() | regional


@register_statistics(
    Statistic("log_loss", "sum of −log p of the errors, each component counting half", "nats", REGION),
    Statistic(
        "levels",
        "pixels by the narrowest central interval that holds their error; from a sample, without nll or auce",
        "pixels",
        ("level",),
        np.float32,
        ALWAYS,
    ),
    Statistic(
        "mean_level",
        "mean level of a sample's errors if each σ or b were scaled",
        "1",
        ("widening",),
        np.float32,
        ALWAYS,
    ),
    requires=("ground_truth", "distribution"),
)
def _compute_calibration(pair: AlignedPair, names: Collection[str]) -> Values:
    """Compare the errors with their stated distribution: on a sample of pixels, and on all for NLL or AUCE."""
    uncertainty = pair.prediction.uncertainty
    if uncertainty is None or uncertainty.kind not in SIZED_KINDS:
        return {}
    flow = pair.prediction.flow
    pixels = pair.pixels
    histograms = calibration.sample_level_histograms(flow, pixels.ground_truth, pixels.valid, uncertainty)
    histogram = histograms[len(histograms) // 2]  # with the scales as they are stated
    sample_size = histogram.sum()
    values = {"levels": histogram * pair.sums["pixels"][0] / (sample_size or 1)}
    if sample_size:
        values["mean_level"] = (histograms * calibration.BIN_CENTRES).sum(axis=1) / sample_size
    if "log_loss" in names or "auce" in pair.options.metrics:
        likelihood = calibration.compute_likelihood(flow - pixels.ground_truth, pixels.scored, uncertainty)
        values["levels"] = likelihood.levels.sum(axis=0)
        if "log_loss" in names:
            values["log_loss"] = pair.sum_by_region(calibration.get_finite_log_loss(likelihood, uncertainty.name))
    return values


@register_statistics(
    Statistic("occlusion_f1", "F1 of the predicted occlusion map"),
    Statistic("occlusion_hash", "hash of the predicted occlusion map", stored_with="occlusion_f1"),
)
def _score_occlusion(pair: AlignedPair, names: Collection[str]) -> Values:
    """Return the F1 score and the hash of the predicted occlusion map, if the method has one."""
    predicted = pair.prediction.occluded
    if predicted is None:
        return {}
    actual = pair.arrays["unmatched" if "unmatched" in pair.arrays else "occluded"]
    return {
        "occlusion_f1": compute_f1(predicted, actual, pair.pixels.scored),
        "occlusion_hash": hash_arrays([predicted]),
    }


@register_statistics(Statistic("fb_error", "mean forward–backward error", "px"), requires=())
def _compute_consistency(pair: AlignedPair, names: Collection[str]) -> Values:
    """Average the forward–backward error over the pixels in the pair's mask whose flow ends inside the image."""
    if pair.prediction.backward is None:
        return {}
    flow = pair.prediction.flow
    height, width = flow.shape[:2]
    x = flow[..., 0] + np.arange(width, dtype=np.float32)
    y = flow[..., 1] + np.arange(height, dtype=np.float32)[:, None]
    is_counted = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1) & pair.source.get("mask", True)
    errors = np.sqrt(compute_squared_round_trip(flow, pair.prediction.backward)[is_counted])
    return {"fb_error": errors.mean(dtype=float)} if errors.size else {}


def compute_f1(predicted: np.ndarray, actual: np.ndarray, scored: np.ndarray) -> float:
    """Return the F1 of two H×W boolean maps over the pixels ``scored``; NaN if neither marks any of them."""
    predicted = predicted & scored
    marked_count = np.count_nonzero(predicted) + np.count_nonzero(actual & scored)
    return float(2 * np.count_nonzero(predicted & actual) / marked_count) if marked_count else np.nan


_READING = ("truth_reading",)
_REFERENCE = ("mci_reference", "mci_region")
_RECORDED_BY_EVALUATION = (
    # Hashes are NaN where they were not taken.
    Statistic("truth_hash", "hash of the truth and its masks", stored_with=ALWAYS),
    Statistic("frames_hash", "hash of the frames", stored_with="area"),
    Statistic("shared_hash", "hash of the points that all methods share", stored_with=ALWAYS, requires=("shared",)),
    Statistic("rules_hash", "hash of the rules that the pair was scored under"),
    Statistic("runtime", "the model's time for the pair; absent if no method has a record of it", "ms"),
    Statistic("sha256", "a line with the SHA-256 and the name of each file", ""),
    # The diagnostics of up to 128 moving pixels. They are NaN where nothing moves.
    Statistic("median_error", "median error of the screened pixels", "px", stored_with="pixels"),
    Statistic("median_speed", "median true speed of the screened pixels", "px", stored_with="pixels"),
    Statistic("largest_component", "largest predicted u or v at the screened pixels", "px", stored_with="pixels"),
    Statistic("bias_u", "median error of u at the screened pixels", "px", stored_with="pixels"),
    Statistic("bias_v", "median error of v at the screened pixels", "px", stored_with="pixels"),
    Statistic("unbiased_error", "median error after subtracting that bias", "px", stored_with="pixels"),
    Statistic("gain_u", "median of predicted u / true u at the screened pixels", stored_with="pixels"),
    Statistic("gain_v", "median of predicted v / true v at the screened pixels", stored_with="pixels"),
    Statistic("rescaled_error", "median error after dividing by those gains", "px", stored_with="pixels"),
    Statistic("alike", "a bit for each symmetry, and each other truth, that fits about as well", stored_with="pixels"),
    # A correction, on the pairs that have one. Results without any lack these variables.
    Statistic("fault", "what seems to be wrong with the prediction", ""),
    Statistic("repair", "the options that undo it", ""),
    Statistic("repair_kind", "its steps besides a symmetry", ""),
    Statistic("repair_bits", "its symmetry, and the other truth that it fits, as in alike"),
    Statistic("repair_u", "its factor for u"),
    Statistic("repair_v", "its factor for v"),
    Statistic("repair_evidence", "1 if this one pair is evidence enough; 0 if a sound method could show it"),
    Statistic("repaired_epe", "EPE after the repair", "px"),
    Statistic("repaired_median", "median error of moving pixels after the repair", "px"),
    Statistic("sample_verdicts", "what the checks of format 1 found in a sample of this pair's run", ""),
    # Statistics of the frames of a few pairs. They are NaN on the others.
    Statistic("identical_frames", "1 if both frames have the same pixels; absent if that is true of no pair"),
    Statistic("is_witness", "1 if this pair is the witness whose frames were read"),
    Statistic(
        "reading_residual",
        "squared differences of moving pixels in a witness pair, by how its truth is read",
        "intensity²",
        _READING,
    ),
    Statistic("reading_area", "moving pixels behind reading_residual", "pixels", _READING),
    Statistic("reference_mci", "MCI of zero flow and of the truth", "intensity²", _REFERENCE),
    Statistic("reference_mci_dropped", "share of pixels that their MCI drops", "%", _REFERENCE),
    Statistic("truth_mci_ratio", "MCI of a witness pair's ground truth over the prediction's, away from occlusions"),
    Statistic("y_is_up", "1 if the method's y was taken to point up"),
    Statistic("mirrored_mci", "MCI if the method's y pointed the other way", "intensity²"),
)
REGISTRY.update((statistic.name, statistic) for statistic in _RECORDED_BY_EVALUATION)
