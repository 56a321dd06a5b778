"""The MCMC class: what it takes, what it gives, and what it refuses."""

import gc
import pickle
import subprocess
import sys

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
import ebbtide.ppl.distributions as dist
from ebbtide import memory, ppl, random
from ebbtide.ppl.infer import HMC, MCMC, NUTS, SA, DiscreteHMCGibbs, init_to_median, init_to_value

Y = np.array([0.5, 1.5, 2.5])


def model(y=Y):
    weights = ppl.sample("weights", dist.Normal(0, 1).expand([2]))
    scale = ppl.sample("scale", dist.HalfNormal(1))
    ppl.sample("y", dist.Normal(ppl.deterministic("total", weights.sum()), scale), obs=y)


def with_a_coin():
    ppl.sample("level", dist.Normal(ppl.sample("coin", dist.Bernoulli(0.5)), 1))


def sampler(kernel=None, warmup=60, draws=40, **options):
    return MCMC(kernel or NUTS(model), warmup, draws, **{"progress_bar": False, **options})


def fit(*args, key=0, fields=(), init_params=None, **options):
    mcmc = sampler(*args, **options)
    mcmc.run(random.key(key), extra_fields=fields, init_params=init_params)
    return mcmc


def shapes(tree):
    return ebbtide.tree.map(np.shape, tree)


def test_draws_fields_and_thinning():
    fields = (
        "i",
        "num_steps",
        "potential_energy",
        "z.scale",
        "adapt_state.step_size",
        "~z.weights",
    )
    full, thin = fit(num_chains=3, draws=11), fit(num_chains=3, draws=11, thinning=2, fields=fields)
    assert shapes(full.get_samples()) == {"scale": (33,), "total": (33,), "weights": (33, 2)}
    all_draws, draws, extra = (
        full.get_samples(True),
        thin.get_samples(True),
        thin.get_extra_fields(True),
    )
    assert list(draws) == ["scale", "total"] and set(extra) == {"diverging", *fields[:-1]}
    np.testing.assert_array_equal(draws["scale"], all_draws["scale"][:, 2::2])
    np.testing.assert_array_equal(extra["i"][0], [63, 65, 67, 69, 71])
    np.testing.assert_allclose(np.exp(extra["z.scale"]), draws["scale"])
    np.testing.assert_allclose(all_draws["weights"].sum(-1), all_draws["total"])
    assert len(np.unique(draws["scale"][:, 0])) == 3


def test_potential_energy_and_gradient_of_a_potential_fn():
    def potential(z):
        return jnp.sum((z[0] - 1) ** 2) + z[1]["b"] ** 4

    mcmc = fit(
        NUTS(potential_fn=potential),
        init_params=(np.zeros(2), {"b": 0}),
        fields=("potential_energy", "z_grad"),
    )
    (a, rest), extra = mcmc.get_samples(), mcmc.get_extra_fields()
    np.testing.assert_allclose(extra["potential_energy"], ((a - 1) ** 2).sum(1) + rest["b"] ** 4)
    np.testing.assert_allclose(extra["z_grad"][1]["b"], 4 * rest["b"] ** 3)


def test_only_the_key_decides_the_draws(capsys):
    wanted = fit(num_chains=3).get_samples()["weights"]
    for options in (
        {"chain_method": "sequential"},
        {"chain_method": "vectorized"},
        {"progress_bar": True},
    ):
        np.testing.assert_array_equal(fit(num_chains=3, **options).get_samples()["weights"], wanted)
    assert "100/100" in capsys.readouterr().err
    assert not np.array_equal(fit(num_chains=3, key=1).get_samples()["weights"], wanted)


def test_a_key_for_each_chain():
    mcmc = sampler(num_chains=3)
    mcmc.run(jnp.stack([random.PRNGKey(seed) for seed in (4, 5, 4)]))
    first, second, third = np.asarray(mcmc.get_samples(True)["scale"])
    assert np.array_equal(first, third) and not np.array_equal(first, second)


