"""Spring's pair ids, and reference implementations of its metrics."""

import itertools

from support import oracles

PAIRS = [
    (scene, direction, camera, frame + (direction == "BW"))
    for scene, direction, camera, frame in itertools.product(("0001", "0045"), ("FW", "BW"), ("left", "right"), (1, 2))
]


def format_pair_id(scene, direction, camera, frame):
    return f"{scene}/flow_{direction}_{camera}/flow_{direction}_{camera}_{frame:04d}"


def compute_expected_scores(errors, lengths):
    outliers = (errors > 3) & (errors > 0.05 * lengths)
    return {
        "epe": errors.mean(),
        "out1": 100 * (errors > 1).mean(),
        "fl": 100 * outliers.mean(),
        "wauc": oracles.compute_wauc(errors),
    }
