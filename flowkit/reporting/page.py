"""The API of notebooks: parameter validation, the page of tables and figures, and the grading of exercises."""

import ast
import copy
import io
import itertools
import json
import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import pandas as pd
import xarray as xr
from IPython import get_ipython
from IPython.display import HTML, display
from matplotlib import pyplot, rc_context
from matplotlib.figure import Figure

from flowkit.checks import check
from flowkit.checks.registry import COLUMNS, CheckFunction
from flowkit.checks.status import classify_variants, order_worst_pairs
from flowkit.datasets.ground_truth import PARTS
from flowkit.errors import InputError, format_argument, make_unknown_error
from flowkit.io.files import AnyPath, expand_path, to_portable_path
from flowkit.metrics.registry import ScoreKey
from flowkit.options import get_changed_fields
from flowkit.plots.style import (
    PAPER_WIDTHS,
    TRUETYPE_RC_PARAMS,
    PaperFigure,
    add_fallback_fonts,
    add_source_note,
    fit_figure,
)
from flowkit.protocols import POOLED
from flowkit.reporting.exports import OVERVIEW_EXPORTS, REPORT_EXPORTS, ExportDirectory
from flowkit.reporting.image_grid import build_worst_pair_grid
from flowkit.reporting.markup import DARK_CHART_STYLE, encode_data_uri, render_macro
from flowkit.reporting.summary import build_mci_table, collect_warnings, merge_equal_verdicts, summarize_ranking
from flowkit.reporting.table import Table
from flowkit.reporting.tables import build_difference_table, build_frame_table, build_score_table
from flowkit.results.aggregation import get_averaging
from flowkit.results.files import ScoredFiles
from flowkit.results.metadata import get_metadata
from flowkit.results.provenance import compute_fingerprint, format_command, get_run_options
from flowkit.results.scores import Difference, require_column
from flowkit.results.validation import Results, as_results


def grade(answer: Callable[..., object], cases: Iterable[tuple[tuple, object]], hint: str) -> None:
    """Print "Correct.", or else "Not yet" with a hint.

    Parameters
    ----------
    answer
        The learner's function.
    cases
        For each call, its arguments and the expected value, with a relative tolerance of 0.001.
    hint
        What to print if the function returns the right shape but a wrong value.

    Examples
    --------
    >>> grade(abs, [((np.array([-1, 3]),), 2)], "average them.")
    Not yet: it returns an array of shape (2,) where one number is needed. Is a .mean() missing?
    """
    for arguments, expected in cases:
        mistake = _describe_mistake(answer, copy.deepcopy(arguments), np.asarray(expected, float), hint)
        if mistake:
            print(f"Not yet: {mistake}")
            return
    print("Correct.")


def _describe_mistake(answer: Callable[..., object], arguments: tuple, expected: np.ndarray, hint: str) -> str:
    """Return how ``answer(*arguments)`` differs from ``expected``: ``hint`` for a wrong value, and "" if equal."""
    try:
        returned = answer(*arguments)
    except Exception as error:
        return f"it raises {type(error).__name__}: {error}"
    if returned is None:
        return "it returns nothing. Is a return missing?"
    if callable(returned):
        return "it returns a function. Are the brackets missing, as in .mean()?"
    try:
        values = np.asarray(returned, float)
    except TypeError, ValueError:
        return f"it returns something of the type {type(returned).__name__}, where numbers are needed."
    if values.ndim and not expected.ndim:
        return f"it returns an array of shape {values.shape} where one number is needed. Is a .mean() missing?"
    if values.shape != expected.shape:
        return f"it returns the shape {values.shape}, where {expected.shape} is needed."
    return "" if np.allclose(values, expected, rtol=1e-3, equal_nan=True) else hint


