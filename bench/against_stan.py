"""NUTS against CmdStan, stanli and nutpie, on posteriordb's models: seconds for one effective draw
of the worst-mixing parameter, warm-up included, as the median over three seeds of one chain."""

import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import BUILD, HERE, Race, threads
from stan.sample import DRAWS, SEEDS, WARMUP

import ebbtide
import ebbtide.compat
from ebbtide.ppl.diagnostics import effective_sample_size
from ebbtide.ppl.infer import MCMC, NUTS

RIVALS = ("CmdStan", "stanli", "nutpie")
SCHOOLS = "eight_schools-eight_schools_noncentered"


class Posterior:
    def __init__(self, name: str, reference: Path, peers: Path) -> None:
        self.dataset, self.peers = name.split("-")[0], peers
        self.data_file = reference / "posteriordb" / f"{self.dataset}.json"
        self.moments = json.loads((reference / "posterior_moments.json").read_text())[name]
        self.model, self.options = importlib.import_module("posteriors").MODELS[name]

    def ours(self, model: Callable[..., None], seed: int, draws: int) -> tuple[float, Any]:
        raw = json.loads(self.data_file.read_text())
        data = {key: np.asarray(x) if isinstance(x, list) else x for key, x in raw.items()}
        start = time.perf_counter()
        kernel = NUTS(model, **self.options)
        mcmc = MCMC(kernel, num_warmup=WARMUP, num_samples=draws, progress_bar=False)
        mcmc.run(ebbtide.random.key(seed), **data)
        samples = mcmc.get_samples()
        return time.perf_counter() - start, np.column_stack([samples[s] for s in self.moments])

    def theirs(self, sampler: str) -> list[tuple[float, Any]]:
        BUILD.mkdir(parents=True, exist_ok=True)
        output, home = BUILD / "chains.npz", self.peers / "stan"
        files = [HERE / "stan" / "sample.py", sampler, HERE / "stan" / f"{self.dataset}.stan"]
        command = ["micromamba", "run", "-p", home, "python", *files, self.data_file, output]
        environment = {key: x for key, x in os.environ.items() if key != "PYTHONPATH"}
        subprocess.run([*command, *self.moments], check=True, env=environment)
        with np.load(output) as chains:
            return list(zip(chains["seconds"], chains["draws"]))

    def seconds_for_an_effective_draw(self, chains: list[tuple[float, Any]]) -> float:
        """A chain that misses the reference posterior has made no effective draws."""
        mean, sd = (np.concatenate([m[k] for m in self.moments.values()]) for k in ("mean", "sd"))
        return statistics.median(
            seconds / np.min(np.asarray(effective_sample_size(draws[None])))
            if np.max(np.abs(draws.mean(0) - mean) / sd) < 0.3
            else np.inf
            for seconds, draws in chains
        )

    def race(self) -> Race:
        ours = self.seconds_for_an_effective_draw([self.ours(self.model, s, DRAWS) for s in SEEDS])
        theirs = {name: self.seconds_for_an_effective_draw(self.theirs(name)) for name in RIVALS}
        best = min(theirs, key=theirs.__getitem__)
        return Race(f"An effective draw of `{self.dataset}`", best, ours, theirs[best], None)

    def race_from_source(self) -> Race:
        def fresh_model() -> Callable[..., None]:
            return lambda **data: self.model(**data)

        ours = statistics.median(self.ours(fresh_model(), seed, 1000)[0] for seed in SEEDS)
        theirs = statistics.median(seconds for seconds, _ in self.theirs("source"))
        return Race("From model source to 1,000 draws of eight schools", "stanli", ours, theirs, 3)


def races(reference: Path, peers: Path) -> list[Race]:
    ebbtide.compat.install()
    sys.path.insert(0, str(reference))
    names = importlib.import_module("posteriors").MODELS
    with threads(1):
        each = [Posterior(name, reference, peers).race() for name in names]
        from_source = Posterior(SCHOOLS, reference, peers).race_from_source()
    ours = statistics.geometric_mean(race.ours for race in each)
    theirs = statistics.geometric_mean(race.theirs for race in each)
    return [*each, Race("Their geometric mean", "The best of each", ours, theirs, 2), from_source]
