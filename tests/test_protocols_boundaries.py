"""The motion boundary regions that `boundaries=True` adds."""

import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt
from support import synthetic
from support.files import write_kitti_tree
from support.synthetic import SIZE, create_flow, create_random_flow

import flowkit as fk


def compute_norm(vectors):
    return np.linalg.norm(np.asarray(vectors, float), axis=-1)


@pytest.mark.slow
def test_motion_boundary_region_matches_distance_transform(tmp_path, cli):
    ground_truth = create_flow(np.linspace(0, 20, SIZE[1]))
    ground_truth[8:14, 20:27] += 3
    on_boundary = np.zeros(SIZE, bool)
    on_boundary[7:15, 20:27] = on_boundary[8:14, 19:28] = True
    on_boundary[9:13, 21:26] = False
    near_boundary = distance_transform_edt(~on_boundary) <= 5
    files = (
        synthetic.write_array(tmp_path / "t.flo", ground_truth),
        synthetic.write_array(tmp_path / "p.flo", ground_truth + create_random_flow(0, 1)),
    )
    result = cli("score", *files, "--boundaries", "--json", "--save", tmp_path / "r.nc")
    for region, mask in (("motion-boundary", near_boundary), ("no-boundary", ~near_boundary)):
        row = result.get_score(region=region)
        assert row["pixels"] == mask.sum()
        assert row["value"] == pytest.approx(compute_norm(create_random_flow(0, 1))[mask].mean())
    assert any("boundar" in note and "flowkit" in note for note in result.json["notes"])

    scorer = fk.Scorer("custom", boundaries=True)
    scorer.update(ground_truth, ground_truth)
    assert scorer.results().pixels.sel(region="motion-boundary").item() == near_boundary.sum()


def test_boundaries_are_rejected_for_sparse_ground_truth(tmp_path):
    (ground_truth,) = write_kitti_tree(tmp_path / "data", sizes=[SIZE])
    synthetic.write_array(tmp_path / "pred/000000_10.flo", ground_truth)
    with pytest.raises(fk.InputError, match="dense"):
        fk.evaluate("kitti2015", tmp_path / "data", tmp_path / "pred", boundaries=True)
