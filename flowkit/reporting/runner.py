"""Run a report notebook with papermill, and write its output directory."""

import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import xarray as xr

from flowkit.checks import check
from flowkit.datasets.sources import iter_input_files
from flowkit.errors import InputError, handle_read_errors
from flowkit.io.files import AnyPath, expand_path, get_bundled_path, is_same_file, write_bytes
from flowkit.io.output import Output, list_existing_files
from flowkit.reporting import kernel_pool
from flowkit.reporting.exports import REPORT_EXPORTS
from flowkit.reporting.summary import format_scores_csv, to_json
from flowkit.results.files import Directories, reopen
from flowkit.results.metadata import get_metadata
from flowkit.results.scores import summarize
from flowkit.results.storage import encode_results
from flowkit.results.validation import Results

if TYPE_CHECKING:
    from nbformat import NotebookNode

_STUDY_NAMES = ("u2flow.yml", "humanflow.yml", "mcformer.yml")
RESULTS = "results.nc"
REPORT_FILES = ("report.html", "report.ipynb", RESULTS, "scores.csv", "scores.json", *REPORT_EXPORTS)
_MAX_SOCKET_PREFIX_BYTES = 100
"""A socket's path may have 103 bytes on macOS and 107 on Linux, and Jupyter appends a dash and a digit."""


class Job(NamedTuple):
    """A template to execute in ``directory``, and the file stem ``name`` of its notebook and its page."""

    template: Path
    parameters: dict[str, object]
    """The parameters that the notebook is stored with."""
    directory: Path
    name: str
    title: str
    paths_from: str = ""
    """The absolute value of that parameter during the execution, if the template declares it. It is never stored."""
    overview_url: str = ""
    """The URL of the study's overview, if there is one."""
    spell_options: Callable[[str], str] = str
    """Converts the keywords in the page's verdicts for the interface in use. The notebook keeps them."""


def get_template_path(template: AnyPath) -> Path:
    """Return the path of a bundled template from its name, or of a custom template from its path."""
    bundled_path = get_bundled_path("notebooks") / "reports" / f"{template}.ipynb"
    is_name = os.fspath(template).replace("-", "").isalpha()
    return bundled_path if is_name and bundled_path.is_file() else expand_path(template)


def _read_parameter_source(path: Path) -> str:
    """Return the source of a template's cells that are tagged ``parameters``, or raise `InputError` if it has none."""
    import nbformat

    with handle_read_errors(path, "a notebook"):
        cells = _find_tagged_cells(nbformat.reads(path.read_text("utf-8"), as_version=4), "parameters")
    if not cells:
        raise InputError(
            f"The template {path} has no cell tagged 'parameters'. Edit a copy from 'flowkit notebooks DIR' instead."
        )
    return "".join(cell.source for cell in cells)


def _find_tagged_cells(notebook: NotebookNode, tag: str) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def render_jobs(jobs: Sequence[Job], concurrent_task: Callable[[], object], worker_count: int = 1) -> None:
    """Execute ``jobs`` on ``worker_count`` threads, and write each job's notebook and page.

    The calling thread runs ``concurrent_task`` during the execution. It also receives Ctrl-C, upon which it kills the
    kernels.
    """
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from jupyter_client.provisioning import LocalProvisioner

    processes = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as socket_directory:

        class PoolProvisioner(LocalProvisioner):
            """Takes the kernel's process from `kernel_pool`."""

            async def launch_kernel(self, cmd: list[str], **options: Any) -> Any:
                self.process = kernel_pool.launch_kernel(options["cwd"], cmd[cmd.index("-f") :])
                self.pid = self.process.pid
                self.pgid = self.pid if os.name == "posix" else None  # it is the leader of a new session
                processes.append(self.process)
                return self.connection_info

        class PoolKernelManager(AsyncKernelManager):
            """Ignores installed kernel specs, and prefers private Unix sockets to TCP on the loopback interface."""

            def __init__(self, **settings: Any) -> None:
                super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **settings)
                self.provisioner = PoolProvisioner(kernel_spec=self.kernel_spec, parent=self)
                socket_prefix = f"{socket_directory}/{id(self)}"
                if os.name == "posix" and len(os.fsencode(socket_prefix)) <= _MAX_SOCKET_PREFIX_BYTES:
                    self.transport = "ipc"
                    self.ip = socket_prefix

        pool = ThreadPoolExecutor(worker_count)
        try:
            futures = [pool.submit(_execute_notebook, job, PoolKernelManager) for job in jobs]
            concurrent_task()
            for job, future in zip(jobs, futures, strict=True):
                _write_notebook_and_page(job, future)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for process in processes:
                process.kill()


