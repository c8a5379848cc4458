"""Commands that are interrupted, killed or out of disk space lose no output."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from support import synthetic
from support.processes import PythonProcess, run_python, wait_until, write_score_inputs

import flowkit as fk

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="uses Linux signals and limits")]

# Scores 20 of the pairs, with a checkpoint after each batch, and then blocks until a signal arrives.
BLOCKING_MAIN = """
import itertools, time
from flowkit.cli import main
from flowkit.evaluation import batches, checkpoint

checkpoint.SAVE_INTERVAL_SECONDS = 0
evaluate_pair = batches.evaluate_pair
call_counter = itertools.count()

def evaluate_or_block(*args):
    if next(call_counter) >= 20:
        time.sleep(600)
    return evaluate_pair(*args)

batches.evaluate_pair = evaluate_or_block
main()
"""

SIZE_LIMITED_MAIN = """
import resource
from flowkit.cli import main

resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
main()
"""


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    """Isolate the cache, and return the arguments that select 40 pairs."""
    monkeypatch.setenv("FLOWKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return write_score_inputs(tmp_path, 40)


def list_checkpoints():
    return list(Path("cache").rglob("*.npz"))


def interrupt_run(arguments, signal_number):
    """Start a run, send it `signal_number` once it has 20 checkpoints of one pair each, and return its result."""
    options = ["--json", "--workers", "2", "--save", "results.nc", "--force"]
    with PythonProcess(BLOCKING_MAIN, "score", *arguments, *options) as process:
        wait_until(lambda: len(list_checkpoints()) >= 20 or not process.is_alive())
        assert process.is_alive(), process.wait().err
        os.kill(process.pid, signal_number)
        return process.wait()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_exits_without_traceback(arguments, signal_number):
    Path("results.nc").write_text("existing")
    result = interrupt_run(arguments, signal_number)
    assert (result.status, result.out) == (130, "")
    assert "Traceback" not in result.err
    assert Path("results.nc").read_text() == "existing"


def test_killed_run_resumes_and_ignores_stale_checkpoints(arguments, cli):
    command = ["score", *arguments, "--json"]
    expected = cli(*command, "--workers", 1).out
    assert cli(*command, "--workers", 2).out == expected
    assert interrupt_run(arguments, signal.SIGKILL).status == -signal.SIGKILL
    shutil.copytree("cache", "cache-backup")
    assert "checkpoint" not in cli(*command, "--eps", 0.1).err
    resumed = cli(*command)
    assert "20 of 40" in resumed.err
    assert resumed.out == expected
    assert not list_checkpoints()

    shutil.copytree("cache-backup", "cache", dirs_exist_ok=True)
    (list_checkpoints()[0].parent / "corrupt.flowkit.npz").write_bytes(b"PK")
    old_stat = os.stat("pred/p0.flo")
    synthetic.write_array("pred/p0.flo", synthetic.create_flow(50))
    os.utime("pred/p0.flo", ns=(old_stat.st_atime_ns, old_stat.st_mtime_ns))
    changed = cli(*command)
    assert "19 of 40" in changed.err
    assert changed.out == cli(*command).out != expected


@pytest.mark.parametrize(
    ("command", "output_options"), [("score", ["--save", "out/results.nc"]), ("report", ["--out", "out"])]
)
def test_full_disk_keeps_existing_output(arguments, command, output_options):
    fk.evaluate("piv", "data", "pred", uncertainty="uncertainty")  # fills the kernel cache
    Path("out").mkdir()
    Path("out/results.nc").write_text("existing")
    result = run_python(SIZE_LIMITED_MAIN, command, *arguments, *output_options, "--force")
    assert result.status == 2, result.err
    assert re.search(r"\bout\b.*(written|write)|(written|write).*\bout\b", result.err)
    assert "Traceback" not in result.err
    assert [path.name for path in Path("out").glob(".*")] == [".flowkit-lock"]
    assert {path.name: path.read_text() for path in Path("out").glob("[!.]*")} == {"results.nc": "existing"}
