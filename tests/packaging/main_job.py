"""Solves new models through an installed package, which must also carry its type hints."""

import math
from pathlib import Path

import diffrax

import ebbtide

package = Path(ebbtide.__file__).parent
assert "site-packages" in package.parts, package
assert (package / "py.typed").exists() and (package / "_core.pyi").exists()

for number in range(1, 50):
    term = diffrax.ODETerm(lambda t, y, args, rate=1 / number: -rate * y)
    solution = diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.01, 1.0)
    assert math.isclose(solution.ys[0], math.exp(-1 / number), rel_tol=1e-5)
