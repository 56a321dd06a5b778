"""Tensors: arrays that can be assigned to, and that are deferred when they have a gradient."""

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

import ebbtide.numpy as jnp
from ebbtide._core import Array, as_array, concrete, is_traced, is_tracing
from ebbtide._engine.devices import require_cpu
from ebbtide._tensors.deferred import Node, Slot, values_of
from ebbtide._tensors.descriptions import Device, Size
from ebbtide._tensors.modes import (
    FLOAT64,
    get_default_dtype,
    is_grad_enabled,
    print_options,
    wide_types,
)
from ebbtide._tensors.sharing import (
    Cell,
    DetachedCell,
    SnapshotCell,
    adopted,
    holding,
    replacing,
)


class Deferred:
    """What tensors and lazy matrices share."""

    __slots__ = ("_cell", "_own")
    __array_priority__ = 1000  # Arrays give way to the reflected operators here.
    _own: Node  # With a cell, only its type counts.
    _cell: Cell | None  # Only once its elements are shared.
    _of_matrices: ClassVar[type["Deferred"]]  # The subclass that holds an operator.
    __defer__: ClassVar[Any]  # `calls.defer`, for ebbtide.linop when it is given tensors.
    device = Device()
    is_cuda = is_sparse = False

    @classmethod
    def _of(cls, node: Node) -> Self:
        self = object.__new__(cls)
        self._own, self._cell = node, None
        return self

    @property
    def _node(self) -> Node:
        if self._cell is None:
            return self._own
        return self._cell.read()

    @property
    def shape(self) -> Size:
        return Size(self._own.type.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._own.type.dtype

    @property
    def ndim(self) -> int:
        return len(self._own.type.shape)

    def dim(self) -> int:
        return self.ndim

    ndimension = dim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        return self.shape.numel()


def _plain(data: Any) -> Any:
    """In a list, a tensor of one element is a number, whatever its shape."""
    if isinstance(data, (list, tuple)):
        return [_plain(item) for item in data]
    if not isinstance(data, Tensor):
        return data
    return np.asarray(data.array).reshape(() if data.numel() == 1 else data.shape)


def _is_untyped(data: Any) -> bool:
    """Whether it holds no array of 64-bit floats, whose width would be kept."""
    if isinstance(data, (list, tuple)):
        return all(map(_is_untyped, data))
    return getattr(data, "dtype", None) is None or data.dtype != FLOAT64


def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> "Tensor":
    """A tensor of anything array-like, or with DLPack. Python floats take the default type."""
    if device is not None:
        require_cpu(device)
    if isinstance(data, Tensor):
        return data if dtype is None else data.to(dtype=dtype)
    if isinstance(data, Deferred):
        return as_tensor(data.to_dense(), dtype)  # type: ignore[attr-defined]
    with wide_types():
        if hasattr(data, "detach"):  # Another library's tensor.
            data = data.detach()
        array = as_array(_plain(data))
        if dtype is None:
            untyped = array.weak_type or (isinstance(data, (list, tuple)) and _is_untyped(data))
            dtype = get_default_dtype() if untyped and array.dtype == FLOAT64 else array.dtype
        return Tensor._of(Node(jnp.astype(array, dtype)))


def legacy_tensor(args: tuple[Any, ...], dtype: Any) -> "Tensor":
    """What torch's typed constructors make: zeros of the given sizes, or a copy of the data."""
    if all(isinstance(size, (int, np.integer)) for size in args):
        args = (Size(args or (0,)),)
    (data,) = args
    if isinstance(data, Tensor) and data.dtype == dtype:
        return data[...]
    return as_tensor(
        np.zeros(data) if isinstance(data, Size) else as_tensor(data, dtype).array, dtype
    )


def sharing(buffer: np.ndarray[Any, Any]) -> "Tensor":
    """A tensor that sees writes to `buffer`, and writes to it, if its type is one of ours."""
    tensor = as_tensor(buffer)
    if tensor.dtype == buffer.dtype and buffer.flags.writeable:
        tensor._cell = Cell(tensor._own, buffer)
    return tensor


class Tensor(Deferred):
    """`Tensor(data)` converts to the default type; `Tensor(2, 3)` is zeros of that shape.

    The methods that compute are added by `methods`, and those of gradients by `backward`.
    """

    __slots__ = ("__dict__", "__weakref__")

    def __init__(self, *data: Any) -> None:
        dtype = data[0].dtype if data and isinstance(data[0], Tensor) else get_default_dtype()
        made = legacy_tensor(data, dtype)
        self._own, self._cell = made._own, made._cell

    if TYPE_CHECKING:
        grad: Any

        def to(self, *targets: Any, **named: Any) -> "Tensor": ...
        def copy_(self, src: Any) -> Self: ...
        def __add__(self, other: Any) -> "Tensor": ...
        def __radd__(self, other: Any) -> "Tensor": ...
        def __sub__(self, other: Any) -> "Tensor": ...
        def __rsub__(self, other: Any) -> "Tensor": ...
        def __mul__(self, other: Any) -> "Tensor": ...
        def __rmul__(self, other: Any) -> "Tensor": ...
        def __truediv__(self, other: Any) -> "Tensor": ...
        def __pow__(self, other: Any) -> "Tensor": ...
        def __matmul__(self, other: Any) -> "Tensor": ...
        def __lt__(self, other: Any) -> "Tensor": ...
        def __gt__(self, other: Any) -> "Tensor": ...
        def __ge__(self, other: Any) -> "Tensor": ...
        def __neg__(self) -> "Tensor": ...
        def __getitem__(self, index: Any) -> "Tensor": ...
        def __setitem__(self, index: Any, value: Any) -> None: ...

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"Ebbtide's tensors do not provide {name!r}")

    # Reading the value.

    @property
    def array(self) -> Array:
        """The value, with no gradient."""
        return values_of([self._node])[0]

    def numpy(self, *, force: bool = False) -> np.ndarray[Any, Any]:
        """It shares the tensor's elements, unless that has a gradient."""
        shared = None if self.requires_grad or is_tracing() else self._shared().shared()
        return np.array(self.array) if shared is None else shared.view()

    def __jax_array__(self) -> Array:
        if self._node.tracked and is_grad_enabled():
            raise RuntimeError(
                "converting this tensor to an array would lose its gradient: call detach() first, "
                "or pass the function to ebbtide.gp.apply"
            )
        return self.array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        value = self.__jax_array__()
        return np.array(value, dtype) if copy else np.asarray(self.numpy(), dtype)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """NumPy's functions give a tensor for a tensor."""
        return sharing(np.asarray(array))

    def __dlpack__(self, **options: Any) -> Any:
        return self.__array__(copy=True).__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return np.empty(0).__dlpack_device__()

    def item(self) -> Any:
        return self.array.item()

    def tolist(self) -> Any:
        return self.array.tolist()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.ndim == 0 else format(repr(self), spec)

    def __repr__(self) -> str:
        if is_traced(self._node.value):
            return f"tensor({self._node.value!r})"
        with np.printoptions(**print_options):
            elements = np.array2string(np.asarray(self.array), separator=", ", prefix="tensor(")
        return f"tensor({elements}{', requires_grad=True' if self.requires_grad else ''})"

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("len() of a tensor with no axes")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[i] for i in range(len(self)))

    def __reversed__(self) -> "Tensor":
        return self.flip(0)

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (type(self), np.array(self.array), self.requires_grad and self.is_leaf)

    # Gradients.

    @property
    def requires_grad(self) -> bool:
        return self._node.tracked

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if not self.is_leaf:
            raise RuntimeError("only a tensor that is not computed from parameters can be changed")
        if wanted and self.dtype.kind != "f":
            raise RuntimeError(f"only floats can have gradients, not {self.dtype}")
        node = Node(self.array, self._node.slot or Slot(), bool(wanted))
        self._own = node
        if self._cell is not None:
            self._cell.node = node

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if requires_grad != self.requires_grad:
            self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        return self._node.slot is not None or not self._node.tracked

    def detach(self) -> "Tensor":
        cell = DetachedCell(self._shared())
        alias = Tensor._of(cell.node)
        alias._cell = cell
        return alias

    def _snapshot(self) -> "Tensor":
        kept = Tensor._of(Node(self.array))
        kept._cell = SnapshotCell(
            kept._own, self, lambda x, node: x.data.copy_(Tensor._of(node).array)
        )
        return kept

    def detach_(self) -> Self:
        if self.is_leaf:
            return self.requires_grad_(False)
        self._own, self._cell = Node(self.array), None
        return self

    @property
    def data(self) -> "Tensor":
        return self.detach()

    @data.setter
    def data(self, value: Any) -> None:
        value = as_tensor(value)
        self._own = holding(self._node, concrete(value.array))
        self._cell = adopted(value._shared(), self._cell)
        if self._cell is not None:
            self._cell.node = self._own

    # Writing, which reaches all that share the elements.

    def _shared(self) -> Cell:
        if self._cell is None:
            self._cell = Cell(self._own)
        return self._cell

    def _store(self, node: Node) -> None:
        if self._cell is not None:
            self._cell.write(node)
        self._own = node

    def _hold(self, array: Array) -> None:
        self._store(holding(self._node, concrete(array)))

    def _assign(self, value: "Tensor") -> Self:
        self._store(replacing(self._node, value._node))
        return self


class Parameter(Tensor):
    """A tensor that modules list among their parameters. It shares a given tensor's elements."""

    __slots__ = ()

    def __init__(self, data: Any = (), requires_grad: bool = True) -> None:
        self._cell = adopted(data._shared()) if isinstance(data, Tensor) else None
        self._own = Node(as_tensor(data).array)
        self.requires_grad = requires_grad


def _restored(kind: type[Tensor], data: np.ndarray[Any, Any], requires_grad: bool) -> Tensor:
    if issubclass(kind, Parameter):
        return Parameter(data, requires_grad)
    return as_tensor(data).requires_grad_(requires_grad)
