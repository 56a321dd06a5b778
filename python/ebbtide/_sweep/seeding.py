"""Gives each item its own random streams, wherever it runs.

A sweep draws one root from each stream. An item's seed is a digest of that root and its index.
"""

import collections
import contextlib
import hashlib
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ebbtide._sweep import files, streams
from ebbtide._sweep.contents import ATOMS
from ebbtide._sweep.outcomes import Function, Outcome, attempt
from ebbtide._sweep.reach import Reach
from ebbtide._sweep.streams import Stream

_COMMON = -1  # In place of an item's index: several items reach the object.


class _Search:
    """Finds the generators that several items would draw from. An item's own are left alone."""

    def __init__(self, function: Function, items: Iterable[Any]) -> None:
        self.reach = Reach()
        self._owners: dict[int, tuple[Any, int]] = {}
        self.named: dict[str, Any] = {}  # Any process can find these again, under the same names.
        self._name("the function", function)
        self.among_items = [g for pair in enumerate(items) for g in self._find(*pair)]
        self._name("", None)

    def _name(self, source: str, x: Any) -> None:
        waiting, counts = self.reach.globals, collections.Counter[str]()
        waiting.append((source, x))
        while waiting:
            source, x = waiting.pop()
            for generator in self._find(_COMMON, x):
                counts[source] += 1
                self.named[f"generator {counts[source]} in {source}"] = generator

    def _find(self, index: int, start: Any) -> Iterator[Any]:
        stack = [] if type(start) in ATOMS else [(start, index)]
        while stack:
            x, owner = stack.pop()
            if id(x) in self._owners:
                if self._owners[id(x)][1] in (owner, _COMMON):
                    continue
                owner = _COMMON
            self._owners[id(x)] = x, owner
            if issubclass(type(x), streams.GENERATORS):
                if streams.is_global(x):
                    self.reach.names_a_global_stream = True
                elif owner == _COMMON and streams.of(x):
                    yield x
            elif type(x).__name__ != "code":
                parts = self.reach.parts(x)
                inner = [*parts.unnamed, *(part for _, part in parts.named)]
                stack += [(part, owner) for part in inner if type(part) not in ATOMS]


def _streams(names: Iterable[str], generators: dict[str, Any]) -> dict[str, Stream]:
    found = {n: streams.of(generators[n]) if n in generators else streams.named(n) for n in names}
    return {name: stream for name, stream in found.items() if stream}


class Seeds(NamedTuple):
    """What a worker needs. It travels with the items, so that `shared` are the ones they hold."""

    roots: dict[str, str]
    shared: dict[str, Any]
    needs_search: bool


class Randomness:
    """The caller's streams. Each gives one draw, and is left as that draw left it."""

    def __init__(self, function: Function, items: list[Any]) -> None:
        search = _Search(function, items)
        self.shared = {
            f"generator {n} in the items": g for n, g in enumerate(search.among_items, 1)
        }
        self._needs_search = bool(search.named)
        generators = search.named | self.shared
        self.is_likely_drawn = bool(generators) or search.reach.names_a_global_stream
        self.streams = _streams([*streams.global_names(), *generators], generators)
        self.roots: dict[str, str] = {}

    def seeded(self) -> list[str]:
        return [name for name, stream in self.streams.items() if stream.is_seeded()]

    def peek(self) -> dict[str, str]:
        """The roots that would be drawn now."""
        with self.preserved():
            return self.draw()

    def draw(self) -> dict[str, str]:
        return {name: stream.draw().hex() for name, stream in self.streams.items()}

    @contextlib.contextmanager
    def preserved(self) -> Iterator[None]:
        states = [(stream, stream.state()) for stream in self.streams.values()]
        try:
            yield
        finally:
            for stream, state in states:
                stream.restore(state)

    def seeds(self) -> Seeds:
        return Seeds(self.roots, self.shared, self._needs_search)


class Runner:
    """Runs items one at a time, each on its own streams."""

    def __init__(self, function: Function, roots: dict[str, str], found: dict[str, Stream]) -> None:
        self._function, self._roots, self._streams = function, roots, found

    @staticmethod
    def elsewhere(function: Function, items: list[Any], seeds: Seeds) -> "Runner":
        """For a process that has its own copies of the generators."""
        generators = _Search(function, items).named if seeds.needs_search else {}
        return Runner(function, seeds.roots, _streams(seeds.roots, generators | seeds.shared))

    def seed(self, index: int) -> None:
        for name, stream in self._streams.items():
            # Streams that the user gave the same seed, such as 0, differ in kind or stay equal.
            text = f"{type(stream).__name__} {self._roots[name]} {index}"
            stream.seed(hashlib.sha256(text.encode()).digest())

    def watch(self, item: Any, as_bytes: bool) -> Outcome:
        """Runs the item on the streams as they are. Notes which moved, and what it opened."""
        before = [(name, stream, stream.state()) for name, stream in self._streams.items()]
        with files.watched() as opened:
            outcome = attempt(self._function, item, as_bytes)
        drawn = [name for name, stream, state in before if not streams.same(state, stream.state())]
        return outcome._replace(drawn=tuple(drawn), opened=tuple(opened.items()))

    def run(self, index: int, item: Any, as_bytes: bool) -> Outcome:
        self.seed(index)
        return self.watch(item, as_bytes) if as_bytes else attempt(self._function, item, False)


class Turns:
    """The threads of a process share its streams, so items that draw must take turns.

    Items run side by side until one is seen to draw. Those that it overlapped then run again.
    """

    _of_sweeps: "weakref.WeakValueDictionary[str, Turns]" = weakref.WeakValueDictionary()

    def __init__(self) -> None:
        self.are_needed = False
        self._changed = threading.Condition()
        self._running = self._started = 0

    @classmethod
    def of_sweep(cls, token: str) -> "Turns":
        fresh = Turns()
        return cls._of_sweeps.setdefault(token, fresh)

    def run(self, runner: Runner, index: int, item: Any, as_bytes: bool) -> Outcome:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: not (self.are_needed and self._running))
                if is_first := not self._running:
                    runner.seed(index)
                self._running += 1
                self._started += 1
                started, outcome = self._started, Outcome()
            try:
                outcome = runner.watch(item, as_bytes)
            finally:
                with self._changed:
                    self.are_needed |= bool(outcome.drawn)
                    stands = not self.are_needed or (is_first and started == self._started)
                    self._running -= 1
                    self._changed.notify_all()
            if stands:
                return outcome
