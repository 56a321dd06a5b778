"""Asking for gradients, and keeping those of parameters."""

from typing import Any

import ebbtide.numpy as jnp
from ebbtide._engine.config import debug_nans
from ebbtide._tensors import gradients
from ebbtide._tensors.calls import apply
from ebbtide._tensors.deferred import Node, Slot, values_of
from ebbtide._tensors.modes import checks_gradients, set_grad_enabled
from ebbtide._tensors.tensor import Tensor, as_tensor

MOST_PUT_OFF = 32


def _accumulate(slot: Any, term: Node) -> None:
    found = Tensor._of(term)
    if slot.gradient is None:
        slot.gradient = found
        return
    with set_grad_enabled(True):
        total = apply(jnp.add, slot.gradient, found)
    if total.requires_grad:
        slot.gradient = total
    else:
        slot.gradient._store(total._node)


def _found(order: list[Node], targets: list[Node], weights: Any, recorded: bool) -> list[Node]:
    find = gradients.recorded_gradients if recorded else gradients.computed_gradients
    terms = find(order, targets, weights) if targets else []
    for term in map(Tensor._of, terms if checks_gradients() else ()):
        if term.isnan().any():
            fault = f"the gradient in a tensor of shape {tuple(term.shape)} has nan values"
            try:  # Only now, as this would also stop at a NaN that is discarded.
                with debug_nans():
                    gradients.computed_gradients(order, targets, weights)
            except FloatingPointError as origin:
                fault += f": {origin}"
            raise RuntimeError(fault)
    return terms


def _put_off(order: list[Node], leaves: list[Any], weights: Node | None) -> None:
    for leaf in leaves:
        if len(leaf.slot.put_off or ()) == MOST_PUT_OFF:
            leaf.slot.put_off = None
    if waiting := [leaf for leaf in leaves if leaf.slot.put_off is not None]:
        for leaf, term in zip(waiting, gradients.put_off_gradients(order, waiting, weights)):
            leaf.slot.put_off.append(term)


def _read_gradient(self: Tensor) -> Any:
    slot = self._node.slot or self._node.retained
    if slot is None:
        return None
    if slot.put_off is None:
        raise RuntimeError(
            f"over {MOST_PUT_OFF} backward passes through a fitted model have added to this "
            "gradient; call zero_grad(), or read it more often"
        )
    if slot.put_off:  # Each term is part of one pass's gradients, which are found together.
        values_of([whole for term in slot.put_off for whole in term.operands])
    while slot.put_off:
        _accumulate(slot, slot.put_off.pop(0))
    return slot.gradient


def _set_gradient(self: Tensor, gradient: Any) -> None:
    if (slot := self._node.slot) is not None:
        slot.clear()
        slot.gradient = None if gradient is None else as_tensor(gradient)
    elif gradient is not None:
        raise RuntimeError("only a tensor that requires a gradient can be given one")


def _weights(self: Tensor, given: Any) -> Node | None:
    if given is None and self.numel() != 1:
        raise RuntimeError(f"a gradient needs a scalar, not shape {tuple(self.shape)}")
    return None if given is None else as_tensor(given, self.dtype)._node


def _drop_record(self: Tensor) -> None:
    if (node := self._node).slot is None and node.value is not None:
        node.settle(node.value)
        self._own, self._cell = node, None


def backward(
    self: Tensor,
    gradient: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    """Computes this value and adds its gradient to each parameter's; then drops the graph."""
    weights, order = _weights(self, gradient), gradients.history(self._node)
    leaves = [node for node in order if node.slot or node.retained]
    if inputs is not None:
        slots = {x._node.slot for x in ([inputs] if isinstance(inputs, Tensor) else inputs)}
        leaves = [node for node in leaves if node.slot in slots or node.retained]
    # An acquisition's gradient is wanted in its points, and seldom in the hyperparameters.
    dear = set() if create_graph or checks_gradients() else gradients.behind_kept_values(order)
    if dear and (cheap := [node for node in leaves if node.slot not in dear]):
        _put_off(order, [node for node in leaves if node.slot in dear], weights)
        leaves = cheap
    for leaf, term in zip(leaves, _found(order, leaves, weights, create_graph)):
        _accumulate(leaf.slot or leaf.retained, term)
    if not (retain_graph or create_graph):
        _drop_record(self)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
    *,
    only_inputs: bool = True,
) -> tuple[Tensor | None, ...]:
    """The gradients in tensors that require them, leaving every `.grad` as it is."""
    if not only_inputs:
        raise NotImplementedError("to add to other tensors' gradients, call backward()")
    inputs = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    if not all(x.requires_grad for x in inputs):
        raise RuntimeError("each input must be a parameter, or have had requires_grad_() called")
    if isinstance(outputs, Tensor) and isinstance(grad_outputs, (tuple, list)):
        outputs = [outputs]
    if not isinstance(outputs, Tensor):
        weights = [grad_outputs] if isinstance(grad_outputs, Tensor) else grad_outputs
        pairs = zip(outputs, [None] * len(outputs) if weights is None else weights, strict=True)
        with set_grad_enabled(True):
            outputs, grad_outputs = sum((y if w is None else y * w).sum() for y, w in pairs), None
    order = gradients.history(outputs._node)
    keys = [x._node.slot or x._node for x in inputs]  # A parameter may have had several values.
    targets = [node for node in order if (node.slot or node) in keys]
    terms = _found(order, targets, _weights(outputs, grad_outputs), create_graph)
    sums = {node.slot or node: Slot() for node in targets}
    for node, term in zip(targets, terms):
        _accumulate(sums[node.slot or node], term)
    if sums.keys() != set(keys) and not allow_unused:
        raise RuntimeError("an input was not used; pass allow_unused=True to get None for it")
    if not (retain_graph or create_graph):
        _drop_record(outputs)
    return tuple(sums[key].gradient if key in sums else None for key in keys)


def retain_grad(self: Tensor) -> None:
    """Gives a computed tensor a `.grad` of its own."""
    if not self.requires_grad:
        raise RuntimeError("only a tensor that requires a gradient can retain one")
    if not self.is_leaf:
        self._node.retained = self._node.retained or Slot()


MEMBERS = {
    "backward": backward,
    "retain_grad": retain_grad,
    "grad": property(_read_gradient, _set_gradient),
}
