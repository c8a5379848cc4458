"""Locate each method's files for each pair, and report those that are missing."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from flowkit.datasets.applicability import PredictionFormat, resolve_prediction_options
from flowkit.datasets.index import SYNTHETIC_MARK, Index, open_index
from flowkit.datasets.matching import BACKWARD, FLOW, OCCLUSION, UNCERTAINTY, FileKind, PredictionDirectory
from flowkit.datasets.model_record import ModelRecord, read_model_record
from flowkit.datasets.pairs import Pairs
from flowkit.datasets.predictions import PredictionReader, get_member_field
from flowkit.datasets.uncertainty import resolve_kind
from flowkit.errors import InputError, format_keyword, format_list, handle_read_errors
from flowkit.io.containers import get_suffix
from flowkit.io.files import AnyPath, expand_path
from flowkit.io.flow import format_davis_advice
from flowkit.io.output import RECORD, read_record, validate_not_pending
from flowkit.options import SIZED_KINDS, PredictionOptions, parse_struct
from flowkit.piv.formats import BY_OPTION, UNKNOWN_PROGRAM
from flowkit.piv.readers import ARRAY_EXTENSIONS, contains_grid, contains_vectors, load_vectors

type Files = dict[str, Any]
"""A path, or an `ArraySource`, by pair id."""

_COMMAND_PREFIX = "flowkit predict on "


def get_predict_command(index: Index) -> str:
    """Return the command under which the output record lists one split's predictions."""
    return f"{_COMMAND_PREFIX}{index.manifest.name}/{index.split}"


def get_sidecar_name(index: Index) -> str:
    """Return the name of the file that stores ``uncertainty_kind`` and ``ran_at`` for one split's predictions."""
    return f"{index.manifest.name}-{index.split}.flowkit.json".replace("/", "-")


def get_file_stem(pair_id: str) -> str:
    """Return the path of a pair's prediction without its extension. It never leaves the output directory."""
    return "/".join(part for part in pair_id.split("/") if part not in ("", ".", ".."))


def read_sidecar(directory: AnyPath, index: Index) -> PredictionOptions:
    """Return the options in the sidecar file of the split ``index``, or else in the only one in ``directory``."""
    directory = expand_path(directory)
    path = directory / get_sidecar_name(index)
    sidecars = [*directory.glob("*.flowkit.json"), *directory.glob("flowkit.json")]
    if len(sidecars) == 1:
        path = sidecars[0]
    if path not in sidecars:
        return PredictionOptions()
    with handle_read_errors(path, "JSON"):
        return parse_struct(PredictionOptions, json.loads(path.read_bytes()), f"{path}: ")


def _validate_output_record(index: Index, files: Files) -> None:
    """Raise `InputError` if the record shows an interrupted write, another split, or a mixture of methods."""
    validate_not_pending(index.root / SYNTHETIC_MARK, read_record(index.root / RECORD).get(SYNTHETIC_MARK))
    paths = {pair: os.path.abspath(path) for pair, path in files.items() if path}
    if not paths:
        return
    # `flowkit.predict` mirrors a pair's id below its output directory.
    pair = next(iter(paths))
    root = os.path.normpath(paths[pair] + "/.." * len(get_file_stem(pair).split("/")))
    record = {os.path.normpath(f"{root}/{name}"): entry for name, entry in read_record(Path(root, RECORD)).items()}
    entries = {path: record[path] for path in paths.values() if path in record}

    commands = {entry.command for entry in entries.values()}
    other_commands = {command for command in commands if _is_other_split(command, index)}
    path_by_method = {}
    for path, entry in entries.items():
        validate_not_pending(path, entry)
        if entry.command in other_commands and entry.matches_file(Path(path)):
            benchmark = index.manifest.name
            raise InputError(
                f"{path} was written by {entry.command}, so it is not a prediction for {benchmark}/{index.split}. "
                f"Predict {benchmark} with {format_keyword('split', index.split)} into another directory."
            )
        # Within one command, `flowkit.predict` has already rejected a mixture.
        if len(commands) > 1 and entry.run and entry.matches_file(Path(path)):
            path_by_method[entry.run] = path
    if len(path_by_method) > 1:
        methods = "; ".join(f"{path} is from {method}" for method, path in path_by_method.items())
        raise InputError(f"These predictions mix methods: {methods}. Predict each method into its own directory.")


def _is_other_split(command: str, index: Index) -> bool:
    """Return whether ``command`` predicted another split or benchmark that has the same file names."""
    benchmark, _, split = command.removeprefix(_COMMAND_PREFIX).rpartition("/")
    if benchmark == index.manifest.name:
        return split in index.manifest.get_other_split_directories(index.split)
    return benchmark in index.manifest.lookalikes


