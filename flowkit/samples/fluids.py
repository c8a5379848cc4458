"""The velocity fields that advect particles: analytic flows, and flows that a user provides."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.integrate import solve_ivp
from scipy.ndimage import map_coordinates

from flowkit.arrays.conversion import ArrayLike, as_flow, get_valid_mask, to_numpy
from flowkit.datasets.manifest import validate_choices
from flowkit.errors import InputError
from flowkit.io.limits import format_shape, validate_size
from flowkit.piv.formats import normalize_unit
from flowkit.samples.layers import Array, Size

type Components = Iterable[Any]
"""``(u, v)`` in pixels per frame, with v pointing down. Each is an array or a number."""
type Field = Callable[[Array, Array], Components]
"""A steady velocity as a function of the pixel positions x and y."""
type FlowInput = str | Callable[..., Components] | ArrayLike | tuple[ArrayLike, ArrayLike]

MAX_SPEED = 1000
_RMS_SPEED = 0.85
_WALL_GAP = 2
_FRICTION_REYNOLDS = 180
_KARMAN = 0.41
_BLASIUS_WALL_SHEAR = 0.33205733613229405
_MAX_STEP_PX = 2
_MIN_UNSTEADY_STEP_COUNT = 8
"""An unsteady flow can be at rest at the sampled times, so its speed does not bound the step."""


def create_field(flow_type: str, size: Size, rng: np.random.Generator) -> Field:
    """Return a random field of ``flow_type``, with an RMS speed of 0.85 px per frame over a frame of ``size``."""
    validate_choices("flow type", [flow_type], FLOW_TYPES)
    height, width = size
    field = FLOW_TYPES[flow_type](rng, height)
    u, v = field(*np.meshgrid(np.linspace(0, width - 1, 64), np.linspace(0, height - 1, 64)))
    factor = _RMS_SPEED / np.sqrt(np.mean(u**2 + v**2))
    return lambda x, y: [factor * component for component in field(x, y)]


@functools.cache
def solve_blasius() -> tuple[Array, Array]:
    """Return η from 0 to 12, and the rows f, f′ and f″ of the solution to f‴ + f f″ / 2 = 0 with f′(∞) = 1."""

    def differentiate(_: float, state: Array) -> list[float]:
        f, slope, shear = state
        return [slope, shear, -f * shear / 2]

    eta = np.linspace(0, 12, 2401)
    return eta, solve_ivp(differentiate, (0, 12), [0, 0, _BLASIUS_WALL_SHEAR], t_eval=eta, rtol=1e-9, atol=1e-11).y


def _create_mhd(rng: np.random.Generator, height: int) -> Field:
    """Return the Orszag–Tang vortex, distorted along its magnetic field by a second harmonic."""
    wavenumber = 2 * np.pi / 384
    phase_x, phase_y = rng.uniform(0, 2 * np.pi, 2)

    def compute_velocity(x: Array, y: Array) -> Components:
        angle_x = wavenumber * x + phase_x
        angle_y = wavenumber * y + phase_y
        return -np.sin(angle_y), np.sin(angle_x) + 0.3 * np.sin(2 * angle_x)

    return compute_velocity


def _create_isotropic(rng: np.random.Generator, height: int) -> Field:
    """Return waves of random phase and direction, 48 to 1024 px long, with the k⁻³ spectrum of 2D turbulence."""
    k = 2 * np.pi / np.geomspace(1024, 48, 32)
    direction, phase = rng.uniform(0, 2 * np.pi, (2, k.size))
    waves = np.array([k * np.cos(direction), k * np.sin(direction), phase], np.float32)
    # Each wave's velocity is perpendicular to its direction, so it has no divergence.
    amplitudes = np.array([np.sin(direction) / k, -np.cos(direction) / k], np.float32)

    def compute_velocity(x: Array, y: Array) -> Components:
        points = np.array([x, y, np.ones_like(x)], np.float32)
        angles = np.tensordot(waves.T, points, 1)  # kx x + ky y + phase, for each wave
        return np.tensordot(amplitudes, np.sin(angles), 1)

    return compute_velocity


def _create_mixing(rng: np.random.Generator, height: int) -> Field:
    """Return Stuart vortices between a fast stream and a slow one."""
    wavenumber = 2 * np.pi / 192
    phase = rng.uniform(0, 2 * np.pi)
    concentration = rng.uniform(0.3, 0.5)

    def compute_velocity(x: Array, y: Array) -> Components:
        streamwise = wavenumber * x + phase
        transverse = np.clip(wavenumber * (y - height / 2), -30, 30)
        denominator = np.cosh(transverse) + concentration * np.cos(streamwise)
        return 2 + np.sinh(transverse) / denominator, concentration * np.sin(streamwise) / denominator

    return compute_velocity


def _create_channel(rng: np.random.Generator, height: int) -> Field:
    """Return Reichardt's profile between walls above and below the frame, with waves that decay at the walls."""
    middle = (height - 1) / 2
    half_width = middle + _WALL_GAP
    waves = rng.uniform([2, -5, 0], [6, 5, 2 * np.pi], (4, 3))

    def compute_velocity(x: Array, y: Array) -> Components:
        eta = np.clip((y - middle) / half_width, -1, 1)
        y_plus = _FRICTION_REYNOLDS * (1 - abs(eta))
        log_law = np.log1p(_KARMAN * y_plus) / _KARMAN
        u = log_law + 7.8 * (1 - np.exp(-y_plus / 11) - y_plus / 11 * np.exp(-y_plus / 3))
        v = np.zeros_like(u)

        damping = 1 - eta**2
        for k_x, k_y, phase in waves:  # each has the stream function damping² sin(angle) / 5
            angle = (k_x * x / half_width + k_y * eta + phase).astype(np.float32)
            u += damping * (damping * k_y * np.cos(angle) - 4 * eta * np.sin(angle)) / 5
            v -= damping**2 * k_x * np.cos(angle) / 5
        return u, v

    return compute_velocity


