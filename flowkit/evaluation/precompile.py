"""Compile the kernels of screening and ranking into numba's cache, while another process compiles the main kernel."""

from flowkit.arrays.jit import Kernel
from flowkit.checks.diagnostics import kernels
from flowkit.io.files import defer_signals
from flowkit.metrics import ranking

if __name__ == "__main__":
    for kernel in (*vars(kernels).values(), *vars(ranking).values()):
        if isinstance(kernel, Kernel):
            with defer_signals():  # an interrupted save could leave an index of outdated machine code
                kernel.load_or_compile()
