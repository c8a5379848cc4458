"""Dialects and text encodings of pairs.csv, and the line numbers in its errors."""

import re

import pytest
from support.files import get_epe_and_pair_count, get_error_message

TABLE = "id,flow,density\na,t/a.flo,0.01\nb,t/b.flo,0.0025\n"


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n").replace("/", "\\"),
        "sep=;\nID;Flow;Density\na;t/a.flo;0,01\n;;\nb;t/b.flo;2,5E-03\n",
        'My pairs,,\n\n"density", "id", "flow",\n"0,010", a , t/a.flo,\n\n.0025,b,t/b.flo',
        TABLE.replace(",", "\t"),
    ],
)
def test_spreadsheet_csv_dialects_are_parsed(table, score_table):
    result = score_table(table)
    assert get_epe_and_pair_count(result, subset="density=0.01") == (0.5, 1)
    assert get_epe_and_pair_count(result, subset="density=0.0025") == (1, 1)


@pytest.mark.parametrize(
    ("table", "expected_pattern"),
    [
        (TABLE + "\na,t/b.flo,1\n", "line 5.*'a'.*line 2"),
        (TABLE.replace("flow", "truth"), "column flow.*truth"),
        (TABLE.replace("density", "flow"), "line 1.*flow.*twice"),
        (TABLE.replace("0.01", "0,01"), "line 2.*4 cells"),
        (TABLE.replace("t/b.flo", ""), "line 3.*flow"),
        (TABLE.replace("0.01", '"0.01'), "line 2"),
        ("id,flow\n", "rows"),
    ],
)
def test_invalid_table_error_has_line_number(table, expected_pattern, score_table):
    error = get_error_message(score_table(table))
    assert "pairs.csv" in error and re.search(expected_pattern, error)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("space", [" ", "\N{NO-BREAK SPACE}"])
def test_equal_labels_form_one_group_in_any_encoding(encoding, space, score_table):
    table = f"id,flow,site\r\na,t/a.flo,Zürich µ\r\nb,t/b.flo,Zürich{space}µ{space}\r\n"
    assert get_epe_and_pair_count(score_table(table.encode(encoding)), subset="site=Zürich µ") == (0.75, 2)
