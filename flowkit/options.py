"""Define each option once, for the command line, the Python keywords, the docstrings and study files.

To add an option, add a field to `PredictionOptions` or `RunOptions`, and a keyword to the public signatures.
"""

import functools
import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Annotated, Any, Final, Literal, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta, Struct

from flowkit.errors import InputError, make_unknown_error

type PerMethod[T] = Mapping[str, T] | T | None
"""One value for all methods, or a value for each by its name."""
Only = Mapping[str, str | float | Sequence[str | float]]
"""The values to keep, by label."""
YAxis = Literal["up", "down"]
VectorsAt = Literal["start", "midpoint"]
Comparison = Literal["centres", "window", "dense"]
Fit = Literal["resize", "resize-corners", "resize-unscaled", "crop-centre", "crop-top", "crop-corner"]
UncertaintyKind = Literal[
    "score", "std", "variance", "log-variance", "confidence", "laplace", "laplace-mixture", "sea-raft", "u2flow"
]
Units = Literal["px", "px/s", "normalised", "grid", "m/s", "cm/s", "mm/s", "um/s"]
RepairStep = Literal[
    "swap",
    "negate-u",
    "negate-v",
    "flip-rows",
    "transpose",
    "planar",
    "positions",
    "sample-grid",
    "sample-grid-corners",
    "reverse-channels",
    "mask-zeros",
    "none",
]
Encoding = Literal["kitti", "dsec", "vkitti"]
PadMode = Literal["sintel", "kitti"]
ProgramName = Literal["openpiv", "pivlab", "other"]

MIXTURE: Final = "laplace-mixture"
GAUSSIAN_KINDS = ("std", "variance", "log-variance")
MIXTURE_KINDS = (MIXTURE, "sea-raft")
SIZED_KINDS = (*GAUSSIAN_KINDS, "laplace", *MIXTURE_KINDS, "u2flow")
"""The kinds of uncertainty that give the errors' distribution, in the units of the flow."""
CONVERTED_KINDS: dict[str | None, UncertaintyKind] = {"sea-raft": MIXTURE, "u2flow": "laplace"}
"""The kind that each network's raw output is converted to. A raw output is in pixels of the network's input size."""

COLUMN_PT = 237
PAGE_PT = 496
"""The widths of a column and of the text in CVPR's style, which tables and figures fit by default."""

DEFAULT_EPS = 1e-6
UNNAMED_ENSEMBLE = "ensemble"
_MAX_INPUT_SIDE = 16384


