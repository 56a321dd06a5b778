"""Gradient transformations, and ways to combine them."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import ebbtide.numpy as jnp
from ebbtide import _update_rules as rules
from ebbtide._core import Array
from ebbtide._pytree import broadcast_prefix, tree_flatten, tree_leaves, tree_map
from ebbtide._tracing import staged
from ebbtide._types import PyTree

Params = PyTree
Updates = PyTree
OptState = PyTree
Schedule = Callable[[Any], Any]
ScalarOrSchedule = Any


class GradientTransformation(NamedTuple):
    """`init(params)` gives a state; `update(gradients, state, params)` gives (updates, state)."""

    init: Callable[[Params], OptState]
    update: Callable[..., tuple[Updates, OptState]]


class EmptyState(NamedTuple):
    """The state of a transformation that needs none."""


class MaskedState(NamedTuple):
    inner_state: OptState


class MultiTransformState(NamedTuple):
    inner_states: Mapping[Any, OptState]


class InjectHyperparamsState(NamedTuple):
    count: Array  # type: ignore[assignment]
    hyperparams: dict[str, Any]
    inner_state: OptState


def no_steps() -> Array:
    return jnp.zeros((), "int32")


def is_none(x: Any) -> bool:
    return x is None


def compiled(
    init: Callable[[Params], OptState],
    update: Callable[[Updates, OptState, Params], tuple[Updates, OptState]],
) -> GradientTransformation:
    """A transformation whose update is one program even where nothing is jitted."""

    def run(updates: Updates, state: OptState, params: Params = None, **_: Any) -> Any:
        return staged(update, lambda: update(updates, state, params))

    return GradientTransformation(init, run)


def stateless(f: Callable[[Updates, Params], Updates]) -> GradientTransformation:
    """A transformation from `f(updates, params)`."""
    return compiled(
        lambda _: EmptyState(), lambda updates, state, params: (f(updates, params), state)
    )


def identity() -> GradientTransformation:
    return stateless(lambda updates, _: updates)


def set_to_zero() -> GradientTransformation:
    """Freezes the parameters."""
    return stateless(lambda updates, _: tree_map(jnp.zeros_like, updates))


def chain(*transformations: GradientTransformation) -> GradientTransformation:
    """Applies transformations in turn. Its state is the tuple of theirs."""
    for step in transformations:
        if not (hasattr(step, "init") and hasattr(step, "update")):
            raise TypeError(f"chain takes gradient transformations, not {step!r:.80}")

    def update(updates: Updates, state: OptState, params: Params) -> tuple[Updates, OptState]:
        if len(state) != len(transformations):
            raise ValueError(
                f"a chain of {len(transformations)} transformations got {len(state)} states; "
                "pass what its own init or update returned"
            )
        states = []
        for step, step_state in zip(transformations, state):
            updates, step_state = step.update(updates, step_state, params)
            states.append(step_state)
        return updates, tuple(states)

    return compiled(lambda params: tuple(step.init(params) for step in transformations), update)


def masked(inner: GradientTransformation, mask: Any) -> GradientTransformation:
    """Applies `inner` where `mask` is true: a pytree prefix, or a function that gives one."""

    def chosen(tree: PyTree, like: PyTree) -> PyTree:
        is_function = callable(mask) and all(map(callable, tree_leaves(mask)))
        flags = broadcast_prefix(mask(like) if is_function else mask, like)
        structure = tree_flatten(like)[1]
        parts = structure.flatten_up_to(tree)
        return structure.unflatten([part if flag else None for part, flag in zip(parts, flags)])

    def update(updates: Updates, state: MaskedState, params: Params) -> tuple[Updates, OptState]:
        some_params = None if params is None else chosen(params, updates)
        new, inner_state = inner.update(chosen(updates, updates), state.inner_state, some_params)
        merged = tree_map(lambda old, changed: old if changed is None else changed, updates, new)
        return merged, MaskedState(inner_state)

    return compiled(lambda params: MaskedState(inner.init(chosen(params, params))), update)


def multi_transform(
    transforms: Mapping[Any, GradientTransformation], param_labels: Any
) -> GradientTransformation:
    """Gives each parameter the transformation that its label names."""

    def mask_for(name: Any, tree: PyTree) -> PyTree:
        is_function = callable(param_labels) and all(map(callable, tree_leaves(param_labels)))
        labels = param_labels(tree) if is_function else param_labels
        if unknown := set(tree_leaves(labels)) - set(transforms):
            raise ValueError(f"there is no transformation for the labels {sorted(unknown)}")
        return tree_map(lambda label: label == name, labels)

    steps = chain(*(masked(t, functools.partial(mask_for, name)) for name, t in transforms.items()))

    def update(updates: Updates, state: Any, params: Params) -> tuple[Updates, OptState]:
        states = tuple(state.inner_states[name] for name in transforms)
        updates, states = steps.update(updates, states, params)
        return updates, MultiTransformState(dict(zip(transforms, states)))

    return compiled(lambda p: MultiTransformState(dict(zip(transforms, steps.init(p)))), update)


def inject_hyperparams(
    inner_factory: Callable[..., GradientTransformation], static_args: str | Iterable[str] = ()
) -> Callable[..., GradientTransformation]:
    """Keeps an optimiser's numeric arguments in `state.hyperparams`, where they may be changed."""
    static = {static_args} if isinstance(static_args, str) else set(static_args)

    @functools.wraps(inner_factory)
    def factory(*args: Any, **kwargs: Any) -> GradientTransformation:
        bound = inspect.signature(inner_factory).bind(*args, **kwargs)
        bound.apply_defaults()
        free = {
            name: value
            for name, value in bound.arguments.items()
            if name not in static and value is not None and not isinstance(value, bool | str | type)
        }
        schedules = {name: value for name, value in free.items() if callable(value)}

        def at_step(count: Array, values: dict[str, Any]) -> tuple[dict[str, Any], Any]:
            values = {**values, **{name: schedule(count) for name, schedule in schedules.items()}}
            values = {name: jnp.asarray(value, float) for name, value in values.items()}
            return values, inner_factory(**{**bound.arguments, **values})

        def init(params: Params) -> OptState:
            values, inner = at_step(no_steps(), free)
            return InjectHyperparamsState(no_steps(), values, inner.init(params))

        def update(updates: Updates, state: Any, params: Params) -> tuple[Updates, OptState]:
            values, inner = at_step(state.count, state.hyperparams)
            updates, inner_state = inner.update(updates, state.inner_state, params)
            return updates, InjectHyperparamsState(state.count + 1, values, inner_state)

        return compiled(init, update)

    return factory


def apply_updates(params: Params, updates: Updates) -> Params:
    """Adds the updates, keeping each parameter's element type. None on either side adds nothing."""

    def add(param: Any, update: Any) -> Any:
        if param is None or update is None:
            return param
        return jnp.asarray(jnp.add(param, update), jnp.result_type(param))

    return tree_map(add, params, updates, is_leaf=is_none)


def global_norm(updates: Updates) -> Array:
    """The Euclidean norm of all leaves together."""
    return rules.global_norm(tree_leaves(updates))
