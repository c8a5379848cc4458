"""Synthetic particle images, and datasets of them."""

import itertools
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np
import pandas as pd
from msgspec import Meta
from scipy.special import erf

from flowkit.arrays.conversion import as_field
from flowkit.datasets.manifest import validate_choices
from flowkit.errors import InputError
from flowkit.io.files import AnyPath, expand_path
from flowkit.io.flow import write_flow
from flowkit.io.images import write_image
from flowkit.samples.fluids import FLOW_TYPES, MAX_SPEED, FlowInput, Velocity, create_velocity
from flowkit.samples.layers import Array, Size, stage_synthetic_dataset

_DARK_LEVEL = 8
_MAX_SATURATED_FRACTION = 0.01
_FRAME_PATTERN = "images/*_img[12].png"
_OPTION_TYPES = {
    "density": Annotated[float, Meta(gt=0, le=1)],
    "speed": Annotated[float, Meta(ge=0, le=MAX_SPEED)],
    "sequences": Annotated[int, Meta(ge=1)],
    "frames": Annotated[int, Meta(ge=2)],
    "size": Annotated[list[Annotated[int, Meta(ge=8)]], Meta(min_length=2, max_length=2)] | None,
    "diameter": Annotated[float, Meta(ge=0.1, le=50)],
    "noise": Annotated[float, Meta(ge=0, le=255)],
    "peak": Annotated[float, Meta(ge=1, le=255)],
    "out_of_plane": Annotated[float, Meta(ge=-1, le=1)],
    "bits": Literal[8, 16],
    "seed": Annotated[int, Meta(ge=0)],
}


class Camera(NamedTuple):
    """The parameters for rendering particles."""

    size: Size
    diameter: float
    noise: float
    bits: int
    peak: float = 230

    @property
    def radius(self) -> int:
        """The distance from a particle's centre, in pixels, up to which it is rendered."""
        return math.ceil(1.25 * self.diameter)

    def render_image(self, rng: np.random.Generator, points: Array, depths: Array) -> Array:
        """Render Gaussian spots at 2 × N points, lit by a Gaussian light sheet, with sensor noise."""
        # Along each axis: the pixels near each spot, and its integral over each, which is 1 for a centred spot.
        pixels = np.rint(points).astype(int)[..., None] + np.arange(-self.radius, self.radius + 1)
        offsets = pixels - points[..., None]
        scale = self.diameter / math.sqrt(8)  # the spot is exp(−(r / scale)²)
        x_profiles, y_profiles = (erf((offsets + 0.5) / scale) - erf((offsets - 0.5) / scale)) / (2 * erf(0.5 / scale))
        brightness = self.peak * np.exp(-(depths**2))
        intensities = brightness[:, None, None] * y_profiles[..., None] * x_profiles[:, None]

        height, width = self.size
        x, y = np.broadcast_arrays(pixels[0, :, None], pixels[1, ..., None])
        is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        counts = rng.normal(_DARK_LEVEL, self.noise, self.size)
        np.add.at(counts, (y[is_inside], x[is_inside]), intensities[is_inside])
        gain = (2**self.bits - 1) / 255
        return np.rint(counts.clip(0, 255) * gain).astype(f"uint{self.bits}")


def _render_frames(
    rng: np.random.Generator, velocity: Velocity, camera: Camera, density: float, frames: int, out_of_plane: float = 0
) -> Iterator[Array]:
    """Yield frames of tracer particles. New particles enter, so the density is constant.

    The light sheet extends from the depth −1 to 1, where its intensity is 1/e. ``out_of_plane`` is the fraction of
    that thickness that the particles cross in one frame.
    """
    # Rows are x, y and depth. The seeded volume has every particle that is visible in the frame.
    height, width = camera.size
    margin = camera.radius + 0.5
    low = np.array([[-margin], [-margin], [-1]])
    high = np.array([[width - 1 + margin], [height - 1 + margin], [1]])
    count = max(1, round(density * np.prod((high - low)[:2])))

    def move(particles: Array, start: int, duration: int) -> Array:
        return np.vstack([velocity.advect(particles[:2], start, duration), particles[2] + 2 * out_of_plane * duration])

    def is_visible(particles: Array) -> Array:
        return ((particles >= low) & (particles < high)).all(axis=0)

    particles = rng.uniform(low, high, (3, count))
    for frame in range(frames):
        if frame:
            particles = move(particles, frame - 1, 1)
            # Of a new seeding, only those particles are added that were outside the volume one frame earlier.
            seeding = rng.uniform(low, high, (3, count))
            has_entered = ~is_visible(move(seeding, frame, -1))
            particles = np.hstack([particles[:, is_visible(particles)], seeding[:, has_entered]])
        yield camera.render_image(rng, particles[:2], particles[2])


