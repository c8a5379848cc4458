"""Measure runtime and memory at the full sizes of SHOF and MHOF. This takes several minutes on two cores.

python benchmarks/scale.py
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from data import build_dataset
from timing import DATA_DIRECTORY, FLOWKIT_COMMAND, print_header, print_row, time_call, time_command

import flowkit as fk

SHOF_PAIR_COUNT = 146_020
MHOF_PAIR_COUNT = 111_312


def print_measurement(name, measurement, pair_count=0):
    print_row(
        name,
        f"{measurement.seconds:.1f} s",
        f"{1e3 * measurement.seconds / pair_count:.2f} ms" if pair_count else "",
        f"{measurement.peak_megabytes:.0f} MB",
    )


def measure_report(name, results, output_directory):
    measurement = time_command(*FLOWKIT_COMMAND, "report", results, "--out", f"{output_directory}/report")
    print_measurement(
        f"report of {name} ({Path(output_directory, 'report/report.html').stat().st_size / 1e6:.1f} MB of HTML)",
        measurement,
    )


def repeat_results(results, pair_count, method_count=1):
    """Return `results` repeated to `pair_count` pairs, in sequences of ten, with random noise on each error."""
    repeated = results.isel(pair=np.arange(pair_count) % results.sizes["pair"], estimator=slice(method_count))
    repeated = repeated.assign_coords(
        pair=np.arange(pair_count).astype(str), sequence=("pair", np.arange(pair_count) // 10)
    )
    repeated["error"] *= np.random.default_rng(0).lognormal(0, 0.1, (method_count, pair_count, 1))
    return repeated


def measure_shof(output_directory):
    for pair_count in (SHOF_PAIR_COUNT // 10, SHOF_PAIR_COUNT):
        root = build_dataset(DATA_DIRECTORY, "shof", pair_count)
        code = f"import flowkit; flowkit.open_dataset('shof', {str(root / 'data')!r})"
        print_measurement(
            f"open {pair_count:,} SHOF pairs, imports included", time_command(sys.executable, "-c", code, repeat=2)
        )
        arguments = ["--data", root / "data", "--pred", root / "pred", "--save", f"{output_directory}/shof.nc"]
        print_measurement(
            f"score {pair_count:,} SHOF pairs", time_command(*FLOWKIT_COMMAND, "score", "shof", *arguments), pair_count
        )
    measure_report("those", f"{output_directory}/shof.nc", output_directory)
    results = repeat_results(fk.evaluate("shof", *fk.samples.example("shof")), SHOF_PAIR_COUNT, 3)
    print_row(
        f"all intervals and tests for {SHOF_PAIR_COUNT:,} pairs and three methods",
        f"{time_call(lambda: (fk.summarize(results), fk.compare(results)), 1):.1f} s",
        "",
        "",
    )


def measure_mhof(output_directory):
    for pair_count in (100, 1000):
        root = build_dataset(DATA_DIRECTORY, "mhof", pair_count)
        arguments = ["--data", root / "data", "--pred", root / "pred", "--save", f"{output_directory}/mhof.nc"]
        print_measurement(
            f"score {pair_count:,} MHOF pairs", time_command(*FLOWKIT_COMMAND, "score", "mhof", *arguments), pair_count
        )
    fk.save_results(
        repeat_results(fk.load_results(f"{output_directory}/mhof.nc"), MHOF_PAIR_COUNT), f"{output_directory}/mhof.nc"
    )
    print_measurement(
        f"summarize {MHOF_PAIR_COUNT:,} MHOF pairs' results",
        time_command(*FLOWKIT_COMMAND, "score", f"{output_directory}/mhof.nc", "--json"),
    )
    measure_report("those", f"{output_directory}/mhof.nc", output_directory)


CASES = {"shof": measure_shof, "mhof": measure_mhof}

if __name__ == "__main__":
    print_header("job", "time", "a pair", "largest process")
    with tempfile.TemporaryDirectory() as directory:
        for name in sys.argv[1:] or CASES:
            CASES[name](directory)
