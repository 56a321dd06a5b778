"""A sweep on a `concurrent.futures` executor, or on a Dask cluster."""

import collections
import concurrent.futures
import functools
import importlib
import pickle
import sys
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from ebbtide import _core
from ebbtide._engine import config as _config
from ebbtide._sweep.outcomes import Function, Outcome, Outcomes, attempt
from ebbtide._sweep.pickling import Parcel, by_value
from ebbtide._sweep.seeding import Randomness, Runner, Turns

# Tasks in flight: enough to keep a cluster busy, without its scheduler holding a whole long sweep.
FIRST_WINDOW, MOST_SUBMITTED = 8, 512
BATCH_SECONDS, LARGEST_BATCH = 0.05, 64
_TENSOR_MODES = "ebbtide._tensors.modes"  # Too slow to load for a sweep that has no tensors.


def _tensor_dtype() -> Any:
    modes = sys.modules.get(_TENSOR_MODES)
    return modes and modes.get_default_dtype()


def _attempt_batch(
    function: Parcel,
    items: Parcel,
    draws: bool,
    token: str,
    as_bytes: bool,
    map_imports: Callable[[], None] | None,
    x64: bool,
    tensor_dtype: Any,
) -> tuple[list[Outcome], float]:
    """The outcomes, and the seconds that each took on average."""
    if map_imports:
        map_imports()
    with _config.enable_x64(x64):
        work, (batch, seeds) = function.open(), items.open()  # This may import the user's modules.
        if tensor_dtype is not None:
            importlib.import_module(_TENSOR_MODES).set_default_dtype(tensor_dtype)
        runner = Runner.elsewhere(work, list(batch.values()), seeds)
        turns = Turns.of_sweep(token)
        turns.are_needed |= draws
        began = time.perf_counter()
        outcomes = [turns.run(runner, index, item, as_bytes) for index, item in batch.items()]
    return outcomes, (time.perf_counter() - began) / len(batch)


def _import_mapping() -> Callable[[], None] | None:
    """What maps the peers' names in a worker as they are mapped here."""
    compat = sys.modules.get("ebbtide.compat")
    if compat is None or not compat.installed():
        return None
    return functools.partial(
        compat.install, compat.installed(), compat.PACKAGES.keys() - compat.installed()
    )


class _Tasks:
    """Runs batches on any executor."""

    # Whether a task that fails may have been brought down by another.
    share_faults = False

    def __init__(
        self, executor: Any, function: Function, as_bytes: bool, randomness: Randomness
    ) -> None:
        self._executor, self._function = executor, Parcel(function)
        as_bytes = as_bytes or isinstance(executor, concurrent.futures.ProcessPoolExecutor)
        self._seeds, self._draws = randomness.seeds(), randomness.is_likely_drawn
        self.are_remote = not isinstance(executor, concurrent.futures.ThreadPoolExecutor)
        self._settings = (
            uuid.uuid4().hex,
            as_bytes,
            _import_mapping(),
            _core.x64_enabled(),
            _tensor_dtype() if self.are_remote else None,
        )

    def start(self, items: dict[int, Any]) -> Future[Any]:
        return self._submit(Parcel((items, self._seeds)))

    def _submit(self, items: Parcel) -> Future[Any]:
        return self._executor.submit(
            _attempt_batch, self._function, items, self._draws, *self._settings
        )

    def receive(self, outcome: Outcome) -> Outcome:
        self._draws |= bool(outcome.drawn)
        return outcome


class _DaskTasks(_Tasks):
    """Dask sees only bytes. It would run a tuple that begins with a function, and its scheduler
    would import the user's modules, without the mapping."""

    share_faults = True  # Dask blames a worker's death on every task that it held.

    def __init__(
        self, client_or_executor: Any, function: Function, as_bytes: bool, randomness: Randomness
    ) -> None:
        is_client = hasattr(client_or_executor, "get_executor")
        client = client_or_executor if is_client else client_or_executor._client
        executor = client.get_executor(pure=False) if is_client else client_or_executor
        super().__init__(executor, function, True, randomness)
        # As a task, the function and its data are sent once, and outlive any worker.
        self._function = client.submit(Parcel, None, by_value(function), pure=False)
        self._as_bytes = as_bytes

    def start(self, items: dict[int, Any]) -> Future[Any]:
        try:
            pickled = by_value((items, self._seeds))
        except Exception as error:
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed
        return self._submit(Parcel(pickled=pickled))

    def receive(self, outcome: Outcome) -> Outcome:
        """The script's classes come back by value, but must be saved by name."""
        super().receive(outcome)
        if outcome.pickled is None:
            return outcome
        received = attempt(pickle.loads, outcome.pickled, self._as_bytes)
        return received._replace(drawn=outcome.drawn, opened=outcome.opened)


class _Batches:
    """A remote task costs more than a quick model does, so quick items travel in batches."""

    def __init__(self, tasks: _Tasks, items: list[Any], indices: list[int]) -> None:
        self._tasks, self._items = tasks, items
        self._waiting = collections.deque(indices)
        self._suspects: collections.deque[int] = collections.deque()
        self._size, self._window, self._is_alone = 1, FIRST_WINDOW, False
        self.submitted: dict[Future[Any], list[int]] = {}

    def fill(self) -> None:
        while self._waiting and len(self.submitted) < self._window:
            size = min(self._size, len(self._waiting))
            self._submit([self._waiting.popleft() for _ in range(size)])
        self._window = min(2 * self._window, MOST_SUBMITTED)
        if self._suspects and not self.submitted:
            self._is_alone = True
            self._submit([self._suspects.popleft()])

    def _submit(self, batch: list[int]) -> None:
        self.submitted[self._tasks.start({index: self._items[index] for index in batch})] = batch

    def take(self, future: Future[Any]) -> Iterable[tuple[int, Outcome]]:
        if future.cancelled():
            raise concurrent.futures.CancelledError("the executor closed, or cancelled the sweep")
        batch, error = self.submitted.pop(future), future.exception()
        if isinstance(error, concurrent.futures.BrokenExecutor | KeyboardInterrupt):
            raise error
        if error is None:
            outcomes, seconds = future.result()
            if self._tasks.are_remote:
                self._size = min(1 + int(BATCH_SECONDS / (seconds or 1)), LARGEST_BATCH)
            return zip(batch, map(self._tasks.receive, outcomes))
        # The items are tried singly, so that only the one at fault is recorded as failed.
        if self._tasks.share_faults and not self._is_alone:
            self._suspects.extend(batch)
        elif len(batch) == 1:
            return [(batch[0], Outcome.of_error(error))]
        else:
            for index in batch:
                self._submit([index])
        return []


def on_executor(
    function: Function,
    items: list[Any],
    indices: list[int],
    executor: Any,
    as_bytes: bool,
    randomness: Randomness,
) -> Outcomes:
    is_dask = any(kind.__module__.startswith("distributed.") for kind in type(executor).__mro__)
    tasks = (_DaskTasks if is_dask else _Tasks)(executor, function, as_bytes, randomness)
    batches = _Batches(tasks, items, indices)
    try:
        batches.fill()
        while batches.submitted:
            done, _ = concurrent.futures.wait(batches.submitted, 1, "FIRST_COMPLETED")
            # Results are handed on before any fault of the executor's, so that they are saved.
            for future in sorted(done, key=lambda f: f.cancelled() or f.exception() is not None):
                yield from batches.take(future)
            batches.fill()
    finally:
        for future in batches.submitted:
            future.cancel()
