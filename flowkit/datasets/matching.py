"""Match prediction files to pairs by name. One rule serves every tool's layout, and sort order is irrelevant.

A path is split into tokens, which are words and numbers. Case, separators, leading zeros and generic words (frame,
flow, pred) are dropped. A file belongs to the pair whose name is a suffix of its path. So
``sintel-clean/flows/alley_1/frame_0001.flo`` and ``clean/alley_1/frame0001_pred.flo`` both have the key
``clean alley 1 1``, while ``frame0001_pred_bwd.flo`` matches no pair.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from flowkit.datasets.index import Index, reject_blank_cells, resolve_table_paths
from flowkit.datasets.manifest import get_template_fields
from flowkit.datasets.pairs import is_hidden, raise_listing_error
from flowkit.errors import InputError, format_list
from flowkit.io.containers import ARRAY_READERS, get_suffix
from flowkit.io.flow import FLOW_FORMATS
from flowkit.io.images import is_8_bit_png
from flowkit.io.text import read_table
from flowkit.piv.readers import VECTOR_EXTENSIONS

type NameFormatter = Callable[[int, int], str]
"""Maps a row and a frame offset to the name of that pair's file, or to an empty string if it has no such name."""

_PARENT_COUNT = 3
"""The number of trailing components of the searched directory's path that can be part of a file's name."""
_TOKEN = re.compile(r"img1(?!\d)|\d+(?:\.\d+)?|[^\W\d_]+")
_FLOW_TOKENS = {"frame", "flow", "flows", "pred", "preds", "prediction", "predictions", "fwd", "forward", "img1"}
_VARIANCE_TOKENS = {"var", "variance", "logvar", "log", "std", "sigma"}
_UNCERTAINTY_TOKENS = {"unc", "uncertainty", "conf", "confs", "confidence", *_VARIANCE_TOKENS}
_OCCLUSION_TOKENS = {"occ", "occs", "occlusion", "occlusions", "occluded", "mask"}
_BACKWARD_TOKENS = {"bw", "bwd", "backward", "backwards"}
_BYPRODUCT_TOKENS = {"viz", "vis", "b", "epe"}


class FileKind(NamedTuple):
    """The kind of file that a directory is searched for."""

    noun: str
    extensions: Collection[str]
    ignored_tokens: set[str]
    skipped_directories: set[str]
    """The names of directories that hold other data under the same file names."""


FLOW = FileKind("prediction", tuple(FLOW_FORMATS), _FLOW_TOKENS, _BYPRODUCT_TOKENS | _UNCERTAINTY_TOKENS)
BACKWARD = FLOW._replace(noun="backward flow", ignored_tokens=_FLOW_TOKENS - {"fwd", "forward"} | _BACKWARD_TOKENS)
UNCERTAINTY = FileKind(
    "uncertainty",
    extensions=(*ARRAY_READERS, ".png", ".tif", ".tiff"),
    ignored_tokens=_FLOW_TOKENS | _UNCERTAINTY_TOKENS | {"info"},
    skipped_directories=_BYPRODUCT_TOKENS,
)
OCCLUSION = FileKind(
    "occlusion map",
    extensions=UNCERTAINTY.extensions,
    ignored_tokens=_FLOW_TOKENS - {"flow"} | _OCCLUSION_TOKENS,  # an image named …_flow.png is a visualization
    skipped_directories=FLOW.skipped_directories,
)


