"""The table model, and its text, Markdown, CSV and HTML renderers. Every format escapes user-supplied text."""

import html
import math
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tabulate import DataRow, Line, TableFormat, tabulate

from flowkit.options import COLUMN_PT, PAGE_PT

BEST_IN_TEXT = "•"
GROUP_HEADING = "Group"
"""The heading of a key column of row groups, which LaTeX prints as rows."""
NOTE_WIDTH = 100
_TERMINAL_WIDTH = 120
_PAGE_WIDTH = 96
"""The number of characters that fit across A4 and Letter paper in a printed HTML table."""
_MAX_KEY_WIDTH = 24
"""A longer key wraps in HTML."""
_COLUMN_GAP = 2
_CENTRED_SPAN = '" style="text-align: center" colspan="'
_ROW = DataRow("", "  ", "")
_TERMINAL_FORMAT = TableFormat(Line("", "─", "  ", ""), None, None, None, _ROW, _ROW, padding=0, with_header_hide=None)

_FIELDS = ["value", "sd", "low", "high", "text", "spread", "interval", "marks", "rank", "cite"]
_DEFAULTS = np.array([np.nan, np.nan, np.nan, np.nan, "–", "", "", "", 0, ""], object)
_CSV_FIELDS = {"spread": ["sd"], "interval": ["low", "high"], "marks": ["marks"], "cite": ["cite"]}
"""The additional CSV columns of a column in which any cell has the displayed field."""


class IntervalParts(NamedTuple):
    """The note and the column that LaTeX omits together with the confidence intervals."""

    note: str | None = None
    column_index: int = -1


