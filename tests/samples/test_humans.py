"""The layouts of the synthetic SHOF and MHOF samples, and the consistency of their flow with their frames."""

import itertools

import cv2
import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from support.warping import assert_flow_matches_frames

from flowkit.datasets.ground_truth import GROUPS, PARTS
from flowkit.io.flow import load_flow
from flowkit.io.images import read_image, read_labels, read_mask
from flowkit.plots.human import get_rest_pose
from flowkit.samples.humans import write_mhof, write_shof


@pytest.fixture(scope="module")
def mhof(tmp_path_factory):
    root = tmp_path_factory.mktemp("mhof")
    write_mhof(root, sequences=1, frames=12)
    return root / "test/0"


@pytest.mark.slow
def test_shof_lists_rgba_frames_with_negated_flow_and_masks(tmp_path):
    write_shof(tmp_path, sequences=2, frames=3)
    lines = [line.split() for line in (tmp_path / "test.txt").read_text().splitlines()]
    assert len(lines) == 4 and lines[0][1] == lines[1][0]
    first, second, flow_file, mask_file = lines[0]
    assert cv2.imread(str(tmp_path / first), cv2.IMREAD_UNCHANGED).shape == (256, 256, 4)
    flow = load_flow(tmp_path / flow_file)
    body = read_mask(tmp_path / mask_file)
    assert_flow_matches_frames(read_image(tmp_path / first), read_image(tmp_path / second), -flow, body, noise=1.5)
    assert not flow[~body].any()


@pytest.mark.slow
def test_mhof_has_all_parts_exact_flow_and_fast_fingers(mhof):
    labels = read_labels(mhof / "segm_EXR/00000.exr", 52)
    flow = load_flow(mhof / "flow/00000.flo")
    images = [read_image(mhof / f"composition/0000{frame}.png") for frame in (0, 1)]
    assert labels.shape == (640, 640) and set(np.unique(labels)) == set(range(53))
    assert_flow_matches_frames(*images, flow, labels > 0, noise=1.5)
    speed = np.linalg.norm(flow, axis=-1)
    assert speed[np.isin(labels, GROUPS["fingers"])].mean() > 1.5 * speed[labels == PARTS["spine1"]].mean()


@pytest.mark.slow
def test_mhof_starts_new_clip_every_ten_frames(mhof):
    frames = np.stack([read_image(file) for file in sorted(mhof.glob("composition/*"))[8:]]).astype(np.float32)
    before, across, after = abs(np.diff(frames, axis=0)).mean(axis=(1, 2, 3))
    assert across > 4 * max(before, after)
    assert (mhof / "flow/00009.flo").exists()


def test_rest_pose_has_all_parts_and_disjoint_fingers():
    pose = get_rest_pose()
    assert set(pose) == set(PARTS)
    assert pose["head"][:, 1].max() < pose["leftToes"][:, 1].min()
    np.testing.assert_allclose(pose["rightHand"], pose["leftHand"] * (-1, 1))
    fingers = [name for name in pose if name[-1].isdigit() and name[0] == "l"]
    assert len(fingers) == 15
    for first, second in itertools.combinations(fingers, 2):
        if first[:-1] != second[:-1]:
            assert not Polygon(pose[first]).intersects_path(Polygon(pose[second]))