class PredictionOptions(Struct, frozen=True, omit_defaults=True):
    """The path of one method's predictions, and the options for reading them."""

    path: str = ""
    uncertainty: Annotated[
        str | None,
        Meta(description="The directory of uncertainty maps. Those that flowkit's predict saved are found without it."),
    ] = None
    uncertainty_kind: Annotated[
        UncertaintyKind | None,
        Meta(description="What the uncertainty maps hold; by default a score that grows with the expected error."),
    ] = None
    ensemble: Annotated[
        tuple[str, ...],
        Meta(description="Directories of flow whose mean is the prediction, and whose variance is its uncertainty."),
    ] = ()
    occlusion: Annotated[str | None, Meta(description="The directory of predicted occlusion maps.")] = None
    backward: Annotated[
        str | None, Meta(description="The directory of flow from each pair's second frame to its first.")
    ] = None
    encoding: Annotated[
        Encoding | None, Meta(description="The encoding of predictions in 16-bit PNG files; by default KITTI's.")
    ] = None
    fit: Annotated[Fit | None, Meta(description="How a prediction of another size maps onto the ground truth.")] = None
    ran_at: Annotated[
        tuple[int, ...], Meta(description="The model's input height and width, if its flow was resized afterwards.")
    ] = ()
    y_axis: Annotated[YAxis | None, Meta(description="The direction of positive v.")] = None
    units: Annotated[
        Units | None, Meta(description="The vectors' units, if they are not pixels and the files do not state them.")
    ] = None
    pixel_size: Annotated[str | None, Meta(description="The physical size of a pixel, such as 0.1mm.")] = None
    time_step: Annotated[str | None, Meta(description="The time between frames, such as 2ms.")] = None
    origin: Annotated[
        str | None, Meta(description="The origin of window vectors: lower-left, upper-left or X,Y in pixels.")
    ] = None
    program: Annotated[
        ProgramName | None,
        Meta(description="The PIV program that wrote the window vectors, if the files do not state it."),
    ] = None
    vectors_at: Annotated[
        VectorsAt | None, Meta(description="The point of its displacement at which a vector is located.")
    ] = None
    repair: Annotated[
        tuple[RepairStep, ...],
        Meta(description="Steps that correct a fault in the predictions. A verdict names those that are needed."),
    ] = ()
    scale: Annotated[
        tuple[float, ...], Meta(description="A factor for the vectors, or one for u and one for v.", max_length=2)
    ] = ()
    frame_offset: Annotated[
        int, Meta(description="The prediction for frame n is in the file numbered n plus this offset.")
    ] = 0
    trained_on: Annotated[
        tuple[str, ...], Meta(description="The method's training data, as BENCHMARK or BENCHMARK/SPLIT.")
    ] = ()
    variant: Annotated[
        str | None,
        Meta(description="The variant that a method is a seed of. Tables give each variant's mean and deviation."),
    ] = None

    def __post_init__(self) -> None:
        if not all(0 < abs(factor) < 1e12 for factor in self.scale):
            raise ValueError(f"scale is {list(self.scale)}; expected finite, nonzero factors")
        if len(self.ran_at) not in (0, 2) or min(self.ran_at, default=1) < 1:
            raise ValueError(f"ran_at is {list(self.ran_at)}; expected a positive height and width")
        while "none" in self.repair:  # it cancels the steps before it
            msgspec.structs.force_setattr(self, "repair", self.repair[self.repair.index("none") + 1 :])
        if self.variant is not None and not self.variant.strip():
            raise ValueError("variant is blank; expected a name")
        if not self.ensemble:
            return

        # An ensemble is stored with its first member as the path.
        members = {os.path.normpath(member): member for member in (self.path, *self.ensemble) if member}
        if len(members) < max(len(self.ensemble), 2) or "," in "".join(self.ensemble):
            raise ValueError(
                f"ensemble is {list(self.ensemble)}; expected two or more distinct directories, without commas"
            )
        first, *others = members.values()
        msgspec.structs.force_setattr(self, "path", first)
        msgspec.structs.force_setattr(self, "ensemble", tuple(others))

    @property
    def scored_kind(self) -> str:
        """The kind of the uncertainty that is scored; empty if there is none."""
        if self.ensemble:
            return "variance"
        return (self.uncertainty_kind or "score") if self.uncertainty else ""


class RunOptions(Struct, frozen=True, omit_defaults=True):
    """The options that apply to all methods of a run."""

    split: Annotated[
        str | None, Meta(description="The dataset's split; by default the usual one with ground truth.")
    ] = None
    only: Annotated[
        dict[str, tuple[str, ...]],
        Meta(description='Keep the pairs with these labels, as in `only={"scene": ["alley_1", "cave_2"]}`.'),
    ] = {}
    truth_encoding: Annotated[
        Encoding | None,
        Meta(description="The encoding of ground truth in 16-bit PNG files; by default the manifest's, or KITTI's."),
    ] = None
    convention: Annotated[
        str, Meta(description="How to average: standard, raft, sea-raft, u2flow, ptlflow, pooled or humanflow.")
    ] = "standard"
    metrics: Annotated[
        tuple[str, ...],
        Meta(description="Additional metrics, such as aae or nll, or a metric in one region, such as ause/occ."),
    ] = ()
    boundaries: Annotated[
        bool, Meta(description="Add the regions near motion boundaries and away from them, as flowkit defines them.")
    ] = False
    textureless: Annotated[
        bool, Meta(description="Add the regions textureless and textured, by the intensity gradient of frame 1.")
    ] = False
    eps: Annotated[
        float, Meta(description="The constant that NEPE adds to the true speed, in pixels.", ge=1e-12, le=1e3)
    ] = DEFAULT_EPS
    compare: Annotated[Comparison, Meta(description="How window vectors are compared with the ground truth.")] = (
        "centres"
    )
    window: Annotated[int, Meta(description='The window size in pixels, for `compare="window"`.', ge=0)] = 0
    baseline: Annotated[str | None, Meta(description="The method or variant that the others are compared with.")] = None
    allow_missing: Annotated[bool, Meta(description="Use only the pairs for which every method has a prediction.")] = (
        False
    )
    keep_going: Annotated[
        bool, Meta(description="Score the valid methods, and record the error of each of the others.")
    ] = False
    hash: Annotated[
        bool, Meta(description="Record the name and SHA-256 of every input file, to verify the run later.")
    ] = False


