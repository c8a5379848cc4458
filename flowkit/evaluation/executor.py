"""Map batches over an executor: flowkit's threads, the user's, or Dask's on a cluster."""

import itertools
import os
import pkgutil
import platform
import sys
import threading
from collections import Counter
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager, nullcontext
from typing import Protocol

import numpy as np
from tqdm import auto, tqdm

from flowkit.checks.diagnostics.inputs import Findings
from flowkit.errors import InputError
from flowkit.evaluation.batches import DATASET, Batch, BatchResult, PairFailure, score_batch
from flowkit.evaluation.checkpoint import Checkpoints
from flowkit.evaluation.metadata import get_build_id

MAX_FAILURE_COUNT = 200
"""A run stops once the dataset, or every method, has this many failures."""
_ASSUMED_CLUSTER_SIZE = 32
_SERIAL_BATCH_SIZE = 12
_MIN_THREADED_PIXELS = 256 * 256
"""On smaller pairs in memory, threads mostly wait for the GIL."""
_VERSION_ADVICE = "Install the same flowkit on every worker, and restart the workers."


class DaskClient(Protocol):
    """A ``distributed.Client``, which need not be installed."""

    def get_executor(self, *, pure: bool) -> Executor: ...


def get_worker_count(workers: int | None = None) -> int:
    """Return ``workers``, or by default the number of cores that this process may run on."""
    if workers is None:
        return os.process_cpu_count() or 1
    if workers < 1:
        raise InputError(f"`workers=` is {workers}. Pass 1 or more.")
    return workers


@contextmanager
def open_thread_pool(workers: int | None) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool that cancels its queue when the block ends, so that Ctrl-C does not wait for it."""
    pool = ThreadPoolExecutor(get_worker_count(workers), "flowkit")
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def connect_to_cluster(address: str | None) -> Iterator[DaskClient | None]:
    """Yield a client of the Dask scheduler at ``address``; None without an address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client

        client = Client(address, timeout=10, set_as_default=False)
    except ImportError:
        raise InputError("--scheduler needs Dask. Install flowkit with its extra 'cluster'.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}). Check the address.") from None
    with client:
        yield client


class _UnmonitoredBar(tqdm):
    monitor_interval = 0  # the monitor thread would outlive the bar


# tqdm's default lock is a named semaphore, which Python reports as leaked after Ctrl-C.
_UnmonitoredBar.set_lock(threading.RLock())


def create_progress_bar(total: int, done: int = 0, label: str = "Scoring") -> tqdm:
    """Return a progress bar for terminals and notebooks, which appears after half a second."""
    # A notebook gets text too, since a closed widget is displayed as an error when the notebook is reopened.
    output = {"disable": None} if auto.notebook_tqdm is tqdm else {"file": sys.stdout}
    return _UnmonitoredBar(total=total, initial=done, desc=label, unit=" pairs", delay=0.5, leave=False, **output)


def run_batches(batch: Batch, executor: Executor | None, workers: int | None, in_order: bool) -> BatchResult:
    """Split ``batch`` among the workers, and return the combined result. Finished pairs are checkpointed.

    With ``in_order``, the calling thread scores one pair after another, as a model's stream of predictions needs.
    """
    records = batch.plan.create_records(len(batch.rows), len(batch.predictions))
    checkpoints = Checkpoints(batch)
    findings: Findings = {}
    restored_rows = checkpoints.restore(records, findings)
    rows = [row for row in batch.rows if row not in restored_rows]
    workers = _ASSUMED_CLUSTER_SIZE if is_remote(executor) else get_worker_count(workers)
    failures: list[PairFailure] = []
    failure_counts: Counter[int] = Counter()
    if executor and is_remote(executor):
        _validate_worker_import(executor)
    with (
        nullcontext(executor) if executor else open_thread_pool(workers) as pool,
        closing(_iter_in_order(batch) if in_order else _iter_results(batch.split(rows, workers), pool)) as results,
        create_progress_bar(len(records), len(restored_rows)) as bar,
    ):
        for result in results:
            records[result.rows] = result.records
            findings |= result.findings
            checkpoints.add(result)
            bar.update(len(result.rows))
            failures += result.failures
            failure_counts.update(failure.method_index for failure in result.failures)
            lowest_count = min(failure_counts[index] for index in range(len(batch.predictions)))
            if max(failure_counts[DATASET], lowest_count) >= MAX_FAILURE_COUNT:
                break
    if not failures or (batch.plan.options.keep_going and not failure_counts[DATASET]):
        checkpoints.discard()
    return BatchResult(batch.rows, records, sorted(failures), findings)


def score_in_memory(batch: Batch, pair_pixel_count: int) -> list[BatchResult]:
    """Score a validation loop's ``batch``: on all cores if its pairs are large, and no user's function is called."""
    worker_count = min(get_worker_count(), len(batch.rows))
    if worker_count == 1 or pair_pixel_count < _MIN_THREADED_PIXELS or batch.plan.has_functions:
        return [score_batch(batch)]
    with open_thread_pool(worker_count) as pool:
        shares = np.array_split(batch.rows, worker_count)
        return list(pool.map(score_batch, (batch.take(rows.tolist()) for rows in shares)))


def is_remote(executor: Executor | None) -> bool:
    """Return whether ``executor`` has its workers in other processes, perhaps on other machines."""
    return executor is not None and not isinstance(executor, ThreadPoolExecutor)


def _validate_worker_import(executor: Executor) -> None:
    """Refuse workers that cannot unpickle a batch, which Dask would report as a crash of each worker in turn."""
    try:
        executor.submit(pkgutil.resolve_name, f"{__name__}:{_score_on_worker.__name__}").result()
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"A worker has another version of flowkit than {get_build_id()}, or none ({error}). {_VERSION_ADVICE}"
        ) from None


def _score_on_worker(batch: Batch, expected_build_id: str) -> BatchResult:
    """Score a batch in another process. Each batch checks the version, since workers can join during a run."""
    if get_build_id() != expected_build_id:
        raise InputError(
            f"The worker on {platform.node()} has flowkit {get_build_id()}, and this process has "
            f"{expected_build_id}. {_VERSION_ADVICE}"
        )
    return score_batch(batch)


def _iter_in_order(batch: Batch) -> Generator[BatchResult]:
    """Score ``batch`` in the calling thread, and yield the result for each few consecutive pairs."""
    for rows in itertools.batched(batch.rows, _SERIAL_BATCH_SIZE, strict=False):
        yield score_batch(batch.take(list(rows)))


def _iter_results(batches: Iterator[Batch], executor: Executor) -> Generator[BatchResult]:
    """Yield each batch's result as it completes. Closing the generator cancels the remaining batches."""
    stop = threading.Event()
    futures = set()
    try:
        for batch in batches:
            if is_remote(executor):  # an event cannot leave this process
                futures.add(executor.submit(_score_on_worker, batch, get_build_id()))
            else:
                futures.add(executor.submit(score_batch, batch, stop))
        for future in as_completed(futures):
            futures.remove(future)
            yield future.result()
    finally:
        stop.set()
        for future in futures:
            future.cancel()
