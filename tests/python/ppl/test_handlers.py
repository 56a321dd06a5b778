"""Primitives, effect handlers and scan."""

import numpy as np
import pytest
from scipy import stats

import ebbtide
from ebbtide import numpy as jnp
from ebbtide import ppl, random
from ebbtide.ppl import distributions as dist
from ebbtide.ppl import handlers
from ebbtide.ppl.contrib.control_flow import scan
from ebbtide.ppl.infer import Predictive, log_likelihood, reparam
from ebbtide.ppl.infer.util import log_density
from ebbtide.ppl.ops.indexing import Vindex

Y = np.array([0.5, -1.0, 2.0, 0.0])
normal = stats.norm.logpdf


def model(y=None):
    mu = ppl.sample("mu", dist.Normal())
    ppl.deterministic("twice", 2 * mu)
    with ppl.plate("n", 4):
        return ppl.sample("y", dist.Normal(mu, 2), obs=y)


def sites_of(function, *args, seed=0):
    return handlers.trace(handlers.seed(function, seed)).get_trace(*args)


def density(function, values, *args):
    return log_density(function, args, {}, values)[0]


def test_a_seed_fixes_the_draws_at_every_call():
    seeded = handlers.seed(model, 3)
    assert seeded().shape == (4,) and (seeded() == seeded()).all()
    assert (seeded() != handlers.seed(model, 4)()).all()


def test_a_site_without_a_key_says_so():
    with pytest.raises(ValueError, match="'mu' has no value and no key"):
        model()


def test_condition_observes_and_substitute_does_not():
    sites = sites_of(handlers.condition(handlers.substitute(model, {"mu": 1.5}), {"y": Y}))
    assert sites["twice"]["value"] == 3
    assert sites["y"]["is_observed"] and not sites["mu"]["is_observed"]


def test_mask_and_scale_weigh_the_density():
    keep = np.array([True, False, True, True])

    def weighed():
        with handlers.scale(scale=3.0), handlers.mask(mask=keep), ppl.plate("n", 4):
            ppl.sample("y", dist.Normal(), obs=Y)
        ppl.factor("extra", jnp.array([1.0, 0.5]))

    np.testing.assert_allclose(density(weighed, {}), 3 * normal(Y[keep]).sum() + 1.5)


def test_block_and_scope():
    inner = handlers.block(handlers.seed(model, 0), hide=["twice", "n"])
    assert list(sites_of(handlers.scope(inner, "a"))) == ["a/mu", "a/y"]


def test_replay_do_lift_and_uncondition():
    first = sites_of(model)
    assert sites_of(handlers.replay(model, first), seed=1)["mu"]["value"] == first["mu"]["value"]
    moved = sites_of(handlers.do(model, {"mu": 50.0}))
    assert moved["twice"]["value"] == 100 and abs(moved["mu"]["value"]) < 5
    lifted = sites_of(handlers.lift(lambda: ppl.param("w", 0.0), dist.Uniform(5, 6)))
    assert 5 < lifted["w"]["value"] < 6
    assert (sites_of(handlers.uncondition(model), Y)["y"]["value"] != Y).all()


def test_handlers_work_under_vmap():
    run = lambda key, mu: handlers.substitute(handlers.seed(model, key), {"mu": mu})()
    keys, mus = random.split(random.key(0), 3), jnp.arange(3.0)
    np.testing.assert_allclose(ebbtide.vmap(run)(keys, mus), [run(k, m) for k, m in zip(keys, mus)])


def test_nested_plates_take_axes_from_the_right():
    def nested():
        with ppl.plate("a", 2), ppl.plate("b", 3), ppl.plate("c", 4, dim=-4):
            ppl.sample("x", dist.Dirichlet(jnp.ones(5)))

    assert sites_of(nested)["x"]["value"].shape == (4, 1, 3, 2, 5)


def test_a_subsample_is_scaled_up():
    def batched():
        with ppl.plate("n", 4, subsample_size=2):
            ppl.sample("y", dist.Normal(), obs=ppl.subsample(Y, event_dim=0))

    np.testing.assert_allclose(
        density(batched, {"n": np.array([2, 0])}), 2 * normal(Y[[2, 0]]).sum()
    )
    assert len(set(sites_of(batched)["n"]["value"].tolist())) == 2


def test_partly_observed():
    def gappy():
        with ppl.plate("n", 4):
            return ppl.sample("y", dist.Normal(9), obs=Y, obs_mask=Y > 0)

    filled = np.asarray(handlers.seed(gappy, 0)())
    assert np.all(filled[Y > 0] == Y[Y > 0]) and np.all(filled[Y <= 0] > 4)


