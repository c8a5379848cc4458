"""Analyses of a field that need no ground truth: outliers, peak locking, derivatives and spectra."""

from collections.abc import Callable, Iterable

import numpy as np
import xarray as xr

from flowkit.arrays.conversion import ArrayLike, as_field, as_flow, get_valid_mask, mask_invalid
from flowkit.arrays.jit import FLOAT, input_array, kernel, output_array, step
from flowkit.arrays.resampling import fill_holes
from flowkit.errors import InputError
from flowkit.io.flow import build_flow_dataset
from flowkit.piv.formats import LENGTHS

Array = np.ndarray

MEDIAN_TEST_NOISE_PX = 0.1
MEDIAN_TEST_LIMIT = 2
_MIN_INTERQUARTILE_RANGE_PX = 0.7
"""Below this range, a component's fractional parts are concentrated even without peak locking."""
_LOCKING_SAMPLE_SIZE = 10_000
_HISTOGRAM_SAMPLE_SIZE = 25_000
_FRACTION_EDGES = np.linspace(-0.5, 0.5, 22)


@step
def _compute_medians(values: Array, counts: Array, out: Array) -> None:
    """Write the median of each column's `counts` finite values. All columns are bubble-sorted together, for SIMD."""
    for last in range(len(values) - 1, 0, -1):
        for row in range(last):
            upper = values[row]
            lower = values[row + 1]
            for x in range(out.size):
                upper[x], lower[x] = min(upper[x], lower[x]), max(upper[x], lower[x])
    for x in range(out.size):
        out[x] = (values[max(counts[x] - 1, 0) // 2, x] + values[counts[x] // 2, x]) / 2


@kernel(input_array("float32", 2), FLOAT, output_array("float32", 2), allocates=True)
def _compute_residuals(padded: Array, noise: float, out: Array) -> None:
    height, width = out.shape
    neighbours = np.empty((8, width), np.float32)
    median = np.empty(width, np.float32)
    deviation = np.empty_like(median)
    for y in range(height):
        counts = np.zeros(width, np.int32)
        for neighbour in range(8):
            row, column = divmod(neighbour + (neighbour >= 4), 3)  # index 4 of the 3×3 block is its centre
            source = padded[y + row, column:]
            for x in range(width):
                is_valid = not np.isnan(source[x])
                neighbours[neighbour, x] = source[x] if is_valid else np.inf
                counts[x] += is_valid
        _compute_medians(neighbours, counts, median)
        for values in neighbours:
            for x in range(width):
                values[x] = abs(values[x] - median[x])
        _compute_medians(neighbours, counts, deviation)
        for x in range(width):
            out[y, x] = abs(padded[y + 1, x + 1] - median[x]) / (deviation[x] + noise) if counts[x] else np.nan


def compute_median_residuals(flow: Array, noise: float = MEDIAN_TEST_NOISE_PX) -> Array:
    """Return the normalised residuals of u and v, as 2×H×W (Westerweel and Scarano 2005).

    Each is a component's distance from the median of its valid 3×3 neighbours, divided by their median absolute
    deviation plus `noise`. It is NaN for an invalid vector, and for one without valid neighbours.
    """
    residuals = np.empty((2, *flow.shape[:2]), np.float32)
    for component in range(2):
        padded = np.pad(np.ascontiguousarray(flow[..., component], np.float32), 1, constant_values=np.nan)
        _compute_residuals(padded, noise, residuals[component])
    return residuals


def _compute_interior_divergence(flow: Array, rows: Array, columns: Array) -> Array:
    """Return ∂u/∂x + ∂v/∂y by central differences, without the border. It is NaN next to an invalid vector."""
    u = flow[1:-1, :, 0]
    v = flow[:, 1:-1, 1]
    x_distances = (columns[2:] - columns[:-2]).astype(np.float32)
    y_distances = (rows[2:] - rows[:-2]).astype(np.float32)
    return (u[:, 2:] - u[:, :-2]) / x_distances + (v[2:] - v[:-2]) / y_distances[:, None]


def compute_validation_sums(flow: Array, rows: Array, columns: Array) -> dict[str, float]:
    """Return the validation statistics of a flow at these pixel positions, in which invalid vectors are NaN."""
    residuals = np.square(compute_median_residuals(flow)).sum(axis=0)
    divergence = _compute_interior_divergence(flow, rows, columns)
    divergence = divergence[~np.isnan(divergence)]
    speeds = np.sqrt(flow[..., 0] ** 2 + flow[..., 1] ** 2)
    components = _sample_varied_components(flow)
    fractions = components - np.rint(components)
    return {
        "travel": np.nansum(speeds, dtype=float),
        "tested": np.count_nonzero(residuals >= 0),
        "spurious": np.count_nonzero(residuals > MEDIAN_TEST_LIMIT**2),
        "differentiated": divergence.size,
        "divergence_squared": np.square(divergence).sum(dtype=float),
        "varied": fractions.size,
        "near_whole": np.count_nonzero(abs(fractions) < 0.25),
    }


def _sample_varied_components(flow: Array) -> Array:
    """Return a sample of the values of u and v that can show peak locking."""
    values = np.empty(0)
    sample = _sample_components(flow, _LOCKING_SAMPLE_SIZE)
    for component in sample if sample.size else ():
        if np.ptp(np.percentile(component, [25, 75])) >= _MIN_INTERQUARTILE_RANGE_PX:
            # Fluid at rest has an integer displacement without locking.
            values = np.append(values, component[abs(component) >= 0.5])
    return values


def _sample_components(flow: Array, max_count: int) -> Array:
    """Return the known vectors among at most `max_count` evenly spaced ones, as 2×N."""
    vectors = flow.reshape(-1, 2)
    sample = vectors[:: len(vectors) // max_count + 1]
    return sample[get_valid_mask(sample)].T


def fraction_histogram(flows: Iterable[ArrayLike], *, varied_only: bool = False) -> xr.DataArray:
    """Return the percentage of components at each distance from the nearest integer displacement.

    It is flat unless a method locks onto whole pixels. Large fields are sampled at even steps.

    Parameters
    ----------
    flows
        Flow fields in pixels. Unknown vectors are left out.
    varied_only
        Count only what the metric ``peak_locking`` does: the values of at least 0.5 px, of a u or a v that varies
        across its field. The others cluster at one fraction without any locking.
    """
    counts = np.zeros(len(_FRACTION_EDGES) - 1)
    for flow in flows:
        if isinstance(flow, xr.Dataset | xr.DataArray):
            _validate_pixel_scale(flow["flow"] if isinstance(flow, xr.Dataset) else flow)
        vectors = as_flow(flow, "The flow")
        components = (
            _sample_varied_components(vectors) if varied_only else _sample_components(vectors, _HISTOGRAM_SAMPLE_SIZE)
        )
        counts += np.histogram(components - np.rint(components), _FRACTION_EDGES)[0]
    centres = (_FRACTION_EDGES[:-1] + _FRACTION_EDGES[1:]) / 2
    return xr.DataArray(100 * counts / max(counts.sum(), 1), {"fraction": centres}, attrs={"units": "%"})


def vorticity(flow: xr.DataArray) -> xr.DataArray:
    """Compute ∂v/∂x − ∂u/∂y by central differences. With y down, clockwise is positive.

    Parameters
    ----------
    flow
        Vectors along ``y``, ``x`` and ``component``, and optionally ``pair``, with their positions as coordinates.
        If they have ``units`` attributes, the result is in 1/frame for displacements, and in 1/s for velocities.
    """
    flow = _to_labelled_field(flow)
    u = flow.sel(component="u", drop=True)
    v = flow.sel(component="v", drop=True)
    curl = xr.full_like(u, np.nan)
    if min(u.sizes["y"], u.sizes["x"]) > 1:
        curl = v.differentiate("x") - u.differentiate("y")
    return _convert_gradient(curl.rename("vorticity"), flow)


def divergence(flow: xr.DataArray) -> xr.DataArray:
    """Compute ∂u/∂x + ∂v/∂y by central differences. It is NaN along the edges, and next to an invalid vector.

    Parameters
    ----------
    flow
        Vectors along ``y``, ``x`` and ``component``, and optionally ``pair``, with their positions as coordinates.
        If they have ``units`` attributes, the result is in 1/frame for displacements, and in 1/s for velocities.
    """
    flow = _to_labelled_field(flow)

    def compute_divergence(field: Array) -> Array:
        values = np.full(field.shape[:2], np.nan, np.float32)
        values[1:-1, 1:-1] = _compute_interior_divergence(field, flow["y"].values, flow["x"].values)
        return values

    return _convert_gradient(_map_fields(compute_divergence, flow).rename("divergence"), flow)


def _convert_gradient(gradient: xr.DataArray, flow: xr.DataArray) -> xr.DataArray:
    """Convert a spatial derivative of ``flow`` to a rate, such as m/s per mm to 1/s. An unknown unit is not set."""
    gradient = gradient.drop_attrs(deep=False)
    length, _, time = flow.attrs.get("units", "").partition("/")
    x_unit, y_unit = (flow[axis].attrs.get("units", "px" if length == "px" else "") for axis in "xy")
    if not (length and x_unit):
        return gradient
    if x_unit != y_unit or (length != x_unit and {length, x_unit} - LENGTHS.keys()):
        raise InputError(
            f"`flow` is in {flow.units}, but its x and y are in {x_unit} and {y_unit}. "
            "Convert them with the calibration, as flowkit.open_vectors does."
        )
    return (gradient * (LENGTHS.get(length, 1) / LENGTHS.get(x_unit, 1))).assign_attrs(units=f"1/{time or 'frame'}")


def median_test(flow: xr.DataArray) -> xr.DataArray:
    """Compute the residuals of the normalised median test (Westerweel and Scarano 2005). Outliers exceed 2.

    A component's residual is its distance from the median of the valid 3×3 neighbours, over their own median distance
    from it plus 0.1 px. A vector's is the root of the sum of both squares.

    Parameters
    ----------
    flow
        Vectors along ``y``, ``x`` and ``component``, and optionally ``pair``. Unless they are in pixels, the attribute
        ``units_per_pixel`` must give 1 px per frame in their units, as it does after a calibrated `open_vectors`.
    """
    flow = _to_labelled_field(flow)
    if "units_per_pixel" not in flow.attrs:
        _validate_pixel_scale(flow)
    noise = MEDIAN_TEST_NOISE_PX * flow.attrs.get("units_per_pixel", 1)
    residuals = _map_fields(lambda field: np.hypot(*compute_median_residuals(field, noise)), flow)
    return residuals.rename("residual").assign_attrs(units="1")


def _to_labelled_field(flow: ArrayLike) -> xr.DataArray:
    """Return ``flow`` as a DataArray. An array without the axes y and x is one field in pixels."""
    if isinstance(flow, xr.Dataset):
        flow = flow["flow"]
    if not isinstance(flow, xr.DataArray) or not {"y", "x"} <= set(flow.dims):
        return build_flow_dataset(as_field(flow, "The flow"))["flow"]
    return flow


def validate_pixel_units(flow: xr.DataArray) -> None:
    """Reject a field whose vectors or positions have a unit other than pixels."""
    for variable in (flow, *(flow[axis] for axis in ("x", "y") if axis in flow.coords)):
        unit = variable.attrs.get("units")
        if unit not in (None, "px"):
            raise InputError(
                f"`flow` is in {unit}, but this analysis needs the size of a pixel. Open its files with "
                "flowkit.open_vectors and `pixel_size=` and `time_step=`; for anything but the median test, also "
                'pass `units="px"`.'
            )


def _validate_pixel_scale(flow: xr.DataArray) -> None:
    """For results that are meaningful only in pixels, also reject a field without units whose x is calibrated."""
    validate_pixel_units(flow)
    if "units" not in flow.attrs and "x" in flow.coords and (flow["x"] % 0.5).any():
        raise InputError(
            "`flow` has no units, and its x is not in multiples of half a pixel. Convert it to pixels, or, if it is "
            'in pixels, pass flow.assign_attrs(units="px").'
        )


def _get_unit_attributes(flow: xr.DataArray, units: str) -> dict[str, str]:
    """Return the attributes of a derived quantity: `units` if `flow` is known to be in pixels, and otherwise none."""
    return {"units": units} if flow.attrs.get("units") == "px" else {}


def _map_fields(compute_map: Callable[[Array], Array], flow: xr.DataArray) -> xr.DataArray:
    """Apply ``compute_map``, a function from H×W×2 to H×W, to the field ``flow`` or to that of each of its pairs."""
    if "pair" in flow.dims:
        return xr.concat([_map_fields(compute_map, field) for field in flow.transpose("pair", ...)], flow["pair"])
    values = compute_map(mask_invalid(as_field(flow, "The flow")))
    return xr.DataArray(values, {"y": flow["y"], "x": flow["x"]}, ("y", "x"))


def energy_spectrum(flow: xr.DataArray) -> xr.DataArray:
    """Compute the kinetic energy per unit wavenumber, in rings and under a Hann window, with holes filled.

    It integrates to the mean energy of the fluctuations.

    Parameters
    ----------
    flow
        One field in pixels along ``y``, ``x`` and ``component``, with its positions in pixels as coordinates.
        The result has a ``units`` attribute only if that of ``flow`` is ``"px"``.
    """
    flow = _to_labelled_field(flow)
    validate_pixel_units(flow)
    field = mask_invalid(as_field(flow, "The flow"))
    fill_holes(field)
    height, width = field.shape[:2]
    y_step = _get_grid_spacing(flow["y"].values)
    x_step = _get_grid_spacing(flow["x"].values)

    window = np.outer(np.hanning(height + 2), np.hanning(width + 2))[1:-1, 1:-1].astype(np.float32)
    energy = np.zeros_like(window)
    for component in np.moveaxis(field, -1, 0):
        fluctuation = component - np.float32(component.mean(dtype=float))
        energy += abs(np.fft.fft2(fluctuation * window)) ** 2
    energy /= 2 * window.size * np.square(window).sum(dtype=float)

    ring_width = 1 / min(height * y_step, width * x_step)
    y_frequencies = np.fft.fftfreq(height, y_step) / ring_width
    x_frequencies = np.fft.fftfreq(width, x_step) / ring_width
    ring = np.hypot(y_frequencies[:, None], x_frequencies, dtype=np.float32).round().astype(int)
    last_ring = int(0.5 / max(y_step, x_step) / ring_width)
    density = np.bincount(ring.ravel(), energy.ravel())[1 : last_ring + 1] / ring_width
    wavenumbers = ring_width * np.arange(1, len(density) + 1)
    coordinates = {"wavenumber": ("wavenumber", wavenumbers, _get_unit_attributes(flow, "cycles per px"))}
    return xr.DataArray(density, coordinates, "wavenumber", attrs=_get_unit_attributes(flow, "px³/frame²"))


def _get_grid_spacing(positions: np.ndarray) -> float:
    return float(np.abs(np.diff(positions)).mean()) if len(positions) > 1 else 1.0
