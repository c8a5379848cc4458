"""`Scorer.merge` identifies duplicate pairs and conflicting metrics."""

import pickle
from functools import partial

import numpy as np
import pytest
from support import synthetic

import flowkit as fk


def create_scorer(errors, **options):
    scorer = fk.Scorer("custom", **options)
    for error in errors:
        scorer.update(synthetic.create_flow(error), synthetic.create_flow(0))
    return scorer


def compute_power(prediction, ground_truth, exponent=1):
    return np.linalg.norm(prediction - ground_truth, axis=-1) ** exponent


def create_closure(exponent):
    return lambda prediction, ground_truth: compute_power(prediction, ground_truth, exponent)


def test_merge_counts_sampler_padding_once_without_ids():
    merged = create_scorer([10, 1.5]).merge(create_scorer([0.5, 10]))
    assert merged.results().sizes["pair"] == 3
    assert merged.compute()["epe/all"] == pytest.approx(4)


def test_merge_keeps_identical_pairs_of_one_scorer():
    assert create_scorer([1]).merge(create_scorer([4, 4])).compute()["epe/all"] == pytest.approx(3)


def test_merge_keeps_identical_pairs_with_different_labels():
    scorers = [fk.Scorer("custom"), fk.Scorer("custom")]
    for scorer, scene in zip(scorers, "ab", strict=True):
        scorer.update(synthetic.create_flow(1), synthetic.create_flow(0), labels={"scene": scene})
    assert scorers[0].merge(scorers[1]).results().sizes["pair"] == 2


@pytest.mark.parametrize(
    "create_metric",
    [create_closure, lambda exponent: partial(compute_power, exponent=exponent)],
    ids=["closure", "partial"],
)
def test_merge_rejects_different_metric_functions_with_same_name(create_metric):
    def score(method, exponent):
        return create_scorer([exponent], method=method, metrics={"loss": create_metric(exponent)})

    with pytest.raises(fk.InputError, match="metric"):
        score("a", 1).merge(score("a", 2))
    with pytest.raises(fk.InputError, match="loss"):
        fk.merge([score("a", 1).results(), score("b", 2).results()])
    merged = fk.merge([score("a", 2).results(), score("b", 2).results()])
    assert fk.scores(merged).loss.values.ravel().tolist() == [4, 4]


def test_merge_accepts_pickled_scorer_with_metric_function():
    other = pickle.loads(pickle.dumps(create_scorer([3], metrics=compute_power)))
    assert create_scorer([1], metrics=compute_power).merge(other).compute()["compute_power/all"] == 2
