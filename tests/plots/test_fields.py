"""Plots of frames, flow fields and scalar maps."""

import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from support import synthetic

import flowkit as fk
from flowkit.plots import colormaps
from flowkit.plots.pair_panels import ColorScales, create_panels

GREY = list(colormaps.MISSING_RGB)
FLOW = np.full((6, 8, 2), [1.0, 0.0])
FRAME = np.arange(6 * 8 * 3, dtype=np.uint8).reshape(6, 8, 3)
SCALAR_MAP = np.arange(48.0).reshape(6, 8)
ARGUMENTS_BY_PLOT = {
    "frame": (FRAME,),
    "flow": (FLOW,),
    "arrows": (FLOW,),
    "scalar": (SCALAR_MAP,),
    "error": (2 * FLOW, FLOW),
    "outliers": (2 * FLOW, FLOW),
    "uncertainty": (SCALAR_MAP,),
    "mask": (SCALAR_MAP > 9, FRAME),
    "warp": (FRAME, FLOW),
}


def get_rgb(ax):
    """Return the RGB bytes of the last image in `ax`."""
    image = ax.images[-1]
    return image.to_rgba(image.get_array(), bytes=True)[..., :3]


def get_scale_labels(ax):
    return [inset.get_xlabel() for inset in ax.child_axes]


def is_grey(rgb):
    return (rgb == GREY).all(axis=-1)


@pytest.fixture(scope="module")
def padded_pair():
    """The ground truth and the prediction of a KITTI pair that is padded to the size of the largest pair."""
    data, predictions = fk.samples.example("kitti2015")
    ground_truth = fk.open_dataset("kitti2015", data)
    prediction = fk.open_predictions("kitti2015", data, predictions["dis"])
    return ground_truth.isel(pair=5), prediction.isel(pair=5)


@pytest.mark.parametrize("name", ARGUMENTS_BY_PLOT)
def test_plot_uses_and_returns_ax(name):
    figure, ax = pyplot.subplots()
    assert getattr(fk.plots, name)(*ARGUMENTS_BY_PLOT[name], ax=ax) is ax
    assert ax.has_data() and pyplot.get_fignums() == [figure.number]
    new_ax = getattr(fk.plots, name)(*ARGUMENTS_BY_PLOT[name])
    new_ax.figure.canvas.draw()
    assert new_ax.has_data() and new_ax.figure is not figure


def test_panels_share_labelled_flow_scale():
    slow, fast = fk.plots.panels({"slow": FLOW, "fast": 10 * FLOW})
    assert get_scale_labels(slow) == []
    assert get_scale_labels(fast) == ["rim:\n10 px"]
    assert get_rgb(fast)[0, 0].tolist() == [255, 0, 0]
    assert get_rgb(slow)[0, 0].tolist() == pytest.approx([255, 229.5, 229.5], abs=0.5)


def test_panels_share_scalar_scale_signed_if_any_value_is_negative():
    assert {ax.images[0].get_clim() for ax in fk.plots.panels({"a": SCALAR_MAP * 0 + 1, "b": SCALAR_MAP * 0 + 5})} == {
        (0, 5)
    }
    assert {ax.images[0].get_clim() for ax in fk.plots.panels({"a": SCALAR_MAP * 0 - 5, "b": SCALAR_MAP * 0 + 1})} == {
        (-5, 5)
    }


def test_invalid_pixels_are_grey_and_zero_flow_is_not():
    ground_truth = np.array([[[0, 0], [np.nan, np.nan], [1e10, 0], [np.nan, np.nan]]])
    zero = np.zeros_like(ground_truth)
    for ax in fk.plots.flow(ground_truth), fk.plots.error(zero, ground_truth), fk.plots.outliers(zero, ground_truth):
        assert is_grey(get_rgb(ax))[0].tolist() == [False, True, True, True]
    assert get_rgb(fk.plots.warp(np.full((1, 4), 9), ground_truth))[0].tolist() == [[9, 9, 9], GREY, GREY, GREY]


