import hashlib
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
from support.files import get_error_message, write_file

import flowkit as fk

SOURCE = """
from dataclasses import dataclass
import numpy as np

def estimate_flow(image1, image2, u=1):
    return np.full((*image1.shape[:2], 2), u, np.float32)

def build(checkpoint, gain=1):
    with open(checkpoint) as file:
        u = float(file.read()) * gain
    return lambda image1, image2: estimate_flow(image1, image2, u)

def build_default():
    return estimate_flow

@dataclass
class Constant:
    u: float = 7
    def __call__(self, *frames):
        return estimate_flow(*frames, self.u)

instance = Constant(8)
number = 3
"""


@pytest.fixture
def run_predict(pair_ids, cli):
    write_file(Path("code/flow_model.py"), SOURCE)
    write_file(Path("weights.txt"), "2.5")
    return lambda *arguments: cli("predict", "sintel", "--data", "data", "--out", "out", "--method", *arguments)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("code/flow_model.py:estimate_flow", 1),
        ("code/flow_model.py:estimate_flow --argument u=4", 4),
        ("code/flow_model.py:build --checkpoint weights.txt --argument gain=2", 5),
        ("code/flow_model.py:build_default", 1),
        ("code/flow_model.py:Constant", 7),
        ("code/flow_model.py:instance", 8),
        ("package.flow_model:instance", 8),
    ],
)
def test_entry_point_gives_model(run_predict, pair_ids, arguments, expected):
    write_file(Path("package/flow_model.py"), SOURCE)
    search_path = sys.path.copy()
    result = run_predict(*arguments.split())
    assert result.status == 0, result.err
    assert (cv2.readOpticalFlow(f"out/{pair_ids[-1]}.flo") == expected).all()
    assert sys.path == search_path
    assert "package.flow_model" not in sys.modules


@pytest.mark.parametrize(
    ("arguments", "fragments"),
    [
        ("missing.py:f", ["missing.py"]),
        ("missing.onnx", ["missing.onnx"]),
        ("code/flow_model.py", ["FILE.py:NAME"]),
        ("code/flow_model.py:estimate_flo", ["estimate_flo'", "estimate_flow"]),
        ("code/flow_model.py:number", ["number", "int"]),
        ("code/flow_model.py:build", ["build", "checkpoint"]),
        ("code/flow_model.py:build --checkpoint none.pt", ["none.pt"]),
        ("code/flow_model.py:estimate_flow --checkpoint weights.txt", ["--checkpoint weights.txt"]),
        ("code/flow_model.py:estimate_flow --argument u", ["--argument", "NAME=VALUE"]),
        ("dis --checkpoint weights.txt", ["--checkpoint", "dis"]),
        ("no_such_module:f", ["no_such_module"]),
        ("broken.py:f", ["broken.py, line 2", "ZeroDivisionError"]),
    ],
)
def test_invalid_entry_point_is_explained(run_predict, arguments, fragments):
    write_file(Path("broken.py"), "\n1 / 0")
    message = get_error_message(run_predict(*arguments.split()))
    assert all(fragment in message for fragment in fragments), message


def test_record_has_hashes_and_commit_and_no_untyped_path(run_predict, pair_ids, tmp_path):
    def run_git(*arguments):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org", *arguments]
        return subprocess.run(command, cwd="code", check=True, capture_output=True, text=True).stdout.strip()

    run_git("init")
    run_git("add", ".")
    run_git("commit", "-m", "Add a model")
    run_predict("code/flow_model.py:build", "--checkpoint", "weights.txt", "--argument", "gain=2", "--pad-to", 8)
    record = json.loads(Path("out/sintel-training.model.json").read_text())
    expected = {"entry_point": "code/flow_model.py:build", "checkpoint": "weights.txt", "arguments": {"gain": 2}}
    assert record["options"] == expected | {"pad_to": 8}
    assert record["source_sha256"] == hashlib.sha256(SOURCE.encode()).hexdigest()
    assert record["checkpoint_sha256"] == hashlib.sha256(b"2.5").hexdigest()
    assert record["git_commit"] == run_git("rev-parse", "HEAD")
    assert list(record["pairs"]) == pair_ids
    assert all(pair["runtime_ms"] > 0 for pair in record["pairs"].values())
    for path in Path("out").rglob("*.json"):
        assert tmp_path.name not in path.read_text()

    stored = json.loads(fk.evaluate("sintel", "data", "out")["method_model"].item())
    assert stored.items() >= (expected | {"git_commit": record["git_commit"]}).items()


def test_script_may_parse_arguments_and_change_directory(run_predict, pair_ids, tmp_path):
    script = "import argparse, os\nargparse.ArgumentParser().parse_args()\nos.chdir('code')\n"
    factory = "def load(device='cpu', checkpoint=None):\n    return build(os.path.join('..', checkpoint))"
    write_file(Path("script.py"), script + SOURCE + factory)
    assert run_predict("script.py:load", "--checkpoint", "weights.txt").status == 0
    assert Path.cwd() == tmp_path
    assert (cv2.readOpticalFlow(f"out/{pair_ids[0]}.flo") == 2.5).all()


def test_module_that_host_imported_is_loaded_again_and_restored(pair_ids, monkeypatch):
    write_file(Path("library/host_model.py"), SOURCE)
    monkeypatch.syspath_prepend(Path("library").absolute())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module = importlib.import_module("host_model")
    write_file(Path("library/host_model.py"), SOURCE.replace("u=1", "u=3"))
    fk.predict("host_model:estimate_flow", "sintel", "data", "out")
    assert sys.modules.pop("host_model") is module
    assert (cv2.readOpticalFlow(f"out/{pair_ids[0]}.flo") == 3).all()


def test_record_is_ignored_after_prediction_is_overwritten(run_predict, pair_ids):
    run_predict("code/flow_model.py:estimate_flow")
    path = f"out/{pair_ids[1]}.flo"
    cv2.writeOpticalFlow(path, 2 * cv2.readOpticalFlow(path))
    os.utime(path, (0, os.path.getmtime(path) + 1))
    results = fk.evaluate("sintel", "data", "out")
    assert results["method_model"].item() == ""
    assert "runtime" not in results


@pytest.mark.slow
def test_scoring_never_imports_recorded_entry_point(run_predict, cli):
    run_predict("code/flow_model.py:estimate_flow")
    write_file(Path("code/flow_model.py"), "open('imported', 'w').close()")
    assert cli("score", "sintel", "--data", "data", "--pred", "out", "--save", "results.nc").status == 0
    assert cli("score", "results.nc").status == 0
    assert not Path("imported").exists()
