"""A transformation of the flow also transforms its uncertainty, for each kind."""

import numpy as np
import pytest
import xarray as xr
from support import synthetic
from support.noisy_pairs import (
    KINDS,
    OPTIONAL_METRICS,
    NoisyPair,
    compute_auce,
    get_uncertainty_scores,
    write_noisy_pairs,
)

import flowkit as fk


@pytest.mark.parametrize("kind", KINDS)
def test_flow_scale_multiplies_distribution_scale(kind, tmp_path):
    pairs = [NoisyPair(kind, seed) for seed in range(6)]
    unscaled = {"nll": np.mean([pair.nll_terms for pair in pairs]), "auce": compute_auce(pairs)}
    for pair in pairs:
        pair.ground_truth = pair.ground_truth[..., ::-1] * np.float32([2, 8])
    data, flows, maps = write_noisy_pairs(tmp_path, pairs)
    options = {"uncertainty": maps, "uncertainty_kind": kind, "repair": "swap", "scale": (2, 8)}
    opened = fk.open_predictions("custom", data, flows, **options).load()
    for results in (
        fk.evaluate("custom", data, flows, metrics=OPTIONAL_METRICS, **options),
        fk.evaluate("custom", data, opened, metrics=OPTIONAL_METRICS, uncertainty_kind=kind),
    ):
        assert get_uncertainty_scores(results)["nll"] == pytest.approx(unscaled["nll"] + np.log(2 * 8) / 2, rel=1e-5)
        assert get_uncertainty_scores(results)["auce"] == pytest.approx(unscaled["auce"], abs=1e-4)


def test_predict_rescales_sea_raft_scales_without_second_clamp(tmp_path):
    data, _, _ = write_noisy_pairs(tmp_path, [NoisyPair("std", seed) for seed in range(6)])
    info = np.broadcast_to([0.5, 0, 12, 3], (20, 20, 4))
    output_directory = tmp_path / "out"
    fk.predict(
        lambda *frames: (np.ones((20, 20, 2)), info),
        "custom",
        data,
        output_directory,
        size=(20, 20),
        uncertainty_kind="sea-raft",
    )
    opened = fk.open_predictions("custom", data, output_directory, uncertainty_kind="sea-raft").uncertainty.isel(
        pair=0, y=0, x=0
    )
    np.testing.assert_allclose(opened, [[0.5, 0, 10 + np.log(3), np.log(3)], [0.5, 0, 10 + np.log(2), np.log(2)]], 1e-6)


@pytest.mark.parametrize("y_axis", ["up", "down"])
@pytest.mark.parametrize("step", [1, -1])
def test_window_vectors_keep_per_vector_sigma(y_axis, step):
    pair = NoisyPair("std", 0, size=(7, 7))
    sign = 1 if y_axis == "down" else -1
    variables = {
        "u": pair.errors[..., 0],
        "v": sign * pair.errors[..., 1],
        "chc": np.ones((7, 7)),
        "sigma": pair.uncertainty,
    }
    centres = np.arange(8.0, 64, 8)
    vectors = xr.Dataset(
        {name: (("y", "x"), values) for name, values in variables.items()}, {"y": centres[::step], "x": centres}
    )
    scorer = fk.Scorer("piv", y_axis=y_axis, units="px", uncertainty_kind="std", metrics="nll")
    scorer.update(vectors, synthetic.create_flow(0, size=(64, 64)), uncertainty=vectors.sigma)
    assert fk.scores(scorer.results()).nll.sel(region="all") == pytest.approx(pair.nll_terms.mean(), rel=1e-5)
