"""The conventions of PIV programs, and the parser of their text exports. Patterns are matched in lower case.

The parser reads a table's structure first. A program's conventions apply only if the file identifies that program.
"""

import itertools
import os
import re
import statistics
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from flowkit.errors import InputError, UndecidedError, format_list
from flowkit.io.files import AnyPath
from flowkit.io.limits import MAX_TEXT_BYTES
from flowkit.io.text import read_text
from flowkit.piv.row_parser import parse_rows

LENGTHS = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6}
TIMES = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


def normalize_unit(unit: str) -> str:
    """Return a unit in its canonical spelling.

    >>> normalize_unit("pixel/frame"), normalize_unit("µm/s")
    ('px', 'um/s')
    """
    unit = unit.strip().lower()
    unit = re.sub("[µμ\ufffd]", "u", unit)  # U+FFFD replaces a µ that was decoded wrongly
    unit = re.sub(r"/(frame|dt|deltat)$", "", unit)
    return re.sub(r"^(pixels?|pix)\b", "px", unit)


def parse_quantity(text: str, units: dict[str, float], option: str) -> float:
    """Parse the value of `option`, a positive number with one of `units`, to metres or seconds.

    >>> parse_quantity("2 ms", TIMES, "time_step")
    0.002
    """
    match = re.fullmatch(r"(?P<number>\d*\.?\d+(?:e[-+]?\d+)?) *(?P<unit>[a-z]+)(?:/px)?", normalize_unit(text))
    if match is None or match["unit"] not in units or float(match["number"]) == 0:
        raise InputError(
            f"`{option}=` is '{text}'. Pass a positive number with one of the units {format_list(list(units))}."
        )
    return float(match["number"]) * units[match["unit"]]


@dataclass(frozen=True)
class Program:
    """One program's conventions."""

    name: str
    signature: str = ""
    """A regular expression that matches its header."""
    y_axis: str | None = None
    first_centre: float = 0.5
    """The position that it gives a window that is centred on the first pixel."""
    origin_inset: float = 0
    """The distance in pixels, along each axis, from the image's corner to the position (0, 0)."""
    vectors_at: str = "start"
    """The point of a particle's path at which a vector is located."""
    reverses_rows: bool = False
    """Whether y up only reverses the order of the grid's rows, and so does not count from the image's lower edge."""
    zero_is_invalid: bool = False
    may_omit_nodes: bool = False
    flags: tuple[str, ...] = ()
    """The columns among `AMBIGUOUS_FLAGS` that it writes."""
    free_origin: bool = False
    """Whether a calibration may have put the origin anywhere."""
    metadata: dict[str, str] = field(default_factory=dict)
    """Patterns for numbers in the header. A name's suffix gives its unit."""
    flag_columns: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """For files without column titles: by the number of columns, those after x, y, u and v that contain flags."""


_NUMBER = r"([-+]?\d*[.,]?\d+(?:e[-+]?\d+)?)"
_TECPLOT_ZONE = {"columns": r"\bzone\b.*?\bi\s*=\s*(\d+)", "rows": r"\bzone\b.*?\bj\s*=\s*(\d+)"}
_PIVLAB_FLAGS = {4: (), **dict.fromkeys((5, 12, 13, 14), ("vector type",))}

