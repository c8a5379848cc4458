"""Scoring on a Dask cluster that the tests start on the loopback interface."""

import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import xarray as xr
from support import synthetic
from support.processes import PythonProcess, wait_until, write_score_inputs

import flowkit as fk

distributed = pytest.importorskip("distributed")

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs a fork server")]

# Each worker creates the file <pid>.pid when it starts a pair, and blocks until the file "resume" exists.
BLOCK_EVALUATION = """
import os
from flowkit.evaluation import batches
from support.processes import wait_until

evaluate_pair = batches.evaluate_pair

def wait_and_evaluate(*args):
    open(f"{os.getpid()}.pid", "w").close()
    wait_until(lambda: os.path.exists("resume"))
    return evaluate_pair(*args)

batches.evaluate_pair = wait_and_evaluate
"""


@pytest.fixture
def client():
    """Return the client of a scheduler without workers."""
    settings = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        yield client


def start_worker(client, directory):
    """Start a worker in `directory`, which is first on its import path."""
    options = ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
    code = "from distributed.cli.dask_worker import main; main()"
    return PythonProcess(code, client.scheduler.address, *options, cwd=directory)


def test_dask_results_are_identical_after_worker_is_killed(client, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    command = ["score", *write_score_inputs(tmp_path, 20), "--json"]
    expected = fk.evaluate("piv", "data", "pred", uncertainty="uncertainty")
    worker_directory = tmp_path / "workers"
    worker_directory.mkdir()
    with (
        ThreadPoolExecutor(1) as pool,
        start_worker(client, worker_directory) as worker,
        start_worker(client, worker_directory),
    ):
        client.wait_for_workers(2, timeout=90)
        assert cli(*command, "--scheduler", client.scheduler.address).out == cli(*command).out

        client.run(exec, BLOCK_EVALUATION, {})
        future = pool.submit(fk.evaluate, "piv", "data", "pred", uncertainty="uncertainty", executor=client)
        wait_until((worker_directory / f"{worker.pid}.pid").exists)
        os.kill(worker.pid, signal.SIGKILL)
        assert not future.done()
        (worker_directory / "resume").touch()
        xr.testing.assert_identical(future.result(timeout=90), expected)


def change_version(package):
    with open(package / "__init__.py", "a") as file:
        file.write('__version__ = "0.0.1"\n')


def change_threshold(package):
    with open(package / "protocols.py", "a") as file:
        file.write("STILL_PX = 7.0\n")


def remove_modules(package):
    shutil.rmtree(package / "evaluation")


@pytest.mark.parametrize(
    ("modify", "expected"), [(change_version, "0.0.1"), (change_threshold, "source"), (remove_modules, "evaluation")]
)
def test_dask_worker_with_different_flowkit_is_rejected(client, tmp_path, modify, expected):
    ground_truth = synthetic.write_array(tmp_path / "ground_truth.flo", synthetic.create_flow(1))
    prediction = synthetic.write_array(tmp_path / "prediction.flo", synthetic.create_flow(2))
    site = tmp_path / "site"
    modify(shutil.copytree(Path(fk.__file__).parent, site / "flowkit", ignore=shutil.ignore_patterns("*.nb?")))
    with start_worker(client, site):
        client.wait_for_workers(1, timeout=90)
        with pytest.raises(fk.InputError, match=expected) as error:
            fk.evaluate("custom", ground_truth, prediction, executor=client)
    assert fk.__version__ in str(error.value)
