"""Images of one pair's fields. Each function takes numpy, xarray or torch arrays, and returns the axes."""

from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import xarray as xr
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colorbar import Colorbar
from matplotlib.colorizer import Colorizer
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap, Normalize

from flowkit import metrics
from flowkit.arrays.conversion import (
    ArrayLike,
    as_field,
    as_frame,
    get_valid_mask,
    mask_invalid,
    require_same_labels,
    to_numpy,
)
from flowkit.datasets.ground_truth import SUBPIXEL_FLOW
from flowkit.datasets.uncertainty import reduce_to_scalar
from flowkit.errors import InputError
from flowkit.metrics.kernels import FL_PX, FL_TIMES
from flowkit.plots import colormaps
from flowkit.plots.pair_panels import get_extent
from flowkit.plots.style import DEFAULT_WIDTH_INCHES, Width, create_subplots, escape_text, fit_figure, set_title

_OUTLIER_BOUNDARIES = np.nextafter(2.0 ** np.arange(-4, 5), np.inf)
"""Just above the powers of two, since an error exactly at Fl's threshold is not an outlier."""
_OUTLIER_COLOR_POSITIONS = (0, 0.09, 0.18, 0.27, 0.36, 0.64, 0.73, 0.82, 0.91, 1.0)
"""These omit the pale centre of the diverging colour map, so that the threshold is a visible step."""
_MASK_RGB = (204, 136, 0)


def frame(image: ArrayLike, ax: Axes | None = None) -> Axes:
    """Draw a frame.

    Parameters
    ----------
    image
        Grey or RGB on 0–255, channels first or last.
    ax
        The axes to draw on. By default, those of a new figure.
    """
    array = _as_image(image)
    return _draw_image(as_frame(array, array.shape[:2]).clip(0, 255).astype(np.uint8), ax, image)


def flow(field: ArrayLike, ax: Axes | None = None, *, limit: float | None = None) -> Axes:
    """Draw flow in the Middlebury colours, with the colour wheel and its scale. Unknown vectors are grey.

    Parameters
    ----------
    field
        Flow in pixels, channels first or last.
    ax
        The axes to draw on. By default, those of a new figure.
    limit
        The speed, in pixels, that is fully saturated; by default, `flow_limit`. To compare flows, pass the same one.
    """
    return _draw_flows([field], [ax], limit)


