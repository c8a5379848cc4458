"""Find the pairs of a dataset's split from a manifest's path patterns, a list file or a table."""

import json
import operator
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, cached_property
from itertools import filterfalse, groupby, pairwise, product
from pathlib import Path
from string import Formatter
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from flowkit.datasets.ground_truth import FRAME_FIELDS, GROUND_TRUTH_FIELDS, PairReader, is_field_name
from flowkit.datasets.manifest import (
    SPLIT_FIELD,
    Fields,
    Manifest,
    Pick,
    Split,
    get_template_fields,
    has_convention_masks,
    load_manifest,
    rename_invalid_field,
    validate_choices,
)
from flowkit.datasets.pairs import (
    NUMERIC_LABELS,
    Pairs,
    find_first_duplicate,
    format_label,
    list_directory,
    normalize_label,
)
from flowkit.errors import InputError, format_keyword, format_list
from flowkit.io.files import AnyPath, expand_path
from flowkit.io.text import read_list, read_table
from flowkit.options import Encoding

SYNTHETIC_MARK = "SYNTHETIC.txt"
_MAX_SUBDIRECTORY_COUNT = 100
_FRAME_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".webp")
_EMPTY_OR_ABSOLUTE = re.compile("$|/|.:/")
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_SINGLE_FILE_KEYS = (
    "name",
    "protocol",
    "metrics",
    "reversed_sign",
    "encoding",
    "sparse",
    "max_speed",
    "max_component",
    "headline",
    "speed_bands",
    "pooled",
)
"""The manifest keys that also apply to a single ground-truth file."""


@dataclass(frozen=True)
class Index:
    """The pairs of one split of one dataset."""

    manifest: Manifest
    root: Path
    split: str
    pairs: Pairs
    list_path: Path | None = None
    """The table or list file that names the pairs, if there is one."""
    is_single_file: bool = False
    parent_ids: list[str] | None = None
    """The ids of the full split, if these pairs are a subset of it."""

    def __len__(self) -> int:
        return len(self.pairs.ids)

    @property
    def all_ids(self) -> list[str]:
        """The ids of the full split."""
        return self.parent_ids or self.pairs.ids

    @cached_property
    def rows(self) -> dict[str, int]:
        """The row of each pair, by id."""
        return {pair: row for row, pair in enumerate(self.pairs.ids)}

    @cached_property
    def absent_values(self) -> set[str]:
        """The label values in the manifest, such as a pass, that none of these pairs has."""
        absent = set()
        for label, values in self.manifest.values.items():
            absent |= set(values).difference(self.pairs.labels.get(label, values))
        return absent

    @property
    def has_ground_truth(self) -> bool:
        """Whether the pairs have a ground truth."""
        return any(name in self.pairs.files for name in GROUND_TRUTH_FIELDS)

    @property
    def synthetic(self) -> bool:
        """Whether one of flowkit's generators wrote the data."""
        return any((directory / SYNTHETIC_MARK).is_file() for directory in (self.root, self.root.absolute().parent))

    @cached_property
    def reader(self) -> PairReader:
        """The reader of these pairs."""
        return PairReader(self.pairs.files, self.manifest.ground_truth_rules)

    def iter_paths(self) -> Iterator[AnyPath]:
        """Yield the table or list file, and the files of every pair."""
        if self.list_path:
            yield self.list_path
        yield from self.reader.iter_paths()

    def get_labels(self, row: int) -> Fields:
        """Return the labels of the pair at the index ``row``."""
        return {name: column[row] for name, column in self.pairs.labels.items()}

    def take(self, rows: list[int]) -> Index:
        """Return the pairs in ``rows``, in that order."""
        if rows == list(range(len(self))):
            return self
        return replace(self, pairs=self.pairs.take(rows), parent_ids=self.all_ids)

    def apply_convention(self, convention: str) -> Index:
        """Return the same pairs, read with the valid pixels of ``convention``."""
        if not has_convention_masks(self.manifest.name, convention):
            return self
        pairs = replace(self.pairs, files=rename_invalid_field(self.pairs.files))
        return replace(self, manifest=self.manifest.apply_convention(convention), pairs=pairs)

    def select_subsets(self, subsets: Iterable[str]) -> Index:
        """Return the pairs whose ``manifest.apart`` label is in ``subsets``, or all pairs if there are none."""
        label = self.manifest.apart
        values = set(subsets).intersection(self.pairs.labels.get(label, ()))
        return self.select_pairs({label: list(values)}) if values else self

    def select_pairs(self, labels: Mapping[str, Sequence[str]]) -> Index:
        """Return the pairs that have one of the requested values for each of ``labels``."""
        columns = self.pairs.labels | {"id": self.pairs.ids}
        validate_choices("label", labels, columns)
        rows = list(range(len(self)))
        for label, values in labels.items():
            column = [normalize_label(format_label(value)) for value in columns[label]]
            choices = dict.fromkeys(column)
            requested = {value if value in choices else _parse_label(value, is_numeric=True) for value in values}
            validate_choices(label, sorted(requested), choices)
            rows = [row for row in rows if column[row] in requested]
        if not rows:
            raise InputError(f"No pair in {self.root} matches all of {format_keyword('only', labels)}. Remove a label.")
        return self.take(rows)


