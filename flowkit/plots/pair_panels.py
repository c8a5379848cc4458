"""The images of a scored pair and their colour scales, for the gallery, the report and the explorer.

A panel is a DataArray along ``y`` and ``x``, whose coordinates are pixel positions. Its name says what it holds.
"""

import statistics
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.colors import Normalize

from flowkit.datasets.ground_truth import get_size
from flowkit.metrics.alignment import AlignedPair
from flowkit.plots import colormaps
from flowkit.results.files import ScoredFiles

RESIDUAL_LIMIT = 40
"""The photometric residual, on 0–255, that gets the brightest colour."""


def create_panels(arrays: Mapping[str, np.ndarray | None], rows: np.ndarray, columns: np.ndarray) -> xr.Dataset:
    """Return those H×W or H×W×C ``arrays`` that are not None, at the pixel positions ``rows`` and ``columns``."""
    panels = xr.Dataset(coords={"y": rows, "x": columns})
    for name, values in arrays.items():
        if values is not None:
            panels[name] = (("y", "x", f"{name} channel")[: values.ndim], values)
    return panels


def read_data_panels(files: ScoredFiles, pair: str) -> xr.Dataset:
    """Read those of the panels ``frame 1``, ``frame 2`` and ``ground truth`` that ``pair`` has."""
    arrays = {f"frame {name[-1]}": frame for name, frame in files.read_frames(pair).items()}
    if files.index.has_ground_truth:
        arrays["ground truth"] = files.truth(pair).values
    return create_panels(arrays, *map(np.arange, get_size(files.read_arrays(pair))))


def get_frame(data: xr.Dataset, name: str) -> xr.DataArray:
    """Return the frame ``name`` of ``data``, or a grey image if the pair has no frames."""
    if name in data:
        return data[name]
    return xr.DataArray(np.array(colormaps.MISSING_RGB), dims="channel").expand_dims(y=data["y"], x=data["x"])


def create_method_panels(aligned: AlignedPair) -> xr.Dataset:
    """Return those of ``prediction``, ``ground truth``, ``error`` and ``uncertainty`` that ``aligned`` has."""
    arrays = {"prediction": aligned.prediction.flow, "ground truth": aligned.ground_truth, "error": aligned.errors}
    if aligned.prediction.uncertainty:
        arrays["uncertainty"] = aligned.prediction.uncertainty.to_rank()
    return create_panels(arrays, *aligned.grid)


def downsample_panels[Labelled: (xr.DataArray, xr.Dataset)](panels: Labelled, min_side: float) -> Labelled:
    """Return a copy of ``panels`` at the largest stride that leaves ``min_side`` values along the longer side."""
    stride = max(int(max(panels.sizes["y"], panels.sizes["x"]) / min_side), 1)
    return panels.thin(y=stride, x=stride).copy(deep=True)


def get_extent(panel: xr.DataArray) -> tuple:
    """Return the left, right, bottom and top edge of an evenly spaced ``panel``."""
    edges = []
    for positions in (panel["x"].values, panel["y"].values):
        margin = np.diff(positions).mean() / 2 if len(positions) > 1 else 0.5
        edges += [positions[0] - margin, positions[-1] + margin]
    left, right, top, bottom = edges
    return left, right, bottom, top


def compute_flow_limit(data: xr.Dataset, methods: Iterable[xr.Dataset]) -> float:
    """Return the colour limit of the ground truth in ``data``, or else that of the predictions in ``methods``."""
    if "ground truth" in data:
        return colormaps.flow_limit(data["ground truth"].values)
    return colormaps.flow_limit(*(panels["prediction"].values for panels in methods))


def compute_error_limit(errors: Iterable[np.ndarray]) -> float:
    """Return the median colour limit of ``errors``, which one poor method does not affect."""
    return statistics.median_low(list(map(colormaps.compute_limit, errors)) or [1])


class ScalarScale(NamedTuple):
    """A colour map, its range, and the legend labels of the range's ends."""

    cmap: str
    vmin: float
    vmax: float
    low_label: str
    high_label: str

    def colorize(self, values: np.ndarray) -> np.ndarray:
        """Return H×W ``values`` as RGB bytes."""
        colorizer = colormaps.create_colorizer(self.cmap, Normalize(self.vmin, self.vmax))
        return colorizer.to_rgba(colormaps.dilate_values(values), bytes=True)[..., :3]


class ColorScales:
    """The colour scales that all panels of a pair share. Both limits are in pixels."""

    def __init__(self, flow_limit: float, error_limit: float) -> None:
        self.flow_limit = flow_limit
        label = f"{error_limit:g} px"
        self.scalars = {
            "error": ScalarScale(colormaps.ERROR_CMAP, 0, error_limit, "0", f"≥ {label}"),
            "difference": ScalarScale(
                colormaps.SIGNED_CMAP, -error_limit, error_limit, f"−{label}: better", f"+{label}: worse"
            ),
            "uncertainty": ScalarScale(colormaps.UNCERTAINTY_CMAP, 0, 1, "lowest", "highest, by rank"),
            "residual": ScalarScale(colormaps.ERROR_CMAP, 0, RESIDUAL_LIMIT, "0", f"≥ {RESIDUAL_LIMIT} of 255"),
        }

    def colorize(self, panel: xr.DataArray, uncropped: xr.DataArray | None = None) -> np.ndarray:
        """Return ``panel`` as RGB bytes. A crop of an uncertainty is ranked among the values of ``uncropped``."""
        values = panel.values
        if values.shape[2:] == (3,):
            return values.astype(np.uint8)
        if values.ndim == 3:
            return colormaps.colorize_flow(values, self.flow_limit)
        if panel.name == "uncertainty":
            values = colormaps.compute_ranks(values, values if uncropped is None else uncropped.values)
        return self.scalars[str(panel.name)].colorize(values)
