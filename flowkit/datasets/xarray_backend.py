"""Open a benchmark's pairs and a method's predictions as lazy, labelled Datasets."""

import math
import os
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike
from xarray.backends import BackendArray
from xarray.core import indexing

from flowkit.arrays.conversion import get_valid_mask, mask_invalid
from flowkit.arrays.resampling import downsample_mask, group_subpixels
from flowkit.datasets.applicability import validate_index_options
from flowkit.datasets.ground_truth import FRAME_FIELDS, GROUND_TRUTH_FIELDS, SUBPIXEL_FLOW
from flowkit.datasets.index import Index, open_index
from flowkit.datasets.manifest import normalize_trained_on
from flowkit.datasets.pairs import get_coordinate_names, to_label_array
from flowkit.datasets.predictions import interpolate_to_pixels
from flowkit.datasets.sources import Source, locate_all_predictions
from flowkit.datasets.uncertainty import UNITS
from flowkit.errors import InputError, format_argument
from flowkit.io.files import AnyPath
from flowkit.io.limits import format_shape
from flowkit.options import (
    CONVERTED_KINDS,
    MIXTURE,
    SIZED_KINDS,
    Encoding,
    Fit,
    Only,
    ProgramName,
    RepairStep,
    UncertaintyKind,
    Units,
    VectorsAt,
    YAxis,
    parse_prediction_options,
    parse_run_options,
    with_options,
)

MAX_LOADED_BYTES = 2 * 2**30
"""The limit on a selection of several pairs."""

type Axes = dict[str, list[str]]
"""The labels of the axes that follow ``pair``, ``y`` and ``x``."""
COMPONENT_AXIS = {"component": ["u", "v"]}
CHANNEL_AXIS = {"channel": ["r", "g", "b"]}
_SUBPIXEL_AXIS = {"subpixel": ["upper left", "upper right", "lower left", "lower right"]}

_is_tracing = ContextVar("is_tracing", default=False)


@dataclass(frozen=True, eq=False)
class Origin:
    """The files behind a lazy Dataset."""

    root: str
    """The data's directory as the user passed it."""
    full_index: Index
    index: Index
    """The pairs of the Dataset."""
    source: Source | None = None
    """The method's files, if the Dataset holds predictions."""

    @cached_property
    def sizes(self) -> np.ndarray:
        """The height and the width of each pair."""
        reader = self.index.reader
        if not (reader.ground_truth_field or "image1" in reader.columns):
            raise InputError(
                f"The table in {self.index.root} lists neither flow nor frames. Add a column flow or image1."
            )
        if self.index.manifest.size:
            return np.tile(reader.read_size(0), (len(self.index), 1))
        return np.array([reader.read_size(row) for row in range(len(self.index))])

    def __deepcopy__(self, memo: object) -> Origin:
        return self  # addresses compare origins by identity


class Address(NamedTuple):
    """The location of one element of a lazy variable."""

    origin: Origin
    name: str
    position: tuple[int, ...]
    is_pointwise: bool
    """Whether it was selected by vectorized indexing, under which one line of elements does not imply the others."""


def trace_variable(variable: xr.DataArray) -> dict[Hashable, list[object]]:
    """Return the first line of elements along each axis, with an `Address` for each that would be read from a file.

    A variable that has the addresses of a newly opened one selects the same elements of its files. No file is read.
    """
    if variable.chunks:
        return {}
    lines = {}
    with _is_tracing.set(True):
        for axis in variable.dims:
            line = variable.variable.isel({other: slice(1) for other in variable.dims if other != axis})
            lines[axis] = line.values.ravel().tolist()
    return lines


