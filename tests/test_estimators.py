"""The classical estimators, on synthetic samples with exact ground truth."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.stats import spearmanr

import flowkit as fk
from flowkit.errors import InputError
from flowkit.estimators import ESTIMATORS, cross_correlate, dis, farneback, with_uncertainty
from flowkit.io.flow import load_flow
from flowkit.io.images import read_image
from flowkit.samples.humans import write_shof
from flowkit.samples.particles import particle_sequence
from flowkit.samples.scenes import write_kitti, write_sintel

FRAME_SIZE = (96, 112)


@pytest.fixture(scope="module")
def sample_pairs(tmp_path_factory):
    """Return (image1, image2, ground truth) of one synthetic pair per benchmark."""
    root = tmp_path_factory.mktemp("samples")
    write_sintel(root, scenes=2, frames=2)
    write_kitti(root, pairs=1)
    write_shof(root, sequences=1, frames=2)

    def read_pair(frames, flow, sign=1):
        return *map(read_image, sorted(root.glob(frames))), sign * load_flow(root / flow)

    images, ground_truths = particle_sequence("isotropic", speed=4, density=0.0025)
    return {
        "sintel": read_pair("training/final/synthetic_2/*", "training/flow/synthetic_2/frame_0001.flo"),
        "kitti": read_pair("training/image_2/*", "training/flow_occ/000000_10.png"),
        "shof": read_pair("test/000/????.png", "test/000/0000.flo", sign=-1),
        "piv": (*images, ground_truths[0]),
    }


@pytest.mark.parametrize("sample", ["sintel", "kitti", "shof", "piv"])
@pytest.mark.parametrize("estimator", [farneback, dis])
def test_estimators_halve_zero_flow_error_on_moving_pixels(sample_pairs, estimator, sample):
    image1, image2, ground_truth = sample_pairs[sample]
    speed, error = np.linalg.norm([ground_truth, estimator(image1, image2) - ground_truth], axis=-1)
    assert error[speed > 0].mean() < 0.5 * speed[speed > 0].mean()


@pytest.mark.parametrize("estimator", [farneback, dis])
def test_variance_correlates_with_error(sample_pairs, estimator):
    image1, image2, ground_truth = sample_pairs["sintel"]
    flow, variance = with_uncertainty(estimator)(image1, image2)
    assert variance.dtype == np.float32 and np.isfinite(variance).all() and variance.min() >= 0
    assert spearmanr(variance, np.linalg.norm(flow - ground_truth, axis=-1), axis=None).statistic > 0.4


def test_variance_samples_backward_flow_at_target_position():
    forward, backward = np.zeros((2, 2, 6, 2), np.float32)
    forward[..., 0] = 2
    backward[..., 0] = -np.arange(6)
    _, variance = with_uncertainty(lambda frame, _: frame)(forward, backward)
    np.testing.assert_allclose(variance[0], [0, 1, 4, 9, 9, 9])


@pytest.mark.parametrize("size", [(8, 8), (20, 300), (300, 20), (97, 131)])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_grey_colour_and_float_frames_of_any_size_agree(name, size):
    grey, _ = particle_sequence("channel", density=0.05, size=size)
    colour = np.repeat(grey[..., None], 3, axis=-1)
    flow = ESTIMATORS[name](*grey)
    assert (flow.shape, flow.dtype) == ((*size, 2), np.float32) and np.isfinite(flow).all()
    for frames in (colour, colour.astype(np.float32)):
        np.testing.assert_allclose(ESTIMATORS[name](*frames), flow, atol=0.01)


@pytest.mark.parametrize("estimator", [farneback, dis])
def test_estimators_are_thread_safe(sample_pairs, estimator):
    first_frames, second_frames, _ = zip(*sample_pairs.values(), strict=True)
    with ThreadPoolExecutor(2) as pool:
        threaded = list(pool.map(estimator, first_frames, second_frames))
    assert all(map(np.array_equal, threaded, map(estimator, first_frames, second_frames, strict=True), strict=True))


def test_window_centres_are_pixel_indices():
    images, _ = particle_sequence("mixing", size=(64, 100))
    x, y, flow = cross_correlate(*images)
    assert x.tolist() == [15.5, 31.5, 47.5, 63.5, 79.5]
    assert y.tolist() == [15.5, 31.5, 47.5]
    assert flow.shape == (3, 5, 2)


def test_empty_windows_and_isolated_outliers_are_nan():
    (image1, image2), _ = particle_sequence(lambda x, y: (2, 0), density=0.02, size=(160, 160))
    image2[64:96, 58:98] = image1[64:96, 64:104]
    image1[:32, :32] = 8
    flow = cross_correlate(image1, image2, step=32)[2]
    assert np.argwhere(np.isnan(flow).any(axis=-1)).tolist() == [[0, 0], [2, 2]]


def test_cross_correlate_returns_nan_for_noise():
    assert np.isnan(cross_correlate(*np.random.default_rng(0).normal(8, 2, (2, 96, 96)))[2]).all()


def test_invalid_frame_sizes_are_rejected():
    frame = np.zeros((24, 24), np.uint8)
    with pytest.raises(InputError, match="window=32"):
        cross_correlate(frame, frame)
    with pytest.raises(InputError, match=r"20(, |×)24"):
        dis(frame, frame[:20])


FLOW_FUNCTIONS = {
    "farneback": fk.estimators.farneback,
    "dis": fk.estimators.dis,
    "correlation": lambda *frames: fk.estimators.cross_correlate(*frames)[2],
}
INTENSITY_CONVERSIONS = {
    "10 bits": lambda frames: frames.astype(np.uint16) * 4,
    "12 bits as read from a 16-bit file": lambda frames: frames * np.float32(16 / 257),
    "16 bits": lambda frames: frames.astype(np.uint16) * 257,
    "0 to 1": lambda frames: frames / 255,
    "offset": lambda frames: frames + 1000.0,
}


def create_particle_frames(density=0.03, size=FRAME_SIZE):
    frames, _ = fk.samples.particle_sequence(lambda x, y: (1.5, -0.75), density=density, size=size)
    return frames


def compute_median_error(flow):
    return np.nanmedian(np.hypot(flow[..., 0] - 1.5, flow[..., 1] + 0.75))


@pytest.mark.parametrize("conversion", INTENSITY_CONVERSIONS)
@pytest.mark.parametrize("name", FLOW_FUNCTIONS)
def test_estimators_are_invariant_to_intensity_range(name, conversion):
    frames = create_particle_frames()
    flow = FLOW_FUNCTIONS[name](*INTENSITY_CONVERSIONS[conversion](frames))
    np.testing.assert_allclose(flow, FLOW_FUNCTIONS[name](*frames), atol=0.01)
    assert compute_median_error(flow) < 0.15


@pytest.mark.parametrize("density", [0.03, 0.003])
@pytest.mark.parametrize("name", FLOW_FUNCTIONS)
def test_estimators_tolerate_dim_frames_and_hot_pixels(name, density):
    frames = create_particle_frames(density, size=(140, 125))
    with_hot_pixels = frames.astype(np.uint16) * 4
    with_hot_pixels[:, [20, 90], [30, 70]] = 65535
    dim = np.rint(frames / 8).astype(np.uint8)
    expected = compute_median_error(FLOW_FUNCTIONS[name](*frames))
    for variant in (with_hot_pixels, dim):
        assert compute_median_error(FLOW_FUNCTIONS[name](*variant)) < expected + 0.03


def test_constant_frames_give_zero_flow_and_nan_is_rejected():
    frame = np.full(FRAME_SIZE, 7.0)
    assert not fk.estimators.farneback(frame, frame).any()
    with pytest.raises(fk.InputError, match=r"image2.*NaN"):
        fk.estimators.dis(frame, frame * np.nan)
