"""Kinds of model whose tracing is delicate, fitted by MCMC."""

import gc

import numpy as np
import pytest
from scipy import special, stats

import ebbtide
from ebbtide import memory, ppl, random
from ebbtide import numpy as jnp
from ebbtide.ppl import distributions as dist
from ebbtide.ppl import handlers
from ebbtide.ppl.contrib.control_flow import scan
from ebbtide.ppl.infer import (
    MCMC,
    NUTS,
    SVI,
    DiscreteHMCGibbs,
    Predictive,
    Trace_ELBO,
    autoguide,
    reparam,
    util,
)
from ebbtide.ppl.infer._posterior import Posterior


def draws_of(kernel, count=3000):
    mcmc = MCMC(kernel, num_warmup=300, num_samples=count, progress_bar=False)
    mcmc.run(random.key(0))
    return {name: np.asarray(x) for name, x in mcmc.get_samples().items()}


@pytest.mark.parametrize("decentred", [False, True])
def test_latent_states_in_a_scan(decentred):
    y = np.array([1.0, 2.5, 2.0, -1.0])

    def step(before, observed):
        state = ppl.sample("state", dist.Normal(before))
        ppl.sample("y", dist.Normal(state), obs=observed)
        return state, None

    config = {"state": reparam.LocScaleReparam(0)} if decentred else {}
    states = draws_of(NUTS(handlers.reparam(lambda: scan(step, 0, y), config)))["state"]
    prior = np.minimum.outer(np.arange(1, 5), np.arange(1, 5))
    np.testing.assert_allclose(
        states.mean(0), prior @ np.linalg.solve(prior + np.eye(4), y), atol=0.08
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: dist.Dirichlet(np.array([0.5, 2, 4])),
        lambda: dist.LKJ(3, 2.0),
        lambda: dist.Wishart(6.0, np.eye(2) + 0.5),
        lambda: dist.TruncatedNormal(np.zeros(2), 1, low=np.array([-1, 2]), high=3),
        lambda: dist.ZeroSumNormal(2.0, (3,)),
    ],
)
def test_a_fit_with_no_data_gives_the_prior(make):
    fitted = draws_of(NUTS(lambda: ppl.sample("x", make())))["x"]
    direct = np.asarray(make().sample(random.key(1), (10000,)))
    assert np.all(abs(fitted.mean(0) - direct.mean(0)) <= 0.12 * direct.std(0) + 1e-9)
    np.testing.assert_allclose(fitted.std(0), direct.std(0), rtol=0.15, atol=1e-9)


@pytest.mark.parametrize("shared", [True, False])
def test_labels_of_a_multivariate_mixture(shared):
    x, centres = np.array([[0.0, 0.5], [1.0, 1.0], [2.0, 1.0]]), np.array([[0.0, 0.0], [2.0, 2.0]])
    covariance = np.eye(2) + 0.4

    def model():
        ppl.sample("spare", dist.Normal())
        with ppl.plate("rows", 3):
            z = ppl.sample("z", dist.Bernoulli(0.5))
            matrix = covariance if shared else jnp.stack([covariance] * 2)[z]
            ppl.sample("x", dist.MultivariateNormal(jnp.asarray(centres)[z], matrix), obs=x)

    off, on = (stats.multivariate_normal(centre, covariance).logpdf(x) for centre in centres)
    labels = draws_of(DiscreteHMCGibbs(NUTS(model)))["z"]
    np.testing.assert_allclose(labels.mean(0), special.expit(on - off), atol=0.04)


@pytest.mark.parametrize("columns", [3, 40])
def test_a_design_matrix_in_either_stored_layout(columns):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, columns)), rng.normal(size=200)

    def model():
        ppl.sample("y", dist.Normal(x @ ppl.sample("w", dist.Normal().expand([columns]))), obs=y)

    exact = np.linalg.solve(x.T @ x + np.eye(columns), x.T @ y)
    np.testing.assert_allclose(draws_of(NUTS(model), 1000)["w"].mean(0), exact, atol=0.015)


def test_a_condition_around_the_fit_applies():
    def model():
        ppl.sample("y", dist.Normal(ppl.sample("x", dist.Normal())))

    with handlers.condition(data={"y": 4.0}):
        draws = draws_of(NUTS(model))
    assert list(draws) == ["x"] and abs(draws["x"].mean() - 2) < 0.1


def chain(length):
    x = 0.0
    for i in range(length):
        x = ppl.sample(f"x{i}", dist.Normal(x))


def test_memory_is_linear_in_the_number_of_sites():
    held = []
    for length in (500, 1000, 2000):
        before = memory.live_bytes()
        posterior = Posterior.of_model(chain, (length,), {})
        held.append((memory.live_bytes() - before) / posterior.dimension)
        del posterior
    assert max(held) < 1.5 * min(held)


def test_variational_fits_and_predictions_leave_nothing_behind():
    def fit(number):
        def model():
            ppl.sample("y", dist.Normal(ppl.sample("x", dist.Gamma(2 + number))), obs=np.ones(9))

        guide = autoguide.AutoNormal(model)
        svi = SVI(model, guide, ppl.optim.Adam(0.1), Trace_ELBO())
        params = svi.run(random.key(0), 5, progress_bar=False).params
        Predictive(model, guide=guide, params=params, num_samples=3)(random.key(0))

    gc.collect()
    before = memory.live_bytes()
    for number in range(3):
        fit(number)
    gc.collect()
    assert memory.live_bytes() == before


