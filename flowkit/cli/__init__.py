"""The command line. A command imports what it needs only when it runs."""

import atexit
import gc
import os
import signal
import sys
from contextlib import suppress

import click

from flowkit.cli.commands import flowkit
from flowkit.errors import InputError, RegressionError, convert_keywords_to_flags

INVALID_INPUT_STATUS = 2
GC_THRESHOLD = 100_000
"""Imports create many objects and no garbage. At the default threshold, collections cost 0.2 s."""


def main() -> None:
    """Exit with 0 if done, 2 for bad input, 1 if a check, --verify or a gate fails, and 130 if interrupted."""
    atexit.register(gc.freeze)  # the final collection over numba's and pandas' objects costs 0.3 s
    gc.set_threshold(GC_THRESHOLD)
    if "numpy" not in sys.modules:  # otherwise a host program has called this, and owns the environment
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads slow the start
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up after a job scheduler's stop as after Ctrl-C
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        status = flowkit.main(prog_name="flowkit", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        status = INVALID_INPUT_STATUS
    except InputError as error:
        click.echo(f"Error: {convert_keywords_to_flags(str(error))}", err=True)
        status = INVALID_INPUT_STATUS
    except RegressionError as error:
        click.echo(error, err=True)
        status = 1
    except click.Abort, KeyboardInterrupt:
        click.echo(
            "Interrupted. Each output is either unchanged or completely written. "
            "If you run the command again, any scoring continues from its checkpoint.",
            err=True,
        )
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(128 + signal.SIGINT)  # sys.exit would wait for threads that are reading or compiling
    sys.exit(status)
