"""Gaussian processes with structure, and an optimisation loop, each in a process of its own."""

import json
import math
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness import BUILD, HERE, Race

OURS = [sys.executable, "-m", "ebbtide", "run"]


def measure(python: list[str], job: str) -> dict[str, Any]:
    command = [*python, str(HERE / "workloads" / "processes.py"), job]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def optimise(python: list[str]) -> float:
    BUILD.mkdir(parents=True, exist_ok=True)
    example = HERE.parent / "examples" / "bayesian_optimisation.py"
    command = [*python, str(example), "--plot", str(BUILD / "optimisation.png")]
    return float(re.findall(r"rounds in (\S+) s", subprocess.check_output(command, text=True))[0])


def race(work: str, rival: str, ours: Any, theirs: Any, target: float, tolerance: float) -> Race:
    if not math.isclose(ours["answer"], theirs["answer"], abs_tol=tolerance):
        raise RuntimeError(f"{work}: {ours['answer']} is not {rival}'s {theirs['answer']}")
    return Race(work, rival, ours["seconds"], theirs["seconds"], target)


def races(peers: Path) -> list[Race]:
    current, for_series = ([str(peers / name / "bin/python")] for name in ("current", "series"))
    work, ours = "A series of 100,000: evidence and gradient", measure(OURS, "series")
    found = [
        race(work, rival, ours, measure(for_series, rival), target, 1e-5)
        for rival, target in (("tinygp", 2), ("celerite2", 1))
    ]
    work = "Interpolation at 50,000 points"
    ours, theirs = (measure(python, "interpolation") for python in (OURS, current))
    return [
        *found,
        race(f"{work}: evidence and gradient", "GPyTorch", ours, theirs, 5, 0.02),
        Race(f"{work}: peak memory", "GPyTorch", ours["peak_mb"], theirs["peak_mb"], 5, unit="MB"),
        Race("200 rounds of optimisation", "GPyTorch", optimise(OURS), optimise(current), 5),
    ]