def notebook_options(named: Mapping[str, object], options: Mapping[str, object]) -> dict[str, object]:
    """Merge a notebook's parameters into keywords, and raise `InputError` for an undeclared papermill parameter.

    Parameters
    ----------
    named
        The options that have a notebook parameter. A value of None is omitted.
    options
        Any other options.
    """
    _validate_injected_parameters()
    if not isinstance(options, Mapping):
        raise InputError(
            f"The parameter options is {options!r}; expected a dict. With papermill, pass it with -y instead of -p."
        )
    keywords = {name: value for name, value in named.items() if value is not None}
    for name, value in options.items():
        if keywords.setdefault(name, value) != value:
            raise InputError(
                f"The parameter {name} is {keywords[name]!r}, but options sets it to {value!r}. Remove one."
            )
    return keywords


def _validate_injected_parameters() -> None:
    """Raise `InputError` if the cell that papermill injected sets a name that the cell before it does not."""
    shell = get_ipython()
    input_history = shell.user_ns["In"] if shell else []
    for previous_cell, cell in itertools.pairwise(input_history):
        if not cell.startswith("# Parameters\n"):
            continue
        declared = _list_assigned_names(previous_cell)
        for name in _list_assigned_names(cell):
            if declared and name not in declared:
                advice = " Pass any other keyword of evaluate in options." if "options" in declared else ""
                raise InputError(f"{make_unknown_error('parameter', name, declared)}{advice}")


def _list_assigned_names(source: str) -> list[str]:
    nodes = ast.walk(ast.parse(source))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


class AveragingRule(NamedTuple):
    """How a convention averages one metric over pairs."""

    is_pooled: bool
    """Whether the score is the ratio of the sums over all pairs, instead of the mean of the pairs' ratios."""
    empty_score: float
    """What a pair with an empty region contributes to a per-image mean: 0, or NaN if it is excluded."""
    subset_labels: list[str]
    """The labels whose values are scored separately, such as Sintel's pass."""
    balance_labels: list[str]
    """The labels whose values are pooled separately and then averaged, such as RobustSpring's corruption."""
    substitutes: Mapping[str, str]
    """By the name of a sum, the variable that the convention reads instead. Only Spring has any."""


def get_averaging_rule(results: Results, metric: str) -> AveragingRule:
    """Return how the results' convention averages a metric, in any region but a band of speed or a body part.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    metric
        The metric's name.
    """
    results = as_results(results)
    metadata = get_metadata(results)
    convention = metadata.convention
    is_balanced = metadata.has_label(metadata.balance_label) and convention.name != POOLED
    return AveragingRule(
        is_pooled=get_averaging(results, ScoreKey(metric, "all")) == POOLED,
        empty_score=0 if convention.empty_is_zero and "pixels" in metadata.get_metric(metric).needs else np.nan,
        subset_labels=[metadata.get_label_coordinate(metadata.subset_label)] if metadata.subset_label else [],
        balance_labels=[metadata.balance_label] if is_balanced else [],
        substitutes={name: other for name, other in convention.subpixel_statistics.items() if other in results},
    )


