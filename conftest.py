"""Configuration for tests, doctests and notebooks. Subprocesses and kernels inherit the environment variables."""

import os
import runpy
import signal
from pathlib import Path

import pytest
from hypothesis import settings

# The synthetic samples are generated once in this directory, and reused until their generators change.
os.environ["FLOWKIT_CACHE"] = str(Path(__file__).parent / ".pytest_cache" / "flowkit")

# xdist's workers already occupy the cores, so native thread pools would only add busy-waiting.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["OPENCV_FOR_THREADS_NUM"] = "1"

# A background job ignores SIGINT, and the subprocesses that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

STARTUP_DIRECTORY = Path(__file__).parent / "tests/support/startup"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP_DIRECTORY), os.environ.get("PYTHONPATH")]))
runpy.run_path(str(STARTUP_DIRECTORY / "sitecustomize.py"))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# nbval omits the notebooks that tests/end_to_end executes.
collect_ignore = ["notebooks/lessons", "notebooks/reports", "notebooks/how-to/paper.ipynb"]
collect_ignore += ["notebooks/explore.ipynb", "notebooks/how-to/train.ipynb"]


def pytest_itemcollected(item: pytest.Item) -> None:
    """Mark notebook cells as slow, because nbval starts a kernel for each notebook."""
    if item.path.suffix == ".ipynb":
        item.add_marker(pytest.mark.slow)
