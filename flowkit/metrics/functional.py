"""Metrics of arrays that are already in memory. They use the same kernels as `evaluate`."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from flowkit.arrays.conversion import (
    ArrayLike,
    as_field,
    as_flow,
    as_frame,
    as_map,
    as_mask,
    get_valid_mask,
    reject_unknown_vectors,
    require_same_labels,
    split_batch,
    squeeze_shape,
    to_numpy,
)
from flowkit.arrays.resampling import select_nearest_subpixels, ungroup_subpixels, warp_frame
from flowkit.datasets.ground_truth import SUBPIXEL_FLOW
from flowkit.datasets.uncertainty import as_occlusion, as_uncertainty, reduce_to_scalar, resolve_kind
from flowkit.errors import InputError, format_list, make_unknown_error
from flowkit.metrics import calibration
from flowkit.metrics.kernels import STATISTICS, Pixels, ReductionSpec, reduce_pixels
from flowkit.metrics.photometric import compute_photometric_sums
from flowkit.metrics.ranking import FRACTIONS, UNRANKED, Ranking, rank
from flowkit.metrics.registry import METRICS
from flowkit.metrics.statistics import compute_f1
from flowkit.options import DEFAULT_EPS, SIZED_KINDS, UncertaintyKind

_PIXEL_METRICS = [
    name for name, metric in METRICS.items() if set(metric.needs) <= set(STATISTICS) and not metric.needs_uncertainty
]
_get_reduction_spec = lru_cache(ReductionSpec.of)


def epe(prediction: ArrayLike, truth: ArrayLike, mask: ArrayLike | None = None) -> float:
    """Compute the mean endpoint error, in pixels; lower is better.

    ``mean(|prediction - truth|)``, where ``|…|`` is a vector's length (Baker et al. 2011).

    Parameters
    ----------
    prediction, truth
        Flow in pixels, channels first or last. A batch is pooled.
    mask
        True where a pixel is scored. By default, wherever the ground truth is known. If none is, the score is NaN.

    Examples
    --------
    >>> epe([[3, 4], [0, 0]], [[0, 0], [0, 0]])
    2.5
    """
    return score("epe", prediction, truth, mask)


def fl(prediction: ArrayLike, truth: ArrayLike, mask: ArrayLike | None = None) -> float:
    """Compute the percentage of outliers; lower is better.

    ``100 * mean((error > 3) & (error > 0.05 * |truth|))``, where ``error = |prediction - truth|``
    (KITTI 2015's development kit). The percentage above 3 px alone is ``score("out3", …)``.

    Parameters
    ----------
    prediction, truth
        Flow in pixels, channels first or last. A batch is pooled.
    mask
        True where a pixel is scored. By default, wherever the ground truth is known. If none is, the score is NaN.

    Examples
    --------
    >>> fl([[104, 0], [14, 0]], [[100, 0], [10, 0]])
    50.0
    """
    return score("fl", prediction, truth, mask)


def nepe(prediction: ArrayLike, truth: ArrayLike, mask: ArrayLike | None = None, *, eps: float = DEFAULT_EPS) -> float:
    """Compute the mean endpoint error relative to the true speed, in percent; lower is better.

    ``100 * mean(|prediction - truth| / (|truth| + eps))`` (Lin et al. 2025).
    Still pixels dominate it, so read it beside ``score("relative_epe", …)``.

    Parameters
    ----------
    prediction, truth
        Flow in pixels, channels first or last. A batch is pooled.
    mask
        True where a pixel is scored. By default, wherever the ground truth is known. If none is, the score is NaN.
    eps
        Added to the true speed, in pixels.

    Examples
    --------
    >>> round(nepe([[5, 0]], [[4, 0]]), 3)
    25.0
    """
    return score("nepe", prediction, truth, mask, eps=eps)


def score(
    metric: str, prediction: ArrayLike, truth: ArrayLike, mask: ArrayLike | None = None, *, eps: float = DEFAULT_EPS
) -> float:
    """Compute any metric that needs only a prediction and its ground truth.

    Parameters
    ----------
    metric
        Its name, such as ``"out3"``, ``"aae"`` or ``"bias_u"``. `METRICS` has each one's formula and source.
    prediction, truth
        Flow in pixels, channels first or last. A batch is pooled.
    mask
        True where a pixel is scored. By default, wherever the ground truth is known. If none is, the score is NaN.
    eps
        The constant that NEPE adds to the true speed, in pixels. Other metrics ignore it.

    Examples
    --------
    >>> score("out3", [[3, 4], [0, 1]], [[0, 0], [0, 0]])
    50.0
    """
    statistics = _get_statistics(metric)
    flow, pixels = _align_arrays(prediction, truth, mask)
    sums = reduce_pixels(_get_reduction_spec(statistics, eps=eps), flow, pixels)
    return _divide(*METRICS[metric].ratio(dict(zip(statistics, sums[0], strict=True))))


def per_pixel(
    prediction: ArrayLike,
    truth: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    metric: str = "epe",
    eps: float = DEFAULT_EPS,
) -> Any:
    """Compute a metric for each pixel. The mean of the scored pixels is the metric's `score`.

    Parameters
    ----------
    prediction, truth
        Flow in pixels, channels first or last: one field or a batch.
    mask
        True where a pixel is scored. By default, wherever the ground truth is known.
    metric
        The name of a metric that is a mean over pixels, such as ``"epe"``, ``"fl"`` or ``"aae"``.
    eps
        The constant that NEPE adds to the true speed, in pixels. Other metrics ignore it.

    Returns
    -------
    numpy.ndarray or xarray.DataArray
        A value for each pixel, or NaN where it is not scored. It has the coordinates of ``truth``, if any.

    Examples
    --------
    >>> per_pixel([[3, 4], [0, 1]], [[0, 0], [0, 0]]).tolist()
    [5.0, 1.0]
    """
    statistic, *divisors = _get_statistics(metric)
    if divisors != ["pixels"] or not METRICS[metric].poolable:
        raise InputError(f"{metric} is not a mean over pixels, so it has no map. Use flowkit.metrics.score.")
    flow, pixels = _align_arrays(prediction, truth, mask)
    terms = np.empty(pixels.ground_truth.shape[:-1], np.float32)
    reduce_pixels(_get_reduction_spec((statistic,), eps=eps), flow, pixels, output_terms=terms)
    values, _ = METRICS[metric].ratio({statistic: terms, "pixels": np.ones(1)})
    return _label_like(truth, values, metric)


def mci(image1: ArrayLike, image2: ArrayLike, flow: ArrayLike, mask: ArrayLike | None = None) -> float:
    """Compute the motion-compensated intensity error, in squared 0–255 intensities; lower is better.

    ``mean(m * (image1 - warp(image2, flow)) ** 2)`` over pixels and over R, G and B, where m is 0 if the warped
    pixel is black, else 1 (Ranjan et al. 2019). It needs no ground truth, and does not measure accuracy: pixels that
    leave the image add no error.

    Parameters
    ----------
    image1, image2
        The frames on 0–255: grey, RGB or RGBA, channels first or last.
    flow
        One field from frame 1 to frame 2, in pixels, channels first or last.
    mask
        True where a pixel is scored. By default, everywhere.
    """
    field = as_field(flow, "The flow")
    size = field.shape[:2]
    scored = np.ones(size, bool) if mask is None else as_mask(mask, size, "The mask")
    _, (area, residual, _) = compute_photometric_sums(as_frame(image1, size), as_frame(image2, size), field, scored)
    reject_unknown_vectors("The flow", int(scored.sum() - area))
    return _divide(residual, area)


def warp(image2: ArrayLike, flow: ArrayLike) -> np.ndarray:
    """Warp frame 2 back onto frame 1, as `mci` does.

    ``warped(x, y) = image2(x + u, y + v)``, sampled bilinearly, with black beyond the image (Ranjan et al. 2019).

    Parameters
    ----------
    image2
        The second frame on 0–255: grey, RGB or RGBA, channels first or last.
    flow
        One field from frame 1 to frame 2, in pixels, channels first or last.

    Returns
    -------
    numpy.ndarray
        H×W×3 float32 RGB, on 0–255.
    """
    field = as_field(flow, "The flow")
    return np.nan_to_num(warp_frame(as_frame(image2, field.shape[:2]), field), copy=False)


def _get_statistics(metric: str) -> tuple[str, ...]:
    """Return the names of the sums from which `metric` is computed."""
    if metric not in _PIXEL_METRICS:
        raise make_unknown_error("metric of a prediction and its ground truth", metric, _PIXEL_METRICS)
    return METRICS[metric].needs


def _divide(numerator: Any, denominator: Any) -> float:
    """Return the ratio, or NaN if no pixel was scored."""
    return float(numerator / denominator) if denominator else math.nan


def _align_arrays(prediction: ArrayLike, ground_truth: ArrayLike, mask: ArrayLike | None) -> tuple[np.ndarray, Pixels]:
    """Convert a caller's arrays to the arguments of `reduce_pixels`."""
    require_same_labels(prediction, ground_truth)
    require_same_labels(mask, ground_truth)
    predicted = as_flow(prediction, "The prediction")
    vectors = as_flow(ground_truth, "The ground truth")
    has_same_size = predicted.shape[-3:] == vectors.shape[-3:]
    if has_same_size and squeeze_shape(predicted.shape) == squeeze_shape(vectors.shape):
        predicted = predicted.reshape(vectors.shape)
    valid = None if mask is None else as_mask(mask, vectors.shape[:-1], "The mask")
    if SUBPIXEL_FLOW in getattr(ground_truth, "data_vars", ()) and predicted.shape == vectors.shape:
        return predicted, _select_nearest_vectors(predicted, vectors, ground_truth, valid)
    return predicted, Pixels(vectors, valid)


def _select_nearest_vectors(predicted: np.ndarray, means: np.ndarray, dataset: Any, valid: np.ndarray | None) -> Pixels:
    """Return the nearest of each pixel's four vectors in a Spring ``dataset``, whose ``flow`` is their ``means``."""
    vectors = dataset[SUBPIXEL_FLOW].transpose(..., "y", "x", "subpixel", "component", missing_dims="ignore")
    vectors = to_numpy(vectors).astype(np.float32).reshape(1, -1, 4, 2)
    is_known = get_valid_mask(means).reshape(1, -1)
    if not np.allclose(vectors.mean(axis=2)[is_known], means.reshape(1, -1, 2)[is_known], atol=1e-4):
        raise InputError(f"In `truth`, flow is not the mean of {SUBPIXEL_FLOW}. Edit both, or pass only flow.")
    vectors[~is_known] = np.nan
    nearest, speeds = select_nearest_subpixels(ungroup_subpixels(vectors), predicted.reshape(1, -1, 2))
    return Pixels(nearest.reshape(means.shape), valid, speeds=speeds)


def _label_like(ground_truth: Any, values: np.ndarray, metric: str) -> Any:
    """Return a metric's map as a DataArray if `ground_truth` is an xarray object with a ``component`` dimension."""
    if hasattr(ground_truth, "data_vars"):
        ground_truth = ground_truth["flow"]
    if "component" not in getattr(ground_truth, "dims", ()):
        return values
    template = ground_truth.isel(component=0, drop=True).transpose(..., "y", "x", missing_dims="ignore")
    labelled = template.copy(data=values).rename(metric)
    return labelled.drop_attrs().assign_attrs(units=METRICS[metric].unit)


def ause(error: ArrayLike, uncertainty: ArrayLike, mask: ArrayLike | None = None) -> float:
    """Compute the area under the sparsification error curve; lower is better, and it can exceed 1.

    ``|area(curve) - area(oracle)| / (mean(error) + 1e-6)``, with the curves of `sparsification` and the trapezoid
    rule, as U²Flow computes it (Sun et al. 2026). Other definitions exist, and their values do not compare.

    Parameters
    ----------
    error
        Each pixel's endpoint error, or NaN where it is not scored, as `per_pixel` gives it. A batch of maps gives
        the mean of the per-pair values.
    uncertainty
        A value for each pixel; larger is more uncertain. Only their order matters.
    mask
        True where a pixel is scored. By default, wherever the error is not NaN.

    Examples
    --------
    >>> round(ause([1, 2, 3, 4], [4, 3, 2, 1]), 3)
    0.784
    """
    return _rank_pairs(error, uncertainty, mask).ause


def spearman(error: ArrayLike, uncertainty: ArrayLike, mask: ArrayLike | None = None) -> float:
    """Compute the rank correlation of error and uncertainty, from −1 to 1; higher is better.

    ``corr(rank(error), rank(uncertainty))``, with ties at their average rank, as U²Flow computes it
    (Sun et al. 2026). It is NaN if either is constant.

    Parameters
    ----------
    error
        Each pixel's error, or NaN where it is not scored, as `per_pixel` gives it. A batch of maps gives the mean
        of the per-pair values.
    uncertainty
        A value for each pixel; larger is more uncertain.
    mask
        True where a pixel is scored. By default, wherever the error is not NaN.

    Examples
    --------
    >>> spearman([1, 2, 3], [10, 30, 20])
    0.5
    """
    return _rank_pairs(error, uncertainty, mask, allow_negative=True).spearman


def sparsification(
    error: ArrayLike, uncertainty: ArrayLike, mask: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the curves of `ause`: the mean error as the most uncertain pixels are removed.

    ``curve[k] = mean(error[uncertainty <= percentile(uncertainty, 100 - 2 * k)])`` for k = 0…49, and
    ``curve[50] = 0``, as U²Flow computes it (Sun et al. 2026).

    Parameters
    ----------
    error
        Each pixel's endpoint error, or NaN where it is not scored, as `per_pixel` gives it. A batch of maps gives
        the means of the per-pair curves.
    uncertainty
        A value for each pixel; larger is more uncertain. Only their order matters.
    mask
        True where a pixel is scored. By default, wherever the error is not NaN.

    Returns
    -------
    fractions
        The fractions of the pixels that are removed: 0, 0.02 … 1.
    curve
        The mean error of the pixels that are left.
    oracle
        The best possible curve, with the error itself as the uncertainty.
    """
    ranking = _rank_pairs(error, uncertainty, mask)
    return FRACTIONS.copy(), ranking.curve, ranking.oracle_curve


def aurg(error: ArrayLike, uncertainty: ArrayLike, mask: ArrayLike | None = None) -> float:
    """Compute the area under the random gain, the improvement over a constant uncertainty; higher is better.

    ``(area(constant) - area(curve)) / (mean(error) + 1e-6)``, with the curves of `sparsification`.

    Parameters
    ----------
    error
        Each pixel's endpoint error, or NaN where it is not scored. A batch gives the mean of the per-pair values.
    uncertainty
        A value for each pixel; larger is more uncertain.
    mask
        True where a pixel is scored. By default, wherever the error is not NaN.

    Examples
    --------
    >>> round(aurg([1, 2, 3, 4], [1, 2, 3, 4]), 3)
    0.392
    """
    return _rank_pairs(error, uncertainty, mask).aurg


def auroc(prediction: ArrayLike, truth: ArrayLike, uncertainty: ArrayLike, mask: ArrayLike | None = None) -> float:
    """Compute the probability that an `fl` outlier is more uncertain than an inlier; ties count half.

    Parameters
    ----------
    prediction, truth
        Flow in pixels, channels first or last. A batch gives the mean of the pairs that have both kinds of pixel.
    uncertainty
        A value for each pixel; larger is more uncertain.
    mask
        True where a pixel is scored. By default, wherever the ground truth is known.

    Examples
    --------
    >>> auroc([[9, 0], [0, 0], [0, 0]], [[0, 0], [0, 0], [0, 0]], [2, 1, 2])
    0.75
    """
    outliers = per_pixel(prediction, truth, mask, metric="fl")
    return _rank_pairs(outliers, uncertainty, None, with_auroc=True).auroc


def nll(
    prediction: ArrayLike,
    truth: ArrayLike,
    uncertainty: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    kind: UncertaintyKind | None = None,
) -> float:
    """Compute the mean negative log-likelihood of a component's error d, in nats; lower is better.

    ``log(2 π σ²) / 2 + d² / (2 σ²)`` for a Gaussian, and ``log(2 b) + |d| / b`` for a Laplace distribution.

    Parameters
    ----------
    prediction, truth
        Flow in pixels, channels first or last. A batch is pooled.
    uncertainty
        One value per pixel, one per component, or a mixture's channels.
    mask
        True where a pixel is scored. By default, wherever the ground truth is known.
    kind
        The uncertainty's kind, such as ``"std"``. By default, the attribute ``kind`` of a DataArray.

    Examples
    --------
    >>> round(nll([[[1, 1]]], [[[0, 0]]], [[0.5]], kind="laplace"), 3)
    2.0
    """
    likelihood = _compute_likelihood(prediction, truth, uncertainty, mask, kind)
    total = calibration.get_finite_log_loss(likelihood, "The uncertainty").sum(dtype=float)
    return _divide(total, likelihood.levels.sum())


def auce(
    prediction: ArrayLike,
    truth: ArrayLike,
    uncertainty: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    kind: UncertaintyKind | None = None,
) -> float:
    """Compute the area under the calibration error, from 0 to 0.5; lower is better.

    ``mean(|coverage(p) - p|)`` over p = 0.01 … 0.99, where the coverage is the fraction of component errors that
    lie in the central interval of probability p (after Gustafsson et al. 2020).

    Parameters
    ----------
    prediction, truth
        Flow in pixels, channels first or last. A batch is pooled.
    uncertainty
        One value per pixel, one per component, or a mixture's channels.
    mask
        True where a pixel is scored. By default, wherever the ground truth is known.
    kind
        The uncertainty's kind, such as ``"std"``. By default, the attribute ``kind`` of a DataArray.
    """
    likelihood = _compute_likelihood(prediction, truth, uncertainty, mask, kind)
    return _divide(*METRICS["auce"].ratio({"levels": likelihood.levels.sum(axis=0)}))


def occlusion_f1(predicted: ArrayLike, occluded: ArrayLike, mask: ArrayLike | None = None) -> float:
    """Compute the F1 score of an occlusion map, with occluded pixels as the positives (Hur and Roth 2019).

    Parameters
    ----------
    predicted
        Booleans, probabilities or a grey image; over half of its range is occluded. A batch gives the mean of the
        pairs in which either map has an occluded pixel.
    occluded
        The ground-truth occlusion mask.
    mask
        True where a pixel is scored. By default, everywhere.

    Examples
    --------
    >>> occlusion_f1([[0.9, 0.8, 0.1, 0.2]], [[1, 0, 1, 0]])
    0.5
    """
    require_same_labels(predicted, occluded)
    maps = to_numpy(predicted)
    shape = _get_pixel_shape(maps)
    batch_shape = (-1, *(1, *shape)[-2:])
    ground_truths = as_mask(occluded, shape, "The ground-truth mask").reshape(batch_shape)
    scored = np.ones(shape, bool) if mask is None else as_mask(mask, shape, "The mask")
    marked = [as_occlusion("The occlusion map", values, values.shape) > 0.5 for values in maps.reshape(batch_shape)]
    return _average_pairs(list(map(compute_f1, marked, ground_truths, scored.reshape(batch_shape), strict=True)))


def _compute_likelihood(
    prediction: ArrayLike,
    ground_truth: ArrayLike,
    uncertainty: ArrayLike,
    mask: ArrayLike | None,
    kind: UncertaintyKind | None,
) -> calibration.Likelihood:
    """Return the likelihood of a batch's errors, with the rows of all pairs concatenated."""
    require_same_labels(uncertainty, ground_truth)
    kind = resolve_kind(kind, getattr(uncertainty, "attrs", {}).get("kind"))
    if kind not in SIZED_KINDS:
        raise InputError(
            f"NLL and AUCE need an uncertainty that defines a distribution, not the kind {kind}. "
            f"Pass kind as one of {format_list(SIZED_KINDS)}."
        )
    flow, pixels = _align_arrays(prediction, ground_truth, mask)
    if flow.shape != pixels.ground_truth.shape or flow.ndim < 3:
        raise InputError(f"The flows have the shapes {flow.shape} and {pixels.ground_truth.shape}. Both must be H×W×2.")
    reject_unknown_vectors("The prediction", (pixels.scored & ~get_valid_mask(flow)).sum())

    size = flow.shape[-3:-1]
    errors = (flow - pixels.ground_truth).reshape(-1, *size, 2)
    maps = split_batch(uncertainty, len(errors), "The uncertainty")
    likelihoods = []
    for error, scored, values in zip(errors, pixels.scored.reshape(-1, *size), maps, strict=True):
        parsed = as_uncertainty("The uncertainty", values, kind, size)
        if parsed.values.shape[:2] != size:
            raise InputError(f"The uncertainty has the shape {values.shape}, but the flow is {size}. Resize it.")
        if not np.isfinite(parsed.to_rank()[scored]).all():
            raise InputError("The uncertainty is NaN or infinite at scored pixels. Pass finite values.")
        likelihoods.append(calibration.compute_likelihood(error, scored, parsed))
    return calibration.Likelihood._make(map(np.concatenate, zip(*likelihoods, strict=True)))


def _rank_pairs(
    error: ArrayLike,
    uncertainty: ArrayLike,
    mask: ArrayLike | None,
    *,
    allow_negative: bool = False,
    with_auroc: bool = False,
) -> Ranking:
    """Rank each pair of a batch, and return the mean of each score. For AUROC, a positive `error` is an outlier."""
    require_same_labels(error, uncertainty)
    require_same_labels(error, mask)
    values = to_numpy(error)
    if allow_negative and (values < 0).any():
        # `rank` requires nonnegative errors, and their ranks have the same order.
        _, ranks = np.unique(values, return_inverse=True)
        values = np.where(np.isnan(values), np.nan, ranks)
    errors = np.array(values, np.float32, order="C")
    if mask is not None:
        errors[~as_mask(mask, errors.shape, "The mask")] = np.nan
    if (errors < 0).any() or np.isinf(errors).any():
        raise InputError("Some errors are negative or infinite. Pass endpoint errors first, then the uncertainty.")
    uncertainties = as_map(reduce_to_scalar(uncertainty), errors.shape, "The uncertainty")
    if getattr(uncertainty, "attrs", {}).get("kind") == "confidence":
        uncertainties = -uncertainties.astype(np.result_type(uncertainties, np.float32))

    rankings = []
    for pair in np.ndindex(_get_pixel_shape(errors)[:-2]):
        rankings.append(rank(errors[pair], uncertainties[pair], outliers=errors[pair] > 0 if with_auroc else None))
    return Ranking._make(map(_average_pairs, zip(*rankings or [UNRANKED], strict=True)))


def _get_pixel_shape(maps: np.ndarray) -> tuple[int, ...]:
    """Return the shape of a map or a batch of maps, without a trailing channel axis of length 1."""
    return maps.shape[:-1] if maps.ndim > 2 and maps.shape[-1] == 1 else maps.shape


def _average_pairs(values: Sequence[Any]) -> Any:
    """Return the mean of the scores or curves that are not NaN, or NaN if all are."""
    defined = [value for value in values if not np.isnan(value).any()]
    mean = np.mean(defined or values, axis=0)
    return mean if mean.ndim else float(mean)