class _Document:
    """The methods that `Page` and `Overview` share."""

    results: xr.Dataset | None = None
    verdicts: pd.DataFrame | None = None
    _export: ExportDirectory | None = None

    def show(
        self,
        content: Table | xr.DataArray | pd.DataFrame | Figure | None,
        title: str | None = None,
        *,
        name: str | None = None,
        notes: Sequence[str] = (),
        across: str = "estimator",
        beside: Mapping[str, xr.DataArray] | None = None,
        folded: bool = False,
    ) -> None:
        """Display a table or a figure with its caption, and export it.

        Parameters
        ----------
        content
            An array from `scores`, which gets its best values in bold and its footnotes; the result of `table`,
            `check` or `compare`; any other array or DataFrame; or a figure. None displays nothing.
        title
            A table's title, or a figure's caption. An array of scores has a default.
        name
            The stem of the exported files. An array of scores has a default, such as ``epe-by-scene``.
        notes
            Additional footnotes for a table.
        across
            The dimension of an array that becomes the table's columns.
        beside
            Additional columns for an array's table, by heading. Each has the values of its first method.
        folded
            Whether a table is collapsed until the reader opens it.
        """
        if content is None or getattr(content, "size", 1) == 0:
            return
        if isinstance(content, Figure):
            self._show_figure(content, title or "", name or title or "figure")
            return
        if isinstance(content, pd.DataFrame) and list(content) == COLUMNS:
            _display_macro("verdicts", merge_equal_verdicts(content), self.results and get_metadata(self.results))
            return

        if isinstance(content, Table):
            table = copy.copy(content)
            table.title = title or table.title
        elif isinstance(content, xr.DataArray) and content.dtype.kind in "fi" and self.results is not None:
            table = build_score_table(
                self.results, content, title, across=across, beside=beside, verdicts=self.verdicts
            )
        elif self.results is not None and set(getattr(content, "columns", ())).issuperset(Difference._fields):
            table = build_difference_table(self.results, content, title, verdicts=self.verdicts)
        else:
            table = self._build_frame_table(_to_frame(content), title or "Table")
        table.name = name or table.name
        table.notes = [*table.notes, *([notes] if isinstance(notes, str) else notes)]
        if self._export:
            self._export.write_table(table)
        _display_macro("page_table", table, folded)

    def heading(self, title: str, text: str = "") -> None:
        """Display the heading of a section that not every report has.

        Parameters
        ----------
        title, text
            The heading, and a paragraph below it.
        """
        _display_macro("section", title, text)

    def _build_frame_table(self, frame: pd.DataFrame, title: str) -> Table:
        """Return ``frame`` as a table with ``title``, and mark the methods in its index level ``Method``."""
        if self.results is None or "Method" not in frame.index.names:
            return build_frame_table(frame, title)
        status = classify_variants(self.results, self.verdicts)
        table = build_frame_table(frame.rename(index=status.format_name, level="Method"), title)
        table.notes += status.describe()
        return table

    def _show_figure(self, figure: Figure, caption: str, name: str) -> None:
        """Display ``figure`` with ``caption``, export it as the PDF ``name``, and close it.

        The PDF and the SVG for narrow screens have the width of a paper's column, unless ``figure`` has the page's.
        """
        has_footer = figure.get_supxlabel() if figure.get_constrained_layout() else figure.texts
        if self.results is not None and not has_footer:
            add_source_note(figure, get_metadata(self.results).title)
        add_fallback_fonts(figure)
        inches = figure.get_figwidth()
        sources = [_encode_svg(figure)]
        if inches > PAPER_WIDTHS["column"] + 0.01 and abs(inches - PAPER_WIDTHS["page"]) > 0.01:
            sources.append(_encode_svg(fit_figure(figure, "column")))
        pdf_url = ""
        if self._export:
            pdf = io.BytesIO()
            figure.set_layout_engine(None)  # reuse the layout of the last SVG
            with rc_context(TRUETYPE_RC_PARAMS):
                figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
            pdf_url = _get_relative_url(self._export.write_figure(name, caption, pdf.getvalue()))
        pyplot.close(figure)
        _display_macro("figure", sources, caption, inches, pdf_url)


