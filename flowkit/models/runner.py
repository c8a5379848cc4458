"""Call a model on pairs of frames, and map its outputs back to the frames' size."""

import inspect
import itertools
import os
import threading
import time
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from flowkit.arrays.conversion import as_field, require_dense, split_batch, to_numpy
from flowkit.arrays.resampling import fit_flow, fit_uncertainty
from flowkit.datasets.applicability import InapplicableOptionError
from flowkit.datasets.ground_truth import FRAME_FIELDS, PairArrays, PairReader
from flowkit.datasets.index import Index
from flowkit.datasets.pairs import hash_arrays
from flowkit.datasets.predictions import prepare_flow
from flowkit.datasets.uncertainty import as_occlusion, as_uncertainty
from flowkit.errors import InputError, format_list
from flowkit.estimators import compute_squared_round_trip
from flowkit.io.limits import format_shape
from flowkit.models.loading import FileLog, Model
from flowkit.models.networks import OUTPUT_NAMES, TorchModel
from flowkit.options import CONVERTED_KINDS, PredictionOptions

type Size = tuple[int, ...]

WINDOW_NAMES = ("x", "y", "vectors", "sigma")
"""The arrays that a window method returns."""
_STATEFUL_NAMES = ("starts_sequence", "previous_flow")
_CONTEXT_NAMES = ("pair_id", *_STATEFUL_NAMES)
"""The keywords that a model gets if it has parameters of these names."""
_CHUNK_SIZE = 4
"""The number of consecutive pairs that one task decodes, so that the frames which they share are decoded once."""
_PREFETCH_CHUNK_COUNT = 3


class PairInput(NamedTuple):
    """One pair's frames as the model gets them: resized and padded, H×W×3."""

    row: int
    frames: list[np.ndarray]
    original_size: Size
    pixel_hash: float
    """A hash of the pair's two frames as they were decoded."""


class PairOutput(NamedTuple):
    """A copy of what the model returned for one pair, by the names in `OUTPUT_NAMES` or `WINDOW_NAMES`."""

    pair: PairInput
    arrays: PairArrays
    runtime_ms: float | None


