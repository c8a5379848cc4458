"""Run Python code in other processes, and observe them. POSIX only."""

import multiprocessing
import os
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from support import synthetic

TIMEOUT_SECONDS = 90

# The fork server imports these once. It does not import flowkit, so that a process can use a modified copy.
_PRELOADED_MODULES = [__name__, "click", "distributed", "imagecodecs", "numba", "scipy.linalg", "xarray"]


class ProcessResult(NamedTuple):
    status: int
    out: str
    err: str


class PythonProcess:
    """Like `python -c code *arguments` in a new process group, but forked from a server to save the imports.

    The process starts in the current directory, with the current environment. The end of a `with` block kills its
    process group.
    """

    def __init__(self, code, *arguments, cwd="."):
        self._log_directory = tempfile.TemporaryDirectory()
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED_MODULES)
        process_arguments = (code, list(map(str, arguments)), cwd, dict(os.environ), self._log_directory.name)
        self._process = context.Process(target=_execute_code, args=process_arguments)
        self._process.start()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        with suppress(ProcessLookupError, PermissionError):  # macOS denies signals to a group of zombies
            os.killpg(self.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self._log_directory.cleanup()

    def is_alive(self):
        return self._process.is_alive()

    def wait(self):
        """Wait until the process exits, and return its `ProcessResult`."""
        wait_until(lambda: not self.is_alive())
        out, err = (Path(self._log_directory.name, name).read_text("utf-8") for name in ("out", "err"))
        return ProcessResult(self._process.exitcode, out, err)


def _execute_code(code, arguments, cwd, environment, log_directory):
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for name, stream in (("out", sys.stdout), ("err", sys.stderr)):
        with open(Path(log_directory, name), "wb") as file:
            os.dup2(file.fileno(), stream.fileno())
    sys.path.insert(0, os.getcwd())
    sys.argv = ["-c", *arguments]
    exec(code, {"__name__": "__main__"})


def run_python(code, *arguments, cwd="."):
    """Run a `PythonProcess` to completion, and return its `ProcessResult`."""
    with PythonProcess(code, *arguments, cwd=cwd) as process:
        return process.wait()


def wait_until(condition):
    """Poll `condition` until it is true."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"Timeout after {TIMEOUT_SECONDS} s."
        time.sleep(0.01)


def write_score_inputs(directory, pair_count):
    """Write data/, pred/ and uncertainty/, and return the arguments that score them from within `directory`."""
    ground_truths = {}
    flows = {}
    uncertainties = {}
    for index in range(pair_count):
        pair_id = f"p{index}"
        ground_truths[pair_id] = synthetic.create_random_flow(index)
        flows[pair_id] = ground_truths[pair_id] + synthetic.create_random_flow(pair_count + index, 1)
        uncertainties[pair_id] = ground_truths[pair_id][..., 0]
    synthetic.write_custom(directory / "data", ground_truths)
    synthetic.write_predictions(directory / "pred", flows)
    synthetic.write_predictions(directory / "uncertainty", uncertainties, ".npy")
    return ["piv", "--data", "data", "--pred", "pred", "--uncertainty", "uncertainty"]
