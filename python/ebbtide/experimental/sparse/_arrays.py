"""Arrays that list their elements. An element whose index is out of range is padding."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array, try_concrete
from ebbtide._engine.pytree import register
from ebbtide._transforms.staging import eval_shape
from ebbtide.errors import ShapeError
from ebbtide.numpy._arguments import axis_of


def _require_plain(n_batch: int, n_dense: int) -> None:
    if n_batch or n_dense:
        raise NotImplementedError("sparse arrays have no batch or dense axes here; use vmap")


def _groups(indices: Array) -> Array:
    """A number for each row of indices, which equal rows share."""
    order = jnp.lexsort(list(indices.T))
    is_new = (indices[order] != jnp.roll(indices[order], 1, 0)).any(1)
    return jnp.zeros(len(indices), int).at[order].set(is_new.cumsum() - is_new[:1].sum())


class JAXSparse:
    """What the layouts share. Products and sums cost in proportion to the listed elements."""

    __array_ufunc__ = None
    n_batch = n_dense = 0
    indices_sorted = unique_indices = False  # Promises that are never made.
    data: Array
    shape: tuple[int, ...]

    dtype = property(lambda self: self.data.dtype)
    ndim = n_sparse = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    nse = property(lambda self: self.data.shape[-1])
    T = property(lambda self: self.transpose())

    def to_bcoo(self) -> "BCOO":
        raise NotImplementedError

    def _with_data(self, data: Array) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), data=data)
        return other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}{list(self.shape)}, nse={self.nse})"

    def __len__(self) -> int:
        return self.shape[0]

    def block_until_ready(self) -> Self:
        return self

    def astype(self, dtype: Any) -> Self:
        return self._with_data(self.data.astype(dtype))

    def todense(self) -> Array:
        coo = self.to_bcoo()
        if not self.shape:
            return coo.data.sum(dtype=self.dtype)
        places = jnp.zeros(self.shape, self.dtype).at[tuple(coo.indices.T)]
        return (places.max if self.dtype == bool else places.add)(coo.data, mode="drop")

    def transpose(self, axes: Sequence[int] | None = None) -> "BCOO":
        coo, order = self.to_bcoo(), list(reversed(range(self.ndim)) if axes is None else axes)
        shape = [self.shape[axis] for axis in order]
        return BCOO((coo.data, coo.indices[:, np.array(order, int)]), shape=shape)

    def sum(self, axis: int | Sequence[int] | None = None) -> Any:
        """An array if no axis is left, and otherwise a BCOO."""
        coo = self.to_bcoo()
        gone = range(self.ndim) if axis is None else np.atleast_1d(axis).tolist()
        kept = sorted(set(range(self.ndim)) - {axis_of(a, self.ndim) for a in gone})
        data = jnp.where(coo._is_listed(), coo.data, jnp.zeros((), self.dtype))
        if not kept:
            return data.sum()
        return BCOO((data, coo.indices[:, np.array(kept)]), shape=[self.shape[a] for a in kept])

    def reshape(self, *shape: Any) -> "BCOO":
        coo = self.to_bcoo()
        wanted = eval_shape(lambda: jnp.zeros(self.shape, bool).reshape(*shape)).shape
        flat = jnp.ravel_multi_index(tuple(coo.indices.T), self.shape, "clip")
        places = jnp.stack(jnp.unravel_index(flat, wanted), 1)
        return coo._moved(places, True, wanted)

    def __getitem__(self, index: Any) -> Any:
        """For whole numbers and slices. An array if no axis is left, and otherwise a BCOO."""
        parts, coo = index if isinstance(index, tuple) else (index,), self.to_bcoo()
        if len(parts) > self.ndim or not all(
            isinstance(p, slice | int | np.integer) for p in parts
        ):
            raise IndexError(f"{self!r} takes up to {self.ndim} whole numbers or slices as index")
        is_kept, places, shape = coo._is_listed(), [], []
        for column, size, part in zip(
            coo.indices.T, self.shape, parts + (slice(None),) * self.ndim
        ):
            chosen = range(size)[part]
            if isinstance(chosen, int):
                is_kept &= column == chosen
                continue
            place, rest = divmod(column - chosen.start, chosen.step)
            is_kept &= (rest == 0) & (place >= 0) & (place < len(chosen))
            places.append(place)
            shape.append(len(chosen))
        if not shape:
            return coo.data.sum(dtype=self.dtype, where=is_kept)
        return coo._moved(jnp.stack(places, 1), is_kept, shape)

    def __neg__(self) -> Self:
        return self._with_data(-self.data)

    def __pow__(self, exponent: float) -> "BCOO":
        if exponent <= 0:
            raise ValueError("only a positive power of a sparse array is sparse")
        merged = self.to_bcoo().sum_duplicates(self.nse, remove_zeros=False)
        return merged._with_data(merged.data**exponent)

    def _picked_from(self, other: Any) -> Array:
        """The elements of a dense or sparse array at the listed places."""
        other = other.to_bcoo() if isinstance(other, JAXSparse) else as_array(other)
        if np.broadcast_shapes(other.shape, self.shape) != self.shape:
            raise ShapeError(f"cannot broadcast the sparse shape {self.shape} to {other.shape}")
        if other.ndim == 0:
            return todense(other)
        coo = self.to_bcoo()
        places = coo.indices[:, -other.ndim :] * (np.array(other.shape) > 1)
        if isinstance(other, BCOO):
            both = jnp.concatenate([other.indices, places])
            groups = _groups(both)
            totals = jnp.zeros(len(both), other.dtype).at[groups[: other.nse]].add(other.data)
            picked = totals[groups[other.nse :]]
        else:
            picked = other.at[tuple(places.T)].get(mode="clip")
        return jnp.where(coo._is_listed(), picked, jnp.ones((), picked.dtype))

    def __mul__(self, other: Any) -> Self:
        return self._with_data(self.data * self._picked_from(other))

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Self:
        return self._with_data(self.data / self._picked_from(other))

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, JAXSparse):
            return self.todense() + other
        if other.shape != self.shape:
            raise ShapeError(f"cannot add the sparse shapes {self.shape} and {other.shape}")
        return _merged([self.to_bcoo(), other.to_bcoo()], self.shape)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __matmul__(self, other: Any) -> Any:
        other = other if isinstance(other, JAXSparse) else as_array(other)
        if max(self.ndim, other.ndim) > 2:
            raise NotImplementedError("a sparse product takes vectors and matrices; use vmap")
        return bcoo_dot_general(self, other, dimension_numbers=(([self.ndim - 1], [0]), ([], [])))

    def __rmatmul__(self, other: Any) -> Any:
        return (self.T @ as_array(other).T).T


class BCOO(JAXSparse):
    """`data[k]` lies at `indices[k]`. Elements that share a place are added."""

    def __init__(
        self,
        args: tuple[Any, Any],
        *,
        shape: Sequence[int],
        indices_sorted: bool = False,
        unique_indices: bool = False,
    ) -> None:
        self.data, self.indices = map(as_array, args)
        self.shape = tuple(map(int, shape))
        _require_plain(self.indices.ndim - 2, self.data.ndim - 1)
        if self.indices.shape != (self.nse, self.ndim):
            raise ShapeError(
                f"{self.nse} elements in the shape {self.shape} need indices of the shape "
                f"{(self.nse, self.ndim)}, not {self.indices.shape}"
            )

    @classmethod
    def fromdense(
        cls,
        mat: Any,
        *,
        nse: int | None = None,
        index_dtype: Any = np.int32,
        n_dense: int = 0,
        n_batch: int = 0,
    ) -> "BCOO":
        """The first `nse` elements that are not zero. Under `jit`, that number must be given."""
        _require_plain(n_batch, n_dense)
        dense = as_array(mat)
        count = int((dense != 0).sum()) if nse is None else nse
        places = jnp.nonzero(dense, size=count, fill_value=dense.shape)
        data = dense.at[places].get(mode="fill", fill_value=0)
        return cls((data, jnp.stack(places, 1).astype(index_dtype)), shape=dense.shape)

    @classmethod
    def from_scipy_sparse(
        cls, mat: Any, *, index_dtype: Any = np.int32, n_dense: int = 0, n_batch: int = 0
    ) -> "BCOO":
        _require_plain(n_batch, n_dense)
        coo = mat.tocoo()
        return cls((coo.data, np.stack([coo.row, coo.col], 1).astype(index_dtype)), shape=coo.shape)

    def to_bcoo(self) -> "BCOO":
        return self

    def _is_listed(self) -> Array:
        return (self.indices < np.array(self.shape, np.int32)).all(1)

    def _moved(self, places: Array, is_kept: Any, shape: Sequence[int]) -> "BCOO":
        indices = jnp.where((self._is_listed() & is_kept)[:, None], places, np.array(shape))
        return BCOO((self.data, indices.astype(self.indices.dtype)), shape=shape)

    def sort_indices(self) -> "BCOO":
        """The same array, listed in row-major order, with padding last."""
        order = jnp.lexsort([*self.indices.T[::-1], ~self._is_listed()])
        return BCOO((self.data[order], self.indices[order]), shape=self.shape)

    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> "BCOO":
        """The same array, sorted and with each place listed once. Under `jit`, give `nse`."""
        if remove_zeros and self.nse:
            padded = jnp.where((self.data != 0)[:, None], self.indices, np.array(self.shape))
            nonzero = BCOO((self.data, padded.astype(self.indices.dtype)), shape=self.shape)
            return nonzero.sum_duplicates(nse, False)
        ordered = self.sort_indices()
        listed, indices = ordered._is_listed(), ordered.indices
        is_new = listed & (
            (indices != jnp.roll(indices, 1, 0)).any(1) | (jnp.arange(self.nse) == 0)
        )
        count = int(is_new.sum()) if nse is None else nse
        slots = jnp.where(listed, is_new.cumsum() - 1, count)
        data = jnp.zeros(count, self.dtype).at[slots].add(ordered.data, mode="drop")
        padding = jnp.broadcast_to(jnp.asarray(self.shape, indices.dtype), (count, self.ndim))
        return BCOO((data, padding.at[slots].set(indices, mode="drop")), shape=self.shape)


class BCSR(JAXSparse):
    """Row i lists the elements from `indptr[i]` up to `indptr[i + 1]`, in the columns `indices`."""

    def __init__(
        self,
        args: tuple[Any, Any, Any],
        *,
        shape: Sequence[int],
        indices_sorted: bool = False,
        unique_indices: bool = False,
    ) -> None:
        self.data, self.indices, self.indptr = map(as_array, args)
        self.shape = tuple(map(int, shape))
        _require_plain(self.indices.ndim - 1, self.ndim - 2)
        if (self.indices.shape, self.indptr.shape) != (self.data.shape, (self.shape[0] + 1,)):
            raise ShapeError(
                f"data {self.data.shape}, indices {self.indices.shape} and indptr "
                f"{self.indptr.shape} do not make a matrix of the shape {self.shape}"
            )

    @classmethod
    def from_bcoo(cls, arr: BCOO) -> "BCSR":
        ordered = arr.sort_indices()
        rows, columns = ordered.indices.T
        rows = jnp.where(ordered._is_listed(), rows, arr.shape[0])
        starts = jnp.searchsorted(rows, jnp.arange(arr.shape[0] + 1)).astype(columns.dtype)
        return cls((ordered.data, columns, starts), shape=arr.shape)

    @classmethod
    def fromdense(cls, mat: Any, **options: Any) -> "BCSR":
        return cls.from_bcoo(BCOO.fromdense(mat, **options))

    @classmethod
    def from_scipy_sparse(cls, mat: Any, **options: Any) -> "BCSR":
        return cls.from_bcoo(BCOO.from_scipy_sparse(mat, **options))

    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> "BCSR":
        """The same array, with each place listed once. Under `jit`, give `nse`."""
        return self.from_bcoo(self.to_bcoo().sum_duplicates(nse, remove_zeros))

    def to_bcoo(self) -> BCOO:
        ends = jnp.zeros(self.nse, self.indices.dtype).at[self.indptr[1:]].add(1, mode="drop")
        rows = ends.cumsum().astype(self.indices.dtype)
        return BCOO((self.data, jnp.stack([rows, self.indices], 1)), shape=self.shape)


class CSR(BCSR):
    """JAX's older class for the same layout."""