class ModelRunner:
    """Runs ``model`` on the pairs of ``index``, whose neighbouring frames are found in ``full_index``."""

    def __init__(self, model: Model, full_index: Index, index: Index, worker_count: int = 1) -> None:
        self.model = model
        self.index = index
        self.options = model.record.options
        self.worker_count = worker_count
        self.reader = _create_frame_reader(full_index, index, self.options.before, self.options.after)
        self._call_log = FileLog()
        self._context_names = _find_context_names(model.function)
        self._is_stateful = not set(self._context_names).isdisjoint(_STATEFUL_NAMES)
        self._needs_backward = self.options.with_backward or self.options.with_uncertainty
        if self._is_stateful and (self.options.batch_size or worker_count > 1 or self._needs_backward):
            raise InputError(
                f"The model takes {format_list(self._context_names)}, so it must get one pair after another. "
                "Remove `batch_size=`, `workers=`, `with_backward=` and `with_uncertainty=`."
            )
        pad_mode = self.options.pad_mode or index.manifest.protocol
        self._crop = "crop-top" if pad_mode.startswith("kitti") else "crop-centre"
        self._previous_flow: np.ndarray | None = None
        self._previous_row = -1
        self._has_run = False

    def is_independent(self, row: int) -> bool:
        """Return whether the model has no state, or the pair ``row`` does not start where the one before it ends."""
        firsts, seconds = (self.index.pairs.files[name] for name in FRAME_FIELDS)
        return not self._is_stateful or row == 0 or firsts[row] != seconds[row - 1]

    def list_unhashed_files(self) -> list[str]:
        """Return the user's files that an entry point first read when it was called, so that its hash omits them."""
        if not self.model.hashed_paths:
            return []
        paths = self._call_log.list_inputs() - self.model.hashed_paths
        return sorted(path for path in paths if not path.startswith(os.path.expanduser("~/.")))  # compilers' caches

    def iter_outputs(self, rows: Sequence[int]) -> Generator[PairOutput]:
        """Yield the output for each of ``rows``. With one worker, the model runs in the calling thread."""
        batch_size = self.options.batch_size or 1
        stop = threading.Event()
        with ThreadPoolExecutor(2, "flowkit-decode") as decoders, ThreadPoolExecutor(self.worker_count) as callers:
            try:
                chunks = itertools.batched(rows, max(batch_size, _CHUNK_SIZE), strict=False)
                decoded = decoders.map(
                    lambda chunk: self._read_inputs(chunk, stop), chunks, buffersize=_PREFETCH_CHUNK_COUNT
                )
                groups = itertools.groupby(itertools.chain.from_iterable(decoded), lambda pair: pair.frames[0].shape)
                batches = (batch for _, group in groups for batch in itertools.batched(group, batch_size, strict=False))
                for batch in itertools.islice(batches, None if self.worker_count == 1 else 1):
                    yield from self._run_batch(batch)
                for outputs in callers.map(self._run_batch, batches, buffersize=2 * self.worker_count):
                    yield from outputs
            finally:
                stop.set()
                callers.shutdown(cancel_futures=True)

    def _read_inputs(self, rows: Sequence[int], stop: threading.Event) -> list[PairInput]:
        """Decode, resize and pad the frames of ``rows``, until ``stop`` is set."""
        cache: PairArrays = {}
        inputs = []
        for row in itertools.takewhile(lambda _: not stop.is_set(), rows):
            frames = list(self.reader.read(row, cache).values())
            pixel_hash = hash_arrays(frames[self.options.before :][:2])
            inputs.append(PairInput(row, list(map(self._prepare_frame, frames)), frames[0].shape[:2], pixel_hash))
        return inputs

    def _prepare_frame(self, frame: np.ndarray) -> np.ndarray:
        """Return a resized copy of ``frame``, with its edges repeated as RAFT's InputPadder repeats them."""
        if self.options.size:
            frame = cv2.resize(frame, self.options.size[::-1])
        rows, columns = (-length % (self.options.pad_to or 1) for length in frame.shape[:2])
        top = 0 if self._crop == "crop-top" else rows // 2
        left = columns // 2
        return cv2.copyMakeBorder(frame, top, rows - top, left, columns - left, cv2.BORDER_REPLICATE)

    def _run_batch(self, batch: Sequence[PairInput]) -> list[PairOutput]:
        """Call the model on ``batch``. The time includes the transfer of its output, which synchronises the device."""
        pair_ids = [self.index.pairs.ids[pair.row] for pair in batch]
        starts_sequence = self.is_independent(batch[0].row) or batch[0].row != self._previous_row + 1
        context = {
            "pair_id": pair_ids if self.options.batch_size else pair_ids[0],
            "starts_sequence": starts_sequence,
            "previous_flow": None if starts_sequence else self._previous_flow,
        }
        frames = batch[0].frames
        if self.options.batch_size:
            frames = [np.stack(column) for column in zip(*(pair.frames for pair in batch), strict=True)]
        backward_frames = [frame.copy() for frame in reversed(frames)] if self._needs_backward else []

        runtime_ms = None
        if not self._has_run:
            arrays = self._call_model([frame.copy() for frame in frames], context)
        # A user's callable may count its calls, so its first call is both the warm-up and the prediction.
        if self._has_run or self.model.hashed_paths or isinstance(self.model.function, TorchModel):
            start_time = time.perf_counter()
            arrays = self._call_model(frames, context)
            runtime_ms = 1000 * (time.perf_counter() - start_time) / len(batch)
        self._has_run = True
        self._previous_row = batch[0].row

        arrays = {name: values.copy() for name, values in arrays.items()}  # the model may reuse its buffers
        name = f"The model's output for {format_list(pair_ids, 2)}"
        if backward_frames and "flow" in arrays and "backward" not in arrays:
            arrays["backward"] = self._call_model(backward_frames, context)["flow"].copy()
        if "previous_flow" in self._context_names and "flow" in arrays:
            self._previous_flow = as_field(arrays["flow"], name).copy()
        columns = {key: split_batch(values, len(batch), name) for key, values in arrays.items() if len(batch) > 1}
        return [
            PairOutput(pair, {key: column[position] for key, column in columns.items()} or arrays, runtime_ms)
            for position, pair in enumerate(batch)
        ]

    def _call_model(self, frames: list[np.ndarray], context: dict[str, Any]) -> PairArrays:
        """Return the model's outputs for ``frames`` by name. It gets the items of ``context`` that it takes."""
        try:
            with self._call_log.record() if self.model.hashed_paths else nullcontext():
                output = self.model.function(*frames, **{name: context[name] for name in self._context_names})
        except Exception as error:
            error.add_note(f"The model raised this on {context['pair_id']}, with frames of {frames[0].shape}.")
            if hasattr(self.model.function, "state_dict"):
                error.add_note(
                    "The frames are numpy arrays. Pass a PyTorch module as flowkit.wrap_torch_model(module)."
                )
            raise
        if isinstance(output, Mapping) and not hasattr(output, "data_vars"):
            arrays = {name: values for name, values in output.items() if values is not None}
        elif isinstance(output, tuple) and len(output) <= len(WINDOW_NAMES):
            arrays = dict(zip(WINDOW_NAMES if len(output) > 2 else OUTPUT_NAMES, output, strict=False))
        else:
            arrays = {} if isinstance(output, list | tuple | None) else {"flow": output}
        if not ("vectors" in arrays or ("flow" in arrays and arrays.keys() <= set(OUTPUT_NAMES))):
            keys = f" with the keys {format_list([*arrays])}" if arrays else ""
            raise InputError(
                f"The model's output for {context['pair_id']} is a {type(output).__name__}{keys}. Return the last "
                f"flow, the tuple (flow, uncertainty), or a dict with flow and any of {format_list(OUTPUT_NAMES[1:])}."
            )
        return {name: to_numpy(values) for name, values in arrays.items()}

    def convert_output(self, output: PairOutput) -> tuple[PairArrays, PredictionOptions]:
        """Return the validated arrays of ``output`` at the frames' size, and the options for reading them."""
        name = f"The model's output for {self.index.pairs.ids[output.pair.row]}"
        kind = self.options.uncertainty_kind
        if kind and "uncertainty" not in output.arrays:
            raise InapplicableOptionError("uncertainty_kind", kind, "the model returns no uncertainty")
        if "vectors" in output.arrays:
            return self._convert_windows(name, output), PredictionOptions()

        padded_size = output.pair.frames[0].shape[:2]
        input_size = self.options.size or output.pair.original_size
        size = output.pair.original_size

        def crop(values: np.ndarray, description: str) -> np.ndarray:
            if values.shape[:2] != padded_size:
                raise InputError(
                    f"{name} has {description} of {format_shape(values.shape[:2])} for frames of "
                    f"{format_shape(padded_size)}. Upsample or unpad it to their size. A tuple is (flow, uncertainty)."
                )
            return fit_flow(values, input_size, self._crop)

        flows = {}
        for key in output.arrays.keys() & {"flow", "backward"}:
            flows[key] = crop(as_field(output.arrays[key], name), "flow")
            require_dense(name, flows[key])
        uncertainty = None
        if self.options.with_uncertainty:
            kind = "variance"
            uncertainty = as_uncertainty(name, compute_squared_round_trip(**flows), kind, input_size)
            if not self.options.with_backward:
                del flows["backward"]
        elif "uncertainty" in output.arrays:
            uncertainty = as_uncertainty(name, output.arrays["uncertainty"], kind, padded_size)
            uncertainty = replace(uncertainty, values=crop(uncertainty.values, "an uncertainty"))

        method = PredictionOptions(fit=self.options.fit, uncertainty_kind=kind)
        prediction = prepare_flow(name, flows["flow"], uncertainty, method, size)
        arrays = {"flow": prediction.flow}
        if prediction.uncertainty:
            arrays["uncertainty"] = prediction.uncertainty.to_save()
        if "backward" in flows:
            arrays["backward"] = prepare_flow(name, flows["backward"], None, method, size).flow
        if "occlusion" in output.arrays:
            occlusion = crop(as_occlusion(name, output.arrays["occlusion"], padded_size), "an occlusion map")
            arrays["occlusion"] = fit_uncertainty(occlusion, size, "resize", None)
        return arrays, PredictionOptions(
            uncertainty_kind=CONVERTED_KINDS.get(kind, kind or "score") if uncertainty else None,
            ran_at=self.options.size,
            occlusion="." if "occlusion" in arrays else None,
            backward="." if "backward" in arrays else None,
        )

    def _convert_windows(self, name: str, output: PairOutput) -> PairArrays:
        """Return a window method's arrays, with one x for each column and one y for each row."""
        arrays = dict(output.arrays)
        x = arrays["x"]
        y = arrays["y"]
        if x.ndim == 2 and x.shape == y.shape and (x == x[0]).all() and (y[:, 0] == y.T).all():  # a mesh grid
            x = arrays["x"] = x[0]
            y = arrays["y"] = y[:, 0]
        shape = (y.size, x.size, 2)
        has_valid_sigma = "sigma" not in arrays or arrays["sigma"].shape in (shape, shape[:2])
        if (x.ndim, y.ndim) != (1, 1) or arrays["vectors"].shape != shape or not has_valid_sigma:
            shapes = format_list([format_shape(values.shape) for values in output.arrays.values()])
            raise InputError(
                f"{name} is a tuple with the shapes {shapes}. For window vectors, return each column's x, each row's "
                "y, and rows × columns × 2 vectors. For dense flow, return the last flow, or (flow, uncertainty)."
            )
        if not self.index.manifest.window_vectors:
            benchmark = self.index.manifest.name
            raise InputError(f"{name} is window vectors, but {benchmark} scores dense flow. Use a dense method.")
        if output.pair.frames[0].shape[:2] != output.pair.original_size or self._needs_backward:
            raise InputError(
                f"{name} is window vectors. Remove `size=`, `pad_to=`, `with_backward=` and `with_uncertainty=`, "
                "which are for dense flow."
            )
        return arrays


