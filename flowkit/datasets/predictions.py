"""Read a prediction, and convert it to the ground truth's grid, units and axes as its options direct."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from flowkit.arrays.conversion import as_field, as_mask, get_valid_mask, mask_invalid, require_dense
from flowkit.arrays.resampling import (
    fill_holes,
    fit_flow,
    fit_uncertainty,
    get_fit_factors,
    sample,
    sample_at_midpoints,
    scale_flow,
)
from flowkit.datasets.pairs import ArraySource, HashOrder, Reader, hash_arrays
from flowkit.datasets.uncertainty import (
    OCCLUSION_NAMES,
    Uncertainty,
    as_occlusion,
    as_uncertainty,
    compute_mean_and_variance,
    read_map,
    read_uncertainty,
)
from flowkit.errors import InputError, UndecidedError, format_keyword
from flowkit.io.containers import get_suffix
from flowkit.io.flow import load_flow
from flowkit.io.limits import format_shape
from flowkit.options import Fit, PredictionOptions
from flowkit.piv.calibration import Calibration, compute_window_grid, get_calibration, get_pixels_per_unit
from flowkit.piv.readers import Vectors, contains_grid, contains_vectors, load_vectors

Array = np.ndarray

NEGATIONS = ("negate-u", "negate-v")
POSITIONS = ("positions", "sample-grid", "sample-grid-corners")
_VECTOR_STEPS = ("swap", *NEGATIONS, "mask-zeros")


def split_steps(repair: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Split ``repair`` into the steps that rearrange an array, in order, and those that then change its vectors.

    >>> split_steps(["negate-u", "swap", "positions", "swap"])
    (('swap', 'positions'), ('negate-u', 'swap'))
    """
    layout_step_count = max((index + 1 for index, step in enumerate(repair) if step not in _VECTOR_STEPS), default=0)
    layout_steps = tuple(step for step in repair[:layout_step_count] if step not in NEGATIONS)
    negations = tuple(step for step in repair[:layout_step_count] if step in NEGATIONS)
    return layout_steps, (*negations, *repair[layout_step_count:])


def get_position_scale(step: str, length: int) -> tuple[float, float]:
    """Return the factor and the offset that convert a saved position to a pixel index on an axis of ``length``."""
    if step == "positions":
        return 1, 0
    middle = (length - 1) / 2
    if step == "sample-grid":  # −1 and 1 are the image's edges
        return length / 2, middle
    return middle, middle  # −1 and 1 are the centres of its first and last pixels


def rearrange_flow(flow: Array, steps: Sequence[str]) -> Array:
    """Return ``flow`` after each of the layout ``steps``."""
    for step in steps:
        height, width = flow.shape[:2]
        if step == "planar":
            flow = flow.reshape(2, height, width).transpose(1, 2, 0)
        elif step in POSITIONS:
            factors, offsets = np.transpose([get_position_scale(step, width), get_position_scale(step, height)])
            pixels = np.dstack(np.meshgrid(np.arange(width), np.arange(height)))
            flow = (flow * factors + offsets - pixels).astype(np.float32)
        else:
            flow = rearrange_map(flow, [step])
    return flow


def rearrange_map(values: Array, steps: Sequence[str]) -> Array:
    """Return a map, such as an uncertainty, rearranged as ``steps`` rearrange its flow."""
    for step in steps:
        if step == "flip-rows":
            values = values[::-1]
        elif step == "transpose":
            values = values.swapaxes(0, 1)
        elif step == "swap" and values.ndim > 2:
            values = values[:, :, ::-1]
    return values


def get_layout_factors(steps: Sequence[str], size: Sequence[int]) -> tuple[float, float]:
    """Return the factors by which ``steps`` multiply u and v. ``size`` is the height and the width after them."""
    height, width = size
    for step in steps:
        if step in POSITIONS:
            return get_position_scale(step, width)[0], get_position_scale(step, height)[0]
    return 1, 1


Size = tuple[int, ...]
Source = str | ArraySource
Factors = tuple[float, float]
"""One factor for u and one for v."""
_FLAG_AS_U_PX = 250
"""A valid flag that is read as u gives −512 px as KITTI's PNG, and −256 px as DSEC's."""