def test_outliers_are_red_where_fl_is_positive():
    ground_truth = np.array([[[10, 0], [10, 0], [100, 0], [100, 0]]], float)
    prediction = ground_truth + np.array([[[3, 0], [3.1, 0], [5, 0], [5.1, 0]]])
    red, _, blue = get_rgb(fk.plots.outliers(prediction, ground_truth))[0].T
    assert (red > blue).tolist() == (fk.metrics.per_pixel(prediction, ground_truth, metric="fl")[0] > 0).tolist()
    assert (red > blue).tolist() == [False, True, False, True]


def test_outlier_threshold_uses_longest_spring_vector():
    """The longest vector gives a threshold of 5 px, and the mean vector one of 3 px."""
    vectors = np.zeros((1, 2, 4, 2), np.float32)
    vectors[:, :, 0, 0] = 100
    ground_truth = xr.Dataset({"subpixel_flow": (("y", "x", "subpixel", "component"), vectors)})
    ground_truth["flow"] = ground_truth["subpixel_flow"].mean("subpixel")
    prediction = np.array([[[4, 0], [6, 0]]], np.float32)
    ratios = fk.plots.outliers(prediction, ground_truth).images[0].get_array()
    np.testing.assert_allclose(ratios, [[0.8, 1.2]], rtol=1e-6)
    np.testing.assert_array_equal(ratios > 1, fk.metrics.per_pixel(prediction, ground_truth, metric="fl") > 0)


def test_confidence_reverses_ranks():
    uncertainty = fk.plots.uncertainty(np.exp(SCALAR_MAP))
    confidence = fk.plots.uncertainty(-SCALAR_MAP, kind="confidence")
    np.testing.assert_allclose(uncertainty.images[0].get_array(), confidence.images[0].get_array())


def test_field_plots_and_pair_panels_use_same_colours():
    values = np.full((80, 80), np.nan)
    values[::8, ::8] = np.arange(100).reshape(10, 10)
    flow = np.dstack([values, -values])
    panels = create_panels({"prediction": flow, "error": values, "uncertainty": values}, np.arange(80), np.arange(80))
    axes = [fk.plots.flow(flow, limit=50), fk.plots.scalar(values, limit=50), fk.plots.uncertainty(values)]
    for ax, panel in zip(axes, panels.values(), strict=True):
        rgb = ColorScales(50, 50).colorize(panel)
        np.testing.assert_array_equal(get_rgb(ax), rgb)
        assert rgb.shape == (80, 80, 3) and rgb.dtype == np.uint8
        assert is_grey(rgb)[4, 4] and not is_grey(rgb)[8, 9]


def test_scalar_keeps_values_and_has_colorbar():
    image = fk.plots.scalar(SCALAR_MAP).images[0]
    np.testing.assert_array_equal(image.get_array(), SCALAR_MAP)
    assert image.colorbar is not None


def test_arrows_point_down_for_positive_v_and_label_scale():
    ax = fk.plots.arrows(np.full((6, 8, 2), [0, 2]))
    assert ax.yaxis_inverted() and ax.collections[0].angles == "xy" and (ax.collections[0].V == 2).all()
    assert "2 px" in ax.get_xlabel()


def test_mask_colours_only_masked_pixels():
    rgb = get_rgb(fk.plots.mask(SCALAR_MAP > 9, FRAME))
    assert np.array_equal(np.ptp(rgb, axis=-1) > 0, SCALAR_MAP > 9)


@pytest.mark.slow
def test_padding_is_cropped(padded_pair):
    ground_truth, prediction = padded_pair
    error = fk.metrics.per_pixel(prediction, ground_truth, prediction.valid)
    axes = fk.plots.panels(
        {"frame": ground_truth.image1, "flow": ground_truth.flow, "error": error, "mask": ground_truth.occluded}
    )
    axes += [
        fk.plots.error(prediction, ground_truth),
        fk.plots.outliers(prediction, ground_truth),
        fk.plots.uncertainty(prediction.uncertainty),
        fk.plots.mask(ground_truth.occluded, ground_truth.image1),
        fk.plots.warp(ground_truth.image2, ground_truth.flow),
    ]
    assert ground_truth.width < ground_truth.sizes["x"]
    assert {get_rgb(ax).shape[:2] for ax in axes} == {(ground_truth.height.item(), ground_truth.width.item())}


