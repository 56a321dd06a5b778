"""Fits the rates of an epidemic, with an adaptive ODE solve inside every gradient of NUTS."""

import argparse

import numpy as np

from ebbtide import Array, diffeq, ppl, random
from ebbtide import numpy as jnp
from ebbtide.ppl import distributions as dist
from ebbtide.ppl import handlers
from ebbtide.ppl.infer import MCMC, NUTS, Predictive, init_to_median

POPULATION = 1000
TRUTH = {"contact": 0.6, "recovery": 0.2}


def flows(t: Array, state: Array, rates: tuple[Array, Array]) -> Array:
    susceptible, infected = state
    infections = rates[0] * susceptible * infected / POPULATION
    return jnp.array([-infections, infections - rates[1] * infected])


def epidemic(days: np.ndarray, cases: Array | None = None) -> None:
    contact = ppl.sample("contact", dist.LogNormal(-1, 0.5))
    recovery = ppl.sample("recovery", dist.LogNormal(-1.5, 0.5))
    solution = diffeq.diffeqsolve(
        diffeq.ODETerm(flows),
        diffeq.Tsit5(),
        t0=0.0,
        t1=days[-1],
        dt0=None,
        y0=jnp.array([POPULATION - 5.0, 5.0]),
        args=(contact, recovery),
        saveat=diffeq.SaveAt(ts=days),
        stepsize_controller=diffeq.PIDController(rtol=1e-6, atol=1e-6),
    )
    with ppl.plate("day", len(days)):
        ppl.sample("cases", dist.Poisson(solution.ys[:, 1]), obs=cases)


def plot(path: str, days: np.ndarray, cases: Array, future: np.ndarray, forecast: Array) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    low, middle, high = np.quantile(forecast, [0.05, 0.5, 0.95], axis=0)
    axes.fill_between(future, low, high, alpha=0.3, label="90% of predictions")
    axes.plot(future, middle, label="median")
    axes.plot(days, cases, "k.", label="observed")
    axes.set(title="A simulated epidemic", xlabel="day", ylabel="people infected")
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take fewer draws")
    parser.add_argument("--plot", metavar="FILE", help="save the forecast as a picture")
    options = parser.parse_args()

    days, future = np.arange(1.0, 16), np.arange(1.0, 51)
    simulate = Predictive(handlers.condition(epidemic, TRUTH), num_samples=1)
    cases = simulate(random.key(0), days)["cases"][0]

    draws = 200 if options.quick else 2000
    kernel = NUTS(epidemic, init_strategy=init_to_median)
    mcmc = MCMC(kernel, num_warmup=draws, num_samples=draws, progress_bar=False)
    mcmc.run(random.key(1), days, cases)
    mcmc.print_summary()
    print("simulated with", TRUTH)
    if options.plot:
        forecast = Predictive(epidemic, mcmc.get_samples())(random.key(2), future)["cases"]
        plot(options.plot, days, cases, future, forecast)


if __name__ == "__main__":
    main()