def open_index(
    benchmark: AnyPath | Manifest, root: AnyPath, split: str | None = None, truth_encoding: Encoding | None = None
) -> Index:
    """Return the pairs of ``split``, or of the default split, with ``truth_encoding`` overriding the manifest's.

    ``benchmark`` is a name, a manifest or its path. ``root`` is the dataset's directory, its parent, a split's
    directory, a table of pairs or one ground-truth file.
    """
    manifest = benchmark if isinstance(benchmark, Manifest) else load_manifest(benchmark)
    if truth_encoding:
        manifest = structs.replace(manifest, encoding=truth_encoding)
    if root is None:
        raise InputError(f"`root=` is missing. Pass the directory of the {manifest.name} dataset.")
    root = expand_path(root)
    if not root.exists():
        raise InputError(f"{root} does not exist. {_format_root_advice(manifest)}")
    if root.is_file() and not manifest.consecutive_frames:
        return _open_file(manifest, root)

    for name in [manifest.resolve_split_name(split)] if split else _list_default_splits(manifest, root):
        if index := _search_root(manifest, root, name, is_requested=bool(split)):
            return index
    raise _make_not_found_error(manifest, root, split or None)


def make_no_ground_truth_error(index: Index) -> InputError:
    """Return the error for a split that has only frames."""
    advice = (
        (" To upload predictions to the benchmark's server, use flowkit submit.") if index.manifest.submission else ""
    )
    return InputError(
        f"{index.root} has no ground truth, only the frames of the {index.split} split.{advice} To score without "
        f'ground truth, pass {format_keyword("split", index.split)} `metrics="mci"`.'
    )


def _make_not_found_error(manifest: Manifest, root: Path, requested_split: str | None) -> InputError:
    """Return the error for a split that is not in ``root``. It names the expected file, and the splits that exist."""
    name = manifest.resolve_split_name(requested_split)
    split = manifest.splits[name]
    existing_splits = []
    for other_name, other in manifest.splits.items():
        if not other.pick and (index := _search_root(manifest, root, other_name, is_requested=False)):
            if not (requested_split or index.has_ground_truth):
                return make_no_ground_truth_error(index)
            existing_splits.append(other_name)

    expected = manifest.table or split.list
    if manifest.consecutive_frames:
        expected = f"two or more images ({format_list(_FRAME_SUFFIXES)})"
    elif not expected:
        pattern = manifest.apply_split(split).pair_patterns[0]
        expected = f"{pattern} in {split.folders[0]}/"
    advice = _format_root_advice(manifest)
    if existing_splits:
        advice = f"It has {format_list(existing_splits)}: pass `split=`, or add the missing files."
    return InputError(f"{root} has no {name} split of {manifest.name}, which needs {expected}. {advice}")


