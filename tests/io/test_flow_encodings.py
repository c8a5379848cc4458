"""The KITTI, DSEC and Virtual KITTI encodings of 16-bit PNG, and ground truth that is unusable after decoding."""

import re

import numpy as np
import pytest
from support import synthetic
from support.files import (
    SIZE,
    create_unique_flow,
    get_epe_and_pair_count,
    get_error_message,
    write_file,
    write_flo,
    write_png,
)

import flowkit as fk

FLOW = create_unique_flow(0)
VKITTI_SCALE = np.array([SIZE[1] - 1, SIZE[0] - 1])
PNG_LEVELS = {
    "kitti": FLOW * 64 + 32768,
    "dsec": FLOW * 128 + 32768,
    "vkitti": np.rint((FLOW / VKITTI_SCALE + 1) / 2 * 65535),
}
LEFT_HALF = np.indices(SIZE)[1] < 4


def write_encoded_png(path, encoding, valid=True):
    return write_png(path, np.dstack([PNG_LEVELS[encoding], np.broadcast_to(valid, SIZE)]).astype(np.uint16))


@pytest.mark.parametrize("encoding", PNG_LEVELS)
def test_prediction_encoding_is_applied_and_reported(encoding, tmp_path, cli):
    ground_truth = write_flo(tmp_path / "t.flo", FLOW + np.array([0, 2]))
    prediction = write_encoded_png(tmp_path / "p.png", encoding)
    options = [] if encoding == "kitti" else ["--encoding", encoding]
    result = cli("score", ground_truth, prediction, "--json", *options)
    assert get_epe_and_pair_count(result)[0] == pytest.approx(2, abs=1e-4)
    assert any("p.png" in note and f"{encoding} encoding" in note for note in result.json["notes"])
    assert encoding in cli("convert", prediction, tmp_path / "p.flo", "--encoding", encoding).out
    np.testing.assert_allclose(fk.read_flow(tmp_path / "p.flo").flow, FLOW, atol=2e-4)


@pytest.mark.parametrize("encoding", PNG_LEVELS)
def test_ground_truth_encoding_from_option_or_manifest(encoding, tmp_path, cli):
    ground_truth = write_encoded_png(tmp_path / "data/a.png", encoding, LEFT_HALF)
    prediction = write_flo(tmp_path / "pred/a.flo", FLOW + np.where(LEFT_HALF, 2, 9)[..., None] * [1, 0])
    manifest = write_file(
        tmp_path / "custom.yml",
        f"{{name: clips, protocol: general, id: '{{a}}', files: {{flow: '{{a}}.png'}}, encoding: {encoding}}}",
    )
    for arguments in (
        [ground_truth, prediction, "--truth-encoding", encoding],
        [manifest, "--data", ground_truth.parent, "--pred", prediction.parent],
    ):
        result = cli("score", *arguments, "--json")
        assert get_epe_and_pair_count(result)[0] == pytest.approx(2, abs=1e-4)
        assert result.json["truth_encoding"] == encoding
        assert any(re.search(f"truth.*{encoding} encoding", note) for note in result.json["notes"])
    for flow in (
        fk.open_dataset("custom", ground_truth, truth_encoding=encoding).flow[0],
        fk.read_flow(ground_truth, encoding=encoding).flow,
    ):
        np.testing.assert_allclose(flow, np.where(LEFT_HALF[..., None], FLOW, np.nan), atol=2e-4)


def test_empty_validity_channel_is_rejected_except_for_dsec(tmp_path, cli):
    files = write_flo(tmp_path / "t.flo", FLOW), write_encoded_png(tmp_path / "p.png", "dsec", False)
    message = get_error_message(cli("score", *files))
    assert "p.png" in message and "--encoding dsec" in message
    assert get_epe_and_pair_count(cli("score", *files, "--encoding", "dsec", "--json")) == (0, 1)


def write_empty_mask(root):
    return "custom", "--data", synthetic.write_custom(root, {"p": FLOW}, mask=[LEFT_HALF & ~LEFT_HALF]), "--pred"


# By the term that the error must contain: a function that writes the ground truth and returns its arguments.
UNUSABLE_GROUND_TRUTHS = {
    "third channel": lambda root: [write_encoded_png(root / "t.png", "kitti", False)],
    "NaN": lambda root: [write_flo(root / "t.flo", FLOW * np.nan)],
    "inverted": write_empty_mask,
    "reverse": lambda root: [
        write_png(root / "t.png", np.dstack([LEFT_HALF, PNG_LEVELS["kitti"][..., ::-1]]).astype(np.uint16))
    ],
    "8 bits": lambda root: [write_flo(root / "t.flo", (PNG_LEVELS["kitti"] // 256 - 32768) / 64)],
    "−512": lambda root: [write_png(root / "t.png", np.full((*SIZE, 3), [0, 0, 1], np.uint16))],
}


@pytest.mark.parametrize("cause", UNUSABLE_GROUND_TRUTHS)
def test_unusable_ground_truth_error_names_likely_cause(cause, tmp_path, cli):
    arguments = UNUSABLE_GROUND_TRUTHS[cause](tmp_path)
    assert cause in get_error_message(cli("score", *arguments, write_flo(tmp_path / "pred/p.flo", FLOW)))
