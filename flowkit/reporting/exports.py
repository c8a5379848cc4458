"""The files that a notebook exports for a paper: tables, figures and arbitrary text."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import xarray as xr

from flowkit.datasets.manifest import load_manifest
from flowkit.datasets.pairs import hash_arrays
from flowkit.errors import InputError
from flowkit.io.files import AnyPath
from flowkit.io.output import Output, list_existing_files
from flowkit.metrics.registry import METRICS
from flowkit.reporting.table import FORMATS, Table
from flowkit.results.metadata import get_metadata


def _build_patterns(tables: Iterable[str], figures: Iterable[str]) -> list[str]:
    """Return the glob patterns of the files of the named ``tables`` and ``figures``."""
    patterns = [f"tables/{name}.{extension}" for name in tables for extension in FORMATS]
    return patterns + [f"figures/{name}.pdf" for name in figures]


REPORT_EXPORTS = _build_patterns(
    ["headline", "differences", "metrics", "mci-scale", "disagreement", *(f"{metric}-by-*" for metric in METRICS)],
    [
        "intervals",
        "sparsification",
        "body-against-image",
        "body-parts",
        "error-by-motion",
        "nepe-grid",
        "epe-grid",
        "error-by-displacement",
        "error-by-density",
        "peak-locking",
        "vorticity",
        "spectra",
        "median-test",
        "divergence",
        "disagreement",
    ],
)
"""The files that the report templates may export, so that a conflict is detected before the scoring."""
OVERVIEW_EXPORTS = _build_patterns(["benchmarks", "joint-uncertainty"], ["joint-sparsification"])


def check_export(export: AnyPath | None, benchmark: AnyPath, *, force: bool = False) -> None:
    """Raise `InputError` if a `Page` could not export to a directory, so that a notebook fails before the scoring.

    Parameters
    ----------
    export
        The export directory, or None if nothing is exported.
    benchmark
        The benchmark's name, or the path of its manifest.
    force
        Whether to allow replacing files that this benchmark's export did not write, or that were edited since.
    """
    if export:
        ExportDirectory(export, load_manifest(benchmark).name, REPORT_EXPORTS, force, [])


def write_files(directory: AnyPath, files: Mapping[str, str | bytes], *, force: bool = False) -> Path:
    """Write all of ``files`` or none, and return their directory.

    An existing file is replaced only if this function wrote it and it has not been changed since.

    Parameters
    ----------
    directory
        The output directory. It is created if necessary, and ``~`` is expanded.
    files
        Each file's content, by its path relative to ``directory``. Text is encoded as UTF-8.
    force
        Replace any existing file with one of these names.
    """
    contents: dict[str, bytes | memoryview] = {}
    for name, content in files.items():
        path = Path(name)
        if path.anchor or not path.parts or ".." in path.parts:
            raise InputError(
                f"The name {name!r} in files is not inside {directory}. Pass a relative path without '..'."
            )
        if not isinstance(content, str | bytes):
            raise InputError(
                f"The content of {name!r} in files has the type {type(content).__name__}. Pass str or bytes."
            )
        contents[path.as_posix()] = content.encode() if isinstance(content, str) else content
    output = Output(directory, "fk.write_files", contents, force=force)
    output.write(contents)
    return output.directory


class ExportDirectory:
    """A directory of one run's tables and figures. An earlier run's export with this ``source_name`` is removed.

    ``source_name`` is the benchmark's name, and ``results`` identify the run. Existing files that match the glob
    ``patterns`` are checked at once, and any other file when it is written. ``force`` allows replacing any file.
    """

    def __init__(
        self, directory: AnyPath, source_name: str, patterns: Iterable[str], force: bool, results: Iterable[xr.Dataset]
    ) -> None:
        self._titles: dict[str, str] = {}
        run_id = " ".join(map(_hash_run, results))
        # A report's notebook that is rerun in the report's directory writes the files that already exist.
        is_in_place = os.fspath(directory) == "." and any(map(os.path.exists, ("report.ipynb", "overview.ipynb")))
        self._output = Output(
            directory,
            f"an export of {source_name}",
            [] if is_in_place else list_existing_files(directory, patterns),
            force=force,
            supersedes=lambda name, record: record.run != run_id,
            run=run_id,
        )

    def write_table(self, table: Table) -> None:
        """Write ``table`` as LaTeX, Markdown and CSV."""
        stem = self._register_stem("tables", table.name, table.title)
        self._output.write({f"{stem}.{extension}": convert(table).encode() for extension, convert in FORMATS.items()})

    def write_figure(self, name: str, caption: str, pdf: bytes) -> Path:
        """Write ``pdf`` as the figure ``name``, and return its path. ``caption`` detects a reused name."""
        relative_path = f"{self._register_stem('figures', name, caption)}.pdf"
        self._output.write({relative_path: pdf})
        return self._output.directory / relative_path

    def _register_stem(self, subdirectory: str, name: str, title: str) -> str:
        """Return the relative path for ``name`` without an extension, and warn if it had another ``title``."""
        stem = f"{subdirectory}/{re.sub(r'[^\w.+-]', '_', name):.100}"
        previous_title = self._titles.get(stem, title)
        self._titles[stem] = title
        if previous_title != title:
            print(
                f"{stem} held {previous_title!r} and now holds {title!r}. To keep both, pass name= to show.",
                file=sys.stderr,
            )
        return stem


def _hash_run(results: xr.Dataset) -> str:
    """Return a hash of the methods, the convention and the errors of ``results``."""
    metadata = get_metadata(results)
    names = repr((metadata.all_methods, metadata.convention.name)).encode()
    errors = results["error" if "error" in results else "residual"].values
    return f"{hash_arrays([names, errors]):.0f}"
