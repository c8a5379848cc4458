"""`align_pair`: a prediction and its ground truth at the same positions.

Dense flow, window vectors, Spring's four vectors per pixel and a reference prediction are resolved here. Statistics,
diagnostics and pictures all take the resulting `AlignedPair`.
"""

import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from flowkit.arrays.conversion import ArrayLike, get_valid_mask
from flowkit.arrays.resampling import (
    average_windows,
    sample,
    sample_at_midpoints,
    select_first_subpixels,
    select_nearest_subpixels,
)
from flowkit.datasets.ground_truth import (
    GROUND_TRUTH_FIELDS,
    PARTS,
    SUBPIXEL_FLOW,
    PairArrays,
    get_size,
    mask_ground_truth,
)
from flowkit.datasets.predictions import Prediction, interpolate_to_pixels
from flowkit.errors import InputError
from flowkit.metrics.kernels import ANY_SPEED, Pixels, ReductionSpec, flatten_mask, reduce_pixels
from flowkit.options import DEFAULT_EPS, GAUSSIAN_KINDS, RunOptions

type Array = np.ndarray
type MaskFunction = Callable[..., ArrayLike]
"""Returns a pair's H×W mask. Its parameters are any of ``image1``, ``image2`` and ``ground_truth``."""

BOUNDARY = "boundary"
"""The name of the mask of pixels near a motion boundary."""
BOUNDARY_JUMP_PX = 1
"""A pixel is on a boundary if its ground truth differs by more than this from that of one of its four neighbours."""
BOUNDARY_RADIUS_PX = 5
"""The mask includes every pixel within this distance of a boundary."""
TEXTURELESS_GRADIENT = 2
"""A pixel is textureless if the grey gradient is shorter than this, in levels per pixel, in its 3×3 neighbourhood."""


@dataclass(frozen=True)
class Region:
    """The scored pixels that are inside some masks, outside others, in a band of true speed, or of some labels."""

    name: str
    meaning: str
    inside: tuple[str, ...] = ()
    outside: tuple[str, ...] = ()
    speed: tuple[float, float] = ANY_SPEED
    labels: tuple[int, ...] = ()
    preferred_ground_truth: str = "flow"
    mask_function: MaskFunction | None = field(default=None, repr=False)
    """Computes the mask ``inside[0]``, if that is not read from a file."""

    @cached_property
    def parameters(self) -> list[str]:
        """The names of the arrays that ``mask_function`` takes. Parameters with a default are not passed."""
        parameters = inspect.signature(self.mask_function).parameters.values() if self.mask_function else ()
        return [parameter.name for parameter in parameters if parameter.default is parameter.empty]

    @property
    def is_band(self) -> bool:
        """Whether it is a band of the true speed."""
        return self.speed != ANY_SPEED

    def get_ground_truth_field(self, field_names: Collection[str]) -> str:
        """Return which of a dataset's ``field_names`` this region is scored against."""
        return self.preferred_ground_truth if self.preferred_ground_truth in field_names else "flow"


ALL = Region("all", "every pixel that has a ground truth")


class RegionSet:
    """Regions that share one ground truth, with the kernel's statistics to sum in each."""

    def __init__(
        self,
        regions: Sequence[Region] = (ALL,),
        ground_truth_field: str = "flow",
        statistics: Sequence[str] = ("pixels", "error"),
        eps: float = DEFAULT_EPS,
    ) -> None:
        mask_regions = [region for region in regions if not region.labels]
        label_regions = [region for region in regions if region.labels]
        self.regions = mask_regions + label_regions
        """In the order of the kernel's sums."""
        self.ground_truth_field = ground_truth_field
        self.statistics = statistics
        self.mask_names = list(dict.fromkeys(name for region in regions for name in region.inside + region.outside))
        self.label_matrix = np.array([np.isin(list(PARTS.values()), region.labels) for region in label_regions], float)
        sides = [
            [(name in region.inside) - (name in region.outside) for name in self.mask_names] for region in mask_regions
        ]
        self.spec = ReductionSpec.of(statistics, sides, [region.speed for region in mask_regions], eps)


_EVERY_PIXEL = RegionSet()


class Grid(NamedTuple):
    """Positions as pixel indices, which need not be integers."""

    rows: Array
    columns: Array


