"""Tensors: arrays that can be assigned to, and that are deferred when they have a gradient."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

import ebbtide.numpy as jnp
from ebbtide._core import Array, as_array, concrete, is_traced, is_tracing
from ebbtide._engine.array_types import ShapeDtypeStruct
from ebbtide._engine.devices import require_cpu
from ebbtide._tensors import gradients
from ebbtide._tensors.deferred import MatrixType, Node, Slot, part_of, record, values_of
from ebbtide._tensors.descriptions import Device, Size, wanted_dtype
from ebbtide._tensors.modes import (
    FLOAT64,
    get_default_dtype,
    is_grad_enabled,
    print_options,
    set_grad_enabled,
    under_current_settings,
    wide_types,
)
from ebbtide._tensors.sharing import (
    Cell,
    DetachedCell,
    View,
    ViewCell,
    holding,
    replacing,
    viewed_buffer,
)

MOST_PUT_OFF = 32


class Deferred:
    """What tensors and lazy matrices share."""

    __slots__ = ("_cell", "_own")
    __array_priority__ = 1000  # Arrays give way to the reflected operators here.
    _own: Node  # With a cell, only its type counts.
    _cell: Cell | None  # Only once its elements are shared.
    _of_matrices: ClassVar[type["Deferred"]]  # The subclass that holds an operator.
    device = Device()
    is_cuda = False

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

    @staticmethod
    def __defer__(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """For ebbtide.linop, when it is given tensors."""
        return defer(function, *args, **kwargs)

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


def _wrap(node: Node) -> Any:
    kind = type(node.type)
    if kind is MatrixType:
        return Deferred._of_matrices._of(node)
    if kind is ShapeDtypeStruct or isinstance(node.type, (Array, ShapeDtypeStruct)):
        return Tensor._of(node)
    if isinstance(node.type, (list, tuple)):
        return tuple([_wrap(part_of(node, i)) for i in range(len(node.type))])
    return Deferred._of_matrices._of(node)


def _filled_call(
    function: Callable[..., Any],
    given: list[Any],
    places: list[int],
    names: tuple[str, ...],
    narrow: Any,
    *values: Any,
) -> Any:
    """The last of the arguments have `names`. A result of 64-bit floats takes the type `narrow`."""
    filled, count = given.copy(), len(given) - len(names)
    for place, value in zip(places, values):
        filled[place] = value
    result = function(*filled[:count], **dict(zip(names, filled[count:])))
    widened = narrow is not None and isinstance(result, Array) and result.dtype == FLOAT64
    return result.astype(narrow) if widened else result


def _call(
    function: Callable[..., Any],
    args: Any,
    kwargs: dict[str, Any],
    lazy: bool,
    exact: bool,
    like: Any = None,
) -> Any:
    given, nodes, places = [*args, *kwargs.values()], [], []
    for place, x in enumerate(given):
        if not isinstance(x, Deferred):
            if isinstance(x, np.generic):
                given[place] = x.item()
            if not isinstance(x, (np.ndarray, Array)):
                continue
            x = as_tensor(x)  # A copy: the caller may write to theirs before this is computed.
        nodes.append(x._own if x._cell is None else x._cell.read())
        places.append(place)
        given[place] = None
    # Integers become floats of the default type, not of 64 bits.
    narrows = not exact and FLOAT64 not in [node.type.dtype for node in nodes]
    if narrows or kwargs or len(nodes) < len(given):
        narrow = get_default_dtype() if narrows else None
        function = partial(_filled_call, function, given, places, tuple(kwargs), narrow)
    return _wrap(record(under_current_settings(function), nodes, lazy, like))


def array_type(shapes: Sequence[tuple[int, ...]], of: Sequence[Deferred], *last: int) -> Any:
    """For operands of one float type, the shape that `shapes` broadcast to and then `last`.

    It is None unless that is plain to see. Tracing then finds the type, or words the error.
    """
    dtype, longest = of[0]._own.type.dtype, shapes[0]
    for x in of:
        if x._own.type.dtype != dtype:
            return None
    for shape in shapes:
        if shape and shape != longest:
            if (len(shape), shape) > (len(longest), longest):
                shape, longest = longest, shape
            if shape != longest[len(longest) - len(shape) :] and math.prod(shape) != 1:
                return None
    return ShapeDtypeStruct((*longest, *last), dtype) if dtype.kind == "f" else None


def apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function of Ebbtide arrays on tensors, keeping their gradients."""
    return _call(function, args, kwargs, lazy=False, exact=False)


