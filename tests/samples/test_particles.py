"""The particle image generator, compared with analytic results."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from scipy.integrate import solve_ivp

from flowkit.errors import InputError
from flowkit.estimators import cross_correlate
from flowkit.io.flow import load_flow
from flowkit.io.images import decode_image
from flowkit.samples.fluids import FLOW_TYPES, create_field
from flowkit.samples.particles import particle_sequence, write_piv


def compute_uniform_flow(x, y):
    return 1, 0


def find_peaks(image):
    """Return the rows and columns of local maxima well above the noise."""
    return np.nonzero((image == ndimage.maximum_filter(image, 3)) & (image > 10 * 256 + np.median(image)))


@pytest.mark.parametrize("density", [0.001, 0.0025, 0.01])
def test_particle_count_matches_density(density):
    images, _ = particle_sequence(compute_uniform_flow, density=density, size=(512, 512), noise=0, bits=16)
    assert len(find_peaks(images[0])[0]) / images[0].size == pytest.approx(density, rel=0.08)


@pytest.mark.parametrize("diameter", [2.5, 4])
def test_particle_profile_matches_diameter(diameter):
    images, _ = particle_sequence(compute_uniform_flow, density=0.001, diameter=diameter, noise=0, bits=16)
    intensity = np.pad(images[0] - np.median(images[0]), 5)
    offsets = np.arange(11)
    profiles = [intensity[y : y + 11, x : x + 11].sum(axis=0) for y, x in zip(*find_peaks(images[0]), strict=True)]
    variance = np.median([np.cov(offsets, aweights=profile, ddof=0) for profile in profiles])
    # The e⁻² diameter is four standard deviations, and integration over a pixel adds a variance of 1/12.
    assert 4 * np.sqrt(variance - 1 / 12) == pytest.approx(diameter, rel=0.02)


def test_image_matches_noise_and_peak():
    clean = particle_sequence(compute_uniform_flow, density=0.0025, noise=0)[0][0]
    noisy = particle_sequence(compute_uniform_flow, density=0.0025, noise=2)[0][0]
    assert np.std(noisy.astype(float) - clean) == pytest.approx(2, rel=0.05)
    assert np.percentile(clean[find_peaks(clean * 257.0)], 95) - np.median(clean) == pytest.approx(220, abs=20)


def test_density_is_constant_over_time():
    images, _ = particle_sequence(compute_uniform_flow, speed=20, frames=12, size=(192, 192), noise=0, bits=16)
    assert len(find_peaks(images[-1])[0]) / images[-1].size == pytest.approx(0.01, rel=0.15)


@pytest.mark.parametrize("shift", [(0.3, -0.2), (3.4, 1.75), (-9.5, 6.25)])
def test_cross_correlation_recovers_uniform_shift(shift):
    images, ground_truths = particle_sequence(lambda x, y: shift)
    np.testing.assert_allclose(ground_truths, np.broadcast_to(shift, ground_truths.shape), atol=1e-5)
    interior_vectors = cross_correlate(*images)[2][1:-1, 1:-1]
    assert np.percentile(np.linalg.norm(interior_vectors - shift, axis=-1), 95) < 0.1
    np.testing.assert_allclose(interior_vectors.mean(axis=(0, 1)), shift, atol=0.02)


def test_ground_truth_integrates_curved_path():
    _, ground_truths = particle_sequence(lambda x, y: (-(y - 20), x - 30), speed=0.2, frames=3, size=(40, 60))
    y, x = np.indices((40, 60))
    chord = (x - 30 + 1j * (y - 20)) * (np.exp(0.2j) - 1)
    np.testing.assert_allclose(ground_truths[1], np.dstack([chord.real, chord.imag]), atol=1e-4)


@pytest.mark.parametrize("name", FLOW_TYPES)
def test_ground_truth_matches_scipy_and_images(name):
    images, ground_truths = particle_sequence(name, speed=8, seed=3)
    field = create_field(name, (256, 256), np.random.default_rng(3))
    for start in [(0, 0), (100, 131), (250, 254)]:
        end = solve_ivp(lambda _, p: np.ravel(field(p[:1], p[1:])), (0, 8), start, rtol=1e-8, atol=1e-8).y[:, -1]
        np.testing.assert_allclose(ground_truths[0][start[::-1]], end - start, atol=1e-3)
    x, y, vectors = cross_correlate(*images)
    errors = np.linalg.norm(vectors - ground_truths[0][np.ix_(y.astype(int), x.astype(int))], axis=-1)
    assert np.mean(errors < 1.5) > 0.8


@pytest.mark.parametrize("bits", [8, 16])
def test_piv_layout(tmp_path, bits):
    options = {"densities": [0.01, 0.001], "speeds": [4.0], "frames": 3, "size": (32, 48), "bits": bits}
    write_piv(tmp_path, flow_types=["channel"], sequences=2, **options)
    table = pd.read_csv(tmp_path / "pairs.csv", dtype=str)
    assert ",".join(table) == "id,image1,image2,flow,flow_type,density,speed,sequence"
    assert len(table) == table.id.nunique() == 8 and table.sequence.nunique() == 4
    assert table.id[0] == "channel_d0.01_s4_q0_0001"
    assert table.speed[0] == "4"
    assert table.image2[0] == table.image1[1]
    image = decode_image(tmp_path / table.image1[0])
    assert (image.shape, image.dtype) == ((32, 48), f"uint{bits}")
    dense = load_flow(tmp_path / table.flow[0])
    sparse = load_flow(tmp_path / table.flow[2])
    other_sequence = load_flow(tmp_path / table.flow[4])
    assert np.array_equal(dense, sparse)
    assert not np.array_equal(dense, other_sequence)


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"flow_types": ["chanel"]}, "chanel.*'channel'"),
        ({"flow_types": "channel"}, "flow_types="),
        ({"densities": [0.01, 0]}, "density=0"),
        ({"densities": 0.01}, "densities="),
        ({"speeds": [4, 4.0]}, "speeds="),
        ({"speeds": [np.nan]}, "speed=nan"),
        ({"sequences": 0}, "sequences=0"),
        ({"frames": 1}, "frames=1"),
        ({"size": 256}, "size=256"),
        ({"diameter": 0}, "diameter=0"),
        ({"noise": -1}, "noise=-1"),
        ({"bits": 12}, "bits=12"),
        ({"seed": -1}, "seed=-1"),
    ],
)
def test_invalid_arguments_are_rejected_before_writing(tmp_path, options, pattern):
    with pytest.raises(InputError, match=pattern):
        write_piv(tmp_path, **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flow", "pattern"),
    [
        ("vortex", "vortex"),
        (lambda x, y: (x * np.nan, y), "NaN"),
        (lambda x, y: x, r"flow.*\(u, v\)"),
        (lambda x, y: (x[:3], y), r"flow.*\(u, v\)"),
    ],
)
def test_invalid_flow_is_rejected(flow, pattern):
    with pytest.raises(InputError, match=pattern):
        particle_sequence(flow, size=(16, 16))


def test_saturation_emits_warning(tmp_path):
    with pytest.warns(UserWarning, match=r"density.0\.2.* saturated") as records:
        frames, _ = particle_sequence("mhd", density=0.2, size=(64, 64), bits=16)
    assert f"{np.mean(frames == 65535):.1%}" in str(records[0].message)
    with pytest.warns(UserWarning, match=r"density.0\.2") as records:
        write_piv(tmp_path, flow_types=["mhd"], densities=[0.01, 0.2], speeds=[1], size=(64, 64))
    assert len(records) == 1
