"""Small datasets with predictions, uncertainties and occlusion maps, on which every option can be tested."""

import json
from typing import NamedTuple

import numpy as np

import flowkit as fk
from support import synthetic

SIZE = (32, 48)
METHODS = ("a", "b")


class Scenario(NamedTuple):
    """A small dataset in `data`, with predictions in `a` and `b`, and the options without which it cannot be scored."""

    benchmark: str
    ids: list
    required_options: dict
    no_op_options: tuple
    """The (option, value) pairs that are accepted, but have no effect on these files."""


def write_method_outputs(directory, ground_truths, extensions):
    rng = np.random.default_rng(1)
    for name in (*METHODS, "member1", "member2"):
        flows = {
            pair: ground_truth + rng.normal(0, 2, ground_truth.shape) for pair, ground_truth in ground_truths.items()
        }
        synthetic.write_predictions(directory / name, flows, extensions.get(name, ".flo"))
    synthetic.write_predictions(directory / "maps", {pair: rng.uniform(0.5, 2, SIZE) for pair in ground_truths}, ".npy")
    synthetic.write_predictions(
        directory / "occlusion", {pair: rng.random(SIZE) < 0.3 for pair in ground_truths}, ".png"
    )


def create_ground_truths(ids):
    return {pair: synthetic.create_random_flow(seed, size=SIZE) for seed, pair in enumerate(ids)}


def create_masks(count):
    return [np.random.default_rng(seed).random(SIZE) < 0.2 + 0.2 * seed for seed in range(count)]


def write_sintel_scenario(directory):
    ground_truths = create_ground_truths(
        [f"alley_{scene}/frame_000{frame}" for scene, frame in ((1, 1), (1, 2), (2, 1))]
    )
    synthetic.write_sintel(directory / "data", ground_truths, dict(zip(ground_truths, create_masks(3), strict=True)))
    ground_truths = {f"clean/{pair}": ground_truth for pair, ground_truth in ground_truths.items()}
    write_method_outputs(directory, ground_truths, {})
    synthetic.write_predictions(
        directory / "b", {pair: ground_truth[::2, ::2] for pair, ground_truth in ground_truths.items()}
    )
    return Scenario("sintel", list(ground_truths), {"fit": {"b": "resize-corners"}}, (("convention", "pooled"),))


def write_kitti_scenario(directory):
    ground_truths = list(create_ground_truths(range(3)).values())
    masks = create_masks(3)
    ids = synthetic.write_kitti(
        directory / "data", ground_truths, valid=[~mask.T.reshape(SIZE) for mask in masks], occluded=masks
    )
    write_method_outputs(directory, dict(zip(ids, ground_truths, strict=True)), {"a": ".png"})
    return Scenario("kitti2015", ids, {}, (("truth_encoding", "kitti"),))


def write_manifest_scenario(directory):
    ground_truths = create_ground_truths(["0001", "0002", "0003"])
    for (pair, ground_truth), mask in zip(ground_truths.items(), create_masks(3), strict=True):
        synthetic.write_array(directory / f"data/flow/{pair}.png", ground_truth, ~mask)
    manifest = {"name": "events", "protocol": "general", "id": "{frame:04d}", "encoding": "dsec"}
    (directory / "events.yml").write_text(json.dumps(manifest | {"files": {"flow": "flow/{frame:04d}.png"}}))
    write_method_outputs(directory, ground_truths, {})
    return Scenario("events.yml", list(ground_truths), {}, ())


def write_piv_scenario(directory):
    ground_truths = {pair: ground_truth / 8 for pair, ground_truth in create_ground_truths(["p1", "p2", "p3"]).items()}
    frames = [synthetic.create_shifted_frames(1, 0, seed, SIZE) for seed in range(3)]
    synthetic.write_custom(
        directory / "data",
        ground_truths,
        frames,
        mask=[~mask | (seed == 0) for seed, mask in enumerate(create_masks(3))],
    )
    write_method_outputs(directory, ground_truths, {})
    x, y = np.meshgrid(np.arange(6, 40, 8), np.arange(4, 28, 8))
    for pair, ground_truth in ground_truths.items():
        (directory / f"a/{pair}.flo").unlink()
        np.savetxt(directory / f"a/{pair}.txt", np.column_stack([x.flat, y.flat, ground_truth[y, x].reshape(-1, 2)]))
    return Scenario("piv", list(ground_truths), {"program": {"a": "other"}, "y_axis": {"a": "down"}}, ())


def run_study_without_notebooks(path):
    """Run the study file `path` into `out`, and return its results by benchmark."""
    return fk.run_study(path, "out", workers=1, reports=False)
