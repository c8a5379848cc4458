"""The kernel cache of a read-only installation."""

import shutil
import sys
from pathlib import Path

import pytest
from support.processes import run_python

import flowkit as fk

KERNEL_MODULE = """
from flowkit.arrays.jit import INT, kernel

@kernel(INT)
def increment(value):
    return value + 1
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="numba uses XDG_CACHE_HOME only on Linux")
def test_read_only_install_compiles_once(tmp_path, monkeypatch):
    """A file at the path of each __pycache__ makes the package unwritable, even for root."""
    package = tmp_path / "flowkit"
    shutil.copytree(Path(fk.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "small_kernel.py").write_text(KERNEL_MODULE)
    for path in package.rglob("__init__.py"):
        path.with_name("__pycache__").touch()
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)

    def run_kernel(cache_directory):
        """Return the kernel's output, and whether it was compiled."""
        monkeypatch.setenv("XDG_CACHE_HOME", str(cache_directory))
        result = run_python("from flowkit.small_kernel import increment; print(increment(1))", cwd=tmp_path)
        return result.out.strip(), "Compiling" in result.err

    assert run_kernel(tmp_path / "cache") == ("2", True)
    assert run_kernel(tmp_path / "cache") == ("2", False)
    assert run_kernel(package / "__pycache__") == ("2", True)
