"""Text exports of PIV programs. An exact field in each program's units, origin and y direction has an EPE of 0."""

import re

import numpy as np
import pytest
from support.files import get_error_message, write_file
from support.vector_grids import (
    COLUMN,
    HEIGHT,
    INVALID,
    PIXEL_SIZE,
    ROW,
    SCALE_FLAGS,
    TIME_STEP,
    U_WITH_NAN,
    U_WITH_OUTLIER,
    VELOCITY_SCALE,
    Y_DOWN,
    Y_UP,
    ZEROS,
    U,
    V,
    X,
    format_rows,
    get_epe,
)

import flowkit as fk

OPENPIV = "# x\ty\tu\tv\tflags\tmask\n" + format_rows(X, Y_UP, U_WITH_OUTLIER, -V, INVALID, ZEROS, delimiter="\t")
DAVIS_PIXEL_HEADER = '#DaVis 8.4.0 2D-vector 16 3 4 "" "pixel" "" "pixel" "displacement" "pixel"\n'
VECTORS_AT_START = "--vectors-at start"
DAVIS_FLAGS = f"{SCALE_FLAGS} --origin 40,20"
OPENPIV_LINES = OPENPIV.splitlines(keepends=True)


def format_dantec(delimiter, column_indices=range(11)):
    y_index = HEIGHT - 1 - ROW
    columns = {
        **{"x": (X - 16) / 16, "y": (Y_UP - 16) / 16, "x (pix)[pix]": COLUMN, "y (pix)[pix]": y_index},
        **{"x (mm)[mm]": COLUMN / 10, "y (mm)[mm]": y_index / 10, "U pix[pix]": U_WITH_OUTLIER, "V pix[pix]": -V},
        **{"U[m/s]": U_WITH_OUTLIER * VELOCITY_SCALE, "V[m/s]": -V * VELOCITY_SCALE, "Status": 16 * INVALID},
    }
    titles = [list(columns)[index] for index in column_indices]
    header = ">>*HEADER*<<\nFileID:DSExport.TAB\nGridSize:{Width=4, Height=3}\nTimeStamp:42.79\n>>*DATA*<<\n"
    return header + delimiter.join(titles) + "\n" + format_rows(*map(columns.get, titles), delimiter=delimiter)


def format_pivlab(header_lines, column_count, delimiter, pixel_size=1, velocity_scale=1, y_up=False):
    """Return a PIVlab export. A position is the window's first pixel (1-based) plus half its size; y up is H − y."""
    length = "px" if pixel_size == 1 else "m"
    velocity = "px/frame" if pixel_size == 1 else "m/s"
    titles = [f"x [{length}]", f"y [{length}]", f"u [{velocity}]", f"v [{velocity}]", "Vector type [-]"]
    header = [
        "PIVlab by W.Th. & E.J.S., ASCII chart output - 14-Mar-2024",
        f"FRAME: 1, filenames: A: a.tif & B: b.tif, conversion factor xy (px -> m): {pixel_size}, "
        f"conversion factor uv (px/frame -> m/s): {velocity_scale}",
        delimiter.join((titles + ["simple shear [1/s]"] * 9)[:column_count]),
    ]
    u = U_WITH_NAN if column_count == 4 else U_WITH_OUTLIER
    v = V
    x = COLUMN - 15.5 + 1 + 16
    y = ROW - 15.5 + 1 + 16
    if y_up:
        y = HEIGHT - y
        v = -V
    columns = [
        x * pixel_size,
        y * pixel_size,
        u * velocity_scale,
        v * velocity_scale,
        np.where(INVALID, 2, 1),
        *[V] * 9,
    ][:column_count]
    return "".join(header[line] + "\n" for line in header_lines) + format_rows(*columns, delimiter=delimiter, order="F")


