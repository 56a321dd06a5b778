"""The steps that optimisers are made of. The arithmetic is that of ebbtide/optim.h."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ebbtide.numpy as jnp
from ebbtide._core import Array
from ebbtide._engine import update_rules as rules
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.pytree import tree_flatten, tree_map
from ebbtide.optim._base import (
    GradientTransformation,
    OptState,
    Params,
    ScalarOrSchedule,
    Schedule,
    Updates,
    compiled,
    identity,
    no_steps,
    stateless,
)
from ebbtide.optim._combining import masked


class TraceState(NamedTuple):
    """The decaying sum of past updates, which is the momentum."""

    trace: PyTree


class ScaleByAdamState(NamedTuple):
    """The count of steps, and the gradients' first and second moments."""

    count: Array  # type: ignore[assignment]
    mu: PyTree
    nu: PyTree


class ScaleByBeliefState(NamedTuple):
    """The count of steps, and the gradients' running mean and spread."""

    count: Array  # type: ignore[assignment]
    mu: PyTree
    nu: PyTree


class ScaleByLionState(NamedTuple):
    """The count of steps, and the gradients' running mean."""

    count: Array  # type: ignore[assignment]
    mu: PyTree


class ScaleByAdaDeltaState(NamedTuple):
    """Running means of the squared gradients and of the squared updates."""

    e_g: PyTree
    e_x: PyTree


class ScaleByRssState(NamedTuple):
    """The sum of the squared gradients so far."""

    sum_of_squares: PyTree


class ScaleByRmsState(NamedTuple):
    """The running mean of the squared gradients."""

    nu: PyTree


class ScaleByScheduleState(NamedTuple):
    """The count of steps."""

    count: Array  # type: ignore[assignment]


def _by_rule(
    rule: str, state_type: Any, first_value: float = 0.0, **settings: Any
) -> GradientTransformation:
    """The state holds a count, if its first field is one, and then the rule's slots.

    The last of those starts at `first_value`, and any other at zero.
    """
    counts = state_type._fields[0] == "count"

    def init(params: Params) -> OptState:
        filled = lambda value: tree_map(lambda x: jnp.full_like(x, value), params)
        starts = [*[0.0] * (rules.SLOTS[rule] - 1), first_value]
        return state_type(*[no_steps()] * counts, *map(filled, starts))

    def update(updates: Updates, state: Sequence[Any], _: Params) -> tuple[Updates, OptState]:
        gradients, tree = tree_flatten(updates, lambda x: x is None)
        slots = [tree.flatten_up_to(slot) for slot in state[counts:]]
        count = state[0] if counts else 0
        for place, gradient in enumerate(gradients):
            if gradient is None:
                continue
            before = [slot[place] for slot in slots]
            if before[0] is None:
                raise ValueError("a gradient is given where the optimiser's init was given None")
            gradients[place], after = rules.direction(rule, count, gradient, before, **settings)
            for slot, value in zip(slots, after):
                slot[place] = value
        counted = [count + 1] if counts else []
        return tree.unflatten(gradients), state_type(*counted, *map(tree.unflatten, slots))

    return compiled(init, update)


def trace(decay: Any, nesterov: bool = False) -> GradientTransformation:
    """Momentum: a sum of past updates, each weighted by `decay` for every step since."""
    return _by_rule("momentum", TraceState, b1=decay, nesterov=nesterov)


def scale_by_adam(
    b1: Any = 0.9, b2: Any = 0.999, eps: Any = 1e-8, eps_root: Any = 0.0, *, nesterov: bool = False
) -> GradientTransformation:
    """Gives the updates' running mean over their running magnitude, as Adam does."""
    settings = {"b1": b1, "b2": b2, "eps": eps, "eps_root": eps_root, "nesterov": nesterov}
    return _by_rule("adam", ScaleByAdamState, **settings)