class Table:
    """Formatted values with a title and notes.

    ``cells`` is a DataFrame whose columns are a MultiIndex of (column index, field). The fields are:

    - ``value``, ``sd``, ``low`` and ``high``: the unrounded value, standard deviation and interval bounds
    - ``text``, ``spread`` and ``interval``: the same as they are displayed
    - ``marks``: the footnote symbols after the value
    - ``rank``: 1 for the best value, 2 for the second best, and otherwise 0
    - ``cite``: the BibTeX keys that LaTeX cites after the text

    The first line of a heading that has several is a group heading, which spans adjacent columns. ``label`` is the
    LaTeX label, by default ``tab:NAME``. ``caption_texts`` maps the title or a note to the shorter, possibly empty,
    text that replaces it in a LaTeX caption; the original becomes a comment.

    Parameters
    ----------
    name
        The stem of the exported files.
    title
        The first sentence of the caption.
    keys
        The leading columns, which identify the rows, as (heading, texts) tuples.
    notes
        The sentences below the table.
    """

    def __init__(
        self, name: str, title: str, keys: Iterable[tuple[str, Iterable[str]]], notes: Iterable[str] = ()
    ) -> None:
        self.name = name
        self.title = title
        self.notes = list(notes)
        self.label = ""
        self.caption_texts: dict[str, str] = {}
        self.interval_parts = IntervalParts()
        self.header: list[str] = []
        self.cells = pd.DataFrame()
        for heading, texts in keys:
            self.add(heading, texts)
        self.key_count = len(self.header)

    def add(self, heading: str, values: Iterable[object], formatter: Callable[[Any], str] = str) -> None:
        """Append a column of unranked values.

        Parameters
        ----------
        heading
            The column's heading.
        values
            One value per row. CSV has them unformatted.
        formatter
            Converts a value to its displayed text.
        """
        self.add_cells(heading, build_cells(values, formatter))

    def add_details(self, *notes: str) -> None:
        """Append ``notes`` that affect no number, and that LaTeX has in a comment instead of the caption."""
        self.notes += notes
        self.caption_texts |= dict.fromkeys(notes, "")

    def add_cells(self, heading: str, cells: pd.DataFrame) -> None:
        """Append a column with ``heading``. ``cells`` has a row per table row, and any of the fields as columns."""
        values = cells.reindex(columns=_FIELDS).to_numpy(object)
        self._append_columns([heading], [np.where(pd.isna(values), _DEFAULTS, values)])

    def _append_columns(self, headings: list[str], blocks: list[np.ndarray]) -> None:
        """Append a column for each of ``headings``. ``blocks`` has their cells, as row × field arrays."""
        if self.header:
            blocks = [self.cells.to_numpy(), *blocks]
        self.header = [*self.header, *headings]
        columns = pd.MultiIndex.from_product([range(len(self.header)), _FIELDS])
        self.cells = pd.DataFrame(np.hstack(blocks), columns=columns, dtype=object)

    def get_columns(self) -> list[np.recarray]:
        """Return a copy of each column's cells as a record array, which is much faster to iterate than ``cells``."""
        blocks = np.hsplit(self.cells.to_numpy(), len(self.header))
        return [np.rec.fromarrays(block.T, names=_FIELDS) for block in blocks]

    def get_field(self, field: str) -> pd.DataFrame:
        """Return ``field`` of all cells, with the headings as column labels."""
        return self.cells.xs(field, axis="columns", level=1).set_axis(self.header, axis="columns")

    @property
    def values(self) -> pd.DataFrame:
        """The unrounded values."""
        return self.get_field("value")

    @property
    def best(self) -> pd.DataFrame:
        """A mask of the values that are marked as the best."""
        return self.get_field("rank") == 1

    @property
    def notes_with_legend(self) -> list[str]:
        """The notes, preceded by the meaning of bold and underlined values."""
        if (self.get_field("rank") == 2).any(axis=None):
            return ["The best is bold, and the second is underlined.", *self.notes]
        if self.best.any(axis=None):
            return ["The best is bold.", *self.notes]
        return self.notes

    def transpose(self, heading: str) -> Table:
        """Return a table with rows and columns swapped, whose one key column has the heading ``heading``."""
        table = Table(self.name, self.title, [(heading, self.header[self.key_count :])], self.notes)
        table.caption_texts = self.caption_texts
        headings = ["\n".join(texts[: self.key_count]) or "Value" for texts in self.get_field("text").to_numpy()]
        blocks = [row.reshape(-1, len(_FIELDS))[self.key_count :] for row in self.cells.to_numpy()]
        table._append_columns(headings, blocks)
        return table

    def to_text(self) -> str:
        """Render for a terminal. A dot marks the best value, and columns beyond 120 characters start a new block."""
        header = [list(map(remove_control_characters, split_heading(heading))) for heading in self.header]
        columns = []
        widths = []
        for index, cells in enumerate(self.get_columns()):
            columns.append([*header[index], *(cells.text if index < self.key_count else _align_values(cells))])
            widths.append(max(map(len, columns[-1])))

        grids = []
        for block in split_columns(widths, self.key_count, _TERMINAL_WIDTH):
            grid = tabulate(
                {index: columns[index] for index in block},
                tablefmt=_TERMINAL_FORMAT,
                disable_numparse=True,
                colglobalalign="right",
                colalign=["left"] * self.key_count,
                preserve_whitespace=True,
            )
            rule, groups, headings, *rows = grid.split("\n")
            grids.append("\n".join(filter(None, [groups, headings, rule, *rows])))
        return "\n".join([_fill_text(self.title, _TERMINAL_WIDTH), "\n\n".join(grids), *map(_fill_text, self.notes)])

    def to_markdown(self) -> str:
        """Render as Markdown, with the best value in bold and the second best underlined."""
        rule = ["---" if index < self.key_count else "---:" for index in range(len(self.header))]
        rows = [map(_escape_markdown, self.header), rule, *self._format_cells(_escape_markdown, "**{}**", " {}").values]
        grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        notes = map(_escape_markdown, self.notes_with_legend)
        return "\n\n".join([f"**{_escape_markdown(self.title)}**", grid, *notes]) + "\n"

    def to_csv(self) -> str:
        """Render the unrounded values as CSV. The last two columns repeat the title and the notes in every row."""
        parts = [self.values]
        for index, heading in enumerate(self.header):
            cells = self.cells[index]
            for displayed, fields in _CSV_FIELDS.items():
                if any(cells[displayed]):
                    parts.append(cells[fields].add_prefix(f"{heading} "))
        parts.append(pd.DataFrame({"table": self.title, "notes": " ".join(self.notes)}, self.cells.index))
        return to_csv(pd.concat(parts, axis="columns").rename(columns=remove_control_characters))

    def to_latex(self, *, intervals: bool = False, column_width: float = COLUMN_PT, page_width: float = PAGE_PT) -> str:
        """Render as a float that needs only booktabs, with the best value in bold and the second best underlined.

        The float is a ``table`` if it fits one column. Otherwise it is a ``table*``, and a comment above it says so.
        The caption has the title and the caveats that affect a number, and a comment has the other notes.

        Parameters
        ----------
        intervals
            Whether to print the confidence intervals, on a line below each row.
        column_width, page_width
            The available widths in points; by default, CVPR's. For a one-column document, pass its width as both.
        """
        from flowkit.reporting.latex import render_floats

        return render_floats(self, intervals, column_width, page_width)

    def to_html_blocks(self) -> list[str]:
        """Render as ``<table>`` elements that each fit a printed page."""
        texts = self._format_cells(html.escape, "<b>{}</b>", "<br><small>{}</small>")
        classes = pd.DataFrame("", texts.index, texts.columns)
        key_headings = self.header[: self.key_count]
        sticky_index = key_headings.index("Method") if "Method" in key_headings else self.key_count - 1
        if sticky_index > 0:  # the first key groups the rows, and is printed only where it changes
            is_first = texts[0] != texts[0].shift()
            texts[0] = texts[0].where(is_first, "")
            classes.loc[is_first] = "first"

        widths = [self._estimate_print_width(index, cells) for index, cells in enumerate(self.get_columns())]
        groups, headings = zip(*map(split_heading, map(html.escape, self.header)), strict=True)
        texts.columns = classes.columns = pd.MultiIndex.from_arrays([groups, texts.columns])
        attributes = f'class="keys-{self.key_count} stays-{sticky_index}" style="overflow-wrap: break-word"'
        grids = []
        for block in split_columns(widths, self.key_count, _PAGE_WIDTH):
            styler = texts.iloc[:, block].style.hide().set_td_classes(classes.iloc[:, block])
            styler.format_index(headings.__getitem__, axis="columns", level=1)
            if not any(groups):
                styler.hide(axis="columns", level=0)
            grid = styler.to_html(table_attributes=attributes).replace('" colspan="', _CENTRED_SPAN)
            grids.append(re.sub(r'(?s)<style.*?</style>| id="T_\w+"|\n *(?=<t[dh] )', "", grid))
        return grids

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        from flowkit.reporting.markup import render_macro

        return render_macro("styled_table", self)

    def _format_cells(self, escape: Callable[[str], str], best_template: str, interval_template: str) -> pd.DataFrame:
        """Return the Markdown or HTML of each cell, by row and column index.

        ``escape`` is applied to all text. ``best_template`` and ``interval_template`` are format strings for the best
        value and for a confidence interval.
        """
        templates = {0: "{}", 1: best_template, 2: "<ins>{}</ins>"}

        def format_cell(cell: Any) -> str:
            text = templates[cell.rank].format(escape(cell.text)) + cell.spread + escape(cell.marks)
            return text + interval_template.format(escape(cell.interval)) if cell.interval else text

        return pd.DataFrame([map(format_cell, cells) for cells in self.get_columns()], dtype=object).T

    def _estimate_print_width(self, index: int, cells: np.recarray) -> float:
        """Return the printed width of the column ``index``, whose records are ``cells``, in characters.

        Headings wrap at spaces, and intervals have a separate line in a smaller font.
        """
        widths: list[float] = [min(len(token), _MAX_KEY_WIDTH) + 1 for token in self.header[index].split()]
        for cell in cells:
            width = len(cell.text + cell.spread + cell.marks)
            widths += [min(width, _MAX_KEY_WIDTH) if index < self.key_count else width, 0.7 * len(cell.interval)]
        return max(widths, default=0)