def defer(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """As `apply`, but computes nothing until a result is read. It may use lazy matrices."""
    return _call(function, args, kwargs, lazy=True, exact=True)


def apply_elementwise(function: Callable[..., Any], /, *args: Any) -> "Tensor":
    """As `apply`, for a function whose result has the type of its float operands."""
    tensors = [x for x in args if not isinstance(x, (int, float))]
    like = None
    if all(isinstance(x, Tensor) for x in tensors):
        like = array_type([x._own.type.shape for x in tensors], tensors)
    found: Tensor = _call(function, args, {}, False, like is not None, like)
    return found


def defer_as(like: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """As `defer`, where the result's type is known, so that nothing need be traced yet."""
    return _call(function, args, kwargs, True, True, like)


def _plain(data: Any) -> Any:
    if isinstance(data, (list, tuple)):
        return [_plain(item) for item in data]
    return np.asarray(data.array) if isinstance(data, Tensor) else data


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
    if all(isinstance(size, int) for size in args):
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


def _accumulate(slot: Any, term: Node) -> None:
    found = Tensor._of(term)
    with set_grad_enabled(True):
        slot.gradient = found if slot.gradient is None else apply(jnp.add, slot.gradient, found)


def _put_off(order: list[Node], leaves: list[Any], weights: Node | None) -> None:
    for leaf in leaves:
        if len(leaf.slot.put_off or ()) == MOST_PUT_OFF:
            leaf.slot.put_off = None
    if waiting := [leaf for leaf in leaves if leaf.slot.put_off is not None]:
        for leaf, term in zip(waiting, gradients.put_off_gradients(order, waiting, weights)):
            leaf.slot.put_off.append(term)


class Tensor(Deferred):
    """`Tensor(data)` converts to the default type; `Tensor(2, 3)` is zeros of that shape.

    The arithmetic and the other methods that mirror torch's are in `methods`.
    """

    __slots__ = ("__dict__", "__weakref__")

    def __init__(self, *data: Any) -> None:
        dtype = data[0].dtype if data and isinstance(data[0], Tensor) else get_default_dtype()
        made = legacy_tensor(data, dtype)
        self._own, self._cell = made._own, made._cell

    if TYPE_CHECKING:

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
        """It shares the tensor's elements, unless that has a gradient or is part of another."""
        shared = None if self.requires_grad or is_tracing() else self._shared().shared(True)
        return np.array(self.array) if shared is None else shared.view()

    def __jax_array__(self) -> Array:
        if self._node.tracked and is_grad_enabled():
            raise RuntimeError(
                "converting this tensor to an array would lose its gradient: call detach() first, "
                "or pass the function to ebbtide.gp.apply"
            )
        return self.array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.__jax_array__(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.__array__().__dlpack__(**options)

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

    @property
    def grad(self) -> Any:
        slot = self._node.slot
        if slot is None:
            return None
        if slot.put_off is None:
            raise RuntimeError(
                f"over {MOST_PUT_OFF} backward passes through a fitted model have added to this "
                "gradient; call zero_grad(), or read it more often"
            )
        if slot.put_off:  # Each term is part of one pass's gradients, which are found together.
            values_of([whole for term in slot.put_off for whole in term.operands])
        while slot.put_off:
            _accumulate(slot, slot.put_off.pop(0))
        return slot.gradient

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if (slot := self._node.slot) is not None:
            slot.clear()
            slot.gradient = None if gradient is None else as_tensor(gradient)
        elif gradient is not None:
            raise RuntimeError("only a tensor that requires a gradient can be given one")

    def _weights(self, given: Any) -> Node | None:
        if given is None and self.numel() != 1:
            raise RuntimeError(f"a gradient needs a scalar, not shape {tuple(self.shape)}")
        return None if given is None else as_tensor(given, self.dtype)._node

    def _drop_record(self) -> None:
        if (node := self._node).slot is None and node.value is not None:
            node.settle(node.value)
            self._own, self._cell = node, None

    def backward(
        self,
        gradient: Any = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Any = None,
    ) -> None:
        """Computes this value and adds its gradient to each parameter's; then drops the graph."""
        weights, order = self._weights(gradient), gradients.history(self._node)
        leaves = [node for node in order if node.slot]
        if inputs is not None:
            slots = {x._node.slot for x in ([inputs] if isinstance(inputs, Tensor) else inputs)}
            leaves = [node for node in leaves if node.slot in slots]
        # An acquisition's gradient is wanted in its points, and seldom in the hyperparameters.
        dear = set() if create_graph else gradients.behind_kept_values(order)
        if dear and (cheap := [node for node in leaves if node.slot not in dear]):
            _put_off(order, [node for node in leaves if node.slot in dear], weights)
            leaves = cheap
        find = gradients.recorded_gradients if create_graph else gradients.computed_gradients
        for leaf, term in zip(leaves, find(order, leaves, weights) if leaves else ()):
            _accumulate(leaf.slot, term)
        if not (retain_graph or create_graph):
            self._drop_record()

    def detach(self) -> "Tensor":
        cell = DetachedCell(self._shared())
        alias = Tensor._of(cell.node)
        alias._cell = cell
        return alias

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
        self._own, self._cell = holding(self._node, concrete(as_tensor(value).array)), None

    # Writing, which reaches all that share the elements.

    def _shared(self) -> Cell:
        if self._cell is None:
            self._cell = Cell(self._own)
        return self._cell

    def _view(self, function: View) -> "Tensor":
        base = self._shared()
        part = viewed_buffer(base, function)
        view: Tensor = apply(function, self) if part is None else as_tensor(part)
        view._cell = ViewCell(view._own, base, function, base.node if part is None else None)
        return view

    def _store(self, node: Node) -> None:
        if self._cell is not None:
            self._cell.write(node)
        self._own = node

    def _hold(self, array: Array) -> None:
        self._store(holding(self._node, concrete(array)))

    def _assign(self, value: "Tensor") -> Self:
        self._store(replacing(self._node, value._node))
        return self

    def copy_(self, src: Any, non_blocking: bool = False) -> Self:
        shape, value = tuple(self.shape), as_tensor(src, self.dtype)
        return self._assign(
            value if value.shape == shape else apply(jnp.broadcast_to, value, shape)
        )

    fill_ = copy_

    def to(self, *targets: Any, non_blocking: bool = False, **named: Any) -> "Tensor":
        dtype = wanted_dtype(*targets, **named)
        if dtype is None or dtype == self.dtype:
            return self
        return _call(jnp.astype, (self, dtype), {}, lazy=False, exact=True)


class Parameter(Tensor):
    """A tensor that modules list among their parameters."""

    __slots__ = ()

    def __init__(self, data: Any = (), requires_grad: bool = True) -> None:
        self._own, self._cell = Node(as_tensor(data).array), None
        self.requires_grad = requires_grad


def _restored(kind: type[Tensor], data: np.ndarray[Any, Any], requires_grad: bool) -> Tensor:
    if issubclass(kind, Parameter):
        return Parameter(data, requires_grad)
    return as_tensor(data).requires_grad_(requires_grad)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Tensor | None, ...]:
    """The gradients in tensors that require them, leaving every `.grad` as it is."""
    inputs = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    if not all(x.requires_grad for x in inputs):
        raise RuntimeError("each input must be a parameter, or have had requires_grad_() called")
    if isinstance(outputs, Tensor) and isinstance(grad_outputs, (tuple, list)):
        outputs = [outputs]
    if not isinstance(outputs, Tensor):
        weights = [grad_outputs] if isinstance(grad_outputs, Tensor) else grad_outputs
        pairs = zip(outputs, [None] * len(outputs) if weights is None else weights, strict=True)
        with set_grad_enabled(True):
            outputs, grad_outputs = sum((y if w is None else y * w).sum() for y, w in pairs), None
    order = gradients.history(outputs._node)
    keys = [x._node.slot or x._node for x in inputs]  # A parameter may have had several values.
    targets = [node for node in order if (node.slot or node) in keys]
    find = gradients.recorded_gradients if create_graph else gradients.computed_gradients
    terms = find(order, targets, outputs._weights(grad_outputs)) if targets else ()
    sums = {node.slot or node: Slot() for node in targets}
    for node, term in zip(targets, terms):
        _accumulate(sums[node.slot or node], term)
    if sums.keys() != set(keys) and not allow_unused:
        raise RuntimeError("an input was not used; pass allow_unused=True to get None for it")
    if not (retain_graph or create_graph):
        outputs._drop_record()
    return tuple(sums[key].gradient if key in sums else None for key in keys)
