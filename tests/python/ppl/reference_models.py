"""The posteriors of posteriordb that have reference moments. Each model takes its data by name."""

import numpy as np

from ebbtide import diffeq, lax
from ebbtide import numpy as jnp
from ebbtide.ppl import deterministic, factor, plate, sample
from ebbtide.ppl import distributions as dist
from ebbtide.ppl.distributions import constraints
from ebbtide.scipy.special import logsumexp


def flat(name, support, *shape):
    return sample(name, dist.ImproperUniform(support, (), shape))


def regression(response, *predictors, noise=None):
    design = np.column_stack([np.ones(len(response)), *predictors])
    beta = flat("beta", constraints.real, design.shape[1])
    sigma = flat("sigma", constraints.positive) if noise is None else sample("sigma", noise)
    with plate("rows", len(response)):
        sample("y", dist.Normal(design @ beta, sigma), obs=response)


def crossed(a, b):
    return a, b, a * b


def standard(x):
    return (x - x.mean()) / x.std(ddof=1)


def levels(codes, *kept):
    return [codes == level for level in kept]


def child_scores(predictors, noise=None):
    return lambda kid_score, **data: regression(kid_score, *predictors(**data), noise=noise)


def log_earnings(predictors):
    return lambda earn, height, male, **_: regression(np.log(earn), *predictors(height, male))


def log_weights(*names):
    def model(weight, diam1, diam2, canopy_height, group, **data):
        area = diam1 * diam2
        sizes = data | {"diam1": diam1, "diam2": diam2, "height": canopy_height, "area": area}
        sizes |= {"volume": area * canopy_height, "shape": diam1 / diam2}
        regression(np.log(weight), *(group if n == "group" else np.log(sizes[n]) for n in names))

    return model


def weights(weight, diam1, diam2, canopy_height, total_height, density, group, **_):
    regression(weight, diam1, diam2, canopy_height, total_height, density, group)


def party(partyid7, real_ideo, race_adj, age_discrete, educ1, gender, income, **_):
    regression(partyid7, real_ideo, race_adj, *levels(age_discrete, 2, 3, 4), educ1, gender, income)


def simulated_regression(X, y, D, **_):
    beta = sample("beta", dist.Normal(0, 10).expand([D]))
    sample("y", dist.Normal(X @ beta, sample("sigma", dist.HalfNormal(10))), obs=y)


def summers(x, y, pmualpha, psalpha, pmubeta, psbeta, **_):
    alpha = sample("alpha", dist.Normal(pmualpha, psalpha))
    beta = sample("beta", dist.Normal(pmubeta, psbeta))
    sample("y", dist.Normal(alpha + beta * x, flat("sigma", constraints.positive)), obs=y)


def half_student(scale):
    return dist.FoldedDistribution(dist.StudentT(3, 0, scale))


def diamonds(X, Y, K, **_):
    centred = X[:, 1:] - X[:, 1:].mean(0)
    slopes = sample("b", dist.Normal().expand([K - 1]))
    mean = sample("Intercept", dist.StudentT(3, 8, 10)) + centred @ slopes
    sample("Y", dist.Normal(mean, sample("sigma", half_student(10))), obs=Y)


def schools(y, sigma, J):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    with plate("school", J):
        theta = deterministic("theta", mu + tau * sample("offset", dist.Normal()))
        sample("y", dist.Normal(theta, sigma), obs=y)


def autoregression(y, K, **_):
    lagged = np.column_stack([y[K - lag : -lag] for lag in range(1, K + 1)])
    alpha = sample("alpha", dist.Normal(0, 10))
    mean = alpha + lagged @ sample("beta", dist.Normal(0, 10).expand([K]))
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=y[K:])


def arma(y, **_):
    mu = sample("mu", dist.Normal(0, 10))
    phi, theta = sample("phi", dist.Normal(0, 2)), sample("theta", dist.Normal(0, 2))

    def advance(carry, observed):
        before, error = carry
        expected = mu + phi * before + theta * error
        return (observed, observed - expected), expected

    expected = lax.scan(advance, (mu, 0.0), y)[1]
    sample("y", dist.Normal(expected, sample("sigma", dist.HalfCauchy(2.5))), obs=y)


