"""Publishing output files under signals, I/O errors and locks."""

import errno
import os
import signal
import sys
from pathlib import Path

import pytest
from support.files import write_file
from support.processes import run_python

import flowkit as fk

pytestmark = [
    pytest.mark.usefixtures("zero_flow_workspace"),
    pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and locks"),
]
PREDICT_ARGUMENTS = ["predict", "custom", "--data", "data", "--out", "out", "--method"]


SIGNAL_AT_FIRST_RENAME = """
import os, sys
from flowkit.cli import main

signal_number = int(sys.argv.pop(1))
replace = os.replace

def replace_and_signal(source, target):
    replace(source, target)
    if str(target).endswith(".flo") and os.path.dirname(target) == "out":
        os.kill(os.getpid(), signal_number)

os.replace = replace_and_signal
main()
"""


def predict_with_signal(signal_number):
    return run_python(SIGNAL_AT_FIRST_RENAME, int(signal_number), *PREDICT_ARGUMENTS, "farneback")


def count_replaced_files():
    return sum(bool(fk.read_flow(path).flow.any()) for path in Path("out").glob("*.flo"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_signal_is_deferred_until_renames_end(cli, signal_number):
    process = predict_with_signal(signal_number)
    assert (process.status, count_replaced_files()) == (130, 3)
    assert "untouched" not in process.err
    assert fk.evaluate("custom", "data", "out").sizes["pair"] == 3
    assert cli(*PREDICT_ARGUMENTS, "zero").status == 0


@pytest.mark.slow
def test_mixture_after_sigkill_is_rejected_until_rerun(cli):
    assert predict_with_signal(signal.SIGKILL).status == -signal.SIGKILL
    assert count_replaced_files() == 1
    for read in (fk.evaluate, fk.open_predictions):
        with pytest.raises(fk.InputError, match=r"out/[abc]\.flo.*predict"):
            read("custom", "data", "out")

    assert cli(*PREDICT_ARGUMENTS, "farneback", "--only", "id=a").status == 0
    with pytest.raises(fk.InputError, match=r"out/b\.flo"):
        fk.evaluate("custom", "data", "out")

    assert cli(*PREDICT_ARGUMENTS, "farneback").status == 0
    assert count_replaced_files() == 3
    assert fk.evaluate("custom", "data", "out").sizes["pair"] == 3
    assert not list(Path("out").glob(".flowkit-draft*"))


def test_partly_replaced_sample_is_rejected_until_rerun(monkeypatch):
    options = {"pairs": 2, "size": (40, 60)}
    fk.samples.write_kitti("kitti", **options)
    fk.predict(fk.estimators.zero, "kitti2015", "kitti", "zero")
    replace = os.replace

    def fail_on_ground_truth(source, target):
        if Path(target).parent == Path("kitti/training/flow_occ"):
            raise OSError(errno.EIO, "Input/output error")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(fk.InputError, match="Input/output error"):
        patch.setattr(os, "replace", fail_on_ground_truth)
        fk.samples.write_kitti("kitti", seed=5, **options)
    with pytest.raises(fk.InputError, match=r"kitti/SYNTHETIC\.txt"):
        fk.evaluate("kitti2015", "kitti", "zero")
    fk.samples.write_kitti("kitti", seed=5, **options)
    assert fk.evaluate("kitti2015", "kitti", "zero").sizes["pair"] == 2


def test_lock_file_is_never_replaced(cli):
    with open("out/.flowkit-lock") as lock_file:
        assert cli(*PREDICT_ARGUMENTS, "zero").status == 0
        assert os.path.samestat(os.fstat(lock_file.fileno()), os.stat("out/.flowkit-lock"))


def test_missing_lock_support_is_reported(cli, monkeypatch):
    def fail_to_lock(*arguments):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr("fcntl.flock", fail_to_lock)
    result = cli(*PREDICT_ARGUMENTS, "farneback")
    assert (result.status, count_replaced_files()) == (2, 0)
    assert "out/.flowkit-lock" in result.err and os.strerror(errno.ENOLCK) in result.err
    assert "space" not in result.err


@pytest.mark.parametrize("directory", [".flowkit-draft", ".flowkit-draft-0123abcd"])
def test_user_directory_named_like_staging_is_kept(cli, directory):
    path = write_file(Path("out", directory, "notes.txt"), "user data")
    assert cli(*PREDICT_ARGUMENTS, "zero", "--force").status == 0
    assert path.read_text() == "user data"