FORMATS = {"tex": Table.to_latex, "md": Table.to_markdown, "csv": Table.to_csv}


def build_cells(values: Iterable[object], formatter: Callable[[Any], str]) -> pd.DataFrame:
    """Return ``values`` and their text from ``formatter`` as the fields of a column, for `Table.add_cells`."""
    records = [(value, remove_control_characters(formatter(value))) for value in values]
    return pd.DataFrame(records, columns=["value", "text"], dtype=object)


def split_heading(heading: str) -> tuple[str, str]:
    """Return the group of ``heading``, which is empty unless it has several lines, and its remaining text."""
    group, separator, text = heading.partition("\n")
    return (group, text) if separator else ("", heading)


def split_columns(
    widths: Sequence[float], key_count: int, max_width: float, gap: float = _COLUMN_GAP
) -> list[list[int]]:
    """Return the column indices of blocks that fit ``max_width``. Each block repeats the first ``key_count`` columns.

    >>> split_columns([10, 20, 20, 20], key_count=1, max_width=60)
    [[0, 1, 2], [0, 3]]
    """
    blocks = [list(range(key_count))]
    for index in range(key_count, len(widths)):
        used_width = sum(widths[previous] + gap for previous in blocks[-1])
        if used_width + widths[index] > max_width and index > key_count:
            blocks.append(list(range(key_count)))
        blocks[-1].append(index)
    return blocks


