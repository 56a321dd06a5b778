"""Running one function on many items: on this machine's cores, or on any executor."""

import contextlib
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ebbtide import _config
from ebbtide._sweep.outcomes import Function, Outcomes, SweepFailure, SweepResults, attempt

if TYPE_CHECKING:
    from concurrent.futures import Executor

__all__ = ["SweepFailure", "SweepResults", "sweep"]


def _run(
    function: Function,
    items: list[Any],
    indices: list[int],
    executor: "Executor | None",
    workers: int | None,
    as_bytes: bool,
) -> Outcomes:
    import multiprocessing

    from ebbtide._sweep.executors import on_executor
    from ebbtide._sweep.processes import in_processes

    if executor is not None:
        return on_executor(function, items, indices, executor, as_bytes)
    count = workers or _config.get_num_threads()
    if count > 1 and not multiprocessing.current_process().daemon:
        return in_processes(function, items, indices, count)
    return ((index, attempt(function, items[index], as_bytes)) for index in indices)


def sweep(
    function: Callable[[Any], Any],
    items: Iterable[Any],
    directory: str | os.PathLike[str] | None = None,
    *,
    executor: "Executor | None" = None,
    workers: int | None = None,
    retry_failed: bool = False,
    progress_bar: bool = True,
) -> SweepResults:
    """Gives `function(item)` for each item, in order, with a SweepFailure for each that failed.

    The work runs in `workers` processes, by default one for each thread that Ebbtide may use, or
    else on `executor`. With a `directory`, each result is saved as it comes, and the same call
    later runs only what is missing: and what failed, with `retry_failed`.
    """
    from tqdm.auto import tqdm

    from ebbtide._sweep import journal

    if not callable(function):
        raise TypeError(f"sweep needs a function, but got {function!r:.80}")
    if workers is not None and (workers < 1 or executor is not None):
        raise ValueError("workers must be at least 1, and cannot be given with an executor")
    listed = list(items)
    with contextlib.ExitStack() as stack:
        saved, results = None, {}
        if directory is not None:
            saved = stack.enter_context(
                contextlib.closing(journal.Journal(directory, function, listed))
            )
            results = saved.load(retry_failed)
        missing = [index for index in range(len(listed)) if index not in results]
        bar = stack.enter_context(
            tqdm(total=len(listed), initial=len(results), unit="model", disable=not progress_bar)
        )
        outcomes = _run(function, listed, missing, executor, workers, saved is not None)
        for index, outcome in stack.enter_context(contextlib.closing(outcomes)):
            if saved is not None:
                saved.add(index, outcome)
            results[index] = outcome.value(index)
            bar.update()
    return SweepResults(results[index] for index in range(len(listed)))
