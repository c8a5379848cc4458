"""Statistics that would cost too much on every pair, and are computed on a sample."""

import filecmp
import itertools
import math
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import get_args

import cv2
import numpy as np
from msgspec.structs import replace

from flowkit.arrays.conversion import get_valid_mask, mask_invalid
from flowkit.arrays.resampling import scale_flow
from flowkit.datasets.ground_truth import FRAME_FIELDS, PairArrays, get_size
from flowkit.datasets.index import Index
from flowkit.datasets.predictions import Prediction, get_forward_displacement
from flowkit.datasets.sources import Source
from flowkit.errors import InputError, format_count, format_keyword
from flowkit.evaluation.plan import Plan
from flowkit.io.flow import get_png_scale
from flowkit.metrics.alignment import align_pair
from flowkit.metrics.photometric import PHOTOMETRIC, compute_photometric_sums
from flowkit.metrics.registry import METRICS
from flowkit.metrics.statistics import TRUTH_READINGS, compute_warping_sums
from flowkit.options import Encoding, RunOptions
from flowkit.protocols import EXPERIMENT

_MCI_SAMPLE_SIZE = 8
_CHOICE_SAMPLE_SIZE = 4
_FRAME_CHECK_PAIR_COUNT = 4
_COMPARISON_BATCH_COUNT = 64
"""Two frames usually differ in file size, and a task for each pair would cost more than that comparison."""
_MIN_FRAME_CHECK_SPEED_PX = 0.5
_MIN_CONTRAST = 0.05
"""A frame is featureless if its standard deviation is at most this share of its mean."""
_MIN_DISAGREEMENT = 0.1
"""A prediction whose EPE is under this share of the median speed confirms the ground truth."""
_NOISE_INTENSITY = 3
"""Differences of about this many of the 255 levels are sensor noise."""

type Array = np.ndarray


def format_choice_scores(
    source: Source,
    index: Index,
    options: RunOptions,
    rows: Sequence[int],
    option: str,
    choices: Sequence[str],
    name: str,
) -> str:
    """List the EPE on a few of ``rows`` under each of an option's ``choices``; without a ground truth, the MCI.

    Each choice is given for the method ``name`` alone, unless that is empty.
    """
    rows = rows[:_CHOICE_SAMPLE_SIZE]
    reader = source.create_reader([index.pairs.ids[row] for row in rows])
    pair_reader = (
        index.reader.select_ground_truth()
        if index.has_ground_truth
        else index.reader.select_fields((*FRAME_FIELDS, "mask"))
    )
    pair_scores = np.full((len(choices), len(rows)), np.nan)
    for position, row in enumerate(rows):
        arrays = pair_reader.read(row)
        for choice_index, choice in enumerate(choices):
            with suppress(InputError):
                prediction = reader.read_as(position, get_size(arrays), replace(source.method, **{option: choice}))
                pair_scores[choice_index, position] = _compute_score(arrays, prediction, options)

    scores = sorted(
        (np.nanmean(values), choice)
        for choice, values in zip(choices, pair_scores, strict=True)
        if np.isfinite(values).any()
    )
    if not scores:
        return ""
    lines = [f" On {format_count(len(rows), 'pair')}, best first:"]
    for score, choice in scores:
        padding = " " * (16 - len(choice))
        text = f"EPE {score:.4g} px" if index.has_ground_truth else f"MCI {score:.4g}"
        lines.append(f"    {format_keyword(option, {name: choice} if name else choice)}{padding} {text}")
    return "\n".join(lines)


def _compute_score(arrays: PairArrays, prediction: Prediction, options: RunOptions) -> float:
    """Return a pair's EPE, or its MCI if ``arrays`` has no ground truth."""
    pair = align_pair(arrays, prediction, options)
    if "flow" in pair.arrays:
        return pair.compute_epe()
    sums = compute_warping_sums(pair)
    return sums["residual"][0] / sums["area"][0] if sums["area"][0] else math.nan


def _sample_rows(index: Index) -> list[int]:
    return np.random.default_rng(0).permutation(len(index))[:_MCI_SAMPLE_SIZE].tolist()


