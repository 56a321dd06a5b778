"""Discrete latent sites, under the names that NumPyro gives them. Funsor itself is not used."""

import functools
from collections.abc import Callable, Collection
from typing import Any

from ebbtide.ppl import handlers
from ebbtide.ppl._stack import Message
from ebbtide.ppl.infer._after_summing import discrete_values
from ebbtide.ppl.infer._latents import Call, Model

__all__ = ["config_enumerate", "config_kl", "infer_discrete"]


def _enumeration_mark(default: str, site: Message) -> dict[str, Any]:
    if site["is_observed"] or not site["fn"].has_enumerate_support:
        return {}
    return {"enumerate": site["infer"].get("enumerate", default)}


def config_enumerate(fn: Model | None = None, default: str = "parallel") -> Any:
    """Marks every latent site of finite support for enumeration. It is also a decorator."""
    return handlers.infer_config(fn, functools.partial(_enumeration_mark, default))


def _divergence_mark(sites: Collection[str] | None, site: Message) -> dict[str, Any]:
    is_meant = sites is None or site["name"] in sites
    return {"kl": site["infer"].get("kl", "analytic")} if is_meant else {}


def config_kl(fn: Model | None = None, sites: Collection[str] | None = None) -> Any:
    """Marks `sites`, by default all, for the closed form of their divergence."""
    return handlers.infer_config(fn, functools.partial(_divergence_mark, sites))


def infer_discrete(
    fn: Model | None = None,
    first_available_dim: int | None = None,
    temperature: int = 1,
    rng_key: Any = None,
) -> Callable[..., Any]:
    """`fn`, with its discrete sites drawn given the observations; or at their likeliest values, if
    `temperature` is 0. Condition its continuous sites first. Free axes are found unaided."""
    if temperature not in (0, 1):
        raise ValueError(f"temperature must be 0 or 1, not {temperature}")
    if temperature == 1 and rng_key is None:
        raise ValueError("infer_discrete needs rng_key to draw with")
    if fn is None:
        return functools.partial(infer_discrete, temperature=temperature, rng_key=rng_key)

    def inferred(*args: Any, **kwargs: Any) -> Any:
        values = discrete_values(Call(fn, args, kwargs), rng_key if temperature else None)
        return handlers.substitute(fn, values)(*args, **kwargs)

    return inferred
