"""Many fits as one call, against conjugate models."""

import concurrent.futures
import multiprocessing

import numpy as np
import pytest
from scipy import special, stats

import ebbtide
import ebbtide.numpy as xp
import ebbtide.ppl.distributions as dist
from ebbtide import ppl, random
from ebbtide.ppl import handlers, infer
from ebbtide.ppl.infer import MCMC, NUTS, ConvergenceWarning

KEY, QUIET = random.key(0), {"progress_bar": False}
Y = np.random.default_rng(0).normal(1, 1, 12)


def location(y):
    ppl.sample("y", dist.Normal(ppl.sample("centre", dist.Normal()), 1), obs=y)


def sampler(model=location, draws=2000, **options):
    return MCMC(NUTS(model, **options), 200, draws, **QUIET)


def mean_of(fit):
    return float(fit.samples["centre"].mean())


@pytest.mark.parametrize("strategy", [infer.init_to_uniform, infer.init_to_median])
def test_each_shape_is_traced_once_and_each_fit_is_that_of_a_plain_run(strategy):
    calls = []
    mcmc = sampler(lambda y: calls.append(None) or location(y), init_strategy=strategy)
    data = [Y + i for i in range(10)] + [Y[:5] + i for i in range(10)]
    table = infer.fit_many(mcmc, KEY, data, **QUIET)
    assert len(calls) <= 5 and table.failures == [] and table["r_hat"].max() < 1.02
    expected = [y.sum() / (len(y) + 1) for y in data]
    np.testing.assert_allclose(list(map(mean_of, table["result"])), expected, atol=0.06)
    mcmc.run(random.fold_in(KEY, 3), data[3])
    np.testing.assert_equal(table[3]["result"].samples["centre"][0], mcmc.get_samples()["centre"])
    assert list(table.to_pandas()["r_hat"]) == list(table["r_hat"]) and "8 more" in repr(table)


def test_a_model_that_needs_its_data_s_values_is_traced_on_each():
    model = lambda y: location(y[~np.isnan(y)])
    table = infer.fit_many(
        sampler(model), KEY, [{"y": np.array([4, np.nan])}], keep=mean_of, **QUIET
    )
    assert table["result"] == [pytest.approx(2, abs=0.1)]


def test_bad_data_are_recorded_and_the_rest_goes_on():
    def model(y, group):
        ppl.sample(
            "y",
            dist.Exponential(ppl.sample("rate", dist.LogNormal().expand([2]))[group - 1]),
            obs=y,
        )

    codes = np.array([1, 2])
    data = [(np.ones(2), codes), (-np.ones(2), codes), (np.ones(2), codes + 1), (np.ones(2), codes)]
    with pytest.warns(ConvergenceWarning, match="Of 4 fits, 2 failed"):
        table = infer.fit_many(sampler(model), KEY, data, **QUIET)
    assert table.failures == [1, 2] and np.isnan(table["r_hat"][1:3]).all()
    assert "site 'y': the observation" in table[1]["error"] and "IndexError" in table[2]["error"]


@pytest.mark.parametrize(
    "durations",
    [lambda t: t[1] - t[0], lambda t: np.diff(t, axis=0)[0], lambda t: (t - t.min(0))[1]],
)
def test_numpy_s_arithmetic_in_a_model_keeps_the_digits_of_the_data(durations):
    times = [1.7e9 + np.stack([0 * Y, Y + shift]) for shift in (3, 6)]
    with ebbtide.enable_x64(False):
        mcmc = sampler(lambda t: location(durations(t)))
        table = infer.fit_many(mcmc, KEY, times, keep=mean_of, **QUIET)
    np.testing.assert_allclose(table["result"], [(Y + s).sum() / 13 for s in (3, 6)], atol=0.06)


