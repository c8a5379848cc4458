"""The layout of the results Dataset, and the records that it stores. docs/results.md describes it for users.

Every variable has the axes ``estimator`` and ``pair``, a method's metadata is a coordinate on ``estimator``, and an
attribute holds for every slice. So xarray's selections and concatenations keep results valid.
"""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import xarray as xr

from flowkit.datasets.manifest import ProtocolOverrides
from flowkit.datasets.pairs import get_coordinate_names, hash_arrays
from flowkit.errors import format_argument
from flowkit.io.files import to_portable_path
from flowkit.metrics.statistics import FIXED_AXES, get_statistic
from flowkit.options import (
    DIRECTORY_OPTIONS,
    Encoding,
    PredictionOptions,
    RunOptions,
    get_changed_fields,
    parse_struct,
)

FORMAT_VERSION = 3
ESTIMATOR = "estimator"
"""The methods' axis. xarray's ``sel`` has a keyword ``method``, so an axis of that name would be ignored."""
RULES = ("benchmark", "split", "protocol", "scoring", "eps", "compare", "window", "edited")
"""The attributes that the sums depend on. Results that differ in one cannot be merged."""

_COMMENT = "For scores, call fk.scores(results) or fk.table(results). The variables here are sums."
_JSON_ATTRIBUTES = ("options", "scoring", "left_out", "label_counts", "apart_values", "breakdown")
_ATTRIBUTE_NAMES = {
    "protocol_name": "protocol",
    "protocol_overrides": "scoring",
    "convention_name": "convention",
    "stored_options": "options",
    "dataset_title": "title",
    "omissions": "left_out",
    "is_synthetic": "synthetic",
    "is_edited": "edited",
    "is_training_split": "training_split",
    "listed_pair_count": "listed_pairs",
    "is_listed_count_confirmed": "listed_confirmed",
    "present_pair_count": "present_pairs",
    "subset_label": "apart",
    "subset_values": "apart_values",
    "sequence_label": "sequence",
    "balance_label": "balanced_over",
    "stored_breakdown_labels": "breakdown",
    "base_directory": "scored_in",
    "reference_sample_size": "stored_sample",
}


class RunAttributes(msgspec.Struct, kw_only=True, rename=_ATTRIBUTE_NAMES):
    """The attributes of a results Dataset. An attribute that is absent or empty has its field's default."""

    benchmark: str
    split: str
    manifest: str
    protocol_name: str
    protocol_overrides: ProtocolOverrides = ProtocolOverrides()
    convention_name: str
    stored_options: RunOptions = RunOptions()
    """The options of the original run. `RunMetadata.options` has those of the current slice."""
    dataset_title: str
    source: str = ""
    versions: str = ""
    truth_encoding: Encoding | None = None
    """The encoding that the ground truth was read with, if it is in 16-bit PNGs."""
    first_region: str = ""
    omissions: dict[str, str] = {}
    """The scores that could not be computed, each with the input that it needs."""
    is_synthetic: bool = False
    is_edited: bool = False
    is_training_split: bool = False
    listed_pair_count: int = 0
    is_listed_count_confirmed: bool = True
    present_pair_count: int = 0
    label_counts: dict[str, int] = {}
    """The number of distinct values of each label in the whole split."""
    subset_label: str = ""
    """The label whose values are reported separately, such as Sintel's pass."""
    subset_values: list[str] = []
    sequence_label: str = ""
    balance_label: str = ""
    """The label whose values have equal weights in a pooled score."""
    stored_breakdown_labels: list[str] = []
    selection_hash: float = 0.0
    """The `hash_selection` of the run, if its options and directories alone selected the pairs."""
    base_directory: str = ""
    """An additional directory to resolve relative paths against."""
    stored_fingerprint: str = ""
    """The fingerprint of the run, for results whose pairs have no hashes."""
    reference_sample_size: int = 0
    """If positive, the reference MCI values are means over this many pairs, and are invalid for a subset of them."""


class MethodMetadata(NamedTuple):
    """The metadata of one method. Each field is a coordinate on ``estimator``, with the prefix ``method_``."""

    options: PredictionOptions
    data: str = ""
    """The directory of the dataset as it was typed; empty if the ground truth was in memory."""
    metrics: str = ""
    """The names of its metrics, separated by spaces."""
    own_metrics: Mapping[str, dict[str, str]] = {}
    """The definitions of its custom metrics, and the hash of each region function under the name of its mask."""
    points: str = "pixels"
    """Where the region all is scored: at ``pixels``, at its ``windows``, or at positions ``shared`` with others."""
    shared_with: int = 0
    """The number of window methods that determined the shared positions."""
    is_baseline: bool = False
    problem: str = ""
    """The reason why it could not be scored, if any. Its sums are then NaN."""
    model: str = ""
    """The record of the model that predicted it, as JSON; empty if there is none."""

    @property
    def variant(self) -> str:
        """The variant that it is a seed of; empty if there is none."""
        return self.options.variant or ""

    @property
    def can_be_rescored(self) -> bool:
        """Whether its options and files alone determine its sums in the region all."""
        return self.points in ("pixels", "windows")


_COORDINATE_OPTIONS = ("path", "uncertainty", "variant")
"""The options that have separate coordinates, for selecting methods. ``method_options`` has all others."""
METHOD_COORDINATES = {field: f"method_{field}" for field in (*_COORDINATE_OPTIONS, *MethodMetadata._fields)}


