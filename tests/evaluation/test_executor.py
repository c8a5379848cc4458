"""Threads give the same results in any number, and stop on a signal."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.processes import PythonProcess, wait_until, write_score_inputs

from flowkit.evaluation.executor import get_worker_count

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity and process groups")

# Each thread that scores a pair creates the file <id>.thread, and then takes 0.2 s.
INSTRUMENTED_MAIN = """
import threading, time
from flowkit.cli import main
from flowkit.evaluation import batches

evaluate_pair = batches.evaluate_pair

def record_thread_and_evaluate(*args):
    open(f"{threading.get_ident()}.thread", "w").close()
    time.sleep(0.2)
    return evaluate_pair(*args)

batches.evaluate_pair = record_thread_and_evaluate
main()
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Return the arguments that score 60 pairs."""
    monkeypatch.setenv("FLOWKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return ["score", *write_score_inputs(tmp_path, 60), "--json"]


def test_worker_count_respects_cpu_affinity():
    cpu_set = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpu_set)})
    try:
        assert (get_worker_count(), get_worker_count(3)) == (1, 3)
    finally:
        os.sched_setaffinity(0, cpu_set)


@pytest.mark.slow
def test_scores_and_failures_do_not_depend_on_worker_count(cli, command):
    assert cli(*command, "--workers", "1").out == cli(*command, "--workers", "3").out != ""
    for pair_id in ("p7", "p51"):
        Path(f"pred/{pair_id}.flo").write_bytes(b"PIEH")
    message = cli(*command, "--workers", "1").err
    assert "p7" in message and "p51" in message
    assert cli(*command, "--workers", "3").err == message


@pytest.mark.slow
@pytest.mark.parametrize(("sender", "signal_number"), [("killpg", signal.SIGINT), ("kill", signal.SIGTERM)])
def test_signal_stops_threads_without_traceback(command, sender, signal_number):
    with PythonProcess(INSTRUMENTED_MAIN, *command, "--workers", "2") as process:
        wait_until(lambda: len(list(Path().glob("*.thread"))) == 2)
        getattr(os, sender)(process.pid, signal_number)
        result = process.wait()
    assert (result.status, result.out) == (130, "")
    assert "Traceback" not in result.err


@pytest.mark.slow
def test_progress_bar_leaks_no_semaphore_on_immediate_exit():
    code = "import os; from flowkit.evaluation.executor import create_progress_bar; create_progress_bar(1); os._exit(0)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr == ""
