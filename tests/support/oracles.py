"""Reference implementations in float64 numpy and scipy. They share no code with flowkit."""

import itertools

import numpy as np
from scipy.integrate import trapezoid
from scipy.ndimage import map_coordinates
from scipy.stats import rankdata, spearmanr


def compute_magnitude(flow):
    return np.linalg.norm(np.asarray(flow, float), axis=-1)


def compute_endpoint_error(prediction, ground_truth):
    return compute_magnitude(np.asarray(prediction, float) - ground_truth)


def compute_angular_error(prediction, ground_truth):
    a, b = (np.concatenate([flow, np.ones((*flow.shape[:-1], 1))], axis=-1) for flow in (prediction, ground_truth))
    return np.degrees(np.arccos(np.clip((a * b).sum(axis=-1) / compute_magnitude(a) / compute_magnitude(b), -1, 1)))


def compute_wauc_terms(errors):
    """Return each pixel's WAUC term, in percent."""
    weights = 1 - np.arange(100) / 100
    return 100 * (errors[..., None] <= np.arange(1, 101) / 20) @ weights / weights.sum()


def compute_wauc(errors):
    return compute_wauc_terms(errors).mean()


def is_outlier(prediction, ground_truth):
    """Return the mask of KITTI's outliers: an error over 3 px and over 5 % of the true magnitude."""
    errors = compute_endpoint_error(prediction, ground_truth)
    return (errors > 3) & (errors > 0.05 * compute_magnitude(ground_truth))


def stack_subpixel_vectors(fine_flow):
    """Convert Spring's (2H, 2W, ...) array to (H, W, 4, ...), with the four values of each pixel on axis 2."""
    return np.stack([fine_flow[::2, ::2], fine_flow[1::2, ::2], fine_flow[::2, 1::2], fine_flow[1::2, 1::2]], axis=2)


PER_PIXEL = {
    "epe": compute_endpoint_error,
    "fl": lambda flow, ground_truth: 100.0 * is_outlier(flow, ground_truth),
    **{
        f"out{k}": lambda flow, ground_truth, k=k: 100.0 * (compute_endpoint_error(flow, ground_truth) > k)
        for k in range(1, 6)
    },
    "wauc": lambda flow, ground_truth: compute_wauc_terms(compute_endpoint_error(flow, ground_truth)),
    "aae": compute_angular_error,
    "zero_epe": lambda flow, ground_truth: compute_magnitude(ground_truth),
    "nepe": lambda flow, ground_truth: (
        100 * compute_endpoint_error(flow, ground_truth) / (compute_magnitude(ground_truth) + 1e-6)
    ),
    "bias_u": lambda flow, ground_truth: flow[..., 0].astype(float) - ground_truth[..., 0],
    "bias_v": lambda flow, ground_truth: flow[..., 1].astype(float) - ground_truth[..., 1],
}


def score_pair(metric, prediction, ground_truth, mask):
    """Return `metric` over the pixels in `mask`."""
    prediction = prediction[mask]
    ground_truth = ground_truth[mask]
    if metric == "relative_epe":
        return 100 * compute_endpoint_error(prediction, ground_truth).sum() / compute_magnitude(ground_truth).sum()
    if metric.startswith("random"):
        return PER_PIXEL[metric.replace("random", "bias")](prediction, ground_truth).std()
    return PER_PIXEL[metric](prediction, ground_truth).mean()


def score_pairs(metric, pairs, average, empty_is_zero=False):
    """Return `metric` over `pairs`, a list of (prediction, ground_truth, mask), pooled or averaged per image."""
    if average == "pooled":
        predicted_vectors = np.concatenate([prediction[mask] for prediction, _, mask in pairs])
        true_vectors = np.concatenate([ground_truth[mask] for _, ground_truth, mask in pairs])
        return score_pair(metric, predicted_vectors, true_vectors, np.ones(len(true_vectors), bool))
    scores = []
    for prediction, ground_truth, mask in pairs:
        if mask.any():
            scores.append(score_pair(metric, prediction, ground_truth, mask))
        elif empty_is_zero:
            scores.append(0)
    return np.mean(scores)


