"""Fixtures for all test directories."""

import json
import os
import signal
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import matplotlib
import pytest
from support import synthetic
from support.small_samples import get_sample  # noqa: F401

import flowkit as fk
from flowkit.cli import main

matplotlib.use("agg")


class CommandResult(NamedTuple):
    """The exit status, stdout and stderr of a command."""

    status: int
    out: str
    err: str

    @property
    def json(self):
        """The parsed stdout of a successful command. NaN and Infinity fail the test."""
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    def get_score(self, metric="epe", region="all", **keys):
        """Return the only score in the JSON output that matches `metric`, `region` and `keys`."""
        expected_items = {"metric": metric, "region": region} | keys
        (row,) = (row for row in self.json["scores"] if expected_items.items() <= row.items())
        return row

    def get_check(self, name, method=None):
        """Return the only verdict of the check `name` in the JSON output, optionally restricted to `method`."""
        (row,) = (row for row in self.json["checks"] if row["id"] == name and method in (None, row["method"]))
        return row


@pytest.fixture
def cli(capsys, monkeypatch):
    """Return a function that runs the flowkit command in this process, and returns a `CommandResult`."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["flowkit", *map(str, arguments)])
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as exit_info:
            main()
        signal.signal(signal.SIGTERM, sigterm_handler)
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture(autouse=True)
def disable_kernel_prestart(monkeypatch):
    """Start a report's kernel only when a notebook is executed. Most tests of reports and studies execute none."""
    monkeypatch.setattr("flowkit.reporting.kernel_pool.start_kernels", nullcontext)


@pytest.fixture(scope="session")
def real():
    """Return the directory in FLOWKIT_REAL_DATA, or skip the test. Real samples must not be redistributed."""
    if not os.environ.get("FLOWKIT_REAL_DATA"):
        pytest.skip("FLOWKIT_REAL_DATA is not set")
    return Path(os.environ["FLOWKIT_REAL_DATA"]).resolve()


@pytest.fixture
def scratch():
    """Yield a temporary directory for large outputs. Unlike `tmp_path`, it is deleted when the test ends."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


@pytest.fixture
def one_pair_results(tmp_path, monkeypatch):
    """Change to `tmp_path`, make its subdirectory home/ the home directory, and return the results of one pair."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("USERPROFILE", str(tmp_path / "home"))
    ground_truth = synthetic.write_array("ground_truth.flo", synthetic.create_flow(1))
    return fk.evaluate("custom", ground_truth, synthetic.write_array("a.flo", synthetic.create_flow(2)))


@pytest.fixture
def zero_flow_workspace(tmp_path, monkeypatch):
    """Change to `tmp_path`, and write three pairs to data/ and their zero-flow predictions to out/."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLOWKIT_CACHE", "cache")
    synthetic.write_custom(
        Path("data"), dict.fromkeys("abc", synthetic.create_flow(1)), [synthetic.create_shifted_frames(1, 0)] * 3
    )
    fk.predict(fk.estimators.zero, "custom", "data", "out")
