"""Measure the explorer's latency per step at Sintel's resolution, with 64 pairs and with 146,020.

python benchmarks/explorer.py
"""

import itertools
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from data import get_distinct_pairs
from timing import DATA_DIRECTORY, print_header, print_row, time_call

import flowkit as fk


def write_tables(directory, pairs, pair_count):
    """Write CSV files for `pair_count` ids that cycle through `pairs`. The baseline is the next pair's flow."""
    rows = np.arange(pair_count) % len(pairs)
    table = pd.DataFrame(pairs).iloc[rows].assign(id=[f"p{index}" for index in range(pair_count)])
    table[["id", "flow", "occluded", "image1", "image2"]].to_csv(directory / "pairs.csv", index=False)
    for name, files in {"ours": table["dis"], "variance": table["var"], "base": np.roll(table["dis"], -1)}.items():
        table[["id"]].assign(file=files).to_csv(directory / f"{name}.csv", index=False)
    return rows, table["id"]


def build_results(directory, pairs, pair_count):
    write_tables(directory, pairs, 2 * len(pairs))
    methods = {name: directory / f"{name}.csv" for name in ("ours", "base")}
    results = fk.evaluate("custom", directory, methods, uncertainty={"ours": directory / "variance.csv"})
    rows, ids = write_tables(directory, pairs, pair_count)
    return results.isel(pair=rows).assign_coords(pair=ids.values)


def measure_median_step(explorer, widget, values):
    def run_step(value):
        widget.value = value
        explorer.viewer.canvas.draw()

    return statistics.median(time_call(lambda value=value: run_step(value), 1) for value in values)


if __name__ == "__main__":
    pairs = get_distinct_pairs(DATA_DIRECTORY, "sintel")
    print_header("pairs", "baseline", "opening", "next pair", "another region", "flip")
    for pair_count, baseline in itertools.product((2 * len(pairs), 146_020), (None, "base")):
        with tempfile.TemporaryDirectory() as temporary_directory:
            results = build_results(Path(os.path.realpath(temporary_directory)), pairs, pair_count)
            explorers = []
            open_seconds = time_call(lambda: explorers.append(fk.explore(results, baseline)), 1)  # noqa: B023
            (explorer,) = explorers
            step_seconds = [
                measure_median_step(explorer, explorer.rank, np.linspace(2, pair_count, 15).astype(int).tolist()),
                measure_median_step(explorer, explorer.region, ["noc", "occ", "all"] * 3),
                measure_median_step(explorer, explorer.frame, ["frame 2, warped", "frame 1", "frame 2, warped"]),
            ]
            print_row(
                f"{pair_count:,}",
                baseline or "none",
                f"{open_seconds:.1f} s",
                *(f"{1000 * seconds:.0f} ms" for seconds in step_seconds),
            )
