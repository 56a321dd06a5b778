"""Whether a model that runs on all values of its discrete sites at once is still the same model.

A site's members share one axis of values, so one that reads a neighbour gets its own value instead.
No shape shows that. So both forms are run at a few arbitrary points, and their densities compared.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ebbtide import lax, random
from ebbtide import numpy as jnp
from ebbtide._core import Trace, is_traced, try_concrete
from ebbtide._engine.tracing import function_name
from ebbtide.ppl import handlers
from ebbtide.ppl._stack import Message, Messenger
from ebbtide.ppl._steps import at_steps
from ebbtide.ppl.distributions import biject_to, constraints
from ebbtide.ppl.distributions.transforms import Transform
from ebbtide.ppl.infer._elimination import eliminate, over_other_plates
from ebbtide.ppl.infer._enumeration import Enumeration, every_site, under
from ebbtide.ppl.infer._latents import (
    Call,
    Constrained,
    Sites,
    Sketch,
    holds_traced,
    site_log_prob,
    sketch,
)
from ebbtide.tree_util import tree_flatten, tree_map

Choice = Callable[[Message], bool]

_POINTS = 12  # Two members of two values each are told apart by all but one set in 4096.


class _AtLevels(Constrained):
    """Picks each latent site's value by numbers from 0 to 1."""

    def _covers(self, msg: Message) -> bool:
        fn = msg["fn"]
        return super()._covers(msg) and (fn.has_enumerate_support or not fn.is_discrete)

    def _free_value(self, msg: Message, transform: Transform | None) -> Any:
        levels = self.free[msg["name"]]
        if not msg["fn"].is_discrete:
            return 2 * levels - 1
        values = msg["fn"].enumerate_support(expand=False).ravel()
        return jnp.take(values, (levels * len(values)).astype(int), mode="clip")


class _Unsettled(Messenger):
    """Moves params off their initial values, which are often equal or zero."""

    acts_inside_scan = True

    def process_message(self, msg: Message) -> None:
        if msg["type"] != "param" or msg["value"] is not None:
            return
        first = msg["args"][0]
        transform = biject_to(msg["kwargs"].get("constraint", constraints.real))
        moved = lambda x: x + np.random.default_rng(0).uniform(-1, 1, np.shape(x))
        whole = first(random.key(0)) if callable(first) else first
        msg["value"] = tree_map(lambda x: transform(moved(transform.inv(x))), whole)


def _stand_in(x: Any) -> Any:
    """For an argument whose value is not known yet. An integer may be an index."""
    if not is_traced(x) or try_concrete(x) is not None:
        return x
    return jnp.full(x.shape, x.dtype.kind in "fb", x.dtype)


class _Comparison(Enumeration):
    """Its factors sum to minus infinity if, at the discrete values in `sites`, some density is not
    what it is there."""

    def __init__(self, plain: Sketch, summed: Choice, scored: Choice, sites: Sites) -> None:
        super().__init__(plain, summed)
        self._scored, self.instead = scored, functools.partial(_verdict, sites)

    def _is_scored(self, msg: Message) -> bool:
        return self._scored(msg)

    def _add_factor(self, site: Message, log_prob: Any) -> None:
        self.factors.append(over_other_plates(log_prob, self.variables))


def _verdict(sites: Sites, site: Message, sent: Message) -> Any:
    got = site_log_prob(site)
    if sent["name"] not in sites:  # It is blocked.
        return jnp.zeros_like(got)
    plain, steps = sites[sent["name"]], sent.get("steps", [])
    wanted = at_steps(site_log_prob(plain), steps)
    # A joint density may be ill conditioned.
    tolerance = float(jnp.finfo(wanted.dtype).eps) ** (0.25 if site["fn"].event_dim else 0.5)
    holds = jnp.isclose(got, wanted, tolerance, tolerance) | ~jnp.isfinite(wanted)
    if site["enumerated"] is not None:
        holds &= site["value"] == at_steps(plain["value"], steps)
    return jnp.where(holds, 0.0, -jnp.inf)


def _around(*values: Messenger) -> list[Messenger]:
    """Other keys must not depend on how many sites are drawn."""
    others = handlers.seed(rng_seed=0, hide_types=["sample"])
    return [_Unsettled(), *values, others, handlers.seed(rng_seed=1)]


def require_agreement(call: Call, summed: Choice = every_site, scored: Choice = every_site) -> None:
    """Raises if summing out the `summed` sites changes the density of a `scored` one."""
    plain, draw = sketch(call), np.random.default_rng(0).random
    if not any(latent.is_discrete for latent in plain.latents.values()):
        return
    names: list[str] = []

    def agrees_at(levels: Mapping[str, Any]) -> Any:
        sites = call.sites(*_around(_AtLevels(levels)))
        found = _Comparison(plain, summed, scored, sites)
        again = _around(handlers.replay(trace=sites), _AtLevels({}))
        call._replace(model=under(found, call.model)).sites(*again)
        names.extend(variable.name for variable in found.variables)
        return jnp.isfinite(eliminate(found.factors, found.variables)[0])

    graph = Trace(function_name(call.model))
    try:
        leaves, tree = tree_flatten((call.args, call.kwargs))
        if holds_traced(leaves):
            call = Call(call.model, *tree.unflatten(list(map(_stand_in, leaves))))
        levels = {name: draw((_POINTS, *x.shape)) for name, x in plain.latents.items()}
        agrees = try_concrete(lax.map(agrees_at, levels).all())
    finally:
        graph.abandon()
    if agrees is not None and not agrees:
        raise ValueError(
            f"the discrete sites {sorted(set(names))} cannot be summed out: the model mixes the "
            "members of a plate, or acts along the leading axis that holds a site's values. Let "
            "each member read only its own value and count axes from the right, or use "
            "DiscreteHMCGibbs"
        )
