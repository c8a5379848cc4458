"""Compile numba kernels on first use, without the GIL, and cache them on disk.

numba compiles globals into the machine code, and invalidates the cache only when the kernel's own file changes. A
value from another module, such as a threshold, must therefore be an argument of the kernel.
"""

import atexit
import functools
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from subprocess import DEVNULL, Popen
from typing import Any

import numba
from numba.core import event

# The types of a kernel's scalar arguments.
BOOL = numba.boolean
INT = numba.int64
FLOAT = numba.float64

type Decorator = Callable[[Callable[..., Any]], Kernel]

_REORDERING_FLAGS = {"reassoc", "contract"}
_compilation_lock = threading.Lock()


def input_array(dtype: str, ndim: int = 1) -> numba.types.Array:
    """Return the type of a contiguous, read-only array."""
    return output_array(dtype, ndim).copy(readonly=True)


def strided_array(dtype: str, ndim: int) -> numba.types.Array:
    """Return the type of a read-only array with any strides."""
    return input_array(dtype, ndim).copy(layout="A")


def output_array(dtype: str, ndim: int = 1) -> numba.types.Array:
    """Return the type of a contiguous, writable array."""
    return numba.types.Array(getattr(numba, dtype), ndim, "C")


class _CompilationListener(event.Listener):
    """Explain the delay of the first compilation, and shorten it. Loading from the cache raises no event."""

    def on_start(self, event: event.Event) -> None:
        if "ipykernel" not in sys.modules:  # a notebook would store the message
            _print_once("Compiling flowkit's kernels. This takes a few seconds, and only once.")
        _start_precompilation()

    def on_end(self, event: event.Event) -> None:
        pass


class Kernel:
    """A function that is compiled for one signature when it is first called."""

    def __init__(self, function: Callable[..., Any], signature: tuple[numba.types.Type, ...], **options: Any) -> None:
        options = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True} | options
        self._create_dispatcher: Any = functools.partial(numba.njit, function, **options)
        self._signature = signature
        self._dispatcher: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if self._dispatcher is None:
            with _compilation_lock, event.install_listener("numba:compile", _CompilationListener()):
                dispatcher = self._dispatcher or self.load_or_compile()  # another thread may have been first
                dispatcher.disable_compile()
                self._dispatcher = dispatcher
        return self._dispatcher(*arguments)

    def load_or_compile(self) -> Any:
        """Return a compiled dispatcher, whether or not the disk cache can be read and written."""
        dispatcher = None
        try:
            dispatcher = self._create_dispatcher(cache=True)
            dispatcher.compile(self._signature)
        except Exception:  # unpickling a corrupt file can raise anything; a compiler error is raised again below
            # numba writes the index before the data, so after a failed save the index can refer to outdated machine
            # code. On a dispatcher without signatures, `recompile` only writes an empty index.
            with suppress(OSError, RuntimeError):
                self._create_dispatcher(cache=True).recompile()
            if not (dispatcher and dispatcher.signatures):  # if only saving failed, it is compiled already
                dispatcher = self._create_dispatcher()
                dispatcher.compile(self._signature)
            _print_once(
                "Continuing without numba's cache, which is corrupt or cannot be written. "
                "If this recurs, free disk space or set NUMBA_CACHE_DIR to a writable directory."
            )
        return dispatcher


@functools.cache
def _start_precompilation() -> None:
    """Start a process that fills the cache with the kernels that a run needs next. numba compiles one at a time."""
    command = [sys.executable, "-P", "-m", "flowkit.evaluation.precompile"]
    if os.process_cpu_count() != 1:
        with suppress(OSError):  # this process then compiles them all
            process = Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
            atexit.register(process.wait)
            atexit.register(process.terminate)


@functools.cache
def _print_once(message: str) -> None:
    print(message, file=sys.stderr)


def kernel(*signature: numba.types.Type, may_reorder: bool = False, allocates: bool = False) -> Decorator:
    """Declare a kernel by its argument types. If `may_reorder`, its additions can be reordered for SIMD.

    Unless it `allocates` arrays, its slices skip reference counting, which would add a seventh to its time.
    """
    return lambda function: Kernel(function, signature, fastmath=may_reorder and _REORDERING_FLAGS, _nrt=allocates)


def brief_kernel(*signature: numba.types.Type) -> Decorator:
    """Declare a kernel that holds the GIL, because it takes less time than releasing and reacquiring it."""
    return lambda function: Kernel(function, signature, nogil=False)


_compile_inline = functools.partial(
    numba.njit, error_model="numpy", forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
)

step: Any = _compile_inline()
"""Declare a function that is inlined into kernels. It cannot allocate, and must be in the kernel's file, which is
all that the cache tracks. Only a kernel that does not allocate may call one that returns an array."""

reduction: Any = _compile_inline(fastmath=_REORDERING_FLAGS)
"""Declare a `step` whose additions can be reordered for SIMD."""
