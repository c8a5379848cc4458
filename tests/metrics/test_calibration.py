"""NLL, AUCE and coverage for each uncertainty kind, against scipy.stats."""

import re

import numpy as np
import pytest
import scipy.integrate
import scipy.stats
import xarray as xr
from support import oracles, synthetic
from support.noisy_pairs import (
    CONFIDENCE_LEVELS,
    KINDS,
    OPTIONAL_METRICS,
    SIZE,
    NoisyPair,
    compute_auce,
    get_uncertainty_scores,
    write_noisy_pairs,
)
from support.reports import find_line, find_panel, run_template
from support.summaries import index_scores
from support.synthetic import create_random_flow

import flowkit as fk


def compute_expected_scores(pairs):
    rankings = [pair.compute_ranking_scores() for pair in pairs]
    scores = {name: np.mean([ranking[name] for ranking in rankings]) for name in rankings[0]}
    scores |= {"nll": np.mean([pair.nll_terms for pair in pairs]), "auce": compute_auce(pairs)}
    return pytest.approx(scores, rel=1e-4, abs=3e-5)


def to_channels_first(values):
    return np.moveaxis(np.atleast_3d(values), -1, 0)[None]


@pytest.mark.parametrize(
    ("kind", "encode"),
    [
        ("score", np.negative),
        ("std", np.sqrt),
        ("variance", np.array),
        ("log-variance", np.log),
        ("confidence", np.reciprocal),
    ],
)
def test_uncertainty_kind_determines_ranking_and_coverage(tmp_path, kind, encode):
    ground_truths = {name: create_random_flow(index) for index, name in enumerate("ab")}
    variance = np.random.default_rng(0).permutation(np.linspace(0.1, 9, 960)).reshape(synthetic.SIZE)
    predictions = {
        name: values + create_random_flow(5, 1) * np.sqrt(variance)[..., None].astype("f4")
        for name, values in ground_truths.items()
    }
    stored = encode(-variance if kind == "score" else variance)
    options = {
        "uncertainty": synthetic.write_predictions(tmp_path / "uncertainty", dict.fromkeys("ab", stored), ".npy"),
        "uncertainty_kind": kind,
    }
    results = fk.evaluate(
        "piv",
        synthetic.write_custom(tmp_path, ground_truths),
        synthetic.write_predictions(tmp_path / "pred", predictions),
        **options,
    )
    scores = index_scores(results)["value"].sort_index()["all", "all"]
    errors = [oracles.compute_endpoint_error(predictions[name], ground_truths[name]).ravel() for name in "ab"]
    for metric in ("ause", "spearman"):
        assert scores[metric] == pytest.approx(
            np.mean([getattr(oracles, metric)(values, variance.ravel()) for values in errors]), rel=1e-5
        )
    assert ("within_sigma" in scores) == (kind in ("std", "variance", "log-variance"))
    for metric, sigma_count in (("within_sigma", 1), ("within_2sigma", 2)) if "within_sigma" in scores else ():
        assert scores[metric] == pytest.approx(100 * np.mean(abs(create_random_flow(5, 1)) <= sigma_count), abs=0.7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "by_component"), [*((kind, False) for kind in KINDS), *((kind, True) for kind in KINDS[:4])]
)
def test_uncertainty_scores_match_scipy_for_each_entry_point(kind, by_component, tmp_path):
    pairs = [NoisyPair(kind, seed, by_component, error_factor=0.5 + seed / 4) for seed in range(6)]
    expected = compute_expected_scores(pairs)
    data, flows, maps = write_noisy_pairs(
        tmp_path, pairs, layout=to_channels_first if by_component or kind == "sea-raft" else np.asarray
    )
    results = fk.evaluate("custom", data, flows, uncertainty=maps, uncertainty_kind=kind, metrics=OPTIONAL_METRICS)
    assert get_uncertainty_scores(results) == expected

    opened = fk.open_predictions("custom", data, flows, uncertainty=maps, uncertainty_kind=kind).load()
    assert opened.uncertainty.kind == kind.replace("sea-raft", "laplace-mixture")
    assert "px" in opened.uncertainty.units
    assert ("component" in opened.uncertainty.dims, "parameter" in opened.dims) == (by_component, kind in KINDS[-2:])
    assert get_uncertainty_scores(fk.evaluate("custom", data, opened, metrics=OPTIONAL_METRICS)) == expected

    ground_truth = fk.open_dataset("custom", data)
    errors = fk.metrics.per_pixel(opened, ground_truth)
    array_scores = {
        name: getattr(fk.metrics, name)(errors, opened.uncertainty) for name in ("ause", "spearman", "aurg")
    }
    for name in ("nll", "auce", "auroc"):
        array_scores[name] = getattr(fk.metrics, name)(opened, ground_truth, opened.uncertainty)
    assert expected.expected | array_scores == expected

    outputs = iter(pairs)

    def model(*frames):
        pair = next(outputs)
        return pair.flow, to_channels_first(pair.uncertainty)

    output_directory = fk.predict(model, "custom", data, tmp_path / "predicted", uncertainty_kind=kind)
    assert get_uncertainty_scores(fk.evaluate("custom", data, output_directory, metrics=OPTIONAL_METRICS)) == expected

    scorer = fk.Scorer("custom", uncertainty_kind=kind, metrics=OPTIONAL_METRICS)
    for batch in (pairs[:1], pairs[1:]):
        maps = synthetic.FakeTensor(np.concatenate([to_channels_first(pair.uncertainty) for pair in batch]))
        scorer.update([pair.flow for pair in batch], [pair.ground_truth for pair in batch], uncertainty=maps)
    assert get_uncertainty_scores(scorer.results()) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_calibrated_errors_have_zero_auce_and_nll_equal_to_entropy(kind):
    pair = NoisyPair(kind, 0, size=(300, 300))
    assert fk.metrics.auce(pair.flow, pair.ground_truth, pair.uncertainty, kind=kind) < 0.003
    if kind in KINDS[:4]:
        entropy = pair.family.entropy(scale=pair.scales).mean()
        assert fk.metrics.nll(pair.flow, pair.ground_truth, pair.uncertainty, kind=kind) == pytest.approx(
            entropy, abs=0.01
        )


