"""The parser of MATLAB 5 to 7 files."""

import pytest
import scipy.io
from support.files import create_unique_flow, write_file

import flowkit as fk


def test_unknown_mat_element_type_is_rejected(tmp_path):
    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"flow": create_unique_flow(0)})
    content = bytearray(path.read_bytes())
    content[content.index(b"flow") + 4] = 255
    with pytest.raises(fk.InputError, match=r"a\.mat"):
        fk.read_flow(write_file(path, content))
