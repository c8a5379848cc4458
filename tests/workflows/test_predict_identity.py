"""A prediction directory holds one method per split, and one dataset per pair id."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import synthetic
from support.files import get_error_message
from support.synthetic import SIZE, create_flow

import flowkit as fk


def create_dataset(root, ids="ab", seed=0):
    frames = [synthetic.create_shifted_frames(1, 0, seed)] * len(ids)
    return synthetic.write_custom(Path(root), dict.fromkeys(ids, create_flow(1)), frames)


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def predict_pair(model, pair_id, **options):
    return fk.predict(model, "custom", "data", "out", only={"id": pair_id}, **options)


def predict_constant_flow(*frames, speed=0):
    return create_flow(speed, size=frames[0].shape[:2])


def create_closure(**settings):
    return lambda *frames: predict_constant_flow(*frames, **settings)


class ConstantModel:
    def __init__(self, speed):
        self.speed = speed
        self.call_count = 0

    def __call__(self, *frames):
        self.call_count += 1
        return create_flow(self.speed)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_dataset("data")


def test_dataset_with_shared_id_requires_force():
    create_dataset("other", "bc", seed=1)
    fk.predict(fk.estimators.farneback, "custom", "data", "out")
    expected = read_files("out")
    with pytest.raises(fk.InputError, match=r"out/b\.flo.*other.*force"):
        fk.predict(fk.estimators.farneback, "custom", "other", "out")
    assert read_files("out") == expected
    fk.predict(fk.estimators.farneback, "custom", "other", "out", force=True)
    assert Path("out/b.flo").read_bytes() == Path("out/c.flo").read_bytes() != expected[Path("out/b.flo")]


def test_moved_or_edited_dataset_is_predicted_again_and_no_path_is_stored(tmp_path):
    predict_pair(predict_constant_flow, "a")
    shutil.move("data", "moved")
    fk.predict(predict_constant_flow, "custom", "moved", "out", only={"id": "b"})
    fk.predict(predict_constant_flow, "custom", "moved", "out")
    create_dataset("moved", seed=1)
    fk.predict(partial(lambda *frames, weights: create_flow(1), weights=tmp_path), "custom", "moved", "out")
    assert fk.evaluate("custom", "moved", "out")["error"].sum() == 0
    assert not any(tmp_path.name.encode() in content for content in read_files("out").values())


@pytest.mark.parametrize("ids", [("run/a", "../run/a"), ("run/a", "run//a"), ("run/a", "..")])
def test_ids_without_unique_file_name_are_rejected(ids):
    rows = [f"{pair_id},flow/a.flo,image1/a.png,image2/a.png" for pair_id in ids]
    Path("data/pairs.csv").write_text("\n".join(["id,flow,image1,image2", *rows]))
    with pytest.raises(fk.InputError, match=rf"pairs\.csv.*'{ids[1]}'"):
        fk.predict(predict_constant_flow, "custom", "data", "out")
    assert not Path("out").exists()


@pytest.mark.slow
def test_second_method_must_replace_every_pair(cli):
    command = ["predict", "custom", "--data", "data", "--out", "out", "--method"]
    subprocess.run([sys.executable, "-m", "flowkit", *command, "dis"], check=True)
    assert cli(*command, "dis", "--only", "id=a").status == 0
    expected = read_files("out")
    for flags in ([], ["--force"]):
        message = get_error_message(cli(*command, "farneback", "--only", "id=a", *flags))
        assert all(token in message for token in ("out/b.flo", "dis", "farneback"))
    assert read_files("out") == expected
    assert cli(*command, "farneback").status == 0
    assert cli(*command, "farneback", "--only", "id=a").status == 0


@pytest.mark.parametrize(
    "create_model",
    [
        lambda speed: partial(predict_constant_flow, speed=speed),
        lambda speed: lambda *frames: create_flow(speed),
        lambda speed: [lambda *frames: create_flow(0), lambda *frames: create_flow(1)][speed],
        lambda speed: create_closure(speed=speed),
        lambda speed: fk.estimators.built_in(["zero", "dis"][speed], uncertainty=True),
        lambda speed: fk.estimators.with_uncertainty(partial(predict_constant_flow, speed=speed)),
        lambda speed: partial(fk.estimators.cross_correlate, window=8 + 8 * speed),
        ConstantModel,
        lambda speed: ConstantModel(speed).__call__,
    ],
)
def test_callables_are_identified_by_code_and_settings(create_model):
    model = create_model(0)
    predict_pair(model, "a")
    with pytest.raises(fk.InputError, match=r"out/a\."):
        predict_pair(create_model(1), "b")
    predict_pair(model, "b")
    predict_pair(create_model(0), "a")
    assert fk.open_predictions("custom", "data", "out").sizes["pair"] == 2


def test_mutable_closure_state_does_not_change_identity():
    call_count = 0
    shapes = []
    cache = {}

    def predict_flow(*frames):
        nonlocal call_count
        call_count += 1
        shapes.append(frames[0].shape)
        cache["flow"] = create_flow(0)
        return cache["flow"]

    for pair_id in "ab":
        predict_pair(predict_flow, pair_id)
    assert call_count == 2


@pytest.mark.slow
def test_torch_weights_change_identity():
    torch = pytest.importorskip("torch")
    network = torch.nn.Linear(3, 2)

    @torch.no_grad()
    def predict_flow(image1, image2):
        return network(torch.tensor(image1).float())

    for pair_id in "ab":
        predict_pair(predict_flow, pair_id)
    network.reset_parameters()
    with pytest.raises(fk.InputError, match=r"out/a\.flo"):
        predict_pair(predict_flow, "b")


def test_model_name_overrides_derived_identity():
    predict_pair(predict_constant_flow, "a", model_name="step-1")
    with pytest.raises(fk.InputError, match=r"step-1.*step-2"):
        predict_pair(predict_constant_flow, "b", model_name="step-2")
    predict_pair(fk.estimators.zero, "b", model_name="step-1")
    assert Path("out/b.flo").exists()


def test_different_fit_is_rejected():
    predict_pair(predict_constant_flow, "a", size=(12, 20))
    with pytest.raises(fk.InputError, match=r"fit=resize.*fit=resize-corners"):
        predict_pair(predict_constant_flow, "b", size=(12, 20), fit="resize-corners")


def test_evaluate_rejects_methods_mixed_across_benchmark_names():
    predict_pair(fk.estimators.zero, "a")
    fk.predict(fk.estimators.dis, "piv", "data", "out", only={"id": "b"})
    with pytest.raises(fk.InputError, match=r"a\.flo.*zero.*b\.flo.*dis"):
        fk.evaluate("custom", "data", "out")


def create_sequence(benchmark):
    """Write frames 1 to 5, with intensity equal to the frame number, and return the label of backward pairs."""
    frame_patterns = {
        "spring": "test/0003/frame_left/frame_left_{:04d}.png",
        "things": "frames_cleanpass/TEST/A/0000/left/{:04d}.png",
    }
    for number in range(1, 6):
        synthetic.write_array(Path(benchmark, frame_patterns[benchmark].format(number)), np.full((*SIZE, 3), number))
        for direction in ("future", "past") if benchmark == "things" else ():
            name = f"into_{direction}/left/OpticalFlowInto{direction.title()}_{number:04d}_L.pfm"
            fk.write_flow(f"things/optical_flow/TEST/A/0000/{name}", create_flow(0))
    return {"spring": "BW", "things": "past"}[benchmark]


@pytest.mark.parametrize("benchmark", ["spring", "things"])
def test_neighbour_frames_follow_pair_direction(benchmark):
    backward = create_sequence(benchmark)
    sequences = []

    def predict_flow(*frames):
        sequences.append("".join(str(int(frame[0, 0, 0])) for frame in frames))
        return create_flow(0)

    fk.predict(predict_flow, benchmark, benchmark, "out", split="test", before=1, after=1)
    assert sorted(sequences) == ["1123", "1234", "2345", "3211", "3455", "4321", "5432", "5543"]
    backward_options = {"split": "test", "only": {"direction": backward}, "before": 2, "after": 2}
    with pytest.raises(fk.InputError, match=r"before=1.*before=2"):
        fk.predict(predict_flow, benchmark, benchmark, "out", **backward_options)
    sequences.clear()
    fk.predict(predict_flow, benchmark, benchmark, "wide", **backward_options)
    assert sorted(sequences) == ["432111", "543211", "554321", "555432"]


def test_ambiguous_or_negative_neighbours_are_rejected():
    rows = [f"{first}{second},flow/a.flo,{first}.png,{second}.png" for first, second in ("12", "23", "24")]
    Path("data/pairs.csv").write_text("\n".join(["id,flow,image1,image2", *rows]))
    with pytest.raises(fk.InputError, match=r"2\.png.*3\.png.*4\.png"):
        fk.predict(predict_constant_flow, "custom", "data", "out", after=1)
    with pytest.raises(fk.InputError, match="before=-1"):
        fk.predict(predict_constant_flow, "custom", "data", "out", before=-1)
