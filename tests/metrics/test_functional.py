"""Metrics of arrays in memory, compared with the oracles and with reference values."""

import ml_dtypes
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from support import oracles
from support.synthetic import FakeTensor, create_flow, create_random_flow

import flowkit as fk
from flowkit import metrics

SEEDS = st.integers(0, 2**32 - 1)
SIZES = st.tuples(st.integers(3, 60), st.integers(3, 90))


class GpuArray:
    """A fake CuPy array, which converts to numpy only through `get`."""

    def __init__(self, array):
        self.get = lambda: array

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")


@pytest.mark.parametrize("metric", [*oracles.PER_PIXEL, "relative_epe", "random_u", "random_v"])
@given(SEEDS, SIZES, st.booleans(), st.booleans())
def test_score_matches_oracle_in_any_layout(metric, seed, size, is_prediction_planar, is_ground_truth_planar):
    ground_truth = create_random_flow(seed, 40, size)
    prediction = ground_truth + create_random_flow(seed + 1, 3, size)
    mask = np.random.default_rng(seed).random(size) < 0.8
    mask[0, 0] = True
    expected = oracles.score_pair(metric, prediction, ground_truth, mask)
    if is_prediction_planar:
        prediction = np.ascontiguousarray(prediction.transpose(2, 0, 1))
    if is_ground_truth_planar:
        ground_truth = np.ascontiguousarray(ground_truth.transpose(2, 0, 1))
    assert metrics.score(metric, prediction, ground_truth, mask) == pytest.approx(expected, rel=2e-6, abs=1e-9)


def test_fl_requires_both_strict_conditions():
    assert metrics.fl([[104, 0], [14, 0]], [[100, 0], [10, 0]]) == 50
    assert metrics.fl([[13, 0]], [[10, 0]]) == 0
    assert metrics.fl([[84, 0]], [[80, 0]]) == 0
    assert metrics.fl([[84.01, 0]], [[80, 0]]) == 100
    assert [metrics.score(f"out{k}", [[k, 0], [k + 0.01, 0]], [[0, 0], [0, 0]]) for k in range(1, 6)] == [50] * 5


def test_bias_and_random_error_are_separated():
    zero_flow = np.zeros((2, 2))
    for errors, bias, random in (((0.1, 0.1), 0.1, 0), ((0.1, -0.1), 0, 0.1)):
        prediction = np.column_stack([errors, (0, 0)])
        assert metrics.score("bias_u", prediction, zero_flow) == pytest.approx(bias, abs=1e-8)
        assert metrics.score("random_u", prediction, zero_flow) == pytest.approx(random, abs=1e-8)
    assert metrics.score("random_u", create_flow(0.1, size=(500, 500)), create_flow(0, size=(500, 500))) < 1e-7


def test_nepe_uses_eps_argument():
    assert metrics.nepe([[1, 0]], [[0, 0]], eps=0.5) == pytest.approx(200)


def test_singleton_axis_is_ignored_and_shape_mismatch_is_reported():
    prediction = create_random_flow(0)
    ground_truth = create_random_flow(1)
    expected = metrics.epe(prediction, ground_truth)
    assert (
        metrics.epe(prediction[None], ground_truth)
        == metrics.epe(prediction.transpose(2, 0, 1)[None], ground_truth)
        == expected
    )
    for mismatched in (np.stack([prediction] * 3), prediction[:1], prediction.transpose(1, 0, 2)):
        with pytest.raises(fk.InputError, match=rf"\({mismatched.shape[0]}, .*\(24, 40, 2\)"):
            metrics.epe(mismatched, ground_truth)
    with pytest.raises(fk.InputError, match="shape"):
        metrics.epe(prediction, ground_truth, np.ones(40))


def test_only_valid_ground_truth_is_scored():
    ground_truth = np.full((2, 2, 2), np.nan)
    ground_truth[0, 1] = (8, 0)
    ground_truth[1, 1] = (1.6666668e9, 0)
    assert metrics.epe(create_flow(8, size=(2, 2)), ground_truth) == 0
    assert np.isnan(metrics.epe(create_flow(8), create_flow(0), np.zeros((24, 40))))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize("metric", [metrics.epe, metrics.fl, metrics.nepe])
def test_nonfinite_prediction_is_rejected(metric, value):
    with pytest.raises(fk.InputError, match=r"\b1 (scored )?pixel"):
        metric([[value, 0], [1, 0]], [[0, 0], [0, 0]])


def test_half_precision_does_not_overflow():
    assert metrics.epe(np.float16([[48000, 64000]]), np.float16([[0, 0]])) == 80000


@pytest.mark.parametrize("encoding", [bool, np.uint8, np.float32, lambda mask: 255 * np.dstack([mask] * 3)])
def test_mask_dtypes_are_equivalent(encoding):
    mask = create_random_flow(2)[..., 0] > 0
    stored = mask.astype(encoding) if isinstance(encoding, type) else encoding(mask)
    assert metrics.epe(create_random_flow(0), create_random_flow(1), stored) == pytest.approx(
        oracles.score_pair("epe", create_random_flow(0), create_random_flow(1), mask)
    )


