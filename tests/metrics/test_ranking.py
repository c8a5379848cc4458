"""AUSE, Spearman and AUROC: the scores of an uncertainty's ranking."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr
from support import oracles, synthetic

import flowkit as fk
from flowkit import metrics
from flowkit.metrics.ranking import rank

SEEDS = st.integers(0, 2**32 - 1)


@pytest.mark.parametrize("shape", [(3, 24, 40), (3, 1, 24, 40), (3, 24, 40, 1)])
def test_batch_ause_and_spearman_are_averaged_per_image(shape):
    rng = np.random.default_rng(0)
    errors = (rng.random((3, 960)) * [[1], [10], [np.nan]]).astype("f4")
    uncertainties = np.nan_to_num(errors) + rng.normal(0, 1, errors.shape)
    for name in ("ause", "spearman"):
        expected = np.mean([getattr(oracles, name)(errors[pair], uncertainties[pair]) for pair in range(2)])
        assert getattr(metrics, name)(errors.reshape(shape), uncertainties.reshape(shape)) == pytest.approx(expected)
    curve = np.mean(
        [oracles.compute_sparsification_curve(errors[pair].astype(float), uncertainties[pair]) for pair in range(2)],
        axis=0,
    )
    np.testing.assert_allclose(metrics.sparsification(errors.reshape(shape), uncertainties.reshape(shape))[1], curve)


def test_ause_of_real_batch_matches_table(real):
    dataset_arguments = ("sintel", real / "sintel")
    clean = {"pass": "clean"}
    prediction_directory = real / "predictions/sintel"
    flows = fk.open_predictions(
        *dataset_arguments, prediction_directory / "dis", uncertainty=prediction_directory / "dis-variance", only=clean
    )
    errors = metrics.per_pixel(flows, fk.open_dataset(*dataset_arguments, only=clean))
    assert metrics.ause(errors, flows.uncertainty) == pytest.approx(0.1175722, rel=1e-4)


@pytest.mark.parametrize(
    ("count", "reversed_ause", "constant_ause"), [(4, 0.784, 0.392), (100, 0.970297, 0.485149)], ids=["1…4", "1…100"]
)
def test_ause_matches_documented_values(count, reversed_ause, constant_ause):
    errors = np.arange(1, count + 1)
    actual = [metrics.ause(errors, uncertainty) for uncertainty in (errors, -errors, 0 * errors)]
    assert actual == pytest.approx([0, reversed_ause, constant_ause], abs=1e-6)


@pytest.mark.slow
@given(SEEDS, st.integers(3, 3000), st.sampled_from([3, 50, 10**6]), st.sampled_from([np.float32, np.float64, int]))
def test_ause_and_spearman_match_oracle_with_ties(seed, count, levels, dtype):
    rng = np.random.default_rng(seed)
    errors = rng.integers(levels, size=count).astype(np.float32) / 8
    uncertainty = (errors * 4 + rng.integers(-levels, levels, count)).astype(dtype)
    assert metrics.ause(errors, uncertainty) == pytest.approx(oracles.ause(errors, uncertainty), rel=1e-9, abs=1e-12)
    np.testing.assert_allclose(
        metrics.sparsification(errors, uncertainty)[1],
        oracles.compute_sparsification_curve(errors.astype(float), uncertainty),
    )
    if np.ptp(errors) and np.ptp(uncertainty):
        assert metrics.spearman(errors, uncertainty) == pytest.approx(oracles.spearman(errors, uncertainty), abs=1e-12)


def test_ause_depends_only_on_uncertainty_order():
    errors, uncertainty = np.random.default_rng(0).random((2, 500))
    variants = (np.log(uncertainty), 1 + 1e-12 * np.argsort(np.argsort(uncertainty)), 1e300 * uncertainty)
    assert [metrics.ause(errors, variant) for variant in variants] == [metrics.ause(errors, uncertainty)] * 3
    assert metrics.ause([1, 2, 3], np.float32([0.0, -0.0, 0.0])) == metrics.ause([1, 2, 3], [7, 7, 7])


def test_spearman_is_nan_for_constant_and_accepts_negative_values():
    assert np.isnan(metrics.spearman([1, 2, 3], [5, 5, 5]))
    assert metrics.spearman([-3, -2, 5], [1, 2, 3]) == 1


def test_nan_uncertainty_is_rejected():
    with pytest.raises(fk.InputError, match=r"NaN.* 1\b"):
        metrics.ause([1, 2, 3], [1, np.nan, 2])


def test_tied_uncertainties_match_u2flow(real):
    flow = fk.read_flow(real / "predictions/kitti2012/lk/000045_10.png")["flow"]
    errors = metrics.per_pixel(flow, fk.read_flow(real / "kitti2012/training/flow_noc/000045_10.png"))
    actual = [score(errors, oracles.compute_magnitude(flow)) for score in (metrics.ause, metrics.spearman)]
    assert actual == pytest.approx([0.643319, -0.132388], abs=2e-6)


@pytest.mark.parametrize("lowest_bit", range(0, 29, 2))
def test_rank_uses_every_bit_of_float32(lowest_bit):
    # The values differ only in three adjacent bits. The uncertainties also differ in sign.
    rng = np.random.default_rng(lowest_bit)
    bits = (rng.integers(0, 7, (2, 500), np.uint32) << lowest_bit) | np.uint32(1 << 23)
    error, uncertainty = bits.view(np.float32)
    uncertainty *= rng.choice(np.float32([1, 1, -1]), 500)
    assert rank(error, uncertainty).spearman == pytest.approx(spearmanr(error, uncertainty).statistic, abs=1e-12)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(-3, 3)), min_size=1, max_size=30))
def test_auroc_counts_ties_as_half(pixels):
    is_outlier, uncertainty = np.array(pixels).T
    flow = synthetic.create_flow(9.0 * is_outlier, 0, (1, len(pixels)))
    wins = [
        np.sign(outlier - inlier) / 2 + 0.5
        for outlier in uncertainty[is_outlier == 1]
        for inlier in uncertainty[is_outlier == 0]
    ]
    assert fk.metrics.auroc(flow, 0 * flow, uncertainty) == pytest.approx(
        np.mean(wins) if wins else np.nan, nan_ok=True
    )
