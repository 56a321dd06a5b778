"""What a run says about its own draws; see ebb_mcmc_check in ebbtide/mcmc.h."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ebbtide._engine.warning import warn_user
from ebbtide._ext import by_name
from ebbtide._ext.enums import McmcTrouble

_BITS = by_name(McmcTrouble)
_MOST_NAMED = 4


class ConvergenceWarning(UserWarning):
    """A fit shows signs that its draws do not represent the posterior."""


class SiteHealth(NamedTuple):
    """The worst split R-hat and effective sample size among a site's elements."""

    troubles: tuple[str, ...]
    r_hat: float
    effective_draws: float


class Health(NamedTuple):
    """The diagnostics of a run. `troubles` is empty if they are all sound.

    The counts are of all chains' steps after warm-up. The other numbers are the worst over the
    chains or the `sites`, and are NaN where there is too little to go on.
    """

    troubles: tuple[str, ...]
    num_steps: int
    num_divergent: int
    num_saturated: int
    r_hat: float
    effective_draws: float
    energy_fraction: float
    step_size: float
    sites: Mapping[str, SiteHealth]

    def _worst_sites(self, trouble: str | None = None) -> str:
        found = [name for name, site in self.sites.items() if trouble in (*site.troubles, None)]
        found.sort(key=lambda name: self.sites[name].effective_draws)
        named = ", ".join(map(repr, found[: _MOST_NAMED if trouble else 1]))
        return f"{named} and others" if trouble and len(found) > _MOST_NAMED else named

    def describe(self) -> str:
        """Each trouble, with its sites and its remedy."""
        slowest = f"; {self._worst_sites()} mixes slowest" if self.sites else ""
        texts = {
            "r_hat": f"R-hat reaches {self.r_hat:.2f} at {self._worst_sites('r_hat')}: run longer, "
            "and look for several modes",
            "few_draws": f"only {self.effective_draws:.0f} draws of "
            f"{self._worst_sites('few_draws')} are effective: draw more, or reparameterise",
            "divergences": f"{self.num_divergent} of {self.num_steps} steps had divergences"
            f"{slowest}: raise target_accept_prob, or reparameterise",
            "energy": f"the energy fraction (E-BFMI) is {self.energy_fraction:.2f}{slowest}: "
            "reparameterise scales and heavy tails",
            "saturated": f"{self.num_saturated} of {self.num_steps} trees reached their greatest "
            "depth: raise max_tree_depth, or try mass_adaptation='low_rank'",
            "step_size": f"a chain is stuck, at a step size of {self.step_size:.1e}: look for "
            "jumps or rounding in the density, or turn on 64-bit floats",
        }
        return " ".join(f"{texts[t][0].upper()}{texts[t][1:]}." for t in self.troubles)


def _names(bits: int) -> tuple[str, ...]:
    return tuple(name for name, bit in _BITS.items() if bits & bit) if bits else ()


def health_of(checked: Any, site_names: Iterable[str]) -> Health:
    """From what `ppl_mcmc.check` or `check_draws` gave."""
    (bits, *figures), sites = checked
    judged = {
        name: SiteHealth(_names(own_bits), r_hat, draws)
        for name, (own_bits, r_hat, draws) in zip(site_names, sites)
        if draws == draws
    }
    return Health._make([_names(bits), *figures, judged])


def warn_if_troubled(health: Health) -> None:
    if health.troubles:
        text = f"These draws may not represent the posterior. {health.describe()}"
        warn_user(text, ConvergenceWarning)
