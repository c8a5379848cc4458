"""Runs with missing or corrupt prediction files."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from support import synthetic
from support.synthetic import create_flow

import flowkit as fk


@pytest.fixture
def three_pairs(tmp_path):
    """Return a dataset of three pairs with zero flow, and predictions with the errors 1, 2 and 6."""
    data = synthetic.write_custom(tmp_path / "data", dict.fromkeys("abc", create_flow(0)))
    flows = {"a": create_flow(1), "b": create_flow(2), "c": create_flow(6)}
    return SimpleNamespace(data=data, predictions=synthetic.write_predictions(tmp_path / "good", flows))


@pytest.mark.slow
def test_different_pair_sets_are_scored_on_their_intersection(tmp_path, three_pairs, cli):
    partial_directory = synthetic.write_predictions(tmp_path / "fewer", {"a": create_flow(2), "b": create_flow(2)})
    command = (
        "score",
        "custom",
        "--data",
        three_pairs.data,
        "--pred",
        three_pairs.predictions,
        "--pred",
        partial_directory,
    )
    result = cli(*command)
    assert result.status == 2
    assert re.search(r"1 of 3.*\bc\b", result.err)
    result = cli(*command, "--allow-missing", "--json")
    assert [result.get_score(method=name)["value"] for name in ("good", "fewer")] == [1.5, 2]
    text = cli(*command, "--allow-missing").out
    assert all("2 of 3" in line for line in text.splitlines() if "convention" in line)
    assert "same pairs" in text


def test_all_bad_files_are_reported_and_existing_output_is_kept(tmp_path, three_pairs, cli):
    bad_directory = synthetic.write_predictions(tmp_path / "bad", {"a": create_flow(np.nan), "b": create_flow(0)})
    (bad_directory / "b.flo").write_bytes((bad_directory / "b.flo").read_bytes()[:-1])
    results_path = tmp_path / "results.nc"
    results_path.write_text("earlier")
    result = cli(
        "score",
        "custom",
        "--data",
        three_pairs.data,
        "--pred",
        three_pairs.predictions,
        "--pred",
        bad_directory,
        "--save",
        results_path,
        "--force",
    )
    assert (result.status, result.out, results_path.read_text()) == (2, "", "earlier")
    for pattern in (r"\b3 (problems|errors)", r"a\.flo.*NaN.*960", r"b\.flo", r": c\b"):
        assert re.search(pattern, result.err)


@pytest.mark.slow
def test_keep_going_scores_valid_methods_and_lists_broken_methods(tmp_path, three_pairs, cli):
    broken = {"nan": dict.fromkeys("abc", create_flow(np.nan)), "partial": {"a": create_flow(0)}, "absent": {}}
    arguments = [
        argument
        for name, flows in broken.items()
        for argument in ("--pred", synthetic.write_predictions(tmp_path / name, flows))
    ]
    command = ("score", "custom", "--data", three_pairs.data, *arguments, "--keep-going")
    result = cli(*command, "--pred", three_pairs.predictions, "--json")
    assert (result.get_score()["method"], result.get_score()["value"], set(result.json["broken"])) == (
        "good",
        3,
        set(broken),
    )
    assert "NaN" in result.get_check("input", "nan")["message"]
    assert cli(*command, "--pred", three_pairs.predictions).out.count("Not scored") == 3
    assert [cli(*command, "--pred", three_pairs.predictions, "--strict").status, cli(*command).status] == [1, 2]


def test_broken_method_does_not_restrict_pair_set(tmp_path, three_pairs):
    methods = {
        "good": three_pairs.predictions,
        "broken": synthetic.write_predictions(tmp_path / "broken", {"a": create_flow(np.inf)}),
    }
    assert fk.evaluate("custom", three_pairs.data, methods, keep_going=True, allow_missing=True).sizes["pair"] == 3