class Page(_Document):
    """One benchmark's report, with the attributes ``files`` (a `ScoredFiles`) and ``verdicts`` (from `check`).

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    export
        The directory to which each displayed table and figure is written. It holds the files of one run.
    force
        Whether to replace files in ``export`` that this benchmark's export did not write, or that were edited since.
    paths_from
        The directory that the results' relative paths are resolved against.
    extra_checks
        Custom checks, as for `check`. They are included in ``verdicts`` and in the badges of `title`.
    """

    results: xr.Dataset
    verdicts: pd.DataFrame

    def __init__(
        self,
        results: Results,
        export: AnyPath | None = None,
        *,
        force: bool = False,
        paths_from: AnyPath = ".",
        extra_checks: Sequence[CheckFunction] = (),
    ) -> None:
        self.results = as_results(results)
        self.files = ScoredFiles(self.results, paths_from)
        self._metadata = get_metadata(self.results)
        self.verdicts = check(self.results, extra_checks=extra_checks)
        if export:
            self._export = ExportDirectory(export, self._metadata.benchmark, REPORT_EXPORTS, force, [self.results])

    def title(self, title: str | None = None, *, with_lead: bool = True) -> None:
        """Display what was scored, which method leads, and a badge for each warning and failure.

        Parameters
        ----------
        title
            By default, the dataset's name.
        with_lead
            Whether to say which method leads.
        """
        summary = summarize_ranking(self.results, self.verdicts) if with_lead else ""
        _display_macro("page_title", title, self._metadata, summary, collect_warnings(self.results, self.verdicts))

    def show_evidence(self, title: str, evidence: Mapping[str, xr.DataArray], verdicts: pd.DataFrame) -> None:
        """Display a collapsed table of the values behind one check, followed by its verdicts. It is not exported.

        Parameters
        ----------
        title
            The question that the check answers.
        evidence
            The table's columns by heading, each along ``estimator``. If it is empty, there is no table.
        verdicts
            The result of `verdict`. If it is empty, the check does not apply, and nothing is displayed.
        """
        if verdicts.empty:
            return
        table = None
        if evidence:
            columns = xr.Dataset({heading: values.reset_coords(drop=True) for heading, values in evidence.items()})
            frame = columns.sel(estimator=list(verdicts.index)).rename(estimator="Method").to_dataframe()
            table = self._build_frame_table(frame, title)
        _display_macro("evidence", title, table, verdicts)

    def show_mci_scale(self) -> None:
        """Display and export each method's MCI beside that of zero flow and of the ground truth, if it was scored."""
        self.show(build_mci_table(self.results, self.verdicts))

    def pictures(self, pairs: Sequence[str], metric: str, region: str) -> None:
        """Display the frames, the ground truth, and each variant's flow and error (of its first seed) for some pairs.

        The dataset's terms of use precede the images.

        Parameters
        ----------
        pairs
            The pairs' ids, such as `worst_pairs` returns. Each is labelled with the methods whose worst pair it is.
        metric, region
            The score to display beside each method.
        """
        key = require_column(self.results, metric, region)
        status = classify_variants(self.results, self.verdicts)
        orders = order_worst_pairs(self.results, key, status)
        image_grids = []
        unreadable_pairs = []
        for pair in pairs:
            try:
                self.files.read_arrays(pair)
                image_grids.append(build_worst_pair_grid(self.files, self.results, key, pair, orders, status))
            except InputError:  # the message is dropped, since it may contain paths that the user did not type
                unreadable_pairs.append(pair)
        _display_macro("worst_pairs", image_grids, unreadable_pairs, orders, self._metadata, self.files)

    def definitions(self) -> None:
        """Display the formula and the source of each metric, and the meaning of each region."""
        _display_macro("definitions", self._metadata, PARTS)

    def provenance(self, template: str | None = None) -> None:
        """Display the command, the options, the versions and the fingerprint of the run.

        Parameters
        ----------
        template
            The value of ``--template`` in the command, if it is not the benchmark's default.
        """
        metadata = self._metadata
        run_options = {"convention": metadata.convention.name} | get_changed_fields(get_run_options(self.results))
        entries = {"Run": _format_options(run_options)}
        for method in self.files.methods:
            entries[f"Method {method}"] = _format_options(get_changed_fields(metadata.get_prediction_options(method)))
            if model := metadata.by_method[method].model:
                entries[f"Model of {method}"] = _format_model(json.loads(model), self.results.sel(estimator=method))
        entries["Data"] = metadata.source or metadata.data_path
        if metadata.is_synthetic:
            entries["Data"] = "synthetic, generated by flowkit"
        entries["Versions"] = metadata.versions
        entries["Fingerprint"] = compute_fingerprint(self.results) or "none: the inputs were not hashed"
        index = None
        with suppress(InputError):
            index = self.files.index
        command = format_command(self.results, index)
        if template and command:
            command += f" --template {shlex.quote(to_portable_path(template))}"
        _display_macro("provenance", command, entries)


