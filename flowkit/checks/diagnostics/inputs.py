"""The inputs and the outputs of one pair's diagnosis, and the thresholds that all diagnostics share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from flowkit.arrays.conversion import UNKNOWN
from flowkit.checks.diagnostics.kernels import sample_points
from flowkit.datasets.ground_truth import SUBPIXEL_FLOW, PairArrays
from flowkit.datasets.predictions import Prediction
from flowkit.metrics.alignment import AlignedPair
from flowkit.options import PredictionOptions, RunOptions

MOVING_PX = 0.5
"""The lowest speed of a sampled pixel. On static pixels, any factor under 1 would lower the error."""
STILL_PX = 0.1
"""A smaller component has no measurable sign or gain, and a smaller bias is not reported."""
NEGLIGIBLE_ERROR_PX = 0.01
MAX_ERROR_SHARE = 0.5
"""A correction must lower the median error to this share of both its previous value and the median speed."""
LOW_ERROR_SHARE = 0.25
"""The share that applies instead if a weak model can imitate the fault. An error under it counts as accurate."""
ERROR_TOLERANCE = 1.5
"""Two median errors within this factor count as equal."""
GAIN_TOLERANCE = 1.1
"""Two gains within this factor count as equal."""
KNOWN_FACTOR_TOLERANCE = 1.25
"""The factor by which a model's own gain may differ from 1 beside a known cause."""
MIN_MODEL_GAIN = 0.07
"""A weak model's vectors can be this share of their true length."""

CONCLUSIVE = 1.0
"""The evidence of a correction that also halves the error which remains if the model is assumed to be biased."""
PLAUSIBLE = 0.5
"""The evidence of a correction that does not, as on a uniform ground truth. It counts if the method is accurate."""
AMBIGUOUS = 0.0
"""The same for short vectors or a frame offset, which a model can show on its hardest pairs alone."""

# The bits of ``alike`` and ``repair_bits``. Each of the first three starts eight bits, one per sign permutation.
PERMUTED_BITS = UNCHANGED, FLIPPED, TRANSPOSED = 0x1, 0x100, 0x10000
PREVIOUS, NEXT, OTHER_VECTORS_AT, SHIFTED_GRID, POSITION_STEPS = (1 << index for index in range(24, 29))
NEIGHBOUR_BITS = PREVIOUS | NEXT

NO_MASK = np.zeros((0, 0), bool)
_SCREENING_POINT_COUNT = 128


class Screened(NamedTuple):
    """The diagnostics that are stored for every pair. They are NaN if no pixel moves."""

    median_speed: float = math.nan
    alike: float = math.nan
    """One bit for each hypothesis that fits about as well as the prediction, after any correction."""
    median_error: float = math.nan
    largest_component: float = math.nan
    bias_u: float = math.nan
    bias_v: float = math.nan
    unbiased_error: float = math.nan
    """The median error after the bias is subtracted."""
    gain_u: float = math.nan
    gain_v: float = math.nan
    rescaled_error: float = math.nan
    """The median error after each component is divided by its gain."""


class Finding(NamedTuple):
    """The diagnostics that are stored for a pair with a possible fault."""

    fault: str
    """The description of the cause."""
    repair: str
    """The options that correct it, as name=value tokens; empty if there are none."""
    repair_bits: float
    """The bit of its hypothesis in `Screened.alike`, or `UNCHANGED` if it has none."""
    repair_evidence: float
    """`CONCLUSIVE`, `PLAUSIBLE` or `AMBIGUOUS`."""
    repaired_epe: float
    repaired_median: float


type Findings = dict[tuple[int, int], Finding]
"""By the method's index and the pair's."""


def build_finding_variables(findings: Findings, shape: tuple[int, int]) -> dict[str, ndarray]:
    """Return one method × pair array for each field of `Finding`; none if ``findings`` is empty."""
    variables = {}
    for name, values in zip(Finding._fields, zip(*findings.values(), strict=True), strict=False):
        variables[name] = np.full(shape, "", object) if isinstance(values[0], str) else np.full(shape, np.nan)
        variables[name][*np.transpose(list(findings))] = values
    return variables


def select_ground_truth_arrays(arrays: PairArrays, field_name: str) -> PairArrays:
    """Return the ground truth ``field_name`` as ``flow``, with any mask and subpixel flow."""
    return {"flow": arrays[field_name]} | {name: arrays[name] for name in ("mask", SUBPIXEL_FLOW) if name in arrays}


class Sample(NamedTuple):
    """A sample of a ground truth's moving pixels."""

    points: ndarray
    """4×N, with the rows x, y, u and v, in pixels."""
    speed: float
    """The points' median speed."""

    @property
    def min_component(self) -> float:
        """The size below which a component has no measurable gain."""
        return min(STILL_PX, self.speed / 16)


def sample_ground_truth(arrays: PairArrays, max_count: int = _SCREENING_POINT_COUNT) -> Sample:
    """Sample up to ``max_count`` valid pixels that move by `MOVING_PX`, or by less in a slow field."""
    inputs = (arrays["flow"], arrays.get("mask", NO_MASK))
    points = np.empty((4, max_count), np.float32)
    count, speed, max_speed = sample_points(*inputs, MOVING_PX, UNKNOWN, points)
    if count < max_count and NEGLIGIBLE_ERROR_PX < max_speed < 2 * MOVING_PX:
        count, speed, _ = sample_points(*inputs, max_speed / 8, UNKNOWN, points)
    return Sample(np.ascontiguousarray(points[:, :count]), speed)


class LazyGroundTruth:
    """A pair's ground truth, which is read and sampled on first use, once for all methods."""

    def __init__(self, read: Callable[[], PairArrays]) -> None:
        self._read = read
        self.is_read = False

    @cached_property
    def arrays(self) -> PairArrays:
        """The result of `select_ground_truth_arrays`; empty if the files cannot be read."""
        arrays = self._read()
        self.is_read = True
        del self._read  # it may hold the pair's other arrays
        return arrays

    @cached_property
    def sample(self) -> Sample:
        """The sample for screening dense flow."""
        return sample_ground_truth(self.arrays)


@dataclass(slots=True)
class DiagnosticInput:
    """One method's prediction for one pair, with what is needed to reinterpret it."""

    ground_truth: LazyGroundTruth
    neighbours: Mapping[int, LazyGroundTruth]
    """The ground truths of the `PREVIOUS` and the `NEXT` pair."""
    in_sequence: bool
    """Whether the neighbours are in the pair's sequence. If not, they are read only if the error is large."""
    prediction: Prediction
    """As it was read, before alignment."""
    pair: AlignedPair
    prediction_options: PredictionOptions
    run_options: RunOptions
    read_as: Callable[[PredictionOptions], Prediction]
    """Reads the same prediction under other options."""

    @property
    def is_dense(self) -> bool:
        """Whether the prediction is dense flow, as opposed to window vectors."""
        return self.prediction.grid is None

    @property
    def needs_resampling(self) -> bool:
        """Whether the prediction's vectors are elsewhere than the ground truth's."""
        return not self.is_dense or self.prediction.at_midpoints
