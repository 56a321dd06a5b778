"""JAX's tools for several hosts and devices, with the meaning that they have for one of each."""

import dataclasses
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ebbtide._core import Array, as_array
from ebbtide._engine import devices, shardings
from ebbtide._engine.pytree import tree_map
from ebbtide.errors import ShapeError


class Shard(NamedTuple):
    """The part of an array that a device holds, which is all of it."""

    data: Array
    device: devices.Device = devices.CPU
    replica_id: int = 0

    @property
    def index(self) -> tuple[slice, ...]:  # type: ignore[override]
        return (slice(None),) * self.data.ndim


@dataclasses.dataclass(frozen=True)
class Format(devices.Placement):
    """A sharding, with an order of axes in memory that changes no value."""

    layout: Any = None
    sharding: Any = None


def _whole(data: Any, shape: Sequence[int] | None, dtype: Any = None) -> Array:
    x = as_array(data)
    if shape is not None and x.shape != tuple(shape):
        raise ShapeError(f"the one device needs all of the shape {tuple(shape)}, not {x.shape}")
    return x if dtype is None else x.astype(dtype)


def make_array_from_callback(
    shape: Sequence[int], sharding: Any, data_callback: Callable[[Any], Any], dtype: Any = None
) -> Array:
    return _whole(data_callback((slice(None),) * len(shape)), shape, dtype)


def make_array_from_single_device_arrays(
    shape: Sequence[int], sharding: Any, arrays: Sequence[Any], *, dtype: Any = None
) -> Array:
    (only,) = arrays
    return _whole(only, shape, dtype)


def make_array_from_process_local_data(
    sharding: Any, local_data: Any, global_shape: Sequence[int] | None = None
) -> Any:
    return tree_map(lambda x: _whole(x, global_shape), local_data)


def _create_device_mesh(mesh_shape: Sequence[int], devices: Any = None, **_: bool) -> np.ndarray:
    return shardings.make_mesh(mesh_shape, range(len(mesh_shape))).devices


def _process_allgather(in_tree: Any, tiled: bool = False) -> Any:
    return tree_map(lambda x: np.atleast_1d(x) if tiled else np.asarray(x)[None], in_tree)


def _initialize(
    coordinator_address: Any = None, num_processes: int | None = None, **_: Any
) -> None:
    if num_processes != 1:
        raise NotImplementedError("Ebbtide runs in one process, and cannot join a cluster")


def _monitoring(record: str, kind: str) -> dict[str, Any]:
    """Listeners hear what libraries record. Ebbtide records nothing of its own."""
    listeners: list[Callable[..., Any]] = []

    def announce(*event: Any, **details: Any) -> None:
        for listener in listeners:
            listener(*event, **details)

    return {
        f"record_{record}": announce,
        f"register_{record}_listener": listeners.append,
        f"unregister_{kind}_listener": listeners.remove,
    }


Array.addressable_shards = Array.global_shards = property(lambda x: [Shard(x)])  # type: ignore[attr-defined]

MODULES: dict[str, dict[str, Any]] = {
    "jax._src.distributed": {"global_state": types.SimpleNamespace(client=None, process_id=0)},
    "jax.distributed": {
        "initialize": _initialize,
        "is_initialized": lambda: False,
        "shutdown": lambda: None,
    },
    "jax.experimental.mesh_utils": {"create_device_mesh": _create_device_mesh},
    "jax.experimental.multihost_utils": {
        "assert_equal": lambda in_tree, fail_message="": None,
        "broadcast_one_to_all": lambda in_tree, is_source=None: tree_map(np.asarray, in_tree),
        "global_array_to_host_local_array": lambda global_inputs, mesh, pspecs: global_inputs,
        "host_local_array_to_global_array": lambda local_inputs, mesh, pspecs: local_inputs,
        "process_allgather": _process_allgather,
        "reached_preemption_sync_point": lambda step_id: False,
        "sync_global_devices": lambda name: None,
    },
    "jax.monitoring": {
        **_monitoring("event", "event"),
        **_monitoring("event_duration_secs", "event_duration"),
        **_monitoring("scalar", "scalar"),
    },
}