@dataclass(eq=False)
class LazyArray(BackendArray):
    """A variable that calls ``read_pair`` with the index of each selected pair, along its first axis."""

    read_pair: Callable[[int], np.ndarray]
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read_selection)

    def __setitem__(self, key: object, value: object) -> None:
        raise InputError("A lazy Dataset cannot be changed in place. Call load() first, or use assign.")

    def _expand_key(self, key: tuple) -> tuple[list[np.ndarray], list[int]]:
        """Return the indices that an outer indexer selects along each axis, and the shape of the selection."""
        indices = [np.arange(length)[indexer] for length, indexer in zip(self.shape, key, strict=True)]
        return indices, [index.size for index in indices if index.ndim]

    def _allocate_selection(self, shape: list[int], pair_count: int) -> np.ndarray:
        """Return an empty array of ``shape``. Reject one over `MAX_LOADED_BYTES`, unless ``pair_count`` is 1."""
        byte_count = math.prod(shape) * self.dtype.itemsize
        if byte_count > MAX_LOADED_BYTES and pair_count > 1:
            raise InputError(
                f"This would load {byte_count / 2**30:.1f} GB at once. Select fewer pairs first, with isel or sel, "
                "or call .chunk(pair=1) to let Dask stream them."
            )
        return np.empty(shape, self.dtype)

    def _read_selection(self, key: tuple) -> np.ndarray:
        indices, shape = self._expand_key(key)
        selection = self._allocate_selection(shape, indices[0].size)
        for position, row in np.ndenumerate(indices[0]):
            selection[position] = xr.DataArray(self.read_pair(row)).variable[key[1:]].values
        return selection


class _PairArray(LazyArray):
    """A variable whose pairs are padded at the bottom and the right to one size: flow with NaN, the rest with 0."""

    def __init__(self, origin: Origin, name: str, dtype: DTypeLike, axes: Axes) -> None:
        shape = (len(origin.index), *origin.sizes.max(axis=0).tolist(), *map(len, axes.values()))
        super().__init__(self._read_padded, shape, np.dtype(dtype))
        self._origin = origin
        self._name = name

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        if not _is_tracing.get():
            return super().__getitem__(key)
        get_addresses = partial(self._get_addresses, isinstance(key, indexing.VectorizedIndexer))
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, get_addresses)

    def _get_addresses(self, is_pointwise: bool, key: tuple) -> np.ndarray:
        indices, shape = self._expand_key(key)
        positions = product(*map(np.ravel, indices))
        addresses = (Address(self._origin, self._name, position, is_pointwise) for position in positions)
        return np.fromiter(addresses, object).reshape(shape)

    def _read_padded(self, row: int) -> np.ndarray:
        read_variable = _read_prediction_variable if self._origin.source else _read_pair_variable
        values = read_variable(self._origin, self._name, row)
        size = tuple(self._origin.sizes[row])
        if values.shape[:2] != size:
            raise InputError(
                f"A file of pair {row} is {format_shape(values.shape[:2])}, where {format_shape(size)} is expected. "
                "Run flowkit data verify to find it."
            )
        if (2, *values.shape[2:]) == self.shape[3:]:  # one uncertainty for both components
            values = np.stack([values, values], axis=2)
        if values.shape[2:] != self.shape[3:]:
            raise InputError(
                f"The {self._name} of pair {row} has the shape {values.shape}; expected the channels {self.shape[3:]} "
                "of the first pair. Save all pairs with the same channels."
            )
        if not np.can_cast(values.dtype, self.dtype, "same_kind"):
            raise InputError(
                f"A frame of pair {row} has 16 bits, but the first pair's has 8. Save all frames with one bit depth."
            )
        if values.shape == self.shape[1:]:
            return values
        fill_value = np.nan if self.dtype.kind == "f" and self._name not in FRAME_FIELDS else 0
        padded = np.full(self.shape[1:], fill_value, self.dtype)
        padded[: size[0], : size[1]] = values
        return padded


def _read_pair_variable(origin: Origin, name: str, row: int) -> np.ndarray:
    reader = origin.index.reader
    if name in FRAME_FIELDS:
        return reader.read_frame(name, row)
    if name in ("flow", "valid"):
        flow = reader.read_ground_truth(row)
        return flow if name == "flow" else get_valid_mask(flow)
    if name == SUBPIXEL_FLOW:
        return group_subpixels(mask_invalid(reader.select_ground_truth().read(row)[name]))
    if name not in reader.columns:
        if name == "body":
            return _read_pair_variable(origin, "parts", row) > 0
        is_visible = get_valid_mask(reader.select_fields(["flow_noc"]).read(row)["flow_noc"])
        return _read_pair_variable(origin, "valid", row) & ~is_visible
    mask = reader.select_fields([name]).read(row)[name]
    if reader.rules.has_subpixel_flow and mask.shape == tuple(2 * origin.sizes[row]):
        return downsample_mask(mask)
    return mask


