import json
import os

import pytest
from filelock import FileLock

import flowkit as fk


@pytest.fixture(scope="session")
def rendered_study(tmp_path_factory):
    """The output directory of a study of the Sintel, MHOF and PIV samples, rendered in real kernels. Read-only.

    It is rendered once per run: the workers of pytest-xdist share it through their common parent directory.
    """
    directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        directory = directory.parent
    output_directory = directory / "rendered-study"
    with FileLock(directory / "rendered-study.lock"):
        if not (output_directory / "index.html").exists():
            fk.run_study(write_sample_study(directory / "rendered-study.yml"), output_directory)
    return output_directory


def write_sample_study(path):
    benchmarks = {}
    methods = {}
    for benchmark in ("sintel", "mhof", "piv"):
        data, predictions = fk.samples.example(benchmark)
        benchmarks[benchmark] = {"data": str(data)}
        for method, prediction_directory in predictions.items():
            section = methods.setdefault(method, {"predictions": {}})
            section["predictions"][benchmark] = str(prediction_directory)
    path.write_text(json.dumps({"benchmarks": benchmarks, "methods": methods}))
    return path