class ModelOptions(Struct, frozen=True, omit_defaults=True):
    """A model's entry point, and the options for running it."""

    entry_point: str = ""
    checkpoint: Annotated[str | None, Meta(description="The path that the model's factory is called with.")] = None
    arguments: Annotated[dict[str, Any], Meta(description="Keyword arguments for the model or its factory.")] = {}
    size: Annotated[tuple[int, ...], Meta(description="The height and width that the frames are resized to.")] = ()
    fit: Annotated[Fit, Meta(description="How the output is resized from `size=` to the frames' size.")] = "resize"
    pad_to: Annotated[
        int | None, Meta(description="Pad the frames to a multiple of this, and crop the output back.")
    ] = None
    pad_mode: Annotated[
        PadMode | None,
        Meta(description="Pad on all sides, or on all but the top, as RAFT does. By default, kitti on KITTI only."),
    ] = None
    batch_size: Annotated[
        int | None, Meta(description="Call the model with N×H×W×3 frames: up to this many pairs of one size.")
    ] = None
    before: Annotated[
        int, Meta(description="The number of earlier frames to pass too, in the direction of the pair.")
    ] = 0
    after: Annotated[
        int,
        Meta(description="The number of later frames to pass too. At a sequence's end, a frame repeats."),
    ] = 0
    uncertainty_kind: Annotated[
        UncertaintyKind | None, Meta(description="What the model's uncertainty is; by default a score.")
    ] = None
    with_backward: Annotated[
        bool, Meta(description="Also call the model on the reversed frames, and save that backward flow.")
    ] = False
    with_uncertainty: Annotated[
        bool, Meta(description="Save the squared forward–backward error as the uncertainty, of the kind variance.")
    ] = False

    def __post_init__(self) -> None:
        if len(self.size) not in (0, 2) or not all(0 < length <= _MAX_INPUT_SIDE for length in self.size):
            raise ValueError(f"`size=` is {self.size}; expected a height and a width from 1 to {_MAX_INPUT_SIDE}.")
        for name, value in (("pad_to", self.pad_to), ("batch_size", self.batch_size)):
            if value is not None and not 0 < value <= _MAX_INPUT_SIDE:
                raise ValueError(f"`{name}=` is {value}; expected 1 to {_MAX_INPUT_SIDE}.")
        if min(self.before, self.after) < 0:
            raise ValueError(f"before={self.before} and after={self.after} count frames; expected 0 or more.")
        if self.before != self.after and (self.with_backward or self.with_uncertainty):
            raise ValueError(f"Backward flow needs `before={self.before}` and `after={self.after}` to be equal.")
        msgspec.json.encode(self.arguments)  # they are hashed and recorded, so this rejects arrays and other objects
        if not self.fit.startswith("resize"):
            raise ValueError(f'`fit="{self.fit}"` cannot undo `size=`. Use a resize fit; for padding, use `pad_to=`.')
        if self.pad_mode and not self.pad_to:
            raise ValueError(f'`pad_mode="{self.pad_mode}"` needs `pad_to=`. Add it, or remove the mode.')
        if self.with_uncertainty and self.uncertainty_kind:
            raise ValueError("`with_uncertainty=True` replaces the model's uncertainty. Remove `uncertainty_kind=`.")


