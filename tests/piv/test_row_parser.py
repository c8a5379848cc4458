"""The compiled parser agrees with `float`, and a file that differs from the first of its series is never misread."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.files import write_file

import flowkit as fk
from flowkit.piv.readers import load_matching_vectors, load_vectors
from flowkit.piv.row_parser import parse_rows

FORMATS = ["{:.0f}", "{:.2f}", "{:+.6f}", "{:.4e}", "{:.18e}", "{:+.9E}", "{:12.5g}", "{!r}"]
POSITIONS = [(x, y) for y in (16, 32) for x in (16, 32, 48)]


def create_cells(generator, count, max_exponent):
    values = generator.normal(size=count) * 10.0 ** generator.integers(-40, max_exponent, count)
    values[generator.random(count) < 0.05] = np.nan
    cells = [generator.choice(FORMATS).format(value) for value in values.tolist()]
    return [generator.choice(["nan", "NaN"]) if "N" in cell.upper() else cell for cell in cells]


def format_export(cells, header="x y u v", delimiter=" ", newline="\n"):
    rows = np.column_stack([POSITIONS, np.reshape(cells, (len(POSITIONS), -1))]).astype(str)
    return "".join(line + newline for line in [*header.splitlines(), *map(delimiter.join, rows)])


def test_numbers_equal_float_in_single_precision():
    cells = create_cells(np.random.default_rng(0), 5000, max_exponent=37)
    columns = np.empty((1, len(cells)))
    assert parse_rows("\n".join([*cells, ""]).encode(), b"\n", columns)
    assert_array_equal(columns[0].astype(np.float32), np.float32(list(map(float, cells))))


@pytest.mark.parametrize(
    "row",
    ["1", "1,", ",1", "1,2,3", "1 2", "1,2 3", "1,2.3.4", "1,2-3", "1,-", "1,2e", "1,2e+", "1,na", "1,nano", "1,0e999"],
)
def test_malformed_row_is_declined(row):
    assert parse_rows(b"1,2\n 3 , 4\r\n", b",\n", np.empty((2, 2)))
    assert not parse_rows(f"1,2\n{row}\n".encode(), b",\n", np.empty((2, 2)))


@pytest.mark.parametrize("row_count", [1, 3])
def test_other_row_count_is_declined(row_count):
    assert not parse_rows(b"1,2\n3,4\n", b",\n", np.empty((2, row_count)))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("delimiter", "decimal_mark"), [(" ", "."), (",", "."), ("\t", ","), (";", ",")])
def test_later_field_equals_float(delimiter, decimal_mark, newline, tmp_path):
    generator = np.random.default_rng(0)
    cells = [np.reshape(create_cells(generator, 12, max_exponent=8), (2, 3, 2)) for _ in range(10)]
    for index, field_cells in enumerate(cells):
        text = format_export(field_cells, delimiter=delimiter, newline=newline).replace(".", decimal_mark)
        write_file(tmp_path / f"{index}.txt", text.encode())
    expected = np.vectorize(float)(cells).astype(np.float32)
    expected[np.isnan(expected).any(axis=-1)] = np.nan
    assert_array_equal(fk.open_vectors(tmp_path).flow, expected)
    assert load_matching_vectors(tmp_path / "1.txt", load_vectors(tmp_path / "0.txt"))


def assert_series_agrees_with_single_file(directory, **options):
    """Assert that the series refuses 2.txt by name, or reads it as `read_vectors` does."""
    flow = fk.open_vectors(directory, **options).flow
    try:
        actual = flow[1].values
    except fk.InputError as error:
        if "2.txt" not in str(error):
            raise
    else:
        assert_array_equal(actual, fk.read_vectors(directory / "2.txt", **options).flow)


@pytest.mark.slow
def test_truncated_field_is_read_like_single_file_or_rejected(tmp_path):
    text = format_export([["-1.5e-01", "nan", 0, 0], ["2.25", "1e+1", 0, 1]] * 3, "# x y u v flags mask")
    write_file(tmp_path / "1.txt", text)
    for length in range(len(text)):
        write_file(tmp_path / "2.txt", text[:length])
        assert_series_agrees_with_single_file(tmp_path)


CELLS = np.arange(12).reshape(6, 2)
FLAGS = np.arange(6) % 2
TITLED = format_export(CELLS)
DIFFERING_FILES = {
    "column order": (TITLED, format_export(CELLS, "x y v u")),
    "row order": (TITLED, "x y u v\n" + "\n".join(TITLED.splitlines()[:0:-1])),
    "delimiter": (format_export(CELLS, delimiter=","), format_export(CELLS + 0.5, delimiter=";").replace(".", ",")),
    "added column": (TITLED, format_export(np.c_[CELLS, FLAGS], "x y u v valid")),
    "added row": (TITLED, TITLED + "16 16 1 1\n"),
    "empty flags": tuple(format_export(np.c_[CELLS, flags], "x y u v valid") for flags in (FLAGS * np.nan, FLAGS)),
    "flags, then quality": tuple(format_export(np.c_[CELLS, fifth], "") for fifth in (FLAGS, FLAGS + 0.5)),
    "quality, then flags": tuple(format_export(np.c_[CELLS, fifth], "") for fifth in (FLAGS + 0.5, FLAGS)),
}


@pytest.mark.parametrize("name", DIFFERING_FILES)
def test_differing_field_is_read_like_single_file_or_rejected(name, tmp_path):
    for index, text in enumerate(DIFFERING_FILES[name], start=1):
        write_file(tmp_path / f"{index}.txt", text)
    assert_series_agrees_with_single_file(tmp_path, program="openpiv")


@pytest.mark.parametrize(
    ("name", "old", "new", "is_match"),
    [
        ("vectors/pivlab.txt", b"1X-V1 001", b"b", True),
        ("vectors/pivlab.txt", b"0.0042423", b"0.005", False),
        ("vectors/insight_mm.vec", b"Run000001", b"Run000002", True),
        ("vectors/davis8.txt", b"#DaVis", b"#Davis", True),
        ("exports/dantec.txt", b"TimeStamp:42.79", b"TimeStamp:43", True),
    ],
)
def test_real_header_matches_unless_its_settings_differ(name, old, new, is_match, real, tmp_path):
    reference = load_vectors(real / name)
    content = (real / name).read_bytes()
    assert old in content
    vectors = load_matching_vectors(write_file(tmp_path / "2.txt", content.replace(old, new)), reference)
    assert (vectors is not None) == is_match
    if is_match:
        assert_array_equal(vectors.flow, reference.flow)