def compute_mirrored_mci(index: Index, sources: Sequence[Source], pool: Executor) -> dict[str, Array]:
    """Return each method's y direction and its MCI with that reversed, as method × pair with NaN where not sampled."""
    mci, y_is_up = np.full((2, len(sources), len(index)), np.nan)

    def score_pair(row: int) -> None:
        arrays = index.reader.select_fields((*FRAME_FIELDS, "mask")).read(row)
        size = get_size(arrays)
        for method_index, source in enumerate(sources):
            reader = source.create_reader([index.pairs.ids[row]])
            is_up = source.method.y_axis == "up" or (source.has_windows and reader.read(0, size).y_is_up)
            y_is_up[method_index, row] = is_up
            with suppress(InputError):  # such as windows that would lie outside the image
                mirrored = reader.read_as(0, size, replace(source.method, y_axis="down" if is_up else "up"))
                mci[method_index, row] = _compute_score(arrays, mirrored, RunOptions())

    list(pool.map(score_pair, _sample_rows(index)))
    return {"mirrored_mci": mci, "y_is_up": y_is_up}


def compute_ground_truth_mci_ratios(
    index: Index, sources: Sequence[Source], variables: dict[str, Array], pool: Executor
) -> Array:
    """Return the ground truth's MCI over each prediction's, away from occlusions, as method × pair.

    It is NaN except on the pairs of ``is_witness`` in ``variables`` whose prediction differs from the ground truth.
    """
    ratios = np.full((len(sources), len(index)), np.nan)
    is_compared = (
        variables["median_speed"] * variables["pixels"][..., 0] * _MIN_DISAGREEMENT < variables["error"][..., 0]
    )
    is_compared &= (variables["is_witness"] == 1) & (variables["reading_area"][..., 0] > 0)

    def score_pair(row: int) -> None:
        frames = index.reader.select_fields(FRAME_FIELDS).read(row)
        ground_truth = index.reader.read_ground_truth(row)
        is_visible = _find_visible_pixels(ground_truth)
        for method_index in np.flatnonzero(is_compared[:, row]).tolist():
            prediction = sources[method_index].create_reader([index.pairs.ids[row]]).read(0, is_visible.shape)
            flow = get_forward_displacement(prediction, is_visible.shape)
            mask = is_visible & get_valid_mask(flow)
            (area, true_residual, _), (_, residual, _) = (
                compute_photometric_sums(frames["image1"], frames["image2"], field, mask)[1]
                for field in (ground_truth, flow)
            )
            ratios[method_index, row] = true_residual / (residual + area * _NOISE_INTENSITY**2 or np.nan)

    list(pool.map(score_pair, np.flatnonzero(is_compared.any(axis=0)).tolist()))
    return ratios


def _find_visible_pixels(flow: Array) -> Array:
    """Return the H×W mask of the pixels that ``flow`` moves into the image, and to which it moves no other pixel."""
    height, width, _ = flow.shape
    x = np.rint(flow[..., 0] + np.arange(width))
    y = np.rint(flow[..., 1] + np.arange(height)[:, None])
    is_inside = (x > 0) & (x < width - 1) & (y > 0) & (y < height - 1)
    targets = np.where(is_inside, y * width + x, 0).astype(int)
    return is_inside & (np.bincount(targets.ravel())[targets] == 1)


