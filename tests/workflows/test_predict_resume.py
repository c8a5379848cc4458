import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.files import write_file
from support.synthetic import create_flow, write_array
from support.videos import SIZE, create_frame, write_sintel_video

import flowkit as fk


class Model:
    """Returns `weights[0]` as u. Its hash omits that array, and the pair on which it raises."""

    def __init__(self):
        self.weights = np.array([1.0])
        self.failing_id = None
        self.calls = []

    def __call__(self, image1, image2, pair_id):
        self.calls.append(pair_id)
        if pair_id == self.failing_id:
            raise MemoryError
        return create_flow(self.weights[0], size=SIZE)


class StatefulModel(Model):
    def __call__(self, image1, image2, pair_id, previous_flow):
        return super().__call__(image1, image2, pair_id) + (0 if previous_flow is None else previous_flow)


@pytest.fixture
def pair_ids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_sintel_video(Path("data"))


def fail_on_pair(model, pair_id, **keywords):
    model.failing_id = pair_id
    with pytest.raises(MemoryError, match=pair_id):
        fk.predict(model, "sintel", "data", "out", **keywords)
    model.failing_id = None
    model.calls.clear()


def read_first_components(pair_ids):
    return [cv2.readOpticalFlow(f"out/{pair_id}.flo")[0, 0, 0] for pair_id in pair_ids]


def test_failure_keeps_published_files_and_rerun_resumes(pair_ids, capsys):
    fk.predict(lambda a, b: create_flow(9, size=SIZE), "sintel", "data", "out")
    model = Model()
    fail_on_pair(model, pair_ids[-1])
    assert read_first_components(pair_ids) == [9] * 5
    assert fk.scores(fk.evaluate("sintel", "data", "out"))["epe"].sel(region="all").item() == 8

    fk.predict(model, "sintel", "data", "out")
    assert model.calls == [pair_ids[0], pair_ids[-1]]
    assert "4 of 5" in capsys.readouterr().err
    assert read_first_components(pair_ids) == [1] * 5
    assert not list(Path("out").glob(".flowkit-partial-*"))


def test_changed_weights_are_not_mixed_with_interrupted_run(pair_ids):
    model = Model()
    fail_on_pair(model, pair_ids[-1])
    model.weights[0] = 2
    fail_on_pair(model, pair_ids[1])
    fk.predict(model, "sintel", "data", "out")
    assert read_first_components(pair_ids) == [2] * 5


def test_failed_run_with_other_options_keeps_interrupted_run(pair_ids):
    model = Model()
    fail_on_pair(model, pair_ids[-1])
    fail_on_pair(model, pair_ids[1], with_backward=True)
    fk.predict(model, "sintel", "data", "out")
    assert model.calls == [pair_ids[0], pair_ids[-1]]
    assert not list(Path("out").rglob("*_backward.flo"))


def test_edited_frame_and_truncated_file_are_predicted_again(pair_ids):
    model = Model()
    fail_on_pair(model, pair_ids[-1])
    write_array("data/training/clean/scene_1/frame_0004.png", create_frame(99))
    (staged_file,) = Path("out").glob(f".flowkit-partial-*/{pair_ids[1]}.flo")
    staged_file.write_bytes(b"")
    fk.predict(model, "sintel", "data", "out")
    assert model.calls == [pair_ids[index] for index in (0, 1, 2, 4)]
    assert read_first_components(pair_ids) == [1] * 5


def test_finished_pairs_survive_run_on_subset_and_removal_of_frame(pair_ids):
    model = Model()
    fail_on_pair(model, pair_ids[-1])
    fk.predict(model, "sintel", "data", "out", only={"id": pair_ids[-1]})
    Path("data/training/flow/scene_2/frame_0002.flo").unlink()
    model.calls.clear()
    fk.predict(model, "sintel", "data", "out")
    assert model.calls == pair_ids[:1]
    assert read_first_components(pair_ids) == [1] * 5
    assert not list(Path("out").glob(".flowkit-partial-*"))


def test_model_name_does_not_resume_other_code(pair_ids):
    source = "import numpy\ndef f(a, b):\n    return numpy.ones((21, 35, 2)) * {} / int(a[0, 0, 0] != {})"
    write_file(Path("model.py"), source.format(2, 22))
    with pytest.raises(fk.InputError, match=pair_ids[-1]), np.errstate(divide="ignore"):
        fk.predict("model.py:f", "sintel", "data", "out", model_name="same")
    write_file(Path("model.py"), source.format(9, 0))
    fk.predict("model.py:f", "sintel", "data", "out", model_name="same")
    assert read_first_components(pair_ids) == [9] * 5


def test_warm_start_resumes_at_sequence_start(pair_ids):
    model = StatefulModel()
    fail_on_pair(model, pair_ids[-1])
    fk.predict(model, "sintel", "data", "out")
    assert model.calls == [pair_ids[0], *pair_ids[3:]]
    assert read_first_components(pair_ids) == [1, 2, 3, 1, 2]


@pytest.mark.slow
def test_killed_command_resumes(pair_ids, cli):
    source = """
import glob, os, signal, time
import numpy as np

def estimate_flow(image1, image2):
    if image1[0, 0, 0] == 22 and os.path.exists("kill"):
        while sum(len(open(path).read().split("pair_id")) - 1 for path in glob.glob("out/.*/.*journal")) < 4:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
    return np.full((*image1.shape[:2], 2), image1[0, 0, 0], np.float32)
"""
    write_file(Path("model.py"), source)
    write_file(Path("kill"), "")
    command = ["predict", "sintel", "--data", "data", "--method", "model.py:estimate_flow", "--out", "out"]
    assert subprocess.run([sys.executable, "-m", "flowkit", *command], timeout=120).returncode == -signal.SIGKILL
    assert not Path("out/clean").exists()
    Path("kill").unlink()
    assert "4 of 5" in cli(*command).err
    assert read_first_components(pair_ids) == [11, 12, 13, 21, 22]