def garch(y, sigma1, **_):
    mu, alpha0 = flat("mu", constraints.real), flat("alpha0", constraints.positive)
    alpha1 = flat("alpha1", constraints.unit_interval)
    beta1 = flat("beta1", constraints.interval(0, 1 - alpha1))

    def advance(variance, observed):
        return alpha0 + alpha1 * (observed - mu) ** 2 + beta1 * variance, variance

    sample("y", dist.Normal(mu, jnp.sqrt(lax.scan(advance, sigma1**2, y)[1])), obs=y)


def smooth_covariance(x, nugget):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    return alpha**2 * jnp.exp(-0.5 * ((x[:, None] - x) / rho) ** 2) + nugget * jnp.eye(len(x))


def smooth_values(x, y, **_):
    covariance = smooth_covariance(x, sample("sigma", dist.HalfNormal(1)))
    sample("y", dist.MultivariateNormal(0.0, covariance), obs=y)


def smooth_counts(x, k, N, **_):
    root = jnp.linalg.cholesky(smooth_covariance(x, 1e-10))
    f = deterministic("f", root @ sample("offsets", dist.Normal().expand([N])))
    sample("k", dist.Poisson(jnp.exp(f)), obs=k)


def acceleration(Y, **data):
    def curve(name):
        basis, frequencies = data[f"Xgp_{name}"], data[f"slambda_{name}"][:, 0]
        height = sample(f"sdgp_{name}", half_student(36))
        length = sample(f"lscale_{name}", dist.InverseGamma(1.124909, 0.0177))
        spread = jnp.sqrt(np.sqrt(2 * np.pi) * length) * jnp.exp(-((length * frequencies) ** 2) / 4)
        offsets = sample(f"zgp_{name}", dist.Normal().expand([len(frequencies)]))
        return basis @ (height * spread * offsets)

    mean = sample("Intercept", dist.StudentT(3, -13, 36)) + curve("1")
    log_noise = sample("Intercept_sigma", dist.StudentT(3, 0, 10)) + curve("sigma_1")
    sample("Y", dist.Normal(mean, jnp.exp(log_noise)), obs=Y)


def rising_pair(name, support, loc, scale):
    pair = flat(name, support, 2)
    factor(f"{name}_prior", dist.Normal(np.array(loc), scale).log_prob(pair))
    return pair


def mixture(y, **_):
    mu = rising_pair("mu", constraints.ordered_vector, [0, 0], 2)
    sigma, theta = sample("sigma", dist.HalfNormal(2).expand([2])), sample("theta", dist.Beta(5, 5))
    shares = dist.Categorical(jnp.stack([theta, 1 - theta]))
    sample("y", dist.MixtureSameFamily(shares, dist.Normal(mu, sigma)), obs=y)


def two_hidden_states(log_emissions, concentrations):
    rows = [sample(f"theta{i}", dist.Dirichlet(row)) for i, row in enumerate(concentrations, 1)]
    log_moves = jnp.log(jnp.stack(rows))

    def forward(belief, emission):
        return logsumexp(belief[:, None] + log_moves, axis=0) + emission, None

    factor("path", logsumexp(lax.scan(forward, log_emissions[0], log_emissions[1:])[0]))


def hidden_levels(y, **_):
    mu = rising_pair("mu", constraints.positive_ordered_vector, [3, 10], 1)
    two_hidden_states(dist.Normal(mu, 1).log_prob(y[:, None]), np.ones((2, 2)))


def drive(support, speed_of, distance_of, u, v, alpha):
    speed = speed_of(rising_pair("phi", support, [0, 3], 1))
    distance = distance_of(rising_pair("lambda", support, [0, 3], 1))
    two_hidden_states(speed.log_prob(u[:, None]) + distance.log_prob(v[:, None]), alpha)


def exponential_drive(u, v, alpha, **_):
    drive(constraints.positive_ordered_vector, dist.Exponential, dist.Exponential, u, v, alpha)


def normal_drive(u, v, alpha, tau, rho, **_):
    speed_of, distance_of = lambda x: dist.Normal(x, tau), lambda x: dist.Normal(x, rho)
    drive(constraints.ordered_vector, speed_of, distance_of, u, v, alpha)


def solve(field, solver, start, times):
    times = np.asarray(times, float)
    return diffeq.diffeqsolve(
        diffeq.ODETerm(field),
        solver,
        0.0,
        times[-1],
        None,
        start,
        saveat=diffeq.SaveAt(ts=times),
        stepsize_controller=diffeq.PIDController(rtol=1e-6, atol=1e-6),
        max_steps=1000,
        throw=False,
    ).ys


