"""Paths, file locks, atomic writes, and signatures that detect changed files."""

import errno
import hashlib
import os
import re
import signal
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from platformdirs import user_cache_path
from xxhash import xxh3_64_intdigest

from flowkit.errors import InputError

AnyPath = str | os.PathLike[str]
SEPARATOR = os.sep
LOCK = ".flowkit-lock"
_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def expand_path(path: AnyPath) -> Path:
    """Return a path with ``~`` expanded to the home directory."""
    return Path(os.path.expanduser(path))


def to_portable_path(path: AnyPath) -> str:
    """Return a path as it is stored: with forward slashes, and with ``~`` for the home directory."""
    text = os.fspath(path).replace(SEPARATOR, "/")
    home = os.path.expanduser("~").replace(SEPARATOR, "/").rstrip("/")
    if home and f"{text}/".startswith(f"{home}/"):
        return "~" + text.removeprefix(home)
    return text


def redact_paths(message: str) -> str:
    """Return a message as it is stored: its paths are relative to the working directory, or else to ``~``."""
    for directory, replacement in ((Path.cwd(), ""), (expand_path("~"), "~/")):
        if directory.name:  # the root directory is a prefix of every absolute path
            message = replace_path_prefix(message, f"{directory}{os.sep}", replacement)
    return message


def replace_path_prefix(text: str, prefix: str, replacement: str) -> str:
    """Return ``text`` with ``replacement`` for ``prefix`` wherever that starts a path."""
    return re.sub(r"(?<![\w.~/-])" + re.escape(prefix), replacement, text)


def get_file_identity(path: AnyPath) -> tuple[int, int] | None:
    """Return the device and inode of a file, following links, or None if it does not exist."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def is_same_file(first: AnyPath, second: AnyPath) -> bool:
    """Return whether both paths refer to the same existing file."""
    identity = get_file_identity(expand_path(first))
    return identity is not None and identity == get_file_identity(expand_path(second))


def get_bundled_path(name: str) -> Path:
    """Return a bundled directory: inside the installed package, or next to the package in a checkout."""
    package = Path(__file__).parents[1]
    installed = package / name
    return installed if installed.is_dir() else package.parent / name


def get_cache_directory(name: str) -> Path:
    """Return a directory in the user's cache, or under FLOWKIT_CACHE if that is set."""
    cache = os.environ.get("FLOWKIT_CACHE") or user_cache_path("flowkit")
    return expand_path(cache) / name


@contextmanager
def handle_write_errors(target: Path) -> Iterator[None]:
    """Convert an `OSError`, such as a full disk or a read-only directory, to an `InputError`."""
    try:
        yield
    except OSError as error:
        advice = "Free some space" if error.errno in _DISK_FULL_ERRORS else "Check the path and its permissions"
        raise InputError(
            f"{target} cannot be written ({error.strerror or error}). {advice}, or choose another path."
        ) from None


@contextmanager
def hold_lock(path: Path) -> Iterator[None]:
    """Wait for an exclusive lock on the file at ``path``, and hold it during the block.

    The file is never unlinked: a waiting process would lock the old inode, and a third process a new one.
    """
    from filelock import FileLock

    lock = FileLock(path, mode=0o666)  # other users of a shared directory lock it too
    with handle_write_errors(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP):
                raise
            raise InputError(
                f"{path} cannot be locked ({os.strerror(error.errno)}): its file system provides no file locks. "
                "Enable locking on that mount, or write to another file system."
            ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver SIGINT, SIGTERM and SIGHUP only after the block. Only the main thread can set signal handlers."""
    received: list[int] = []
    try:
        with ExitStack() as handlers:
            for number in _STOP_SIGNALS:
                handler = signal.getsignal(number)  # None if it was not installed from Python, and cannot be restored
                if handler is not None and threading.current_thread() is threading.main_thread():
                    handlers.callback(signal.signal, number, handler)
                    signal.signal(number, lambda number, frame: received.append(number))
            yield
    finally:
        for received_number in received:
            signal.raise_signal(received_number)


@contextmanager
def replace_atomically(path: AnyPath) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    target = expand_path(path)
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.partial")
    with handle_write_errors(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def write_bytes(path: AnyPath, content: bytes | memoryview) -> None:
    """Write a file atomically."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def get_file_signature(paths: Iterable[str]) -> int:
    """Return a 63-bit hash that changes when any of the files is written, replaced or removed."""
    fields: list[int] = []
    for path in paths:
        try:
            status = os.stat(path)
            fields += (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        except OSError:
            fields.append(-1)
    return xxh3_64_intdigest(repr(fields).encode()) >> 1  # so that it fits a signed 64-bit integer


def hash_file(path: AnyPath) -> str:
    """Return the SHA-256 of a file's content."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
