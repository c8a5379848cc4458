"""Small versions of `fk.samples.example`, for tests that need each benchmark's layout but no realistic scores."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import flowkit as fk
from support import synthetic

SIZE = (48, 112)


class Sample(NamedTuple):
    data: Path
    predictions: dict[str, Path]


def _write_mhof(root):
    """Write five pairs with random labels. `fk.samples.write_mhof` has a fixed frame size."""
    rng = np.random.default_rng(0)
    ground_truths = [synthetic.create_random_flow(seed, 1, SIZE) + np.float32([2, 1]) for seed in range(5)]
    labels = rng.integers(0, 53, (5, *SIZE)) * (rng.random((5, *SIZE)) < 0.8)
    frames = [synthetic.create_shifted_frames(2, 1, seed, SIZE) for seed in range(5)]
    synthetic.write_mhof(root, ground_truths, labels, frames)


_WRITERS = {
    "sintel": functools.partial(fk.samples.write_sintel, scenes=3, frames=3, size=SIZE),
    "kitti2015": functools.partial(fk.samples.write_kitti, pairs=10, size=SIZE),
    "kitti2012": functools.partial(fk.samples.write_kitti, year=2012, pairs=5, size=SIZE, seed=1),
    "spring": functools.partial(fk.samples.write_spring, scenes=3, size=SIZE),
    "shof": functools.partial(fk.samples.write_shof, sequences=2, frames=3),
    "mhof": _write_mhof,
    "piv": functools.partial(
        fk.samples.write_piv, flow_types=("mixing", "channel"), densities=(0.01, 0.03), speeds=(1, 4), size=(96, 96)
    ),
}


def _write_sample(benchmark, directory):
    data = directory / "data"
    _WRITERS[benchmark](data)
    predictions = {"zero": fk.predict(fk.estimators.zero, benchmark, data, directory / "zero")}
    if benchmark in ("sintel", "kitti2015", "kitti2012"):
        model = fk.estimators.with_uncertainty(fk.estimators.dis)
        predictions["dis"] = fk.predict(model, benchmark, data, directory / "dis", uncertainty_kind="variance")
    else:
        predictions["dis"] = fk.predict(fk.estimators.dis, benchmark, data, directory / "dis")
    if benchmark == "piv":
        model = fk.estimators.cross_correlate
        predictions["correlation"] = fk.predict(model, benchmark, data, directory / "correlation")
    return Sample(data, predictions)


@pytest.fixture(scope="session")
def get_sample(tmp_path_factory):
    """Return a function that maps a benchmark to its `Sample`, and writes that on first use."""
    return functools.cache(lambda benchmark: _write_sample(benchmark, tmp_path_factory.mktemp(benchmark)))
