"""Synthetic pairs whose errors follow a known distribution, with reference scores from scipy.stats."""

import numpy as np
import scipy.special
import scipy.stats
from scipy.integrate import trapezoid

import flowkit as fk
from support import oracles, synthetic

SIZE = (40, 60)
PAIR_IDS = [f"s{index}/frame_0001" for index in range(6)]
CONFIDENCE_LEVELS = np.arange(1, 100) / 100
KINDS = ["std", "variance", "log-variance", "laplace", "laplace-mixture", "sea-raft"]
OPTIONAL_METRICS = ["nll", "auce", "aurg", "auroc", "ause_poggi", "aurg_poggi"]


class NoisyPair:
    """A pair whose errors are drawn from the distribution of its uncertainty, and multiplied by `error_factor`."""

    def __init__(self, kind, seed, by_component=False, error_factor=1, size=SIZE):
        rng = np.random.default_rng(seed)
        self.family = scipy.stats.norm if kind in KINDS[:3] else scipy.stats.laplace
        scale = rng.uniform(0.3, 3, (*size, 2 if by_component else 1)).astype(np.float32)
        self.weights = np.ones((*size, 1, 1))
        self.scales = scale[..., None].astype(float)
        self.uncertainty = {"variance": scale**2, "log-variance": np.log(scale**2)}.get(kind, scale).squeeze()
        if kind in KINDS[-2:]:
            terms = 2 if kind == "sea-raft" else 3
            self.uncertainty = rng.normal(0, 1, (*size, 2 * terms)).astype(np.float32)
            self.weights = scipy.special.softmax(self.uncertainty[:, :, None, :terms].astype(float), axis=-1)
            self.scales = np.exp(self.uncertainty[:, :, None, terms:].astype(float))
        if kind == "sea-raft":
            self.scales = np.stack([self.scales[..., 0].clip(1, np.exp(10)), np.ones((*size, 1))], axis=-1)

        term = (rng.random((*size, 2, 1)) > self.weights.cumsum(axis=-1)[..., :-1]).sum(axis=-1, keepdims=True)
        scales = np.take_along_axis(np.broadcast_to(self.scales, (*size, 2, self.scales.shape[-1])), term, -1)
        self.ground_truth = synthetic.create_random_flow(seed, 20, size)
        self.flow = (self.ground_truth + error_factor * self.family.rvs(scale=scales[..., 0], random_state=rng)).astype(
            np.float32
        )
        self.occluded = rng.random(size) < 0.3
        self.errors = self.flow.astype(float) - self.ground_truth
        self.variances = (self.weights * self.family.var(scale=self.scales)).sum(axis=-1)

    @property
    def nll_terms(self):
        log_densities = self.family.logpdf(self.errors[..., None], scale=self.scales)
        return -scipy.special.logsumexp(log_densities, b=self.weights, axis=-1)

    @property
    def levels(self):
        return 2 * np.abs(
            (self.weights * self.family.cdf(self.errors[..., None], scale=self.scales)).sum(axis=-1) - 0.5
        )

    def compute_ranking_scores(self, mask=Ellipsis):
        errors = oracles.compute_magnitude(self.errors)[mask].ravel()
        uncertainty = self.variances.sum(axis=-1)[mask].ravel().round(12)
        area = trapezoid(oracles.compute_sparsification_curve(errors, uncertainty), dx=0.02)
        is_outlier = oracles.PER_PIXEL["fl"](self.flow, self.ground_truth)[mask].ravel() > 0
        wins = scipy.stats.mannwhitneyu(uncertainty[is_outlier], uncertainty[~is_outlier]).statistic
        return {
            "ause": oracles.ause(errors, uncertainty),
            "spearman": oracles.spearman(errors, uncertainty),
            "aurg": (0.99 * errors.mean() - area) / (errors.mean() + 1e-6),
            "auroc": wins / is_outlier.sum() / (~is_outlier).sum(),
            "ause_poggi": area - trapezoid(oracles.compute_sparsification_curve(errors, errors), dx=0.02),
            "aurg_poggi": errors.mean() - area,
        }


def compute_auce(pairs):
    levels = np.ravel([pair.levels for pair in pairs])
    return np.abs((levels[:, None] <= CONFIDENCE_LEVELS).mean(axis=0) - CONFIDENCE_LEVELS).mean()


def get_uncertainty_scores(results, **selection):
    scores = fk.scores(results).sel({"region": "all"} | selection).squeeze()
    return {name: scores[name].item() for name in ["ause", "spearman", *OPTIONAL_METRICS]}


def write_noisy_pairs(root, pairs, name="ours", layout=np.asarray):
    """Write a dataset with occlusion masks, and return the directories of the data, flows and uncertainties."""
    frames = [synthetic.create_shifted_frames(0, 0, size=SIZE)] * len(pairs)
    ground_truths = dict(zip(PAIR_IDS, [pair.ground_truth for pair in pairs], strict=False))
    synthetic.write_custom(
        root / "data", ground_truths, frames, occluded=[pair.occluded for pair in pairs], half=[0, 0, 0, 1, 1, 1]
    )
    synthetic.write_predictions(root / name, dict(zip(ground_truths, [pair.flow for pair in pairs], strict=True)))
    synthetic.write_predictions(
        root / f"{name}-maps",
        dict(zip(ground_truths, [layout(pair.uncertainty) for pair in pairs], strict=True)),
        ".npy",
    )
    return root / "data", root / name, root / f"{name}-maps"
