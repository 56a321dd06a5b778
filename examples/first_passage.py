"""When a drifting Brownian particle first reaches a barrier, against the inverse Gaussian law.

Only each path's passage time is kept, so a million paths of 4,000 steps need a few megabytes.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

from ebbtide.sde import SDEProblem, SDESolver

DRIFT, BARRIER = 4.0, 2.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="run fewer paths")
    parser.add_argument("--plot", metavar="FILE", help="save the plot rather than show it")
    options = parser.parse_args()

    problem = SDEProblem(a=lambda x: DRIFT, b=lambda x: 1.0, x0=0.0, tmax=2.0)
    summary = SDESolver(dt=5e-4).statistics(
        problem, 5000 if options.quick else 10**6, chunk_size=None, passage=lambda x: x - BARRIER
    )
    times = np.asarray(summary["first_passage_times"])
    passed = times[np.isfinite(times)]
    print(f"{passed.size} of {times.size} paths passed, on average at {passed.mean():.4f}")
    print(f"exact: {BARRIER / DRIFT:.4f}; crossings between steps are missed, which adds 0.003")

    t = np.linspace(0.01, 1.5, 300)
    density = BARRIER / np.sqrt(2 * np.pi * t**3) * np.exp(-((BARRIER - DRIFT * t) ** 2) / (2 * t))
    plt.hist(passed, 100, range=(0, 1.5), density=True, label="simulated")
    plt.plot(t, density, label="exact")
    plt.xlabel("first-passage time")
    plt.ylabel("density")
    plt.legend()
    if options.plot:
        plt.savefig(options.plot)
    else:
        plt.show()


if __name__ == "__main__":
    main()
