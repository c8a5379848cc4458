"""Batches keep pairs that share a file together."""

import pytest

import flowkit as fk
from flowkit.datasets.ground_truth import PairReader
from flowkit.evaluation import batches, run


@pytest.mark.slow
def test_each_file_is_decoded_once(get_sample, monkeypatch):
    read_paths = []
    read_field = PairReader._read_field
    examples = {name: get_sample(name) for name in ("sintel", "kitti2015", "mhof")}
    monkeypatch.setattr(
        PairReader,
        "_read_field",
        lambda self, field_name, path: read_paths.append(path) or read_field(self, field_name, path),
    )
    monkeypatch.setattr(run, "compute_frame_statistics", lambda *arguments: {})
    monkeypatch.setattr(batches, "_BATCHES_PER_WORKER", 1)  # a batch also reads the adjacent ground truths
    for name, example in examples.items():
        fk.evaluate(name, *example, workers=1)
    assert len(read_paths) == len(set(read_paths)) > 0
    assert not any("/training/clean/" in path or "/invalid/" in path for path in read_paths)
