"""The recorded command reproduces a run, and `verify` lists what changed."""

import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from support import synthetic
from support.synthetic import create_flow

import flowkit as fk
from flowkit.results.provenance import format_command


@pytest.mark.slow
def test_verify_lists_changed_files_and_scores(two_methods, tmp_path, cli):
    data, directories = two_methods
    result = cli("score", "custom", "--data", data, "--pred", directories["a"], "--hash", "--save", tmp_path / "r.nc")
    assert result.status == 0
    data = shutil.copytree(data, tmp_path / "moved/data")
    predictions = shutil.copytree(directories["a"], tmp_path / "moved/a")
    rerun = ("score", "custom", "--data", data, "--pred", predictions, "--verify", tmp_path / "r.nc", "--json")
    unchanged = cli(*rerun).json
    assert unchanged["changed"] == []
    assert unchanged["fingerprint"] == cli("score", tmp_path / "r.nc", "--json").json["fingerprint"]
    synthetic.write_array(predictions / "s0_2.flo", create_flow(13))
    result = cli(*rerun)
    assert result.status == 1
    assert "a: s0_2.flo" in result.err
    assert re.search(r"a: epe .*8\.33333.*9\.33333", result.err)


def test_recorded_command_reproduces_scores(two_methods, cli):
    methods = {"it's <b>": two_methods[1]["a"], "=1+1": two_methods[1]["b"]}
    options = {
        "scale": {"=1+1": (2, 3)},
        "repair": "swap",
        "only": {"sequence": ["s1", "s2"]},
        "metrics": ["aae", "nepe"],
    }
    results = fk.evaluate(
        "custom", two_methods[0], methods, **options, eps=0.5, allow_missing=True, convention="pooled"
    )
    tokens = shlex.split(format_command(results))
    assert (tokens[:2], tokens[-2]) == (["flowkit", "report"], "--out")
    rerun = cli("score", *tokens[2:-2], "--json").json["scores"]
    assert [(row["method"], row["value"]) for row in rerun] == list(
        fk.summarize(results)[["method", "value"]].itertuples(index=False)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "select",
    [
        lambda results: results.sel(estimator=["third"]),
        lambda results: results.where(results.scene.isin(["b", "e"]), drop=True).assign_coords(estimator=list("xyz")),
        lambda results: results.isel(pair=[0, 5, 17]),
    ],
)
@pytest.mark.parametrize("has_index", [False, True])
def test_command_of_slice_reproduces_slice(sintel_run, cli, select, has_index):
    subset = select(sintel_run.results)
    tokens = shlex.split(format_command(subset, fk.ScoredFiles(subset).index if has_index else None))
    rerun = pd.DataFrame(cli("score", *tokens[2:-2], "--json").json["scores"])
    assert (
        rerun[["method", "subset", "pairs"]].values.tolist()
        == fk.summarize(subset)[["method", "subset", "pairs"]].values.tolist()
    )
    np.testing.assert_allclose(rerun["value"].astype(float), fk.summarize(subset)["value"])
    if has_index and subset.sizes["pair"] == 8:
        assert "scene=b,e" in tokens


def test_relabelled_pairs_have_no_command(sintel_run):
    index = fk.ScoredFiles(sintel_run.results).index
    assert format_command(sintel_run.results, index)
    assert not format_command(sintel_run.results.assign_coords(scene=("pair", np.arange(24))), index)
    assert not format_command(
        sintel_run.results.assign_coords(pair=sintel_run.results.pair.values[::-1]).isel(pair=slice(3)), index
    )
