"""The exception for invalid input, and the functions that format its messages.

A message names an option as a Python keyword in backticks: `fit="resize"`, or `fit=` with no value. The command
line passes it through `convert_keywords_to_flags`, which gives ``--fit resize`` and ``--fit``, and a study through
`convert_keywords_to_keys`, which gives ``fit: "resize"`` and ``fit``.
"""

import ast
import difflib
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any

MAX_LISTED_COUNT = 50
"""The maximum number of items that a message lists."""

KEYWORD = re.compile(r"`([a-z_]+)=([^`]*)`")
"""An option and its value in a message."""

_FLAGS = {"root": "--data", "predictions": "--pred", "arguments": "--argument"}
"""The keywords whose flags have another name."""


class InputError(ValueError):
    """Input that cannot be scored. The message names the file, the cause and the next step."""

    rejected_option: tuple[str, object] | None = None
    """The name and the value of the option that cannot apply, if that is the cause."""

    @classmethod
    def of(cls, problems: Iterable[object]) -> InputError:
        """Combine several problems into one error.

        Parameters
        ----------
        problems
            Messages or errors. Duplicates are listed once.
        """
        messages = list(dict.fromkeys(map(str, problems)))
        if len(messages) == 1:
            return cls(messages[0])
        return cls(format_bullets(f"{len(messages):,} problems:", messages))

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython displays instead of a traceback."""
        return [f"InputError: {self}"]


class UndecidedError(InputError):
    """Input that is ambiguous until the user sets ``option`` to one of ``choices``."""

    def __init__(self, message: str, option: str, choices: Sequence[str]) -> None:
        super().__init__(message)
        self.option = option
        self.choices = choices


class RegressionError(AssertionError):
    """Headline scores are worse than those of the reference results.

    Parameters
    ----------
    regressions
        The descriptions that `find_regressions` returned.
    results
        For a study, each benchmark's results by name.
    """

    def __init__(self, regressions: Sequence[str], results: Mapping[str, Any] = {}) -> None:
        self.results = results
        self.regressions = regressions

    def __str__(self) -> str:
        return format_bullets("Worse than the reference:", self.regressions, len(self.regressions))


@contextmanager
def attribute_errors_to(option: str, value: object) -> Iterator[None]:
    """Set ``rejected_option`` of an `InputError` from the block, so that a study can skip that option."""
    try:
        yield
    except InputError as error:
        error.rejected_option = (option, value)
        raise


@contextmanager
def handle_read_errors(path: str | PathLike[str], file_type: str) -> Iterator[None]:
    """Convert any exception from decoding ``path`` to an `InputError` that names the file."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path, or restore the file.") from None
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"{path} cannot be read as {file_type} ({cause}). Save or copy it again.") from None


def make_unknown_error(category: str, name: object, choices: Iterable[str]) -> InputError:
    """Create the error for a ``name`` that is not among ``choices``. It suggests the closest match."""
    choices = list(choices)
    matches = difflib.get_close_matches(str(name), choices, n=1)
    advice = f"Did you mean '{matches[0]}'?" if matches else f"Choose from: {format_list(choices) or '(none)'}."
    return InputError(f"Unknown {category} '{name}'. {advice}")


def format_list(items: Sequence[object], max_count: int = MAX_LISTED_COUNT, separator: str = ", ") -> str:
    """Join up to ``max_count`` items, and count the rest. ``separator`` precedes the last item.

    >>> format_list("abc", 2), format_list("abc", 3, " and "), format_list("abc", 2, " and ")
    ('a, b, and 1 more', 'a, b and c', 'a, b and 1 more')
    """
    tokens = list(map(str, items[:max_count]))
    if len(items) > max_count:
        tokens.append(f"{len(items) - max_count:,} more")
        separator = ", and " if separator == ", " else " and "
    return separator.join(filter(None, [", ".join(tokens[:-1]), *tokens[-1:]]))


def format_bullets(heading: str, items: Sequence[str], max_count: int = MAX_LISTED_COUNT) -> str:
    """Return ``heading``, followed by a line for each of up to ``max_count`` items, and one that counts the rest.

    >>> print(format_bullets("Changed:", "abcd", 3))
    Changed:
    - a
    - b
    - c
    - and 1 more
    """
    lines = [heading, *items[:max_count]]
    if len(items) > max_count:
        lines.append(f"and {len(items) - max_count:,} more")
    return "\n- ".join(lines)


def format_count(count: int, noun: str) -> str:
    """Format a count with the singular or plural of ``noun``.

    >>> format_count(1, "pair"), format_count(1041, "pair")
    ('1 pair', '1,041 pairs')
    """
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_keyword(option: str, value: object) -> str:
    """Format an option and its value for a message.

    >>> print(format_keyword("fit", "resize"))
    `fit="resize"`
    """
    return f"`{option}={value if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)}`"


def format_flag(option: str) -> str:
    """Return an option's command-line flag."""
    return _FLAGS.get(option, "--" + option.replace("_", "-"))


def format_argument(value: object) -> str:
    """Format an option's value as a command-line argument."""
    if isinstance(value, Mapping):
        return " ".join(f"{key}={format_argument(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)


def convert_keywords_to_flags(message: str) -> str:
    """Replace each keyword in ``message`` with its command-line flag.

    >>> convert_keywords_to_flags('Pass `y_axis="up"`, `only={"pass": "clean"}` or `force=True`, and give `root=`.')
    'Pass --y-axis up, --only pass=clean or --force, and give --data.'
    """
    return KEYWORD.sub(_convert_keyword, message)


def convert_keywords_to_keys(message: str) -> str:
    """Replace each keyword in ``message`` with its key in a study file.

    >>> print(convert_keywords_to_keys('Pass `y_axis={"ours": "up"}` and `allow_missing=True`, and give `root=`.'))
    Pass `y_axis: "up"` in the prediction of ours and `allow_missing: True`, and give `data`.
    """
    message = re.sub(r'`(?!only=)([a-z_]+)=\{"([^`]*?)": ([^`]*)\}`', r"`\1: \3` in the prediction of \2", message)
    return KEYWORD.sub(
        lambda match: f"`{': '.join(filter(None, match.groups()))}`", message.replace("`root=", "`data=")
    )


@contextmanager
def rename_keywords(names: Mapping[str, str]) -> Iterator[None]:
    """Make an `InputError` from within the ``with`` block name a notebook's parameters instead of keywords.

    Parameters
    ----------
    names
        The notebook's parameter for each keyword that has another name, as in ``{"root": "data"}``.
    """
    try:
        yield
    except InputError as error:
        for keyword, name in names.items():
            error.args = (str(error).replace(f"`{keyword}=", f"`{name}="),)
        raise


def _convert_keyword(match: re.Match[str]) -> str:
    option, value = match.groups()
    if value in ("", "True"):
        return format_flag(option)
    try:
        argument = format_argument(ast.literal_eval(value))
        return f"{format_flag(option)} {argument if '…' in argument else shlex.quote(argument)}"
    except SyntaxError, ValueError:  # not a keyword, but quoted user input
        return match[0]
