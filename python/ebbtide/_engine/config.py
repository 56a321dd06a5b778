"""Settings, under JAX's names and environment variables."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from ebbtide import _core
from ebbtide._engine.devices import require_cpu
from ebbtide._ext import by_name
from ebbtide._ext.enums import Backend

# A thread may override these.
_SWITCHES = {
    "jax_enable_x64": _core.X64,
    "jax_check_tracer_leaks": _core.CHECK_LEAKS,
    "jax_disable_jit": _core.DISABLE_JIT,
    "jax_numpy_dtype_promotion": _core.DTYPE_PROMOTION,
    "jax_numpy_rank_promotion": _core.RANK_PROMOTION,
}
_POSITIONS = {
    "jax_numpy_dtype_promotion": ("standard", "strict"),
    "jax_numpy_rank_promotion": ("allow", "warn", "raise"),
}

_CHECKS = ("jax_debug_nans", "jax_debug_infs", "jax_check_indices")
_PLATFORMS = ("jax_platform_name", "jax_platforms", "jax_default_device")

# Any other value would change answers, or promise errors that we do not raise.
_FIXED = {
    "jax_debug_key_reuse": (False,),
    "jax_default_prng_impl": ("threefry2x32",),
    "jax_high_dynamic_range_gumbel": (False,),
    "jax_legacy_prng_key": ("allow",),
    "jax_random_seed_offset": (0,),
    "jax_threefry_partitionable": (True,),
}

# These steer XLA or diagnostics, and cannot change an answer here.
_HARMLESS = {
    "jax_captured_constants_report_frames": 0,
    "jax_captured_constants_warn_bytes": -1,
    "jax_compilation_cache_dir": None,
    "jax_compilation_cache_include_metadata_in_key": False,
    "jax_compilation_cache_max_size": -1,
    "jax_compiler_enable_remat_pass": True,
    "jax_cpu_collectives_implementation": None,
    "jax_cpu_enable_async_dispatch": False,
    "jax_debug_log_modules": "",
    "jax_default_matmul_precision": None,
    "jax_disable_most_optimizations": False,
    "jax_enable_checks": False,
    "jax_enable_compilation_cache": False,
    "jax_enable_custom_prng": False,
    "jax_enable_pgle": False,
    "jax_exec_time_optimization_effort": 0.0,
    "jax_explain_cache_misses": False,
    "jax_include_full_tracebacks_in_locations": True,
    "jax_log_checkpoint_residuals": False,
    "jax_log_compiles": False,
    "jax_logging_level": None,
    "jax_memory_fitting_effort": 0.0,
    "jax_memory_fitting_level": "UNKNOWN",
    "jax_num_cpu_devices": 1,
    "jax_optimization_level": "UNKNOWN",
    "jax_persistent_cache_enable_xla_caches": None,
    "jax_persistent_cache_min_compile_time_secs": 0,
    "jax_persistent_cache_min_entry_size_bytes": 0,
    "jax_pprint_use_color": False,
    "jax_raise_persistent_cache_errors": False,
    "jax_softmax_custom_jvp": False,
    "jax_threefry_gpu_kernel_lowering": False,
    "jax_traceback_filtering": "off",
    "jax_traceback_in_locations_limit": 10,
    "jax_transfer_guard": None,
    "jax_transfer_guard_device_to_device": None,
    "jax_transfer_guard_device_to_host": None,
    "jax_transfer_guard_host_to_device": None,
    "jax_use_direct_linearize": True,
    "jax_use_shardy_partitioner": True,
}

_BACKENDS = by_name(Backend)


def _truth(name: str, value: Any) -> bool:
    if not isinstance(value, str):
        return bool(value)
    if value.lower() in ("1", "true", "t", "yes", "y", "on"):
        return True
    if value.lower() in ("", "0", "false", "f", "no", "n", "off"):
        return False
    raise ValueError(f"{name} must be true or false, not {value!r}")


def _position(name: str, value: Any) -> int:
    if name not in _POSITIONS:
        return _truth(name, value)
    if value not in _POSITIONS[name]:
        raise ValueError(f"{name} must be one of {', '.join(_POSITIONS[name])}, not {value!r}")
    return _POSITIONS[name].index(value)


class Config:
    """Read a setting as an attribute, and change it with `update`."""

    __slots__ = ("_chosen", "_values")

    def __init__(self) -> None:
        fixed = {name: allowed[0] for name, allowed in _FIXED.items()}
        values = _HARMLESS | fixed | dict.fromkeys(_CHECKS, False) | dict.fromkeys(_PLATFORMS)
        self._values: dict[str, Any] = values
        self._chosen: set[str] = set()

    def update(self, name: str, val: Any) -> None:
        self.read(name)
        self._chosen.add(name)
        if name in _SWITCHES:
            _core.set_switch(_SWITCHES[name], _position(name, val))
        elif name in _CHECKS:
            self._set_check(name, _truth(name, val))
        elif name in _FIXED:
            wanted = _truth(name, val) if isinstance(self._values[name], bool) else val
            if wanted not in _FIXED[name]:
                raise NotImplementedError(f"Ebbtide supports only {name}={self._values[name]!r}")
        else:
            if name in _PLATFORMS:
                require_cpu(val)
            self._values[name] = val

    def _set_check(self, name: str, on: bool) -> None:
        if on != self._values[name]:
            _core.record_sites(on)
        self._values[name] = on
        _core.set_checks(*(self._values[check] for check in _CHECKS))

    def read(self, name: str) -> Any:
        if name in _SWITCHES:
            return _POSITIONS.get(name, (False, True))[_core.get_switch(_SWITCHES[name])]
        if name in self._values:
            return self._values[name]
        raise AttributeError(f"Ebbtide has no setting {name!r}")

    def __getattr__(self, name: str) -> Any:
        return self.read(name)

    @property
    def x64_enabled(self) -> bool:
        return _core.x64_enabled()

    @property
    def values(self) -> dict[str, Any]:
        return {name: self.read(name) for name in (*_SWITCHES, *self._values)}

    def parse_flags_with_absl(self) -> None:
        """Does nothing: no setting is read from the command line."""

    config_with_absl = parse_flags_with_absl


config = Config()

_variables_read: dict[str, str] = {}


def read_environment(*, as_jax: bool) -> None:
    """Applies the variables that have changed since the last time.

    Scripts set them just before `import jax`, when Ebbtide has long been loaded. The choice of
    platform and the like are meant for JAX alone, so `import ebbtide` does not look at them.
    """
    for name in (*_SWITCHES, *_CHECKS, *((*_PLATFORMS, *_FIXED) if as_jax else ())):
        value = os.environ.get(name.upper())
        if value and value != _variables_read.get(name):
            config.update(name, value)
            _variables_read[name] = value


read_environment(as_jax=False)


def default_to_32_bits() -> None:
    if "jax_enable_x64" not in config._chosen:
        _core.set_switch(_core.X64, False)


def _scoped(name: str, default: Any = True) -> Callable[..., Any]:
    @contextlib.contextmanager
    def for_thread(new_val: Any = default) -> Iterator[None]:
        before = _core.override_switch(_SWITCHES[name], _position(name, new_val))
        try:
            yield
        finally:
            _core.override_switch(_SWITCHES[name], before)

    @contextlib.contextmanager
    def for_process(new_val: Any = default) -> Iterator[None]:
        before = config.read(name)
        config.update(name, new_val)
        try:
            yield
        finally:
            config.update(name, before)

    scoped = for_thread if name in _SWITCHES else for_process
    scoped.__doc__ = f"A context within which the setting `{name}` is `new_val`."
    return scoped


enable_x64 = _scoped("jax_enable_x64")
disable_x64 = _scoped("jax_enable_x64", False)
check_tracer_leaks = checking_leaks = _scoped("jax_check_tracer_leaks")
debug_nans = _scoped("jax_debug_nans")
debug_infs = _scoped("jax_debug_infs")
checking_indices = _scoped("jax_check_indices")
default_device = _scoped("jax_default_device")
default_matmul_precision = _scoped("jax_default_matmul_precision")
enable_checks = _scoped("jax_enable_checks")
enable_custom_prng = _scoped("jax_enable_custom_prng")
threefry_partitionable = _scoped("jax_threefry_partitionable")
transfer_guard = _scoped("jax_transfer_guard")
log_compiles = _scoped("jax_log_compiles")
numpy_dtype_promotion = _scoped("jax_numpy_dtype_promotion")
numpy_rank_promotion = _scoped("jax_numpy_rank_promotion")


def disable_jit(disable: bool = True) -> Any:
    """A context within which `jit` calls its function as it is, and control flow is Python's."""
    return _scoped("jax_disable_jit")(disable)


def set_num_threads(count: int | None) -> None:
    """Caps the threads that one call may use, the caller's included. None restores the default."""
    if count is not None and count < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}")
    _core.set_num_threads(count or 0)


def get_num_threads() -> int:
    """How many threads Ebbtide may use."""
    return int(_core.get_num_threads())


def set_backend(name: str) -> None:
    """Chooses how programs are compiled from now on: "auto", "interpreter" or "native"."""
    if name not in _BACKENDS:
        raise ValueError(f"the back end must be one of {', '.join(_BACKENDS)}, not {name!r}")
    _core.set_backend(_BACKENDS[name])


def get_backend() -> str:
    """The back end that compiles programs."""
    return next(name for name, number in _BACKENDS.items() if number == _core.get_backend())
