"""Ebbtide against itself and its machine: threads, the rate of sgemm, and a new model's cost."""

import importlib
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import threadpoolctl
from harness import HERE, Race, best_in_turns, best_seconds, threads

import ebbtide
import ebbtide.compat
import ebbtide.numpy as jnp
from ebbtide import ppl, profiler

STAGES = ("transform", "simplify", "lower", "generate code", "map pages")
BROKEN_DOWN = ("core.gradient", "ode.sweep", "ode.gradient", "ode.stiff")


def workload(name: str) -> Callable[[int], Any]:
    ebbtide.compat.install()
    if str(HERE / "workloads") not in sys.path:
        sys.path.insert(0, str(HERE / "workloads"))
    family, case = name.split(".")
    ebbtide.config.update("jax_enable_x64", family in ("core", "ode", "mcmc"))
    return getattr(importlib.import_module(f"{family}_cases"), case)


def two_chains() -> Callable[[], None]:
    x = np.random.default_rng(0).normal(size=(200, 10))

    def model() -> None:
        weights = ppl.sample("weights", ppl.distributions.Normal(jnp.zeros(10), 1))
        ppl.sample("y", ppl.distributions.Bernoulli(logits=x @ weights), obs=x[:, 0] > x[:, 1])

    def run() -> None:
        options = {"num_warmup": 500, "num_samples": 3000, "num_chains": 2, "progress_bar": False}
        ppl.infer.MCMC(ppl.infer.NUTS(model), **options).run(ebbtide.random.key(0))

    return run


def on_two_threads(work: str, run: Callable[[], Any]) -> Race:
    def seconds(count: int) -> float:
        with threads(count):
            return best_seconds(run)

    two, one = best_in_turns(lambda: seconds(2), lambda: seconds(1), rounds=3)
    return Race(f"{work}, on two threads", "One thread", two, one, 1.7)


def sgemm_seconds(flops: float, count: int) -> float:
    matrix = np.ones((2000, 2000), np.float32)
    with threadpoolctl.threadpool_limits(count):
        return flops / (2 * 2000**3) * best_seconds(lambda: matrix @ matrix, 1)


def share_of_sgemm() -> Race:
    rows, inducing, steps = 456_700, 123, 2
    # In units of rows * inducing**2: a triangular and a symmetric product for the value, and a
    # full one for the gradient.
    flops = steps * (1 + 1 + 2) * rows * inducing**2
    run, count = workload("gp.sparse_large")(0).run, ebbtide.get_num_threads()
    ours, theirs = best_in_turns(
        lambda: best_seconds(run), lambda: sgemm_seconds(flops, count), rounds=3
    )
    return Race("`gp.sparse_large`", "Its products at OpenBLAS's `sgemm` rate", ours, theirs, 0.5)


def races() -> list[Race]:
    names = ("ode.ensemble", "sde.endpoints", "gp.sparse_large")
    scaling = [on_two_threads(f"`{name}`", workload(name)(0).run) for name in names]
    limit = Race(
        "`sgemm`, on two threads",
        "One thread",
        sgemm_seconds(1e10, 2),
        sgemm_seconds(1e10, 1),
        None,
    )
    return [share_of_sgemm(), *scaling, on_two_threads("Two chains", two_chains()), limit]


def cost_of_a_new_model(name: str, models: int = 300) -> dict[str, float]:
    """Profiling slows tracing, so that is what the other parts leave of an unprofiled run."""
    make = workload(name)
    totals, parts = [], []
    for number in range(models):
        job, start = make(number), time.perf_counter()
        job.run()
        totals.append(time.perf_counter() - start)
        job = make(number)
        with profiler.profile() as recording:
            job.run()
        part = dict.fromkeys([*STAGES, "run"], 0.0)
        for row in recording.key_averages():
            part[row.key if row.key in STAGES else "run"] += row.self_cpu_time_total / 1e6
        parts.append(part)
    cost = {key: statistics.median(part[key] for part in parts) for key in parts[0]}
    return {"Python and tracing": statistics.median(totals) - sum(cost.values()), **cost}


def breakdown() -> dict[str, dict[str, float]]:
    return {name: cost_of_a_new_model(name) for name in BROKEN_DOWN}