def particle_sequence(
    flow: FlowInput,
    *,
    density: float = 0.01,
    speed: float = 1,
    frames: int = 2,
    size: Size | None = None,
    diameter: float = 2.5,
    noise: float = 2.0,
    peak: float = 230,
    out_of_plane: float = 0,
    bits: int = 8,
    seed: int = 0,
) -> tuple[Array, Array]:
    """Generate particle images of a flow, with their exact ground truth.

    A warning is issued if over 1 % of the pixels are saturated.

    Parameters
    ----------
    flow
        The velocity, in pixels per frame with y down, as one of these:

        - ``mhd``, ``isotropic``, ``mixing``, ``channel`` or ``boundary_layer``, which move 0.85 px per frame (RMS).
        - A function of arrays, ``(x, y) -> (u, v)``, that is also defined slightly beyond the frame. With a third
          parameter ``t``, in frames, it changes with time.
        - An H×W×2 array, or ``(u, v)``, which is stretched over the frame. T×H×W×2 has a field for each frame.
        - A Dataset of ``u`` and ``v``, or of ``flow``, on ``y``, ``x`` and optionally ``t``. Any coordinates are in
          pixels and frames.
    density
        Particles per pixel.
    speed
        A factor on the flow.
    frames
        The number of frames.
    size
        The frames' height and width, in pixels. By default, that of a flow on a grid, or else 256×256.
    diameter
        The particles' e⁻² diameter, in pixels.
    noise
        The standard deviation of the sensor's noise, on 0–255.
    peak
        The brightness of a particle in the middle of the light sheet, on 0–255.
    out_of_plane
        The fraction of the sheet's thickness that the particles cross in one frame, which is the fraction that is lost.
    bits
        The frames' depth: 8 or 16.
    seed
        The random seed. Equal seeds give identical images.

    Returns
    -------
    images
        Grey frames, frames × H × W.
    ground_truths
        For each consecutive pair, the displacement of a particle that starts at the pixel: (frames − 1) × H × W × 2.

    Examples
    --------
    >>> images, ground_truths = particle_sequence(lambda x, y: (1.5, 0), speed=2, size=(32, 48))
    >>> images.shape, ground_truths[0, 0, 0].tolist()
    ((2, 32, 48), [3.0, 0.0])
    """
    _validate_options(locals().items())
    rng = np.random.default_rng(seed)
    velocity, size = create_velocity(flow, speed, size, frames, rng)
    _validate_options([("size", size)])  # it can come from a gridded flow
    if velocity.is_steady:
        ground_truths = [velocity.compute_displacement(size)] * (frames - 1)
    else:
        ground_truths = [velocity.compute_displacement(size, frame) for frame in range(frames - 1)]
    camera = Camera(size, diameter, noise, bits, peak)
    images = np.stack(list(_render_frames(rng, velocity, camera, density, frames, out_of_plane)))
    _warn_if_saturated(density, _compute_saturation(images))
    return images, np.stack(ground_truths)


def write_piv(
    root: AnyPath,
    *,
    flow_types: Sequence[str] = tuple(FLOW_TYPES),
    densities: Sequence[float] = (0.01, 0.0025, 0.001),
    speeds: Sequence[float] = (1, 4, 8),
    sequences: int = 1,
    frames: int = 2,
    size: Size = (256, 256),
    diameter: float = 2.5,
    noise: float = 2.0,
    bits: int = 8,
    seed: int = 0,
    force: bool = False,
) -> None:
    """Write a ``piv`` dataset of particle images, for each flow type, density and speed.

    Sequences of one type and number share their velocity field, so densities and speeds are comparable.

    Parameters
    ----------
    root
        The dataset's directory.
    flow_types
        Any of ``mhd``, ``isotropic``, ``mixing``, ``channel`` and ``boundary_layer``.
    densities
        Particles per pixel.
    speeds
        Factors on the flows, which move 0.85 px per frame (RMS).
    sequences
        The number of sequences of each flow type, density and speed.
    frames
        The number of frames per sequence.
    size
        The frames' height and width, in pixels.
    diameter
        The particles' e⁻² diameter, in pixels.
    noise
        The standard deviation of the sensor's noise, on 0–255.
    bits
        The frames' depth: 8 or 16.
    seed
        The random seed. Equal seeds give identical files.
    force
        Whether to overwrite files in ``root`` that no earlier sample wrote.
    """
    _validate_options(locals().items())
    lists: dict[str, Sequence] = {"flow_types": flow_types, "densities": densities, "speeds": speeds}
    for name, values in lists.items():
        if np.ndim(values) != 1 or not 0 < len(values) == len(set(values)):
            raise InputError(f"`{name}={values!r}` is invalid. Pass a list of one or more distinct values.")
    validate_choices("flow type", flow_types, FLOW_TYPES)
    _validate_options(("density", density) for density in densities)
    _validate_options(("speed", speed) for speed in speeds)

    camera = Camera(size, diameter, noise, bits)
    rows = []
    saturation = dict.fromkeys(densities, 0.0)
    patterns = ["pairs.csv", "images/*", "flow/*"]
    with stage_synthetic_dataset(root, "particle images of analytic flows", patterns, force) as directory:
        for flow_type, number, speed in itertools.product(flow_types, range(sequences), speeds):
            velocity, _ = create_velocity(flow_type, speed, size, frames, _create_rng(seed, f"{flow_type} {number}"))
            flow = velocity.compute_displacement(size)
            for density in densities:
                sequence = f"{flow_type}_d{density:g}_s{speed:g}_q{number}"
                labels = {"flow_type": flow_type, "density": f"{density:g}", "speed": f"{speed:g}"}
                names = [f"{sequence}_{frame + 1:04d}" for frame in range(frames)]
                images = _render_frames(_create_rng(seed, sequence), velocity, camera, density, frames)
                for name, image in zip(names, images, strict=True):
                    write_image(directory / f"images/{name}.png", image)
                    saturation[density] = max(saturation[density], _compute_saturation(image))
                for first, second in itertools.pairwise(names):
                    row = {"id": first, "image1": f"images/{first}.png", "image2": f"images/{second}.png"}
                    row["flow"] = f"flow/{first}.flo"
                    write_flow(directory / row["flow"], flow)
                    rows.append({**row, **labels, "sequence": sequence})
        pd.DataFrame(rows).to_csv(directory / "pairs.csv", index=False, lineterminator="\n")
    for density, fraction in saturation.items():
        _warn_if_saturated(density, fraction)


