"""Reading window vectors from array files, netCDF files and pivpy Datasets."""

import numpy as np
import pytest
import scipy.io
import xarray as xr
from support.files import get_error_message, write_file, write_flo
from support.vector_grids import (
    COLUMN,
    HEIGHT,
    INVALID,
    PIXEL_SIZE,
    ROW,
    SCALE_FLAGS,
    U_WITH_NAN,
    U_WITH_OUTLIER,
    VELOCITY_SCALE,
    WIDTH,
    Y_DOWN,
    Y_UP,
    ZEROS,
    U,
    V,
    X,
    compute_linear_flow,
    create_linear_flow,
    format_rows,
    get_epe,
)

import flowkit as fk


def test_pivpy_dataset_is_scored(tmp_path, score_export):
    arrays = {"u": U_WITH_OUTLIER, "v": -V, "chc": np.where(INVALID, 0, 1)}
    variables = {name: (("y", "x", "t"), array[..., None]) for name, array in arrays.items()}
    dataset = xr.Dataset(variables, {"x": X[0], "y": Y_UP[:, 0], "t": [0]})
    dataset.to_netcdf(tmp_path / "p.nc")
    assert fk.read_vectors(path_or_dataset=dataset).valid.sum() == 11
    assert get_epe(score_export(tmp_path / "p.nc", "--y-axis up")) < 1e-5
    with pytest.raises(fk.InputError, match="isel"):
        fk.read_vectors(dataset.isel(t=[0, 0]))


def create_pivpy_dataset(fifth_column, u=U_WITH_OUTLIER, **attributes):
    """Return a Dataset as pivpy 0.4.0 does: `chc` is a copy of the fifth column, and all units are "pix"."""
    arrays = {"u": u, "v": np.where(u == 0, 0, -V), "chc": fifth_column.astype(float)}
    variables = {name: (("y", "x", "t"), array[..., None], {"units": "pix"}) for name, array in arrays.items()}
    return xr.Dataset(variables, {"x": ("x", X[0], {"units": "pix"}), "y": Y_UP[:, 0], "t": [0]}, attributes)


@pytest.mark.parametrize(
    ("dataset", "options", "valid_count"),
    [
        (create_pivpy_dataset(ZEROS, U), {}, 12),
        (create_pivpy_dataset(INVALID, files=["run/field_0001.txt"]), {}, 11),
        (create_pivpy_dataset(U + 7, U, files=["run/field_0001.txt"]), {}, 12),
        (create_pivpy_dataset(INVALID), {"program": "openpiv"}, 11),
    ],
)
def test_pivpy_dataset_uses_openpiv_flags(dataset, options, valid_count):
    vectors = fk.read_vectors(dataset, **options)
    assert (vectors.valid.sum(), vectors.program, vectors.flow.attrs) == (valid_count, "OpenPIV", {})
    scorer = fk.Scorer("piv", y_axis="up", vectors_at="start", **options)
    scorer.update(dataset, create_linear_flow((HEIGHT + 7, WIDTH)))
    assert fk.summarize(scorer.results()).query("metric == 'epe'")["value"].iloc[0] < 1e-5


def test_ambiguous_or_all_zero_pivpy_dataset_is_rejected():
    with pytest.raises(fk.InputError, match="`program=`"):
        fk.read_vectors(create_pivpy_dataset(INVALID))
    with pytest.raises(fk.InputError, match="zeros"):
        fk.read_vectors(create_pivpy_dataset(ZEROS, ZEROS, files=["a.txt"]))


def test_vc7_error_gives_export_instructions(tmp_path, score_export, cli):
    file = write_file(tmp_path / "run/B00001.VC7", bytes(300))
    with pytest.raises(fk.InputError) as raised:
        fk.read_vectors(file)
    messages = [
        str(raised.value),
        *map(
            get_error_message, (score_export(file), score_export(file.parent), cli("convert", file, tmp_path / "a.flo"))
        ),
    ]
    assert all("B00001.VC7" in message and "lvpyio" in message for message in messages)


ARRAY_EXPORTS = {
    "grids": ({"x": X, "y": Y_DOWN, "u": U_WITH_NAN, "v": V}, "--y-axis down"),
    "upper-case axes": ({"X": X[0], "Y": Y_UP[:, 0], "U": U_WITH_NAN, "V": -V}, "--y-axis up"),
    "with scalar settings": ({"x": X, "y": Y_DOWN, "u": U_WITH_NAN, "v": V, "dx": 16, "dy": 16}, "--y-axis down"),
    "pivlab original variables": (
        {
            "x": X + 1,
            "y": Y_DOWN + 1,
            "u_original": U_WITH_OUTLIER,
            "v_original": V,
            "typevector_original": 1.0 + INVALID,
        },
        "--y-axis down",
    ),
    "x first": ({"x": X[0], "y": Y_DOWN[:, 0], "u": U_WITH_NAN.T, "v": V.T}, "--y-axis down"),
    "flat arrays": (
        {"x": X.ravel(), "y": Y_DOWN.ravel(), "u": U_WITH_OUTLIER.ravel(), "v": V.ravel(), "valid": ~INVALID.ravel()},
        "--y-axis down",
    ),
    "pivlab": (
        {"x": X + 1, "y": Y_DOWN + 1, "u": U_WITH_OUTLIER, "v": V, "typevector": 1.0 + INVALID},
        "--y-axis down",
    ),
    "openpiv": (
        {"x": X, "y": Y_UP, "u": U_WITH_OUTLIER, "v": -V, "flags": INVALID, "mask": ZEROS},
        "--y-axis up --vectors-at start",
    ),
    "in metres": (
        {"x": X * PIXEL_SIZE, "y": Y_UP * PIXEL_SIZE, "u": U_WITH_NAN * VELOCITY_SCALE, "v": -V * VELOCITY_SCALE},
        f"--y-axis up --units m/s {SCALE_FLAGS}",
    ),
}


