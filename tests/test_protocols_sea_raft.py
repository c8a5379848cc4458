"""The sea-raft convention scores Spring against the first of its four vectors per pixel."""

import numpy as np
import pytest
from matplotlib import pyplot
from scipy.stats import norm
from support import oracles, synthetic
from support.files import write_flo5
from support.summaries import get_score

import flowkit as fk


@pytest.fixture(scope="module")
def spring(tmp_path_factory):
    """Return a directory with one Spring pair, its arrays, and its results by convention."""
    root = tmp_path_factory.mktemp("spring")
    rng = np.random.default_rng(0)
    fine_flow = rng.normal(0, 4, (24, 32, 2)).astype(np.float32)
    fine_flow[1, 1] = fine_flow[4, 4] = np.nan
    prediction = rng.normal(0, 4, (12, 16, 2)).astype(np.float32)
    sigma = rng.uniform(1, 5, (12, 16)).astype(np.float32)
    name = "0001/flow_FW_left/flow_FW_left_0001"
    write_flo5(root / f"data/train/{name}.flo5", fine_flow)
    synthetic.write_array(root / f"ours/{name}.flo", prediction)
    synthetic.write_array(root / f"sigma/{name}.npy", sigma)

    def squared_error(prediction, ground_truth):
        return ((prediction - ground_truth) ** 2).sum(axis=-1)

    options = {"uncertainty": root / "sigma", "uncertainty_kind": "std", "metrics": ["nll", "auce", squared_error]}
    results = {
        convention: fk.evaluate("spring", root / "data", root / "ours", convention=convention, **options)
        for convention in ("standard", "sea-raft")
    }
    return root, fine_flow, prediction, sigma, results


def test_sea_raft_metrics_all_use_first_vector(spring):
    _, fine_flow, prediction, sigma, results = spring
    differences = prediction - np.nan_to_num(fine_flow[::2, ::2]).astype(float)
    errors = oracles.compute_magnitude(differences).ravel()
    scaled = differences / sigma[..., None]
    levels = np.arange(1, 100) / 100
    coverage = (2 * norm.cdf(abs(scaled)).ravel() - 1 <= levels[:, None]).mean(axis=1)
    expected = {
        "epe": errors.mean(),
        "ause": oracles.ause(errors, sigma.ravel()),
        "spearman": oracles.spearman(errors, sigma.ravel()),
        "nll": -norm.logpdf(differences, scale=sigma[..., None]).mean(),
        "auce": abs(coverage - levels).mean(),
        "squared_error": (errors**2).mean(),
    }
    assert {name: get_score(results["sea-raft"], name) for name in expected} == pytest.approx(expected, rel=1e-3)

    scorer = fk.Scorer("spring", convention="sea-raft")
    scorer.update(prediction, fine_flow, uncertainty=sigma)
    assert scorer.compute()["ause/all"] == pytest.approx(expected["ause"], rel=1e-3)


@pytest.mark.parametrize(("scored", "requested"), [("standard", "sea-raft"), ("sea-raft", "standard")])
def test_changing_spring_convention_omits_metrics_of_other_vector(spring, scored, requested):
    results = spring[-1]
    changed = fk.reopen(results[scored], convention=requested)
    assert set(fk.scores(changed)) == {"epe", "fl", "out1", "wauc"}
    assert get_score(changed) == pytest.approx(get_score(results[requested]))
    with pytest.raises(fk.InputError, match=f'ause.*convention="{requested}"'):
        fk.scores(changed, metrics=["ause"])
    assert "AUSE" in " ".join(fk.table(changed).notes)
    assert fk.plots.sparsification(changed) is None and fk.plots.reliability(changed) is None
    assert fk.verdict(changed, "calibration")["status"].tolist() == ["skipped"]
    assert get_score(changed, "ause", convention=scored) == get_score(results[scored], "ause")

    merged = fk.merge([results[requested], results[scored].assign_coords(estimator=["other"])])
    assert fk.scores(merged).ause.sel(region="all").notnull().values.tolist() == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("convention", ["standard", "sea-raft"])
def test_spring_error_maps_match_epe(spring, convention):
    results = spring[-1][convention]
    explorer = fk.explore(results)
    assert np.nanmean(explorer.viewer.panels["method error"].values) == pytest.approx(get_score(results), rel=1e-5)
    figure = fk.plots.gallery(results, count=1)
    error_map = figure.axes[3].images[0].get_array()
    assert error_map.mean() == pytest.approx(get_score(results), rel=1e-5)
    pyplot.close(figure)


def test_array_metrics_use_nearest_vector_of_spring_dataset(spring):
    root, fine_flow, prediction, _, results = spring
    dataset = fk.open_dataset("spring", root / "data")
    expected = np.nanmean(
        oracles.compute_magnitude(oracles.stack_subpixel_vectors(fine_flow) - prediction[..., None, :]).min(axis=-1)
    )
    for ground_truth in (dataset, dataset.isel(pair=0)):
        assert fk.metrics.epe(prediction, ground_truth) == pytest.approx(expected, rel=1e-5)
        assert fk.metrics.fl(prediction, ground_truth) == pytest.approx(get_score(results["standard"], "fl"))
    ax = fk.plots.error(prediction, dataset.isel(pair=0))
    assert ax.images[0].get_array().mean() == pytest.approx(expected, rel=1e-5)
    pyplot.close(ax.figure)
    with pytest.raises(fk.InputError, match="subpixel_flow"):
        fk.metrics.epe(prediction, dataset.assign(flow=2 * dataset.flow))


def test_counts_do_not_depend_on_metric_order(spring):
    results = spring[-1]["standard"]
    expected = results.pixels.sum("pair").values
    for metrics in (["ause", "epe"], ["epe", "ause"]):
        scores = fk.scores(results, metrics=metrics)
        assert list(scores) == metrics
        np.testing.assert_array_equal(scores.n_pixels, expected)
        np.testing.assert_array_equal(scores.n_pairs, expected > 0)
