"""Indexing in which array indices broadcast against the batch axes of the array."""

from typing import Any

from ebbtide import numpy as jnp
from ebbtide.ppl._arrays import add_last_axes

__all__ = ["Vindex", "vindex"]


def vindex(tensor: Any, args: Any) -> Any:
    """`tensor[args]`, where a leading `...` stands for batch axes, and full slices come last."""
    tensor = jnp.asarray(tensor)
    if not isinstance(args, tuple) or not args:
        return tensor[args]
    if any(arg is Ellipsis for arg in args[1:]):
        raise NotImplementedError("`...` can only be the first index")
    has_batch = args[0] is Ellipsis
    events = args[1:] if has_batch else args + (slice(None),) * (tensor.ndim - len(args))
    if any(isinstance(arg, slice) and arg != slice(None) for arg in events):
        raise NotImplementedError("only full slices can be used")
    batch = tensor.shape[: tensor.ndim - len(events)]
    kept = left = sum(isinstance(arg, slice) for arg in events)
    indices = [add_last_axes(jnp.arange(n), len(batch) - 1 - i + kept) for i, n in enumerate(batch)]
    for size, arg in zip(tensor.shape[len(batch) :], events):
        left -= isinstance(arg, slice)
        is_kept = isinstance(arg, slice)
        indices.append(
            add_last_axes(jnp.arange(size), left) if is_kept else add_last_axes(arg, kept)
        )
    return tensor[tuple(indices)]


class Vindex:
    """`Vindex(x)[..., i, :]` is `vindex(x, (..., i, slice(None)))`."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __getitem__(self, args: Any) -> Any:
        return vindex(self._tensor, args)
