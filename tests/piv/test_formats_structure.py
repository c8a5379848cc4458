"""A table's structure is read first, and a program's rules apply only if the file identifies the program."""

import numpy as np
import pytest
import scipy.io
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from support.files import get_epe_and_pair_count, get_error_message, write_file

import flowkit as fk

Y, X = np.meshgrid([8.0, 24, 40, 56], [8.0, 24, 40, 56, 72], indexing="ij")
U = 1 + (X - 0.5) / 20
V = (Y - 0.5) / 40 - 2
GROUND_TRUTH = np.dstack([1 + np.indices((64, 80))[1] / 20, np.indices((64, 80))[0] / 40 - 2])
IS_FLAGGED = (X == 24) & (Y == 40)
ZEROS = np.zeros_like(X)
TECPLOT_TITLES = 'VARIABLES="X pixel","Y pixel","U pixel","V pixel"'


def format_table(header, *columns, delimiter=",", mask=True):
    rows = zip(*(column[np.broadcast_to(mask, X.shape)] for column in columns), strict=True)
    return header + "\n" + "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def read_text(tmp_path):
    return lambda text, **options: fk.read_vectors(write_file(tmp_path / "a.txt", text), **options)


def assert_field(vectors, valid_mask):
    assert_allclose(vectors.flow, np.where(valid_mask[..., None], np.dstack([U, V]), np.nan), rtol=1e-6)
    assert_array_equal(vectors.x, X[0])


STATUSES = np.where(IS_FLAGGED, "Rejected", "Valid")
COMMENTS = np.full(X.shape, "first run")
OPENPIV = (X, Y, U, V, IS_FLAGGED.astype(int), ZEROS)
DANTEC_HEADER = ">>*HEADER*<<\n>>*DATA*<<\nx (pix)[pix]\ty (pix)[pix]\tU pix[pix]\tV pix[pix]\tStatus"
TEXT_COLUMNS = {
    "dantec status": format_table(DANTEC_HEADER, X, Y, U, V, STATUSES, delimiter="\t"),
    "named": format_table("# x\ty\tu\tv\tflags\tmask\tnote", *OPENPIV, COMMENTS, delimiter="\t"),
    "unnamed": format_table("# x\ty\tu\tv\tflags\tmask", *OPENPIV, COMMENTS, delimiter="\t"),
    "leading": format_table("run,x,y,u,v,flags,mask", COMMENTS, *OPENPIV),
    "booleans and an index": format_table(",x,y,u,v,flags,mask", X, X, Y, U, V, IS_FLAGGED, ZEROS > 0),
}


@pytest.mark.parametrize("name", TEXT_COLUMNS)
def test_text_columns_are_read(name, read_text):
    assert_field(read_text(TEXT_COLUMNS[name]), ~IS_FLAGGED)


@pytest.mark.parametrize("is_omitted", [IS_FLAGGED, X == 40, (Y == 24) | (X + Y < 20)])
def test_omitted_nodes_are_invalid(is_omitted, read_text):
    vectors = read_text(format_table("x;y;x-displacement;y-displacement", X, Y, U, V, delimiter=";", mask=~is_omitted))
    assert_field(vectors, ~is_omitted)
    assert "omits" in vectors.note


def test_complete_uneven_grid_is_unchanged(read_text):
    vectors = read_text(format_table("x,y,u,v", X**1.5, Y, U, V))
    assert vectors.valid.shape == X.shape and vectors.valid.all() and "note" not in vectors.attrs


@pytest.mark.parametrize("jitter", [IS_FLAGGED, np.random.default_rng(0).random(X.shape)])
def test_scattered_positions_are_rejected(jitter, read_text):
    with pytest.raises(fk.InputError, match=r"a\.txt has 20 vectors.*grid"):
        read_text(format_table("x,y,u,v", X + jitter, Y, U, V))


@pytest.mark.parametrize("values_per_line", [3, 5, 20])
def test_tecplot_block_packing(values_per_line, read_text):
    values = np.ravel([X, Y, U, V]).astype(str)
    lines = [" ".join(values[start : start + values_per_line]) for start in range(0, len(values), values_per_line)]
    header = f"{TECPLOT_TITLES}\nZONE I=5, J=4, DATAPACKING=BLOCK\n"
    assert_field(read_text(header + "\n".join(lines)), ZEROS == 0)
    with pytest.raises(fk.InputError, match=r"a\.txt"):
        read_text(header + "\n".join(lines[:-1]))


