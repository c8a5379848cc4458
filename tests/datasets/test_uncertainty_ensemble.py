"""Ensembles: the mean flow and its variance, against numpy."""

import numpy as np
import pytest
import scipy.stats
from support import oracles, synthetic
from support.noisy_pairs import PAIR_IDS, NoisyPair, write_noisy_pairs

import flowkit as fk


@pytest.mark.slow
@pytest.mark.parametrize("kind", [None, "std", "sea-raft"])
def test_ensemble_matches_numpy_for_each_entry_point(kind, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pairs = [NoisyPair("std", seed) for seed in range(6)]
    data, _, _ = write_noisy_pairs(tmp_path, pairs)
    ground_truth = np.array([pair.ground_truth for pair in pairs])
    member_flows = []
    member_uncertainties = []
    member_variances = []
    for index in range(3):
        noisy_pairs = [NoisyPair(kind or "std", [index, seed]) for seed in range(6)]
        flows = (ground_truth + [pair.errors for pair in noisy_pairs]).astype(np.float32)
        uncertainties = np.array([pair.uncertainty for pair in noisy_pairs])
        outputs = zip(flows, uncertainties, strict=True) if kind else iter(flows)
        fk.predict(lambda *frames, outputs=outputs: next(outputs), "custom", data, f"m{index}", uncertainty_kind=kind)
        member_flows.append(flows)
        member_uncertainties.append(uncertainties)
        member_variances.append([pair.variances for pair in noisy_pairs])

    mean = np.mean(member_flows, axis=0, dtype=float)
    variance = np.var(member_flows, axis=0, ddof=1, dtype=float)
    if kind:
        variance += np.mean(member_variances, axis=0)
    nll = pytest.approx(-scipy.stats.norm.logpdf(mean - ground_truth, scale=np.sqrt(variance)).mean(), rel=1e-3)

    options = ["--ensemble", "three=m0,m1,m2", "--metrics", "nll", "--json", "--save", "results.nc"]
    result = cli("score", "custom", "--data", data, *options)
    assert result.get_score("nll", subset="all", method="three")["value"] == nll
    assert result.get_score(subset="all")["value"] == pytest.approx(
        oracles.compute_endpoint_error(mean, ground_truth).mean(), rel=1e-5
    )
    assert any("ensemble of 3" in note for note in result.json["notes"])
    results = fk.evaluate("custom", data, {"three": "m0", "one": "m0"}, ensemble={"three": ["m1", "m2"]}, metrics="nll")
    assert fk.scores(results).nll.sel(estimator="three", region="all") == nll
    opened = fk.open_predictions("custom", data, "m0", ensemble=["m0", "m1", "m2"])
    np.testing.assert_allclose(opened.uncertainty, variance, rtol=1e-3, atol=1e-4)
    assert (opened.uncertainty.kind, opened.uncertainty.units) == ("variance", "px²")

    members = list(zip(member_flows, member_uncertainties, strict=True)) if kind else member_flows
    flow, ensemble_variance = fk.ensemble(members, kind)
    scorer = fk.Scorer("custom", uncertainty_kind="variance", metrics="nll")
    scorer.update(flow, ground_truth, uncertainty=ensemble_variance)
    assert fk.scores(scorer.results()).nll.item() == nll

    (tmp_path / "study.yml").write_text(
        "benchmarks: {custom: {data: data, metrics: nll}}\n"
        "methods: {e: {predictions: {custom: {ensemble: [m0, m1, m2]}}}}"
    )
    assert fk.scores(fk.run_study("study.yml", "paper", reports=False)["custom"]).nll.sel(region="all").item() == nll

    (tmp_path / "m2").rename("moved")
    with pytest.raises(fk.InputError, match="m2"):
        fk.ScoredFiles("results.nc").prediction(PAIR_IDS[0], "three")
    reopened_flow = fk.ScoredFiles(fk.reopen("results.nc", ensemble=["m0", "m1", "moved"])).prediction(
        PAIR_IDS[0], "three"
    )
    np.testing.assert_allclose(reopened_flow, mean[0], atol=1e-4)


def test_incomplete_ensemble_is_rejected(tmp_path):
    pairs = [NoisyPair("std", seed) for seed in range(6)]
    data, first, maps = write_noisy_pairs(tmp_path, pairs)
    _, second, _ = write_noisy_pairs(tmp_path, pairs, "second")
    results = fk.evaluate("custom", data, first, ensemble=[first, second])
    assert results.estimator.values.tolist() == ["ours", "ensemble"]
    with pytest.raises(fk.InputError, match=r"ensemble.*(two|2)"):
        fk.evaluate("custom", data, ensemble=[first, second, first])
    with pytest.raises(fk.InputError, match="`uncertainty=`"):
        fk.evaluate("custom", data, ensemble=[first, second], uncertainty=maps)
    with pytest.raises(fk.InputError, match="nonexistent"):
        fk.evaluate("custom", data, first, ensemble=[first, "nonexistent"], metrics="nll", keep_going=True)
    synthetic.write_array(second / f"{PAIR_IDS[1]}.flo", np.nan * pairs[1].flow)
    with pytest.raises(fk.InputError, match=r"second/s1/frame_0001\.flo.*NaN"):
        fk.evaluate("custom", data, ensemble=[first, second])
    (second / f"{PAIR_IDS[1]}.flo").unlink()
    with pytest.raises(fk.InputError, match=r"second.*1 of 6"):
        fk.evaluate("custom", data, ensemble=[first, second])


def test_ensemble_aligns_labelled_members_and_includes_their_uncertainty(tmp_path):
    pairs = [NoisyPair("std", seed) for seed in range(6)]
    data, flows, maps = write_noisy_pairs(tmp_path, pairs)
    opened = fk.open_predictions("custom", data, flows, uncertainty=maps, uncertainty_kind="std").load()
    flow, variance = fk.ensemble([opened, opened.isel(pair=slice(None, None, -1))])
    np.testing.assert_allclose(flow, opened.flow)
    np.testing.assert_allclose(variance[..., 1], opened.uncertainty**2, rtol=1e-5)
    with pytest.raises(fk.InputError, match="tuple"):
        fk.ensemble([[flow, variance], [flow, variance]], "variance")
