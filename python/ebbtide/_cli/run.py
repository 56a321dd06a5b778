"""`ebbtide run`: as `python SCRIPT`, with the peers' import names mapped to ours."""

import argparse
import builtins
import contextlib
import importlib.machinery
import importlib.util
import os
import runpy
import sys
import zipfile
from types import ModuleType, TracebackType

import ebbtide
from ebbtide import compat
from ebbtide._cli import UsageError

# The module that was __main__ must outlive its replacement, since this code runs from it.
_launchers: list[ModuleType] = []


def _put_first_on_path(directory: str) -> None:
    """Replaces the entry that Python added for the launcher."""
    if not sys.flags.safe_path:
        sys.path[0] = directory


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise UsageError(f"can't open file {path!r}: {error.strerror}") from None


def _run_script(path: str) -> None:
    if os.path.isdir(path) or (os.path.isfile(path) and zipfile.is_zipfile(path)):
        _put_first_on_path(os.path.abspath(path))
        runpy.run_path(path, run_name="__main__")
        return
    source, file = _read(path), os.path.abspath(path)
    _put_first_on_path(os.path.dirname(os.path.realpath(path)))
    module = ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", file)
    vars(module).update(__file__=file, __cached__=None, __loader__=loader, __builtins__=builtins)
    _launchers.append(sys.modules["__main__"])
    sys.modules["__main__"] = module
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))


def _run_module(name: str) -> None:
    _put_first_on_path(os.getcwd())
    if not name or name.startswith(".") or not importlib.util.find_spec(name.partition(".")[0]):
        raise UsageError(f"no module named {name!r}")
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _from_users_code(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        traceback = traceback.tb_next
    return traceback


def _run(options: argparse.Namespace) -> int:
    try:
        (_run_module if options.module else _run_script)(options.argv[0])
    except UsageError:
        raise
    except Exception as error:
        traceback = _from_users_code(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        return 1
    return 0


def main(options: argparse.Namespace) -> int:
    if not options.argv:
        raise UsageError("run needs a script, or -m and a module")
    try:
        only = None if options.only is None else ",".join(options.only)
        compat.install(only, ",".join(options.exclude or ()))
        if options.memory_limit is not None:
            ebbtide.memory.limit(options.memory_limit)
    except (ValueError, RuntimeError) as error:
        raise UsageError(str(error)) from None
    sys.argv[:] = options.argv
    with contextlib.ExitStack() as reports:
        if options.memory_report or options.memory_plot:
            from ebbtide._cli.memory_report import reporting

            reports.enter_context(reporting(options.memory_plot))
        if options.line_memory:
            from ebbtide._cli.line_memory import profiling_lines

            reports.enter_context(profiling_lines())
        return _run(options)
