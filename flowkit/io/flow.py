"""Read and write flow files. `FLOW_FORMATS` is the registry of formats, by extension."""

import io
import os
import re
import struct
from collections.abc import Callable
from typing import IO, NamedTuple, get_args

import numpy as np
import xarray as xr

from flowkit.arrays.conversion import UNKNOWN, ArrayLike, as_field, as_mask, get_valid_mask, mask_invalid, squeeze_shape
from flowkit.arrays.jit import BOOL, FLOAT, input_array, kernel, output_array
from flowkit.errors import InputError, format_list, handle_read_errors, make_unknown_error
from flowkit.io.containers import (
    format_rename_advice,
    get_suffix,
    load_arrays,
    open_variables,
    select_by_name,
    select_only_array,
)
from flowkit.io.files import AnyPath, expand_path, write_bytes
from flowkit.io.hdf5 import write_field
from flowkit.io.images import decode_image, encode_image, read_image_size
from flowkit.io.limits import ArrayHeaders, validate_size
from flowkit.options import Encoding

_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_FLO_MAGIC = b"PIEH"
_FLO_HEADER = struct.Struct("<4sii")  # magic bytes, width, height

# KITTI's PNG stores a component as the level 32768 + 64 × pixels.
_KITTI_ZERO_LEVEL = 32768
_KITTI_LEVELS_PER_PX = 64

_FLOW_NAMES = [("flow", "valid"), ("flow",), ("uv", "valid"), ("uv",), ("u", "v", "valid"), ("u", "v")]
"""The variables to read from a file of several arrays, in order of priority."""
_GROUND_TRUTH_NAME = re.compile(r"(?i)(?<![a-z])(gt|true|ref|reference|label|target)(?![a-z])|truth|gt$|^gt")


class ReadOptions(NamedTuple):
    """The arguments of `load_flow`, as a format's reader receives them."""

    encoding: str
    is_prediction: bool
    reversed_channels: bool


class FlowFormat(NamedTuple):
    """A file format for dense flow."""

    read: Callable[[AnyPath, ReadOptions], np.ndarray]
    """Return the flow in pixels, H×W×2 or 2×H×W, with NaN for unknown vectors. Exceptions become `InputError`."""
    write: Callable[[io.BytesIO, np.ndarray], object] | None = None
    read_size: Callable[[AnyPath], tuple[int, ...] | None] | None = None
    """Return the height and width from the header. Without a result, the whole file is read."""


def read_flow(path: AnyPath, *, encoding: Encoding = "kitti") -> xr.Dataset:
    """Read a flow file.

    Parameters
    ----------
    path
        The file. Its extension selects the format, such as .flo, .png, .pfm, .npy, .npz, .flo5, .mat or .nc.
    encoding
        How a 16-bit PNG stores its vectors: ``kitti``, ``dsec`` or ``vkitti``.

    Returns
    -------
    xarray.Dataset
        ``flow(y, x, component)`` in pixels, with NaN where a vector is unknown, and ``valid(y, x)``.
    """
    flow = load_flow(expand_path(path), encoding)
    return build_flow_dataset(mask_invalid(flow))


def write_flow(path: AnyPath, flow: ArrayLike, valid: ArrayLike | None = None) -> None:
    """Write a flow file. Like `numpy.save`, it overwrites an existing file.

    Parameters
    ----------
    path
        The file. Its extension selects the format, as for `read_flow`. A .png is in KITTI's encoding.
    flow
        One field in pixels, H×W×2 or 2×H×W. A vector that contains NaN is written as unknown.
    valid
        An H×W mask. Where it is False, the vector is written as unknown.
    """
    field = as_field(flow, f"The flow for {path}")
    if valid is not None:
        field = mask_invalid(field, as_mask(valid, field.shape[:2], "valid"))
    write_bytes(path, encode_flow(path, field))