def compute_sparsification_curve(errors, uncertainty):
    """Return the mean error that remains after each 2 % step of removal.

    Percentiles are computed on dense ranks, so that rounding cannot move a pixel across a threshold.
    """
    ranks = np.unique(uncertainty, return_inverse=True)[1].astype(float)
    return np.array([errors[ranks <= np.percentile(ranks, 100 - 2 * k) + 1e-7].mean() for k in range(50)] + [0])


def ause(errors, uncertainty):
    errors = np.asarray(errors, float)
    difference = compute_sparsification_curve(errors, uncertainty) - compute_sparsification_curve(errors, errors)
    return abs(trapezoid(difference, dx=1 / 50)) / (errors.mean() + 1e-6)


def spearman(errors, uncertainty):
    return spearmanr(errors, uncertainty).statistic


def warp(image, flow):
    y, x = np.indices(flow.shape[:2])
    coordinates = [y + flow[..., 1].astype(float), x + flow[..., 0].astype(float)]
    return np.dstack(
        [map_coordinates(image[..., c], coordinates, float, order=1, mode="grid-constant") for c in range(3)]
    )


def mci(image1, image2, flow, mask=Ellipsis):
    warped = warp(image2, flow)
    return (np.square(image1 - warped).mean(axis=-1) * warped.any(axis=-1))[mask].mean()


def bootstrap_interval(totals, weights, resamples=40_000):
    """Return the studentized bootstrap interval of Σ totals / Σ weights, clipped to the sequences' range."""

    def estimate_ratio(total, weight):
        estimate = total.sum(axis=-1) / weight.sum(axis=-1)
        residuals = total - estimate[..., None] * weight
        return estimate, np.linalg.norm(residuals, axis=-1) / weight.sum(axis=-1)

    totals = np.asarray(totals, float)
    weights = np.asarray(weights, float)
    estimate, standard_error = estimate_ratio(totals, weights)
    indices = np.random.default_rng(1).integers(len(totals), size=(resamples, len(totals)))
    estimates, standard_errors = estimate_ratio(totals[indices], weights[indices])
    pivots = np.quantile((estimates - estimate) / standard_errors, [0.975, 0.025])
    return np.clip(estimate - standard_error * pivots, (totals / weights).min(), (totals / weights).max())


def compute_adjusted_p_values(comparisons):
    """Return Westfall and Young's step-down p-values over all sign flips, ordered by rank and then by t."""
    flips = np.array(list(itertools.product([1, -1], repeat=len(comparisons[0]))))
    statistics = []
    for differences in comparisons:
        t = np.round(np.abs(flips @ differences) / np.linalg.norm(differences), 9)
        statistics.append(list(zip(rankdata(t, "min"), t, strict=True)))
    remaining = sorted(range(len(comparisons)), key=lambda index: statistics[index][0], reverse=True)
    p_values = {}
    running_max = 0
    while remaining:
        observed = statistics[remaining[0]][0]
        is_as_extreme = [max(statistics[index][flip] for index in remaining) >= observed for flip in range(len(flips))]
        running_max = max(running_max, np.mean(is_as_extreme))
        p_values[remaining.pop(0)] = running_max
    return [p_values[index] for index in range(len(comparisons))]


def sample_at_points(flow, rows, columns, midpoint=False):
    """Interpolate `flow` on a grid. With `midpoint`, return the vectors whose midpoints lie on the grid."""
    y, x = np.meshgrid(rows, columns, indexing="ij")
    u = v = 0
    for _ in range(30 if midpoint else 1):
        coordinates = [y - v / 2, x - u / 2]
        u, v = (map_coordinates(flow[..., c], coordinates, float, order=1, mode="nearest") for c in range(2))
    return np.dstack([u, v])
