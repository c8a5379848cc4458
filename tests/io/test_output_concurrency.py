"""Concurrent and failing writers to one output directory."""

import errno
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import flowkit as fk
from flowkit.io.output import Output


def test_concurrent_writers_are_serialized(tmp_path):
    (tmp_path / "notes.txt").write_text("user content")
    is_staging = threading.Event()

    def stage_files():
        return Output(tmp_path, "a command", [], supersedes=lambda name, written: True).stage_files()

    def write_files(name, delay_seconds):
        with stage_files() as staging_directory:
            (staging_directory / "shared.txt").write_text(name)
            is_staging.set()
            time.sleep(delay_seconds)  # without the lock, the second writer would finish during this delay
            (staging_directory / f"{name}.txt").write_text(name)

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(write_files, "first", 0.2)
        assert is_staging.wait(timeout=90)
        pool.submit(write_files, "second", 0).result()
        first.result()
    contents = {path.name: path.read_text() for path in tmp_path.glob("*.txt")}
    assert contents == {"notes.txt": "user content", "shared.txt": "second", "second.txt": "second"}

    with pytest.raises(fk.InputError, match="No space"), stage_files() as staging_directory:
        (staging_directory / "shared.txt").write_text("third")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert (tmp_path / "shared.txt").read_text() == "second"
