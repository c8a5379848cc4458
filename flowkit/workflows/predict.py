"""Run a model over a dataset, and save its output in the layout that `evaluate` reads."""

import itertools
import os
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from flowkit.datasets.ground_truth import FRAME_FIELDS
from flowkit.datasets.index import Index, open_index
from flowkit.datasets.manifest import load_manifest
from flowkit.datasets.model_record import PairRecord, get_model_record_name, read_model_record
from flowkit.datasets.pairs import hash_arrays
from flowkit.datasets.sources import get_file_stem, get_predict_command, get_sidecar_name, read_sidecar
from flowkit.errors import InputError, format_list, handle_read_errors
from flowkit.evaluation.executor import create_progress_bar, get_worker_count, open_thread_pool
from flowkit.io.files import AnyPath, expand_path, hash_file
from flowkit.io.flow import write_flow
from flowkit.io.limits import format_shape
from flowkit.io.output import JOURNAL, RECORD, FileRecord, Output, read_record
from flowkit.models.loading import Model, complete_record, describe_setup, open_model
from flowkit.models.runner import ModelRunner, PairOutput
from flowkit.options import (
    Fit,
    Only,
    PadMode,
    PredictionOptions,
    RunOptions,
    UncertaintyKind,
    get_changed_fields,
    parse_model_options,
    parse_run_options,
    with_options,
)
from flowkit.piv.readers import write_vectors

_SUFFIXES = {
    "flow": ".flo",
    "vectors": ".txt",
    "backward": "_backward.flo",
    "uncertainty": "_uncertainty.npy",
    "occlusion": "_occlusion.npy",
}
_MAX_PENDING_WRITES = 16
_SAMPLE_SIZE = 32


@with_options("Pass it to flowkit.evaluate.")
def predict(
    model: Callable[..., Any] | str,
    benchmark: AnyPath,
    root: AnyPath,
    out: AnyPath,
    *,
    split: str | None = None,
    only: Only | None = None,
    checkpoint: AnyPath | None = None,
    arguments: Mapping[str, object] | None = None,
    size: tuple[int, int] | None = None,
    fit: Fit = "resize",
    pad_to: int | None = None,
    pad_mode: PadMode | None = None,
    batch_size: int | None = None,
    before: int = 0,
    after: int = 0,
    uncertainty_kind: UncertaintyKind | None = None,
    with_backward: bool = False,
    with_uncertainty: bool = False,
    model_name: str | None = None,
    workers: int | None = 1,
    force: bool = False,
) -> Path:
    """Run a model on each pair, and save what it returns.

    The predictions in ``out`` change only when every pair has succeeded. After a failure, the same call resumes.

    Parameters
    ----------
    model
        A callable, or an entry point: ``"FILE.py:NAME"``, ``"MODULE:NAME"`` or ``"FILE.onnx"``. It gets H×W×3 RGB
        frames on 0–255, and the keywords ``pair_id``, ``starts_sequence`` and ``previous_flow`` if it has such
        parameters. It returns the flow; ``(flow, uncertainty)``; or a dict with ``flow`` and any of ``uncertainty``,
        ``occlusion`` and ``backward``. A window method returns ``(x, y, vectors)``, as `estimators.cross_correlate`
        does, or ``(x, y, vectors, sigma)``.
    benchmark, root
        The benchmark's name or manifest, and the dataset's directory.
    out
        The output directory. Existing predictions of other pairs are kept, so runs accumulate. Within one split,
        they must be from the same model and settings.
    fit
        How the output is resized from ``size`` to the frames' size.
    uncertainty_kind
        What the model's uncertainty is; by default a score.
    model_name
        Identifies the model in ``out``: runs with the same name may be combined. By default the model is identified
        by its code, its arguments and its weights.
    workers
        The number of threads that call the model; None for one on each core.
    force
        Replace files that were not predicted for this dataset and split, or that have changed since. Inputs never are.
    """
    keywords = locals()
    options = parse_run_options(keywords)
    with open_model(model, parse_model_options(keywords)) as loaded:
        loaded.alias = model_name or ""
        PredictionWriter(loaded, benchmark, root, out, options, get_worker_count(workers)).write(force=force)
    return expand_path(out)


class _JournalEntry(msgspec.Struct):
    """A pair whose files in the staging directory are complete."""

    pair_id: str
    record: PairRecord
    sidecar: PredictionOptions
    files: dict[str, FileRecord]
    sample: list[float]
    """A few values of the flow, to test whether a resumed run has the same model."""