def _execute_notebook(job: Job, manager_class: type) -> NotebookNode:
    """Execute ``job`` with the kernel manager ``manager_class``, and return the notebook as it is to be stored."""
    import papermill
    from nbclient.exceptions import DeadKernelError
    from papermill.translators import translate_parameters

    parameters = dict(job.parameters)
    overrides = {"paths_from": job.paths_from}
    if "paths_from" not in _read_parameter_source(job.template):
        parameters.pop("paths_from", None)
        overrides.clear()
    try:
        notebook = papermill.execute_notebook(
            job.template,
            None,
            parameters | overrides,
            kernel_name="python3",
            language="python",
            progress_bar=False,
            kernel_manager_class=manager_class,
            shutdown_kernel="immediate",
            resources={"metadata": {"path": str(job.directory)}},
            extra_arguments=["--HistoryManager.enabled=False", "--IPKernelApp.log_level=ERROR"],
        )
    except papermill.PapermillExecutionError as error:
        raise _make_execution_error(job, f"its cell {error.exec_count} raised {error.ename}: {error.evalue}") from None
    except DeadKernelError:
        raise _make_execution_error(job, "its kernel died, perhaps for lack of memory") from None

    # Text on stderr goes to the terminal only, since warnings contain paths that must not be published.
    warnings = []
    for cell in notebook.cells:
        for output in list(cell.get("outputs", ())):
            if output.output_type == "error":
                raise _make_execution_error(job, "it called exit() before its end")
            if output.get("name") == "stderr":
                warnings.append(output.text)
                cell.outputs.remove(output)
    sys.stderr.writelines(dict.fromkeys(warnings))

    notebook.metadata.papermill.parameters = parameters
    for cell in _find_tagged_cells(notebook, "injected-parameters"):
        cell.source = translate_parameters("python3", "python", parameters)
    return notebook


def _make_execution_error(job: Job, cause: str) -> InputError:
    return InputError(
        f"{job.template} did not finish: {cause.rstrip('.')}. Fix that and run again; earlier output is untouched."
    )


def _write_notebook_and_page(job: Job, execution: Future[NotebookNode]) -> None:
    """Wait for ``execution``, and write the notebook and its page. The slow imports overlap with the execution."""
    import nbformat
    from nbconvert import HTMLExporter

    from flowkit.reporting.markup import convert_to_mathml, render_page

    exporter = HTMLExporter(
        template_name="basic",
        exclude_input=True,
        exclude_output_prompt=True,
        exclude_input_prompt=True,
        exclude_anchor_links=True,
    )
    notebook = execution.result()
    (job.directory / f"{job.name}.ipynb").write_text(nbformat.writes(notebook), "utf-8")
    for cell in _find_tagged_cells(notebook, "notebook-only"):
        notebook.cells.remove(cell)
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = convert_to_mathml(cell.source)
    body, _ = exporter.from_notebook_node(notebook)
    file_names = [name for name in ("scores.csv", f"{job.name}.ipynb") if (job.directory / name).exists()]
    page = render_page(job.title, body, file_names, job.overview_url, job.spell_options)
    (job.directory / f"{job.name}.html").write_text(page, "utf-8")


def copy_notebooks(folder: AnyPath) -> tuple[list[Path], list[Path]]:
    """Copy the templates, the explorer, the lessons and the studies. Return the new paths, and those that existed.

    Parameters
    ----------
    folder
        The output directory. No file in it is replaced.
    """
    source = get_bundled_path("notebooks")
    copied = []
    existing = []
    files = {Path("reports", name): get_bundled_path("reports") / name for name in _STUDY_NAMES}
    files |= {file.relative_to(source): file for file in sorted(source.glob("**/*.ipynb"))}
    for relative_path, file in files.items():
        target = expand_path(folder) / relative_path
        if os.path.lexists(target):
            existing.append(target)
        elif ".ipynb_checkpoints" not in file.parts:
            write_bytes(target, file.read_bytes())
            copied.append(target)
    return copied, existing


