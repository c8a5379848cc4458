"""Reject the options that cannot apply to a run's inputs, so that none is ignored or reported as applied.

An option that the inputs merely do not need, such as ``fit`` at the right size, is accepted.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from flowkit.datasets.index import Index
from flowkit.datasets.predictions import split_steps
from flowkit.errors import InputError, format_argument, format_keyword, format_list
from flowkit.options import PredictionOptions, RunOptions, get_changed_fields

_PNG_REPAIR = "reverse-channels"


class InapplicableOptionError(InputError):
    """``option`` was set to ``value``, which cannot apply to the inputs."""

    def __init__(self, option: str, value: object, reason: str) -> None:
        keyword = format_keyword(option, format_argument(value) if isinstance(value, tuple) else value)
        super().__init__(f"{keyword} cannot apply: {reason}. Remove the option.")
        self.rejected_option = (option, value)


class PredictionFormat(NamedTuple):
    """The properties of one method's predictions that decide which options apply."""

    has_png: bool
    has_uncertainty: bool
    has_windows: bool
    header_program: str | None = None
    """The value of ``program`` under which the window vectors are read, if it is known."""


def resolve_prediction_options(
    methods: Mapping[str, PredictionOptions], formats: Mapping[str, PredictionFormat], *, has_ground_truth: bool = True
) -> dict[str, dict[str, object]]:
    """Return, by method name, the field values that reset its inapplicable options.

    A value that several methods share must apply to at least one of them, or `InapplicableOptionError` is raised.
    A method that is missing from ``formats`` has no readable files, and accepts every option.
    """
    reasons = {name: _find_inapplicable_options(methods[name], formats[name], has_ground_truth) for name in formats}
    resets: dict[str, dict[str, object]] = {}
    for name, method in methods.items():
        _reject_repeated_repairs(method)
        resets[name] = {}
        for option, reason in reasons.get(name, {}).items():
            value = getattr(method, option)
            sharing = [other for other in methods if getattr(methods[other], option) == value]
            if all(option in reasons.get(other, ()) for other in sharing):
                names = format_list(sharing, 5)
                raise InapplicableOptionError(option, value, f"{reason} ({names})" if names else reason)
            resets[name][option] = getattr(reset_option(method, option), option)
    return resets


def reset_option[Settings: (PredictionOptions, RunOptions)](settings: Settings, option: str) -> Settings:
    """Return ``settings`` without an inapplicable ``option``. Of a repair, the steps that do apply are kept."""
    if isinstance(settings, PredictionOptions) and option == "repair":
        return replace(settings, repair=tuple(step for step in settings.repair if step != _PNG_REPAIR))
    return replace(settings, **{option: getattr(type(settings)(), option)})


def validate_index_options(index: Index, options: RunOptions) -> None:
    """Raise `InputError` if ``split`` or ``truth_encoding`` cannot apply to the dataset that was opened with them."""
    index.manifest.resolve_split_name(options.split)  # a single file or a table has one split only
    if options.truth_encoding and not index.reader.has_png_ground_truth:
        reason = f"it describes 16-bit PNG files, and no ground truth in {index.root} is one"
        raise InapplicableOptionError("truth_encoding", options.truth_encoding, reason)


def validate_run_options(options: RunOptions, *, compares_windows: bool, has_nepe: bool) -> None:
    """Raise `InapplicableOptionError` for the first of ``options`` that has no effect on the run."""
    reasons = {}
    if options.compare != "window":
        reasons["window"] = 'it is the window size for `compare="window"`'
    if not compares_windows:
        reasons["compare"] = reasons["window"] = "this run compares no window vectors with a ground truth"
    if not has_nepe:
        reasons["eps"] = "it is part of NEPE, which is not among this run's metrics"
    for option, value in get_changed_fields(options).items():
        if option in reasons:
            raise InapplicableOptionError(option, value, reasons[option])


def _find_inapplicable_options(
    method: PredictionOptions, prediction_format: PredictionFormat, has_ground_truth: bool
) -> dict[str, str]:
    """Return the reason for each option that ``method`` sets and that cannot apply to its predictions."""
    reasons = {}
    if not prediction_format.has_png:
        reasons["encoding"] = "it describes 16-bit PNG files, and the predictions are not read from any"
        if _PNG_REPAIR in method.repair:
            reasons["repair"] = f"{_PNG_REPAIR} is for PNG files, and the predictions are not read from any"

    if not prediction_format.has_uncertainty:
        reasons["uncertainty_kind"] = "it describes the maps of `uncertainty=`, and the predictions have none"
        if method.ensemble:
            reasons["uncertainty_kind"] = "an ensemble uses its members' maps only if their kind states an error size"
    if not has_ground_truth:
        for option in ("uncertainty", "uncertainty_kind", "occlusion"):
            reasons[option] = "such maps are scored against a ground truth, and the pairs have none"

    if prediction_format.has_windows:
        reasons["ran_at"] = reasons["backward"] = "it describes dense flow, and the predictions are window vectors"
        if not prediction_format.has_uncertainty:
            reasons["fit"] = reasons["ran_at"]
        if prediction_format.header_program not in (None, method.program):
            reasons["program"] = "the header of the predictions identifies another program"
    else:
        reasons["origin"] = reasons["program"] = "it describes window vectors, and the predictions are dense flow"
        if has_ground_truth and method.units in ("px", "px/s", "normalised", "grid"):
            reasons["pixel_size"] = f"the units {method.units} contain no physical length"
        if has_ground_truth and method.units in ("px", "normalised", "grid"):
            reasons["time_step"] = f"the units {method.units} contain no time"
    return {option: reasons[option] for option in get_changed_fields(method) if option in reasons}


def _reject_repeated_repairs(method: PredictionOptions) -> None:
    """Raise `InputError` for a repeated vector step. Each is applied once, so a repetition would be ignored."""
    _, vector_steps = split_steps(method.repair)
    for step in method.repair:
        steps = method.repair if step == _PNG_REPAIR else vector_steps
        if steps.count(step) > 1:
            raise InputError(
                f"{format_keyword('repair', ','.join(method.repair))} repeats the step {step}. Pass each step once: "
                "the swap is applied first, and then the negations."
            )
