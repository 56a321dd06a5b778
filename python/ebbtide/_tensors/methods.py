"""Tensor's operators and methods."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

import ebbtide.numpy as jnp
from ebbtide._core import is_operand, is_tracing
from ebbtide._tensors import along_axes, backward, elementwise, indexing
from ebbtide._tensors.along_axes import VIEWS, sizes_of
from ebbtide._tensors.calls import apply, apply_elementwise, converted, defer
from ebbtide._tensors.creation import full, rand, randn
from ebbtide._tensors.descriptions import TENSOR_TYPES, dtype_named, wanted_dtype
from ebbtide._tensors.elementwise import Function
from ebbtide._tensors.modes import taking_generator
from ebbtide._tensors.sharing import View, ViewCell, viewed_buffer
from ebbtide._tensors.tensor import Deferred, Tensor, as_tensor, legacy_tensor

_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}
_TAKE_SIZES = ("view", "reshape", "expand", "broadcast_to", "permute", "squeeze")
_SIZE_KEYWORDS = {"size", "shape", "dims", "dim", "axis"}
_IN_PLACE = "scatter scatter_add tril triu cumsum index_add index_fill index_copy"
_RESHAPED_IN_PLACE = "squeeze unsqueeze transpose t"
_CASTS = {"float": "float32", "double": "float64", "int": "int32", "long": "int64", "bool": "bool"}
_CASTS["byte"] = "uint8"


class Found(NamedTuple):
    values: Tensor
    indices: Tensor


def _respelled(options: dict[str, Any]) -> dict[str, Any]:
    return {_SPELLINGS.get(name, name): value for name, value in options.items()}


def _method(function: Function) -> Function:
    def method(self: Tensor, *args: Any, dtype: Any = None, **options: Any) -> Any:
        if dtype is None:
            return apply(function, self, *args, **(options and _respelled(options)))
        return method(self.to(dtype), *args, **options).to(dtype)

    return method


def _of_floats(function: Function) -> Function:
    return lambda self: apply_elementwise(function, self)


def _along_axes(function: Function) -> Function:
    """A number may be given as a tensor, or a type as the last argument."""
    method = _method(function)

    def along(self: Tensor, *args: Any, **options: Any) -> Any:
        if args and isinstance(args[-1], np.dtype):
            return method(self, *args[:-1], dtype=args[-1], **options)
        return method(self, *args, **options)

    return along


def _fixed(argument: Any) -> Any:
    """A view is made again later, so it must hold nothing that can change."""
    if isinstance(argument, (tuple, list)):
        return tuple(map(operator.index, argument))
    return operator.index(argument)


def _view(self: Tensor, function: View) -> Tensor:
    base = self._shared()
    part = viewed_buffer(base, function)
    view: Tensor = apply(function, self) if part is None else as_tensor(part)
    view._cell = ViewCell(view._own, base, function, base.node if part is None else None)
    return view


def _copy(self: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    shape, value = tuple(self.shape), as_tensor(src, self.dtype)
    return self._assign(value if value.shape == shape else apply(jnp.broadcast_to, value, shape))


def _fill_diagonal(self: Tensor, fill_value: Any) -> Tensor:
    self[(np.arange(min(self.shape)),) * self.ndim] = fill_value
    return self


def _to(
    self: Tensor, *targets: Any, non_blocking: bool = False, copy: bool = False, **named: Any
) -> Tensor:
    dtype = wanted_dtype(*targets, **named)
    if dtype is None or dtype == self.dtype:
        return self.clone() if copy else self
    return converted(self, dtype)


def _view_method(name: str) -> Function:
    function = VIEWS[name]

    def method(self: Tensor, *args: Any, **options: Any) -> Tensor:
        if name in _TAKE_SIZES and (args or options):
            if len(options) + bool(args) > 1 or options.keys() - _SIZE_KEYWORDS:
                raise TypeError(f"{name}() does not take {', '.join(options)}")
            sizes = sizes_of((*args, *options.values()))
            return self._view(lambda x: function(x, sizes))
        fixed = tuple(map(_fixed, args))
        named = {key: _fixed(value) for key, value in _respelled(options).items()}
        return self._view(lambda x: function(x, *fixed, **named))

    return method


def _in_place(method: Function) -> Function:
    def update(self: Tensor, *args: Any, **options: Any) -> Tensor:
        result = method(self, *args, **options)
        if result is NotImplemented:
            return result
        if result.dtype.kind == "f" != self.dtype.kind:
            raise RuntimeError(f"a result of {result.dtype} cannot be written to {self.dtype}")
        return self.copy_(result)

    return update


def _reshaped_in_place(method: Function) -> Function:
    def reshape(self: Tensor, *args: Any, **options: Any) -> Tensor:
        before = Tensor._of(self._node)
        before._cell = self._cell
        if self._node.slot:
            self.data = method(before.detach(), *args, **options)
        else:
            after = method(before, *args, **options)
            self._own, self._cell = after._own, after._cell
        return self

    return reshape


def _operator(function: Function, reflected: bool = False, call: Function = apply) -> Function:
    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, (Tensor, int, float, np.generic)):
            is_placeholder = type(other) is list and not other  # As in `if x != []`.
            if is_placeholder or isinstance(other, Deferred) or not is_operand(other):
                return NotImplemented
            other = as_tensor(other)
        return call(function, other, self) if reflected else call(function, self, other)

    return method


def _at_places(self: Tensor, places: Tensor, dim: int, keepdim: bool) -> Found:
    found = self.gather(dim, places), places
    return Found(*(x if keepdim else x.squeeze(dim) for x in found))


def _extreme(name: str, of_two: str) -> Function:
    def method(self: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
        if isinstance(dim, Tensor) or other is not None:
            return getattr(self, of_two)(dim if other is None else other)
        if dim is None:
            return getattr(self, f"a{name}")()
        return _at_places(self, getattr(self, f"arg{name}")(dim, True), dim, keepdim)

    return method


def _median(self: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the middle two, or the first NaN."""
    if dim is None:
        middle = _median(self.flatten(), 0).values
        if not self.is_floating_point():
            return middle
        return self.masked_fill(self > middle, -np.inf).max()  # Ties share the gradient.
    if self.ndim == 0:
        return _sort(self)
    middle = self.argsort(dim).narrow(dim, (self.shape[dim] - 1) // 2, 1)
    missing = self.isnan()
    places = missing.long().argmax(dim, True).where(missing.any(dim, True), middle)
    return _at_places(self, places, dim, keepdim)


def _sort(self: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Found:
    return _at_places(self, self.argsort(dim, descending), dim, True)


def _topk(self: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Found:
    found = _sort(self, dim, largest)
    return Found(*(x.narrow(dim, 0, k) for x in found)) if self.ndim else found


def _kth_value(self: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Found:
    return _at_places(self, self.argsort(dim).narrow(dim, k - 1, 1), dim, keepdim)


def _running(extreme: Any) -> Function:
    """Of equal values the last is taken, and a NaN stays."""

    def method(self: Tensor, dim: int) -> Found:
        values = np.atleast_1d(self.array)
        leads = (values == extreme.accumulate(values, dim)) | (values != values)
        places = np.maximum.accumulate(leads * np.indices(values.shape, sparse=True)[dim], dim)
        return _at_places(self, as_tensor(places.reshape(self.shape)), dim, True)

    return method


def _split(self: Tensor, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
    length = self.shape[dim]
    if isinstance(split_size, (tuple, list)):
        sizes = sizes_of((split_size,))
    else:
        step = operator.index(split_size) or 1
        sizes = tuple(min(step, length - start) for start in range(0, length or 1, step))
    if sum(sizes) != length:
        raise RuntimeError(f"the sizes {list(sizes)} do not add up to {length}")
    return tuple(self.narrow(dim, end - size, size) for size, end in zip(sizes, np.cumsum(sizes)))


def _tensor_split(self: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    parts = np.array_split(range(self.shape[dim]), as_tensor(indices_or_sections).tolist())
    return tuple(self.narrow(dim, part[0] if len(part) else 0, len(part)) for part in parts)


def _type(self: Tensor, dtype: Any = None) -> Any:
    if dtype is not None:
        return self.to(dtype=dtype_named(dtype))
    return next(f"torch.{name}Tensor" for name, own in TENSOR_TYPES.items() if self.dtype == own)


def _nonzero(self: Tensor, *, as_tuple: bool = False) -> Any:
    places = np.argwhere(np.atleast_1d(self.array) if as_tuple else np.asarray(self.array))
    return as_tensor(places).unbind(1) if as_tuple else as_tensor(places)


def _masked_select(self: Tensor, mask: Tensor) -> Tensor:
    shape = jnp.broadcast_shapes(self.shape, mask.shape)
    return self.expand(shape)[mask.expand(shape)].flatten()


def _unique(
    self: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    values, inverse, counts = np.unique(self.array, False, True, True, dim, equal_nan=False)
    inverse = inverse.reshape(self.shape if dim is None else -1)
    extras = [x for x, wanted in ((inverse, return_inverse), (counts, return_counts)) if wanted]
    return tuple(map(as_tensor, (values, *extras))) if extras else as_tensor(values)


def regular(result: Tensor, matrix: Tensor, fault: str) -> Tensor:
    """Refuses, as torch does, a result that a finite matrix has made NaN or infinite."""
    if not is_tracing() and not result.isfinite().all() and matrix.isfinite().all():
        raise LinAlgError(f"the matrix is {fault}")
    return result


class LinAlgError(RuntimeError):
    """A matrix could not be factorised."""


def _new(
    self: Tensor,
    made: Function,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    return (
        made(self.dtype if dtype is None else dtype).to(device=device).requires_grad_(requires_grad)
    )


def _new_full(self: Tensor, size: Any, fill_value: Any, **options: Any) -> Tensor:
    value = fill_value.item() if isinstance(fill_value, Tensor) else fill_value
    return _new(self, functools.partial(full, sizes_of((size,)), value), **options)


def _is_contiguous(self: Tensor) -> bool:
    return self._cell is None or self._cell.layout().flags.c_contiguous


def _respelling(method: Function) -> Function:
    return lambda self, *args, **options: method(self, *args, **_respelled(options))


def _with_sizes(function: Function) -> Function:
    def method(self: Tensor, *sizes: Any, dims: Any = None) -> Any:
        return apply(function, self, sizes_of(sizes if dims is None else (dims,)))

    return method


_COMPOSED: dict[str, Function] = {
    "max": _extreme("max", "maximum"),
    "min": _extreme("min", "minimum"),
    "median": _median,
    "sort": _sort,
    "topk": _topk,
    "kthvalue": _kth_value,
    "cummax": _running(np.maximum),
    "cummin": _running(np.minimum),
    "aminmax": lambda self, *, dim=None, keepdim=False: (
        self.amin(dim, keepdim),
        self.amax(dim, keepdim),
    ),
    "argwhere": _nonzero,
    "take": lambda self, index: self.flatten()[index],
    "bincount": lambda self, *, minlength=0: as_tensor(np.bincount(self.array, None, minlength)),
    "split": _split,
    "tensor_split": _tensor_split,
    "chunk": lambda self, chunks, dim=0: _split(
        self, -(-self.shape[dim] // chunks) or [0] * chunks, dim
    ),
    "unbind": lambda self, dim=0: tuple(self.select(dim, i) for i in range(self.shape[dim])),
    "nonzero": _nonzero,
    "unique": _unique,
    "masked_select": _masked_select,
    "inverse": lambda self: regular(apply(jnp.linalg.inv, self), self, "singular"),
    "flip": _with_sizes(lambda x, dims: jnp.flip(x, dims) if x.ndim else x),
    "tile": _with_sizes(jnp.tile),
    "equal": lambda self, other: self.shape == other.shape and bool((self == other).all()),
    "allclose": lambda self, *args, **options: bool(self.isclose(*args, **options).all()),
    "is_complex": lambda self: self.dtype.kind == "c",
    "is_floating_point": lambda self: self.dtype.kind == "f",
}

# Those that torch also has as functions.
FUNCTION_NAMES = (*elementwise.FUNCTIONS, *along_axes.FUNCTIONS, *_COMPOSED, "numel", "detach")
FUNCTION_NAMES += tuple(VIEWS.keys() - {"view", "expand"})


def _members() -> dict[str, Any]:
    members: dict[str, Any] = {name: _method(f) for name, f in elementwise.FUNCTIONS.items()}
    members |= {
        name: _of_floats(elementwise.FUNCTIONS[name])
        for name in (*elementwise.OF_FLOATS.split(), "neg")
    }
    members |= {name: _along_axes(f) for name, f in along_axes.FUNCTIONS.items()}
    members |= {name: _view_method(name) for name in VIEWS}
    members |= {name: _respelling(method) for name, method in _COMPOSED.items()}
    updating = elementwise.FUNCTIONS.keys() - {"clone", "where"} | set(_IN_PLACE.split())
    members |= {f"{name}_": _in_place(members[name]) for name in updating if name[:2] != "is"}
    members |= {f"{n}_": _reshaped_in_place(members[n]) for n in _RESHAPED_IN_PLACE.split()}
    for name, function in (elementwise.OPERATORS | {"matmul": operator.matmul}).items():
        call = apply if name in ("matmul", "and", "or", "xor") else apply_elementwise
        members[f"__{name}__"] = _operator(function, False, call)
        members[f"__r{name}__"] = _operator(function, True, call)
    for name in elementwise.OPERATORS:
        members[f"__i{name}__"] = _in_place(members[f"__{name}__"])
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        members[f"__{name}__"] = _operator(elementwise.FUNCTIONS[name])
    for name, dtype in _CASTS.items():
        members[name] = lambda self, *, dtype=dtype: self.to(dtype=dtype)
    for name, value in (("new_zeros", 0), ("new_empty", 0), ("new_ones", 1)):
        members[name] = lambda self, *size, value=value, **options: _new_full(
            self, sizes_of(size), value, **options
        )
    return (
        members
        | backward.MEMBERS
        | {
            **dict.fromkeys(("copy_", "fill_"), _copy),
            "_view": _view,
            "to": _to,
            "__getitem__": indexing.get_item,
            "__setitem__": indexing.set_item,
            "__neg__": members["neg"],
            "__abs__": members["abs"],
            "__invert__": members["bitwise_not"],
            "__contains__": lambda self, element: bool((self == element).any()),
            "repeat": _with_sizes(jnp.tile),
            "contiguous": lambda self: self if _is_contiguous(self) else self.clone(),
            "is_contiguous": _is_contiguous,
            "flatten": lambda self, *args, **options: (
                self if self.ndim == 1 else members["flatten"](self, *args, **options)
            ),
            "new_full": _new_full,
            "new_tensor": lambda self, data, **options: _new(
                self, lambda dtype: as_tensor(as_tensor(data, dtype).array), **options
            ),
            "new": lambda self, *data: legacy_tensor(data, self.dtype),
            "normal_": taking_generator(
                lambda self, mean=0, std=1: self.copy_(mean + std * randn(self.shape, self.dtype))
            ),
            "uniform_": taking_generator(
                lambda self, a=0, b=1: self.copy_(a + (b - a) * rand(self.shape, self.dtype))
            ),
            "bernoulli_": taking_generator(lambda self, p=0.5: self.copy_(rand(self.shape) < p)),
            "exponential_": taking_generator(
                lambda self, lambd=1: self.copy_(-(-rand(self.shape, self.dtype)).log1p() / lambd)
            ),
            "fill_diagonal_": _fill_diagonal,
            "element_size": lambda self: self.dtype.itemsize,
            "grad_fn": property(lambda self: None if self.is_leaf else self._node.function),
            "T": property(members["t"]),
            "mT": property(lambda self: self.transpose(-1, -2)),
            "nelement": Deferred.numel,
            "view_as": lambda self, other: self.view(other.shape),
            "reshape_as": lambda self, other: self.view(other.shape),
            "expand_as": lambda self, other: self.expand(other.shape),
            "type": _type,
            "type_as": lambda self, other: self.to(other),
            "zero_": lambda self: self.copy_(0),
            "cuda": lambda self, *device: self.to("cuda"),
            **dict.fromkeys(("cpu", "pin_memory", "to_dense", "__pos__"), lambda self: self),
        }
    )


def attach() -> None:
    Deferred.__defer__ = staticmethod(defer)
    for name, member in _members().items():
        setattr(Tensor, name, member)
