"""Load and validate manifests, which describe a dataset's files. docs/datasets.md explains each key."""

import difflib
import math
import os
import re
from collections.abc import Collection, Iterable
from functools import cache, lru_cache
from itertools import chain, pairwise
from pathlib import Path
from string import Formatter
from typing import Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from flowkit.datasets.ground_truth import (
    FIELD_NAMES,
    FRAME_FIELDS,
    GROUND_TRUTH_FIELDS,
    GroundTruthRules,
    is_field_name,
)
from flowkit.errors import InputError, format_keyword, format_list, make_unknown_error
from flowkit.io.files import AnyPath, expand_path, get_bundled_path
from flowkit.io.text import read_text, read_yaml
from flowkit.options import Encoding, PredictionOptions, parse_struct

SPLIT_FIELD = "{split}"

type Fields = dict[str, Any]
"""One pair's values for the fields of a template, such as ``{"scene": "alley_1", "frame": 7}``."""
type Count = Annotated[int, Meta(ge=1)]
type Limit = Annotated[float, Meta(gt=0)]


class Pick(Struct, frozen=True):
    """A subset by position: sort ``of`` pairs ``by`` a label and by id, and keep ``every`` n-th of the ``first``."""

    every: Count = 1
    first: Count | None = None
    of: int | None = None
    by: str = ""


class ProtocolOverrides(Struct, frozen=True):
    """The settings of a protocol that a manifest overrides. They are stored in results."""

    headline: tuple[str, ...] = ()
    speed_bands: tuple[float, ...] = ()
    pooled: tuple[str, ...] = ()


class Split(Struct, frozen=True):
    """The location of a split, and its expected number of pairs."""

    folders: tuple[str, ...] = (".",)
    list: str | None = None
    line: str = ""
    values: dict[str, tuple[str, ...]] = {}
    pick: Pick | None = None
    pairs: int | None = None
    confirmed: bool = True
    truth: bool = True
    training: bool = False
    frames: dict[str, int] = {}


