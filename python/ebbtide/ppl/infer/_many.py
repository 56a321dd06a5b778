"""One model, fitted to many data sets."""

import copy
import math
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np

from ebbtide import random, vmap
from ebbtide._core import Array, Closure, Trace, as_array
from ebbtide._engine.tracing import cache_for, flatten, function_name
from ebbtide._engine.warning import warn_user
from ebbtide._sweep import SweepFailure, sweep
from ebbtide._sweep.outcomes import attempt
from ebbtide.ppl.infer._blueprint import Arguments, Blueprint
from ebbtide.ppl.infer._fit import Fit, by_name
from ebbtide.ppl.infer._health import ConvergenceWarning
from ebbtide.ppl.infer._job import Job
from ebbtide.ppl.infer._kernel import Kernel
from ebbtide.ppl.infer._latents import Model
from ebbtide.ppl.infer._posterior import Posterior
from ebbtide.ppl.infer._results import Results
from ebbtide.ppl.infer._together import Threads
from ebbtide.ppl.infer.mcmc import MCMC
from ebbtide.ppl.util import identity

if TYPE_CHECKING:
    from concurrent.futures import Executor

_MOST_SHAPES = 16  # Whose traces are kept at a time.
_MOST_SHOWN = 12
_FIGURES = ("r_hat", "effective_draws", "num_divergent", "energy_fraction")
_Keyed = tuple[np.ndarray, Any]  # An item, after its key.


class SweepOptions(TypedDict, total=False):
    directory: str | os.PathLike[str] | None
    executor: "Executor | None"
    retry_failed: bool
    on_change: Any
    progress_bar: bool


class FitTable(Sequence[dict[str, Any]]):
    """A row for each fit, as a dict. Indexing by a name gives that column.

    The columns are `r_hat`, `effective_draws`, `num_divergent`, `energy_fraction`, `troubles`,
    `error` and `result`. A fit that failed has the text of its error, NaN figures and no result.
    """

    def __init__(self, rows: list[dict[str, Any]]) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, str):
            return self.rows[index]
        column = [row[index] for row in self.rows]
        return np.array(column) if index in _FIGURES else column

    @property
    def failures(self) -> list[int]:
        """The places of the fits that failed."""
        return [place for place, row in enumerate(self.rows) if row["error"] is not None]

    def to_pandas(self) -> Any:
        """The table as a DataFrame. It needs pandas."""
        import pandas

        return pandas.DataFrame(self.rows)

    def __repr__(self) -> str:
        lines = [f"{'fit':>6}" + "".join(f"{name:>17}" for name in _FIGURES) + "  troubles"]
        for place, row in enumerate(self.rows[:_MOST_SHOWN]):
            note = repr(row["error"]) if row["error"] else ", ".join(row["troubles"])
            figures = "".join(f"{row[name]:>17.4g}" for name in _FIGURES)
            lines.append(f"{place:>6}{figures}  {note}".rstrip())
        more = len(self) - _MOST_SHOWN
        return "\n".join([*lines, f"and {more} more"] if more > 0 else lines)


def _varies(leaf: Any, whole_numbers_vary: bool) -> bool:
    """Whether a trace may leave it open. Integers may be indices, which tracing must check."""
    if type(leaf) not in (np.ndarray, Array):
        return isinstance(leaf, float | np.floating)
    return leaf.dtype.kind in ("fbiu" if whole_numbers_vary else "fb")


def _identity_of(leaf: Any) -> Any:
    if type(leaf) in (np.ndarray, Array):
        return leaf.shape, leaf.dtype, np.asarray(leaf).tobytes()
    if leaf is None or type(leaf) in (int, bool, str):
        return type(leaf), leaf
    raise TypeError("it may change without our seeing")


class _Traces:
    """The kernel's model, traced once for each shape of its arguments where the model allows."""

    def __init__(self) -> None:
        self._known: dict[Any, tuple[Blueprint, Closure] | None] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Traces, ()

    def bind(
        self, kernel: Kernel, arguments: Arguments, trusted: str | None
    ) -> tuple[Kernel, Posterior]:
        """The keyword argument that is `trusted` holds no index that could be out of range."""
        leaves, tree = flatten(arguments)
        ours = {id(leaf) for leaf in flatten(arguments[1].get(trusted or ""))[0]}
        opened = {i: as_array(x) for i, x in enumerate(leaves) if _varies(x, id(x) in ours)}
        try:
            parts = (
                (opened[i].shape, opened[i].dtype) if i in opened else _identity_of(x)
                for i, x in enumerate(leaves)
            )
            shape = tree, *parts
            hash(shape)
        except TypeError:
            return kernel, Posterior(kernel._density(*arguments, None))
        with self._lock:
            if shape not in self._known:
                if len(self._known) == _MOST_SHAPES:
                    del self._known[next(iter(self._known))]
                self._known[shape] = _traced(kernel, leaves, tree, opened)
            known = self._known[shape]
        if known is None:
            return kernel, Posterior(kernel._density(*arguments, None))
        return known[0].bind(known[1](list(opened.values()), cache_for(kernel.model)))


