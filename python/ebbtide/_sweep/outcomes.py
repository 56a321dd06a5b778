"""What became of an item, and how that travels and is stored."""

import pickle
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple


class DirectoryRefused(ValueError):
    """The directory cannot hold this sweep. `ebbtide run` reports that in one line."""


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
    drawn: tuple[str, ...] = ()  # The random streams that it used.
    opened: tuple[tuple[str, bool], ...] = ()  # Its files, and whether it wrote to each.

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


Function = Callable[[Any], Any]
Outcomes = Generator[tuple[int, Outcome], None, None]  # By index, as they finish.


def attempt(function: Function, item: Any, as_bytes: bool) -> Outcome:
    from ebbtide._sweep.pickling import dumps  # Too slow to load with the package.

    try:
        result = function(item)
        return Outcome(pickled=dumps(result)) if as_bytes else Outcome(result)
    except (Exception, SystemExit) as error:
        return Outcome.of_error(error)