def build_flow_dataset(flow: np.ndarray, units: str | None = "px") -> xr.Dataset:
    """Return an H×W×2 array as a Dataset of ``flow`` and ``valid``."""
    height, width = flow.shape[:2]
    return xr.Dataset(
        data_vars={
            "flow": (("y", "x", "component"), flow, {"units": units} if units else {}),
            "valid": (("y", "x"), get_valid_mask(flow)),
        },
        coords={"y": np.arange(height), "x": np.arange(width), "component": ["u", "v"]},
    )


def load_flow(
    path: AnyPath, encoding: str = "kitti", *, predicted: bool = False, reversed_channels: bool = False
) -> np.ndarray:
    """Read a flow file as H×W×2 float32, with unknown vectors as the file marks them.

    If `predicted`, the file is a method's output, so a ground truth that is saved with it is never selected.
    If `reversed_channels`, a PNG's channels are valid, v and u.
    """
    with handle_read_errors(path, f"a {get_suffix(path)} file"):
        flow = _get_format(path).read(path, ReadOptions(encoding, predicted, reversed_channels))
    return as_field(flow, path)


def read_flow_size(path: AnyPath) -> tuple[int, ...]:
    """Return a flow file's height and width, from its header if possible."""
    read_size = _get_format(path).read_size
    with handle_read_errors(path, f"a {get_suffix(path)} file"):
        size = read_size(path) if read_size else None
    return size or load_flow(path).shape[:2]


def encode_flow(path: AnyPath, flow: np.ndarray) -> bytes:
    """Encode `flow` in the format of `path`."""
    validate_size(path, flow.shape)
    write = _get_format(path).write
    if write is None:
        raise InputError(f"{path}: the format {get_suffix(path)} is read-only. Use another extension, such as .flo.")
    if write is _write_png:
        validate_png_range(path, flow)
    file = io.BytesIO()
    write(file, flow)
    return file.getvalue()


def _get_format(path: AnyPath) -> FlowFormat:
    extension = get_suffix(path)
    if extension not in FLOW_FORMATS:
        reject_davis_file(path)
        raise InputError(f"{path}: {make_unknown_error('flow format', extension, FLOW_FORMATS)}")
    return FLOW_FORMATS[extension]


def format_davis_advice(path: AnyPath) -> str:
    """Return instructions for exporting the vectors of a .vc7 file."""
    return (
        f"{path} is in DaVis's proprietary format, which flowkit does not read. In DaVis, export the vectors as text; "
        "or load the file with LaVision's Python package lvpyio, and save x, y, u and v as text."
    )


def reject_davis_file(path: AnyPath) -> None:
    """Raise an `InputError` if `path` is a .vc7 file."""
    if get_suffix(path) == ".vc7":
        raise InputError(format_davis_advice(path))


def _read_flo(path: AnyPath, options: ReadOptions) -> np.ndarray:
    # Each system call releases the GIL, which is slow among threads. `open` and `fstat` would add two.
    descriptor = os.open(path, _READ_FLAGS)
    try:
        height, width = _parse_flo_header(path, os.read(descriptor, _FLO_HEADER.size))
        values = np.empty(2 * height * width + 1, "<f4")  # the extra value detects a longer file
        byte_count = os.readinto(descriptor, values.data)
    finally:
        os.close(descriptor)
    if byte_count != 8 * height * width:
        _read_flo_size(path)
        raise ValueError("it is truncated")
    return values[:-1].reshape(height, width, 2)


def _read_flo_size(path: AnyPath) -> tuple[int, int]:
    """Return the height and width, which must match the file's size."""
    with open(path, "rb", buffering=0) as file:
        height, width = _parse_flo_header(path, file.read(_FLO_HEADER.size))
        size = os.fstat(file.fileno()).st_size
    expected_size = _FLO_HEADER.size + 8 * height * width
    if size != expected_size:
        raise ValueError(f"it has {size:,} bytes where its header's {height}×{width} needs {expected_size:,}")
    return height, width


def _parse_flo_header(path: AnyPath, header: bytes) -> tuple[int, int]:
    magic, width, height = _FLO_HEADER.unpack(header.ljust(_FLO_HEADER.size))
    if magic != _FLO_MAGIC:
        raise ValueError("it does not start with PIEH")
    validate_size(path, (height, width))
    return height, width