@pytest.mark.parametrize("num_chains", [1, 2])
@pytest.mark.parametrize(
    "kernel",
    [NUTS(model, dense_mass=[("weights",)]), SA(model), DiscreteHMCGibbs(NUTS(with_a_coin))],
)
def test_going_on_from_a_state(kernel, num_chains):
    mcmc = sampler(kernel, num_chains=num_chains)
    mcmc.warmup(random.key(0), collect_warmup=True)
    assert len(mcmc.get_extra_fields()["diverging"]) == 60 * num_chains
    warm = getattr(mcmc.post_warmup_state, "hmc_state", mcmc.post_warmup_state)
    for last in (100, 140):
        mcmc = pickle.loads(pickle.dumps(mcmc))
        mcmc.run(mcmc.post_warmup_state.rng_key, extra_fields=["i"])
        assert mcmc.get_extra_fields()["i"][-1] == last
        mcmc.post_warmup_state = mcmc.last_state
    if not isinstance(kernel, SA):
        now = getattr(mcmc.last_state, "hmc_state", mcmc.last_state)
        ebbtide.tree.map(np.testing.assert_array_equal, now.adapt_state, warm.adapt_state)


def test_a_given_mass_matrix_is_used_in_the_order_of_its_names():
    covariance = np.array([[1e4, 99, 0], [99, 1, 0], [0, 0, 1e-4]])

    def potential_in_sites():
        b, a = (
            ppl.sample("b", dist.Normal(0, 1e6).expand([2])),
            ppl.sample("a", dist.Normal(0, 1e6)),
        )
        ppl.factor(
            "joint", dist.MultivariateNormal(np.zeros(3), covariance).log_prob(jnp.append(a, b))
        )

    for given in ({("a", "b"): covariance}, covariance):
        kernel = NUTS(
            potential_in_sites, dense_mass=True, inverse_mass_matrix=given, adapt_mass_matrix=False
        )
        mcmc = fit(kernel, warmup=200, draws=200, fields=["num_steps"])
        tuned = mcmc.last_state.adapt_state
        assert mcmc.get_extra_fields()["num_steps"].mean() < 8
        root = np.asarray(tuned.mass_matrix_sqrt["a", "b"])
        np.testing.assert_allclose(tuned.inverse_mass_matrix["a", "b"], covariance)
        np.testing.assert_allclose(root @ root.T @ covariance, np.eye(3), atol=1e-9)


def test_starts():
    def first_scale(init_params=None, **options):
        kernel = HMC(model, step_size=1e-9, num_steps=1, trajectory_length=None, **options)
        return fit(kernel, warmup=0, draws=1, init_params=init_params).get_samples()["scale"][0]

    assert first_scale({"scale": 1.0, "weights": [0, 0]}) == pytest.approx(np.e)
    assert first_scale(init_strategy=init_to_value(values={"scale": 3.0})) == pytest.approx(3)
    assert first_scale(init_strategy=init_to_median(num_samples=2001)) == pytest.approx(
        0.6745, abs=0.06
    )


def test_postprocess_fn_gets_unconstrained_values():
    mcmc = fit(postprocess_fn=lambda z: {"twice": 2 * jnp.exp(z["scale"])})
    np.testing.assert_allclose(mcmc.get_samples()["twice"], 2 * fit().get_samples()["scale"])


def test_a_second_run_sees_changed_data():
    y = np.zeros(50)
    mcmc = sampler(
        NUTS(lambda: ppl.sample("y", dist.Normal(ppl.sample("x", dist.Normal(0, 10))), obs=y))
    )
    for level in (0, 5):
        y[:] = level
        mcmc.run(random.key(0))
        assert mcmc.get_samples()["x"].mean() == pytest.approx(level, abs=0.2)


def test_new_models_leave_nothing_behind():
    def live_after(size):
        fit(NUTS(lambda: ppl.sample("x", dist.Normal(0, 1).expand([size]))), num_chains=2)
        gc.collect()
        return memory.live_bytes()

    assert len({live_after(size) for size in range(1, 6)}) == 1


