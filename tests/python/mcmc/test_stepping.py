"""Kernels that are stepped by hand, subclassed, or combined with other updates."""

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as xp
import ebbtide.ppl.distributions as dist
from ebbtide import ppl, random
from ebbtide.ppl.infer import HMC, MCMC, NUTS, SA, DiscreteHMCGibbs, HMCGibbs, MixedHMC
from ebbtide.ppl.util import fori_collect

KEY = random.key(0)


def location(y):
    ppl.sample("y", dist.Normal(ppl.sample("centre", dist.Normal(0, 100)), 100), obs=y)
    ppl.deterministic("twice", 2 * ppl.sample("rate", dist.Gamma(4, 2)))


def draws_of(kernel, *args, count=2000, chains=1):
    mcmc = MCMC(kernel, 300, count, chains, progress_bar=False)
    mcmc.run(KEY, *args)
    return {name: np.asarray(x) for name, x in mcmc.get_samples().items()}


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("kind", [NUTS, HMC, SA, lambda model: DiscreteHMCGibbs(NUTS(model))])
def test_a_compiled_loop_takes_the_steps_that_python_does(kind, x64):
    with ebbtide.enable_x64(x64):
        kernel = kind(location)
        state = first = kernel.init(KEY, 5, model_args=(1.0,))
        for _ in range(8):
            state = kernel.sample(state, (1.0,), {})

        def loop(y):
            start = kernel.init(KEY, 5, model_args=(y,))
            return ebbtide.lax.fori_loop(0, 8, lambda _, s: kernel.sample(s, (y,), {}), start)

        compiled = ebbtide.jit(loop)(1.0)
    assert getattr(state, "hmc_state", state).i == 8
    assert (
        first.z["rate"]
        != float(state.z["rate"])
        == pytest.approx(float(compiled.z["rate"]), rel=1e-3)
    )


def test_steps_by_hand_warm_up_and_find_the_moments():
    kernel = NUTS(location)
    step = lambda state: kernel.sample(state, (100.0,), {})
    first = kernel.init(KEY, 300, model_args=(100.0,))
    z, last = fori_collect(300, 2300, step, first, lambda s: s.z, return_last_val=True)
    assert (z["centre"].mean(), z["centre"].var()) == pytest.approx((50, 5000), rel=0.15)
    assert last.adapt_state.inverse_mass_matrix["centre", "rate"][0] == pytest.approx(5000, rel=0.5)


def test_a_finished_run_and_a_potential_can_be_stepped():
    kernel = NUTS(potential_fn=lambda z: (z**2).sum() / 2)
    mcmc = MCMC(kernel, 50, 50, progress_bar=False)
    mcmc.run(KEY, init_params=xp.ones(3))
    state = ebbtide.jit(kernel.sample)(mcmc.last_state._replace(rng_key=KEY))
    assert state.i == 101 and state.potential_energy == pytest.approx((state.z**2).sum() / 2)
    assert state.adapt_state.step_size == mcmc.last_state.adapt_state.step_size


def test_a_state_of_another_model_is_refused():
    state = NUTS(potential_fn=lambda z: (z**2).sum()).init(KEY, 5, xp.ones(3))
    with pytest.raises(ValueError, match="not from a chain of this model"):
        NUTS(potential_fn=lambda z: (z**2).sum()).sample(state._replace(z=xp.ones(9)))


def test_mcmc_calls_the_methods_of_a_subclass():
    class Folded(NUTS):
        def sample(self, state, model_args, model_kwargs):
            state = super().sample(state, model_args, model_kwargs)
            return state._replace(z={**state.z, "centre": abs(state.z["centre"])})

    class Shifted(NUTS):
        def postprocess_fn(self, *call):
            inner = super().postprocess_fn(*call)
            return lambda z: {name: x + 1000 for name, x in inner(z).items()}

    assert draws_of(Folded(location), 0.0, count=200, chains=2)["centre"].min() >= 0
    assert draws_of(Shifted(location), 0.0)["twice"].mean() == pytest.approx(1004, abs=0.3)
    with pytest.raises(NotImplementedError, match="subclass"):
        DiscreteHMCGibbs(Folded(location))


@pytest.mark.parametrize("chains", [1, 2])
def test_hmc_gibbs_alternates_with_the_user_s_update(chains):
    def model():
        x, y = ppl.sample("x", dist.Normal(0, 2)), ppl.sample("y", dist.Normal(0, 2))
        ppl.sample("sum", dist.Normal(x + y, 2), obs=3.0)

    def update(rng_key, gibbs_sites, hmc_sites):
        return {"x": dist.Normal((3 - hmc_sites["y"]) / 2, 2**0.5).sample(rng_key)}

    draws = draws_of(HMCGibbs(NUTS(model), update, ["x"]), count=3000 // chains, chains=chains)
    both = np.stack([draws["x"], draws["y"]])
    np.testing.assert_allclose(both.mean(1), 1, atol=0.15)
    np.testing.assert_allclose(np.cov(both), np.array([[8, -4], [-4, 8]]) / 3, atol=0.3)


def test_hmc_gibbs_keeps_the_value_of_a_site_whose_support_it_moves():
    def model():
        ppl.sample("x", dist.Uniform(0, ppl.sample("top", dist.LogUniform(1, 100))))

    def update(rng_key, gibbs_sites, hmc_sites):
        inverse = dist.Uniform(0.01, 1 / xp.maximum(1, hmc_sites["x"]))
        return {"top": 1 / inverse.sample(rng_key)}

    kernel = HMCGibbs(NUTS(model), update, ["top"])
    draws = draws_of(kernel, count=6000)
    assert np.log10(draws["top"]).mean() == pytest.approx(1, abs=0.08)
    assert (draws["x"] / draws["top"]).mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("modified", [False, True])
@pytest.mark.parametrize("random_walk", [False, True])
def test_mixed_hmc_finds_a_mixture(random_walk, modified):
    chances, centres = np.array([0.15, 0.3, 0.3, 0.25]), np.array([-2.0, 0, 2, 4])

    def model():
        ppl.sample("coins", dist.Bernoulli(0.7).expand([2]))
        kind = ppl.sample("kind", dist.Categorical(chances))
        ppl.sample("x", dist.Normal(xp.asarray(centres)[kind], 0.7))

    inner = HMC(model, trajectory_length=1.2)
    kernel = MixedHMC(inner, num_discrete_updates=12, random_walk=random_walk, modified=modified)
    draws = draws_of(kernel, count=40_000)
    np.testing.assert_allclose(np.bincount(draws["kind"]) / 40_000, chances, atol=0.03)
    assert (draws["x"] - centres[draws["kind"]]).std() == pytest.approx(0.7, abs=0.02)
    assert draws["coins"].mean() == pytest.approx(0.7, abs=0.01)


def test_a_step_count_with_a_length_warns_that_it_fixes_the_step():
    with pytest.warns(UserWarning, match="num_steps"):
        HMC(location, num_steps=5, trajectory_length=3.0)
