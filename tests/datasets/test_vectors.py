"""`open_vectors`, and the analyses of fields in physical units."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.files import write_custom_tree, write_file

import flowkit as fk
from flowkit.datasets import xarray_backend

Y, X = np.meshgrid(16.0 * np.arange(1, 6), 16.0 * np.arange(1, 8), indexing="ij")
CALIBRATION = {"pixel_size": "0.1mm", "time_step": "2ms"}


def write_field(path, u, v, header="x y u v", x=X, y=Y):
    columns = np.broadcast_arrays(x, y, u, v)
    np.savetxt(path, np.reshape(columns, (4, -1)).T, header=header)


def test_fields_are_in_numeric_order_on_their_own_grid(tmp_path):
    times = ["0.25", "0.5", "2", "10"]
    for time in times:
        write_field(tmp_path / f"t{time}.txt", float(time), np.where(X > 16, Y, np.nan))
    write_field(tmp_path / "mean.txt", 0, 0)
    write_file(tmp_path / "._t2.txt", b"junk")
    series = pickle.loads(pickle.dumps(fk.open_vectors(tmp_path)))
    assert series.pair.values.tolist() == [f"t{time}" for time in times]
    assert series.flow.dims == ("pair", "y", "x", "component") and "units" not in series.flow.attrs
    assert_array_equal(series.flow.sel(x=32, y=48), [[float(time), 48] for time in times])
    assert_array_equal(series.valid, np.broadcast_to(X > 16, (4, *X.shape)))


def test_files_are_read_only_when_selected(tmp_path):
    for index in (0, 2):
        write_field(tmp_path / f"{index}.txt", index, 0)
    write_file(tmp_path / "1.txt", "junk")
    flow = fk.open_vectors(tmp_path).flow
    assert flow.isel(pair=[0, 2], component=0).mean() == 1
    with pytest.raises(fk.InputError, match=r"1\.txt"):
        flow.load()


@pytest.mark.parametrize(
    "selection", [{}, {"pair": [2, 0]}, {"pair": 1, "y": slice(None, None, -2)}, {"x": [3, 0], "y": 2}, {"pair": []}]
)
def test_valid_reuses_only_the_same_selection_of_flow(selection, tmp_path):
    expected = np.random.default_rng(0).random((3, *X.shape)) < 0.5
    for index, valid_mask in enumerate(expected):
        write_field(tmp_path / f"{index}.txt", np.where(valid_mask, 1, np.nan), 0)
    series = fk.open_vectors(tmp_path)
    expected = series.valid.copy(data=expected)
    series.flow.isel(pair=[0, 2]).load()
    assert_array_equal(series.valid.isel(selection), expected.isel(selection))

    selected = series.isel(selection)
    selected.flow.values[...] = 0
    for path in tmp_path.iterdir():
        path.unlink()
    assert_array_equal(selected.valid, expected.isel(selection))


def test_uncertainty_is_calibrated_and_does_not_affect_valid(tmp_path):
    write_file(tmp_path / "1.txt", "x y u v sigma_u sigma_v\n16 16 1 2 nan nan\n32 16 1 2 4 6\n")
    series = fk.open_vectors(tmp_path, **CALIBRATION)
    assert_allclose(series.uncertainty[0], [[[np.nan, np.nan], [0.2, 0.3]]], rtol=1e-6)
    assert series.valid[0].all()


def test_field_with_other_calibration_is_rejected(tmp_path):
    header = 'VARIABLES="X mm","Y mm","U m/s","V m/s" DATASETAUXDATA MicrosecondsPerDeltaT="{}"'
    for index, time_step in enumerate([2000, 2000, 1000]):
        write_field(tmp_path / f"{index}.txt", 1, 0, header.format(time_step))
    flow = fk.open_vectors(tmp_path).flow
    assert flow[1, ..., 0].mean() == 1
    with pytest.raises(fk.InputError, match=r"2\.txt.*calibration"):
        flow.load()


@pytest.mark.parametrize(
    "changes", [{"x": X + 8}, {"x": X[1:], "y": Y[1:]}, {"header": "x [mm] y [mm] u [m/s] v [m/s]"}]
)
def test_field_with_other_grid_or_units_is_rejected(changes, tmp_path):
    write_field(tmp_path / "a1.txt", 1, 0)
    write_field(tmp_path / "b2.txt", 1, 0, **changes)
    with pytest.raises(fk.InputError, match=r"b2\.txt.*a1\.txt"):
        fk.open_vectors(tmp_path).load()
    assert fk.open_vectors(tmp_path, pattern="b*").valid.all()


def test_empty_or_ambiguous_directory_is_rejected(tmp_path):
    write_file(tmp_path / "B0001.vc7", b"")
    with pytest.raises(fk.InputError, match=r"B0001\.vc7"):
        fk.open_vectors(tmp_path)
    for name in ("1.txt", "1.dat"):
        write_field(tmp_path / name, 1, 0)
    with pytest.raises(fk.InputError, match="same field"):
        fk.open_vectors(tmp_path)


@pytest.mark.parametrize(
    ("header", "scales", "options", "units"),
    [
        ("x y u v", (1, 1), CALIBRATION, ("m", "m/s")),
        ("x y u v", (1, 1), CALIBRATION | {"units": "px"}, ("m", "m/s")),
        ("x [px] y [px] u [px] v [px]", (1, 1), CALIBRATION | {"units": "mm/s"}, ("mm", "mm/s")),
        ("x y u v", (0.1, 50), CALIBRATION | {"units": "mm/s"}, ("mm", "mm/s")),
        ("x [mm] y [mm] u [m/s] v [m/s]", (0.1, 0.05), CALIBRATION, ("m", "m/s")),
        ("x [mm] y [mm] u [m/s] v [m/s]", (0.1, 0.05), {}, ("mm", "m/s")),
    ],
)
def test_analyses_respect_units(header, scales, options, units, tmp_path):
    """The flow has a vorticity of 0.06 and a divergence of 0.01 per frame, and the second field has an outlier."""
    length_scale, velocity_scale = scales
    u = 0.01 * X - 0.03 * Y
    v = 0.03 * X
    outlier = 3 * (X == 48) * (Y == 48)
    for index in range(2):
        vectors = velocity_scale * (u + index * outlier), velocity_scale * v
        write_field(tmp_path / f"{index}.txt", *vectors, header, length_scale * X, length_scale * Y)
    flow = fk.open_vectors(tmp_path, **options).flow
    assert (flow.x.units, flow.units) == units
    assert_allclose(flow.x * {"m": 1, "mm": 1e-3}[units[0]], 1e-4 * X[0])
    assert_allclose(flow[0, ..., 1] * {"m/s": 1, "mm/s": 1e-3}[units[1]], 0.05 * v, rtol=1e-6)
    for result, per_frame in [(fk.piv.vorticity(flow), 0.06), (fk.piv.divergence(flow), 0.01)]:
        assert result.units == "1/s"
        assert_allclose(result[0, 1:-1, 1:-1], per_frame / 2e-3, rtol=1e-4)
    if options:
        assert_allclose(fk.piv.median_test(flow)[1], fk.piv.median_test(np.dstack([u + outlier, v])), atol=1e-4)
    else:
        with pytest.raises(fk.InputError, match="pixel_size"):
            fk.piv.median_test(flow)


@pytest.mark.parametrize(
    ("length_scale", "options", "expected"),
    [
        (0.1, CALIBRATION, "units"),
        (1, CALIBRATION | {"units": "mm/s"}, "units"),
        (1, {"pixel_size": "1mm"}, "time_step"),
    ],
)
def test_ambiguous_or_incomplete_calibration_is_rejected(length_scale, options, expected, tmp_path):
    write_field(tmp_path / "1.txt", 1, 0, x=length_scale * X, y=length_scale * Y)
    with pytest.raises(fk.InputError, match=rf"1\.txt.*`{expected}="):
        fk.open_vectors(tmp_path, **options)


def test_gradient_of_velocities_at_pixel_positions_is_rejected(tmp_path):
    write_field(tmp_path / "1.txt", 1, 0, "x [px] y [px] u [mm/s] v [mm/s]")
    with pytest.raises(fk.InputError, match=r"mm/s.*px"):
        fk.piv.vorticity(fk.open_vectors(tmp_path).flow)


def test_open_predictions_marks_only_window_vectors_as_interpolated(tmp_path):
    write_custom_tree(tmp_path, ["a"])
    write_file(tmp_path / "windows/a.txt", "x y u v\n2 2 0 0\n6 2 0 0\n")
    windows = fk.open_predictions("custom", tmp_path, tmp_path / "windows", y_axis="down")
    assert "open_vectors" in windows.flow.attrs["interpolated"]
    fk.write_flow(tmp_path / "dense/a.flo", fk.open_dataset("custom", tmp_path).flow[0])
    assert "interpolated" not in fk.open_predictions("custom", tmp_path, tmp_path / "dense").flow.attrs


def test_oversized_load_is_rejected_unless_it_is_one_field(tmp_path, monkeypatch):
    for index in range(2):
        write_field(tmp_path / f"{index}.txt", index, 0)
    flow = fk.open_vectors(tmp_path).flow
    monkeypatch.setattr(xarray_backend, "MAX_LOADED_BYTES", 100)
    assert flow.isel(pair=1, component=0).mean() == 1
    with pytest.raises(fk.InputError, match="Select fewer pairs"):
        flow.load()
