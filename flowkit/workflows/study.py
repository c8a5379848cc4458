"""Run a study: predict, score and render. Predictions and scores that are current are reused."""

import itertools
import json
import os
import shlex
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path
from typing import Any

import xarray as xr
from xxhash import xxh3_128_hexdigest

from flowkit.datasets.index import open_index
from flowkit.errors import InputError, RegressionError, convert_keywords_to_keys, format_argument
from flowkit.evaluation.api import evaluate, iter_inputs
from flowkit.evaluation.executor import DaskClient, get_worker_count
from flowkit.evaluation.metadata import get_build_id, get_versions
from flowkit.io.files import (
    AnyPath,
    expand_path,
    get_file_signature,
    hash_file,
    replace_path_prefix,
    to_portable_path,
    write_bytes,
)
from flowkit.io.output import Output, list_existing_files
from flowkit.io.text import read_text
from flowkit.models.loading import open_model
from flowkit.options import parse_run_options, with_options
from flowkit.reporting import kernel_pool
from flowkit.reporting.exports import OVERVIEW_EXPORTS, ExportDirectory
from flowkit.reporting.footnotes import SKIPPED_OPTIONS
from flowkit.reporting.main_table import benchmark_table
from flowkit.reporting.runner import (
    REPORT_FILES,
    RESULTS,
    Job,
    get_template_path,
    prepare_report,
    render_jobs,
    write_scores,
)
from flowkit.results.provenance import find_regressions, parse_tolerance
from flowkit.results.storage import encode_results, load_results
from flowkit.workflows.predict import PredictionWriter
from flowkit.workflows.study_file import OVERVIEW, STUDY_COPY, Entry, Study, read_study

_MAX_KERNEL_COUNT = 4
_INPUT_KEY = ".flowkit-inputs"
"""The file beside a benchmark's results that holds their SHA-256, and the key of the inputs that they are from."""


@with_options("Set it in the study file.")
def run_study(
    path: AnyPath,
    out: AnyPath,
    *,
    reports: bool = True,
    hash: bool = False,
    workers: int | None = None,
    executor: Executor | DaskClient | None = None,
    force: bool = False,
) -> dict[str, xr.Dataset]:
    """Run a study's models, score and render it, and return each benchmark's results by its name.

    A study that has a ``model`` executes the code that it names. Work whose inputs are unchanged is not repeated.
    If a benchmark's ``fail_if_worse_than`` finds a regression, `RegressionError` is raised after all output is written.

    Parameters
    ----------
    path
        The study file.
    out
        The output directory for the predictions, the results and the reports, with ``index.html`` as the overview.
    reports
        Whether to render the reports. If not, only the results, the scores and the main table are written.
    workers
        The number of pairs to score in parallel; by default one for each core.
    executor
        A `concurrent.futures.Executor` or a Dask client to score on.
    force
        Replace files that an earlier study did not write, or that were edited since. Inputs are never replaced.
    """
    study = read_study(path, out)
    study_text = replace_path_prefix(read_text(expand_path(path)), f"{Path.home()}/", "~/")
    output = create_study_output(study, out, force, [path])
    command = ["flowkit", "run", to_portable_path(path), "--out", "report"]
    if hash:
        command.append("--hash")
        for entry in study.entries.values():
            entry.keywords["hash"] = True
    references = {name: load_results(entry.reference) for name, entry in study.entries.items() if entry.reference}
    if not references and any(entry.tolerance != "0%" for entry in study.entries.values()):
        raise InputError(f"{path} has the key 'tolerance', but no 'fail_if_worse_than'. Add that key.")
    for entry in study.entries.values():
        parse_tolerance(entry.tolerance)
        _skip_selection_options(entry, study)
        _run_models(entry, expand_path(path).parent, force or study.force)

    kernel_count = min(get_worker_count(workers), len(study.entries) + 1, _MAX_KERNEL_COUNT)
    with kernel_pool.start_kernels(kernel_count if reports else 0):
        keys = {name: _compute_input_key(entry) for name, entry in study.entries.items()}
        runs = {}
        problems = []
        regressions = []
        for name, entry in study.entries.items():
            try:
                if _has_current_results(output.directory / name, keys[name]) and not entry.keywords.get("hash"):
                    runs[name] = load_results(output.directory / name / RESULTS)
                else:
                    runs[name] = _score_entry(entry, study, workers=workers, executor=executor)
                if entry.reference:
                    lines = find_regressions(runs[name], references[name], entry.tolerance)
                    regressions += [f"{name}, {line}" for line in lines]
            except InputError as error:
                problems.append(f"{name}: {convert_keywords_to_keys(str(error))}")
        if problems:
            raise InputError.of(problems)

        try:
            table = benchmark_table(runs, **study.table)
        except InputError as error:
            raise InputError(f"{path}, table: {error}") from None

        with output.stage_files() as staging_directory:
            if reports:
                _write_reports(study, runs, staging_directory, output.directory, shlex.join(command), kernel_count)
            else:
                ExportDirectory(staging_directory, "an overview", [], False, []).write_table(table)
            for name, results in runs.items():
                directory = staging_directory / name
                if not reports:
                    write_bytes(directory / RESULTS, encode_results(results))
                    write_scores(results, directory)
                (directory / _INPUT_KEY).write_text(hash_file(directory / RESULTS) + keys[name])
            (staging_directory / STUDY_COPY).write_text(study_text, "utf-8")
    if regressions:
        raise RegressionError(regressions, runs)
    return runs


