"""`evaluate_pair`: one pair's statistics and diagnostics for every method, from files or from arrays."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from flowkit.arrays.conversion import get_valid_mask
from flowkit.checks.diagnostics.detection import detect_faults
from flowkit.checks.diagnostics.inputs import (
    NEXT,
    PREVIOUS,
    DiagnosticInput,
    Finding,
    LazyGroundTruth,
    select_ground_truth_arrays,
)
from flowkit.datasets.ground_truth import PairArrays, PairReader, get_size, hash_frames, hash_ground_truth
from flowkit.datasets.index import Index
from flowkit.datasets.pairs import hash_arrays
from flowkit.datasets.predictions import Prediction, PredictionReader
from flowkit.errors import InputError, format_list
from flowkit.evaluation.plan import Plan, Step
from flowkit.metrics.alignment import AlignedPair, add_derived_masks, align_in_shared_area, align_pair

_MISREAD_RANGE_PX = (-512, -508)
"""The values that a KITTI PNG decodes to if its levels have 8 bits instead of 16."""


@dataclass(frozen=True)
class Neighbours:
    """For each pair, the ground truth of the previous and the next pair in its sequence."""

    readers: dict[int, PairReader]
    """By `PREVIOUS` and `NEXT`. An empty path means that the pair has no such neighbour."""
    in_sequences: bool = False
    """Whether the dataset names sequences. If not, any two adjacent pairs are neighbours."""

    @classmethod
    def from_index(cls, index: Index, full_index: Index) -> Self:
        """Find the neighbours that the pairs of ``index`` have in ``full_index``, whether those are scored or not."""
        manifest = full_index.manifest
        in_sequences = manifest.sequence in full_index.pairs.labels
        if not full_index.has_ground_truth:
            return cls({}, in_sequences)
        reader = full_index.reader.select_ground_truth()
        names = [manifest.apart, manifest.sequence]
        if in_sequences and "frame" in manifest.labels:  # each camera and each direction is a separate sequence
            names += [name for name in manifest.labels if name != "frame"]
        labels = [full_index.pairs.labels.get(name, [""] * len(full_index)) for name in names]
        sequences = [*zip(*labels, strict=True), None]  # the sentinel precedes the first pair and follows the last
        rows = [full_index.rows[pair] for pair in index.pairs.ids]

        readers = {}
        for side, step in ((PREVIOUS, -1), (NEXT, 1)):
            columns = {}
            for name, column in reader.columns.items():
                columns[name] = [column[row + step] if sequences[row + step] == sequences[row] else "" for row in rows]
            readers[side] = replace(reader, columns=columns)
        return cls(readers, in_sequences)


class PairCursor:
    """Reads consecutive pairs. A file that two of them share, or that was read as a neighbour, is decoded once."""

    def __init__(self, plan: Plan, reader: PairReader, neighbours: Neighbours) -> None:
        self.reader = reader
        self.in_sequences = neighbours.in_sequences
        self._decoder = reader.select_scored_fields(plan.uses_frames)
        self._neighbour_readers = neighbours.readers
        self._decoded: PairArrays = {}
        self._ground_truths: dict[str, tuple[LazyGroundTruth, PairArrays]] = {}
        """For the current pair and its neighbours, by path: the ground truth, and its decoded files by path."""

    def read(self, row: int) -> PairArrays:
        """Return the arrays of the pair ``row``."""
        field_name = self.reader.ground_truth_field
        if field_name and self.reader.columns[field_name][row] in self._ground_truths:
            self._decoded |= self._ground_truths[self.reader.columns[field_name][row]][1]
        return self._decoder.read(row, self._decoded)

    def get_ground_truths(self, row: int, arrays: PairArrays) -> tuple[LazyGroundTruth, dict[int, LazyGroundTruth]]:
        """Return the ground truth in the ``arrays`` of the pair ``row``, and those of its neighbours by side."""
        field_name = str(self.reader.ground_truth_field)
        path = self.reader.columns[field_name][row]
        ground_truth = LazyGroundTruth(partial(select_ground_truth_arrays, arrays, field_name))
        if path in self._ground_truths and self._ground_truths[path][0].is_read and "mask" not in arrays:
            ground_truth = self._ground_truths[path][0]  # its sample points have been found already

        retained: dict[str, tuple[LazyGroundTruth, PairArrays]] = {path: (ground_truth, {})}
        neighbours = {}
        for side, reader in self._neighbour_readers.items():
            neighbour_path = reader.columns[field_name][row]
            if neighbour_path and neighbour_path != path:
                decoded: PairArrays = {}
                unread = (LazyGroundTruth(partial(_read_neighbour, reader, row, decoded)), decoded)
                retained[neighbour_path] = self._ground_truths.get(neighbour_path, unread)
                neighbours[side] = retained[neighbour_path][0]
        self._ground_truths = retained
        return ground_truth, neighbours


def _read_neighbour(reader: PairReader, row: int, decoded: PairArrays) -> PairArrays:
    with suppress(InputError):  # it is reported if that pair is scored
        return select_ground_truth_arrays(reader.read(row, decoded), str(reader.ground_truth_field))
    return {}


class PairOutcome(NamedTuple):
    """What `evaluate_pair` found besides the statistics, by method index."""

    errors: dict[int, InputError]
    findings: dict[int, Finding]


def evaluate_pair(
    plan: Plan, cursor: PairCursor, readers: Sequence[PredictionReader], row: int, records: np.ndarray
) -> PairOutcome:
    """Fill ``records``, which has one for each of ``readers``, with the statistics of the pair ``row``.

    Predictions are read one at a time, so memory does not grow with their number unless they share an area.
    A fault in the dataset itself raises `InputError`.
    """
    arrays = cursor.read(row)
    size = get_size(arrays) if arrays else cursor.reader.read_size(row)
    if readers[0].hash_order:
        records["truth_hash"] = hash_ground_truth(arrays)
        if "frames_hash" in plan.statistics:
            records["frames_hash"] = hash_frames(arrays)
    arrays = add_derived_masks(arrays, plan.regions)
    is_diagnosed = cursor.reader.ground_truth_field is not None and not plan.protocol.is_relative
    if is_diagnosed:
        ground_truth, neighbours = cursor.get_ground_truths(row, arrays)

    outcome = PairOutcome({}, {})
    shared_predictions = {}
    for index, reader in enumerate(readers):
        if not reader.columns["flow"][row]:
            continue  # a missing file has been reported already
        record = records[index]
        try:
            prediction = reader.read(row, size)
            pair, *_ = [_run_step(plan, step, arrays, prediction, record) for step in plan.steps]
        except InputError as error:
            outcome.errors[index] = error
            continue
        if is_diagnosed:
            _reject_misread_ground_truth(pair, cursor.reader.columns[pair.region_set.ground_truth_field][row])
            read_as = partial(reader.read_as, row, size)
            diagnostic_input = DiagnosticInput(
                ground_truth,
                neighbours,
                cursor.in_sequences,
                prediction,
                pair,
                reader.method,
                plan.options,
                read_as,
            )
            screened, finding = detect_faults(diagnostic_input)
            for name, value in zip(screened._fields, screened, strict=True):
                record[name] = value
            if finding:
                outcome.findings[index] = finding
        if plan.shares_points:
            shared_predictions[index] = prediction
    if shared_predictions:
        _evaluate_shared_area(plan, arrays, shared_predictions, records)
    return outcome


def _run_step(plan: Plan, step: Step, arrays: PairArrays, prediction: Prediction, record: np.void) -> AlignedPair:
    pair = align_pair(arrays, prediction, plan.options, step.region_set, uses_first_vector=step.uses_first_vector)
    _record_statistics(step, pair, record)
    return pair


def _record_statistics(step: Step, pair: AlignedPair, record: np.void) -> None:
    for compute, targets in step.targets.items():
        values = compute(pair, targets)
        for name, region_indices in targets.items():
            if region_indices is None:
                record[name] = values.get(name, np.nan)
            else:
                record[name][region_indices] = values.get(name, np.nan)


def _evaluate_shared_area(
    plan: Plan, arrays: PairArrays, predictions: dict[int, Prediction], records: np.ndarray
) -> None:
    pairs = align_in_shared_area(arrays, list(predictions.values()), plan.options, plan.shared_step.region_set)
    window_pairs = [pair for pair in pairs if pair.prediction.grid]
    window_hashes = np.sort([pair.prediction.content_hash for pair in window_pairs])
    masks = {pair.arrays["mask"].tobytes() for pair in window_pairs}
    records["shared_hash"] = hash_arrays([window_hashes, *sorted(masks)])
    for index, pair in zip(predictions, pairs, strict=True):
        _record_statistics(plan.shared_step, pair, records[index])


def _reject_misread_ground_truth(pair: AlignedPair, source: object) -> None:
    """Raise `InputError` if the ground truth's u is about −512 px everywhere."""
    lowest, highest = _MISREAD_RANGE_PX
    if not pair.sums["motion"][0] >= -highest * pair.sums["pixels"][0] > 0:
        return
    ground_truth = pair.arrays["flow"]
    u = ground_truth[get_valid_mask(ground_truth)][:, 0]
    if u.min() >= lowest and u.max() <= highest:
        raise InputError(
            f"{source} is about −512 px at every pixel. A KITTI PNG gives that if it is read with 8 bits, or with "
            "its channels in reverse order (OpenCV's is BGR). Use the dataset's original files."
        )


def reject_empty_run(
    variables: dict[str, np.ndarray], name: str, window_methods: Sequence[str], reader: PairReader | None = None
) -> None:
    """Raise `InputError` if no pixel of the run was scored. ``reader`` read the ground truth, if that was in files."""
    if variables["pixels"].any():
        return
    if window_methods and not variables["predicted"].any():
        raise InputError(
            f"{format_list(window_methods, separator=' and ')} marked no vector as valid, so nothing was scored. "
            "Check the column of flags, and which program it is read as (`program=`)."
        )
    causes = []
    if reader is None or reader.select_fields(reader.rules.masks).columns:
        causes.append("its masks are inverted or empty (a mask is not zero where a pixel is scored)")
    if reader and reader.has_png_ground_truth:
        causes.append("its PNGs have 0 in their third channel, as a prediction may have")
    causes.append("its vectors are all NaN or above 1e9")
    raise InputError(f"{name} has no pixel to score. Check whether {', or '.join(causes)}.")
