"""The three places where a sweep runs: here, in our own processes, or on an executor."""

import collections
import concurrent.futures
import contextlib
import itertools
import multiprocessing
import multiprocessing.connection
import signal
import sys
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from multiprocessing.connection import Connection
from typing import Any

from ebbtide import _config, _core, compat
from ebbtide._sweep.outcomes import Outcome, attempt

Function = Callable[[Any], Any]
Outcomes = Generator[tuple[int, Outcome], None, None]

# Tasks in flight: enough to keep a cluster busy, without its scheduler holding a whole long sweep.
FIRST_WINDOW, MOST_SUBMITTED = 8, 512
BATCH_SECONDS, LARGEST_BATCH = 0.05, 64


def _serve(
    pipe: Connection, inherited: list[Connection], function: Function, items: list[Any], x64: bool
) -> None:
    for other in inherited:  # Or no worker would notice that the parent had been killed.
        other.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _config.set_num_threads(1)
    with contextlib.suppress(EOFError, ConnectionError), _config.enable_x64(x64):
        while True:
            outcome = attempt(function, items[pipe.recv()], True)
            sys.stdout.flush()
            pipe.send(outcome)


class _Workers:
    """Each has one item at a time, so one that dies takes only that item with it.

    The standard pools cannot tell which item that was, and outlive a parent that is killed.
    """

    def __init__(self, function: Function, items: list[Any]) -> None:
        # Forking needs no pickling, so lambdas and closures work; elsewhere it is not safe.
        self._forks = sys.platform == "linux"
        self._context: Any = multiprocessing.get_context("fork" if self._forks else "spawn")
        self._work = (function, items, _core.x64_enabled())
        self.processes: dict[Connection, Any] = {}
        self.busy: dict[Connection, int] = {}

    def give(self, index: int, pipe: Connection | None = None) -> None:
        if pipe not in self.processes:
            pipe, theirs = self._context.Pipe()
            inherited = [pipe, *self.processes] if self._forks else []
            process = self._context.Process(target=_serve, args=(theirs, inherited, *self._work))
            process.start()
            theirs.close()
            self.processes[pipe] = process
        self.busy[pipe] = index
        with contextlib.suppress(ConnectionError):  # The death shows when the pipe is read.
            pipe.send(index)

    def take(self, pipe: Connection) -> tuple[int, Outcome]:
        index = self.busy.pop(pipe)
        try:
            return index, pipe.recv()
        except (EOFError, OSError):
            return index, Outcome(error=f"the worker process died with exit code {self.end(pipe)}")

    def end(self, pipe: Connection) -> int:
        process = self.processes.pop(pipe)
        pipe.close()
        if pipe in self.busy:
            process.kill()
        process.join()
        return int(process.exitcode)


def _in_processes(function: Function, items: list[Any], indices: list[int], count: int) -> Outcomes:
    workers, waiting = _Workers(function, items), iter(indices)
    try:
        for index in itertools.islice(waiting, count):
            workers.give(index)
        while workers.busy:
            ready: Sequence[Any] = multiprocessing.connection.wait(list(workers.busy))
            for pipe in ready:
                yield workers.take(pipe)
                for index in itertools.islice(waiting, 1):
                    workers.give(index, pipe)
    finally:
        for pipe in list(workers.processes):
            workers.end(pipe)


def _attempt_elsewhere(
    function: Function, items: list[Any], as_bytes: bool, packages: tuple[str, ...], x64: bool
) -> tuple[list[Outcome], float]:
    """The outcomes, and the seconds that each took on average."""
    if not set(packages) <= set(compat.installed()):
        compat.install(only=packages)
    began = time.perf_counter()
    with _config.enable_x64(x64):
        outcomes = [attempt(function, item, as_bytes) for item in items]
    return outcomes, (time.perf_counter() - began) / len(items)


class _Submitter:
    """A remote task costs more than a quick model does, so quick items travel in batches."""

    def __init__(
        self, executor: Any, start: Callable[[list[int]], Any], indices: list[int]
    ) -> None:
        self._start, self._waiting = start, collections.deque(indices)
        self._is_remote = not isinstance(executor, concurrent.futures.ThreadPoolExecutor)
        self._batch_size, self._window = 1, FIRST_WINDOW
        self.submitted: dict[concurrent.futures.Future[Any], list[int]] = {}

    def fill(self) -> None:
        while self._waiting and len(self.submitted) < self._window:
            size = min(self._batch_size, len(self._waiting))
            self._submit([self._waiting.popleft() for _ in range(size)])
        self._window = min(2 * self._window, MOST_SUBMITTED)

    def _submit(self, batch: list[int]) -> None:
        self.submitted[self._start(batch)] = batch

    def take(self, future: concurrent.futures.Future[Any]) -> Iterable[tuple[int, Outcome]]:
        batch, error = self.submitted.pop(future), future.exception()
        if isinstance(error, concurrent.futures.BrokenExecutor | KeyboardInterrupt):
            raise error
        if error is None:
            outcomes, seconds = future.result()
            if self._is_remote:
                self._batch_size = min(1 + int(BATCH_SECONDS / (seconds or 1)), LARGEST_BATCH)
            return zip(batch, outcomes)
        if len(batch) == 1:
            return [(batch[0], Outcome.of_error(error))]
        for index in batch:  # Alone, so that only the item at fault is recorded as failed.
            self._submit([index])
        return []


def _on_executor(
    function: Function, items: list[Any], indices: list[int], executor: Any, as_bytes: bool
) -> Outcomes:
    if hasattr(executor, "get_executor"):  # A Dask client.
        executor = executor.get_executor(pure=False)
    settings = (as_bytes, compat.installed(), _core.x64_enabled())

    def start(batch: list[int]) -> Any:
        return executor.submit(_attempt_elsewhere, function, [items[i] for i in batch], *settings)

    tasks = _Submitter(executor, start, indices)
    try:
        tasks.fill()
        while tasks.submitted:
            done, _ = concurrent.futures.wait(tasks.submitted, 1, "FIRST_COMPLETED")
            # Results are handed on before any fault of the executor's, so that they are saved.
            for future in sorted(done, key=lambda f: f.cancelled() or f.exception() is not None):
                yield from tasks.take(future)
            tasks.fill()
    finally:
        for future in tasks.submitted:
            future.cancel()


def run(
    function: Function,
    items: list[Any],
    indices: list[int],
    executor: Any,
    workers: int | None,
    as_bytes: bool,
) -> Outcomes:
    """(index, outcome) for each of `indices`, as they finish."""
    if executor is not None:
        return _on_executor(function, items, indices, executor, as_bytes)
    count = workers or _config.get_num_threads()
    if count > 1 and not multiprocessing.current_process().daemon:
        return _in_processes(function, items, indices, count)
    return ((index, attempt(function, items[index], as_bytes)) for index in indices)
