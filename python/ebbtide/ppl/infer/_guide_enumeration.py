"""The evidence bound, averaged exactly over the guide's discrete sites that are marked for it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import ebbtide
from ebbtide import numpy as jnp
from ebbtide import random
from ebbtide.ppl import handlers
from ebbtide.ppl._stack import Message, Messenger
from ebbtide.ppl.infer._elimination import eliminate, eliminate_some, over_other_plates
from ebbtide.ppl.infer._enumeration import Enumeration, under
from ebbtide.ppl.infer._latents import (
    Call,
    Sites,
    Sketch,
    is_latent,
    scaled,
    site_log_prob,
    sketch,
    total_log_prob,
)


class Exact(NamedTuple):
    bound: Any
    marked: set[str]
    sites: Sites
    guided: Sites


class _MustDraw(Exception):
    pass


def _is_marked(msg: Message) -> bool:
    return msg["infer"].get("enumerate") == "parallel"


class _OfGuide(Enumeration):
    """Keeps the guide's own probabilities apart from the terms that they weigh."""

    def __init__(self, plain: Sketch) -> None:
        super().__init__(plain, _is_marked)
        self.measures: list[Any] = []

    def _add_factor(self, site: Message, log_prob: Any) -> None:
        if site["enumerated"] is None:
            raise _MustDraw
        self.measures.append(over_other_plates(log_prob, self.variables))
        shown = site_log_prob(site)  # With no weight for a masked member's values.
        cost = -scaled(site, jnp.where(jnp.isneginf(shown), 0.0, shown))
        self.factors.append(over_other_plates(cost, self.variables))

    def scan(self, *args: Any, **kwargs: Any) -> Any:
        raise _MustDraw


class _Replay(Messenger):
    """As `handlers.replay`, but inside the enumeration, which must see the values."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__()
        self._values = values

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "sample" and msg["name"] in self._values and not msg["is_observed"]:
            msg.update(value=self._values[msg["name"]], is_observed=True)


def enumerated_bound(
    key: Any, params: Mapping[str, Any], model: Call, guide: Call, needs_score: Callable[..., bool]
) -> Exact | None:
    """One estimate of the bound. None if no site is marked, or if they have to be drawn."""
    model_key, guide_key = random.split(key)
    fixed, seeded = handlers.substitute(data=params), handlers.seed(rng_seed=guide_key)
    drawn = guide.sites(fixed, handlers.seed(rng_seed=guide_key))
    latents = [site for site in drawn.values() if is_latent(site)]
    marked = {s["name"] for s in latents if _is_marked(s) and s["fn"].has_enumerate_support}
    if not marked or any(needs_score(s["fn"]) for s in latents if s["name"] not in marked):
        return None
    plain = [sketch(call._replace(model=under(fixed, call.model))) for call in (guide, model)]
    rank = max(each.batch_rank for each in plain)
    of_guide = _OfGuide(plain[0]._replace(batch_rank=rank))
    try:
        guided = guide._replace(model=under(of_guide, guide.model)).sites(fixed, seeded)
    except _MustDraw:
        return None
    of_model = of_guide.continued(
        plain[1]._replace(batch_rank=rank), lambda s: s["name"] not in guided
    )
    replayed = under(_Replay({name: guided[name]["value"] for name in marked}), model.model)
    sites = model._replace(model=under(of_model, replayed)).sites(
        fixed, handlers.replay(trace=guided), handlers.seed(rng_seed=model_key)
    )
    shared = [variable._replace(scale=None) for variable in of_guide.variables]
    costs = (
        of_guide.factors
        + eliminate_some(of_model.factors, of_model.variables[len(shared) :], shared)[0]
    )

    # The mean of the costs under the guide is the slope at 0 of their cumulant function.
    log_total = lambda *tilts: eliminate([*of_guide.measures, *tilts], shared)[0]
    mean = ebbtide.jvp(log_total, [jnp.zeros_like(cost) for cost in costs], costs)[1]
    return Exact(mean + total_log_prob(sites) - total_log_prob(guided), marked, sites, guided)
