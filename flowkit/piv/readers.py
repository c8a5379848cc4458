"""Read window vectors from a PIV program's export, a file of arrays or a pivpy Dataset."""

import math
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from flowkit.arrays.conversion import UNKNOWN, as_flow, squeeze_shape
from flowkit.arrays.jit import FLOAT, input_array, kernel, output_array
from flowkit.errors import InputError, UndecidedError, format_list
from flowkit.io.containers import format_rename_advice, get_suffix, load_arrays, open_netcdf, open_variables
from flowkit.io.files import AnyPath, expand_path, replace_atomically
from flowkit.io.flow import reject_davis_file
from flowkit.io.limits import NO_ARRAY, ArrayHeaders, format_shape, validate_size
from flowkit.piv.formats import (
    AMBIGUOUS_FLAGS,
    BY_OPTION,
    FLOWKIT,
    LENGTHS,
    OPENPIV,
    PIVLAB,
    PIVPY,
    REQUIRED_COLUMNS,
    SIGMAS,
    VALIDITY_RULES,
    ExportTable,
    Program,
    identify_program_by_names,
    is_number,
    normalize_column_name,
    normalize_unit,
    read_export,
    read_matching_export,
)

ARRAY_EXTENSIONS = (".mat", ".npz", ".nc")
VECTOR_EXTENSIONS = (".txt", ".vec", ".dat", ".csv")
_PIVLAB_STAGES = ("original", "filtered", "smoothed")
_VALID_STATUSES = ("valid", "ok", "good")
_MAX_NODES_PER_VECTOR = 10
"""Positions that fill less of their grid are treated as scattered points."""

READING_NOTES = {
    "": "",
    "omitted": "grid nodes that a file omits count as invalid",
    **{stage: f"PIVlab's {stage} vectors are read" for stage in _PIVLAB_STAGES},
    **{
        name: f"the column {name} was not interpreted, since its meaning depends on the program"
        for name in AMBIGUOUS_FLAGS
    },
}
"""What a user must know about how a file was read. Results store an entry's index, so only append to this."""


@dataclass(frozen=True)
class Vectors:
    """A grid of vectors in the file's units, on ascending x and y. Invalid vectors are NaN."""

    x: np.ndarray
    y: np.ndarray
    flow: np.ndarray
    program: Program
    position_unit: str | None
    unit: str | None
    metadata: dict[str, float]
    """The numbers in the file's header, by their names in `Program.metadata`."""
    note: str
    """A key of `READING_NOTES`."""
    table: ExportTable
    order: np.ndarray
    """Each node's row in `table`."""
    uncertainty: np.ndarray | None = None
    """On the grid of `flow`. A file's uncertainty is each component's standard deviation, in `unit`."""


def write_vectors(path: AnyPath, x: np.ndarray, y: np.ndarray, flow: np.ndarray, sigma: np.ndarray | None) -> None:
    """Write vectors at pixel indices, with a header that records their units, axes and position on the path."""
    columns = [np.stack(np.meshgrid(x, y), axis=-1) + FLOWKIT.first_centre, flow]
    header = (
        "# Window vectors of flowkit: positions from the upper left corner, y down, at the middle of each path\n"
        "x [px],y [px],u [px/frame],v [px/frame]"
    )
    if sigma is not None:
        columns.append(np.broadcast_to(np.atleast_3d(sigma), flow.shape))
        header += ",sigma u [px/frame],sigma v [px/frame]"
    rows = np.dstack(columns).reshape(len(x) * len(y), -1)
    with replace_atomically(path) as temporary_path:
        np.savetxt(temporary_path, rows, fmt="%.8g", delimiter=",", header=header, comments="")


def contains_grid(path: AnyPath, size: tuple[int, ...]) -> bool:
    """Return whether a file has the arrays x, y, u and v, other than as dense flow for an image of `size`."""
    if get_suffix(path) not in ARRAY_EXTENSIONS:
        return False
    with open_variables(path) as variables:
        names = _find_arrays(variables)
    if "flow" in names or REQUIRED_COLUMNS - names.keys():
        return False
    return sorted(squeeze_shape(variables[names["u"]].shape or ())) != sorted(squeeze_shape(size))


def contains_vectors(source: object) -> bool:
    """Return whether a file or a Dataset has window vectors. For other files of arrays, see `contains_grid`."""
    if isinstance(source, xr.Dataset):
        return "piv_data" in source or source.keys() >= {"u", "v", "chc"}
    if not isinstance(source, str):
        return False
    if get_suffix(source) == ".nc":
        with open_netcdf(source) as dataset:
            return contains_vectors(dataset)
    return get_suffix(source) in VECTOR_EXTENSIONS


