"""RobustSpring scores each method against its prediction on the clean frames."""

import itertools
import shutil

import numpy as np
import pytest
from support import synthetic
from support.reports import run_template
from support.spring import PAIRS, compute_expected_scores, format_pair_id

import flowkit as fk


@pytest.fixture
def robust_flows(tmp_path):
    """Write two corruptions, snow with fewer pairs than fog, and return the predictions by corruption."""
    names = {"fog": [format_pair_id(*pair) for pair in PAIRS], "snow": [format_pair_id(*pair) for pair in PAIRS[:8]]}
    clean = {name: synthetic.create_random_flow(seed, 50) for seed, name in enumerate(names["fog"])}
    flows = {"clean": clean}
    for noise, (corruption, pair_ids) in enumerate(names.items(), 1):
        flows[corruption] = {
            name: clean[name] + synthetic.create_random_flow(99 + seed, 2 * noise) for seed, name in enumerate(pair_ids)
        }
        for scene, camera, frame in itertools.product({name[:4] for name in pair_ids}, ("left", "right"), (1, 2, 3)):
            path = f"data/{corruption}/test/{scene}/frame_{camera}/frame_{camera}_{frame:04d}.png"
            synthetic.write_array(tmp_path / path, np.zeros((*synthetic.SIZE, 3)))
    for corruption, predictions in flows.items():
        synthetic.write_predictions(tmp_path / f"ours/{corruption}/test", predictions)
        synthetic.write_predictions(
            tmp_path / f"zero/{corruption}", {name: 0 * flow for name, flow in predictions.items()}
        )
    return flows


@pytest.mark.slow
def test_robustness_is_distance_from_clean_prediction(tmp_path, robust_flows):
    results = fk.evaluate("robust-spring", tmp_path / "data", [tmp_path / "ours", tmp_path / "zero"], hash=True)
    expected = {}
    for corruption in ("fog", "snow"):
        clean = np.array([robust_flows["clean"][name] for name in robust_flows[corruption]], float)
        errors = np.linalg.norm(np.array(list(robust_flows[corruption].values())) - clean, axis=-1)
        expected[corruption] = compute_expected_scores(errors, np.linalg.norm(clean, axis=-1))
    by_corruption = fk.scores(results, by="corruption").sel(estimator="ours", region="all")
    overall = fk.scores(results).sel(region="all")
    for metric in ("epe", "out1", "fl"):
        expected_values = [scores[metric] for scores in expected.values()]
        assert by_corruption[metric].values == pytest.approx(expected_values, rel=1e-4)
        assert overall[metric].values == pytest.approx([np.mean(expected_values), 0], rel=1e-4)

    table = fk.table(results)
    assert "Zero flow is perfectly robust" in " ".join(table.notes) and not table.best.iloc[1].any()
    assert "perfectly robust" in fk.verdict(results, "beats-zero").loc["zero", "message"]
    assert "fail" not in set(fk.check(results)["status"]) and fk.verify(results, results) == []
    report = run_template("flow", tmp_path, results=results, save_figures=False)
    assert len(report.tables["epe-by-corruption"]) == 2 and report.page.count('alt="on clean frames"') == 6


def test_missing_clean_prediction_is_reported(tmp_path, robust_flows, cli):
    (tmp_path / f"ours/clean/test/{format_pair_id(*PAIRS[3])}.flo").unlink()
    result = cli("score", "robust-spring", "--data", tmp_path / "data", "--pred", tmp_path / "ours")
    assert result.status == 2 and f"clean/test/{format_pair_id(*PAIRS[3])}" in result.err


def test_predict_includes_clean_frames(tmp_path, robust_flows):
    fk.predict(fk.estimators.zero, "robust-spring", tmp_path / "data", tmp_path / "predicted")
    with pytest.raises(fk.InputError, match="clean/"):
        fk.evaluate("robust-spring", tmp_path / "data", tmp_path / "predicted")
    shutil.copytree(tmp_path / "data/fog", tmp_path / "data/clean")
    fk.predict(fk.estimators.zero, "robust-spring", tmp_path / "data", tmp_path / "predicted")
    results = fk.evaluate("robust-spring", tmp_path / "data", tmp_path / "predicted")
    assert set(results.corruption.values) == {"fog", "snow"}
