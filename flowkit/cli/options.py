"""Create the command-line options from the option fields, and parse their values into keywords."""

import ast
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, get_args, get_origin

import click

from flowkit.errors import InputError, convert_keywords_to_flags, format_flag, make_unknown_error
from flowkit.options import (
    DIRECTORY_OPTIONS,
    OPTION_FIELDS,
    PREDICTION_OPTIONS,
    UNNAMED_ENSEMBLE,
    ModelOptions,
    get_choices,
)

_METAVARS = {
    "uncertainty": "DIR",
    "ensemble": "DIR,DIR…",
    "occlusion": "DIR",
    "backward": "DIR",
    "checkpoint": "PATH",
    "pad_to": "N",
    "batch_size": "N",
    "before": "N",
    "after": "N",
    "ran_at": "H,W",
    "only": "LABEL=VALUES",
    "metrics": "NAMES",
    "eps": "PX",
    "window": "PX",
}


def create_options(*names: str, of_model: bool = False) -> list[click.Option]:
    """Create the option for each of these fields of `PredictionOptions` and `RunOptions`, or of `ModelOptions`."""
    fields = ModelOptions.__annotations__ if of_model else OPTION_FIELDS
    options = []
    for name in names:
        field_type, meta = get_args(fields[name])
        description = convert_keywords_to_flags(meta.description)
        if choices := get_choices(field_type):
            description += f" [{'|'.join(choices)}]"
        metavar = _METAVARS.get(name, "VALUE")
        is_repeatable = get_origin(field_type) in (tuple, dict)
        if name in PREDICTION_OPTIONS and not of_model:
            metavar = f"[NAME=]{metavar}"
            is_repeatable = True
        options.append(
            click.Option(
                [format_flag(name)],
                is_flag=field_type is bool and not is_repeatable,
                default=None,
                multiple=is_repeatable,
                metavar=metavar,
                help=description,
            )
        )
    return options


EXECUTION_PARAMETERS = [
    click.Option(
        ["--workers"], type=click.IntRange(1), metavar="N", help="Pairs to score in parallel; by default one a core."
    ),
    click.Option(["--scheduler"], metavar="ADDRESS", help="Score on the Dask cluster with this scheduler."),
    click.Option(["--verify"], metavar="PATH", help="List the changes since this earlier output of --hash."),
    click.Option(["--strict"], is_flag=True, help="Exit with 1 if a check fails."),
]
SCORING_PARAMETERS = [
    click.Argument(["benchmark"]),
    click.Argument(["files"], nargs=-1),
    click.Option(["--data"], metavar="ROOT", help="The dataset's directory, or one ground truth file."),
    click.Option(["--pred"], multiple=True, metavar="[NAME=]DIR", help="A method's predictions. Repeat it for each."),
    *create_options(*OPTION_FIELDS),
    *EXECUTION_PARAMETERS,
    click.Option(
        ["--fail-if-worse-than"], metavar="RESULTS.nc", help="Exit with 1 if a headline score is worse than in these."
    ),
    click.Option(["--tolerance"], metavar="PERCENT", help="How much worse a score may be, such as 2%; by default 0%."),
]


def parse_predictions(arguments: Sequence[str]) -> dict[str, str]:
    """Parse each ``[NAME=]DIR`` into a path by method name. The default name is derived from the path."""
    from flowkit.datasets.sources import name_methods  # imported here, so that --help does not load numpy

    assignments = list(map(_split_name, arguments))
    default_names = iter(name_methods([path for name, path in assignments if not name]))
    predictions = {}
    for name, path in assignments:
        name = name or next(default_names)
        if name in predictions:
            raise InputError(
                f"Two methods are called '{name}'. Name each: --pred NAME=DIR. Group seeds with --variant."
            )
        predictions[name] = path
    return predictions


def parse_ensembles(arguments: Sequence[str]) -> dict[str, list[str]]:
    """Parse each ``[NAME=]DIR,DIR`` into member paths by ensemble name."""
    ensembles: dict[str, list[str]] = defaultdict(list)
    for argument in arguments:
        first, *others = argument.split(",")
        name, path = _split_name(first)
        ensembles[name or UNNAMED_ENSEMBLE] += [path, *others]
    return ensembles


def parse_arguments(assignments: Sequence[str]) -> dict[str, object]:
    """Parse each ``NAME=VALUE`` into a keyword argument.

    >>> parse_arguments(["iterations=12", "variant=small", "mixed=False"])
    {'iterations': 12, 'variant': 'small', 'mixed': False}
    """
    arguments: dict[str, object] = {}
    for assignment in assignments:
        name, separator, text = assignment.partition("=")
        if not (separator and name.isidentifier()):
            raise InputError(f"--argument is '{assignment}'; expected NAME=VALUE, such as iterations=12.")
        try:
            arguments[name] = ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
        except SyntaxError, ValueError:
            arguments[name] = text
    return arguments


def _split_name(argument: str) -> tuple[str, str]:
    """Split ``[NAME=]PATH``. Both parts may contain =, so prefer the longest path that exists, and then the first =."""
    tokens = argument.split("=")
    for index in range(len(tokens)):
        path = "=".join(tokens[index:])
        if is_existing_path(path):
            return "=".join(tokens[:index]), path
    name, separator, path = argument.partition("=")
    return (name, path) if separator else ("", argument)


def is_existing_path(path: str) -> bool:
    """Return whether ``path`` exists. It may start with ~."""
    return os.path.exists(os.path.expanduser(path))


def parse_keywords(options: Mapping[str, Any], methods: Collection[str]) -> dict[str, Any]:
    """Convert the ``options`` that were passed on the command line to the keywords of the public functions."""
    keywords = {option: value for option, value in options.items() if value not in (None, ())}
    for option in keywords.keys() & PREDICTION_OPTIONS:
        keywords[option] = _parse_method_values(option, keywords[option], methods)
    if "only" in keywords:
        keywords["only"] = defaultdict(list)
        for argument in options["only"]:
            label, _, values = argument.partition("=")
            keywords["only"][label] += values.split(",")
    return keywords


def _parse_method_values(option: str, arguments: Sequence[str], methods: Collection[str]) -> str | dict[str, str]:
    """Parse each ``NAME=VALUE``, for one method, and each bare ``VALUE``, for all methods.

    The values of a list option accumulate. Otherwise the last value counts; but among several methods, a named value
    overrides the bare one in either order.
    """
    flag = format_flag(option)
    is_cumulative = option in ("repair", "trained_on", "ensemble")
    assignments = []
    for argument in arguments:
        name = max((name for name in methods if argument.startswith(f"{name}=")), key=len, default="")
        if not name and "=" in argument and not is_existing_path(argument):
            raise InputError(f"{flag} {argument}: {make_unknown_error('method', argument.partition('=')[0], methods)}")
        assignments.append((name, argument.removeprefix(f"{name}=") if name else argument))

    shared_values = [value for name, value in assignments if not name]
    if shared_values and len(methods) > 1:
        if len(shared_values) > 1 and not is_cumulative:
            raise InputError(f"{flag} is given twice for one method. Name the method of each: {flag} NAME=VALUE.")
        if option in DIRECTORY_OPTIONS:
            return ",".join(shared_values)  # the public function decides which method it belongs to, or refuses
        if not is_cumulative:
            assignments.sort(key=lambda assignment: bool(assignment[0]))

    values: dict[str, str] = {}
    for name, value in assignments:
        for method in [name] if name else methods:
            values[method] = f"{values[method]},{value}" if is_cumulative and method in values else value
    return values
