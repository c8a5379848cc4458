"""Baseline evaluation loops with OpenCV readers and vectorised numpy, on one core.

python benchmarks/plain.py CASE DIRECTORY prints {"subset/region/metric": value}. It does not import flowkit.
"""

import csv
import json
import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np


def read_flo(path):
    return cv2.readOpticalFlow(str(path))


def read_kitti_png(path):
    """Return the flow and its valid mask."""
    image = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    return (image[..., [2, 1]].astype(np.float32) - 32768) / 64, image[..., 0] > 0


def compute_magnitude(flow):
    return np.sqrt(flow[..., 0] ** 2 + flow[..., 1] ** 2)


def compute_region_sums(error, speed):
    """Return the pixel count, error sum, Fl outlier count and counts over 1 to 5 px, for a region's flat arrays."""
    outliers = np.count_nonzero((error > 3) & (error > 0.05 * speed))
    return np.array([error.size, error.sum(dtype=float), outliers, *(np.count_nonzero(error > k) for k in range(1, 6))])


def compute_pooled_scores(subset, totals):
    """Return the scores of each region from its summed `compute_region_sums`."""
    names = ["epe", "fl", *(f"out{k}" for k in range(1, 6))]
    return {
        f"{subset}/{region}/{name}": value / sums[0] * (1 if name == "epe" else 100)
        for region, sums in totals.items()
        for name, value in zip(names, sums[1:], strict=True)
    }