def report(
    results: Results,
    out: AnyPath,
    *,
    template: AnyPath | None = None,
    convention: str | None = None,
    data: AnyPath | None = None,
    pred: Directories | None = None,
    pictures: bool = True,
    force: bool = False,
) -> Path:
    """Render results into a directory, and return the page's path. Nothing there changes unless all succeeds.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    out
        The output directory.
    template
        The path of a custom report notebook; by default, the protocol's bundled template is used.
    convention
        The averaging convention; by default, the one that the results were scored with.
    data, pred
        The new paths of the dataset and of the predictions, if they have moved; see `reopen`.
    pictures
        Whether to embed images of the frames and the ground truth, which some datasets' terms forbid sharing.
    force
        Replace files that an earlier report did not write, or that were edited since. Inputs are never replaced.
    """
    results_paths = [results] if isinstance(results, str | os.PathLike) else []
    with kernel_pool.start_kernels():
        results = reopen(results, data=data, pred=pred, convention=convention)
        directory = ReportDirectory(out, template, force, iter_scored_files(results), results_paths)
        return directory.write(results, pictures=pictures)


def iter_scored_files(results: xr.Dataset) -> Iterator[AnyPath]:
    """Yield the files that ``results`` were scored from, if they still exist."""
    metadata = get_metadata(results)
    if metadata.data_path:
        methods = [metadata.get_prediction_options(method) for method in metadata.methods]
        with_files = [method for method in methods if method.path]
        yield from iter_input_files(metadata.manifest, metadata.data_path, with_files, metadata.split)


class ReportDirectory:
    """A report's output directory. The constructor validates the template and the files that would be replaced.

    ``template`` and ``force`` are as in `report`, and ``inputs`` are never replaced. ``results_paths`` are the files
    that the report is rendered from, if any. A single one may be the directory's ``results.nc``, which is then
    unchanged.
    """

    def __init__(
        self,
        directory: AnyPath,
        template: AnyPath | None,
        force: bool,
        inputs: Iterable[AnyPath],
        results_paths: Sequence[AnyPath],
    ) -> None:
        self._template = template
        if template:
            _read_parameter_source(get_template_path(template))
        self._is_in_place = len(results_paths) == 1 and is_same_file(results_paths[0], expand_path(directory) / RESULTS)
        preserved_names = [RESULTS] if self._is_in_place else []
        self._output = Output(
            directory,
            "flowkit report",
            [name for name in list_existing_files(directory, REPORT_FILES) if name not in preserved_names],
            force=force,
            inputs=itertools.chain(inputs, results_paths, [template] if template else []),
            supersedes=lambda name, record: name not in preserved_names,
        )

    def write(self, results: xr.Dataset, spell_options: Callable[[str], str] = str, *, pictures: bool = True) -> Path:
        """Render ``results``, and return the page's path.

        ``spell_options`` is as in `Job`, ``pictures`` as in `report`.
        """
        with self._output.stage_files() as staging_directory:
            job = prepare_report(results, staging_directory, self._output.directory, self._template)
            if not pictures:
                job.parameters["pictures"] = False
            if self._is_in_place:  # a rerun reads the unchanged file, so it must apply these options again
                metadata = get_metadata(results)
                variants = {name: method.variant for name, method in metadata.by_method.items() if method.variant}
                job.parameters["convention"] = metadata.convention.name
                job.parameters["options"] = {"variant": variants, "baseline": metadata.baseline}
            render_jobs([job._replace(spell_options=spell_options)], lambda: write_scores(results, staging_directory))
            if self._is_in_place:
                (staging_directory / RESULTS).unlink()
        return self._output.directory / "report.html"


def prepare_report(
    results: xr.Dataset, staging_directory: Path, output_directory: Path, template: AnyPath | None = None
) -> Job:
    """Save ``results`` in the ``staging_directory`` of ``output_directory``, and return the job that renders them."""
    metadata = get_metadata(results)
    base_directory = Path.cwd()
    if metadata.base_directory and not expand_path(metadata.data_path).exists():
        base_directory = Path(metadata.base_directory)
    results = results.assign_attrs(scored_in="")  # the user did not type that directory, so a report must not store it
    write_bytes(staging_directory / RESULTS, encode_results(results))

    parameters: dict[str, object] = {"results": RESULTS, "export": "."}
    output_directory = output_directory.resolve()
    if output_directory.is_relative_to(base_directory):  # a path such as ../.. reveals no directory name
        parameters["paths_from"] = base_directory.relative_to(output_directory, walk_up=True).as_posix()
    template_path = get_template_path(template or metadata.protocol.template)
    return Job(template_path, parameters, staging_directory, "report", metadata.title, os.fspath(base_directory))


def write_scores(results: xr.Dataset, directory: Path) -> None:
    """Write the scores of ``results`` to scores.csv in ``directory``, and with the verdicts to scores.json."""
    summary = summarize(results)
    (directory / "scores.csv").write_text(format_scores_csv(results, summary), "utf-8")
    (directory / "scores.json").write_bytes(to_json(results, summary, check(results)))