class PredictionWriter:
    """Writes the predictions of ``model`` for the pairs that ``options`` selects. See `predict` for the rest."""

    def __init__(
        self, model: Model, benchmark: AnyPath, root: AnyPath, out: AnyPath, options: RunOptions, worker_count: int = 1
    ) -> None:
        manifest = load_manifest(benchmark)
        if manifest.reference:  # the reference pairs are not scored, but their predictions are needed
            manifest = replace(manifest, protocol="general", reference={})
        full_index = open_index(manifest, root, options.split)
        self._index = full_index.select_pairs(options.only)
        self._inputs = itertools.chain([benchmark], full_index.iter_paths())
        self._stems = _get_unique_stems(full_index, self._index)
        self._runner = ModelRunner(model, full_index, self._index, worker_count)
        self._directory = expand_path(out)
        self._command = get_predict_command(self._index)
        self._description = _describe_run(model)
        self._journal_lock = threading.Lock()

    def update(self, *, force: bool) -> None:
        """Predict the pairs whose files are missing or outdated, and remove the files of any other model."""
        all_files = read_record(self._directory / RECORD)
        files = {name: file for name, file in all_files.items() if file.command == self._command}
        record = read_model_record(self._directory, self._index)
        rows = list(range(len(self._index)))
        if record and record.is_reusable and record.options.batch_size == self._runner.options.batch_size:
            rows = self._find_outdated_rows(record.pairs, files, self._directory)
        if rows:
            outdated_names = [name for name, file in files.items() if file.run != self._description]
            self.write(force=force, rows=rows, outdated_names=outdated_names)
        if paths := self._runner.list_unhashed_files():
            print(
                f"Warning: the model reads {format_list(paths, 3)} only when it is called, so it must predict again "
                "on every run. Read or import such files at the top of its module, or in its factory.",
                file=sys.stderr,
            )

    def write(self, *, force: bool, rows: list[int] | None = None, outdated_names: Iterable[str] = ()) -> None:
        """Predict ``rows``, by default all pairs, and publish them together. Remove the files ``outdated_names``."""
        index = self._index
        is_update = rows is not None
        rows = rows or list(range(len(index)))
        names = dict.fromkeys(self._stems[row] + suffix for row in rows for suffix in _SUFFIXES.values())
        names |= dict.fromkeys([get_sidecar_name(index), get_model_record_name(index), *outdated_names])
        output = Output(
            self._directory,
            self._command,
            names,
            force=force,
            inputs=self._inputs,
            supersedes=lambda name, record: name in names,
            run=self._description,
        )
        with output.stage_files(resume_key=self._runner.model.name) as staging_directory:
            published = output.get_existing_files()
            if not (force or is_update):
                self._validate_same_dataset(published)
            retained = {name: file for name, file in published.items() if name not in names}
            self._validate_same_method(retained)

            journal = _read_journal(staging_directory / JOURNAL)
            entries = self._find_resumable_entries(rows, journal, staging_directory)
            output.keeps_staging = any(pair not in index.rows for pair in journal.keys() & index.all_ids)
            sidecars = [read_sidecar(self._directory, index)] if retained else []
            sidecars += [entry.sidecar for entry in entries]
            remaining_rows = sorted(set(rows) - {index.rows[entry.pair_id] for entry in entries})
            for entry in self._iter_written_pairs(remaining_rows, len(rows), staging_directory):
                entries.append(entry)
                sidecars.append(entry.sidecar)
                if entry.sidecar != sidecars[0]:
                    raise InputError(
                        f"The prediction of {entry.pair_id} has {_describe_sidecar(entry.sidecar)}, but others in "
                        f"{self._directory} have {_describe_sidecar(sidecars[0])}. Predict all pairs alike."
                    )

            complete_record(self._runner.model)
            record = self._runner.model.record
            record.is_reusable = not self._runner.list_unhashed_files()
            previous_record = read_model_record(self._directory, index) if retained else None
            record.pairs = previous_record.pairs if previous_record else {}
            for entry in entries:
                record.pairs[entry.pair_id] = entry.record
                output.staged_files |= entry.files
            for name, content in ((get_sidecar_name(index), sidecars[0]), (get_model_record_name(index), record)):
                (staging_directory / name).write_bytes(msgspec.json.encode(content))
                output.staged_files[name] = self._create_file_record(staging_directory / name)

    def _find_resumable_entries(
        self, rows: list[int], entries: dict[str, _JournalEntry], staging_directory: Path
    ) -> list[_JournalEntry]:
        """Return the journal's ``entries`` for those ``rows`` that an interrupted run of the same model finished."""
        records = {pair_id: entry.record for pair_id, entry in entries.items()}
        files = {name: file for entry in entries.values() for name, file in entry.files.items()}
        finished_rows = sorted(set(rows).difference(self._find_outdated_rows(records, files, staging_directory)))
        if not finished_rows:
            return []

        finished = [entries[self._index.pairs.ids[row]] for row in finished_rows]
        (output,) = self._runner.iter_outputs(finished_rows[:1])
        is_identified = self._runner.model.hashed_paths and not self._runner.list_unhashed_files()
        if not (is_identified or np.allclose(_sample_flow(output), finished[0].sample, rtol=1e-3, atol=1e-3)):
            print("Not resuming: the model no longer reproduces the interrupted run's first pair.", file=sys.stderr)
            (staging_directory / JOURNAL).unlink()
            return []
        print(f"Resuming: {len(finished):,} of {len(rows):,} pairs are done.", file=sys.stderr)
        return finished

    def _find_outdated_rows(
        self, records: Mapping[str, PairRecord], files: Mapping[str, FileRecord], directory: Path
    ) -> list[int]:
        """Return the rows that lack an unmodified prediction in ``directory`` by this model, from today's frames."""

        def is_current(row: int) -> bool:
            record = records[self._index.pairs.ids[row]]
            for name in (self._stems[row] + suffix for suffix in record.suffixes):
                file = files.get(name)
                if (
                    not file
                    or file.is_pending
                    or file.run != self._description
                    or not file.matches_file(directory / name)
                ):
                    return False
            return record.input_hash == self._hash_input(row)

        rows = range(len(self._index))
        recorded_rows = [row for row in rows if self._index.pairs.ids[row] in records]
        with open_thread_pool(None) as pool:
            current_rows = set(itertools.compress(recorded_rows, pool.map(is_current, recorded_rows)))
        # A model with state must repeat a sequence from its start.
        groups = list(itertools.accumulate(self._runner.is_independent(row) for row in rows))
        outdated_groups = {groups[row] for row in rows if row not in current_rows}
        return [row for row in rows if groups[row] in outdated_groups]

    def _hash_input(self, row: int) -> float:
        """Return a hash of the files of all frames that the model gets for the pair ``row``."""
        contents = [bytes([self._runner.is_independent(row)])]
        for path in self._runner.reader.get_sources(row).values():
            with handle_read_errors(path, "an image"):
                contents.append(Path(path).read_bytes())
        return hash_arrays(contents)

    def _iter_written_pairs(self, rows: list[int], total: int, staging_directory: Path) -> Iterable[_JournalEntry]:
        """Predict ``rows`` of ``total`` pairs, while other threads write the files. No finished output is dropped."""
        writes: deque[Future[_JournalEntry]] = deque()
        with (
            ThreadPoolExecutor(2, "flowkit-write") as writers,
            closing(self._runner.iter_outputs(rows)) as outputs,
            create_progress_bar(total, total - len(rows), "Predicting") as progress_bar,
        ):
            for output in outputs:
                writes.append(writers.submit(self._write_pair, output, staging_directory))
                progress_bar.update()
                while writes and (writes[0].done() or len(writes) > _MAX_PENDING_WRITES):
                    yield writes.popleft().result()
        yield from map(Future.result, writes)

    def _write_pair(self, output: PairOutput, staging_directory: Path) -> _JournalEntry:
        """Write one pair's files, and then append its entry to the journal."""
        row = output.pair.row
        arrays, sidecar = self._runner.convert_output(output)
        source_hashes = (self._hash_frame_paths(row), f"{output.pair.pixel_hash:.0f}")
        suffixes = {key: suffix for key, suffix in _SUFFIXES.items() if key in arrays}
        files = {}
        for key, suffix in suffixes.items():
            path = staging_directory / (self._stems[row] + suffix)
            if key == "vectors":
                write_vectors(path, arrays["x"], arrays["y"], arrays["vectors"], arrays.get("sigma"))
            elif path.suffix == ".flo":
                write_flow(path, arrays[key])
            else:
                np.save(path, arrays[key])
            files[self._stems[row] + suffix] = self._create_file_record(path, source_hashes)

        setup = describe_setup(self._runner.model, self._runner.worker_count)
        record = PairRecord(self._hash_input(row), list(suffixes.values()), output.runtime_ms, setup)
        entry = _JournalEntry(self._index.pairs.ids[row], record, sidecar, files, _sample_flow(output))
        with self._journal_lock, open(staging_directory / JOURNAL, "ab") as journal:
            journal.write(b"\n" + msgspec.json.encode(entry))
        return entry

    def _create_file_record(self, path: Path, source_hashes: tuple[str, ...] = ()) -> FileRecord:
        return FileRecord(self._command, hash_file(path), self._description, source_hashes)

    def _hash_frame_paths(self, row: int) -> str:
        """Identify a pair by its frames' paths, which stay the same if the dataset is edited. No path is stored."""
        paths = [os.fsencode(os.path.realpath(self._index.pairs.files[name][row])) for name in FRAME_FIELDS]
        return f"{hash_arrays(paths):.0f}"

    def _validate_same_dataset(self, published: Mapping[str, FileRecord]) -> None:
        """Refuse to replace a prediction if both the paths and the pixels of its frames differ from this pair's."""
        index = self._index
        reader = index.reader.select_fields(FRAME_FIELDS)
        for row, key in itertools.product(range(len(index)), ("flow", "vectors")):
            name = self._stems[row] + _SUFFIXES[key]
            hashes = published[name].source_hashes if name in published else ()
            if not hashes or self._hash_frame_paths(row) in hashes:
                continue
            if f"{hash_arrays(reader.read(row).values()):.0f}" not in hashes:
                raise InputError(
                    f"{self._directory / name} was predicted from other frames than those of '{index.pairs.ids[row]}' "
                    f"in {index.root}. Use one output directory for each dataset, or pass `force=True` to replace it."
                )

    def _validate_same_method(self, retained: Mapping[str, FileRecord]) -> None:
        """Refuse to add predictions to ``retained`` files of another model or other settings."""
        first_paths = {retained[name].run: self._directory / name for name in sorted(retained, reverse=True)}
        for run, path in first_paths.items():
            if not run:
                print(
                    f"Warning: {path} is among predictions whose method was not recorded. "
                    f"They will be scored together with those of {self._description}.",
                    file=sys.stderr,
                )
            elif run != self._description:
                raise InputError(
                    f"{path} was predicted by {run}, but this run uses {self._description}. "
                    "They would be scored as one method. Choose another output directory, or predict all pairs again. "
                    "If the model is the same, pass its recorded name to flowkit.predict as model_name."
                )


