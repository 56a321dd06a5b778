"""Gradients of deferred values: their record is replayed under the engine's reverse mode."""

from collections.abc import Callable, Sequence
from typing import Any

import ebbtide.numpy as jnp
from ebbtide._core import Array, is_tracing
from ebbtide._engine.tracing import trace_flat
from ebbtide._ext import records, transform
from ebbtide._tensors.deferred import Node, Slot, computed, deferred, part_of, record, replay
from ebbtide._tensors.modes import set_grad_enabled


def history(root: Node) -> list[Node]:
    """The nodes that a gradient of `root` can reach, operands first."""
    if is_tracing():
        raise RuntimeError("backward() cannot run inside a trace; use ebbtide.grad there")
    if not root.tracked:
        raise RuntimeError("this value depends on no parameter that requires a gradient")
    order = records.in_order([root], True)
    if any(node.slot is None and node.function is None for node in order):
        raise RuntimeError(
            "an earlier backward() dropped this value's graph; give it retain_graph=True"
        )
    return order


def _pullback(
    order: list[Node], targets: Sequence[Node], weights: Node | None
) -> tuple[Callable[..., Any], list[Node]]:
    """A function that gives the last node's value and then its gradients, and its operands.

    The function holds no node, so it outlives what a backward pass drops.
    """
    varying = dict.fromkeys(targets)
    steps = []
    for node in order:
        if node.function and (node in varying or not varying.keys().isdisjoint(node.operands)):
            varying[node] = None
            steps.append(node)
    computed = set(steps)
    needed = (*targets, *(x for node in steps for x in node.operands))
    operands = list(dict.fromkeys(x for x in needed if x not in computed))
    place = {node: i for i, node in enumerate((*operands, *steps))}
    program = [(node.function, [place[x] for x in node.operands]) for node in steps]
    wanted, given, last = [place[x] for x in targets], len(operands), place[order[-1]]
    types = [(x.type.shape, x.type.dtype) for x in targets]

    def pullback(*arguments: Any) -> list[Array]:
        def objective(*variables: Array) -> tuple[Array, Array]:
            """A target that is computed is varied by adding to it."""
            varied = dict(zip(wanted, variables))
            values = [varied.get(i, x) for i, x in enumerate(arguments[:given])]
            with replay:
                for i, (function, sources) in enumerate(program, given):
                    value = function(*[values[k] for k in sources])  # type: ignore[misc]
                    values.append(value + varied[i] if i in varied else value)
            weighted = values[last] if len(arguments) == given else values[last] * arguments[-1]
            return weighted.sum(), values[last]

        at = [arguments[i] if i < given else jnp.zeros(*t) for i, t in zip(wanted, types)]
        closure, _ = trace_flat(objective, None, at, named="backward")
        return list(transform.value_and_grad(closure, at)[1:])

    return pullback, operands + ([] if weights is None else [weights])


def recorded_gradients(order: list[Node], targets: Sequence[Node], weights: Any) -> list[Node]:
    """Gradients that have gradients in their turn."""
    with set_grad_enabled(True):
        together = record(*_pullback(order, targets, weights), lazy=True)
    return [part_of(together, i + 1) for i in range(len(targets))]


def computed_gradients(order: list[Node], targets: Sequence[Node], weights: Any) -> list[Node]:
    """The gradients of sum(root * weights), where the root ends `order`. It gets its value too."""
    ((value, *gradients),) = computed([deferred(*_pullback(order, targets, weights))])
    if order[-1].slot is None:
        order[-1].value = value
    return list(map(Node, gradients))


def behind_kept_values(order: list[Node]) -> set[Slot]:
    """The parameters whose gradients need work again that a model had kept."""
    kept = [node for node in order if node.keeper]
    return {node.slot for node in records.in_order(kept, True) if node.slot}


def put_off_gradients(order: list[Node], targets: Sequence[Node], weights: Any) -> list[Node]:
    """Gradients that are computed only if they are read."""
    types = [node.type for node in (order[-1], *targets)]
    pullback, operands = _pullback(order, targets, weights)
    # The parameters' slots will hold these, so to name those here would make a cycle.
    together = deferred(pullback, [Node(x.value) if x.slot else x for x in operands], types)
    together.keeper = next(node.keeper for node in order if node.keeper)
    return [part_of(together, i + 1) for i in range(len(targets))]
