"""Error messages name keywords in Python, and flags on the command line."""

import ast
import re
from pathlib import Path

import pytest
from support import synthetic
from support.synthetic import create_flow

import flowkit as fk
from flowkit.errors import RegressionError

PACKAGE = Path(fk.__file__).parent


def test_error_names_keywords_in_python_and_flags_in_cli(tmp_path, cli):
    ground_truth = synthetic.write_array(tmp_path / "ground_truth.flo", create_flow(1))
    half_size = synthetic.write_array(tmp_path / "half_size.flo", create_flow(0.5, size=(12, 20)))
    with pytest.raises(fk.InputError, match='fit="resize"') as error:
        fk.evaluate("custom", ground_truth, half_size)
    assert "--" not in str(error.value)
    message = cli("score", ground_truth, half_size).err
    assert "--fit resize " in message and "`" not in message
    with pytest.raises(fk.InputError, match=r"conventions.*'convention'"):
        fk.evaluate("custom", ground_truth, half_size, conventions="raft")
    with pytest.raises(fk.InputError, match="`allow_missing="):
        fk.Scorer("custom", allow_missing=True)


@pytest.mark.slow
def test_errors_outside_cli_name_no_flags():
    flags = []
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("cli/*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "").endswith(("InputError", "UndecidedError")):
                flags += [(path.name, flag) for flag in re.findall(r"--[a-z-]+", ast.unparse(node))]
    assert flags in ([], [("executor.py", "--scheduler")])  # --scheduler has no equivalent keyword


def test_combined_error_has_one_line_per_problem():
    assert str(fk.InputError.of("abc")).splitlines() == ["3 problems:", "- a", "- b", "- c"]
    assert str(fk.InputError.of(range(53))).splitlines()[-2:] == ["- 49", "- and 3 more"]


def test_regression_error_lists_every_regression():
    regressions = [f"score {index}" for index in range(200)]
    assert str(RegressionError(regressions)).split("\n- ")[1:] == regressions
