"""Load the model that an entry point names, and compute the hash that identifies it."""

import functools
import importlib
import importlib.util
import inspect
import os
import platform
import re
import site
import subprocess
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from flowkit import __version__
from flowkit.datasets.model_record import ModelRecord
from flowkit.errors import InputError, format_keyword, make_unknown_error
from flowkit.estimators import built_in
from flowkit.io.files import AnyPath, expand_path, hash_file, to_portable_path
from flowkit.metrics.custom import describe_model
from flowkit.models.networks import OnnxModel, TorchModel
from flowkit.options import ModelOptions

_MAIN_MODULE = "_flowkit_model"
_SYSTEM_PREFIXES = tuple(
    f"{directory}{os.sep}"
    for directory in (
        Path(__file__).parents[1],
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
        *("/proc", "/sys", "/etc", "/usr/lib", "/usr/share"),
    )
)
_active_log: ContextVar[FileLog | None] = ContextVar("file_log", default=None)
_ONNX_LOCATION = re.compile(rb"\x08location\x12(.)", re.DOTALL)
"""In an ONNX file, what precedes the name of a file of external weights. The group is that name's length."""


@dataclass
class Model:
    """A loaded model."""

    function: Callable[..., Any]
    name: str
    """Its name, and a hash of its code, its weights and its arguments."""
    record: ModelRecord
    alias: str = ""
    """The name under which the user combines its runs, if not ``name``."""
    hashed_paths: frozenset[str] = frozenset()
    """The files that ``name`` covers, if the model was loaded from an entry point."""


class FileLog:
    """Collects the user's files that Python opens, including those of imported modules."""

    def __init__(self) -> None:
        self._read_paths: set[str] = set()
        self._written_paths: set[str] = set()

    @contextmanager
    def record(self) -> Iterator[None]:
        """Log the files that this thread opens during the block."""
        _install_audit_hook()
        with _active_log.set(self):
            yield

    def add(self, path: str, flags: int = os.O_RDONLY) -> None:
        """Log that ``path`` was opened with the ``flags`` of `os.open`."""
        if path.endswith(".pyc") and "__pycache__" in path:
            path = importlib.util.source_from_cache(path)
        paths = self._written_paths if flags & (os.O_WRONLY | os.O_CREAT) else self._read_paths
        paths.add(os.path.abspath(path))

    def list_inputs(self) -> set[str]:
        """Return the user's files that were read, and not written."""
        return {path for path in self._read_paths - self._written_paths if _is_user_path(path) and os.path.isfile(path)}