MODEL_OPTIONS = ModelOptions.__struct_fields__[1:]
PREDICTION_OPTIONS = PredictionOptions.__struct_fields__[1:]
RUN_OPTIONS = RunOptions.__struct_fields__
OPTION_FIELDS = PredictionOptions.__annotations__ | RunOptions.__annotations__
"""Each option's annotation, which holds its type and its description."""
del OPTION_FIELDS["path"]
REPAIRS = ("fit", "y_axis", "units", "pixel_size", "time_step", "origin", "program", "repair", "scale", "frame_offset")
"""The options that change a prediction before it is scored."""
MAP_OPTIONS = ("uncertainty", "occlusion", "backward")
"""The options that name one directory of arrays that accompany the flow."""
DIRECTORY_OPTIONS = (*MAP_OPTIONS, "ensemble")
"""The options that name directories, which methods cannot share."""


def get_choices(annotation: Any) -> list[str]:
    """Return the values of every `Literal` in ``annotation``."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in get_choices(argument)]


_get_field_types = functools.cache(get_type_hints)


def parse_struct[S: Struct](struct_type: type[S], values: object, prefix: str = "") -> S:
    """Validate a mapping of user input, in which None selects the default. ``prefix`` starts each error message."""
    if not isinstance(values, Mapping):
        raise InputError(f"{prefix}Expected lines of 'key: value', not {values!r:.60}.")
    field_types = _get_field_types(struct_type)
    try:
        fields = {}
        for key, value in values.items():
            if key not in field_types:
                raise make_unknown_error("key", key, field_types)
            if value is not None:
                fields[key] = _coerce_value(key, value, field_types[key])
        return msgspec.convert(fields, struct_type, strict=False)
    except (InputError, msgspec.ValidationError) as error:
        raise InputError(prefix + str(error).replace("`$.", "`")) from None


def _coerce_value(key: str, value: Any, field_type: Any) -> Any:
    """Convert ``value`` to a form that msgspec accepts for ``field_type``, and validate it against the choices."""
    if get_origin(field_type) is dict and isinstance(value, Mapping):
        _, item_type = get_args(field_type)
        return {str(name): _coerce_value(key, item, item_type) for name, item in value.items()}
    if isinstance(value, Integral) and not isinstance(value, int):
        value = int(value)  # msgspec rejects numpy's integers
    if isinstance(value, os.PathLike | str):
        value = str(os.fspath(value))  # msgspec rejects numpy.str_
    if get_origin(field_type) is tuple:
        value = _parse_list(value)
    choices = get_choices(field_type)
    for item in value if isinstance(value, list) else [value]:
        if choices and item not in choices:
            raise make_unknown_error(key.replace("_", " "), item, choices)
    return value


def _parse_list(value: object) -> list[str]:
    """Return the items of an iterable, of a comma-separated string or of a scalar, as strings."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        value = str(value).split(",")
    return [str(item).strip() for item in value]


def get_changed_fields(options: Struct) -> dict[str, Any]:
    """Return the fields that differ from their defaults."""
    defaults = type(options)()
    return {key: value for key, value in msgspec.structs.asdict(options).items() if value != getattr(defaults, key)}


def parse_run_options(keywords: Mapping[str, object]) -> RunOptions:
    """Validate the run options among a function's ``keywords``."""
    return parse_struct(RunOptions, {option: keywords.get(option) for option in RUN_OPTIONS})


def parse_model_options(keywords: Mapping[str, object]) -> ModelOptions:
    """Validate the model options among a function's ``keywords``."""
    return parse_struct(ModelOptions, {option: keywords.get(option) for option in MODEL_OPTIONS})


def parse_prediction_options(
    paths: Mapping[str, object], keywords: Mapping[str, object], seeds: Mapping[str, Iterable[str]] = {}
) -> dict[str, PredictionOptions]:
    """Validate the prediction options among a function's ``keywords``, for each method in ``paths``.

    A keyword holds one value for all methods, or a dict by name. ``seeds`` maps variants to the names of their
    methods, so that a key of that dict may also be a variant.
    """
    settings: dict[str, dict[str, object]] = {variant: {} for variant in seeds}
    settings |= {name: {"path": path} for name, path in paths.items()}
    for option in PREDICTION_OPTIONS:
        values = keywords.get(option)
        if values is None:
            continue
        if not isinstance(values, Mapping):
            if option in DIRECTORY_OPTIONS and values and len(paths) > 1:
                raise InputError(
                    f'`{option}=` has one value for several methods. Name its method: `{option}={{"NAME": "DIR"}}`.'
                )
            values = dict.fromkeys(paths, values)
        for name, value in values.items():
            if name not in settings:
                raise make_unknown_error("method", name, settings)
            settings[name][option] = value
    for variant, names in seeds.items():
        settings |= inherit_options(variant, settings.pop(variant), {name: settings[name] for name in names})
    return {name: parse_struct(PredictionOptions, settings[name]) for name in paths}