class COO(JAXSparse):
    """A matrix in which `data[k]` lies at `(row[k], col[k])`."""

    def __init__(
        self,
        args: tuple[Any, Any, Any],
        *,
        shape: Sequence[int],
        rows_sorted: bool = False,
        cols_sorted: bool = False,
    ) -> None:
        self.data, self.row, self.col = map(as_array, args)
        self.shape = tuple(map(int, shape))

    @classmethod
    def fromdense(cls, mat: Any, **options: Any) -> "COO":
        listed = BCOO.fromdense(mat, **options)
        row, col = listed.indices.T
        return cls((listed.data, row, col), shape=listed.shape)

    def to_bcoo(self) -> BCOO:
        return BCOO((self.data, jnp.stack([self.row, self.col], 1)), shape=self.shape)


def _register(kind: type[JAXSparse], *fields: str) -> None:
    def rebuild(shape: tuple[int, ...], leaves: Sequence[Any]) -> JAXSparse:
        array = object.__new__(kind)
        vars(array).update(zip(fields, leaves), shape=shape)
        return array

    register(kind, lambda x: ([getattr(x, field) for field in fields], x.shape), rebuild)


_register(BCOO, "data", "indices")
_register(BCSR, "data", "indices", "indptr")
_register(CSR, "data", "indices", "indptr")
_register(COO, "data", "row", "col")


