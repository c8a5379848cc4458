"""The maps that accompany a flow: uncertainties, occlusion maps and the variance of an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from flowkit.arrays.conversion import ArrayLike, as_channels, as_flow, reorder_like, split_batch, to_numpy
from flowkit.errors import InputError, format_keyword, format_list
from flowkit.io.containers import ARRAY_READERS, get_suffix, read_array
from flowkit.io.images import decode_image
from flowkit.io.limits import format_shape
from flowkit.options import CONVERTED_KINDS, GAUSSIAN_KINDS, MIXTURE, MIXTURE_KINDS, SIZED_KINDS, UncertaintyKind

Array = np.ndarray

UNITS = {"std": "px", "variance": "px²", "log-variance": "log(px²)", "laplace": "px", MIXTURE: "1, then log(px)"}
_UNCERTAINTY_NAMES = ("uncertainty", "variance", "var", "std", "sigma", "confidence", "info")
OCCLUSION_NAMES = ("occlusion", "occluded", "occ")
_SEA_RAFT_MAX_LOG_SCALE = 10
_U2FLOW_CLAMP = (1e-3, 1e4)
"""The range to which U²Flow's evaluation limits exp(α)."""


class Distribution(NamedTuple):
    """The stated distribution of each component's error: a Gaussian, or a mixture of K Laplace distributions."""

    is_gaussian: bool
    scales: Array
    """Each σ or b in pixels, as H×W×C×K. C is 1 if u and v share them, else 2."""
    weights: Array
    """The weight of each of the K terms, in the same shape."""