class PredictionDirectory:
    """The files at ``path``, other than ``excluded_files``, indexed by pair.

    ``path`` is a directory, a CSV file that maps ids to files, or the prediction of a single pair.
    """

    def __init__(self, path: str, index: Index, kind: FileKind = FLOW, excluded_files: Collection[str] = ()) -> None:
        self.path = os.path.expanduser(path)
        self.kind = kind
        self.files: list[str] = []
        self._index = index
        self._parents = Path(os.path.abspath(self.path)).parts[-_PARENT_COUNT:]
        self._ignored_tokens: set[str] | None = None
        """None if names are compared exactly."""
        self._format_name: NameFormatter = partial(_format_id, index, 0)
        self._files_by_key: dict[str, list[str]] = defaultdict(list)
        """It includes keys that match no pair, since a frame offset can request them."""

        if os.path.isdir(self.path):
            self._search(excluded_files)
        elif not os.path.exists(self.path):
            raise InputError(f"{self.path} does not exist. Pass the directory of the {kind.noun} files.")
        elif get_suffix(self.path) == ".csv" and not index.is_single_file:
            self._read_mapping(Path(self.path))
        elif len(index) == 1:
            self._files_by_key[self._get_key(0)] = [self.path]
        else:
            raise InputError(
                f"{self.path} is one file, but there are {len(index):,} pairs. Pass a directory, or a CSV file with "
                "the columns id and file."
            )

    def get_candidates(self, row: int, offset: int) -> list[str]:
        """Return the files that have the name of the pair ``offset`` frames after the one in ``row``."""
        return self._files_by_key.get(self._get_key(row, offset), [])

    def find_file(self, row: int, offset: int) -> str | None:
        """Return the one of `get_candidates` that is not a visualization. Raise `InputError` if there are several."""
        files = self.get_candidates(row, offset)
        if len(files) > 1:
            # If every candidate for a flow is a visualization, reading the first reports that.
            files = [file for file in files if not is_8_bit_png(file)] or (files[:1] if self.kind is FLOW else files)
        if len(files) > 1:
            raise InputError(
                f"{format_list(sorted(files), separator=' and ')} both match the pair {self._index.pairs.ids[row]}. "
                "Remove one, or pass a directory that contains only one."
            )
        return files[0] if files else None

    def _get_key(self, row: int, offset: int = 0) -> str:
        """Return the normalized file name of the pair ``offset`` frames after the one in ``row``."""
        return self._normalize(self._format_name(row, offset))

    def _normalize(self, name: str) -> str:
        """Return the tokens of a name or a path, joined by spaces."""
        if self._ignored_tokens is None:
            return " ".join(part.strip() for part in name.split("/") if part)
        tokens = _TOKEN.findall(name.casefold())
        return " ".join([token.lstrip("0") or "0" for token in tokens if token not in self._ignored_tokens])

    def _read_mapping(self, path: Path) -> None:
        """Index the files that a CSV file with the columns id and file lists."""
        columns, lines = read_table(path, ("id", "file"))
        for name in ("id", "file"):
            reject_blank_cells(path, name, columns[name], lines)
        self.files = resolve_table_paths(path, columns["file"])
        for pair, file in zip(columns["id"], self.files, strict=True):
            self._files_by_key[self._normalize(pair)].append(file)

    def _search(self, excluded_files: Collection[str]) -> None:
        """Index the files under the longest name format that matches any, or else under the longest of all."""
        index = self._index
        self._ignored_tokens = self.kind.ignored_tokens | {index.manifest.name}
        if len(set(map(self._normalize, index.all_ids)) - {""}) < len(index.all_ids):  # such as 1 and 01
            self._ignored_tokens = None

        extensions = (*self.kind.extensions, *(VECTOR_EXTENSIONS if index.manifest.window_vectors else ()))
        directories = {}
        for parts, paths in _walk_directories(self.path):
            if files := [path for path in paths if path.lower().endswith(extensions) and path not in excluded_files]:
                directories[parts] = files
                self.files += files

        formatters = list(_iter_name_formatters(index))
        for format_name in formatters:
            is_shortened = format_name is not formatters[0]
            keys = list(filter(None, (self._normalize(format_name(row, 0)) for row in range(len(index)))))
            if is_shortened and len(set(keys)) < len(keys):
                continue
            files_by_key = self._group_files(directories, set(keys), is_shortened)
            has_match = not files_by_key.keys().isdisjoint(keys)
            if has_match or not is_shortened:
                self._format_name = format_name
                self._files_by_key = files_by_key
            if has_match:
                return

    def _group_files(
        self, directories: dict[tuple[str, ...], list[str]], pair_keys: set[str], is_shortened: bool
    ) -> dict[str, list[str]]:
        """Index each file by the suffixes of its path that have a pair key's length, up to the first that is one."""
        key_lengths = {key.count(" ") for key in pair_keys}
        pair_tokens = set(" ".join(pair_keys).split())
        files_by_key = defaultdict(list)
        for parts, files in directories.items():
            if self._is_unrelated_directory(parts, pair_tokens, is_shortened):
                continue
            all_parts = self._parents + parts
            prefixes = dict.fromkeys(
                self._normalize("/".join(all_parts[start:])) for start in range(len(all_parts) + 1)
            )
            # All sequences have the same frame numbers, so a shortened name must keep a numbered file's directory.
            requires_prefix = is_shortened and self._normalize("/".join(parts))
            for file in files:
                stem = self._normalize(os.path.basename(file).rpartition(".")[0])
                for prefix in prefixes:
                    key = f"{prefix} {stem}".strip()
                    if key and key.count(" ") in key_lengths and not (requires_prefix and not prefix and key.isdigit()):
                        files_by_key[key].append(file)
                        if key in pair_keys:
                            break

        # If any pair has a file of another format, 8-bit images are visualizations.
        if any(file[-4:].lower() != ".png" for key in pair_keys for file in files_by_key.get(key, ())):
            for files in files_by_key.values():
                files[:] = [file for file in files if not (file[-4:].lower() == ".png" and is_8_bit_png(file))]
        return files_by_key

    def _is_unrelated_directory(self, parts: tuple[str, ...], pair_tokens: set[str], is_shortened: bool) -> bool:
        """Return whether the path components ``parts`` indicate a by-product, or another dataset, split or pass.

        A token in ``pair_tokens`` does not indicate a by-product or a split.
        """
        manifest = self._index.manifest
        skipped_keys = self.kind.skipped_directories | manifest.get_other_split_directories(self._index.split)
        for key in map(self._normalize, parts):
            if key in skipped_keys - pair_tokens or _BACKWARD_TOKENS.intersection(key.split()) - pair_tokens:
                return True

        keys = list(map(self._normalize, self._parents + parts))
        absent_values = set(map(self._normalize, self._index.absent_values))
        if is_shortened and absent_values.intersection(" ".join(keys).split()):
            return True  # a name without its pass would also match the files of the other pass

        # The innermost directory that is named after a dataset decides.
        for key in reversed(keys):
            if key in map(self._normalize, manifest.lookalikes):
                return True
            if key == self._normalize(manifest.name):
                break
        return False