@dataclass
class AlignedPair:
    """One method's prediction and the ground truth that it is scored against, on one H×W grid of positions."""

    source: PairArrays
    """The pair's arrays at every pixel, before alignment."""
    arrays: PairArrays
    """The arrays on `grid`: the ground truth ``flow``, the ``mask`` of scored positions, and the regions' masks."""
    prediction: Prediction
    grid: Grid
    options: RunOptions
    region_set: RegionSet
    speeds: Array | None = None
    """Where a pixel has several ground-truth vectors, their mean length and the longest, as 2 × HW."""

    @cached_property
    def pixels(self) -> Pixels:
        """The ground truth and its masks, as the kernel takes them."""
        masks = [flatten_mask(self.arrays[name]) for name in self.region_set.mask_names]
        pixels = Pixels(self.arrays["flow"], self.arrays.get("mask"), np.array(masks, np.uint8, ndmin=2))
        if self.region_set.label_matrix.size:
            pixels = pixels._replace(labels=self.arrays["parts"], highest_label=len(PARTS))
        return pixels if self.speeds is None else pixels._replace(speeds=self.speeds)

    @cached_property
    def sums(self) -> dict[str, Array]:
        """The kernel's statistics by name, each with a sum for every region of `region_set`."""
        uncertainty = self.prediction.uncertainty
        sigmas = None
        needs_sigmas = "within_sigma" in self.region_set.statistics or "within_2sigma" in self.region_set.statistics
        if needs_sigmas and uncertainty and uncertainty.kind in GAUSSIAN_KINDS:
            scales = uncertainty.to_distribution().scales
            sigmas = (scales[:, :, 0], scales[:, :, -1])
        sums = reduce_pixels(
            self.region_set.spec,
            self.prediction.flow,
            self.pixels,
            name=self.prediction.name,
            sigmas=sigmas,
            finite_everywhere=self.prediction.dense,
        )
        return dict(zip(self.region_set.statistics, self._combine_labels(sums).T, strict=True))

    @property
    def ground_truth(self) -> Array | None:
        """The H×W×2 ground truth, with NaN wherever nothing is scored; None if the pair has none."""
        return mask_ground_truth(self.arrays) if "flow" in self.arrays else None

    @property
    def errors(self) -> Array | None:
        """The H×W endpoint errors in pixels, with NaN wherever nothing is scored; None without a ground truth."""
        return self.compute_terms("error") if "flow" in self.arrays else None

    def compute_terms(self, statistic: str) -> Array:
        """Return each position's term of one of the kernel's statistics, as H×W with NaN where it is not scored."""
        terms = np.empty(self.prediction.flow.shape[:2], np.float32)
        pixels = self.pixels._replace(labels=None)
        reduce_pixels(ReductionSpec.of([statistic]), self.prediction.flow, pixels, output_terms=terms)
        return terms

    def compute_epe(self) -> float:
        """Return the EPE over all scored positions; NaN if there are none."""
        pixel_count = self.sums["pixels"][0]
        return float(self.sums["error"][0] / pixel_count) if pixel_count else np.nan

    def sum_by_region(self, values: Array) -> Array:
        """Return the sum of the H×W ``values`` over the scored positions of each region of `region_set`."""
        spec = ReductionSpec.of(["external"], self.region_set.spec.sides, self.region_set.spec.bands)
        sums = reduce_pixels(spec, self.prediction.flow, self.pixels, values=np.asarray(values, np.float32))
        return self._combine_labels(sums)[:, 0]

    def apply_mask(self, mask: Array) -> AlignedPair:
        """Return this pair with only the positions in the H×W ``mask`` scored."""
        return replace(self, arrays=self.arrays | {"mask": mask & self.pixels.scored})

    def select_region(self, region: Region) -> AlignedPair:
        """Return this pair with only the positions in ``region`` scored."""
        mask = np.ones(self.prediction.flow.shape[:2], bool)
        if region.is_band:
            speed = np.linalg.norm(self.arrays["flow"], axis=-1) if self.speeds is None else self.speeds[0]
            mask &= ((speed >= region.speed[0]) & (speed < region.speed[1])).reshape(mask.shape)
        for name in region.inside:
            mask &= self.arrays[name] != 0
        for name in region.outside:
            mask &= self.arrays[name] == 0
        if region.labels:
            mask &= np.isin(self.arrays["parts"], region.labels)
        return self.apply_mask(mask)

    def _combine_labels(self, sums: Array) -> Array:
        """Convert the kernel's rows, of which the last are single body parts, to one row per region."""
        if not self.region_set.label_matrix.size:
            return sums
        mask_sums, label_sums = np.split(sums, [len(sums) - len(PARTS)])
        return np.concatenate([mask_sums, np.einsum("rl,ls->rs", self.region_set.label_matrix, label_sums)])