def to_json(value: object) -> str:
    """Return a collection, or a struct's non-default fields, as JSON. An empty one gives an empty string."""
    if isinstance(value, msgspec.Struct):
        value = get_changed_fields(value)
    return json.dumps(value, ensure_ascii=False) if value else ""


def encode_attributes(attributes: RunAttributes) -> dict[str, Any]:
    """Convert ``attributes`` to netCDF attributes, which cannot be booleans, None or collections."""
    encoded: dict[str, Any] = {"comment": _COMMENT, "format_version": FORMAT_VERSION}
    for field in msgspec.structs.fields(RunAttributes):
        value = getattr(attributes, field.name)
        if field.encode_name in _JSON_ATTRIBUTES or value is None:
            value = to_json(value)
        encoded[field.encode_name] = int(value) if isinstance(value, bool) else value
    options = msgspec.structs.asdict(attributes.stored_options)
    return encoded | {name: options[name] for name in RULES if name not in encoded}


def decode_attributes(encoded: Mapping[str, Any]) -> RunAttributes:
    """Parse what `encode_attributes` returned."""
    values = {}
    for name in RunAttributes.__struct_encode_fields__:
        value = encoded.get(name, "")
        if value != "":
            values[name] = json.loads(value) if name in _JSON_ATTRIBUTES else np.asarray(value).item()
    return msgspec.convert(values, RunAttributes, strict=False)


def encode_methods(methods: Iterable[MethodMetadata]) -> dict[str, Any]:
    """Convert ``methods`` to coordinates, with portable paths."""
    rows = []
    for method in methods:
        options = get_changed_fields(method.options)
        for name in options.keys() & {"path", *DIRECTORY_OPTIONS}:
            paths = options[name]
            options[name] = list(map(to_portable_path, paths)) if isinstance(paths, tuple) else to_portable_path(paths)
        row = method._asdict() | {name: options.pop(name, "") for name in _COORDINATE_OPTIONS}
        row.update(
            options=to_json(options), own_metrics=to_json(method.own_metrics), data=to_portable_path(method.data)
        )
        rows.append(row)
    return {name: (ESTIMATOR, [row[field] for row in rows]) for field, name in METHOD_COORDINATES.items()}


def decode_method(variables: Mapping[Any, xr.Variable], index: int) -> MethodMetadata:
    """Parse the method at ``index`` from the coordinates that `encode_methods` returned."""
    row = {field: variables[name].values.item(index) for field, name in METHOD_COORDINATES.items()}
    options = json.loads(row["options"] or "{}") | {name: row.pop(name) or None for name in _COORDINATE_OPTIONS}
    row.update(options=parse_struct(PredictionOptions, options), own_metrics=json.loads(row["own_metrics"] or "{}"))
    return MethodMetadata(**row)


def format_tokens(values: Mapping[str, object]) -> str:
    """Format a mapping as shell tokens of the form name=value.

    >>> format_tokens({"fit": "resize", "scale": (2, 3), "occ": "occlusion masks"})
    "fit=resize scale=2,3 'occ=occlusion masks'"
    """
    return shlex.join(f"{name}={format_argument(value)}" for name, value in values.items())


def parse_tokens(text: str) -> dict[str, str]:
    """Parse what `format_tokens` returned."""
    return dict(token.split("=", 1) for token in shlex.split(text))


def hash_rules(attributes: Mapping[str, object]) -> float:
    """Hash the `RULES`. Each method and pair stores it, since a concatenation keeps only its first attributes."""
    return hash_arrays([" ".join(str(attributes[name]) for name in RULES).encode()])


def hash_selection(pairs: Iterable[str], paths: Iterable[str]) -> float:
    """Hash the ids ``pairs`` and the methods' stored ``paths``, to detect later that results were sliced."""
    return hash_arrays(["\n".join([*sorted(pairs), *sorted(filter(None, paths))]).encode(errors="replace")])


def to_results(
    variables: Mapping[str, np.ndarray],
    methods: Mapping[str, MethodMetadata],
    pairs: Sequence[str],
    labels: Mapping[str, np.ndarray],
    axes: Mapping[str, Sequence[str]],
    attributes: RunAttributes,
) -> xr.Dataset:
    """Build the Dataset from method × pair arrays. Methods with a problem come last, and may have no rows."""
    encoded = encode_attributes(attributes)
    rules = np.full((len(methods), len(pairs)), hash_rules(encoded))
    labelled = {}
    for name, values in {**variables, "rules_hash": rules}.items():
        statistic = get_statistic(name)
        assert statistic is not None
        if len(values) < len(methods):
            padding_shape = (len(methods) - len(values), *values.shape[1:])
            padding = np.full(padding_shape, "" if values.dtype == object else np.nan, values.dtype)
            values = np.concatenate([values, padding])
        description = {"long_name": statistic.long_name, "units": statistic.units}
        labelled[name] = ((ESTIMATOR, "pair", *statistic.dims), values, description)

    results = xr.Dataset(labelled, encode_methods(methods.values()), encoded)
    indexes = {ESTIMATOR: list(methods), "pair": pairs, **axes, **FIXED_AXES}
    coordinates: dict[str, object] = {axis: np.asarray(indexes[axis]) for axis in indexes if axis in results.dims}
    for label, name in get_coordinate_names(labels, {*labelled, *indexes, *METHOD_COORDINATES.values()}).items():
        coordinates[name] = ("pair", labels[label])
    return results.assign_coords(coordinates)
