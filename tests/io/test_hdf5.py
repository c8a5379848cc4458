"""Detection of corruption that would make HDF5 hang."""

import pytest
from support.files import create_unique_flow, write_file

import flowkit as fk


def test_empty_netcdf_heap_entry_is_rejected(tmp_path):
    path = tmp_path / "a.nc"
    fk.write_flow(path, create_unique_flow(0))
    content = bytearray(path.read_bytes())
    entry_offset = content.index(b"GCOL") + 16
    content[entry_offset : entry_offset + 16] = bytes(16)
    with pytest.raises(fk.InputError, match=r"a\.nc.*heap"):
        fk.read_flow(write_file(path, content))
