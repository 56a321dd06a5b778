"""Primitives defined in Python, each with its own rules for the transforms."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ebbtide._core import Array, Closure, is_tracing
from ebbtide._engine.array_types import type_text
from ebbtide._engine.callbacks import call_back
from ebbtide._engine.tracing import trace_flat
from ebbtide._ext import arrays, rules
from ebbtide._ext.enums import Known
from ebbtide._transforms.abstract import (
    ShapedArray,
    UndefinedPrimal,
    Zero,
    dressed,
    is_zero,
    kind_of,
    plain,
    typeof,
)
from ebbtide._transforms.arguments import at_user_line
from ebbtide.errors import ConcretizationTypeError

Rule = Callable[..., Any]


class AxisData(NamedTuple):
    """The axis that a batching rule is asked to add."""

    name: None
    size: int


class Primitive:
    """An operation that the transforms treat as a whole, by the rules that it is given.

    `rules` may hold "lowering" (the operation as traceable code), "jvp", "transpose" and "batch".
    With no lowering, `impl` is traced, or else called back from the program if it needs numbers.
    """

    multiple_results = False
    call_primitive = map_primitive = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.rules: dict[str, Rule] = {}

    def __repr__(self) -> str:
        return self.name

    def impl(self, *args: Any, **params: Any) -> Any:
        raise NotImplementedError(f"Evaluation rule for '{self.name}' not implemented")

    def abstract_eval(self, *avals: Any, **params: Any) -> tuple[Any, Any]:
        """The types of the results, or None if they are left to the lowering; and the effects."""
        return None, frozenset()

    def def_impl(self, impl: Rule) -> Rule:
        vars(self)["impl"] = impl
        return impl

    def def_abstract_eval(self, rule: Rule) -> Rule:
        self.def_effectful_abstract_eval(lambda *a, **params: (rule(*a, **params), frozenset()))
        return rule

    def def_effectful_abstract_eval(self, rule: Rule) -> Rule:
        vars(self)["abstract_eval"] = rule
        return rule

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        return params

    def bind(self, *args: Any, **params: Any) -> Any:
        """Applies the primitive to arrays. The parameters are passed to each rule as they are."""
        if not is_tracing():
            return self.impl(*args, **params)
        call = PrimitiveCall(self, args, params)
        operands = [plain(x) for x in args]
        results = rules.primitive_call(call.trace(operands), operands, call)
        return call.packed([*map(dressed, results, call.result_kinds)])


class PrimitiveCall:
    """One use of a primitive. The engine calls its last three methods, with None for no value."""

    __slots__ = ("avals", "kinds", "params", "primitive", "result_avals", "result_kinds")

    def __init__(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> None:
        self.primitive, self.params = primitive, params
        self.avals = [typeof(x) for x in args]
        self.kinds = [kind_of(x) for x in args]
        self.result_avals: list[ShapedArray] = []
        self.result_kinds: list[type[Array]] = []

    def packed(self, results: list[Any]) -> Any:
        return results if self.primitive.multiple_results else results[0]

    def _listed(self, results: Any) -> list[Any]:
        return list(results) if self.primitive.multiple_results else [results]

    def _rule(self, kind: str, title: str) -> Rule:
        if kind not in self.primitive.rules:
            raise NotImplementedError(f"{title} for '{self.primitive.name}' was never registered")
        return self.primitive.rules[kind]

    def _trace(self, function: Rule, operands: list[Array], known: int | None = None) -> Closure:
        def flat(*inputs: Array) -> list[Array]:
            results = self._listed(function(*map(dressed, inputs, self.kinds), **self.params))
            self.result_avals = [typeof(x) for x in results]
            self.result_kinds = [kind_of(x) for x in results]
            return [plain(x) for x in results]

        return trace_flat(flat, None, operands, known=known, named=self.primitive.name)[0]

    def trace(self, operands: list[Array]) -> Closure:
        primitive, params = self.primitive, self.params
        declared, effects = primitive.abstract_eval(*self.avals, **params)

        def called_back(*args: Array, **_: Any) -> Any:
            def run(*values: Array) -> list[Any]:
                return self._listed(primitive.impl(*values, **params))

            return self.packed(call_back(run, self._listed(declared), args, effect=bool(effects)))

        if "lowering" in primitive.rules:
            closure = self._trace(primitive.rules["lowering"], operands)
        elif declared is None:  # A callback needs types, but outside `jit` the values are known.
            closure = self._trace(primitive.impl, operands, Known.SHIELDED)
        else:
            try:
                closure = self._trace(called_back if effects else primitive.impl, operands)
            except (ConcretizationTypeError, NotImplementedError):
                closure = self._trace(called_back, operands)
        if declared is not None:
            self._check_types(self._listed(declared))
        return closure

    def _check_types(self, declared: list[Any]) -> None:
        if [(x.shape, x.dtype) for x in declared] != [
            (x.shape, x.dtype) for x in self.result_avals
        ]:
            said, gave = (", ".join(map(type_text, x)) for x in (declared, self.result_avals))
            raise TypeError(
                f"the abstract evaluation of '{self.primitive.name}' says that it gives {said}, "
                f"but it gives {gave}{at_user_line()}"
            )

    def jvp(self, *values: Any) -> list[Array | None]:
        count = len(self.avals)
        primals = tuple(map(dressed, values[:count], self.kinds))
        tangents = tuple(map(_or_zero, values[count:], self.avals))
        rule = self._rule("jvp", "Differentiation rule")
        results, changes = rule(primals, tangents, **self.params)
        return [*map(plain, self._listed(results)), *map(_or_none, self._listed(changes))]

    def transpose(self, *values: Any) -> list[Array | None]:
        count = len(self.avals)
        args = [
            UndefinedPrimal(aval) if x is None else dressed(x, kind)
            for x, aval, kind in zip(values, self.avals, self.kinds)
        ]
        cotangents = self.packed([*map(_or_zero, values[count:], self.result_avals)])
        rule = self._rule("transpose", "Transpose rule")
        given = rule(cotangents, *args, **self.params)
        return [None] * count if given is Zero else [*map(_or_none, given)]

    def batch(self, *values: Array) -> list[Array]:
        args = tuple(map(dressed, values, self.kinds))
        axes = tuple(0 if x.ndim > aval.ndim else None for x, aval in zip(args, self.avals))
        axis = AxisData(None, args[axes.index(0)].shape[0])
        results, places = self._rule("batch", "Batching rule")(axis, args, axes, **self.params)
        return [
            arrays.moveaxis(plain(x), place % x.ndim, 0) if place else plain(x)
            for x, place in zip(self._listed(results), self._listed(places), strict=True)
        ]


def _or_zero(tangent: Array | None, aval: ShapedArray) -> Any:
    return Zero(aval.to_tangent_aval()) if tangent is None else tangent


def _or_none(tangent: Any) -> Any:
    return None if is_zero(tangent) else tangent
