"""A sweep's saved results: one SQLite file, with a transaction for each result."""

import os
import sqlite3
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ebbtide._sweep.fingerprint import fingerprint, outline, release
from ebbtide._sweep.outcomes import DirectoryRefused, Outcome, SweepFailure
from ebbtide._sweep.surroundings import changes, surroundings

FILE_NAME = "sweep.sqlite"
APPLICATION_ID = 0x45626253  # "EbbS"
FORMAT_VERSION = 1

Digests = tuple[str, str]  # Of the function and of the items.


class Journal:
    def __init__(
        self, directory: str | os.PathLike[str], function: Callable[..., Any], items: list[Any]
    ) -> None:
        self._directory = os.fspath(directory)
        identity = (fingerprint(function), fingerprint(items))
        outlines = (outline(function), outline(items))
        folder = Path(directory)
        if folder.exists() and not folder.is_dir():
            raise self._refusal("is a file, not a directory")
        folder.mkdir(parents=True, exist_ok=True)
        visible = [name for name in os.listdir(folder) if not name.startswith(".")]
        if visible and FILE_NAME not in visible:
            raise self._refusal("holds other files; give a new or empty directory")
        path = folder.absolute() / FILE_NAME
        try:
            self._database = sqlite3.connect(path, timeout=0, isolation_level=None)
        except sqlite3.OperationalError as error:
            raise self._refusal(f"cannot hold a {FILE_NAME}: {error}") from None
        try:
            self._claim(identity, outlines, len(items))
            self._compare(surroundings(function))
        except sqlite3.DatabaseError as error:
            self.close()
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise self._refusal("is in use by a sweep that is still running") from None
            raise self._refusal(f"has a {FILE_NAME} that cannot be used: {error}") from None
        except BaseException:
            self.close()
            raise

    def _refusal(self, fault: str) -> ValueError:
        return DirectoryRefused(f"the sweep directory {self._directory!r} {fault}")

    def _claim(self, identity: Digests, outlines: Digests, count: int) -> None:
        execute = self._database.execute
        execute("PRAGMA locking_mode = EXCLUSIVE")
        execute("BEGIN EXCLUSIVE")
        if execute("SELECT count(*) FROM sqlite_master").fetchone() == (0,):
            execute(f"PRAGMA application_id = {APPLICATION_ID}")
            execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            execute("CREATE TABLE sweep (function TEXT, items TEXT)")
            execute("CREATE TABLE results (item INTEGER PRIMARY KEY, pickle, error, traceback)")
            execute("INSERT INTO sweep VALUES (?, ?)", identity)
        if execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
            raise self._refusal(f"has a {FILE_NAME} that Ebbtide did not write")
        if execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
            raise self._refusal("was written by a newer release of Ebbtide")
        stored = execute("SELECT function, items FROM sweep").fetchone()
        execute("CREATE TABLE IF NOT EXISTS outlines (function TEXT, items TEXT, release TEXT)")
        if stored == identity:
            execute("DELETE FROM outlines")
            execute("INSERT INTO outlines VALUES (?, ?, ?)", (*outlines, release()))
        elif self._may_differ_by_release(stored, identity, outlines, count):
            self._warn("another release of Ebbtide, so its objects in the sweep were not compared")
        else:
            other = "another function" if stored[0] != identity[0] else "other items"
            raise self._refusal(f"belongs to a sweep with {other}")
        execute("COMMIT")
        # A commit then outlasts the process at once, and reaches the disk a little later.
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = NORMAL")

    def _may_differ_by_release(
        self, stored: Digests, identity: Digests, outlines: Digests, count: int
    ) -> bool:
        execute = self._database.execute
        if row := execute("SELECT function, items, release FROM outlines").fetchone():
            return bool(row[:2] == outlines and row[2] != release())
        # The first release kept no outlines. One half must match, and the other hold our objects.
        differing = [half for half in (0, 1) if stored[half] != identity[half]]
        fits = not execute("SELECT 1 FROM results WHERE item >= ?", (count,)).fetchone()
        return fits and len(differing) == 1 and outlines[differing[0]] != identity[differing[0]]

    def _warn(self, origin: str) -> None:
        message = f"the results in {self._directory!r} are from {origin}"
        warnings.warn(f"{message}; give a new directory to run them again", stacklevel=5)

    def _compare(self, now: dict[str, str]) -> None:
        execute = self._database.execute
        execute("CREATE TABLE IF NOT EXISTS surroundings (name TEXT PRIMARY KEY, digest TEXT)")
        if execute("SELECT 1 FROM results WHERE error IS NULL LIMIT 1").fetchone() is None:
            execute("DELETE FROM surroundings")
        self._database.executemany("INSERT OR IGNORE INTO surroundings VALUES (?, ?)", now.items())
        before = dict(execute("SELECT name, digest FROM surroundings"))
        if changed := ", ".join(changes(before, now)):
            self._warn(f"before a change to {changed}")

    def load(self, without_failures: bool) -> dict[int, Any]:
        rows = self._database.execute("SELECT item, pickle, error, traceback FROM results")
        # A result that no longer unpickles is a failure too.
        values = ((index, Outcome(None, *stored).value(index)) for index, *stored in rows)
        return {
            index: value
            for index, value in values
            if not (without_failures and isinstance(value, SweepFailure))
        }

    def add(self, index: int, outcome: Outcome) -> None:
        row = (index, outcome.pickled, outcome.error, outcome.traceback)
        self._database.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)", row)

    def close(self) -> None:
        self._database.close()