def test_print_summary(capsys):
    mcmc = fit()
    mcmc.print_summary()
    words = capsys.readouterr().out.split()
    assert words[:7] == ["mean", "std", "median", "5.0%", "95.0%", "n_eff", "r_hat"]
    assert words[7:9] == ["scale", f"{mcmc.get_samples()['scale'].mean():.2f}"]
    assert "weights[1]" in words and "divergences:" in words and "total" not in words
    mcmc.print_summary(exclude_deterministic=False)
    assert "total" in capsys.readouterr().out


def nowhere():
    ppl.factor("hopeless", jnp.log(-1 - ppl.sample("x", dist.Normal()) ** 2))


def negative_count():
    ppl.sample(
        "count", dist.Poisson(ppl.sample("rate", dist.Exponential(1))), obs=np.r_[np.ones(7), -3]
    )


@pytest.mark.parametrize(
    ("attempt", "error", "words"),
    [
        (lambda: fit(NUTS(nowhere)), RuntimeError, "hopeless"),
        (lambda: fit(NUTS(negative_count)), ValueError, "'count'.*(7.*-3|-3.*7)"),
        (lambda: fit(NUTS(model, target_accept_prob=80)), ValueError, "target_accept_prob"),
        (lambda: fit(NUTS(model, dense_mass=[("nothing",)])), ValueError, "'nothing'"),
        (
            lambda: fit(NUTS(model, inverse_mass_matrix=-np.ones(3))),
            ValueError,
            "positive definite",
        ),
        (lambda: fit(NUTS(potential_fn=jnp.sum)), ValueError, "init_params"),
        (lambda: fit(fields=["num_step"]), ValueError, "'num_step' is not a field"),
        (lambda: fit(keep_sites=["y"]), ValueError, "no draws of a site 'y'"),
        (lambda: fit(num_chains=2, init_params={"scale": 0.0}), ValueError, "first axis of 2"),
        (lambda: sampler(draws=1e3), TypeError, "num_samples"),
        (lambda: sampler().run(0), TypeError, "PRNG key"),
        (lambda: ebbtide.jit(sampler().warmup)(random.key(0)), NotImplementedError, "inside jit"),
        (lambda: sampler().get_samples(), RuntimeError, "call `run`"),
    ],
)
def test_bad_input_is_named(attempt, error, words):
    with pytest.raises(error, match=words):
        attempt()


ARVIZ_SCRIPT = """
import arviz, jax, numpy as np, numpyro, numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

def model(y):
    mean = numpyro.sample("mean", dist.Normal(0, 1))
    with numpyro.plate("row", 3):
        numpyro.deterministic("residual", y - mean)
        numpyro.sample("y", dist.Normal(mean, 1), obs=y)

mcmc = MCMC(NUTS(model), num_warmup=100, num_samples=200, num_chains=2, progress_bar=False)
mcmc.run(jax.random.PRNGKey(0), np.arange(3.0), extra_fields=("energy", "num_steps"))
data = arviz.from_numpyro(mcmc)
assert data.posterior["residual"].shape == (2, 200, 3) and data.posterior["mean"].dtype == "float32"
assert data.posterior["residual"].dims == ("chain", "draw", "row")
assert {"diverging", "energy", "n_steps"} <= set(data.sample_stats)
wanted = -0.5 * data.posterior["residual"].values ** 2 - 0.5 * np.log(2 * np.pi)
assert np.allclose(data.log_likelihood["y"], wanted, atol=1e-5)
assert np.array_equal(data.observed_data["y"], [0, 1, 2])
assert arviz.summary(mcmc).equals(arviz.summary(data))
"""


def test_arviz_reads_a_fit(tmp_path):
    pytest.importorskip("arviz")
    script = tmp_path / "script.py"
    script.write_text(ARVIZ_SCRIPT)
    done = subprocess.run(
        [sys.executable, "-m", "ebbtide", "run", script],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
