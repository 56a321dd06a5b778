"""The arithmetic of `jax.lax` whose arguments or meaning differ from NumPy's."""

import enum
import functools
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.pytree import tree_leaves, tree_map, tree_structure
from ebbtide._ext import arrays, ranking, special
from ebbtide._ext.enums import Combine
from ebbtide._ext.lax import shift_right_logical
from ebbtide._transforms.batching import vmap
from ebbtide._transforms.control import scan
from ebbtide._transforms.linear import jvp
from ebbtide.errors import ShapeError
from ebbtide.numpy._bits import set_bits


class Precision(enum.Enum):
    """Products always have the full precision of their element type."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    @classmethod
    def _missing_(cls, value: object) -> "Precision | None":
        spellings: dict[object, int] = {None: 0, "default": 0, "fastest": 0, "bfloat16": 0}
        spellings |= {"high": 1, "bfloat16_3x": 1, "tensorfloat32": 1, "highest": 2, "float32": 2}
        return cls(spellings[value]) if value in spellings else None


PrecisionLike = Precision | str | tuple[Precision | str, Precision | str] | None


bessel_i0e, bessel_i1e, betainc = special.i0e, special.i1e, special.betainc
digamma, lgamma = special.digamma, special.gammaln
igamma, igammac = special.gammainc, special.gammaincc
erf_inv, logistic = special.erfinv, special.expit
zeta = special.zeta


def polygamma(m: Any, x: Any) -> Array:
    """The orders may be whole floats, as JAX's are."""
    return special.polygamma(m, x) if isinstance(m, int) else special.polygammas(m, x)


def igamma_grad_a(a: Any, x: Any) -> Array:
    """The derivative of `igamma` in its first argument."""
    a = jnp.asarray(a, jnp.result_type(a, x, float))
    return as_array(jvp(lambda a: igamma(a, x), (a,), (jnp.ones_like(a),))[1])


def convert_element_type(operand: Any, new_dtype: Any) -> Array:
    """The array, in another element type."""
    return jnp.asarray(operand, new_dtype)


def dtype(x: Any) -> Any:
    """The element type of an array or a number, or that a type is held in."""
    return jnp.result_type(x) if isinstance(x, type | np.dtype) else as_array(x).dtype


def population_count(x: Any) -> Array:
    """How many bits of each integer are 1."""
    return set_bits(as_array(x))


def clz(x: Any) -> Array:
    """How many zero bits lead each integer."""
    x = as_array(x)
    for power in range((8 * x.dtype.itemsize).bit_length() - 1):
        x |= shift_right_logical(x, 1 << power)
    return set_bits(~x)


def optimization_barrier(operand: PyTree, /) -> PyTree:
    """The operand. No rewrite here regroups elementwise arithmetic, so there is none to stop."""
    return tree_map(as_array, operand)


def platform_dependent(*args: Any, default: Any = None, **per_platform: Callable[..., Any]) -> Any:
    """Calls the function given for `cpu`, or else `default`."""
    chosen = per_platform.get("cpu", default)
    if chosen is None:
        raise NotImplementedError(f"Ebbtide runs on CPUs, and not on {', '.join(per_platform)}")
    return chosen(*args)


def approx_max_k(
    operand: Any, k: int, reduction_dimension: int = -1, recall_target: float = 0.95
) -> tuple[Array, Array]:
    """As `top_k`, which recalls them all."""
    return top_k(operand, k, axis=reduction_dimension)


def approx_min_k(
    operand: Any, k: int, reduction_dimension: int = -1, recall_target: float = 0.95
) -> tuple[Array, Array]:
    """The k least elements along an axis, and their places."""
    x = jnp.asarray(operand)
    reverse = jnp.negative if jnp.issubdtype(x.dtype, jnp.inexact) else jnp.invert  # Never wraps.
    values, places = top_k(reverse(x), k, axis=reduction_dimension)
    return reverse(values), places


def rsqrt(x: Any) -> Array:
    """`1 / sqrt(x)`."""
    return 1 / jnp.sqrt(x)


