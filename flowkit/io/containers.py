"""Read arrays from .npy, .npz, .pfm, .mat, .flo5 and .nc files, without unpickling."""

import math
import os
import re
import zipfile
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import product
from typing import IO

import numpy as np
import xarray as xr

from flowkit.arrays.conversion import to_numpy
from flowkit.errors import InputError, format_list, handle_read_errors
from flowkit.io.files import AnyPath
from flowkit.io.hdf5 import read_dataset, validate_hdf5
from flowkit.io.limits import NO_ARRAY, ArrayHeader, ArrayHeaders, validate_size
from flowkit.io.matlab import BYTE_ORDERS, read_matlab_headers

_NAME_PATTERNS = {"u": r"v_?x|.*_u", "v": r"v_?y|.*_v", "x": r"..+_x", "y": r"..+_y"}
_PFM_HEADER = re.compile(rb"P(?P<kind>[Ff])\s+(?P<width>\d+)\s+(?P<height>\d+)\s+(?P<scale>[-+.\deE]+)[ \t\r]*\n")


def get_suffix(path: AnyPath) -> str:
    """Return a file's extension in lower case."""
    _, dot, extension = os.fspath(path).rpartition(".")
    return f".{extension.lower()}" if dot and "/" not in extension and os.sep not in extension else ""


def read_array(path: AnyPath, names: Sequence[str] = ()) -> np.ndarray:
    """Read the first of `names` that the file contains, or else its only array."""
    with open_variables(path) as variables:
        selected = select_by_name(path, variables, [(name,) for name in names])
        advice = f"Name the array '{names[0]}'." if names else "Save the array in a separate file."
        (array,) = load_arrays(path, selected or select_only_array(path, variables, advice)).values()
    return array


@contextmanager
def open_variables(path: AnyPath) -> Iterator[ArrayHeaders]:
    """Yield the headers of a file's variables, which can be loaded until the block ends."""
    extension = get_suffix(path)
    with handle_read_errors(path, f"a {extension} file"), ARRAY_READERS[extension](path) as variables:
        yield variables


def select_by_name(path: AnyPath, variables: ArrayHeaders, groups: Sequence[tuple[str, ...]]) -> ArrayHeaders:
    """Return the first of `groups` whose names are all present, ignoring case. The result is empty if none is."""
    present = set(map(str.lower, variables))
    group = next(filter(present.issuperset, groups), ())
    names = [name for name in variables if name.lower() in group]
    if len(names) > len(group):
        raise InputError(
            f"{path} contains {format_list(sorted(names))}, which differ only in case. Remove the duplicates."
        )
    for name in names:
        if variables[name] is NO_ARRAY:
            raise InputError(
                f"{path} contains [{format_list(sorted(variables))}], and '{name}' is not an array of real numbers, "
                "but perhaps a struct, a cell or a group. Save the array itself under that name."
            )
    return {name.lower(): variables[name] for name in names}


def select_only_array(path: AnyPath, variables: ArrayHeaders, advice: str) -> ArrayHeaders:
    """Return the only array among `variables`. If there are several, raise an `InputError` that ends with `advice`."""
    arrays = {name: header for name, header in variables.items() if header is not NO_ARRAY}
    if len(arrays) != 1:
        raise InputError(f"{path} contains [{format_list(sorted(variables))}]. {advice}")
    return arrays


def format_rename_advice(names: Collection[Hashable]) -> str:
    """Return the xarray call that gives standard names to a netCDF file's variables ``names``, with likely candidates.

    >>> print(format_rename_advice(["x", "y", "v_x", "v_y"]))
    Rename its variables, as in xarray.open_dataset(PATH).rename({'v_x': 'u', 'v_y': 'v'}).to_netcdf('new.nc').
    """
    old_names = {"u": "U_NAME", "v": "V_NAME"}
    for (new_name, pattern), name in product(_NAME_PATTERNS.items(), sorted(map(str, names))):
        if new_name not in names and re.fullmatch(pattern, name, re.IGNORECASE):
            old_names[new_name] = name
    renames = {old_name: new_name for new_name, old_name in old_names.items() if new_name not in names}
    return f"Rename its variables, as in xarray.open_dataset(PATH).rename({renames}).to_netcdf('new.nc')."


