"""A pool of processes that import a report's modules during the scoring, and then run its Jupyter kernel."""

import gc
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_GC_THRESHOLD = 100_000
"""Far above the default, since imports allocate many objects and create no garbage."""

_idle_processes: list[subprocess.Popen[bytes]] = []


@contextmanager
def start_kernels(count: int = 1) -> Iterator[None]:
    """Start processes until ``count`` are idle. Those that are still idle at the end of the block are killed."""
    started = [_start_process() for _ in range(count - len(_idle_processes))]
    _idle_processes.extend(started)
    try:
        yield
    finally:
        for process in started:
            with suppress(ValueError):  # it is running a kernel
                _idle_processes.remove(process)
                with process:
                    process.kill()


def launch_kernel(directory: str, arguments: list[str]) -> subprocess.Popen[bytes]:
    """Make an idle process, or else a new one, run ipykernel with ``arguments`` in ``directory``."""
    try:
        process = _idle_processes.pop(0)
    except IndexError:
        process = _start_process()
    assert process.stdin
    with suppress(OSError), process.stdin:  # Jupyter reports a process that has died
        process.stdin.write(json.dumps([os.path.abspath(directory), arguments]).encode() + b"\n")
    return process


def _start_process() -> subprocess.Popen[bytes]:
    from jupyter_client.launcher import launch_kernel

    defaults = {
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",  # ipykernel would set it too late
        "PYDEVD_DISABLE_FILE_VALIDATION": "1",  # or ipykernel warns about its debugger
    }
    command = [sys.executable, "-P", "-m", __name__]
    return launch_kernel(command, stdin=subprocess.PIPE, env=defaults | dict(os.environ))


def _run_kernel() -> None:
    """Preload the modules, wait for a request from `launch_kernel` on stdin, and run the kernel."""
    gc.set_threshold(_GC_THRESHOLD)
    import h5netcdf  # noqa: F401
    import xarray as xr
    from ipykernel.kernelapp import IPKernelApp

    import flowkit.reporting.page  # noqa: F401

    xr.DataArray([0])  # xarray imports Dask for its first array, if it is installed
    request = sys.stdin.readline()
    if request:
        directory, arguments = json.loads(request)
        os.chdir(directory)
        IPKernelApp.launch_instance(arguments)


if __name__ == "__main__":
    _run_kernel()
