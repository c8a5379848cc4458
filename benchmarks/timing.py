"""Measure the wall time and peak memory of commands and calls, and print Markdown tables."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

FLOWKIT_COMMAND = [sys.executable, "-m", "flowkit"]
DATA_DIRECTORY = Path(os.environ.get("FLOWKIT_BENCHMARK_DATA") or Path(tempfile.gettempdir(), "flowkit-benchmarks"))

# The command is started from a fresh, small process, because a child's peak memory starts at its parent's.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(status, time.perf_counter() - start, usage.ru_maxrss / 1024, file=sys.stderr)
"""


class Measurement(NamedTuple):
    """The wall time of a command, the peak memory of its largest process, and its stdout."""

    seconds: float
    peak_megabytes: float
    output: str


def time_command(*arguments, repeat=1, **environment):
    """Run `arguments` `repeat` times with the extra `environment` variables, and return the fastest run."""
    runs = []
    for _ in range(repeat):
        launcher_arguments = [sys.executable, "-c", _LAUNCHER, *map(str, arguments)]
        process = subprocess.run(
            launcher_arguments, capture_output=True, text=True, check=True, env=os.environ | environment
        )
        status, seconds, peak_megabytes = process.stderr.splitlines()[-1].split()
        if status != "0":
            raise RuntimeError(process.stderr)
        runs.append(Measurement(float(seconds), float(peak_megabytes), process.stdout))
    return min(runs)


def time_call(function, repeat=3):
    """Call `function` `repeat` times, and return the minimum wall time in seconds."""
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def print_row(*cells):
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names):
    """Start a Markdown table with the column `names`."""
    print()
    print_row(*names)
    print_row("---", *["---:"] * (len(names) - 1))