def _merged(parts: Sequence[BCOO], shape: Sequence[int]) -> BCOO:
    data, indices = zip(*((part.data, part.indices) for part in parts))
    return BCOO((jnp.concatenate(data), jnp.concatenate(indices)), shape=shape)


def todense(arr: Any) -> Array:
    """A sparse or dense array as a dense one."""
    return arr.todense() if isinstance(arr, JAXSparse) else as_array(arr)


def bcoo_concatenate(operands: Sequence[BCOO], *, dimension: int) -> BCOO:
    """Sparse arrays joined along an axis."""
    join = lambda: jnp.concatenate([jnp.zeros(x.shape, bool) for x in operands], dimension)
    shape = eval_shape(join).shape
    parts, offset = [], np.zeros(len(shape), np.int32)
    for x in operands:
        parts.append(x._moved(x.indices + offset, True, shape))
        offset[dimension] += x.shape[dimension]
    return _merged(parts, shape)


def bcoo_transpose(mat: BCOO, *, permutation: Sequence[int]) -> BCOO:
    """The array, with its axes in the given order."""
    return mat.transpose(permutation)


def bcoo_reshape(mat: BCOO, *, new_sizes: Sequence[int]) -> BCOO:
    """The same elements in a new shape."""
    return mat.reshape(new_sizes)