def test_mixture_nll_approximates_entropy():
    def compute_density(error):
        return 0.75 * scipy.stats.laplace.pdf(error) + 0.25 * scipy.stats.laplace.pdf(error, scale=5)

    entropy = (
        2 * scipy.integrate.quad(lambda error: -compute_density(error) * np.log(compute_density(error)), 0, 300)[0]
    )
    rng = np.random.default_rng(0)
    errors = rng.laplace(scale=rng.choice([1, 5], (300, 300, 2), p=[0.75, 0.25]))
    parameters = np.broadcast_to(np.log([3, 1, 1, 5]), (300, 300, 4))
    assert fk.metrics.nll(errors, 0 * errors, parameters, kind="laplace-mixture") == pytest.approx(entropy, abs=0.01)


@pytest.mark.slow
def test_uncertainty_scores_by_region_and_label(tmp_path, cli):
    pairs = [NoisyPair("std", seed, error_factor=0.4 if seed < 3 else 2.5) for seed in range(6)]
    data, flows, maps = write_noisy_pairs(tmp_path, pairs)
    arguments = ["--data", data, "--pred", flows, "--uncertainty", maps, "--uncertainty-kind", "std"]
    result = cli("score", "custom", *arguments, "--metrics", "nll,auce,ause/noc,ause/occ,auroc/occ", "--json")
    for region, is_occluded in (("occ", True), ("noc", False)):
        ause = np.mean([pair.compute_ranking_scores(pair.occluded == is_occluded)["ause"] for pair in pairs])
        losses = np.concatenate([pair.nll_terms[pair.occluded == is_occluded] for pair in pairs])
        assert result.get_score("ause", region, subset="all")["value"] == pytest.approx(ause, rel=1e-5)
        assert result.get_score("nll", region, subset="all")["value"] == pytest.approx(losses.mean(), rel=1e-5)
    auroc = np.nanmean([pair.compute_ranking_scores(pair.occluded)["auroc"] for pair in pairs])
    assert result.get_score("auroc", "occ", subset="all")["value"] == pytest.approx(auroc, rel=1e-6)
    assert {row["region"] for row in result.json["scores"] if row["metric"] in ("spearman", "auce")} == {"all"}

    # Half of the pairs are overconfident and half underconfident, which partly cancels when they are pooled.
    overall = result.get_score("auce", subset="all")
    assert (overall["value"], overall["average"]) == (pytest.approx(compute_auce(pairs), abs=1e-5), "pooled")
    assert 0 <= overall["low"] < overall["value"] < overall["high"]
    assert result.get_score("auce", subset="half=1")["value"] == pytest.approx(compute_auce(pairs[3:]), abs=1e-5)
    text = cli("score", "custom", *arguments, "--metrics", "auce,ause/occ,ause_poggi").out
    for fragment in ("AUSE occ", "U²Flow's rule", "Poggi's rule", f"{compute_auce(pairs):.3f}"):
        assert fragment in " ".join(text.split())


