"""Score inside a validation loop, with no files."""

import logging
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import xarray as xr
from msgspec.structs import replace

from flowkit.arrays.conversion import (
    ArrayLike,
    as_flow,
    as_frame,
    as_map,
    as_mask,
    get_valid_mask,
    reorder_like,
    require_same_labels,
    split_batch,
    to_numpy,
)
from flowkit.arrays.resampling import ungroup_subpixels
from flowkit.checks import CHECKS
from flowkit.checks.diagnostics.inputs import Finding, build_finding_variables
from flowkit.datasets.applicability import PredictionFormat, resolve_prediction_options
from flowkit.datasets.ground_truth import FRAME_FIELDS, REGION_PREFIX, SUBPIXEL_FLOW, PairReader
from flowkit.datasets.index import Index
from flowkit.datasets.manifest import has_convention_masks, load_manifest
from flowkit.datasets.pairs import ArraySource, Pairs, take_rows
from flowkit.datasets.predictions import PredictionReader
from flowkit.datasets.selection import IN_MEMORY, Selection
from flowkit.datasets.uncertainty import resolve_kind
from flowkit.errors import InputError, format_list, make_unknown_error
from flowkit.evaluation.api import parse_methods
from flowkit.evaluation.batches import Batch
from flowkit.evaluation.executor import score_in_memory
from flowkit.evaluation.metadata import build_results
from flowkit.evaluation.pair import Neighbours, reject_empty_run
from flowkit.evaluation.plan import Plan, find_metric, make_plan, require_inputs
from flowkit.io.files import AnyPath
from flowkit.metrics.alignment import MaskFunction
from flowkit.metrics.custom import Metrics, hash_callable, parse_metrics, parse_regions
from flowkit.metrics.registry import ScoreKey
from flowkit.metrics.statistics import KERNEL_SUMS
from flowkit.options import (
    DEFAULT_EPS,
    Comparison,
    Fit,
    PredictionOptions,
    ProgramName,
    RepairStep,
    UncertaintyKind,
    Units,
    VectorsAt,
    YAxis,
    parse_run_options,
    with_options,
)
from flowkit.piv.readers import contains_vectors
from flowkit.protocols import Protocol, get_protocol
from flowkit.results.metadata import get_metadata
from flowkit.results.scores import scores

type Array = np.ndarray
type Columns = dict[str, list[ArraySource]]

_LOGGER = logging.getLogger("flowkit")
_WINDOW_VECTORS = "window vectors"
_HOLE_FILLERS = (0, -512)
"""The values that data loaders leave in the holes of a sparse ground truth. A KITTI PNG's level 0 decodes to −512."""
_MAX_FILLED_SHARE = 0.2
_MAX_FILLED_JUMP_PX = 1
_SAMPLED_ROW_COUNT = 24


def _as_flow_batch(value: ArrayLike, name: str) -> Array:
    """Convert one flow or several to pair × H × W × 2."""
    flow = as_flow(value, name)
    if flow.ndim < 3 or not flow.size:
        raise InputError(f"{name} has the shape {flow.shape}. Pass H×W×2 or 2×H×W, with or without a batch axis.")
    return flow.reshape(-1, *flow.shape[-3:])


def _create_column(name: str, values: Iterable[object]) -> list[ArraySource]:
    return [ArraySource(name, value) for value in values]


