"""Footnotes of tables whose variants have several seeds."""

import re

import pytest
from support import synthetic
from support.result_sets import (
    evaluate_seed_runs,
    write_seed_runs,
)

import flowkit as fk


@pytest.fixture(scope="module")
def seed_results(tmp_path_factory):
    return evaluate_seed_runs(write_seed_runs(tmp_path_factory.mktemp("seeds")))


@pytest.mark.slow
def test_latex_caption_abbreviates_notes_on_seeds_and_significance(seed_results):
    latex = fk.table(seed_results, baseline="base").to_latex()
    assert r"pairs. Mean $\pm$ SD over 3 seeds. {*} Significant against base.}" in latex
    assert "% {*} Differs significantly from the baseline base." in latex


def test_single_seed_gets_training_noise_note(seed_results):
    subset = seed_results.sel(estimator=["base/1", "ours/1", "ours/2"])
    assert fk.compare(subset, metric="epe")["p_seeds"].isna().all()
    notes = " ".join(fk.table(subset, baseline="base").notes)
    assert "not covered for base, with one seed" in notes and "1 seed of base; 2 seeds of ours" in notes


@pytest.mark.slow
def test_duplicate_seeds_are_reported(seed_results):
    duplicated = seed_results.isel(estimator=[0, 0, 3, 4]).assign_coords(estimator=list("abcd"))
    assert list(fk.verdict(duplicated, "duplicates")["status"].sort_index()) == ["warn", "warn", "pass", "pass"]
    assert "Some seeds of base have the same predictions" in " ".join(fk.table(duplicated).notes)
    assert "same predictions" not in " ".join(fk.table(seed_results).notes)


@pytest.mark.slow
def test_caption_lists_significance_scope(seed_results):
    five_pairs = seed_results.isel(pair=slice(5))
    without_baseline = seed_results.isel(estimator=slice(3, 8))
    notes = fk.benchmark_table({"A": seed_results, "B": five_pairs, "C": without_baseline}, baseline="base").notes
    assert "A and B: Scores are the mean ± the standard deviation over 3 seeds." in notes
    assert "A: * Differs significantly from the baseline base." in notes
    assert any(re.match("B: With 5 .* can be significant: the test needs 6.", note) for note in notes)


def test_variant_with_partial_uncertainty_has_no_ause(tmp_path):
    data = synthetic.write_custom(tmp_path / "data", {"a": synthetic.create_random_flow(0)})
    directories = [
        synthetic.write_predictions(tmp_path / name, {"a": synthetic.create_random_flow(seed)})
        for seed, name in enumerate("pq", 1)
    ]
    maps = synthetic.write_predictions(tmp_path / "maps", {"a": synthetic.create_random_flow(3)[..., 0]}, ".npy")
    results = fk.evaluate("custom", data, {"ours": directories}, uncertainty={"ours/1": maps})
    assert fk.plots.sparsification(results) is None
    assert any(re.search("ours .*no AUSE.*seeds", note) for note in fk.table(results).notes)