def _format_root_advice(manifest: Manifest) -> str:
    return f"Set `root=` to the directory of the {manifest.name} dataset. {manifest.url}".strip()


def _get_directory_name(directory: Path) -> str:
    return os.path.basename(os.path.abspath(directory)).lower()


def _list_default_splits(manifest: Manifest, root: Path) -> list[str]:
    """Return the default splits, preceded by the split whose directory is ``root``."""
    defaults = list(manifest.default or manifest.splits)
    directory_name = _get_directory_name(root)
    names = [name for name, split in manifest.splits.items() if directory_name in split.folders and not split.list]
    return names[:1] + defaults if set(names).isdisjoint(defaults) else defaults


def _open_file(manifest: Manifest, path: Path) -> Index:
    """Return the pairs of a table, or the single pair of a ground-truth file."""
    if manifest.table and path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return Index(manifest, path.parent, next(iter(manifest.splits)), _read_pair_table(manifest, path), path)
    if manifest.reference:
        raise InputError(
            f"{path} is a file, but {manifest.name} needs the dataset's directory. Pass that, or score two files as "
            "custom."
        )
    settings = {key: getattr(manifest, key) for key in _SINGLE_FILE_KEYS}
    manifest = Manifest(title=path.name, table=path.name, window_vectors=True, **settings)
    return Index(manifest, path.parent, "all", Pairs([path.stem], {}, {"flow": [str(path)]}), is_single_file=True)


def _search_root(manifest: Manifest, root: Path, split_name: str, is_requested: bool) -> Index | None:
    """Find a split in ``root``, or in exactly one of its subdirectories."""
    if index := _read_split(manifest, root, split_name, is_requested):
        return index
    matched = []
    for name in sorted(list_directory(root))[:_MAX_SUBDIRECTORY_COUNT]:
        if index := _read_split(manifest, root / name, split_name, is_requested):
            matched.append(index)
    if len(matched) > 1:
        roots = format_list([index.root for index in matched])
        raise InputError(f"{roots} each contain {manifest.name}. Set `root=` to one of them.")
    return matched[0] if matched else None


def _read_split(manifest: Manifest, root: Path, split_name: str, is_requested: bool) -> Index | None:
    """Return the pairs of a split in ``root`` itself, or None. ``is_requested`` is whether the user named it."""
    split = manifest.splits[split_name]
    if manifest.consecutive_frames:
        pairs = _pair_consecutive_frames(root)
        return Index(manifest, root, split_name, pairs) if pairs.ids else None
    list_path = None
    if list_name := manifest.table or split.list:
        list_path = next((root / name for name in list_directory(root) if name.lower() == list_name.lower()), None)
        if list_path is None:
            return None
        if not manifest.files:
            read_pairs = _read_pair_table if manifest.table else _read_pair_list
            return Index(manifest, root, split_name, read_pairs(manifest, list_path), list_path)

    directories = _list_split_directories(manifest, root, split, is_requested)
    manifest = manifest.apply_split(split)
    for directory in directories:
        pairs = _find_pairs(manifest, directory)
        if pairs.ids and list_path:
            pairs = pairs.take(_get_listed_rows(pairs, list_path, split.line))
        if pairs.ids and split.pick:
            pairs = pairs.take(_select_rows_by_position(pairs, split.pick, manifest.apart, root))
        if pairs.ids:
            if "image1" not in pairs.files:
                _reject_other_benchmark(manifest, directory)
            return Index(manifest, root, split_name, pairs, list_path)
    return None


