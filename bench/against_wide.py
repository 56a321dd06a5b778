"""The wide suite, on one core and on all: short cases for the peers' interfaces."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import BUILD, HERE
from wide.compare import HEAVY_SECONDS, judge, mean

# For each rival: the least geometric mean, that of the heavy cases, and the least single ratio.
TARGETS = {"peers": (4, 3, 0.9), "numpy": (0.8, None, 0.25)}
CORES = {"One": ["--core", "0"], "All": ["--clock", "wall"]}
CLOSE_RATIO = 1.25  # The machine's drift can decide a closer race, so both sides run it again.


def measure(
    side: str, python: str, cores: str, cases: Sequence[str], again: bool = False
) -> dict[str, Any]:
    output = BUILD / f"wide-{side}-{cores.lower()}.json"
    BUILD.mkdir(parents=True, exist_ok=True)
    if not again:
        output.write_text("{}")
    command = [sys.executable, str(HERE / "wide" / "run.py"), str(output), *CORES[cores]]
    command += [
        "--side",
        side,
        "--python",
        python,
        "--repeats",
        "3",
        "--keep-best",
        "--cases",
        *cases,
    ]
    subprocess.run(command, stdout=sys.stderr, check=True)
    return json.loads(output.read_text())


def ratios_of(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, float]:
    missing = {"error": "not run"}
    ran = {name: one for name, one in theirs.items() if "error" not in one}
    return {name: judge(ours.get(name, missing), [one])[0] for name, one in ran.items()}


def summary(ratios: dict[str, float], theirs: dict[str, Any], rival: str) -> dict[str, Any]:
    heavy = [ratio for name, ratio in ratios.items() if theirs[name]["warm_s"] >= HEAVY_SECONDS]
    worst = min(ratios, key=ratios.__getitem__)
    return {
        "rival": rival,
        "cases": len(ratios),
        "figures": [mean(ratios.values()), mean(heavy), ratios[worst]],
        "targets": TARGETS[rival],
        "worst": worst,
    }


def compare(peers: Path, cases: Sequence[str]) -> list[dict[str, Any]]:
    rows, python = [], str(peers / "current/bin/python")
    for cores in CORES:
        ours = measure("ebbtide", sys.executable, cores, cases)
        for rival in TARGETS:
            # NumPy's side would import the peers of every area, and then find nothing to run.
            chosen = cases if rival == "peers" else [n for n in ours if n.startswith("eager.")]
            theirs = measure(rival, python, cores, chosen) if chosen else {}
            if close := [n for n, ratio in ratios_of(ours, theirs).items() if ratio < CLOSE_RATIO]:
                ours = measure("ebbtide", sys.executable, cores, close, again=True)
                theirs = measure(rival, python, cores, close, again=True)
            if ratios := ratios_of(ours, theirs):
                rows.append(summary(ratios, theirs, rival) | {"cores": cores})
    return rows
