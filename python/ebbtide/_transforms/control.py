"""Loops and branches. Each call traces its functions afresh, and reuses their compiled program."""

from collections.abc import Callable, Sequence
from typing import Any

from ebbtide import _core
from ebbtide._core import Array, Closure
from ebbtide._engine.array_types import PyTree, type_text
from ebbtide._engine.pytree import PyTreeDef, flatten, tree_map
from ebbtide._engine.tracing import flatten_arrays, function_name, row_type, staged, trace_flat
from ebbtide._ext import lax as ops
from ebbtide._transforms.arguments import at_user_line, leaf_path, unshared
from ebbtide.errors import ShapeError

_KIND_ORDER = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2, "c": 3}
_NO_OPERAND: Any = object()


def _in_python() -> bool:
    """Under disable_jit, control flow is Python's, so that a debugger can step through it."""
    return bool(_core.get_switch(_core.DISABLE_JIT)) and not _core.is_tracing()


def trace_loop_body(
    step: Callable[..., tuple[PyTree, PyTree]],
    carry: list[Array],
    carry_tree: PyTreeDef,
    rows: Sequence[Any],
    named: Any,
) -> tuple[Closure, list[Array], PyTreeDef]:
    """Traces `step(carry, *rows) -> (carry, y)`. Gives the body, first carry and y's structure.

    A weakly typed carry, such as a Python number, takes on the type that the body gives it.
    """
    count = len(carry)

    def on_leaves(*inputs: Array) -> tuple[PyTree, PyTree]:
        return step(carry_tree.unflatten(inputs[:count]), *inputs[count:])

    while True:
        body, out_tree = trace_flat(on_leaves, None, [*carry, *rows], named=named)
        split = 1 + len(carry_tree.nodes)
        if out_tree.nodes[1:split] != carry_tree.nodes:
            raise TypeError(
                f"the carry of {function_name(named)} must keep its structure, but goes in as "
                f"{carry_tree} and comes out as {out_tree.children()[0]}{at_user_line()}"
            )
        changed = ops.changed_results(body, count)
        if not changed:
            y_tree = PyTreeDef(out_tree.nodes[split:], out_tree.num_leaves - count)
            return body, carry, y_tree
        carry, types = list(carry), body.output_types
        for index in changed:
            before, after = carry[index], types[index]
            widens = _KIND_ORDER[after.dtype.kind] >= _KIND_ORDER[before.dtype.kind]
            if not (before.weak_type and widens and before.shape == after.shape):
                raise ShapeError(
                    f"the carry{leaf_path(carry_tree, index)} of {function_name(named)} must keep "
                    f"its type, but goes in as {type_text(before)} and comes out as "
                    f"{type_text(after)}{at_user_line()}"
                )
            carry[index] = ops.convert(before, after.dtype, after.weak_type)


def _length_of(xs: Sequence[Array], length: Any, loop: str) -> int:
    if any(x.ndim == 0 for x in xs):
        raise ValueError(f"{loop} got a scalar, which has no axis to loop over{at_user_line()}")
    # As in JAX, a length such as `duration / step` is rounded down.
    lengths = [x.shape[0] for x in xs] + ([] if length is None else [int(length)])
    if not lengths:
        raise ValueError(f"{loop} got neither arrays to loop over nor a length{at_user_line()}")
    if len(set(lengths)) > 1:
        shapes = ", ".join(str(x.shape) for x in xs)
        given = "" if length is None else f" and length={length}"
        raise ShapeError(
            f"{loop} got first axes of different sizes: {shapes}{given}{at_user_line()}"
        )
    return lengths[0]


def _scan_in_python(f: Any, carry: PyTree, xs: PyTree, order: range) -> tuple[PyTree, PyTree]:
    leaves, xs_tree = flatten_arrays(xs)
    ys = {}
    for i in order:
        carry, y = f(unshared(carry), xs_tree.unflatten([leaf._row(i) for leaf in leaves]))
        ys[i], y_tree = flatten_arrays(y)
    columns = zip(*(ys[i] for i in sorted(ys)))
    return unshared(carry), y_tree.unflatten([_core.as_array(column) for column in columns])


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: PyTree,
    xs: PyTree = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    _split_transpose: bool = False,
) -> tuple[PyTree, PyTree]:
    """Runs `carry, y = f(carry, x)` over the rows of xs. Gives the last carry and stacked ys."""
    leaves, xs_tree = flatten_arrays(xs)
    steps = _length_of(leaves, length, "scan")
    if steps and _in_python():
        return _scan_in_python(f, init, xs, range(steps)[:: -1 if reverse else 1])
    first, carry_tree = flatten_arrays(init)

    def step(carry: PyTree, *row: Array) -> tuple[PyTree, PyTree]:
        result = f(carry, xs_tree.unflatten(row))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(
                f"{function_name(f)} must return a pair (carry, y) to scan, but returned "
                f"{flatten(result)[1]}{at_user_line()}"
            )
        return result[0], result[1]

    def build() -> tuple[PyTree, PyTree]:
        rows = [row_type(leaf) for leaf in leaves]
        body, carry, y_tree = trace_loop_body(step, first, carry_tree, rows, f)
        count = len(carry)
        results = ops.scan(body, carry + leaves, count, steps, reverse)
        return carry_tree.unflatten(results[:count]), y_tree.unflatten(results[count:])

    return staged(f, build)


