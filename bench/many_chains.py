"""Many chains against one, and many fits as one call against the first release's loop."""

import functools
import os
import subprocess
import sys
from pathlib import Path

from against_stan import Posterior, posteriors
from harness import HERE, Race, best_in_turns, threads
from stan.sample import WARMUP, timed

import ebbtide
from ebbtide.ppl.infer import MCMC, NUTS

RECURRENCES = ("garch", "hmm_example", "hudson_lynx_hare")
CALIBRATED = ("line", "schools", "recurrence")
CHAINS, DRAWS = 8, 1000


def eight_chains(posterior: Posterior) -> Race:
    """Both sides have the same eight keys."""
    keys, data = ebbtide.random.split(ebbtide.random.key(0), CHAINS), posterior.data()

    def seconds(key: ebbtide.Array, chains: int) -> float:
        kernel = NUTS(posterior.model, **posterior.options)
        mcmc = MCMC(kernel, WARMUP, DRAWS, chains, progress_bar=False)
        return timed(lambda: mcmc.run(key, **data))[0]

    with threads(1):
        together, singly = best_in_turns(
            lambda: seconds(keys, CHAINS), lambda: sum(seconds(key, 1) for key in keys), rounds=3
        )
    work = f"Eight chains of `{posterior.dataset}`, on one thread"
    return Race(work, "One chain at a time", together, singly, 2.5)


def calibration_seconds(python: Path | str, way: str, model: str, count: int) -> float:
    environment = os.environ | {"EBBTIDE_NUM_THREADS": str(count)}
    if way == "loop":
        environment.pop("PYTHONPATH", None)
    command = [python, HERE / "calibration_fits.py", way, model]
    return float(subprocess.check_output(command, env=environment))


def calibration(model: str, count: int, peers: Path) -> Race:
    ours, theirs = best_in_turns(
        functools.partial(calibration_seconds, sys.executable, "calibrate", model, count),
        functools.partial(calibration_seconds, peers / "release/bin/python", "loop", model, count),
        rounds=3,
    )
    work = f"300 calibration fits of `{model}`, on {'two threads' if count > 1 else 'one thread'}"
    return Race(work, "The first release's loop", ours, theirs, 3)


def races(reference: Path, peers: Path) -> list[Race]:
    chosen = [each for each in posteriors(reference, peers) if each.dataset in RECURRENCES]
    fits = [calibration(model, count, peers) for count in (1, 2) for model in CALIBRATED]
    return [*map(eight_chains, chosen), *fits]