def _pair_consecutive_frames(directory: Path) -> Pairs:
    """Return a pair for each image in ``directory`` and the next, in the order of the numbers in their names."""
    paths_by_numbers: dict[tuple[Fraction, ...], Path] = {}
    paths_by_pattern: dict[str, Path] = {}
    for path in (directory / name for name in sorted(list_directory(directory))):
        if path.suffix.lower() not in _FRAME_SUFFIXES:
            continue
        paths_by_pattern.setdefault(_NUMBER.sub("#", path.stem), path)
        same_number = paths_by_numbers.setdefault(tuple(map(Fraction, _NUMBER.findall(path.stem))), path)
        if same_number != path or len(paths_by_pattern) > 1:
            other = next(iter(paths_by_pattern.values())) if same_number == path else same_number
            raise InputError(
                f"The order of {other} and {path} is ambiguous. Keep one sequence in the directory, with names that "
                "differ only in their numbers, or list the pairs in a pairs.csv and use the benchmark custom."
            )
    for previous, numbers in pairwise(sorted(paths_by_numbers)):
        if any(map(operator.lt, numbers, previous, strict=True)):
            raise InputError(
                f"A number restarts between {paths_by_numbers[previous]} and {paths_by_numbers[numbers]}, so they may "
                "be of two sequences. List the pairs in a pairs.csv, and use the benchmark custom."
            )
    paths = [paths_by_numbers[numbers] for numbers in sorted(paths_by_numbers)]
    ids = [path.stem for path in paths[:-1]]
    files = {"image1": list(map(str, paths[:-1])), "image2": list(map(str, paths[1:]))}
    return Pairs(ids, {"sequence": ["video"] * len(ids)}, files)


def _list_split_directories(manifest: Manifest, root: Path, split: Split, is_requested: bool) -> list[Path]:
    """Return the candidate directories of ``split``. They include ``root`` if it cannot be another split's."""
    if any(SPLIT_FIELD in pattern for pattern in manifest.pair_patterns):
        return [root]
    directories = [root / name for name in split.folders]
    name = _get_directory_name(root)
    others = [other for other in manifest.splits.values() if other is not split]
    is_other_split = any(name in other.folders for other in others)
    is_unambiguous = is_requested or (split.truth and not any(other.truth for other in others))
    if name in split.folders or (is_unambiguous and not is_other_split):
        directories.append(root)
    return directories


def _reject_other_benchmark(manifest: Manifest, directory: Path) -> None:
    """Raise `InputError` if ``directory`` has a subdirectory that identifies one of ``manifest.lookalikes``."""
    for benchmark, subdirectories in manifest.lookalikes.items():
        for name in subdirectories:
            if (directory / name).is_dir():
                raise InputError(
                    f"{directory} has {name}/ and none of {manifest.name}'s frames, so it looks like {benchmark}. "
                    f"Score it as {benchmark}, or set `root=` to the directory of {manifest.name}."
                )


class _PatternMatch(NamedTuple):
    """A path that matches a pattern."""

    path: str
    fields: Fields
    canonical_path: str
    """The pattern as ``fields`` fill it in. It can differ from ``path`` in case and in leading zeros."""


