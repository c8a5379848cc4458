"""Convert arrays of any library and axis order to channels-last numpy, and align labelled arrays."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from flowkit.errors import InputError, format_count

UNKNOWN = 1e9
"""A vector is unknown if a component is NaN or exceeds this magnitude."""
_LABEL_ORDERS = {"component": [["u", "v"], ["x", "y"], ["dx", "dy"]], "channel": [["r", "g", "b"]]}
"""The recognised labels of each dimension, in canonical order."""


class Tensor(Protocol):
    """An array of any library, on any device: xarray, PyTorch, JAX or CuPy."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class FlowDataset(Protocol):
    """An xarray Dataset with ``flow`` and optionally ``valid``, as flowkit's readers return."""

    @property
    def data_vars(self) -> object: ...


ArrayLike = npt.ArrayLike | Tensor | FlowDataset
"""Any type that `to_numpy` accepts."""


def to_numpy(value: Any) -> np.ndarray:
    """Convert to numpy, without a copy if possible. Labelled dimensions are ordered, and masked values become NaN."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value
    if isinstance(value, list | tuple) and value and not np.isscalar(value[0]):
        value = list(map(to_numpy, value))
        for item in value:
            if item.shape != value[0].shape:
                raise InputError(
                    f"A list has arrays of the shapes {value[0].shape} and {item.shape}. Pass them one at a time."
                )
    if hasattr(value, "data_vars"):  # an xarray Dataset
        if "flow" not in value:
            raise InputError(
                f"The Dataset has no variable flow, only {list(value)}. Rename the variable that holds the vectors."
            )
        value = value["flow"].where(value["valid"]) if "valid" in value else value["flow"]
    if hasattr(value, "dims"):  # an xarray DataArray
        value = _to_canonical_order(value).data
    if hasattr(value, "detach"):  # a PyTorch tensor
        value = value.detach().cpu()
        if _is_low_precision_float(value.dtype):
            value = value.float()
        value = value.numpy()
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        array = np.asarray(value)
    except TypeError:
        if not hasattr(value, "get"):
            raise
        array = np.asarray(value.get())  # CuPy requires an explicit transfer from the GPU
    if array.dtype.kind in "fiub":
        return array
    if _is_low_precision_float(array.dtype):
        return array.astype(np.float32)
    raise InputError(f"Expected an array of real numbers, not of {array.dtype}. Pass a numeric array.")


def _is_low_precision_float(dtype: object) -> bool:
    """Return whether `dtype` is a float of 8 or 16 bits, such as bfloat16, which numpy may not support."""
    return "float16" in str(dtype) or "float8" in str(dtype)


def _to_canonical_order(array: Any) -> Any:
    """Return a DataArray with its pixel dimensions last, its components as (u, v), and its channels as RGB."""
    for dimension, orders in _LABEL_ORDERS.items():
        if dimension in array.dims and dimension in getattr(array, "coords", ()):
            labels = [str(label).lower() for label in array[dimension].values]
            for order in orders:
                if labels != order and sorted(labels) == sorted(order):
                    array = array.isel({dimension: list(map(labels.index, order))})
    return array.transpose(..., "y", "x", "subpixel", "component", "channel", "parameter", missing_dims="ignore")


def squeeze_shape(shape: Sequence[int]) -> list[int]:
    """Return `shape` without its axes of length 1."""
    return [length for length in shape if length != 1]


def as_flow(value: ArrayLike, name: object) -> np.ndarray:
    """Convert ``value``, called ``name`` in messages, to float32 …×2 flow. An ambiguous shape is channels last."""
    array = to_numpy(value)
    if array.shape[-1:] != (2,):
        if array.ndim < 3 or array.shape[-3] != 2:
            raise InputError(
                f"{name} has the shape {array.shape}. Pass flow as H×W×2 or 2×H×W, with the components u and v."
            )
        array = array.swapaxes(-3, -2).swapaxes(-2, -1)  # np.moveaxis takes ten times as long
    if array.dtype == np.float32:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(np.float32)


def as_field(value: ArrayLike, name: object) -> np.ndarray:
    """Convert ``value``, called ``name`` in messages, to one H×W×2 field, dropping batch axes of length 1."""
    array = to_numpy(value)
    flow = as_flow(array, name)
    if flow.ndim < 3 or squeeze_shape(flow.shape[:-3]):
        raise InputError(f"{name} has the shape {array.shape}. Pass one H×W×2 or 2×H×W field at a time.")
    return flow.reshape(flow.shape[-3:])


def as_map(value: ArrayLike, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Convert to an array of `shape`. Only axes of length 1 may differ; nothing is broadcast."""
    array = to_numpy(value)
    if squeeze_shape(array.shape) != squeeze_shape(shape):
        raise InputError(f"{name} has the shape {array.shape}; expected {shape}. Pass one value per pixel.")
    return array.reshape(shape)