def _read_prediction_variable(origin: Origin, name: str, row: int) -> np.ndarray:
    assert origin.source
    size = tuple(origin.sizes[row].tolist())
    reader = origin.source.create_reader([origin.index.pairs.ids[row]])
    prediction = interpolate_to_pixels(reader.read(0, size), size)
    if name == "flow":
        return mask_invalid(prediction.flow)
    if name == "uncertainty" and prediction.uncertainty:
        return prediction.uncertainty.to_save()
    mask = {"occlusion": prediction.occluded, "predicted": prediction.predicted}.get(name)
    return get_valid_mask(prediction.flow) if mask is None else mask


@with_options()
def open_dataset(
    benchmark: AnyPath,
    root: AnyPath,
    *,
    split: str | None = None,
    only: Only | None = None,
    truth_encoding: Encoding | None = None,
) -> xr.Dataset:
    """Open a benchmark's frames, flow, validity and masks along ``pair``, with its labels as coordinates.

    A file is read when its values are used. If the pairs' sizes vary, ``height`` and ``width`` give the size of each.

    Parameters
    ----------
    benchmark, root
        The benchmark's name or manifest, and its directory.
    """
    return build_pair_dataset(_open_origin(benchmark, root, locals()))


@with_options()
def open_predictions(
    benchmark: AnyPath,
    root: AnyPath,
    folder: AnyPath,
    *,
    split: str | None = None,
    only: Only | None = None,
    truth_encoding: Encoding | None = None,
    allow_missing: bool = False,
    uncertainty: AnyPath | None = None,
    uncertainty_kind: UncertaintyKind | None = None,
    ensemble: Sequence[AnyPath] = (),
    occlusion: AnyPath | None = None,
    encoding: Encoding | None = None,
    fit: Fit | None = None,
    ran_at: tuple[int, int] | None = None,
    y_axis: YAxis | None = None,
    units: Units | None = None,
    pixel_size: str | None = None,
    time_step: str | None = None,
    origin: str | None = None,
    program: ProgramName | None = None,
    vectors_at: VectorsAt | None = None,
    repair: RepairStep | Sequence[RepairStep] | None = None,
    scale: float | tuple[float, float] | None = None,
    frame_offset: int | None = None,
    trained_on: str | Sequence[str] | None = None,
) -> xr.Dataset:
    """Open one method's flow and uncertainty as they are scored, on the pairs and the grid of `open_dataset`.

    Window vectors are interpolated to pixels, which the attribute ``interpolated`` of ``flow`` states. That lowers
    their fluctuations, so use `open_vectors` for statistics. The holes of a PNG file are filled, and ``predicted`` is
    False there.

    ``uncertainty`` has the attributes ``kind`` and ``units``. It has the axis ``component`` if u's differs from v's,
    and the axis ``parameter`` if it is a mixture.

    Parameters
    ----------
    benchmark, root
        The benchmark's name or manifest, and its directory.
    folder
        The directory of the method's predictions.
    """
    arguments = locals()
    method = parse_prediction_options({"": folder}, arguments)[""]
    pairs = _open_origin(benchmark, root, arguments)
    source = locate_all_predictions(
        pairs.index, normalize_trained_on(method, [pairs.index.manifest]), bool(allow_missing)
    )
    index = pairs.index.take([row for pair, row in pairs.index.rows.items() if source.has_pair(pair)])
    return build_prediction_dataset(Origin(pairs.root, pairs.full_index, index, source))


def _open_origin(benchmark: AnyPath, root: AnyPath, arguments: dict[str, object]) -> Origin:
    options = parse_run_options(arguments)
    full_index = open_index(benchmark, root, options.split, options.truth_encoding)
    validate_index_options(full_index, options)
    return Origin(os.fspath(root), full_index, full_index.select_pairs(options.only))


