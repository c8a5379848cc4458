"""Open window vectors as labelled Datasets on their own grid: one field, or a lazy time series."""

import fnmatch
import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
import xarray as xr
from xarray.core import indexing

from flowkit.arrays.conversion import get_valid_mask
from flowkit.arrays.resampling import scale_flow
from flowkit.datasets.pairs import find_first_duplicate, list_directory
from flowkit.datasets.xarray_backend import LazyArray
from flowkit.errors import InputError, format_list
from flowkit.io.files import AnyPath, expand_path
from flowkit.io.flow import build_flow_dataset
from flowkit.options import PredictionOptions, ProgramName, Units, YAxis, parse_prediction_options
from flowkit.piv.calibration import get_calibration
from flowkit.piv.readers import (
    ARRAY_EXTENSIONS,
    READING_NOTES,
    VECTOR_EXTENSIONS,
    Vectors,
    load_matching_vectors,
    load_vectors,
)

_EXTENSIONS = VECTOR_EXTENSIONS + ARRAY_EXTENSIONS
_get_conventions = attrgetter("program", "position_unit", "unit", "metadata")


@dataclass(eq=False)
class _SeriesArray(LazyArray):
    """A variable of a series. Loading ``valid`` after the same selection of ``flow`` does not read the files again."""

    masks: dict[str, np.ndarray]
    """The valid mask of the latest selection of ``flow``, by its indices. ``flow`` and ``valid`` share it."""

    def _read_selection(self, key: tuple) -> np.ndarray:
        indices, shape = self._expand_key(key)
        index_lists = [index.tolist() for index in indices]
        if (mask := self.masks.pop(repr(index_lists), None)) is not None:
            return mask
        self.masks.clear()
        selection = self._allocate_selection(shape, indices[0].size)
        flat_indices = np.ravel_multi_index(np.ix_(*map(np.ravel, indices[1:])), self.shape[1:])
        offsets = np.reshape(flat_indices, shape[indices[0].ndim :])
        for position, row in np.ndenumerate(indices[0]):
            selection[position] = self.read_pair(row).take(offsets)
        if index_lists[3:] == [[0, 1]]:
            self.masks[repr(index_lists[:3])] = ~np.isnan(selection[..., 0])
        return selection


def read_vectors(path_or_dataset: AnyPath | xr.Dataset, *, program: ProgramName | None = None) -> xr.Dataset:
    """Read one field of window vectors into ``flow`` and ``valid``, in the file's units and on its x and y.

    Parameters
    ----------
    path_or_dataset
        A PIV program's text export; a ``.mat``, ``.npz`` or ``.nc`` file of x, y, u and v; or a Dataset of pivpy or
        PIVview.
    program
        ``openpiv``, ``pivlab`` or ``other``, if the source does not identify its program.

    Returns
    -------
    xarray.Dataset
        It has ``uncertainty`` too, if the file gives each component's σ. Its attributes give the program, the
        direction of y, any scale that the header records, and any ``note`` on how the file was read.
    """
    options = parse_prediction_options({"": ""}, {"program": program})[""]
    return _build_dataset(path_or_dataset, load_vectors(path_or_dataset, options.program), options)


def open_vectors(
    directory: AnyPath,
    *,
    pattern: str = "*",
    program: ProgramName | None = None,
    y_axis: YAxis | None = None,
    units: Units | None = None,
    pixel_size: str | None = None,
    time_step: str | None = None,
) -> xr.Dataset:
    """Open a time series of window vectors on their own grid, without interpolation. A file is read when it is used.

    Parameters
    ----------
    directory
        The directory with one field per file, in any format of `read_vectors`. The files are ordered by the numbers in
        their names. If any name has a number, files without one, such as ``mean.txt``, are skipped.
    pattern
        A glob pattern that the file names must match, such as ``"*.L.vec"``.
    program
        ``openpiv``, ``pivlab`` or ``other``, if the files do not identify their program.
    y_axis
        The direction of y, if the files do not record it. It sets the attribute ``y_axis``, and changes no value.
    units
        The units to convert to, if the files record theirs. Otherwise, the units that the files are in.
    pixel_size, time_step
        The calibration, such as ``"0.1mm"`` and ``"2ms"``. It converts pixels to m and m/s.

    Returns
    -------
    xarray.Dataset
        ``flow(pair, y, x, component)``, with NaN where a vector is invalid, and ``valid(pair, y, x)``. ``pair`` holds
        the file names without their extension. The other variables and the attributes are those of `read_vectors`.
    """
    options = parse_prediction_options({"": directory}, locals())[""]
    paths = _list_fields(expand_path(directory).absolute(), pattern)
    first = load_vectors(paths[0], options.program)
    factors = _convert_units(paths[0], replace(first, flow=np.ones_like(first.flow)), options)
    field = _build_dataset(paths[0], factors, options)
    masks: dict[str, np.ndarray] = {}
    dataset = field.coords.to_dataset().assign_coords(pair=[path.stem for path in paths]).assign_attrs(field.attrs)
    for name, variable in field.items():
        read_pair = partial(_read_variable, paths, options.program, first, factors.flow, name)
        array = _SeriesArray(
            read_pair, (len(paths), *variable.shape), variable.dtype, {} if name == "uncertainty" else masks
        )
        dataset[name] = ("pair", *variable.dims), indexing.LazilyIndexedArray(array), variable.attrs
    dataset["flow"].attrs["points"] = "windows"  # so that `evaluate` does not treat it as dense flow
    return dataset


