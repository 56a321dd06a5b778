"""Running many jobs at once: on threads, and in batches where they share SIMD lanes."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ebbtide._core import x64_enabled
from ebbtide._engine.config import enable_x64, get_num_threads
from ebbtide._ext import ppl_mcmc
from ebbtide.ppl.infer._job import Job
from ebbtide.ppl.infer._results import Results

if TYPE_CHECKING:
    from concurrent.futures import Executor

# That a thread has in memory at once. With several for each lane, few lanes stand idle.
_MOST_CHAINS = 32


class Threads:
    """A pool whose jobs stop when it is left, if they have `watch`."""

    _is_abandoned = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Threads, ()

    def watch(self, steps: int = 0) -> None:
        if self._is_abandoned:
            raise InterruptedError("the fits were stopped")

    @contextlib.contextmanager
    def pool(self) -> Iterator["Executor"]:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(get_num_threads()) as pool:
            try:
                yield pool
            finally:
                self._is_abandoned = True
                pool.shutdown(cancel_futures=True)

    def run(
        self,
        count: int,
        start: Callable[[int], Job],
        finish: Callable[[int, Callable[[], Results]], None],
    ) -> None:
        """For each place below `count`, `start` gives a job that has begun. `finish` is given the
        place, and a function that gives the job's results or raises its error."""
        threads, x64 = max(1, min(get_num_threads(), count)), x64_enabled()
        places = iter(range(count))

        def work() -> None:
            with enable_x64(x64):
                while jobs := _batch_of(places, start, -(-count // threads)):
                    _advance(jobs)
                    for place in list(jobs):
                        self.watch()
                        finish(place, functools.partial(_results, jobs, start, place))

        if threads == 1:
            work()
            return
        from concurrent.futures import as_completed

        with self.pool() as pool:
            for done in as_completed([pool.submit(work) for _ in range(threads)]):
                done.result()


# A job that failed, or ran beside one that did, is None. It then begins again alone, and gives the
# same draws or error as it would have without the others.
_Batch = dict[int, Job | None]


def _batch_of(places: Iterator[int], start: Callable[[int], Job], share: int) -> _Batch:
    """A thread's `share` of the jobs splits into equal batches, so that threads end together."""
    jobs: _Batch = {}
    for place in places:
        try:
            job = jobs[place] = start(place)
        except (Exception, SystemExit):
            jobs[place] = None
            continue
        batches = -(-share * job.mcmc.num_chains // _MOST_CHAINS)
        if len(jobs) * batches >= share or not ppl_mcmc.shares_lanes(job.handle):
            break
    return jobs


def _results(jobs: _Batch, start: Callable[[int], Job], place: int) -> Results:
    return (jobs.pop(place) or start(place)).finish(keeps_state=False)


def _advance(jobs: _Batch) -> None:
    begun = list(filter(None, jobs.values()))
    if len(begun) > 1:
        try:
            ppl_mcmc.run_together(tuple(job.handle for job in begun), begun[0].posterior.cache)
        except Exception:
            jobs.update(dict.fromkeys(jobs))
