"""torch's functions that make tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import gp
from ebbtide._engine.devices import require_cpu
from ebbtide._tensors import creation as _making
from ebbtide._tensors.along_axes import sizes_of
from ebbtide._tensors.creation import drawn, made
from ebbtide._tensors.distributions import Poisson
from ebbtide._tensors.modes import taking_generator
from ebbtide._tensors.tensor import sharing
from ebbtide.gp import Tensor, apply, get_default_dtype

__all__ = [
    "arange",
    "as_tensor",
    "bernoulli",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "from_numpy",
    "full",
    "full_like",
    "linspace",
    "logspace",
    "multinomial",
    "normal",
    "ones",
    "ones_like",
    "poisson",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "tensor",
    "tril_indices",
    "triu_indices",
    "zeros",
    "zeros_like",
]


def _finished(x: Tensor, device: Any = None, requires_grad: bool = False) -> Tensor:
    require_cpu(device)
    return x.requires_grad_(requires_grad)


def _number(x: Any) -> Any:
    return x.item() if isinstance(x, (Tensor, np.generic)) else x


def tensor(data: Any, dtype: Any = None, **options: Any) -> Tensor:
    """A new tensor with a copy of the data."""
    return _finished(gp.as_tensor(gp.as_tensor(data, dtype).array), **options)


def from_numpy(array: np.ndarray[Any, Any]) -> Tensor:
    """A tensor that shares the array's elements."""
    return sharing(array)


def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """A tensor or NumPy array of the right type is shared, and anything else is copied."""
    return gp.as_tensor(sharing(data) if type(data) is np.ndarray else data, dtype, device)


def from_dlpack(source: Any) -> Tensor:
    """A tensor with the values of any object that speaks DLPack."""
    return sharing(np.from_dlpack(source))


