"""Text files: tables as spreadsheets save them, lists of paths, and YAML."""

import codecs
import csv
import io
import itertools
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flowkit.errors import InputError, format_list, handle_read_errors
from flowkit.io.files import AnyPath
from flowkit.io.limits import MAX_TEXT_BYTES, MAX_YAML_VALUES

_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 20


class _Header(NamedTuple):
    """A table's column names, with their line number and delimiter."""

    line: int
    delimiter: str
    names: list[str]


def read_text(path: AnyPath) -> str:
    """Read text in UTF-8, UTF-16 or Windows-1252, with universal newlines."""
    with handle_read_errors(path, "text in UTF-8, UTF-16 or Windows-1252"):
        if os.stat(path).st_size > MAX_TEXT_BYTES:
            raise InputError(
                f"{path} exceeds the limit of {MAX_TEXT_BYTES >> 20} MB for text. Split it into smaller files."
            )
        content = Path(path).read_bytes()
        try:
            has_utf16_mark = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            text = content.decode("utf-16" if has_utf16_mark else "utf-8-sig")
        except UnicodeDecodeError:
            text = content.decode("cp1252")
        if "\0" in text:
            raise ValueError("it is binary, or in another encoding")
    return io.StringIO(text, newline=None).read()


def read_yaml(path: AnyPath) -> Any:
    """Read a YAML file's plain data. A duplicate key is an error."""
    from ruamel.yaml import YAML, YAMLError

    text = read_text(path)
    parser = YAML(typ="safe", pure=True)
    try:
        may_have_aliases = "*" in text
        if may_have_aliases and _count_expanded_values(parser.compose(text), {}) > MAX_YAML_VALUES:
            raise ValueError(f"its aliases expand to more than the limit of {MAX_YAML_VALUES:,} values")
        return parser.load(text)
    except (YAMLError, RecursionError, TypeError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", error)
        raise InputError(f"{location}: {problem}. Correct the YAML there.") from None


def _count_expanded_values(node: object, counts: dict[int, float]) -> float:
    """Count the values of a YAML node with its aliases expanded; infinity if it contains itself.

    ``counts`` caches the visited nodes by id.
    """
    from ruamel.yaml import MappingNode, SequenceNode

    if id(node) not in counts:
        counts[id(node)] = math.inf
        children = []
        if isinstance(node, SequenceNode):
            children = node.value
        elif isinstance(node, MappingNode):
            children = list(itertools.chain.from_iterable(node.value))
        counts[id(node)] = 1 + sum(_count_expanded_values(child, counts) for child in children)
    return counts[id(node)]


def read_table(path: AnyPath, required: Sequence[str]) -> tuple[dict[str, list[str]], list[int]]:
    """Read a table with the `required` columns. Return its cells by lower-case column name, and its line numbers."""
    text = read_text(path)
    with handle_read_errors(path, "a table"):
        header = _find_header(path, text, required)
    width = len(header.names)
    min_cell_count = 1 + max(map(header.names.index, required))

    rows = {}
    body = itertools.islice(io.StringIO(text), header.line, None)
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    line = header.line + 1
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            if any(cells):
                if len(cells) < min_cell_count or any(cells[width:]):
                    raise InputError(
                        f"{path}, line {line} has {len(cells)} cells, but the header has {width}. Write one cell per "
                        f"column, and quote any cell that contains '{header.delimiter}'."
                    )
                rows[line] = cells + [""] * (width - len(cells))
            line = header.line + reader.line_num + 1  # a quoted cell can span several lines
    except csv.Error as error:
        raise InputError(f"{path}, line {line} is not a row of a table ({error}). Check its quotes.") from None
    columns = {name: [cells[index] for cells in rows.values()] for index, name in enumerate(header.names) if name}
    return columns, list(rows)


def _find_header(path: AnyPath, text: str, required: Sequence[str]) -> _Header:
    """Return the line and delimiter that yield the most `required` names. Title lines may precede it."""
    first_lines = text.split("\n", _MAX_HEADER_LINE)[:_MAX_HEADER_LINE]
    candidates = []
    for number, line in enumerate(first_lines, start=1):
        for delimiter in _DELIMITERS:
            candidates.append(_Header(number, delimiter, _parse_column_names(line, delimiter)))
    header = max(candidates, key=lambda candidate: len(set(required) & set(candidate.names)))

    missing = [name for name in required if name not in header.names]
    if missing:
        raise InputError(
            f"{path}, line {header.line} lacks the column {format_list(missing)}. "
            f"The header must name {format_list(required)}."
        )
    repeated = {name for name in header.names if name and header.names.count(name) > 1}
    if repeated:
        raise InputError(
            f"{path}, line {header.line} names the column {format_list(sorted(repeated))} twice. Remove one."
        )
    return header


def _parse_column_names(line: str, delimiter: str) -> list[str]:
    """Return a line's cells in lower case, with underscores for spaces and punctuation."""
    cells = next(csv.reader([line], delimiter=delimiter), [])
    return [re.sub(r"[^\w+-]+", "_", cell.lower()).strip("_") for cell in cells]


def read_list(path: AnyPath) -> list[tuple[int, list[str]]]:
    """Return each line's number and paths. The separator is a tab if the line has one, and otherwise a space."""
    text = read_text(path).replace("\\", "/")
    rows = []
    for number, line in enumerate(text.split("\n"), start=1):
        separator = "\t" if "\t" in line.strip() else None
        paths = [part.strip() for part in line.split(separator) if part.strip()]
        if paths and not paths[0].startswith("#"):
            rows.append((number, paths))
    return rows
