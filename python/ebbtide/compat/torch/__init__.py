"""The part of torch that Gaussian process scripts use, on the tensors of ebbtide.gp.

Importing it makes new tensors and parameters 32 bits wide, as they are in torch.
"""

import importlib
from typing import Any

import numpy as np

from ebbtide import get_num_threads, set_num_threads
from ebbtide._engine.devices import require_cpu
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._tensors import storage as _storage
from ebbtide._tensors.descriptions import TENSOR_TYPES, Device, dtype_named
from ebbtide._tensors.modes import (
    Generator,
    default_generator,
    enable_grad,
    get_rng_state,
    inference_mode,
    is_grad_enabled,
    print_options,
    set_grad_enabled,
    set_rng_state,
)
from ebbtide._tensors.tensor import legacy_tensor
from ebbtide.compat.torch import (
    _combining,
    _creation,
    _older,
    autograd,
    backends,
    cuda,
    distributions,
    linalg,
    nn,
    optim,
    special,
    utils,
)
from ebbtide.compat.torch._combining import *  # noqa: F403
from ebbtide.compat.torch._creation import *  # noqa: F403
from ebbtide.compat.torch._older import *  # noqa: F403
from ebbtide.gp import (
    Size,
    Tensor,
    get_default_dtype,
    manual_seed,
    no_grad,
    set_default_dtype,
)

__all__ = [
    "BoolTensor",
    "ByteTensor",
    "DoubleTensor",
    "FloatTensor",
    "Generator",
    "IntTensor",
    "LongTensor",
    "Size",
    "Tensor",
    "allclose",
    "autograd",
    "backends",
    "cuda",
    "default_generator",
    "device",
    "distributions",
    "double",
    "dtype",
    "e",
    "enable_grad",
    "equal",
    "finfo",
    "float32",
    "float64",
    "get_default_dtype",
    "get_num_threads",
    "get_rng_state",
    "iinfo",
    "inf",
    "inference_mode",
    "initial_seed",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_grad_enabled",
    "linalg",
    "load",
    "long",
    "manual_seed",
    "nan",
    "newaxis",
    "nn",
    "no_grad",
    "optim",
    "pi",
    "save",
    "seed",
    "set_default_device",
    "set_default_dtype",
    "set_default_tensor_type",
    "set_grad_enabled",
    "set_num_threads",
    "set_printoptions",
    "set_rng_state",
    "special",
    "uint8",
    "use_deterministic_algorithms",
    "utils",
]
__all__ += _creation.__all__
__all__ += _combining.__all__
__all__ += _older.__all__
allclose, equal = (_combining.FROM_METHODS[name] for name in ("allclose", "equal"))

dtype = np.dtype
float = float32 = np.dtype("float32")
double = float64 = np.dtype("float64")
int = int32 = np.dtype("int32")
long = int64 = np.dtype("int64")
int8, int16, uint8 = map(np.dtype, ("int8", "int16", "uint8"))
bool = np.dtype("bool")
finfo, iinfo, e, inf, nan, pi, newaxis = np.finfo, np.iinfo, np.e, np.inf, np.nan, np.pi, None
device, set_default_device = Device, require_cpu
seed, initial_seed = default_generator.seed, default_generator.initial_seed


class _TypedTensor:
    """Such as LongTensor: it makes tensors, and stands for their type in `Tensor.type`."""

    def __init__(self, name: str) -> None:
        self.dtype = np.dtype(TENSOR_TYPES[name])

    def __call__(self, *data: Any) -> Tensor:
        return legacy_tensor(data, self.dtype)

    def __instancecheck__(self, x: Any) -> Any:
        return isinstance(x, Tensor) and x.dtype == self.dtype


FloatTensor, DoubleTensor, IntTensor = map(_TypedTensor, ("Float", "Double", "Int"))
LongTensor, BoolTensor, ByteTensor = map(_TypedTensor, ("Long", "Bool", "Byte"))


def set_default_tensor_type(t: Any) -> None:
    """Sets the default type to that of a class such as `DoubleTensor`, or of its name."""
    set_default_dtype(np.dtype(dtype_named(t)))


def set_printoptions(precision: Any = None, *, sci_mode: Any = None, **options: Any) -> None:
    """Takes NumPy's `threshold`, `edgeitems` and `linewidth` too."""
    suppress = None if sci_mode is None else not sci_mode
    chosen = options | {"precision": precision, "suppress": suppress}
    print_options.update({name: x for name, x in chosen.items() if x is not None})


def use_deterministic_algorithms(mode: Any, *, warn_only: Any = False) -> None:
    """They always are."""


def save(obj: Any, f: Any) -> None:
    """In Ebbtide's own format, whatever the file is called."""
    _storage.save(obj, f)


def load(f: Any, map_location: Any = None, *, weights_only: Any = None) -> Any:
    """Reads what `save` wrote."""
    require_cpu(map_location)
    return _storage.load(f)


def __getattr__(name: str) -> Any:
    if name == "quasirandom":  # SciPy is slow to load.
        return importlib.import_module(f"{__name__}.{name}")
    if name in ("jit", "onnx"):
        raise AttributeError(f"Ebbtide does not have torch.{name}: it compiles models by itself")
    if name in _combining.FROM_METHODS:
        return _combining.FROM_METHODS[name]
    raise AttributeError(f"Ebbtide supplies only the part of torch that GP scripts use, not {name}")


set_default_dtype(float32)


_publish(__name__)
