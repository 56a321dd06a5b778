"""The statements that models are written with."""

import contextlib
import operator
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ebbtide import numpy as jnp
from ebbtide import random
from ebbtide._core import is_tracing
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._ext import random as samplers
from ebbtide.ppl._arrays import (
    Shape,
    broadcast_shapes,
    default_int,
    operand,
    shape_of,
    without_last,
)
from ebbtide.ppl._stack import Message, Messenger, apply_stack, state
from ebbtide.ppl._steps import send_site
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.distributions._conditions import refuse_known_faults
from ebbtide.ppl.distributions._degenerate import Unit
from ebbtide.ppl.distributions._distribution import Distribution

__all__ = [
    "CondIndepStackFrame",
    "Messenger",
    "apply_stack",
    "deterministic",
    "factor",
    "get_mask",
    "module",
    "mutable",
    "param",
    "plate",
    "plate_stack",
    "prng_key",
    "sample",
    "subsample",
]


class CondIndepStackFrame(NamedTuple):
    """A plate, as the sites inside it record it."""

    name: str
    dim: int
    size: int


def _given(value: Any = None, *_: Any, **__: Any) -> Any:
    return value


def _message(kind: str, name: str | None, value: Any, *args: Any, **kwargs: Any) -> Message:
    return {
        "type": kind,
        "name": name,
        "fn": _given,
        "args": args,
        "kwargs": kwargs,
        "value": value,
        "scale": None,
        "cond_indep_stack": [],
    }


def sample(
    name: str,
    fn: Distribution,
    obs: Any = None,
    rng_key: Any = None,
    sample_shape: Shape = (),
    infer: dict[str, Any] | None = None,
    obs_mask: Any = None,
) -> Any:
    """A random variable, observed if `obs` is given.

    Where `obs_mask` is false, the value comes from a latent site named `name + "_unobserved"`.
    """
    if not isinstance(name, str):
        raise TypeError(f"a site's name must be a string, not {name!r}")
    if not isinstance(fn, Distribution):
        raise TypeError(f"site '{name}' needs a Distribution, not {fn!r}")
    if obs is not None:
        obs = operand(obs)
    if obs_mask is not None:
        return _partly_observed(name, fn, obs, operand(obs_mask), rng_key, sample_shape, infer)
    msg = {
        "type": "sample",
        "name": name,
        "fn": fn,
        "args": (),
        "kwargs": {"rng_key": rng_key, "sample_shape": tuple(sample_shape)},
        "value": obs,
        "scale": None,
        "is_observed": obs is not None,
        "intermediates": [],
        "cond_indep_stack": [],
        "infer": {} if infer is None else infer,
    }
    send_site(msg)
    if msg["type"] == "sample" and not is_tracing():
        # Bounds may come from earlier draws. Data beyond them rule out those draws, not the model.
        has_bounds = state.stack and msg["is_observed"] and not _has_fixed_support(msg["fn"])
        refuse_known_faults({**msg, "is_observed": False} if has_bounds else msg)
    return msg["value"]


def _has_fixed_support(fn: Distribution) -> bool:
    support = constraints._elementary(fn.support)
    return isinstance(support, constraints.Constraint) and support._constant_name() is not None


def _partly_observed(
    name: str, fn: Distribution, obs: Any, seen: Any, key: Any, shape: Shape, infer: Any
) -> Any:
    # Each row counts once. But a sampler would drift off where a latent value has no density, and
    # integrates out whatever it is given there.
    is_integrated = any(handler.integrates_latents for handler in state.stack)
    prior = fn if is_integrated else fn.mask(jnp.logical_not(seen))
    unobserved = sample(
        f"{name}_unobserved", prior, None, key, shape, {**(infer or {}), "unused": seen}
    )
    counted = fn if is_integrated and obs is None else fn.mask(seen)
    observed = sample(f"{name}_observed", counted, obs, key, shape, infer)
    seen = jnp.reshape(seen, shape_of(seen) + (1,) * fn.event_dim)
    return deterministic(name, jnp.where(seen, observed, unobserved))


def param(name: str, init_value: Any = None, **kwargs: Any) -> Any:
    """A value for SVI to optimise, within `constraint`. `init_value` may be a function of a key."""
    if not state.stack:
        if callable(init_value):
            raise ValueError(f"the initial value of '{name}' needs a key: use handlers.seed")
        return init_value
    msg = _message("param", name, None, init_value, **kwargs)
    if callable(init_value):
        msg["fn"] = lambda make, **_: make(_key(zlib.crc32(name.encode()) >> 1))
    return apply_stack(msg)["value"]


def _key(fallback: int) -> Any:
    """A sampler needs one fixed density, so any one key serves it."""
    key = key_from_seed()
    if key is None and any(handler.integrates_latents for handler in state.stack):
        return random.key(fallback)
    return key


def mutable(name: str, init_value: Any = None) -> Any:
    """State, usually a dict, that the program changes in place and SVI keeps from step to step."""
    return apply_stack(_message("mutable", name, init_value, init_value))["value"]


def deterministic(name: str, value: Any) -> Any:
    """Records `value` with each draw."""
    return apply_stack(_message("deterministic", name, value))["value"]


def factor(name: str, log_factor: Any) -> None:
    """Adds to the model's log density."""
    unit = Unit(log_factor)
    sample(name, unit, obs=unit.sample(None), infer={"is_auxiliary": True})


def prng_key() -> Any:
    """A fresh key from a `seed` handler. Without one: None, or a sampler's fixed key."""
    return _key(0)