def _find_pairs(manifest: Manifest, directory: Path) -> Pairs:
    """Return every pair that has a ground truth or, if none has, every pair that has both frames."""
    patterns = {}
    matches = {}
    paths: dict[str, str] = {}
    for field_name, alternatives in manifest.files.items():
        for pattern in alternatives:
            if matched := _match_pattern(manifest, directory, pattern):
                patterns[field_name] = pattern
                if pattern in manifest.pair_patterns:
                    matches[field_name] = [match.fields for match in matched.values()]
                paths.update((canonical_path, match.path) for canonical_path, match in matched.items())
                break

    def get_path(field_name: str, fields: Fields) -> str:
        return f"{directory}/{manifest.format_template(patterns[field_name], fields)}"

    ground_truth_fields = [name for name in GROUND_TRUTH_FIELDS if name in patterns]
    for name in ground_truth_fields:
        for pattern in manifest.files[name][1:]:
            for match in _match_pattern(manifest, directory, pattern).values():
                if get_path(name, match.fields) not in paths:
                    raise InputError(
                        f"{directory} mixes two layouts, so {match.path} would be skipped. Move the files that match "
                        f"{pattern} to {patterns[name]}, with their frames and masks."
                    )
    frame_fields = [name for name in FRAME_FIELDS if name in patterns]
    requires_frames = manifest.clip or manifest.spare_truths or manifest.needs_frames or not ground_truth_fields

    def is_pair(fields: Fields) -> bool:
        if manifest.reference.items() & fields.items():
            return False
        if manifest.clip and (fields["frame"] + 1) % manifest.clip == 0:  # the frames belong to two clips
            return False
        if requires_frames and not all(get_path(name, fields) in paths for name in frame_fields):
            return False
        if manifest.spare_truths and "image2" not in patterns:  # the second frame's ground truth shows that it exists
            next_fields = fields | {"frame": fields["frame"] + manifest.get_frame_step(fields)}
            return get_path(ground_truth_fields[0], next_fields) in paths
        return True

    if not ground_truth_fields and len(frame_fields) < 2:
        return Pairs()
    files = [fields for name in ground_truth_fields or ["image1"] for fields in matches[name]]
    frames = matches[frame_fields[0]] if frame_fields else []
    label_names = list(dict.fromkeys(get_template_fields(manifest.id) + manifest.labels))
    rows = list(filter(is_pair, _list_label_combinations(manifest, label_names, files, frames)))

    pairs = Pairs([manifest.format_template(manifest.id, fields) for fields in rows])
    for name in label_names:
        pairs.labels[name] = [fields[name] for fields in rows]
    for name, template in manifest.derived_labels.items():
        pairs.labels[name] = [manifest.format_template(template, fields) for fields in rows]
    for name in patterns:  # a missing file keeps its expected path, so that an error can name it
        expected_paths = (get_path(name, fields) for fields in rows)
        pairs.files[name] = [paths.get(path, path) for path in expected_paths]
    if duplicate := find_first_duplicate(pairs.ids):
        first, second = (get_path(next(iter(patterns)), rows[row]) for row in duplicate)
        raise InputError(f"{first} and {second} both have the id '{pairs.ids[duplicate[0]]}'. Rename or remove one.")
    return pairs


def _list_label_combinations(
    manifest: Manifest, names: list[str], files: list[Fields], frames: list[Fields]
) -> list[Fields]:
    """Return the distinct combinations of the labels ``names`` that ``files`` have, in sorted order.

    A label that a file's path lacks, such as Sintel's pass, takes each value that occurs in ``frames``.
    """
    choices = {}
    for name, values in manifest.values.items():
        choices[name] = {frame[name] for frame in frames if name in frame} or values

    rows = set()
    for file in files:
        missing = choices.keys() - file.keys()
        for combination in product(*map(choices.__getitem__, missing)):
            fields: Fields = file | dict(zip(missing, combination, strict=True))
            if "next" in fields:
                fields.setdefault("frame", fields["next"] - manifest.get_frame_step(fields))
            rows.add(tuple(fields[name] for name in names))
    return [dict(zip(names, row, strict=True)) for row in sorted(rows)]


def _match_pattern(manifest: Manifest, directory: Path, pattern: str) -> dict[str, _PatternMatch]:
    """Return the files below ``directory`` that match the manifest's ``pattern``, by canonical path."""
    matches = [_PatternMatch(str(directory), {}, str(directory))]
    for part in pattern.split("/"):
        parse_name = _compile_name_parser(part, manifest.values)
        children = []
        for parent in matches:
            for name in list_directory(parent.path):
                fields = parse_name(name)
                if fields is not None and (parent.fields | fields) == (fields | parent.fields):  # repeated fields agree
                    canonical_path = f"{parent.canonical_path}/{part.format_map(fields)}"
                    children.append(_PatternMatch(f"{parent.path}/{name}", parent.fields | fields, canonical_path))
        matches = children

    by_path: dict[str, _PatternMatch] = {}
    for match in matches:
        first = by_path.setdefault(match.canonical_path, match)
        if first is not match:
            raise InputError(
                f"{first.path} and {match.path} both match the pattern {pattern} for one pair. Remove one."
            )
    return by_path