def arrows(field: ArrayLike, ax: Axes | None = None, *, step: int | None = None, limit: float | None = None) -> Axes:
    """Draw flow as a grid of arrows.

    Parameters
    ----------
    field
        Flow in pixels, channels first or last.
    ax
        The axes to draw on, over their content. By default, those of a new figure.
    step
        The distance between arrows, in pixels. By default, about 24 arrows fit along the longer side.
    limit
        The speed, in pixels, of an arrow that reaches the next. By default, `flow_limit`.
    """
    vectors = _attach_coordinates(colormaps.dilate_values(_as_flow(field)), field)
    height, width, _ = vectors.shape
    step = step or max(height // 24, width // 24, 1)
    limit = limit or colormaps.flow_limit(vectors.values)
    ax = ax or _draw_image(np.ones((height, width, 3)), None, field)
    draw_arrows(ax, vectors, step, limit, edge_width=0.4)
    ax.set_xlabel(f"an arrow that reaches the next is {limit:g} px", fontsize=8)
    return ax


def draw_arrows(ax: Axes, vectors: xr.DataArray, step: int, limit: float, edge_width: float = 0) -> None:
    """Draw every ``step``-th of the H×W×2 ``vectors`` on ``ax``, with a white outline of ``edge_width`` points.

    The arrow of a vector whose length is ``limit`` reaches the next arrow.
    """
    height, width, _ = vectors.shape
    sampled = vectors[min(step, height) // 2 :: step, min(step, width) // 2 :: step]
    left, right, _, _ = get_extent(vectors)
    ax.quiver(
        sampled["x"],
        sampled["y"],
        sampled[..., 0],
        sampled[..., 1],
        angles="xy",
        scale_units="xy",
        scale=limit / (step * abs(right - left) / width),
        color=colormaps.FIXED_BLACK,
        edgecolor="w",
        linewidth=edge_width,
        width=0.025 / sampled.sizes["x"] ** 0.5,
    )


def scalar(
    values: ArrayLike,
    ax: Axes | None = None,
    *,
    limit: float | None = None,
    label: str | None = None,
    cmap: str | Colormap | None = None,
) -> Axes:
    """Draw a scalar map with a colour bar. NaN is grey. If there are negative values, zero is white.

    Parameters
    ----------
    values
        One value per pixel, such as the result of `flowkit.metrics.per_pixel`.
    ax
        The axes to draw on. By default, those of a new figure.
    limit
        The upper end of the colour bar. By default, the 99th percentile of the absolute values.
    label
        The colour bar's label. By default, the ``units`` of a DataArray.
    cmap
        A matplotlib colour map, or its name.
    """
    return _draw_maps([values], [ax], limit, cmap, label)


def error(
    prediction: ArrayLike,
    truth: ArrayLike,
    ax: Axes | None = None,
    *,
    limit: float | None = None,
    cmap: str | Colormap | None = None,
) -> Axes:
    """Draw the endpoint error of each scored pixel. The other pixels are grey.

    Parameters
    ----------
    prediction, truth
        Flow in pixels, channels first or last.
    ax
        The axes to draw on. By default, those of a new figure.
    limit
        The upper end of the colour bar, in pixels. By default, the errors' 99th percentile.
    cmap
        A matplotlib colour map, or its name.
    """
    return scalar(_compute_errors(prediction, truth), ax, limit=limit, label="error (px)", cmap=cmap)


def outliers(prediction: ArrayLike, truth: ArrayLike, ax: Axes | None = None) -> Axes:
    """Draw KITTI's error map: blue up to Fl's threshold and red above it, in steps of a factor of two.

    Parameters
    ----------
    prediction, truth
        Flow in pixels, channels first or last. For a Spring Dataset, the threshold uses the longest of a pixel's four
        vectors, as Fl does.
    ax
        The axes to draw on. By default, those of a new figure.
    """
    errors = _compute_errors(prediction, truth)
    if isinstance(truth, xr.Dataset) and SUBPIXEL_FLOW in truth:
        speed = _as_map(truth[SUBPIXEL_FLOW].reduce(np.linalg.norm, "component").max("subpixel"))
    else:
        speed = np.linalg.norm(_as_flow(truth), axis=-1)
    ratios = errors.values / np.maximum(FL_PX, speed / FL_TIMES)
    cmap = ListedColormap(pyplot.get_cmap("RdYlBu_r")(_OUTLIER_COLOR_POSITIONS))
    colorizer = colormaps.create_colorizer(cmap, BoundaryNorm(_OUTLIER_BOUNDARIES, cmap.N, extend="both"))
    ax = _draw_image(colormaps.dilate_values(ratios), ax, errors, colorizer)
    _add_colorbar(ax, "error / threshold", "both").set_ticks(_OUTLIER_BOUNDARIES[::2].tolist())
    return ax


def uncertainty(
    values: ArrayLike, ax: Axes | None = None, *, kind: str | None = None, cmap: str | Colormap | None = None
) -> Axes:
    """Draw the ranks of an uncertainty, which determine its AUSE and Spearman correlation. Brighter is less certain.

    Parameters
    ----------
    values
        One value per pixel, or a Dataset's uncertainty of any kind.
    ax
        The axes to draw on. By default, those of a new figure.
    kind
        The kind of uncertainty. ``"confidence"`` reverses the ranks. By default, the ``kind`` of a DataArray.
    cmap
        A matplotlib colour map, or its name.
    """
    array = _as_map(reduce_to_scalar(_remove_padding(values)))
    ranks = colormaps.compute_ranks(array, array)
    if (kind or getattr(values, "attrs", {}).get("kind")) == "confidence":
        ranks = 1 - ranks
    colorizer = colormaps.create_colorizer(cmap or colormaps.UNCERTAINTY_CMAP, Normalize(0, 1))
    ax = _draw_image(colormaps.dilate_values(ranks), ax, values, colorizer)
    _add_colorbar(ax, "uncertainty (rank)", "neither")
    return ax


def mask(region: ArrayLike, image: ArrayLike | None = None, ax: Axes | None = None) -> Axes:
    """Draw a mask in orange.

    Parameters
    ----------
    region
        One value per pixel. The mask is where it is neither 0 nor NaN.
    image
        A frame on 0–255, which is drawn in grey behind the mask. By default, the background is black.
    ax
        The axes to draw on. By default, those of a new figure.
    """
    markers = np.where(np.nan_to_num(_as_map(region)), 1, np.nan)
    background = np.zeros(markers.shape) if image is None else _remove_padding(image)
    grey = 0.6 * as_frame(background, markers.shape).mean(axis=-1, keepdims=True)
    rgb = np.where(np.isnan(colormaps.dilate_values(markers))[..., None], grey, 0.3 * grey + _MASK_RGB)
    return _draw_image(rgb.astype(np.uint8), ax, region)


def warp(image2: ArrayLike, field: ArrayLike, ax: Axes | None = None) -> Axes:
    """Draw frame 2 warped back by the flow, which should resemble frame 1.

    Pixels that leave the image are black, and those with unknown flow are grey.

    Parameters
    ----------
    image2
        The second frame, grey or RGB on 0–255.
    field
        The flow from frame 1 to frame 2, in pixels.
    ax
        The axes to draw on. By default, those of a new figure.
    """
    vectors = colormaps.dilate_values(_as_flow(field))
    warped = metrics.warp(_remove_padding(image2), vectors).astype(np.uint8)
    warped[~get_valid_mask(vectors)] = colormaps.MISSING_RGB
    return _draw_image(warped, ax, field)


def panels(
    fields: Mapping[str, ArrayLike],
    *,
    columns: int | None = None,
    limit: float | None = None,
    cmap: str | Colormap | None = None,
    width: Width = None,
) -> list[Axes]:
    """Draw frames, flows, masks and scalar maps side by side. The flows share one scale, and the maps another.

    Parameters
    ----------
    fields
        Arrays by title. Two channels are a flow, and more are a frame. One channel is a mask if it is boolean, a map
        if it is floating-point, and otherwise a grey frame.
    columns
        The number of panels per row. By default, two or three.
    limit
        The speed, in pixels, that is fully saturated in the flows. By default, their `flow_limit`. If there are no
        flows, it is the upper end of the maps' colour bar.
    cmap
        The colour map of the scalar maps, or its name.
    width
        A ``"column"`` or the ``"page"`` of a two-column paper, or inches. Panels that do not fit are stacked.
    """
    if not fields:
        raise InputError('The parameter fields is empty. Pass arrays by title, as in {"ground truth": flow}.')
    images = list(map(_as_image, fields.values()))
    axes = _create_axes(images[0], len(fields), columns)
    flows = {}
    maps = {}
    for ax, image, (title, value) in zip(axes, images, fields.items(), strict=True):
        set_title(ax, title)
        if image.shape[2:] == (2,):
            flows[ax] = value
        elif image.ndim == 2 and image.dtype.kind == "f":
            maps[ax] = value
        elif image.ndim == 2 and image.dtype == bool:
            mask(value, ax=ax)
        else:
            frame(value, ax)
    if flows:
        _draw_flows(flows.values(), flows, limit)
    if maps:
        _draw_maps(maps.values(), maps, None if flows else limit, cmap)
    fit_figure(pyplot.gcf(), width)
    return axes


def _remove_padding(value: ArrayLike) -> ArrayLike:
    """Crop one pair of `open_dataset`, which is padded to the dataset's largest size. Other values are unchanged."""
    if isinstance(value, xr.DataArray | xr.Dataset) and "height" in value.coords and value["height"].size == 1:
        return value.isel(y=value["y"] < value["height"].item(), x=value["x"] < value["width"].item())
    return value


def _as_image(value: ArrayLike) -> np.ndarray:
    """Return one pair's array as H×W or H×W×C. If the shape is ambiguous, the channels are last."""
    array = np.atleast_2d(to_numpy(_remove_padding(value)))
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim == 3 and len(array) <= 4 < array.shape[2]:
        array = np.moveaxis(array, 0, -1)
    if array.ndim > 3 or array.size == 0 or array[0, 0].size > 4:
        raise InputError(
            f"The array has the shape {array.shape}; expected H×W, or H×W×C with up to 4 channels. "
            "Select one pair, as in isel(pair=0)."
        )
    return array[..., 0] if array.shape[2:] == (1,) else array


def _as_map(value: ArrayLike) -> np.ndarray:
    """Return one pair's scalar map as H×W."""
    array = _as_image(value)
    if array.ndim != 2:
        raise InputError(f"The scalar map has the shape {array.shape}; expected H×W. Pass one channel of one pair.")
    return array.astype(float)


def _as_flow(value: ArrayLike) -> np.ndarray:
    """Return one pair's flow as H×W×2, with NaN where it is unknown."""
    return mask_invalid(as_field(_remove_padding(value), "The flow"))


def _attach_coordinates(array: np.ndarray, *sources: ArrayLike) -> xr.DataArray:
    """Label ``array`` with the y, x, pair and estimator of the first of ``sources`` that has each."""
    coordinates = ChainMap(*(getattr(_remove_padding(source), "coords", {}) for source in sources))
    image = xr.DataArray(array, dims=("y", "x", "channel")[: array.ndim])
    for axis, length in zip("yx", array.shape, strict=False):
        is_labelled = axis in coordinates and coordinates[axis].shape == (length,)
        image[axis] = coordinates[axis].values if is_labelled else np.arange(length)
    for name in ("pair", "estimator"):
        if name in coordinates and coordinates[name].size == 1:
            image[name] = coordinates[name].item()
    return image


def _compute_errors(prediction: ArrayLike, ground_truth: ArrayLike) -> xr.DataArray:
    """Return the H×W endpoint errors, with NaN where either flow is unknown."""
    require_same_labels(prediction, ground_truth)
    vectors = _as_flow(prediction)
    reference = _remove_padding(ground_truth) if isinstance(ground_truth, xr.Dataset) else _as_flow(ground_truth)
    errors = to_numpy(metrics.per_pixel(vectors, reference, get_valid_mask(vectors)))
    return _attach_coordinates(errors.reshape(vectors.shape[:2]), prediction, ground_truth)


def _create_axes(image: np.ndarray, count: int = 1, column_count: int | None = None) -> list[Axes]:
    """Create a figure that fits ``count`` images shaped like ``image``, their titles and a colour bar."""
    aspect = image.shape[0] / image.shape[1]
    if not column_count:
        column_count = 2 if aspect < 0.6 or count == 4 else 3
    column_count = min(count, column_count)
    width = min(6, (DEFAULT_WIDTH_INCHES - 1) / column_count, 3 / aspect)
    _, axes = create_subplots(count, column_count, max(width * aspect, 0.8) + 0.5, width * column_count + 1)
    return axes


def _draw_image(array: np.ndarray, ax: Axes | None, source: ArrayLike, colorizer: Colorizer | None = None) -> Axes:
    """Draw ``array`` at the coordinates of ``source``. The axes have ticks unless the coordinates are the indices."""
    ax = ax or _create_axes(array)[0]
    image = _attach_coordinates(array, source)
    if all(np.array_equal(image[axis], range(image.sizes[axis])) for axis in "yx"):
        ax.set(xticks=[], yticks=[])
    for axis in "yx":
        positions = image[axis].values
        steps = np.diff(positions)
        if not np.allclose(steps, steps[:1], rtol=0.05, atol=0):  # imshow needs even spacing
            even_positions = np.linspace(positions[0], positions[-1], max(len(positions), 1000))
            image = image.sortby(axis).reindex({axis: even_positions}, method="nearest")
    ax.imshow(image, extent=get_extent(image), colorizer=colorizer, interpolation_stage="rgba")
    if not ax.get_title() and {"pair", "estimator"} <= set(image.coords):
        set_title(ax, f"{image['pair'].item()}, {image['estimator'].item()}")
    ax.spines[:].set(visible=True, color="0.8")
    return ax


def _draw_flows(fields: Collection[ArrayLike], axes: Iterable[Axes | None], limit: float | None) -> Axes:
    """Draw ``fields`` on ``axes``, saturating at ``limit`` px. Return the last axes, which have the colour wheel."""
    flows = list(map(_as_flow, fields))
    limit = limit or colormaps.flow_limit(*flows)
    for vectors, ax, field in zip(flows, axes, fields, strict=True):
        last_ax = _draw_image(colormaps.colorize_flow(vectors, limit), ax, field)
    height, width, _ = vectors.shape
    wheel = last_ax.inset_axes((1.02, 0.4, 0.4 * min(height / width, 0.6), 0.5), xticks=[], yticks=[], frame_on=False)
    wheel.imshow(colormaps.render_color_wheel(64))
    wheel.set_xlabel(f"rim:\n{limit:g} px", fontsize=8, labelpad=1)
    return last_ax


def _draw_maps(
    maps: Collection[ArrayLike],
    axes: Iterable[Axes | None],
    limit: float | None,
    cmap: str | Colormap | None,
    label: str | None = None,
) -> Axes:
    """Draw scalar ``maps`` on ``axes`` with one scale. Return the last axes, which have the colour bar.

    The other parameters are as in `scalar`.
    """
    arrays = [colormaps.dilate_values(_as_map(values)) for values in maps]
    limit = limit or colormaps.compute_limit(*map(np.abs, arrays))
    is_signed = any((array < 0).any() for array in arrays)
    if is_signed:
        colorizer = colormaps.create_colorizer(cmap or colormaps.SIGNED_CMAP, Normalize(-limit, limit))
    else:
        colorizer = colormaps.create_colorizer(cmap or colormaps.ERROR_CMAP, Normalize(0, limit))
    for array, ax, values in zip(arrays, axes, maps, strict=True):
        last_ax = _draw_image(array, ax, values, colorizer)
    if label is None:
        units = getattr(values, "units", "")
        label = "" if units == "1" else units  # netCDF's unit of a dimensionless quantity
    _add_colorbar(last_ax, label, "both" if is_signed else "max")
    return last_ax


def _add_colorbar(ax: Axes, label: str | None, extend: str) -> Colorbar:
    """Add and return a colour bar for the last image of ``ax``. ``extend`` is as in `Figure.colorbar`."""
    colorbar = ax.figure.colorbar(ax.images[-1], ax.inset_axes((1.02, 0, 0.03, 1)), extend=extend, format="%g")
    colorbar.set_label(escape_text(label), fontsize=8)
    colorbar.ax.tick_params(labelsize=8)
    return colorbar