@pytest.mark.parametrize("centered", [0, 0.4])
def test_loc_scale_reparam_keeps_the_distribution(centered):
    def funnel():
        with ppl.plate("n", 3000):
            ppl.sample("x", dist.StudentT(5, 2, 3))

    sites = sites_of(handlers.reparam(funnel, {"x": reparam.LocScaleReparam(centered)}))
    assert sites["x"]["type"] == "deterministic" and sites["x_decentered"]["value"].shape == (3000,)
    assert stats.kstest(np.asarray(sites["x"]["value"]), stats.t(5, 2, 3).cdf).pvalue > 1e-4


def test_transform_reparam():
    shifted = dist.TransformedDistribution(dist.Normal(), dist.transforms.AffineTransform(1, 3))
    sites = sites_of(
        handlers.reparam(lambda: ppl.sample("x", shifted), {"x": reparam.TransformReparam()})
    )
    np.testing.assert_allclose(sites["x"]["value"], 1 + 3 * sites["x_base"]["value"])


def in_plate(fn, obs=None):
    with ppl.plate("rows", 3):
        ppl.sample("x", fn, obs=obs)


@pytest.mark.parametrize(
    ("faulty", "words"),
    [
        (lambda: (model(), model()), "two sites are named 'mu'"),
        (lambda: in_plate(dist.Normal(jnp.zeros(2))), r"'x'.*\(2,\).*plate 'rows'.*size 3"),
        (lambda: in_plate(dist.Normal(), Y), r"'x'.*\(4,\).*plate 'rows'"),
        (lambda: in_plate(dist.Uniform(2, 1)), r"'x'.*high of Uniform is 1.*greater_than\(2\)"),
        (lambda: in_plate(dist.Beta(1, -2)), "'x'.*concentration0 of Beta is -2"),
        (lambda: in_plate(dist.Exponential(), [1, 2, -3]), "'x'.*is -3 at index 2"),
    ],
)
def test_bad_models(faulty, words):
    with pytest.raises(ValueError, match=words):
        sites_of(faulty)


def walk(length, reverse=False):
    scale = ppl.sample("scale", dist.HalfNormal())

    def step(before, _):
        x = ppl.sample("x", dist.Normal(0.5 * before, scale))
        ppl.deterministic("change", x - before)
        return x, x

    return scan(step, 0.0, None, length=length, reverse=reverse)[1]


def walk_density(y, scale):
    return normal(y, 0.5 * np.append(0, y[:-1]), scale)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_with_an_outer_condition(reverse):
    got = density(handlers.condition(walk, {"x": Y}), {"scale": 0.7}, 4, reverse)
    expected = walk_density(Y[::-1] if reverse else Y, 0.7).sum() + stats.halfnorm.logpdf(0.7)
    np.testing.assert_allclose(got, expected)


def test_scan_draws_the_steps_that_a_condition_leaves():
    sites = sites_of(handlers.condition(walk, {"x": Y, "scale": 1.0}), 2004)
    x = np.asarray(sites["x"]["value"])
    np.testing.assert_array_equal(x[:4], Y)
    np.testing.assert_allclose(sites["change"]["value"], np.diff(x, prepend=0), atol=1e-12)
    assert stats.kstest(x[4:] - 0.5 * x[3:-1], "norm").pvalue > 1e-4


def test_scan_under_mask_and_scope():
    def masked():
        with handlers.mask(mask=Y > 0), handlers.scope(prefix="a"):
            scan(lambda c, y: (ppl.sample("x", dist.Normal(0.5 * c)), None), 0.0, Y)

    np.testing.assert_allclose(density(masked, {"a/x": Y}), walk_density(Y, 1)[Y > 0].sum())


def test_nested_scans_with_a_plate_and_a_formatted_name():
    def inner(total, t):
        with ppl.plate("n", 4):
            return total + ppl.sample(f"x{t}", dist.Normal(total)).mean(), None

    nested = lambda: scan(lambda c, _: scan(inner, c, jnp.arange(3)), 0.0, None, length=2)
    ((name, site),) = sites_of(nested).items()
    x = np.asarray(site["value"])
    assert x.shape == (2, 3, 4) and list(sites_of(nested)) == [name]
    before = np.append(0, x.mean(-1).cumsum()[:-1]).reshape(2, 3, 1)
    np.testing.assert_allclose(density(nested, {name: x}), normal(x, before).sum())