@dataclass(frozen=True)
class Uncertainty:
    """One pair's uncertainty, on the grid of its flow."""

    name: str
    values: Array
    """The saved values: H×W, or H×W×2 for u and v. A mixture's K logits and K log scales are H×W×C×2K."""
    kind: str
    factors: tuple[float, float] = (1, 1)
    """The factors that converted u and v to pixels, which also apply to their σ or b."""
    raw_kind: str | None = None
    """The kind of network output that ``values`` were converted from, if any."""

    def rescale(self, u_factor: float, v_factor: float) -> Uncertainty:
        """Return the uncertainty of the same flow after u and v are multiplied by these factors."""
        return replace(self, factors=(self.factors[0] * abs(u_factor), self.factors[1] * abs(v_factor)))

    def to_rank(self) -> Array:
        """Return H×W values that increase with the uncertainty. A single channel is ranked as it was saved."""
        if self.kind == "confidence":
            return -self.values.astype(np.result_type(self.values, np.float32), copy=False)
        if self.values.ndim == 2:
            return self.values
        if self.kind == "log-variance":  # the variances themselves could overflow
            logarithms = self.to_pixels()
            with np.errstate(invalid="ignore"):
                return np.logaddexp(logarithms[..., 0], logarithms[..., 1])
        variances = self.compute_variances()
        return variances[..., 0] + variances[..., -1]

    def to_pixels(self) -> Array:
        """Return ``values`` rescaled by ``factors``, in the same kind. Unequal factors add a component axis."""
        if self.kind not in SIZED_KINDS or self.factors == (1, 1):
            return self.values
        values = self.values
        factors = np.array(self.factors[:1] if self.factors[0] == self.factors[1] else self.factors, np.float32)
        if self.kind == MIXTURE:
            is_log_scale = np.repeat([False, True], values.shape[-1] // 2)
            return values + np.where(is_log_scale, np.log(factors)[:, None], 0)
        if values.ndim == 2 and len(factors) == 2:
            values = values[..., None]
        if self.kind == "variance":
            return values * factors**2
        if self.kind == "log-variance":
            return values + 2 * np.log(factors)
        return values * factors

    def to_save(self) -> Array:
        """Return `to_pixels`, without the component axis if u and v share their values."""
        values = self.to_pixels()
        return values[:, :, 0] if values.shape[2:3] == (1,) else values

    def to_distribution(self) -> Distribution:
        """Return the distribution of the errors. The kind must be one of `SIZED_KINDS`."""
        values = self.to_pixels().astype(np.float32, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.kind == MIXTURE:
                logits, log_scales = np.split(values, 2, axis=-1)
                return Distribution(False, np.exp(log_scales), _compute_softmax(logits))
            if self.kind == "variance":
                values = np.sqrt(values)
            elif self.kind == "log-variance":
                values = np.exp(values / 2)
        scales = values.reshape(*values.shape[:2], -1, 1)
        return Distribution(self.kind in GAUSSIAN_KINDS, scales, np.broadcast_to(np.float32(1), scales.shape))

    def compute_variances(self) -> Array:
        """Return the errors' variances in px²: H×W×1 if u and v share them, else H×W×2."""
        if self.kind == "variance":
            return np.atleast_3d(self.to_pixels().astype(np.float32, copy=False))
        is_gaussian, scales, weights = self.to_distribution()
        with np.errstate(over="ignore", invalid="ignore"):
            squares = np.moveaxis(scales, -1, 0) ** 2
            if is_gaussian:
                return squares[0]
            # Σ 2 w b², relative to the smallest b². Then pixels whose scales are all equal tie exactly.
            min_square = np.minimum.reduce(list(squares))
            return 2 * (min_square + (np.moveaxis(weights, -1, 0) * (squares - min_square)).sum(axis=0))


def _compute_softmax(logits: Array) -> Array:
    """Return the softmax along the last axis. That axis is short, so numpy is far faster with it in front."""
    terms = np.ascontiguousarray(np.moveaxis(logits, -1, 0))
    powers = np.exp(terms - terms.max(axis=0))
    return np.moveaxis(powers / powers.sum(axis=0), 0, -1)


def as_uncertainty(name: str, value: ArrayLike, kind: str | None, size: tuple[int, ...]) -> Uncertainty:
    """Validate one pair's uncertainty ``value`` against its ``kind``, and convert a network's raw output.

    ``name`` identifies it in messages, and ``size`` is the height and width of its flow.
    """
    saved = to_numpy(value)
    values = as_channels(saved, size)
    kind = kind or "score"
    if kind in MIXTURE_KINDS and values.ndim == 3:
        values = values[:, :, None]
    if not _has_valid_channels(values.shape[2:], kind):
        raise InputError(
            f"{name} has the shape {format_shape(saved.shape)}, which does not fit "
            f"{format_keyword('uncertainty_kind', kind)}. Pass the kind that matches its channels: any kind but a "
            "mixture for one channel; std, variance, log-variance or laplace for two (u and v); laplace-mixture for K "
            "logits and then K log scales; sea-raft for the four channels of its info."
        )
    if kind in ("std", "variance", "laplace") and (values < 0).any():
        raise InputError(
            f"{name} has negative values, which a {kind} cannot have. For log variances, pass "
            '`uncertainty_kind="log-variance"`. For any other logarithm, save its exponential.'
        )

    if kind == "sea-raft":  # its loss clamps the first log scale, and fixes the second
        values = values.astype(np.float32)
        values[..., 2] = values[..., 2].clip(0, _SEA_RAFT_MAX_LOG_SCALE)
        values[..., 3] = 0
    elif kind == "u2flow":  # the Laplace scale b = exp(α / 2) / (2√2) minimizes its loss
        with np.errstate(over="ignore"):
            values = np.sqrt(np.exp(values, dtype=np.float32).clip(*_U2FLOW_CLAMP) / 8)
    elif kind == MIXTURE:
        values = values.astype(np.float32, copy=False)
    if kind in CONVERTED_KINDS:
        return Uncertainty(name, values, CONVERTED_KINDS[kind], raw_kind=kind)
    return Uncertainty(name, values, kind)


def _has_valid_channels(channel_shape: tuple[int, ...], kind: str) -> bool:
    """Return whether an uncertainty of ``kind`` can have ``channel_shape`` after its height and width."""
    if kind == "sea-raft":
        return channel_shape == (1, 4)
    if kind == MIXTURE:
        return len(channel_shape) == 2 and channel_shape[0] <= 2 and channel_shape[1] % 2 == 0
    return not channel_shape or (channel_shape == (2,) and kind in SIZED_KINDS and kind != "u2flow")


def resolve_kind(stated: UncertaintyKind | None, recorded: UncertaintyKind | None) -> UncertaintyKind | None:
    """Return ``stated``, unless it is None or a raw kind that flowkit has already converted to ``recorded``."""
    is_converted = recorded is not None and CONVERTED_KINDS.get(stated) == recorded
    return recorded if stated is None or is_converted else stated


def reduce_to_scalar(value: ArrayLike) -> ArrayLike:
    """Return a Dataset's multi-channel uncertainty as one rank value per pixel, and anything else unchanged."""
    parameter_axes = [axis for axis in ("component", "parameter") if axis in getattr(value, "dims", ())]
    if not parameter_axes:
        return value
    values = to_numpy(value)
    pixel_shape = values.shape[: -len(parameter_axes)]
    single_row = values.reshape(1, -1, *values.shape[len(pixel_shape) :])
    kind = getattr(value, "attrs", {}).get("kind")
    return as_uncertainty("The uncertainty", single_row, kind, single_row.shape[:2]).to_rank().reshape(pixel_shape)


def read_uncertainty(path: str, kind: str | None) -> Array:
    """Return the values in an array file or a grey image. ``kind`` tells a mixture from a colour image."""
    if kind in MIXTURE_KINDS and get_suffix(path) in ARRAY_READERS:
        return read_array(path, _UNCERTAINTY_NAMES)
    return read_map(path, _UNCERTAINTY_NAMES)


def read_map(path: str, names: tuple[str, ...]) -> Array:
    """Return a grey image, or the variable of an array file that has one of ``names``."""
    is_image = get_suffix(path) not in ARRAY_READERS
    values = decode_image(path) if is_image else read_array(path, names)
    if not (values.ndim == 3 and values.shape[2] in (3, 4) and (is_image or len(values) > 2)):
        return values
    if not all(np.array_equal(values[..., 0], values[..., channel], equal_nan=True) for channel in (1, 2)):
        raise InputError(
            f"{path} is a colour image, such as a heat map, whose colours do not preserve the order of the values. "
            "Save one value per pixel, as a grey image or as .npy. For a mixture, pass its `uncertainty_kind=`."
        )
    return values[..., 0]


def as_occlusion(name: str, value: ArrayLike, size: tuple[int, ...]) -> np.ndarray:
    """Convert booleans, probabilities, or levels of 8 or 16 bits to a map on 0–1. ``size`` is its flow's."""
    saved = to_numpy(value)
    values = as_channels(saved, size)
    if values.ndim != 2:
        raise InputError(
            f"{name} has the shape {format_shape(saved.shape)}. Pass an occlusion map with one value per pixel."
        )
    full_range = 1
    if values.max() > 1:
        full_range = 65535 if values.dtype == np.uint16 else 255
        if ((values == 0) | (values == values.max())).all():  # a mask, whatever its one level is
            full_range = values.max()
    has_fractional_levels = full_range > 1 and values.dtype.kind == "f" and (values % 1).any()
    if has_fractional_levels or not 0 <= values.min() <= values.max() <= full_range:
        raise InputError(
            f"{name} ranges from {values.min():g} to {values.max():g}, which is invalid for an occlusion map. Pass "
            "probabilities from 0 to 1 (for logits, their sigmoid), booleans, or a grey image."
        )
    return values.astype(np.float32) / full_range


def ensemble(
    members: Sequence[ArrayLike | tuple[ArrayLike, ArrayLike]], uncertainty_kind: UncertaintyKind | None = None
) -> tuple[Array, Array]:
    """Return the mean of several flows, and the variance of each component. Score that as the kind ``"variance"``.

    The variance is that among the members (with n − 1), plus the mean of their predicted variances, if any.

    >>> flow, variance = ensemble([np.full((4, 6, 2), 1.0), np.full((4, 6, 2), 3.0)])
    >>> flow[0, 0].tolist(), variance[0, 0].tolist()
    ([2.0, 2.0], [2.0, 2.0])

    Parameters
    ----------
    members
        Two or more flows of one pair or one batch, channels first or last; or ``(flow, uncertainty)`` for each; or
        Datasets of predictions. Labelled members are put in the order of the first.
    uncertainty_kind
        The kind of the members' uncertainties, if they have any.

    Returns
    -------
    flow, variance : numpy.ndarray
        Both with u and v on the last axis.
    """
    flows = []
    variances = []
    member_tuples = [member if isinstance(member, tuple) else (member,) for member in members]
    for number, (flow, *maps) in enumerate(member_tuples, start=1):
        name = f"Member {number}"
        flow = reorder_like(member_tuples[0][0], flow)
        flows.append(as_flow(flow, name))
        if not maps and "uncertainty" in getattr(flow, "data_vars", ()):
            has_scale = (uncertainty_kind or flow["uncertainty"].attrs.get("kind")) in SIZED_KINDS
            maps = [flow["uncertainty"]] if has_scale else []
        if maps:
            kind = resolve_kind(uncertainty_kind, getattr(maps[0], "attrs", {}).get("kind"))
            variances.append(
                _compute_member_variances(name, reorder_like(member_tuples[0][0], maps[0]), kind, flows[-1].shape)
            )
    if uncertainty_kind and not variances:
        raise InputError(
            "`uncertainty_kind=` is set, but no member has an uncertainty. Pass each as a tuple (flow, uncertainty)."
        )
    if len(flows) < 2 or len({flow.shape for flow in flows}) > 1 or len(variances) not in (0, len(flows)):
        raise InputError(
            f"The members have the shapes {[flow.shape for flow in flows]}, and {len(variances)} have an uncertainty. "
            "Pass two or more flows of one shape, all with an uncertainty or all without."
        )
    return compute_mean_and_variance(flows, variances)


def _compute_member_variances(
    name: str, value: ArrayLike, kind: UncertaintyKind | None, shape: tuple[int, ...]
) -> Array:
    """Return the variances in px² of the uncertainty ``value``, for a batch of flow of ``shape``."""
    if kind not in SIZED_KINDS:
        raise InputError(
            f"{name} has an uncertainty of the kind {kind}. Set `uncertainty_kind=` to one of "
            f"{format_list(SIZED_KINDS)}."
        )
    name = f"{name}'s uncertainty"
    pair_maps = split_batch(value, int(np.prod(shape[:-3])), name)
    variances = np.array([as_uncertainty(name, values, kind, shape[-3:-1]).compute_variances() for values in pair_maps])
    if variances.shape[1:3] != shape[-3:-1]:
        raise InputError(
            f"{name} is {format_shape(variances.shape[1:3])}, but its flow has the shape {shape}. Pass both at the "
            "same size."
        )
    return variances.reshape(*shape[:-1], -1)


def compute_mean_and_variance(flows: Sequence[Array], member_variances: Sequence[Array]) -> tuple[Array, Array]:
    """Return the mean of ``flows``, and their variance plus the mean of ``member_variances``, if any."""
    members = np.stack(flows)
    return members.mean(axis=0), members.var(axis=0, ddof=1) + sum(member_variances) / len(flows)