def load_arrays(path: AnyPath, variables: ArrayHeaders) -> dict[str, np.ndarray]:
    """Load `variables`, which must contain real numbers."""
    arrays = {name: header.load() for name, header in variables.items()}
    for array in arrays.values():
        if array.dtype.kind not in "fiub":
            raise InputError(f"{path} contains {array.dtype} values; expected real numbers. Save a float array.")
    return arrays


@contextmanager
def open_netcdf(path: AnyPath) -> Iterator[xr.Dataset]:
    """Open a netCDF file lazily."""
    with handle_read_errors(path, "a .nc file"):
        validate_hdf5(path)
        with xr.open_dataset(path, create_default_indexes=False) as dataset:
            yield dataset


def _read_npy_header(path: AnyPath, file: IO[bytes]) -> ArrayHeader:
    major_version, _ = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if major_version == 1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)

    def load() -> np.ndarray:
        if dtype.hasobject:
            raise InputError(f"{path} contains pickled objects, which are never loaded. Save a float array.")
        validate_size(path, shape)
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)

    return ArrayHeader(shape, load)


@contextmanager
def _open_npy(path: AnyPath) -> Iterator[ArrayHeaders]:
    with open(path, "rb") as file:
        yield {"": _read_npy_header(path, file)}


@contextmanager
def _open_npz(path: AnyPath) -> Iterator[ArrayHeaders]:
    with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        yield {name.removesuffix(".npy"): _read_npy_header(path, archive.open(name)) for name in names}


@contextmanager
def _open_pfm(path: AnyPath) -> Iterator[ArrayHeaders]:
    with open(path, "rb") as file:
        header = _PFM_HEADER.match(file.read(256))
    if header is None:
        raise ValueError("it has no PFM header")
    shape = (int(header["height"]), int(header["width"]), 3 if header["kind"] == b"F" else 1)
    validate_size(path, shape)
    dtype = "<f4" if float(header["scale"]) < 0 else ">f4"
    values = np.fromfile(path, dtype, math.prod(shape), offset=header.end())
    if values.size < math.prod(shape):
        raise ValueError("it is truncated")
    yield {"": ArrayHeader(shape, lambda: values.reshape(shape)[::-1])}  # the bottom row is stored first


@contextmanager
def _open_hdf5(path: AnyPath, *, column_major: bool = False) -> Iterator[ArrayHeaders]:
    import h5py

    def load(dataset: h5py.Dataset) -> np.ndarray:
        array = read_dataset(path, stream, dataset)
        return array.T if column_major else array

    with open(path, "rb") as stream, h5py.File(stream, "r") as file:
        variables = {name: NO_ARRAY for name in file if not name.startswith("#")}  # "#" is internal to MATLAB
        for name in variables:
            member = file[name]
            if isinstance(member, h5py.Dataset) and member.ndim > 1 and member.dtype.kind in "fiub":
                variables[name] = ArrayHeader(member.shape, partial(load, member))
        yield variables


@contextmanager
def _open_mat(path: AnyPath) -> Iterator[ArrayHeaders]:
    """Open a MATLAB file: versions 5 to 7 have their own format, and version 7.3 is HDF5."""
    with open(path, "rb") as file:
        byte_order = BYTE_ORDERS.get(file.read(128)[124:])
        if byte_order:
            yield read_matlab_headers(path, file.read(), byte_order)
            return
    with (
        handle_read_errors(path, "a MATLAB file of version 5 to 7.3"),
        _open_hdf5(path, column_major=True) as variables,
    ):
        yield variables


@contextmanager
def _open_nc(path: AnyPath) -> Iterator[ArrayHeaders]:
    def load(array: xr.DataArray) -> np.ndarray:
        validate_size(path, array.shape)
        return to_numpy(array)

    with open_netcdf(path) as dataset:
        arrays = {str(name): ArrayHeader(array.shape, partial(load, array)) for name, array in dataset.items()}
        yield dict.fromkeys(map(str, dataset.coords), NO_ARRAY) | arrays


ARRAY_READERS: dict[str, Callable[[AnyPath], AbstractContextManager[ArrayHeaders]]] = {
    ".npy": _open_npy,
    ".npz": _open_npz,
    ".pfm": _open_pfm,
    ".flo5": _open_hdf5,
    ".mat": _open_mat,
    ".nc": _open_nc,
}