def lynx_and_hare(ts, y, y_init, **_):
    loc, scale = np.array([1, 0.05] * 2), np.array([0.5, 0.05] * 2)
    p = sample("theta", dist.TruncatedNormal(loc, scale, low=0))
    start = sample("z_init", dist.LogNormal(np.log(10), 1).expand([2]))
    sigma = sample("sigma", dist.LogNormal(-1, 1).expand([2]))
    field = lambda t, z, _: z * jnp.array([p[0] - p[1] * z[1], p[3] * z[0] - p[2]])
    numbers = jnp.vstack([start, solve(field, diffeq.Tsit5(), start, ts)])
    sample("y", dist.LogNormal(jnp.log(numbers), sigma), obs=np.vstack([y_init, y]))


def one_compartment(times, C_hat, D, V, **_):
    k, half, most, sigma = (sample(n, dist.HalfCauchy(1)) for n in ("k_a", "K_m", "V_m", "sigma"))
    field = lambda t, c, _: (D * k * jnp.exp(-k * t) - most * c / (half + c)) / V
    level = solve(field, diffeq.Kvaerno5(), 0.0, times)
    sample("C_hat", dist.LogNormal(jnp.log(level), sigma), obs=C_hat)


WIDE = dist.HalfCauchy(2.5)
SHAPES = ("volume", "area", "shape", "total_height")

# By posteriordb's name for the model.
MODELS = {
    "accel_gp": acceleration,
    "arK": autoregression,
    "arma11": arma,
    "blr": simulated_regression,
    "diamonds": diamonds,
    "earn_height": lambda earn, height, **_: regression(earn, height),
    "eight_schools_noncentered": schools,
    "garch11": garch,
    "gp_pois_regr": smooth_counts,
    "gp_regr": smooth_values,
    "hmm_drive_0": exponential_drive,
    "hmm_drive_1": normal_drive,
    "hmm_example": hidden_levels,
    "kidscore_interaction": child_scores(lambda mom_hs, mom_iq, **_: crossed(mom_hs, mom_iq), WIDE),
    "kidscore_interaction_c": child_scores(
        lambda mom_hs, mom_iq, **_: crossed(mom_hs - mom_hs.mean(), mom_iq - mom_iq.mean())
    ),
    "kidscore_interaction_c2": child_scores(
        lambda mom_hs, mom_iq, **_: crossed(mom_hs - 0.5, mom_iq - 100)
    ),
    "kidscore_interaction_z": child_scores(
        lambda mom_hs, mom_iq, **_: crossed(standard(mom_hs) / 2, standard(mom_iq) / 2)
    ),
    "kidscore_mom_work": child_scores(lambda mom_work, **_: levels(mom_work, 2, 3, 4)),
    "kidscore_momhs": child_scores(lambda mom_hs, **_: [mom_hs], WIDE),
    "kidscore_momhsiq": child_scores(lambda mom_hs, mom_iq, **_: [mom_hs, mom_iq], WIDE),
    "kidscore_momiq": child_scores(lambda mom_iq, **_: [mom_iq], WIDE),
    "kilpisjarvi": summers,
    "log10earn_height": lambda earn, height, **_: regression(np.log10(earn), height),
    "logearn_height": log_earnings(lambda height, male: [height]),
    "logearn_height_male": log_earnings(lambda height, male: [height, male]),
    "logearn_interaction": log_earnings(crossed),
    "logearn_interaction_z": log_earnings(lambda height, male: crossed(standard(height), male)),
    "logearn_logheight_male": log_earnings(lambda height, male: [np.log(height), male]),
    "logmesquite": log_weights("diam1", "diam2", "height", "total_height", "density", "group"),
    "logmesquite_logva": log_weights("volume", "area", "group"),
    "logmesquite_logvas": log_weights(*SHAPES, "density", "group"),
    "logmesquite_logvash": log_weights(*SHAPES, "group"),
    "logmesquite_logvolume": log_weights("volume"),
    "lotka_volterra": lynx_and_hare,
    "low_dim_gauss_mix": mixture,
    "mesquite": weights,
    "nes": party,
    "one_comp_mm_elim_abs": one_compartment,
}
