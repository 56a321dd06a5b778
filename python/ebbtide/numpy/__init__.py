"""NumPy's functions on traceable arrays, with the interface of jax.numpy."""

# ruff: noqa: F403
import importlib
from math import e, inf, nan, pi
from typing import Any

from numpy import euler_gamma, iterable

from ebbtide._core import Array as ndarray
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide.numpy import (
    _bits,
    _creation,
    _dtypes,
    _elementwise,
    _files,
    _grids,
    _indexing,
    _joining,
    _mapping,
    _methods,
    _padding,
    _polynomials,
    _products,
    _reductions,
    _sampled,
    _searching,
    _sets,
    _shapes,
    _statistics,
    _ufunc_methods,
    _windows,
)
from ebbtide.numpy._bits import *
from ebbtide.numpy._creation import *
from ebbtide.numpy._dtypes import *
from ebbtide.numpy._elementwise import *
from ebbtide.numpy._files import *
from ebbtide.numpy._grids import *
from ebbtide.numpy._indexing import *
from ebbtide.numpy._joining import *
from ebbtide.numpy._mapping import *
from ebbtide.numpy._padding import *
from ebbtide.numpy._polynomials import *
from ebbtide.numpy._products import *
from ebbtide.numpy._reductions import *
from ebbtide.numpy._sampled import *
from ebbtide.numpy._searching import *
from ebbtide.numpy._sets import *
from ebbtide.numpy._shapes import *
from ebbtide.numpy._statistics import *
from ebbtide.numpy._ufunc_methods import *
from ebbtide.numpy._windows import *

newaxis = None
__array_api_version__ = "2024.12"

__all__ = ["e", "euler_gamma", "inf", "iterable", "nan", "ndarray", "newaxis", "pi"]
__all__ += _bits.__all__
__all__ += _creation.__all__
__all__ += _dtypes.__all__
__all__ += _elementwise.__all__
__all__ += _files.__all__
__all__ += _grids.__all__
__all__ += _indexing.__all__
__all__ += _joining.__all__
__all__ += _mapping.__all__
__all__ += _padding.__all__
__all__ += _polynomials.__all__
__all__ += _products.__all__
__all__ += _reductions.__all__
__all__ += _sampled.__all__
__all__ += _searching.__all__
__all__ += _sets.__all__
__all__ += _shapes.__all__
__all__ += _statistics.__all__
__all__ += _ufunc_methods.__all__
__all__ += _windows.__all__

_methods.attach()


def __getattr__(name: str) -> Any:
    if name in ("fft", "linalg"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"ebbtide.numpy (jax.numpy) does not provide {name!r}")


_publish(__name__)