def _run_models(entry: Entry, study_directory: Path, force: bool) -> None:
    """Update the predictions of each model of ``entry``. Modules are imported from ``study_directory`` first."""
    options = parse_run_options(entry.keywords)
    for name, model_options in entry.models.items():
        try:
            with open_model(model_options.entry_point, model_options, study_directory) as model:
                PredictionWriter(model, entry.benchmark, entry.root, entry.predictions[name], options).update(
                    force=force
                )
        except InputError as error:
            raise InputError(f"{name} on {entry.manifest.name}: {error}") from None


def _compute_input_key(entry: Entry) -> str:
    """Return a hash that changes with the options of ``entry``, with any file that it reads, and with flowkit."""
    inputs = iter_inputs(entry.benchmark, entry.root, entry.predictions, entry.keywords)
    paths = list(filter(os.path.isfile, map(os.path.expanduser, inputs)))
    return xxh3_128_hexdigest(ascii((entry, paths, get_file_signature(paths), get_build_id(), get_versions())).encode())


def _has_current_results(directory: Path, input_key: str) -> bool:
    """Return whether ``directory`` holds unmodified results of the inputs with ``input_key``."""
    with suppress(OSError):
        return (directory / _INPUT_KEY).read_bytes() == (hash_file(directory / RESULTS) + input_key).encode()
    return False


def _skip_option(entry: Entry, study: Study, option: str, value: object, error: InputError) -> None:
    """Remove an option's ``value`` from ``entry`` with a note, or raise ``error`` if no other entry can use it."""
    entry.remove_option(option, value)
    if not any(other.has_option(option, value) for other in study.entries.values()):
        raise error
    reason = str(error).partition(". ")[0].rstrip(".").replace(f"{Path.home()}/", "~/")
    entry.skip_notes.append(f"The option {option}: {format_argument(value)} is skipped. {reason}.")


def _skip_selection_options(entry: Entry, study: Study) -> None:
    """Skip a study-wide ``split`` or ``only`` that ``entry`` cannot use. Its models depend on these."""
    split = study.options.split
    if split and entry.has_option("split", split):
        try:
            entry.manifest.resolve_split_name(split)
        except InputError as error:
            _skip_option(entry, study, "split", split, error)
    if entry.has_option("only", study.options.only):
        index = open_index(entry.benchmark, entry.root, entry.keywords.get("split"))
        try:
            index.select_pairs(study.options.only)
        except InputError as error:
            _skip_option(entry, study, "only", study.options.only, error)


def _score_entry(entry: Entry, study: Study, **execution: Any) -> xr.Dataset:
    """Evaluate ``entry`` without the options that cannot apply, and store the notes on those in the results."""
    while True:
        try:
            results = evaluate(entry.benchmark, entry.root, entry.predictions, **entry.keywords, **execution)
        except InputError as error:
            if not (error.rejected_option and entry.has_option(*error.rejected_option)):
                raise
            _skip_option(entry, study, *error.rejected_option, error)
        else:
            return results.assign_attrs({SKIPPED_OPTIONS: "\n".join(entry.skip_notes)} if entry.skip_notes else {})


def _write_reports(
    study: Study,
    runs: dict[str, xr.Dataset],
    staging_directory: Path,
    output_directory: Path,
    command: str,
    kernel_count: int,
) -> None:
    """Render each benchmark's report and the overview in the ``staging_directory`` of ``output_directory``."""

    def write_all_scores() -> None:
        for name, results in runs.items():
            write_scores(results, staging_directory / name)

    parameters: dict[str, object] = {
        "results": {name: f"{name}/{RESULTS}" for name in runs},
        "title": study.title,
        "table": json.loads(json.dumps(study.table)),  # papermill would pass a tuple as its text
        "command": command,
        "export": ".",
    }
    jobs = []
    for name, results in runs.items():
        job = prepare_report(results, staging_directory / name, output_directory / name)
        if not study.pictures:
            job.parameters["pictures"] = False
        jobs.append(job._replace(overview_url=f"../{OVERVIEW}", spell_options=convert_keywords_to_keys))
        (job.directory / "report.html").touch()  # the overview runs concurrently, and links only existing pages
    jobs.append(Job(get_template_path("overview"), parameters, staging_directory, "overview", study.title))
    render_jobs(jobs, write_all_scores, kernel_count)
    (staging_directory / "overview.html").rename(staging_directory / OVERVIEW)


def create_study_output(study: Study, out: AnyPath, force: bool, other_inputs: Iterable[AnyPath] = ()) -> Output:
    """Create the `Output` for a study's overview and reports, which raises if they would replace other files."""
    patterns = [OVERVIEW, "overview.ipynb", STUDY_COPY, *OVERVIEW_EXPORTS]
    inputs = [other_inputs, [entry.reference for entry in study.entries.values() if entry.reference]]
    for name, entry in study.entries.items():
        patterns += [f"{name}/{pattern}" for pattern in (*REPORT_FILES, _INPUT_KEY)]
        inputs.append(iter_inputs(entry.benchmark, entry.root, entry.predictions, entry.keywords))
    return Output(
        out,
        "flowkit run",
        list_existing_files(out, patterns),
        force=force or study.force,
        inputs=itertools.chain(*inputs),
        supersedes=lambda name, record: True,
    )
