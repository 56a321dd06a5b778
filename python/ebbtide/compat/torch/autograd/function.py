"""Operations whose derivative the user writes."""

from typing import Any

import ebbtide
import ebbtide.numpy as jnp
from ebbtide._core import Array, is_tracing
from ebbtide._tensors.calls import defer
from ebbtide._tensors.deferred import type_of
from ebbtide._tensors.modes import is_grad_enabled, no_grad, wide_types
from ebbtide._tensors.tensor import Tensor, as_tensor
from ebbtide.errors import ConcretizationTypeError

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class FunctionCtx:
    """What `forward` leaves for `backward`."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Tensor | None, ...] = ()
        self._constant: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tuple(x if x is None else as_tensor(x.array) for x in tensors)

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self._constant = outputs


def _fitted(gradient: Tensor | None, like: Any) -> Array:
    """It is summed over the axes along which its input was broadcast."""
    if gradient is None:
        return jnp.zeros(like.shape, like.dtype)
    added = gradient.ndim - len(like.shape)
    if added < 0 or any(a not in (1, b) for a, b in zip(like.shape, gradient.shape[added:])):
        raise RuntimeError(
            f"backward() gave a gradient of shape {tuple(gradient.shape)} for an input of shape "
            f"{like.shape}"
        )
    axes = (*range(added), *(added + i for i, size in enumerate(like.shape) if size == 1))
    return gradient.array.sum(axes).reshape(like.shape).astype(like.dtype)


def _with_backward(
    kind: Any, ctx: FunctionCtx, inputs: list[Tensor], outputs: list[Any], varying: list[int]
) -> Any:
    """The `varying` outputs, as functions of the inputs."""
    types, values = type_of([x.array for x in inputs]), [outputs[i].array for i in varying]
    blanks = outputs.copy()

    def on_values(_: Any, weights: list[Array]) -> list[Array]:
        given = [y.new_zeros(y.shape) if isinstance(y, Tensor) else None for y in blanks]
        for place, weight in zip(varying, weights):
            given[place] = as_tensor(weight)
        with no_grad():
            found = kind.backward(ctx, *given)
        found, count = found if isinstance(found, tuple) else (found,), len(ctx.needs_input_grad)
        if len(found) < count or any(x is not None for x in found[count:]):
            raise RuntimeError(f"backward() gave {len(found)} gradients for {count} arguments")
        wanted = [x for x, needed in zip(found, ctx.needs_input_grad) if needed]
        with wide_types():
            return list(map(_fitted, wanted, types))

    def refuse(*_: Any) -> Any:
        raise NotImplementedError(
            f"{kind.__name__}, an autograd.Function, has no second derivative"
        )

    forward = ebbtide.custom_jvp(lambda *arrays: (values, arrays))
    backward = ebbtide.custom_jvp(
        lambda *args: tuple(ebbtide.pure_callback(on_values, types, *args))
    )
    forward.defjvp(refuse)
    backward.defjvp(refuse)
    known = ebbtide.custom_vjp(lambda *arrays: values)
    known.defvjp(forward, backward)
    return defer(known, *inputs)


class Function:
    """`forward` and `backward` are given values, so they may branch on them, or call NumPy."""

    @classmethod
    def apply(cls: Any, *args: Any) -> Any:
        """Runs `forward` now, and `backward` in each backward pass."""
        if is_tracing():
            raise ConcretizationTypeError(
                f"{cls.__name__}, an autograd.Function, needs values, so it cannot be traced"
            )
        ctx = FunctionCtx(tuple(isinstance(x, Tensor) and x.requires_grad for x in args))
        with no_grad():
            if hasattr(cls, "setup_context"):
                result = cls.forward(*args)
                cls.setup_context(ctx, args, result)
            else:
                result = cls.forward(ctx, *args)
        outputs = list(result) if isinstance(result, tuple) else [result]
        varying = [
            i
            for i, y in enumerate(outputs)
            if isinstance(y, Tensor) and y.is_floating_point()
            if not any(y is constant for constant in ctx._constant)
        ]
        outputs = [as_tensor(y.array) if isinstance(y, Tensor) else y for y in outputs]
        inputs = [x for x, needed in zip(args, ctx.needs_input_grad) if needed]
        if inputs and varying and is_grad_enabled():
            for i, y in zip(varying, _with_backward(cls, ctx, inputs, outputs, varying)):
                outputs[i] = y
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def once_differentiable(backward: Any) -> Any:
    """Every `backward` here is."""
    return backward