def _create_boundary_layer(rng: np.random.Generator, height: int) -> Field:
    """Return the Blasius layer on a plate below the frame, whose leading edge is to the left."""
    edge_offset = rng.uniform(300, 600)
    eta_grid, (f, slope, _) = solve_blasius()

    def compute_velocity(x: Array, y: Array) -> Components:
        edge_distance = np.maximum(x + edge_offset, 1)
        thickness = height / 10 * np.sqrt(edge_distance / edge_offset)
        eta = (height - 1 + _WALL_GAP - y) / thickness
        u = np.interp(eta, eta_grid, slope)
        v = -thickness / (2 * edge_distance) * np.interp(eta, eta_grid, eta_grid * slope - f)
        return u, v

    return compute_velocity


FLOW_TYPES = {
    "mhd": _create_mhd,
    "isotropic": _create_isotropic,
    "mixing": _create_mixing,
    "channel": _create_channel,
    "boundary_layer": _create_boundary_layer,
}


class Velocity(NamedTuple):
    """A function of pixel positions and a time in frames, ``(x, y, t) -> (u, v)``, times the factor ``speed``."""

    function: Callable[[Array, Array, float], Components]
    is_steady: bool
    speed: float

    def evaluate(self, points: Array, time: float) -> Array:
        """Return the velocity at 2 × N points."""
        x, y = points
        components = self.function(x, y, time)
        try:
            u, v = (np.broadcast_to(component, x.shape) for component in components)
            vectors = self.speed * np.array([u, v])
        except TypeError, ValueError:
            raise InputError("`flow=` must return (u, v), each a number or an array shaped like x.") from None
        if not (abs(vectors) <= MAX_SPEED).all():
            raise InputError(f"The flow is NaN or over {MAX_SPEED} px per frame. Check `flow=` and `speed=`.")
        return vectors

    def advect(self, points: Array, start: float, duration: float = 1) -> Array:
        """Return 2 × N points after ``duration`` frames, by fourth-order Runge–Kutta steps of about 2 px at most."""
        times = [start] if self.is_steady else [start, start + duration / 2, start + duration]
        max_speed = max(abs(self.evaluate(points, time)).max(initial=0) for time in times)
        step_count = max(1 if self.is_steady else _MIN_UNSTEADY_STEP_COUNT, math.ceil(max_speed / _MAX_STEP_PX))
        step = duration / step_count
        for index in range(step_count):
            time = start + index * step
            k1 = step * self.evaluate(points, time)
            k2 = step * self.evaluate(points + k1 / 2, time + step / 2)
            k3 = step * self.evaluate(points + k2 / 2, time + step / 2)
            k4 = step * self.evaluate(points + k3, time + step)
            points = points + (k1 + 2 * k2 + 2 * k3 + k4) / 6
        return points

    def compute_displacement(self, size: Size, start: float = 0) -> Array:
        """Return the displacement over one frame of a particle that starts at each pixel."""
        starts = np.indices(size, float)[::-1].reshape(2, -1)
        # Blocks that fit in the CPU cache are about twice as fast as the full frame.
        blocks = np.array_split(starts, starts.size // 16384 + 1, axis=1)
        ends = np.hstack([self.advect(block, start) for block in blocks])
        return (ends - starts).T.reshape(*size, 2).astype(np.float32, order="C")


def create_velocity(
    flow: FlowInput, speed: float, size: Size | None, frame_count: int, rng: np.random.Generator
) -> tuple[Velocity, Size]:
    """Return a user's flow as a `Velocity`, and the frame size, which defaults to that of a gridded flow."""
    if not (isinstance(flow, str) or callable(flow)):
        return _interpolate_grid(flow, speed, size, frame_count)
    size = size or (256, 256)
    function: Callable = create_field(flow, size, rng) if isinstance(flow, str) else flow
    signature = inspect.signature(function)
    if list(signature.parameters)[2:3] not in (["t"], ["time"]):
        with suppress(TypeError):
            signature.bind("x", "y")
            return Velocity(lambda x, y, _: function(x, y), is_steady=True, speed=speed), size
    with suppress(TypeError):
        signature.bind("x", "y", "t")
        return Velocity(function, is_steady=False, speed=speed), size
    raise InputError(f"The function `flow=` takes {signature}. It must take (x, y), or (x, y, t) if it is unsteady.")


def _interpolate_grid(flow: Any, speed: float, size: Size | None, frame_count: int) -> tuple[Velocity, Size]:
    """Interpolate a gridded flow linearly in time and space. Its edge values extend beyond the grid."""
    coordinates: dict[str, Array] = {}
    if isinstance(flow, xr.Dataset | xr.DataArray):
        flow = _normalize_labelled_flow(flow)
        coordinates = {axis: flow[axis].values for axis in "tyx" if axis in flow.coords}
    elif isinstance(flow, tuple | list) and len(flow) == 2:
        u, v = map(to_numpy, flow)
        if u.shape != v.shape or u.ndim < 2:
            raise InputError(
                f"The flow's u and v are {u.shape} and {v.shape}. Pass arrays of one shape, or a function."
            )
        is_time_series = u.shape[2:] == (2,)
        flow = np.stack([u, v], axis=0 if is_time_series else -1)
    vectors = as_flow(to_numpy(flow), "The flow")
    if vectors.ndim not in (3, 4) or min(vectors.shape[-3:-1]) < 2:
        raise InputError(f"The flow is {format_shape(vectors.shape)}. Pass H×W×2, or T×H×W×2 if it is unsteady.")
    if not get_valid_mask(vectors).all():
        raise InputError("The flow has NaN or unknown vectors. Fill them, for example with 0 inside a solid.")
    components = np.moveaxis(np.array(vectors, ndmin=4, copy=None), -1, 0)
    indices = dict(zip("tyx", map(np.arange, components.shape[1:]), strict=True))

    grid = indices | coordinates
    if size is None:
        size = (math.floor(grid["y"][-1]) + 1, math.floor(grid["x"][-1]) + 1)
        validate_size("The grid of the flow", [max(length, 1) for length in size])
    for axis, length in zip("yx", size, strict=True):
        if axis in coordinates:
            _validate_coverage(axis, grid[axis], length)
        else:
            grid[axis] = np.linspace(0, length - 1, len(grid[axis]))
    times = grid["t"]
    if len(times) > 1 and not (times[0] <= 0 and times[-1] >= frame_count - 1):
        raise InputError(
            f"The flow's times run from {times[0]:g} to {times[-1]:g}, and {frame_count} frames need 0 to "
            f"{frame_count - 1}. Express time in frames, or reduce `frames=`."
        )

    def interpolate(x: Array, y: Array, time: float) -> Components:
        points = np.broadcast_arrays(time, y, x)
        positions = list(map(np.interp, points, grid.values(), indices.values(), strict=True))
        return [map_coordinates(component, positions, float, order=1, mode="nearest") for component in components]

    return Velocity(interpolate, is_steady=len(times) == 1, speed=speed), size


def _normalize_labelled_flow(flow: xr.Dataset | xr.DataArray) -> xr.DataArray:
    """Return the vectors on the axes ``t`` (optional), ``y`` and ``x``, with ascending coordinates."""
    if isinstance(flow, xr.Dataset):
        if "flow" not in flow and not ("u" in flow and "v" in flow):
            raise InputError(f"The flow's Dataset has {list(flow)}. Name its variables u and v, or flow.")
        flow = flow["flow"] if "flow" in flow else xr.concat([flow["u"], flow["v"]], "component")
    if normalize_unit(str(flow.attrs.get("units", "px"))) != "px":
        raise InputError(f"The flow is in {flow.attrs['units']}. Convert it to pixels per frame, with the units px.")
    if {"u", "v"}.issubset(flow.indexes.get("component", ())):
        flow = flow.sel(component=["u", "v"])
    flow = flow.squeeze().reset_coords(drop=True)
    if "time" in flow.dims:
        flow = flow.rename(time="t")
    axes = [axis for axis in "tyx" if axis in flow.dims]
    if axes[-2:] != ["y", "x"] or flow.ndim != len(axes) + 1:
        raise InputError(f"The flow has the axes {list(flow.dims)}. Select one plane, with y, x and optionally t.")
    for axis in axes:
        unit = normalize_unit(str(flow[axis].attrs.get("units", "")))
        if unit not in ("", "px", "frame", "frames") or flow[axis].dtype.kind not in "fiu":
            raise InputError(f"The flow's {axis} is in {unit or flow[axis].dtype}. Convert it to pixels or frames.")
    return flow.sortby(axes).transpose(*axes, ...)


def _validate_coverage(axis: str, positions: Array, length: int) -> None:
    """Raise `InputError` unless ``positions`` reach to within one grid spacing of both edges of the frame."""
    spacing = np.diff(positions).max()
    if length < 8 or positions[0] > spacing or positions[-1] < length - 1 - spacing:
        raise InputError(
            f"The flow's {axis} runs from {positions[0]:g} to {positions[-1]:g}, which does not cover a frame of "
            f'{length} px. Pass coordinates in pixels, or call drop_vars(["x", "y"]) to stretch it over the frame.'
        )
