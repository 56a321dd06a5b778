"""Names that libraries import from JAX, for features that Ebbtide lacks. Using one is an error."""

import dis
import inspect
import sys
from types import FrameType
from typing import Any, NoReturn

from ebbtide._engine.library_rules import is_installed, is_ours


def library_is_declaring() -> bool:
    """Whether the name being looked up is one that an installed library imports, or mentions as it
    loads, with no `try` around it. Most such names serve features that a script never reaches."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (is_ours(frame) or frame.f_code.co_filename.startswith("<frozen importlib")):
        frame = frame.f_back
    if frame is None or not is_installed(frame.f_code.co_filename):
        return False
    code, place = frame.f_code, frame.f_lasti
    operation = dis.opname[code.co_code[place]]
    is_mention = operation == "LOAD_ATTR" and not code.co_flags & inspect.CO_OPTIMIZED
    handlers = vars(dis.Bytecode(code))["exception_entries"]
    is_guarded = any(handler.start <= place < handler.end for handler in handlers)
    return (is_mention or operation in ("IMPORT_NAME", "IMPORT_FROM")) and not is_guarded


class _Unavailable(type):
    lacks: str
    is_unavailable = True

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"Ebbtide, which is standing in for jax, lacks {cls.lacks}")

    def __getattr__(cls, name: str) -> Any:
        if not name.startswith("__") and library_is_declaring():
            return unavailable(cls.lacks, name)[name]
        raise AttributeError(f"Ebbtide, which is standing in for jax, lacks {cls.lacks}.{name}")


def unavailable(module: str, names: str) -> dict[str, Any]:
    """A class for each name, which can be subclassed and tested for, but has no instances."""
    return {name: _Unavailable(name, (), {"lacks": f"{module}.{name}"}) for name in names.split()}


def declarable(module: str, names: str) -> dict[str, Any]:
    """Classes whose instances libraries declare on import. To use an instance is an error."""

    def refuse(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"Ebbtide, which is standing in for jax, lacks {module}")

    members = {"__init__": lambda *_, **__: None, "__call__": refuse, "bind": refuse}
    return {name: type(name, (), members) for name in names.split()}