def _write_flo(file: IO[bytes], flow: np.ndarray) -> None:
    height, width = flow.shape[:2]
    values = np.stack([flow[..., 0], flow[..., 1]], axis=-1)  # several times as fast as a copy of a channels-first flow
    values[np.isnan(values)] = 10 * UNKNOWN
    file.write(_FLO_HEADER.pack(_FLO_MAGIC, width, height))
    file.write(np.ascontiguousarray(values, "<f4").data)


def _read_png(path: AnyPath, options: ReadOptions) -> np.ndarray:
    """Read u from red and v from green. Blue is 0 where the vector is unknown."""
    image = decode_image(path)
    if image.dtype != np.uint16 or image.shape[2:] != (3,):
        kind = "an 8-bit image" if image.dtype == np.uint8 else "a 16-bit image without 3 channels"
        raise InputError(
            f"{path} is {kind}; expected KITTI flow, with 16 bits and 3 channels. Save the flow itself, for example "
            "with flowkit.write_flow."
        )
    if options.reversed_channels:
        image = np.ascontiguousarray(image[..., ::-1])
    all_valid = options.is_prediction and options.encoding == "dsec"
    if options.is_prediction and not all_valid and not image[..., 2].any():
        raise InputError(
            f"{path} marks no pixel as predicted: its third channel is 0 everywhere. If it is in DSEC's format, as "
            'E-RAFT writes it, pass `encoding="dsec"`. If it is in KITTI\'s, save it again with 1 in that channel.'
        )
    height, width = image.shape[:2]
    flow = np.empty((height, width, 2), np.float32)
    _unpack_levels(image.ravel(), *get_png_scale(options.encoding, height, width), all_valid, flow.ravel())
    return flow


def get_png_scale(encoding: str, height: int, width: int) -> tuple[float, float, float]:
    """Return the level of zero flow, and the pixels per level of u and of v."""
    if encoding == "kitti":
        return _KITTI_ZERO_LEVEL, 1 / _KITTI_LEVELS_PER_PX, 1 / _KITTI_LEVELS_PER_PX
    if encoding == "dsec":
        return _KITTI_ZERO_LEVEL, 1 / 128, 1 / 128
    if encoding == "vkitti":
        midpoint = 65535 / 2
        return midpoint, (width - 1) / midpoint, (height - 1) / midpoint
    raise make_unknown_error("encoding", encoding, get_args(Encoding))