@functools.cache
def _install_audit_hook() -> None:
    def log_open(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (log := _active_log.get()) and not isinstance(arguments[0], int):
            path, _, flags = arguments
            with suppress(ValueError):  # a hook that raises would abort the operation
                log.add(os.fsdecode(path), flags)

    sys.addaudithook(log_open)


def _is_user_path(path: str) -> bool:
    """Return whether ``path`` is outside Python's libraries, flowkit and the system's directories."""
    return not path.startswith(_SYSTEM_PREFIXES)


@contextmanager
def open_model(model: Callable[..., Any] | str, options: ModelOptions, directory: AnyPath = ".") -> Iterator[Model]:
    """Yield a callable, a built-in estimator, or the model of an entry point, whose imports last for the block.

    A module is searched in ``directory`` first.
    """
    entry_point = "" if callable(model) else os.fspath(model)
    if ":" not in entry_point and not entry_point.lower().endswith((".onnx", ".py")):
        if options.checkpoint or options.arguments:
            raise InputError(
                f"`checkpoint=` and `arguments=` are for a factory, but the model is {entry_point or 'a callable'}. "
                "Remove them, or name the factory as FILE.py:NAME."
            )
        function = model if callable(model) else built_in(entry_point)
        name = describe_model(function)
        record = ModelRecord(replace(options, entry_point=entry_point or name.partition("#")[0]))
        yield Model(function, name, record)
        return

    start_time = time.time_ns()
    checkpoint_sha256 = _hash_checkpoint(options.checkpoint) if options.checkpoint else ""
    file_log = FileLog()
    with ExitStack() as stack:
        source, function = _load_entry_point(entry_point, options, directory, file_log, stack)
        named_paths = frozenset(os.path.abspath(expand_path(path)) for path in (source, options.checkpoint) if path)
        other_paths = file_log.list_inputs() - named_paths
        record = ModelRecord(
            replace(
                options,
                entry_point=to_portable_path(entry_point),
                checkpoint=options.checkpoint and to_portable_path(options.checkpoint),
            ),
            source_sha256=hash_file(source),
            checkpoint_sha256=checkpoint_sha256,
            git_commit=_find_git_commit(source),
        )
        attribute = "" if isinstance(function, OnnxModel) else entry_point.rpartition(":")[2]
        input_hashes = sorted((os.path.basename(path), hash_file(path)) for path in other_paths)
        # If a file was saved while the model was loading, its hash may not be that of the loaded code.
        is_edited = any(os.stat(path).st_mtime_ns > start_time for path in named_paths | other_paths)
        arguments = msgspec.json.encode(options.arguments, order="sorted")
        identity = (record.source_sha256, checkpoint_sha256, attribute, arguments, input_hashes, is_edited, __version__)
        name = f"{attribute or source.name}#{xxh3_64_hexdigest(ascii(identity).encode())}"
        yield Model(function, name, record, hashed_paths=named_paths | other_paths)


def _hash_checkpoint(path: str) -> str:
    """Return the SHA-256 of the file at ``path``, or a hash of all files below it if it is a directory."""
    target = expand_path(path)
    if not target.exists():
        raise InputError(f"The checkpoint {path} does not exist. Check the path.")
    if target.is_file():
        return hash_file(target)
    return xxh3_64_hexdigest("".join(hash_file(file) for file in sorted(target.rglob("*")) if file.is_file()).encode())


def _load_entry_point(
    entry_point: str, options: ModelOptions, directory: AnyPath, file_log: FileLog, stack: ExitStack
) -> tuple[Path, Callable[..., Any]]:
    """Return the source file and the model of ``entry_point``. Closing ``stack`` undoes the imports."""
    is_onnx = entry_point.lower().endswith(".onnx")
    location, _, attribute = (entry_point, "", "") if is_onnx else entry_point.rpartition(":")
    if not is_onnx and not (location and attribute.isidentifier()):
        raise InputError(f"The entry point {entry_point} names no function. Write it as FILE.py:NAME or MODULE:NAME.")
    source = expand_path(location).absolute()
    is_file = is_onnx or location.endswith(".py")
    if is_file and not source.is_file():
        raise InputError(f"The model's file {location} does not exist. Check the path.")
    if is_onnx:
        if options.checkpoint or options.arguments.keys() - {"input_range"}:
            raise InputError(f"{location} takes no `checkpoint=`, and only input_range in `arguments=`. Remove others.")
        graph = source.read_bytes()
        for match in _ONNX_LOCATION.finditer(graph):
            file_log.add(str(source.parent / os.fsdecode(graph[match.end() : match.end() + ord(match[1])])))
        return source, OnnxModel(source, **options.arguments)

    stack.enter_context(_isolate_imports([source.parent if is_file else directory, "."], location))
    try:
        with file_log.record(), chdir("."):  # some scripts change the working directory
            module = _execute_file(source) if is_file else importlib.import_module(location)
            if not hasattr(module, attribute):
                names = [name for name, value in vars(module).items() if callable(value) and name[0] != "_"]
                raise make_unknown_error(f"function of {location}", attribute, names)
            function = _build_model(getattr(module, attribute), entry_point, options)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if os.path.isfile(frame.filename)]
        lines = [f" at {frame.filename}, line {frame.lineno}" for frame in frames if _is_user_path(frame.filename)]
        raise InputError(
            f"Loading {entry_point} raised {type(error).__name__}{''.join(lines[-1:])}: {error}. "
            "Correct the model's code. If it has relative imports, name it as PACKAGE.MODULE:NAME."
        ) from error
    return Path(str(module.__file__)), function


@contextmanager
def _isolate_imports(directories: list[AnyPath], script_name: str) -> Iterator[None]:
    """Import from ``directories`` first, and execute the user's modules again, so that an edit of one takes effect.

    `sys.argv` holds only ``script_name``, since a script may parse it when it is imported.
    """
    host_modules = _unload_user_modules()
    host_state = sys.path.copy(), sys.argv, sys.dont_write_bytecode
    sys.path[:0] = map(os.path.abspath, directories)
    sys.argv = [script_name]
    sys.dont_write_bytecode = True  # Python reuses bytecode after an edit within the same second
    importlib.invalidate_caches()
    try:
        yield
    finally:
        _unload_user_modules()
        sys.modules.update(host_modules)
        sys.path[:], sys.argv, sys.dont_write_bytecode = host_state


