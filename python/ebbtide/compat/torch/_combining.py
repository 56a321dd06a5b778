"""torch's functions that join and compare tensors, and those that are also methods."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import ebbtide.numpy as jnp
from ebbtide._core import Array
from ebbtide._tensors.along_axes import vector_norm
from ebbtide._tensors.elementwise import promoted
from ebbtide._tensors.methods import FUNCTION_NAMES
from ebbtide.gp import LazyMatrix, Size, Tensor, apply, as_tensor
from ebbtide.gp._numerics import distance

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "block_diag",
    "broadcast_shapes",
    "broadcast_tensors",
    "bucketize",
    "cartesian_prod",
    "cat",
    "cdist",
    "column_stack",
    "combinations",
    "concat",
    "concatenate",
    "cumulative_trapezoid",
    "dstack",
    "einsum",
    "hstack",
    "is_tensor",
    "isin",
    "meshgrid",
    "pdist",
    "row_stack",
    "searchsorted",
    "stack",
    "std_mean",
    "tensordot",
    "trapezoid",
    "trapz",
    "unravel_index",
    "var_mean",
    "vstack",
    "where",
]


def _as_function(name: str) -> Callable[..., Any]:
    def function(input: Any, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if isinstance(input, (int, float)) and args and isinstance(args[0], Tensor):
            input = as_tensor(input, args[0].dtype if args[0].is_floating_point() else None)
        is_lazy = isinstance(input, LazyMatrix) and hasattr(input, name)
        target = input if is_lazy else as_tensor(input)
        result = getattr(target, name)(*args, **kwargs)
        if out is not None and out.shape != result.shape:
            out.data = out.new_zeros(result.shape)
        return result if out is None else out.copy_(result)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`input.{name}(...)`, as a function."
    function.__module__ = __package__
    return function


FROM_METHODS = {name: _as_function(name) for name in FUNCTION_NAMES if name != "where"}


def is_tensor(obj: Any) -> bool:
    """Lazy matrices are not tensors."""
    return isinstance(obj, Tensor)


def _listed(tensors: tuple[Any, ...]) -> Sequence[Any]:
    return tensors[0] if isinstance(tensors[0], (list, tuple)) else tensors


def cat(tensors: Sequence[Any], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Joins along an axis that the tensors have. An empty vector joins anything."""
    dtype = functools.reduce(jnp.promote_types, [x.dtype for x in tensors])
    parts = [x for x in tensors if x.shape != (0,)]
    if not parts:
        return as_tensor([], dtype)
    return apply(lambda *parts: jnp.concatenate(parts, dim if axis is None else axis), *parts)


concat = concatenate = cat


def stack(tensors: Sequence[Any], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Joins along a new axis."""
    return apply(lambda *parts: jnp.stack(parts, dim if axis is None else axis), *tensors)


def _joining(join: Callable[..., Array]) -> Callable[..., Tensor]:
    def joined(tensors: Any) -> Tensor:
        """The tensors as one, joined as by NumPy's function of the same name."""
        return apply(lambda *parts: join(parts), *tensors)

    return joined


hstack, vstack, dstack, column_stack = map(
    _joining, (jnp.hstack, jnp.vstack, jnp.dstack, jnp.column_stack)
)


def _at_least(*shapes: Callable[[Size], tuple[int, ...]]) -> Callable[..., Any]:
    """`shapes` gives the new shape for each rank that is too low."""

    def one(x: Tensor) -> Tensor:
        return x.view(shapes[x.ndim](x.shape)) if x.ndim < len(shapes) else x

    def at_least(*tensors: Any) -> Any:
        is_lone = len(tensors) == 1 and isinstance(tensors[0], Tensor)
        return one(tensors[0]) if is_lone else tuple(map(one, _listed(tensors)))

    return at_least


atleast_1d = _at_least(lambda s: (1,))
atleast_2d = _at_least(lambda s: (1, 1), lambda s: (1, *s))
atleast_3d = _at_least(lambda s: (1, 1, 1), lambda s: (1, *s, 1), lambda s: (*s, 1))


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with these along its diagonal."""
    blocks = atleast_2d(tensors)
    ends = [sum(x.shape[1] for x in blocks[: i + 1]) for i in range(len(blocks))]
    pads = [((0, 0), (end - x.shape[1], ends[-1] - end)) for x, end in zip(blocks, ends)]
    return cat([apply(jnp.pad, x, pad) for x, pad in zip(blocks, pads)])


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Its `indexing` is "ij" unless it is given."""
    return apply(jnp.meshgrid, *atleast_1d(_listed(tensors)), indexing=indexing or "ij")


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each combination, with the last varying fastest."""
    return stack([grid.ravel() for grid in meshgrid(*tensors)], -1).squeeze(-1)


def where(condition: Any, input: Any = None, other: Any = None) -> Any:
    """With the condition alone, the places where it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    return apply(lambda c, a, b: jnp.where(c, *promoted(a, b)), condition, input, other)


def einsum(equation: str, *operands: Any) -> Tensor:
    """A sum of products, in Einstein's notation."""
    return apply(jnp.einsum, equation, *_listed(operands))


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str | None = None) -> Tensor:
    """The distances between rows, in the p-norm."""
    if p == 2:
        return apply(distance, x1, x2, False, False)
    return apply(vector_norm, x1.unsqueeze(-2) - x2.unsqueeze(-3), float(p), -1)