def key_from_seed() -> Any:
    msg = _message("prng_key", None, None, rng_key=None)
    msg["fn"] = lambda rng_key: rng_key
    return apply_stack(msg)["value"]


def get_mask() -> Any:
    """The combined mask of the enclosing `mask` handlers, or None."""
    return apply_stack({**_message("inspect", None, None), "mask": None})["mask"]


def subsample(data: Any, event_dim: int) -> Any:
    """The members of `data` that the enclosing plates have picked."""
    return apply_stack(_message("subsample", None, data, event_dim=event_dim))["value"]


def module(name: str, nn: Any, input_shape: Shape | None = None) -> Callable[..., Any]:
    """A network, given as a pair of functions (init, apply), whose weights are one `param`."""
    init, apply = nn

    def initial(key: Any) -> Any:
        if input_shape is None:
            raise ValueError(f"module '{name}' needs input_shape to make its weights")
        return init(key, input_shape)[1]

    weights = param(name + "$params", initial)
    return lambda *args, **kwargs: apply(weights, *args, **kwargs)


def is_subsampled(site: Message) -> bool:
    return site["type"] == "plate" and site["args"][1] not in (None, site["args"][0])


def _pick_members(size: int, count: int, rng_key: Any) -> Any:
    if rng_key is None:
        if any(handler.integrates_latents for handler in state.stack):
            raise ValueError("a sampler needs every member of a plate: leave out subsample_size")
        raise ValueError("a subsampled plate needs a key: run the model under handlers.seed")
    return samplers.subsample(rng_key, (count,), default_int(), size)


class plate(Messenger):
    """Declares that the sites inside are independent along one axis, and gives their indices.

    With `subsample_size`, only that many members are picked, and densities are scaled to match.
    """

    def __init__(
        self, name: str, size: int, subsample_size: int | None = None, dim: int | None = None
    ) -> None:
        super().__init__()
        self.name, self.size = name, operator.index(size)
        count = self.size if subsample_size is None else operator.index(subsample_size)
        if not 0 <= count <= self.size:
            raise ValueError(f"plate '{name}' cannot have {count} members out of {self.size}")
        if dim is not None and dim >= 0:
            raise ValueError(f"plate '{name}' needs a negative dim, not {dim}")
        msg = _message("plate", name, None, self.size, subsample_size, rng_key=None)
        if count == self.size:
            msg["value"] = jnp.arange(self.size)
        msg["fn"] = _pick_members
        apply_stack(msg)
        self._indices = msg["value"]
        self.subsample_size = shape_of(self._indices)[0]
        taken = {frame.dim: frame.name for frame in msg["cond_indep_stack"]}
        if dim in taken:
            raise ValueError(f"plates '{taken[dim]}' and '{name}' both use dim {dim}")
        self.dim = dim or next(d for d in range(-1, -len(taken) - 2, -1) if d not in taken)

    def __enter__(self) -> Any:
        super().__enter__()
        return self._indices

    def _misfit(self, msg: Message, what: str, shape: Shape) -> ValueError:
        return ValueError(
            f"site '{msg['name']}': {what} {shape} does not fit plate '{self.name}', "
            f"which has size {self.subsample_size} at dim {self.dim}"
        )

    def _fits(self, shape: Shape) -> bool:
        return len(shape) < -self.dim or shape[self.dim] in (1, self.subsample_size)

    def process_message(self, msg: Message) -> None:
        kind = msg["type"]
        if kind not in ("sample", "param", "plate", "deterministic"):
            return
        msg["cond_indep_stack"].append(
            CondIndepStackFrame(self.name, self.dim, self.subsample_size)
        )
        if kind != "sample":
            return
        fn = msg["fn"]
        shape = msg["kwargs"]["sample_shape"] + fn.batch_shape
        if not self._fits(shape):
            raise self._misfit(msg, "batch shape", shape)
        msg["kwargs"]["sample_shape"] = ()
        msg["fn"] = fn.expand(
            broadcast_shapes((self.subsample_size,) + (1,) * (-1 - self.dim), shape)
        )
        if self.subsample_size not in (self.size, 0):
            weight = self.size / self.subsample_size
            msg["scale"] = weight if msg["scale"] is None else weight * msg["scale"]

    def postprocess_message(self, msg: Message) -> None:
        if msg["type"] == "sample":
            shape = shape_of(msg["value"])
            if msg["is_observed"] and not self._fits(without_last(shape, msg["fn"].event_dim)):
                raise self._misfit(msg, "an observation of shape", shape)
        elif msg["type"] in ("subsample", "param") and msg["kwargs"].get("event_dim") is not None:
            shape, axis = shape_of(msg["value"]), self.dim - msg["kwargs"]["event_dim"]
            if len(shape) < -axis or shape[axis] == 1:
                return
            if shape[axis] != self.size:
                raise ValueError(
                    f"{msg['type']} {msg['name'] or 'data'} of shape {shape} does not fit plate "
                    f"'{self.name}', which has size {self.size} at dim {self.dim}"
                )
            if self.subsample_size < self.size:
                msg["value"] = jnp.take(msg["value"], self._indices, axis, mode="clip")


@contextlib.contextmanager
def plate_stack(prefix: str, sizes: Sequence[int], rightmost_dim: int = -1) -> Iterator[None]:
    """Nested plates over adjacent axes."""
    with contextlib.ExitStack() as plates:
        for place, size in enumerate(reversed(sizes)):
            plates.enter_context(plate(f"{prefix}_{place}", size, dim=rightmost_dim - place))
        yield


_publish(__name__)