INSIGHT = (
    'TITLE="a" VARIABLES="X mm", "Y mm", "U m/s", "V m/s", "CHC", DATASETAUXDATA MicrometersPerPixelX="100.0" '
    'DATASETAUXDATA OriginInImageY="0.000000" DATASETAUXDATA MicrosecondsPerDeltaT="2000.0" ZONE I=4, J=3, F=POINT\n'
) + format_rows(
    X / 10, -Y_DOWN / 10, U_WITH_OUTLIER * VELOCITY_SCALE, -V * VELOCITY_SCALE, np.where(INVALID, -1, 1), delimiter=", "
)
DAVIS_ROWS = format_rows(
    (X - 40) / 10,
    (20 - Y_DOWN) / 10,
    np.where(INVALID, 0, U * VELOCITY_SCALE),
    np.where(INVALID, 0, -V * VELOCITY_SCALE),
    delimiter=";",
)
TEXT_EXPORTS = {
    "openpiv": (OPENPIV, f"--y-axis up {VECTORS_AT_START}"),
    "openpiv masked": (
        "# x y u v flags mask\n" + format_rows(X, Y_DOWN, U_WITH_OUTLIER, V, ZEROS, INVALID),
        f"--y-axis down {VECTORS_AT_START}",
    ),
    "openpiv old": (format_rows(X, Y_UP, U_WITH_NAN, -V, U + 7), f"--y-axis up {VECTORS_AT_START}"),
    "openpiv sorted by x": (
        format_rows(X, Y_UP, U_WITH_OUTLIER, -V, INVALID, ZEROS, order="F"),
        f"--y-axis up {VECTORS_AT_START}",
    ),
    "openpiv scaled": (
        format_rows(X / 10, Y_UP / 10, U_WITH_NAN * 50, -V * 50),
        f"--program openpiv --y-axis up --units mm/s {SCALE_FLAGS} {VECTORS_AT_START}",
    ),
    "columns in another order": ("y,# x,v,u\n" + format_rows(Y_DOWN, X, V, U_WITH_NAN, delimiter=","), "--y-axis down"),
    "empty cells": (
        format_rows(X, Y_DOWN, U_WITH_NAN, V, U, delimiter=",").replace("nan", ""),
        f"--y-axis down {VECTORS_AT_START}",
    ),
    "spreadsheet": (
        "\ufeffsep=;\r\n" + OPENPIV.replace("\t", ";").replace(".", ",").replace("\n", ";\r\n;;\r\n"),
        f"--y-axis up {VECTORS_AT_START}",
    ),
    "pivlab headerless": (format_pivlab([], 5, ","), "--program pivlab --y-axis down"),
    "pivlab headerless under a title": (
        "Run 3 of the jet\n" + format_pivlab([], 5, ","),
        "--program pivlab --y-axis down",
    ),
    "pivlab headerless with 12 columns": (format_pivlab([], 12, " "), "--y-axis down"),
    "pivlab headerless with 13 columns": (format_pivlab([], 13, ","), "--y-axis down"),
    "pivlab 13": (format_pivlab([0, 1], 13, "\t"), ""),
    "pivlab with y up": (format_pivlab([0, 1, 2], 5, ",", PIXEL_SIZE, VELOCITY_SCALE, y_up=True), "--y-axis up"),
    "pivlab with a rounded factor": (
        format_pivlab([0, 1, 2], 5, ",", 1 / 7003, 1 / 7003).replace(str(1 / 7003), "0.0001428"),
        "",
    ),
    "another program, y up": ("x,y,u,v\n" + format_rows(X, Y_UP, U_WITH_NAN, -V, delimiter=","), "--y-axis up"),
    "pivlab titles": (format_pivlab([2], 4, "\t"), ""),
    "pivlab titles in metres": (format_pivlab([2], 5, " ", PIXEL_SIZE, VELOCITY_SCALE), SCALE_FLAGS),
    "pivlab factors": (format_pivlab([0, 1], 5, ",", PIXEL_SIZE, VELOCITY_SCALE), ""),
    "pivlab factors of 1": (format_pivlab([0, 1], 4, ","), ""),
    "pivlab 12": (format_pivlab([0, 1, 2], 12, ","), ""),
    "pivlab 14": (format_pivlab([0, 1, 2], 14, " ", PIXEL_SIZE, VELOCITY_SCALE), ""),
    "pivlab as tecplot": (
        "# PIVlab by W.Th. & E.J.S., TECPLOT output\n# x [px] y [px] u [px/frame] v [px/frame] isNaN?\n"
        'VARIABLES = "x", "y", "u", "v", "isNaN"\nZONE I=4, J=3, K=1\n'
        + format_rows(COLUMN + 1.5, ROW + 1.5, U_WITH_OUTLIER, V, INVALID),
        "",
    ),
    "insight": (INSIGHT, ""),
    "tecplot": (
        'TITLE = "jet"\nVARIABLES = "X pixel"\n"Y pixel"\n"U pixel"\n"V pixel"\nZONE T="a"\n I=4, J=3\nF=POINT\n'
        + format_rows(X, Y_UP, U_WITH_NAN, -V),
        "",
    ),
    "pivview": (
        'VARIABLES = "x", "y", "dx", "dy", "flag"\nZONE I=4, J=3\n'
        + format_rows(X, Y_UP, U_WITH_OUTLIER, -V, np.where(INVALID, 1, 3)),
        "",
    ),
    "davis 8": (
        '#DaVis 8.1.6 2D-vector 16 3 4 "position" "mm" "position" "mm" "velocity" "m/s"\n'
        + DAVIS_ROWS.replace(";", "\t").replace(".", ","),
        DAVIS_FLAGS,
    ),
    "davis in pixels": (DAVIS_PIXEL_HEADER + format_rows(X, Y_DOWN, U * ~INVALID, V * ~INVALID, delimiter="\t"), ""),
    "davis in pixels, y descending": (
        DAVIS_PIXEL_HEADER + format_rows(X, Y_UP, U * ~INVALID, -V * ~INVALID, delimiter="\t"),
        "",
    ),
    "davis in mm, y ascending": (
        "x [mm];y [mm];Vx [m/s];Vy [m/s]\n"
        + format_rows(X / 10, Y_DOWN / 10, U_WITH_NAN * VELOCITY_SCALE, V * VELOCITY_SCALE, delimiter=";"),
        f"{SCALE_FLAGS} --origin upper-left",
    ),
    "davis 10": ('#DaVis;10.1.2;2C vector field;16;3;4;"x";"mm";"y";"mm";"Velocity";"m/s"\n' + DAVIS_ROWS, DAVIS_FLAGS),
    "davis 10 with units in brackets": (
        '#DaVis 10.x 2C vector field 16 3 4 "x [mm]";"y [mm]";"Vx [m/s]";"Vy [m/s]"\n' + DAVIS_ROWS,
        DAVIS_FLAGS,
    ),
    "pivview in physical units": (
        "# Software: PIVTEC PIVview Module\n# var 1: 'x' - position X in [mm]\n# var 2: 'y' - position Y in [mm]\n"
        "# var 3: 'u' - velocity X in [m/s]\n# var 4: 'v' - velocity Y in [m/s]\n# var 5: 'flag' - 3=ValidData\n"
        'TITLE = "field"\nVARIABLES = "x", "y", "u", "v", "flag"\nZONE I=4, J=3, K=1, F=POINT\n'
        + format_rows(X / 10, Y_UP / 10, U_WITH_OUTLIER * VELOCITY_SCALE, -V * VELOCITY_SCALE, np.where(INVALID, 2, 3)),
        SCALE_FLAGS,
    ),
    "dantec": (format_dantec("\t"), ""),
    "dantec with an explicit origin": (format_dantec("\t"), f"--origin 0.5,{HEIGHT - 0.5}"),
    "dantec with commas": (format_dantec(","), ""),
    "dantec without pixels": (format_dantec("\t", [0, 1, 4, 5, 8, 9, 10]), f"{SCALE_FLAGS} --origin lower-left"),
    "pixels per second": (
        "x [px],y [px],u [px/s],v [px/s]\n"
        + format_rows(X, Y_DOWN, U_WITH_NAN / TIME_STEP, V / TIME_STEP, delimiter=","),
        "--y-axis down --time-step 2ms",
    ),
    "pixels per second from --units": (
        "x y u v\n" + format_rows(X, Y_DOWN, U_WITH_NAN / TIME_STEP, V / TIME_STEP),
        "--y-axis down --units px/s --time-step 2ms",
    ),
    "davis 10 titles": ("x [mm];y [mm];Velocity u [m/s];Velocity v [m/s]\n" + DAVIS_ROWS, DAVIS_FLAGS),
    "davis 10 with the magnitude": (
        "x [mm];y [mm];Velocity u [m/s];Velocity v [m/s];Velocity |V| [m/s]\n" + DAVIS_ROWS.replace("\n", ";1\n"),
        DAVIS_FLAGS,
    ),
    "davis 10 short titles": ("x [mm];y [mm];Vx [m/s];Vy [m/s]\n" + DAVIS_ROWS, DAVIS_FLAGS),
}


