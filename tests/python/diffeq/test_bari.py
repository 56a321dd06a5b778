"""The Bari problems reach their published values."""

import runpy
from pathlib import Path

import pytest

from ebbtide import diffeq

bari = runpy.run_path(str(Path(__file__).with_name("bari.py")))

# The tolerance, and the relative error that it must give. The two published values of E5 should be
# equal, but lie 7e-4 to either side of ours.
DEMANDS = {
    "BEAM": (1e-7, 3e-4),
    "RINGMOD": (1e-9, 1e-4),
    "PLEI": (1e-11, 1e-5),
    "E5": (1e-9, 1e-3),
    "EMEP": (1e-8, 1e-6),
    "TBA": (1e-7, 2e-6),
}


@pytest.mark.parametrize("solver", [diffeq.Rodas5P(), diffeq.BDF()], ids=["Rodas5P", "BDF"])
@pytest.mark.parametrize("name", bari["PROBLEMS"])
def test_published_values(name, solver):
    rtol, allowed = DEMANDS.get(name, (1e-9, 1e-6))
    assert bari["error_of"](name, bari["PROBLEMS"][name].solve(solver, rtol)) < allowed


def test_the_mean_of_the_two_published_values_of_e5():
    end = bari["PROBLEMS"]["E5"].solve(diffeq.Rodas5P(), 1e-9)
    assert end.tolist() == pytest.approx(2 * [sum(bari["REFERENCES"]["E5"]) / 2], rel=1e-6, abs=0)