def _compute_saturation(images: Array) -> float:
    """Return the fraction of the pixels of ``images`` that have their integer type's maximum."""
    return np.mean(images == np.iinfo(images.dtype).max)


def _warn_if_saturated(density: float, fraction: float) -> None:
    """Issue a warning if the saturated ``fraction`` of the pixels at ``density`` is over 1 %."""
    if fraction > _MAX_SATURATED_FRACTION:
        warnings.warn(
            f"At density {density:g}, {fraction:.1%} of the pixels are saturated, which flattens the particles and "
            "increases the error of every method. Lower the density, the diameter or the noise.",
            stacklevel=3,
        )


def _create_rng(seed: int, name: str) -> np.random.Generator:
    """Return a generator that depends on ``name``, so that a sequence is independent of the others in its dataset."""
    return np.random.default_rng([seed, *name.encode()])


def _validate_options(arguments: Iterable[tuple[str, object]]) -> None:
    """Raise `InputError` for the first value that does not match the type of its name in `_OPTION_TYPES`."""
    for name, value in arguments:
        if name in _OPTION_TYPES:
            try:
                msgspec.convert(np.array(value).tolist(), _OPTION_TYPES[name])
            except (msgspec.ValidationError, ValueError) as error:
                raise InputError(f"`{name}={value!r}` is invalid for particle images. {error}.") from None


type Pair = tuple[Mapping[str, object], Array, Array]
"""A pair's labels, which include its ``id``; its two frames; and its ground truth."""


def write_pairs(root: AnyPath, pairs: Iterable[Pair], *, margin: int = 0, force: bool = False) -> Path:
    """Write synthetic pairs as a ``piv`` dataset, and return its directory.

    The frames are ``images/<id>_img1.png`` and ``images/<id>_img2.png``. Another program may have been run on those of
    an earlier call, so they are changed or removed only with ``force``.

    Parameters
    ----------
    root
        The dataset's directory.
    pairs
        For each pair: a dict of its ``id`` and any labels, and then the two frames and the ground truth, as
        `particle_sequence` returns them.
    margin
        The width in pixels of the unscored border, since particles leave the frame there.
    force
        Whether to overwrite files in ``root`` that differ from the new ones.
    """
    root = expand_path(root)
    rows = {}
    patterns = ["pairs.csv", _FRAME_PATTERN, "flow/*.flo"]
    with stage_synthetic_dataset(root, "particle images", patterns, force) as directory:
        for labels, frames, ground_truth in pairs:
            name = str(labels.get("id", ""))
            if not re.fullmatch(r"\w[\w.-]*", name) or name in rows or len(frames) != 2:
                raise InputError(f"The pair '{name}' needs two frames, and a unique id that is a valid file name.")
            row = {"id": name, "image1": f"images/{name}_img1.png", "image2": f"images/{name}_img2.png"}
            row["flow"] = f"flow/{name}.flo"
            write_image(directory / row["image1"], frames[0])
            write_image(directory / row["image2"], frames[1])
            flow = as_field(ground_truth, f"The ground truth of {name}")
            interior = np.s_[margin : -margin or None]
            masked_flow = np.full_like(flow, np.nan)
            masked_flow[interior, interior] = flow[interior, interior]
            write_flow(directory / row["flow"], masked_flow)
            rows[name] = {**row, **labels}
        if not rows:
            raise InputError("`pairs=` is empty. Pass at least one pair.")
        for existing in sorted(root.glob(_FRAME_PATTERN)):
            staged = directory / existing.relative_to(root)
            if not (force or (staged.exists() and staged.read_bytes() == existing.read_bytes())):
                raise InputError(
                    f"{existing} was generated with other settings, so vectors computed from it would be invalid. "
                    "Use the same settings, or another directory, or pass `force=True`."
                )
        pd.DataFrame(rows.values()).to_csv(directory / "pairs.csv", index=False, lineterminator="\n")
    return root
