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


class Posterior:
    def __init__(self, name: str, reference: Path, peers: Path) -> None:
        self.dataset, self.peers = name.split("-")[0], peers
        self.data_file = reference / "posteriordb" / f"{self.dataset}.json"
        self.moments = json.loads((reference / "posterior_moments.json").read_text())[name]
        self.model, self.options = importlib.import_module("posteriors").MODELS[name]

    def ours(self, draws: int = DRAWS, fresh: bool = False, **options: Any) -> Chains:
        """A `fresh` model is a new function for each chain, so it is compiled for each."""
        raw = json.loads(self.data_file.read_text())
        data = {key: np.asarray(x) if isinstance(x, list) else x for key, x in raw.items()}

        def fit(seed: int) -> Callable[[str], Any]:
            model = (lambda **data: self.model(**data)) if fresh else self.model
            kernel = NUTS(model, **self.options, **options)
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

    def race(self) -> tuple[Race, float]:
        """With default settings on both sides; and our cost with a mass of low rank."""
        print(f"An effective draw of {self.dataset}", flush=True)
        ours = seconds_for_an_effective_draw("Ebbtide", self.ours())
        low_rank = seconds_for_an_effective_draw(
            "with low rank", self.ours(mass_adaptation="low_rank")
        )
        theirs = {name: seconds_for_an_effective_draw(name, self.theirs(name)) for name in RIVALS}
        best = min(theirs, key=theirs.__getitem__)
        work = f"An effective draw of `{self.dataset}`"
        return Race(work, best, ours, theirs[best], None), low_rank

    def race_from_source(self) -> Race:
        ours = statistics.median(self.ours(1000, fresh=True).seconds)
        theirs = statistics.median(self.theirs("source").seconds)
        return Race("From model source to 1,000 draws of eight schools", "stanli", ours, theirs, 3)


def races(reference: Path, peers: Path) -> list[Race]:
    ebbtide.compat.install()
    sys.path.insert(0, str(reference))
    names = importlib.import_module("posteriors").MODELS
    with threads(1):
        each, low_rank = zip(*(Posterior(name, reference, peers).race() for name in names))
        from_source = Posterior(SCHOOLS, reference, peers).race_from_source()
    ours = statistics.geometric_mean(race.ours for race in each)
    theirs = statistics.geometric_mean(race.theirs for race in each)
    return [
        *each,
        Race("Their geometric mean", "The best of each", ours, theirs, 2),
        Race(
            'The same with `mass_adaptation="low_rank"`',
            "The best of each, with its defaults",
            statistics.geometric_mean(low_rank),
            theirs,
            None,
        ),
        from_source,
    ]