def format_number(value: float, unit: str = "", digits: int | None = None) -> str:
    """Format a score with ``digits`` decimals, or else with the number that papers use for ``unit``.

    >>> format_number(10.17944, "%"), format_number(0.04818624, "px"), format_number(1325035.2, "%")
    ('10.18', '0.0482', '1,325,035')
    >>> format_number(float("nan"))
    '–'
    """
    if math.isnan(value):
        return "–"
    magnitude = abs(value)
    if digits is not None:
        decimals = digits
    elif magnitude >= 1e4:
        decimals = 0
    elif unit == "1/frame" or (unit == "px" and 0 < magnitude < 0.1):
        decimals = 4
    elif magnitude >= 100 or unit not in ("px", ""):
        decimals = 2
    else:
        decimals = 3
    return f"{value:z,.{decimals}f}".replace("-", "−")


def format_interval(low: float, high: float, unit: str, digits: int | None = None) -> str:
    """Format the bounds ``low`` and ``high`` for ``unit``. Return an empty string if they are equal or NaN."""
    return f"[{format_number(low, unit, digits)}, {format_number(high, unit, digits)}]" if low < high else ""


def to_csv(frame: pd.DataFrame) -> str:
    """Render ``frame`` as CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""
    formula_start = r"^(?=\s*[=+@-])"
    escaped = frame.astype(object).replace(formula_start, "'", regex=True)
    return escaped.rename(columns=partial(re.sub, formula_start, "'")).to_csv(index=False, lineterminator="\n")


def remove_control_characters(text: str) -> str:
    """Return ``text`` with each run of control characters, such as line breaks, replaced by a space."""
    return re.sub(r"[\x00-\x1f\x7f]+", " ", text)


def _align_values(cells: np.recarray) -> np.ndarray:
    """Return the terminal text of a column, padded so that the last digits of its values line up."""
    texts = cells.text + _pad_texts(cells.spread + cells.marks + np.where(cells.rank == 1, BEST_IN_TEXT, ""))
    return texts + " " + _pad_texts(cells.interval) if any(cells.interval) else texts


def _pad_texts(texts: np.ndarray) -> list[str]:
    width = max([1, *map(len, texts)])
    return [text.ljust(width) for text in texts]


def _fill_text(text: str, width: int = NOTE_WIDTH) -> str:
    return textwrap.fill(remove_control_characters(text), width, break_on_hyphens=False)


def _escape_markdown(text: str) -> str:
    return html.escape(re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", remove_control_characters(text)), quote=False)
