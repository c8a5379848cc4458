"""Frames without a ground truth: the benchmark frames, and custom without a flow column."""

from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from support import oracles
from support.files import get_error_message, write_file
from support.synthetic import create_random_flow, write_array, write_predictions
from support.videos import SIZE, create_frame

import flowkit as fk


@pytest.fixture(autouse=True)
def video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in (9, 10, 100, 2):
        write_array(f"video/shot_{number}.png", create_frame(number)[..., ::-1])
    write_file(Path("video/notes.txt"), "")


def compute_consistency(forward, backward):
    y, x = np.indices(SIZE) + forward.transpose(2, 0, 1)[::-1].astype(float)
    returned = np.dstack([map_coordinates(backward[..., channel], [y, x], float, order=1) for channel in (0, 1)])
    is_inside = (x >= 0) & (x <= SIZE[1] - 1) & (y >= 0) & (y <= SIZE[0] - 1)
    return np.linalg.norm(forward + returned, axis=-1)[is_inside].mean()


def test_frames_are_paired_in_numeric_order():
    calls = []

    def model(previous, image1, image2, pair_id):
        calls.append((pair_id, *(frame[0, 0, 0] for frame in (previous, image1, image2))))
        return np.zeros((*SIZE, 2))

    fk.predict(model, "frames", "video", "out", before=1)
    assert calls == [("shot_2", 2, 2, 9), ("shot_9", 2, 9, 10), ("shot_10", 9, 10, 100)]


@pytest.mark.parametrize("benchmark", ["frames", "custom"])
def test_mci_and_consistency_match_oracles_and_are_not_called_accuracy(cli, benchmark):
    pairs = {"shot_2": (2, 9), "shot_9": (9, 10), "shot_10": (10, 100)}
    rows = [f"{name},shot_{first}.png,shot_{second}.png" for name, (first, second) in pairs.items()]
    write_file(Path("video/pairs.csv"), "\n".join(["id,image1,image2", *rows]))
    forward = {name: create_random_flow(first, 2, SIZE) for name, (first, _) in pairs.items()}
    backward = {name: create_random_flow(second, 2, SIZE) for name, (_, second) in pairs.items()}
    write_predictions(Path("forward"), forward)
    write_predictions(Path("backward"), backward)

    command = ["score", benchmark, "--data", "video", "--pred", "forward", "--backward", "backward"]
    result = cli(*command, "--json")
    mci = np.mean([oracles.mci(*map(create_frame, numbers), forward[name]) for name, numbers in pairs.items()])
    assert result.get_score("mci")["value"] == pytest.approx(mci, rel=1e-4)
    consistency = np.mean([compute_consistency(forward[name], backward[name]) for name in pairs])
    assert result.get_score("fb_error")["value"] == pytest.approx(consistency, rel=1e-4)
    text = " ".join(cli(*command).out.split())
    assert "MCI is not accuracy" in text
    assert "consistency, not accuracy" in text


@pytest.mark.parametrize("name", ["thumbnail.png", "shot_009.jpg"])
def test_ambiguous_order_names_both_files(cli, name):
    write_array(f"video/{name}", create_frame(0))
    message = get_error_message(cli("predict", "frames", "--data", "video", "--out", "out"))
    assert name in message
    assert message.count("video/") == 2


def test_restarting_number_is_rejected():
    for name in ("000000_10", "000000_11", "000001_10"):
        write_array(f"kitti/{name}.png", create_frame(0))
    with pytest.raises(fk.InputError, match=r"000000_11.*000001_10"):
        fk.predict("zero", "frames", "kitti", "out")


def test_table_without_flow_or_frames_is_rejected(cli):
    write_file(Path("video/pairs.csv"), "id,image1\na,shot_2.png")
    assert "image2" in get_error_message(cli("predict", "custom", "--data", "video", "--out", "out"))
