"""Pairs as parallel columns of ids, labels and files, and the base class that reads them."""

import os
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NoReturn, Self

import numpy as np
from xxhash import xxh3_64

from flowkit.errors import InputError

Labels = dict[str, list[Any]]
"""Each label's values, one per pair. They are all strings or all numbers."""


@dataclass
class Pairs:
    """Parallel columns with one entry per pair. A missing file still has its expected path."""

    ids: list[str] = field(default_factory=list)
    labels: Labels = field(default_factory=dict)
    files: dict[str, list[Any]] = field(default_factory=dict)
    """By field name, a path or an `ArraySource` for each pair."""

    def take(self, rows: list[int]) -> Pairs:
        """Return the pairs at the indices ``rows``."""
        ids = [self.ids[row] for row in rows]
        return Pairs(ids, take_rows(self.labels, rows), take_rows(self.files, rows))


def take_rows[Value](columns: dict[str, list[Value]], rows: Sequence[int]) -> dict[str, list[Value]]:
    """Return the entries ``rows`` of each column."""
    return {name: [column[row] for row in rows] for name, column in columns.items()}


def find_first_duplicate(ids: list[str]) -> tuple[int, int] | None:
    """Return the two rows of the first repeated id; None if all ids are unique."""
    first_rows: dict[str, int] = {}
    for row, name in enumerate(ids):
        if name in first_rows:
            return first_rows[name], row
        first_rows[name] = row
    return None


def is_hidden(name: str) -> bool:
    """Return whether ``name`` is a hidden file, or one that an operating system created."""
    return name[0] == "." or name == "__MACOSX"


def raise_listing_error(error: OSError) -> NoReturn:
    """Raise the `InputError` for a directory that cannot be listed."""
    raise InputError(f"{error.filename} cannot be listed ({error.strerror}). Check its permissions.") from None


def list_directory(directory: str | Path) -> list[str]:
    """Return the names in ``directory`` without hidden files; an empty list if it is not a directory."""
    if not os.path.isdir(directory):
        return []
    try:
        return [name for name in os.listdir(directory) if not is_hidden(name)]
    except OSError as error:
        raise_listing_error(error)


NUMERIC_LABELS = ("density", "speed")
"""The labels whose values are physical quantities, which are parsed as floats."""


def to_label_array(name: str, values: Sequence[object]) -> np.ndarray:
    """Return a label's values as floats if the label is a quantity and all are numbers, and otherwise unchanged."""
    array = np.array(values)
    if name not in NUMERIC_LABELS:
        return array
    try:
        numbers = array.astype(float)
    except ValueError:
        return array
    return numbers if np.isfinite(numbers).all() else array


def normalize_label(text: str) -> str:
    """Return ``text`` with normalized whitespace and Unicode composition.

    >>> normalize_label("boundary\\N{NO-BREAK SPACE} layer")
    'boundary layer'
    """
    return " ".join(unicodedata.normalize("NFC", text).split())


def get_coordinate_names(labels: Iterable[str], reserved_names: Collection[str]) -> dict[str, str]:
    """Return each label's name in a Dataset, which is prefixed if it is one of ``reserved_names``."""
    return {label: f"label_{label}" if label in reserved_names else label for label in labels}


def format_label(value: object) -> str:
    """Format a label's value for a subset's name.

    >>> format_label(4.0), format_label(0.0025)
    ('4', '0.0025')
    """
    return f"{value:.12g}" if isinstance(value, float) else str(value)


HashOrder = Literal["C", "K"]
"""The element order that arrays are hashed in. Results of flowkit 0.2.0 used "K", the order in memory."""


@dataclass(frozen=True, eq=False)
class ArraySource:
    """An array in memory that replaces a path in a column. ``name`` identifies it in messages."""

    name: str
    content: Any
    """The array, or a function that computes it."""

    @property
    def values(self) -> Any:
        """The array."""
        return self.content() if callable(self.content) else self.content

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Reader:
    """For each field name, one path or `ArraySource` per pair. An empty path means that the pair has no such file."""

    columns: dict[str, list[Any]]

    @property
    def in_memory(self) -> bool:
        """Whether any column holds arrays instead of paths."""
        return any(isinstance(next(filter(None, column), ""), ArraySource) for column in self.columns.values())

    def get_sources(self, row: int) -> dict[str, Any]:
        """Return the paths or arrays of the pair at the index ``row``, by field name."""
        return {name: column[row] for name, column in self.columns.items() if column[row]}

    def iter_paths(self) -> Iterator[str]:
        """Yield the paths of all pairs."""
        for column in self.columns.values():
            yield from (source for source in column if source and isinstance(source, str))

    def take(self, rows: Sequence[int]) -> Self:
        """Return a reader of the pairs at the indices ``rows``."""
        return replace(self, columns=take_rows(self.columns, rows))

    def select_fields(self, field_names: Iterable[str]) -> Self:
        """Return a reader of those of ``field_names`` that this one has, in that order."""
        return replace(self, columns={name: self.columns[name] for name in field_names if name in self.columns})

    def to_absolute(self) -> Self:
        """Return a reader with absolute paths, for workers that have another working directory."""
        if self.in_memory:
            return self
        directory = os.getcwd()
        columns = {}
        for name, column in self.columns.items():
            columns[name] = [path and os.path.join(directory, path) for path in column]
        return replace(self, columns=columns)


def hash_arrays(contents: Iterable[np.ndarray | bytes], order: HashOrder = "C") -> float:
    """Return 52 bits of the XXH3 hash of ``contents`` as a float, so that NaN can mark a missing hash.

    With ``order="C"``, the hash does not depend on an array's memory layout.
    """
    digest = xxh3_64()
    for content in contents:
        if isinstance(content, bytes):
            digest.update(content)
        elif order == "C" and content.shape[2:] == (2,) and not content.flags.c_contiguous:
            digest.update(np.dstack(np.unstack(content, axis=-1)).ravel().data)  # several times as fast as ravel alone
        else:
            digest.update(content.ravel(order).data)
    return float(digest.intdigest() >> 12)
