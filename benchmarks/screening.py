"""Measure the time that screening adds to a run, by alternating runs with and without it.

python benchmarks/screening.py [CASE ...]
"""

import statistics
import sys
from unittest.mock import patch

from data import build_dataset
from timing import DATA_DIRECTORY, print_header, print_row, time_call

import flowkit as fk
from flowkit.checks.diagnostics.inputs import Screened
from flowkit.evaluation import pair

PAIR_COUNTS = {"sintel": 1041, "kitti2015": 50, "spring": 96, "mhof": 100, "shof": 2000, "piv": 1350}
ROUND_COUNT = 7


def measure_overhead(benchmark):
    root = build_dataset(DATA_DIRECTORY, benchmark, PAIR_COUNTS[benchmark])

    def time_run():
        return time_call(lambda: fk.evaluate(benchmark, root / "data", root / "pred"), 1)

    def time_run_without_screening():
        with (
            patch.object(pair, "detect_faults", lambda inputs: (Screened(), None)),
            patch.object(pair.PairCursor, "get_ground_truths", lambda cursor, row, arrays: (None, {})),
        ):
            return time_run()

    time_run()
    rounds = [(time_run(), time_run_without_screening()) for _ in range(3 if benchmark == "spring" else ROUND_COUNT)]
    overhead = statistics.median(screened / baseline - 1 for screened, baseline in rounds)
    baseline_seconds = statistics.median(baseline for _, baseline in rounds)
    print_row(benchmark, f"{PAIR_COUNTS[benchmark]:,}", f"{baseline_seconds:.2f} s", f"{overhead:+.0%}")


if __name__ == "__main__":
    print_header("case", "pairs", "without screening", "screening adds")
    for name in sys.argv[1:] or PAIR_COUNTS:
        measure_overhead(name)