def load_vectors(source: AnyPath | xr.Dataset, program: str | None = None) -> Vectors:
    """Read the vectors of a text export, a file of arrays, or a Dataset of pivpy or PIVview."""
    if isinstance(source, xr.Dataset):
        return _build_grid("The Dataset", _read_dataset("The Dataset", source, program))
    path = expand_path(source)
    reject_davis_file(path)
    if get_suffix(path) == ".nc":
        with open_netcdf(path) as dataset:
            table = _read_dataset(path, dataset, program)
    elif get_suffix(path) in ARRAY_EXTENSIONS:
        table = _read_arrays(path, program)
    else:
        table = read_export(path, program)
    return _build_grid(path, table)


def load_matching_vectors(path: AnyPath, reference: Vectors) -> Vectors | None:
    """Read a text export on the grid of ``reference``, or return None if its header or its positions differ."""
    table = read_matching_export(path, reference.table)
    return _build_grid(path, table, (reference.x, reference.y, reference.order)) if table else None


def _build_grid(name: object, table: ExportTable, grid: tuple[np.ndarray, ...] = ()) -> Vectors:
    """Arrange the rows of ``table`` on their grid, with NaN for the vectors that are flagged as invalid or omitted.

    ``grid`` is the result of `_locate_nodes`, if it is known.
    """

    def get_numbers(column: str) -> np.ndarray:
        values = table.columns[column].ravel()
        if values.dtype.kind == "U":
            row = list(map(is_number, values)).index(False)
            raise InputError(
                f"{name}, line {table.line_numbers[row]} has '{values[row]:.60}' in the column {column}. "
                "Replace it with a number or NaN."
            )
        return values.astype(float, copy=False)

    x, y, u, v = map(get_numbers, REQUIRED_COLUMNS)
    grid_x, grid_y, order = grid or _locate_nodes(name, table, x, y)
    note = "omitted" if x.size < max(order.size, _get_announced_count(table)) else table.note
    is_valid = (u != 0) | (v != 0) if table.program.zero_is_invalid else np.full(u.size, True)
    for column in sorted(table.columns.keys() & VALIDITY_RULES):
        flags = table.columns[column]
        if flags.dtype.kind == "U" and np.isin(flags, _VALID_STATUSES).any():
            is_valid &= np.isin(flags, _VALID_STATUSES)
        elif column in AMBIGUOUS_FLAGS and column not in table.program.flags:
            note = column
        else:
            is_valid &= VALIDITY_RULES[column](get_numbers(column))

    flow = np.empty((*order.shape, 2), np.float32)
    _gather_vectors(u, v, is_valid, order, UNKNOWN, flow)
    sigma = None
    if table.columns.keys() >= set(SIGMAS):
        sigma = as_flow(np.column_stack(list(map(get_numbers, SIGMAS))).take(order, axis=0, mode="clip"), name)
        sigma[np.isnan(flow)] = np.nan
    return Vectors(
        grid_x,
        grid_y,
        flow,
        table.program,
        table.position_unit,
        table.vector_unit,
        table.metadata,
        note,
        table,
        order,
        sigma,
    )


@kernel(
    *[input_array("float64")] * 2, input_array("boolean"), input_array("int64", 2), FLOAT, output_array("float32", 3)
)
def _gather_vectors(
    u: np.ndarray, v: np.ndarray, is_valid: np.ndarray, order: np.ndarray, limit: float, flow: np.ndarray
) -> None:
    """Fill ``flow`` with the rows in ``order``. A vector that is omitted, invalid or over ``limit`` becomes NaN."""
    for (y, x), row in np.ndenumerate(order):
        is_known = row < len(u) and is_valid[row] and abs(u[row]) <= limit and abs(v[row]) <= limit
        flow[y, x, 0] = u[row] if is_known else np.nan
        flow[y, x, 1] = v[row] if is_known else np.nan


def _get_announced_count(table: ExportTable) -> float:
    """Return the number of vectors that the header announces, or 0."""
    return table.metadata.get("columns", 0) * table.metadata.get("rows", 1)


