"""How a solve ended."""

from typing import Any, ClassVar

import ebbtide.numpy as xp
from ebbtide._core import Array, is_traced
from ebbtide._ext import by_name
from ebbtide._ext.enums import OdeResult
from ebbtide.module import Module

_MESSAGES = {
    "successful": "",
    "event_occurred": "An event ended the solve.",
    "max_steps_reached": "The maximum number of solver steps was reached. Try raising max_steps.",
    "dt_min_reached": "The minimum step size was reached.",
    "nonfinite": "The state or the function became NaN.",
    "nonlinear_divergence": "A nonlinear solve did not converge.",
    "nonlinear_max_steps_reached": "A nonlinear solve reached its maximum number of steps.",
    "max_steps_rejected": "More rejected steps were waiting than store_rejected_steps.",
    # Scripts compare with these too, though no built-in solver ends so.
    "singular": "A linear system was singular.",
    "internal_error": "The solver failed.",
}
# Those of the ODE solvers come first, with the numbers that C gives them.
_NAMES = list(by_name(OdeResult) | _MESSAGES)


class RESULTS(Module):
    """How a solve ended. Comparing two gives an array; `RESULTS[result]` is its message."""

    _value: Any

    successful: ClassVar["RESULTS"]
    event_occurred: ClassVar["RESULTS"]
    discrete_terminating_event_occurred: ClassVar["RESULTS"]
    max_steps_reached: ClassVar["RESULTS"]
    dt_min_reached: ClassVar["RESULTS"]
    nonfinite: ClassVar["RESULTS"]
    nonlinear_divergence: ClassVar["RESULTS"]
    nonlinear_max_steps_reached: ClassVar["RESULTS"]
    max_steps_rejected: ClassVar["RESULTS"]
    singular: ClassVar["RESULTS"]
    internal_error: ClassVar["RESULTS"]

    def __class_getitem__(cls, result: "RESULTS") -> Any:
        return _look_up([_MESSAGES[name] for name in _NAMES], xp.asarray(result._value).tolist())

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, RESULTS):
            raise ValueError(f"compare a result with one of RESULTS, not with {other!r}")
        return xp.equal(self._value, other._value)

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __hash__(self) -> int:
        return hash(int(self._value))

    def __repr__(self) -> str:
        if is_traced(self._value):
            return "RESULTS<traced>"
        return f"RESULTS<{_look_up(_NAMES, xp.asarray(self._value).tolist())}>"

    @classmethod
    def where(cls, condition: Any, a: "RESULTS", b: "RESULTS") -> "RESULTS":
        return cls(xp.where(condition, a._value, b._value))


def _look_up(texts: list[str], codes: Any) -> Any:
    return [_look_up(texts, code) for code in codes] if isinstance(codes, list) else texts[codes]


for _code, _name in enumerate(_NAMES):
    setattr(RESULTS, _name, RESULTS(_code))
RESULTS.discrete_terminating_event_occurred = RESULTS.event_occurred


def is_successful(result: RESULTS) -> Array:
    """Whether a result says that the solve reached its end."""
    return result == RESULTS.successful


def is_event(result: RESULTS) -> Array:
    """Whether a result says that an event ended the solve."""
    return result == RESULTS.event_occurred


def is_okay(result: RESULTS) -> Array:
    """Whether a result says that the solve finished, or was ended by an event."""
    return is_successful(result) | is_event(result)
