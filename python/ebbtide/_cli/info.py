"""`ebbtide info`: how this installation will run programs."""

import argparse
import platform

import numpy as np

import ebbtide
from ebbtide import _core, memory
from ebbtide._ext.memory import size_text


def _backend() -> str:
    chosen = ebbtide.get_backend()
    if chosen == "interpreter":
        return "interpreter (set by EBBTIDE_BACKEND)"
    if _core.native_supported():
        return "native (x86-64 AVX2)"
    return "interpreter" if chosen == "auto" else "native, which this processor cannot run"


def main(options: argparse.Namespace) -> int:
    cap = memory.get_limit()
    facts = {
        "Ebbtide": ebbtide.__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": np.__version__,
        "Back end": _backend(),
        "Threads": ebbtide.get_num_threads(),
        "BLAS": _core.blas_library() or "none found; Ebbtide's own kernels are used",
        "Memory limit": size_text(cap) if cap else "none",
    }
    for name, value in facts.items():
        print(f"{name + ':':14}{value}")
    return 0
