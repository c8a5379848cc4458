"""Detection of a text file's encoding."""

from hypothesis import given
from hypothesis import strategies as st
from support.files import write_file

from flowkit.io.text import read_text


@given(st.text("éµ°€üñ–日 ,;\n", max_size=30))
def test_utf8_is_detected_as_utf8(tmp_path_factory, text):
    assert read_text(write_file(tmp_path_factory.getbasetemp() / "text.csv", f"id,flow\n{text}")) == f"id,flow\n{text}"