def _locate_nodes(name: object, table: ExportTable, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the grid's x and y, and each node's index in ``x`` and ``y``, which is ``x.size`` if it is omitted."""
    grid_x, is_x_regular = _complete_axis(x)
    grid_y, is_y_regular = _complete_axis(y)
    node_count = grid_x.size * grid_y.size
    may_be_incomplete = is_x_regular and is_y_regular and node_count <= _MAX_NODES_PER_VECTOR * x.size
    if x.size < node_count and not may_be_incomplete:
        raise InputError(
            f"{name} has {x.size:,} vectors at {len(set(x)):,} values of x and {len(set(y)):,} of y, which do not form "
            "a grid. Correct any stray position, or interpolate scattered vectors to a grid."
        )
    order = np.full((grid_y.size, grid_x.size), x.size)
    nodes = np.searchsorted(grid_y, y), np.searchsorted(grid_x, x)
    indices = np.arange(x.size)
    np.minimum.at(order, nodes, indices)
    for index in indices[(order[nodes] != indices) | ~np.isfinite(x) | ~np.isfinite(y)]:
        location = f"{name}, line {table.line_numbers[index]}" if table.line_numbers else name
        raise InputError(
            f"{location}: x = {x[index]:g}, y = {y[index]:g} is a duplicate or invalid grid position. "
            "Export one field per file, with each window once."
        )
    expected_count = _get_announced_count(table) or node_count
    if x.size != expected_count and not table.program.may_omit_nodes:
        raise InputError(
            f"{name} has {x.size:,} vectors, but its grid needs {expected_count:,.0f}. "
            "Export the complete field again, with NaN or a flag for invalid vectors."
        )
    return grid_x, grid_y, order


def _complete_axis(positions: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the distinct ``positions``, and whether they are evenly spaced. If so, gaps in them are filled.

    >>> _complete_axis(np.array([8.0, 16, 32, 8]))
    (array([ 8., 16., 24., 32.]), True)
    """
    values = np.unique(positions)
    gaps = np.diff(values)
    with np.errstate(invalid="ignore", over="ignore"):
        steps = gaps / gaps.min(initial=np.inf)
    if not (steps.sum() <= _MAX_NODES_PER_VECTOR * values.size and np.allclose(steps, steps.round(), atol=0.1)):
        return values, False
    nodes = np.cumulative_sum(steps.round(), include_initial=True)
    return np.interp(np.arange(nodes[-1] + 1), nodes, values), True


def _find_arrays(variables: ArrayHeaders) -> dict[str, str]:
    """Return the names of ``variables`` by canonical name. Of PIVlab's stages, the last that is not empty is used."""
    names: dict[str, str] = {}
    for name in sorted(variables, key=lambda name: (not name.endswith("original"), name)):
        is_field = math.prod(variables[name].shape or [0]) > 1  # a scalar, such as dx, is a setting
        if is_field or name.lower().removesuffix("_original") in REQUIRED_COLUMNS:
            column = normalize_column_name(name)
            if column in names and not name.endswith(_PIVLAB_STAGES):
                raise ValueError(f"both {names[column]} and {name} could be {column}")
            names[column] = name
    return names


def _read_arrays(path: AnyPath, program_name: str | None) -> ExportTable:
    """Read x, y, u and v from a .mat or .npz file, with any flags, standard deviations and PIVlab's calibration."""
    with open_variables(path) as variables:
        names = _find_arrays(variables)
        headers = {
            column: variables[names[column]] for column in names.keys() & {*REQUIRED_COLUMNS, *SIGMAS, *VALIDITY_RULES}
        }
        if REQUIRED_COLUMNS - headers.keys() or NO_ARRAY in headers.values():
            raise InputError(
                f"{path} contains [{format_list(sorted(variables))}]. Save one field per file, with one array of "
                "numbers each for x, y, u and v, and no cells or structs."
            )
        arrays = {name: array.squeeze() for name, array in load_arrays(path, headers).items()}
        factors = [variables[name].load().item() for name in ("calxy", "calu", "calv") if name in variables]

    shape = arrays["u"].shape
    if arrays["x"].ndim == arrays["y"].ndim == 1 and len(shape) == 2:
        x, y = np.meshgrid(arrays["x"], arrays["y"])
        arrays["x"], arrays["y"] = (x, y) if x.shape == shape else (x.T, y.T)
    if len(shape) > 2 or 0 in shape or any(array.shape != shape for array in arrays.values()):
        shapes = [f"{name} is {format_shape(array.shape)}" for name, array in arrays.items()]
        raise InputError(
            f"In {path}, {format_list(shapes)}. Save one field with one value for each "
            "window; x and y may also have one for each column and each row."
        )

    stage = names["u"].rpartition("_")[2] if names["u"].endswith(_PIVLAB_STAGES) else ""
    if len(factors) < 3:
        program = BY_OPTION[program_name] if program_name else identify_program_by_names(path, arrays)
        return ExportTable(arrays, program, note=stage)
    # PIVlab multiplies positions by calxy, u by calu and v by calv. Equal factors mean that no time step was set.
    pixel_size, u_factor, v_factor = factors
    program = replace(PIVLAB, y_axis="up" if v_factor < 0 else "down")
    if pixel_size == u_factor:
        unit = "px" if pixel_size == 1 else "m"
        return ExportTable(arrays, program, unit, unit, {"pixel_m": pixel_size}, note=stage)
    return ExportTable(arrays, program, "m", "m/s", {"pixel_m": pixel_size, "speed_m_s": u_factor}, note=stage)


def _read_pivview(name: object, dataset: xr.Dataset) -> ExportTable:
    vectors = dataset["piv_data"]
    first = np.ravel(vectors.attrs.get("coord_min", ()))
    last = np.ravel(vectors.attrs.get("coord_max", ()))
    if min(first.size, last.size) < 2 or vectors.shape[:1] + vectors.shape[3:] != (1, 2):
        raise InputError(
            f"The piv_data of {name} is not one plane of two components with its coord_min and coord_max. "
            "Save a planar evaluation from PIVview."
        )
    _, height, width, _ = vectors.shape
    validate_size(name, (height, width))
    x, y = np.meshgrid(np.linspace(first[0], last[0], width), np.linspace(first[1], last[1], height))
    columns = {"x": x, "y": y, "u": vectors.values[..., 0], "v": vectors.values[..., 1]}
    if "piv_flags" in dataset:
        columns["piv flags"] = dataset["piv_flags"].values.reshape(height, width)
    settings = dataset.attrs
    corner = settings.get("image_coordinates", "").rpartition(" ")[2]
    program = Program("PIVview", y_axis={"lower-left": "up", "upper-left": "down"}.get(corner))
    metadata = {}
    if settings.get("length_conversion") and settings.get("length_conversion_units") in LENGTHS:  # in pixels per unit
        metadata["pixel_m"] = LENGTHS[settings["length_conversion_units"]] / settings["length_conversion"]
    if settings.get("laser_pulse_delay_units") == "us":
        metadata["step_us"] = settings.get("laser_pulse_delay", 0)
    return ExportTable(
        columns, program, _get_unit(vectors, "coord_units") or "px", _get_unit(vectors) or "px", metadata
    )


def _read_dataset(name: object, dataset: xr.Dataset, program_name: str | None) -> ExportTable:
    """Read the variables x, y, u and v, as pivpy or any other program stores them, or PIVview's piv_data."""
    if "piv_data" in dataset:
        return _read_pivview(name, dataset)
    if REQUIRED_COLUMNS - dataset.variables.keys():
        raise InputError(f"{name} lacks x, y, u or v. {format_rename_advice(dataset.variables)}")
    grid = dataset.squeeze()
    if set(grid["u"].dims) != {*grid["x"].dims, *grid["y"].dims} or grid["u"].sizes != grid["v"].sizes:
        raise InputError(f"{name} must have u and v on x and y, at one time. Select one, as in isel(t=0).")
    validate_size(name, grid["u"].shape)
    keys = grid.variables.keys() & {*REQUIRED_COLUMNS, *VALIDITY_RULES}
    columns = {str(key): grid.variables[key].set_dims(grid["u"].sizes).values for key in keys}

    program = BY_OPTION[program_name] if program_name else _identify_program(name, dataset, columns)
    if program is not OPENPIV:
        return ExportTable(columns, program, _get_unit(grid["x"]), _get_unit(grid["u"]))

    # pivpy copies OpenPIV's fifth column into chc, and labels it with default units.
    fifth_column = columns.pop("chc", None)
    if fifth_column is not None and np.isin(fifth_column, (0, 1)).all():
        columns["flags"] = fifth_column
    if not np.any([columns["u"], columns["v"]]):
        raise InputError(
            f"{name} has only zeros, as pivpy gives for OpenPIV's files of six columns. Score those files themselves."
        )
    return ExportTable(columns, OPENPIV)


def _get_unit(variable: xr.DataArray, attribute: str = "units") -> str | None:
    return normalize_unit(str(variable.attrs.get(attribute, ""))) or None


def _identify_program(name: object, dataset: xr.Dataset, columns: dict[str, np.ndarray]) -> Program:
    """Distinguish OpenPIV, whose flag 0 marks a valid vector, from pivpy, whose flag 0 marks an invalid one."""
    flags = columns.get("chc")
    if flags is None or (flags < 0).any() or (flags == 1).all():
        return PIVPY
    files = np.atleast_1d(dataset.attrs.get("files", [])).astype(str)
    if not flags.any() or ".txt" in map(get_suffix, files):
        return OPENPIV
    is_nonzero = np.hypot(columns["u"], columns["v"]) > 0
    if np.mean((flags == 0) & is_nonzero) > 0.5:
        raise UndecidedError(
            f"{name} has a chc of 0 at most of its vectors. That marks them as valid if they are OpenPIV's, and as "
            "invalid if they are not. Pass `program=` (openpiv or other).",
            "program",
            ["openpiv", "other"],
        )
    return PIVPY
