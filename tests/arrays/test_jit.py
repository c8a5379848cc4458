"""The state of numba's disk cache never changes a result or stops a run."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import flowkit as fk
from flowkit.metrics import kernels

KERNEL_SOURCE = "from flowkit.arrays import jit\n@jit.kernel(jit.FLOAT)\ndef scale(x):\n    return x * {}\n"

requires_rlimit = pytest.mark.skipif(os.name != "posix", reason="needs RLIMIT_FSIZE")


def write_kernel_module(directory, factor):
    (directory / "module.py").write_text(KERNEL_SOURCE.format(factor))


def run_kernel(directory, max_file_size=None):
    """Print `scale(1.0)` in a new process. A write beyond `max_file_size` bytes fails, as on a full disk."""
    code = "import module; print(module.scale(1.0))"
    if max_file_size is not None:
        code = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({max_file_size},) * 2); {code}"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / "cache")}
    command = [sys.executable, "-B", "-c", code]
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process


@pytest.mark.slow
def test_truncated_cache_file_is_ignored_and_rebuilt(tmp_path):
    write_kernel_module(tmp_path, 2)
    run_kernel(tmp_path)
    for suffix, size in (("nbi", 0), ("nbc", 100)):
        (cache_file,) = tmp_path.glob(f"cache/*/*.{suffix}")
        os.truncate(cache_file, size)

        process = run_kernel(tmp_path)
        assert process.stdout == "2.0\n"
        assert process.stderr.count("NUMBA_CACHE_DIR") == 1
        assert "NUMBA_CACHE_DIR" not in run_kernel(tmp_path).stderr


@pytest.mark.slow
@requires_rlimit
def test_run_continues_when_cache_cannot_be_written(tmp_path):
    write_kernel_module(tmp_path, 2)
    process = run_kernel(tmp_path, max_file_size=0)
    assert process.stdout == "2.0\n"
    assert process.stderr.count("NUMBA_CACHE_DIR") == 1


@pytest.mark.slow
@requires_rlimit
def test_failed_save_does_not_restore_outdated_machine_code(tmp_path):
    write_kernel_module(tmp_path, 2)
    assert run_kernel(tmp_path).stdout == "2.0\n"
    write_kernel_module(tmp_path, 4000.0)
    # numba's index file is smaller than 3000 bytes, and its data file is larger.
    assert run_kernel(tmp_path, max_file_size=3000).stdout == "4000.0\n"
    assert run_kernel(tmp_path).stdout == "4000.0\n"


def test_changed_threshold_applies_to_compiled_kernel(monkeypatch):
    for threshold in (0.001, 0.5):
        monkeypatch.setattr(kernels, "COARSE_EPS", threshold)
        scorer = fk.Scorer("piv")
        scorer.update(np.ones((1, 8, 8, 2)) * [1, 0], np.zeros((1, 8, 8, 2)))
        assert scorer.results().relative_coarse.max().item() == pytest.approx(64 / threshold, rel=1e-5)


def get_names(node):
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def find_imported_names(tree):
    """Return the names that are imported from flowkit, or computed from such names at module level."""
    names = set()
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("flowkit"):
            names |= {alias.asname or alias.name for alias in node.names}
        elif isinstance(node, ast.Assign) and get_names(node.value) & names:
            names |= get_names(node.targets[0])
    return names


def find_compiled_functions(tree):
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and get_names(node.func) == {"Kernel"}]
    wrapped = {name for call in calls for name in get_names(call.args[0])}
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            decorators = {name for decorator in node.decorator_list for name in get_names(decorator)}
            if node.name in wrapped or any(
                name.endswith(("kernel", "step", "reduction", "njit")) for name in decorators
            ):
                yield node


@pytest.mark.slow
def test_kernels_read_no_imported_value():
    """numba invalidates its cache only when the file of the kernel changes, so an imported value could be stale."""
    imported_by_function = {}
    for path in Path(fk.__file__).parent.rglob("*.py"):
        tree = ast.parse(path.read_text("utf-8"))
        for function in find_compiled_functions(tree):
            names = {name for statement in function.body for name in get_names(statement)}
            imported_by_function[path.name, function.name] = names & find_imported_names(tree)
    assert imported_by_function
    assert {function: names for function, names in imported_by_function.items() if names} == {}


@pytest.mark.slow
def test_first_compilation_starts_one_helper_and_cached_run_starts_none(tmp_path):
    write_kernel_module(tmp_path, 2)
    with open(tmp_path / "module.py", "a") as file:
        file.write("import os\nos.process_cpu_count = lambda: 2\nreal_popen = jit.Popen\n")
        file.write("jit.Popen = lambda command, **streams: print(command[-1]) or real_popen(command, **streams)\n")
    assert run_kernel(tmp_path).stdout == "flowkit.evaluation.precompile\n2.0\n"
    assert run_kernel(tmp_path).stdout == "2.0\n"