def as_channels(values: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Reorder one pair's maps to H×W followed by any channel axes. The flow's `size` only resolves ambiguity.

    >>> as_channels(np.zeros((1, 4, 2, 3)), (2, 3)).shape, as_channels(np.zeros((4, 20, 30)), (40, 60)).shape
    ((2, 3, 4), (20, 30, 4))
    """
    shape = squeeze_shape(values.shape)
    pixel_shape = squeeze_shape(size)
    if values.ndim == 2 and shape != pixel_shape:
        return values
    if shape[: len(pixel_shape)] == pixel_shape:
        return values.reshape(*size, *shape[len(pixel_shape) :])
    if shape[1:] == pixel_shape:
        return np.moveaxis(values.reshape(-1, *size), 0, -1)
    values = np.atleast_2d(np.squeeze(values))
    return np.moveaxis(values, 0, -1) if values.ndim == 3 and shape[0] < shape[-1] else values


def split_batch(value: ArrayLike, pair_count: int, name: str) -> list[np.ndarray]:
    """Split a batch of maps by pair. A single pair needs no batch axis."""
    maps = to_numpy(value)
    if pair_count == 1 and maps.ndim >= 2:
        return [maps]
    if maps.ndim < 3 or len(maps) != pair_count:
        raise InputError(
            f"{name} has the shape {maps.shape}. Pass one map for each of {format_count(pair_count, 'pair')}."
        )
    return list(maps)


def as_mask(value: ArrayLike, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Convert 0/1, 0/255, bool, RGB or RGBA values to a boolean array of `shape`. NaN is False."""
    array = to_numpy(value)
    if array.shape in ((*shape, 3), (*shape, 4)):
        return _convert_colours_to_mask(array, name)
    array = as_map(array, shape, name)
    if array.dtype.kind == "f":
        return abs(array) > 0  # unlike `!= 0`, this is False for NaN
    return array if array.dtype == bool else array != 0


def _convert_colours_to_mask(image: np.ndarray, name: str) -> np.ndarray:
    """Return the pixels that are not black, unless the mask is in the alpha channel."""
    coloured = (image[..., 0] != 0) | (image[..., 1] != 0) | (image[..., 2] != 0)
    if image.shape[-1] == 3 or image[..., 3].all():
        return coloured
    opaque = image[..., 3] != 0
    if coloured.all() or not coloured.any():
        return opaque
    if not opaque.any():  # an unused alpha channel
        return coloured
    mask = coloured & opaque
    if not mask.any():
        raise InputError(
            f"{name} has colour only where it is transparent, so its colour and alpha channels are different masks. "
            "Save one of them as a grey image."
        )
    return mask


def as_labels(values: np.ndarray, max_label: int, name: object) -> np.ndarray:
    """Convert integers from 0 to `max_label` to uint8."""
    with np.errstate(invalid="ignore"):
        labels = values.astype(np.uint8)
    invalid = (labels != values) | (labels > max_label)
    if invalid.any():
        raise InputError(
            f"{name} has {invalid.sum():,} labels outside the integers 0…{max_label}, such as {values[invalid][0]:g}. "
            "Use the dataset's original labels, without resizing or smoothing."
        )
    return labels


def as_frame(value: ArrayLike, size: tuple[int, ...]) -> np.ndarray:
    """Convert a grey, RGB or RGBA frame of height and width ``size``, channels first or last, to H×W×3 on 0–255."""
    array = to_numpy(value)
    image = np.atleast_3d(array)
    if image.ndim == 4 and len(image) == 1:  # a batch of one
        image = image[0]
    if not _has_channels_last(image, size):
        image = np.moveaxis(image, 0, -1)
    if not _has_channels_last(image, size):
        raise InputError(f"A frame has the shape {array.shape}, but the flow has {size}. Pass both at the same size.")

    rgb = image[..., :3] if image.shape[2] >= 3 else image[..., :1].repeat(3, axis=-1)
    if rgb.dtype == np.uint16:
        return rgb / np.float32(65535 / 255)
    if rgb.dtype == np.uint8:
        return rgb
    is_normalised = rgb.max() <= 1 and (rgb % 1).any()
    if is_normalised or not rgb.min() >= 0:
        raise InputError(
            f"A frame ranges from {rgb.min():g} to {rgb.max():g}, so it is normalised or has NaN. Pass intensities on "
            "0–255: multiply 0–1 by 255."
        )
    return rgb


def _has_channels_last(image: np.ndarray, size: tuple[int, ...]) -> bool:
    return image.shape[:-1] == size and image.shape[-1] <= 4


def get_valid_mask(flow: np.ndarray) -> np.ndarray:
    """Return the …×H×W mask of the known vectors in …×H×W×2 ``flow``."""
    in_range = np.less_equal(np.abs(flow), UNKNOWN, order="C")
    # Equivalent to in_range.all(axis=-1), but many times faster: a vector's two booleans are read as one integer.
    return in_range.view(np.uint16)[..., 0] == 0x0101


def mask_invalid(flow: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
    """Return a copy with NaN in both components of each vector that is unknown, or False in `valid`."""
    mask = get_valid_mask(flow)
    if valid is not None:
        mask = mask & valid
    # Viewing each float32 (u, v) as one complex number avoids slow broadcasting over an axis of length 2.
    vectors = np.ascontiguousarray(flow).view(np.complex64)
    return np.where(mask[..., None], vectors, complex(np.nan, np.nan)).view(np.float32)


def reject_unknown_vectors(name: object, count: int) -> None:
    """Raise an `InputError` if `count` is nonzero, since omitting unknown vectors would improve a score."""
    if count:
        raise InputError(
            f"{name} is NaN, infinite or above {UNKNOWN:.0e} at {format_count(count, 'pixel')}. "
            "A dense prediction needs a vector at every pixel: fix the model's output and save it again."
        )


def require_dense(name: object, flow: np.ndarray) -> None:
    """Raise an `InputError` that names ``name`` unless every vector of ``flow`` is known."""
    if not -UNKNOWN <= flow.min() <= flow.max() <= UNKNOWN:
        reject_unknown_vectors(name, (~get_valid_mask(flow)).sum())


def require_same_labels(first: Any, second: Any) -> None:
    """Raise an `InputError` if two labelled arrays have a dimension of equal length whose labels differ."""
    for dimension, first_index, second_index in _zip_indexes(first, second):
        if not first_index.equals(second_index):
            raise InputError(f"The arrays have different '{dimension}' labels. Select the same ones from both.")


def reorder_like(reference: Any, value: Any) -> Any:
    """Return `value` with its pairs in the order of `reference`. Reject labels that differ in any other way."""
    for dimension, expected, actual in _zip_indexes(reference, value):
        if dimension not in ("y", "x") and actual.is_unique and set(actual) == set(expected):
            value = value.sel({dimension: expected})
    require_same_labels(reference, value)

    ids = [array["pair"] for array in (reference, value) if "pair" in getattr(array, "coords", ())]
    single_ids = [pair_id.item() for pair_id in ids if pair_id.size == 1]
    if len(set(single_ids)) > 1:
        raise InputError(f"The arrays are of the pairs {single_ids[0]} and {single_ids[1]}. Select one from both.")
    return value


def _zip_indexes(first: Any, second: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name and both indexes of each dimension of equal length, except those that `to_numpy` reorders."""
    second_indexes = getattr(second, "indexes", {})
    for dimension, index in getattr(first, "indexes", {}).items():
        if (
            dimension in second_indexes
            and dimension not in _LABEL_ORDERS
            and len(index) == len(second_indexes[dimension])
        ):
            yield dimension, index, second_indexes[dimension]
