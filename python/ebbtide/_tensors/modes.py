"""What governs new tensors: gradient tracking, the default type, and the random stream."""

import functools
import inspect
import itertools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

import ebbtide
from ebbtide import _core
from ebbtide._engine.devices import require_cpu

T = TypeVar("T")
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")
FIRST_SEED = int.from_bytes(os.urandom(4))


print_options: dict[str, Any] = {"precision": 4}


class Generator:
    """A stream of random draws, which functions that draw take as `generator`."""

    def __init__(self, device: Any = None) -> None:
        require_cpu(device)
        self.manual_seed(FIRST_SEED)

    def manual_seed(self, seed: int) -> "Generator":
        return self.set_state((int(seed), 0))

    def seed(self) -> int:
        """Starts again from a seed that cannot be foreseen, and gives that."""
        return self.manual_seed(int.from_bytes(os.urandom(4))).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> tuple[int, int]:
        """What `set_state` needs to repeat the draws from here on."""
        state = self._seed, next(self._draws)
        self.set_state(state)
        return state

    def set_state(self, new_state: tuple[int, int]) -> "Generator":
        self._seed, self._draws = new_state[0], itertools.count(new_state[1])
        return self

    def _next_key(self) -> _core.Array:
        words = np.array([self._seed >> 32 & 0xFFFFFFFF, self._seed & 0xFFFFFFFF], np.uint32)
        count = _core.as_array(np.uint32(next(self._draws) & 0xFFFFFFFF))  # So one program serves.
        return ebbtide.random.fold_in(words, count)


default_generator = Generator()


class _Thread(threading.local):
    tracks_gradients = True
    generator = default_generator
    outer_x64: bool | None = None  # The user's setting, while `wide_types` overrides it.


class _Process:
    default_dtype: np.dtype[Any] | None = None
    checks_gradients = False


_thread = _Thread()


def is_grad_enabled() -> bool:
    """Whether this thread's results carry gradients."""
    return _thread.tracks_gradients


class set_grad_enabled:
    """Takes effect at once, and is undone if it is used as a context manager."""

    def __init__(self, mode: bool) -> None:
        self._before, _thread.tracks_gradients = _thread.tracks_gradients, bool(mode)

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        _thread.tracks_gradients = self._before


def checks_gradients() -> bool:
    return _Process.checks_gradients


class set_detect_anomaly:
    """Makes a gradient that has a NaN an error: at once, and until any `with` block of it ends."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before, _Process.checks_gradients = checks_gradients(), bool(mode and check_nan)

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        _Process.checks_gradients = self._before


class _GradMode:
    """A context manager, or a decorator with or without parentheses."""

    _mode: bool

    def __new__(cls, function: Any = None) -> Any:
        return cls()(function) if callable(function) else super().__new__(cls)

    def __init__(self) -> None:
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before.append(_thread.tracks_gradients)
        _thread.tracks_gradients = self._mode

    def __exit__(self, *exception: object) -> None:
        _thread.tracks_gradients = self._before.pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with set_grad_enabled(self._mode):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            resume, sent = self(function(*args, **kwargs).send), None
            try:
                while True:
                    sent = yield resume(sent)
            except StopIteration as end:
                return end.value

        return functools.wraps(function)(
            generate if inspect.isgeneratorfunction(function) else call
        )


class no_grad(_GradMode):
    """A context manager or decorator, within which results carry no gradient."""

    _mode = False


class enable_grad(_GradMode):
    """A context manager or decorator, within which results carry gradients again."""

    _mode = True


class inference_mode(_GradMode):
    """As `no_grad`, unless `mode` is false."""

    def __new__(cls, mode: Any = True) -> Any:
        return super().__new__(cls, mode)

    def __init__(self, mode: bool = True) -> None:
        super().__init__()
        self._mode = not mode


class wide_types:
    """Tensors keep 64-bit types whatever `jax_enable_x64` says, as torch's do."""

    __slots__ = ("_outer", "_override")

    def __enter__(self) -> None:
        self._outer = _thread.outer_x64
        if self._outer is None:
            _thread.outer_x64 = _core.x64_enabled()
        self._override = _core.override_switch(_core.X64, True)

    def __exit__(self, *exception: object) -> None:
        _core.override_switch(_core.X64, self._override)
        _thread.outer_x64 = self._outer


def get_default_dtype() -> np.dtype[Any]:
    """The type of new floating-point tensors."""
    if _Process.default_dtype is not None:
        return _Process.default_dtype
    x64 = _core.x64_enabled() if _thread.outer_x64 is None else _thread.outer_x64
    return FLOAT64 if x64 else FLOAT32


def set_default_dtype(dtype: Any) -> None:
    """Sets the type of new parameters. None makes it follow `jax_enable_x64` again."""
    if dtype is not None and np.dtype(dtype) not in (FLOAT32, FLOAT64):
        raise TypeError(f"the default type must be float32 or float64, not {dtype}")
    _Process.default_dtype = None if dtype is None else np.dtype(dtype)


def manual_seed(seed: int) -> Generator:
    """Fixes every later random initial value, sample and shuffle."""
    return default_generator.manual_seed(seed)


def get_rng_state() -> tuple[int, int]:
    """What `set_rng_state` needs to repeat the draws from here on."""
    return default_generator.get_state()


def set_rng_state(new_state: tuple[int, int]) -> None:
    """Puts the random stream back to a state from `get_rng_state`."""
    default_generator.set_state(new_state)


def next_key() -> _core.Array:
    return _thread.generator._next_key()


def taking_generator(draw: Callable[..., T]) -> Callable[..., T]:
    """Adds the keyword `generator`."""

    @functools.wraps(draw)
    def from_generator(*args: Any, generator: Generator | None = None, **options: Any) -> T:
        before, _thread.generator = _thread.generator, generator or _thread.generator
        try:
            return draw(*args, **options)
        finally:
            _thread.generator = before

    return from_generator


# Each makes a function keep some settings of now, as deferred work runs later.
setting_keepers: list[Callable[[Callable[..., Any]], Callable[..., Any]]] = []


def under_current_settings(function: Callable[..., Any]) -> Callable[..., Any]:
    for keep in setting_keepers:
        function = keep(function)
    return function
