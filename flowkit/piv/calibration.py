"""Convert a file's units, origin and y direction to pixels per frame and image axes."""

import math
from typing import Any, NamedTuple

import numpy as np

from flowkit.errors import InputError, UndecidedError
from flowkit.io.limits import format_shape
from flowkit.options import PredictionOptions
from flowkit.piv.formats import LENGTHS, TIMES, UNKNOWN_PROGRAM, make_program_error, parse_quantity
from flowkit.piv.readers import Vectors

Size = tuple[int, ...]
"""An image's height and width."""

_CORNERS = ("upper-left", "lower-left")
_SNAP_TOLERANCE_PX = 0.15
"""Calibrated positions are rounded to half pixels if all are within this distance of one."""
_MIN_GRID_SPACING_PX = 8
"""Positions without units are accepted as pixels if they are this far apart, or else cover half of the image."""


class Calibration(NamedTuple):
    """The size of a pixel in metres, and the time between frames in seconds. An unknown value is NaN."""

    pixel_width: float
    pixel_height: float
    time_step: float

    def compute_factors(self, name: object, unit: str, target_unit: str) -> tuple[float, float]:
        """Return the factors along x and y that convert the file ``name`` from ``unit`` to ``target_unit``.

        A unit without a time, such as px or mm, is a position or a displacement per frame.

        >>> Calibration(0.5, 0.5, 2).compute_factors("a.txt", "m/s", "px")
        (4.0, 4.0)
        """
        metres: dict[str, Any] = LENGTHS | {"px": np.array([self.pixel_width, self.pixel_height])}
        seconds = TIMES | {"": self.time_step}
        length, _, time = unit.partition("/")
        target_length, _, target_time = target_unit.partition("/")
        if {length, target_length} - metres.keys() or time not in seconds:
            raise InputError(f"{name} cannot be converted from '{unit}' to {target_unit}. Pass `units=`, such as m/s.")
        length_factors = np.ones(2) * (1 if length == target_length else metres[length] / metres[target_length])
        time_factor = 1 if time == target_time else seconds[target_time] / seconds[time]

        missing = []
        if np.isnan(length_factors).any():
            missing.append("`pixel_size=` (such as 0.1mm)")
        if math.isnan(time_factor):
            missing.append("`time_step=` (such as 2ms)")
        if missing:
            raise InputError(
                f"{name} is in {unit}, and does not record the scale to {target_unit}. Pass {' and '.join(missing)}."
            )
        return tuple((length_factors * time_factor).tolist())


def get_pixels_per_unit(name: str, options: PredictionOptions, size: Size) -> tuple[float, float]:
    """Return the factors that convert a dense flow's u and v to pixels per frame."""
    height, width = size
    if options.units == "normalised":  # the image spans 0 to 1
        return float(width), float(height)
    if options.units == "grid":  # the image spans -1 to 1
        return width / 2, height / 2
    if not (options.units or options.pixel_size or options.time_step):
        return 1.0, 1.0
    unit = options.units or _get_default_unit(name, options)
    return get_calibration(name, options, {}).compute_factors(name, unit, "px")


def compute_window_grid(
    name: str, vectors: Vectors, options: PredictionOptions, size: Size
) -> tuple[np.ndarray, np.ndarray, tuple[float, float], tuple[float, float]]:
    """Return the vectors' rows and columns as pixel indices, the factors for u and v, and the origin's x and y."""
    height = size[0]
    program = vectors.program
    if program is UNKNOWN_PROGRAM:
        raise make_program_error(name)
    vector_unit = options.units or vectors.unit or _get_default_unit(name, options, vectors.position_unit)
    position_unit = vectors.position_unit or vector_unit.partition("/")[0]
    is_calibrated = position_unit != "px"
    calibration = get_calibration(name, options, vectors.metadata)
    u_factor, v_factor = calibration.compute_factors(name, vector_unit, "px")
    x_factor, y_factor = calibration.compute_factors(name, position_unit, "px")

    y_axis = options.y_axis or program.y_axis
    if y_axis is None:
        raise UndecidedError((f"{name} does not record the direction of y. Pass `y_axis=`."), "y_axis", ("up", "down"))
    y = vectors.y
    counts_from_bottom = False
    if y_axis == "up":
        v_factor = -v_factor
        y = -vectors.y
        counts_from_bottom = vectors.y.max() > 0  # with y up, negative positions count from the top
    if counts_from_bottom and program.reverses_rows and options.origin != "lower-left":
        # The first row has the last one's y, so the grid is mirrored about its own middle.
        y = y + vectors.y.min() + vectors.y.max()
        counts_from_bottom = False

    if options.origin:
        left, top = _parse_origin(options.origin, height)
    elif is_calibrated and program.free_origin:
        raise InputError(
            f"{name} does not record the position of its origin in the image. Pass `origin=`: lower-left, upper-left, "
            "or X,Y in pixels from the upper left corner."
        )
    else:
        left = vectors.metadata.get("origin_x", 0)
        top = vectors.metadata.get("origin_y", 0)
        if top == height - 1 or (top == 0 and counts_from_bottom):  # the last row of pixels means the lower edge
            top = height
    if not options.origin or options.origin in _CORNERS:
        left += program.origin_inset
        top += -program.origin_inset if top == height else program.origin_inset

    rows = _round_positions(top + y * y_factor - program.first_centre, is_calibrated)
    columns = _round_positions(left + vectors.x * x_factor - program.first_centre, is_calibrated)
    _validate_extent(name, rows, columns, size, has_unit=bool(options.units or vectors.unit or vectors.position_unit))
    return rows, columns, (u_factor, v_factor), (left, top)