def round(x: Any, rounding_method: Any = 0) -> Array:
    """Halves go away from zero; with RoundingMethod.TO_NEAREST_EVEN, to the even neighbour."""
    if RoundingMethod(rounding_method) is RoundingMethod.TO_NEAREST_EVEN:
        return jnp.rint(x)
    whole = jnp.trunc(x)
    return jnp.where(jnp.abs(x - whole) >= 0.5, whole + jnp.sign(x), whole)


class RoundingMethod(enum.IntEnum):
    """How `round` settles a value that lies halfway."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


def clamp(min: Any, x: Any, max: Any) -> Array:
    """The elements, held between a lower and an upper bound."""
    return jnp.clip(x, min, max)


def select(pred: Any, on_true: Any, on_false: Any) -> Array:
    """Each element from `on_true` where the condition holds, and otherwise from `on_false`."""
    return jnp.where(pred, on_true, on_false)


def select_n(which: Any, *cases: Any) -> Array:
    """Each element from the case that `which` numbers."""
    chosen, which = as_array(cases[0]), as_array(which)
    for number, case in enumerate(cases[1:], 1):
        chosen = jnp.where(which >= number, case, chosen)
    return chosen


def shift_right_arithmetic(x: Any, y: Any) -> Array:
    """The top bit is copied, even that of an unsigned integer."""
    dtype = jnp.result_type(x, y)
    if dtype.kind != "u":
        return jnp.right_shift(x, y)
    signed, count = (jnp.asarray(operand, dtype).view(dtype.name[1:]) for operand in (x, y))
    return jnp.right_shift(signed, count).view(dtype)


def dot(
    lhs: Any,
    rhs: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    *,
    dimension_numbers: Any = None,
    out_sharding: object = None,
) -> Array:
    """The product of vectors or matrices; or with `dimension_numbers`, as `dot_general`."""
    if dimension_numbers is not None:
        return dot_general(lhs, rhs, dimension_numbers, precision, preferred_element_type)
    return jnp.dot(lhs, rhs, preferred_element_type=preferred_element_type)


def batch_matmul(lhs: Any, rhs: Any, precision: Any = None) -> Array:
    """The matrix product over the last two axes."""
    return jnp.matmul(lhs, rhs)


def dot_general(
    lhs: Any,
    rhs: Any,
    dimension_numbers: Sequence[Sequence[Sequence[int]]],
    precision: Any = None,
    preferred_element_type: Any = None,
    *,
    out_sharding: object = None,
) -> Array:
    """The result has the batch axes, then what is left of `lhs`, then what is left of `rhs`."""
    (lhs_summed, rhs_summed), (lhs_batch, rhs_batch) = dimension_numbers
    left = list(string.ascii_lowercase[: jnp.ndim(lhs)])
    right = list(string.ascii_uppercase[: jnp.ndim(rhs)])
    for i, j in zip([*lhs_summed, *lhs_batch], [*rhs_summed, *rhs_batch], strict=True):
        right[j] = left[i]
    free = [axis for axis in left + right if (axis in left) != (axis in right)]
    formula = f"{''.join(left)},{''.join(right)}->{''.join([left[i] for i in lhs_batch] + free)}"
    return jnp.einsum(formula, lhs, rhs, preferred_element_type=preferred_element_type)


def _reduction(function: Callable[..., Array]) -> Callable[[Any, Sequence[int]], Array]:
    def reduce(operand: Any, axes: Sequence[int]) -> Array:
        """Combines the elements along these axes, which leave the result."""
        return function(operand, tuple(axes))

    return reduce


reduce_sum = _reduction(functools.partial(jnp.sum, promote_integers=False))
reduce_prod = _reduction(functools.partial(jnp.prod, promote_integers=False))
reduce_max, reduce_min = _reduction(jnp.max), _reduction(jnp.min)


def argmax(operand: Any, axis: int, index_dtype: Any) -> Array:
    """The place of the greatest element along an axis, in the given integer type."""
    return jnp.argmax(operand, axis).astype(index_dtype)


def argmin(operand: Any, axis: int, index_dtype: Any) -> Array:
    """The place of the least element along an axis, in the given integer type."""
    return jnp.argmin(operand, axis).astype(index_dtype)


def _running(combine: Callable[..., list[Array]], rows: list[Array]) -> list[Array]:
    """Rows are taken in order, but first in pairs if a total would pile up too much rounding."""
    count = len(rows[0])
    floats = [x.dtype for x in rows if jnp.issubdtype(x.dtype, jnp.inexact)]
    if all(count**2 * float(jnp.finfo(dtype).eps) <= 1 for dtype in floats):
        first, others = [x[0] for x in rows], [x[1:] for x in rows]
        _, totals = scan(lambda total, row: (combine(total, row),) * 2, first, others)
        return [jnp.concatenate([x[:1], rest]) for x, rest in zip(rows, totals)]
    each = vmap(combine)
    odd = _running(combine, each([x[:-1:2] for x in rows], [x[1::2] for x in rows]))
    even = each([x[: (count - 1) // 2] for x in odd], [x[2::2] for x in rows])
    return [x.at[1::2].set(a).at[2::2].set(b) for x, a, b in zip(rows, odd, even)]


def associative_scan(
    fn: Callable[[Any, Any], Any], elems: PyTree, reverse: bool = False, axis: int = 0
) -> PyTree:
    """The running combinations of the elements along an axis."""

    def as_rows(x: Any) -> Array:
        """Each row keeps the axis, with size 1, since `fn` is written for slices."""
        return jnp.expand_dims(jnp.moveaxis(x, axis, 0), axis % jnp.ndim(x) + 1)

    rows = tree_map(as_rows, elems)
    lengths = {leaf.shape[0] for leaf in tree_leaves(rows)}
    if len(lengths) != 1:
        raise ShapeError(f"associative_scan got axes of different sizes: {sorted(lengths)}")
    if lengths == {0}:
        return tree_map(as_array, elems)
    structure, order = tree_structure(rows), -1 if reverse else 1

    def combine(left: list[Array], right: list[Array]) -> list[Array]:
        """As in JAX, `fn` may give its leaves in another container, such as a plain tuple."""
        return tree_leaves(fn(structure.unflatten(left), structure.unflatten(right)))

    def as_given(x: Array) -> Array:
        place = axis % (x.ndim - 1)
        return jnp.moveaxis(jnp.squeeze(x[::order], place + 1), 0, place)

    running = _running(combine, [x[::order] for x in tree_leaves(rows)])
    return structure.unflatten(list(map(as_given, running)))


def _cumulative(how: int) -> Callable[..., Array]:
    def accumulate(operand: Any, axis: int = 0, reverse: bool = False) -> Array:
        """Combines each element with those before it along an axis, or after it if `reverse`."""
        return arrays.cumulative(operand, axis, how, reverse)

    return accumulate


cumsum, cumprod = _cumulative(Combine.ADD), _cumulative(Combine.MUL)
cummin, cummax = _cumulative(Combine.MIN), _cumulative(Combine.MAX)


def cumlogsumexp(operand: Any, axis: int = 0, reverse: bool = False) -> Array:
    """The logarithm of the running sum of exponentials, computed without overflow."""
    return associative_scan(jnp.logaddexp, as_array(operand), reverse, axis)


def sort(operand: Any, dimension: int = -1, is_stable: bool = True, num_keys: int = 1) -> Any:
    """Sorts an array, or each of a sequence of arrays by the first `num_keys` of them."""
    if not isinstance(operand, tuple | list):
        return jnp.sort(operand, dimension)
    columns = tuple(operand)
    for key in reversed(range(num_keys)):
        order = jnp.argsort(columns[key], dimension)
        columns = tuple(jnp.take_along_axis(x, order, dimension) for x in columns)
    return columns


def sort_key_val(
    keys: Any, values: Any, dimension: int = -1, is_stable: bool = True
) -> tuple[Array, Array]:
    """The keys, sorted, and the values in the same order."""
    return sort((keys, values), dimension)


def top_k(operand: Any, k: int, *, axis: int = -1) -> tuple[Array, Array]:
    """The k greatest elements along an axis, and their places. Ties keep their order."""
    x = as_array(operand)
    if x.ndim == 0 or not 0 <= k <= jnp.size(x, axis):
        raise ValueError(f"top_k cannot take {k} elements from the shape {x.shape}")
    places = jnp.moveaxis(ranking.top_places(jnp.moveaxis(x, axis, -1), k), -1, axis)
    return jnp.take_along_axis(x, places, axis), places.astype(jnp.int32)