def add_derived_masks(arrays: PairArrays, regions: Iterable[Region]) -> PairArrays:
    """Return a pair's ``arrays`` with the masks that follow from other fields, or from the functions of ``regions``."""
    derived = {}
    if "parts" in arrays:
        derived["body"] = arrays["parts"]
    if "flow_noc" in arrays:  # KITTI's occluded pixels are those that flow_noc lacks
        derived["occluded"] = ~get_valid_mask(arrays["flow_noc"])
    for region in regions:
        if region.mask_function:
            # The function gets copies, and frames as floats, so that their differences do not wrap around.
            inputs = {
                name: mask_ground_truth(arrays) if name == "ground_truth" else arrays[name].astype(np.float32)
                for name in region.parameters
            }
            mask = np.asarray(region.mask_function(**inputs))
            if mask.dtype != bool or mask.shape != get_size(arrays):
                raise InputError(
                    f"The function of the region {region.name} returned {mask.dtype} of the shape {mask.shape}. "
                    f"Return booleans of the shape {get_size(arrays)}."
                )
            derived[region.inside[0]] = mask
    return derived | arrays


def find_textureless_pixels(image1: Array) -> Array:
    """Return the H×W mask of the pixels of the RGB frame ``image1`` that are textureless by `TEXTURELESS_GRADIENT`."""
    # In thousandths of a level, the arithmetic is exact for 8-bit frames, so ties with the threshold are too.
    grey = 299 * image1[..., 0] + 587 * image1[..., 1] + 114 * image1[..., 2]
    gradient_y, gradient_x = np.gradient(grey)
    is_flat = gradient_x**2 + gradient_y**2 < (1000 * TEXTURELESS_GRADIENT) ** 2
    return cv2.erode(is_flat.astype(np.uint8), np.ones((3, 3), np.uint8)).view(bool)


def find_boundary_pixels(ground_truth: Array) -> Array:
    """Return the H×W mask of the pixels near a jump in ``ground_truth``. A NaN vector makes no jump."""
    is_boundary = np.zeros(ground_truth.shape[:2], bool)
    for vectors, mask in ((ground_truth, is_boundary), (ground_truth.swapaxes(0, 1), is_boundary.T)):
        steps = vectors[1:] - vectors[:-1]
        is_jump = steps[..., 0] ** 2 + steps[..., 1] ** 2 > BOUNDARY_JUMP_PX**2
        mask[1:] |= is_jump
        mask[:-1] |= is_jump
    offsets = np.arange(-BOUNDARY_RADIUS_PX, BOUNDARY_RADIUS_PX + 1)
    disc = np.hypot(offsets, offsets[:, None]) <= BOUNDARY_RADIUS_PX
    return cv2.dilate(is_boundary.view(np.uint8), disc.view(np.uint8)).view(bool)


def align_pair(
    arrays: PairArrays,
    prediction: Prediction,
    options: RunOptions,
    region_set: RegionSet = _EVERY_PIXEL,
    *,
    grid: Grid | None = None,
    uses_first_vector: bool = False,
) -> AlignedPair:
    """Resample a prediction and a pair's arrays to the positions at which they are compared.

    Parameters
    ----------
    arrays
        The pair's ground truth, masks and frames. Without a ground truth, nothing is resampled.
    prediction
        Dense flow, which is scored at every pixel, or window vectors, which are scored where they are valid.
    options
        ``compare`` and ``window`` set how the ground truth is sampled for window vectors.
    region_set
        The regions to sum in, and which of the pair's ground truths to use.
    grid
        The positions at which to score dense flow, instead of at every pixel.
    uses_first_vector
        Where a pixel has four ground-truth vectors, use the first instead of the one nearest to the prediction.
    """
    aligned = {name: array for name, array in arrays.items() if name not in (*GROUND_TRUTH_FIELDS, SUBPIXEL_FLOW)}
    speeds = None
    if prediction.reference is not None:
        aligned["flow"] = prediction.reference
    elif SUBPIXEL_FLOW in arrays and uses_first_vector:
        aligned["flow"] = select_first_subpixels(arrays[SUBPIXEL_FLOW])
    elif SUBPIXEL_FLOW in arrays:
        aligned["flow"], speeds = select_nearest_subpixels(arrays[SUBPIXEL_FLOW], prediction.flow)
    elif "flow" in arrays or "flow_noc" in arrays:
        aligned["flow"] = arrays[region_set.ground_truth_field if "flow" in arrays else "flow_noc"]

    if prediction.grid is not None:
        grid = Grid(*prediction.grid)
    if "flow" in aligned:
        if grid is None or options.compare == "dense":
            grid = None
            if prediction.at_midpoints:
                aligned["flow"] = _get_pixel_ground_truth(aligned, prediction)
            prediction = interpolate_to_pixels(prediction, get_size(aligned))
        else:
            aligned, prediction = _sample_on_grid(aligned, prediction, grid, options)
        if prediction.grid is not None:
            aligned["mask"] = get_valid_mask(prediction.flow) & aligned.get("mask", True)
    height, width = prediction.flow.shape[:2]
    grid = grid or Grid(np.arange(height), np.arange(width))
    return AlignedPair(arrays, aligned, prediction, grid, options, region_set, speeds)


