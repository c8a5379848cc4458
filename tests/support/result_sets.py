"""Small evaluation runs with known errors, and helpers that compare their results."""

import numpy as np
import pandas as pd
import xarray as xr

import flowkit as fk
from support import synthetic
from support.synthetic import SIZE, create_flow, create_random_flow

SINTEL_IDS = [f"{scene}/frame_{frame:04d}" for scene in "abcdef" for frame in (1, 2)]
SINTEL_NOISE = {"ours": 1, "base": 2, "third": 3}
"""The standard deviation of each method's error in `SintelRun`, in pixels."""

SEED_ERRORS = {"base": [2.0, 2.1, 1.9], "ours": [1.0, 1.1, 1.05], "noisy": [1.2, 2.0, 2.2]}
"""Each seed's EPE on a scene of difficulty 1. noisy beats base on every scene, but not significantly over seeds."""
SCENE_DIFFICULTY = np.linspace(0.5, 1.5, 8)
VARIANT_BY_SEED = {f"{variant}/{seed}": variant for variant in SEED_ERRORS for seed in (1, 2, 3)}


class SintelRun:
    """Three methods on 24 pairs in Sintel's layout. ours has an uncertainty; third has `scale` and `trained_on`."""

    def __init__(self, root):
        rng = np.random.default_rng(0)
        self.root = root
        self.ground_truths = {pair: create_random_flow(seed, 12) for seed, pair in enumerate(SINTEL_IDS)}
        synthetic.write_sintel(root, self.ground_truths, {pair: rng.random(SIZE) < 0.3 for pair in SINTEL_IDS})
        self.flows = {}
        for method, noise in SINTEL_NOISE.items():
            for pass_name in ("clean", "final"):
                self.flows[method, pass_name] = {
                    pair: ground_truth + create_random_flow(rng.integers(999), noise)
                    for pair, ground_truth in self.ground_truths.items()
                }
                synthetic.write_predictions(root / method / pass_name, self.flows[method, pass_name])
        maps = {f"{pass_name}/{pair}": rng.random(SIZE) for pass_name in ("clean", "final") for pair in SINTEL_IDS}
        synthetic.write_predictions(root / "maps", maps, ".npy")
        self.results = self.evaluate()

    def evaluate(self, methods=SINTEL_NOISE, **options):
        """Return the results of a new run on `methods`, with `options` added to their per-method options."""
        if "ours" in methods:
            options |= {"uncertainty": {"ours": self.root / "maps"}}
        if "third" in methods:
            options |= {"trained_on": {"third": "sintel"}, "scale": {"third": 1.01}}
        return fk.evaluate("sintel", self.root, {method: self.root / method for method in methods}, **options)


def write_seed_runs(root):
    """Write a dataset to `root/data`, and predictions with `SEED_ERRORS` to `root/VARIANT/SEED`. Return `root`."""
    ground_truths = {f"scene_{index}/frame_0001": create_random_flow(index, 20) for index in range(8)}
    frames = [synthetic.create_shifted_frames(0, 0)] * 8
    synthetic.write_custom(root / "data", ground_truths, frames, half=[0] * 4 + [1] * 4)
    for variant, errors in SEED_ERRORS.items():
        for seed, error in enumerate(errors, 1):
            flows = {
                pair: ground_truth + create_flow(error * difficulty)
                for (pair, ground_truth), difficulty in zip(ground_truths.items(), SCENE_DIFFICULTY, strict=True)
            }
            synthetic.write_predictions(root / variant / str(seed), flows)
    return root


def evaluate_seed_runs(root):
    """Return the results of the runs that `write_seed_runs` wrote to `root`, grouped by variant."""
    return fk.evaluate("custom", root / "data", {name: sorted((root / name).iterdir()) for name in SEED_ERRORS})


def assert_equal_outputs(actual, expected):
    """Assert that both results give the same scores, comparisons, verdicts and table."""
    for function in (fk.summarize, fk.compare):
        pd.testing.assert_frame_equal(function(actual), function(expected))
    verdicts = [fk.check(results).drop(columns="figures") for results in (actual, expected)]
    assert verdicts[0].values.tolist() == verdicts[1].values.tolist()
    assert fk.table(actual).to_markdown() == fk.table(expected).to_markdown()
    xr.testing.assert_allclose(fk.scores(actual, by="scene"), fk.scores(expected, by="scene"))


def export_markdown(results, directory, content):
    """Return the Markdown that a page exports for ``content``."""
    fk.Page(results, directory / "export").show(content, name="shown")
    return (directory / "export/tables/shown.md").read_text("utf-8")
