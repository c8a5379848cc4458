"""Write output files without overwriting the user's data.

A command replaces only files that the same command wrote, and that are unmodified. Any other conflict is rejected
before the work starts, unless `force` is set. An input is never replaced. A hidden record in the output directory
stores each file's command and hash.

Files are staged, and then renamed into the output directory. The record marks them as pending during the renames, so
that a killed process leaves evidence of the mixture, and a rerun recognises both the old and the new files.
"""

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from flowkit.errors import InputError, format_bullets, format_list
from flowkit.io.files import (
    LOCK,
    AnyPath,
    defer_signals,
    expand_path,
    get_file_identity,
    handle_write_errors,
    hash_file,
    hold_lock,
    replace_atomically,
    write_bytes,
)

RECORD = ".flowkit-record.json"
_STAGING_PREFIX = ".flowkit-draft-"
_STAGING_TAG = ".flowkit-staging"
"""The file that proves that flowkit created a staging directory. It holds the name of the lock that guards it."""
_RESUMABLE_PREFIX = ".flowkit-partial-"
JOURNAL = ".flowkit-journal"
"""The file in a resumable staging directory that lists the finished work."""
_MAX_LISTED_COUNT = 10


class FileRecord(msgspec.Struct, omit_defaults=True):
    """The record's entry for one file."""

    command: str
    sha256: str
    run: str = ""
    """The identifier of the run that wrote the file, if the command distinguishes runs."""
    source_hashes: tuple[str, ...] = ()
    """Hashes that identify the input that the file was computed from."""
    is_pending: bool = False
    """Whether a run began to replace or remove the file, and has not finished all of its renames."""
    previous_hashes: tuple[str, ...] = ()
    """While it is pending, the SHA-256 of each earlier version that may still be on disk."""

    def matches_file(self, path: Path) -> bool:
        """Return whether the file at `path` is unmodified."""
        return path.is_file() and not path.is_symlink() and hash_file(path) in (self.sha256, *self.previous_hashes)


