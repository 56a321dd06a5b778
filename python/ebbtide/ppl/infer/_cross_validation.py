"""Exact cross-validation: the model is fitted again without each fold."""

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from ebbtide import numpy as jnp
from ebbtide import random
from ebbtide.ppl._arrays import add_last_axes
from ebbtide.ppl._stack import Message, Messenger
from ebbtide.ppl.infer._blueprint import Arguments
from ebbtide.ppl.infer._fit import Fit
from ebbtide.ppl.infer._latents import Call, sketch
from ebbtide.ppl.infer._many import FitTable, Fitter, SweepOptions, Varied, model_of
from ebbtide.ppl.infer._predictive import log_likelihood
from ebbtide.ppl.infer.mcmc import MCMC
from ebbtide.scipy.special import logsumexp

# A row's score is the log of a mean of likelihoods. If fewer draws than this carry that mean, its
# error passes 0.2, and it tends to be too low.
_FEWEST_WEIGHTS = 25


@dataclasses.dataclass(frozen=True, eq=False)
class CrossValidation:
    """`pointwise` is each row's log predictive density, from the fit without its fold. `folds`
    gives each row's place in `fits`. The rows of a fit that failed are NaN, and so is `elpd`.
    A row that the model masks scores 0, and is no part of an error."""

    pointwise: np.ndarray
    folds: np.ndarray
    fits: FitTable

    @property
    def elpd(self) -> float:
        """The expected log predictive density of as many new rows."""
        return float(self.pointwise.sum())

    @property
    def elpd_se(self) -> float:
        """Its standard error, from the spread of the rows."""
        return _error_of_sum(self.pointwise[self.pointwise != 0])

    def compare(self, other: "CrossValidation") -> tuple[float, float]:
        """By how much this `elpd` exceeds that of another model of the same rows, and the error."""
        if other.pointwise.shape != self.pointwise.shape:
            raise ValueError("only models of the same rows can be compared")
        is_scored = (self.pointwise != 0) | (other.pointwise != 0)
        return self.elpd - other.elpd, _error_of_sum((self.pointwise - other.pointwise)[is_scored])

    def __repr__(self) -> str:
        return (
            f"elpd {self.elpd:.2f} +- {self.elpd_se:.2f}, from {len(self.fits)} fits\n{self.fits}"
        )


def _error_of_sum(terms: np.ndarray) -> float:
    return math.sqrt(len(terms) * terms.var(ddof=1))


class _RowMask(Messenger):
    def __init__(self, site: str, inner_dims: int, kept: Any) -> None:
        super().__init__()
        self._site, self._kept = site, add_last_axes(kept, inner_dims)

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "sample" and msg["name"] == self._site:
            msg["fn"] = msg["fn"].mask(self._kept)


class _FoldFitter(Fitter):
    def __init__(self, mcmc: MCMC, call: Call, site: str, rank: int, folds: np.ndarray) -> None:
        super().__init__(mcmc, Varied(call, functools.partial(_RowMask, site, rank - 1)))
        self._mcmc.keep_sites = self._mcmc.postprocess_fn = None  # Scoring needs every site.
        self._call, self._site, self._folds = call, site, folds

    def arguments(self, item: int) -> Arguments:
        return (self._folds != item,), {}

    def columns(self, fit: Fit, item: int) -> dict[str, Any]:
        model, args, kwargs = self._call
        scores = log_likelihood(model, fit.get_samples(), *args, **kwargs)[self._site]
        held = jnp.take(scores, np.flatnonzero(self._folds == item), 1)
        by_row = held.reshape(*held.shape[:2], -1).sum(-1)
        total, of_squares = (np.asarray(logsumexp(n * by_row, 0), np.float64) for n in (1, 2))
        is_masked = ~np.asarray(by_row).any(0)
        columns: dict[str, Any] = {"result": np.where(is_masked, 0, total - math.log(len(by_row)))}
        if fit.health and np.any(2 * total <= of_squares + math.log(_FEWEST_WEIGHTS)):
            columns["troubles"] = (*fit.health.troubles, "few_weights")
        return columns


def _fold_of_each_row(folds: int | Sequence[Any] | None, rows: int, key: Any) -> np.ndarray:
    if folds is None:
        found = np.arange(rows)
    elif np.ndim(folds) == 0:
        count = operator.index(folds)  # type: ignore[arg-type]
        if not 2 <= count <= rows:
            raise ValueError(f"{rows} rows cannot be split into {count} folds")
        found = np.asarray(random.permutation(key, rows)) % count
    elif np.shape(folds) != (rows,):
        raise ValueError(f"folds needs a label for each of {rows} rows, not {np.shape(folds)}")
    else:
        found = np.unique(np.asarray(folds), return_inverse=True)[1]
    if not found.any():
        raise ValueError("cross-validation needs at least two folds")
    return found


def cross_validate(
    mcmc: MCMC,
    rng_key: Any,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    folds: int | Sequence[Any] | None = None,
    site: str | None = None,
    **options: Unpack[SweepOptions],
) -> CrossValidation:
    """Fits `mcmc`'s model, given `args` and `kwargs`, without each fold, and scores that fold.

    The rows lie along the first batch axis of the observed `site`, which need not be named if it is
    the only one. `folds` is a number of random folds, a label for each row, or None to leave out
    one row at a time. The other options are as for `fit_many`.
    """
    with model_of(mcmc) as model:
        call = Call(model, tuple(args), kwargs or {})
        observed = sketch(call).observed
        if site not in observed and (site is not None or len(observed) != 1):
            raise ValueError(f"site must name one of the observed sites, {sorted(observed)}")
        site = site or next(iter(observed))
        shape = observed[site]
        if not shape:
            raise ValueError(f"site '{site}' is one event, so it has no rows to leave out")
        fold_key, key = random.split(rng_key)
        labels = _fold_of_each_row(folds, shape[0], fold_key)
        fitter = _FoldFitter(mcmc, call, site, len(shape), labels)
        fits = fitter.over(key, range(labels.max() + 1), options)
    pointwise = np.full(len(labels), np.nan)
    for fold, scores in enumerate(fits["result"]):
        if scores is not None:
            pointwise[labels == fold] = scores
    return CrossValidation(pointwise, labels, fits)
