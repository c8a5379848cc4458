"""The weighted area under the inlier curve (WAUC)."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.oracles import compute_wauc_terms
from support.synthetic import SIZE, create_flow

import flowkit as fk


def compute_norm(vectors):
    return np.linalg.norm(np.asarray(vectors, float), axis=-1)


@given(seed=st.integers(0, 999), scale=st.sampled_from([0, 0.02, 0.5, 3, 100]))
def test_wauc_equals_sum_over_thresholds(seed, scale):
    errors = np.random.default_rng(seed).normal(0, 1, (*SIZE, 2)).astype(np.float32) * scale
    assert fk.metrics.score("wauc", errors, create_flow(0)) == pytest.approx(
        compute_wauc_terms(compute_norm(errors)).mean(), abs=1e-3
    )


@pytest.mark.parametrize("benchmark", ["sintel", "kitti2015", "kitti2012", "shof", "piv"])
@pytest.mark.slow
def test_every_benchmark_has_wauc(benchmark):
    data, predictions = fk.samples.example(benchmark)
    scores = fk.scores(fk.evaluate(benchmark, data, predictions["dis"])).wauc.sel(region="all")
    assert ((scores > 50) & (scores < 100)).all()
