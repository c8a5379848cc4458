"""A complete Spring submission."""

import itertools

import h5py
import numpy as np
import pytest
from support import synthetic
from support.spring import format_pair_id


@pytest.mark.slow
def test_spring_submission_has_3960_files(tmp_path, cli):
    counts = {3: 131, 19: 111, 28: 39, 29: 135, 31: 73, 34: 47, 35: 120, 40: 111, 42: 116, 46: 117}
    frame = synthetic.write_array(tmp_path / "frame.png", np.zeros((4, 6, 3)))
    flow = synthetic.write_array(tmp_path / "flow.flo", synthetic.create_random_flow(0, size=(4, 6)))
    names = []
    for (scene, count), camera in itertools.product(counts.items(), ("left", "right")):
        links = {f"data/test/{scene:04d}/frame_{camera}/frame_{camera}_{n + 1:04d}.png": frame for n in range(count)}
        for direction, n in itertools.product(("FW", "BW"), range(1, count)):
            names.append(format_pair_id(f"{scene:04d}", direction, camera, n + (direction == "BW")))
            links[f"ours/{names[-1]}.flo"] = flow
        for name, source in links.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).hardlink_to(source)

    command = ["submit", "spring", "--data", tmp_path / "data", "--pred", tmp_path / "ours", "--out", tmp_path / "out"]
    assert cli(*command).status == 0
    assert sorted((tmp_path / "out").rglob("*.*")) == sorted(tmp_path / f"out/{name}.flo5" for name in names)
    with h5py.File(tmp_path / f"out/{names[-1]}.flo5") as file:
        assert len(names) == 3960 and (file["flow"][()] == synthetic.create_random_flow(0, size=(4, 6))).all()
    (tmp_path / "data/test/0046/frame_right/frame_right_0117.png").unlink()
    assert "0046/flow_BW_right/flow_BW_right_0117" in cli(*command).err