def _read_journal(path: Path) -> dict[str, _JournalEntry]:
    """Return the last entry of each pair in the journal at ``path``, which need not exist."""
    entries = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(msgspec.DecodeError):  # the process was killed while it wrote this line
            entry = msgspec.json.decode(line, type=_JournalEntry)
            entries[entry.pair_id] = entry
    return entries


def _describe_run(model: Model) -> str:
    """Return the model's name, and the options that change its predictions."""
    options = model.record.options
    description = f"{model.alias or model.name} with before={options.before}, after={options.after}"
    if options.size:
        description += f", size={format_shape(options.size)}, fit={options.fit}"
    for name, value in get_changed_fields(options).items():
        if name in ("pad_to", "pad_mode", "uncertainty_kind", "with_backward", "with_uncertainty"):
            description += f", {name}={value}"
    return description


def _describe_sidecar(sidecar: PredictionOptions) -> str:
    """Return a prediction's outputs, and the size at which it was made."""
    outputs = ["flow", *(name for name in ("occlusion", "backward") if getattr(sidecar, name))]
    if sidecar.uncertainty_kind:
        outputs.append(f"an uncertainty of the kind {sidecar.uncertainty_kind}")
    return f"{format_list(outputs)} at {format_shape(sidecar.ran_at) if sidecar.ran_at else 'full size'}"


def _sample_flow(output: PairOutput) -> list[float]:
    """Return `_SAMPLE_SIZE` evenly spaced values of the flow or the vectors in ``output``."""
    values = output.arrays["flow" if "flow" in output.arrays else "vectors"]
    return np.nan_to_num(values.flat[np.linspace(0, values.size - 1, _SAMPLE_SIZE, dtype=int)].astype(float)).tolist()


def _get_unique_stems(full_index: Index, index: Index) -> list[str]:
    """Return the file stem of each pair in ``index``. No other pair in ``full_index`` may have the same stem."""
    ids_by_stem = defaultdict(list)
    for pair_id in full_index.pairs.ids:
        ids_by_stem[get_file_stem(pair_id)].append(pair_id)
    stems = list(map(get_file_stem, index.pairs.ids))
    for stem in stems:
        if not stem or len(ids_by_stem[stem]) > 1:
            raise InputError(
                f"In {index.list_path or index.root}, the ids {ids_by_stem[stem]} give an empty or a shared file name, "
                f"'{stem}.flo'. Rename them."
            )
    return stems