@dataclass
class Source:
    """The locations of one method's predictions for the pairs of ``index``."""

    method: PredictionOptions
    index: Index
    files: dict[str, Files] = field(default_factory=dict)
    """By field name. A pair has a ``flow`` only if it has all of its files. An ambiguous pair has an empty path."""
    directories: dict[str, PredictionDirectory] = field(default_factory=dict)
    """The searched directories by field name. It is empty for arrays."""
    ambiguities: dict[str, str] = field(default_factory=dict)
    """The error message for each pair that several files match."""
    has_windows: bool = False
    model_record: ModelRecord | None = None
    header_program: str | None = None
    """The value of ``program`` under which the window vectors are read."""

    @property
    def format(self) -> PredictionFormat:
        """The properties that decide which options apply."""
        paths = (path for name, files in self.files.items() if name.startswith("flow") for path in files.values())
        has_png = bool(self.directories) and any(path[-4:].lower() == ".png" for path in paths)
        return PredictionFormat(has_png, "uncertainty" in self.files, self.has_windows, self.header_program)

    def has_pair(self, pair: str) -> bool:
        """Return whether ``pair`` has all of its files."""
        return pair in self.files["flow"]

    def find_missing_pairs(self, pairs: Iterable[str]) -> list[str]:
        """Return those of ``pairs`` that lack a file."""
        return [pair for pair in pairs if not self.has_pair(pair)]

    def create_reader(self, pairs: Sequence[str]) -> PredictionReader:
        """Return the reader of the predictions for ``pairs``."""
        columns = {name: [files.get(pair, "") for pair in pairs] for name, files in self.files.items()}
        return PredictionReader(columns, self.method, self.has_windows)

    def find_flow_file(self, pair: str, offset: int) -> str:
        """Return the flow file of ``pair`` under a frame offset, or an empty string unless there is exactly one."""
        if offset == self.method.frame_offset:
            return self.files["flow"].get(pair, "")
        if self.directories:
            with suppress(InputError):
                return self.directories["flow"].find_file(self.index.rows[pair], offset) or ""
        return ""

    def list_errors(self, pairs: Sequence[str], allow_missing: bool | None) -> list[str]:
        """Return the error messages for ambiguous and missing files.

        ``allow_missing`` is None if the calling function has no such option.
        """
        messages = [self.ambiguities[pair] for pair in pairs if pair in self.ambiguities]
        missing = self.find_missing_pairs(pairs)
        if not missing or (allow_missing and len(missing) < len(pairs)):
            return messages

        description = "A Dataset has no prediction"
        advice = "Select the same pairs from both Datasets, or pass `allow_missing=True`."
        row = self.index.rows.get(missing[0])  # a Dataset can be opened with fewer pairs
        for directory in self.directories.values():
            if row is not None and not directory.get_candidates(row, self.method.frame_offset):
                description = f"{directory.path} has no {directory.kind.noun}"
                advice = self._format_advice(directory, can_allow_missing=allow_missing is not None)
                break
        return [
            *messages,
            f"{description} for {len(missing):,} of {len(pairs):,} pairs: {format_list(missing, 20)}. {advice}",
        ]

    def _format_advice(self, directory: PredictionDirectory, can_allow_missing: bool) -> str:
        """Return the next step for a user whose ``directory`` lacks files."""
        for offset in {-1, 0, 1} - {self.method.frame_offset}:
            if all(directory.get_candidates(row, offset) for row in range(len(self.index))):
                return f"The frame numbers appear to be off by one: `frame_offset={offset}` matches every pair."
        if not self.files["flow"]:
            return _explain_no_match(directory, self.index.manifest.apart)
        if not can_allow_missing:
            return "Predict those too: every pair is required."
        for label in self.index.manifest.values:
            column = self.index.pairs.labels[label]
            values = {column[self.index.rows[pair]] for pair in self.files["flow"]}
            if len(values) == 1 and sum(value in values for value in column) == len(self.files["flow"]) < len(column):
                keyword = format_keyword("only", {label: values.pop()})
                return f"All of its files have one {label}. Add the others, or pass {keyword}."
        return "Add the files, select a subset with `only=`, or pass `allow_missing=True` to score the other pairs."

    def add_files(self, field_name: str, path: str, kind: FileKind = FLOW) -> None:
        """Search ``path`` for one field's files. A file that is a flow already is not used as another kind."""
        flows = [files.values() for name, files in self.files.items() if kind is not FLOW and name.startswith("flow")]
        directory = PredictionDirectory(path, self.index, kind, excluded_files=set().union(*flows))
        files = {}
        for pair, row in self.index.rows.items():
            try:
                if file := directory.find_file(row, self.method.frame_offset):
                    files[pair] = file
            except InputError as error:
                self.ambiguities[pair] = str(error)
                files[pair] = ""
        _validate_output_record(self.index, files)
        self.directories[field_name] = directory
        self.files[field_name] = files

    def detect_formats(self, files: Files) -> None:
        """Set the options that the flow files imply, so that the results record them. Read one file per extension."""
        examples = {file.rpartition(".")[2]: (pair, file) for pair, file in reversed(files.items()) if file}
        for pair, file in examples.values():
            if get_suffix(file) == ".png" and not self.method.encoding:
                self.method = replace(self.method, encoding="kitti")
            with suppress(InputError):  # a damaged file is reported when it is scored
                if contains_vectors(file) or self._contains_grid(pair, file):
                    self.has_windows = True
                    self._apply_header(file, files)

    def _contains_grid(self, pair: str, file: str) -> bool:
        """Return whether a file of arrays has window vectors. With ``fit``, it is read as dense flow."""
        if self.method.fit or not self.index.manifest.window_vectors or get_suffix(file) not in ARRAY_EXTENSIONS:
            return False
        return contains_grid(file, self.index.reader.read_size(self.index.rows[pair]))

    def _apply_header(self, file: str, files: Files) -> None:
        """Take ``vectors_at`` and the uncertainty from a file of window vectors, unless the user set them."""
        method = self.method
        vectors = load_vectors(file, method.program)
        program = vectors.program.name.lower()
        self.header_program = program if program in BY_OPTION else "other"
        if vectors.program is not UNKNOWN_PROGRAM and not method.vectors_at:
            method = replace(method, vectors_at=vectors.program.vectors_at)
        if vectors.uncertainty is not None and method.uncertainty in (None, method.path):
            method = replace(method, uncertainty=method.path, uncertainty_kind=method.uncertainty_kind or "std")
            self.files["uncertainty"] = files
        self.method = method