def _find_context_names(function: Any) -> list[str]:
    """Return those of `_CONTEXT_NAMES` that ``function``, or the forward method that it wraps, has as parameters."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters
    except ValueError:  # a function of an extension module
        return []
    return [name for name in _CONTEXT_NAMES if name in parameters]


def _create_frame_reader(full_index: Index, index: Index, before: int, after: int) -> PairReader:
    """Return a reader of each pair's frames and their neighbours, which are found through pairs that share a frame."""
    if not set(FRAME_FIELDS) <= index.pairs.files.keys():
        raise InputError(f"{index.root} has no frames to predict from. Add them; flowkit data verify lists them.")
    columns = [index.pairs.files[field_name] for field_name in FRAME_FIELDS]
    firsts, seconds = (full_index.pairs.files[field_name] for field_name in FRAME_FIELDS)
    for _ in range(before):
        columns.insert(0, _find_neighbours(columns[1], columns[0], list(zip(seconds, firsts, strict=True))))
    for _ in range(after):
        columns.append(_find_neighbours(columns[-2], columns[-1], list(zip(firsts, seconds, strict=True))))
    return PairReader({f"image{number}": column for number, column in enumerate(columns, 1)}, index.reader.rules)


def _find_neighbours(inner_paths: list[str], outer_paths: list[str], edges: list[tuple[str, str]]) -> list[str]:
    """Return the frame that follows each outer frame along ``edges``; at a sequence's end, the outer frame itself."""
    successors = defaultdict(set)
    for source, target in edges:
        successors[source].add(target)
    if not any(successors[target] - {source} for source, target in edges):
        raise InputError("No two pairs share a frame, so there are no neighbours. Remove `before=` and `after=`.")

    neighbours = []
    for inner, outer in zip(inner_paths, outer_paths, strict=True):
        candidates = [] if inner == outer else sorted(successors[outer] - {inner, outer})
        if len(candidates) > 1:
            raise InputError(
                f"{outer} is paired with {format_list(candidates, separator=' and ')}, so its neighbour is ambiguous. "
                "List only pairs of consecutive frames, or remove `before=` and `after=`."
            )
        neighbours.append(candidates[0] if candidates else outer)
    return neighbours
