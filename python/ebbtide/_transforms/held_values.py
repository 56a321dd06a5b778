"""Calls whose custom rule may hold traced values, and be needed after their trace has closed."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from ebbtide._core import Array, Closure, held_by, retype
from ebbtide._engine.signals import raised_by_handler
from ebbtide._engine.tracing import (
    trace_flat,
)
from ebbtide._ext import lax as lax_ops
from ebbtide._ext import rules as rule_ops
from ebbtide._ext import transform as ops
from ebbtide._transforms.abstract import (
    plain,
)

# From the arguments' leaves and then their tangents to the results' leaves and then theirs.
FlatRule = Callable[..., Sequence[Any]]

# A rule is normally called when it is needed. One that refers to traced values must be traced while
# they last, and so must the rules of the calls that it makes, down to this order of derivative.
_HIGHEST_EAGER_ORDER = 3
_MOST_OBJECTS_SEARCHED = 500


class _State(threading.local):
    eager_depth = 0


_state = _State()


_exchanging = threading.RLock()


class _Rules(NamedTuple):
    jvp: FlatRule


def emit_call(
    closure: Closure,
    args: list[Array],
    rule: FlatRule,
    is_reverse: bool = False,
    sees_zeros: bool = False,
) -> tuple[Array, ...]:
    return rule_ops.custom_call(closure, args, _Rules(rule), is_reverse, sees_zeros)


def traced_within(*roots: Any) -> list[Array]:
    """The usable traced values that these objects hold, other than through a module's globals."""
    arrays: list[Array] = []
    held_by(roots, _MOST_OBJECTS_SEARCHED, (Array,), arrays.append)
    return [x for x in arrays if rule_ops.trace_of(x)]


def _refuse_higher_order(*_: Any) -> NoReturn:
    raise NotImplementedError(
        f"a custom rule that closes over traced values has derivatives to order "
        f"{_HIGHEST_EAGER_ORDER} only; pass those values as arguments"
    )


def emit_with_traced_rule(
    closure: Closure, leaves: list[Array], rule: FlatRule, name: str
) -> tuple[Array, ...]:
    """Traces the rule now, and passes whatever it captured as further arguments of the call."""
    if _state.eager_depth >= _HIGHEST_EAGER_ORDER:
        return emit_call(closure, leaves, _refuse_higher_order)
    count = len(leaves)
    _state.eager_depth += 1
    try:
        lifted, captured = ops.lift(trace_flat(rule, None, leaves + leaves, named=name)[0])
    except Exception as error:  # It matters only if the call is differentiated.
        if raised_by_handler(error):
            raise
        kind, message = type(error), str(error)

        def fail(*_: Any) -> NoReturn:
            raise (kind if kind.__module__ == "builtins" else TypeError)(message)

        return emit_call(closure, leaves, fail)
    finally:
        _state.eager_depth -= 1
    args = [*leaves, *captured]
    total = len(args)

    def replay(*values: Array) -> Sequence[Array]:
        return lifted([*values[:count], *values[total : total + count], *values[count:total]])

    widened, _ = trace_flat(lambda *values: closure(values[:count]), None, args, named=name)
    return emit_call(widened, args, replay)


@contextlib.contextmanager
def standing_for(held: Sequence[Array], values: Sequence[Array]) -> Iterator[None]:
    """Lets traced values whose trace may have closed stand for current ones."""
    pairs = [(x, retype(value, Array)) for x, value in zip(held, values)]
    with _exchanging if pairs else contextlib.nullcontext():
        for pair in pairs:
            rule_ops.exchange(*pair)
        try:
            yield
        finally:
            for pair in pairs:
                rule_ops.exchange(*pair)


def emit_with_held_values(
    closure: Closure, leaves: list[Array], rule: FlatRule, held: list[Array], is_reverse: bool
) -> tuple[Array, ...]:
    """For a rule that sees zeros, which cannot be traced ahead of time.

    The traced values that it holds become further arguments, and stand for those while it runs.
    """
    count, args = len(leaves), [*leaves, *(lax_ops.stop_gradient(plain(x)) for x in held)]
    total = len(args)

    def with_current_values(*values: Array) -> Sequence[Any]:
        with standing_for(held, values[count:total]):
            return rule(*values[:count], *values[total : total + count])

    if not held:
        return emit_call(closure, leaves, rule, is_reverse, True)
    for x in held:
        rule_ops.entrust(x)
    widened, _ = trace_flat(lambda *values: closure(values[:count]), None, args, named=rule)
    return emit_call(widened, args, with_current_values, is_reverse, True)