def _traced(
    kernel: Kernel, leaves: list[Any], tree: Any, opened: Mapping[int, Array]
) -> tuple[Blueprint, Closure] | None:
    """With the closure from the opened leaves to its unknowns. None if the model needs their
    values, or fails: tracing it on each data set then gives the true result or error."""
    graph, unknowns = Trace(function_name(kernel.model), True), list[Array]()
    try:
        own = [graph.input(opened[i]) if i in opened else x for i, x in enumerate(leaves)]
        blueprint = Blueprint(kernel, tree.unflatten(own), None, unknowns)
        graph.set_outputs(unknowns)
        own.clear()
        unknowns.clear()
        return blueprint, graph.close()
    except (TypeError, ValueError, AttributeError, LookupError, NotImplementedError):
        return None
    finally:
        graph.abandon()


class Fitter:
    """Runs `mcmc`, with `model` in place of its own, on one item of a sweep after another."""

    trusted: str | None = None

    def __init__(self, mcmc: MCMC, model: Model | None = None) -> None:
        self._kernel, self._mcmc = kernel_of(mcmc)._mapped(identity, model), mcmc._settings_alone()
        self._traces, self._threads = _Traces(), Threads()

    def arguments(self, item: Any) -> Arguments:
        raise NotImplementedError

    def result(self, fit: Fit, item: Any) -> Any:
        raise NotImplementedError

    def _start(self, keyed: _Keyed) -> Job:
        bound = self._traces.bind(self._kernel, self.arguments(keyed[1]), self.trusted)
        watch, settings = self._threads.watch, copy.copy(self._mcmc)
        job = Job(settings, *bound, (), None, None, watch=watch, num_fits=self._num_fits)
        return job.begun(keyed[0])

    def _row(self, found: Results, item: Any) -> dict[str, Any]:
        fit = Fit(by_name(found.samples), by_name(found.extra_fields), found.health)
        row = {name: getattr(found.health, name) for name in (*_FIGURES, "troubles")}
        return row | {"error": None, "result": self.result(fit, item)}

    def __call__(self, keyed: _Keyed) -> dict[str, Any]:
        return self._row(self._start(keyed).finish(), keyed[1])

    def _outcomes(self, keyed: list[_Keyed], options: SweepOptions) -> list[Any]:
        """A sweep takes one fit at a time, and its random streams cost as much as a small one."""
        from tqdm.auto import tqdm

        if options.get("executor") is not None:
            return sweep(self, keyed, **options)
        if options.keys() - {"progress_bar"}:
            with self._threads.pool() as pool:
                return sweep(self, keyed, **options | {"executor": pool})
        outcomes: list[Any] = [None] * len(keyed)

        def finish(place: int, results: Callable[[], Results]) -> None:
            row_of = lambda item: self._row(results(), item)
            outcomes[place] = attempt(row_of, keyed[place][1], False).value(place)
            bar.update()

        is_quiet = not options.get("progress_bar", True)
        with tqdm(total=len(keyed), unit="fit", disable=is_quiet) as bar:
            self._threads.run(len(keyed), lambda place: self._start(keyed[place]), finish)
        return outcomes

    def over(self, key: Any, items: Iterable[Any], options: SweepOptions) -> FitTable:
        listed = list(items)
        self._num_fits = len(listed)
        keys = vmap(random.fold_in, (None, 0))(random.key_data(key), np.arange(len(listed)))
        outcomes = self._outcomes(list(zip(np.asarray(keys), listed)), options)
        table = FitTable(list(map(_as_row, outcomes)))
        troubled, failed = sum(map(bool, table["troubles"])), table.failures
        if troubled or failed:
            cause = f" The first error: {table[failed[0]]['error']}" if failed else ""
            warn_user(
                f"Of {len(table)} fits, {len(failed)} failed and {troubled} show signs of trouble; "
                f"see the columns 'error' and 'troubles'.{cause}",
                ConvergenceWarning,
            )
        return table


def _as_row(outcome: Any) -> dict[str, Any]:
    if not isinstance(outcome, SweepFailure):
        return outcome
    figures: dict[str, Any] = dict.fromkeys(_FIGURES, math.nan)
    return figures | {"troubles": (), "error": outcome.error, "result": None}


def kernel_of(mcmc: MCMC) -> Kernel:
    kernel = mcmc._kernel_in_c() if isinstance(mcmc, MCMC) else None
    if kernel is None or kernel.model is None:
        raise TypeError("many fits need an MCMC whose kernel is built in, and made from a model")
    mcmc._refuse("for many fits: give a directory", "post_warmup_state")
    return kernel


class _DataSetFitter(Fitter):
    def __init__(self, mcmc: MCMC, keep: Callable[[Fit], Any]) -> None:
        super().__init__(mcmc)
        self._keep = keep

    def arguments(self, item: Any) -> Arguments:
        if isinstance(item, Mapping):
            return (), dict(item)
        return (item if isinstance(item, tuple) else (item,)), {}

    def result(self, fit: Fit, item: Any) -> Any:
        return self._keep(fit)


def fit_many(
    mcmc: MCMC,
    rng_key: Any,
    data_sets: Iterable[Any],
    *,
    keep: Callable[[Fit], Any] = identity,
    **options: Unpack[SweepOptions],
) -> FitTable:
    """Fits the model of `mcmc`, with its settings, to each data set. A failure is recorded.

    A data set is a dict of the model's keyword arguments, a tuple of its arguments, or its only
    argument. Each row's `result` is `keep` of its `Fit`. Fit i has the key `fold_in(rng_key, i)`.
    Fits run on threads. `directory`, `executor`, `retry_failed`, `on_change` and `progress_bar`
    are as for `ebbtide.sweep`.
    """
    return _DataSetFitter(mcmc, keep).over(rng_key, data_sets, options)
