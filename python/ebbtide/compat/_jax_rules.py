"""The tables and helpers through which libraries give JAX's primitives their rules."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from ebbtide import _core
from ebbtide._engine.pytree import tree_flatten, tree_leaves
from ebbtide._ext import arrays, rules
from ebbtide._transforms.abstract import (
    ShapedArray,
    UndefinedPrimal,
    Zero,
    is_zero,
    typeof,
    zeros_of,
)
from ebbtide._transforms.batching import vmap
from ebbtide._transforms.jaxprs import Builtin
from ebbtide._transforms.primitives import AxisData, Primitive, Rule
from ebbtide._transforms.staging import eval_shape


def _is_own_transpose(primitive: Builtin, rule: Rule) -> bool:
    """Whether a rule only supplies what JAX lacks: that of an operation that copies its operand."""
    cotangent = arrays.ones(1)
    if primitive.name not in ("copy", "stop_gradient"):
        return False
    return [x is cotangent for x in rule(cotangent, UndefinedPrimal(typeof(cotangent)))] == [True]


class RuleTable:
    """Looks like a dictionary of rules. Each primitive keeps its own, so they go when it goes."""

    def __init__(self, kind: str, adapt: Callable[[Rule], Rule] = lambda rule: rule) -> None:
        self._kind, self._adapt = kind, adapt

    def __setitem__(self, primitive: Primitive, rule: Rule) -> None:
        if isinstance(primitive, Builtin) and not (
            self._kind == "transpose" and _is_own_transpose(primitive, rule)
        ):
            raise NotImplementedError(
                f"the {self._kind} rule of '{primitive.name}' is built in, and cannot be replaced; "
                "wrap the function with custom_jvp, custom_vjp or custom_vmap instead"
            )
        primitive.rules[self._kind] = self._adapt(rule)
        vars(primitive).setdefault("given_rules", {})[self] = rule

    def get(self, primitive: Primitive, default: Any = None) -> Any:
        return vars(primitive).get("given_rules", {}).get(self, default)

    def __contains__(self, primitive: Primitive) -> bool:
        return self.get(primitive) is not None

    def __getitem__(self, primitive: Primitive) -> Any:
        if primitive not in self:
            raise KeyError(primitive)
        return self.get(primitive)


primitive_jvps = RuleTable("jvp")
primitive_transposes = RuleTable("transpose")
fancy_primitive_batchers = RuleTable("batch")
primitive_batchers = RuleTable("batch", lambda rule: lambda _, *a, **params: rule(*a, **params))
axis_primitive_batchers = RuleTable(
    "batch", lambda rule: lambda axis, *a, **params: rule(axis.size, axis.name, None, *a, **params)
)


def instantiate_zeros(tangent: Any) -> Any:
    return zeros_of(tangent.aval) if type(tangent) is Zero else tangent


def is_undefined_primal(x: Any) -> bool:
    return type(x) is UndefinedPrimal


def add_tangents(x: Any, y: Any) -> Any:
    return y if is_zero(x) else x if is_zero(y) else x + y


def defjvp2(primitive: Primitive, *parts: Rule | None) -> None:
    """A rule for each operand, or None: `rule(tangent, result, *primals, **params)`."""

    def summed(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        result = primitive.bind(*primals, **params)
        active = [(part, t) for part, t in zip(parts, tangents) if part and not is_zero(t)]
        terms = [part(t, result, *primals, **params) for part, t in active]
        return result, functools.reduce(add_tangents, terms, Zero.from_primal_value(result))

    primitive_jvps[primitive] = summed


def defjvp(primitive: Primitive, *parts: Rule | None) -> None:
    """As `defjvp2`, for rules that do not take the result."""

    def without_result(part: Rule) -> Rule:
        return lambda tangent, _, *primals, **params: part(tangent, *primals, **params)

    defjvp2(primitive, *(part and without_result(part) for part in parts))


def deflinear2(primitive: Primitive, transpose: Rule) -> None:
    """For a primitive that is linear in all its operands together."""
    primitive_transposes[primitive] = transpose
    primitive_jvps[primitive] = lambda primals, tangents, **params: (
        primitive.bind(*primals, **params),
        primitive.bind(*map(instantiate_zeros, tangents), **params),
    )


def deflinear(primitive: Primitive, transpose: Rule) -> None:
    deflinear2(primitive, lambda cotangent, *_, **params: transpose(cotangent, **params))


def linear_call(fun: Rule, fun_transpose: Rule, residual_args: Any, linear_args: Any) -> Any:
    """`fun(residual_args, linear_args)`, whose transpose is `fun_transpose`."""
    (residuals, outer), (operands, inner) = tree_flatten(residual_args), tree_flatten(linear_args)
    count, results = len(residuals), tree_flatten(eval_shape(fun, residual_args, linear_args))[1]
    call = Primitive("linear_call")
    call.multiple_results = True

    @call.def_impl
    def apply(*leaves: Any) -> list[Any]:
        return tree_leaves(fun(outer.unflatten(leaves[:count]), inner.unflatten(leaves[count:])))

    def jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
        if not all(map(is_zero, tangents[:count])):
            raise NotImplementedError("linear_call has no derivative in its residual arguments")
        changes = map(instantiate_zeros, tangents[count:])
        return call.bind(*primals), call.bind(*primals[:count], *changes)

    def transpose(cotangents: Any, *leaves: Any) -> list[Any]:
        given = (
            outer.unflatten(leaves[:count]),
            results.unflatten(map(instantiate_zeros, cotangents)),
        )
        return [None] * count + tree_leaves(linear_call(fun_transpose, fun, *given))

    def batch(axis: AxisData, args: Any, axes: Any) -> tuple[Any, Any]:
        held, mapped = outer.unflatten(axes[:count]), args[count:]
        mapped = inner.unflatten([bdim_at_front(*x, axis.size) for x in zip(mapped, axes[count:])])
        both = [vmap(function, (held, 0)) for function in (fun, fun_transpose)]
        leaves = tree_leaves(linear_call(both[0], both[1], outer.unflatten(args[:count]), mapped))
        return leaves, [0] * len(leaves)

    call.rules.update(jvp=jvp, transpose=transpose, batch=batch)
    return results.unflatten(call.bind(*residuals, *operands))


def bdim_at_front(x: Any, bdim: int | None, size: int) -> Any:
    if bdim is None:
        return arrays.broadcast_to(x, (size, *typeof(x).shape))
    return arrays.moveaxis(x, bdim, 0)


def defvectorized(primitive: Primitive) -> None:
    """For a primitive that works element by element, on operands of one shape."""

    def rule(axis: AxisData, args: Any, axes: Any, **params: Any) -> tuple[Any, Any]:
        results = primitive.bind(*map(bdim_at_front, args, axes, [axis.size] * len(args)), **params)
        return results, [0] * len(results) if primitive.multiple_results else 0

    fancy_primitive_batchers[primitive] = rule


class _TraceableLowering(NamedTuple):
    function: Rule

    def __call__(self, *args: Any, **params: Any) -> NoReturn:
        raise NotImplementedError("Ebbtide has no MLIR; pass this to register_lowering as it is")


def lower_fun(fun: Rule, multiple_results: bool = True) -> _TraceableLowering:
    return _TraceableLowering(fun)


def register_lowering(primitive: Primitive, rule: Rule, platform: str | None = None) -> Rule:
    """A rule that writes MLIR cannot run here, and the primitive's `impl` then serves."""
    if isinstance(rule, _TraceableLowering) and platform in (None, "cpu"):
        primitive.rules["lowering"] = rule.function
    return rule


