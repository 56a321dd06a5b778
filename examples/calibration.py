"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman, 2018).

Draw parameters from the prior, simulate data from them, fit the model, and note how many posterior
draws lie below the true value. If the sampler is right, that rank is uniform. This takes thousands
of fits, and a model that is fitted with too little noise shows what a failure looks like.
"""

import argparse
import time

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats
from tqdm import tqdm

import ebbtide.ppl.distributions as dist
from ebbtide import Array, ppl, random
from ebbtide.ppl.infer import MCMC, NUTS, Predictive

DOSES = np.linspace(-2, 2, 12)
PARAMETERS = ("intercept", "slope", "noise")
KEPT, THINNING, BINS = 99, 5, 20


def regression(response: Array | np.ndarray | None = None, noise_factor: float = 1.0) -> None:
    intercept = ppl.sample("intercept", dist.Normal(0, 1))
    slope = ppl.sample("slope", dist.Normal(0, 1))
    noise = ppl.sample("noise", dist.LogNormal(0, 0.3))
    ppl.sample(
        "response", dist.StudentT(4, intercept + slope * DOSES, noise_factor * noise), obs=response
    )


def ranks_of(worlds: dict[str, np.ndarray], noise_factor: float, label: str) -> np.ndarray:
    """For each simulated data set, a rank for each parameter."""
    mcmc = MCMC(NUTS(regression), 200, KEPT * THINNING, thinning=THINNING, progress_bar=False)
    ranks = []
    for number, response in enumerate(tqdm(worlds["response"], desc=label)):
        mcmc.run(random.key(number), response, noise_factor)
        draws = mcmc.get_samples()
        ranks.append(
            [np.sum(np.asarray(draws[name]) < worlds[name][number]) for name in PARAMETERS]
        )
    return np.array(ranks)


def histograms(ranks: np.ndarray) -> list[np.ndarray]:
    return [np.bincount(column * BINS // (KEPT + 1), minlength=BINS) for column in ranks.T]


def plot(results: dict[str, np.ndarray], path: str) -> None:
    figure, rows = plt.subplots(
        len(results), len(PARAMETERS), figsize=(10, 5), layout="constrained"
    )
    for (label, ranks), row in zip(results.items(), rows):
        low, high = stats.binom.interval(0.99, len(ranks), 1 / BINS)
        row[0].set_ylabel(label)
        for name, counts, axes in zip(PARAMETERS, histograms(ranks), row):
            axes.axhspan(low, high, color="0.85")
            axes.stairs(counts, np.linspace(0, KEPT + 1, BINS + 1), linewidth=2)
            axes.set(title=name, xlabel="rank of the true value")
    figure.suptitle(
        "Ranks on simulated data; if they are uniform, 99% of bars end in the grey band"
    )
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="100 data sets rather than 2,000")
    parser.add_argument("--plot", default="calibration.png", help="where to save the histograms")
    options = parser.parse_args()
    count = 100 if options.quick else 2000
    simulated = Predictive(regression, num_samples=count)(random.key(0))
    worlds = {name: np.asarray(values) for name, values in simulated.items()}

    began = time.perf_counter()
    cases = {"right model": 1.0, "half the noise": 0.5}
    results = {label: ranks_of(worlds, factor, label) for label, factor in cases.items()}
    print(f"{2 * count} fits in {time.perf_counter() - began:.1f} s; p-values of uniform ranks:")
    for label, ranks in results.items():
        values = (stats.chisquare(counts).pvalue for counts in histograms(ranks))
        print(
            f"  {label:15}", *(f"{name} {p:.3f}" for name, p in zip(PARAMETERS, values)), sep="  "
        )
    plot(results, options.plot)
    print(f"The histograms are in {options.plot}.")


if __name__ == "__main__":
    main()
