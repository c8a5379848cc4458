"""The calibration check, on errors with a known scale factor."""

import re

import numpy as np
import pytest
from support.noisy_pairs import KINDS, SIZE, NoisyPair

import flowkit as fk


def get_calibration_verdict(kind, error_factor, metrics=("auce",)):
    scorer = fk.Scorer("custom", uncertainty_kind=kind, metrics=metrics)
    for seed in range(8):
        pair = NoisyPair(kind, seed, error_factor=error_factor)
        scorer.update(pair.flow, pair.ground_truth, uncertainty=pair.uncertainty)
    return fk.check(scorer.results()).set_index("id").loc["calibration"]


@pytest.mark.parametrize("kind", KINDS[2:])
@pytest.mark.parametrize(
    ("error_factor", "pattern"),
    [
        (1, "about"),
        (3, "too sure|overconfident"),
        (40, "too sure|overconfident"),
        (0.05, "too cautious|underconfident"),
    ],
)
def test_calibration_check_reports_scale_factor(kind, error_factor, pattern):
    verdict = get_calibration_verdict(kind, error_factor)
    assert verdict["status"] == ("pass" if error_factor == 1 else "warn")
    assert re.search(pattern, verdict["message"])
    assert verdict["figures"]["factor"] == pytest.approx(error_factor, rel=0.06)


def test_calibration_check_is_note_without_calibration_metric():
    assert get_calibration_verdict("std", 3, metrics=())["status"] == "note"
    assert "256" in get_calibration_verdict("std", 1e4)["message"]


def test_calibration_check_detects_wrong_distribution_shape():
    scorer = fk.Scorer("custom", uncertainty_kind="std", metrics="auce")
    errors = np.random.default_rng(0).choice([-0.7, 0.7], (*SIZE, 2))
    scorer.update(errors, 0 * errors, uncertainty=np.ones(SIZE))
    assert re.search(r"No (one|single) (scale )?factor", fk.verdict(scorer.results(), "calibration").message.item())
