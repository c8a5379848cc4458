import json
import random
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from support.files import get_error_message, write_file
from support.synthetic import create_flow, write_array
from support.videos import SIZE, create_frame, write_kitti_video, write_sintel_video

import flowkit as fk
from flowkit.workflows import study as study_module

MODEL = """
import numpy as np
from core import helper

OFFSET = helper.OFFSET
CONSTANT = {constant}
with open("settings.txt") as file:
    SETTING = int(file.read())

def build(checkpoint, argument=0):
    with open(checkpoint) as file:
        u = CONSTANT + OFFSET + SETTING + int(file.read()) + argument
    def estimate_flow(image1, image2):
        with open("calls.log", "a") as log:
            log.write(".")
        return np.full((*image1.shape[:2], 2), (u + int(image2[-1, -1, 0] == 255), 0), np.float32)
    return estimate_flow
"""
FRAME_PATHS = [f"scene_1/frame_000{frame}" for frame in (1, 2, 3)] + ["scene_2/frame_0001", "scene_2/frame_0002"]


class Project:
    """A study whose model predicts u = the sum of five terms, each from another place, plus 1 on a marked frame."""

    def __init__(self):
        write_sintel_video(Path("data"))
        self.terms = dict.fromkeys(["constant", "offset", "setting", "checkpoint", "argument"], 1)
        self.true_u = np.ones(5)
        self.is_marked = np.zeros(5)
        self.title = "First"
        self.scenes = ["scene_1", "scene_2"]
        self.scale = 1

    def save(self):
        write_file(Path("model.py"), MODEL.format(constant=self.terms["constant"]))
        write_file(Path("core/helper.py"), f"OFFSET = {self.terms['offset']}")
        write_file(Path("settings.txt"), str(self.terms["setting"]))
        write_file(Path("weights.txt"), str(self.terms["checkpoint"]))
        model = {"entry_point": "model.py:build", "checkpoint": "weights.txt"}
        method = {"model": model | {"arguments": {"argument": self.terms["argument"]}}, "scale": self.scale}
        benchmarks = {"sintel": {"data": "data", "only": {"scene": self.scenes}}}
        study = {"title": self.title, "benchmarks": benchmarks, "methods": {"ours": method}}
        write_file(Path("study.yml"), json.dumps(study))

    def mark_frame(self, row):
        self.is_marked[row] = 1
        frame = create_frame(row)
        frame[-1, -1] = 255
        name = FRAME_PATHS[row]
        write_array(f"data/training/clean/{name[:-1]}{int(name[-1]) + 1}.png", frame)

    def set_ground_truth(self, row, u):
        self.true_u[row] = u
        write_array(f"data/training/flow/{FRAME_PATHS[row]}.flo", create_flow(u, size=SIZE))

    def run(self):
        """Run the study, assert its EPE, and return the number of calls of the model."""
        self.save()
        write_file(Path("calls.log"), "")
        results = fk.run_study("study.yml", "out", reports=False)["sintel"]
        errors = abs(self.scale * (sum(self.terms.values()) + self.is_marked) - self.true_u)
        expected = errors[[name.partition("/")[0] in self.scenes for name in FRAME_PATHS]].mean()
        for source in (results, "out/sintel/results.nc"):
            assert fk.scores(source)["epe"].sel(region="all").item() == pytest.approx(expected)
        return len(Path("calls.log").read_text())


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_random_edits_never_reuse_stale_scores(project, seed):
    generator = random.Random(seed)
    project.run()
    edits = [*project.terms, "frame", "ground_truth", "scenes", "scale", "title", "delete"]
    for edit in generator.sample(edits, len(edits)):
        row = generator.randrange(5)
        if edit in project.terms:
            project.terms[edit] = generator.randrange(2, 10)
        elif edit == "frame":
            project.mark_frame(row)
        elif edit == "ground_truth":
            project.set_ground_truth(row, generator.randrange(2, 10))
        elif edit == "scenes":
            project.scenes = [generator.choice(project.scenes)]
        elif edit == "scale":
            project.scale = 2
        elif edit == "title":
            project.title = "Second"
        else:
            generator.choice(sorted(Path("out").rglob("*.flo"))).unlink()
        call_count = project.run()
        if edit in ("ground_truth", "scenes", "scale", "title"):
            assert call_count == 0, edit


@pytest.mark.slow
def test_rerun_repeats_only_changed_work(project, monkeypatch):
    warm_up_count = 1
    project.scenes = ["scene_1"]
    assert project.run() == 3 + warm_up_count
    project.scenes.append("scene_2")
    assert project.run() == 2 + warm_up_count
    project.mark_frame(4)
    assert project.run() == 1 + warm_up_count

    expected = fk.load_results("out/sintel/results.nc")
    monkeypatch.setattr(study_module, "evaluate", lambda *arguments, **keywords: pytest.fail("scored again"))
    project.title = "Second"
    assert project.run() == 0
    xr.testing.assert_identical(fk.load_results("out/sintel/results.nc"), expected)
    assert Path("out/study.copy.yml").read_text() == Path("study.yml").read_text()


