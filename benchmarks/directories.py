"""Compare the runtime of `flowkit score` with plain.py, and with the lower bound of only decoding the files.

python benchmarks/directories.py [CASE[:PAIRS] ...]
"""

import json
import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import OpenEXR
from data import build_dataset
from timing import DATA_DIRECTORY, FLOWKIT_COMMAND, print_header, print_row, time_call, time_command

import flowkit as fk
from flowkit.errors import format_flag

PAIR_COUNTS = {
    "sintel+calibration": 200,
    "sintel+uncertainty": 1041,
    "sintel": 1041,
    "kitti2015": 200,
    "mhof": 300,
    "shof": 2000,
    "piv": 19500,
}
EXTRA_DIRECTORIES = {
    "uncertainty": {"uncertainty": "variance"},
    "calibration": {"uncertainty": "clamped", "occlusion": "occlusion"},
}
UNUSED_DIRECTORIES = {"sintel": ("/training/clean/",), "kitti2015": ("/image_2/",), "piv": ("/images/",)}
"""Directories that no metric reads, and that `time_decoding` therefore skips."""


def decode_file(path):
    if path.endswith(".exr"):
        return OpenEXR.File(path, separate_channels=True).channels()
    with open(path, "rb", buffering=0) as file:
        content = np.frombuffer(file.read(), np.uint8)
    return cv2.imdecode(content, cv2.IMREAD_UNCHANGED) if path.endswith(".png") else content


def time_decoding(root, benchmark, directories):
    """Return the seconds needed to read and decode the files in `directories`, on all cores."""
    files = [
        str(path)
        for directory in directories
        for path in (root / directory).rglob("*.*")
        if path.suffix not in (".txt", ".csv")
    ]
    files = [path for path in files if not any(part in path for part in UNUSED_DIRECTORIES.get(benchmark, ()))]

    def decode_batch(start):
        for file in files[start : start + 32]:
            decode_file(file)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return time_call(lambda: list(pool.map(decode_batch, range(0, len(files), 32))), repeat=2)


def assert_same_scores(flowkit_output, plain_output):
    """Raise unless the two JSON outputs share at least five scores, and agree on all shared ones."""
    scores = {
        "{subset}/{region}/{metric}".format_map(score): score["value"] for score in json.loads(flowkit_output)["scores"]
    }
    shared = {name: value for name, value in json.loads(plain_output).items() if scores.get(name) is not None}
    mismatches = [
        name for name, value in shared.items() if not math.isclose(value, scores[name], rel_tol=1e-4, abs_tol=1e-7)
    ]
    if mismatches or len(shared) < 5:
        raise AssertionError(f"flowkit and the plain script disagree on {mismatches}, of {len(shared)} shared scores")


def measure_case(case, pair_count):
    benchmark, _, extra = case.partition("+")
    root = build_dataset(DATA_DIRECTORY, benchmark, pair_count)
    directories = EXTRA_DIRECTORIES.get(extra, {})
    options = {name: root / directory for name, directory in directories.items()}
    if extra == "calibration":
        options |= {"uncertainty_kind": "variance", "metrics": "nll,auce,aurg,auroc,ause_poggi,ause/noc,ause/occ"}
    arguments = [*FLOWKIT_COMMAND, "score", benchmark, "--data", root / "data", "--pred", root / "pred", "--json"]
    flowkit_run = time_command(
        *arguments, *(f"{format_flag(name)}={value}" for name, value in options.items()), repeat=2
    )
    plain_run = time_command(sys.executable, Path(__file__).with_name("plain.py"), case, root)
    assert_same_scores(flowkit_run.output, plain_run.output)

    def score(workers=None):
        return fk.summarize(fk.evaluate(benchmark, root / "data", root / "pred", workers=workers, **options))

    warm_seconds = time_call(score, repeat=2)
    serial_seconds = time_call(lambda: score(workers=1), repeat=1)
    decode_seconds = time_decoding(root, benchmark, ["data", "pred", *directories.values()])
    times = (f"{seconds:.2f} s" for seconds in (plain_run.seconds, flowkit_run.seconds, warm_seconds, decode_seconds))
    ratios = (f"{ratio:.1f}×" for ratio in (plain_run.seconds / flowkit_run.seconds, plain_run.seconds / warm_seconds))
    print_row(
        case,
        f"{pair_count:,}",
        *times,
        *ratios,
        f"{warm_seconds / decode_seconds:.2f}×",
        f"{serial_seconds / warm_seconds:.2f}×",
        f"{flowkit_run.peak_megabytes:.0f} MB",
    )


if __name__ == "__main__":
    times = ("plain script", "command", "warm", "floor")
    ratios = ("plain / command", "plain / warm", "warm / floor", "one worker / warm")
    print_header("case", "pairs", *times, *ratios, "memory")
    for argument in sys.argv[1:] or PAIR_COUNTS:
        name, _, count = argument.partition(":")
        measure_case(name, int(count or PAIR_COUNTS[name]))
