"""The lazy Datasets of `open_dataset` and `open_predictions`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.files import SIZE, write_file, write_flo, write_kitti_tree, write_npy, write_sintel_tree

import flowkit as fk
from flowkit.datasets import xarray_backend

SIZES = [(6, 8), (5, 9), (4, 7)]


def test_sintel_has_labels_and_sorted_ids(tmp_path):
    ground_truth = write_sintel_tree(tmp_path)
    dataset = fk.open_dataset("sintel", tmp_path)
    assert dataset.pair.values.tolist() == sorted(dataset.pair.values)
    pair = dataset.sel(pair="final/cave_2/frame_0002")
    assert (pair["pass"], pair.scene, pair.frame, pair.flow.units) == ("final", "cave_2", 2, "px")
    assert (pair.image2.shape, pair.image2.dtype) == ((*SIZE, 3), np.uint8)
    assert_array_equal(pair.flow, ground_truth["cave_2", 2])


def test_files_are_read_lazily_per_pair(tmp_path):
    ground_truth = write_sintel_tree(tmp_path)
    write_file(tmp_path / "training/flow/cave_2/frame_0001.flo", b"corrupt")
    flow = fk.open_dataset("sintel", tmp_path, only={"pass": "clean"}).flow
    assert_array_equal(flow.sel(pair="clean/cave_2/frame_0002"), ground_truth["cave_2", 2])
    with pytest.raises(fk.InputError, match=r"frame_0001\.flo"):
        flow.load()


def test_smaller_pairs_are_padded(tmp_path):
    ground_truth = write_kitti_tree(tmp_path, sizes=SIZES)
    dataset = fk.open_dataset("kitti2015", tmp_path)
    assert [*zip(dataset.height.values, dataset.width.values, strict=True)] == SIZES
    assert_array_equal(dataset.flow[2], np.pad(ground_truth[2], [(0, 2), (0, 2), (0, 0)], constant_values=np.nan))
    assert dataset.valid.sum(["y", "x"]).values.tolist() == [48, 45, 28]
    assert dataset.occluded.sum(["y", "x"]).values.tolist() == [6, 5, 4]


@pytest.mark.parametrize(
    "selection",
    [
        {"pair": [2, 0], "x": [5, 1, 1]},
        {"pair": -1, "y": 2},
        {"y": slice(None, None, -2), "component": 1},
        {"pair": []},
    ],
)
def test_lazy_selection_equals_loaded_selection(selection, tmp_path):
    write_kitti_tree(tmp_path, sizes=SIZES)
    selected = fk.open_dataset("kitti2015", tmp_path).isel(selection)
    assert selected.load().identical(fk.open_dataset("kitti2015", tmp_path).load().isel(selection))


def test_oversized_load_is_rejected_unless_chunked(tmp_path, monkeypatch):
    ground_truth = write_kitti_tree(tmp_path)
    flow = fk.open_dataset("kitti2015", tmp_path).flow
    monkeypatch.setattr(xarray_backend, "MAX_LOADED_BYTES", 500)
    with pytest.raises(fk.InputError, match="chunk"):
        flow.mean()
    pytest.importorskip("dask")
    assert float(flow.chunk(pair=1).sum()) == np.sum(ground_truth)


def test_lazy_datasets_are_picklable(tmp_path):
    ground_truth = write_kitti_tree(tmp_path / "data")
    for number, flow in enumerate(ground_truth[:2]):
        write_flo(tmp_path / f"pred/{number:06}_10.flo", np.pad(-flow, [(0, 2), (0, 0), (0, 0)]))
        write_npy(tmp_path / f"std/{number:06}_10.npy", flow[..., 0] ** 2)
    options = {"uncertainty": tmp_path / "std", "fit": "crop-top", "scale": -1, "allow_missing": True}
    datasets = (
        fk.open_dataset("kitti2015", tmp_path / "data"),
        fk.open_predictions("kitti2015", tmp_path / "data", tmp_path / "pred", **options),
    )
    dataset, predictions = pickle.loads(pickle.dumps(datasets))
    assert_array_equal(predictions.flow, dataset.flow[:2])
    assert_array_equal(predictions.uncertainty[1], ground_truth[1][..., 0] ** 2)
