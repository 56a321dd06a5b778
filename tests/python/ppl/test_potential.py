"""A model's density over unconstrained values, its starting points, and errors for bad input."""

import numpy as np
import pytest
from scipy import special, stats

from ebbtide import numpy as jnp
from ebbtide import ppl, random
from ebbtide.ppl import distributions as dist
from ebbtide.ppl import handlers, infer
from ebbtide.ppl.contrib.control_flow import scan
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.infer._posterior import Posterior
from ebbtide.ppl.infer.util import constrain_fn, initialize_model, potential_energy, unconstrain_fn

KEY = random.key(0)


def triangle():
    a = ppl.sample("a", dist.ImproperUniform(constraints.unit_interval, (), ()))
    ppl.sample("b", dist.ImproperUniform(constraints.interval(0, 1 - a), (), ()))


def test_a_support_may_depend_on_another_site():
    free = {"a": 0.3, "b": -1.0}
    a, share = special.expit([0.3, -1.0])
    values = constrain_fn(triangle, (), {}, free)
    np.testing.assert_allclose([values["a"], values["b"]], [a, (1 - a) * share])
    np.testing.assert_allclose(unconstrain_fn(triangle, (), {}, values)["b"], -1)
    jacobian = a * (1 - a) * (1 - a) * share * (1 - share)
    np.testing.assert_allclose(potential_energy(triangle, (), {}, free), -np.log(jacobian))


def test_latent_sites_in_a_scan_are_constrained_step_by_step():
    def shrinking():
        step = lambda bound, _: (ppl.sample("x", dist.Uniform(0, bound)), None)
        scan(step, 1.0, None, length=3)

    free = np.array([0.5, -1.0, 2.0])
    np.testing.assert_allclose(
        constrain_fn(shrinking, (), {}, {"x": free})["x"], special.expit(free).cumprod()
    )
    np.testing.assert_allclose(
        potential_energy(shrinking, (), {}, {"x": free}), -stats.logistic.logpdf(free).sum()
    )
    assert Posterior.of_model(shrinking, (), {}).dimension == 3


@pytest.mark.parametrize("count", [100, 0])
@pytest.mark.parametrize("vector", [False, True])
def test_masked_or_absent_observations_leave_the_prior(count, vector):
    def model():
        x = ppl.sample("x", dist.Normal())
        fn = (
            dist.MultivariateNormal(x, jnp.exp(x) * jnp.eye(2))
            if vector
            else dist.Normal(x, jnp.exp(x))
        )
        with ppl.plate("n", count), handlers.mask(mask=np.zeros(count, bool)):
            ppl.sample("y", fn, obs=np.full((count, *fn.event_shape), np.nan))

    z, energy, gradient = initialize_model(KEY, model).param_info
    np.testing.assert_allclose([energy, gradient["x"]], [-stats.norm.logpdf(z["x"]), z["x"]])


def counts(y):
    ppl.sample("y", dist.Poisson(ppl.sample("rate", dist.Gamma(2, 1))), obs=y)


def counts_in_scan(y):
    rate = ppl.sample("rate", dist.Gamma(2, 1))
    scan(lambda _, k: (None, ppl.sample("y", dist.Poisson(rate), obs=k)), None, y)


@pytest.mark.parametrize("model", [counts, counts_in_scan])
def test_a_negative_count_is_named(model):
    y = np.arange(10)
    y[7] = -3
    with pytest.raises(ValueError, match="site 'y'.* is -3 at index 7"):
        Posterior.of_model(model, (y,), {}).fail_to_start([0.0], [])


def test_an_invalid_parameter_that_depends_on_a_latent_is_retried():
    def model():
        ppl.sample("y", dist.Bernoulli(ppl.sample("p", dist.Normal())), obs=1)

    starts = initialize_model(random.split(KEY, 20), model).param_info.z["p"]
    assert ((starts > 0) & (starts < 1)).all()


@pytest.mark.parametrize(
    ("term", "words"),
    [
        (lambda x: jnp.log(-abs(x) - 1), "log density of site 'bad' is nan"),
        (lambda x: jnp.sqrt(x - ppl.util.lax.stop_gradient(x)), "gradient .* site 'x'"),
    ],
)
def test_a_hopeless_start_names_its_cause(term, words):
    with pytest.raises(RuntimeError, match=words):
        initialize_model(KEY, lambda: ppl.factor("bad", term(ppl.sample("x", dist.Normal()))))


@pytest.mark.parametrize(
    ("strategy", "low", "high"),
    [
        (infer.init_to_feasible, 1, 1),
        (infer.init_to_uniform(radius=0.1), np.exp(-0.1), np.exp(0.1)),
        (infer.init_to_median, 45, 55),
        (infer.init_to_mean(), 50, 50),
        (infer.init_to_sample, 30, 70),
        (infer.init_to_value(values={"x": 7}), 7, 7),
    ],
)
def test_init_strategies(strategy, low, high):
    def model():
        ppl.sample("x", dist.Gamma(100, 2).expand([2]))
        ppl.sample("z", dist.Categorical(jnp.array([0.0, 0.0, 1.0])))

    position, choices = Posterior.of_model(model, (), {}).initial_point(strategy, KEY)
    assert position.shape == (2,) and choices.tolist() == [2]
    assert np.all((np.exp(position) > low - 1e-9) & (np.exp(position) < high + 1e-9))


def test_a_users_own_distribution():
    class Rayleigh(dist.Distribution):
        arg_constraints = {"scale": constraints.positive}
        support = constraints.positive

        def __init__(self, scale):
            self.scale = scale
            super().__init__(jnp.shape(scale))

        def log_prob(self, value):
            return jnp.log(value / self.scale**2) - (value / self.scale) ** 2 / 2

    def model():
        scan(lambda x, _: (ppl.sample("x", Rayleigh(x)), None), 1.0, None, length=2)

    x = np.array([0.5, 2.0])
    expected = stats.rayleigh.logpdf(x, scale=[1, 0.5]).sum() + np.log(x).sum()
    np.testing.assert_allclose(potential_energy(model, (), {}, {"x": np.log(x)}), -expected)
    with pytest.raises(ValueError, match="scale of Rayleigh is -1"):
        initialize_model(KEY, lambda: ppl.sample("x", Rayleigh(-1.0)))


def test_params_are_unconstrained_too():
    def model():
        bound = ppl.param("bound", 1.0, constraint=constraints.positive)
        ppl.sample("x", dist.Uniform(0, bound))

    free = unconstrain_fn(model, (), {}, {"bound": 4.0, "x": 1.0})
    np.testing.assert_allclose([free["bound"], free["x"]], [np.log(4), special.logit(0.25)])
