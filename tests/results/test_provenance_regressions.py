"""The regression gate: `find_regressions`, ``--fail-if-worse-than`` and a study's ``fail_if_worse_than``."""

import json
import re
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from support import oracles, synthetic
from support.synthetic import SIZE, create_flow, create_random_flow

import flowkit as fk

SCENES = "abcde"
GROUND_TRUTHS = {f"{scene}/frame_0001": create_random_flow(seed) for seed, scene in enumerate(SCENES)}
ERRORS = {
    "old": {"clean": [1, 1, 1, 1, 1], "final": [2, 2, 2, 2, 2]},
    "better": {"clean": [0.5, 1, 1, 1, 1], "final": [1, 1, 1, 1, 2.9]},
    "worse": {"clean": [0.5, 1, 1, 1, 1], "final": [2.1, 2.5, 1.9, 2.3, 2.2]},
}
"""Each scene's EPE. On the final pass, the method worse has a mean of 2.2, which is 10 % over that of old."""


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    """A directory with the dataset, each method's predictions, and the results of the method old in old.nc."""
    directory = tmp_path_factory.mktemp("project")
    synthetic.write_sintel(directory / "data", GROUND_TRUTHS)
    for method, errors_by_pass in ERRORS.items():
        for name, errors in errors_by_pass.items():
            flows = {pair: flow + create_flow(u) for (pair, flow), u in zip(GROUND_TRUTHS.items(), errors, strict=True)}
            synthetic.write_predictions(directory / method / name, flows)
    with chdir(directory):
        fk.save_results(evaluate("old"), "old.nc")
    return directory


@pytest.fixture(autouse=True)
def working_directory(project_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(project_directory, tmp_path / "project"))


def evaluate(predictions, **options):
    return fk.evaluate("sintel", "data", predictions, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "tolerance", "expected_count"),
    [("old", "0%", 0), ("better", "0%", 0), ("worse", "0%", 1), ("worse", "9.9%", 1), ("worse", "10.1%", 0)],
)
def test_gate_fires_only_beyond_tolerance(method, tolerance, expected_count):
    assert len(fk.find_regressions(evaluate({"renamed": method}), "old.nc", tolerance)) == expected_count


@pytest.mark.slow
def test_regression_names_score_pass_and_worst_sequences():
    (regression,) = fk.find_regressions(evaluate("worse").isel(pair=slice(None, None, -1)), "old.nc")
    assert re.match(r"worse: EPE all.*final was 2 and is 2\.2\.", regression)
    assert re.findall(r"scene=(\w) \(2 → ([\d.]+)\)", regression) == [("b", "2.5"), ("d", "2.3"), ("e", "2.2")]


@pytest.mark.slow
def test_gate_follows_direction_of_metric():
    worse, old = (evaluate(method, metrics=["wauc"], only={"pass": "final"}) for method in ("worse", "old"))
    expected = oracles.compute_wauc(np.array(ERRORS["worse"]["final"]))
    (regression,) = (line for line in fk.find_regressions(worse, old) if "WAUC" in line)
    assert float(re.search(r"is ([\d.]+)\.", regression)[1]) == pytest.approx(expected, rel=0.03)
    assert fk.find_regressions(old, worse) == []


@pytest.mark.slow
def test_reference_is_averaged_under_current_convention():
    valid = np.ones((2, *SIZE), bool)
    valid[0, 1:] = False

    def score(convention):
        scorer = fk.Scorer("custom", convention=convention)
        scorer.update(np.array([create_flow(1), create_flow(2)]), np.zeros((2, *SIZE, 2)), valid)
        return scorer.results()

    assert fk.scores(score("pooled")).epe.item() > 1.2 * fk.scores(score("standard")).epe.item()
    assert fk.find_regressions(score("pooled"), score("standard")) == []