def test_scan_refuses_too_many_values():
    with pytest.raises(ValueError, match="'x' is given 4 values in a scan of 3"):
        sites_of(handlers.condition(walk, {"x": Y}), 3)


def regression(x, y=None):
    mean = ppl.deterministic("mean", ppl.sample("slope", dist.Normal()) * x)
    ppl.sample("y", dist.Normal(mean, 0.5), obs=y)


@pytest.mark.parametrize("length", [4, 7])
def test_prediction_recomputes_deterministic_sites(length):
    slopes, x = np.linspace(-1, 1, 500), np.arange(length) + 10.0
    drawn = Predictive(regression, {"slope": slopes, "mean": np.outer(slopes, Y)})(random.key(0), x)
    assert set(drawn) == {"mean", "y"}
    np.testing.assert_allclose(drawn["mean"], np.outer(slopes, x))
    assert stats.kstest(np.ravel(drawn["y"] - drawn["mean"]), stats.norm(0, 0.5).cdf).pvalue > 1e-4


@pytest.mark.parametrize("handler", [handlers.do, handlers.condition])
def test_handlers_around_inference_apply(handler):
    with handlers.seed(rng_seed=0), handler(data={"mu": 50.0}):
        drawn = Predictive(model, {"mu": np.zeros(3)})(ppl.prng_key())
    np.testing.assert_array_equal(drawn["twice"], 100)


def test_prediction_shapes():
    assert Predictive(model, num_samples=1)(random.key(0))["y"].shape == (1, 4)
    by_chain = Predictive(model, {"mu": np.zeros((2, 3))}, batch_ndims=2, return_sites=["y"])
    assert {name: x.shape for name, x in by_chain(random.PRNGKey(0)).items()} == {"y": (2, 3, 4)}


def test_a_draw_that_makes_a_parameter_invalid_is_no_error():
    wide = lambda: ppl.sample("y", dist.Normal(0, ppl.sample("s", dist.Normal())), obs=1.0)
    np.testing.assert_allclose(
        log_likelihood(wide, {"s": np.array([-1.0, 2.0])})["y"], [-np.inf, normal(1, 0, 2)]
    )


def test_log_likelihood_through_a_scan():
    got = log_likelihood(handlers.condition(walk, {"x": Y}), {"scale": np.array([0.5, 2.0])}, 4)
    np.testing.assert_allclose(got["x"], [walk_density(Y, 0.5), walk_density(Y, 2)])


def test_vindex():
    x, i = np.arange(24).reshape(2, 3, 4), np.array([2, 0])
    np.testing.assert_array_equal(Vindex(x)[..., i, :], x[[0, 1], i])
    np.testing.assert_array_equal(Vindex(x)[:, i, 1], x[:, i, 1].T)


def test_uncondition_outside_a_seed():
    model = lambda: ppl.sample("x", dist.Normal(), obs=50.0)
    with handlers.seed(rng_seed=1):
        assert abs(handlers.uncondition(model)()) < 6
    assert abs(handlers.uncondition(handlers.seed(model, 0))()) < 6


def test_a_partly_observed_site_is_predicted_without_its_observations():
    def model(y):
        centre = ppl.sample("centre", dist.Normal())
        ppl.sample(
            "y", dist.Normal(centre, 0.01).expand([2]), obs=y, obs_mask=np.array([True, False])
        )

    draws = {"centre": np.array([5.0]), "y": np.zeros((1, 2)), "y_unobserved": np.ones((1, 2))}
    found = Predictive(model, draws)(random.key(0), None)
    np.testing.assert_allclose(found["y"], [[5, 1]], atol=0.1)


def test_an_intervention_scopes_and_scales_its_site_once():
    model = handlers.scope(handlers.scale(lambda: ppl.sample("x", dist.Normal()), 2.0), "a")
    sites = handlers.trace(handlers.seed(handlers.do(model, {"a/x": 1.0}), 0)).get_trace()
    assert {name: site["scale"] for name, site in sites.items()} == {"a/x": 2.0}


def test_a_rewritten_site_keeps_its_mask():
    prior = dist.Normal(0, 1).expand([2]).mask(np.array([True, False])).to_event(1)
    config = {"x": reparam.LocScaleReparam(0)}
    model = handlers.reparam(lambda: ppl.sample("x", prior), config)
    found, _ = log_density(model, (), {}, {"x_decentered": np.array([0.0, 9.0])})
    np.testing.assert_allclose(found, -np.log(2 * np.pi) / 2)