def test_a_total_count_may_be_a_continuous_latent_value():
    def model():
        ppl.sample("caught", dist.Binomial(ppl.sample("total", dist.Uniform(30, 200)), 0.5), obs=30)

    mcmc = ppl.infer.MCMC(ppl.infer.NUTS(model), 300, 2000, progress_bar=False)
    mcmc.run(random.key(0))
    assert mcmc.get_samples()["total"].mean() == pytest.approx(30 + 31, abs=1)


def test_a_sampler_gives_a_key_to_a_param_that_wants_one():
    def model():
        ppl.sample("x", dist.Normal(ppl.param("shift", lambda key: 5 + random.uniform(key) / 100)))

    mcmc = MCMC(NUTS(model), 200, 1000, progress_bar=False)
    mcmc.run(random.key(0))
    assert mcmc.get_samples()["x"].mean() == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize(
    "fn, how, mean",
    [
        (dist.Pareto(2.0, 5.0), reparam.TransformReparam(), 2.5),
        (dist.InverseGamma(9.0, 4.0), reparam.TransformReparam(), 0.5),
        (dist.LogUniform(1.0, 2.0), reparam.TransformReparam(), 1 / np.log(2)),
        (dist.Gamma(9.0, 9.0).expand([5]), reparam.HaarReparam(), 1),
        (
            dist.Beta(2.0, 6.0).expand([5]).to_event(1),
            reparam.DiscreteCosineReparam(smooth=1),
            0.25,
        ),
        (dist.ProjectedNormal(np.array([30.0, 40])), reparam.ProjectedNormalReparam(), [0.6, 0.8]),
    ],
)
def test_a_rewritten_site_keeps_its_distribution(fn, how, mean):
    model = ppl.handlers.reparam(lambda: ppl.sample("x", fn), {"x": how})
    mcmc = MCMC(NUTS(model), 300, 3000, progress_bar=False)
    mcmc.run(random.key(0))
    np.testing.assert_allclose(mcmc.get_samples()["x"].mean(0), mean, rtol=0.05)


@pytest.mark.parametrize("conditions, wanted", [(False, 1), (True, 0)])
def test_inferring_a_discrete_site_recomputes_deterministic_ones_unless_told(conditions, wanted):
    def model():
        gap = ppl.deterministic("gap", 10.0)
        ppl.sample("y", dist.Normal(gap * ppl.sample("z", dist.Bernoulli(0.5))), obs=10.0)

    stale = {"gap": np.full(20, -10.0)}
    predict = Predictive(model, stale, infer_discrete=True, condition_deterministic=conditions)
    assert (predict(random.key(0))["z"] == wanted).all()


def test_unconstrained_draws_are_mapped_in_batches():
    model = lambda: ppl.sample("x", dist.Uniform(0, ppl.sample("top", dist.Exponential())))
    top = np.arange(6.0).reshape(2, 3)
    found = util.constrain_fn(model, (), {}, {"top": top, "x": 0 * top}, batch_ndims=2)
    np.testing.assert_allclose(found["x"], np.exp(top) / 2, rtol=1e-6)
    assert util.get_transforms(model, (), {}, {"top": 4.0, "x": 1.0})["x"](0.0) == 2
    assert (
        util.initialize_model(random.key(0), model, validate_grad=False).param_info.z_grad is None
    )


@pytest.mark.parametrize("keep_sites", [None, ["both"]])
@pytest.mark.parametrize("wrap", [lambda f: f, ebbtide.jit])
def test_a_deterministic_site_may_be_a_pytree(keep_sites, wrap):
    def model():
        x = ppl.sample("x", dist.Normal())
        ppl.deterministic("both", {"same": x, "more": [2 * x, x * jnp.ones(3)]})

    def run(key):
        mcmc = MCMC(NUTS(model), 100, 200, progress_bar=False, keep_sites=keep_sites)
        mcmc.run(key)
        return mcmc.get_samples()

    found = wrap(run)(random.key(0))
    assert list(found) == (keep_sites or ["both", "x"])
    np.testing.assert_array_equal(found["both"]["more"][0], 2 * found["both"]["same"])
    assert found["both"]["more"][1].shape == (200, 3)


def test_a_guide_reshapes_a_model_without_changing_its_posterior():
    def model():
        rate = ppl.sample("rate", dist.Gamma(5.0, 5.0))
        with ppl.plate("rows", 2):
            ppl.sample("x", dist.Uniform(0, rate))

    guide = autoguide.AutoMultivariateNormal(model)
    svi = SVI(model, guide, ppl.optim.Adam(0.01), Trace_ELBO())
    neutra = reparam.NeuTraReparam(guide, svi.run(random.key(0), 1000, progress_bar=False).params)
    mcmc = MCMC(NUTS(neutra.reparam(model)), 300, 4000, progress_bar=False)
    mcmc.run(random.key(0))
    found = mcmc.get_samples()
    np.testing.assert_allclose(
        [found["rate"].var(), *found["x"].mean(0)], [0.2, 0.5, 0.5], rtol=0.1
    )
    again = neutra.transform_sample(found["auto_shared_latent"])
    np.testing.assert_allclose(again["x"], found["x"], rtol=1e-4)
