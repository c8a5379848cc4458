"""Render a `Table` as LaTeX floats for a two-column paper. Widths are conservative estimates; LaTeX is not run."""

import itertools
import math
import operator
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from flowkit.errors import InputError
from flowkit.reporting.footnotes import abbreviate_note
from flowkit.reporting.table import GROUP_HEADING, Table, remove_control_characters, split_columns, split_heading

_MAX_LINE_COUNT = 50
"""A longer table continues in further floats, since a float cannot break across pages."""
_MAX_COLUMN_PT = 130
"""A wider column wraps its text."""
_MARK_PT = 2
"""The width that a single mark adds to a column. The rest of the mark extends into the gap between columns."""
_INVALID_IN_KEY = r"[^A-Za-z0-9_:./+-]"
_REQUIREMENTS = {
    "[ĄąĘęĮįŲųÐðĐđÞþŊŋ«»]": r"\usepackage[T1]{fontenc}",
    "[^\0-ž‘’“”—]|[ĦħĸĿŀŉŦŧ]": "XeLaTeX or LuaLaTeX, and a font that has them",
}
"""The characters that pdfLaTeX cannot typeset by default, and what they need."""
_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "–": "--",
    "…": r"\ldots{}",
    "↓": r"$\downarrow$",
    "↑": r"$\uparrow$",
    "→": r"$\to$",
    "−": "$-$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "²": "$^2$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "§": r"$^\S$",
    "∆": r"$\Delta$",
    **dict.fromkeys("★☆⋆", r"$\star$"),
    "·": r"$\cdot$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "≈": r"$\approx$",
    "∞": r"$\infty$",
    "∇": r"$\nabla$",
    "←": r"$\gets$",
    "µ": r"$\mu$",
    **dict.fromkeys("✓✔", r"$\surd$"),
    **dict.fromkeys("✗✘✕", r"$\times$"),
}
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":
    _name = unicodedata.name(_letter).split()[-1].lower().replace("lamda", "lambda")
    _ESCAPES[_letter] = f"$\\{_name.capitalize() if _letter.isupper() else _name}$"

_CHARACTERS_BY_EMS = {
    0.28: ".,:;'!il[]",
    0.37: " jf-I",
    0.4: "rst()",
    0.5: "0123456789acegoz/*↓↑†‡§–²",
    0.56: "bdhknpquvxySJ",
    0.84: "mw%±−_",
    1.03: "MW",
}
"""Character widths in Computer Modern, which is wider than Times."""
_EMS = {character: ems for ems, characters in _CHARACTERS_BY_EMS.items() for character in characters}
_BOLD_FACTOR = 1.16
_GET_GROUP = operator.attrgetter("group_lines")
_TINY_EM_PT = 7
_RANK_TEMPLATES = {0: "{}", 1: r"\textbf{{{}}}", 2: r"\underline{{{}}}"}


class _Style(NamedTuple):
    font_size: str
    em_pt: float
    """The font size, corrected for the wider glyphs of small fonts."""
    gap_pt: float
    """The space between two columns."""
    wraps_headings: bool = True
    wraps_at_hyphens: bool = False


_NORMAL = _Style("small", 9.27, 10, wraps_headings=False)
_NARROW = _Style("footnotesize", 8.56, 5)
_STYLES = (_NORMAL, _NORMAL._replace(wraps_headings=True), _NARROW, _NARROW._replace(wraps_at_hyphens=True))


class _ColumnLayout(NamedTuple):
    """The LaTeX source and the size of one column in one style."""

    width_pt: float
    alignment: str
    mark_gap: str
    group_lines: list[str]
    heading: str
    heading_line_count: int
    texts: list[str]
    intervals: list[str]
    line_counts: list[int]


def validate_key(kind: str, key: str) -> str:
    """Return ``key``, or raise `InputError` if it is not safe as the argument of ``cite`` or ``label`` in LaTeX."""
    if re.search(_INVALID_IN_KEY, key):
        raise InputError(f"{kind} is {key!r}; expected a LaTeX key. Use only ASCII letters, digits and _ : . / + -")
    return key


