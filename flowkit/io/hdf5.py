"""Read and write compressed HDF5 fields, such as Spring's flow, and detect damage that would hang HDF5.

Chunks are compressed and decompressed here, since h5py does so under a global lock, and several times more slowly.
"""

import itertools
import math
import mmap
import struct
from typing import IO, TYPE_CHECKING

import cv2
import imagecodecs
import numpy as np

from flowkit.io.files import AnyPath
from flowkit.io.limits import validate_size

if TYPE_CHECKING:
    import h5py

_CHUNK_HEIGHT = 64
_HEAP_SIGNATURE = b"GCOL\x01"
_HEAP_ENTRY = struct.Struct("<H6xQ")
"""An entry's index and size. The heap's header has its size at the same offset."""


def read_dataset(path: AnyPath, file: IO[bytes], dataset: h5py.Dataset) -> np.ndarray:
    """Read a dataset of `file`. A deflated H×W×2 field of floats is returned as float32."""
    validate_size(path, dataset.shape)
    validate_size(path, dataset.chunks or dataset.shape)
    chunks = _list_deflated_chunks(dataset)
    if not chunks:
        return dataset[()]

    chunk_shape = dataset.chunks
    dtype = dataset.dtype
    planes = np.empty((2, *dataset.shape[:2]), np.float32)
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for chunk in chunks:
            values = _inflate_chunk(content[chunk.byte_offset : chunk.byte_offset + chunk.size], chunk_shape, dtype)
            top, left, component = chunk.chunk_offset
            height, width, depth = chunk_shape
            target = planes[component : component + depth, top : top + height, left : left + width]
            _, height, width = target.shape  # a chunk at the edge can extend beyond the field
            target[...] = values[:height, :width, :2].transpose(2, 0, 1)
    return planes.transpose(1, 2, 0)


def _list_deflated_chunks(dataset: h5py.Dataset) -> list[h5py.h5d.StoreInfo]:
    """Return the chunks of an H×W×2 float field if all were written, and deflate is their only filter; else none."""
    is_field = dataset.shape[2:] == (2,) and dataset.dtype in ("<f2", "<f4")
    if not (is_field and dataset.compression == "gzip" and dataset.id.get_create_plist().get_nfilters() == 1):
        return []
    chunks: list[h5py.h5d.StoreInfo] = []
    dataset.id.chunk_iter(chunks.append)
    offsets = sorted(chunk.chunk_offset for chunk in chunks if not chunk.filter_mask)
    expected = itertools.product(*map(range, (0, 0, 0), dataset.shape, dataset.chunks, strict=True))
    return chunks if offsets == list(itertools.islice(expected, len(chunks) + 1)) else []


def _inflate_chunk(compressed: bytes, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Decompress a chunk to float32."""
    try:
        inflated = imagecodecs.deflate_decode(compressed, out=math.prod(shape) * dtype.itemsize)
        values = np.frombuffer(inflated, dtype).reshape(shape)
    except imagecodecs.DeflateError, ValueError:
        raise ValueError("a chunk is damaged") from None
    if dtype == np.float32:
        return values
    row = values.reshape(1, -1)
    return cv2.addWeighted(row, 0.5, row, 0.5, 0, dtype=cv2.CV_32F).reshape(shape)  # five times as fast as astype


def write_field(file: IO[bytes], name: str, field: np.ndarray) -> None:
    """Write an H×W×2 float32 field as a deflated dataset."""
    import h5py

    height, width, _ = field.shape
    chunk_height = min(_CHUNK_HEIGHT, height)
    padded = np.pad(field, ((0, -height % chunk_height), (0, 0), (0, 0)))
    with h5py.File(file, "w") as container:
        dataset = container.create_dataset(name, field.shape, "f4", chunks=(chunk_height, width, 1), compression="gzip")
        for top, component in itertools.product(range(0, height, chunk_height), range(2)):
            compressed = imagecodecs.isal_encode(padded[top : top + chunk_height, :, component].tobytes(), level=2)
            dataset.id.write_direct_chunk((top, 0, component), compressed)


def validate_hdf5(path: AnyPath) -> None:
    """Raise an exception for an HDF5 file that would hang the library, or make h5netcdf print during cleanup."""
    import h5py

    if not h5py.is_hdf5(path):
        return
    with open(path, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.find(_HEAP_SIGNATURE)
        while start >= 0:
            _validate_heap(content, start)
            start = content.find(_HEAP_SIGNATURE, start + 1)
    with h5py.File(path, "r") as file:
        list(file.attrs)  # damaged attributes raise here, before h5netcdf has partly opened the file


def _validate_heap(content: mmap.mmap, start: int) -> None:
    """Raise a `ValueError` if the heap at offset `start` has an entry of size 0, on which HDF5 loops forever."""
    _, heap_size = _HEAP_ENTRY.unpack_from(content, start)
    end = min(start + heap_size, len(content))
    offset = start + _HEAP_ENTRY.size
    while offset + _HEAP_ENTRY.size <= end:
        index, size = _HEAP_ENTRY.unpack_from(content, offset)
        if index != 0:  # entry 0 is the free space, whose size already includes its header
            padding = -size % 8
            size += _HEAP_ENTRY.size + padding
        if size % 2**64 == 0:  # the sum overflows in HDF5
            raise ValueError("its heap is damaged")
        offset += size
