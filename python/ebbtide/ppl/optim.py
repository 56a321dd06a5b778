"""Optimisers for SVI. A step size is a number, or a function of the step."""

import inspect
from collections.abc import Callable
from typing import Any

import ebbtide
from ebbtide import numpy as jnp
from ebbtide._engine import update_rules as _update_rules
from ebbtide._engine.array_types import PyTree
from ebbtide.flatten_util import ravel_pytree
from ebbtide.tree_util import tree_flatten, tree_leaves, tree_map

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "ClippedAdam",
    "Minimize",
    "Momentum",
    "RMSProp",
    "RMSPropMomentum",
    "optax_to_numpyro",
]

State = tuple[Any, tuple[PyTree, PyTree]]  # (steps taken, (parameters, what the rule keeps))
Objective = Callable[[PyTree], tuple[Any, Any]]


def _value_and_gradient(fn: Objective, params: PyTree, forward: bool) -> tuple[Any, PyTree]:
    if not forward:
        return ebbtide.value_and_grad(fn, has_aux=True)(params)

    def twice(p: PyTree) -> tuple[Any, Any]:
        loss, extra = fn(p)
        return loss, (loss, extra)

    gradient, results = ebbtide.jacfwd(twice, has_aux=True)(params)
    return results, gradient


class _NumPyroOptim:
    """`optim_fn` gives three functions, as those of `example_libraries.optimizers` do."""

    update_with_value = False  # Whether `update` needs the loss.

    def __init__(self, optim_fn: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self.init_fn, self.update_fn, self.get_params_fn = optim_fn(*args, **kwargs)

    def init(self, params: PyTree) -> State:
        return jnp.asarray(0, int), self.init_fn(tree_map(jnp.asarray, params))

    def update(self, g: PyTree, state: State, value: Any = None) -> State:
        loss = {"value": value} if self.update_with_value else {}
        return state[0] + 1, self.update_fn(state[0], g, state[1], **loss)

    def get_params(self, state: State) -> PyTree:
        return self.get_params_fn(state[1])

    def eval_and_update(
        self, fn: Objective, state: State, forward_mode_differentiation: bool = False
    ) -> tuple[Any, State]:
        """One step on `fn`, which returns (loss, anything). Gives that pair and the next state."""
        results, gradient = _value_and_gradient(
            fn, self.get_params(state), forward_mode_differentiation
        )
        return results, self.update(gradient, state, results[0])

    def eval_and_stable_update(
        self, fn: Objective, state: State, forward_mode_differentiation: bool = False
    ) -> tuple[Any, State]:
        """As `eval_and_update`, but a loss or gradient that is not finite changes nothing."""
        (loss, extra), gradient = _value_and_gradient(
            fn, self.get_params(state), forward_mode_differentiation
        )
        sound = jnp.isfinite(loss)
        for leaf in tree_leaves(gradient):
            sound &= jnp.isfinite(leaf).all()
        moved = self.update(gradient, state, loss)
        state = tree_map(lambda new, old: jnp.where(sound, new, old), moved, state)
        return (jnp.where(sound, loss, jnp.nan), extra), state


class _BuiltIn(_NumPyroOptim):
    """Its three functions are methods, so that it can be pickled."""

    def _start(self, params: PyTree) -> PyTree:
        return ()

    def _step(self, count: Any, params: PyTree, gradient: PyTree, kept: PyTree, value: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} takes no step from a gradient alone")

    def init_fn(self, params: PyTree) -> Any:
        return params, self._start(params)

    def update_fn(self, count: Any, gradient: PyTree, own: Any, value: Any = None) -> Any:
        return self._step(count, own[0], gradient, own[1], value)

    def get_params_fn(self, own: Any) -> PyTree:
        return own[0]


class _Chain(_BuiltIn):
    """Update rules, each with its settings, that pass a direction from one to the next."""

    def __init__(self, step_size: Any, *rules: tuple[str, dict[str, Any]]) -> None:
        self._step_size, self._rules = step_size, rules

    def _start(self, params: PyTree) -> PyTree:
        counts = [_update_rules.SLOTS[name] for name, _ in self._rules]
        return [[(jnp.zeros_like(x),) * count for count in counts] for x in tree_leaves(params)]

    def _step(self, count: Any, params: PyTree, gradient: PyTree, kept: PyTree, value: Any) -> Any:
        rate = self._step_size(count) if callable(self._step_size) else self._step_size
        leaves, tree = tree_flatten(params)
        moved, all_slots = [], []
        for x, direction, slots in zip(leaves, tree_leaves(gradient), kept, strict=True):
            next_slots = []
            for (name, settings), own in zip(self._rules, slots):
                direction, own = _update_rules.direction(name, count, direction, own, **settings)
                next_slots.append(own)
            moved.append(_update_rules.step("sgd", count, x, direction, (), learning_rate=rate)[0])
            all_slots.append(next_slots)
        return tree.unflatten(moved), all_slots


class SGD(_Chain):
    """Plain gradient descent."""

    def __init__(self, step_size: Any) -> None:
        super().__init__(step_size)


class Momentum(_Chain):
    """Gradient descent with momentum."""

    def __init__(self, step_size: Any, mass: float) -> None:
        super().__init__(step_size, ("momentum", {"b1": mass}))


class Adam(_Chain):
    """Steps along the gradient's running mean, scaled by its running magnitude."""

    def __init__(
        self, step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8
    ) -> None:
        super().__init__(step_size, ("adam", {"b1": b1, "b2": b2, "eps": eps}))


class ClippedAdam(Adam):
    """Adam, with each element of the gradient held within `clip_norm` of zero."""

    def __init__(self, *args: Any, clip_norm: float = 10.0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.clip_norm = clip_norm

    def update(self, g: PyTree, state: State, value: Any = None) -> State:
        return super().update(
            tree_map(lambda x: jnp.clip(x, -self.clip_norm, self.clip_norm), g), state, value
        )


class Adagrad(_Chain):
    """Scales each step by the root of the sum of squared gradients so far."""

    def __init__(self, step_size: Any, momentum: float = 0.9) -> None:
        # The momentum rule sums where Adagrad's averages.
        rate = lambda count: (
            (step_size(count) if callable(step_size) else step_size) * (1 - momentum)
        )
        super().__init__(rate, ("adagrad", {"eps": 0.0}), ("momentum", {"b1": momentum}))


class RMSProp(_Chain):
    """Scales each step by the gradient's running root mean square."""

    def __init__(self, step_size: Any, gamma: float = 0.9, eps: float = 1e-8) -> None:
        super().__init__(step_size, ("rmsprop", {"b2": gamma, "eps": 0.0, "eps_root": eps}))


class RMSPropMomentum(_Chain):
    """`RMSProp`, with momentum."""

    def __init__(
        self, step_size: Any, gamma: float = 0.9, eps: float = 1e-8, momentum: float = 0.9
    ) -> None:
        scaling = ("rmsprop", {"b2": gamma, "eps": 0.0, "eps_root": eps})
        super().__init__(step_size, scaling, ("momentum", {"b1": momentum}))


class Minimize(_BuiltIn):
    """One step is a whole run of `scipy.optimize.minimize`. It suits losses that draw nothing, as
    with `AutoDelta` and `AutoLaplaceApproximation`."""

    def __init__(self, method: str = "BFGS", **kwargs: Any) -> None:
        self._options = {"method": method, **kwargs}

    def eval_and_update(
        self, fn: Objective, state: State, forward_mode_differentiation: bool = False
    ) -> tuple[Any, State]:
        from ebbtide.scipy.optimize import minimize

        start, unravel = ravel_pytree(self.get_params(state))
        found = minimize(lambda x: fn(unravel(x))[0], start, **self._options)
        return (found.fun, None), (state[0] + 1, (unravel(found.x), ()))

    eval_and_stable_update = eval_and_update  # Its line search takes no step that is not finite.


class _FromOptax(_BuiltIn):
    update_with_value = True

    def __init__(self, transformation: Any) -> None:
        self._transformation = transformation

    def _start(self, params: PyTree) -> PyTree:
        return self._transformation.init(params)

    def _step(self, count: Any, params: PyTree, gradient: PyTree, kept: PyTree, value: Any) -> Any:
        update = self._transformation.update
        keywords = inspect.signature(update).parameters.values()
        takes_loss = any(p.name == "value" or p.kind is p.VAR_KEYWORD for p in keywords)
        updates, kept = update(gradient, kept, params, **({"value": value} if takes_loss else {}))
        return tree_map(lambda x, change: (x + change).astype(x.dtype), params, updates), kept


def _for_svi(optimiser: Any) -> _NumPyroOptim:
    if isinstance(optimiser, _NumPyroOptim):
        return optimiser
    if hasattr(optimiser, "params_fn"):  # From `example_libraries.optimizers`.
        return _NumPyroOptim(lambda: optimiser)
    return optax_to_numpyro(optimiser)


def optax_to_numpyro(transformation: Any) -> _NumPyroOptim:
    """Wraps an optimiser that has Optax's `init` and `update`."""
    if not (hasattr(transformation, "init") and hasattr(transformation, "update")):
        raise TypeError(f"expected an optimiser, not {transformation!r}")
    return _FromOptax(transformation)
