"""Settings, each a context manager that holds for its thread."""

import threading
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ebbtide._ext import linop
from ebbtide._tensors.modes import setting_keepers

__all__ = [
    "cg_tolerance",
    "cholesky_jitter",
    "cholesky_max_tries",
    "ciq_samples",
    "debug",
    "detach_test_caches",
    "deterministic_probes",
    "eval_cg_tolerance",
    "fast_computations",
    "fast_pred_samples",
    "fast_pred_var",
    "lazily_evaluate_kernels",
    "max_cg_iterations",
    "max_cholesky_size",
    "max_eager_kernel_size",
    "max_lanczos_quadrature_iterations",
    "max_preconditioner_size",
    "max_root_decomposition_size",
    "memory_efficient",
    "min_preconditioning_size",
    "minres_tolerance",
    "num_contour_quadrature",
    "num_gauss_hermite_locs",
    "num_likelihood_samples",
    "num_trace_samples",
    "preconditioner_tolerance",
    "prior_mode",
    "skip_posterior_variances",
    "terminate_cg_by_size",
    "trace_mode",
    "tridiagonal_jitter",
    "use_toeplitz",
    "variational_cholesky_jitter",
    "verbose_linalg",
]


class _Overrides(threading.local):
    def __init__(self) -> None:
        self.values: dict[type, Any] = {}


_overrides = _Overrides()


class _Value:
    default: ClassVar[Any]

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def value(cls) -> Any:
        return _overrides.values.get(cls, cls.default)

    def __enter__(self) -> None:
        self._before = _overrides.values
        _overrides.values = self._before | {type(self): self._value}

    def __exit__(self, *exception: object) -> None:
        _overrides.values = self._before


class _Flag(_Value):
    default = False

    def __init__(self, state: bool = True) -> None:
        super().__init__(state)

    @classmethod
    def on(cls) -> bool:
        return bool(cls.value())

    @classmethod
    def off(cls) -> bool:
        return not cls.value()


class num_likelihood_samples(_Value):
    """How many samples pass through a deep model, or through a likelihood with no closed form."""

    default = 10


class num_gauss_hermite_locs(_Value):
    """The number of points in a likelihood's quadrature."""

    default = 20


class prior_mode(_Flag):
    """Exact models give their prior, not their posterior."""


class debug(_Flag):
    """Exact models in training mode insist on their training inputs."""

    default = True


class _ByType(_Value):
    def __init__(self, float_value: float | None = None, double_value: float | None = None) -> None:
        given = {"float32": float_value, "float64": double_value}
        super().__init__({name: self.value(name) if x is None else x for name, x in given.items()})

    @classmethod
    def value(cls, dtype: Any = "float32") -> float:
        return super().value()[np.dtype(dtype).name]


class variational_cholesky_jitter(_ByType):
    """The `jitter_val` of strategies that were given none."""

    default: ClassVar[dict[str, float]] = {"float32": 1e-4, "float64": 1e-6}


class cholesky_jitter(_ByType):
    """What is first added to a matrix that is not positive definite. It grows tenfold."""

    default: ClassVar[dict[str, float]] = {"float32": 1e-6, "float64": 1e-8}


class cholesky_max_tries(_Value):
    """How many times a growing jitter is tried."""

    default = 3


def jitter_settings() -> tuple[Any, Any]:
    return _overrides.values.get(cholesky_jitter), _overrides.values.get(cholesky_max_tries)


def _with_current_jitter(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` under the jitter settings of now, whenever it is called."""
    if cholesky_jitter not in _overrides.values and cholesky_max_tries not in _overrides.values:
        return function
    firsts = {name: cholesky_jitter.value(name) for name in cholesky_jitter.default}
    tries = cholesky_max_tries.value()

    def call(*operands: Any) -> Any:
        wide = any(x.dtype == np.float64 for x in operands)
        before = linop.swap_jitter(firsts["float64" if wide else "float32"], tries)
        try:
            return function(*operands)
        finally:
            linop.swap_jitter(*before)

    return call


setting_keepers.append(_with_current_jitter)


class _Approximation(_Flag):
    """Tunes an approximation in GPyTorch. Every answer here is exact, so it does nothing."""

    def __init__(self, state: Any = True, *args: Any, **kwargs: Any) -> None:
        super().__init__(state)


class cg_tolerance(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class eval_cg_tolerance(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class fast_computations(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class fast_pred_samples(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class fast_pred_var(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class lazily_evaluate_kernels(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class max_cg_iterations(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class max_cholesky_size(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class max_eager_kernel_size(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class max_lanczos_quadrature_iterations(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class max_preconditioner_size(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class max_root_decomposition_size(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class memory_efficient(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class num_trace_samples(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class use_toeplitz(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class ciq_samples(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class detach_test_caches(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class deterministic_probes(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class min_preconditioning_size(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class minres_tolerance(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class num_contour_quadrature(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class preconditioner_tolerance(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class skip_posterior_variances(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class terminate_cg_by_size(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class trace_mode(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class tridiagonal_jitter(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""


class verbose_linalg(_Approximation):
    """Tunes an approximation in GPyTorch. Answers here are exact, so it changes nothing."""
