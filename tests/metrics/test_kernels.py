"""`reduce_pixels` against numpy, on blocks that a region covers fully, partly or not at all."""

import numpy as np
import pytest

from flowkit.metrics.kernels import ANY_SPEED, BLOCK_PIXELS, Pixels, ReductionSpec, reduce_pixels

BANDS = [(0, 1), (1, 2), (2, 4), (4, np.inf)]


def compute_terms(prediction, ground_truth):
    du, dv = np.moveaxis(prediction - ground_truth, -1, 0).astype(float)
    error = np.hypot(du, dv)
    speed = np.hypot(*np.moveaxis(ground_truth, -1, 0).astype(float))
    terms = {"pixels": np.ones_like(error), "motion": speed, "outliers": (error > 3) & (error > speed / 20)}
    terms |= {f"over{limit}": error > limit for limit in range(1, 6)}
    terms |= {"from1": error >= 1, "moving": speed > 0, "moving_error": error * (speed > 0), "error": error}
    return terms | {"du": du, "dv": dv, "du_squared": du**2, "dv_squared": dv**2}


@pytest.mark.parametrize("seed", range(40))
def test_reduce_pixels_matches_numpy_for_any_statistics_and_regions(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 6 * BLOCK_PIXELS)

    def draw_runs(values):
        """Draw runs of equal values, with a length from 3 pixels to several blocks."""
        length = rng.choice([3, 300, BLOCK_PIXELS, 2500])
        return rng.choice(values, size // length + 1).repeat(length)[:size]

    ground_truth = np.stack([draw_runs([0, 0.5, 1, 2, 3, 4, 90]), np.zeros(size)], -1).astype(
        np.float32
    )  # on the bands' edges
    prediction = ground_truth + np.stack(
        [rng.choice([0, 0.25, 1, 2, 3, 5, 5.25, 300], size), draw_runs([0, 0, -4])], -1
    )
    prediction = prediction.astype(np.float32)
    terms = compute_terms(prediction, ground_truth)
    speed = terms["motion"]
    valid = draw_runs([True, True, False])
    has_ground_truth = rng.random(size) > draw_runs([0, 0.1])
    ground_truth[~has_ground_truth] = rng.choice([np.nan, 1e10])
    prediction[~valid] = np.nan
    mask = draw_runs(np.uint8([0, 1, 255]))
    labels = draw_runs(np.uint8([0, 1, 2]))

    names = list(rng.permutation(list(terms))[: rng.choice([1, 4, 7, len(terms)])])
    sides = [[0], [1], [-1], *[[0]] * len(BANDS), [1]]
    bands = [ANY_SPEED] * 3 + BANDS + [BANDS[2]]
    if seed % 2:
        prediction = np.asfortranarray(prediction)
    sums = reduce_pixels(
        ReductionSpec.of(names, sides, bands), prediction, Pixels(ground_truth, valid, mask[None], labels, 2)
    )

    in_bands = [(low <= speed) & (speed < high) for low, high in BANDS]
    regions = [True, mask > 0, mask == 0, *in_bands, in_bands[2] & (mask > 0), labels == 1, labels == 2]
    for region, region_sums in zip(regions, sums, strict=True):
        expected = [terms[name][region & valid & has_ground_truth].sum() for name in names]
        assert region_sums == pytest.approx(expected, rel=1e-6)


def test_reduce_pixels_keeps_six_digits_on_uniform_flow():
    # Equal terms round the same way at every addition, so this is the worst case for a sum in float32.
    for vector in np.random.default_rng(0).normal(0, 10, (200, 2)).astype(np.float32):
        prediction = np.full((64, 64, 2), vector)
        total = reduce_pixels(ReductionSpec.of(["error"]), prediction, Pixels(np.zeros_like(prediction))).item()
        assert total / 64**2 == pytest.approx(np.hypot(*vector.astype(float)), rel=1e-6)
