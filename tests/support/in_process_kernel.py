"""Render reports without a Jupyter kernel, for tests in which the kernel's process is not under test."""

from concurrent.futures import Executor, Future
from contextlib import chdir, contextmanager
from unittest.mock import patch

import nbformat
from matplotlib import pyplot
from papermill.engines import Engine, papermill_engines

from support.reports import execute_cell


class _SynchronousExecutor(Executor):
    """Runs each call in the submitting thread, since a notebook changes the process's working directory."""

    def __init__(self, max_workers):
        pass

    def submit(self, function, /, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


@contextmanager
def run_kernels_in_process(draw_figures=True):
    """Make `fk.report`, `fk.run_study` and their commands execute notebooks in this process. Also a decorator.

    Only HTML outputs are stored, and an exception in a cell propagates. `draw_figures` is as in `run_notebook`.
    """

    class InProcessEngine(Engine):
        @classmethod
        def execute_managed_notebook(cls, manager, kernel_name, *, resources, **options):
            variables = {}
            with chdir(resources["metadata"]["path"]):
                for cell in manager.nb.cells:
                    for fragment in execute_cell(cell, variables, draw_figures):
                        cell.outputs.append(nbformat.v4.new_output("display_data", {"text/html": fragment}))
            pyplot.close("all")

    with (
        patch.object(papermill_engines, "get_engine", return_value=InProcessEngine),
        patch("flowkit.reporting.runner.ThreadPoolExecutor", _SynchronousExecutor),
    ):
        yield