@dataclass(slots=True)
class Prediction:
    """H×W×2 flow in pixels and image axes, or window vectors on their ``grid``, ready to score."""

    name: str
    flow: Array
    uncertainty: Uncertainty | None = None
    predicted: Array | None = None
    """The mask of the vectors that the method predicted, or None if it predicted all of them."""
    saved_size: Size = ()
    grid: tuple[Array, Array] | None = None
    """For window vectors, their rows and columns as pixel indices. Invalid vectors are NaN."""
    origin: tuple[float, float] = (0, 0)
    """For window vectors, the x and the y in the image from which their file's positions were counted."""
    y_is_up: bool = False
    """For window vectors, whether their file's y was taken to point up."""
    at_midpoints: bool = False
    """Whether each vector is located at the midpoint of its displacement, and not at its start."""
    upsampled: bool = False
    dense: bool = False
    """Whether it must be finite even where it is not scored, as a file of dense flow must."""
    reference: Array | None = None
    """The method's flow on the clean frames, which replaces the ground truth when robustness is scored."""
    content_hash: float = math.nan
    """The hash of the flow and the uncertainty as they were read, before any repair."""
    occluded: Array | None = None
    """The predicted occlusion mask."""
    calibration: Calibration | None = None
    reading_note: str = ""
    """For window vectors, a key of `READING_NOTES`."""
    backward: Array | None = None
    """The predicted flow from the second frame to the first."""


def get_member_field(field_name: str, number: int) -> str:
    """Return the field name of the files of an ensemble's member ``number``, counted from 1."""
    return field_name if number == 1 else f"{field_name}_{number}"


