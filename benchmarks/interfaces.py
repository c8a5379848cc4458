"""Measure start-up time, and the runtime of each interface with one method and with five.

python benchmarks/interfaces.py
"""

import json
import sys
import tempfile
from pathlib import Path

import nbformat
from data import build_dataset
from timing import DATA_DIRECTORY, FLOWKIT_COMMAND, print_header, print_row, time_call, time_command

import flowkit as fk

PAIR_COUNTS = {"sintel": 100, "kitti2015": 50, "mhof": 90, "piv": 1350}


def measure_startup(output_directory):
    print_header("command", "time", "ratio")
    root = build_dataset(DATA_DIRECTORY, "sintel", 1)
    arguments = ["sintel", "--data", root / "data", "--pred", root / "pred", "--uncertainty", root / "variance"]
    print_row("`flowkit --help`", f"{time_command(*FLOWKIT_COMMAND, '--help', repeat=5).seconds:.2f} s", "")
    warm_seconds = time_command(*FLOWKIT_COMMAND, "score", *arguments, repeat=5).seconds
    cold_seconds = time_command(
        *FLOWKIT_COMMAND, "score", *arguments, NUMBA_CACHE_DIR=f"{output_directory}/kernels"
    ).seconds
    print_row("`score`, one pair with its uncertainty", f"{warm_seconds:.2f} s", "")
    print_row(
        "the same, with the first compilation",
        f"{cold_seconds:.1f} s",
        f"{cold_seconds / warm_seconds:.1f}× the line above",
    )

    plot_cell = nbformat.v4.new_code_cell("import xarray as xr\nxr.DataArray([1, 2, 3]).plot();")
    nbformat.write(nbformat.v4.new_notebook(cells=[plot_cell]), f"{output_directory}/plot.ipynb")
    papermill = [sys.executable, "-m", "papermill", "-k", "python3", "-l", "python"]
    papermill_seconds = time_command(
        *papermill, f"{output_directory}/plot.ipynb", f"{output_directory}/plotted.ipynb", repeat=3
    ).seconds
    report_seconds = time_command(
        *FLOWKIT_COMMAND, "report", *arguments, "--out", f"{output_directory}/small", repeat=3
    ).seconds
    print_row("papermill on a notebook that imports xarray and draws one plot", f"{papermill_seconds:.1f} s", "")
    print_row(
        "`report` of that one pair",
        f"{report_seconds:.1f} s",
        f"{report_seconds / papermill_seconds:.1f}× the line above",
    )
    demo = time_command(
        *FLOWKIT_COMMAND,
        "demo",
        "--out",
        f"{output_directory}/demo",
        NUMBA_CACHE_DIR=f"{output_directory}/more kernels",
    )
    print_row("`flowkit demo`, compilation included", f"{demo.seconds:.0f} s", "")


def measure_interfaces(output_directory, benchmark, method_count):
    root = build_dataset(DATA_DIRECTORY, benchmark, PAIR_COUNTS[benchmark])
    methods = {f"m{index}": str(root / "pred") for index in range(method_count)}
    arguments = [benchmark, "--data", root / "data", *(f"--pred={name}={path}" for name, path in methods.items())]
    study = Path(output_directory, "study.yml")
    study_methods = {name: {"predictions": {benchmark: path}} for name, path in methods.items()}
    study.write_text(json.dumps({"benchmarks": {benchmark: {"data": str(root / "data")}}, "methods": study_methods}))
    times = [
        time_call(lambda: fk.summarize(fk.evaluate(benchmark, root / "data", methods)), 2),
        time_command(*FLOWKIT_COMMAND, "score", *arguments, repeat=2).seconds,
        time_command(*FLOWKIT_COMMAND, "report", *arguments, "--out", f"{output_directory}/report").seconds,
        time_command(*FLOWKIT_COMMAND, "run", study, "--out", f"{output_directory}/study").seconds,
    ]
    print_row(
        f"{benchmark}, {PAIR_COUNTS[benchmark]:,} pairs",
        method_count,
        *(f"{seconds:.2f} s" for seconds in (*times, times[2] - times[1])),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        measure_startup(directory)
        print_header("data", "methods", "Python", "`score`", "`report`", "`run`", "`report` − `score`")
        for name in PAIR_COUNTS:
            for method_count in (1, 5):
                measure_interfaces(directory, name, method_count)