def inherit_options(
    name: str, shared: dict[str, Any], seeds: Mapping[str, dict[str, Any]]
) -> dict[str, dict[str, Any]]:
    """Return the unvalidated options of each of ``seeds``, completed by the ``shared`` options of the method ``name``.

    A seed's value overrides the shared one, except that ``trained_on`` accumulates. A shared list of map directories
    has one for each seed. Seeds get ``name`` as their variant, unless the only one is the method itself.
    """
    if name not in seeds:
        shared = {"variant": name} | shared
    merged = {seed: shared | settings for seed, settings in seeds.items()}
    for option in shared.keys() & MAP_OPTIONS:
        directories = shared[option]
        if isinstance(directories, list | tuple) and len(directories) == len(seeds):
            for seed, directory in zip(seeds, directories, strict=True):
                merged[seed][option] = seeds[seed].get(option, directory)
        elif directories and sum(option not in settings for settings in seeds.values()) > 1:
            raise InputError(
                f"The seeds of {name} cannot share '{option}: {directories}', since maps belong to one prediction. "
                f"Pass `{option}=` one directory for each seed or, in a study, write each seed as "
                f"{{path: DIR, {option}: DIR}}."
            )
    for seed, settings in seeds.items():
        datasets = _parse_list(shared.get("trained_on") or ()) + _parse_list(settings.get("trained_on") or ())
        merged[seed]["trained_on"] = list(dict.fromkeys(datasets))
    return merged


def with_options[T](advice: str = "") -> Callable[[T], T]:
    """Return a decorator for a public function or class whose parameters include options.

    It documents those parameters, and makes an unknown keyword raise `InputError`. List the options in the signature,
    and leave them out of the docstring's ``Parameters`` section: each gets its field's description there, unless the
    docstring has an entry for it. Decorate a class itself, not its ``__init__``. The body validates the values::

        @with_options("A submission contains only flow. Remove the option.")
        def submit(predictions: AnyPath, *, split: str | None = None, fit: Fit | None = None) -> Path:
            arguments = locals()
            options = parse_run_options(arguments)
            methods = parse_prediction_options({"name": predictions}, arguments)

    Parameters
    ----------
    advice
        Ends the error message for an option that exists, but that this signature lacks.
    """

    def decorate(target: Any) -> Any:
        parameters = inspect.signature(target).parameters
        function = target.__init__ if inspect.isclass(target) else target
        target.__doc__ = _document_options(inspect.getdoc(target) or "", parameters)
        # Jupyter's help starts with the signature, in which the expanded type aliases would fill several screens.
        target.__signature__ = inspect.Signature([p.replace(annotation=p.empty) for p in parameters.values()])

        @functools.wraps(function)
        def call(*arguments: object, **keywords: object) -> object:
            for name in keywords.keys() - parameters.keys():
                if name in OPTION_FIELDS:
                    raise InputError(f"`{name}=` cannot apply here. {advice or 'Remove the option.'}")
                raise make_unknown_error("option", name, parameters)
            return function(*arguments, **keywords)

        if function is target:
            return call
        target.__init__ = call
        return target

    return decorate


def _document_options(docstring: str, parameters: Iterable[str]) -> str:
    """Return ``docstring`` with an entry for each undocumented option at the end of its ``Parameters`` section."""
    head, returns_heading, tail = docstring.partition("\n\nReturns\n")
    fields = ModelOptions.__annotations__ | OPTION_FIELDS
    for name in parameters:
        if name in fields and not re.search(rf"^(\w+, )*{name}(, \w+)*$", head, re.MULTILINE):
            _, meta = get_args(fields[name])
            head += f"\n{name}\n    {meta.description}"
    return head + returns_heading + tail
