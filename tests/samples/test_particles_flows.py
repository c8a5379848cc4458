"""Particle images of custom flows, compared with the closed forms of those flows."""

import numpy as np
import pytest
import xarray as xr

import flowkit as fk
from flowkit.samples import particle_sequence


@pytest.mark.parametrize("out_of_plane", [0, 0.3, -0.6, 1])
def test_out_of_plane_sets_fraction_of_lost_particles(out_of_plane):
    """Static, sparse particles do not overlap, so the number of bright pixels is proportional to their count."""
    frames, ground_truths = particle_sequence(
        lambda x, y: (0, 0), density=0.002, diameter=1, noise=0, size=(600, 600), out_of_plane=out_of_plane, frames=4
    )
    is_bright = frames > 60
    assert (is_bright[2] & is_bright[3]).sum() / is_bright[2].sum() == pytest.approx(1 - abs(out_of_plane), abs=0.1)
    assert is_bright[3].sum() == pytest.approx(is_bright[0].sum(), rel=0.15)
    assert not ground_truths.any()


def test_unsteady_flow_displaces_particles_by_its_integral():
    frames, ground_truths = particle_sequence(
        lambda x, y, t: (2 * t, np.sin(np.pi * t)), frames=4, size=(96, 96), density=0.03
    )
    expected = [(1, 2 / np.pi), (3, -2 / np.pi), (5, 2 / np.pi)]
    assert ground_truths[:, 40, 50] == pytest.approx(np.array(expected), abs=1e-4)
    for index, shift in enumerate(expected):
        _, _, vectors = fk.estimators.cross_correlate(frames[index], frames[index + 1])
        assert np.nanmedian(vectors, axis=(0, 1)) == pytest.approx(shift, abs=0.05)


def test_gridded_flow_matches_analytic_flow():
    def shear(x, y):
        return 1 + 0.02 * y, 0 * x

    y, x = np.indices((48, 64))
    u, v = shear(x, y)
    rows, columns = np.array([70, 30, 20, -10]), np.array([-20, 90])
    coarse = dict(zip("uv", shear(*np.meshgrid(columns, rows, indexing="ij")), strict=True))
    dataset = xr.Dataset({name: (("x", "y"), values) for name, values in coarse.items()}, {"y": rows, "x": columns})
    frames, ground_truths = particle_sequence(shear, size=(48, 64))
    for flow in (
        np.dstack([u, v]),
        np.stack([u, v]),
        (u, v),
        xr.Dataset({"u": (("y", "x"), u), "v": (("y", "x"), v)}),
    ):
        assert particle_sequence(flow)[1] == pytest.approx(ground_truths, abs=1e-5)
    assert particle_sequence(np.dstack([u, v])[::47, ::63], size=(48, 64))[1] == pytest.approx(ground_truths, abs=1e-5)
    assert abs(particle_sequence(dataset, size=(48, 64))[0].astype(int) - frames).max() <= 1


def test_flow_series_is_interpolated_in_time():
    series = np.arange(3)[:, None, None, None] * np.full((16, 16, 2), [2.0, 0])
    labelled = xr.DataArray(series[::2], {"time": [0, 2]}, ("time", "y", "x", "component"))
    assert particle_sequence(list(series[:2]))[1][0, 5, 5] == pytest.approx([1, 0])
    swapped = labelled[..., ::-1].assign_coords(component=["v", "u"])
    for flow in (series, labelled, swapped):
        assert particle_sequence(flow, frames=3)[1][:, 5, 5, 0] == pytest.approx([1, 3])
    with pytest.raises(fk.InputError, match=r"4 frames.*0 to 3"):
        particle_sequence(series, frames=4)


@pytest.mark.parametrize(
    ("flow", "pattern"),
    [
        (np.full((16, 16, 2), np.nan), "NaN"),
        (np.zeros((16, 16)), "shape|H×W×2"),
        ((1.5, 0), "function"),
        (lambda x: (x, x), r"\(x, y, t\)"),
        (xr.Dataset({"p": (("y", "x"), np.zeros((9, 9)))}), "u and v"),
        (xr.DataArray(np.zeros((9, 9, 2)), {"y": np.arange(9) / 8, "x": np.arange(9) / 8}, ("y", "x", "c")), "pixels"),
        (xr.Dataset(dict.fromkeys("uv", (("y", "x"), np.zeros((9, 9)), {"units": "m/s"}))), "m/s"),
        (None, "number|numeric"),
    ],
)
def test_invalid_flow_raises_input_error(flow, pattern):
    with pytest.raises(fk.InputError, match=pattern):
        particle_sequence(flow)
