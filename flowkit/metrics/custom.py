"""Custom metrics and regions, and the hash that identifies a callable."""

import dis
import inspect
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Number
from types import CodeType, FunctionType, MethodType
from typing import Self, get_args

import numpy as np
from xxhash import xxh3_64_hexdigest

from flowkit.arrays.conversion import ArrayLike, as_map, mask_invalid, to_numpy
from flowkit.datasets.ground_truth import FRAME_FIELDS, REGION_PREFIX, get_size
from flowkit.datasets.pairs import hash_arrays
from flowkit.errors import InputError, make_unknown_error
from flowkit.metrics.alignment import AlignedPair, MaskFunction, Region
from flowkit.metrics.registry import METRICS, Better, Metric, create_mean
from flowkit.metrics.statistics import REGION, SUM_OF, Statistic, Values
from flowkit.options import UncertaintyKind

_MAX_DEPTH = 6


def hash_callable(function: object) -> str:
    """Return a hash of a callable's code and settings, which is the same in every process."""
    return xxh3_64_hexdigest(ascii(_get_signature(function, _MAX_DEPTH)).encode())[:8]


def describe_model(model: object) -> str:
    """Return a callable's name with its hash. The settings are only hashed, since they may hold paths."""
    digest = hash_callable(model)
    while isinstance(model, partial):
        model = model.func
    return f"{getattr(model, '__qualname__', type(model).__qualname__)}#{digest}"


def _get_signature(value: object, depth: int) -> object:
    """Reduce ``value`` to nested lists of constants. Beyond ``depth`` levels, only its type is kept."""
    if value is None or isinstance(value, Number | str | bytes | os.PathLike):
        return str(value)
    torch = sys.modules.get("torch")
    signature: list[object] = [type(value).__qualname__]
    if torch and isinstance(value, torch.nn.Module):
        with suppress(RuntimeError, TypeError, ValueError):  # uninitialised or sharded parameters have no values
            signature.append(hash_arrays(map(to_numpy, value.parameters())))
    if depth:
        signature += [_get_signature(component, depth - 1) for component in _get_components(value)]
    return signature


def _get_components(value: object) -> list[object]:
    """Return the values that determine what ``value`` computes. Lists and arrays are often state, and have none."""
    if isinstance(value, tuple):
        return list(value)
    if type(value) is dict:
        return [(key, value[key]) for key in sorted(value, key=str)]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, FunctionType):
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *_get_captured_values(value)]
    if inspect.isclass(value) or inspect.isbuiltin(value) or inspect.ismodule(value):
        return [value.__name__]
    # An object's settings are the attributes that are named after its constructor's parameters.
    with suppress(TypeError, ValueError):
        attributes = vars(value)
        return [attributes.get(name) for name in inspect.signature(type(value)).parameters]
    return []


def _get_captured_values(function: FunctionType) -> list[object]:
    """Return the nonlocal and global values that ``function`` reads, except the state that it assigns to."""
    instructions = list(dis.get_instructions(function))
    assigned_names = {step.argval for step in instructions if step.opname in ("STORE_DEREF", "STORE_GLOBAL")}
    assigns_items = any(step.opname == "STORE_SUBSCR" for step in instructions)
    variables = {}
    with suppress(ValueError):  # a nonlocal variable is still unbound
        closure = inspect.getclosurevars(function)
        variables = {**closure.globals, **closure.nonlocals}

    values: list[object] = []
    for name, value in sorted(variables.items()):
        if name in assigned_names or (assigns_items and isinstance(value, dict)):
            continue
        is_imported = isinstance(value, FunctionType) and value.__module__ != function.__module__
        if is_imported and name in closure.globals and not value.__closure__:
            values.append(value.__qualname__)  # a library's internal state is no setting of the model
        else:
            values.append(value)
    return values


type PixelFunction = Callable[..., ArrayLike]
"""Maps a pair's prediction and ground truth, and optionally its ``uncertainty``, to a value for each pixel."""
type Metrics = str | PixelFunction | Sequence[str | PixelFunction] | Mapping[str, PixelFunction]

_RESERVED_NAMES = ("estimator", "pair", "region", "metric", "score", "part", "n_pairs", "n_pixels")