def test_64_bit_data_share_a_trace_unless_those_that_differ_are_computed_with():
    calls, x = [], np.linspace(1, 2, 12)

    def model(x, w, y):
        calls.append(None)
        centre = ppl.sample("centre", dist.Normal())
        ppl.sample("y", dist.Normal(np.log(x) + w[:, 0] * centre, 1), obs=y)

    data = [(x, np.ones((12, 1)), Y + np.log(x) + i) for i in range(8)]
    with ebbtide.enable_x64(False):
        table = infer.fit_many(sampler(model), KEY, data, keep=mean_of, **QUIET)
    assert len(calls) == 3
    np.testing.assert_allclose(table["result"], [(Y + i).sum() / 13 for i in range(8)], atol=0.06)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    ("scale", "is_given"),
    [
        (1.0, lambda x: isinstance(x, float)),
        (1.0, lambda x: type(x) is float),
        (1.0, lambda x: not hasattr(x, "shape")),
        (np.ones(12, np.float32), lambda x: isinstance(x, np.ndarray)),
        (np.ones(12), lambda x: np.isscalar(x[0])),
    ],
)
def test_a_model_that_asks_the_type_of_its_data_gets_the_true_answer(scale, is_given, x64):
    def model(y, scale):
        centre = ppl.sample("centre", dist.Normal())
        ppl.sample("y", dist.Normal(centre, scale if is_given(scale) else 100), obs=y)

    data = [(Y, scale), (Y + 1, scale)]
    with ebbtide.enable_x64(x64):
        table = infer.fit_many(sampler(model), KEY, data, keep=mean_of, **QUIET)
    np.testing.assert_allclose(table["result"], [y.sum() / 13 for y, _ in data], atol=0.06)


def test_an_argument_counts_even_if_its_first_value_is_the_model_s_default():
    model = lambda shift: location(Y + (shift if type(shift) is float else 0.0))
    table = infer.fit_many(sampler(model), KEY, [0.0, 2.0], keep=mean_of, **QUIET)
    np.testing.assert_allclose(table["result"], [(Y + s).sum() / 13 for s in (0, 2)], atol=0.06)


def test_calibration_does_not_rank_the_rounding_of_a_fixed_element():
    def model():
        ppl.sample("correlations", dist.LKJ(4, 2.0))
        location(Y)

    with pytest.warns(ConvergenceWarning):
        check = infer.calibrate(sampler(model, 63), KEY, num_fits=400, **QUIET)
    assert np.diag(check.p_values["correlations"]).min() > 0.001


def test_a_row_that_no_draw_can_explain_has_few_weights():
    def model(y):
        ppl.sample("y", dist.Uniform(0, 1 + ppl.sample("excess", dist.Exponential(100))), obs=y)

    with pytest.warns(ConvergenceWarning):
        result = infer.cross_validate(sampler(model, 200), KEY, (np.array([0.5, 1.5]),), **QUIET)
    assert result.pointwise[1] == -np.inf and "few_weights" in result.fits[1]["troubles"]


def binned(x):
    effects = ppl.sample("effect", dist.Normal().expand([3]))
    ppl.sample("y", dist.Normal(effects[xp.floor(x).astype(int)]), obs=np.ones(2))


@pytest.mark.filterwarnings("ignore::ebbtide.ppl.infer.ConvergenceWarning")
def test_an_index_that_is_made_of_floats_is_checked_for_each_data_set():
    data = np.array([[0.5, 2.5], [0.5, 7.5]])
    errors = infer.fit_many(sampler(binned), KEY, data, **QUIET)["error"]
    assert errors[0] is None and "index 7 is out of bounds" in errors[1]

    def fit(x):
        mcmc = sampler(binned)
        mcmc.run(KEY, x)
        return mcmc.get_samples()

    with pytest.raises(IndexError, match="index 7"):
        ebbtide.vmap(fit)(data)


@pytest.mark.filterwarnings("ignore::ebbtide.ppl.infer.ConvergenceWarning")
def test_handlers_around_the_call_reach_every_thread_once():
    mcmc = sampler(lambda: location(None))
    with handlers.condition(data={"y": Y}):
        assert infer.calibrate(mcmc, KEY, num_fits=60, **QUIET).p_value > 0.01
        with handlers.scale(scale=4.0):
            fits = infer.fit_many(mcmc, KEY, [()] * 4, **QUIET)["result"]
    for fit in fits:
        assert mean_of(fit) == pytest.approx(Y.sum() / 13, abs=0.03)
        assert fit.samples["centre"].std() == pytest.approx(52**-0.5, rel=0.15)


def test_rows_that_the_model_masks_are_no_part_of_the_error():
    padded = np.append(Y, [np.nan] * 12)
    whole = infer.cross_validate(sampler(), KEY, (Y,), **QUIET)

    def model(y):
        centre = ppl.sample("centre", dist.Normal())
        ppl.sample("y", dist.Normal(centre, 1).mask(~np.isnan(y)), obs=y)

    found = infer.cross_validate(sampler(model), KEY, (padded,), **QUIET)
    assert not found.pointwise[12:].any()
    assert found.elpd_se == pytest.approx(whole.elpd_se, rel=0.1)


