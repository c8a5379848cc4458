"""The check of the direction of an uncertainty."""

import numpy as np
import pytest
from support import synthetic
from support.synthetic import create_flow, create_random_flow
from support.verdicts import get_verdict, parse_keywords

import flowkit as fk


@pytest.mark.parametrize(
    ("transform", "kind", "status"),
    [
        (np.array, "score", "pass"),
        (np.negative, "score", "fail"),
        (np.negative, "confidence", "pass"),
        (np.array, "confidence", "fail"),
        (np.ones_like, "score", "warn"),
    ],
)
def test_uncertainty_direction_detects_reversed_map(tmp_path, evaluate_flows, transform, kind, status):
    pair_ids = synthetic.write_kitti(tmp_path, [create_flow(0)])
    uncertainty_directory = synthetic.write_predictions(
        tmp_path / "uncertainty", {pair_ids[0]: transform(abs(create_random_flow(0)[..., 0]))}, ".npy"
    )
    results = evaluate_flows(
        "kitti2015", pair_ids, {"m": [create_random_flow(0)]}, uncertainty=uncertainty_directory, uncertainty_kind=kind
    )
    verdict, other = (
        get_verdict(results, "uncertainty-direction"),
        -transform(abs(create_random_flow(0)[..., 0])) * (-1 if kind == "confidence" else 1),
    )
    assert verdict.status == status
    if status == "fail":
        options = {"uncertainty": uncertainty_directory, **parse_keywords(verdict.message)}
        repaired = evaluate_flows("kitti2015", pair_ids, {"m": [create_random_flow(0)]}, **options)
        assert get_verdict(repaired, "uncertainty-direction").status == "pass"
    assert verdict.figures["ause_reversed"] == pytest.approx(
        fk.metrics.ause(fk.metrics.per_pixel(create_random_flow(0), create_flow(0)), other)
    )
