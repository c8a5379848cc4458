"""The table model and its renderers."""

import csv
import io
import subprocess
import sys

import numpy as np
import pytest

import flowkit as fk


def test_csv_keeps_duplicate_headings_and_escapes_formulas():
    table = fk.Table("name", "@title", [("table", ["=1+1", " -x"])])
    table.add("table", [-1, np.nan])
    table.add("+heading", ["a-b", 0.25])
    assert list(csv.reader(io.StringIO(table.to_csv()))) == [
        ["table", "table", "'+heading", "table", "notes"],
        ["'=1+1", "-1", "a-b", "'@title", ""],
        ["' -x", "", "0.25", "'@title", ""],
    ]


@pytest.mark.slow
def test_text_formats_do_not_import_jinja_or_matplotlib():
    code = (
        "import sys, flowkit.reporting.summary, flowkit as fk;"
        "table = fk.Table('name', 'title', [('key', ['a'])]);"
        "table.to_text(), table.to_markdown(), table.to_csv(), table.to_latex();"
        "assert not {'jinja2', 'matplotlib'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
