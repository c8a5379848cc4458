"""User files in the sample cache."""

import pytest
from support.files import write_file

import flowkit as fk


@pytest.mark.parametrize("name", ["made-by.txt", "data/training/flow_occ/000000_10.png"])
def test_sample_does_not_replace_user_file_in_cache(name, tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWKIT_CACHE", str(tmp_path))
    path = write_file(tmp_path / "samples/kitti2015" / name, "user data")
    with pytest.raises(fk.InputError, match=name):
        fk.samples.example("kitti2015")
    assert path.read_text() == "user data"