def _while(test: Callable[[Any], Any], body: Callable[[Any], Any], init: PyTree, named: Any) -> Any:
    first, tree = flatten_arrays(init)

    def build() -> PyTree:
        step, carry, _ = trace_loop_body(lambda c: (body(c), None), first, tree, (), named)
        condition, _ = trace_flat(lambda *c: test(tree.unflatten(c)), None, carry, named=test)
        return tree.unflatten(ops.while_loop(condition, step, carry))

    return staged(named, build)


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: PyTree
) -> PyTree:
    """Applies `body_fun` while `cond_fun` holds. Unlike JAX's, it has a reverse mode."""
    if not _in_python():
        return _while(cond_fun, body_fun, init_val, body_fun)
    while cond_fun(init_val := unshared(init_val)):
        init_val = body_fun(init_val)
    return init_val


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Any], Any],
    init_val: PyTree,
    *,
    unroll: int | bool | None = None,
) -> PyTree:
    """Runs `value = body_fun(i, value)` for i from `lower` up to, but not including, `upper`."""
    start, stop = _core.as_array(lower), _core.as_array(upper)
    kinds = {start.dtype.kind, stop.dtype.kind}
    is_whole = kinds <= {"i", "u"}
    if start.ndim or stop.ndim or not (is_whole or kinds == {"f"}):
        raise TypeError(
            f"fori_loop needs integer bounds, or two floats, not {type_text(start)} and "
            f"{type_text(stop)}{at_user_line()}"
        )
    if is_whole and _in_python():
        for i in range(start, stop):
            init_val = body_fun(i, unshared(init_val))
        return unshared(init_val)
    like = stop if start.weak_type else start
    dtype, weak = like.dtype, like.weak_type
    if not is_whole or _core.is_traced(start) or _core.is_traced(stop):
        return _while(
            lambda state: state[0] < stop,
            lambda state: (state[0] + 1, body_fun(*state)),
            (ops.convert(start, dtype, weak), init_val),
            body_fun,
        )[1]
    offset = int(start)
    steps = max(int(stop) - offset, 0)
    first, tree = flatten_arrays(init_val)

    def step(value: PyTree, count: Array) -> tuple[PyTree, None]:
        return body_fun(ops.convert(count + offset if offset else count, dtype, weak), value), None

    def build() -> PyTree:
        counts = ops.iota(dtype, steps)
        body, carry, _ = trace_loop_body(step, first, tree, [row_type(counts)], body_fun)
        return tree.unflatten(ops.scan(body, [*carry, counts], len(carry), steps, False))

    return staged(body_fun, build)


def _branch(index: Array, branches: Sequence[Callable[..., Any]], operands: Any) -> PyTree:
    for branch in branches:
        if not callable(branch):
            raise TypeError(f"a branch must be a function, not {branch!r:.80}{at_user_line()}")
    if _in_python():
        chosen = branches[min(max(int(index), 0), len(branches) - 1)]
        return unshared(chosen(*unshared(operands)))
    leaves, in_tree = flatten_arrays(operands)

    def build() -> PyTree:
        closures, trees = zip(*[trace_flat(branch, in_tree, leaves) for branch in branches])
        for branch, tree in zip(branches, trees):
            if tree != trees[0]:
                raise TypeError(
                    f"branches must return the same structure, but {function_name(branches[0])} "
                    f"returns {trees[0]} and {function_name(branch)} returns {tree}{at_user_line()}"
                )
        return trees[0].unflatten(ops.switch(index, closures, leaves))

    return staged(branches[0], build)


def _operands(operands: tuple[Any, ...], operand: Any) -> tuple[Any, ...]:
    if operand is _NO_OPERAND:
        return operands
    if operands:
        raise TypeError("give operands by position or one as `operand`, but not both")
    return (operand,)


def switch(
    index: Any, branches: Sequence[Callable[..., Any]], *operands: Any, operand: Any = _NO_OPERAND
) -> PyTree:
    """Runs `branches[index](*operands)`, with the index clamped."""
    branches = tuple(branches)
    if not branches:
        raise ValueError("switch needs at least one branch")
    return _branch(_core.as_array(index), branches, _operands(operands, operand))


def cond(
    pred: Any, true_fun: Any, false_fun: Any, *operands: Any, operand: Any = _NO_OPERAND
) -> PyTree:
    """Runs `true_fun(*operands)` or `false_fun(*operands)`. Both are traced."""
    if len(operands) == 2 and not callable(true_fun) and callable(operands[1]):
        # The old form: cond(pred, true_operand, true_fun, false_operand, false_fun).
        if_true, if_false = false_fun, operands[1]
        pair = true_fun, operands[0]
        return cond(pred, lambda x, _: if_true(x), lambda _, y: if_false(y), *pair)
    chosen = _core.as_array(pred)
    if chosen.ndim:
        raise TypeError(f"cond needs a scalar predicate, not {type_text(chosen)}{at_user_line()}")
    if chosen.dtype.kind != "b":
        chosen = chosen != 0
    return _branch(chosen, (false_fun, true_fun), _operands(operands, operand))


def map(f: Callable[[Any], Any], xs: PyTree, *, batch_size: int | None = None) -> PyTree:
    """Applies f to each row of xs. Rows share SIMD lanes and threads, unless f has effects."""
    if _in_python():
        return scan(lambda _, x: (None, f(x)), None, xs)[1]
    leaves, xs_tree = flatten_arrays((xs,))
    length = _length_of(leaves, None, "map")

    def build() -> PyTree:
        body, y_tree = trace_flat(f, xs_tree, [row_type(leaf) for leaf in leaves])
        if body.has_effects:
            return y_tree.unflatten(ops.scan(body, leaves, 0, length, False))
        return y_tree.unflatten(ops.map(body, leaves, length, 0))

    return staged(f, build)


def stop_gradient(x: PyTree) -> PyTree:
    """x, with a derivative of zero."""
    x = unshared(x)
    if not _core.is_tracing():
        return x

    def stop(leaf: Any) -> Any:
        return ops.stop_gradient(leaf) if type(leaf) is Array and _core.is_traced(leaf) else leaf

    return tree_map(stop, x)