def full(size: Sequence[int], fill_value: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    """A tensor of this shape, with one value everywhere."""
    value = gp.as_tensor(_number(fill_value), dtype)
    return _finished(apply(jnp.broadcast_to, value, sizes_of((size,))), **options)


def zeros(*sizes: Any, size: Any = None, **options: Any) -> Tensor:
    """A tensor of this shape. It holds zeros."""
    return full(sizes_of(sizes) if size is None else size, 0.0, **options)


def ones(*sizes: Any, size: Any = None, **options: Any) -> Tensor:
    """A tensor of ones."""
    return full(sizes_of(sizes) if size is None else size, 1.0, **options)


@taking_generator
def rand(*sizes: Any, size: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    """Uniform draws from 0 to 1."""
    shape = sizes_of(sizes) if size is None else tuple(size)
    return _finished(_making.rand(shape, dtype), **options)


@taking_generator
def randn(*sizes: Any, size: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    """Standard normal draws."""
    shape = sizes_of(sizes) if size is None else tuple(size)
    return _finished(_making.randn(shape, dtype), **options)


def _like(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def like(input: Tensor, **options: Any) -> Tensor:
        """A new tensor with the shape and, by default, the type of `input`."""
        return make(input.shape, **({"dtype": input.dtype} | options))

    return like


zeros_like, ones_like, rand_like, randn_like = map(_like, (zeros, ones, rand, randn))
empty, empty_like = zeros, zeros_like


def full_like(input: Tensor, fill_value: Any, **options: Any) -> Tensor:
    """A tensor like the given one, with one value everywhere."""
    return full(input.shape, fill_value, **({"dtype": input.dtype} | options))


@taking_generator
def normal(mean: Any, std: Any = 1.0, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    """Draws, which have no gradient."""
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    shape = jnp.broadcast_shapes(*(x.shape for x in tensors)) if size is None else size
    dtype = options.pop("dtype", tensors[0].dtype if tensors else None)
    return _finished((mean + std * randn(shape, dtype=dtype)).detach(), **options)


@taking_generator
def poisson(input: Tensor) -> Tensor:
    """Counts at these rates."""
    return Poisson(input).sample()


@taking_generator
def multinomial(input: Tensor, num_samples: int, replacement: bool = False) -> Tensor:
    """Indices along the last axis, drawn in proportion to the weights."""
    available = (input > 0).sum(-1).min()
    if not (input >= 0).all() or available < (1 if replacement else num_samples):
        raise RuntimeError(f"these weights cannot give {num_samples} draws")
    if replacement:
        totals = input.double().cumsum(-1).unsqueeze(-2)
        points = rand(*input.shape[:-1], num_samples, 1, dtype="float64") * totals[..., -1:]
        return (totals <= points).sum(-1)
    return (input.detach() / -rand_like(input).log()).topk(num_samples).indices


@taking_generator
def bernoulli(input: Tensor) -> Tensor:
    """Zeros and ones, drawn with the given probabilities."""
    return (rand_like(input) < input).to(input.dtype)


@taking_generator
def randint(*args: Any, size: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    """Takes `low`, `high` and `size`, of which the first may be left out."""
    *bounds, shape = args if size is None else (*args, size)
    bounds += [options.pop("high")] if "high" in options else []
    low, high = map(_number, [options.pop("low", 0), *bounds][-2:])
    if low >= high:
        raise RuntimeError(f"there is no integer from {low} to below {high}")
    found = drawn(lambda key, _: ebbtide.random.randint(key, tuple(shape), low, high))
    return _finished(found.to(dtype=dtype or "int64"), **options)


def randint_like(input: Tensor, *bounds: Any, **options: Any) -> Tensor:
    """As `randint`, with the shape and type of `input`."""
    return randint(*bounds, size=input.shape, **({"dtype": input.dtype} | options))


def tril_indices(row: int, col: int, offset: int = 0) -> Tensor:
    """The rows and then the columns of a lower triangle."""
    return gp.as_tensor(np.array(np.tril_indices(row, offset, col)))


def triu_indices(row: int, col: int, offset: int = 0) -> Tensor:
    """The rows and then the columns of an upper triangle."""
    return gp.as_tensor(np.array(np.triu_indices(row, offset, col)))


@taking_generator
def randperm(n: int, *, dtype: Any = "int64", **options: Any) -> Tensor:
    """The integers below `n`, in random order."""
    return _finished(
        drawn(lambda key, _: ebbtide.random.permutation(key, n)).to(dtype=dtype), **options
    )


def eye(n: int, m: int | None = None, *, dtype: Any = None, **options: Any) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    return _finished(made(lambda t: jnp.eye(n, m, dtype=t), dtype), **options)


def arange(
    start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None, **options: Any
) -> Tensor:
    """Evenly spaced values up to, but not including, the end."""
    start, stop, step = map(_number, (0, start, step) if end is None else (start, end, step))
    if dtype is None and all(isinstance(x, int) for x in (start, stop, step)):
        dtype = "int64"
    if (
        dtype is not None
        and np.dtype(dtype).kind != "f"
        and any(x % 1 for x in (start, stop, step))
    ):
        raise TypeError(f"a range of {dtype} needs whole numbers")
    return _finished(
        gp.as_tensor(np.arange(start, stop, step), dtype or get_default_dtype()), **options
    )


def linspace(start: Any, end: Any, steps: int, *, dtype: Any = None, **options: Any) -> Tensor:
    """Evenly spaced values, with both ends included."""
    points = np.linspace(_number(start), _number(end), steps)
    return _finished(gp.as_tensor(points, dtype or get_default_dtype()), **options)


def logspace(
    start: Any, end: Any, steps: int, base: float = 10.0, *, dtype: Any = None, **options: Any
) -> Tensor:
    """Powers of the base, with evenly spaced exponents."""
    points = np.logspace(_number(start), _number(end), steps, base=base)
    return _finished(gp.as_tensor(points, dtype or get_default_dtype()), **options)