@pytest.mark.parametrize("name", TEXT_EXPORTS)
def test_exact_export_scores_zero(name, score_export):
    result = score_export(*TEXT_EXPORTS[name])
    assert get_epe(result) < (2e-4 if "rounded" in name else 1e-5)
    assert result.get_score("yield", subset="all")["value"] == pytest.approx(100 * 11 / 12)


@pytest.mark.parametrize("mode", ["window --window 16", "dense"])
def test_compare_modes_agree_on_linear_field(mode, score_export):
    assert get_epe(score_export(INSIGHT, f"--compare {mode}")) < 1e-5


def rearrange_export(export, column_order, sorts_by_y):
    """Return `export` as a spreadsheet saves it, with its columns in `column_order` and its header lines padded."""
    lines = [line.split(",") for line in export.splitlines()]
    header, rows = lines[: -X.size], lines[-X.size :]
    if sorts_by_y:
        rows.sort(key=lambda row: float(row[1]))
    padded_lines = [cells + [""] * len(column_order) for cells in header + rows]
    return "".join(",".join(cells[index] for index in column_order) + "\r\n" for cells in padded_lines)


@pytest.mark.parametrize("header_lines", [[0, 1, 2], [2]], ids=["full header", "titles"])
@pytest.mark.parametrize("column_order", [(0, 1, 2, 3), (1, 0, 3, 2), (2, 3, 0, 1), (0, 1, 2, 3, 4), (4, 3, 2, 1, 0)])
@pytest.mark.parametrize("sorts_by_y", [False, True])
def test_rearranged_pivlab_export_scores_zero_or_requires_program(header_lines, column_order, sorts_by_y, score_export):
    export = rearrange_export(format_pivlab(header_lines, len(column_order), ","), column_order, sorts_by_y)
    is_ambiguous = header_lines == [2] and len(column_order) == 4 and sorts_by_y
    if is_ambiguous:
        assert re.search(r"p\.txt.*--program", get_error_message(score_export(export, "--y-axis down")))
    assert get_epe(score_export(export, "--program pivlab" if is_ambiguous else "")) < 1e-5


