"""What became of an item, and how that travels and is stored."""

import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

PICKLE_PROTOCOL = 5


@dataclass(frozen=True)
class SweepFailure:
    """Stands in for the result of an item that failed. It is false in a condition."""

    index: int
    error: str
    traceback: str

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"SweepFailure(index={self.index}, error={self.error!r})"


class SweepResults(list[Any]):
    """The results in the order of the items."""

    @property
    def failures(self) -> list[SweepFailure]:
        return [result for result in self if isinstance(result, SweepFailure)]


class Outcome(NamedTuple):
    """A failure is kept as text, since a live exception would keep its model's memory."""

    result: Any = None
    pickled: bytes | None = None
    error: str | None = None
    traceback: str = ""

    @staticmethod
    def of_error(error: BaseException) -> "Outcome":
        import traceback

        summary = f"{type(error).__name__}: {error}"
        texts = summary, "".join(traceback.format_exception(error))
        summary, details = (text.encode(errors="backslashreplace").decode() for text in texts)
        return Outcome(error=summary, traceback=details)

    def value(self, index: int) -> Any:
        if self.error is not None:
            return SweepFailure(index, self.error, self.traceback)
        if self.pickled is None:
            return self.result
        try:
            return pickle.loads(self.pickled)
        except Exception as error:
            return Outcome.of_error(error).value(index)


def attempt(function: Callable[[Any], Any], item: Any, as_bytes: bool) -> Outcome:
    try:
        result = function(item)
        if not as_bytes:
            return Outcome(result)
        # On a cluster, classes from the user's script can be pickled only by value.
        pickler = sys.modules.get("cloudpickle", pickle)
        return Outcome(pickled=pickler.dumps(result, PICKLE_PROTOCOL))
    except (Exception, SystemExit) as error:
        return Outcome.of_error(error)
