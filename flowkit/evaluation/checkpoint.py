"""Finished pairs of a long run, kept on disk so that the same command continues where it stopped."""

import io
import json
import math
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from xxhash import xxh3_128

from flowkit.checks.diagnostics.inputs import Finding, Findings
from flowkit.errors import InputError, handle_read_errors
from flowkit.evaluation.batches import Batch, BatchResult
from flowkit.evaluation.metadata import get_versions
from flowkit.io.files import get_cache_directory, get_file_signature, write_bytes

SAVE_INTERVAL_SECONDS = 1.0
RETENTION_SECONDS = 14 * 24 * 3600
_SUFFIX = ".flowkit.npz"


class Checkpoints:
    """A run's checkpoints. Their directory's name covers its options, paths and code; a record, its files' signature.

    A run with arrays in memory or a custom metric has no signature, and so no checkpoints.
    """

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._directory = get_cache_directory("checkpoints") / _hash_run(batch)
        self._unsaved: list[BatchResult] = []
        self._next_save_time = time.monotonic() + SAVE_INTERVAL_SECONDS if batch.is_file_backed else math.inf

    def restore(self, records: np.ndarray, findings: Findings) -> set[int]:
        """Fill ``records`` and ``findings`` for the pairs whose files are unchanged, and return their rows."""
        rows: set[int] = set()
        for path in self._directory.glob(f"*{_SUFFIX}"):
            with suppress(InputError), handle_read_errors(path, "a checkpoint"), np.load(path) as saved:
                saved_findings = json.loads(saved["findings"].item())
                current_rows = set()
                for row, record in zip(saved["rows"].tolist(), saved["records"], strict=True):
                    if record["file_signature"][0] == self._batch.get_file_signature(row):
                        records[row] = record
                        current_rows.add(row)
                for method_index, row, fields in saved_findings:
                    if row in current_rows:
                        findings[method_index, row] = Finding(*fields)
                rows |= current_rows
        if rows:
            print(f"Continuing from a checkpoint: {len(rows):,} of {len(records):,} pairs are done.", file=sys.stderr)
        return rows

    def add(self, result: BatchResult) -> None:
        """Queue a finished batch, and write the queue if the interval has passed."""
        if result.failures or self._next_save_time == math.inf:
            return
        self._unsaved.append(result)
        if time.monotonic() < self._next_save_time:
            return

        rows = np.concatenate([unsaved.rows for unsaved in self._unsaved])
        records = np.concatenate([unsaved.records for unsaved in self._unsaved])
        findings = [(*key, finding) for unsaved in self._unsaved for key, finding in unsaved.findings.items()]
        self._unsaved = []
        self._next_save_time = time.monotonic() + SAVE_INTERVAL_SECONDS
        buffer = io.BytesIO()
        np.savez(buffer, rows=rows, records=records, findings=json.dumps(findings, default=float))
        content = buffer.getvalue()
        try:
            write_bytes(_get_checkpoint_path(self._directory, content), content)
        except InputError as error:
            self._next_save_time = math.inf
            print(f"Continuing without checkpoints (FLOWKIT_CACHE moves them). {error}", file=sys.stderr)

    def discard(self) -> None:
        """Remove this run's checkpoints, and those that are older than `RETENTION_SECONDS`."""
        _remove_checkpoints(self._directory)
        with suppress(OSError):
            for directory in self._directory.parent.iterdir():
                if time.time() - directory.lstat().st_mtime > RETENTION_SECONDS:
                    _remove_checkpoints(directory)


def _get_checkpoint_path(directory: Path, content: bytes) -> Path:
    """Name a checkpoint by the hash of its directory's name and its content, which proves that flowkit wrote it."""
    digest = xxh3_128(os.fsencode(directory.name) + content).hexdigest()
    return directory / f"{digest}{_SUFFIX}"


def _remove_checkpoints(directory: Path) -> None:
    """Remove the checkpoints in ``directory``, and the directory itself if they were all that it held."""
    with suppress(OSError):
        candidates = directory.glob(f"*{_SUFFIX}")
        checkpoints = [path for path in candidates if path == _get_checkpoint_path(directory, path.read_bytes())]
        for path in checkpoints:
            path.unlink()
        if checkpoints:
            directory.rmdir()


def _hash_run(batch: Batch) -> str:
    code_signature = get_file_signature(sorted(map(str, Path(__file__).parents[1].glob("**/*.py"))))
    digest = xxh3_128(ascii((batch.plan, os.getcwd(), get_versions(), code_signature)).encode())
    for reader in (batch.pairs, *batch.predictions):
        digest.update(ascii(reader).encode())
    return digest.hexdigest()