@kernel(input_array("uint16"), FLOAT, FLOAT, FLOAT, BOOL, output_array("float32"))
def _unpack_levels(
    rgb: np.ndarray, zero: float, u_step: float, v_step: float, all_valid: bool, out: np.ndarray
) -> None:
    """Write (level − zero) × step, or NaN for an unknown vector. Both arrays are flat."""
    for pixel in range(out.size // 2):
        is_valid = all_valid | (rgb[3 * pixel + 2] > 0)
        out[2 * pixel] = (rgb[3 * pixel] - zero) * u_step if is_valid else np.nan
        out[2 * pixel + 1] = (rgb[3 * pixel + 1] - zero) * v_step if is_valid else np.nan


def validate_png_range(name: object, flow: np.ndarray) -> None:
    """Raise an `InputError` if `flow` would overflow the 16-bit levels of a KITTI PNG."""
    flow = mask_invalid(flow)
    for component in (np.nanmax(flow, initial=0), np.nanmin(flow, initial=0)):
        if not -_KITTI_ZERO_LEVEL <= np.rint(component * _KITTI_LEVELS_PER_PX) < _KITTI_ZERO_LEVEL:
            raise InputError(
                f"{name} cannot hold the component {component:g}: the range of a KITTI PNG is −512 to 511.98 px. "
                "Clip the flow, or write a .flo file."
            )


def _write_png(file: IO[bytes], flow: np.ndarray) -> None:
    flow = mask_invalid(flow)
    levels = np.rint(np.where(np.isnan(flow), 0, flow) * _KITTI_LEVELS_PER_PX) + _KITTI_ZERO_LEVEL
    file.write(encode_image(np.dstack([levels.astype(np.uint16), get_valid_mask(flow)]), ".png"))


def _read_container(path: AnyPath, options: ReadOptions) -> np.ndarray:
    """Read one array, or two named u and v. An additional array named valid is the mask of known vectors."""
    with open_variables(path) as variables:
        advice = "Name the array 'flow', or its components 'u' and 'v'."
        if get_suffix(path) == ".nc":
            advice = format_rename_advice(variables)
        selected = (
            select_by_name(path, variables, _FLOW_NAMES)
            or _select_by_shape(path, variables, options.is_prediction)
            or select_only_array(path, variables, advice)
        )
        arrays = load_arrays(path, selected)

    valid = arrays.pop("valid", None) if len(arrays) > 1 else None
    if len(arrays) == 1:
        (array,) = arrays.values()
    else:
        with handle_read_errors(path, "u and v of one size"):
            array = np.stack([arrays["u"], arrays["v"]], axis=-1)
    if array.dtype.kind in "ub":
        raise InputError(f"{path} contains {array.dtype} values, which cannot be flow. Save floats, in pixels.")
    if valid is None:
        return array
    flow = as_field(array, path)
    return mask_invalid(flow, as_mask(valid, flow.shape[:2], f"'valid' in {path}"))


def _select_by_shape(path: AnyPath, variables: ArrayHeaders, is_prediction: bool) -> ArrayHeaders:
    """Return the only H×W×2 or 2×H×W variable, with ``valid`` if present. The result is empty if it is not unique."""
    names = []
    for name, header in variables.items():
        shape = squeeze_shape(header.shape or ())
        if len(shape) == 3 and 2 in (shape[0], shape[-1]):
            names.append(name)
    if len(names) != 1:
        return {}
    selected = {name: header for name, header in variables.items() if name in (names[0], "valid")}
    if is_prediction and len(variables) > len(selected) and _GROUND_TRUTH_NAME.search(names[0]):
        raise InputError(
            f"{path} contains [{format_list(sorted(variables))}], and the only H×W×2 array, '{names[0]}', is named "
            "like a ground truth. Save the prediction as an array named 'flow'."
        )
    return selected


def _read_pfm(path: AnyPath, options: ReadOptions) -> np.ndarray:
    return _read_container(path, options)[..., :2]  # the third channel is unused


def _write_pfm(file: IO[bytes], flow: np.ndarray) -> None:
    height, width = flow.shape[:2]
    three_channels = np.pad(flow, ((0, 0), (0, 0), (0, 1)))
    file.write(b"PF\n%d %d\n-1.0\n" % (width, height))
    file.write(np.ascontiguousarray(three_channels[::-1], "<f4").data)  # the bottom row is stored first


def _read_flo5_size(path: AnyPath) -> tuple[int, ...] | None:
    with open_variables(path) as variables:
        shape = variables["flow"].shape if "flow" in variables else None
    return shape[:2] if shape and shape[2:] == (2,) else None


def _write_mat(file: IO[bytes], flow: np.ndarray) -> None:
    import scipy.io

    scipy.io.savemat(file, {"flow": flow})


FLOW_FORMATS = {
    ".flo": FlowFormat(_read_flo, _write_flo, _read_flo_size),
    ".png": FlowFormat(_read_png, _write_png, read_image_size),
    ".pfm": FlowFormat(_read_pfm, _write_pfm),
    ".npy": FlowFormat(_read_container, np.save),
    ".npz": FlowFormat(_read_container, lambda file, flow: np.savez_compressed(file, flow=flow)),
    ".flo5": FlowFormat(
        _read_container, lambda file, flow: write_field(file, "flow", mask_invalid(flow)), _read_flo5_size
    ),
    ".mat": FlowFormat(_read_container, _write_mat),
    ".nc": FlowFormat(_read_container, lambda file, flow: build_flow_dataset(flow).to_netcdf(file, engine="h5netcdf")),
}