def _compile_name_parser(part: str, allowed_values: dict[str, tuple[str, ...]]) -> Callable[[str], Fields | None]:
    """Return a function that parses a file name as one component of a pattern, and returns None for a mismatch.

    >>> _compile_name_parser("{pass}_{next:02d}.png", {"pass": ("clean", "final")})("Clean_08.PNG")
    {'pass': 'clean', 'next': 8}
    """
    expression = ""
    field_names = []
    spellings = {}
    for literal, field, format_spec, _ in Formatter().parse(part):
        expression += re.escape(literal)
        if not field or format_spec is None:
            continue
        field_names.append(field)
        if format_spec.endswith("d"):
            expression += "([0-9]+)"
        else:
            spellings[field] = {format(value, format_spec).lower(): value for value in allowed_values.get(field, ())}
            expression += f"({'|'.join(map(re.escape, spellings[field])) or '.+'})"

    @cache
    def parse_name(name: str) -> Fields | None:
        match = re.fullmatch(expression, name, re.IGNORECASE)
        if match is None:
            return None
        return {
            field: spellings[field].get(text.lower(), text) if field in spellings else int(text)
            for field, text in zip(field_names, match.groups(), strict=True)
        }

    return parse_name


def _get_listed_rows(pairs: Pairs, path: Path, marker: str) -> list[int]:
    """Return the rows that a split's list file selects.

    With a ``marker``, frame n is selected if line n equals it. Otherwise the list has the pairs' file names.
    """
    lines = [tokens for _, tokens in read_list(path)]
    if not marker:
        names = {os.path.basename(token) for tokens in lines for token in tokens}
        files = next(iter(pairs.files.values()))
        return [row for row, file in enumerate(files) if os.path.basename(file) in names]
    frames = pairs.labels["frame"]
    if max(frames) > len(lines):
        raise InputError(
            f"{path} has {len(lines):,} lines, but there is a pair {max(frames):,}. Download the complete file again."
        )
    return [row for row, frame in enumerate(frames) if frame and " ".join(lines[frame - 1]) == marker]


def _select_rows_by_position(pairs: Pairs, pick: Pick, subset_label: str, root: Path) -> list[int]:
    """Return the rows that ``pick`` selects for each value of ``subset_label``."""
    subsets = pairs.labels.get(subset_label, [""] * len(pairs.ids))
    sort_keys = pairs.labels.get(pick.by, subsets)
    order = sorted(range(len(subsets)), key=lambda row: (subsets[row], sort_keys[row]))
    picked = []
    for _, group in groupby(order, subsets.__getitem__):
        rows = list(group)
        if pick.of not in (None, len(rows)):
            raise InputError(
                f"This split is selected by position from {pick.of:,} pairs, but {root} has {len(rows):,}. Add the "
                "missing files, or pass another `split=`."
            )
        picked += rows[: pick.first : pick.every]
    return sorted(picked)


def _read_pair_list(manifest: Manifest, path: Path) -> Pairs:
    """Read a list file with one pair on each line. A pair's sequence is the directory of its flow."""
    rows = dict(read_list(path))
    if not rows:
        raise InputError(f"{path} lists no pairs. Add one line of {', '.join(manifest.listed)} per pair.")
    # The first three paths and the flow are required. The first line determines which others are present.
    flow_index = manifest.listed.index("flow")
    field_names = manifest.listed[: max(3, flow_index + 1, len(rows[min(rows)]))]
    for line, row in rows.items():
        if len(row) != len(field_names):
            raise InputError(
                f"{path}, line {line} has {len(row)} paths; expected {format_list(field_names)}. "
                "Separate the paths with tabs if any contains a space."
            )
        for file in filterfalse(os.path.isfile, resolve_table_paths(path, row)):
            raise InputError(f"{path}, line {line} lists {file}, which does not exist. Restore it, or remove the line.")

    ids = [posixpath.splitext(posixpath.normpath(row[flow_index]))[0] for row in rows.values()]
    _reject_duplicate_ids(path, ids, list(rows))
    pairs = Pairs(ids, {"sequence": [posixpath.dirname(pair) or "." for pair in ids]})
    for name, *cells in zip(field_names, *rows.values(), strict=True):
        pairs.files[name] = resolve_table_paths(path, cells)
    return pairs


