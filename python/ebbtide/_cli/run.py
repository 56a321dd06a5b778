"""`ebbtide run`: as `python SCRIPT`, with the peers' import names mapped to ours."""

import argparse
import builtins
import contextlib
import importlib.machinery
import os
import runpy
import sys
import zipfile
from pathlib import Path
from types import ModuleType, TracebackType

import ebbtide
from ebbtide import compat
from ebbtide._cli import UsageError
from ebbtide._cli.choice import choose, installed_among
from ebbtide._cli.survey import Survey
from ebbtide._engine import config as _config
from ebbtide._sweep.outcomes import DirectoryRefused
from ebbtide.compat._finder import ENGINES, missing_message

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


def _fresh_main() -> ModuleType:
    module = ModuleType("__main__")
    vars(module).update(__builtins__=builtins)
    _launchers.append(sys.modules["__main__"])
    sys.modules["__main__"] = module
    return module


def _run_as_main(name: str, *, set_argv: bool) -> None:
    """What Python itself calls. runpy's public functions undo __main__ before exit handlers run."""
    _fresh_main()
    runpy._run_module_as_main(name, set_argv)  # type: ignore[attr-defined]


def _run_script(path: str) -> None:
    file = os.path.abspath(path)
    if os.path.isdir(path) or (os.path.isfile(path) and zipfile.is_zipfile(path)):
        sys.path[: 0 if sys.flags.safe_path else 1] = [file]
        _run_as_main("__main__", set_argv=False)
        return
    source = _read(path)
    if path.lower().endswith(".ipynb"):  # Its JSON may be valid Python that does nothing.
        raise UsageError(f"{path!r} is a notebook; call ebbtide.compat.install() in its first cell")
    _put_first_on_path(os.path.dirname(os.path.realpath(path)))
    names = vars(_fresh_main())
    loader = importlib.machinery.SourceFileLoader("__main__", file)
    names.update(__file__=file, __cached__=None, __loader__=loader)
    exec(compile(source, file, "exec", dont_inherit=True), names)


def _run_module(name: str) -> None:
    _put_first_on_path(os.getcwd())
    _run_as_main(name, set_argv=True)


def _from_users_code(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        traceback = traceback.tb_next
    return traceback


def _note_real_package(error: BaseException) -> None:
    """A member that one of a native package's objects lacks may be one that the real one has."""
    if isinstance(error, AttributeError) and not isinstance(error.obj, ModuleType):
        kind = error.obj if isinstance(error.obj, type) else type(error.obj)
        for package in set(ENGINES).intersection(compat.installed()):
            if f"{kind.__module__}.".startswith(f"{compat.PACKAGES[package]}."):
                error.add_note(missing_message(f"{package}.{kind.__name__}.{error.name}"))


def _run(options: argparse.Namespace) -> int:
    try:
        (_run_module if options.module else _run_script)(options.argv[0])
    except (UsageError, SystemExit):
        raise
    except DirectoryRefused as error:
        print(f"ebbtide: {error}", file=sys.stderr)
        return 1
    except BaseException as error:
        _note_real_package(error)
        traceback = _from_users_code(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        if isinstance(error, KeyboardInterrupt):
            sys.excepthook = lambda *_: None
            raise  # Python then ends by the signal, as shells expect.
        return 1
    return 0


def _survey(options: argparse.Namespace, path: list[str]) -> Survey:
    survey, target = Survey(path), options.argv[0]
    if options.module:
        survey.read_module(f"{target}.__main__")
    elif os.path.isdir(target):
        survey.read_file(Path(target, "__main__.py"))
    elif os.path.isfile(target):  # A pipe can be read only once.
        survey.read_file(Path(target))
    return survey


def _map_packages(options: argparse.Namespace) -> None:
    only = None if options.only is None else ",".join(options.only)
    native = compat.mapped_by(only, ",".join(options.exclude or ()))
    first = os.getcwd() if options.module else os.path.realpath(options.argv[0])
    if not os.path.isdir(first):
        first = os.path.dirname(first)
    path = [first, *sys.path[not sys.flags.safe_path :]]
    is_plain = only is None and not options.exclude
    if not native.isdisjoint(ENGINES) and (not is_plain or installed_among(ENGINES, path)):
        _config.default_to_32_bits()  # The engines are loaded to see what they have.
        choice = choose(_survey(options, path), native, is_free=only is None)
        native = choice.native
        if choice.reasons:
            print(f"ebbtide: {choice.summary()}", file=sys.stderr)
    compat.install(native, compat.PACKAGES.keys() - native)


def main(options: argparse.Namespace) -> int:
    if not options.argv:
        raise UsageError("run needs a script, or -m and a module")
    try:
        _map_packages(options)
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
