"""Properties that all sample writers share."""

from functools import partial

import pytest
from support.warping import read_files

from flowkit.samples.humans import write_mhof, write_shof
from flowkit.samples.particles import write_piv
from flowkit.samples.scenes import write_kitti, write_sintel


@pytest.mark.parametrize(
    "write",
    [
        partial(write_sintel, scenes=1, frames=2, size=(48, 96)),
        partial(write_kitti, pairs=1, size=(48, 160)),
        partial(write_shof, sequences=1, frames=2),
        partial(write_mhof, sequences=1, frames=2),
        partial(write_piv, size=(32, 32), speeds=[1]),
    ],
    ids=lambda write: write.func.__name__,
)
def test_samples_are_marked_synthetic_and_deterministic(tmp_path, write):
    for name, seed in [("first", 1), ("same_seed", 1), ("other_seed", 2)]:
        write(tmp_path / name, seed=seed)
    assert read_files(tmp_path / "first") == read_files(tmp_path / "same_seed") != read_files(tmp_path / "other_seed")
    assert (tmp_path / "first/SYNTHETIC.txt").read_text().startswith("Synthetic")