class Manifest(ProtocolOverrides, frozen=True, kw_only=True):
    """A dataset whose pairs come from ``files`` patterns, from a split's list, or from a ``table``."""

    name: str
    protocol: str
    title: str = ""
    source: str = ""
    url: str = ""
    terms: str = ""
    metrics: tuple[str, ...] = ()
    size: tuple[int, ...] = ()
    files: dict[str, tuple[str, ...]] = {}
    id: str = ""
    names: tuple[str, ...] = ()
    values: dict[str, tuple[str, ...]] = {}
    derived_labels: dict[str, str] = {}
    clip: int = 0
    stride: Count = 1
    backward: dict[str, str] = {}
    spare_truths: bool = False
    needs_frames: bool = False
    reference: dict[str, str] = {}
    listed: tuple[str, ...] = ()
    table: str = ""
    consecutive_frames: bool = False
    columns: tuple[str, ...] = ("id", "flow")
    apart: str = ""
    breakdown: tuple[str, ...] = ()
    sequence: str = ""
    reversed_sign: bool = False
    encoding: Encoding | None = None
    max_speed: Limit = math.inf
    max_component: Limit = math.inf
    convention_max_component: dict[str, Limit] = {}
    sparse: bool = False
    window_vectors: bool = False
    lookalikes: dict[str, tuple[str, ...]] = {}
    submission: str = ""
    zipped: bool = False
    default: tuple[str, ...] = ()
    splits: dict[str, Split] = field(default_factory=lambda: {"all": Split()})

    def __post_init__(self) -> None:
        if not (self.table or self.consecutive_frames or self.listed or (self.files and self.id)):
            raise ValueError("The manifest defines no pairs. Add 'table', or 'listed', or both 'files' and 'id'")
        if not all(low < high for low, high in pairwise((0, *self.speed_bands, math.inf))):
            raise ValueError(f"speed_bands is {list(self.speed_bands)}; expected increasing positive speeds")
        if (self.protocol == "robustness") != (len(self.reference) == 1):
            raise ValueError(
                f"The protocol is {self.protocol} and 'reference' is {self.reference}. Only the protocol robustness "
                "takes a 'reference', and it requires exactly one label with its value"
            )

    @property
    def scoring(self) -> ProtocolOverrides:
        """The settings that override the protocol's."""
        return ProtocolOverrides(self.headline, self.speed_bands, self.pooled)

    @property
    def pair_patterns(self) -> list[str]:
        """The patterns of the ground truth and the frames, which determine the pairs."""
        return [pattern for name in GROUND_TRUTH_FIELDS + FRAME_FIELDS for pattern in self.files.get(name, ())]

    @property
    def labels(self) -> list[str]:
        """The fields of `pair_patterns`, and the direction even if no pattern has it."""
        return list(dict.fromkeys([*get_template_fields(*self.pair_patterns), *(self.backward.keys() & self.values)]))

    @property
    def ground_truth_rules(self) -> GroundTruthRules:
        """The rules for reading the ground truth."""
        return GroundTruthRules(
            reversed_sign=self.reversed_sign,
            encoding=self.encoding or "kitti",
            masks=("mask",) if self.protocol == "sintel" else ("mask", "invalid"),  # that protocol scores `invalid`
            has_subpixel_flow=self.protocol == "spring",
            max_speed=self.max_speed,
            max_component=self.max_component,
        )

    def apply_split(self, split: Split) -> Manifest:
        """Return the manifest with the label values of ``split``, and its directory substituted for ``{split}``."""

        def substitute_directory(templates: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(template.replace(SPLIT_FIELD, split.folders[0]) for template in templates)

        files = {field_name: substitute_directory(patterns) for field_name, patterns in self.files.items()}
        return replace(self, files=files, names=substitute_directory(self.names), values=self.values | split.values)

    def apply_convention(self, convention: str) -> Manifest:
        """Return the manifest with the valid pixels of ``convention``, where those differ from the benchmark's."""
        if not has_convention_masks(self.name, convention):
            return self
        max_component = _load_convention_limits(self.name)[convention]
        return replace(self, max_speed=math.inf, max_component=max_component, files=rename_invalid_field(self.files))

    def get_frame_step(self, fields: Fields) -> int:
        """Return the number of a pair's second frame minus that of its first."""
        return -self.stride if self.backward.items() & fields.items() else self.stride

    def format_template(self, template: str, fields: Fields) -> str:
        """Fill in ``template`` for one pair. The field ``next`` is derived from ``frame``."""
        if isinstance(fields.get("frame"), int):
            fields = fields | {"next": fields["frame"] + self.get_frame_step(fields)}
        return template.format_map(fields)

    def get_other_split_directories(self, split_name: str) -> set[str]:
        """Return the directory names of the other splits, whose files may have the same names as this split's."""
        split = self.splits[split_name]
        directories: set[str] = set()
        for name, other in self.splits.items():
            if not (split.list or other.list) and set(other.folders).isdisjoint(split.folders):
                directories.update([name, *other.folders])
        return directories - {split_name, *split.folders}

    def resolve_split_name(self, name: str | None) -> str:
        """Return the split that has this name or directory name, or the default split for None."""
        if name is None:
            return next(iter(self.default or self.splits))
        if name in self.splits:
            return name
        for split_name, split in self.splits.items():
            if name in split.folders:
                return split_name
        raise make_unknown_error(f"{self.name} split", name, self.splits)

    def get_split(self, name: str | None) -> Split:
        """Return the split that `resolve_split_name` resolves ``name`` to."""
        return self.splits[self.resolve_split_name(name)]


def has_convention_masks(benchmark: str, convention: str) -> bool:
    """Return whether ``convention`` scores other pixels of ``benchmark`` than the standard convention does."""
    return convention != "standard" and convention in _load_convention_limits(benchmark)


@cache
def _load_convention_limits(benchmark: str) -> dict[str, float]:
    """Return ``convention_max_component`` of a bundled manifest. Stored results identify it by name alone."""
    return load_manifest(benchmark).convention_max_component if benchmark in list_benchmarks() else {}


def rename_invalid_field[Paths](files: dict[str, Paths]) -> dict[str, Paths]:
    """Return ``files`` with the ``invalid`` masks as ``occluded`` masks, so that their pixels are scored."""
    return {"occluded" if name == "invalid" else name: paths for name, paths in files.items()}


def get_template_fields(*templates: str) -> list[str]:
    """Return the labels that ``templates`` use. The field ``next`` counts as ``frame``."""
    parts = Formatter().parse("/".join(templates))
    return ["frame" if name == "next" else name for _, name, _, _ in parts if name is not None]


def list_benchmarks() -> list[str]:
    """Return the names of the bundled manifests."""
    return sorted(path.stem for path in get_bundled_path("data_manifests").glob("*.yml"))


def is_manifest_path(benchmark: str) -> bool:
    """Return whether ``benchmark`` is the path of a manifest instead of a name."""
    return benchmark.lower().endswith((".yml", ".yaml"))


def load_manifest(benchmark: AnyPath) -> Manifest:
    """Load and validate the manifest with this name, or at this path."""
    path = expand_path(benchmark)
    name = os.fspath(benchmark)
    if not is_manifest_path(name):
        if name.lower() not in list_benchmarks():
            raise make_unknown_error("benchmark", name, list_benchmarks())
        path = get_bundled_path("data_manifests") / f"{name.lower()}.yml"

    return _parse_manifest(path, read_text(path))


@lru_cache(32)
def _parse_manifest(path: Path, text: str) -> Manifest:
    """Parse the manifest at ``path``. Its ``text`` is part of the cache's key, so that an edit takes effect."""
    document = read_yaml(path)
    match document:
        case {"splits": dict(splits)}:
            for name, split in splits.items():
                splits[name] = parse_struct(Split, split or {}, f"{path}, split {name}: ")
    manifest = parse_struct(Manifest, document, f"{path}: ")
    try:
        _validate_keys(manifest)
        _validate_templates(manifest.apply_split(manifest.get_split(None)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return manifest


def validate_choices(noun: str, names: Iterable[str], choices: Collection[str]) -> None:
    """Raise `InputError` for the first of ``names`` that is not in ``choices``."""
    for name in names:
        if name not in choices:
            raise make_unknown_error(noun, name, choices)


def _validate_keys(manifest: Manifest) -> None:
    for name in (*manifest.files, *manifest.listed):
        if not is_field_name(name):
            raise make_unknown_error("kind of file", name, FIELD_NAMES)
    validate_choices("default split", manifest.default, manifest.splits)
    splits = manifest.splits.values()
    if not splits or not all(split.folders for split in splits):
        raise InputError("'splits', or a split's 'folders', is empty. Add an entry, or remove the key.")
    if manifest.listed and ("flow" not in manifest.listed or not all(split.list for split in splits)):
        raise InputError("'listed' must include flow, and requires a 'list' in each split. Add the missing key.")
    if manifest.convention_max_component and manifest.name not in list_benchmarks():
        raise InputError("'convention_max_component' applies to bundled benchmarks only. Use 'max_component'.")


def _validate_templates(manifest: Manifest) -> None:
    """Raise `InputError` unless the fields of ``manifest.pair_patterns`` can fill in every template."""
    patterns = list(chain(*manifest.files.values()))
    integers = dict.fromkeys(["next", *re.findall(r"\{(\w+):\d*d\}", " ".join(patterns))], 1)
    templates = [*patterns, manifest.id, *manifest.names, *manifest.derived_labels.values()]
    for template in (*templates, manifest.submission):
        try:
            template.format_map(dict.fromkeys(get_template_fields(template), "a") | integers)
        except (ValueError, LookupError, AttributeError) as error:
            raise InputError(
                f"'{template}' is an invalid pattern ({error}). Write fields as {{scene}} or {{frame:04d}}."
            ) from None

    labels = manifest.labels
    for name in manifest.derived_labels.keys() & labels:
        raise InputError(f"'{name}' in 'derived_labels' is already a field of 'files'. Rename one of them.")
    used_labels = [*manifest.values, *manifest.backward, *manifest.reference, *get_template_fields(*templates)]
    for split in manifest.splits.values():
        used_labels += split.values
        if split.pick and split.pick.by:
            used_labels.append(split.pick.by)
        if manifest.clip or manifest.spare_truths or split.line:
            used_labels.append("frame")
    validate_choices("field", used_labels, labels)

    for pattern in manifest.pair_patterns:
        missing = sorted(set(labels).difference(get_template_fields(pattern), manifest.values))
        if missing:
            raise InputError(
                f"The pattern '{pattern}' lacks {format_list(missing)}. Add that field, or list its 'values'."
            )


_MIN_SIMILARITY = 0.7
"""The difflib ratio from which a name counts as a misspelling of a benchmark's."""
_QUALIFIERS = r"mpi|clean|final|train(ing)?|test(ing)?|[^a-z0-9]"
"""Matches additions to a benchmark's name that still refer to that benchmark."""
_OTHER_DATA = r"raw|movie|multiview|mv|360|odometry|vkitti|virtual"
"""Matches datasets that are named after a benchmark but have other pairs."""


def normalize_trained_on(method: PredictionOptions, manifests: Iterable[Manifest]) -> PredictionOptions:
    """Return ``method`` with canonical names for the splits of ``manifests`` and of the bundled benchmarks."""
    manifest_by_name = {manifest.name.lower(): manifest for manifest in manifests}
    return replace(method, trained_on=tuple(_normalize_split(value, manifest_by_name) for value in method.trained_on))


def _normalize_split(value: str, manifests: dict[str, Manifest]) -> str:
    """Return the canonical form of ``BENCHMARK/SPLIT``. The name of any other dataset is returned unchanged."""
    keyword = format_keyword("trained_on", value)
    name, _, split = value.partition("/")
    name = name.lower()
    benchmarks = {*manifests, *list_benchmarks()}
    if name not in benchmarks:
        name = re.sub(_QUALIFIERS, "", name)
        similar = difflib.get_close_matches(name, benchmarks, n=2, cutoff=_MIN_SIMILARITY)
        if similar and not re.search(_OTHER_DATA, name):
            raise InputError(
                f"{keyword} is not a benchmark, but resembles one. Did you mean {' or '.join(map(repr, similar))}? If "
                "it is another dataset, use a more distinct name."
            )
        return value
    if not split:
        return value

    manifest = manifests.get(name) or load_manifest(name)
    if split not in manifest.splits:
        split = split.lower()
    try:
        return f"{manifest.name}/{manifest.resolve_split_name(split)}"
    except InputError as error:
        raise InputError(f"{keyword}: {error}") from None