def _get_pixel_ground_truth(arrays: PairArrays, prediction: Prediction) -> Array:
    """Return the H×W×2 ground truth, located at the start or at the midpoint of each path as ``prediction`` is."""
    ground_truth = mask_ground_truth(arrays)
    if not prediction.at_midpoints:
        return ground_truth
    height, width = ground_truth.shape[:2]
    return sample_at_midpoints(ground_truth, np.arange(height), np.arange(width))


def _sample_on_grid(
    arrays: PairArrays, prediction: Prediction, grid: Grid, options: RunOptions
) -> tuple[PairArrays, Prediction]:
    """Sample the arrays on ``grid``. Dense flow is taken at its nearest pixels, since interpolation reduces noise."""
    pixels = find_nearest_pixels(grid, get_size(arrays))
    pixel_index = np.ix_(*pixels)
    sampled = {name: array[pixel_index] for name, array in arrays.items()}
    if options.compare == "window":
        sampled["flow"] = average_windows(_get_pixel_ground_truth(arrays, prediction), *grid, options.window)
    else:
        sampler = sample_at_midpoints if prediction.at_midpoints else sample
        sampled["flow"] = sampler(mask_ground_truth(arrays), *(prediction.grid or pixels))
    if prediction.grid is not None:
        return sampled, prediction

    if options.compare == "window":
        flow = average_windows(prediction.flow, *grid, options.window)
    else:
        flow = prediction.flow[pixel_index]
    uncertainty = prediction.uncertainty
    if uncertainty:
        uncertainty = replace(uncertainty, values=uncertainty.values[pixel_index])
    return sampled, replace(prediction, flow=flow, uncertainty=uncertainty)


def find_nearest_pixels(grid: Grid, size: tuple[int, ...]) -> Grid:
    """Return the integer rows and columns nearest to those of ``grid``, in an image of ``size``."""
    rows = np.clip(np.rint(grid.rows).astype(int), 0, size[0] - 1)
    columns = np.clip(np.rint(grid.columns).astype(int), 0, size[1] - 1)
    return Grid(rows, columns)


def align_in_shared_area(
    arrays: PairArrays, predictions: Sequence[Prediction], options: RunOptions, region_set: RegionSet = _EVERY_PIXEL
) -> list[AlignedPair]:
    """Align each prediction, restricted to the area in which every window method has a scored vector."""
    grids = [prediction.grid for prediction in predictions if prediction.grid]
    if not grids or options.compare == "dense":
        pairs = [align_pair(arrays, prediction, options, region_set) for prediction in predictions]
        shared_mask = np.logical_and.reduce([pair.pixels.scored for pair in pairs])
        return [pair.apply_mask(shared_mask) for pair in pairs]

    dense_grid = Grid(*map(_merge_positions, zip(*grids, strict=True)))
    pairs = [align_pair(arrays, prediction, options, region_set, grid=dense_grid) for prediction in predictions]
    window_pairs = {index: pair for index, pair in enumerate(pairs) if pair.prediction.grid}
    size = get_size(arrays)
    is_nearest_pixel = np.zeros(size, bool)
    masks = {}
    for index, pair in window_pairs.items():
        masks[index] = np.logical_and.reduce([_sample_cells(other, pair.grid) for other in window_pairs.values()])
        pixels = find_nearest_pixels(pair.grid, size)
        row_indices, column_indices = np.nonzero(masks[index])
        is_nearest_pixel[pixels.rows[row_indices], pixels.columns[column_indices]] = True
    dense_mask = is_nearest_pixel[np.ix_(*find_nearest_pixels(dense_grid, size))]
    return [pair.apply_mask(masks.get(index, dense_mask)) for index, pair in enumerate(pairs)]


def _merge_positions(positions_by_method: Sequence[Array]) -> Array:
    """Return all methods' positions along one axis in ascending order, with one for each nearest pixel."""
    positions = np.sort(np.concatenate(positions_by_method))
    _, first_indices = np.unique(np.rint(positions), return_index=True)
    return positions[first_indices]


def _sample_cells(pair: AlignedPair, positions: Grid) -> Array:
    """Return a mask of the ``positions`` that lie in the half-open cell of one of the scored vectors of ``pair``.

    An axis with one position takes the step of the other axis. The cell of a single vector is one pixel.
    """
    default_step = max(np.diff(axis).max(initial=1) for axis in pair.grid)
    indices = []
    for centres, axis_positions in zip(pair.grid, positions, strict=True):
        steps = np.diff(centres) if len(centres) > 1 else np.array([default_step])
        extended = np.r_[centres[0] - steps[0], centres, centres[-1] + steps[-1]]
        edges = (extended[:-1] + extended[1:]) / 2
        indices.append(np.searchsorted(edges, axis_positions, side="right"))
    return np.pad(pair.pixels.scored, 1)[np.ix_(*indices)]
