"""Prints the seconds, the peak megabytes and the answer of one job: processes.py NAME."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

LENGTH, VARIANCE, NOISE = 0.7, 1.3, 0.04


def readings(count: int) -> tuple[Any, Any]:
    """In order of time, as the rivals need them."""
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, count / 20, count))
    return times, np.sin(times) + 0.2 * rng.normal(size=count)


def evidence_and_gradient(x: Any, y: Any, kernel: Any) -> Callable[[], float]:
    import gpytorch

    class Model(gpytorch.models.ExactGP):
        def forward(self, x: Any) -> Any:
            return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))

    model = Model(x, y, gpytorch.likelihoods.GaussianLikelihood())
    model.kernel = gpytorch.kernels.ScaleKernel(kernel)
    model.to(x.dtype).initialize(**{"kernel.outputscale": VARIANCE, "likelihood.noise": NOISE})
    objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

    def run() -> float:
        model.zero_grad()
        evidence = objective(model(x), y)
        evidence.backward()
        return evidence.item()

    return run


def series() -> Callable[[], float]:
    import gpytorch
    import torch

    kernel = gpytorch.kernels.MaternKernel(nu=1.5).initialize(lengthscale=LENGTH)
    return evidence_and_gradient(*map(torch.tensor, readings(100_000)), kernel)


def interpolation() -> Callable[[], float]:
    import gpytorch
    import torch

    times, values = readings(50_000)
    x, y = (
        torch.tensor(times / 50).float(),
        torch.tensor(np.sin(times / 50) + values - np.sin(times)),
    )
    kernel = gpytorch.kernels.GridInterpolationKernel(gpytorch.kernels.RBFKernel(), 500, 1)
    return evidence_and_gradient(x, y.float(), kernel)


def on_jax(evidence: Callable[..., Any]) -> Callable[[], float]:
    import jax

    jax.config.update("jax_enable_x64", True)
    both = jax.jit(jax.value_and_grad(lambda p, x, y: evidence(*p, x, y) / len(x)))
    arguments = [jax.numpy.asarray(a) for a in ([LENGTH, VARIANCE, NOISE], *readings(100_000))]
    return lambda: float(jax.block_until_ready(both(*arguments))[0])


def tinygp() -> Callable[[], float]:
    from tinygp import GaussianProcess
    from tinygp.kernels.quasisep import Matern32

    def evidence(length: Any, variance: Any, noise: Any, x: Any, y: Any) -> Any:
        kernel = Matern32(length, variance**0.5)
        return GaussianProcess(kernel, x, diag=noise, assume_sorted=True).log_probability(y)

    return on_jax(evidence)


def celerite2() -> Callable[[], float]:
    from celerite2.jax import GaussianProcess, terms

    def evidence(length: Any, variance: Any, noise: Any, x: Any, y: Any) -> Any:
        process = GaussianProcess(terms.Matern32Term(sigma=variance**0.5, rho=length))
        process.compute(x, diag=noise, check_sorted=False)
        return process.log_likelihood(y)

    return on_jax(evidence)


def main() -> None:
    jobs = {job.__name__: job for job in (series, interpolation, tinygp, celerite2)}
    run, seconds = jobs[sys.argv[1]](), []
    answer, deadline = run(), time.perf_counter() + 1
    while len(seconds) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"seconds": min(seconds), "peak_mb": peak, "answer": answer}))


if __name__ == "__main__":
    main()
