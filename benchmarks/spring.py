"""Compare the runtime on Spring with a numpy version of its server's algorithm, and with only reading the files.

python benchmarks/spring.py
"""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import cv2
import h5py
import numpy as np
from data import build_dataset
from timing import DATA_DIRECTORY, FLOWKIT_COMMAND, print_header, print_row, time_call, time_command

import flowkit as fk

PAIR_COUNT = 96
DISTINCT_PAIR_COUNT = 4
"""The number of distinct pairs, on which the numpy version is timed."""


def read_flo5(path):
    with h5py.File(path) as file:
        return file["flow"][()]


def stack_subpixels(array):
    """Reshape a (2H, 2W, ...) array to (H, W, 4, ...), with each pixel's four subpixels on axis 2."""
    return np.stack([array[::2, ::2], array[1::2, ::2], array[::2, 1::2], array[1::2, 1::2]], axis=2)


def compute_reference_sums(root, frame):
    """Return one pair's sums in the twelve regions, in float64 and with a pass for each of WAUC's 100 thresholds."""

    def read_map(name):
        return (
            cv2.imread(f"{root}/data/train/0001/maps/{name}_left/{name}_left_{frame:04d}.png", cv2.IMREAD_UNCHANGED) > 0
        )

    name = f"0001/flow_FW_left/flow_FW_left_{frame:04d}.flo5"
    ground_truth = stack_subpixels(read_flo5(root / "data/train" / name)).astype(float)
    errors = np.linalg.norm(ground_truth - read_flo5(root / "pred" / name)[:, :, None], axis=-1).min(axis=-1)
    magnitudes = np.linalg.norm(ground_truth, axis=-1)
    speed = magnitudes.mean(axis=-1)
    outliers = (errors > 3) & (errors > 0.05 * magnitudes.max(axis=-1))

    regions = {"all": speed >= 0, "s0-10": speed < 10, "s10-40": (speed >= 10) & (speed < 40), "s40+": speed >= 40}
    binary_maps = {
        ("high-detail", "low-detail"): read_map("detailmap_flow_FW"),
        ("unmatched", "matched"): read_map("matchmap_flow_FW")[..., 1:].any(axis=-1),
        ("non-rigid", "rigid"): stack_subpixels(read_map("rigidmap_FW")).mean(axis=-1) >= 0.5,
        ("sky", "not-sky"): stack_subpixels(read_map("skymap")).mean(axis=-1) >= 0.5,
    }
    for (inside, outside), mask in binary_maps.items():
        regions |= {inside: mask, outside: ~mask}
    sums = {}
    for region, mask in regions.items():
        weighted_inliers = (
            sum((1 - step / 100) * (mask & (errors <= (step + 1) / 20)).sum() for step in range(100)) / 50.5
        )
        counts = [(mask & (errors > 1)).sum(), (mask & outliers).sum(), weighted_inliers]
        sums[region] = np.array([mask.sum(), errors[mask].sum(), *np.multiply(100, counts)])
    return sums


def assert_same_scores(output, sums_by_pair):
    for score in json.loads(output)["scores"]:
        pixels, *totals = sum(sums[score["region"]] for sums in sums_by_pair)
        expected = dict(zip(("epe", "out1", "fl", "wauc"), totals, strict=True))[score["metric"]] / (pixels or math.nan)
        if pixels and not math.isclose(score["value"], expected, rel_tol=1e-4, abs_tol=1e-6):
            raise AssertionError(f"flowkit has {score}, and the numpy version gives {expected}")


if __name__ == "__main__":
    root = build_dataset(DATA_DIRECTORY, "spring", PAIR_COUNT)
    sums_by_pair = []
    reference_seconds = time_call(
        lambda: sums_by_pair.extend(compute_reference_sums(root, frame + 1) for frame in range(DISTINCT_PAIR_COUNT)), 1
    )
    reference_seconds /= DISTINCT_PAIR_COUNT
    with ThreadPoolExecutor() as pool:
        read_seconds = time_call(lambda: list(pool.map(read_flo5, root.rglob("*.flo5"))), 1) / PAIR_COUNT

    print_header("job", "pairs", "a pair", "server's way / job", "h5py / job", "memory")
    print_row("the server's way", DISTINCT_PAIR_COUNT, f"{1e3 * reference_seconds:,.0f} ms", "", "", "")
    print_row("reading the `.flo5` files with h5py", PAIR_COUNT, f"{1e3 * read_seconds:.0f} ms", "", "", "")
    warm_seconds = time_call(lambda: fk.summarize(fk.evaluate("spring", root / "data", root / "pred")), 2) / PAIR_COUNT
    print_row(
        "`fk.evaluate`, warm",
        PAIR_COUNT,
        f"{1e3 * warm_seconds:.0f} ms",
        f"{reference_seconds / warm_seconds:.0f}×",
        f"{read_seconds / warm_seconds:.1f}×",
        "",
    )
    for pair_count in (PAIR_COUNT // 4, PAIR_COUNT, 4 * PAIR_COUNT):
        root = build_dataset(DATA_DIRECTORY, "spring", pair_count)
        run = time_command(
            *FLOWKIT_COMMAND, "score", "spring", "--data", root / "data", "--pred", root / "pred", "--json"
        )
        assert_same_scores(run.output, sums_by_pair)
        seconds_per_pair = run.seconds / pair_count
        ratios = f"{reference_seconds / seconds_per_pair:.0f}×", f"{read_seconds / seconds_per_pair:.1f}×"
        print_row(
            "`flowkit score`", pair_count, f"{1e3 * seconds_per_pair:.0f} ms", *ratios, f"{run.peak_megabytes:.0f} MB"
        )
