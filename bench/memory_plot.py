"""Resident memory as one new ODE after another is solved, on Ebbtide and on Diffrax."""

import json
import subprocess
import sys
from pathlib import Path

from harness import HERE
from matplotlib.figure import Figure

OUR_MODELS, PEER_MODELS = 10_000, 60


def resident_series(python: list[str], models: int) -> tuple[list[int], list[float]]:
    command = [*python, str(HERE / "workloads" / "resident.py"), str(models)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def draw(peers: Path, file: Path) -> None:
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    theirs = resident_series([str(peers / "current/bin/python")], PEER_MODELS)
    axes.semilogx(*theirs, color="tab:orange", label="JAX and Diffrax")
    axes.semilogx(
        *resident_series([sys.executable, "-m", "ebbtide", "run"], OUR_MODELS), label="Ebbtide"
    )
    axes.set(xlabel="different ODE models solved", ylabel="resident memory, MB", ylim=(0, None))
    axes.legend()
    file.parent.mkdir(exist_ok=True)
    figure.savefig(file, dpi=90)
