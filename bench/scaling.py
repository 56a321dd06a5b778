"""Time and peak memory when a job of each domain is made ten times larger."""

import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import diffeq, lax, memory, ppl, sde


def graph_size(scale: int) -> Any:
    def chain(x: Any) -> Any:
        for _ in range(3000 * scale):
            x = jnp.sin(x) * 1.0001
        return x

    return ebbtide.jit(ebbtide.grad(chain))(0.5)


def scan_gradient(scale: int) -> Any:
    inputs = np.ones(100_000 * scale)

    def loss(decay: Any) -> Any:
        return lax.scan(lambda c, u: (decay * c + u, jnp.sin(c)), 0.0, inputs)[1].mean()

    return ebbtide.grad(loss)(0.5)


def oscillator(stiffness: Any, end_time: float, solver: Any) -> Any:
    term = diffeq.ODETerm(lambda t, y, _: jnp.array([y[1], -stiffness * jnp.sin(y[0])]))
    options = {"stepsize_controller": diffeq.PIDController(1e-8, 1e-8), "max_steps": None}
    return diffeq.diffeqsolve(term, solver, 0, end_time, None, jnp.ones(2), **options).ys[0, 0]


def ode_ensemble(scale: int) -> Any:
    return ebbtide.vmap(lambda k: oscillator(k, 20, diffeq.Tsit5()))(
        np.linspace(1, 2, 4096 * scale)
    )


def ode_gradient(scale: int) -> Any:
    return ebbtide.grad(oscillator)(1.0, 1000 * scale, diffeq.Tsit5())


def stiff_steps(scale: int) -> Any:
    return oscillator(1.0, 1000 * scale, diffeq.Kvaerno5())


def sde_paths(scale: int) -> Any:
    problem = sde.SDEProblem(lambda x: -x, lambda x: jnp.eye(3), np.zeros((10_000 * scale, 3)), 10)
    return sde.SDESolver().solve_many(problem, None, chunk_size=None, progress_bar=False)


def mcmc_draws(scale: int) -> Any:
    def model() -> None:
        ppl.sample("x", ppl.distributions.Normal(jnp.zeros(20), 1))

    options = {"num_warmup": 500 * scale, "num_samples": 5000 * scale, "progress_bar": False}
    return ppl.infer.MCMC(ppl.infer.NUTS(model), **options).run(ebbtide.random.key(0))


JOBS: dict[str, Callable[[int], Any]] = {
    "Operations in a differentiated graph": graph_size,
    "Steps of a differentiated scan": scan_gradient,
    "Members of an ODE ensemble": ode_ensemble,
    "Steps of a differentiated solve": ode_gradient,
    "Steps of a stiff solve": stiff_steps,
    "SDE paths": sde_paths,
    "MCMC draws": mcmc_draws,
}


def cost(job: str, scale: int) -> tuple[float, float]:
    """In a process of its own, as the peak cannot be lowered."""
    command = [sys.executable, __file__, job, str(scale)]
    seconds, peak = subprocess.run(command, capture_output=True, check=True).stdout.split()
    return float(seconds), float(peak)


def growth() -> dict[str, list[float]]:
    return {
        job: [large / small for small, large in zip(cost(job, 1), cost(job, 10))] for job in JOBS
    }


if __name__ == "__main__":
    times = []
    for _ in range(3):
        start = time.perf_counter()
        JOBS[sys.argv[1]](int(sys.argv[2]))
        times.append(time.perf_counter() - start)
    print(min(times), memory.peak_bytes())
