"""Fits 2,304 different predator-prey models to the Hudson's Bay lynx and hare counts.

Every model is traced, differentiated, compiled, fitted and thrown away. The counts are thousands
of pelts bought by the Hudson's Bay Company from 1900 to 1920, as posteriordb gives them (BSD
3-Clause licence, copyright 2011-2024 the Stan Developers and their Assignees).
"""

import argparse
import itertools
import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import tqdm

import ebbtide
import ebbtide.numpy as xp
from ebbtide import Array, diffeq

HARE = [30, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22, 25.4, 27.1]
HARE += [40.3, 57, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7]
LYNX = [4, 6.1, 9.8, 35.2, 59.4, 41.7, 19, 13, 8.3, 9.1, 7.4]
LYNX += [8, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6]
UNITS = np.array([30.0, 20.0])  # Thousands of hares in x = 1, and of lynxes in y = 1.
OBSERVED = np.log(np.array([HARE, LYNX]).T / UNITS)
YEARS = np.arange(len(OBSERVED), dtype=float)

# x'/x = a growth - b y encounters, and y'/y = c x encounters - d deaths. Each factor but 1 has a
# parameter k of its own.
Factor = Callable[[Array, Array, Array], Array | float]
GROWTH: dict[str, Factor] = {
    "1": lambda x, y, k: 1.0,
    "(1 - k x)": lambda x, y, k: 1 - k * x,
    "(1 - k x^2)": lambda x, y, k: 1 - k * x * x,
    "(1 - k sqrt x)": lambda x, y, k: 1 - k * xp.sqrt(x),
    "(1 - k log x)": lambda x, y, k: 1 - k * xp.log(x),
    "x / (k + x)": lambda x, y, k: x / (k + x),
}
ENCOUNTERS: dict[str, Factor] = {
    "1": lambda x, y, k: 1.0,
    "1 / (1 + k x)": lambda x, y, k: 1 / (1 + k * x),
    "1 / (1 + k y)": lambda x, y, k: 1 / (1 + k * y),
    "1 / (1 + k (x + y))": lambda x, y, k: 1 / (1 + k * (x + y)),
    "x / (k + x)": lambda x, y, k: x / (k + x),
    "y / (k + y)": lambda x, y, k: y / (k + y),
    "exp(-k x)": lambda x, y, k: xp.exp(-k * x),
    "exp(-k y)": lambda x, y, k: xp.exp(-k * y),
}
DEATHS: dict[str, Factor] = {
    "1": lambda x, y, k: 1.0,
    "(1 + k y)": lambda x, y, k: 1 + k * y,
    "(1 + k y^2)": lambda x, y, k: 1 + k * y * y,
    "(1 + k / x)": lambda x, y, k: 1 + k / x,
    "1 / (1 + k x)": lambda x, y, k: 1 / (1 + k * x),
    "1 / (1 + k y)": lambda x, y, k: 1 / (1 + k * y),
}
PARTS = (GROWTH, ENCOUNTERS, ENCOUNTERS, DEATHS)
# The logarithms of a, b, c, d, the four k, and the first x and y.
GUESS = np.log([0.55, 0.55, 0.8, 0.8, 0.05, 0.05, 0.05, 0.05, 1.1, 0.3])
ITERATIONS = 12


def path(model: tuple[str, ...], parameters: Array, years: np.ndarray) -> Array:
    """The logarithms of x and y."""
    a, b, c, d, *ks = xp.exp(parameters[:8])

    def field(t: Array, logs: Array, args: None) -> Array:
        x, y = xp.exp(logs)
        growth, losses, meals, deaths = (p[name](x, y, k) for p, name, k in zip(PARTS, model, ks))
        return xp.array([a * growth - b * y * losses, c * x * meals - d * deaths])

    term, saveat = diffeq.ODETerm(field), diffeq.SaveAt(ts=years)
    return diffeq.diffeqsolve(
        term, diffeq.Bosh3(), 0, YEARS[-1], 0.25, parameters[8:], saveat=saveat, throw=False
    ).ys


