"""Gradients with respect to the listed elements of sparse arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import ebbtide
from ebbtide._engine.pytree import tree_map
from ebbtide._transforms.arguments import positions, with_replaced
from ebbtide.experimental.sparse._arrays import JAXSparse


def _is_sparse(x: Any) -> bool:
    return isinstance(x, JAXSparse)


def _filled(like: Any, values: Any) -> Any:
    def fill(x: Any, data: Any) -> Any:
        return x._with_data(data) if _is_sparse(x) else data

    return tree_map(fill, like, values, is_leaf=_is_sparse)


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, **options: Any
) -> Callable[..., Any]:
    """As `ebbtide.value_and_grad`. The gradient of a sparse array lists the same places."""

    def both(*args: Any, **kwargs: Any) -> Any:
        places = positions(argnums, len(args), "argnums")
        chosen = tuple(args[place] for place in places)

        def of_data(data: Any) -> Any:
            return fun(*with_replaced(args, places, _filled(chosen, data)), **kwargs)

        data = tree_map(lambda x: x.data if _is_sparse(x) else x, chosen, is_leaf=_is_sparse)
        value, slopes = ebbtide.value_and_grad(of_data, has_aux=has_aux, **options)(data)
        slopes = _filled(chosen, slopes)
        return value, slopes if isinstance(argnums, Sequence) else slopes[0]

    return both


def grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, **options: Any
) -> Callable[..., Any]:
    """As `ebbtide.grad`. The gradient of a sparse array lists the same places."""
    both = value_and_grad(fun, argnums, has_aux, **options)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, slopes = both(*args, **kwargs)
        return (slopes, value[1]) if has_aux else slopes

    return gradient
