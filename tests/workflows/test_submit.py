"""Validating and packing predictions for the KITTI and Sintel servers."""

import os
import re
import shutil
import zipfile

import cv2
import numpy as np
import pytest
from support import synthetic
from support.files import get_error_message, write_flo, write_png, write_random_image

import flowkit as fk
from flowkit.datasets.manifest import load_manifest

SUBMIT_FLAGS = ("--data", "data", "--pred", "pred", "--out", "out/submission.zip")


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_kitti_test_split(root, frame_directory="image_2", pair_count=200):
    """Write frames of two alternating sizes to data/ and predictions to pred/, and return the flows by pair id."""
    sizes = [(6, 9), (7, 9)]
    frames = [write_random_image(root / f"{size[0]}.png", size) for size in sizes]
    directory = root / "data/testing" / frame_directory
    directory.mkdir(parents=True)
    flows = {}
    for number in range(pair_count):
        for suffix in (10, 11):
            os.link(frames[number % 2], directory / f"{number:06d}_{suffix}.png")
        pair_id = f"{number:06d}_10"
        flows[pair_id] = np.random.default_rng(number).uniform(-500, 500, (*sizes[number % 2], 2)).astype("f4")
        write_flo(root / f"pred/{pair_id}.flo", flows[pair_id])
    return flows


def read_zipped_png(archive, name):
    """Decode a KITTI PNG with OpenCV, and return its flow and its validity channel."""
    image = cv2.imdecode(np.frombuffer(archive.read(name), np.uint8), cv2.IMREAD_UNCHANGED)
    return (image[..., [2, 1]] - 32768.0) / 64, image[..., 0]


@pytest.mark.parametrize(
    ("benchmark", "frame_directory", "pair_count", "prefix"),
    [("kitti2015", "image_2", 200, "flow/"), ("kitti2012", "colored_0", 195, "")],
)
def test_kitti_zip_round_trips(tmp_path, cli, benchmark, frame_directory, pair_count, prefix):
    flows = write_kitti_test_split(tmp_path, frame_directory, pair_count)
    assert cli("submit", benchmark, *SUBMIT_FLAGS).status == 0
    with zipfile.ZipFile("out/submission.zip") as archive:
        assert archive.namelist() == [f"{prefix}{pair_id}.png" for pair_id in flows]
        for pair_id, expected in flows.items():
            flow, validity = read_zipped_png(archive, f"{prefix}{pair_id}.png")
            assert np.abs(flow - expected).max() <= 1 / 128
            assert (validity == 1).all()


@pytest.mark.parametrize(
    ("path", "value", "expected_pattern"),
    [
        ("pred/000199_10.flo", None, r"1 of 200.*000199_10"),
        ("pred/000007_10.flo", 0, r"000007_10\.flo.*6×9.*7×9"),
        ("pred/000008_10.flo", 600, r"000008_10\.flo.*600"),
        ("pred/000008_10.flo", np.nan, r"000008_10\.flo.*NaN"),
        ("data/testing/image_2/000003_10.png", None, r"200.*000003_10"),
    ],
)
def test_invalid_submission_is_never_written(tmp_path, cli, path, value, expected_pattern):
    """The file at `path` is deleted and, unless `value` is None, replaced with a 6×9 flow whose u is `value`."""
    write_kitti_test_split(tmp_path)
    os.remove(path)
    if value is not None:
        write_flo(tmp_path / path, synthetic.create_flow(value, size=(6, 9)))
    assert re.search(expected_pattern, get_error_message(cli("submit", "kitti2015", *SUBMIT_FLAGS)))
    assert not os.path.exists("out")


@pytest.mark.slow
def test_sintel_directory_has_bundler_names(tmp_path):
    frame = write_random_image(tmp_path / "frame.png", (4, 6))
    flow = write_flo(tmp_path / "flow.flo", synthetic.create_random_flow(0, size=(4, 6)))
    expected = set()
    for pass_name in ("clean", "final"):
        for scene, frame_count in load_manifest("sintel").get_split("test").frames.items():
            for root, source, file_count in (("data/test", frame, frame_count), ("pred", flow, frame_count - 1)):
                directory = tmp_path / root / pass_name / scene
                directory.mkdir(parents=True)
                for number in range(1, file_count + 1):
                    os.link(source, directory / f"frame_{number:04d}{source.suffix}")
            expected |= {f"{pass_name}/{scene}/frame{number:04d}.flo" for number in range(1, frame_count)}
    output_directory = fk.submit("sintel", "data", "pred", "out")
    files = [path for path in output_directory.rglob("*") if path.is_file()]
    assert {path.relative_to(output_directory).as_posix() for path in files} == expected
    assert len(expected) == 2 * 552
    assert (output_directory / "final/wall/frame0049.flo").read_bytes() == flow.read_bytes()


def test_missing_prediction_error_does_not_suggest_allow_missing(tmp_path, cli):
    write_kitti_test_split(tmp_path)
    os.remove("pred/000007_10.flo")
    message = get_error_message(cli("submit", "kitti2015", *SUBMIT_FLAGS))
    assert re.search(r"000007_10.*Predict", message)
    assert "--allow-missing" not in message


@pytest.mark.slow
def test_reversed_channels_are_rejected_unless_repaired(tmp_path, cli):
    flows = write_kitti_test_split(tmp_path)
    shutil.rmtree("pred")
    for pair_id, flow in flows.items():
        channels = np.dstack([np.rint(flow * 64.0) + 32768, np.ones(flow.shape[:2])]).astype(np.uint16)
        write_png(tmp_path / f"pred/{pair_id}.png", channels[..., ::-1])
    assert "-511.98" in get_error_message(cli("submit", "kitti2015", *SUBMIT_FLAGS))
    assert cli("submit", "kitti2015", *SUBMIT_FLAGS, "--repair", "reverse-channels").status == 0
    with zipfile.ZipFile("out/submission.zip") as archive:
        flow, _ = read_zipped_png(archive, "flow/000007_10.png")
    assert np.abs(flow - flows["000007_10"]).max() <= 1 / 128