class Overview(_Document):
    """A study's overview. Its attribute ``benchmarks`` holds the results Datasets by name.

    Parameters
    ----------
    results_by_name
        Results Datasets or files, by the benchmarks' names in the study.
    export
        The directory to which each displayed table and figure is written. It holds the files of one study.
    force
        Whether to replace files in ``export`` that an overview did not write, or that were edited since.
    """

    def __init__(
        self, results_by_name: Mapping[str, Results], export: AnyPath | None = None, *, force: bool = False
    ) -> None:
        self.benchmarks = {name: as_results(results) for name, results in results_by_name.items()}
        self._sources = results_by_name
        self._metadata = {name: get_metadata(results) for name, results in self.benchmarks.items()}
        if export:
            self._export = ExportDirectory(export, "an overview", OVERVIEW_EXPORTS, force, self.benchmarks.values())

    def title(self, title: str | None = None) -> None:
        """Display the study's title.

        Parameters
        ----------
        title
            By default, a list of the benchmarks that says which are synthetic.
        """
        _display_macro("overview_title", title, self._metadata)

    def links(self) -> None:
        """Display each benchmark's leading method and badges, with a link to its report if that exists."""
        entries = []
        for name, results in self.benchmarks.items():
            verdicts = check(results)
            url = _find_report_url(self._sources[name])
            summary = summarize_ranking(results, verdicts)
            badges = collect_warnings(results, verdicts)
            entries.append((name, url, summary, badges, self._metadata[name].is_synthetic))
        _display_macro("links", entries)

    def provenance(self, command: str) -> None:
        """Display the command, the fingerprints and the versions of the study.

        Parameters
        ----------
        command
            The command that runs this study.
        """
        entries = {f"Fingerprint of {name}": compute_fingerprint(results) for name, results in self.benchmarks.items()}
        entries["Versions"] = get_metadata(next(iter(self.benchmarks.values()))).versions
        _display_macro("provenance", command, entries)


def _format_model(record: dict[str, object], results: xr.Dataset) -> str:
    """Return the fields of a model's ``record``, and the mean runtime in that one method's ``results``."""
    if "runtime" in results and results["runtime"].count():
        record["runtime"] = f"{results['runtime'].mean().item():,.1f} ms per pair"
    texts = {name: f"{value:,}" if type(value) is int else format_argument(value) for name, value in record.items()}
    return "; ".join(f"{name.replace('_', ' ')}: {text}" for name, text in texts.items())


def _display_macro(macro: str, *arguments: object) -> None:
    display(HTML(render_macro(macro, *arguments)))


def _encode_svg(figure: Figure) -> str:
    """Return ``figure`` as a data URI. flowkit's figures follow dark mode; any other keeps its colours."""
    buffer = io.BytesIO()
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)  # with an engine, savefig draws twice
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    figure.set_layout_engine(engine)
    svg = buffer.getvalue()
    if isinstance(figure, PaperFigure):
        svg = svg.replace(b"</defs>", DARK_CHART_STYLE + b"</defs>", 1)
    return encode_data_uri("svg+xml", svg)


def _to_frame(content: object) -> pd.DataFrame:
    """Convert a DataArray, Series or DataFrame to a DataFrame, and raise `InputError` for any other ``content``."""
    if isinstance(content, xr.DataArray):
        content = content.to_series()
    if not isinstance(content, pd.DataFrame | pd.Series):
        raise InputError(
            f"The content has the type {type(content).__name__}; expected a Table, DataArray, DataFrame or Figure. "
            "For a Dataset, pass one of its variables, such as epe."
        )
    return pd.DataFrame(content)


def _find_report_url(results: Results) -> str:
    """Return the URL of the report beside a results file, or "" if there is none."""
    if isinstance(results, xr.Dataset):
        return ""
    path = expand_path(results).with_name("report.html")
    return _get_relative_url(path) if path.exists() else ""


def _get_relative_url(path: Path) -> str:
    """Return the URL of ``path`` from the working directory, or "" if it would reveal the home directory's name."""
    home = expand_path("~")
    if path.is_relative_to(home):
        path = home.resolve() / path.relative_to(home)  # the working directory has no symbolic links either
        if not Path.cwd().is_relative_to(home.resolve()):
            return ""
    try:
        return quote(Path(os.path.relpath(path)).as_posix())
    except ValueError:  # on Windows there is no relative path to another drive
        return path.absolute().as_uri()


def _format_options(options: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = {format_argument(value)}" for name, value in options.items()) or "–"