DAVIS = Program(
    "DaVis",
    signature=r'#\s*davis|\by \[\w+\]"?;"?(vx|velocity u) \[',
    zero_is_invalid=True,
    may_omit_nodes=True,
    free_origin=True,
    metadata={"rows": r"vector\D*\d+\W+(\d+)\W+\d+", "columns": r"vector\D*\d+\W+\d+\W+(\d+)"},
    flag_columns={4: (), 5: ()},
)
PIVLAB = Program(
    "PIVlab",
    signature=r"\bpivlab\b.*\b(chart|tecplot) output|conversion factor xy",
    y_axis="down",
    first_centre=1.5,  # it prints 17 for a window over its pixels 1 to 32
    metadata={
        "pixel_m": rf"factor xy[^:]*:\s*{_NUMBER}",
        "speed_m_s": rf"factor uv[^:]*:\s*{_NUMBER}",
        **_TECPLOT_ZONE,
    },
    flag_columns=_PIVLAB_FLAGS,
)
TECPLOT = Program(
    "Insight or Tecplot",
    signature=r"\bvariables\s*=",
    y_axis="up",
    metadata={
        **_TECPLOT_ZONE,
        "pixel_um": rf"micrometersperpixelx\W+{_NUMBER}",
        "pixel_y_um": rf"micrometersperpixely\W+{_NUMBER}",
        "step_us": rf"microsecondsperdeltat\W+{_NUMBER}",
        "origin_x": rf'origininimagex[=" ]+{_NUMBER}',
        "origin_y": rf'origininimagey[=" ]+{_NUMBER}',
    },
)
_PIVVIEW_TEXT = replace(
    TECPLOT, name="PIVview", signature=r'(?s)pivview.*variables\s*=|"dx"\W+"dy".*"flag"', flags=("flag",)
)
DANTEC = Program(
    "Dantec DynamicStudio",
    signature=r">>\*header\*<<",
    y_axis="up",
    flags=("status",),
    origin_inset=0.5,  # its positions are pixel indices
    free_origin=True,
    metadata={"columns": r"gridsize\W+width\W+(\d+)", "rows": r"gridsize\W.*?height\W+(\d+)"},
)
FLOWKIT = Program("flowkit", signature=r"^# window vectors of flowkit", y_axis="down", vectors_at="midpoint")
_PROGRAMS_WITH_SIGNATURE = (FLOWKIT, DANTEC, DAVIS, PIVLAB, _PIVVIEW_TEXT, TECPLOT)
"""The programs that a header identifies, in the order in which they are tried."""
OPENPIV = Program(
    "OpenPIV",
    vectors_at="midpoint",
    reverses_rows=True,
    flags=("flags", "mask"),
    flag_columns={4: (), 5: ("flags",), 6: ("flags", "mask")},
)
HEADERLESS_PIVLAB = Program("PIVlab", first_centre=PIVLAB.first_centre, flag_columns=_PIVLAB_FLAGS)
OTHER = Program("another program", may_omit_nodes=True, flag_columns={4: (), 5: ()})
BY_OPTION = {"openpiv": OPENPIV, "pivlab": HEADERLESS_PIVLAB, "other": OTHER}
"""The values of the option ``program``, for a file that does not identify its program."""
UNKNOWN_PROGRAM = Program("not recorded", may_omit_nodes=True, flag_columns={4: ()})
PIVPY = Program("pivpy")

VALIDITY_RULES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "flags": lambda flags: flags == 0,
    "mask": lambda mask: mask == 0,
    "isnan": lambda marker: marker == 0,
    "chc": lambda choice: choice > 0,
    "flag": lambda flag: flag == 3,
    "isvalid": lambda valid: valid > 0,
    "valid": lambda valid: valid > 0,
    "status": lambda status: status == 0,
    "piv flags": lambda flags: flags == 1,  # any further bit marks a vector as masked, filtered or replaced
    "vector type": lambda kind: (kind == 1) | (kind == 3),
}
"""The predicate for valid vectors, by the title of a flag column."""
AMBIGUOUS_FLAGS = ("flag", "flags", "mask", "status")
"""The titles that have different meanings in different programs."""


def make_program_error(name: object) -> UndecidedError:
    """Return the error for the file ``name``, whose columns match more than one program."""
    return UndecidedError(
        (
            f"{name} has no header that identifies its program, and programs differ in their positions and flags. Pass "
            "`program=` (openpiv, pivlab or other) and `y_axis=`."
        ),
        "program",
        list(BY_OPTION),
    )