def bcoo_multiply_dense(sp_mat: BCOO, v: Any) -> Array:
    """The data of the elementwise product, at the places that `sp_mat` lists."""
    return (sp_mat * v).data


def bcoo_multiply_sparse(lhs: BCOO, rhs: BCOO) -> BCOO:
    """The elementwise product."""
    return lhs * rhs


def bcoo_extract(sparr: BCOO, arr: Any) -> BCOO:
    """The elements of a dense array at the places that a sparse one lists."""
    pattern = sparr.sum_duplicates(sparr.nse, remove_zeros=False)
    return pattern._with_data(pattern._is_listed()) * arr


def bcoo_reduce_sum(mat: BCOO, *, axes: Sequence[int]) -> Any:
    """The sum along some axes."""
    return mat.sum(axes)


def _meeting(left: BCOO, right: BCOO, mine: list[int], theirs: list[int]) -> tuple[Any, Any]:
    """The pairs of elements that may meet in a product: all, unless their places are known."""
    known = [try_concrete(x.indices) for x in (left, right)]
    if known[0] is None or known[1] is None or not mine:
        return jnp.divmod(jnp.arange(left.nse * right.nse), max(right.nse, 1))
    both = np.concatenate([np.asarray(known[0])[:, mine], np.asarray(known[1])[:, theirs]])
    wanted, offered = np.split(np.unique(both, axis=0, return_inverse=True)[1].ravel(), [left.nse])
    order = offered.argsort(kind="stable")
    starts, stops = (offered[order].searchsorted(wanted, side) for side in ("left", "right"))
    first = np.repeat(np.arange(left.nse), stops - starts)
    return first, order[np.arange(len(first)) + (stops - (stops - starts).cumsum())[first]]


