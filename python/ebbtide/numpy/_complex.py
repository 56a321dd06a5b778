"""Complex numbers as pairs of real arrays, for spectra and eigenvalues."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ebbtide._core import Array, as_array
from ebbtide._ext import arrays, ufuncs
from ebbtide.tree_util import register_pytree_node


def as_pair(z: Any) -> "ComplexPair":
    if isinstance(z, ComplexPair):
        return z
    if isinstance(z, (complex, np.complexfloating, np.ndarray)):
        return ComplexPair(as_array(z.real), as_array(z.imag))
    real = ufuncs.to_float(z)
    return ComplexPair(real, arrays.full_like(real, 0))


class ComplexPair:
    """Complex numbers as two real arrays: a pytree with arithmetic, indexing and `abs()`."""

    __module__ = "ebbtide.numpy.fft"  # Its public home, which pickles name.
    __array_ufunc__ = None  # NumPy's operators give way to the reflected ones here.

    def __init__(self, real: Array, imag: Array) -> None:
        self.real, self.imag = real, imag

    @property
    def shape(self) -> tuple[int, ...]:
        return self.real.shape

    @property
    def ndim(self) -> int:
        return self.real.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.promote_types(self.real.dtype, np.complex64)

    @property
    def size(self) -> int:
        return self.real.size

    @property
    def T(self) -> "ComplexPair":
        return self._each(lambda part: part.T)

    def _each(self, linear: Callable[[Array], Array]) -> "ComplexPair":
        return ComplexPair(linear(self.real), linear(self.imag))

    def reshape(self, *shape: Any) -> "ComplexPair":
        return self._each(lambda part: part.reshape(*shape))

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> "ComplexPair":
        return self._each(lambda part: part.sum(axis, keepdims=keepdims))

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> "ComplexPair":
        return self._each(lambda part: part.mean(axis, keepdims=keepdims))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a ComplexPair has no {name!r}; use its .real and .imag, or abs()")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(np.asarray(self.real) + 1j * np.asarray(self.imag), dtype)

    def __repr__(self) -> str:
        return f"ComplexPair({self.real!r}, {self.imag!r})"

    def __len__(self) -> int:
        return len(self.real)

    def __getitem__(self, index: Any) -> "ComplexPair":
        return self._each(operator.itemgetter(index))

    def conjugate(self) -> "ComplexPair":
        return ComplexPair(self.real, -self.imag)

    conj = conjugate

    def __abs__(self) -> Array:
        return ufuncs.hypot(self.real, self.imag)

    def __neg__(self) -> "ComplexPair":
        return ComplexPair(-self.real, -self.imag)

    def __add__(self, other: Any) -> "ComplexPair":
        z = as_pair(other)
        return ComplexPair(self.real + z.real, self.imag + z.imag)

    def __sub__(self, other: Any) -> "ComplexPair":
        return self + -as_pair(other)

    def __rsub__(self, other: Any) -> "ComplexPair":
        return -self + other

    def _times(self, product: Callable[[Array, Array], Array], other: Any) -> "ComplexPair":
        z = as_pair(other)
        real = product(self.real, z.real) - product(self.imag, z.imag)
        return ComplexPair(real, product(self.real, z.imag) + product(self.imag, z.real))

    def __mul__(self, other: Any) -> "ComplexPair":
        return self._times(operator.mul, other)

    def __matmul__(self, other: Any) -> "ComplexPair":
        return self._times(operator.matmul, other)

    def __rmatmul__(self, other: Any) -> "ComplexPair":
        return as_pair(other) @ self

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> "ComplexPair":
        z = as_pair(other)
        size = abs(z)
        return self * ComplexPair(z.real / size / size, -z.imag / size / size)

    def __rtruediv__(self, other: Any) -> "ComplexPair":
        return as_pair(other) / self


register_pytree_node(
    ComplexPair, lambda z: ((z.real, z.imag), None), lambda _, parts: ComplexPair(*parts)
)
