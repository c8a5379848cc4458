"""Scores and comparisons of variants with several seeds, against numpy and scipy."""

import itertools

import numpy as np
import pytest
import scipy.stats
from support.result_sets import (
    SCENE_DIFFICULTY,
    SEED_ERRORS,
    VARIANT_BY_SEED,
)

import flowkit as fk


def adjust_holm(p_values):
    """Return Holm's step-down adjustment of `p_values`, in their original order."""
    order = np.argsort(p_values)
    return [
        min(1, max(p_values[order[index]] * (len(order) - index) for index in range(rank + 1)))
        for rank in np.argsort(order)
    ]


def test_compare_tests_variants_instead_of_seeds(seed_results):
    rows = fk.compare(seed_results, metric="epe")
    comparison_pairs = list(itertools.combinations(SEED_ERRORS, 2))
    assert list(zip(rows["method"], rows["other"], strict=True)) == comparison_pairs
    differences = [np.mean(SEED_ERRORS[method]) - np.mean(SEED_ERRORS[other]) for method, other in comparison_pairs]
    welch_p_values = [
        scipy.stats.ttest_ind(SEED_ERRORS[method], SEED_ERRORS[other], equal_var=False).pvalue
        for method, other in comparison_pairs
    ]
    np.testing.assert_allclose(rows["difference"], differences, rtol=1e-4)
    np.testing.assert_allclose(rows["p_seeds"], adjust_holm(welch_p_values), rtol=1e-3)
    assert (rows["p_sequences"] < 0.05).all()
    assert rows["significant"].tolist() == [True, False, False]


@pytest.mark.slow
def test_equal_variants_have_low_false_positive_rate():
    rng = np.random.default_rng(0)
    scorer = fk.Scorer("custom")
    scorer.update(np.ones((20, 2, 3, 3)), np.zeros((20, 2, 3, 3)))
    names = [f"m{index}" for index in range(9)]
    template = fk.merge([scorer.results().assign_coords(estimator=[name]) for name in names])
    grouped = fk.reopen(template, variant={name: f"v{index // 3}" for index, name in enumerate(names)})
    noise = rng.lognormal(0, 0.1, (100, 9, 1, 1)) * rng.lognormal(0, 0.03, (100, 9, 20, 1))

    def count_false_positives(results, factors):
        trials = (results.assign(error=factor * template.error) for factor in factors)
        return sum(fk.compare(trial, metric="epe")["significant"].any() for trial in trials)

    assert count_false_positives(grouped, noise) <= 9
    assert count_false_positives(template, noise[:20]) > 18  # without variants, seed noise counts as a difference


def test_compare_with_baseline_by_label(seed_results):
    rows = fk.compare(seed_results, "ours/2", by="half", metric="epe")
    assert set(rows["other"]) == {"ours"}
    assert rows[["subset", "half", "method"]].values.tolist() == [
        [f"half={half}", half, name] for half, name in itertools.product((0, 1), ("base", "noisy"))
    ]
    difference = np.mean(SEED_ERRORS["base"]) - np.mean(SEED_ERRORS["ours"])
    assert rows["difference"][2] == pytest.approx(difference * SCENE_DIFFICULTY[4:].mean(), rel=1e-4)
    with pytest.raises(fk.InputError, match=r"'our'.*'ours'"):
        fk.compare(seed_results, baseline="our")


@pytest.mark.slow
def test_cli_and_study_group_seeds_like_evaluate(seed_root, seed_results, cli):
    expected = fk.compare(seed_results, "base").to_dict("records")
    pred_arguments = [token for seed in VARIANT_BY_SEED for token in ("--pred", f"{seed}={seed_root / seed}")]
    variants = [token for seed, name in VARIANT_BY_SEED.items() for token in ("--variant", f"{seed}={name}")]
    result = cli(
        "score", "custom", "--data", seed_root / "data", *pred_arguments, *variants, "--baseline", "base", "--json"
    )
    assert result.json["differences"] == expected
    assert result.get_score(method="ours/2", subset="all")["variant"] == "ours"
    cli("score", "custom", "--data", seed_root / "data", *pred_arguments, "--save", seed_root / "ungrouped.nc")
    assert (
        cli("score", seed_root / "ungrouped.nc", *variants, "--baseline", "base", "--json").json["differences"]
        == expected
    )

    methods = "".join(
        f"  {name}: {{predictions: {{custom: [{name}/1, {name}/2, {{path: {name}/3}}]}}}}\n" for name in SEED_ERRORS
    )
    (seed_root / "study.yml").write_text(f"benchmarks: {{custom: {{data: data, baseline: base}}}}\nmethods:\n{methods}")
    study_results = fk.run_study(seed_root / "study.yml", seed_root / "paper", reports=False)
    assert fk.compare(study_results["custom"]).to_dict("records") == expected
    assert fk.benchmark_table(study_results).values.iloc[:, 1].tolist() == pytest.approx(
        list(map(np.mean, SEED_ERRORS.values())), rel=1e-4
    )


def test_scores_keep_seeds_and_seeds_inherit_variant_options(seed_root, seed_results):
    means = fk.scores(seed_results).epe.sel(region="all").groupby("variant").mean()
    assert means.sel(variant="noisy") == pytest.approx(np.mean(SEED_ERRORS["noisy"]), rel=1e-4)
    seeds = {"ours": [seed_root / "ours/1", seed_root / "ours/2"], "base": seed_root / "base/1"}
    trained = fk.evaluate("custom", seed_root / "data", seeds, trained_on={"ours": "custom"})
    assert fk.table(trained).values["Method"].tolist() == ["ours †", "base"]
    with pytest.raises(fk.InputError, match=r"uncertainty=.*each seed"):
        fk.evaluate("custom", seed_root / "data", seeds, uncertainty={"ours": seed_root})
