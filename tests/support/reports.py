"""Run report notebooks in this process, and parse their pages, tables and figures. Only public names are used."""

import csv
import html
import re
import uuid
from contextlib import contextmanager, nullcontext
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple
from unittest.mock import MagicMock, patch

import nbformat
import numpy as np
from IPython.display import HTML
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

import flowkit as fk

NUMBER = r"−?\d[\d,]*\.?\d*"
PREDICTION_IMAGE = 'alt="prediction"'
"""The HTML that occurs once for each image of a prediction on a page."""


def parse_number(text):
    return float(text.replace("−", "-").replace(",", ""))


def parse_numbers(text):
    return [parse_number(match) for match in re.findall(NUMBER, text)]


def normalize_label(text):
    """Return `text` with "truth" and "ground_truth" spelled "ground truth"."""
    return re.sub(r"(ground[ _-])?truth", "ground truth", text)


class TableCell(NamedTuple):
    """One cell of a Markdown table."""

    text: str
    bold: bool
    underlined: bool

    @property
    def numbers(self):
        return parse_numbers(self.text)

    def shows_value(self, value):
        """Return whether the cell's first number equals `value`, rounded to the displayed precision."""
        if np.isnan(value):
            return self.text == "–"
        first_number = re.search(NUMBER, self.text)[0]
        resolution = 10.0 ** -len(first_number.partition(".")[2])
        return abs(parse_number(first_number) - value) <= 0.51 * resolution + 1e-6 * abs(value)


class Report:
    """The output of a template: the HTML in `page`, and the exported `tables` and `figures` by file stem."""

    def __init__(self, export_directory, page, figures_by_pdf):
        self.export_directory = export_directory
        self.page = page
        self.figures = {path.stem: figures_by_pdf[path.read_bytes()] for path in export_directory.glob("figures/*.pdf")}
        self.tables = {path.stem: _parse_markdown_table(path) for path in export_directory.glob("tables/*.md")}

    def read_markdown(self, name):
        return (self.export_directory / f"tables/{name}.md").read_text("utf-8")

    def read_csv(self, name):
        with open(self.export_directory / f"tables/{name}.csv", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def read_latex_numbers(self, name):
        body = (self.export_directory / f"tables/{name}.tex").read_text("utf-8").partition(r"\midrule")[2]
        return parse_numbers(body.replace("$-$", "−").replace("$^2$", ""))

    def parse_page_tables(self):
        """Return a list of the numbers in each table body of the page."""
        bodies = re.findall(r"<tbody>(.*?)</tbody>", self.page, re.DOTALL)
        return [parse_numbers(html.unescape(re.sub(r"<[^>]*>", " ", body))) for body in bodies]


def _parse_markdown_table(path):
    """Return one dict per row, which maps each heading to a `TableCell`."""
    lines = [line for line in path.read_text("utf-8").splitlines() if line.startswith("| ")]
    header, _, *rows = (line[2:-2].replace("\\*", "∗").replace("\\", "").split(" | ") for line in lines)
    return [dict(zip(header, map(_parse_markdown_cell, row), strict=True)) for row in rows]


def _parse_markdown_cell(markdown):
    text = re.sub(r"\*\*|</?ins>", "", markdown).replace("∗", "*")
    return TableCell(text, bold="**" in markdown, underlined="<ins>" in markdown)


class HtmlDocument(HTMLParser):
    """The `tags`, the `links` and the whitespace-normalized `text` of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.links = []
        self._text_nodes = []
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(" ".join(self._text_nodes).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        if self.lasttag != "style":
            self._text_nodes.append(data)


@contextmanager
def capture_html():
    """Yield a list that receives the source of each `IPython.display.HTML` created in the block."""
    fragments = []
    initialize = HTML.__init__

    def initialize_and_record(self, text):
        initialize(self, text)
        fragments.append(text)

    with patch.object(HTML, "__init__", initialize_and_record):
        yield fragments


class _DisabledPlots:
    """A replacement for `fk.plots` whose functions return an empty object, which `Page.show` does not display."""

    def __getattr__(self, name):
        return lambda *arguments, **options: MagicMock(size=0)


def execute_cell(cell, variables, draw_figures=True):
    """Execute a code cell in `variables`, and return its HTML outputs. Disable `fk.plots` unless `draw_figures`."""
    if cell.cell_type != "code":
        return []
    plots = nullcontext() if draw_figures else patch.object(fk, "plots", _DisabledPlots())
    with plots, capture_html() as fragments:
        exec(cell.source, variables)
    return fragments


def _write_placeholder(figure, buffer, **options):
    """Replace `Figure.savefig`, which takes most of a report's time. The content identifies `figure`."""
    buffer.write(f"<svg id='{uuid.uuid4()}'></svg>".encode())


@contextmanager
def _disable_figure_rendering():
    with patch.object(Figure, "savefig", _write_placeholder), patch.object(ConstrainedLayoutEngine, "execute"):
        yield


def run_notebook(path, *, draw_figures=True, save_figures=True, **parameters):
    """Execute a notebook in this process with papermill's `parameters`, and return its HTML output and variables.

    `draw_figures=False` omits the figures of `fk.plots`, and `save_figures=False` builds them without rendering them.
    """
    variables = {}
    fragments = []
    with nullcontext() if save_figures else _disable_figure_rendering():
        for cell in nbformat.read(path, 4).cells:
            fragments += execute_cell(cell, variables, draw_figures)
            if "parameters" in cell.metadata.get("tags", ()):
                variables.update(parameters)
    pyplot.close("all")
    return "".join(fragments), variables


def run_template(name, directory, /, *, save_figures=True, **parameters):
    """Call `run_notebook` on a report template, and return a `Report`. `export` defaults to a path in `directory`."""
    fk.copy_notebooks(directory / "notebooks")
    export_directory = Path(parameters.setdefault("export", directory / f"export-{name}")).expanduser()
    figures_by_content = {}
    savefig = Figure.savefig if save_figures else _write_placeholder

    def save_and_record(figure, buffer, **options):
        savefig(figure, buffer, **options)
        figures_by_content[buffer.getvalue()] = figure

    with patch.object(Figure, "savefig", save_and_record):
        page, _ = run_notebook(directory / f"notebooks/reports/{name}.ipynb", **parameters)
    return Report(export_directory, page, figures_by_content)


def find_panel(figure, title):
    """Return the only axes of `figure` whose title starts with `title`."""
    (panel,) = (ax for ax in figure.axes if normalize_label(ax.get_title()).startswith(normalize_label(title)))
    return panel


def find_line(ax, label):
    """Return the x and y values of the only line with `label`."""
    (match,) = (line for line in ax.lines if normalize_label(line.get_label()) == normalize_label(label))
    return match.get_xydata().T


def get_tick_texts(labels):
    return [label.get_text() for label in labels]


def get_pdf_width(pdf):
    """Return the page width of the bytes `pdf`, in TeX points."""
    return float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) * 72.27 / 72