@dataclass(frozen=True, eq=False)
class CustomMetric:
    """A user's per-pixel function, which adds one `Statistic` and one `Metric` to a run."""

    name: str
    function: PixelFunction
    definition: dict[str, str]
    """The keywords of `build_custom_metric`. Results store them, since they cannot store the function."""

    @classmethod
    def from_function(cls, name: str, function: PixelFunction) -> Self:
        """Validate ``function``. Its docstring, and its attributes ``unit`` and ``better``, describe the metric."""
        if not (name.isidentifier() and callable(function)):
            raise InputError(
                f"A custom metric must be a function whose name is an identifier, not {name}. Define it with def, or "
                'pass a dict such as {"name": function}.'
            )
        if name in METRICS or name in _RESERVED_NAMES:
            raise InputError(f"The name {name} is reserved. Rename your metric.")
        better = getattr(function, "better", "lower")
        if better not in get_args(Better):
            raise make_unknown_error(f"value of {name}.better", better, get_args(Better))

        signature = inspect.signature(function)
        keywords = {"uncertainty": None} if "uncertainty" in signature.parameters else {}
        try:
            signature.bind(None, None, **keywords)
        except TypeError:
            raise InputError(
                f"{name} takes {signature}. It must take (prediction, truth), and may take uncertainty."
            ) from None

        description = inspect.getdoc(function) if inspect.isroutine(function) else ""
        definition = {
            "unit": str(getattr(function, "unit", "")),
            "better": better,
            "meaning": (description or "").partition("\n")[0],
            "judges": "uncertainty" if keywords else "flow",
            "code_hash": hash_callable(function),
        }
        return cls(name, function, definition)

    @property
    def metric(self) -> Metric:
        """The mean of the function's values."""
        return build_custom_metric(self.name, **self.definition)

    @property
    def statistic(self) -> Statistic:
        """The sum of the function's values in each region."""
        return Statistic(SUM_OF + self.name, "", dims=REGION, compute=self._compute_sums)

    def _compute_sums(self, pair: AlignedPair, names: Collection[str]) -> Values:
        """Call the function on copies of the arrays, which it may modify."""
        keywords = {}
        if self.definition["judges"] == "uncertainty":
            if not pair.prediction.uncertainty:
                return {}
            keywords["uncertainty"] = pair.prediction.uncertainty.to_save().copy()
        with np.errstate(all="ignore"):  # pixels without a ground truth are NaN, and are not scored
            values = self.function(pair.prediction.flow.copy(), mask_invalid(pair.arrays["flow"]), **keywords)
            if values is None:
                raise InputError(f"The metric {self.name} returned None. Return a value for each pixel.")
            values = as_map(values, get_size(pair.arrays), f"The result of the metric {self.name}").astype(np.float32)
        nonfinite_count = np.count_nonzero(pair.pixels.scored & ~np.isfinite(values))
        if nonfinite_count:
            raise InputError(
                f"The metric {self.name} is NaN or infinite at {nonfinite_count:,} scored pixels of "
                f"{pair.prediction.name}. Return a finite value wherever the ground truth is known."
            )
        return {SUM_OF + self.name: pair.sum_by_region(values)}


def build_custom_metric(name: str, unit: str, better: str, meaning: str, judges: str, code_hash: str = "") -> Metric:
    """Return the `Metric` that a `CustomMetric.definition` describes."""
    return Metric(
        name=name,
        label=name,
        unit=unit,
        better=better,  # type: ignore[arg-type]
        needs=(SUM_OF + name, "pixels"),
        ratio=create_mean(SUM_OF + name),
        formula=r"\mathrm{mean}(f)",
        meaning=meaning or "Mean of a function f over the pixels.",
        source="custom",
        uncertainty_kinds=get_args(UncertaintyKind) if judges == "uncertainty" else (),
    )


def parse_metrics(metrics: Metrics | None) -> tuple[tuple[str, ...], tuple[CustomMetric, ...]]:
    """Return the names of all the ``metrics`` that a user passed, and a `CustomMetric` for each function among them."""
    if isinstance(metrics, Mapping):
        named = tuple(CustomMetric.from_function(str(name), function) for name, function in metrics.items())
        return tuple(map(str, metrics)), named
    names: list[str] = []
    custom_metrics = []
    for item in [metrics] if isinstance(metrics, str) or callable(metrics) else metrics or ():
        if not callable(item):
            names += filter(None, map(str.strip, str(item).split(",")))
            continue
        custom = CustomMetric.from_function(getattr(item, "__name__", repr(item)), item)
        if custom.name in names:
            raise InputError(f"Two metrics are called {custom.name}. Pass a dict with a unique name for each.")
        names.append(custom.name)
        custom_metrics.append(custom)
    return tuple(names), tuple(custom_metrics)


def parse_regions(functions: Mapping[str, MaskFunction] | None) -> tuple[Region, ...]:
    """Return a `Region` for each of a user's mask ``functions``, which are keyed by the region's name."""
    if not isinstance(functions, Mapping | None):
        raise InputError(f'regions is a {type(functions).__name__}. Pass a dict such as {{"name": function}}.')
    regions = []
    for name, function in (functions or {}).items():
        region = Region(name, "a custom function", inside=(REGION_PREFIX + name,), mask_function=function)
        if not (callable(function) and {*region.parameters} <= {*FRAME_FIELDS, "ground_truth"}):
            raise InputError(
                f"The region {name} must be a function whose parameters are any of image1, image2 and ground_truth. "
                "Rename its parameters, or give the others a default."
            )
        regions.append(region)
    return tuple(regions)
