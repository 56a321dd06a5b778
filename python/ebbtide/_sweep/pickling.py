"""How work and results travel: by name where pickle can, so that a class stays the same class,
and otherwise by value, with cloudpickle."""

import functools
import pickle
from typing import Any

PROTOCOL = 5


def _by_name(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value, PROTOCOL)
    except (pickle.PicklingError, AttributeError, TypeError):
        return None


def by_value(value: Any) -> bytes:
    import cloudpickle

    return bytes(cloudpickle.dumps(value, PROTOCOL))


def dumps(value: Any) -> bytes:
    return _by_name(value) or by_value(value)


class Parcel:
    """Carries a value past a pickler that may not take lambdas, and is free if none is met."""

    def __init__(self, value: Any = None, pickled: bytes | None = None) -> None:
        self._value, self._pickled = value, pickled

    def open(self) -> Any:
        return self._value if self._pickled is None else pickle.loads(self._pickled)

    @functools.cached_property
    def _contents(self) -> tuple[Any, bytes | None]:
        # What needs no help is left to the executor, which knows what its workers can import.
        if self._pickled is not None or _by_name(self._value):
            return self._value, self._pickled
        return None, by_value(self._value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, self._contents