def test_kitti_noc_ranking_uses_noc_mask(tmp_path):
    pair = NoisyPair("laplace", 0)
    valid = np.random.default_rng(1).random(SIZE) < 0.5
    (name,) = synthetic.write_kitti(tmp_path / "data", [pair.ground_truth], [valid], [pair.occluded])
    flows = synthetic.write_predictions(tmp_path / "pred", {name: pair.flow})
    maps = synthetic.write_predictions(tmp_path / "maps", {name: np.where(valid, pair.uncertainty, np.nan)}, ".npy")
    options = {"uncertainty": maps, "uncertainty_kind": "laplace", "metrics": "nll,aurg/noc"}
    scores = fk.scores(fk.evaluate("kitti2015", tmp_path / "data", flows, **options)).sel(region="noc")
    assert scores.aurg.item() == pytest.approx(pair.compute_ranking_scores(valid & ~pair.occluded)["aurg"], rel=1e-4)
    assert scores.nll.item() == pytest.approx(pair.nll_terms[valid & ~pair.occluded].mean(), rel=1e-5)


def test_nll_is_finite_for_large_error_and_rejects_zero_scale():
    flow = synthetic.create_flow(1000, 1000, (2, 3))
    assert fk.metrics.nll(flow, 0 * flow, np.full((2, 3), 0.01), kind="laplace") == pytest.approx(1e5 + np.log(0.02))
    for kind in ("std", "laplace"):
        assert fk.metrics.auce(flow, 0 * flow, np.zeros((2, 3)), kind=kind) == pytest.approx(0.5)
        for ground_truth in (flow, 0 * flow):
            with pytest.raises(fk.InputError, match=r"\b6 .*NLL|NLL.* 6\b"):
                fk.metrics.nll(flow, ground_truth, np.zeros((2, 3)), kind=kind)


@pytest.mark.slow
def test_report_plots_coverage_and_sliced_results_match_oracle(tmp_path):
    pairs = [NoisyPair("std", seed, error_factor=1 + seed) for seed in range(6)]
    data, flows, maps = write_noisy_pairs(tmp_path, pairs)
    options = {"uncertainty": {"a": maps, "b": maps}, "uncertainty_kind": {"a": "std"}, "metrics": OPTIONAL_METRICS}
    results = fk.evaluate("custom", data, {"a": flows, "b": flows}, **options)
    assert get_uncertainty_scores(results.isel(pair=[1, 4]), estimator="a") == compute_expected_scores(
        [pairs[1], pairs[4]]
    )
    by_pair = fk.scores(results, "pair").auce.sel(estimator="a", region="all")
    np.testing.assert_allclose(by_pair, [compute_auce([pair]) for pair in pairs], atol=1e-4)
    joined = xr.concat([results.isel(pair=slice(2)), results.isel(pair=slice(2, None))], "pair")
    fk.save_results(joined, tmp_path / "results.nc")

    report = run_template("flow", tmp_path, results=tmp_path / "results.nc", save_figures=False)
    nominal, observed = find_line(find_panel(report.figures["sparsification"], "reliability"), "a")
    levels = np.ravel([pair.levels for pair in pairs])
    np.testing.assert_allclose(
        [nominal, observed],
        [100 * CONFIDENCE_LEVELS, 100 * (levels[:, None] <= CONFIDENCE_LEVELS).mean(axis=0)],
        atol=0.01,
    )
    ours, other = report.tables["headline"]
    assert ours["AUCE ↓"].shows_value(compute_auce(pairs)) and other["AUCE ↓"].text == "–"
    assert re.search(r"b has no NLL.*score", report.read_markdown("headline"))
    assert "U²Flow's rule" in report.read_markdown("metrics")


def test_compare_reports_auce_difference(tmp_path):
    overconfident = [NoisyPair("std", seed, error_factor=3) for seed in range(6)]
    underconfident = [NoisyPair("std", seed, error_factor=0.7) for seed in range(6)]
    data, *first = write_noisy_pairs(tmp_path, overconfident, "overconfident")
    _, *second = write_noisy_pairs(tmp_path, underconfident, "underconfident")
    flows, maps = ({"overconfident": one, "underconfident": other} for one, other in zip(first, second, strict=True))
    results = fk.evaluate("custom", data, flows, uncertainty=maps, uncertainty_kind="std", metrics="auce")
    (row,) = fk.compare(results, metric="auce").itertuples()
    assert row.difference == pytest.approx(compute_auce(overconfident) - compute_auce(underconfident), abs=1e-5)
    assert row.significant
