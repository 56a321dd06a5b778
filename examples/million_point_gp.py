"""Fits a sparse Gaussian process to a million points in full batches, in flat working memory."""

import argparse
import time
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from ebbtide import gp, memory

NOISE = 0.5


def curve(x: np.ndarray) -> np.ndarray:
    return np.sin(3 * x) * np.exp(-0.1 * x**2) + 0.3 * np.cos(7 * x)


class Model(gp.models.ApproximateGP):
    def __init__(self, points: np.ndarray) -> None:
        q = gp.variational.NaturalVariationalDistribution(len(points))
        super().__init__(gp.variational.VariationalStrategy(self, points, q))
        self.level = gp.means.ZeroMean()
        self.kernel = gp.kernels.ScaleKernel(gp.kernels.RBFKernel())
        self.kernel.base_kernel.lengthscale = 0.4

    def forward(self, x: gp.Tensor) -> Any:
        return gp.distributions.MultivariateNormal(self.level(x), self.kernel(x))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use few points and steps")
    parser.add_argument("--plot", default="million_point_gp.png", help="where to save the plot")
    options = parser.parse_args()
    rows, steps = (10_000, 3) if options.quick else (1_000_000, 15)

    rng = np.random.default_rng(0)
    x = rng.uniform(-4, 4, rows)
    y = curve(x) + NOISE * rng.normal(size=rows)
    inputs, targets = gp.as_tensor(x[:, None]), gp.as_tensor(y)
    model, likelihood = Model(np.linspace(-4, 4, 40)), gp.likelihoods.GaussianLikelihood()
    bound = gp.mlls.VariationalELBO(likelihood, model, num_data=rows)
    natural = gp.optim.NGD(model.variational_parameters(), num_data=rows, lr=1.0)
    adam = gp.optim.Adam([likelihood.raw_noise], lr=0.1)

    held, began = memory.live_bytes(), time.perf_counter()
    memory.reset_peak()
    for step in range(steps):
        bound.zero_grad()
        loss = -bound(model(inputs), targets)
        loss.backward()
        natural.step()
        if step > 0:  # The first step finds the curve; only then does the noise's gradient help.
            adam.step()
        print(f"step {step + 1}: loss {loss.item():.4f}")
    seconds, working = (time.perf_counter() - began) / steps, memory.peak_bytes() - held

    grid = np.linspace(-5, 5, 400)
    with gp.no_grad():
        f = model.eval()(grid)
        lower, upper = f.confidence_region()
    print(f"{rows:,} points: {seconds:.2f} s a step, {working / 2**20:.0f} MB of working memory")
    print(f"noise {likelihood.noise.sqrt().item():.3f}, truly {NOISE}")

    plt.plot(x[:2000], y[:2000], ".", color="0.8", markersize=2, label="2,000 of the points")
    plt.fill_between(grid, lower.numpy(), upper.numpy(), alpha=0.3, label="two deviations")
    plt.plot(grid, f.mean.numpy(), label="mean")
    plt.plot(grid, curve(grid), "k--", linewidth=1, label="truth")
    plt.title(f"A sparse Gaussian process on {rows:,} synthetic points")
    plt.ylim(-2.5, 3)
    plt.legend(loc="upper center", ncols=2)
    plt.savefig(options.plot)


if __name__ == "__main__":
    main()