def test_panels_accept_channels_first_and_batch_of_one():
    channels_last = fk.plots.panels({"frame": FRAME, "flow": FLOW, "map": SCALAR_MAP})
    channels_first = fk.plots.panels(
        {"frame": FRAME.transpose(2, 0, 1), "flow": FLOW.transpose(2, 0, 1)[None], "map": SCALAR_MAP[None]}
    )
    assert all(
        np.array_equal(get_rgb(expected), get_rgb(actual))
        for expected, actual in zip(channels_last, channels_first, strict=True)
    )


def test_panels_keep_shape_of_tiny_arrays():
    axes = fk.plots.panels({"frame": [[0, 100, 255]], "flow": [[[1, 0], [0, 1], [0, 0]]], "map": [[1.0, 2.0, 3.0]]})
    assert [get_rgb(ax).shape for ax in axes] == [(1, 3, 3)] * 3


def test_panel_titles_are_escaped():
    axes = fk.plots.panels({"<b>x</b>": FLOW, "$a$": FLOW, r"$\nonsense$": SCALAR_MAP})
    axes[0].figure.canvas.draw()
    assert [ax.get_title() for ax in axes] == ["<b>x</b>", r"\$a\$", r"\$\nonsense\$"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("scalar", np.ones((9, 6, 8))), ("scalar", FLOW), ("flow", np.ones((9, 6, 8, 2))), ("panels", {})],
)
def test_invalid_shape_raises_input_error(name, value):
    with pytest.raises(fk.InputError):
        getattr(fk.plots, name)(value)


@pytest.mark.slow
def test_field_plots_use_coordinates_and_cmap():
    coordinates = {"y": np.arange(10, 22, 2), "x": np.arange(100, 116, 2), "component": ["u", "v"]}
    flow = xr.DataArray(synthetic.create_random_flow(0, size=(6, 8)), coordinates)
    speed = abs(flow).sum("component")
    frame = xr.DataArray(np.full((6, 8), 9, np.uint8), speed.coords, speed.dims)
    axes = [
        fk.plots.flow(flow),
        fk.plots.frame(frame),
        fk.plots.mask(speed > 5),
        fk.plots.warp(frame, flow),
        fk.plots.outliers(flow, 2 * flow),
        fk.plots.arrows(flow, step=1),
        fk.plots.error(flow.values, 2 * flow, cmap="gray"),
        fk.plots.scalar(speed, cmap="gray"),
        fk.plots.uncertainty(speed, cmap=pyplot.get_cmap("gray")),
        fk.plots.panels({"flow": flow, "speed": speed}, cmap="gray")[1],
    ]
    assert [list(ax.images[0].get_extent()) for ax in axes] == [[99, 115, 21, 9]] * len(axes)
    assert [ax.images[0].cmap.name for ax in axes[-4:]] == ["gray"] * 4
    assert axes[5].collections[0].get_offsets()[9].tolist() == [102, 12]
    with pytest.raises(fk.InputError, match=r"grayy.*'gray'"):
        fk.plots.scalar(speed, cmap="grayy")


def test_uneven_coordinates_are_resampled():
    values = xr.DataArray(np.arange(6.0).reshape(3, 2), {"y": [0, 10, 100], "x": [0, 50]})
    image = fk.plots.scalar(values).images[0]
    column = image.get_array()[:, 0]
    assert np.bincount(column.astype(int))[::2] / len(column) == pytest.approx([0.05, 0.5, 0.45], abs=0.01)
    assert len(image.axes.get_yticks())