def apply_primitive(primitive: Primitive, *args: Any, **params: Any) -> Any:
    if "lowering" not in primitive.rules:
        raise NotImplementedError(
            f"'{primitive.name}' exists only as MLIR or a call into XLA, which Ebbtide cannot run"
        )
    return primitive.rules["lowering"](*map(_core.as_array, args), **params)


def mapped_aval(size: int, axis: int | None, aval: ShapedArray) -> ShapedArray:
    return aval if axis is None else aval.update(aval.shape[:axis] + aval.shape[axis + 1 :])


def unmapped_aval(size: int, axis: int | None, aval: ShapedArray) -> ShapedArray:
    return aval if axis is None else aval.update((*aval.shape[:axis], size, *aval.shape[axis:]))


def valid_jaxtype(x: Any) -> bool:
    try:
        typeof(x)
    except (TypeError, ValueError):
        return False
    return True


class TraceState(NamedTuple):
    """Names a trace, or with None the state outside them all."""

    main: object


def current_trace(*_: Any, convention: str | None = None) -> TraceState:
    return TraceState(_core.current_trace())


def trace_of(x: _core.Array) -> TraceState:
    """The trace that gives x its tangent, if it has one, and otherwise the one that made it."""
    if not _core.is_traced(x):
        raise AttributeError("a concrete array has no trace")
    from_outside = rules.is_perturbed(x, False) and not rules.is_perturbed(x, True)
    return TraceState("an enclosing trace" if from_outside else rules.trace_of(x))


def class_of(name: str, test: Callable[[Any], bool]) -> type:
    """A class that serves `isinstance` alone, since traced values are ordinary Arrays here."""
    kind = type(f"{name}Type", (type,), {"__instancecheck__": lambda _, x: test(x)})
    return kind(name, (), {})  # type: ignore[no-any-return]


Tracer = class_of("Tracer", _core.is_traced)
JVPTracer = class_of("JVPTracer", lambda x: rules.is_perturbed(x, False))