def _explain_no_match(directory: PredictionDirectory, subset_label: str) -> str:
    """Return the likely causes and the next step if no file in ``directory`` matches a pair."""
    for davis_file in Path(directory.path).rglob("*.vc7", case_sensitive=False):
        return format_davis_advice(davis_file)
    names = [os.path.relpath(file, directory.path) for file in sorted(directory.files)[:3]]
    if not names:
        return f"It contains no {format_list([*directory.kind.extensions])} file. Pass the directory that does."
    advice = (
        f"It contains {format_list(names)}, but a path must end with its pair's id, outside directories of by-products "
        "or of another dataset, split or pass. Running numbers cannot identify pairs: for such names, pass a CSV file "
        "with the columns id and file."
    )
    if subset_label:
        advice += f' If all files belong to one {subset_label}, pass `only={{"{subset_label}": "…"}}`.'
    return advice


def locate_predictions(index: Index, method: PredictionOptions) -> Source:
    """Return the files of ``method``, matched to the pairs of ``index``. Missing files are not an error here."""
    if method.ensemble:
        members = _list_members(method, index)
        maps = {"occlusion": method.occlusion, "backward": method.backward}  # not those of its first member
        source = Source(replace(members[0], ensemble=method.ensemble, **maps), index)
    else:
        members = [_apply_sidecar(method, index)]
        source = Source(members[0], index)
    for number, member in enumerate(members, start=1):
        flow_field = get_member_field("flow", number)
        source.add_files(flow_field, member.path)
        source.detect_formats(source.files[flow_field])
        uncertainty_field = get_member_field("uncertainty", number)
        if member.uncertainty and uncertainty_field not in source.files:
            source.add_files(uncertainty_field, member.uncertainty, UNCERTAINTY)
    for name, kind in (("occlusion", OCCLUSION), ("backward", BACKWARD)):
        if path := getattr(source.method, name):
            source.add_files(name, path, kind)

    complete_pairs = set(index.rows).intersection(*source.files.values())
    source.files["flow"] = {pair: file for pair, file in source.files["flow"].items() if pair in complete_pairs}
    if index.manifest.reference:
        source.files["reference"] = _locate_references(source)
    if not method.ensemble:
        source.model_record = read_model_record(method.path, index, source.files["flow"].values())
    return source


def locate_all_predictions(index: Index, method: PredictionOptions, allow_missing: bool | None = None) -> Source:
    """Match one method's files, and raise `InputError` for ambiguous files and disallowed missing ones."""
    source = locate_predictions(index, method)
    if messages := source.list_errors(index.pairs.ids, allow_missing):
        raise InputError.of(messages)
    resolve_prediction_options({"": method}, {"": source.format})
    return source


