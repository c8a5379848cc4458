"""Rejection of predictions that have no usable values."""

import numpy as np
import pytest
from support.files import get_error_message, write_file, write_flo


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e10])
def test_nonfinite_prediction_is_rejected(value, tmp_path, cli):
    ground_truth = write_flo(tmp_path / "t.flo", np.zeros((1, 2, 2)))
    prediction = np.array([[[value, 0], [1, 0]]])
    message = get_error_message(cli("score", ground_truth, write_flo(tmp_path / "p.flo", prediction), "--json"))
    assert "p.flo" in message and "1 pixel" in message


def test_all_invalid_window_vectors_are_rejected(tmp_path, cli):
    files = (
        write_flo(tmp_path / "t.flo", np.ones((32, 32, 2))),
        write_file(tmp_path / "p.txt", "# x y u v flags mask\n16 16 1 1 1 0\n"),
    )
    assert "no vector" in get_error_message(cli("score", *files, "--y-axis", "up"))
