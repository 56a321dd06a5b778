"""Whether a model that runs on all values of its discrete sites at once is still the same model.

A site's members share one axis of values, so one that reads a neighbour gets its own value instead.
No shape shows that. So both forms are run at a few arbitrary points, and their densities compared.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ebbtide import lax, random
from ebbtide import numpy as jnp
from ebbtide._core import Trace, is_traced, try_concrete
from ebbtide._engine.tracing import function_name
from ebbtide.errors import EbbtideRuntimeError
from ebbtide.ppl import handlers
from ebbtide.ppl._arrays import default_float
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
_NUDGES = (-16, 16, 64)  # In rounding errors of a float.
_LEEWAY = 30  # Times the most that they change a density.


class _AtLevels(Constrained):
    """Picks each latent site's value by numbers from 0 to 1."""

    def __init__(self, levels: Mapping[str, Any], nudge: float = 0) -> None:
        super().__init__(levels)
        self._nudge = nudge

    def _covers(self, msg: Message) -> bool:
        fn = msg["fn"]
        return super()._covers(msg) and (fn.has_enumerate_support or not fn.is_discrete)

    def _free_value(self, msg: Message, transform: Transform | None) -> Any:
        levels = self.free[msg["name"]]
        if not msg["fn"].is_discrete:
            return 2 * levels - 1 + self._nudge
        values = msg["fn"].enumerate_support(expand=False).ravel()
        return jnp.take(values, (levels * len(values)).astype(int), mode="clip")


class _Unsettled(Messenger):
    """Moves params off their initial values, which are often equal or zero."""

    acts_inside_scan = True

    def __init__(self, nudge: float) -> None:
        super().__init__()
        self._nudge = nudge

    def process_message(self, msg: Message) -> None:
        if msg["type"] != "param" or msg["value"] is not None:
            return

        def moved(x: Any) -> Any:
            if isinstance(x, int) or jnp.asarray(x).dtype.kind == "f":
                free = transform.inv(x) + self._nudge
                return transform(free + np.random.default_rng(0).uniform(-1, 1, np.shape(free)))
            return x

        first = msg["args"][0]
        with contextlib.suppress(NotImplementedError):  # No fit can move it either.
            transform = biject_to(msg["kwargs"].get("constraint", constraints.real))
            msg["value"] = tree_map(moved, first(random.key(0)) if callable(first) else first)


def _stand_in(x: Any) -> Any:
    """For an argument whose value is not known yet. An integer may be an index."""
    if not is_traced(x) or try_concrete(x) is not None:
        return x
    return jnp.full(x.shape, x.dtype.kind in "fb", x.dtype)


class _Comparison(Enumeration):
    """Its factors sum to minus infinity if, at the discrete values of `runs`, some density is not
    what it is in the first of them. The others show how much rounding may change it."""

    def __init__(self, plain: Sketch, summed: Choice, scored: Choice, runs: list[Sites]) -> None:
        super().__init__(plain, summed)
        self._scored, self.instead = scored, functools.partial(_verdict, runs)

    def _is_scored(self, msg: Message) -> bool:
        return self._scored(msg)

    def _add_factor(self, site: Message, log_prob: Any) -> None:
        self.factors.append(over_other_plates(log_prob, self.variables))


def _verdict(runs: list[Sites], site: Message, sent: Message) -> Any:
    got = site_log_prob(site)
    if sent["name"] not in runs[0]:  # It is blocked.
        return jnp.zeros_like(got)
    steps = sent.get("steps", [])
    wanted, *nearby = (at_steps(site_log_prob(sites[sent["name"]]), steps) for sites in runs)
    # A joint density may be ill conditioned.
    tolerance = float(jnp.finfo(wanted.dtype).eps) ** (0.25 if site["fn"].event_dim else 0.5)
    error = lambda x: jnp.where(jnp.isfinite(wanted), abs(x - wanted) / (1 + abs(wanted)), 0)
    for x in nearby:
        tolerance += _LEEWAY * jnp.max(error(x), initial=0)
    holds = (error(got) <= tolerance) | ~jnp.isfinite(tolerance)
    if site["enumerated"] is not None:
        holds &= site["value"] == at_steps(runs[0][sent["name"]]["value"], steps)
    return jnp.where(holds, 0.0, -jnp.inf)


def _around(nudge: float, *values: Messenger) -> list[Messenger]:
    """Other keys must not depend on how many sites are drawn."""
    others = handlers.seed(rng_seed=0, hide_types=["sample"])
    return [_Unsettled(nudge), *values, others, handlers.seed(rng_seed=1)]


def require_agreement(call: Call, summed: Choice = every_site, scored: Choice = every_site) -> None:
    """Raises if summing out the `summed` sites changes the density of a `scored` one."""
    plain, draw = sketch(call), np.random.default_rng(0).random
    if not any(latent.is_discrete for latent in plain.latents.values()):
        return
    names: list[str] = []

    def agrees_at(nudges: Sequence[float], levels: Mapping[str, Any]) -> Any:
        eps = float(jnp.finfo(default_float()).eps)
        runs = [call.sites(*_around(n * eps, _AtLevels(levels, n * eps))) for n in (0, *nudges)]
        found = _Comparison(plain, summed, scored, runs)
        again = _around(0, handlers.replay(trace=runs[0]), _AtLevels({}))
        call._replace(model=under(found, call.model)).sites(*again)
        names.extend(variable.name for variable in found.variables)
        return jnp.isfinite(eliminate(found.factors, found.variables)[0])

    def differs(nudges: Sequence[float]) -> bool:
        agrees = lax.map(functools.partial(agrees_at, nudges), levels).all()
        try:
            agrees = try_concrete(agrees)
        except EbbtideRuntimeError:  # A solve may fail at an arbitrary point.
            return False
        return agrees is not None and not agrees

    graph = Trace(function_name(call.model))
    try:
        leaves, tree = tree_flatten((call.args, call.kwargs))
        if holds_traced(leaves):
            call = Call(call.model, *tree.unflatten(list(map(_stand_in, leaves))))
        levels = {name: draw((_POINTS, *x.shape)) for name, x in plain.latents.items()}
        is_wrong = differs(()) and differs(_NUDGES)
    finally:
        graph.abandon()
    if is_wrong:
        raise ValueError(
            f"the discrete sites {sorted(set(names))} cannot be summed out: the model mixes the "
            "members of a plate, or acts along the leading axis that holds a site's values. Let "
            "each member read only its own value and count axes from the right, or use "
            "DiscreteHMCGibbs"
        )