def _locate_references(source: Source) -> Files:
    """Return the reference file of each pair, such as the method's prediction on the clean frames."""
    index = source.index
    manifest = index.manifest
    ((label, value),) = manifest.reference.items()
    ids = [manifest.id.format_map(index.get_labels(row) | manifest.reference) for row in range(len(index))]
    pairs = Pairs(ids, index.pairs.labels | {label: [value] * len(ids)})
    unique_rows = {pair: row for row, pair in enumerate(ids)}.values()
    references = Source(source.method, Index(manifest, index.root, index.split, pairs.take(list(unique_rows))))
    references.add_files("flow", source.method.path)
    files = references.files["flow"]

    reference_ids = {pair: ids[index.rows[pair]] for pair in source.files["flow"]}
    if messages := references.list_errors(list(dict.fromkeys(reference_ids.values())), allow_missing=None):
        raise InputError(
            f"Each prediction is compared with the same method's prediction on the {value} frames, which is expected "
            f"in {value}/. {InputError.of(messages)}"
        )
    return {pair: files[reference] for pair, reference in reference_ids.items()}


def _apply_sidecar(method: PredictionOptions, index: Index) -> PredictionOptions:
    """Return ``method`` with the options that `flowkit.predict` stored as its defaults."""
    sidecar = read_sidecar(method.path, index)
    if sidecar.uncertainty_kind and not method.uncertainty:
        method = replace(method, uncertainty=method.path)
    if method.uncertainty:
        stored_kind = read_sidecar(method.uncertainty, index).uncertainty_kind
        method = replace(method, uncertainty_kind=resolve_kind(method.uncertainty_kind, stored_kind))
    if sidecar.occlusion and not method.occlusion and has_occlusion_masks(index):
        method = replace(method, occlusion=method.path)
    if sidecar.backward and not method.backward:
        method = replace(method, backward=method.path)
    return replace(method, ran_at=method.ran_at or sidecar.ran_at)


def has_occlusion_masks(index: Index) -> bool:
    """Return whether the pairs of ``index`` have the ground truth that a predicted occlusion map is scored against."""
    return not index.pairs.files.keys().isdisjoint(("occluded", "flow_noc", "unmatched"))


def _list_members(method: PredictionOptions, index: Index) -> list[PredictionOptions]:
    """Return the options of an ensemble's members. A member's uncertainty is used if it states an error size."""
    if index.manifest.reference:
        raise InputError(f"{index.manifest.name} cannot score an ensemble. Save its mean flow, and score that.")
    if method.uncertainty not in (None, method.path):
        raise InputError(
            "An ensemble's uncertainty is the variance of its members, so `uncertainty=` cannot apply. Remove it. To "
            "add the members' uncertainties, save each next to its flow and pass `uncertainty_kind=`."
        )
    members = []
    for path in (method.path, *method.ensemble):
        member = replace(method, path=path, ensemble=(), uncertainty=path if method.uncertainty_kind else None)
        member = _apply_sidecar(member, index)
        if member.uncertainty_kind not in SIZED_KINDS:
            member = replace(member, uncertainty=None, uncertainty_kind=None)
        members.append(member)
    if len({member.scored_kind for member in members}) > 1:
        kinds = format_list([f"{member.path} has {member.scored_kind or 'none'}" for member in members])
        raise InputError(
            f"An ensemble's members need one kind of uncertainty, but {kinds}. Save the same kind for all."
        )
    return members


def iter_input_files(
    benchmark: AnyPath, root: AnyPath, methods: Iterable[PredictionOptions], split: str | None
) -> Iterator[AnyPath]:
    """Yield every file that scoring ``methods`` could read. Errors are ignored, since scoring reports them."""
    yield benchmark
    yield root
    with suppress(InputError):
        index = open_index(benchmark, root, split)
        yield from index.iter_paths()
        for method in methods:
            for path in filter(
                None, (method.path, method.uncertainty, method.occlusion, method.backward, *method.ensemble)
            ):
                yield path
                for pattern in ("*flowkit.json", "*.model.json"):  # the sidecars and the models' records
                    yield from sorted(expand_path(path).glob(pattern))
            with suppress(InputError):
                yield from locate_predictions(index, method).create_reader(index.pairs.ids).iter_paths()


def name_methods(paths: Sequence[AnyPath]) -> dict[str, AnyPath]:
    """Return ``paths`` by method name. The names are the shortest suffixes that distinguish all paths."""
    components = [Path(os.path.abspath(path)).parts for path in paths]
    for depth in range(1, max(map(len, components), default=1) + 1):
        methods = {"/".join(parts[-depth:]): path for parts, path in zip(components, paths, strict=True)}
        if len(methods) == len(paths):
            return methods
    ((repeated, _),) = Counter(paths).most_common(1)
    raise InputError(f'{repeated} is passed twice. Remove one, or name each: `predictions={{"NAME": "DIR"}}`.')
