"""The commands `flowkit data verify` and `flowkit convert`."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.files import (
    create_unique_flow,
    get_error_message,
    write_custom_tree,
    write_file,
    write_flo,
    write_kitti_tree,
    write_sintel_tree,
)

import flowkit as fk
from flowkit.io.flow import FLOW_FORMATS
from flowkit.io.images import decode_image


def test_verify_lists_missing_files_and_download_url(tmp_path, cli):
    write_sintel_tree(tmp_path)
    result = cli("data", "verify", "sintel", "--data", tmp_path)
    assert (result.status, cli("data", "verify", "sintel", "--data", tmp_path, "--strict").status) == (0, 1)
    for fragment in ("8 of 2,082", "occluded", "clean/alley_1/frame_0003", "sintel.is.tue.mpg.de"):
        assert fragment in result.out


def test_verify_accepts_complete_dataset(tmp_path, cli):
    write_custom_tree(tmp_path, ["a", "b"])
    result = cli("data", "verify", "custom", "--data", tmp_path, "--strict")
    assert result.status == 0 and "2 pairs" in result.out


def test_verify_lists_all_invalid_files(tmp_path, cli):
    write_kitti_tree(tmp_path)
    write_file(tmp_path / "training/flow_occ/000000_10.png", b"")
    (tmp_path / "training/image_2/000002_11.png").unlink()
    message = get_error_message(cli("data", "verify", "kitti2015", "--data", tmp_path))
    assert all(fragment in message for fragment in ("2 problems", "000000_10.png", "000002_11.png"))


def test_verify_rejects_directory_without_dataset(tmp_path, cli):
    message = get_error_message(cli("data", "verify", "mhof", "--data", tmp_path))
    assert str(tmp_path) in message and "mhof" in message


@pytest.mark.parametrize("extension", [extension for extension, entry in FLOW_FORMATS.items() if entry.write])
def test_convert_keeps_values_and_holes(extension, tmp_path, cli):
    flow = create_unique_flow(0)
    target = tmp_path / f"new/b{extension}"
    flow[1, 2] = np.nan
    assert re.search(r"\b1 \w+ pixel", cli("convert", write_flo(tmp_path / "a.flo", flow), target).out)
    assert_array_equal(fk.read_flow(target).flow, flow)


def test_convert_to_visualization_prints_scale(tmp_path, cli):
    source = write_flo(tmp_path / "a.flo", np.array([[[0, 0], [4, 0]]]))
    assert "4 px" in cli("convert", source, tmp_path / "a.png", "--picture", "--limit", 4).out
    zero_colour, rightward_colour = decode_image(tmp_path / "a.png")[0]
    assert zero_colour.tolist() == [255] * 3 and rightward_colour.argmax() == 0 and rightward_colour.min() < 64


@pytest.mark.parametrize(
    ("arguments", "expected_pattern"),
    [
        (["a.flo"], r"input.*a\.flo"),
        (["b.png"], "600"),
        (["b.xyz"], r"b\.xyz.*format"),
        (["b.npy", "--picture"], r"b\.npy"),
    ],
)
def test_convert_writes_nothing_on_error(arguments, expected_pattern, tmp_path, cli):
    source = write_flo(tmp_path / "a.flo", np.full((3, 3, 2), 600))
    message = get_error_message(cli("convert", source, tmp_path / arguments[0], *arguments[1:]))
    assert re.search(expected_pattern, message)
    assert list(tmp_path.iterdir()) == [source]
