"""Time `flowkit predict` with a model that waits 20 ms for each pair, as one on a GPU does, against that time alone."""

import itertools
import os
import tempfile
import time
from pathlib import Path

from data import build_dataset, create_hard_link, get_distinct_pairs
from timing import DATA_DIRECTORY, FLOWKIT_COMMAND, print_header, print_row, time_call, time_command

from flowkit import predict

MODEL_SECONDS = 0.02
MODEL_SOURCE = f"""
import time
import numpy as np

flows = {{}}

def estimate_flow(image1, image2):
    time.sleep({MODEL_SECONDS})
    if image1.shape not in flows:
        flows[image1.shape] = np.random.default_rng(0).normal(size=(2, *image1.shape[:2])).astype(np.float32)
    return flows[image1.shape]
"""


def link_sintel_frames(root, pair_count):
    """Link the frames and the ground truth of `pair_count` pairs, in scenes of 50 frames."""
    pairs = itertools.cycle(get_distinct_pairs(DATA_DIRECTORY, "sintel"))
    for index, pair in zip(range(pair_count), pairs, strict=False):
        scene, frame = divmod(index, 49)
        create_hard_link(pair["flow"], root / f"training/flow/scene_{scene}/frame_{frame + 1:04}.flo")
        for number, name in enumerate(["image1", "image2"], start=frame + 1):
            create_hard_link(pair[name], root / f"training/clean/scene_{scene}/frame_{number:04}.png")
    return root


def print_ratios(benchmark, root, pair_count):
    """Print the time of a run in Python and on the command line, each divided by the model's time."""
    os.sync()  # earlier writes would compete for the disk
    model_seconds = pair_count * time_call(lambda: time.sleep(MODEL_SECONDS), repeat=20)
    options = ["--data", root, "--pad-to", 8]
    with tempfile.TemporaryDirectory(dir=DATA_DIRECTORY) as directory:
        Path(directory, "model.py").write_text(MODEL_SOURCE)
        model = f"{directory}/model.py:estimate_flow"
        python_seconds = time_call(lambda: predict(model, benchmark, root, f"{directory}/python", pad_to=8), repeat=1)
        command = [*FLOWKIT_COMMAND, "predict", benchmark, *options, "--method", model, "--out", f"{directory}/command"]
        command_seconds = time_command(*command).seconds
    ratios = [f"{seconds / model_seconds:.2f}×" for seconds in (python_seconds, command_seconds)]
    print_row(f"{benchmark}, {pair_count:,} pairs", f"{model_seconds:.1f} s", *ratios)


if __name__ == "__main__":
    print_header("data", "the model alone", "Python", "command")
    print_ratios("kitti2015", build_dataset(DATA_DIRECTORY, "kitti2015", 200) / "data", 200)
    print_ratios("sintel", link_sintel_frames(DATA_DIRECTORY / "sintel-frames", 1041), 1041)
