"""Transformations that are made of others."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import ebbtide.numpy as jnp
from ebbtide._core import Array
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.pytree import broadcast_prefix, tree_flatten, tree_leaves, tree_map
from ebbtide.optim._base import (
    GradientTransformation,
    InjectHyperparamsState,
    MaskedState,
    MultiTransformState,
    OptState,
    Params,
    Updates,
    compiled,
    no_steps,
    update_of,
)


class ApplyIfFiniteState(NamedTuple):
    """The inner state, and counts of the updates that were not finite."""

    notfinite_count: Array
    last_finite: Array
    total_notfinite: Array
    inner_state: OptState


class MultiStepsState(NamedTuple):
    """The inner state, and the gradients gathered since its last update."""

    mini_step: Array
    gradient_step: Array
    inner_opt_state: OptState
    acc_grads: Updates
    skip_state: Any = ()


def chain(*transformations: GradientTransformation) -> GradientTransformation:
    """Applies transformations in turn. Its state is the tuple of theirs."""
    for step in transformations:
        if not (hasattr(step, "init") and hasattr(step, "update")):
            raise TypeError(f"chain takes gradient transformations, not {step!r:.80}")

    def update(
        updates: Updates, state: OptState, params: Params, **extras: Any
    ) -> tuple[Updates, OptState]:
        if len(state) != len(transformations):
            raise ValueError(
                f"a chain of {len(transformations)} transformations got {len(state)} states; "
                "pass what its own init or update returned"
            )
        states = []
        for step, step_state in zip(transformations, state):
            updates, step_state = update_of(step)(updates, step_state, params, **extras)
            states.append(step_state)
        return updates, tuple(states)

    return compiled(
        lambda params: tuple(step.init(params) for step in transformations), update, True
    )


def masked(inner: GradientTransformation, mask: Any) -> GradientTransformation:
    """Applies `inner` where `mask` is true: a pytree prefix, or a function that gives one."""

    def chosen(tree: PyTree, like: PyTree) -> PyTree:
        is_function = callable(mask) and all(map(callable, tree_leaves(mask)))
        flags = broadcast_prefix(mask(like) if is_function else mask, like)
        structure = tree_flatten(like)[1]
        parts = structure.flatten_up_to(tree)
        return structure.unflatten([part if flag else None for part, flag in zip(parts, flags)])

    def update(
        updates: Updates, state: MaskedState, params: Params, **extras: Any
    ) -> tuple[Updates, OptState]:
        some_params = None if params is None else chosen(params, updates)
        new, inner_state = update_of(inner)(
            chosen(updates, updates), state.inner_state, some_params, **extras
        )
        merged = tree_map(lambda old, changed: old if changed is None else changed, updates, new)
        return merged, MaskedState(inner_state)

    return compiled(lambda params: MaskedState(inner.init(chosen(params, params))), update, True)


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

    def update(
        updates: Updates, state: Any, params: Params, **extras: Any
    ) -> tuple[Updates, OptState]:
        states = tuple(state.inner_states[name] for name in transforms)
        updates, states = update_of(steps)(updates, states, params, **extras)
        return updates, MultiTransformState(dict(zip(transforms, states)))

    return compiled(
        lambda p: MultiTransformState(dict(zip(transforms, steps.init(p)))), update, True
    )


def _is_hyperparameter(value: Any) -> bool:
    """Whether it is a number, an array or a schedule, and not a flag, a type or a mask."""
    if isinstance(value, bool | type):
        return False
    return isinstance(value, int | float) or hasattr(value, "shape") or callable(value)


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
            if name not in static and _is_hyperparameter(value)
        }
        schedules = {name: value for name, value in free.items() if callable(value)}

        def at_step(count: Array, values: dict[str, Any]) -> tuple[dict[str, Any], Any]:
            values = {**values, **{name: schedule(count) for name, schedule in schedules.items()}}
            values = {name: jnp.asarray(value, float) for name, value in values.items()}
            return values, inner_factory(**{**bound.arguments, **values})

        def init(params: Params) -> OptState:
            values, inner = at_step(no_steps(), free)
            return InjectHyperparamsState(no_steps(), values, inner.init(params))

        def update(
            updates: Updates, state: Any, params: Params, **extras: Any
        ) -> tuple[Updates, OptState]:
            values, inner = at_step(state.count, state.hyperparams)
            updates, inner_state = update_of(inner)(updates, state.inner_state, params, **extras)
            return updates, InjectHyperparamsState(state.count + 1, values, inner_state)

        return compiled(init, update, True)

    return factory


def _choose(condition: Array, tree: PyTree, otherwise: PyTree) -> PyTree:
    return tree_map(functools.partial(jnp.where, condition), tree, otherwise)


def _update_if(
    condition: Array,
    inner: GradientTransformation,
    updates: Updates,
    state: OptState,
    *params: Params,
    **extras: Any,
) -> tuple[Updates, OptState]:
    """Otherwise the updates are zeros, and the state stays."""
    updates, new_state = update_of(inner)(updates, state, *params, **extras)
    zeros = tree_map(jnp.zeros_like, updates)
    return _choose(condition, updates, zeros), _choose(condition, new_state, state)


def apply_if_finite(
    inner: GradientTransformation, max_consecutive_errors: int
) -> GradientTransformation:
    """Skips gradients that hold NaN or infinity, but no more than so many in a row."""

    def init(params: Params) -> OptState:
        return ApplyIfFiniteState(no_steps(), jnp.array(True), no_steps(), inner.init(params))

    def update(
        updates: Updates, state: Any, params: Params, **extras: Any
    ) -> tuple[Updates, OptState]:
        finite = jnp.all(jnp.array([jnp.isfinite(leaf).all() for leaf in tree_leaves(updates)]))
        in_a_row = jnp.where(finite, 0, state.notfinite_count + 1)
        applies = finite | (in_a_row > max_consecutive_errors)
        updates, inner_state = _update_if(
            applies, inner, updates, state.inner_state, params, **extras
        )
        return updates, ApplyIfFiniteState(
            in_a_row, finite, state.total_notfinite + ~finite, inner_state
        )

    return compiled(init, update, True)


class MultiSteps:
    """Gathers the gradients of several steps, and gives their mean or sum to `opt` on the last.

    `every_k_schedule` is how many, or a function of the count of `opt`'s own steps.
    """

    def __init__(
        self, opt: GradientTransformation, every_k_schedule: Any, use_grad_mean: bool = True
    ) -> None:
        def init(params: Params) -> OptState:
            zeros = tree_map(jnp.zeros_like, params)
            return MultiStepsState(no_steps(), no_steps(), opt.init(params), zeros)

        def update(
            updates: Updates, state: Any, params: Params, **extras: Any
        ) -> tuple[Updates, OptState]:
            period = every_k_schedule
            count = state.mini_step + 1
            is_last = count == (period(state.gradient_step) if callable(period) else period)
            gather = lambda old, new: old + ((new - old) / count if use_grad_mean else new)
            gathered = tree_map(gather, state.acc_grads, updates)
            updates, inner = _update_if(
                is_last, opt, gathered, state.inner_opt_state, params, **extras
            )
            kept = _choose(is_last, tree_map(jnp.zeros_like, gathered), gathered)
            count = jnp.where(is_last, 0, count)
            return updates, MultiStepsState(count, state.gradient_step + is_last, inner, kept)

        self.inner_opt, self._whole = opt, compiled(init, update, True)
        self.init, self.update = self._whole

    def has_updated(self, state: MultiStepsState) -> Array:
        return (state.mini_step == 0) & (state.gradient_step > 0)

    def gradient_transformation(self) -> GradientTransformation:
        return self._whole
