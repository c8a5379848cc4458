"""The hypotheses about what a prediction file holds, and the options that correct each."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import cv2
import numpy as np
from msgspec import structs
from numpy import ndarray

from flowkit.arrays.resampling import get_fit_factors
from flowkit.checks.diagnostics.inputs import (
    FLIPPED,
    NEXT,
    OTHER_VECTORS_AT,
    POSITION_STEPS,
    PREVIOUS,
    SHIFTED_GRID,
    TRANSPOSED,
    UNCHANGED,
    DiagnosticInput,
    LazyGroundTruth,
    Sample,
    sample_ground_truth,
)
from flowkit.checks.diagnostics.kernels import U, gather_vectors
from flowkit.datasets.ground_truth import mask_ground_truth
from flowkit.datasets.predictions import (
    NEGATIONS,
    POSITIONS,
    Size,
    get_position_scale,
    has_flag_as_u,
    rearrange_flow,
    split_steps,
)
from flowkit.io.flow import get_png_scale
from flowkit.metrics.alignment import align_pair
from flowkit.options import Encoding, PredictionOptions
from flowkit.piv.calibration import get_pixels_per_unit
from flowkit.results.schema import format_tokens

_LAYOUTS = {
    "flip-rows": (FLIPPED, "the rows are upside down"),
    "transpose": (TRANSPOSED, "rows and columns are exchanged"),
    "planar": (UNCHANGED, "all of u is stored before all of v"),
    "positions": (POSITION_STEPS, "target positions (x + u, y + v) were saved instead of flow"),
    "sample-grid": (POSITION_STEPS, "a grid_sample grid from −1 to 1 was saved instead of flow"),
    "sample-grid-corners": (POSITION_STEPS, "a grid_sample grid with aligned corners was saved instead of flow"),
    "reverse-channels": (UNCHANGED, "the PNG's channels are in the order valid, v, u"),
}
"""The bit and the cause of each step of the option ``repair`` that rearranges a file."""
_FRAME_OFFSETS = {
    PREVIOUS: (1, "each pair's flow is in the next frame's file"),
    NEXT: (-1, "each pair's flow is in the previous frame's file"),
}
_KNOWN_FACTORS = {
    20: "as when a PWC-Net's or a FlowNet's output is saved before it is multiplied by 20",
    0.05: "as when a network's output is multiplied by 20 twice",
    1 / 64: "as when a KITTI PNG's steps are taken for pixels",
    **dict.fromkeys((2, 4, 8, 0.5, 0.25, 0.125), "as when flow of another resolution is not rescaled"),
}
_SHIFT_POINT_COUNT = 48
_SHIFTS_PER_AXIS = 12
_UNIT_SHIFTS = np.array(list(itertools.product((0, -1, 1), repeat=2)))
_MAX_UNIT_SHIFT_COST = 0.92
"""An accurate grid is searched only if a shift by one pixel lowers its error to this share."""


type Scaling = tuple[str, PredictionOptions, list[float]]
"""A known cause of vectors that have the wrong length, the options that correct it, and their factors for u and v."""


class Hypothesis(NamedTuple):
    """One interpretation of a prediction file, with the ground truth that it would belong to."""

    vectors: ndarray
    """The 2×N predicted vectors at the points of ``sample``, under this interpretation."""
    sample: Sample
    options: PredictionOptions
    """The options that read the file so."""
    bit: int = UNCHANGED
    causes: tuple[str, ...] = ()
    factor: float = 1
    """The factor by which it lengthens the vectors."""


def iter_hypotheses(inputs: DiagnosticInput, sample: Sample, is_accurate: bool) -> Iterator[Hypothesis]:
    """Yield the other interpretations of a prediction. If it ``is_accurate``, omit the costly and the drastic ones."""
    flow = inputs.pair.prediction.flow
    options = inputs.prediction_options

    def compare_with(other: Sample, bit: int, cause: str, **changes: object) -> Hypothesis:
        return Hypothesis(gather_vectors(flow, other.points), other, structs.replace(options, **changes), bit, (cause,))

    if inputs.is_dense:
        for step, vectors in _iter_layouts(inputs, sample.points, is_accurate):
            bit, cause = _LAYOUTS[step]
            yield Hypothesis(vectors, sample, _apply_step(options, step), bit, (cause,))
    else:
        vectors = gather_vectors(flow[::-1], sample.points)
        vectors[1] *= -1
        mirrored = structs.replace(options, y_axis="down" if inputs.prediction.y_is_up else "up")
        yield Hypothesis(vectors, sample, mirrored, FLIPPED << 1, ("y points the other way",))

    if not inputs.is_dense and inputs.run_options.compare != "dense":
        x, y = _search_grid_shift(inputs, sample, is_accurate)
        if x or y:
            rows, columns = inputs.pair.grid
            left, top = inputs.prediction.origin
            shifted = _resample(inputs, inputs.ground_truth, grid=(rows + y, columns + x))
            cause = "the grid is shifted, as by a region of interest or by OpenPIV's get_coordinates, which centres it"
            yield compare_with(shifted, SHIFTED_GRID, cause, origin=f"{left + x:g},{top + y:g}")

    if inputs.needs_resampling:
        point = "start" if inputs.prediction.at_midpoints else "midpoint"
        other = _resample(inputs, inputs.ground_truth, at_midpoints=point == "midpoint")
        yield compare_with(other, OTHER_VECTORS_AT, f"each vector is located at its path's {point}", vectors_at=point)

    if (inputs.in_sequence and inputs.is_dense) or not is_accurate:
        for bit, neighbour in inputs.neighbours.items():
            if neighbour.arrays and neighbour.arrays["flow"].shape == inputs.ground_truth.arrays["flow"].shape:
                other = _resample(inputs, neighbour) if inputs.needs_resampling else neighbour.sample
                offset, cause = _FRAME_OFFSETS[bit]
                yield compare_with(other, bit, cause, frame_offset=options.frame_offset + offset)


def _iter_layouts(inputs: DiagnosticInput, points: ndarray, is_accurate: bool) -> Iterator[tuple[str, ndarray]]:
    """Yield steps of `_LAYOUTS` with the 2×N vectors that they give. Accurate flow can need only the first two."""
    flow = inputs.pair.prediction.flow
    height, width, _ = flow.shape
    yield "flip-rows", gather_vectors(flow[::-1], points)
    if height == width:
        yield "transpose", gather_vectors(flow.swapaxes(0, 1), points)
    if is_accurate:
        return
    yield "planar", gather_vectors(rearrange_flow(flow, ["planar"]), points)
    for step in POSITIONS:
        factors, offsets = np.array([get_position_scale(step, width), get_position_scale(step, height)], "f4").T[
            ..., None
        ]
        yield step, gather_vectors(flow, points) * factors + offsets - points[:U]
    if has_flag_as_u(inputs.prediction):
        step = "reverse-channels"
        yield step, gather_vectors(inputs.read_as(_apply_step(inputs.prediction_options, step)).flow, points)


def _resample(inputs: DiagnosticInput, ground_truth: LazyGroundTruth, **changes: Any) -> Sample:
    """Sample ``ground_truth`` at the prediction's vectors, after applying ``changes`` to the prediction's fields."""
    pair = align_pair(ground_truth.arrays, replace(inputs.prediction, **changes), inputs.run_options)
    return sample_ground_truth(pair.arrays)


def _search_grid_shift(inputs: DiagnosticInput, sample: Sample, is_accurate: bool) -> ndarray:
    """Return the integer x and y by which to shift a grid inside the image for the best fit, coarse to fine."""
    rows, columns = inputs.pair.grid
    x, y = sample.points[:U, :_SHIFT_POINT_COUNT].astype(int)
    vectors = inputs.prediction.flow[y, x]
    positions = np.column_stack([columns[x], rows[y]]) - inputs.prediction.at_midpoints * vectors / 2
    flow = mask_ground_truth(inputs.ground_truth.arrays)
    height, width, _ = flow.shape

    def compute_costs(shifts: ndarray) -> ndarray:
        """Return the sum of the lowest three quarters of the errors under each of the N×2 ``shifts``."""
        coordinates = (shifts[:, None] + positions).astype(np.float32)
        expected = cv2.remap(flow, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        errors = np.sort(np.hypot(*(expected - vectors).T), axis=0)
        return np.nan_to_num(errors[: len(x) * 3 // 4].sum(axis=0), nan=np.inf)

    costs = compute_costs(_UNIT_SHIFTS)
    if is_accurate and costs.min() >= _MAX_UNIT_SHIFT_COST * costs[0]:
        return _UNIT_SHIFTS[0]
    low, high = bounds = np.array([(-columns[0], -rows[0]), (width - 1 - columns[-1], height - 1 - rows[-1])], int)
    while True:
        steps = (high - low) // _SHIFTS_PER_AXIS + 1
        shifts = np.array(list(itertools.product(*map(range, low, high + 1, steps, strict=True))))
        best = shifts[compute_costs(shifts).argmin()]
        if steps.max() == 1:
            return best
        low, high = np.clip([best - steps, best + steps], *bounds)


@functools.lru_cache(64)
def list_scalings(options: PredictionOptions, saved_size: Size, size: Size, is_png: bool) -> list[Scaling]:
    """Return the identity, and then each known cause that applies to flow of ``saved_size`` read with ``options``."""
    changes: dict[str, dict[str, Any]] = {
        "": {},
        "the scale that was given is wrong": {"scale": ()},
        "the units are pixels": {"units": "px"},
    }
    for encoding in get_args(Encoding) if is_png else ():
        changes[f"the PNG has the encoding {encoding}"] = {"encoding": encoding}
    if str(options.fit).startswith("resize"):
        changes["the vectors were not scaled by the resize ratio"] = {"fit": "resize"}
        changes["the vectors were already scaled by the resize ratio"] = {"fit": "resize-unscaled"}
    for factor, explanation in _KNOWN_FACTORS.items():
        fault = f"short (×{factor}" if factor > 1 else f"long (÷{1 / factor:g}"
        changes[f"the vectors are too {fault} undoes it), {explanation}"] = {"scale": (factor,)}
    for units in ("normalised", "grid"):
        u, v = get_pixels_per_unit("", PredictionOptions(units=units), saved_size)
        changes[f"the vectors are normalised by the image size (×{u:g} for u and ×{v:g} for v undo it)"] = {
            "units": units
        }

    def compute_factors(changed: PredictionOptions) -> ndarray:
        factors = np.array(get_png_scale(changed.encoding or "kitti", *saved_size)[1:])
        if changed.units in ("normalised", "grid"):
            factors *= get_pixels_per_unit("", changed, saved_size)
        if "swap" in changed.repair:
            factors = factors[::-1]
        return factors * (changed.scale or 1) * get_fit_factors(saved_size, size, str(changed.fit))

    scalings = []
    for cause, values in changes.items():
        changed = structs.replace(options, **values)
        scalings.append((cause, changed, (compute_factors(changed) / compute_factors(options)).tolist()))
    return scalings


@functools.lru_cache(64)
def _apply_step(options: PredictionOptions, step: str) -> PredictionOptions:
    """Return ``options`` with the layout ``step`` appended, or removed if it is the last one already."""
    layout_steps, vector_steps = split_steps(options.repair)
    layout_steps = layout_steps[:-1] if step in layout_steps[-1:] else (*layout_steps, step)
    return structs.replace(options, repair=layout_steps + vector_steps)


@functools.lru_cache(64)
def apply_permutation(options: PredictionOptions, swap: int, negations: int, is_dense: bool) -> PredictionOptions:
    """Return the options that apply ``options``, then swap u and v if ``swap`` is 1, then ``SIGNS[negations]``."""
    layout_steps, vector_steps = split_steps(options.repair)
    order = slice(None, None, 1 - 2 * swap)
    is_negated = np.isin(NEGATIONS, vector_steps)[order] != divmod(negations, 2)
    is_needed = (swap != ("swap" in vector_steps), *is_negated, "mask-zeros" in vector_steps)
    steps = tuple(itertools.compress(("swap", *NEGATIONS, "mask-zeros"), is_needed))
    if is_dense and steps == ("negate-v",):
        return structs.replace(options, repair=layout_steps, y_axis="down" if options.y_axis == "up" else "up")
    return structs.replace(options, repair=layout_steps + steps, scale=options.scale[order])


def format_option_changes(old: PredictionOptions, new: PredictionOptions) -> str:
    """Return the name=value tokens of the options to append to a command with ``old``, so that it reads as ``new``."""
    changes = {name: value for name, value in structs.asdict(new).items() if value != getattr(old, name)}
    if "scale" in changes:
        changes["scale"] = [f"{factor:.10g}" for factor in new.scale or [1]]
    if "repair" in changes and old.repair:
        changes["repair"] = ("none", *new.repair)
    return format_tokens(changes)