def build_pair_dataset(origin: Origin) -> xr.Dataset:
    """Return the lazy Dataset of the pairs. Its attributes let `evaluate` compare a loaded copy with the files."""
    reader = origin.index.reader
    variables = []
    for name in reader.select_fields(FRAME_FIELDS).columns:
        dtype: DTypeLike = np.float32
        with suppress(InputError):  # a damaged frame is reported when its values are used
            dtype = reader.read_frame(name, 0).dtype
        variables.append(_create_variable(origin, name, dtype, CHANNEL_AXIS, units="intensity, 0–255"))
    if reader.ground_truth_field:
        flow = _create_variable(origin, "flow", np.float32, COMPONENT_AXIS, units="px", layer=reader.ground_truth_field)
        variables += [flow, _create_variable(origin, "valid")]
        if reader.rules.has_subpixel_flow:
            variables.append(_create_variable(origin, SUBPIXEL_FLOW, np.float32, _SUBPIXEL_AXIS | COMPONENT_AXIS))
    if reader.columns.keys() >= set(GROUND_TRUTH_FIELDS):
        variables.append(_create_variable(origin, "occluded"))
    if "parts" in reader.columns:
        variables.append(_create_variable(origin, "body"))
    for name in reader.columns:
        if name not in (*FRAME_FIELDS, *GROUND_TRUTH_FIELDS, "mask"):
            variables.append(_create_variable(origin, name, np.uint8 if name == "parts" else bool))

    dataset = _create_dataset(origin, variables)
    location = {"root": origin.root, "truth_encoding": reader.rules.encoding}
    dataset["pair"].attrs.update(location)  # for a variable that is taken out of the Dataset
    return dataset.assign_attrs(location)


def build_prediction_dataset(origin: Origin) -> xr.Dataset:
    """Return the lazy Dataset of one method's predictions, with the options that affect scoring as attributes."""
    assert origin.source
    method = origin.source.method
    flow = _create_variable(origin, "flow", np.float32, COMPONENT_AXIS, units="px")
    flow.attrs["vectors_at"] = method.vectors_at or "start"
    flow.attrs["points"] = "windows" if origin.source.has_windows else "pixels"
    if origin.source.has_windows:
        flow.attrs["interpolated"] = "from window vectors, which lowers fluctuations; for statistics, use open_vectors"
    variables = [flow, _create_variable(origin, "valid")]
    if method.encoding:
        variables.append(_create_variable(origin, "predicted"))
    if method.occlusion:
        variables.append(_create_variable(origin, "occlusion"))
    if method.scored_kind:
        kind = CONVERTED_KINDS.get(method.scored_kind, method.scored_kind)
        axes = _get_uncertainty_axes(origin, kind, is_rescaled=bool(method.fit or method.ran_at or method.units))
        variables.append(
            _create_variable(origin, "uncertainty", np.float32, axes, kind=kind, units=UNITS.get(kind, "1"))
        )

    dataset = _create_dataset(origin, variables)
    for option in ("ran_at", "trained_on"):
        if value := getattr(method, option):
            dataset.attrs[option] = format_argument(value)
    return dataset


def _get_uncertainty_axes(origin: Origin, kind: str, is_rescaled: bool) -> Axes:
    """Return the axes of the first pair's uncertainty. A pair of another size can be rescaled unequally in u and v."""
    if kind not in SIZED_KINDS:
        return {}
    shape = _read_prediction_variable(origin, "uncertainty", 0).shape[2:]
    axes = {}
    if kind == MIXTURE:
        terms = range(1, shape[-1] // 2 + 1)
        axes["parameter"] = [f"{name} {term}" for name, term in product(("logit", "log scale"), terms)]
    if len(shape) > len(axes) or (is_rescaled and np.ptp(origin.sizes, axis=0).any()):
        return COMPONENT_AXIS | axes
    return axes


def _create_variable(
    origin: Origin, name: str, dtype: DTypeLike = bool, axes: Axes | None = None, **attributes: str
) -> xr.DataArray:
    array = _PairArray(origin, name, dtype, axes or {})
    return xr.DataArray(indexing.LazilyIndexedArray(array), axes, ("pair", "y", "x", *(axes or ())), name, attributes)


def _create_dataset(origin: Origin, variables: list[xr.DataArray]) -> xr.Dataset:
    index = origin.index
    source = "synthetic" if index.synthetic else index.manifest.source
    attributes = {"benchmark": index.manifest.name, "split": index.split, "source": source}
    dataset = xr.Dataset({variable.name: variable for variable in variables}, {"pair": index.pairs.ids}, attributes)
    for axis, name, lengths in zip("yx", ("height", "width"), origin.sizes.T, strict=True):
        dataset.coords[name] = ("pair", lengths, {"padded_to": lengths.max()})
        dataset.coords[axis] = (axis, np.arange(lengths.max()), {"units": "px"})
    for label, name in get_coordinate_names(index.pairs.labels, list(map(str, dataset.variables))).items():
        dataset.coords[name] = ("pair", to_label_array(label, index.pairs.labels[label]))
    return dataset
