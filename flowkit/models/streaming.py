"""Make a model's outputs look like saved predictions, computing each when it is read."""

import os
import tempfile
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from msgspec.structs import replace

from flowkit.datasets.ground_truth import PairArrays
from flowkit.datasets.model_record import PairRecord
from flowkit.datasets.pairs import ArraySource
from flowkit.datasets.selection import IN_MEMORY, Selection, reject_file_options
from flowkit.datasets.sources import Source, has_occlusion_masks
from flowkit.errors import InputError
from flowkit.models.loading import complete_record, describe_setup, open_model
from flowkit.models.runner import ModelRunner, PairOutput
from flowkit.options import MAP_OPTIONS, ModelOptions, PredictionOptions
from flowkit.piv.readers import write_vectors


class _PredictionStream:
    """Holds one pair's outputs at a time. Reading the pairs in order calls the model once for each."""

    def __init__(self, runner: ModelRunner, stack: ExitStack) -> None:
        self._runner = runner
        self._stack = stack
        self._outputs: Generator[PairOutput] | None = None
        self._row = -1
        self._converted: tuple[PairArrays, PredictionOptions] = ({}, PredictionOptions())

    def predict_pair(self, row: int) -> tuple[PairArrays, PredictionOptions]:
        """Return the outputs for the pair ``row`` by name, and the options for reading them."""
        if row == self._row:
            return self._converted
        runner = self._runner
        if self._outputs is None or row != self._row + 1:
            if self._outputs:
                self._outputs.close()
            self._outputs = self._stack.enter_context(closing(runner.iter_outputs(range(row, len(runner.index)))))
        self._row = -2  # after a failure, the next pair starts a new iteration
        output = next(self._outputs)
        self._converted = runner.convert_output(output)
        self._row = row
        pair_record = PairRecord(0, [], output.runtime_ms, describe_setup(runner.model, 1))
        runner.model.record.pairs.setdefault(runner.index.pairs.ids[row], pair_record)
        if row in (0, len(runner.index) - 1):
            complete_record(runner.model)
        return self._converted

    def get_array(self, row: int, name: str) -> Any:
        """Return the output ``name`` for the pair ``row``."""
        arrays, _ = self.predict_pair(row)
        if name not in arrays:
            pair_id = self._runner.index.pairs.ids[row]
            raise InputError(f"The model returned no {name} for {pair_id}. Return the same outputs for all pairs.")
        return arrays[name]

    def export_vectors(self, row: int, path: str) -> str:
        """Write the window vectors for the pair ``row`` to the temporary file ``path``, and return that."""
        x, y, vectors = (self.get_array(row, name) for name in ("x", "y", "vectors"))
        write_vectors(path, x, y, vectors, self.predict_pair(row)[0].get("sigma"))
        return path


def create_model_source(
    function: Callable[..., Any],
    method: PredictionOptions,
    options: ModelOptions,
    selection: Selection,
    stack: ExitStack,
) -> Source:
    """Return the predictions of the model ``function`` for ``selection``. They can be read until ``stack`` closes."""
    index = selection.index
    reject_file_options(method, "a model")
    if index.manifest.reference:
        raise InputError(f"{index.manifest.name} needs saved predictions. Save them with flowkit.predict.")
    options = replace(options, uncertainty_kind=method.uncertainty_kind, fit=method.fit or options.fit)
    model = stack.enter_context(open_model(function, options))
    stream = _PredictionStream(ModelRunner(model, selection.full_index, index), stack)
    arrays, sidecar = stream.predict_pair(0)
    method = replace(method, uncertainty_kind=sidecar.uncertainty_kind, ran_at=method.ran_at or sidecar.ran_at)
    source = Source(method, index, model_record=model.record)

    def add_field(name: str, compute: Callable[[int], Any]) -> None:
        source.files[name] = {
            pair: ArraySource(f"The model's {name} for {pair}", partial(compute, row))
            for pair, row in index.rows.items()
        }
        if name in MAP_OPTIONS:
            source.method = replace(source.method, **{name: IN_MEMORY})

    if "vectors" in arrays:
        path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "vectors.txt")
        add_field("flow", partial(stream.export_vectors, path=path))
        source.has_windows = True
        source.method = replace(method, vectors_at=method.vectors_at or "midpoint")
        if "sigma" in arrays:
            source.files["uncertainty"] = source.files["flow"]
            source.method = replace(source.method, uncertainty=IN_MEMORY, uncertainty_kind="std")
        return source
    for name in arrays:
        if name != "occlusion" or has_occlusion_masks(index):
            add_field(name, partial(stream.get_array, name=name))
    return source
