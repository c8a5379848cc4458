"""The fingerprint of a run's input files."""

import os
import shutil

import numpy as np
import pytest
from support import synthetic
from support.report_inputs import write_mhof_project
from support.synthetic import SIZE, create_random_flow


def get_fingerprint(cli, *arguments, data="data", pred="a"):
    return cli("score", "mhof", "--data", data, "--pred", pred, "--json", *arguments).json["fingerprint"]


@pytest.mark.slow
def test_fingerprint_depends_only_on_contents(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(write_mhof_project(tmp_path / "project"))
    original = get_fingerprint(cli)
    assert original.startswith("content:")
    assert (
        get_fingerprint(cli, data=shutil.copytree("data", "../copy"), pred=shutil.copytree("a", "../renamed"))
        == original
    )
    assert get_fingerprint(cli, "--hash") == original
    changes = {
        "a/1/00000.flo": create_random_flow(5),
        "data/test/2/flow/00000.flo": create_random_flow(6),
        "data/test/0/composition/00001.png": synthetic.create_shifted_frames(0, 0, 7)[0],
        "data/test/0/segm_EXR/00000.exr": np.full(SIZE, 2),
    }
    fingerprints = [original]
    for path, content in changes.items():
        stat = os.stat(path)
        os.utime(synthetic.write_array(path, content), ns=(stat.st_atime_ns, stat.st_mtime_ns))
        fingerprints.append(get_fingerprint(cli))
    assert len(set(fingerprints)) == len(fingerprints)