def save_arrays(path, arrays):
    if path.suffix == ".mat":
        scipy.io.savemat(path, arrays)
    else:
        np.savez(path, **arrays)
    return path


@pytest.mark.parametrize("extension", [".mat", ".npz"])
@pytest.mark.parametrize("name", ARRAY_EXPORTS)
def test_exact_array_export_scores_zero(name, extension, tmp_path, score_export):
    arrays, options = ARRAY_EXPORTS[name]
    file = save_arrays(tmp_path / f"p{extension}", arrays)
    result = score_export(file, options)
    assert get_epe(result) < 1e-5
    assert result.get_score("yield", subset="all")["value"] == pytest.approx(100 * 11 / 12)
    assert fk.read_vectors(file).valid.sum() == 11


def test_full_size_arrays_are_dense_and_grids_require_options(tmp_path, score_export):
    y, x = np.indices((HEIGHT, WIDTH))
    u, v = compute_linear_flow(y, x)
    path = save_arrays(tmp_path / "p.npz", {"x": x * PIXEL_SIZE, "y": y * PIXEL_SIZE, "u": u, "v": v})
    assert get_epe(score_export(path)) < 1e-5

    arrays = {"x": X, "y": Y_DOWN, "u": U, "v": V}
    assert "--y-axis" in get_error_message(score_export(save_arrays(tmp_path / "p.npz", arrays)))
    assert "--program" in get_error_message(
        score_export(save_arrays(tmp_path / "p.npz", arrays | {"mask": ~INVALID}), "--y-axis down")
    )
    assert "2×4" in get_error_message(
        score_export(save_arrays(tmp_path / "p.npz", arrays | {"v": V[:2]}), "--y-axis down")
    )


def test_pivview_netcdf_requires_y_axis_and_single_plane(tmp_path, score_export):
    axes = ("depth", "height", "width")
    corners = {"coord_min": [16.0, 16, 0], "coord_max": [64.0, 48, 0], "units": "pixel", "coord_units": "pixel"}
    vectors = ((*axes, "components"), np.dstack([U_WITH_OUTLIER, -V])[None, ::-1], corners)
    dataset = xr.Dataset({"piv_data": vectors, "piv_flags": (axes, np.where(INVALID, 33, 1)[None, ::-1].astype("i1"))})
    dataset.to_netcdf(tmp_path / "p.nc", engine="scipy")
    assert get_epe(score_export(tmp_path / "p.nc", "--y-axis up")) < 1e-5
    assert "--y-axis" in get_error_message(score_export(tmp_path / "p.nc"))
    with pytest.raises(fk.InputError, match="plane"):
        fk.read_vectors(dataset.isel(depth=[0, 0]))


@pytest.mark.parametrize(
    ("name", "shape", "invalid_count", "means"),
    [("dantec.txt", (68, 95), 928, (-0.03825626, 0.8226275)), ("pivview.nc", (15, 31), 0, (-0.1519738, -0.02860429))],
)
def test_real_dantec_and_pivview_exports_match_reference_values(real, name, shape, invalid_count, means):
    vectors = fk.read_vectors(real / "exports" / name)
    assert vectors.valid.shape == shape
    assert (~vectors.valid).sum() == invalid_count
    assert vectors.flow.astype(float).mean(["y", "x"]).values == pytest.approx(means, rel=1e-6)
    assert vectors.flow.units == vectors.x.units == "px"


@pytest.mark.parametrize("export_format", ["text", "davis", "arrays"])
def test_export_includes_component_sigmas(export_format, tmp_path, cli):
    """The errors are 0.1 px in u and 0.3 px in v. sigma_u exceeds its error in one row, and sigma_v in two columns."""
    u = U_WITH_NAN + 0.1
    v = -(V + 0.3)
    sigma_u = np.where(ROW == 15.5, 0.11, 0.09)
    sigma_v = np.where(COLUMN > 40, 0.31, 0.1)
    physical = [X / 10, Y_UP / 10, *(VELOCITY_SCALE * column for column in (u, v, sigma_u, sigma_v))]
    options = f"{SCALE_FLAGS} --origin lower-left --y-axis up".split()
    if export_format == "arrays":
        file = save_arrays(
            tmp_path / "p.npz", {"x": X, "y": Y_UP, "u": u, "v": v, "sigma_u": sigma_u, "sigma_v": sigma_v}
        )
        options = ["--y-axis", "up"]
    elif export_format == "davis":
        titles = '"x [mm]";"y [mm]";"Vx [m/s]";"Vy [m/s]";"Uncertainty Vx [m/s]";"Uncertainty Vy [m/s]"'
        titles += ';"Uncertainty V [m/s]"'
        physical.append(ZEROS)
        file = write_file(
            tmp_path / "p.txt", f"#DaVis 10.x 2C vector field 16 3 4 {titles}\n" + format_rows(*physical, delimiter=";")
        )
    else:
        titles = "x [mm],y [mm],u [m/s],v [m/s],u_std [m/s],v_std [m/s]\n"
        file = write_file(tmp_path / "p.txt", titles + format_rows(*physical, delimiter=","))
    ground_truth = write_flo(tmp_path / "t.flo", create_linear_flow())
    result = cli("score", ground_truth, file, "--metrics", "within_sigma", "--json", *options)
    assert result.get_score("within_sigma", subset="all")["value"] == pytest.approx(100 * (3 + 6) / 22)
    assert fk.read_vectors(file).uncertainty.shape == (3, 4, 2)