def fit(model: tuple[str, ...]) -> tuple[float, np.ndarray]:
    """Levenberg-Marquardt on the logarithms. Gives Akaike's criterion and the parameters."""

    def residuals(parameters: Array) -> tuple[Array, Array]:
        misfit = (path(model, parameters, YEARS) - OBSERVED).ravel()
        return misfit, misfit

    linearise = ebbtide.jit(ebbtide.jacfwd(residuals, has_aux=True))
    best, trial, least, damping = GUESS, GUESS, math.inf, 0.3
    for _ in range(ITERATIONS):
        jacobian, misfit = map(np.asarray, linearise(trial))
        if (squares := misfit @ misfit) < least:
            best, least, damping = trial, squares, damping / 3
            curvature, slope = jacobian.T @ jacobian, jacobian.T @ misfit
        elif least == math.inf:
            break
        else:
            damping *= 10
        trial = best - np.linalg.solve(curvature + damping * np.eye(len(best)), slope)
    free = 6 + sum(name != "1" for name in model)
    return OBSERVED.size * math.log(least / OBSERVED.size) + 2 * free, best


def describe(model: tuple[str, ...], parameters: np.ndarray) -> str:
    a, b, c, d, *ks = (f"{value:.3g}" for value in np.exp(parameters[:8]))
    growth, losses, meals, deaths = (
        "" if name == "1" else " * " + name.replace("k", k) for name, k in zip(model, ks)
    )
    return (
        f"  hares,  x = pelts / 30,000:  x'/x = {a}{growth} - {b} y{losses}\n"
        f"  lynxes, y = pelts / 20,000:  y'/y = {c} x{meals} - {d}{deaths}"
    )


def print_memory(memory: np.ndarray, rows: int = 5, columns: int = 60) -> None:
    top = 10 * math.ceil(memory.max() / 8)
    heights = np.rint(memory[np.linspace(0, len(memory) - 1, columns, dtype=int)] / top * rows)
    for row in range(rows, 0, -1):
        print(f"{top * row / rows:5.0f} MB |" + "".join(" *"[int(h == row)] for h in heights))
    print(f"         +{'-' * columns}\n          1{f'{len(memory):,} models':>{columns - 1}}")


def plot(target: Path, model: tuple[str, ...], parameters: np.ndarray, memory: np.ndarray) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4), layout="constrained")
    counts, resident = figure.subplots(1, 2)
    years = np.linspace(0, YEARS[-1], 400)
    fitted = np.exp(np.asarray(path(model, xp.asarray(parameters), years))) * UNITS
    for column, animal in enumerate(("hare", "lynx")):
        pelts = np.exp(OBSERVED[:, column]) * UNITS[column]
        counts.plot(1900 + YEARS, pelts, f"C{column}o", label=animal)
        counts.plot(1900 + years, fitted[:, column], f"C{column}")
    counts.set(title="The best model", ylabel="thousands of pelts", xticks=range(1900, 1921, 5))
    counts.legend()
    resident.plot(np.arange(1, len(memory) + 1), memory)
    resident.set(title="Memory", xlabel="models fitted", ylabel="MB", ylim=(0, 1.5 * memory.max()))
    target.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="try only the first 24 models")
    parser.add_argument("--plot", type=Path, help="draw the fit and the memory in this image file")
    options = parser.parse_args()
    models = list(itertools.islice(itertools.product(*PARTS), 24 if options.quick else None))
    scores, memory = np.full(len(models), math.inf), np.zeros(len(models))
    fits = np.zeros((len(models), len(GUESS)))
    start = time.perf_counter()
    for number, model in enumerate(tqdm(models, unit="model")):
        scores[number], fits[number] = fit(model)
        memory[number] = ebbtide.memory.resident_bytes() / 2**20
    milliseconds = 1000 * (time.perf_counter() - start) / len(models)

    winner = scores.argmin()
    print(f"\nThe best of {len(models):,} models has an AIC of {scores[winner]:.1f}", end=" ")
    print(f"(Lotka-Volterra: {scores[0]:.1f}).\n{describe(models[winner], fits[winner])}\n")
    print(f"Each model took {milliseconds:.1f} ms to trace, differentiate, compile and fit.\n")
    print_memory(memory)
    if options.plot:
        plot(options.plot, models[winner], fits[winner], memory)
        print(f"\nThe fit and the memory are drawn in {options.plot}")


if __name__ == "__main__":
    main()