def scale_by_belief(
    b1: Any = 0.9,
    b2: Any = 0.999,
    eps: Any = 1e-16,
    eps_root: Any = 1e-16,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """Gives the updates' running mean over their running spread, as AdaBelief does."""
    settings = {"b1": b1, "b2": b2, "eps": eps, "eps_root": eps_root, "nesterov": nesterov}
    return _by_rule("adabelief", ScaleByBeliefState, **settings)


def scale_by_adamax(b1: Any = 0.9, b2: Any = 0.999, eps: Any = 1e-8) -> GradientTransformation:
    """Gives the updates' running mean over their running maximum, as Adamax does."""
    return _by_rule("adamax", ScaleByAdamState, b1=b1, b2=b2, eps=0.0, eps_root=eps)


def scale_by_radam(
    b1: Any = 0.9, b2: Any = 0.999, eps: Any = 1e-8, eps_root: Any = 0.0, *, nesterov: bool = False
) -> GradientTransformation:
    """As `scale_by_adam`, with RAdam's correction for the first steps."""
    settings = {"b1": b1, "b2": b2, "eps": eps, "eps_root": eps_root, "nesterov": nesterov}
    return _by_rule("radam", ScaleByAdamState, **settings)


def scale_by_yogi(
    b1: Any = 0.9,
    b2: Any = 0.999,
    eps: Any = 1e-3,
    eps_root: Any = 0.0,
    initial_accumulator_value: float = 1e-6,
) -> GradientTransformation:
    """As `scale_by_adam`, with Yogi's additive update of the second moment."""
    settings = {"b1": b1, "b2": b2, "eps": eps, "eps_root": eps_root}
    return _by_rule("yogi", ScaleByAdamState, initial_accumulator_value, **settings)


def scale_by_lion(b1: Any = 0.9, b2: Any = 0.99) -> GradientTransformation:
    """Gives the sign of a blend of the update and its running mean, as Lion does."""
    return _by_rule("lion", ScaleByLionState, b1=b1, b2=b2)


def scale_by_adadelta(rho: Any = 0.9, eps: Any = 1e-6) -> GradientTransformation:
    """Scales the updates by the ratio of two running magnitudes, as Adadelta does."""
    return _by_rule("adadelta", ScaleByAdaDeltaState, b2=rho, eps=0.0, eps_root=eps)


def scale_by_rss(initial_accumulator_value: float = 0.1, eps: Any = 1e-7) -> GradientTransformation:
    """Divides the updates by the root of the sum of their squares so far."""
    return _by_rule("adagrad", ScaleByRssState, initial_accumulator_value, eps=0.0, eps_root=eps)


def scale_by_rms(
    decay: Any = 0.9, eps: Any = 1e-8, initial_scale: float = 0.0, eps_in_sqrt: bool = True
) -> GradientTransformation:
    """Divides the updates by their running root mean square."""
    inside, outside = (eps, 0.0) if eps_in_sqrt else (0.0, eps)
    return _by_rule(
        "rmsprop", ScaleByRmsState, initial_scale, b2=decay, eps=outside, eps_root=inside
    )


def scaled(updates: Updates, factor: Any) -> Updates:
    return tree_map(lambda x: jnp.asarray(jnp.multiply(x, factor), jnp.result_type(x)), updates)


def scale(step_size: Any) -> GradientTransformation:
    """Multiplies the updates by a number."""
    return stateless(lambda updates, _: scaled(updates, step_size))


def scale_by_schedule(step_size_fn: Schedule) -> GradientTransformation:
    """Scales by `step_size_fn(count)`, where the count of earlier steps is a traced integer."""

    def update(updates: Updates, state: Any, _: Params) -> tuple[Updates, OptState]:
        return scaled(updates, step_size_fn(state.count)), ScaleByScheduleState(state.count + 1)

    return compiled(lambda _: ScaleByScheduleState(no_steps()), update)


def scale_by_learning_rate(
    learning_rate: ScalarOrSchedule = None, *, flip_sign: bool = True
) -> GradientTransformation:
    """Multiplies the updates by minus a learning rate, which may be a schedule."""
    if learning_rate is None:
        return identity()
    sign = -1 if flip_sign else 1
    if callable(learning_rate):
        return scale_by_schedule(lambda count: sign * learning_rate(count))
    return scale(sign * learning_rate)


def add_decayed_weights(weight_decay: Any = 0.0, mask: Any = None) -> GradientTransformation:
    """Adds the parameters, times `weight_decay`, to the updates. It may be a schedule."""

    def decayed(updates: Updates, params: Params, rate: Any = weight_decay) -> Updates:
        if params is None:
            raise ValueError("weight decay needs the parameters: call update(grads, state, params)")
        return tree_map(
            lambda update, param: None if update is None else update + rate * param,
            updates,
            params,
            is_leaf=lambda x: x is None,
        )

    def update(updates: Updates, state: Any, params: Params) -> tuple[Updates, OptState]:
        rate = weight_decay(state.count)
        return decayed(updates, params, rate), ScaleByScheduleState(state.count + 1)

    if callable(weight_decay):
        step = compiled(lambda _: ScaleByScheduleState(no_steps()), update)
    else:
        step = stateless(decayed)
    return step if mask is None else masked(step, mask)


def _clipping(
    how: Callable[[Any, list[Any]], Sequence[Array]], limit: Any
) -> GradientTransformation:
    def clipped(updates: Updates, _: Params) -> Updates:
        leaves, tree = tree_flatten(updates)
        return tree.unflatten(how(limit, leaves))

    return stateless(clipped)


def clip(max_delta: Any) -> GradientTransformation:
    """Holds each element between -max_delta and max_delta."""
    return _clipping(rules.clip_by_value, max_delta)


def clip_by_global_norm(max_norm: Any) -> GradientTransformation:
    """Scales all leaves together to a norm of at most `max_norm`."""
    return _clipping(rules.clip_by_global_norm, max_norm)


def zero_nans() -> GradientTransformation:
    """Puts 0 in place of each NaN in the updates."""
    return stateless(lambda updates, _: tree_map(lambda x: jnp.where(x != x, 0, x), updates))