@dataclass(frozen=True)
class PredictionReader(Reader):
    """Reads one method's ``flow``, ``uncertainty`` and ``occlusion``. Arrays may also mark what was ``predicted``."""

    method: PredictionOptions
    has_windows: bool = False
    """Whether the method has window vectors. Only then is each file of arrays searched for them."""
    hash_order: HashOrder | None = "C"
    """None skips hashing, which would slow a validation loop."""

    def read(self, row: int, size: Size) -> Prediction:
        """Return one pair's prediction, for a ground truth of the height and width ``size``."""
        sources = self.get_sources(row)
        if self.method.ensemble:
            prediction = self._read_ensemble(sources, size)
        else:
            prediction = self._read_member(sources["flow"], sources.get("uncertainty"), size)
        if "predicted" in sources:
            source = sources["predicted"]
            mask = as_mask(source.values, prediction.saved_size, source.name)
            prediction.predicted = _fit_mask(source.name, mask, self.method, size)
        if "reference" in sources:
            reference = self._read_member(sources["reference"], None, size)
            require_dense(reference.name, reference.flow)
            prediction.reference = reference.flow
            prediction.content_hash = hash_arrays([np.array([prediction.content_hash, reference.content_hash])])
        if "backward" in sources:
            backward = self._read_member(sources["backward"], None, size)
            require_dense(backward.name, backward.flow)
            prediction.backward = backward.flow
            prediction.content_hash = hash_arrays([np.array([prediction.content_hash, backward.content_hash])])
        if "occlusion" in sources:
            prediction.occluded = self._read_occlusion(sources["occlusion"], prediction, size)
        return prediction

    def read_as(self, row: int, size: Size, method: PredictionOptions) -> Prediction:
        """Return one pair's flow, read with the options ``method``."""
        field_names = [name for name in self.columns if name.startswith("flow")]
        return replace(self.select_fields(field_names), method=method).read(row, size)

    def _read_ensemble(self, sources: dict[str, str], size: Size) -> Prediction:
        """Return the mean of the members' flows, with their variance as its uncertainty."""
        members = []
        for number in range(1, len(self.method.ensemble) + 2):
            uncertainty_path = sources.get(get_member_field("uncertainty", number))
            member = self._read_member(sources[get_member_field("flow", number)], uncertainty_path, size)
            if member.grid is not None:
                raise InputError(
                    f"{member.name} contains window vectors, but an ensemble needs dense flow. Score it as a separate "
                    "method."
                )
            require_dense(member.name, member.flow)
            members.append(member)
        variances = [member.uncertainty.compute_variances() for member in members if member.uncertainty]
        flow, variance = compute_mean_and_variance([member.flow for member in members], variances)
        masks = [member.predicted for member in members if member.predicted is not None]
        return replace(
            members[0],
            flow=flow,
            uncertainty=Uncertainty(f"The variance of the ensemble with {members[0].name}", variance, "variance"),
            predicted=np.logical_and.reduce(masks) if masks else None,
            content_hash=hash_arrays([np.sort([member.content_hash for member in members])]),
        )

    def _read_member(self, source: Source, uncertainty_source: Source | None, size: Size) -> Prediction:
        """Read one flow and its uncertainty. A method that is not an ensemble has one member."""
        name = str(source)
        content = source.values if isinstance(source, ArraySource) else source
        if contains_vectors(content) or (self.has_windows and contains_grid(name, size)):
            vectors = load_vectors(content, self.method.program)
            saved = np.concatenate([vectors.x, vectors.y, vectors.flow.ravel()])
            if uncertainty_source != source:
                uncertainty = self._read_uncertainty(uncertainty_source, vectors.flow)
                vectors = replace(vectors, uncertainty=_sort_uncertainty_by_position(uncertainty, content, vectors))
            elif vectors.uncertainty is not None:
                uncertainty = Uncertainty(name, vectors.uncertainty, "std")
            else:
                raise InputError(
                    f"{name} has no σ of u and v, but the first file has. Export all pairs with the same columns."
                )
            prediction = _prepare_vectors(name, vectors, uncertainty, self.method, size)
        elif isinstance(source, ArraySource):
            saved = as_field(source.values, name)
            uncertainty = self._read_uncertainty(uncertainty_source, saved)
            prediction = prepare_flow(name, saved, uncertainty, self.method, size)
        else:
            is_reversed = "reverse-channels" in self.method.repair
            saved = load_flow(source, self.method.encoding or "kitti", predicted=True, reversed_channels=is_reversed)
            uncertainty = self._read_uncertainty(uncertainty_source, saved)
            prediction = self._prepare_dense_file(source, saved, uncertainty, size)
        if self.hash_order:
            arrays = [saved, uncertainty.values] if uncertainty else [saved]
            prediction.content_hash = hash_arrays(arrays, self.hash_order)
        return prediction

    def _read_uncertainty(self, source: Source | None, flow: Array) -> Uncertainty | None:
        if source is None:
            return None
        kind = self.method.uncertainty_kind
        values = source.values if isinstance(source, ArraySource) else read_uncertainty(source, kind)
        return as_uncertainty(str(source), values, kind, flow.shape[:2])

    def _read_occlusion(self, source: Source, prediction: Prediction, size: Size) -> Array:
        """Return a method's occlusion mask on the ground truth's grid."""
        if prediction.grid is not None:
            raise InputError(
                f"{prediction.name} contains window vectors, but `occlusion=` needs dense flow. Remove the option."
            )
        values = source.values if isinstance(source, ArraySource) else read_map(source, OCCLUSION_NAMES)
        return _fit_mask(str(source), as_occlusion(str(source), values, prediction.saved_size), self.method, size)

    def _prepare_dense_file(self, path: str, flow: Array, uncertainty: Uncertainty | None, size: Size) -> Prediction:
        """Fill the holes of a PNG as KITTI's devkit does. Any other file must have none."""
        predicted = None
        if get_suffix(path) == ".png" and np.isnan(flow.min()):
            predicted = ~np.isnan(flow[..., 0])
            fill_holes(flow)
        prediction = prepare_flow(path, flow, uncertainty, self.method, size)
        prediction.dense = True
        if predicted is not None:
            prediction.predicted = _fit_mask(path, predicted, self.method, size)
        return prediction


def _sort_uncertainty_by_position(uncertainty: Uncertainty | None, content: Any, vectors: Vectors) -> Array | None:
    """Return the values of an uncertainty that is laid out like a pivpy Dataset ``content``, on ascending y and x."""
    if isinstance(content, str) or not uncertainty or uncertainty.values.shape[:2] != vectors.flow.shape[:2]:
        return None
    return uncertainty.to_save()[np.ix_(np.argsort(content["y"].values), np.argsort(content["x"].values))]


def has_flag_as_u(prediction: Prediction) -> bool:
    """Return whether a PNG's u is one large number, as its valid flag gives if the channels are reversed."""
    if abs(prediction.flow[0, 0, 0]) < _FLAG_AS_U_PX or get_suffix(prediction.name) != ".png":
        return False
    return bool(np.ptp(prediction.flow[..., 0]) < 1)