def test_flag_of_unknown_program_is_reported_and_not_interpreted(score_export):
    export = format_table(f'{TECPLOT_TITLES},"flag"\nZONE I=5, J=4', X, 64 - Y, U, -V, ZEROS + 1)
    result = score_export(export, ground_truth=GROUND_TRUTH)
    assert get_epe_and_pair_count(result)[0] < 1e-5
    assert result.get_score("yield", subset="all")["value"] == 100
    assert any("column flag was not interpreted" in note for note in result.json["notes"])


@pytest.mark.parametrize(
    ("header", "program"),
    [
        ("# x y u v", "another program"),
        ("x [m],y [m],u [m/s],v [m/s]", "not recorded"),
        ("x [mm],y [mm],Vx [m/s],Vy [m/s]", "another program"),
        ("x,y,velocity_u,velocity_v", "another program"),
    ],
)
def test_common_titles_identify_no_program(header, program, read_text):
    vectors = read_text(format_table(header, X, Y, ZEROS, ZEROS))
    assert (vectors.program, vectors.y_axis, vectors.valid.all()) == (program, "not recorded", True)


def test_mask_column_alone_requires_program(read_text):
    text = format_table("x,y,u,v,mask", X, Y, U, V, IS_FLAGGED)
    with pytest.raises(fk.InputError, match="`program=`"):
        read_text(text)
    assert_field(read_text(text, program="openpiv"), ~IS_FLAGGED)
    assert "mask was not interpreted" in read_text(text, program="other").note


@pytest.mark.parametrize("stage", ["original", "filtered", "smoothed"])
@pytest.mark.parametrize(
    ("pixel_size", "u_factor", "sign"), [(1, 1, 1), (1e-4, 0.05, 1), (1e-4, 0.05, -1), (2e-4, 2e-4, 1)]
)
def test_pivlab_mat_uses_last_stage_and_calibration(stage, pixel_size, u_factor, sign, tmp_path, score_export):
    y = Y + 1 if sign > 0 else 64 - (Y + 1)
    arrays = {
        "x": (X + 1) * pixel_size,
        "y": y * pixel_size,
        "calxy": pixel_size,
        "calu": u_factor,
        "calv": sign * u_factor,
    }
    stages = ["original", "filtered", "smoothed"]
    for index, name in enumerate(stages):
        error = stages.index(stage) - index
        fields = {"u": (U + error) * u_factor, "v": sign * V * u_factor, "typevector": 1.0 + IS_FLAGGED}
        arrays |= {f"{key}_{name}": values if error >= 0 else np.empty((0, 0)) for key, values in fields.items()}
    del arrays["typevector_smoothed"]
    scipy.io.savemat(tmp_path / "p.mat", arrays | {"units": "[m] respectively [m/s]"})

    result = score_export(tmp_path / "p.mat", ground_truth=GROUND_TRUTH)
    assert get_epe_and_pair_count(result)[0] < 1e-5
    assert result.get_score("yield", subset="all")["value"] == 95
    assert any(f"PIVlab's {stage} vectors" in note for note in result.json["notes"])


def test_real_pivview_calibration_matches_its_velocities(real):
    with xr.open_dataset(real / "exports/pivview.nc") as dataset:
        expected = dataset.velocity.values[0]
    series = fk.open_vectors(real / "exports", pattern="*.nc", units="m/s")
    assert (series.y_axis, series.flow.units, series.x.units) == ("up", "m/s", "m")
    assert_allclose(series.flow[0], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("dataset", "renames"),
    [
        (
            xr.Dataset(
                {"v_x": (("time", "y", "x"), U[None]), "v_y": (("time", "y", "x"), V[None])}, {"x": X[0], "y": Y[:, 0]}
            ),
            {"v_x": "u", "v_y": "v"},
        ),
        (
            xr.Dataset(
                {f"Civ1_{name}": ("vector", values.ravel()) for name, values in zip("UVXY", (U, V, X, Y), strict=True)}
            ),
            {"Civ1_U": "u", "Civ1_V": "v", "Civ1_X": "x", "Civ1_Y": "y"},
        ),
    ],
    ids=["pyorc", "uvmat"],
)
@pytest.mark.slow
def test_netcdf_error_shows_rename_that_makes_it_readable(dataset, renames, tmp_path, score_export):
    dataset.to_netcdf(tmp_path / "p.nc")
    message = get_error_message(score_export(tmp_path / "p.nc", ground_truth=GROUND_TRUTH))
    assert f".rename({renames})" in message
    with pytest.raises(fk.InputError, match=r"\.rename\("):
        fk.read_vectors(tmp_path / "p.nc")
    dataset.rename(renames).to_netcdf(tmp_path / "new.nc")
    assert get_epe_and_pair_count(score_export(tmp_path / "new.nc", "--y-axis down", GROUND_TRUTH))[0] < 1e-5
