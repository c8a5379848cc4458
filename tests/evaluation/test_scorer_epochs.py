"""A `Scorer` in a training loop: `compute`, `reset` and logged warnings."""

import re

import numpy as np
import pytest
from support import oracles, synthetic

import flowkit as fk

GROUND_TRUTHS = np.array([synthetic.create_random_flow(seed) for seed in range(6)])
FLOWS = GROUND_TRUTHS + np.array([synthetic.create_random_flow(10 + seed, 1) for seed in range(6)])


def test_compute_returns_finite_floats_and_reset_clears_pairs():
    scorer = fk.Scorer("sintel")
    scorer.update(FLOWS + 9, GROUND_TRUTHS, regions={"occ": GROUND_TRUTHS[..., 0] > 0})
    scorer.reset()
    with pytest.raises(fk.InputError, match="no pairs"):
        scorer.compute()
    scorer.update(FLOWS, GROUND_TRUTHS, labels={"pass": ["final"] * 2 + ["clean"] * 4})
    scores = scorer.compute()
    errors = oracles.compute_endpoint_error(FLOWS, GROUND_TRUTHS)
    expected = {
        "epe/all": errors.mean(),
        "final/epe/all": errors[:2].mean(),
        "clean/out1/all": 100 * (errors[2:] > 1).mean(),
    }
    assert {key: scores[key] for key in expected} == pytest.approx(expected, rel=1e-5)
    assert "epe/s40+" not in scores and "epe/occ" not in scores
    assert all(type(value) is float and np.isfinite(value) for value in scores.values())
    assert scorer.compute() == scores


def test_compute_logs_vector_fault(caplog):
    for flows, fault_count in ((FLOWS, 0), (FLOWS[..., ::-1], 1)):
        scorer = fk.Scorer("custom")
        scorer.update(flows, GROUND_TRUTHS)
        scorer.compute()
        assert caplog.text.count("swapped") == fault_count


def test_padded_pair_counts_once_and_second_epoch_is_rejected():
    scorer = fk.Scorer("kitti2015")
    scorer.update(FLOWS, GROUND_TRUTHS, labels={"id": range(6)})
    first_scores = scorer.compute()
    scorer.update(FLOWS[:2] + 3, GROUND_TRUTHS[:2], labels={"id": [0, 1]})
    assert scorer.compute() == first_scores
    scorer.update(FLOWS + 3, GROUND_TRUTHS, labels={"id": range(6)})
    with pytest.raises(fk.InputError, match="reset"):
        scorer.compute()


def test_repeated_id_with_new_prediction_is_logged(caplog):
    scorer = fk.Scorer("custom")
    ground_truth = np.ones((4, 6, 2), np.float32)
    for pair, error in (("a", 20), ("a", 1), ("b", 1), ("c", 1)):
        scorer.update(ground_truth + error, ground_truth, labels={"id": pair})
    scorer.compute()
    assert re.search(r"\ba\b.*(another|different) prediction", caplog.text)