def compute_sparsification_curve(error, sort_key):
    """Return the mean `error` left after removing 0, 2, …, 100 % of the pixels, in descending order of `sort_key`."""
    order = np.argsort(sort_key)
    sorted_keys, means = sort_key[order], np.cumsum(error[order], dtype=float) / np.arange(1, error.size + 1)
    thresholds = sorted_keys[(error.size - 1) * np.arange(50, 0, -1) // 50]
    return np.append(means[np.searchsorted(sorted_keys, thresholds, "right") - 1], 0)


def evaluate_sintel(root, uncertainty=False):
    totals, ranks = defaultdict(int), defaultdict(list)
    for file in sorted(root.glob("data/training/flow/*/*.flo")):
        name = f"{file.parent.name}/{file.stem}"
        ground_truth = read_flo(file)
        error, speed = (
            compute_magnitude(read_flo(root / f"pred/clean/{name}.flo") - ground_truth).ravel(),
            compute_magnitude(ground_truth).ravel(),
        )
        occluded = cv2.imread(str(root / f"data/training/occlusions/{name}.png"), cv2.IMREAD_GRAYSCALE).ravel() > 0
        bands = {"s0-10": speed < 10, "s10-40": (speed >= 10) & (speed < 40), "s40+": speed >= 40}
        for region, mask in ({"all": slice(None), "noc": ~occluded, "occ": occluded} | bands).items():
            totals[region] += compute_region_sums(error[mask], speed[mask])
        if uncertainty:
            from scipy.stats import spearmanr

            variance = np.load(root / f"variance/clean/{name}.npy").ravel()
            area = np.trapezoid(
                compute_sparsification_curve(error, variance) - compute_sparsification_curve(error, error), dx=0.02
            )
            ranks["ause"].append(abs(area) / (error.mean(dtype=float) + 1e-6))
            ranks["spearman"].append(spearmanr(variance, error).statistic)
    return compute_pooled_scores("clean", totals) | {
        f"clean/all/{name}": np.mean(values) for name, values in ranks.items()
    }


def compute_ranking_scores(error, speed, variance):
    from scipy.stats import rankdata

    area = np.trapezoid(compute_sparsification_curve(error, variance), dx=0.02)
    excess_area = area - np.trapezoid(compute_sparsification_curve(error, error), dx=0.02)
    mean = error.mean(dtype=float)
    scores = {
        "ause": abs(excess_area) / (mean + 1e-6),
        "aurg": (0.99 * mean - area) / (mean + 1e-6),
        "ause_poggi": excess_area,
    }
    is_outlier = (error > 3) & (error > 0.05 * speed)
    outliers = np.count_nonzero(is_outlier)
    ranks = rankdata(variance)
    if 0 < outliers < error.size:
        u_statistic = ranks[is_outlier].sum() - outliers * (outliers + 1) / 2
        scores["auroc"] = u_statistic / outliers / (error.size - outliers)
    return scores | {"spearman": np.corrcoef(ranks, rankdata(error))[0, 1]}


def evaluate_sintel_calibration(root):
    """Return the flow scores, all scores of a Gaussian uncertainty, AUSE by region, and the occlusion F1."""
    from scipy.stats import norm

    totals, means, loss, levels = defaultdict(int), defaultdict(list), 0, 0
    for file in sorted(root.glob("data/training/flow/*/*.flo")):
        name = f"{file.parent.name}/{file.stem}"
        ground_truth = read_flo(file)
        difference = read_flo(root / f"pred/clean/{name}.flo") - ground_truth
        error, speed = compute_magnitude(difference).ravel(), compute_magnitude(ground_truth).ravel()
        variance = np.load(root / f"clamped/clean/{name}.npy").ravel()
        occluded = cv2.imread(str(root / f"data/training/occlusions/{name}.png"), cv2.IMREAD_GRAYSCALE).ravel() > 0
        predicted_occluded = cv2.imread(str(root / f"occlusion/clean/{name}.png"), cv2.IMREAD_GRAYSCALE).ravel() > 127
        for region, mask in {"all": slice(None), "noc": ~occluded, "occ": occluded}.items():
            totals[region] += compute_region_sums(error[mask], speed[mask])
            if region != "all" and mask.any():
                area = np.trapezoid(
                    compute_sparsification_curve(error[mask], variance[mask])
                    - compute_sparsification_curve(error[mask], error[mask]),
                    dx=0.02,
                )
                means[f"{region}/ause"].append(abs(area) / (error[mask].mean(dtype=float) + 1e-6))
        for metric, value in compute_ranking_scores(error, speed, variance).items():
            means[f"all/{metric}"].append(value)
        means["all/occlusion_f1"].append(
            2 * (predicted_occluded & occluded).sum() / (predicted_occluded.sum() + occluded.sum())
        )

        sigma = np.sqrt(variance)[:, None]
        loss -= norm.logpdf(difference.reshape(-1, 2), scale=sigma).sum()
        levels += np.histogram(2 * norm.cdf(np.abs(difference.reshape(-1, 2)), scale=sigma) - 1, 100, (0, 1))[0]
    means["all/nll"] = loss / levels.sum()
    means["all/auce"] = np.abs(levels.cumsum()[:99] / levels.sum() - np.arange(1, 100) / 100).mean()
    return compute_pooled_scores("clean", totals) | {f"clean/{name}": np.mean(values) for name, values in means.items()}


def evaluate_kitti2015(root):
    totals, means = defaultdict(int), defaultdict(list)
    for file in sorted(root.glob("data/training/flow_occ/*.png")):
        (ground_truth, valid), (_, visible) = (
            read_kitti_png(file),
            read_kitti_png(root / "data/training/flow_noc" / file.name),
        )
        foreground = cv2.imread(str(root / "data/training/obj_map" / file.name), cv2.IMREAD_GRAYSCALE) > 0
        error, speed = (
            compute_magnitude(read_kitti_png(root / "pred" / file.name)[0] - ground_truth),
            compute_magnitude(ground_truth),
        )
        regions = {
            "all": valid,
            "noc": visible,
            "occ": valid & ~visible,
            "bg": valid & ~foreground,
            "fg": valid & foreground,
        }
        for region, mask in (regions | {"noc-bg": visible & ~foreground, "noc-fg": visible & foreground}).items():
            totals[region] += (sums := compute_region_sums(error[mask], speed[mask]))
            means[region] += [sums[1] / sums[0]] if sums[0] else []
    return compute_pooled_scores("all", totals) | {
        f"all/{region}/epe": np.mean(values) for region, values in means.items()
    }


def compute_squared_residual(image1, image2, flow):
    """Return each pixel's mean squared difference between `image1` and `image2` warped by `flow`."""
    from scipy.ndimage import map_coordinates

    y, x = np.indices(flow.shape[:2])
    coordinates = [y + flow[..., 1], x + flow[..., 0]]
    warped = np.dstack(
        [
            map_coordinates(image2[..., channel], coordinates, float, order=1, mode="grid-constant")
            for channel in range(3)
        ]
    )
    return np.square(image1 - warped).mean(axis=-1) * warped.any(axis=-1)


def evaluate_human_pairs(pairs):
    """Return per-image means for an iterable of (image1 path, image2 path, ground truth, labels, prediction)."""
    scores = defaultdict(list)
    for image1, image2, ground_truth, labels, prediction in pairs:
        error, speed = compute_magnitude(prediction - ground_truth), compute_magnitude(ground_truth)
        bands = np.digitize(speed, [0.5, 1, 3, 10]).ravel()
        for kind, codes, size in (("label", labels.ravel(), 53), ("band", bands, 5)):
            counts = np.bincount(codes, minlength=size)
            for metric, values in (("epe", error), ("zero_epe", speed)):
                sums = np.bincount(codes, values.ravel(), size)
                for code in np.flatnonzero(counts):
                    scores[f"all/{kind}{code}/{metric}"].append(sums[code] / counts[code])
        residual = compute_squared_residual(cv2.imread(str(image1)), cv2.imread(str(image2)), prediction)
        for region, mask in (("all", slice(None)), ("body", labels > 0)):
            scores[f"all/{region}/epe"].append(error[mask].mean(dtype=float))
            scores[f"all/{region}/mci"].append(residual[mask].mean())
    return {
        name.replace("label16", "head").replace("band2", "s1-3"): np.mean(values) for name, values in scores.items()
    }


def evaluate_mhof(root):
    import OpenEXR

    def read_pair(file):
        directory, frame = file.parents[1], int(file.stem)
        exr = OpenEXR.File(str(directory / f"segm_EXR/{file.stem}.exr"), separate_channels=True)
        frames = [directory / f"composition/{frame + step:05d}.png" for step in (0, 1)]
        return (
            *frames,
            read_flo(file),
            exr.channels()["R"].pixels.astype(int),
            read_flo(root / "pred" / directory.name / file.name),
        )

    return evaluate_human_pairs(map(read_pair, sorted(root.glob("data/test/*/flow/*.flo"))))


def evaluate_shof(root):
    def read_pair(line):
        image1, image2, ground_truth, mask = (root / "data" / name for name in line.split())
        body = cv2.imread(str(mask), cv2.IMREAD_GRAYSCALE) > 0
        return image1, image2, -read_flo(ground_truth), body.astype(int), read_flo(root / "pred" / line.split()[2])

    return evaluate_human_pairs(map(read_pair, (root / "data/test.txt").read_text().splitlines()))


def evaluate_piv(root):
    scores = defaultdict(list)
    by_band = np.zeros((3, 6))
    for row in csv.DictReader((root / "data/pairs.csv").read_text().splitlines()):
        ground_truth = read_flo(root / "data" / row["flow"])
        difference = read_flo(root / f"pred/{row['id']}.flo") - ground_truth
        error, speed = compute_magnitude(difference), compute_magnitude(ground_truth)
        relative = error / (speed + 1e-6)
        pair_scores = {"all/epe": error.mean(dtype=float), "all/nepe": 100 * relative.mean(dtype=float)}
        pair_scores["all/relative_epe"] = 100 * pair_scores["all/epe"] / speed.mean(dtype=float)
        for channel, name in enumerate("uv"):
            pair_scores[f"all/bias_{name}"] = difference[..., channel].mean(dtype=float)
            pair_scores[f"all/random_{name}"] = difference[..., channel].std(dtype=float)
        bands = np.digitize(speed, [0.1, 1, 2, 4, 8]).ravel()
        counts, errors, relatives = (
            np.bincount(bands, weights, 6) for weights in (None, error.ravel(), relative.ravel())
        )
        by_band += [counts, errors, 100 * relatives]
        labels = [f"{name}={row[name]}" for name in ("flow_type", "density", "speed")]
        for subset in ("all", *labels, ",".join(labels)):
            for name, value in pair_scores.items():
                scores[f"{subset}/{name}"].append(value)
    for name, (count, error, relative) in zip(
        ["s0-0.1", "s0.1-1", "s1-2", "s2-4", "s4-8", "s8+"], by_band.T, strict=True
    ):
        scores[f"all/{name}/epe"] = [error / count]
        scores[f"all/{name}/nepe"] = [relative / count]
    return {name: np.mean(values) for name, values in scores.items()}


CASES = {
    "sintel": evaluate_sintel,
    "kitti2015": evaluate_kitti2015,
    "mhof": evaluate_mhof,
    "shof": evaluate_shof,
    "piv": evaluate_piv,
}
CASES["sintel+calibration"] = evaluate_sintel_calibration
CASES["sintel+uncertainty"] = lambda root: evaluate_sintel(root, uncertainty=True)

if __name__ == "__main__":
    print(json.dumps(CASES[sys.argv[1]](Path(sys.argv[2]))))
