"""The twenty workloads, each in its own process, on Ebbtide and on two versions of its peers."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness import HERE

PEER_MODELS = 4
FLAT_KB = 1024  # Allocator noise allowed over the last three quarters of a run, however long.
TARGETS = json.loads((HERE / "workloads" / "targets.json").read_text())


def measure(python: list[str], workload: str, models: int) -> dict[str, Any]:
    command = [*python, str(HERE / "workloads" / "measure.py"), workload, "--models", str(models)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{workload} failed on {python[0]}:\n{done.stdout}{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def compare(workload: str, peers: Path) -> dict[str, Any]:
    print(f"Measuring {workload}", file=sys.stderr, flush=True)
    target = TARGETS[workload]
    ours = measure([sys.executable, "-m", "ebbtide", "run"], workload, target["models"])
    versions = ["current"] if workload.startswith("gp.") else ["current", "older"]
    theirs = [measure([str(peers / v / "bin/python")], workload, PEER_MODELS) for v in versions]
    new = min(peer["new_model_s"] for peer in theirs) / ours["new_model_s"]
    warm = min(peer["warm_s"] for peer in theirs) / ours["warm_s"]
    holds = {
        "new": new >= target["new"],
        "warm": warm >= target["warm"],
        "growth": ours["growth_kb"] <= FLAT_KB,
        "peak": ours["peak_mb"] <= target["peak_mb"],
    }
    return {
        "ours": ours,
        "peers": theirs,
        "new": new,
        "warm": warm,
        "target": target,
        "holds": holds,
    }