def _unload_user_modules() -> dict[str, Any]:
    """Remove and return the modules of the user's packages, except those with extensions, which load only once."""
    user_packages: set[str] = set()
    fixed_packages = {"__main__", "__mp_main__"}
    for name, module in sys.modules.copy().items():
        if path := getattr(module, "__dict__", {}).get("__file__"):
            is_user_source = path.endswith(".py") and _is_user_path(path)
            (user_packages if is_user_source else fixed_packages).add(name.partition(".")[0])
    names = [name for name in sys.modules.copy() if name.partition(".")[0] in user_packages - fixed_packages]
    return {name: sys.modules.pop(name) for name in names}


def _execute_file(path: Path) -> Any:
    """Execute the Python file at ``path`` as a module, without its cached bytecode."""
    module = type(sys)(_MAIN_MODULE)
    module.__file__ = str(path)
    sys.modules[_MAIN_MODULE] = module  # dataclasses and pickle look up a class's module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _build_model(target: Any, entry_point: str, options: ModelOptions) -> Callable[..., Any]:
    """Return ``target`` if it takes frames. Otherwise it is a factory: return its result."""
    if callable(target):
        parameters = inspect.signature(target).parameters
        arguments = dict(options.arguments)
        checkpoints = [os.path.expanduser(options.checkpoint)] if options.checkpoint else []
        if checkpoints and "checkpoint" in parameters:
            arguments["checkpoint"] = checkpoints.pop()
        unset = [item for name, item in parameters.items() if name not in (*arguments, "checkpoint")]
        kinds = [item.kind.name for item in unset if item.default is item.empty]
        takes_frames = "VAR_POSITIONAL" in kinds or sum(kind.startswith("POSITIONAL") for kind in kinds) >= 2
        if inspect.isclass(target) or not takes_frames:
            target = target(*checkpoints, **arguments)
        elif checkpoints:
            raise InputError(
                f"{format_keyword('checkpoint', options.checkpoint)} cannot apply: {entry_point} takes frames. "
                "Name a factory that has the parameter checkpoint, and returns the model."
            )
        elif arguments:
            target = functools.partial(target, **arguments)

    torch = sys.modules.get("torch")
    if not callable(target) or (torch and isinstance(target, torch.nn.Module)):
        raise InputError(
            f"{entry_point} gives a {type(target).__name__}; expected a function of two frames. "
            "For a PyTorch module, return flowkit.wrap_torch_model(module, input_range=(0, 255)) with its input range."
        )
    return target


def _find_git_commit(source: Path) -> str:
    """Return the commit of the repository that has ``source``, with -dirty if that or any tracked file differs."""

    def run_git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=source.parent, capture_output=True, text=True).stdout.strip()

    with suppress(OSError):  # git is not installed
        if commit := run_git("rev-parse", "--verify", "--quiet", "HEAD"):
            is_clean = run_git("ls-files", "--", source.name) and not run_git("diff", "--name-only", "HEAD")
            return commit if is_clean else f"{commit}-dirty"
    return ""


def describe_setup(model: Model, worker_count: int) -> str:
    """Return the device, the batch size and the number of workers that ``model`` runs with."""
    torch = sys.modules.get("torch")
    device = getattr(model.function, "device", None)
    if device is None and torch and torch.cuda.is_initialized():
        device = torch.cuda.get_device_name()
    setup = f"{device or 'cpu'}, batch size {model.record.options.batch_size or 1}"
    return setup if worker_count == 1 else f"{setup}, {worker_count} concurrent calls"


def complete_record(model: Model) -> None:
    """Add the values that are known only after ``model`` has run to its record."""
    versions = [f"flowkit {__version__}", f"python {platform.python_version()}"]
    for name in ("numpy", "cv2", "torch", "torchvision", "onnxruntime", "jax", "tensorflow", "ptlflow"):
        if name in sys.modules:
            versions.append(f"{name} {getattr(sys.modules[name], '__version__', 'unknown')}")
    model.record.versions = ", ".join(versions)
    if isinstance(model.function, TorchModel):
        model.record.parameter_count = model.function.count_parameters()
        model.record.peak_memory_bytes = model.function.get_peak_memory()
