"""Read the numeric arrays of a MATLAB 5 to 7 file. scipy's reader can crash the interpreter on a damaged one."""

import math
import struct
import zlib
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from flowkit.io.limits import NO_ARRAY, ArrayHeader, ArrayHeaders, validate_size

BYTE_ORDERS = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}
"""The byte order, by the last four bytes of the 128-byte header."""

# An element's type says how its bytes are stored.
_NUMERIC_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_COMPRESSED_TYPE = 15

# A variable's class says what it is in MATLAB. Objects, such as tables, have a name but no shape.
_NUMERIC_CLASSES = {6: "f8", 7: "f4", 8: "i1", 9: "u1", 10: "i2", 11: "u2", 12: "i4", 13: "u4", 14: "i8", 15: "u8"}
_OBJECT_CLASS = 17

_COMPLEX_FLAG = 0x800
_LOGICAL_FLAG = 0x200
_TAG_BYTES = 8
_VARIABLE_HEADER_BYTES = 1024
"""Enough for a variable's flags, shape and name."""


class _Element(NamedTuple):
    """A data element. A variable is an element that contains four others: flags, shape, name and values."""

    type: int
    content: memoryview


def read_matlab_headers(path: object, body: bytes, byte_order: str) -> ArrayHeaders:
    """Return the variables in `body`, the bytes after the file's header."""
    variables = {}
    for element in _split_elements(memoryview(body), byte_order):
        parts = _split_variable(element, byte_order, _VARIABLE_HEADER_BYTES)
        (flags,) = struct.unpack_from(byte_order + "I", next(parts).content)
        matlab_class = flags & 0xFF
        shape: tuple[int, ...] = ()
        if matlab_class != _OBJECT_CLASS:
            shape = tuple(np.frombuffer(next(parts).content, byte_order + "i4").tolist())
        name = bytes(next(parts).content).decode()

        if matlab_class in _NUMERIC_CLASSES and not flags & _COMPLEX_FLAG:
            dtype = "bool" if flags & _LOGICAL_FLAG else _NUMERIC_CLASSES[matlab_class]
            variables[name] = ArrayHeader(shape, partial(_load_array, path, element, byte_order, shape, dtype))
        else:
            variables[name] = NO_ARRAY
    variables.pop("", None)  # MATLAB's internal object storage
    return variables


def _split_elements(content: memoryview, byte_order: str) -> Iterator[_Element]:
    """Split bytes into elements. Each starts with a tag that gives its type and its size."""
    while content:
        element_type, size = struct.unpack_from(byte_order + "II", content)
        start = _TAG_BYTES
        if element_type > 0xFFFF:  # an element of up to four bytes has its size and its type in one word
            size, element_type = divmod(element_type, 0x10000)
            start = 4
        end = start + size
        yield _Element(element_type, content[start:end])
        padding = 0 if element_type == _COMPRESSED_TYPE else -end % 8
        content = content[end + padding :]


def _split_variable(variable: _Element, byte_order: str, max_bytes: int) -> Iterator[_Element]:
    """Return the elements of a variable. If it is compressed, only the first `max_bytes` are inflated."""
    if variable.type != _COMPRESSED_TYPE:
        return _split_elements(variable.content, byte_order)
    inflater = zlib.decompressobj()
    inflated = inflater.decompress(variable.content, max_bytes)
    if len(inflated) < max_bytes and not inflater.eof:
        raise ValueError("it is truncated")
    return _split_elements(memoryview(inflated)[_TAG_BYTES:], byte_order)


def _load_array(path: object, variable: _Element, byte_order: str, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    validate_size(path, shape)
    max_bytes = _VARIABLE_HEADER_BYTES + 8 * math.prod(shape)
    _flags, _shape, _name, values = _split_variable(variable, byte_order, max_bytes)
    stored = np.frombuffer(values.content, byte_order + _NUMERIC_TYPES[values.type])
    return stored.reshape(shape, order="F").astype(dtype)
