"""Reading valid, corrupt and oversized .flo5 files."""

import io
import re
import zlib

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import synthetic
from support.files import write_flo5

import flowkit as fk


@pytest.mark.slow
@given(
    size=st.tuples(st.integers(3, 40), st.integers(3, 40)),
    chunks=st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 2)) | st.just(True),
    dtype=st.sampled_from(["<f2", "<f4", ">f4", "<f8"]),
    filters=st.sampled_from(
        [{}, {"shuffle": True}, {"fletcher32": True}, {"compression": None, "compression_opts": None}]
    ),
)
def test_flo5_reader_matches_h5py(tmp_path_factory, size, chunks, dtype, filters):
    flow = synthetic.create_random_flow(0, size=size).astype(dtype)
    flow[0, 0] = np.nan
    path = write_flo5(tmp_path_factory.mktemp("flo5") / "a.flo5", flow, chunks=chunks, **filters)
    np.testing.assert_array_equal(fk.read_flow(path).flow, flow.astype(np.float32))


@pytest.mark.parametrize(
    ("content", "pattern"),
    [
        (b"no deflate stream", "read"),
        (zlib.compress(bytes(10**7)), "(damaged|corrupt)"),
        (zlib.compress(b"1"), "(damaged|corrupt)"),
    ],
    ids=["garbage", "too long", "too short"],
)
def test_corrupt_flo5_chunk_is_rejected(tmp_path, content, pattern):
    path = write_flo5(tmp_path / "a.flo5", synthetic.create_random_flow(0), chunks=(8, 8, 2))
    with h5py.File(path, "r+") as file:
        file["flow"].id.write_direct_chunk((8, 8, 0), content)
    with pytest.raises(fk.InputError, match=f"a.flo5.*{pattern}"):
        fk.read_flow(path)


def test_oversized_or_odd_sized_ground_truth_is_rejected(tmp_path, cli):
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file.create_dataset("flow", (10**6, 10**6, 2), "f4", compression="gzip")
    (tmp_path / "huge.flo5").write_bytes(content.getvalue())
    prediction = synthetic.write_array(tmp_path / "p.flo", synthetic.create_random_flow(0))
    result = cli("score", "spring", "--data", tmp_path / "huge.flo5", "--pred", prediction)
    assert re.search(r"huge\.flo5.*1,?000,?000", result.err)
    odd = write_flo5(tmp_path / "odd.flo5", synthetic.create_random_flow(0, size=(47, 80)))
    assert re.search(r"odd\.flo5.*47×80", cli("score", "spring", "--data", odd, "--pred", prediction).err)