def _reject_filled_holes(ground_truths: Array, benchmark: str) -> None:
    """Raise `InputError` if sparse ``ground_truths`` without a mask have a number in their holes instead of NaN."""
    step = max(ground_truths.shape[1] // _SAMPLED_ROW_COUNT, 1)
    for rows in ground_truths[:, ::step]:
        if not get_valid_mask(rows).all():
            continue
        for filler in _HOLE_FILLERS:
            is_filled = (rows[..., 0] == filler) & (rows[..., 1] == filler)
            share = is_filled.mean()
            # A hole ends in a jump, while a field that passes through zero does so gradually.
            is_edge = is_filled[:, 1:] != is_filled[:, :-1]
            jumps = abs(rows[:, 1:][is_edge] - rows[:, :-1][is_edge])
            if _MAX_FILLED_SHARE < share < 1 or (jumps > _MAX_FILLED_JUMP_PX).any():
                raise InputError(
                    f"{benchmark}'s ground truth is sparse, and {100 * share:.2g}% of this field is exactly "
                    f"({filler}, {filler}): those pixels would be scored as if they were measured. "
                    "Pass the dataset's mask as valid."
                )


def _create_region_columns(regions: Mapping[str, ArrayLike], protocol: Protocol, shape: tuple[int, ...]) -> Columns:
    """Convert masks of ``shape``. A region that is one side of a protocol's mask gives the mask itself."""
    columns = {}
    for name, values in regions.items():
        if name == "parts":
            columns[name] = _create_column(name, as_map(values, shape, name))
            continue
        masks = as_mask(values, shape, f"The region {name}")
        field_name, is_outside = protocol.mask_sides.get(name, (None, False))
        if field_name is None or field_name in columns:
            columns[REGION_PREFIX + name] = _create_column(name, masks)
        else:
            columns[field_name] = _create_column(name, ~masks if is_outside else masks)
    return columns


def _create_frame_column(images: ArrayLike, shape: tuple[int, ...]) -> list[ArraySource]:
    frames = [images] if shape[0] == 1 else list(to_numpy(images))
    if len(frames) != shape[0]:
        raise InputError(f"images has {len(frames)} frames, but the ground truth has {shape[0]} pairs. Pass as many.")
    return _create_column("A frame", [as_frame(frame, shape[1:]) for frame in frames])


def _split_prediction(prediction: ArrayLike, shape: tuple[int, ...]) -> Sequence[object]:
    """Return each pair's prediction, from a batch of dense flow or a pivpy Dataset of window vectors."""
    if not (isinstance(prediction, xr.Dataset) and contains_vectors(prediction)):
        flows = _as_flow_batch(prediction, "The prediction")
        if len(flows) != shape[0]:
            raise InputError(
                f"The prediction has the shape {flows.shape}, but the ground truth {(*shape, 2)}. Pass as many pairs."
            )
        return list(flows)
    time_count = prediction.sizes.get("t", 1)
    if time_count != shape[0]:
        raise InputError(
            f"The prediction has {time_count} time steps, but the ground truth has {shape[0]} pairs. Pass as many."
        )
    return [prediction.isel(t=time, missing_dims="ignore") for time in range(time_count)]


def _broadcast_label(name: str, value: object, pair_count: int) -> list[object]:
    values = np.asarray(value.tolist() if hasattr(value, "tolist") else value)
    if values.ndim and values.shape != (pair_count,):
        raise InputError(
            f"The label {name} has {values.size} values for {pair_count} pairs. Pass one, or one per pair."
        )
    return np.broadcast_to(values, pair_count).tolist()


@with_options("A Scorer takes arrays, not files. Remove the option.")
class Scorer:
    """Accumulate one method's scores batch by batch.

    >>> scorer = Scorer("kitti2015")
    >>> scorer.update(np.ones((4, 2, 30, 40)), np.zeros((4, 2, 30, 40)))
    >>> scorer.results().sizes["pair"]
    4

    Parameters
    ----------
    benchmark
        The benchmark's name, or the path of a manifest.
    method
        The method's name in the results.
    metrics
        Additional metrics, such as ``"aae"`` or ``"nll"``; a metric in one region, such as ``"ause/occ"``; or custom
        functions, each from a pair's prediction and ground truth to a value for each pixel.
    regions
        Custom regions: a dict of functions by name. Each takes any of ``image1``, ``image2`` and ``ground_truth``,
        and returns the pair's H×W boolean mask.
    """

    def __init__(
        self,
        benchmark: AnyPath,
        method: str = "model",
        *,
        split: str | None = None,
        convention: str = "standard",
        metrics: Metrics = (),
        regions: Mapping[str, MaskFunction] | None = None,
        boundaries: bool = False,
        textureless: bool = False,
        eps: float = DEFAULT_EPS,
        compare: Comparison = "centres",
        window: int = 0,
        uncertainty_kind: UncertaintyKind | None = None,
        fit: Fit | None = None,
        ran_at: tuple[int, int] | None = None,
        y_axis: YAxis | None = None,
        units: Units | None = None,
        pixel_size: str | None = None,
        time_step: str | None = None,
        origin: str | None = None,
        program: ProgramName | None = None,
        vectors_at: VectorsAt | None = None,
        repair: RepairStep | Sequence[RepairStep] | None = None,
        scale: float | tuple[float, float] | None = None,
        trained_on: str | Sequence[str] | None = None,
        variant: str | None = None,
    ) -> None:
        arguments = locals()
        self._benchmark = benchmark
        self._manifest = load_manifest(benchmark).apply_convention(convention)
        self._protocol = get_protocol(self._manifest.protocol, self._manifest.scoring)
        self._name = method
        self._method = parse_methods(benchmark, {method: ""}, arguments)[method]
        metric_names, self._custom_metrics = parse_metrics(metrics)
        self._custom_regions = parse_regions(regions)
        self._options = parse_run_options(arguments | {"metrics": metric_names})
        complete_method = replace(self._method, uncertainty=IN_MEMORY, occlusion=IN_MEMORY)
        for token in metric_names:
            require_inputs(find_metric(ScoreKey.from_token(token).metric, self._custom_metrics), [complete_method])
        self._split = self._manifest.resolve_split_name(split)
        self.reset()

    def reset(self) -> None:
        """Remove all pairs, as after an epoch, and keep the options."""
        self._plan: Plan | None = None
        self._inputs: set[str] = set()
        """The inputs that every update must have: masks, labels, frames, an uncertainty, window vectors."""
        self._records: list[np.ndarray] = []
        self._labels: defaultdict[str, list[object]] = defaultdict(list)
        self._findings: dict[int, Finding] = {}
        self._is_merged = False
        self._resolved_method = self._method
        """The method's options, completed from its inputs."""

    def update(
        self,
        prediction: ArrayLike,
        truth: ArrayLike,
        valid: ArrayLike | None = None,
        *,
        regions: Mapping[str, ArrayLike] | None = None,
        uncertainty: ArrayLike | None = None,
        occlusion: ArrayLike | None = None,
        images: tuple[ArrayLike, ArrayLike] | None = None,
        labels: Mapping[str, object] | None = None,
    ) -> None:
        """Score one pair or a batch. A call that fails adds nothing.

        Parameters
        ----------
        prediction, truth
            Flow in numpy, xarray or torch, channels first or last. Labelled arrays are put in the order of the
            ground truth's pairs. Spring's ground truth has twice the prediction's size, and for robustness it is the
            method's clean prediction.
        valid
            Not zero where a pixel is scored. By default, wherever the ground truth is known.
        regions
            Masks by name: the protocol's (``noc``, ``occ``, ``fg``, ``body``), custom ones, or ``parts`` for MHOF's
            label image.
        uncertainty
            One number a pixel, one for each component, or a mixture's channels. For an ensemble, see `ensemble`.
        occlusion
            The predicted occlusion map: booleans, or probabilities.
        images
            The two frames on 0–255, for MCI.
        labels
            One value, or one per pair, by name: ``scene`` or ``sequence`` for intervals, ``pass``, ``id``, or any.
        """
        is_from_open_dataset = "height" in getattr(truth, "coords", ())
        if is_from_open_dataset and has_convention_masks(self._manifest.name, self._options.convention):
            raise InputError(
                f"On {self._manifest.name}, the convention {self._options.convention} scores pixels that open_dataset "
                "removes. Pass the ground truth as its file has it, for example from read_flow."
            )
        shape, columns = self._convert_ground_truth(truth, prediction, valid)
        regions = {name: reorder_like(truth, mask) for name, mask in (regions or {}).items()}
        columns |= _create_region_columns(regions, self._protocol, shape)
        if images is not None:
            for name, frames in zip(FRAME_FIELDS, images, strict=True):
                columns[name] = _create_frame_column(reorder_like(truth, frames), shape)
        label_columns = {
            name: _broadcast_label(name, reorder_like(truth, value), shape[0]) for name, value in (labels or {}).items()
        }

        inputs = {*columns, *label_columns, "mask"}
        if contains_vectors(prediction):
            inputs.add(_WINDOW_VECTORS)
            require_same_labels(prediction, uncertainty)
        else:
            prediction = reorder_like(truth, prediction)
            uncertainty = reorder_like(truth, uncertainty)
            occlusion = reorder_like(truth, occlusion)
        method = self._method
        prediction_columns = {"flow": _create_column("The prediction", _split_prediction(prediction, shape))}
        if uncertainty is not None:
            kind = resolve_kind(method.uncertainty_kind, getattr(uncertainty, "attrs", {}).get("kind"))
            method = replace(method, uncertainty=IN_MEMORY, uncertainty_kind=kind)
            inputs |= {"uncertainty", f"the kind {method.scored_kind}"}
            name = "The uncertainty"
            prediction_columns["uncertainty"] = _create_column(name, split_batch(uncertainty, shape[0], name))
        if occlusion is not None:
            method = replace(method, occlusion=IN_MEMORY)
            inputs.add("occlusion")
            name = "The occlusion map"
            prediction_columns["occlusion"] = _create_column(name, split_batch(occlusion, shape[0], name))
        self._require_same_inputs(inputs)

        plan = self._plan or self._make_plan([*columns, "mask"], method, _WINDOW_VECTORS in inputs)
        pairs = PairReader(columns, self._manifest.ground_truth_rules)
        reader = PredictionReader(prediction_columns, method, hash_order=None)
        batch = Batch(plan, list(range(shape[0])), pairs, [reader], Neighbours({}))
        records: list[Array] = []
        findings: dict[int, Finding] = {}
        for result in score_in_memory(batch, math.prod(shape[1:])):
            if result.failures:
                raise InputError(result.failures[0].message)
            records += list(result.records)
            findings |= {row: finding for (_, row), finding in result.findings.items()}
        if _WINDOW_VECTORS in inputs and reader.read(0, shape[1:]).at_midpoints:
            method = replace(method, vectors_at="midpoint")
        self._plan = plan
        self._inputs = inputs
        self._resolved_method = method
        self._append(records, label_columns, findings)

    def _convert_ground_truth(
        self, ground_truth: ArrayLike, prediction: ArrayLike, valid: ArrayLike | None
    ) -> tuple[tuple[int, ...], Columns]:
        """Return the batch's pair count, height and width, and the columns of its ground truth and mask."""
        values = ground_truth
        if isinstance(ground_truth, xr.Dataset) and SUBPIXEL_FLOW in ground_truth:
            subpixels = to_numpy(ground_truth[SUBPIXEL_FLOW])
            values = np.array([ungroup_subpixels(pair) for pair in subpixels.reshape(-1, *subpixels.shape[-4:])])
        flows = _as_flow_batch(values, "The ground truth")
        pair_count, height, width, _ = flows.shape
        shape = (pair_count, height, width)
        if self._manifest.ground_truth_rules.has_subpixel_flow:
            if _as_flow_batch(prediction, "The prediction").shape == flows.shape:
                raise InputError(
                    f"The ground truth has the prediction's shape {flows.shape}, but Spring has four vectors per "
                    "pixel. Pass it as it is stored, at twice the height and width."
                )
            shape = (pair_count, height // 2, width // 2)
        columns = {"flow": _create_column("The ground truth", flows)}
        if valid is not None:
            columns["mask"] = _create_column("valid", as_mask(reorder_like(ground_truth, valid), shape, "valid"))
        elif self._manifest.sparse:
            _reject_filled_holes(flows, self._manifest.name)
        return shape, columns

    def _make_plan(self, field_names: list[str], method: PredictionOptions, has_windows: bool) -> Plan:
        methods = {self._name: method}
        window_methods = [self._name] if has_windows else []
        plan = make_plan(
            self._manifest,
            field_names,
            methods,
            self._options,
            window_methods,
            self._custom_metrics,
            self._custom_regions,
        )
        resolve_prediction_options(
            methods, {self._name: PredictionFormat(False, bool(method.uncertainty), has_windows)}
        )
        plan.validate_options(has_windows)
        return plan

    def merge(self, *others: Scorer) -> Scorer:
        """Add the pairs of other workers' scorers, and return this scorer.

        A distributed sampler pads its last batch, so a pair that two scorers have counts once. Pairs are identified by
        the label ``id``, or else by identical labels and sums.

        Parameters
        ----------
        others
            Scorers of the same benchmark, method and options. They can be pickled to get them here.
        """
        for other in others:
            if other is self or other._get_settings() != self._get_settings():
                raise InputError(
                    "Only different scorers of one benchmark, method, options and metric functions can be merged."
                )
            self._is_merged = True
            if other._plan:
                self._require_same_inputs(other._inputs)
                self._plan = other._plan
                self._inputs = other._inputs
                self._resolved_method = other._resolved_method
                rows = self._find_new_rows(other)
                findings = {index: other._findings[row] for index, row in enumerate(rows) if row in other._findings}
                self._append([other._records[row] for row in rows], take_rows(other._labels, rows), findings)
        return self

    def _find_new_rows(self, other: Scorer) -> list[int]:
        """Return the rows of ``other`` that do not repeat a pair of this scorer. `results` handles pairs with ids."""
        if "id" in other._labels:
            return list(range(len(other._records)))
        unmatched_counts = Counter(self._get_pair_keys())
        rows = []
        for row, key in enumerate(other._get_pair_keys()):
            if unmatched_counts[key]:
                unmatched_counts[key] -= 1
            else:
                rows.append(row)
        return rows

    def _get_pair_keys(self) -> list[tuple[bytes, str]]:
        """Return a key for each pair that is equal for pairs with identical records and labels."""
        columns = [self._labels[name] for name in sorted(self._labels)]
        return [(record.tobytes(), repr(labels)) for record, *labels in zip(self._records, *columns, strict=True)]

    def results(self) -> xr.Dataset:
        """Return the same Dataset as `evaluate` does. A pair that came twice under one ``id`` counts once."""
        if self._plan is None:
            raise InputError("This scorer has no pairs yet. Call update first.")
        ids = self._get_ids()
        rows = self._find_first_rows(ids)
        variables = self._plan.unpack(np.array([self._records[row] for row in rows]))
        window_methods = [self._name] if _WINDOW_VECTORS in self._inputs else []
        reject_empty_run(variables, "The ground truth", window_methods)
        findings = {(0, index): self._findings[row] for index, row in enumerate(rows) if row in self._findings}
        variables |= build_finding_variables(findings, (1, len(rows)))

        index = self._create_index(Pairs(ids, dict(self._labels)).take(rows))
        selection = Selection(index, index, root="", synthetic=False)
        methods = {self._name: self._resolved_method}
        return build_results(variables, self._benchmark, selection, self._plan, methods, window_methods, {})

    def compute(self, keys: str | Sequence[str] | None = None) -> dict[str, float]:
        """Return the scores that are defined so far, for a logger, as in ``{"epe/all": 1.2}``.

        These are of all pairs. Each pass that the ``labels`` name also has its own, as in ``"clean/epe/all"``.
        Other processes' pairs count only after `merge`. A fault in the vectors is logged as a warning.

        Parameters
        ----------
        keys
            The scores to return, such as ``["epe/all", "fl/noc"]``, or ``"headline"`` for the columns of the headline
            table. By default, all.
        """
        results = self.results()
        self._log_warnings(results)
        scores_by_prefix = {"": scores(results.assign_attrs(apart=""))}
        metadata = get_metadata(results)
        if metadata.subset_label:
            subset_scores = scores(results)
            _, dimension, _ = subset_scores["n_pairs"].dims
            for index, subset in enumerate(metadata.subsets):
                scores_by_prefix[f"{subset}/"] = subset_scores.isel({dimension: index})

        available = [
            f"{metric}/{region}" for metric in metadata.get_metrics() for region in metadata.get_regions(metric)
        ]
        selected = ["/".join(key) for key in metadata.headline] if keys == "headline" else keys or available
        selected = [selected] if isinstance(selected, str) else selected
        for key in set(selected).difference(available):
            raise make_unknown_error("score", key, available)

        flat_scores = {}
        for prefix, dataset in scores_by_prefix.items():
            for metric, values in dataset.data_vars.items():
                for region, value in zip(dataset["region"].values, values.values[0].tolist(), strict=True):
                    if math.isfinite(value) and (not keys or f"{metric}/{region}" in selected):
                        flat_scores[f"{prefix}{metric}/{region}"] = value
        return flat_scores

    def _log_warnings(self, results: xr.Dataset) -> None:
        verdict = CHECKS["vectors"].function(results, self._name) if self._findings else None
        if verdict and verdict.status == "fail":
            _LOGGER.warning("flowkit's check of the vectors failed. %s", verdict.message)
        distributed = sys.modules.get("torch.distributed")
        is_distributed = distributed and distributed.is_available() and distributed.is_initialized()
        if distributed and is_distributed and distributed.get_world_size() > 1 and not self._is_merged:
            _LOGGER.warning("These scores are of this process's pairs alone. Gather the scorers, and merge them first.")

    def _get_settings(self) -> tuple[object, ...]:
        definitions = [metric.definition for metric in self._custom_metrics]
        region_hashes = {region.name: hash_callable(region.mask_function) for region in self._custom_regions}
        return self._manifest, self._split, self._name, self._options, self._method, definitions, region_hashes

    def _append(self, records: list[Array], labels: Mapping[str, list[object]], findings: dict[int, Finding]) -> None:
        for index, finding in findings.items():
            self._findings[len(self._records) + index] = finding
        self._records += records
        for name, values in labels.items():
            self._labels[name] += values

    def _require_same_inputs(self, inputs: set[str]) -> None:
        if self._plan and inputs != self._inputs:
            differing = format_list(sorted(self._inputs ^ inputs))
            raise InputError(f"Only some calls of update had {differing}. Pass the same inputs in every call.")

    def _get_ids(self) -> list[str]:
        if "id" not in self._labels:
            return [str(row) for row in range(len(self._records))]
        if self._manifest.apart not in self._labels:
            return [str(pair) for pair in self._labels["id"]]
        subsets = self._labels[self._manifest.apart]
        return [f"{subset}/{pair}" for subset, pair in zip(subsets, self._labels["id"], strict=True)]

    def _find_first_rows(self, ids: list[str]) -> list[int]:
        """Return each id's first row. A distributed sampler pads its last batch with another worker's pairs."""
        first_rows: dict[str, int] = {}
        changed_ids = set()
        for row, pair in enumerate(ids):
            first_row = first_rows.setdefault(pair, row)
            if first_row == row:
                continue
            if not self._is_same_pair(row, first_row):
                raise InputError(f"Two different pairs have the id '{pair}'. Use ids that are unique across workers.")
            names = [statistic.name for statistic in KERNEL_SUMS]
            if not np.allclose(self._get_sums(row, names), self._get_sums(first_row, names), rtol=1e-2, atol=2):
                changed_ids.add(pair)
        if len(changed_ids) > max(len(first_rows) / 2, 2):
            raise InputError(
                f"{len(changed_ids):,} of the {len(first_rows):,} ids came again with another prediction, which is "
                "more than a sampler pads. Call reset after each epoch, and give Sintel's pairs the label pass."
            )
        if changed_ids and not self._is_merged:
            _LOGGER.warning(
                "%s came again with another prediction, and the first one counts. If that was an earlier epoch's, "
                "call reset after each.",
                format_list(sorted(changed_ids), 3),
            )
        return list(first_rows.values())

    def _get_sums(self, row: int, names: Sequence[str]) -> list[Array]:
        record = self._records[row]
        return [record[name] for name in names if name in (record.dtype.names or ())]

    def _is_same_pair(self, row: int, other_row: int) -> bool:
        """Compare two pairs by labels and ground truth, since a stochastic model's predictions vary."""
        if any(str(values[row]) != str(values[other_row]) for values in self._labels.values()):
            return False
        if _WINDOW_VECTORS in self._inputs or self._protocol.is_relative:
            return True  # the scored ground truth then depends on the prediction
        names = ["pixels", "motion"]
        return np.allclose(self._get_sums(row, names), self._get_sums(other_row, names), rtol=1e-5)

    def _create_index(self, pairs: Pairs) -> Index:
        """Return ``pairs`` as a dataset. If the benchmark has sequences and no label names them, they count as one."""
        pairs.labels.pop("id", None)
        sequence = next((name for name in (self._manifest.sequence, "sequence", "scene") if name in pairs.labels), "")
        if not sequence and self._manifest.sequence and not self._manifest.table:
            sequence = "sequence"
            pairs.labels[sequence] = ["not given"] * len(pairs.ids)
        return Index(replace(self._manifest, sequence=sequence), Path(), self._split, pairs)
