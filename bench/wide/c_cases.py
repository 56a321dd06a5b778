"""A gradient through Ebbtide's C interface, against the same under the peer's jit.

Ebbtide's side links the static library that `make bench` builds.
"""

import ctypes
import functools
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from suite import Timed, case, jitted, normal

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "bench"


@functools.cache
def interface() -> ctypes.CDLL:
    sources = [ROOT / "bench" / "native" / "interface.c", BUILD / "c" / "libebbtide.a"]
    flags = ["-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", f"-I{ROOT / 'include'}"]
    subprocess.run(["cc", *flags, *sources, "-lm", "-o", BUILD / "interface.so"], check=True)
    return ctypes.CDLL(str(BUILD / "interface.so"))


@case(("runner", 100), ("runner", 100_000), ("function", 100), ("function", 100_000))
def logistic_grad(entry: str, rows: int) -> Timed:
    weights, design, slopes = normal(8), normal(rows, 8), np.empty(8)
    if "ebbtide" not in sys.modules:
        return jitted(jax.grad(lambda w, x: jax.nn.softplus(x @ w).sum()), weights, design)
    if interface().prepare(weights.ctypes, design.ctypes, *design.shape):
        raise RuntimeError("the gradient could not be compiled")
    call, address = getattr(interface(), f"by_{entry}"), ctypes.c_void_p(slopes.ctypes.data)
    return lambda: None if call(address) else slopes
