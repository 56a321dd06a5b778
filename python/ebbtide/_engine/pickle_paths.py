"""The names under which pickles find our classes and functions.

New pickles use public names, which stay. Those of the release name private modules.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType

# The release's modules that are gone, and where their names are now.
MOVED = {
    "_array": "_engine.array_methods",
    "_caches": "_engine.caches",
    "_callbacks": "_transforms.callbacks",
    "_config": "_engine.config",
    "_devices": "_engine.devices",
    "_gp_numerics": "gp._numerics",
    "_jit": "_engine.jit",
    "_leaks": "_engine.leaks",
    "_pytree": "_engine.pytree",
    "_support": "_engine.extension_hooks",
    "_tracing": "_engine.tracing",
    "_transforms.common": "_transforms.arguments",
    "_types": "_engine.array_types",
    "_update_rules": "_engine.update_rules",
    "compat.torch._functions": "compat.torch",
    "diffeq._nonlinear": "nonlinear._solve",
    "diffeq._norms": "nonlinear._norms",
    "diffeq._results": "nonlinear._results",
    "diffeq._values": "nonlinear._arguments",
    "diffeq.lineax": "nonlinear.lineax",
    "diffeq.optimistix": "nonlinear.optimistix",
    "gp._deferred": "_tensors.deferred",
    "gp._families": "_tensors.distributions",
    "gp.kernels._outputs": "gp.kernels",
    "gp._making": "_tensors.creation",
    "gp._matrix": "_tensors.matrix",
    "gp._modes": "_tensors.modes",
    "gp._storage": "_tensors.storage",
    "gp._tensor": "_tensors.tensor _tensors.calls _tensors.backward _tensors.descriptions",
    "gp._tensor_methods": "_tensors.methods",
    "lax._control": "_transforms.control",
    "numpy._complex": "numpy.fft",
    "numpy._common": "numpy._arguments",
}


def publish(module: str) -> None:
    """Makes `module` the home of what it exports from private modules."""
    members = vars(sys.modules[module])
    for name in members["__all__"]:
        member = members.get(name)
        if isinstance(member, type | FunctionType) and _is_private(member.__module__):
            member.__module__ = module
            if members.get(member.__qualname__) is not member:
                member.__qualname__ = name


def _is_private(module: str) -> bool:
    return module.startswith("ebbtide.") and "._" in module and module != "ebbtide._core"


class _Finder:
    """Asked last, so only for modules that are not there."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        return ModuleSpec(name, self) if package == "ebbtide" and rest in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        homes = MOVED[module.__name__.partition(".")[2]].split()
        if len(homes) == 1:
            sys.modules[module.__name__] = importlib.import_module(f"ebbtide.{homes[0]}")
            return
        for home in homes:
            members = vars(importlib.import_module(f"ebbtide.{home}"))
            vars(module).update({name: x for name, x in members.items() if name[:2] != "__"})


sys.meta_path.append(_Finder())
