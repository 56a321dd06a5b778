"""Discrete sites that are summed out, against sums over every assignment."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import ebbtide
from ebbtide import numpy as jnp
from ebbtide import ppl, random
from ebbtide.experimental.ode import odeint
from ebbtide.ppl import distributions as dist
from ebbtide.ppl import handlers, infer
from ebbtide.ppl.contrib.control_flow import scan
from ebbtide.ppl.contrib.funsor import config_enumerate, infer_discrete
from ebbtide.ppl.infer.util import log_density, potential_energy
from ebbtide.ppl.ops.indexing import Vindex

KEY = random.key(0)
Y = np.array([[-1.0, 0.3], [2.0, 1.1], [0.4, -0.6]])
MOVES = jnp.array([[0.8, 0.2], [0.35, 0.65]])


def nested(a):
    switch = ppl.sample("switch", dist.Bernoulli(0.3))
    with ppl.plate("groups", 2, dim=-1):
        group = ppl.sample("group", dist.Categorical(MOVES[switch]))
        with ppl.plate("rows", 3, dim=-2):
            row = ppl.sample("row", dist.Bernoulli(logits=a * group))
            ppl.sample("y", dist.Normal(a * row + group - switch).mask(Y < 2), obs=Y)


def chain(a, reverse=False):
    shift = ppl.sample("shift", dist.Bernoulli(0.3))

    def step(before, y):
        with ppl.plate("series", 2):
            now = ppl.sample("state", dist.Categorical(MOVES[before]))
            ppl.sample("y", dist.Normal(a * now + shift), obs=y)
        ppl.sample("aside", dist.Normal(shift), obs=y[0])
        return now, None

    last, _ = scan(step, jnp.array([0, 1]), Y, reverse=reverse)
    with ppl.plate("series", 2):
        ppl.sample("end", dist.Normal(last), obs=a)


def two_chains(a):
    def step(before, _):
        first = ppl.sample("first", dist.Categorical(Vindex(MOVES)[before[0], :]))
        second = ppl.sample("second", dist.Bernoulli(logits=first - a * before[1]))
        ppl.sample("seen", dist.Bernoulli(logits=first + second))
        return (first, second), None

    with handlers.condition(data={"seen": np.array([1, 0, 1])}):
        scan(step, (0, 1), None, length=3)


def assignments(model):
    sites = handlers.trace(handlers.seed(model, 0)).get_trace(0.7)
    shapes = {
        name: site["value"].shape
        for name, site in sites.items()
        if site["type"] == "sample" and not site["is_observed"]
    }
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])
    bits = np.array(list(itertools.product((0, 1), repeat=ends[-1])))
    parts = zip(shapes.items(), np.split(bits, ends[:-1], 1))
    return {name: part.reshape(-1, *shape) for (name, shape), part in parts}


def joint(model, a, values):
    return ebbtide.vmap(lambda one: log_density(model, (a,), {}, one)[0])(values)


@pytest.mark.parametrize("model", [nested, chain, lambda a: chain(a, True), two_chains])
def test_the_sum_and_its_slope(model):
    values = assignments(model)
    expected = lambda a: -special.logsumexp(joint(model, a, values))
    found, slope = ebbtide.value_and_grad(
        lambda a: potential_energy(model, (a,), {}, {}, enum=True)
    )(0.7)
    np.testing.assert_allclose(found, expected(0.7), rtol=1e-12)
    np.testing.assert_allclose(slope, (expected(0.7001) - expected(0.6999)) / 2e-4, rtol=1e-6)


def test_inferred_values_follow_the_posterior():
    values = assignments(nested)
    weights = special.softmax(joint(nested, 0.7, values))
    draws = infer.Predictive(nested, num_samples=20000, infer_discrete=True)(KEY, 0.7)
    for name, each in values.items():
        np.testing.assert_allclose(draws[name].mean(0), np.tensordot(weights, each, 1), atol=0.015)
    both = weights @ (values["switch"] * values["row"][:, 0, 1])
    np.testing.assert_allclose((draws["switch"] * draws["row"][:, 0, 1]).mean(), both, atol=0.01)


def test_the_likeliest_values():
    values = assignments(nested)
    best = np.argmax(joint(nested, 2.1, values))
    sites = handlers.trace(infer_discrete(config_enumerate(nested), temperature=0)).get_trace(2.1)
    for name, each in values.items():
        np.testing.assert_array_equal(sites[name]["value"], each[best])


def test_the_likeliest_values_are_so_jointly():
    def model():
        first = ppl.sample("first", dist.Categorical(jnp.array([0.4, 0.3, 0.3])))
        return first, ppl.sample("second", dist.Bernoulli(jnp.array([0.01, 0.99, 0.99])[first]))

    assert infer_discrete(model, temperature=0)() == (0, 0)


def test_inferred_values_follow_the_continuous_draws():
    def model():
        ppl.sample("earlier", dist.Bernoulli(0.5))
        ppl.sample("z", dist.Bernoulli(ppl.sample("p", dist.Uniform())))

    draws = infer.Predictive(model, num_samples=20000, infer_discrete=True)(KEY)
    np.testing.assert_allclose((draws["p"] * draws["z"]).mean(), 1 / 3, atol=0.01)


def test_a_scale_around_inference_counts_once():
    expected = -2 * special.logsumexp(joint(nested, 0.7, assignments(nested)))
    with handlers.scale(scale=2.0):
        found = potential_energy(nested, (0.7,), {}, {}, enum=True)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


DATA = np.random.default_rng(0).normal(size=60) + 3 * (np.arange(60) % 3 == 0)


def mixture(count=None):
    place = ppl.sample("place", dist.Normal(2, 2))
    ppl.deterministic("twice", 2 * place)
    with ppl.plate("rows", 60, count):
        far = ppl.sample("far", dist.Bernoulli(0.3), infer={"enumerate": "parallel"})
        mean = ppl.deterministic("mean", place * far)
        ppl.sample("y", dist.Normal(mean), obs=ppl.subsample(DATA, 0))
    ppl.deterministic("number_far", far.sum())


def moments_of_place():
    grid = np.linspace(0, 6, 2001)
    each = 0.7 * stats.norm.pdf(DATA) + 0.3 * stats.norm.pdf(DATA - grid[:, None])
    weights = special.softmax(np.log(each).sum(1) + stats.norm.logpdf(grid, 2, 2))
    return weights @ grid, np.sqrt(np.cov(grid, aweights=weights, ddof=0))


def test_nuts_samples_the_continuous_sites():
    mcmc = infer.MCMC(infer.NUTS(mixture), num_warmup=300, num_samples=4000, progress_bar=False)
    mcmc.run(KEY)
    draws = mcmc.get_samples()
    assert set(draws) == {"place", "twice"}
    found = draws["place"].mean(), draws["place"].std()
    np.testing.assert_allclose(found, moments_of_place(), atol=0.03)


def test_svi_sums_out_of_subsamples():
    def guide(count):
        scale = ppl.param("scale", 1.0, constraint=dist.constraints.positive)
        ppl.sample("place", dist.Normal(ppl.param("loc", 2.0), scale))

    svi = infer.SVI(mixture, guide, ppl.optim.Adam(0.005), infer.TraceEnum_ELBO(8))
    params = svi.run(KEY, 3000, 20, progress_bar=False).params
    np.testing.assert_allclose([params["loc"], params["scale"]], moments_of_place(), atol=0.06)


def test_a_continuous_site_may_depend_on_a_discrete_one():
    def model():
        ppl.sample("x", dist.Gamma(1.0 + 9 * ppl.sample("z", dist.Bernoulli(0.4))))

    kernel = infer.NUTS(model, init_strategy=infer.init_to_median)
    mcmc = infer.MCMC(kernel, num_warmup=500, num_samples=20000, progress_bar=False)
    mcmc.run(KEY)
    np.testing.assert_allclose(mcmc.get_samples()["x"].mean(), 0.6 + 0.4 * 10, rtol=0.1)


def without_a_plate():
    ppl.sample("z", dist.Bernoulli(np.full(3, 0.5)))


def outside_its_plate():
    with ppl.plate("rows", 3):
        z = ppl.sample("z", dist.Bernoulli(0.5))
    ppl.sample("y", dist.Normal(z), obs=0.0)


def crossed():
    rows, columns = ppl.plate("rows", 3, dim=-2), ppl.plate("columns", 2, dim=-1)
    with rows:
        z = ppl.sample("z", dist.Bernoulli(0.5))
    with columns:
        w = ppl.sample("w", dist.Bernoulli(0.5))
    with rows, columns:
        ppl.sample("y", dist.Normal(z + w), obs=Y)


def spike_and_slab():
    with ppl.plate("features", 3):
        z = ppl.sample("z", dist.Bernoulli(0.3))
    ppl.sample("y", dist.Normal(jnp.sum(z * Y[:, 0])), obs=2.0)


def one_of_two_reduced():
    z, w = (ppl.sample(name, dist.Bernoulli(0.3)) for name in "zw")
    ppl.sample("y", dist.Normal(jnp.max(z) + w), obs=2.0)


def reduced_before_a_scan():
    total = ppl.sample("z", dist.Bernoulli(0.3)).sum()
    scan(lambda _, y: (None, ppl.sample("y", dist.Normal(total), obs=y)), None, Y[:, 0])


def reduced_in_a_scan():
    def step(_, y):
        return None, ppl.sample("y", dist.Normal(ppl.sample("z", dist.Bernoulli(0.3)).sum()), obs=y)

    scan(step, None, Y[:, 0])


def with_a_moving_support():
    ppl.sample("x", dist.Uniform(0, 1.0 + ppl.sample("z", dist.Bernoulli(0.3))))


def with_a_long_memory():
    scan(lambda total, _: (total + ppl.sample("z", dist.Bernoulli(0.5)), None), 0, None, length=3)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (without_a_plate, "'z'.*needs a plate"),
        (outside_its_plate, "'y'.*'z' outside"),
        (crossed, "not nested"),
        (spike_and_slab, "'y' reduces.*'z'"),
        (one_of_two_reduced, "'y' reduces.*'z'"),
        (reduced_before_a_scan, "'y' reduces.*'z'"),
        (reduced_in_a_scan, "'y' reduces.*'z'"),
        (with_a_moving_support, "support of site 'x'"),
        (with_a_long_memory, "further than its history"),
    ],
)
def test_what_cannot_be_summed_is_refused(model, words):
    with pytest.raises((ValueError, NotImplementedError), match=words):
        potential_energy(model, (), {}, {"x": 0.3}, enum=True)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("weight, length", [(1.0, 1), (1.0, 5), (2.5, 5)])
def test_a_weighted_chain_of_the_second_order_sums_over_all_paths(weight, length, reverse):
    moves = np.random.default_rng(0).dirichlet(np.ones(3), (3, 3))
    data = np.array([0.0, 2, 1.5, 0.3, 1])[:length]

    def model():
        def step(last, y):
            z = ppl.sample("z", dist.Categorical(jnp.asarray(moves)[last]))
            ppl.sample("y", dist.Normal(z), obs=y)
            return (last[1], z), None

        with handlers.scale(scale=weight):
            scan(step, (0, 1), data[::-1] if reverse else data, reverse=reverse, history=2)

    total = 0
    for path in itertools.product(range(3), repeat=length):
        z = np.array([0, 1, *path])
        total += np.prod(moves[z[:-2], z[1:-1], z[2:]] * stats.norm.pdf(data, z[2:]))
    found = -potential_energy(model, (), {}, {}, enum=True)
    assert found == pytest.approx(weight * np.log(total), rel=1e-5)


def test_a_longer_history_may_start_from_a_state_for_each_member():
    moves = np.random.default_rng(0).dirichlet(np.ones(2), (2, 2))
    starts = np.array([[0, 1], [1, 1]])

    def step(last, y):
        with ppl.plate("series", 2):
            z = ppl.sample("z", dist.Categorical(Vindex(jnp.asarray(moves))[last[0], last[1]]))
            ppl.sample("y", dist.Normal(z), obs=y)
        return (last[1], z), None

    totals = np.zeros(2)
    for member, *path in itertools.product(range(2), repeat=4):
        z = np.r_[starts[:, member], path]
        seen = stats.norm.pdf(Y[:, member], path)
        totals[member] += np.prod(moves[z[:-2], z[1:-1], z[2:]] * seen)
    found = potential_energy(lambda: scan(step, tuple(starts), Y, history=2), (), {}, {}, enum=True)
    assert found == pytest.approx(-np.log(totals).sum(), rel=1e-5)


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_weights_that_are_normalised_over_the_values_of_a_discrete_site_are_refused(axis):
    def model():
        share = ppl.sample("share", dist.Beta(1, 1))
        weights = jnp.exp(ppl.sample("z", dist.Bernoulli(share))[..., None] * jnp.arange(3.0))
        mean = (weights / weights.sum(axis, keepdims=True))[..., 2]
        ppl.sample("y", dist.Normal(mean, 1), obs=2.0)

    energy = lambda: potential_energy(model, (), {}, {"share": 0.0}, enum=True)
    if axis != -1:
        with pytest.raises(ValueError, match="discrete site 'z'"):
            energy()
        return
    means = np.array([1 / 3, np.exp(2) / np.exp([0, 1, 2]).sum()])
    np.testing.assert_allclose(energy(), -np.log(stats.norm.pdf(2, means).mean() / 4))


def neighbours(mix):
    def model(y=Y[:, 0]):
        a = ppl.sample("a", dist.Normal())
        with ppl.plate("rows", 3):
            z = ppl.sample("z", dist.Bernoulli(0.3))
            ppl.sample("y", dist.Normal(a * mix(z)), obs=y)

    return model


def contagion(y=Y):
    def step(before, row):
        with ppl.plate("series", 2):
            now = ppl.sample("z", dist.Bernoulli(0.1 + 0.8 * jnp.roll(before, 1, -1)))
            ppl.sample("y", dist.Normal(now + a), obs=row)
        return now, None

    a = ppl.sample("a", dist.Normal())
    scan(step, jnp.array([0, 1]), y)


def flipped_on_every_axis(y=Y[:, 0]):
    a, z = ppl.sample("a", dist.Normal()), ppl.sample("z", dist.Bernoulli(0.3))
    with ppl.plate("rows", 3):
        ppl.sample("y", dist.Normal(jnp.flip(a * z * jnp.arange(3.0))), obs=y)


def fitted(model, *args):
    mcmc = infer.MCMC(infer.NUTS(model), num_warmup=5, num_samples=5, progress_bar=False)
    mcmc.run(KEY, *args)
    return mcmc.get_samples()


@pytest.mark.parametrize(
    "model",
    [
        neighbours(lambda z: jnp.roll(z, 1, -1)),
        neighbours(lambda z: z[::-1]),
        neighbours(lambda z: jnp.cumsum(z, -1)),
        neighbours(lambda z: z - z.mean(-1, keepdims=True)),
        neighbours(lambda z: jnp.sort(z, -1)),
        contagion,
        flipped_on_every_axis,
    ],
)
def test_a_model_that_mixes_members_is_refused(model):
    with pytest.raises(ValueError, match=r"\['z'\] cannot be summed out"):
        fitted(model)


def guide_of_a(y=None):
    ppl.sample("a", dist.Normal(ppl.param("loc", 0.0)))


def guide_of_both(y=None):
    guide_of_a()
    with ppl.plate("rows", 3):
        ppl.sample("z", dist.Bernoulli(0.5), infer={"enumerate": "parallel"})


@pytest.mark.parametrize(
    "use",
    [
        lambda m: infer.SVI(m, guide_of_a, ppl.optim.Adam(0.1), infer.TraceEnum_ELBO()).init(KEY),
        lambda m: infer.SVI(m, guide_of_both, ppl.optim.Adam(1), infer.TraceEnum_ELBO()).init(KEY),
        lambda m: infer.Predictive(m, {"a": np.ones(2)}, infer_discrete=True)(KEY),
        lambda m: infer.log_likelihood(m, {"a": np.ones(2)}),
        lambda m: infer.initialize_model(KEY, m),
        lambda m: potential_energy(m, (), {}, {"a": 1.0}, enum=True),
        lambda m: ebbtide.vmap(lambda y: fitted(m, y))(Y.T),
    ],
)
@pytest.mark.filterwarnings("ignore::ebbtide.ppl.infer.ConvergenceWarning")
def test_mixing_is_refused_wherever_sites_are_summed(use):
    use(neighbours(lambda z: z))
    with pytest.raises(ValueError, match="mixes the members"):
        use(neighbours(lambda z: jnp.roll(z, 1, -1)))


def test_rounding_is_not_taken_for_mixing():
    x = np.random.default_rng(0).normal(size=(200, 7)) * 1e4
    slopes = np.arange(21).reshape(3, 7) / 10

    def model():
        b = ppl.sample("b", dist.Normal().expand([3, 7]).to_event(2))
        with ppl.plate("rows", len(x)):
            z = ppl.sample("z", dist.Categorical(np.ones(3) / 3))
            ppl.sample("y", dist.Cauchy(jnp.einsum("...d,...d->...", b[z], x)), obs=0.0)

    rows = special.logsumexp(stats.cauchy.logpdf(x @ slopes.T), 1, b=1 / 3)
    found = potential_energy(model, (), {}, {"b": slopes}, enum=True)
    assert found == pytest.approx(-rows.sum() - stats.norm.logpdf(slopes).sum(), rel=1e-4)


def test_a_solve_may_fail_far_from_where_a_model_is_used():
    def model():
        rate = jnp.exp(ppl.sample("a", dist.Normal(-5)))
        last = odeint(lambda u, t: rate * u**2, 1.0, jnp.array([0.0, 5.0]))[-1]
        order = ppl.param("order", jnp.array([1, 0]))
        z = ppl.sample("z", dist.Bernoulli(0.5))
        ppl.sample("y", dist.Normal(last * jnp.arange(2.0)[order[z]]), obs=0.0)

    density = stats.norm.pdf([0, 1 / (1 - 5 * np.exp(-5))]).mean() * stats.norm.pdf(0)
    found = potential_energy(model, (), {}, {"a": -5.0}, enum=True)
    assert found == pytest.approx(-np.log(density), rel=1e-4)


def test_a_prediction_may_mix_the_inferred_members():
    def model():
        with ppl.plate("rows", 3):
            z = ppl.sample("z", dist.Bernoulli(0.3))
            ppl.sample("y", dist.Normal(z, 0.01), obs=np.array([1.0, 0, 0]))
            ppl.sample("next", dist.Normal(jnp.roll(z, 1, -1), 1e-6))

    draws = infer.Predictive(model, num_samples=2, infer_discrete=True)(KEY)
    np.testing.assert_allclose(draws["next"], [[0, 1, 0]] * 2, atol=1e-4)


def test_nuts_has_no_draws_of_a_model_whose_latent_sites_are_all_summed_out():
    def model():
        ppl.sample("y", dist.Normal(ppl.sample("z", dist.Bernoulli(0.3))), obs=1.0)

    assert fitted(model) == {}


def test_masked_members_of_a_chain_are_not_taken_for_mixing():
    def model(seen):
        def step(before, row):
            with ppl.plate("series", 2), handlers.mask(mask=row[1]):
                now = ppl.sample("state", dist.Categorical(MOVES[before]))
                ppl.sample("y", dist.Normal(now), obs=row[0])
            return now, None

        scan(step, jnp.zeros(2, int), (Y, seen))

    seen = np.array([[True, True], [False, False], [False, False]])
    expected = np.log(stats.norm.pdf(Y[0, :, None], [0, 1]) @ MOVES[0]).sum()
    assert -potential_energy(model, (seen,), {}, {}, enum=True) == pytest.approx(expected)


def test_the_missing_rows_of_a_discrete_covariate_are_summed_out():
    def model():
        with ppl.plate("rows", 2):
            z = ppl.sample("z", dist.Bernoulli(0.3), obs=np.array([1, 0]), obs_mask=[True, False])
            ppl.sample("y", dist.Normal(z), obs=Y[0])

    each = stats.norm.pdf(Y[0, :, None], [0, 1]) * [0.7, 0.3]
    expected = np.log(each[0, 1] * each[1].sum())
    assert -potential_energy(model, (), {}, {}, enum=True) == pytest.approx(expected)


def test_an_index_that_only_summing_puts_out_of_range_is_explained():
    with pytest.raises(IndexError, match="site 'z' holds all its values along a new leading axis"):
        fitted(neighbours(lambda z: z[np.array([2, 0, 1])]))


def test_a_support_that_does_not_start_at_zero():
    def model():
        ppl.sample("y", dist.Normal(ppl.sample("z", dist.DiscreteUniform(2, 4))), obs=1.0)

    expected = np.log(stats.norm.pdf(1, [2, 3, 4]).mean())
    assert -potential_energy(model, (), {}, {}, enum=True) == pytest.approx(expected)