def test_a_score_that_rests_on_few_draws_is_a_trouble():
    with pytest.warns(ConvergenceWarning, match="show signs"):
        found = infer.cross_validate(sampler(), KEY, (np.array([0, 0, 9.0]),), **QUIET)
    assert "few_weights" in found.fits["troubles"][2]


def test_a_directory_resumes_and_notices_a_change(tmp_path):
    run = lambda mcmc, **more: infer.fit_many(
        mcmc, KEY, [Y, -Y], directory=tmp_path, **QUIET, **more
    )
    first = run(sampler())
    closed = concurrent.futures.ThreadPoolExecutor(1)
    closed.shutdown()
    assert list(map(mean_of, run(sampler(), executor=closed)["result"])) == list(
        map(mean_of, first["result"])
    )
    for changed in (
        sampler(draws=500),
        sampler(target_accept_prob=0.9),
        sampler(lambda y: location(2 * y)),
    ):
        with pytest.raises(ValueError, match="a change to"):
            run(changed)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_give_what_threads_do():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        model = lambda y: ppl.sample(
            "y", dist.Normal(ppl.sample("centre", dist.Normal()), 1), obs=y
        )
        remote = infer.cross_validate(sampler(model), KEY, (Y,), folds=3, executor=pool, **QUIET)
    here = infer.cross_validate(sampler(model), KEY, (Y,), folds=3, **QUIET)
    assert list(remote.pointwise) == list(here.pointwise)


@pytest.mark.parametrize("folds", [None, 4, list("aabbbcccdddd")])
def test_cross_validation_gives_the_exact_predictive_densities(folds):
    found = infer.cross_validate(sampler(draws=8000), KEY, (Y,), folds=folds, **QUIET)
    kept = found.folds[:, None] != found.folds
    precision = kept.sum(1) + 1
    expected = stats.norm(kept @ Y / precision, np.sqrt(1 + 1 / precision)).logpdf(Y)
    np.testing.assert_allclose(found.pointwise, expected, atol=0.04)
    assert len(found.fits) == (12 if folds is None else 4)
    assert found.elpd == pytest.approx(expected.sum(), abs=0.1)
    assert found.elpd_se == pytest.approx(12 * stats.sem(expected), rel=0.05)
    assert found.compare(found) == (0, 0)


def mixture(y, other=None):
    share = ppl.sample("share", dist.Beta(1, 1))
    with ppl.plate("rows", len(y)):
        kind = ppl.sample("kind", dist.Bernoulli(share))
        ppl.sample("y", dist.Normal(2.0 * kind, 1), obs=y)
        if other is not None:
            ppl.sample("other", dist.Normal(1.0 * kind, 1), obs=other)


@pytest.mark.parametrize("other", [None, Y[::-1]])
def test_pointwise_likelihoods_sum_out_each_row_s_discrete_site(other):
    shares = np.array([0.2, 0.9])
    prior = np.log([1 - shares, shares])[:, :, None]
    if other is not None:
        prior = special.log_softmax(prior + stats.norm([[[0]], [[1]]]).logpdf(other), 0)
    expected = special.logsumexp(prior + stats.norm([[[0]], [[2]]]).logpdf(Y), 0)
    np.testing.assert_allclose(
        infer.log_likelihood(mixture, {"share": shares}, Y, other)["y"], expected
    )


def test_rows_that_share_a_discrete_site_have_no_likelihood_each():
    model = lambda: ppl.sample("y", dist.Normal(ppl.sample("z", dist.Bernoulli(0.5)), 1), obs=Y)
    with pytest.raises(ValueError, match="share a discrete site"):
        infer.log_likelihood(model, {})


def test_a_mixture_is_cross_validated():
    shares = np.linspace(0, 1, 2001)[:, None]
    each = (1 - shares) * stats.norm.pdf(Y) + shares * stats.norm.pdf(Y, 2)
    whole = each.prod(1, keepdims=True)
    found = infer.cross_validate(sampler(mixture, 4000), KEY, (Y,), **QUIET)
    np.testing.assert_allclose(
        found.pointwise, np.log(whole.sum() / (whole / each).sum(0)), atol=0.05
    )


def censored():
    waits = dist.Exponential(ppl.sample("rate", dist.LogNormal()))
    ppl.sample("y", dist.RightCensoredDistribution(waits, True).expand([2]), obs=np.ones(2))


