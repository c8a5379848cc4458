"""Score sets of predictions: match their files, run the batches, and report every failure at once."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from msgspec import structs

from flowkit.checks.diagnostics.inputs import NEXT, PREVIOUS, Findings, build_finding_variables
from flowkit.datasets.applicability import InapplicableOptionError, resolve_prediction_options
from flowkit.datasets.index import Index, make_no_ground_truth_error
from flowkit.datasets.pairs import Reader
from flowkit.datasets.selection import Labelled, Selection, select_pairs
from flowkit.datasets.sources import Source
from flowkit.errors import InputError, attribute_errors_to, format_list, make_unknown_error
from flowkit.evaluation.batches import DATASET, Batch, PairFailure
from flowkit.evaluation.executor import MAX_FAILURE_COUNT, DaskClient, is_remote, open_thread_pool, run_batches
from flowkit.evaluation.metadata import build_results
from flowkit.evaluation.pair import Neighbours, reject_empty_run
from flowkit.evaluation.plan import Plan, make_plan
from flowkit.evaluation.sampling import (
    compute_frame_statistics,
    compute_ground_truth_mci_ratios,
    compute_mirrored_mci,
    format_choice_scores,
)
from flowkit.io.files import AnyPath, hash_file, to_portable_path
from flowkit.metrics.alignment import Region
from flowkit.metrics.custom import CustomMetric
from flowkit.options import PredictionOptions, RunOptions
from flowkit.protocols import EXPERIMENT
from flowkit.results.schema import hash_selection, parse_tokens


def score_methods(
    benchmark: AnyPath,
    root: AnyPath | Labelled,
    methods: Mapping[str, PredictionOptions],
    options: RunOptions,
    create_source: Callable[[str, Selection], Source],
    workers: int | None,
    executor: Executor | DaskClient | None,
    custom_metrics: Sequence[CustomMetric],
    custom_regions: tuple[Region, ...],
) -> xr.Dataset:
    """Return the results of ``methods``, or raise one `InputError` that names every bad file.

    ``create_source`` returns the predictions of a method, given its name and the selected pairs.
    """
    if not methods or not all(name.strip() for name in methods):
        raise InputError('predictions is empty, or a method has no name. Pass `predictions={"NAME": "DIR"}`.')
    names = dict.fromkeys([*(method.variant or name for name, method in methods.items()), *methods])
    if options.baseline and options.baseline not in names:
        with attribute_errors_to("baseline", options.baseline):
            raise make_unknown_error("baseline", options.baseline, names)
    if executor is not None and not isinstance(executor, Executor):
        executor = executor.get_executor(pure=False)
    selection = select_pairs(benchmark, root, options)
    manifest = selection.index.manifest
    has_ground_truth = selection.index.has_ground_truth or bool(manifest.reference)
    if not (has_ground_truth or manifest.table or manifest.consecutive_frames or "mci" in options.metrics):
        raise make_no_ground_truth_error(selection.index)

    sources = {}
    errors: defaultdict[str, list[str]] = defaultdict(list)
    for name in methods:
        try:
            sources[name] = create_source(name, selection)
        except InputError as error:
            errors[name].append(str(error))

    formats = {name: source.format for name, source in sources.items() if source.files["flow"]}
    resets = resolve_prediction_options(methods, formats, has_ground_truth=has_ground_truth)
    for name, source in sources.items():
        source.method = structs.replace(source.method, **resets[name])

    full_index = selection.full_index if selection.root else selection.index
    run = _Run(selection.index, full_index, sources, errors, options, custom_metrics, custom_regions)
    index, plan, variables = run.score(executor, workers)
    if index.has_ground_truth:
        reject_empty_run(variables, f"The ground truth in {index.root}", run.window_methods, index.reader)
    with open_thread_pool(workers) as pool:
        for name, values in compute_frame_statistics(index, full_index, plan, pool).items():
            variables[name] = np.repeat(values[None], len(run.sources), axis=0)
        if plan.protocol.name == EXPERIMENT:
            variables |= compute_mirrored_mci(index, list(run.sources.values()), pool)
        if "reading_area" in variables:
            variables["truth_mci_ratio"] = compute_ground_truth_mci_ratios(
                index, [*run.sources.values()], variables, pool
            )
        if options.hash:
            variables["sha256"] = _hash_files(index, plan, list(run.sources.values()), pool)

    models = {name: source.model_record for name, source in run.sources.items() if source.model_record}
    runtimes = [
        models[name].get_runtimes(index.pairs.ids) if name in models else [None] * len(index) for name in run.sources
    ]
    if any(map(any, runtimes)):
        variables["runtime"] = np.array(runtimes, float)
    elif "runtime" in plan.metrics:
        reason = "no method has times from flowkit predict, which records them for runs of two or more pairs"
        raise InapplicableOptionError("metrics", "runtime", reason)

    methods = dict(methods) | {name: source.method for name, source in run.sources.items()}
    problems = {name: str(InputError.of(messages)) for name, messages in errors.items() if messages}
    results = build_results(
        variables, benchmark, replace(selection, index=index), plan, methods, run.window_methods, problems, models
    )
    if all(method.path for method in methods.values()) and not isinstance(
        root, Labelled
    ):  # the options and the directories alone chose the pairs
        stored_paths = [to_portable_path(method.path) for method in methods.values()]
        results.attrs["selection_hash"] = hash_selection(index.pairs.ids, stored_paths)
    return results


@dataclass
class _Run:
    """The methods that are still being scored, and the error messages of each method."""

    selected_index: Index
    full_index: Index
    """The pairs among which neighbours are found."""
    sources: dict[str, Source]
    errors: defaultdict[str, list[str]]
    options: RunOptions
    custom_metrics: Sequence[CustomMetric]
    custom_regions: tuple[Region, ...]

    @property
    def window_methods(self) -> list[str]:
        return [name for name, source in self.sources.items() if source.has_windows]

    @property
    def valid_sources(self) -> dict[str, Source]:
        return {name: source for name, source in self.sources.items() if not self.errors[name]}

    def score(self, executor: Executor | None, workers: int | None) -> tuple[Index, Plan, dict[str, np.ndarray]]:
        """Return the scored pairs, the plan, and the variables of the methods that remain in ``sources``."""
        index = self._select_common_pairs()
        missing_counts = {
            name: len(source.find_missing_pairs(index.pairs.ids)) for name, source in self.sources.items()
        }
        candidates = self.valid_sources if self.options.keep_going else self.sources
        self.sources = {name: source for name, source in candidates.items() if missing_counts[name] < len(index)}
        if not self.sources or sum(missing_counts[name] for name in self.sources) >= MAX_FAILURE_COUNT:
            raise self._make_error()

        plan = self._make_plan(index)
        sources = list(self.sources.values())
        pair_reader = index.reader.select_scored_fields(plan.uses_frames or not index.has_ground_truth)
        readers = [source.create_reader(index.pairs.ids) for source in sources]
        batch = Batch(
            plan, list(range(len(index))), pair_reader, readers, Neighbours.from_index(index, self.full_index)
        )
        if is_remote(executor):  # workers have the same paths, but another working directory
            batch = batch.map_readers(Reader.to_absolute)
        runs_model = any(source.model_record and not source.method.path for source in sources)
        _, records, failures, findings = run_batches(batch, executor, workers, in_order=runs_model)

        for method_index, name in enumerate(self.sources):
            method_failures = [failure for failure in failures if failure.method_index == method_index]
            key = name if len(self.errors) > 1 else ""
            self.errors[name] += _format_failures(method_failures, sources[method_index], index, self.options, key)
        dataset_messages = [failure.message for failure in failures if failure.method_index == DATASET]
        if dataset_messages or not self.valid_sources or (any(self.errors.values()) and not self.options.keep_going):
            raise self._make_error(dataset_messages)

        _validate_frame_offsets(findings, sources, index, self.full_index)
        variables = plan.unpack(records) | build_finding_variables(findings, (len(sources), len(index)))
        is_valid = [not self.errors[name] for name in self.sources]
        if all(is_valid):
            return index, plan, variables
        # A failed method may have narrowed the other methods' pairs or their shared area.
        needs_rerun = bool(self.window_methods) or len(index) < len(self.selected_index)
        self.sources = self.valid_sources
        if needs_rerun:
            return self.score(executor, workers)
        return index, plan, {name: values[is_valid] for name, values in variables.items()}

    def _make_plan(self, index: Index) -> Plan:
        methods = {name: source.method for name, source in self.sources.items()}
        has_errors = any(self.errors.values())  # an option or a metric may be meant for a method that failed
        try:
            plan = make_plan(
                index.manifest,
                index.pairs.files,
                methods,
                self.options,
                self.window_methods,
                self.custom_metrics,
                self.custom_regions,
            )
        except InputError as error:
            if has_errors:
                raise InputError.of([self._make_error(), error]) from None
            raise
        if not has_errors:
            plan.validate_options(bool(self.window_methods))
        return plan

    def _select_common_pairs(self) -> Index:
        """Return the pairs to score. A subset, such as a pass, for which no method has a file is not an error."""
        index = self.selected_index
        subsets = index.pairs.labels.get(index.manifest.apart, [])
        predicted_subsets = set()
        for pair, subset in zip(index.pairs.ids, subsets, strict=False):
            if any(source.has_pair(pair) for source in self.sources.values()):
                predicted_subsets.add(subset)
        if predicted_subsets:
            index = index.take([row for row, subset in enumerate(subsets) if subset in predicted_subsets])

        for name, source in self.sources.items():
            self.errors[name] += source.list_errors(index.pairs.ids, self.options.allow_missing)
        if not self.options.allow_missing:
            return index
        missing_pairs = {
            pair for source in self.valid_sources.values() for pair in source.find_missing_pairs(index.pairs.ids)
        }
        if len(missing_pairs) == len(index):
            names = format_list([*self.valid_sources], separator=" and ")
            raise InputError(f"{names} have no pair in common. Score them in separate runs.")
        return index.take([row for row, pair in enumerate(index.pairs.ids) if pair not in missing_pairs])

    def _make_error(self, dataset_messages: Sequence[str] = ()) -> InputError:
        method_messages = [message for messages in self.errors.values() for message in messages]
        return InputError.of([*dataset_messages, *method_messages])


def _validate_frame_offsets(findings: Findings, sources: Sequence[Source], index: Index, full_index: Index) -> None:
    """Edit each finding that advises ``frame_offset``, so that it advises only options that work."""
    is_complete: dict[tuple[int, int], bool] = {}
    for (method_index, row), finding in findings.items():
        if not int(finding.repair_bits) & (PREVIOUS | NEXT):
            continue
        source = sources[method_index]
        offset = int(parse_tokens(finding.repair)["frame_offset"])
        pair = index.pairs.ids[row]
        neighbour = full_index.pairs.ids[full_index.rows[pair] + source.method.frame_offset - offset]
        if (method_index, offset) not in is_complete:
            is_complete[method_index, offset] = all(
                source.find_flow_file(other, offset) for other in source.index.pairs.ids
            )
        if source.find_flow_file(neighbour, offset) != source.files["flow"][pair]:
            findings[method_index, row] = finding._replace(repair="")
        elif not is_complete[method_index, offset]:
            findings[method_index, row] = finding._replace(repair=f"{finding.repair} allow_missing=True")


def _format_failures(
    failures: list[PairFailure], source: Source, index: Index, options: RunOptions, name: str
) -> list[str]:
    """Return one method's error messages. An option that the user has yet to choose gets a single message.

    ``name`` is the method's if the run has several, and otherwise empty.
    """
    failures_by_option = defaultdict(list)
    for failure in failures:
        failures_by_option[failure.option].append(failure)
    messages = [failure.message for failure in failures_by_option.pop("", [])]
    for option, (first, *others) in failures_by_option.items():
        message = first.message
        if others:
            qualifier = "at least " if len(failures) >= MAX_FAILURE_COUNT else ""
            message += f" The same holds for {qualifier}{len(others):,} more."
        rows = [failure.row for failure in (first, *others)]
        messages.append(message + format_choice_scores(source, index, options, rows, option, first.choices, name))
    return messages


def _hash_files(index: Index, plan: Plan, sources: Sequence[Source], pool: Executor) -> np.ndarray:
    """Return method × pair texts with a line for each file: its SHA-256, its field, and its relative path."""
    pair_reader = index.reader.select_scored_fields(plan.uses_frames)
    readers = [source.create_reader(index.pairs.ids) for source in sources]
    if any(reader.in_memory for reader in (pair_reader, *readers)):
        raise InputError("`hash=True` needs files, but an input is a model or a loaded Dataset. Remove the option.")
    paths = {path for reader in (pair_reader, *readers) for path in reader.iter_paths()}
    hashes = dict(zip(paths, pool.map(hash_file, paths), strict=True))

    def format_line(field_name: str, path: str, directory: AnyPath) -> str:
        name = to_portable_path(path).removeprefix(to_portable_path(directory).rstrip("/") + "/")
        if path == directory:
            name = os.path.basename(name)
        return f"{hashes[path]} {field_name} {name}"

    texts = np.empty((len(sources), len(index)), object)
    for method_index, row in np.ndindex(texts.shape):
        directories = sources[method_index].directories
        lines = [format_line("data", path, index.root) for path in pair_reader.get_sources(row).values()]
        for name, path in readers[method_index].get_sources(row).items():
            lines.append(format_line(name, path, directories.get(name, directories["flow"]).path))
        texts[method_index, row] = "\n".join(lines)
    return texts
