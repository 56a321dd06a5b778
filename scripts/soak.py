"""Runs many different models from every domain, and fails if the process keeps anything.

One model in ten fails midway. Usage: ebbtide run scripts/soak.py MODELS
"""

import contextlib
import ctypes
import gc
import os
import sys
from collections.abc import Callable
from typing import Any

import diffrax
import gpytorch
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pychastic
import torch

from ebbtide import memory
from ebbtide._ext.memory import inject_fault

Formula = Callable[[Any], Any]

STEPS = (jnp.sin, jnp.cos, jnp.tanh, jnp.arctan, lambda x: x / (1 + x * x), lambda x: 0.5 - x)
RESIDENT_SLACK = 2**20


class Midway(Exception):
    pass


def formula(number: int, fails: bool) -> Formula:
    """Its operations are the digits of `number` in base 6."""

    def apply(x: Any) -> Any:
        for place in range(8):
            x = STEPS[number // 6**place % 6](x + 0.25)
        if fails:
            raise Midway
        return x

    return apply


def gradient(f: Formula) -> Any:
    return jax.jit(jax.grad(lambda x: jax.lax.scan(lambda c, u: (f(c + u), c), x, jnp.ones(5))[0]))(
        0.5
    )


def ode(f: Formula) -> Any:
    term = diffrax.ODETerm(lambda t, y, args: f(y) - y)
    return diffrax.diffeqsolve(term, diffrax.Heun(), 0, 1, 0.1, 1.0).ys


def sde(f: Formula) -> Any:
    problem = pychastic.sde_problem.SDEProblem(lambda x: f(x) - x, lambda x: 0.1 * x, 1.0, 0.1)
    return pychastic.sde_solver.SDESolver().solve(problem, progress_bar=False)["solution_values"]


def mcmc(f: Formula) -> Any:
    def model() -> None:
        x = numpyro.sample("x", numpyro.distributions.Normal())
        numpyro.sample("y", numpyro.distributions.Normal(f(x)), obs=0.5)

    sampler = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model), num_warmup=10, num_samples=10, progress_bar=False
    )
    sampler.run(jax.random.key(0))
    return sampler.get_samples()["x"]


class Regression(gpytorch.models.ExactGP):
    def __init__(self, x: Any, y: Any) -> None:
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.level, self.kernel = gpytorch.means.ConstantMean(), gpytorch.kernels.RBFKernel()

    def forward(self, x: Any) -> Any:
        return gpytorch.distributions.MultivariateNormal(self.level(x), self.kernel(x))


def gaussian_process(f: Formula) -> Any:
    targets = np.array(f(jnp.arange(float(np.random.randint(14, 40)))))
    x, y = torch.linspace(0, 1, len(targets)), torch.tensor(targets)
    model = Regression(x, y)
    loss = -gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)(model(x), y)
    loss.backward()
    return loss.item()


DOMAINS = (gradient, ode, sde, mcmc, gaussian_process)


def run(number: int) -> None:
    domain, variant = DOMAINS[number % len(DOMAINS)], number // len(DOMAINS)
    if variant % 10:
        assert np.isfinite(domain(formula(variant, False))).all()
        return
    by_allocation = variant % 20 == 0
    inject_fault(1 + variant // 20 % 400 if by_allocation else 0, False)
    with contextlib.suppress(Midway, MemoryError):
        domain(formula(variant, not by_allocation))
    inject_fault(0, False)


def holdings() -> dict[str, int]:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    with open("/proc/self/maps") as maps:
        mappings = sum(1 for _ in maps)
    return {
        "live bytes": memory.live_bytes(),
        "mappings": mappings,
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "resident bytes": memory.resident_bytes(),
    }


def main() -> None:
    models = int(sys.argv[1])
    warm_up = min(models // 2, 10_000)
    np.random.seed(0)
    for number in range(warm_up):
        run(number)
    before = holdings()
    for number in range(warm_up, models):
        run(number)
    growth = {name: now - before[name] for name, now in holdings().items()}
    print(f"{models} models grew by", ", ".join(f"{n} {name}" for name, n in growth.items()))
    sys.exit(growth.pop("resident bytes") > RESIDENT_SLACK or max(growth.values()) > 0)


if __name__ == "__main__":
    main()