def _iter_name_formatters(index: Index) -> Iterator[NameFormatter]:
    """Yield the name formats, longest first: the manifest's ``names``, or else the unique suffixes of the ids."""
    if index.manifest.names:
        for template in index.manifest.names:
            yield partial(_format_template, index, template)
        return
    yield partial(_format_id, index, 0)
    for depth in range(max(pair.count("/") for pair in index.all_ids), 0, -1):
        if len({_get_path_suffix(pair, depth) for pair in index.all_ids}) == len(index.all_ids):
            yield partial(_format_id, index, depth)


def _format_template(index: Index, template: str, row: int, offset: int) -> str:
    """Return ``template`` filled in for the pair ``offset`` frames after ``row``, or an empty string."""
    manifest = index.manifest
    fields = index.get_labels(row)
    for label, value in manifest.backward.items():
        if fields[label] == value and label not in get_template_fields(template):
            return ""  # a name without a direction is a forward pair's
    if offset:
        if not isinstance(fields.get("frame"), int) or fields["frame"] + offset < 0:
            return ""
        fields["frame"] += offset
    return manifest.format_template(template, fields)


def _format_id(index: Index, depth: int, row: int, offset: int) -> str:
    """Return a suffix of a pair's id, with ``offset`` added to its last number."""
    name = _get_path_suffix(index.pairs.ids[row], depth)
    if offset == 0:
        return name
    match = re.fullmatch(r"(.*?)(\d+)(\D*)", name)
    if match is None or int(match[2]) + offset < 0:
        return ""
    prefix, digits, suffix = match.groups()
    return f"{prefix}{int(digits) + offset:0{len(digits)}}{suffix}"


def _get_path_suffix(path: str, depth: int) -> str:
    """Return the last ``depth`` components of ``path``, or all of them for 0."""
    return "/".join(path.split("/")[-depth:])


def _walk_directories(root: str) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Yield each directory's path components below ``root``, and its files. Follow links, except in cycles."""
    for directory, subdirectories, names in os.walk(root, onerror=raise_listing_error, followlinks=True):
        relative_path = Path(directory).relative_to(root)
        if any(os.path.samefile(directory, root / parent) for parent in relative_path.parents):
            subdirectories.clear()
            continue
        subdirectories[:] = [name for name in subdirectories if not is_hidden(name)]
        yield relative_path.parts, [os.path.join(directory, name) for name in names if not is_hidden(name)]
