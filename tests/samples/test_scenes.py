"""The layouts of the synthetic Sintel and KITTI samples, and the consistency of their flow with their frames."""

import itertools

import numpy as np
import pytest
from support.warping import assert_flow_matches_frames, compute_residual, read_files

from flowkit.errors import InputError
from flowkit.io.flow import load_flow
from flowkit.io.images import read_image, read_mask
from flowkit.samples.scenes import write_kitti, write_sintel


@pytest.fixture(scope="module")
def sintel(tmp_path_factory):
    root = tmp_path_factory.mktemp("sintel")
    write_sintel(root, scenes=2)
    return root / "training"


@pytest.mark.slow
def test_sintel_layout(sintel):
    expected = set()
    for scene, frame in itertools.product((1, 2), (1, 2, 3, 4)):
        name = f"synthetic_{scene}/frame_{frame:04d}"
        expected |= {f"clean/{name}.png", f"final/{name}.png"}
        if frame < 4:
            expected |= {f"flow/{name}.flo", f"occlusions/{name}.png", f"invalid/{name}.png"}
    assert set(read_files(sintel)) == expected


@pytest.mark.parametrize("scene", ["synthetic_1", "synthetic_2"])
@pytest.mark.slow
def test_sintel_flow_warps_visible_pixels(sintel, scene):
    images = [read_image(sintel / f"clean/{scene}/frame_000{frame}.png") for frame in (2, 3)]
    flow = load_flow(sintel / f"flow/{scene}/frame_0002.flo")
    occluded = read_mask(sintel / f"occlusions/{scene}/frame_0002.png")
    assert_flow_matches_frames(*images, flow, ~occluded, noise=1)
    has_large_residual = compute_residual(*images, flow) > 8
    assert has_large_residual[occluded].mean() > 0.9
    assert has_large_residual[~occluded].mean() < 0.02


def test_sintel_covers_speed_bins_and_varies_between_frames(sintel):
    flows = np.stack([load_flow(file) for file in sorted(sintel.glob("flow/synthetic_2/*"))])
    speeds = np.linalg.norm(flows, axis=-1)
    assert np.histogram(speeds, [0, 10, 40, np.inf])[0].min() > 500
    assert np.median(np.linalg.norm(np.diff(flows, axis=0), axis=-1)) > np.median(speeds)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("year", "frame_directory", "extra_directories"), [(2015, "image_2", ["obj_map"]), (2012, "colored_0", [])]
)
def test_kitti_has_sparse_exact_flow_and_varying_sizes(tmp_path, year, frame_directory, extra_directories):
    write_kitti(tmp_path, year=year, pairs=2)
    training = tmp_path / "training"
    assert {directory.name for directory in training.iterdir()} == {
        frame_directory,
        "flow_occ",
        "flow_noc",
        *extra_directories,
    }
    images = [read_image(training / f"{frame_directory}/000001_{frame}.png") for frame in (10, 11)]
    occ = load_flow(training / "flow_occ/000001_10.png")
    noc = load_flow(training / "flow_noc/000001_10.png")
    valid = np.isfinite(occ[..., 0])
    visible = np.isfinite(noc[..., 0])
    assert read_image(training / f"{frame_directory}/000000_10.png").shape != images[0].shape
    assert 0.1 < valid.mean() < 0.5 and not valid[:40].any()
    np.testing.assert_array_equal(noc[visible], occ[visible])
    assert_flow_matches_frames(*images, occ, visible, noise=2)
    assert (compute_residual(*images, occ)[valid & ~visible] > 8).mean() > 0.9
    if year == 2015:
        assert_flow_matches_frames(*images, occ, visible & read_mask(training / "obj_map/000001_10.png"), noise=2)


@pytest.mark.slow
def test_kitti_accepts_full_size_and_rejects_unknown_year(tmp_path):
    write_kitti(tmp_path, pairs=1, size=(375, 1242))
    assert load_flow(tmp_path / "training/flow_occ/000000_10.png").shape == (375, 1242, 2)
    with pytest.raises(InputError, match=r"year.*2013"):
        write_kitti(tmp_path, year=2013)
