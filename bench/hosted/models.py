"""models.py LIBRARY NEW_MODELS: times a real library, on JAX or under `ebbtide run --only jax`.

Each model is a new function of a key, which differs in size or constants with its variant, and
comes with the answer that it must give.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)

Model = tuple[Callable[[Any], Any], float]


def regression(variant: int) -> tuple[Any, Any, float]:
    """Predictors, outcomes, and the last weight's posterior mean under unit priors and noise."""
    rng = np.random.default_rng(variant)
    x = rng.normal(size=(100 + variant, 3))
    y = x @ [1.0, -2.0, 3.0] + rng.normal(size=len(x))
    return x, y, np.linalg.solve(x.T @ x + np.eye(3), x.T @ y)[-1]


def blackjax_model(variant: int) -> Model:
    import blackjax

    x, y, mean = regression(variant)

    def log_density(w: Any) -> Any:
        return -0.5 * (jnp.sum(w**2) + jnp.sum((y - x @ w) ** 2))

    def run(key: Any) -> Any:
        warm_key, draw_key = jax.random.split(key)
        warmup = blackjax.window_adaptation(blackjax.nuts, log_density)
        (state, tuned), _ = warmup.run(warm_key, jnp.zeros(3), num_steps=500)
        kernel = blackjax.nuts(log_density, **tuned)

        def step(state: Any, key: Any) -> tuple[Any, Any]:
            state, _ = kernel.step(key, state)
            return state, state.position[-1]

        return jax.lax.scan(step, state, jax.random.split(draw_key, 1000))[1].mean()

    return run, mean


def numpyro_model(variant: int) -> Model:
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    x, y, mean = regression(variant)

    def model() -> None:
        w = numpyro.sample("w", dist.Normal(0, 1).expand([3]))
        numpyro.sample("y", dist.Normal(x @ w, 1), obs=y)

    def run(key: Any) -> Any:
        mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=1000, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples()["w"][:, -1].mean()

    return run, mean


def pymc_model(variant: int) -> Model:
    import pymc as pm

    x, y, mean = regression(variant)
    with pm.Model() as model:
        pm.Normal("y", pm.math.dot(x, pm.Normal("w", 0, 1, shape=3)), 1, observed=y)

    def run(key: Any) -> Any:
        options = {"nuts_sampler": "numpyro", "random_seed": 0, "progressbar": False}
        draws = pm.sample(1000, tune=500, chains=1, model=model, **options)
        return draws.posterior["w"].values[..., -1].mean()

    return run, mean


def tinygp_model(variant: int) -> Model:
    import tinygp

    t = np.linspace(0, 10, 200 + variant)
    y, lags = np.sin(t), np.sqrt(3) * abs(t[:, None] - t) / 1.5
    inverse = np.linalg.inv((1 + lags) * np.exp(-lags) + 0.1 * np.eye(len(t)))
    slope = np.sum((np.outer(inverse @ y, inverse @ y) - inverse) * lags**2 * np.exp(-lags)) / 3

    def likelihood(scale: Any) -> Any:
        kernel = tinygp.kernels.quasisep.Matern32(scale=scale)
        return tinygp.GaussianProcess(kernel, t, diag=0.1).log_probability(y)

    return lambda key: jax.jit(jax.grad(likelihood))(1.5 + 0 * jax.random.uniform(key)), slope


def diffrax_model(variant: int, differentiates: bool = False) -> Model:
    import diffrax as dfx

    capacity = 2.0 + variant
    term = dfx.ODETerm(lambda t, y, rate: rate * y * (1 - y / capacity))
    control = dfx.PIDController(rtol=1e-8, atol=1e-8)

    def final(rate: Any) -> Any:
        problem = term, dfx.Tsit5(), 0, 3, 0.1, 0.5, rate
        return dfx.diffeqsolve(*problem, stepsize_controller=control).ys[0]

    def run(key: Any) -> Any:
        return (jax.grad(final) if differentiates else final)(0.8 + 0 * jax.random.uniform(key))

    odds = (capacity / 0.5 - 1) * np.exp(-0.8 * 3)
    return run, capacity / (1 + odds) * (3 * odds / (1 + odds) if differentiates else 1)


MODELS: dict[str, Callable[[int], Model]] = {
    "blackjax": blackjax_model,
    "numpyro": numpyro_model,
    "pymc": pymc_model,
    "tinygp": tinygp_model,
    "diffrax": diffrax_model,
    "diffrax_gradient": lambda variant: diffrax_model(variant, True),
}


def seconds(run: Callable[[Any], Any], answer: float) -> float:
    key = jax.block_until_ready(jax.random.PRNGKey(0))
    start = time.perf_counter()
    result = float(run(key))
    elapsed = time.perf_counter() - start
    np.testing.assert_allclose(result, answer, rtol=0.01)
    return elapsed


def main(name: str, count: int) -> None:
    """The first model pays for imports, and is not counted. PyMC cannot run under `jit`."""
    new = [seconds(*MODELS[name](variant)) for variant in range(count + 1)][1:]
    run, answer = MODELS[name](0)
    run = run if name == "pymc" else jax.jit(run)
    warm = [seconds(run, answer) for _ in range(2 if name == "pymc" else 30)][1:]
    print(json.dumps({"new": statistics.median(new), "warm": min(warm)}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
