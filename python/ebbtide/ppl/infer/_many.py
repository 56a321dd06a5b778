"""One model, fitted to many data sets."""

import contextlib
import copy
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np

from ebbtide import random, vmap
from ebbtide._engine.tracing import function_name
from ebbtide._engine.warning import warn_user
from ebbtide._sweep import SweepFailure, sweep
from ebbtide._sweep.outcomes import attempt
from ebbtide.ppl._stack import Messenger, only_under
from ebbtide.ppl.infer._blueprint import Arguments
from ebbtide.ppl.infer._enumeration import under
from ebbtide.ppl.infer._fit import Fit, by_name
from ebbtide.ppl.infer._health import ConvergenceWarning
from ebbtide.ppl.infer._job import Job
from ebbtide.ppl.infer._kernel import Kernel
from ebbtide.ppl.infer._latents import Call, Model, handlers_around_inference
from ebbtide.ppl.infer._results import Results
from ebbtide.ppl.infer._shared_traces import SharedTraces
from ebbtide.ppl.infer._together import Threads
from ebbtide.ppl.infer.mcmc import MCMC
from ebbtide.ppl.util import identity

if TYPE_CHECKING:
    from concurrent.futures import Executor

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


class Varied:
    """A call of a model, under the handler that `vary` makes of this model's only argument."""

    def __init__(self, call: Call, vary: Callable[[Any], Messenger]) -> None:
        self._call, self._vary, self.__name__ = call, vary, function_name(call.model)

    def __call__(self, what_varies: Any) -> Any:
        model, args, kwargs = self._call
        with self._vary(what_varies):
            return model(*args, **kwargs)


class Fitter:
    """Runs `mcmc`, with `model` in place of its own, on one item of a sweep after another."""

    def __init__(self, mcmc: MCMC, model: Model) -> None:
        self._kernel, self._mcmc = _kernel_of(mcmc)._mapped(identity, model), mcmc._settings_alone()
        self._traces, self._threads = SharedTraces(trusted=isinstance(model, Varied)), Threads()

    def arguments(self, item: Any) -> Arguments:
        raise NotImplementedError

    def columns(self, fit: Fit, item: Any) -> dict[str, Any]:
        """The row's "result", and any other column that it changes."""
        raise NotImplementedError

    def _start(self, keyed: _Keyed) -> Job:
        bound = self._traces.bind(self._kernel, self.arguments(keyed[1]))
        watch, settings = self._threads.watch, copy.copy(self._mcmc)
        job = Job(settings, *bound, (), None, None, watch=watch, num_fits=self._num_fits)
        return job.begun(keyed[0])

    def _row(self, found: Results, item: Any) -> dict[str, Any]:
        fit = Fit(by_name(found.samples), by_name(found.extra_fields), found.health)
        row = {name: getattr(found.health, name) for name in (*_FIGURES, "troubles")}
        return row | {"error": None} | self.columns(fit, item)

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


def _kernel_of(mcmc: MCMC) -> Kernel:
    kernel = mcmc._kernel_in_c() if isinstance(mcmc, MCMC) else None
    if kernel is None or kernel.model is None:
        raise TypeError("many fits need an MCMC whose kernel is built in, and made from a model")
    if type(mcmc).run is not MCMC.run:
        raise NotImplementedError(f"many fits would not call the `run` of {type(mcmc).__name__}")
    mcmc._refuse("for many fits: give a directory", "post_warmup_state")
    return kernel


@contextlib.contextmanager
def model_of(mcmc: MCMC) -> Iterator[Model]:
    """With the handlers that are around this call moved into it, so that every thread has them."""
    model = _kernel_of(mcmc).model
    for handler in reversed(handlers_around_inference()):
        model = under(handler, model)
    with only_under([]):
        yield model


class _DataSetFitter(Fitter):
    def __init__(self, mcmc: MCMC, model: Model, keep: Callable[[Fit], Any]) -> None:
        super().__init__(mcmc, model)
        self._keep = keep

    def arguments(self, item: Any) -> Arguments:
        if isinstance(item, Mapping):
            return (), dict(item)
        return (item if isinstance(item, tuple) else (item,)), {}

    def columns(self, fit: Fit, item: Any) -> dict[str, Any]:
        return {"result": self._keep(fit)}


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
    if isinstance(data_sets, Mapping):
        raise TypeError("data_sets is a list with an item for each fit, not a dict")
    with model_of(mcmc) as model:
        return _DataSetFitter(mcmc, model, keep).over(rng_key, data_sets, options)