@pytest.mark.slow
def test_edited_prediction_is_not_replaced(project):
    project.run()
    path = write_array(f"out/sintel/predictions/ours/clean/{FRAME_PATHS[0]}.flo", create_flow(0, size=SIZE))
    with pytest.raises(fk.InputError, match=str(path)):
        project.run()


@pytest.mark.slow
def test_file_read_during_call_prevents_reuse(project, capsys):
    source = """
import numpy as np
def estimate_flow(image1, image2):
    if image1[0, 0, 0] == 11:
        return np.full((*image1.shape[:2], 2), (1, 0), np.float32)
    from helper import OFFSET
    return np.full((*image1.shape[:2], 2), (OFFSET, 0), np.float32)
"""
    write_file(Path("model.py"), source)
    study = "{benchmarks: {sintel: data}, methods: {ours: {model: {entry_point: 'model.py:estimate_flow'}}}}"
    write_file(Path("study.yml"), study)
    for offset in (3, 5):
        write_file(Path("helper.py"), f"OFFSET = {offset}")
        results = fk.run_study("study.yml", "out", reports=False)["sintel"]
        assert fk.scores(results)["epe"].sel(region="all").item() == pytest.approx((offset - 1) * 4 / 5)
        assert "helper.py" in capsys.readouterr().err


@pytest.mark.slow
def test_model_runs_for_each_benchmark_and_seed(project, cli):
    project.save()
    write_kitti_video(Path("kitti"), [SIZE] * 2)
    write_file(Path("second.txt"), "3")
    study = """
benchmarks:
  sintel: {data: ../data}
  kitti2015: {data: ../kitti, model: {size: [42, 70]}}
methods:
  ours:
    model: {entry_point: "../model.py:build", checkpoint: [../weights.txt, ../second.txt]}
  zero flow:
    model: {entry_point: zero}
    predictions: {kitti2015: {model: {entry_point: "../model.py:build", checkpoint: ../second.txt}}}
"""
    write_file(Path("paper/study.yml"), study)
    result = cli("run", "paper/study.yml", "--out", "out", "--no-reports")
    assert result.status == 0, result.err
    assert "4.000 ± 1.414" in " ".join(result.out.split())
    assert not list(Path("out").rglob("*.html"))
    for name, expected in (("sintel", [3, 5, 1]), ("kitti2015", [1, 2, 2])):
        results = fk.load_results(f"out/{name}/results.nc")
        assert results["estimator"].values.tolist() == ["ours/1", "ours/2", "zero flow"]
        assert (results["error"] / results["pixels"])[:, 0, 0].values.tolist() == pytest.approx(expected)


@pytest.mark.slow
def test_arguments_merge_and_modules_are_relative_to_study(project):
    source = """
import numpy as np
def estimate_flow(image1, image2, a=0, b=0, c=0):
    return np.full((*image1.shape[:2], 2), (a + b + c, 0), np.float32)
"""
    write_file(Path("paper/net.py"), source)
    write_file(Path("net.py"), "1 / 0")
    study = """
benchmarks: {sintel: {data: ../data, model: {arguments: {a: 2, b: 9}, size: [42, 70]}}}
methods:
  ours:
    fit: resize-unscaled
    model: {entry_point: "net:estimate_flow", arguments: {b: 10}}
    predictions: {sintel: {trained_on: things, model: {arguments: [{c: 100}, {c: 200}]}}}
"""
    write_file(Path("paper/study.yml"), study)
    results = fk.run_study("paper/study.yml", "out", reports=False)["sintel"]
    assert (results["error"] / results["pixels"])[:, 0, 0].values.tolist() == pytest.approx([111, 211])


@pytest.mark.slow
def test_renamed_scene_is_scored_again(project):
    fk.predict("zero", "sintel", "data", "saved")
    write_file(Path("study.yml"), "{benchmarks: {sintel: data}, methods: {zero: {predictions: {sintel: saved}}}}")
    fk.run_study("study.yml", "out", reports=False)
    for directory in list(Path().rglob("scene_2")):
        directory.rename(directory.with_name("scene_3"))
    assert "scene_3" in fk.run_study("study.yml", "out", reports=False)["sintel"]["scene"]


@pytest.mark.parametrize(
    ("methods", "fragment"),
    [
        ("{a: {trained_on: sintel}}", "'model'"),
        ("{a: {model: {pad_to: 8}}}", "entry_point"),
        ("{a: {model: {entry_point: zero, padto: 8}}}", "pad_to"),
        ("{a: {model: {entry_point: zero}}, A: {model: {entry_point: dis}}}", "predictions/A"),
        ("{a: {model: {entry_point: 'none.py:f'}}}", "none.py"),
    ],
)
def test_invalid_model_section_is_explained(project, cli, methods, fragment):
    write_file(Path("study.yml"), f"benchmarks: {{sintel: data}}\nmethods: {methods}")
    assert fragment in get_error_message(cli("run", "study.yml", "--out", "out", "--no-reports"))
