"""NUTS against CmdStan, stanli and nutpie, on posteriordb's models: seconds for one effective draw
of the worst-mixing parameter, warm-up included, as the median over seeds of one chain."""

import importlib
import json
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import BUILD, HERE, Race, threads
from stan.sample import DRAWS, WARMUP, Chains, collect, timed

import ebbtide
import ebbtide.compat
from ebbtide.ppl.diagnostics import effective_sample_size
from ebbtide.ppl.infer import MCMC, NUTS

RIVALS = ("CmdStan", "stanli", "nutpie")
SCHOOLS = "eight_schools-eight_schools_noncentered"


def seconds_for_an_effective_draw(label: str, chains: Chains) -> float:
    costs = [
        seconds / float(np.min(np.asarray(effective_sample_size(draws[None]))))
        for seconds, draws in zip(chains.seconds, chains.draws)
    ]
    cost = statistics.median(costs or [math.inf])
    print(f"  {label:18}{1e6 * cost:10.1f} µs; {len(costs)} chains, and {chains.misses} missed")
    sys.stdout.flush()
    return cost


def lost(chains: Chains) -> str:
    count = len(chains.seconds) + chains.misses
    return f", less {chains.misses} of {count} chains" if chains.misses else ""


class Posterior:
    def __init__(self, name: str, reference: Path, peers: Path) -> None:
        self.dataset, self.peers = name.split("-")[0], peers
        self.data_file = reference / "posteriordb" / f"{self.dataset}.json"
        self.moments = json.loads((reference / "posterior_moments.json").read_text())[name]
        self.model, self.options = importlib.import_module("posteriors").MODELS[name]

    def data(self) -> dict[str, Any]:
        raw = json.loads(self.data_file.read_text())
        return {key: np.asarray(x) if isinstance(x, list) else x for key, x in raw.items()}

    def ours(self, draws: int = DRAWS, fresh: bool = False) -> Chains:
        """A `fresh` model is a new function for each chain, so it is compiled for each."""
        data = self.data()

        def fit(seed: int) -> Callable[[str], Any]:
            model = (lambda **data: self.model(**data)) if fresh else self.model
            kernel = NUTS(model, **self.options)
            mcmc = MCMC(kernel, num_warmup=WARMUP, num_samples=draws, progress_bar=False)
            mcmc.run(ebbtide.random.key(seed), **data)
            samples: dict[str, Any] = mcmc.get_samples()
            return samples.__getitem__

        return collect(lambda seed: timed(lambda: fit(seed)), self.moments)

    def theirs(self, sampler: str) -> Chains:
        BUILD.mkdir(parents=True, exist_ok=True)
        output, folder = BUILD / "chains.npz", HERE / "stan"
        python = ["micromamba", "run", "-p", self.peers / "stan", "python"]
        job = [sampler, folder / f"{self.dataset}.stan", self.data_file, json.dumps(self.moments)]
        environment = {key: x for key, x in os.environ.items() if key != "PYTHONPATH"}
        subprocess.run([*python, folder / "sample.py", *job, output], check=True, env=environment)
        with np.load(output) as chains:
            return Chains(**chains)

    def race(self) -> Race:
        """With default settings on both sides."""
        print(f"An effective draw of {self.dataset}", flush=True)
        chains = {"Ebbtide": self.ours(), **{name: self.theirs(name) for name in RIVALS}}
        costs = {name: seconds_for_an_effective_draw(name, each) for name, each in chains.items()}
        best = min(RIVALS, key=costs.__getitem__)
        work = f"An effective draw of `{self.dataset}`{lost(chains['Ebbtide'])}"
        return Race(work, best + lost(chains[best]), costs["Ebbtide"], costs[best], None)

    def race_from_source(self) -> Race:
        ours = statistics.median(self.ours(1000, fresh=True).seconds)
        theirs = statistics.median(self.theirs("source").seconds)
        return Race("From model source to 1,000 draws of eight schools", "stanli", ours, theirs, 3)


def posteriors(reference: Path, peers: Path) -> list[Posterior]:
    ebbtide.compat.install()
    sys.path.insert(0, str(reference))
    names = importlib.import_module("posteriors").MODELS
    return [Posterior(name, reference, peers) for name in names]


def races(reference: Path, peers: Path) -> list[Race]:
    with threads(1):
        each = [posterior.race() for posterior in posteriors(reference, peers)]
        from_source = Posterior(SCHOOLS, reference, peers).race_from_source()
    ours = statistics.geometric_mean(race.ours for race in each)
    theirs = statistics.geometric_mean(race.theirs for race in each)
    return [*each, Race("Their geometric mean", "The best of each", ours, theirs, 12), from_source]
