"""Removal of expired checkpoints from the cache."""

import os
import shutil
import time
from pathlib import Path

import pytest
from support.files import write_file

import flowkit as fk

pytestmark = pytest.mark.usefixtures("zero_flow_workspace")


def create_user_file(path):
    return write_file(Path(path), "user data")


def test_only_expired_checkpoints_are_removed(monkeypatch):
    Path("out/c.flo").write_bytes(b"corrupt")
    with monkeypatch.context() as patch, pytest.raises(fk.InputError, match=r"c\.flo"):
        monotonic = time.monotonic
        patch.setattr(time, "monotonic", lambda: monotonic() * 1e6)  # so that every batch is checkpointed
        fk.evaluate("custom", "data", "out", workers=2)
    (directory,) = Path("cache/checkpoints").iterdir()
    checkpoints = set(directory.iterdir())
    backup = shutil.copytree(directory, directory.with_name("0" * 32))
    user_file = create_user_file(directory / "weights.npz")

    fk.evaluate("custom", "data", "out", only={"id": "a"})
    assert set(directory.iterdir()) == {*checkpoints, user_file}
    for path in (directory, backup):
        os.utime(path, (time.time() - 15 * 86400,) * 2)
    fk.evaluate("custom", "data", "out", only={"id": "a"})
    assert list(directory.iterdir()) == [user_file]
    assert len(list(backup.iterdir())) == len(checkpoints) > 0
