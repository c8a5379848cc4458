from pathlib import Path

import pytest
from support.videos import write_sintel_video


@pytest.fixture
def pair_ids(tmp_path, monkeypatch):
    """The ids of a synthetic Sintel in the directory data of a new working directory."""
    monkeypatch.chdir(tmp_path)
    return write_sintel_video(Path("data"))