def _read_pair_table(manifest: Manifest, path: Path) -> Pairs:
    """Read a table with one pair in each row. A column that names no kind of file is a label, unless it is empty."""
    columns, lines = read_table(path, list(dict.fromkeys(("id", *manifest.columns))))
    if not lines:
        raise InputError(f"{path} has a header and no rows. Add a row for each pair.")
    pairs = Pairs(columns.pop("id"))
    reject_blank_cells(path, "id", pairs.ids, lines)
    parse_label = cache(_parse_label)
    for name, cells in columns.items():
        if not any(cells):
            continue
        if is_field_name(name):
            if name != "mask":  # every pixel of a pair without a mask is scored
                reject_blank_cells(path, name, cells, lines)
            pairs.files[name] = resolve_table_paths(path, cells)
        elif cells[0].lower().endswith(".flo") and "flow" not in columns:
            raise InputError(f"{path} has no column flow, but its column {name} lists flow files. Rename it to flow.")
        else:
            pairs.labels[name] = _convert_numbers([parse_label(cell, name in NUMERIC_LABELS) for cell in cells])
    if pairs.files.keys().isdisjoint(GROUND_TRUTH_FIELDS) and not pairs.files.keys() >= set(FRAME_FIELDS):
        raise InputError(f"{path} lacks the column flow. Add it or, without a ground truth, image1 and image2.")
    _reject_duplicate_ids(path, pairs.ids, lines)
    return pairs


def _parse_label(cell: str, is_numeric: bool) -> str:
    """Return a label's text. If it ``is_numeric``, 4, 4.0 and 4,0 all give the same text."""
    if not re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", cell):
        return normalize_label(cell) or "(blank)"
    number = cell.replace(",", ".")
    return format_label(float(number)) if is_numeric else number


def _convert_numbers(values: list[str]) -> list[Any]:
    """Return a label's ``values`` as numbers if all are numbers that stay distinct. Codes such as 007 stay text."""
    if not all(re.fullmatch(r"-?(0|[1-9][0-9]{0,11})(\.[0-9]+)?(e[-+][0-9]+)?", value) for value in set(values)):
        return values
    numbers = np.array(list(map(cache(json.loads), values))).tolist()
    return numbers if len(set(numbers)) == len(set(values)) else values


def resolve_table_paths(table: Path, cells: Iterable[str]) -> list[str]:
    """Resolve paths relative to the directory of ``table``. An empty cell stays empty."""
    directory = os.path.dirname(table) or "."
    paths = (cell.replace("\\", "/") for cell in cells)
    return [path if _EMPTY_OR_ABSOLUTE.match(path) else f"{directory}/{path}" for path in paths]


def reject_blank_cells(path: Path, column: str, cells: list[str], lines: list[int]) -> None:
    """Raise `InputError` for the first empty one of ``cells``, whose line numbers in ``path`` are ``lines``."""
    if "" in cells:
        raise InputError(f"{path}, line {lines[cells.index('')]} has no {column}. Fill it in, or remove the row.")


def _reject_duplicate_ids(path: Path, ids: list[str], lines: list[int]) -> None:
    if duplicate := find_first_duplicate(ids):
        first, second = duplicate
        raise InputError(
            f"{path}, line {lines[second]}: the id '{ids[second]}' is a duplicate of line {lines[first]}. Remove or "
            "rename one."
        )
