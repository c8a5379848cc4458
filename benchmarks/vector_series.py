"""Compare reading a series through `open_vectors` with a loop over `numpy.loadtxt`, in CPU time and peak memory.

Usage: python benchmarks/vector_series.py [VECTOR_COUNT]

Each series has about VECTOR_COUNT vectors in all; the default gives 10,000 small fields.
"""

import sys
import tempfile
import time
import tracemalloc
from itertools import batched
from pathlib import Path

import numpy as np
from timing import print_header, print_row

import flowkit as fk

GRID_SHAPES = [(25, 40), (100, 150)]
BATCH_SIZE = 16
REPEAT_COUNT = 3


def write_series(directory, grid_shape, field_count):
    """Write hard links to one synthetic field in OpenPIV's format."""
    y, x = 16.0 * (1 + np.indices(grid_shape).reshape(2, -1))
    u, v = np.random.default_rng(0).normal(size=(2, x.size))
    table = np.column_stack([x, y, u, v, 0 * x, 0 * x])
    np.savetxt(directory / "field_0.txt", table, "%.4e", "\t", header="x\ty\tu\tv\tflags\tmask")
    for index in range(1, field_count):
        (directory / f"field_{index}.txt").hardlink_to(directory / "field_0.txt")


def sum_with_loadtxt(directory):
    """Return the sum of all components of all fields in `directory`."""
    return sum(np.loadtxt(path)[:, 2:4].sum() for path in directory.iterdir())


def sum_with_load(directory):
    """Return the same sum, after loading the whole series."""
    return fk.open_vectors(directory).load().flow.values.sum(dtype=float)


def sum_in_batches(directory):
    """Return the same sum, reading `BATCH_SIZE` fields at a time, as the notebook piv-statistics does."""
    flow = fk.open_vectors(directory).flow
    batches = batched(range(len(flow)), BATCH_SIZE, strict=False)
    return sum(flow.isel(pair=list(rows)).values.sum(dtype=float) for rows in batches)


def measure_cpu_times(directory):
    """Return each function's least CPU time in seconds. The functions alternate, so that they meet the same load."""
    functions = [sum_with_loadtxt, fk.open_vectors, sum_with_load, sum_in_batches]
    seconds = np.empty((REPEAT_COUNT, len(functions)))
    results = {}
    for repeat, index in np.ndindex(seconds.shape):
        start = time.process_time()
        results[functions[index]] = functions[index](directory)
        seconds[repeat, index] = time.process_time() - start
    np.testing.assert_allclose([results[sum_with_load], results[sum_in_batches]], results[sum_with_loadtxt], rtol=1e-4)
    return seconds.min(axis=0)


def measure_peak_megabytes(directory):
    """Return the peak of the memory that `sum_in_batches` allocates."""
    tracemalloc.start()
    sum_in_batches(directory)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes / 2**20


def main(vector_count=10_000_000):
    """Print one row for each of `GRID_SHAPES`, with flowkit's CPU times relative to the loop's."""
    print_header("series", "loadtxt loop (s)", "open", "`.load()`", "in batches", "peak memory in batches (MB)")
    for grid_shape in GRID_SHAPES:
        node_count = np.prod(grid_shape)
        field_count = vector_count // node_count
        with tempfile.TemporaryDirectory() as name:
            write_series(Path(name), grid_shape, field_count)
            loop_seconds, *seconds = measure_cpu_times(Path(name))
            megabytes = measure_peak_megabytes(Path(name))
        ratios = [f"{value / loop_seconds:.2f}" for value in seconds]
        print_row(
            f"{field_count:,} fields of {node_count:,} vectors", f"{loop_seconds:.2f}", *ratios, f"{megabytes:.1f}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
