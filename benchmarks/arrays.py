"""Compare the runtime of flowkit and plain numpy on in-memory arrays of three sizes.

python benchmarks/arrays.py
"""

import ctypes
import math

import numpy as np
from data import get_distinct_pairs
from plain import compute_magnitude, compute_region_sums
from timing import DATA_DIRECTORY, print_header, print_row, time_call

import flowkit as fk
from flowkit.io.images import read_mask

M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


def compute_sums_with_numpy(prediction, ground_truth, occluded):
    """Return the sums for Sintel's six regions."""
    error, speed = compute_magnitude(prediction - ground_truth), compute_magnitude(ground_truth)
    masks = (~occluded, occluded, speed < 10, (speed >= 10) & (speed < 40), speed >= 40)
    return [compute_region_sums(error, speed), *(compute_region_sums(error[mask], speed[mask]) for mask in masks)]


def create_cases(prediction, ground_truth, occluded):
    """Return a (flowkit, numpy) pair of functions for each case."""
    channels_first = [np.ascontiguousarray(array.transpose(2, 0, 1)) for array in (prediction, ground_truth)]
    scorer = fk.Scorer("sintel")
    return {
        "`metrics.epe`, channels last": (
            lambda: fk.metrics.epe(prediction, ground_truth),
            lambda: np.linalg.norm(prediction - ground_truth, axis=-1).mean(),
        ),
        "`metrics.epe`, channels first": (
            lambda: fk.metrics.epe(*channels_first),
            lambda: np.linalg.norm(channels_first[0] - channels_first[1], axis=0).mean(),
        ),
        "`Scorer.update`, six regions": (
            lambda: scorer.update(prediction, ground_truth, regions={"occ": occluded}),
            lambda: compute_sums_with_numpy(prediction, ground_truth, occluded),
        ),
    }


def create_batch_case(prediction, ground_truth, occluded, pair_count):
    """Return a (flowkit, numpy) pair of functions for a channels-first batch of copies of one pair."""
    predictions, ground_truths = (
        np.ascontiguousarray([array.transpose(2, 0, 1)] * pair_count) for array in (prediction, ground_truth)
    )
    masks = np.array([occluded] * pair_count)
    scorer = fk.Scorer("sintel")
    return (
        lambda: scorer.update(predictions, ground_truths, regions={"occ": masks}),
        lambda: np.linalg.norm(predictions - ground_truths, axis=1).mean(),
    )


def print_times(name, shape, functions):
    repeat = 10 if math.prod(shape) > 10**6 else 100
    flowkit_seconds, numpy_seconds = (time_call(function, repeat) for function in functions)
    times = (f"{1e3 * seconds:.3f} ms" for seconds in (flowkit_seconds, numpy_seconds))
    print_row(name, "×".join(map(str, shape)), *times, f"{numpy_seconds / flowkit_seconds:.2f}×")


if __name__ == "__main__":
    # glibc then reuses all freed memory, so that numpy's temporaries cause no page faults. That is numpy's best case.
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**30)
    ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
    pair = get_distinct_pairs(DATA_DIRECTORY, "sintel")[14]
    arrays = [fk.read_flow(pair[name])["flow"].to_numpy() for name in ("dis", "flow")] + [read_mask(pair["occluded"])]
    print_header("call", "size", "flowkit", "numpy", "numpy / flowkit")
    for size, pair_count in {(436, 1024): 8, (96, 128): 32, (2160, 3840): 2}.items():
        resized = [np.tile(array, (5, 4, 1)[: array.ndim])[: size[0], : size[1]].copy() for array in arrays]
        for name, functions in create_cases(*resized).items():
            print_times(name, size, functions)
        print_times(
            "the same on a batch, against EPE alone", (pair_count, *size), create_batch_case(*resized, pair_count)
        )
