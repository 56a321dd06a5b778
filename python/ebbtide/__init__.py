"""Ebbtide: trace, differentiate and compile many numerical models in flat memory."""

import importlib as _importlib
from typing import Any as _Any

from ebbtide import errors, numpy, tree, tree_util, typing
from ebbtide._core import Array
from ebbtide._engine import array_methods as _array_methods  # noqa: F401
from ebbtide._engine.array_types import ShapeDtypeStruct
from ebbtide._engine.caches import clear_caches
from ebbtide._engine.config import (
    check_tracer_leaks,
    checking_indices,
    checking_leaks,
    config,
    debug_infs,
    debug_nans,
    default_device,
    default_matmul_precision,
    disable_jit,
    enable_x64,
    get_backend,
    get_num_threads,
    log_compiles,
    numpy_dtype_promotion,
    numpy_rank_promotion,
    set_backend,
    set_num_threads,
)
from ebbtide._engine.devices import (
    Device,
    block_until_ready,
    default_backend,
    device_count,
    device_get,
    device_put,
    devices,
    effects_barrier,
    local_device_count,
    local_devices,
    process_count,
    process_index,
)
from ebbtide._engine.jit import ensure_compile_time_eval, jit, named_call, named_scope
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._sweep import SweepFailure, SweepResults, sweep
from ebbtide._transforms.batching import vmap
from ebbtide._transforms.callbacks import pure_callback
from ebbtide._transforms.custom import custom_gradient, custom_jvp, custom_vjp
from ebbtide._transforms.derivatives import float0, grad, hessian, jacfwd, jacrev, value_and_grad
from ebbtide._transforms.implicit import closure_convert
from ebbtide._transforms.linear import jvp, linear_transpose, linearize, vjp
from ebbtide._transforms.staging import checkpoint, eval_shape

jacobian = jacrev
remat = checkpoint

__version__ = "0.1.0"

__all__ = [
    "Array",
    "Device",
    "ShapeDtypeStruct",
    "SweepFailure",
    "SweepResults",
    "block_until_ready",
    "check_tracer_leaks",
    "checking_indices",
    "checking_leaks",
    "checkpoint",
    "clear_caches",
    "closure_convert",
    "config",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "debug_infs",
    "debug_nans",
    "default_backend",
    "default_device",
    "default_matmul_precision",
    "device_count",
    "device_get",
    "device_put",
    "devices",
    "disable_jit",
    "effects_barrier",
    "enable_x64",
    "ensure_compile_time_eval",
    "errors",
    "eval_shape",
    "float0",
    "get_backend",
    "get_num_threads",
    "grad",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "linear_transpose",
    "linearize",
    "local_device_count",
    "local_devices",
    "log_compiles",
    "named_call",
    "named_scope",
    "numpy",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "process_count",
    "process_index",
    "pure_callback",
    "remat",
    "set_backend",
    "set_num_threads",
    "sweep",
    "tree",
    "tree_util",
    "typing",
    "value_and_grad",
    "vjp",
    "vmap",
]


def __getattr__(name: str) -> _Any:
    """Subpackages load when they are first used."""
    if not name.startswith("_"):
        try:
            return _importlib.import_module(f"{__name__}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{__name__}.{name}":
                raise
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_publish(__name__)