def compute_frame_statistics(index: Index, full_index: Index, plan: Plan, pool: Executor) -> dict[str, Array]:
    """Return the statistics that depend on the frames and on no method, each with a first axis of pairs."""
    variables: dict[str, Array] = {}
    if "frames" not in plan.inputs:
        return variables

    def store_values(rows: Array | int, statistics: dict[str, Array]) -> None:
        for name, values in statistics.items():
            if name not in variables:
                variables[name] = np.full((len(index), *values.shape), np.nan)
            variables[name][rows] = values

    if index.manifest.table or plan.protocol.name in ("piv", EXPERIMENT):
        batches = itertools.batched(range(len(index)), 1 + len(index) // _COMPARISON_BATCH_COUNT, strict=False)
        comparisons = pool.map(lambda rows: [_has_identical_frames(index, plan, row) for row in rows], batches)
        is_identical = list(itertools.chain.from_iterable(comparisons))
        if any(is_identical):
            variables["identical_frames"] = np.array(is_identical, float)
    if plan.mci_regions:
        sampled_rows = _sample_rows(index)
        references = pool.map(partial(_compute_reference_mci, index, plan), sampled_rows)
        for row, statistics in zip(sampled_rows, references, strict=True):
            store_values(row, statistics)
    if index.has_ground_truth and (plan.mci_regions or plan.protocol.checks_truth):
        # The first pair of each block of the full dataset represents that block, whichever pairs are scored.
        block_size = math.ceil(len(full_index) / _FRAME_CHECK_PAIR_COUNT)
        rows = np.array([full_index.rows[pair] for pair in index.pairs.ids])
        representatives = rows // block_size * block_size
        variables["is_witness"] = (representatives == rows).astype(float)
        checked_rows = np.unique(representatives).tolist()
        readings = pool.map(partial(_compute_reading_sums, full_index), checked_rows)
        for checked_row, statistics in zip(checked_rows, readings, strict=True):
            store_values(representatives == checked_row, statistics)
    return variables


def _has_identical_frames(index: Index, plan: Plan, row: int) -> bool:
    """Compare a pair's frames. If no metric uses frames, decode them only if their files have equal bytes."""
    first, second = (str(index.reader.columns[name][row]) for name in FRAME_FIELDS)
    try:
        if not (plan.mci_regions or filecmp.cmp(first, second, shallow=False)):
            return False
        frames = index.reader.select_fields(FRAME_FIELDS).read(row)
    except InputError, OSError:  # frames that no metric uses may be absent or damaged
        return False
    return np.array_equal(frames["image1"], frames["image2"])


def _compute_reference_mci(index: Index, plan: Plan, row: int) -> dict[str, Array]:
    """Return one pair's MCI and share of dropped pixels, as (zero flow, ground truth) × MCI region."""
    mask_names = ["body", "parts"] if index.has_ground_truth else ["body", "parts", "mask"]
    arrays = index.reader.select_fields((*FRAME_FIELDS, *mask_names)).read(row)
    body = arrays.get("body", arrays.get("parts"))
    zero_flow = mask_invalid(np.zeros((*get_size(arrays), 2), np.float32), arrays.get("mask"))
    zero_sums = compute_photometric_sums(arrays["image1"], arrays["image2"], zero_flow, body)
    true_sums = np.full_like(zero_sums, np.nan)
    if index.has_ground_truth:
        true_sums = compute_photometric_sums(
            arrays["image1"], arrays["image2"], index.reader.read_ground_truth(row), body
        )

    sums = np.array([zero_sums, true_sums])[:, : len(plan.mci_regions)]
    statistics = dict(zip(PHOTOMETRIC, np.moveaxis(sums, -1, 0), strict=True))
    with np.errstate(invalid="ignore"):
        return {f"reference_{name}": np.divide(*METRICS[name].ratio(statistics)) for name in ("mci", "mci_dropped")}


def _compute_reading_sums(index: Index, row: int) -> dict[str, Array]:
    """Return the photometric sums of one pair's moving pixels, for each ``truth_reading``."""
    try:
        frames = index.reader.select_fields(FRAME_FIELDS).read(row)
        mean, deviation = cv2.meanStdDev(frames["image1"])
        if (deviation <= _MIN_CONTRAST * mean).all():
            return {}
        flow = index.reader.read_ground_truth(row)
        moving_flow = mask_invalid(flow, np.hypot(flow[..., 0], flow[..., 1]) >= _MIN_FRAME_CHECK_SPEED_PX)
        readings = [*TRUTH_READINGS.values(), *_get_encoding_factors(index, row, flow.shape[:2])]
        sums = {
            factors: compute_photometric_sums(frames["image1"], frames["image2"], scale_flow(moving_flow, *factors))[0]
            for factors in set(readings)
        }
    except InputError:  # frames that no metric uses may be absent or damaged; the check is then skipped
        return {}
    area, residual, dropped = np.transpose([sums[factors] for factors in readings])
    return {"reading_residual": residual, "reading_area": area - dropped}


def _get_encoding_factors(index: Index, row: int, size: tuple[int, ...]) -> list[tuple[float, float]]:
    """Return the factors by which each PNG encoding would change u and v of the ground truth; 1 for other formats."""
    reader = index.reader.take([row])
    _, u_step, v_step = get_png_scale(reader.rules.encoding, *size)
    factors = []
    for encoding in get_args(Encoding):
        _, u, v = get_png_scale(encoding, *size)
        factors.append((u / u_step, v / v_step) if reader.has_png_ground_truth and u_step and v_step else (1, 1))
    return factors