def searchsorted(sorted_sequence: Tensor, input: Any, *, right: bool = False) -> Tensor:
    """Where each value would go in a sorted vector."""
    side = "right" if right else "left"
    return apply(jnp.searchsorted, sorted_sequence, input, side).long()


def bucketize(input: Any, boundaries: Tensor, *, right: bool = False) -> Tensor:
    """`searchsorted`, with its arguments the other way round."""
    return searchsorted(boundaries, input, right=right)


def isin(elements: Any, test_elements: Any, *, invert: bool = False) -> Tensor:
    """Whether each element is among the others."""
    return apply(jnp.isin, as_tensor(elements), as_tensor(test_elements), invert=invert)


def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The distances between rows, for each pair once."""
    first, second = np.triu_indices(len(input), 1)
    return apply(vector_norm, input[first] - input[second], float(p), -1)


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` of a vector's elements."""
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return input[np.array(list(choose(range(len(input)), r)), int).reshape(-1, r)]


def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """The sum of products over these axes."""
    return apply(jnp.tensordot, a, b, dims)


def _require_places(x: Tensor | None, y: Tensor) -> None:
    if x is not None and x.ndim not in (1, y.ndim):
        raise NotImplementedError("the places must be a vector, or have the axes of the values")


def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float = 1, dim: int = -1) -> Tensor:
    """An integral by the trapezium rule."""
    _require_places(x, y)
    return apply(jnp.trapezoid, y, x, dx, dim)


trapz, row_stack = trapezoid, vstack


def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float = 1, dim: int = -1
) -> Tensor:
    """That integral, up to each point after the first."""
    _require_places(x, y)
    heights = y.movedim(dim, -1)
    widths = dx if x is None else (x if x.ndim == 1 else x.movedim(dim, -1)).diff()
    return ((heights[..., 1:] + heights[..., :-1]) * widths / 2).cumsum(-1).movedim(-1, dim)


def unravel_index(indices: Tensor, shape: Any) -> tuple[Tensor, ...]:
    """For places in a flattened tensor of this shape, those along each axis."""
    return tuple(map(as_tensor, np.unravel_index(indices.numpy(), shape)))


def _with_mean(name: str) -> Callable[..., Any]:
    def moments(
        input: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, **options: Any
    ) -> Any:
        """A measure of spread, and the mean."""
        keepdim = options.pop("keepdims", keepdim)
        mean = input.mean(None if isinstance(dim, bool) else dim, keepdim)
        return getattr(input, name)(dim, unbiased, keepdim, **options), mean

    return moments


std_mean, var_mean = _with_mean("std"), _with_mean("var")


def broadcast_shapes(*shapes: Any) -> Size:
    """The shape that all of these broadcast to."""
    return Size(jnp.broadcast_shapes(*((s,) if isinstance(s, int) else s for s in shapes)))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views with one shape."""
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return tuple(x.expand(shape) for x in tensors)