REQUIRED_COLUMNS = ("x", "y", "u", "v")
_ALIASES = {
    "vx": "u",
    "dx": "u",
    "x displacement": "u",
    "velocity u": "u",
    "vy": "v",
    "dy": "v",
    "y displacement": "v",
    "velocity v": "v",
    "typevector": "vector type",
}
SIGMAS = ("sigma u", "sigma v")
"""The columns of each component's standard deviation."""
_UNIT = r"(?:[cmuµμ\ufffd]?m|px|pix|pixels?)(?:/\w+)?"
_CELL = r'[-+]?\.?\d[\d.]*(?:e[-+]?\d+)?(?:[\s",;|]+|$)'
_DATA_ROW = re.compile(rf'[\s"]*(?:{_CELL}){{2}}|[^#=]*?[\s",;|](?:{_CELL}|nan\W+){{4}}', re.IGNORECASE)
"""Matches a line that starts with two numbers, or that has four after a column of text."""
_PIVLAB_TITLES = r"(?m)^(?=.*\bx \[(px|m)\])(?=.*\by \[(px|m)\]).*(?<!\w )\bu \[(px/f|m/)"
"""Matches PIVlab's column titles in any order."""
_FIELD_IDENTITY = re.compile(r'\r|title="[^"\n]*"|frame:.*?conversion|timestamp:.*')
"""Matches the parts of a header that vary within a series, and carriage returns."""


class Title(NamedTuple):
    """A column's name and unit."""

    name: str
    unit: str | None = None


@dataclass(frozen=True)
class ExportTable:
    """An export's columns by name, with one row for each vector. A column that is not numeric holds strings."""

    columns: dict[str, np.ndarray]
    program: Program
    position_unit: str | None = None
    vector_unit: str | None = None
    metadata: dict[str, float] = field(default_factory=dict)
    line_numbers: Sequence[int] = ()
    note: str = ""
    header: str = ""
    delimiter: str | None = None
    names: Sequence[str] = ()
    """The name of each column of a text export."""


