"""Run single checks, follow their advice, and build the flows that the tests of the diagnostics share."""

import ast
import re

import cv2
import numpy as np

import flowkit as fk
from flowkit.checks import CHECKS
from support import synthetic

LEFT = np.broadcast_to(np.arange(synthetic.SIZE[1]) < 4, synthetic.SIZE)
"""A mask of a tenth of the image."""
SQUARE = (48, 48)


def get_verdict(results, check_id, method=None):
    """Run one check on `method`, by default the first, and return its `Verdict` or None."""
    return CHECKS[check_id].function(results, method or results["estimator"].values[0])


def parse_keywords(message):
    """Return the options that `message` advises, as keyword arguments."""
    return {name: ast.literal_eval(value) for name, value in re.findall(r"`(\w+)=([^`]+)`", message)}


def compute_epe(results):
    """Return the pooled EPE of the first method."""
    sums = results.isel(estimator=0, region=0)
    return (sums["error"].sum() / sums["pixels"].sum()).item()


def create_smooth_flow(seed, scale=4.0, size=SQUARE):
    coarse = np.random.default_rng(seed).normal(0, scale, (4, 4, 2)).astype(np.float32)
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC)


def add_noise(flow, seed=0, sigma=0.15):
    return flow + np.random.default_rng([seed, 1]).normal(0, sigma, flow.shape).astype(np.float32)


def score_arrays(flows, ground_truths, **labels):
    scorer = fk.Scorer("custom")
    scorer.update(np.array(flows, np.float32), np.array(ground_truths), labels=labels or None)
    return scorer.results()


def write_sequences(root, count, size=SQUARE, seed=0):
    """Write `count` ground truths in sequences of ten. Return them and an accurate method's flows, by pair id."""
    ground_truths = {
        f"s{index // 10}/f{index % 10 + 1}": create_smooth_flow([seed, index], size=size) for index in range(count)
    }
    synthetic.write_custom(root, ground_truths, sequence=[pair.partition("/")[0] for pair in ground_truths])
    return ground_truths, {pair: add_noise(flow, index) for index, (pair, flow) in enumerate(ground_truths.items())}
