"""Runs that the tests of this directory share. Tests must not modify their files or Datasets."""

import functools

import numpy as np
import pytest
from support import synthetic
from support.result_sets import (
    SintelRun,
    evaluate_seed_runs,
    write_seed_runs,
)
from support.synthetic import create_flow

import flowkit as fk


@pytest.fixture(scope="session")
def two_methods(tmp_path_factory):
    """Return a dataset of six sequences with very different errors, and predictions: b is worse than a on five."""
    root = tmp_path_factory.mktemp("two_methods")
    ids = [f"s{index}_{frame}" for index in range(6) for frame in (1, 2)]
    errors = np.repeat([1, 9, 3, 20, 5, 12], 2)
    data = synthetic.write_custom(
        root / "data", dict.fromkeys(ids, create_flow(0)), sequence=[name[:2] for name in ids]
    )
    offsets = {"a": 0, "b": np.repeat([0.5, 0.625, 0.375, 0.5, 0.75, -0.125], 2)}
    return data, {
        name: synthetic.write_predictions(root / name, dict(zip(ids, map(create_flow, errors + offset), strict=True)))
        for name, offset in offsets.items()
    }


@pytest.fixture(scope="session")
def evaluate_sample(get_sample):
    """Return a cached function from a benchmark's name to the results of its small synthetic sample."""
    return functools.cache(lambda benchmark: fk.evaluate(benchmark, *get_sample(benchmark), hash=True))


@pytest.fixture(scope="session")
def sintel_run(tmp_path_factory):
    return SintelRun(tmp_path_factory.mktemp("sintel_run"))


@pytest.fixture(scope="session")
def seed_root(tmp_path_factory):
    return write_seed_runs(tmp_path_factory.mktemp("seeds"))


@pytest.fixture(scope="session")
def seed_results(seed_root):
    return evaluate_seed_runs(seed_root)
