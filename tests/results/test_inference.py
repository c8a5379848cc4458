"""Confidence intervals and significance tests, compared with scipy and checked by simulation."""

import itertools

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from support import oracles, synthetic
from support.synthetic import create_flow

import flowkit as fk
from flowkit.results.inference import bootstrap_interval, compute_adjusted_p


@pytest.mark.slow
def test_bootstrap_interval_has_nominal_coverage_for_correlated_frames():
    rng, coverage_counts = np.random.default_rng(0), np.zeros(2)
    for _ in range(500):
        scene = np.repeat(np.arange(23), rng.integers(5, 51, 23))
        errors = rng.lognormal(-0.125, 0.5, 23)[scene] * rng.lognormal(-0.02, 0.2, len(scene))
        low, high = bootstrap_interval(errors, np.ones(len(errors)), scene)
        coverage_counts += low <= 1 <= high, abs(errors.mean() - 1) <= 1.96 * scipy.stats.sem(errors)
    assert 0.92 <= coverage_counts[0] / 500 <= 0.98
    assert coverage_counts[1] / 500 < 0.5


@pytest.mark.parametrize("count", [200, 30_000])
def test_bootstrap_interval_matches_t_interval_for_independent_values(count):
    values = np.random.default_rng(1).normal(0, 1, count)
    expected = scipy.stats.t.interval(0.95, count - 1, values.mean(), error := scipy.stats.sem(values))
    assert bootstrap_interval(values, np.ones(count), np.arange(count)) == pytest.approx(expected, abs=0.25 * error)


def test_interval_with_outlier_is_clipped_to_sequence_scores():
    scorer = fk.Scorer("custom")
    errors = np.random.default_rng(0).uniform(0.04, 0.06, 300)
    errors[7] = 100
    scorer.update(np.array([create_flow(error, size=(2, 3)) for error in errors]), np.zeros((300, 2, 3, 2)))
    row = fk.summarize(scorer.results()).query("metric == 'epe'").iloc[0]
    assert errors.min() <= row["low"] < row["value"] < row["high"] <= 100


def test_too_few_sequences_give_note_instead_of_interval(two_methods):
    results = fk.evaluate("custom", *two_methods, only={"sequence": ["s0", "s1", "s2", "s3"]})
    assert fk.summarize(results)["low"].isna().all()
    assert any("interval" in note and "4 sequences" in note for note in fk.table(results).notes)


def evaluate_errors(directory, errors, frame_count=2):
    """Return results for a method × scene array of EPEs. All frames of a scene are identical."""
    ids = {f"s{scene}_{frame}": scene for scene in range(errors.shape[1]) for frame in range(frame_count)}
    data = synthetic.write_custom(
        directory / "data", dict.fromkeys(ids, synthetic.create_flow(0, size=(2, 3))), sequence=list(ids.values())
    )
    directories = [
        synthetic.write_predictions(
            directory / f"m{index}",
            {name: synthetic.create_flow(method_errors[scene], size=(2, 3)) for name, scene in ids.items()},
        )
        for index, method_errors in enumerate(errors)
    ]
    return fk.evaluate("custom", data, directories)


@pytest.mark.parametrize("scene_count", [4, 9, 30])
def test_p_value_matches_permutation_test_over_scenes(scene_count, tmp_path):
    errors = np.random.default_rng(scene_count).lognormal([[0], [0.3]], 0.4, (2, scene_count))
    (row,) = fk.compare(evaluate_errors(tmp_path, errors)).query("metric == 'epe'").itertuples()
    expected = scipy.stats.permutation_test(
        (errors[0] - errors[1],), np.sum, permutation_type="samples", random_state=0
    ).pvalue
    assert row.p == pytest.approx(expected, abs=0.01 if scene_count > 13 else 1e-12)
    assert row.significant == (expected <= 0.05)


@pytest.mark.slow
def test_p_value_is_1_for_equal_methods_and_bounded_by_scene_count(tmp_path, cli):
    results = evaluate_errors(tmp_path, np.array([[1.0] * 5, [1] * 5, [2] * 5]))
    assert fk.compare(results).query("metric == 'epe'")["p"].tolist() == [1, 1 / 16, 1 / 16]
    fk.save_results(results, tmp_path / "r.nc")
    text = cli("score", tmp_path / "r.nc").out
    assert "too few sequences" in text and "training" in text


@pytest.mark.slow
@given(st.integers(0, 2**32 - 1), st.integers(2, 7), st.integers(1, 5))
def test_adjusted_p_values_match_oracle(seed, scene_count, comparison_count):
    differences = np.random.default_rng(seed).normal(0.5, 1, (comparison_count, scene_count))
    assert compute_adjusted_p(differences).tolist() == oracles.compute_adjusted_p_values(differences)


def simulate_p_values(rng, scene_count, method_count, difficulty_std, gain=0):
    """Return adjusted p values for all pairs of simulated methods. `gain` is the first one's relative error reduction.

    A scene has 5 to 50 frames and a log-normal difficulty. A method's error on it has 20 % of log-normal noise.
    """
    weights = rng.integers(5, 51, scene_count) * rng.lognormal(0, difficulty_std, scene_count)
    totals = weights * rng.lognormal(0, 0.2, (method_count, scene_count))
    totals[0] *= 1 - gain
    return compute_adjusted_p(np.array([first - second for first, second in itertools.combinations(totals, 2)]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scene_count", "method_count", "difficulty_std", "trial_count"),
    [(8, 2, 1.3, 3000), (8, 8, 0.5, 1000), (23, 4, 1.3, 1000)],
)
def test_false_positive_rate_is_controlled(scene_count, method_count, difficulty_std, trial_count):
    rng = np.random.default_rng(0)
    min_p_values = [simulate_p_values(rng, scene_count, method_count, difficulty_std).min() for _ in range(trial_count)]
    assert 0.03 < np.mean(np.array(min_p_values) <= 0.05) <= 0.06


@pytest.mark.slow
@pytest.mark.parametrize("method_count", [2, 8])
def test_gain_of_40_percent_on_23_scenes_is_detected(method_count):
    rng = np.random.default_rng(0)
    assert np.mean([simulate_p_values(rng, 23, method_count, 1.3, gain=0.4)[0] <= 0.05 for _ in range(100)]) >= 0.8
