"""A batch of pairs: the unit of work for a thread or a cluster's worker."""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from flowkit.checks.diagnostics.inputs import Findings
from flowkit.datasets.ground_truth import PairReader
from flowkit.datasets.pairs import Reader
from flowkit.datasets.predictions import PredictionReader
from flowkit.errors import InputError, UndecidedError
from flowkit.evaluation.pair import Neighbours, PairCursor, evaluate_pair
from flowkit.evaluation.plan import Plan
from flowkit.io.files import get_file_signature

DATASET = -1
"""The method index of a failure that is the dataset's."""

_RETAINED_BLOCK_BYTES = 30 * 2**20
_MAX_BATCH_SIZE = 64
_MIN_SEQUENCE_BATCH_SIZE = 12
"""A batch also reads the ground truths just beyond its ends, so batches of sequences should be at least this long."""
_BATCHES_PER_WORKER = 16
_MAX_EXTRA_PAIRS = 10
"""How far a batch may grow to keep together the pairs that share a file."""


class PairFailure(NamedTuple):
    """Why one method could not be scored on one pair. An ``option`` is one that the user has yet to choose."""

    method_index: int
    row: int
    message: str
    option: str = ""
    choices: tuple[str, ...] = ()


class BatchResult(NamedTuple):
    """The outcome of a batch. ``records`` is pair × method."""

    rows: list[int]
    records: np.ndarray
    failures: list[PairFailure]
    findings: Findings


@dataclass(frozen=True)
class Batch:
    """Pairs to score, and each method's predictions for them."""

    plan: Plan
    rows: list[int]
    """Each pair's index in the run."""
    pairs: PairReader
    predictions: list[PredictionReader]
    neighbours: Neighbours

    @property
    def is_file_backed(self) -> bool:
        """Whether files alone determine the result, with no arrays in memory and no custom metric."""
        return not self.plan.has_functions and not any(reader.in_memory for reader in (self.pairs, *self.predictions))

    def get_file_signature(self, index: int) -> int:
        """Return a 52-bit number that changes when any file of the pair ``index`` does."""
        readers = (self.pairs, *self.predictions)
        return get_file_signature(column[index] for reader in readers for column in reader.columns.values()) >> 11

    def split(self, rows: list[int], worker_count: int) -> Iterator[Batch]:
        """Yield batches of ``rows``, in which pairs that share a file are adjacent."""
        paths = next(iter(self.pairs.columns.values()))
        first_rows: dict[str, int] = {}
        for row, path in enumerate(paths):
            first_rows.setdefault(path, row)
        min_size = 1
        if self.neighbours.in_sequences:
            min_size = min(_MIN_SEQUENCE_BATCH_SIZE, math.ceil(len(rows) / worker_count))
        size = min(max(len(rows) // (_BATCHES_PER_WORKER * worker_count), min_size), _MAX_BATCH_SIZE)

        batch_rows: list[int] = []
        for row in sorted(rows, key=lambda row: first_rows[paths[row]]):
            if len(batch_rows) >= size:
                shares_file = not set(self.pairs.get_sources(row).values()).isdisjoint(
                    self.pairs.get_sources(batch_rows[-1]).values()
                )
                if not shares_file or len(batch_rows) >= size + _MAX_EXTRA_PAIRS:
                    yield self.take(batch_rows)
                    batch_rows = []
            batch_rows.append(row)
        if batch_rows:
            yield self.take(batch_rows)

    def take(self, rows: list[int]) -> Batch:
        """Return the batch of the pairs ``rows``."""
        return replace(self.map_readers(partial(Reader.take, rows=rows)), rows=rows)

    def map_readers(self, function: Callable) -> Batch:
        """Return this batch with ``function`` applied to each of its readers."""
        neighbour_readers = {side: function(reader) for side, reader in self.neighbours.readers.items()}
        neighbours = replace(self.neighbours, readers=neighbour_readers)
        return Batch(self.plan, self.rows, function(self.pairs), list(map(function, self.predictions)), neighbours)


def score_batch(batch: Batch, stop: threading.Event | None = None) -> BatchResult:
    """Score each pair of ``batch`` until ``stop`` is set, and collect the failures."""
    result = BatchResult(batch.rows, batch.plan.create_records(len(batch.rows), len(batch.predictions)), [], {})
    cursor = PairCursor(batch.plan, batch.pairs, batch.neighbours)
    if batch.is_file_backed:
        # After freeing one block of this size, glibc keeps smaller blocks for reuse. Otherwise it returns each pair's
        # arrays to the system and faults them in again, which takes a tenth of a run on Sintel.
        np.empty(_RETAINED_BLOCK_BYTES, np.uint8)
        result.records["file_signature"] = [[batch.get_file_signature(index)] for index in range(len(batch.rows))]
    for index, row in enumerate(batch.rows):
        if stop is not None and stop.is_set():
            break
        try:
            errors, findings = evaluate_pair(batch.plan, cursor, batch.predictions, index, result.records[index])
        except InputError as error:
            result.failures.append(PairFailure(DATASET, row, str(error)))
            continue
        for method_index, finding in findings.items():
            result.findings[method_index, row] = finding
        for method_index, method_error in errors.items():
            failure = PairFailure(method_index, row, str(method_error))
            if isinstance(method_error, UndecidedError):
                failure = failure._replace(option=method_error.option, choices=tuple(method_error.choices))
            result.failures.append(failure)
    return result
