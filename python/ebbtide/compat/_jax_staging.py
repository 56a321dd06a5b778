"""JAX's `linear_util` and `partial_eval`: functions of flat arguments, and their tracing."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ebbtide._engine.pytree import PyTreeDef, tree_flatten
from ebbtide._engine.tracing import function_name, staged, trace_flat
from ebbtide._ext import transform as ops
from ebbtide._transforms.abstract import typeof, zeros_of
from ebbtide._transforms.arguments import positions, with_replaced
from ebbtide._transforms.jaxprs import Jaxpr, make_jaxpr


class StoreException(Exception):
    """An auxiliary result was read before the call that gives it."""


class Store:
    """Holds a transformation's auxiliary result."""

    def store(self, val: Any) -> None:
        self._val = val

    @property
    def val(self) -> Any:
        if "_val" not in vars(self):
            raise StoreException("Store empty")
        return self._val


class DebugInfo(NamedTuple):
    traced_for: str
    func_name: str


def debug_info(traced_for: str, fun: Any, *_: Any, **__: Any) -> DebugInfo:
    return DebugInfo(traced_for, function_name(fun))


class WrappedFun(NamedTuple):
    """A function, `f`, under any transformations of its arguments and results."""

    f: Callable[..., Any]
    call_wrapped: Callable[..., Any]
    debug_info: DebugInfo | None


def wrap_init(f: Callable[..., Any], params: Any = None, *, debug_info: Any = None) -> WrappedFun:
    return WrappedFun(f, functools.partial(f, **dict(params or {})), debug_info)


def transformation2(gen: Callable[..., Any]) -> Callable[..., WrappedFun]:
    """`gen(f, *static, *args)` calls f."""

    def wrap(fun: WrappedFun, *static: Any) -> WrappedFun:
        return fun._replace(call_wrapped=functools.partial(gen, fun.call_wrapped, *static))

    return wrap


def transformation_with_aux2(gen: Callable[..., Any]) -> Callable[..., tuple[WrappedFun, Any]]:
    """`gen(f, store, *static, *args)` calls f, and stores a value that can be had afterwards."""

    def wrap(fun: WrappedFun, *static: Any) -> tuple[WrappedFun, Any]:
        store = Store()
        return transformation2(gen)(fun, store, *static), lambda: store.val

    return wrap


def _drive(gen: Callable[..., Any], f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    steps = gen(*args, **kwargs)
    inner_args, inner_kwargs = next(steps)
    return steps.send(f(*inner_args, **inner_kwargs))


def transformation(gen: Callable[..., Any]) -> Callable[..., WrappedFun]:
    """`gen` yields the arguments for f, is sent its result, and yields its own."""
    return transformation2(functools.partial(_drive, gen))


def transformation_with_aux(gen: Callable[..., Any]) -> Callable[..., tuple[WrappedFun, Any]]:
    def call(f: Callable[..., Any], store: Store, /, *args: Any, **kwargs: Any) -> Any:
        result, aux = _drive(gen, f, *args, **kwargs)
        store.store(aux)
        return result

    return transformation_with_aux2(call)


def argnums_partial(
    f: WrappedFun, dyn_argnums: Any, args: Sequence[Any], require_static_args_hashable: bool = True
) -> tuple[WrappedFun, tuple[Any, ...]]:
    """The function of just these arguments, and their values."""
    places = positions(dyn_argnums, len(args), "argnums")
    fixed = transformation2(lambda f, *x, **kw: f(*with_replaced(args, places, x), **kw))
    return fixed(f), tuple(args[place] for place in places)


def infer_argnums_and_argnames(
    sig: inspect.Signature, argnums: Any, argnames: Any
) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """The places and the names of some parameters, given either."""
    places = (argnums,) if isinstance(argnums, int) else tuple(argnums or ())
    names = (argnames,) if isinstance(argnames, str) else tuple(argnames or ())
    listed = enumerate(sig.parameters.values())
    both = [(i, p.name) for i, p in listed if p.kind is p.POSITIONAL_OR_KEYWORD]
    return (
        tuple(i for i, name in both if name in names) if argnums is None else places,
        tuple(name for i, name in both if i in places) if argnames is None else names,
    )


def _stored_leaves(store: Store, result: Any) -> list[Any]:
    leaves, tree = tree_flatten(result)
    store.store(tree)
    return leaves


@transformation_with_aux2
def flatten_fun(f: Callable[..., Any], store: Store, in_tree: PyTreeDef, *leaves: Any) -> list[Any]:
    args, kwargs = in_tree.unflatten(leaves)
    return _stored_leaves(store, f(*args, **kwargs))


@transformation_with_aux2
def flatten_fun_nokwargs(
    f: Callable[..., Any], store: Store, in_tree: PyTreeDef, *leaves: Any
) -> list[Any]:
    return _stored_leaves(store, f(*in_tree.unflatten(leaves)))


def trace_to_jaxpr_dynamic(fun: WrappedFun, in_avals: Sequence[Any]) -> tuple[Jaxpr, Any, Any]:
    closed = make_jaxpr(fun.call_wrapped)(*in_avals)
    return closed.jaxpr, closed.out_avals, closed.consts


class PartialVal(NamedTuple):
    """A type, if the value is unknown, or else None and the value."""

    aval: Any
    value: Any

    @classmethod
    def known(cls, value: Any) -> "PartialVal":
        return cls(None, value)

    @classmethod
    def unknown(cls, aval: Any) -> "PartialVal":
        return cls(aval, None)

    def is_known(self) -> bool:
        return self.aval is None

    def get_known(self) -> Any:
        return self.value

    def get_aval(self) -> Any:
        return typeof(self.value) if self.aval is None else self.aval


def trace_to_jaxpr_nounits(
    fun: WrappedFun, pvals: Sequence[PartialVal], instantiate: Any = False
) -> tuple[Jaxpr, list[PartialVal], list[Any]]:
    """Computes the results that need no unknown argument, and gives a jaxpr for the others."""
    unknown = [place for place, x in enumerate(pvals) if not x.is_known()]
    avals, values = [pvals[place].aval for place in unknown], [x.value for x in pvals]
    whole = make_jaxpr(lambda *x: fun.call_wrapped(*with_replaced(values, unknown, x)))(*avals)
    types = whole.out_avals
    forced = instantiate if isinstance(instantiate, Sequence) else [instantiate] * len(types)

    def evaluate(*args: Any) -> list[Any]:
        return whole.jaxpr.evaluate(whole.consts, args)

    def known_results() -> list[Any]:
        """Those that an empty batch of the unknown arguments leaves without its axis."""
        closure, tree = trace_flat(evaluate, None, avals)
        nothing = [zeros_of(typeof(x).update((0, *x.shape))) for x in closure.input_types]
        results = ops.vmap(closure, nothing, 0, True)
        return [
            None if force or x.ndim > like.ndim else given
            for x, like, force, given in zip(results, types, forced, tree.unflatten(results))
        ]

    known = staged(None, known_results)
    rest = make_jaxpr(lambda *args: [y for x, y in zip(known, evaluate(*args)) if x is None])(
        *avals
    )
    out = [PartialVal(like if x is None else None, x) for x, like in zip(known, types)]
    return rest.jaxpr, out, rest.consts