def _get_default_unit(name: str, options: PredictionOptions, position_unit: str | None = None) -> str:
    """Return pixels for vectors without a unit, unless the options or the positions indicate a calibration."""
    if options.pixel_size or options.time_step or position_unit not in (None, "px"):
        raise InputError(
            f"{name} does not record its units, so a scale cannot be applied. Add `units=`, such as px or m/s."
        )
    return "px"


def get_calibration(name: object, options: PredictionOptions, metadata: dict[str, float]) -> Calibration:
    """Return the calibration in ``options``, or else the one in the header ``metadata`` of the file ``name``."""
    pixel_width = metadata.get("pixel_m") or metadata.get("pixel_um", 0) * LENGTHS["um"]
    pixel_height = metadata.get("pixel_y_um", 0) * LENGTHS["um"] or pixel_width
    time_step = metadata.get("step_us", 0) * TIMES["us"]
    if metadata.get("speed_m_s"):
        time_step = pixel_width / metadata["speed_m_s"]
    if pixel_width == 1 and time_step in (0, 1):  # PIVlab writes factors of 1 if there is no calibration
        pixel_width = pixel_height = time_step = 0
    if options.pixel_size:
        pixel_width = pixel_height = parse_quantity(options.pixel_size, LENGTHS, "pixel_size")
    if options.time_step:
        time_step = parse_quantity(options.time_step, TIMES, "time_step")
    if min(time_step, pixel_width, pixel_height) < 0:
        raise InputError(f"{name} has a negative scale, so an axis is mirrored. Export it with x to the right.")
    return Calibration(pixel_width or math.nan, pixel_height or math.nan, time_step or math.nan)


def _parse_origin(origin: str, height: int) -> tuple[float, float]:
    """Parse the option `origin` to x and y in pixels from the image's upper left corner."""
    if origin == "upper-left":
        return 0, 0
    if origin == "lower-left":
        return 0, height
    try:
        left, top = origin.split(",")
        return float(left), float(top)
    except ValueError:
        raise InputError(f"`origin=` is '{origin}'. Pass lower-left, upper-left, or X,Y in pixels.") from None


def _round_positions(positions: np.ndarray, is_calibrated: bool) -> np.ndarray:
    """Round pixel positions. Calibrated ones snap to half pixels, if only a rounded scale displaces them."""
    nearest = np.round(2 * positions) / 2
    if is_calibrated and abs(nearest - positions).max() < _SNAP_TOLERANCE_PX:
        return nearest
    return positions.round(3)


def _validate_extent(name: str, rows: np.ndarray, columns: np.ndarray, size: Size, has_unit: bool) -> None:
    """Reject window positions that indicate wrong units, a wrong scale or a wrong origin."""
    height, width = size
    extent = f"columns {columns.min():g}…{columns.max():g} and rows {rows.min():g}…{rows.max():g}"
    extent += f" of a {format_shape(size)} image"
    rows_inside = -0.5 <= rows.min() <= rows.max() <= height - 0.5
    columns_inside = -0.5 <= columns.min() <= columns.max() <= width - 0.5
    if not (rows_inside and columns_inside):
        raise InputError(
            f"{name} has vectors outside the image, at {extent}. "
            "Check `units=`, `pixel_size=`, `origin=` and `y_axis=`."
        )

    spacings = np.abs(np.concatenate([np.diff(rows), np.diff(columns)]))
    on_half_pixels = (rows % 0.5 == 0).all() and (columns % 0.5 == 0).all()
    covers_half = np.ptp(rows) >= height / 2 or np.ptp(columns) >= width / 2
    is_pixel_grid = on_half_pixels and (covers_half or (spacings >= _MIN_GRID_SPACING_PX).all())
    if not has_unit and not is_pixel_grid:
        raise InputError(
            f"{name} does not record its units, and its positions do not look like pixels: they span {extent}. "
            'Pass `units=` with `pixel_size=` and `time_step=`, or `units="px"` if they are pixels.'
        )
    if (spacings < 0.5).any():
        raise InputError(f"{name} has vectors under half a pixel apart, at {extent}. Check `units=` and `pixel_size=`.")
