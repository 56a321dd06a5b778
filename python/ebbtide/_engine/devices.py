"""Devices. There is one, the CPU, and its cores are used through threads."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from ebbtide import _core
from ebbtide._engine.pytree import tree_map
from ebbtide.errors import TracerArrayConversionError

T = TypeVar("T")


class Placement:
    """Somewhere that an array can be put: the device, or a sharding over it."""


@dataclass(frozen=True, repr=False)
class Device(Placement):
    """The machine's processor, which is the only device."""

    id: int = 0
    platform: str = "cpu"
    device_kind: str = "cpu"
    process_index: int = 0

    def default_memory(self) -> SimpleNamespace:
        return SimpleNamespace(kind="device")

    def addressable_memories(self) -> list[SimpleNamespace]:
        return [self.default_memory()]

    def memory_stats(self) -> None:
        """None, as for JAX's CPU. `ebbtide.memory` has the figures."""

    def __repr__(self) -> str:
        return f"CpuDevice(id={self.id})"


CPU = Device()


def require_cpu(platform: Any) -> None:
    """Accepts None, our device, or a list of platforms, separated by commas, that has the CPU."""
    if not platform or isinstance(platform, Placement):
        return
    if "cpu" not in [name.strip().split(":")[0] for name in str(platform).lower().split(",")]:
        raise RuntimeError(
            f"the platform {platform!r} was asked for, but Ebbtide runs on CPUs only"
        )


def devices(backend: str | None = None) -> list[Device]:
    """The list of devices."""
    require_cpu(backend)
    return [CPU]


def local_devices(process_index: int | None = None, backend: str | None = None) -> list[Device]:
    """The list of this process's devices."""
    return devices(backend)


def device_count(backend: str | None = None) -> int:
    """How many devices there are."""
    return len(devices(backend))


local_device_count = device_count


def default_backend() -> str:
    """The platform that work runs on, which is always "cpu"."""
    return "cpu"


def process_count(backend: str | None = None) -> int:
    """How many processes share the devices, which is always 1."""
    return 1


def process_index(backend: str | None = None) -> int:
    """This process's place among those that share the devices, which is always 0."""
    return 0


def device_put(
    x: Any, device: Any = None, *, src: Any = None, donate: bool = False, may_alias: Any = None
) -> Any:
    """The pytree with its leaves as arrays."""
    tree_map(require_cpu, device)
    return tree_map(_core.as_array, x)


def _on_host(leaf: Any) -> Any:
    try:
        return np.asarray(leaf) if type(leaf) is _core.Array else leaf
    except TracerArrayConversionError:
        return leaf


def device_get(x: Any) -> Any:
    """The pytree with its arrays as NumPy's, but for traced ones that NumPy cannot take."""
    return tree_map(_on_host, x)


def block_until_ready(x: T) -> T:
    """Returns x: every call has finished by the time that it returns."""
    return x


def effects_barrier() -> None:
    """Returns at once, since effects are never left pending."""
