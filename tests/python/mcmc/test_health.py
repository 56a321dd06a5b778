"""A fit says when its draws cannot be trusted."""

import collections
import tracemalloc
import warnings

import numpy as np
import pytest

import ebbtide.numpy as xp
import ebbtide.ppl.distributions as dist
from ebbtide import ppl, random
from ebbtide.ppl.infer import HMC, MCMC, NUTS, ConvergenceWarning, DiscreteHMCGibbs, Fit, HMCGibbs
from ebbtide.ppl.infer.mcmc import MCMCKernel


def fit(kernel, draws=1000, chains=2, start=None, **options):
    mcmc = MCMC(kernel, 300, draws, chains, progress_bar=False, **options)
    mcmc.run(random.key(0), init_params=start, extra_fields=["energy", "num_steps"])
    return mcmc


def normals():
    ppl.sample("x", dist.Normal().expand([5]))
    ppl.sample("root", dist.LKJCholesky(2))  # Two of its elements never move.


def funnel():
    ppl.sample("x", dist.Normal(0, xp.exp(ppl.sample("v", dist.Normal(0, 3)) / 2)).expand([9]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("streams", [False, True])
def test_a_sound_fit_is_silent_and_its_figures_are_the_usual_ones(streams, tmp_path):
    mcmc = fit(NUTS(normals), stream_to=tmp_path if streams else None)
    health, draws = mcmc.health, np.asarray(mcmc.get_samples(True)["x"])
    halves = draws.reshape(4, 500, 5)
    within, between = halves.var(1, ddof=1).mean(0), halves.mean(1).var(0, ddof=1)
    energy = np.asarray(mcmc.get_extra_fields(True)["energy"])
    assert health.troubles == () and health.num_steps == 2000
    assert health.sites["x"].r_hat == pytest.approx(np.sqrt(0.998 + between / within).max())
    assert health.sites["x"].effective_draws == ppl.diagnostics.effective_sample_size(draws).min()
    fraction = (np.diff(energy) ** 2).sum(1) / (1000 * energy.var(1))
    assert health.energy_fraction == pytest.approx(fraction.min())


def test_chains_in_two_modes_are_named():
    def model():
        ppl.sample("fine", dist.Normal())
        ppl.sample("y", dist.Normal(ppl.sample("sign", dist.Normal(0, 10)) ** 2, 0.05), obs=1.0)

    with pytest.warns(ConvergenceWarning, match=r"R-hat reaches \S+ at 'sign':") as caught:
        fit(NUTS(model), start={"fine": xp.zeros(2), "sign": xp.array([-1.0, 1.0])})
    assert [warning.filename for warning in caught] == [__file__]


def test_a_funnel_has_a_low_energy_fraction():
    with pytest.warns(ConvergenceWarning, match="E-BFMI.*'v' mixes slowest"):
        fit(NUTS(funnel))


def test_divergences_are_counted():
    def wall():
        ppl.factor("wall", xp.where(ppl.sample("x", dist.Normal()) > 0, -1e4, 0.0))

    with pytest.warns(ConvergenceWarning, match="target_accept_prob"):
        mcmc = fit(NUTS(wall))
    assert mcmc.health.num_divergent == mcmc.get_extra_fields()["diverging"].sum() > 0


def test_saturated_trees_are_counted():
    with pytest.warns(ConvergenceWarning, match="draws of .* are effective.*max_tree_depth"):
        mcmc = fit(NUTS(normals, step_size=0.01, adapt_step_size=False, max_tree_depth=3))
    assert mcmc.health.num_saturated == (mcmc.get_extra_fields()["num_steps"] == 7).sum()


def test_a_chain_that_accepts_nothing_is_stuck():
    model = lambda: ppl.sample("x", dist.Normal().expand([20]))
    kernel = HMC(model, None, None, 3.0, None, False, False, num_steps=1, trajectory_length=None)
    with pytest.warns(ConvergenceWarning, match="stuck"):
        fit(kernel, chains=1)


def test_draws_survive_a_warning_that_is_an_error():
    mcmc = MCMC(NUTS(funnel), 300, 1000, progress_bar=False)
    with warnings.catch_warnings(action="error"), pytest.raises(ConvergenceWarning):
        mcmc.run(random.key(0))
    assert mcmc.get_samples()["v"].shape == (1000,)


def test_warnings_keep_no_memory():
    def grown(first):
        for seed in range(first, first + 200):
            kernel = NUTS(funnel, max_tree_depth=1)
            MCMC(kernel, 5, 40, progress_bar=False).run(random.key(seed))
        traces = tracemalloc.take_snapshot().traces
        return sum(t.size for t in traces if t.traceback[0].filename.endswith("_health.py"))

    shown = []
    with warnings.catch_warnings(action="default"):
        warnings.showwarning = lambda *details: shown.append(None)
        tracemalloc.start()
        try:
            before, after = grown(0), grown(200)
        finally:
            tracemalloc.stop()
    assert len(shown) == 400 and after - before < 10_000


def test_a_saved_fit_opens_without_its_model(tmp_path):
    def model():
        ppl.deterministic("../file", ppl.sample("θ/1", dist.Normal().expand([2])) > 0)

    mcmc, path = fit(NUTS(model)), tmp_path / "fit.npz"
    mcmc.to_fit().save(path)
    opened = Fit.load(path)
    np.testing.assert_equal(
        opened.get_samples(), {n: np.asarray(x) for n, x in mcmc.get_samples().items()}
    )
    np.testing.assert_equal(opened.extra_fields["energy"], mcmc.get_extra_fields(True)["energy"])
    assert opened.health == mcmc.health and opened.summary()["θ/1"]["mean"].shape == (2,)
    with pytest.raises(FileExistsError):
        opened.save(path)
    opened.save(path, overwrite=True)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="not a whole saved fit"):
        Fit.load(path)


class Walk(MCMCKernel):
    """An autoregression whose draws are standard normal."""

    sample_field = "z"

    def __init__(self, carried):
        self.carried = carried

    def init(self, rng_key, *_):
        return Step({"x": 0.0, "count": 0}, rng_key)

    def sample(self, state, *_):
        key, own = random.split(state.rng_key)
        x = self.carried * state.z["x"] + (1 - self.carried**2) ** 0.5 * random.normal(own)
        return Step({"x": x, "count": state.z["count"] + 1}, key)


Step = collections.namedtuple("Step", "z rng_key")


def test_your_own_kernel_is_checked():
    mcmc = MCMC(Walk(0.5), 100, 4000, num_chains=2)
    mcmc.run(random.key(0))
    assert mcmc.health.troubles == () and list(mcmc.health.sites) == ["x"]
    assert mcmc.health.effective_draws == pytest.approx(8000 / 3, rel=0.15)
    with pytest.warns(ConvergenceWarning, match="draws of 'x' are effective"):
        MCMC(Walk(0.999), 100, 1000).run(random.key(0))


def test_hmc_gibbs_counts_its_divergences():
    def model():
        ppl.sample("drawn", dist.Normal())
        ppl.sample("moved", dist.Normal(0, 0.01))

    inner = NUTS(model, adapt_step_size=False, adapt_mass_matrix=False, step_size=10.0)
    kernel = HMCGibbs(inner, lambda rng_key, **_: {"drawn": random.normal(rng_key)}, ["drawn"])
    with pytest.warns(ConvergenceWarning, match="50 of 50 steps had divergences"):
        MCMC(kernel, 0, 50).run(random.key(0))


def test_chains_that_disagree_only_in_a_discrete_site_are_reported():
    def model():
        ppl.sample("x", dist.Normal())
        coins = ppl.sample("coins", dist.Bernoulli(0.5).expand([2]))
        ppl.sample("heads", dist.Normal(coins.sum(), 0.05), obs=1.0)

    start = {"x": np.zeros(2), "coins": np.eye(2, dtype=int)}
    with pytest.warns(ConvergenceWarning, match="R-hat .* at 'coins'"):
        fit(DiscreteHMCGibbs(NUTS(model)), start=start)


def test_a_deterministic_site_is_judged_in_place_of_latent_ones_that_are_not_kept():
    def model():
        root = ppl.sample("root", dist.Normal(0, 10))
        ppl.sample("square", dist.Normal(root**2, 0.1), obs=9.0)
        ppl.deterministic("twice", 2 * root)

    with pytest.warns(ConvergenceWarning, match="R-hat .* at 'twice'"):
        fit(NUTS(model), start={"root": np.array([-3.0, 3.0])}, keep_sites=["twice"])


def test_a_saved_fit_keeps_the_values_of_a_type_that_numpy_lacks(tmp_path):
    values = np.array([[0.5, -3, 2.0**100]])
    Fit({"x": np.asarray(xp.asarray(values, xp.bfloat16))}, {}, None).save(tmp_path / "fit")
    np.testing.assert_array_equal(Fit.load(tmp_path / "fit").samples["x"], values)
