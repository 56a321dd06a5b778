"""`ebbtide run --line-memory`: the `@profile` that scripts written for memory_profiler expect."""

import builtins
import contextlib
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, ModuleType
from typing import Any, TextIO

from ebbtide import memory

MIB = 2**20


@dataclass
class Line:
    """Bytes after the line, at most over its runs; and how much they changed it, in all."""

    resident: int = 0
    increment: int = 0
    live: int = 0
    live_increment: int = 0
    occurrences: int = 0


class Profiled:
    def __init__(self, code: CodeType, precision: int, stream: TextIO | None) -> None:
        self.code, self.precision, self.stream = code, precision, stream
        self.lines: dict[int, Line] = {}

    def follow(self) -> Callable[..., Any]:
        """A trace function for one call. It holds no frame, so it keeps none of the locals."""
        running = self.code.co_firstlineno
        resident, live = memory.resident_bytes(), memory.live_bytes()

        def on_event(frame: FrameType, event: str, arg: Any) -> Callable[..., Any]:
            nonlocal running, resident, live
            if event in ("line", "return"):
                resident_now, live_now = memory.resident_bytes(), memory.live_bytes()
                line = self.lines.setdefault(running, Line())
                line.resident, line.live = (
                    max(line.resident, resident_now),
                    max(line.live, live_now),
                )
                line.increment += resident_now - resident
                line.live_increment += live_now - live
                line.occurrences += 1
                running, resident, live = frame.f_lineno, resident_now, live_now
            return on_event

        return on_event

    def _row(self, number: int, text: str) -> str:
        line = self.lines.get(number)
        if line is None:
            return f"{number:6}{'':65}   {text}"
        sizes = (line.resident, line.increment, line.live, line.live_increment)
        cells = "".join(f"{size / MIB:9.{self.precision}f} MiB" for size in sizes)
        return f"{number:6}{cells}{line.occurrences:13}   {text}"

    def table(self) -> str:
        try:
            source, first = inspect.getsourcelines(self.code)
            texts = dict(enumerate(source, first))
        except OSError:
            texts = dict.fromkeys(sorted(self.lines), "")
        titles = ("Mem usage", "Increment", "Ebbtide", "Increment", "Occurrences")
        head = "Line #" + "".join(f"{title:>13}" for title in titles) + "   Line Contents"
        rows = [self._row(number, text).rstrip() for number, text in texts.items()]
        return "\n".join(
            [f"Filename: {self.code.co_filename}", "", head, "=" * len(head), *rows, ""]
        )


@contextlib.contextmanager
def profiling_lines() -> Iterator[None]:
    marked: dict[CodeType, Profiled] = {}

    def on_call(frame: FrameType, event: str, arg: Any) -> Callable[..., Any] | None:
        profiled = marked.get(frame.f_code)
        return profiled.follow() if profiled else None

    def profile(
        func: Any = None, stream: TextIO | None = None, precision: int = 1, backend: str = ""
    ) -> Any:
        if func is None:
            return lambda func: profile(func, stream, precision)
        code = inspect.unwrap(getattr(func, "__func__", func)).__code__
        marked.setdefault(code, Profiled(code, precision, stream))
        sys.settrace(on_call)
        threading.settrace(on_call)
        return func

    stand_in = ModuleType("memory_profiler")
    vars(stand_in)["profile"] = vars(builtins)["profile"] = profile
    sys.modules["memory_profiler"] = stand_in
    try:
        yield
    finally:
        sys.settrace(None)
        for profiled in marked.values():
            if profiled.lines:
                stream = profiled.stream
                print(profiled.table(), file=stream if stream and not stream.closed else sys.stdout)
