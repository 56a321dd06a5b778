"""What every section of the benchmark shares: timing, C rivals, and the form of a result."""

import contextlib
import ctypes
import dataclasses
import math
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ebbtide

HERE = Path(__file__).parent
BUILD = HERE.parent / "build" / "bench"


@dataclasses.dataclass
class Race:
    """Seconds for the same work on both sides, and the ratio that Ebbtide aims for."""

    work: str
    rival: str
    ours: float
    theirs: float
    target: float | None
    unit: str | None = None  # Of a cost other than time.

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def short(self) -> bool:
        return self.target is not None and self.ratio < self.target


def best_seconds(call: Callable[[], Any], budget: float = 0.3) -> float:
    """The fastest of as many calls as fit the budget, and at least three, after one to warm up."""
    call()
    best, calls, deadline = math.inf, 0, time.perf_counter() + budget
    while calls < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        best, calls = min(best, time.perf_counter() - start), calls + 1
    return best


def best_in_turns(*timers: Callable[[], float], rounds: int = 5) -> list[float]:
    """Each timer's least reading. They take turns, so that a busy spell hinders all alike."""
    return [min(times) for times in zip(*([timer() for timer in timers] for _ in range(rounds)))]


def race_seconds(ours: Callable[[], Any], theirs: Callable[[], Any]) -> list[float]:
    return best_in_turns(lambda: best_seconds(ours, 0.1), lambda: best_seconds(theirs, 0.1))


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    usual = ebbtide.get_num_threads()
    ebbtide.set_num_threads(count)
    try:
        yield
    finally:
        ebbtide.set_num_threads(usual)


def native_library(name: str, flags: str = "", libraries: str = "") -> ctypes.CDLL:
    """bench/native/NAME.c, built for this processor."""
    BUILD.mkdir(parents=True, exist_ok=True)
    source, built, library = (
        HERE / "native" / f"{name}.c",
        BUILD / f"{name}.o",
        BUILD / f"{name}.so",
    )
    compile_flags = ["-O3", "-march=native", "-fPIC", "-fno-semantic-interposition", *flags.split()]
    subprocess.run(["gcc", *compile_flags, "-c", source, "-o", built], check=True)
    # Linked apart, so that -ffast-math cannot switch the whole process to flushing subnormals.
    subprocess.run(["gcc", "-shared", built, "-o", library, *libraries.split(), "-lm"], check=True)
    return ctypes.CDLL(str(library))


def address(array: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)
