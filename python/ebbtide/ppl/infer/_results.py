"""What a run keeps: choosing it beforehand, and putting it in the user's terms when asked."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ebbtide._core import Array, as_array, is_traced
from ebbtide._engine.array_types import PyTree
from ebbtide._ext import ppl_mcmc
from ebbtide._ext.enums import Field
from ebbtide.ppl.infer._health import Health, health_of
from ebbtide.ppl.infer._kernel import Kernel
from ebbtide.ppl.infer._posterior import Posterior, as_in_model


class Selection:
    """The sites and extra fields that are asked for."""

    def __init__(
        self,
        kernel: Kernel,
        posterior: Posterior,
        keep_sites: Collection[str] | None,
        extra_fields: Iterable[str],
    ) -> None:
        known = {site.name_in_model for site in posterior.sites if site.kind != "observed"}
        kept = set(known)
        self.extras: dict[str, tuple[str, str | None]] = {}  # The reading, and a site within it.
        for name in (*kernel.default_fields[1:], *extra_fields):
            if name in kernel._readings:
                self.extras[name] = name, None
            elif name.startswith("~z."):
                _require_site(name[3:], known)
                kept.discard(name[3:])
            else:
                self.extras[name] = _site_reading(kernel, posterior, name)
        self.extras.pop("z", None)
        if keep_sites is not None:
            for name in keep_sites:
                _require_site(name, known)
            kept.intersection_update(keep_sites)
        self.sites = {s.name: i for i, s in enumerate(posterior.sites) if s.name_in_model in kept}
        readings = (kernel._readings[reading] for reading, _ in self.extras.values())
        self.fields = sorted({field for reading in readings for field in reading.fields})


def _require_site(name: str, known: Collection[str]) -> None:
    if name not in known:
        raise ValueError(f"there are no draws of a site '{name}'; the model has {sorted(known)}")


def _site_reading(kernel: Kernel, posterior: Posterior, name: str) -> tuple[str, str]:
    for reading in ("z", "z_grad", "hmc_state.z", "hmc_state.z_grad"):
        if name.startswith(f"{reading}.") and reading in kernel._readings:
            site = name[len(reading) + 1 :]
            kinds = ("continuous", "discrete") if reading == "z" else ("continuous",)
            _require_site(site, [s.name for s in posterior.sites if s.kind in kinds])
            return reading, site
    raise ValueError(
        f"'{name}' is not a field of this kernel, which has {sorted(kernel._readings)}"
    )


def join_chains(draws: Any) -> Any:
    if isinstance(draws, Array) and not is_traced(draws):
        return ppl_mcmc.join_chains(draws)
    return draws.reshape(draws.shape[0] * draws.shape[1], *draws.shape[2:])


class Receipt(NamedTuple):
    """As ebb_mcmc_receipt."""

    steps: int = 0
    first_draw: int = 0
    ndraws: int = 0
    model: int = 0
    draws: int = 0
    checkpoint: int = 0


class Draws(NamedTuple):
    """As `Results`, from a run that was traced."""

    samples: PyTree
    extra_fields: dict[str, Any]
    last_state: Any = None
    deterministic: Collection[str] = ()
    num_failures: int = 0
    health: Health | None = None


class Results:
    """Outlives the run. Arrays have axes for chains and draws, but for the last state."""

    health: Any = None  # The release's pickles have none.

    def __init__(
        self,
        run: Any,
        kernel: Kernel,
        posterior: Posterior,
        selection: Selection,
        receipt: Receipt,
        keeps_state: bool,
    ) -> None:
        """Without `keeps_state` there is no `last_state` or `num_failures`."""
        self._kernel, self._posterior, self._extras = kernel, posterior, selection.extras
        self._earlier_steps = receipt.steps - ppl_mcmc.step(run)
        rows = slice(receipt.first_draw, receipt.first_draw + ppl_mcmc.ndraws(run))
        sites = selection.sites
        self.sites = {name: _column(run, sites[name], False, rows) for name in sites}
        self.samples: PyTree = as_in_model(posterior.sites, self.sites)
        self.deterministic = {s.name_in_model for s in posterior.sites if s.kind == "deterministic"}
        self._columns = {field: _column(run, field, True, rows) for field in selection.fields}
        self.health = health_of(ppl_mcmc.check(run), [site.name for site in posterior.sites])
        if keeps_state:
            self._last = [ppl_mcmc.get_field(run, field) for field in sorted(vars(Field).values())]

    def _read(self, name: str, arrays: Any, first_chain_only: bool = False) -> Any:
        reading = self._kernel._readings[name]
        values = [np.asarray(arrays[field]) for field in reading.fields]
        if reading.fields == (Field.STEP,):
            values[0] = values[0] + self._earlier_steps
        if first_chain_only:
            values = [value[0, ...] for value in values]
        return reading.convert(self._kernel, self._posterior, *values)

    def unconstrained(self) -> PyTree:
        return self._read("z", self._columns)

    @cached_property
    def extra_fields(self) -> dict[str, Any]:
        read = {reading: self._read(reading, self._columns) for reading, _ in self._extras.values()}
        return {
            name: read[reading] if site is None else read[reading][site]
            for name, (reading, site) in sorted(self._extras.items())
        }

    @cached_property
    def last_state(self) -> Any:
        alone = len(self._last[Field.STEP]) == 1
        return self._kernel._state(lambda name: self._read(name, self._last, alone))

    @cached_property
    def num_failures(self) -> int:
        return int(np.asarray(self._last[Field.NUM_FAILURES]).sum())

    def __getstate__(self) -> dict[str, Any]:
        names = ("samples", "deterministic", "extra_fields", "last_state", "num_failures", "health")
        return {name: getattr(self, name) for name in names}


def _column(run: Any, index: int, is_field: bool, rows: slice) -> Any:
    draws = ppl_mcmc.column(run, index, is_field)
    if isinstance(draws, str):
        return np.load(draws, mmap_mode="r")[rows].swapaxes(0, 1)
    return draws if draws.shape[1] == rows.stop else as_array(np.asarray(draws)[:, rows])