def test_tensors_and_labelled_arrays_are_accepted_and_not_modified():
    prediction = create_random_flow(0)
    ground_truth = create_random_flow(1)
    expected = metrics.epe(prediction, ground_truth)
    copies = (prediction.copy(), ground_truth.copy())
    prediction.flags.writeable = ground_truth.flags.writeable = False
    labelled = xr.DataArray(ground_truth, dims=("y", "x", "component")).transpose("x", "component", "y")
    assert metrics.epe(FakeTensor(prediction.transpose(2, 0, 1)[None], "bfloat16"), labelled) == expected
    errors = metrics.per_pixel(prediction, ground_truth)
    original = errors.copy()
    metrics.ause(errors, ground_truth[..., 0], ground_truth[..., 1] > 0)
    np.testing.assert_array_equal([prediction, ground_truth], copies)
    np.testing.assert_array_equal(errors, original)


def test_cupy_and_jax_bfloat16_arrays_are_converted():
    bfloat16_flow = create_random_flow(0).astype(ml_dtypes.bfloat16)
    expected = oracles.compute_endpoint_error(bfloat16_flow.astype(float), create_random_flow(1)).mean()
    assert metrics.epe(bfloat16_flow, GpuArray(create_random_flow(1))) == pytest.approx(expected)


def test_list_of_masked_arrays_keeps_masks():
    valid = np.array([create_random_flow(seed)[..., 0] > 0 for seed in (2, 3)])
    flows = np.array([create_random_flow(4), create_random_flow(5)])
    ground_truths = np.array([create_random_flow(6), create_random_flow(7)])
    masked = [
        np.ma.masked_array(ground_truth, np.dstack([~mask] * 2))
        for ground_truth, mask in zip(ground_truths, valid, strict=True)
    ]
    assert metrics.epe(list(flows), masked) == pytest.approx(
        oracles.compute_endpoint_error(flows, ground_truths)[valid].mean()
    )


def test_different_pair_labels_are_rejected():
    flows = xr.DataArray(
        np.stack([create_random_flow(0), create_random_flow(1)]), {"pair": ["a", "b"]}, ("pair", "y", "x", "component")
    )
    with pytest.raises(fk.InputError, match="'pair'"):
        metrics.epe(flows, flows.isel(pair=[1, 0]))


def test_per_pixel_errors_are_labelled_and_nan_where_not_scored(tmp_path):
    valid = create_random_flow(2)[..., 0] > 0
    fk.write_flow(tmp_path / "ground_truth.flo", create_random_flow(1), valid)
    errors = metrics.per_pixel(create_random_flow(0), fk.read_flow(tmp_path / "ground_truth.flo"), metric="fl")
    assert (errors.dims, errors.attrs["units"]) == (("y", "x"), "%")
    np.testing.assert_array_equal(
        errors, np.where(valid, oracles.PER_PIXEL["fl"](create_random_flow(0), create_random_flow(1)), np.nan)
    )


def test_values_match_kitti_devkit_and_u2flow(real):
    estimate = fk.read_flow(real / "pairs/devkit_estimate.png")
    ground_truth = fk.read_flow(real / "pairs/devkit_truth.png")
    errors = metrics.per_pixel(estimate, ground_truth)
    length = oracles.compute_magnitude(estimate["flow"])
    names = ("fl", "out1", "out2", "out3", "out4", "out5")
    assert int(ground_truth["valid"].sum()) == 111_326
    counts = [round(metrics.score(name, estimate, ground_truth) * 1113.26) for name in names]
    assert counts == [23_031, 54_793, 40_155, 31_845, 27_039, 23_790]
    assert metrics.epe(estimate, ground_truth) == pytest.approx(12.2007226, rel=1e-7)
    actual = [metrics.ause(errors, uncertainty) for uncertainty in (length, 0 * length, -errors)]
    assert actual == pytest.approx([0.346281, 0.904459, 3.093814], rel=1e-5)
    assert metrics.spearman(errors, length) == pytest.approx(0.644611, rel=1e-5)


def test_real_nepe_and_angular_error_match_reference(real):
    flows = [fk.read_flow(real / f"pairs/dns_{name}.flo") for name in ("liteflownet", "truth")]
    assert [metrics.epe(*flows), metrics.nepe(*flows)] == pytest.approx([0.1094576, 19.99244], rel=1e-6)
    rubber_whale = fk.read_flow(real / "middlebury/other-gt-flow/RubberWhale/flow10.flo")
    actual = [metrics.score(name, np.zeros(rubber_whale["flow"].shape), rubber_whale) for name in ("epe", "aae")]
    assert actual == pytest.approx([1.256039, 49.64133], rel=1e-6)