def _list_fields(directory: Path, pattern: str) -> list[Path]:
    """Return the files of vectors in ``directory`` that match ``pattern``, in numeric order."""
    names = list_directory(directory)
    paths = [directory / name for name in fnmatch.filter(names, pattern) if name.lower().endswith(_EXTENSIONS)]
    paths = [path for path in paths if re.search("[0-9]", path.stem)] or paths
    if not paths:
        raise InputError(
            f"{directory} is not a directory with {format_list(_EXTENSIONS, separator=' or ')} files that match "
            f"'{pattern}'. It contains [{format_list(sorted(names), 5)}]. Export the vectors as text, and pass their "
            "directory."
        )
    if rows := find_first_duplicate([path.stem for path in paths]):
        raise InputError(
            f"{paths[rows[0]]} and {paths[rows[1]]} are the same field. Select one format with `pattern=`."
        )
    return sorted(paths, key=_get_numeric_sort_key)


def _get_numeric_sort_key(path: Path) -> list[str | Decimal]:
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?)", path.stem)
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]


def _convert_units(path: Path, vectors: Vectors, options: PredictionOptions) -> Vectors:
    """Apply the units and the calibration in ``options`` to the positions and the flow of the file ``path``."""
    has_scale = options.pixel_size or options.time_step
    if not (options.units or has_scale):
        return vectors
    unit = vectors.unit or options.units or "px"
    is_on_pixels = not (vectors.x % 0.5).any()
    if has_scale and not vectors.unit and options.units != "px" and is_on_pixels != (unit == "px"):
        raise InputError(
            f"{path} does not record its units, and its positions do not look like {unit.partition('/')[0]}. For files "
            'in pixels, pass `units="px"` with the calibration. For calibrated files, pass only `units=`.'
        )
    target_unit = unit if unit.endswith("m/s") or not has_scale else "m/s"
    if vectors.unit and options.units:
        target_unit = options.units

    calibration = get_calibration(path, options, vectors.metadata)
    target_length = target_unit.partition("/")[0]
    x_factor, y_factor = calibration.compute_factors(
        path, vectors.position_unit or unit.partition("/")[0], target_length
    )
    factors = calibration.compute_factors(path, unit, target_unit)
    return replace(
        vectors,
        x=vectors.x * x_factor,
        y=vectors.y * y_factor,
        flow=scale_flow(vectors.flow, *factors),
        position_unit=target_length,
        unit=target_unit,
    )


def _read_variable(
    paths: list[Path], program: str | None, first: Vectors, factors: np.ndarray, name: Hashable, row: int
) -> np.ndarray:
    """Return the variable ``name`` of ``paths[row]``, times ``factors``. The file must match the ``first`` one."""
    vectors = load_matching_vectors(paths[row], first) or load_vectors(paths[row], program)
    values = vectors.uncertainty if name == "uncertainty" else vectors.flow
    if (
        values is None
        or values.shape != factors.shape
        or _get_conventions(vectors) != _get_conventions(first)
        or not (vectors.x is first.x or np.allclose([*vectors.x, *vectors.y], [*first.x, *first.y], rtol=1e-4))
    ):
        raise InputError(
            f"{paths[row]} differs from {paths[0]} in its grid, its units, its calibration or its columns. "
            "Export all fields with the same settings, or select one series with `pattern=`."
        )
    return get_valid_mask(values) if name == "valid" else values * factors


def _build_dataset(name: object, vectors: Vectors, options: PredictionOptions) -> xr.Dataset:
    """Return one field as a Dataset. ``name`` identifies its file in messages."""
    dataset = build_flow_dataset(vectors.flow, vectors.unit)
    if vectors.uncertainty is not None:
        dataset["uncertainty"] = dataset["flow"].copy(data=vectors.uncertainty).assign_attrs(kind="std")
    with suppress(InputError):  # the calibration is unknown
        factors = get_calibration(name, options, vectors.metadata).compute_factors(name, vectors.unit or "?", "px")
        dataset["flow"].attrs["units_per_pixel"] = 1 / factors[0]
    if vectors.note:
        dataset.attrs["note"] = READING_NOTES[vectors.note]
    attributes = {"units": vectors.position_unit} if vectors.position_unit else {}
    dataset = dataset.assign_coords(x=("x", vectors.x, attributes), y=("y", vectors.y, attributes))
    y_axis = options.y_axis or vectors.program.y_axis or "not recorded"
    return dataset.assign_attrs(vectors.metadata, program=vectors.program.name, y_axis=y_axis)
