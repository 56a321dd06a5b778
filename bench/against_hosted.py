"""Real libraries on Ebbtide's jax, against the same libraries on JAX."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from harness import HERE, Race

import ebbtide

# What each model does, and how many times sooner a new one should be.
MODELS = {
    "blackjax": ("BlackJAX, adapted NUTS", 100),
    "numpyro": ("NumPyro, NUTS", 100),
    "tinygp": ("tinygp, a likelihood's gradient", 100),
    "diffrax": ("Diffrax, a solve", 100),
    "diffrax_gradient": ("Diffrax, a solve's gradient", 100),
    "pymc": ("PyMC, NUTS through NumPyro", 20),
}


def timings(command: list[str | Path], name: str, new_models: int) -> dict[str, float]:
    """The peers' Python is shown Ebbtide alone, and not the packages that lie beside it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ebbtide").symlink_to(ebbtide.__path__[0])
        output = subprocess.check_output(
            [*command, HERE / "hosted" / "models.py", name, str(new_models)],
            env=os.environ | {"PYTHONPATH": folder},
        )
    seconds: dict[str, float] = json.loads(output.splitlines()[-1])
    return seconds


def races(peers: Path) -> list[Race]:
    python, found = peers / "hosted" / "bin" / "python", []
    for name, (work, target) in MODELS.items():
        ours = timings([python, "-m", "ebbtide", "run", "--only", "jax"], name, 9)
        theirs = timings([python], name, 3)
        found.append(Race(f"{work}: a new model", "JAX", ours["new"], theirs["new"], target))
        found.append(Race(f"{work}: warm", "JAX", ours["warm"], theirs["warm"], 1))
    return found
