"""Meshes and shardings. With one device, every mesh axis has size 1 and every array is whole."""

import contextlib
import dataclasses
import enum
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ebbtide._engine.devices import CPU, Device, Placement


class AxisType(enum.Enum):
    """Who decides how arrays are split along a mesh axis."""

    Auto = enum.auto()
    Explicit = enum.auto()
    Manual = enum.auto()


class _Partition(enum.Enum):
    UNCONSTRAINED = enum.auto()


class PartitionSpec:
    """For each axis of an array, the names of the mesh axes that it is split over, or None."""

    UNCONSTRAINED = _Partition.UNCONSTRAINED

    def __init__(self, *partitions: Any) -> None:
        self.partitions = tuple(tuple(x) if isinstance(x, list) else x for x in partitions)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.partitions)

    def __len__(self) -> int:
        return len(self.partitions)

    def __getitem__(self, index: Any) -> Any:
        return self.partitions[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PartitionSpec | tuple) and self.partitions == tuple(other)

    def __hash__(self) -> int:
        return hash(self.partitions)

    def __repr__(self) -> str:
        return f"P{self.partitions!r}"

    def axis_names(self) -> list[Any]:
        groups = (x if isinstance(x, tuple) else (x,) for x in self.partitions)
        return [x for group in groups for x in group if x not in (None, self.UNCONSTRAINED)]


class AbstractMesh:
    """The names and sizes of a mesh's axes."""

    def __init__(
        self, axis_sizes: Sequence[int], axis_names: Sequence[Any], axis_types: Any = None
    ) -> None:
        self.axis_sizes, self.axis_names = tuple(axis_sizes), tuple(axis_names)
        if len(self.axis_sizes) != len(self.axis_names):
            raise ValueError(f"a mesh of the shape {axis_sizes} cannot have the axes {axis_names}")
        types = (axis_types,) if isinstance(axis_types, AxisType) else axis_types
        self.axis_types = tuple(types or [AxisType.Auto] * len(self.axis_names))

    shape = property(lambda self: dict(zip(self.axis_names, self.axis_sizes)))
    shape_tuple = property(lambda self: tuple(self.shape.items()))
    size = property(lambda self: 0 if self.empty else math.prod(self.axis_sizes))
    empty = property(lambda self: not self.axis_names)
    auto_axes = property(lambda self: self._axes_of(AxisType.Auto))
    explicit_axes = property(lambda self: self._axes_of(AxisType.Explicit))
    manual_axes = property(lambda self: self._axes_of(AxisType.Manual))
    are_all_axes_auto = property(lambda self: set(self.axis_types) == {AxisType.Auto})
    are_all_axes_explicit = property(lambda self: set(self.axis_types) == {AxisType.Explicit})

    @property
    def abstract_mesh(self) -> "AbstractMesh":
        return AbstractMesh(self.axis_sizes, self.axis_names, self.axis_types)

    def _axes_of(self, kind: AxisType) -> tuple[Any, ...]:
        return tuple(name for name, x in zip(self.axis_names, self.axis_types) if x == kind)

    def _key(self) -> tuple[Any, ...]:
        return type(self), self.shape_tuple, self.axis_types

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AbstractMesh) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        axes = ", ".join(f"{name!r}: {size}" for name, size in self.shape_tuple)
        return f"{type(self).__name__}({axes})"


class Mesh(AbstractMesh, contextlib.ContextDecorator):
    """An array of devices with named axes. As a context, it is the current mesh."""

    def __init__(self, devices: Any, axis_names: Any, axis_types: Any = None) -> None:
        self.devices = np.array(devices, object)
        if self.devices.size != 1:
            raise ValueError(f"a mesh of {self.devices.size} devices was asked for; there is one")
        names = (axis_names,) if isinstance(axis_names, str) else axis_names
        super().__init__(self.devices.shape, names, axis_types)

    local_devices = property(lambda self: [CPU])

    def __enter__(self) -> "Mesh":
        _current.meshes += (self,)
        return self

    def __exit__(self, *_: object) -> None:
        _current.meshes = _current.meshes[:-1]


class _Current(threading.local):
    meshes: tuple[AbstractMesh, ...] = (AbstractMesh((), ()),)


_current = _Current()


def get_mesh() -> AbstractMesh:
    """The current mesh, which is empty if none has been set."""
    return _current.meshes[-1]


def get_abstract_mesh() -> AbstractMesh:
    """The axes of the current mesh."""
    return get_mesh().abstract_mesh


class set_mesh(contextlib.ContextDecorator):
    """Makes a mesh current on this thread: from now on, or for the block of a `with`."""

    def __init__(self, mesh: AbstractMesh | None) -> None:
        self._before = _current.meshes
        _current.meshes = (*self._before[:-1], AbstractMesh((), ()) if mesh is None else mesh)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _current.meshes = self._before


def make_mesh(
    axis_shapes: Sequence[int], axis_names: Any, axis_types: Any = None, *, devices: Any = None
) -> Mesh:
    """A mesh of the one device."""
    return Mesh(np.full(axis_shapes, CPU, object), axis_names, axis_types)


class Sharding(Placement):
    """How an array is laid out over devices."""

    is_fully_replicated = is_fully_addressable = True
    num_devices, memory_kind = 1, "device"
    device_set = addressable_devices = property(lambda self: {CPU})

    _device_assignment = _addressable_device_assignment = (CPU,)

    def shard_shape(self, global_shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(global_shape)

    def devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, tuple[slice, ...]]:
        return {CPU: (slice(None),) * len(global_shape)}

    addressable_devices_indices_map = devices_indices_map

    def is_equivalent_to(self, other: "Sharding", ndim: int) -> bool:
        return isinstance(other, Sharding)


@dataclasses.dataclass(frozen=True)
class SingleDeviceSharding(Sharding):
    """The whole array on one device."""

    device: Device
    memory_kind: str = dataclasses.field(default="device", compare=False)


@dataclasses.dataclass(frozen=True)
class NamedSharding(Sharding):
    """An array's axes split over those of a mesh."""

    mesh: AbstractMesh
    spec: PartitionSpec
    memory_kind: str = dataclasses.field(default="device", compare=False)

    def update(self, **changes: Any) -> "NamedSharding":
        return dataclasses.replace(self, **changes)

    def __post_init__(self) -> None:
        names = self.spec.axis_names()
        if not set(names) <= set(self.mesh.axis_names) or len(set(names)) < len(names):
            raise ValueError(f"{self.spec} must name distinct axes of {self.mesh}")


WHOLE = SingleDeviceSharding(CPU)