def read_export(path: AnyPath, program_name: str | None) -> ExportTable:
    """Read the text export at ``path``. ``program_name`` applies if the header identifies no program."""
    lines = unicodedata.normalize("NFKC", read_text(path)).replace("\N{MINUS SIGN}", "-").lower().split("\n")
    header_lines = list(itertools.takewhile(lambda line: not _DATA_ROW.match(line), lines))
    header = "\n".join(header_lines)
    if "uncertainty vy" in header:  # in this case, DaVis's V is the vector's length
        header = re.sub(r"uncertainty v\b", "uncertainty length", header)
    rows = {number: line for number, line in enumerate(lines, 1) if number > len(header_lines) and line.strip(' \t,;"')}
    if not rows:
        raise InputError(f"{path} has no rows of x, y, u and v. Export the vectors as text, one per line.")

    titles = _read_titles(path, header)
    if titles and re.search(r"(packing|\bf)\s*=\s*block", header):  # Tecplot stores one variable after another
        cells = re.findall(r"[^\s,;]+", " ".join(rows.values()))
        node_count = max(len(cells) // len(titles), 1)
        rows = {node + 1: " ".join(cells[node::node_count]) for node in range(node_count)}
    table, delimiter = _read_columns(path, rows, max(4, len(titles)))
    if titles and (len(table) > len(titles) or REQUIRED_COLUMNS - dict(titles[: len(table)]).keys()):
        raise InputError(f"{path} has {len(table)} columns, but {len(titles)} titles. Add one title per column.")

    program = _identify_program(path, header, titles, table, program_name)
    titles = titles or _infer_titles(path, header, table, program)
    names = [title.name for title in titles] + [""] * len(table)
    columns = _name_columns(names, table)
    if program is DAVIS:
        program = replace(DAVIS, y_axis=_infer_davis_y_axis(columns["y"]))

    metadata = {}
    for name, pattern in program.metadata.items():
        if match := re.search(pattern, header, re.DOTALL):
            metadata[name] = float(match[1].replace(",", "."))
    units = _get_units(path, titles, metadata)
    return ExportTable(columns, program, *units, metadata, list(rows), "", header, delimiter, names[: len(table)])


def read_matching_export(path: AnyPath, reference: ExportTable) -> ExportTable | None:
    """Read a text export without interpreting its header, or return None if it does not match ``reference``.

    It matches if it has the same header, columns and positions, and only numbers in its rows.
    """
    try:
        if not reference.names or os.stat(path).st_size > MAX_TEXT_BYTES:
            return None
        with open(path, "rb", buffering=0) as file:
            *header_lines, body = file.readall().split(b"\n", reference.line_numbers[0] - 1)
    except OSError:  # `read_export` reports it
        return None
    header = b"\n".join(header_lines).decode(errors="replace").lower()
    if header != reference.header and _FIELD_IDENTITY.sub("", header) != _FIELD_IDENTITY.sub("", reference.header):
        return None
    table = _parse_numbers(body, reference.delimiter, len(reference.names), len(reference.line_numbers))
    columns = _name_columns(reference.names, table)
    if not table or any(columns[axis].tobytes() != reference.columns[axis].tobytes() for axis in "xy"):
        return None
    for name, column in zip(reference.names[4:5], table[4:5], strict=True):
        is_inferred = name in ("flags", "vector type", "quality") and name not in header
        if is_inferred and _contains_flags(column) == (name == "quality"):
            return None  # `_infer_titles` would give this column another name
    return replace(reference, columns=columns)


def _name_columns(names: Sequence[str], table: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Return the columns by name, without the optional ones that are all NaN."""
    columns = zip(names, table, strict=False)
    return {name: column for name, column in columns if name in REQUIRED_COLUMNS or (column == column).any()}


def _parse_numbers(body: bytes, delimiter: str | None, column_count: int, row_count: int) -> list[np.ndarray]:
    """Return the columns of ``body``, or an empty list unless it is a table of numbers of that size."""
    if delimiter != ",":
        body = body.replace(b",", b".")
    terminators = (delimiter or " ") * (column_count - 1) + "\n"
    table = np.empty((column_count, row_count))
    return list(table) if parse_rows(body.rstrip() + b"\n", terminators.encode(), table) else []


def _infer_davis_y_axis(y: np.ndarray) -> str | None:
    """Return the direction of y, given that DaVis writes the top row first; None for one row or for shuffled rows."""
    low, high = y[[y.argmin(), y.argmax()]]
    directions = {(low, high): "down", (high, low): "up"}
    return directions.get((y[0], y[-1])) if low < high else None


def _read_columns(path: AnyPath, rows: dict[int, str], named_count: int) -> tuple[list[np.ndarray], str | None]:
    """Return the columns and the delimiter of ``rows``, which maps line numbers to lines.

    Trailing columns of text or of empty cells are dropped, unless they are among the first ``named_count``.
    A comma is a decimal mark if it is within quotes, or is not the delimiter.
    """
    text = re.sub(r'"(.*?)"', lambda quoted: quoted[1].replace(",", "."), "\n".join(rows.values()))
    first_line = text.partition("\n")[0]
    delimiter = None  # this splits at whitespace
    for candidate in ",\t|;":
        if sum(is_number(cell.replace(",", ".")) for cell in first_line.split(candidate)) >= 4:
            delimiter = candidate
    columns = _parse_numbers(text.encode(), delimiter, len(first_line.split(delimiter)), len(rows))
    if not columns:  # there is text, an empty cell or an error
        lines = (text if delimiter == "," else text.replace(",", ".")).split("\n")
        cells = [line.replace("true", "1").replace("false", "0").split(delimiter) for line in lines]
        width = max(4, statistics.mode(map(len, cells)))
        for (number, line), row in zip(rows.items(), cells, strict=True):
            if len(row) != width:
                raise InputError(
                    f"{path}, line {number} is not a row of {width} values: '{line.strip():.60}'. "
                    "Correct that line, or export the field again."
                )
        columns = list(map(_parse_column, np.strings.strip(cells).T))
    while len(columns) > named_count and all(cell == "nan" or not is_number(cell) for cell in map(str, columns[-1])):
        columns.pop()
    return columns, delimiter


def is_number(cell: str) -> bool:
    """Return whether ``cell`` is a number. An empty cell counts as NaN."""
    try:
        float(cell.strip() or "nan")
    except ValueError:
        return False
    return True


def _parse_column(cells: np.ndarray) -> np.ndarray:
    """Return ``cells`` as floats, with NaN for an empty one, or unchanged if any contains text."""
    return np.where(cells == "", "nan", cells).astype(float) if all(map(is_number, cells)) else cells


def _read_titles(path: AnyPath, header: str) -> list[Title]:
    """Return the header's longest list of titles that has at least two of x, y, u and v, or an empty list."""
    titles: list[Title] = []
    title_line = 0
    for line_number, texts in _find_title_candidates(header):
        if any("davis" in text for text in texts):  # DaVis's first line may name its axes, but not its columns
            continue
        candidate = list(map(_parse_title, texts))
        if re.search(DANTEC.signature, header):
            candidate = _select_dantec_columns(candidate)
        if len(dict(candidate).keys() & REQUIRED_COLUMNS) >= 2 and len(candidate) > len(titles):
            titles = candidate
            title_line = line_number
    if not titles:
        return []

    names = [title.name for title in titles]
    for name in (*REQUIRED_COLUMNS, *SIGMAS):
        if names.count(name) > 1 or (name in REQUIRED_COLUMNS and name not in names):
            raise InputError(
                f"{path}, line {title_line} needs exactly one column {name}, but has {format_list(names)}. "
                "Rename the columns of the positions to x and y, and those of the vectors to u and v."
            )

    # PIVview describes each column in a comment, such as "# var 1: 'x' - physical coordinate X in [mm]".
    comments = re.findall(rf"(?m)^\W*var\s*\d+\W+'([^']+)'.*\[({_UNIT})\]", header)
    units = {normalize_column_name(name): normalize_unit(unit) for name, unit in comments}
    return [Title(name, unit or units.get(name)) for name, unit in titles]


def _select_dantec_columns(titles: list[Title]) -> list[Title]:
    """Keep one column of each quantity, preferring pixels. Dantec exports several units, and grid indices."""
    preferred = {
        title.name: title for title in sorted(titles, key=lambda title: (title.unit == "px", bool(title.unit)))
    }
    return [title if title is preferred[title.name] else Title("unused") for title in titles]


def _find_title_candidates(header: str) -> list[tuple[int, list[str]]]:
    """Return the candidate title lists with their line numbers: the lines in reverse, then Tecplot's variables."""
    candidates = []
    for line_number, line in enumerate(header.split("\n"), start=1):
        if "=" not in line:
            candidates.append((line_number, _split_titles(line)))
        if "davis" in line:  # version 10 ends its first line with the titles
            candidates.append((line_number, re.findall(r'[^";,\t]*\[[^\]]*\]|\bisvalid\b', line.partition('"')[2])))
    candidates.reverse()

    variables = re.search(r"variables\s*=(.*?)(?=\bdatasetauxdata|\bzone\b|\Z)", header, re.DOTALL)
    if variables:
        line_number = header.count("\n", 0, variables.start()) + 1
        joined = " ".join(variables[1].split())
        quoted = re.findall(r'"([^"]*)"', variables[1])
        candidates.append((line_number, quoted or _split_titles(joined)))
    return candidates


def _split_titles(line: str) -> list[str]:
    """Split a line into titles, each of which can contain a space before its unit.

    >>> _split_titles("# x [px] y [px]"), _split_titles(",x,y,")
    (['x [px]', 'y [px]'], ['', 'x', 'y'])
    """
    line = re.sub(r'["#]|^%', "", line).strip().rstrip(",; ")
    for separator in (r"\s*[,;]\s*|\t+", r"\|", r"(?<=[\])?])\s+"):
        if re.search(separator, line):
            return re.split(separator, line)
    return line.split()


def _parse_title(text: str) -> Title:
    """Parse a column's name and unit.

    >>> _parse_title("velocity u [m/s]"), _parse_title("x pixel"), _parse_title("u pix[pix]")
    (Title(name='u', unit='m/s'), Title(name='x', unit='px'), Title(name='u', unit='px'))
    """
    title = re.sub(rf"\s\(?({_UNIT})\)?\s*(?=\[\1\])", "", text.strip())  # Dantec writes a unit twice
    name, *after_name = re.split(rf"[\[(]|\s(?={_UNIT}$)", title, maxsplit=1)
    unit = normalize_unit("".join(after_name).rstrip("])"))
    return Title(normalize_column_name(name), unit or None)


def normalize_column_name(column_name: str) -> str:
    """Return the canonical name of a column or an array.

    >>> normalize_column_name("Vx"), normalize_column_name("Uncertainty Vy"), normalize_column_name("u_std")
    ('u', 'sigma v', 'sigma u')
    """
    name = re.sub("[-_]", " ", column_name.lower()).strip(" ?")
    name = re.sub(r" (original|filtered|smoothed)$", "", name)  # PIVlab's processing stages
    component = re.sub(r"^(sigma|std|uncertainty) ?| (sigma|std|uncertainty)$", "", name)
    canonical = _ALIASES.get(component, component)
    return f"sigma {canonical}" if component != name else canonical


def _identify_program(
    path: AnyPath, header: str, titles: list[Title], table: list[np.ndarray], program_name: str | None
) -> Program:
    """Identify the program by a signature in ``header``, or else by ``program_name``, or else by the columns."""
    for program in _PROGRAMS_WITH_SIGNATURE:
        if re.search(program.signature, header, re.MULTILINE):
            return program
    if re.search(_PIVLAB_TITLES, header) and program_name in (None, "pivlab"):
        # Any script can write these titles, so they count only with PIVlab's flags or with its row order, y fastest.
        columns = dict(zip([title.name for title in titles], table, strict=False))
        is_pivlab = program_name or "vector type" in columns or len(set(columns.get("x", ())[:2])) == 1
        return PIVLAB if is_pivlab else UNKNOWN_PROGRAM
    if program_name:
        return BY_OPTION[program_name]
    if titles:
        return identify_program_by_names(path, dict(titles), bool(re.search(r"#\W*x\W+y\W+u\W+v\b", header)))
    if len(table) == 4:
        return UNKNOWN_PROGRAM
    if len(table) == 5 and _contains_flags(table[4]):
        raise make_program_error(path)
    return OPENPIV if len(table) in OPENPIV.flag_columns else HEADERLESS_PIVLAB


def identify_program_by_names(path: AnyPath, names: Collection[str], has_openpiv_header: bool = False) -> Program:
    """Identify the program by the ``names`` of its columns or arrays. One of OpenPIV's two flags alone is ambiguous."""
    flag_count = sum(name in names for name in OPENPIV.flags)
    if flag_count == 1 and not has_openpiv_header:
        raise make_program_error(path)
    if flag_count:
        return OPENPIV
    return HEADERLESS_PIVLAB if "vector type" in names else OTHER


def _contains_flags(column: np.ndarray) -> bool:
    return bool(np.isin(column, (0, 1, 2, 3)).all())


def _infer_titles(path: AnyPath, header: str, table: list[np.ndarray], program: Program) -> list[Title]:
    """Return the titles of a table without any. A fifth column that has no small integers is a quality."""
    width = len(table)
    if width not in program.flag_columns:
        raise InputError(
            f"{path} has {width} columns and no header that names x, y, u and v: it starts with {header[:200]!r}. Add "
            "a line with one title per column."
        )
    flags = list(program.flag_columns[width])
    if flags and not _contains_flags(table[4]):
        flags[0] = "quality"

    position_unit = vector_unit = None
    units = re.findall(rf'\b({_UNIT})(?=["\s;,\]]|$)', header)
    if program is DAVIS and units:
        position_unit = normalize_unit(units[0])
        vector_unit = normalize_unit(units[-1])
    positions = [Title("x", position_unit), Title("y", position_unit)]
    return [*positions, Title("u", vector_unit), Title("v", vector_unit), *map(Title, flags)]


def _get_units(path: AnyPath, titles: list[Title], metadata: dict[str, float]) -> tuple[str | None, str | None]:
    """Return the unit of the positions and the unit of the vectors."""
    units = dict(titles)
    for name, reference in {"y": "x", "v": "u", "sigma u": "u", "sigma v": "u"}.items():
        if units.get(name) not in (None, units[reference]):
            raise InputError(f"{path} has different units for {reference} and {name}. Export both in the same units.")

    # PIVlab's two factors take precedence over its titles, which may be absent, or say m/frame for m/s.
    length_factor = metadata.get("pixel_m")
    speed_factor = metadata.get("speed_m_s")
    if length_factor and speed_factor:
        is_mislabelled = units["u"] == "m" and length_factor != speed_factor
        if units["u"] is None or is_mislabelled:
            return ("px", "px") if length_factor == speed_factor == 1 else ("m", "m/s")
    return units["x"], units["u"]