def read_record(path: Path) -> dict[str, FileRecord]:
    """Read a record's entries by file name. A missing or corrupt record is empty, so all files are the user's."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, FileRecord])
    except OSError, msgspec.DecodeError:
        return {}


def validate_not_pending(path: AnyPath, entry: FileRecord | None) -> None:
    """Raise an `InputError` if the run that wrote ``path`` stopped during its renames."""
    if entry and entry.is_pending:
        raise InputError(
            f"{path} belongs to an incomplete output: {entry.command} was interrupted while it replaced files, "
            "so old and new files may be mixed. Run that command again to complete it."
        )


def list_existing_files(directory: AnyPath, patterns: Iterable[str]) -> list[str]:
    """Return the relative paths in `directory` that match any of the glob `patterns`."""
    root = expand_path(directory)
    return [path.relative_to(root).as_posix() for pattern in patterns for path in sorted(root.glob(pattern))]


class Output:
    """A command's output files in one directory. The constructor checks for conflicts, so call it before the work.

    Parameters
    ----------
    directory
        The output directory.
    command
        The name of the command, for the record and for error messages.
    names
        The files that the command expects to write. Any others are checked when they are published.
    force
        Whether to replace files that are modified, or that this command did not write.
    inputs
        The files that the command reads. They are iterated only if a file would be replaced.
    supersedes
        Selects the command's earlier files that are removed unless they are written again. By default, none.
    run
        Recorded with each file, for `supersedes` to read in a later run.
    record
        The path of the record, if it is not in `directory`.
    """

    def __init__(
        self,
        directory: AnyPath,
        command: str,
        names: Iterable[str],
        *,
        force: bool = False,
        inputs: Iterable[AnyPath] = (),
        supersedes: Callable[[str, FileRecord], bool] = lambda name, entry: False,
        run: str = "",
        record: Path | None = None,
    ) -> None:
        self.directory = expand_path(directory)
        self._command = command
        self._force = force
        self._inputs = inputs
        self._supersedes = supersedes
        self._run = run
        self._record_path = record or self.directory / RECORD
        self._lock_path = self._record_path.with_name(self._record_path.name.removesuffix(RECORD) + LOCK)
        self.staged_files: dict[str, FileRecord] = {}
        """The files to publish, if the caller lists them. By default, all files in the staging directory are."""
        self.keeps_staging = False
        """Whether the staging directory holds finished work besides ``staged_files``."""

        entries = read_record(self._record_path)
        with handle_write_errors(self.directory):
            self._validate_replaceable([*names, *self._list_superseded(entries)], entries)

    def get_existing_files(self) -> dict[str, FileRecord]:
        """Return the record's entries for the files that this command wrote before, and that still exist."""
        entries = read_record(self._record_path).items()
        return {
            name: entry
            for name, entry in entries
            if entry.command == self._command and (self.directory / name).exists()
        }

    def write(self, contents: dict[str, bytes | memoryview]) -> None:
        """Write files by name, atomically as a group."""
        with self.stage_files() as staging_directory:
            for name, content in contents.items():
                path = staging_directory / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

    @contextmanager
    def stage_files(self, resume_key: str = "") -> Iterator[Path]:
        """Yield a staging directory, whose files are published if the block succeeds. A lock serialises runs.

        With a ``resume_key``, a directory that has a `JOURNAL` outlives a failure, and the same command, run and key
        get it again. It is removed when any run of the command succeeds, unless `keeps_staging` is set.
        """
        prefix = _STAGING_PREFIX
        suffix = uuid.uuid4().hex[:8]
        if resume_key:
            prefix = _RESUMABLE_PREFIX + xxh3_64_hexdigest(ascii(self._command).encode())
            suffix = xxh3_64_hexdigest(ascii((self._run, resume_key)).encode())
        staging_directory = self.directory / (prefix + suffix)
        with handle_write_errors(self.directory), hold_lock(self._lock_path):
            self._remove_staging(_STAGING_PREFIX)
            staging_directory.mkdir(parents=True, exist_ok=bool(resume_key))
            try:
                (staging_directory / _STAGING_TAG).write_bytes(os.fsencode(self._lock_path.name))
                yield staging_directory
                self._publish(staging_directory)
                if self.keeps_staging:
                    return
                (staging_directory / JOURNAL).unlink(missing_ok=True)
            finally:
                if not (staging_directory / JOURNAL).exists():
                    shutil.rmtree(staging_directory, ignore_errors=True)
            self._remove_staging(prefix)

    def _remove_staging(self, prefix: str) -> None:
        """Remove the staging directories with ``prefix``, unless they hold an input. The lock must be held."""
        for tag in self.directory.glob(f"{prefix}*/{_STAGING_TAG}"):
            with suppress(OSError):
                is_abandoned = tag.read_bytes() == os.fsencode(self._lock_path.name)
                if is_abandoned and not any(map(self._is_input, tag.parent.rglob("*"))):
                    shutil.rmtree(tag.parent)

    def _list_staged_files(self, staging_directory: Path) -> dict[str, FileRecord]:
        """Return a record entry for each file in ``staging_directory``, by its relative path."""
        entries = {}
        for file in staging_directory.rglob("*"):
            if file.is_file() and file.name not in (RECORD, LOCK, _STAGING_TAG):
                name = file.relative_to(staging_directory).as_posix()
                entries[name] = FileRecord(self._command, hash_file(file), self._run)
        return entries

    def _publish(self, staging_directory: Path) -> None:
        """Move the staged files into the directory, remove those that they supersede, and update the record."""
        record = read_record(self._record_path)
        superseded = {name: record[name] for name in self._list_superseded(record)}
        new_entries = {}
        pending_entries = {}
        for name, entry in (self.staged_files or self._list_staged_files(staging_directory)).items():
            superseded.pop(name, None)
            previous_hashes: tuple[str, ...] = ()
            if name in record and record[name].command == self._command:
                previous_hashes = (record[name].sha256, *record[name].previous_hashes)
            elif not self._force and entry.matches_file(self.directory / name):
                continue  # an identical file of another owner is no conflict, and keeps its owner
            new_entries[name] = entry
            pending_entries[name] = replace(entry, is_pending=True, previous_hashes=previous_hashes)
        self._validate_replaceable(new_entries, record)  # again, since the directory may have changed during the work

        final_record = record | new_entries
        for name in superseded:
            pending_entries[name] = replace(final_record.pop(name), is_pending=True)
        # Directories and both records need disk space, so they are written before the first rename.
        for name in new_entries:
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        with defer_signals(), replace_atomically(self._record_path) as final_record_path:
            final_record_path.write_bytes(msgspec.json.encode(final_record, order="sorted"))
            write_bytes(self._record_path, msgspec.json.encode(record | pending_entries, order="sorted"))
            for name in sorted(new_entries, key=lambda name: name.endswith(".html")):
                (staging_directory / name).replace(self.directory / name)
            for name, entry in superseded.items():
                path = self.directory / name
                is_inside = path.parent.resolve().is_relative_to(self.directory.resolve())
                if is_inside and entry.matches_file(path) and not self._is_input(path):
                    path.unlink()

    def _list_superseded(self, record: dict[str, FileRecord]) -> list[str]:
        return [
            name for name, entry in record.items() if entry.command == self._command and self._supersedes(name, entry)
        ]

    def _validate_replaceable(self, names: Iterable[str], record: dict[str, FileRecord]) -> None:
        """Raise an `InputError` if writing `names` would replace an input, a directory or another owner's file."""
        existing = {name: self.directory / name for name in names if os.path.lexists(self.directory / name)}
        inputs = list(filter(self._is_input, existing.values()))
        if inputs:
            raise InputError(
                f"The output would replace an input: {format_list(inputs, _MAX_LISTED_COUNT)}. "
                "An input is never replaced, even with `force=True`. Choose another output path."
            )
        directories = list(filter(Path.is_dir, existing.values()))
        if directories:
            raise InputError(
                f"A directory has the name of an output file: {format_list(directories, _MAX_LISTED_COUNT)}. "
                "Choose another name."
            )
        if self._force:
            return
        conflicts = []
        for name, path in existing.items():
            entry = record.get(name)
            if entry is None:
                conflicts.append(f"{path} is not recorded as written by flowkit")
            elif entry.command != self._command:
                conflicts.append(f"{path} was written by {entry.command}")
            elif not entry.matches_file(path):
                conflicts.append(f"{path} has been changed since flowkit wrote it")
        if conflicts:
            heading = "The output would replace files that this command does not own:"
            raise InputError(
                f"{format_bullets(heading, conflicts, _MAX_LISTED_COUNT)}\n"
                "Move them, choose another output path, or pass `force=True`."
            )

    def _is_input(self, path: Path) -> bool:
        return get_file_identity(path) in self._input_identities

    @cached_property
    def _input_identities(self) -> set[tuple[int, int] | None]:
        return {get_file_identity(os.path.expanduser(path)) for path in self._inputs} - {None}


class OutputFile(Output):
    """A command's single output file at `path`. The other parameters are those of `Output`."""

    def __init__(self, path: AnyPath, command: str, *, force: bool = False, inputs: Iterable[AnyPath] = ()) -> None:
        target = expand_path(path)
        self._name = target.name
        super().__init__(target.parent, command, [target.name], force=force, inputs=inputs)

    def save(self, content: bytes | memoryview) -> None:
        """Write the file atomically."""
        self.write({self._name: content})