def test_davis_with_shuffled_rows_requires_y_axis(score_export):
    export = DAVIS_PIXEL_HEADER + format_rows(*(column[[1, 0, 2]] for column in (X, Y_DOWN, U, V)))
    message = get_error_message(score_export(export))
    assert "p.txt" in message and "--y-axis" in message
    assert get_epe(score_export(export, "--y-axis down")) < 1e-5


@pytest.mark.parametrize("columns", [(X, Y_DOWN, U, V), (X, Y_DOWN, U, V, ZEROS + 1)], ids=["4", "5"])
@pytest.mark.parametrize("order", "CF")
def test_headerless_table_requires_program_in_any_row_order(columns, order, score_export):
    table = format_rows(*columns, order=order)
    message = get_error_message(score_export(table, "--y-axis down"))
    assert re.search(r"p\.txt.*\bheader\b", message)
    assert re.search(r"^\s+--program (\w+)", message, re.MULTILINE)[1] == "other"
    assert get_epe(score_export(table, "--y-axis down --program other")) < 1e-5


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_export_is_read_in_any_text_encoding(encoding, tmp_path, score_export):
    text = "Düse, 20 °C\nx [µm],y [µm],u [µm/s],v [µm/s]\n" + format_rows(
        100 * X, 100 * Y_DOWN, 5e4 * U, 5e4 * V, delimiter=","
    )
    path = write_file(tmp_path / "p.csv", text.encode(encoding))
    assert get_epe(score_export(path, f"--y-axis down {SCALE_FLAGS}")) < 1e-5