def counts(y=None, prior_scale=1.0):
    rate = ppl.sample("rate", dist.LogNormal(0, prior_scale).expand([2]))
    ppl.sample("y", dist.Poisson(rate).expand([3, 2]), obs=y)


@pytest.mark.filterwarnings("ignore::ebbtide.ppl.infer.ConvergenceWarning")
def test_calibration_passes_a_right_model_and_fails_a_wrong_one(tmp_path):
    mcmc = sampler(counts, 400)
    right = infer.calibrate(mcmc, KEY, observed=["y"], **QUIET)
    assert right.ranks["rate"].shape == (200, 2) and right.p_value > 0.01
    tallies = np.bincount(right.ranks["rate"][:, 1] // 4)
    assert right.p_values["rate"][1] == pytest.approx(stats.chisquare(tallies).pvalue)
    wide = lambda y: counts(y, 2.5)
    wrong = infer.calibrate(mcmc, KEY, (np.zeros((3, 2), int),), simulator=wide, **QUIET)
    assert wrong.p_value < 1e-4
    pytest.importorskip("matplotlib").use("agg")
    assert sorted(axes.get_title()[:7] for axes in wrong.plot().axes) == ["rate[0]", "rate[1]"]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: infer.cross_validate(sampler(), KEY, (Y,), folds=13), "12 rows cannot"),
        (lambda: infer.cross_validate(sampler(), KEY, (Y,), folds=[1, 2]), "a label for each"),
        (lambda: infer.cross_validate(sampler(), KEY, (1.0,)), "no rows"),
        (lambda: infer.cross_validate(sampler(mixture), KEY, (Y, Y)), "site must name"),
        (lambda: infer.calibrate(sampler(counts), KEY), "observed must name"),
        (lambda: infer.calibrate(sampler(draws=50), KEY, (Y,)), "at least 63"),
        (
            lambda: infer.calibrate(sampler(lambda: ppl.factor("f", 0.0) or location(Y)), KEY),
            "factor 'f'",
        ),
        (lambda: infer.calibrate(sampler(censored), KEY), "censoring of site 'y'"),
    ],
)
def test_bad_requests_are_refused_at_once(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_subclass_s_own_run_is_not_passed_over():
    class Logged(MCMC):
        def run(self, *args):
            super().run(*args)

    with pytest.raises(NotImplementedError, match="`run` of Logged"):
        infer.fit_many(Logged(NUTS(location), 10, 10), KEY, [Y])


@pytest.mark.parametrize(
    "bind",
    [lambda y: lambda: location(y), lambda y: handlers.condition(lambda: location(None), {"y": y})],
)
def test_mapped_fits_take_captured_data_and_traced_settings(bind):
    def fit(y, target):
        start = infer.init_to_value(values={"centre": y})
        mcmc = sampler(bind(y), target_accept_prob=target, init_strategy=start)
        mcmc.run(KEY, extra_fields=["accept_prob"])
        return mcmc.get_samples()["centre"].mean(), mcmc.get_extra_fields()["accept_prob"].mean()

    means, accepted = ebbtide.vmap(fit)(xp.array([-2.0, 4.0]), xp.array([0.6, 0.99]))
    np.testing.assert_allclose(means, [-1, 2], atol=0.1)
    assert accepted[0] < 0.9 < 0.97 < accepted[1]


@pytest.mark.parametrize(
    "codes_of", [lambda c: c - 1, lambda c: xp.stack([c, c])[0], lambda c: c[c // 9] * 2]
)
def test_a_code_out_of_range_is_refused_after_arithmetic(codes_of):
    codes = xp.array([1, 2, 9])
    model = lambda: ppl.sample("effect", dist.Normal().expand([3]))[codes_of(codes)]
    with pytest.raises(IndexError, match="out of bounds"):
        sampler(model).run(KEY)


def test_a_discrete_site_is_followed_through_each_result_of_a_loop():
    def model(uses):
        share = ppl.sample("share", dist.Beta(1, 1))
        z = ppl.sample("z", dist.Bernoulli(share))
        start = xp.zeros(xp.shape(z)), 0.0
        results = ebbtide.lax.fori_loop(0, 3, lambda _, c: (c[0] + z, c[1] + share), start)
        ppl.sample("y", dist.Normal(results[uses].sum(), 1), obs=3.0)

    sampler(model).run(KEY, 1)
    with pytest.raises(ValueError, match="discrete site 'z'"):
        sampler(model).run(KEY, 0)
