"""Validation of the options in a study file."""

import json
import re
from unittest.mock import patch

import pytest
from support.scenarios import (
    run_study_without_notebooks,
    write_kitti_scenario,
    write_manifest_scenario,
    write_piv_scenario,
)

import flowkit as fk


@pytest.mark.slow
def test_study_option_must_apply_to_one_benchmark(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_kitti_scenario(tmp_path / "kitti")
    write_piv_scenario(tmp_path / "piv")
    study = {
        "options": {"compare": "window", "window": 8},
        "benchmarks": {"kitti2015": "kitti/data", "piv": "piv/data"},
        "methods": {
            "a": {"program": "other", "y_axis": "down", "predictions": {"kitti2015": "kitti/a", "piv": "piv/a"}}
        },
    }
    (tmp_path / "study.yml").write_text(json.dumps(study))
    results = run_study_without_notebooks("study.yml")
    assert [(run.attrs["compare"], run.attrs["window"]) for run in results.values()] == [("centres", 0), ("window", 8)]

    study["methods"]["a"] = {"predictions": {"kitti2015": "kitti/a"}}
    del study["benchmarks"]["piv"]
    (tmp_path / "study.yml").write_text(json.dumps(study))
    with pytest.raises(fk.InputError, match=r'compare.*"window"'):
        run_study_without_notebooks("study.yml")


@pytest.mark.slow
def test_skipped_options_have_notes_when_scored_and_when_reused(tmp_path, cli):
    options = {"convention": "u2flow", "metrics": ["aae", "auroc", "epe/fg"], "boundaries": True, "baseline": "zero"}
    options |= {"split": "training", "only": {"frame": [0, 1]}}
    study = {"options": options, "benchmarks": {}, "methods": {}}
    for benchmark, methods in {"kitti2015": ["dis", "zero"], "piv": ["dis"]}.items():
        data, directories = fk.samples.example(benchmark)
        study["benchmarks"][benchmark] = str(data)
        for method in methods:
            study["methods"].setdefault(method, {"predictions": {}})["predictions"][benchmark] = str(
                directories[method]
            )
    (tmp_path / "study.yml").write_text(json.dumps(study))
    arguments = ("run", tmp_path / "study.yml", "--out", tmp_path / "out", "--no-reports")
    scored = cli(*arguments)
    assert sorted(re.findall(r"(\w+): The option (.*) is skipped", scored.out)) == [
        ("kitti2015", "boundaries: True"),
        ("piv", "baseline: zero"),
        ("piv", "convention: u2flow"),
        ("piv", "metrics: auroc"),
        ("piv", "metrics: epe/fg"),
        ("piv", "only: frame=0,1"),
        ("piv", "split: training"),
    ], scored.err
    with patch("flowkit.workflows.study.evaluate", side_effect=AssertionError):
        assert cli(*arguments).out == scored.out
    assert "aae" in fk.scores(tmp_path / "out/piv/results.nc")
    assert "convention: u2flow is skipped" in (tmp_path / "out/piv/scores.json").read_text("utf-8")

    study["options"] = {"metrics": ["aee"]}
    (tmp_path / "study.yml").write_text(json.dumps(study))
    result = cli(*arguments)
    assert result.status == 2 and "'aee'" in result.err


@pytest.mark.parametrize("option", ["uncertainty", "occlusion"])
def test_study_rejects_single_map_directory_for_several_seeds(option, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_kitti_scenario(tmp_path)
    method = {option: "maps", "predictions": {"kitti2015": ["a", "b"]}}
    (tmp_path / "study.yml").write_text(json.dumps({"benchmarks": {"kitti2015": "data"}, "methods": {"ours": method}}))
    with pytest.raises(fk.InputError, match=rf"study\.yml.*ours.*{option}: maps"):
        run_study_without_notebooks("study.yml")


@pytest.mark.slow
def test_study_accepts_training_manifest_with_name_similar_to_benchmark(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_kitti_scenario(tmp_path / "kitti")
    write_manifest_scenario(tmp_path / "custom")
    manifest = tmp_path / "custom/events.yml"
    manifest.write_text(manifest.read_text().replace("events", "sintel2"))
    benchmarks = {"kitti2015": "kitti/data", "second": {"benchmark": "custom/events.yml", "data": "custom/data"}}
    method = {"trained_on": "second", "predictions": {"kitti2015": "kitti/b", "second": "custom/b"}}
    (tmp_path / "study.yml").write_text(json.dumps({"benchmarks": benchmarks, "methods": {"ours": method}}))
    assert ["†" in str(fk.table(results)) for results in run_study_without_notebooks("study.yml").values()] == [
        False,
        True,
    ]