def prepare_flow(
    name: str, flow: Array, uncertainty: Uncertainty | None, method: PredictionOptions, size: Size
) -> Prediction:
    """Apply the units, repairs and fit of ``method`` to H×W×2 ``flow`` and its ``uncertainty``, on copies.

    ``name`` identifies the flow in messages, and ``size`` is the ground truth's height and width.
    """
    if "mask-zeros" in method.repair:
        raise InputError(f'`repair="mask-zeros"` needs window vectors, but {name} is dense flow. Remove the option.')
    if method.repair:
        layout_steps, _ = split_steps(method.repair)
        flow = rearrange_flow(flow, layout_steps)
        if uncertainty:
            values = rearrange_map(uncertainty.values, layout_steps)
            uncertainty = replace(uncertainty, values=values, factors=get_layout_factors(layout_steps, flow.shape[:2]))
    saved = flow.shape[:2]
    fit = _require_fit(name, saved, method, size) if saved != size else ""
    u_unit, v_unit = get_pixels_per_unit(name, method, saved)
    if method.y_axis == "up":
        v_unit = -v_unit
    flow, uncertainty = _convert_vectors(flow, uncertainty, (u_unit, v_unit), method)
    if fit:
        require_dense(name, flow)  # a crop would hide unknown vectors, and a resize would smear them
        flow = fit_flow(flow, size, fit)
    if uncertainty:
        uncertainty = uncertainty.rescale(*get_fit_factors(saved, size, fit))
        if uncertainty.raw_kind:
            uncertainty = uncertainty.rescale(*_get_raw_output_factors(uncertainty, method, saved))
        uncertainty = _fit_uncertainty(uncertainty, method, size)
    return Prediction(
        name,
        flow,
        uncertainty,
        saved_size=saved,
        at_midpoints=method.vectors_at == "midpoint",
        calibration=get_calibration(name, method, {}) if method.pixel_size else None,
        upsampled=math.prod(method.ran_at or saved) < math.prod(size),
    )


def _get_raw_output_factors(uncertainty: Uncertainty, method: PredictionOptions, flow_size: Size) -> Factors:
    """Return the factors from pixels of the network's input size to those of the saved flow, for a raw output.

    Without ``method.ran_at``, a map that is smaller than its flow shows the input size.
    """
    map_size = uncertainty.values.shape[:2]
    is_downsampled = math.prod(map_size) < math.prod(flow_size) and str(method.fit).startswith("resize")
    return get_fit_factors(method.ran_at or (map_size if is_downsampled else flow_size), flow_size, "resize")


def _prepare_vectors(
    name: str, vectors: Vectors, uncertainty: Uncertainty | None, method: PredictionOptions, size: Size
) -> Prediction:
    """Convert window vectors to pixel units, on ascending rows and columns of an image of ``size``.

    ``uncertainty`` is on their grid or per pixel, with the top row first. ``vectors.uncertainty`` overrides it.
    """
    layout_steps, _ = split_steps(method.repair)
    if layout_steps:
        raise InputError(
            f"{format_keyword('repair', layout_steps[-1])} needs dense flow, but {name} contains window vectors. "
            "Remove the option."
        )
    rows, columns, units, origin = compute_window_grid(name, vectors, method, size)
    order = np.argsort(rows)
    grid = (rows[order], columns)
    if vectors.uncertainty is not None:
        uncertainty = as_uncertainty(name, vectors.uncertainty[order], method.uncertainty_kind, vectors.flow.shape[:2])
    flow, uncertainty = _convert_vectors(vectors.flow[order], uncertainty, units, method)
    if "mask-zeros" in method.repair:
        flow = mask_invalid(flow, flow.any(axis=-1))
    if uncertainty and uncertainty.values.shape[:2] != flow.shape[:2]:
        uncertainty = replace(uncertainty, values=sample(_fit_uncertainty(uncertainty, method, size).values, *grid))
    return Prediction(
        name,
        flow,
        uncertainty,
        get_valid_mask(flow),
        saved_size=size,
        grid=grid,
        origin=origin,
        y_is_up=units[1] < 0,
        calibration=get_calibration(name, method, vectors.metadata),
        reading_note=vectors.note,
        at_midpoints=(method.vectors_at or vectors.program.vectors_at) == "midpoint",
    )


