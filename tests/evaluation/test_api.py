"""Options of `evaluate`, passed on the command line."""

import re
from types import SimpleNamespace

import pytest
from support import synthetic
from support.synthetic import create_flow


@pytest.fixture
def three_pairs(tmp_path):
    """Return a dataset of three pairs with zero flow, and predictions with the errors 1, 2 and 6."""
    data = synthetic.write_custom(tmp_path / "data", dict.fromkeys("abc", create_flow(0)))
    flows = {"a": create_flow(1), "b": create_flow(2), "c": create_flow(6)}
    return SimpleNamespace(data=data, predictions=synthetic.write_predictions(tmp_path / "good", flows))


def test_prediction_options_apply_per_method(three_pairs, cli):
    methods = [argument for name in ("x", "y", "z=1") for argument in ("--pred", f"{name}={three_pairs.predictions}")]
    result = cli(
        "score", "custom", "--data", three_pairs.data, *methods, "--scale", "2", "--scale", "z=1=10,1", "--json"
    )
    assert [result.get_score(method=name)["value"] for name in ("x", "y", "z=1")] == [6, 6, 30]


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        (["--fit", "resise"], "'resise'.*'resize'"),
        (["--fit", "god=resize"], "'god'.*'good'"),
        (["--convention", "humanflow"], "humanflow.*general"),
        (["--metrics", "ause"], "uncertainty"),
        (["--metrics", "mci"], "frames"),
        (["--metrics", "eep"], "eep"),
        (["--eps", "-1"], "eps"),
        (["--scale", "nan"], "scale"),
        (["--baseline", "nobody"], "nobody"),
        (["--only", "scene=a"], "scene"),
        (["--compare", "window"], "--window"),
        (["--pred", "other=.", "--uncertainty", "."], "--uncertainty"),
        (["--pred", "good=."], "'good'"),
        (["--workers", "0"], "--workers"),
    ],
)
def test_invalid_option_exits_with_status_2(three_pairs, cli, options, pattern):
    result = cli("score", "custom", "--data", three_pairs.data, "--pred", three_pairs.predictions, *options)
    assert (result.status, result.out) == (2, "")
    assert re.search(pattern, result.err)