def render_floats(table: Table, intervals: bool, column_width: float, page_width: float) -> str:
    """Return ``table`` in the first environment and style that it fits. See `Table.to_latex` for the parameters."""
    columns = dict(enumerate(table.get_columns()))
    notes = table.notes
    if not intervals:
        notes = [note for note in notes if note != table.interval_parts.note]
        columns.pop(table.interval_parts.column_index, None)
        for cells in columns.values():
            cells.interval = ""
    short_texts = {text: abbreviate_note(table.caption_texts.get(text, text)) for text in (table.title, *notes)}
    title, *caveats = short_texts.values()
    caption = " ".join(filter(None, [f"{title.removesuffix('.')}.", *caveats]))
    label = validate_key("label", table.label or re.sub(_INVALID_IN_KEY, "-", f"tab:{table.name}"))
    caption_lines = [rf"\caption{{{_escape_with_breaks(caption)}}}\label{{{label}}}"]
    caption_lines += [f"% {_escape_latex(text)}" for text, short_text in short_texts.items() if short_text != text]

    # If the first of several keys repeats, as Sintel's pass does, it becomes a row above each group.
    key_count = table.key_count
    first_texts = columns[0].text
    groups = [""] * len(first_texts)
    prefix = "" if table.header[0] == GROUP_HEADING else f"{table.header[0]}: "
    if key_count > 1 and (not prefix or 2 * len(list(itertools.groupby(first_texts))) <= len(first_texts)):
        groups = [text and prefix + text for text in first_texts]
        key_count -= 1
        del columns[0]

    environments = {"table": column_width, "table*": page_width}
    for environment, style in itertools.product(environments, _STYLES):
        layouts = [
            _compute_column_layout(table.header[index], cells, index < table.key_count, style)
            for index, cells in columns.items()
        ]
        max_width = environments[environment]
        blocks = [layouts]
        if _estimate_block_width(layouts, style) <= max_width:
            break
    else:
        widths = [_estimate_block_width([layout], style) for layout in layouts]
        blocks = [
            [layouts[index] for index in block] for block in split_columns(widths, key_count, max_width, style.gap_pt)
        ]
    caption_line_count = math.ceil(1.1 * _estimate_width(caption) / max_width)

    source = ""
    for tabulars in _split_floats(blocks, groups, min(caption_line_count, _MAX_LINE_COUNT // 2)):
        lines = [
            rf"\begin{{{environment}}}",
            rf"\centering\{style.font_size}\setlength{{\tabcolsep}}{{{style.gap_pt / 2:g}pt}}",
            r"\centerline{(continued)}" if source else "\n".join(caption_lines),
            r"\smallskip",
            "\n\\par\\medskip\n".join(tabulars),
            rf"\end{{{environment}}}",
        ]
        source += "\n".join(lines) + "\n"
    for pattern, requirement in _REQUIREMENTS.items():
        if re.search(pattern, source):
            source = f"% Some of its characters need {requirement}.\n{source}"
    if environment == "table*":
        source = f"% This table is too wide for one column, so it needs table*.\n{source}"
    return source


def _estimate_block_width(block: list[_ColumnLayout], style: _Style) -> float:
    """Return the width of the columns ``block`` side by side in points, including that of their group headings."""
    width = -style.gap_pt
    for lines, columns in itertools.groupby(block, _GET_GROUP):
        group_width = max(_estimate_width(line, style.em_pt) for line in lines) + 2 * style.gap_pt * any(lines)
        width += max(group_width, sum(column.width_pt + style.gap_pt for column in columns))
    return width


def _compute_column_layout(heading: str, cells: np.recarray, is_key: bool, style: _Style) -> _ColumnLayout:
    """Return the LaTeX source and the estimated size of a column. Key columns are left-aligned, and others right."""
    group, heading = split_heading(re.sub(" (?=[↓↑])", "", heading))  # an arrow must not wrap onto its own line
    if style.wraps_at_hyphens:
        heading = re.sub("-(?=[A-Za-z])", "-\n", heading)
    citations = [key and rf"~\cite{{{key}}}" for key in cells.cite]
    texts = []
    intervals = []
    line_counts = []
    width = 0.0
    for cell in cells:
        spread = cell.spread.replace(" ", "")
        marks = cell.marks if cell.marks == "*" else _escape_latex(cell.marks)
        if len(cell.marks) == 1:
            marks = rf"\rlap{{{marks}}}"
        texts.append(_RANK_TEMPLATES[cell.rank].format(_escape_latex(cell.text)) + _format_tiny(spread) + marks)
        intervals.append(_format_tiny(cell.interval))

        text_width = _estimate_width(f"{cell.text} [00, 00]" if cell.cite else cell.text, style.em_pt)
        # Wrapped lines are ragged, so they hold less text than their width.
        line_counts.append(math.ceil(1.3 * text_width / _MAX_COLUMN_PT) if text_width > _MAX_COLUMN_PT else 1)
        if cell.rank == 1:
            text_width *= _BOLD_FACTOR
        text_width += _MARK_PT if len(cell.marks) == 1 else _estimate_width(cell.marks, style.em_pt)
        text_width += _estimate_width(spread, _TINY_EM_PT)
        width = max(width, text_width, _estimate_width(cell.interval, _TINY_EM_PT))

    heading_lines = _wrap_heading(heading, width if style.wraps_headings else math.inf, style.em_pt)
    width = max(width, *(_estimate_width(line, style.em_pt) for line in heading_lines))
    alignment = "l" if is_key else "r"
    if width >= _MAX_COLUMN_PT:
        width = _MAX_COLUMN_PT
        alignment = f"p{{{width}pt}}"
        heading, *texts = (
            rf"\rightskip=0pt plus 1fil\relax {_escape_with_breaks(text)}" for text in [heading, *cells.text]
        )
    else:
        heading = _stack_lines(heading_lines, alignment)
    mark_gap = rf"@{{\hspace{{{style.gap_pt + _MARK_PT:g}pt}}}}" if 1 in map(len, cells.marks) else ""
    group_lines = _wrap_heading(group, math.inf, style.em_pt) if style.wraps_headings else [group]
    heading_line_count = len(heading_lines) + len(group_lines) * bool(group)
    texts = list(map(operator.add, texts, citations, strict=True))
    return _ColumnLayout(
        width, alignment, mark_gap, group_lines, heading, heading_line_count, texts, intervals, line_counts
    )


def _stack_lines(lines: list[str], alignment: str) -> str:
    """Escape ``lines``, and stack them in one cell with the column type ``alignment``."""
    source = r"\strut\\[-3pt]".join(map(_escape_latex, lines))
    return rf"\shortstack[{alignment}]{{{source}\strut}}" if len(lines) > 1 else source


def _wrap_heading(heading: str, max_width: float, em_pt: float) -> list[str]:
    """Return the lines of ``heading``, wrapped to ``max_width`` points or to its longest token.

    ``em_pt`` is the font size. A unit in parentheses starts a new line.
    """
    max_width = max([max_width, *(_estimate_width(token, em_pt) for token in heading.split())])
    lines = []
    for paragraph in re.split(r"\n| (?=\()", heading):
        first_token, *tokens = paragraph.split(" ")
        lines.append(first_token)
        for token in tokens:
            if _estimate_width(f"{lines[-1]} {token}", em_pt) <= max_width:
                lines[-1] += f" {token}"
            else:
                lines.append(token)
    return lines


def _split_floats(blocks: list[list[_ColumnLayout]], groups: list[str], used_line_count: int) -> list[list[str]]:
    """Return the ``tabular`` environments of each float, which has at most `_MAX_LINE_COUNT` lines.

    Each of ``blocks`` lists columns that fit side by side. ``groups`` has each row's group heading, or an empty string.
    The caption takes ``used_line_count`` lines of the first float.
    """
    floats: list[list[str]] = [[]]
    for block in blocks:
        heading_line_count = 2 + max(column.heading_line_count for column in block)
        used_line_count += heading_line_count
        lines: list[str] = []
        for row, group in enumerate(groups):
            intervals = [column.intervals[row] for column in block]
            is_new_group = group != groups[row - 1]
            line_count = max(column.line_counts[row] for column in block) + any(intervals) + 2 * is_new_group
            if used_line_count + line_count > _MAX_LINE_COUNT and (lines or floats[-1]):
                if lines:
                    floats[-1].append(_format_tabular(block, lines))
                floats.append([])
                lines = []
                used_line_count = heading_line_count
            used_line_count += line_count

            if is_new_group or not lines:
                lines.append(r"\midrule")
                if group:
                    lines.append(rf"\rlap{{\emph{{{_escape_latex(group)}}}}} \\")
            lines.append(_format_row([column.texts[row] for column in block]))
            if any(intervals):
                lines.append(_format_row(intervals))
        floats[-1].append(_format_tabular(block, lines))
    return floats


def _format_tabular(block: list[_ColumnLayout], lines: list[str]) -> str:
    """Return a booktabs ``tabular`` with the headings of the columns ``block``, and ``lines`` as its body."""
    alignments = "".join(column.alignment + column.mark_gap for column in block).removesuffix(block[-1].mark_gap)
    header = _format_row([column.heading for column in block])
    groups = []
    rules = ""
    end = 0
    for group_lines, columns in itertools.groupby(block, _GET_GROUP):
        count = len(list(columns))
        end += count
        groups.append(rf"\multicolumn{{{count}}}{{c}}{{{_stack_lines(group_lines, 'c')}}}")
        if any(group_lines):
            rules += rf"\cmidrule(lr){{{end - count + 1}-{end}}}"
    if rules:
        header = f"{_format_row(groups)}\n{rules}\n{header}"
    return "\n".join(
        [rf"\begin{{tabular}}{{@{{}}{alignments}@{{}}}}", r"\toprule", header, *lines, r"\bottomrule", r"\end{tabular}"]
    )


def _format_row(texts: list[str]) -> str:
    return " & ".join(texts) + r" \\"


def _format_tiny(text: str) -> str:
    return text and rf"{{\tiny {_escape_latex(text)}}}"


def _estimate_width(text: str, em_pt: float = _NORMAL.em_pt) -> float:
    """Return an upper bound of the width of ``text`` in points, at the font size ``em_pt``."""
    return em_pt * sum(_EMS.get(character, 0.79 if character.isupper() else 1.03) for character in text)


def _escape_latex(text: str) -> str:
    return "".join(_ESCAPES.get(character, character) for character in remove_control_characters(text))


def _escape_with_breaks(text: str) -> str:
    """Escape ``text``, and allow line breaks inside long tokens such as paths."""
    tokens = []
    for token in text.split(" "):
        is_long = len(token) > 16 or _estimate_width(token) > _MAX_COLUMN_PT
        pieces = re.findall(r".{1,12}?(?:[_/]|$)|.{1,12}", token, re.DOTALL) if is_long else [token]
        tokens.append(r"\hfil\penalty0\hfilneg{}".join(map(_escape_latex, pieces)))
    return " ".join(tokens)