def _sparse_product(left: BCOO, right: BCOO, mine: list[int], theirs: list[int]) -> BCOO:
    i, j = _meeting(left, right, mine, theirs)
    meet = (left.indices[i][:, mine] == right.indices[j][:, theirs]).all(1)
    meet &= left._is_listed()[i] & right._is_listed()[j]
    axes = np.delete(np.arange(left.ndim + right.ndim), [*mine, *(left.ndim + a for a in theirs)])
    shape = np.array(left.shape + right.shape, left.indices.dtype)[axes]
    indices = jnp.hstack([left.indices[i], right.indices[j]])[:, axes]
    data = jnp.where(meet, left.data[i] * right.data[j], 0)
    return BCOO((data, jnp.where(meet[:, None], indices, shape)), shape=shape.tolist())


def bcoo_dot_general(
    lhs: Any,
    rhs: Any,
    *,
    dimension_numbers: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Any:
    """As `lax.dot_general`, with no batch axes. The result is sparse only if both operands are."""
    (mine, theirs), batches = map(list, dimension_numbers[0]), dimension_numbers[1]
    _require_plain(len(batches[0]), 0)
    if [lhs.shape[a] for a in mine] != [rhs.shape[a] for a in theirs]:
        raise ShapeError(f"cannot contract axes {mine} of {lhs.shape} with {theirs} of {rhs.shape}")
    if preferred_element_type is not None:
        lhs, rhs = lhs.astype(preferred_element_type), rhs.astype(preferred_element_type)
    if not isinstance(lhs, JAXSparse):
        swapped = bcoo_dot_general(rhs, lhs, dimension_numbers=((theirs, mine), batches))
        count = rhs.ndim - len(theirs)
        return swapped.transpose(*range(count, swapped.ndim), *range(count))
    coo = lhs.to_bcoo()
    if isinstance(rhs, JAXSparse):
        return _sparse_product(coo, rhs.to_bcoo(), mine, theirs)
    free = [axis for axis in range(coo.ndim) if axis not in mine]
    dense = jnp.moveaxis(rhs, tuple(theirs), tuple(range(len(theirs))))
    rows = dense.at[tuple(coo.indices[:, a] for a in mine)].get(mode="fill", fill_value=0)
    rest = dense.shape[len(theirs) :]
    terms = coo.data.reshape(coo.nse, *[1] * len(rest)) * rows
    if not free:
        return terms.sum(0)
    total = jnp.zeros((*(coo.shape[a] for a in free), *rest), terms.dtype)
    return total.at[tuple(coo.indices[:, a] for a in free)].add(terms, mode="drop")


def csr_matvec(mat: JAXSparse, v: Any, transpose: bool = False) -> Any:
    """The product of a sparse matrix, or of its transpose, and a dense array."""
    return (mat.T if transpose else mat) @ v


def _in_format(array: BCOO, sparse_format: str) -> JAXSparse:
    if sparse_format not in ("bcoo", "bcsr"):
        raise ValueError(f"sparse_format must be 'bcoo' or 'bcsr', not {sparse_format!r}")
    return array if sparse_format == "bcoo" else BCSR.from_bcoo(array)


def empty(
    shape: Sequence[int], dtype: Any = None, index_dtype: Any = "int32", sparse_format: str = "bcoo"
) -> JAXSparse:
    """A sparse array of zeros."""
    parts = jnp.zeros(0, dtype), jnp.zeros((0, len(shape)), index_dtype)
    return _in_format(BCOO(parts, shape=shape), sparse_format)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    index_dtype: Any = "int32",
    sparse_format: str = "bcoo",
) -> JAXSparse:
    """A sparse matrix with ones on diagonal k."""
    width = N if M is None else M
    rows = np.arange(max(-k, 0), min(N, width - k), dtype=index_dtype)
    parts = jnp.ones(len(rows), dtype), np.stack([rows, rows + k], 1)
    return _in_format(BCOO(parts, shape=(N, width)), sparse_format)


def sparsify(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` itself. Operators and methods take sparse arrays; the functions of `jnp` refuse them."""
    return f