@pytest.mark.slow
def test_methods_are_matched_by_name_or_by_elimination():
    reference = evaluate({"ours": "old", "baseline": "worse"})
    assert fk.find_regressions(evaluate({"baseline": "worse", "ours": "old"}), reference) == []
    (regression,) = fk.find_regressions(evaluate({"baseline": "worse", "renamed": "worse"}), reference)
    assert regression.startswith("renamed:")
    with pytest.raises(fk.InputError, match=r"renamed.*ours, baseline"):
        fk.find_regressions(evaluate({"renamed": "old"}), reference)
    with pytest.raises(fk.InputError, match="ours could not be scored"):
        fk.find_regressions(evaluate({"baseline": "worse", "ours": "missing"}, keep_going=True), reference)


@pytest.mark.slow
def test_seeds_are_compared_by_their_mean():
    seeds = evaluate({"ours": ["old", "worse"]})
    assert "is 2.1." in fk.find_regressions(seeds, "old.nc", "4.9%")[0]
    assert fk.find_regressions(seeds, "old.nc", "5.1%") == []


@pytest.mark.slow
def test_reference_of_other_data_is_rejected():
    with pytest.raises(fk.InputError, match=r"lacks.*clean/b/frame_0001"):
        fk.find_regressions(evaluate("old", only={"scene": "a"}), "old.nc")
    with pytest.raises(fk.InputError, match=r"benchmark.*custom.*sintel"):
        fk.find_regressions(
            fk.evaluate("custom", "data/training/flow/a/frame_0001.flo", "old/clean/a/frame_0001.flo"), "old.nc"
        )
    synthetic.write_sintel(Path("data"), {pair: -flow for pair, flow in GROUND_TRUTHS.items()})
    with pytest.raises(fk.InputError, match="same ground truth"):
        fk.find_regressions(evaluate("old"), "old.nc")


@pytest.mark.slow
@pytest.mark.parametrize("tolerance", [0.02, "2", "-2%", "nan%", "2,5%"])
def test_tolerance_must_be_percentage(tolerance):
    with pytest.raises(fk.InputError, match=f"tolerance.*{tolerance}"):
        fk.find_regressions("old.nc", "old.nc", tolerance)


@pytest.mark.slow
def test_score_sets_exit_status_and_keeps_reference(cli):
    command = ("score", "sintel", "--data", "data", "--pred", "worse", "--fail-if-worse-than", "old.nc")
    failed = cli(*command, "--tolerance", "2%", "--save", "new.nc", "--json")
    assert failed.status == 1 and "scene=b" in failed.err and json.loads(failed.out)["scores"]
    assert cli("score", "new.nc", "--fail-if-worse-than", "old.nc", "--tolerance", "11%").status == 0
    assert cli("score", "new.nc", "--tolerance", "11%").status == 2

    content = Path("old.nc").read_bytes()
    assert cli(*command, "--save", "old.nc", "--force").status == 2
    assert cli(*command, "--only", "scene=a", "--save", "subset.nc").status == 2
    assert Path("old.nc").read_bytes() == content and not Path("subset.nc").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("tolerance", "expected_status"), [("2%", 1), ("11%", 0)])
def test_study_writes_output_and_sets_exit_status(cli, tolerance, expected_status):
    study = {
        "options": {"tolerance": tolerance},
        "benchmarks": {"sintel": {"data": "data", "fail_if_worse_than": "old.nc"}},
        "methods": {"ours": {"predictions": {"sintel": "worse"}}},
    }
    Path("study.yml").write_text(json.dumps(study))
    for _ in range(2):  # the second run reuses the results
        result = cli("run", "study.yml", "--out", "out", "--no-reports")
        assert (result.status, "scene=b" in result.err) == (expected_status, bool(expected_status))
        assert "Comparison of methods" in result.out
    assert Path("out/sintel/results.nc").exists()


@pytest.mark.slow
def test_study_rejects_tolerance_without_reference():
    benchmarks = {"sintel": {"data": "data", "tolerance": "2%"}}
    Path("study.yml").write_text(
        json.dumps({"benchmarks": benchmarks, "methods": {"ours": {"predictions": {"sintel": "old"}}}})
    )
    with pytest.raises(fk.InputError, match=r"tolerance.*fail_if_worse_than"):
        fk.run_study("study.yml", "out", reports=False)
