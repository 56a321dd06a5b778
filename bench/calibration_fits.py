"""Prints the seconds that 300 calibration fits take: python calibration_fits.py WAY MODEL

WAY is `calibrate`, or `loop` for what a user of the first release writes, which also runs there.
"""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import ebbtide.ppl.distributions as dist
from ebbtide import lax, ppl, random
from ebbtide.ppl import infer

FITS, WARMUP, DRAWS, RANKED = 300, 500, 1000, 63
X = np.linspace(0, 2, 50)
SPREADS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
DOSES = np.random.default_rng(0).exponential(size=100)

Model = Callable[..., None]


def line(y: Any = None) -> None:
    level, slope = ppl.sample("level", dist.Normal(0, 2)), ppl.sample("slope", dist.Normal(0, 2))
    ppl.sample("y", dist.Normal(level + slope * X, ppl.sample("noise", dist.HalfNormal(1))), obs=y)


def schools(y: Any = None) -> None:
    mu, tau = ppl.sample("mu", dist.Normal(0, 5)), ppl.sample("tau", dist.HalfNormal(5))
    with ppl.plate("school", len(SPREADS)):
        ppl.sample("y", dist.Normal(mu + tau * ppl.sample("z", dist.Normal()), SPREADS), obs=y)


def recurrence(y: Any = None) -> None:
    kept, gain = ppl.sample("kept", dist.Beta(4, 4)), ppl.sample("gain", dist.LogNormal(0, 0.5))
    step = lambda level, dose: (kept * level + gain * dose / (1 + level),) * 2
    levels = lax.scan(step, 0.0, DOSES)[1]
    ppl.sample("y", dist.Normal(levels, ppl.sample("noise", dist.LogNormal(-1, 0.5))), obs=y)


def sampler(model: Model) -> infer.MCMC:
    return infer.MCMC(infer.NUTS(model), WARMUP, DRAWS, progress_bar=False)


def loop(model: Model, count: int) -> Any:
    prior = infer.Predictive(model, num_samples=count)(random.key(0))
    drawn, ranks = {name: np.asarray(x) for name, x in prior.items()}, []
    for i in range(count):
        mcmc = sampler(model)
        mcmc.run(random.key(i), y=drawn["y"][i])
        for name, draws in mcmc.get_samples().items():
            ranks.append((np.asarray(draws)[:: DRAWS // RANKED][:RANKED] < drawn[name][i]).sum(0))
    return ranks


def calibrate(model: Model, count: int) -> Any:
    return infer.calibrate(
        sampler(model), random.key(0), observed=["y"], num_fits=count, progress_bar=False
    )


def main(way: str, model: str) -> None:
    warnings.simplefilter("ignore")
    run, chosen = globals()[way], globals()[model]
    run(lambda y=None: chosen(y), 2)  # Loads the modules, and leaves the model to be compiled.
    start = time.perf_counter()
    run(chosen, FITS)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