INVALID_EXPORTS = {
    "10 vectors.*grid needs 12": ("".join(OPENPIV_LINES[:6] + OPENPIV_LINES[8:]), ""),
    "line 14.*grid": (OPENPIV + OPENPIV_LINES[3], ""),
    "line 4.* 6 ": ("".join([*OPENPIV_LINES[:3], "48\t48\t1\n", *OPENPIV_LINES[4:]]), ""),
    "line 2": (OPENPIV.replace(OPENPIV_LINES[1], "16\t48\tn/a\t1\t0\t0\n"), ""),
    "line 1.*column v": (OPENPIV.replace("\tv", "\tw"), ""),
    "line 1.*column x": (OPENPIV.replace("x", "r"), ""),
    "8 vectors.*grid needs 12": ("".join(INSIGHT.splitlines(keepends=True)[:9]), ""),
    "units for u and v": (INSIGHT.replace("V m/s", "V mm/s"), ""),
    "--units": (INSIGHT.replace(" m/s", ""), ""),
    "--y-axis": ("x [mm],y [mm],u [m/s],v [m/s]\n" + format_rows(X / 10, Y_UP / 10, U, V, delimiter=","), SCALE_FLAGS),
    "--origin": (TEXT_EXPORTS["davis 8"][0], SCALE_FLAGS),
    "outside": (INSIGHT, "--origin nan,0"),
    "pixels.*--units": (format_rows(X / 8, Y_UP / 8, U, V), "--program openpiv --y-axis up"),
    "half a pixel": (
        format_rows(X * PIXEL_SIZE, Y_UP * PIXEL_SIZE, U, V),
        f"--program other --y-axis up --units mm/s {SCALE_FLAGS}",
    ),
    "mirrored": (format_pivlab([0, 1, 2], 5, ",", PIXEL_SIZE, -VELOCITY_SCALE), ""),
    "7 columns.*header": (format_rows(X, Y_UP, *[U] * 5), ""),
}


@pytest.mark.parametrize("expected_pattern", INVALID_EXPORTS)
def test_invalid_or_ambiguous_export_is_rejected(expected_pattern, score_export):
    error = get_error_message(score_export(*INVALID_EXPORTS[expected_pattern]))
    assert "p.txt" in error and re.search(expected_pattern, error)


@pytest.mark.parametrize(
    ("name", "shape", "invalid_count", "means"),
    [
        ("openpiv_flags.txt", (32, 40), 715, (3.544735, 15.60140)),
        ("openpiv_old.txt", (22, 30), 0, (-0.09287955, 5.137463)),
        ("insight_mm.vec", (63, 63), 353, (0.003017029, -0.002396126)),
        ("davis8.txt", (64, 64), 2530, (-1.185239, -1.294304)),
        ("pivlab.txt", (12, 10), 22, (5.019250e-05, -1.512282e-04)),
    ],
)
def test_real_text_exports_match_reference_values(name, shape, invalid_count, means, real):
    vectors = fk.read_vectors(real / "vectors" / name)
    assert (vectors.valid.shape, (~vectors.valid).sum()) == (shape, invalid_count)
    np.testing.assert_allclose(vectors.flow.astype(float).mean(["y", "x"]), means, rtol=1e-6)