def interpolate_to_pixels(prediction: Prediction, size: Size) -> Prediction:
    """Interpolate window vectors to every pixel, with NaN beyond the outermost ones and around invalid ones."""
    if prediction.grid is None:
        return prediction
    positions = []
    inside_masks = []
    for length, centres in zip(size, prediction.grid, strict=True):
        pixels = np.arange(length)
        positions.append(np.interp(pixels, centres, np.arange(len(centres))))
        inside_masks.append((pixels >= centres[0]) & (pixels <= centres[-1]))
    flow = mask_invalid(sample(prediction.flow, *positions), np.outer(*inside_masks))
    uncertainty = prediction.uncertainty
    if uncertainty:
        uncertainty = replace(uncertainty, values=sample(uncertainty.values, *positions))
    return replace(prediction, flow=flow, uncertainty=uncertainty)


def get_forward_displacement(prediction: Prediction, size: Size) -> Array:
    """Return the H×W×2 displacement of what starts at each pixel, also for window and midpoint vectors."""
    flow = interpolate_to_pixels(prediction, size).flow
    if not prediction.at_midpoints:
        return flow
    # The path that starts at q has its middle at x, where x − d(x) / 2 = q.
    return -sample_at_midpoints(-flow, np.arange(size[0]), np.arange(size[1]))


def _fit_map(name: str, values: Array, method: PredictionOptions, size: Size, kind: str | None = None) -> Array:
    """Return a map of ``values``, such as an uncertainty of ``kind``, fitted to ``size`` by ``method.fit``."""
    if values.shape[:2] == size:
        return values
    return fit_uncertainty(values, size, _require_fit(name, values.shape[:2], method, size), kind)


def _fit_uncertainty(uncertainty: Uncertainty, method: PredictionOptions, size: Size) -> Uncertainty:
    kind = uncertainty.raw_kind or uncertainty.kind
    return replace(uncertainty, values=_fit_map(uncertainty.name, uncertainty.values, method, size, kind))


def _fit_mask(name: str, values: Array, method: PredictionOptions, size: Size) -> Array:
    """Fit a map on 0–1 to ``size``, and return where it exceeds 0.5."""
    layout_steps, _ = split_steps(method.repair)
    return _fit_map(name, rearrange_map(values, layout_steps).astype(np.float32, copy=False), method, size) > 0.5


def _require_fit(name: str, saved_size: Size, method: PredictionOptions, size: Size) -> str:
    """Return ``method.fit``, or raise `InputError` if it cannot map ``saved_size`` to the ground truth's ``size``."""
    is_large_enough = saved_size[0] >= size[0] and saved_size[1] >= size[1]
    choices = [fit for fit in get_args(Fit) if is_large_enough or not fit.startswith("crop")]
    if method.fit in choices:
        return str(method.fit)
    mismatch = f"{name} is {format_shape(saved_size)}, but its pair is {format_shape(size)}"
    if saved_size[::-1] == size:
        raise InputError(
            f'{mismatch}, so it looks transposed. Save it with its rows first, or pass `repair="transpose"`.'
        )
    advice = "Pass `fit=` to map it onto the ground truth"
    if method.fit:
        advice = f"{format_keyword('fit', method.fit)} cannot enlarge it"
    raise UndecidedError(f"{mismatch}. {advice}.", "fit", choices)


def _convert_vectors(
    flow: Array, uncertainty: Uncertainty | None, units: Factors, method: PredictionOptions
) -> tuple[Array, Uncertainty | None]:
    """Multiply by ``units``, then swap, negate and scale as ``method`` directs. The uncertainty follows u and v."""
    u_factor, v_factor = units
    if "swap" in split_steps(method.repair)[1]:
        flow = flow[..., ::-1]
        v_factor, u_factor = units
        if uncertainty:
            values = rearrange_map(uncertainty.values, ["swap"])
            uncertainty = replace(uncertainty, values=values, factors=(uncertainty.factors[1], uncertainty.factors[0]))
    if "negate-u" in method.repair:
        u_factor = -u_factor
    if "negate-v" in method.repair:
        v_factor = -v_factor
    if method.scale:
        u_factor *= method.scale[0]
        v_factor *= method.scale[-1]

    if (u_factor, v_factor) != (1, 1):
        flow = scale_flow(flow, u_factor, v_factor)
    return flow, uncertainty and uncertainty.rescale(u_factor, v_factor)
