"""The import order of the package's layers, and the modules that a command imports."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
from support import synthetic

import flowkit

PACKAGE = Path(flowkit.__file__).parent
# fmt: off
LAYERS = [
    "errors", "options", "arrays", "io", "piv", "estimators", "datasets", "metrics", "protocols",
    "results", "checks", "models", "evaluation", "plots", "reporting", "workflows", "samples", "cli", "__main__",
]
# fmt: on


def iter_imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                yield from (part for part in parts[1:2] if parts[0] == "flowkit" and part != "__version__")


@pytest.mark.slow
def test_modules_import_only_lower_layers():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        layer_index = LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        assert [name for name in iter_imported_layers(path) if LAYERS.index(name) > layer_index] == [], path


def list_imported_modules(*arguments):
    """Run flowkit with `arguments` in a subprocess, and return the names of the modules that it imports."""
    command = [sys.executable, "-X", "importtime", "-m", "flowkit", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


@pytest.mark.slow
def test_commands_import_only_required_libraries(tmp_path):
    assert not {"numpy", "numba"} & list_imported_modules("--help")
    modules = list_imported_modules(
        "score", *(synthetic.write_array(tmp_path / f"{name}.flo", synthetic.create_flow(1)) for name in "ab")
    )
    assert "numba" in modules
    assert not {"matplotlib", "scipy.stats", "papermill", "nbconvert", "IPython", "dask"} & modules
