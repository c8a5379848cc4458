"""MCI and the warp that it uses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import oracles
from support.synthetic import FakeTensor, create_flow, create_random_flow

import flowkit as fk
from flowkit import metrics
from flowkit.io.images import read_image

SEEDS = st.integers(0, 2**32 - 1)
SIZES = st.tuples(st.integers(3, 60), st.integers(3, 90))


@given(SEEDS, SIZES, st.sampled_from([0.5, 4, 200]))
def test_mci_matches_scipy_warp(seed, size, scale):
    rng = np.random.default_rng(seed)
    image1, image2 = rng.integers(0, 256, (2, *size, 3), np.uint8) * (rng.random((2, *size, 1)) < 0.9)
    flow = create_random_flow(seed, scale, size)
    mask = rng.random(size) < 0.7
    mask[0, 0] = True
    assert metrics.mci(image1, image2, flow, mask) == pytest.approx(oracles.mci(image1, image2, flow, mask), rel=1e-5)
    np.testing.assert_allclose(metrics.warp(image2, flow), oracles.warp(image2, flow), atol=1e-3)


def test_mci_accepts_frame_variants():
    image1, image2 = np.random.default_rng(0).integers(1, 256, (2, 24, 40), np.uint8)
    expected = oracles.mci(np.dstack([image1] * 3), np.dstack([image2] * 3), create_random_flow(0, 1))
    variants = [
        lambda grey: grey,
        lambda grey: np.dstack([grey, grey, grey, 0 * grey]),
        lambda grey: grey.astype(np.uint16) * 257,
        lambda grey: FakeTensor(np.stack([grey] * 3)[None].astype(np.float32)),
    ]
    for convert in variants:
        assert metrics.mci(convert(image1), convert(image2), create_random_flow(0, 1)) == pytest.approx(
            expected, rel=1e-5
        )
    with pytest.raises(fk.InputError, match="0–255"):
        metrics.mci(image1 / 255, image2 / 255, create_random_flow(0))
    with pytest.raises(fk.InputError, match="NaN"):
        metrics.mci(image1, image2, create_flow(np.nan))
    assert metrics.mci(image1, image2, create_flow(1000)) == 0


def test_real_mci_matches_reference(real):
    frames = [read_image(real / f"pairs/txt_00001{n}.png") for n in (0, 1)]
    assert metrics.mci(*frames, np.zeros((256, 256, 2))) == pytest.approx(5.798721, rel=1e-6)
    data = fk.open_dataset("sintel", real / "sintel")
    dis = real / "predictions/sintel/dis"
    for scene, expected in (("alley_1", [130.03434, 25.007503]), ("cave_2", [63.903318, 57.776629])):
        pair = data.sel(pair=f"clean/{scene}/frame_0002")
        flows = pair["flow"], fk.read_flow(dis / f"clean/{scene}/frame0002.flo")
        assert [metrics.mci(pair["image1"], pair["image2"], flow) for flow in flows] == pytest.approx(
            expected, rel=1e-6
        )
