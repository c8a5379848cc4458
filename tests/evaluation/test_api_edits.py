"""`evaluate` applies edits of a Dataset, and marks its results as edited."""

import pickle
from copy import deepcopy

import numpy as np
import pytest
import xarray as xr
from support import synthetic

import flowkit as fk


@pytest.fixture
def dataset_root(tmp_path):
    ground_truths = {f"p{index:02d}": synthetic.create_random_flow(index) for index in range(20)}
    synthetic.write_predictions(
        tmp_path / "flows",
        {pair: ground_truth + synthetic.create_random_flow(99, 1) for pair, ground_truth in ground_truths.items()},
    )
    return synthetic.write_custom(tmp_path / "data", ground_truths)


def replace_interior_pixel(pairs):
    """Edit the flow by lazy vectorized indexing that leaves the first row and the first column unchanged."""
    columns = np.indices(synthetic.SIZE)[1]
    columns[3, 4] = 9
    indexers = {"y": xr.Variable("y", pairs.y.values), "x": xr.Variable(("y", "x"), columns)}
    return pairs.assign(flow=pairs.flow.variable.isel(indexers))


@pytest.mark.parametrize("edited_index", [None, 1, 19])
def test_dataset_with_one_edited_pair_is_marked(dataset_root, edited_index):
    pairs = fk.open_dataset("custom", dataset_root).load()
    if edited_index:
        pairs["flow"][edited_index, 3, 4] += 1
    results = fk.evaluate("custom", pairs, dataset_root.parent / "flows")
    assert results.attrs["edited"] == bool(edited_index)


def test_edited_kind_of_lazy_dataset_takes_effect(dataset_root):
    directory = dataset_root.parent
    errors = np.linalg.norm(synthetic.create_random_flow(99, 1), axis=-1)
    maps = synthetic.write_predictions(directory / "maps", {f"p{index:02d}": -errors for index in range(20)}, ".npy")
    predictions = fk.open_predictions("custom", dataset_root, directory / "flows", uncertainty=maps)
    assert fk.scores(fk.evaluate("custom", dataset_root, predictions)).spearman.item() < -0.99
    predictions["uncertainty"].attrs["kind"] = "confidence"
    assert fk.scores(fk.evaluate("custom", dataset_root, predictions)).spearman.item() > 0.99


@pytest.mark.parametrize(
    "edit",
    [
        replace_interior_pixel,
        lambda pairs: pairs.isel(pair=slice(None, None, -1)).assign_coords(pair=pairs.pair.values),
        lambda pairs: pairs.isel(x=slice(None, None, -1)).assign_coords(x=pairs.x),
        lambda pairs: -pairs.flow,
        lambda pairs: xr.where(pairs.x < 5, 0, pairs.flow),
    ],
    ids=["vectorized", "relabelled", "mirrored", "arithmetic", "where"],
)
def test_edit_of_lazy_dataset_is_scored_and_marked(dataset_root, edit):
    pairs = fk.open_dataset("custom", dataset_root)
    actual, expected, unedited = (
        fk.evaluate("custom", dataset, dataset_root.parent / "flows")
        for dataset in (edit(pairs), edit(pairs.compute()), pairs)
    )
    assert actual.attrs["edited"] and expected.attrs["edited"]
    assert actual.error.sum() == expected.error.sum() != unedited.error.sum()


@pytest.mark.parametrize("copy", [deepcopy, lambda dataset: pickle.loads(pickle.dumps(dataset))])
def test_copy_of_lazy_selection_is_read_from_files(dataset_root, copy):
    directory = dataset_root.parent / "flows"
    pairs = fk.open_dataset("custom", dataset_root).isel(pair=[7, 2])
    predictions = fk.open_predictions("custom", dataset_root, directory).isel(pair=slice(None, None, -1))
    results = fk.evaluate("custom", copy(pairs), copy(predictions), hash=True)
    assert results.pair.values.tolist() == ["p07", "p02"]


def test_dataset_opened_with_fewer_pairs_reports_missing_predictions(dataset_root):
    predictions = fk.open_predictions("custom", dataset_root, dataset_root.parent / "flows", only={"id": "p03"})
    with pytest.raises(fk.InputError, match="19 of 20"):
        fk.evaluate("custom", dataset_root, predictions)
