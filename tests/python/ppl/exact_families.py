"""The families of scalars in mpmath, from their textbook definitions."""

import functools
from typing import Any, NamedTuple

import mpmath as mp
from mpmath import atan, euler, exp, expm1, inf, log, log1p, loggamma, pi, psi, sqrt

import ebbtide.numpy as jnp
from ebbtide.ppl import distributions as dist


class Exact(NamedTuple):
    """`kinds` has a letter for each parameter: r(eal), p(ositive), u(nit interval), c(ount), or
    h for one that is above the one before. `tails` gives the probabilities below and above x."""

    make: Any
    kinds: str
    log_prob: Any
    tails: Any = None
    mean: Any = None
    variance: Any = None
    entropy: Any = None


def log_beta(a, b):
    return loggamma(a) + loggamma(b) - loggamma(a + b)


def log_choose(n, k):
    return loggamma(n + 1) - loggamma(k + 1) - loggamma(n - k + 1)


def expit(t):
    return 1 / (1 + exp(-t))


def outwards(log_f, start, step, end=None):
    """The integral of a falling function, over panels that widen."""
    places, top = [start], log_f(start)
    while log_f(places[-1]) > top - 70 and places[-1] != end:
        place = places[-1] + step
        places.append(end if end is not None and (place - end) * step > 0 else place)
        step *= 2
    f = lambda t: exp(log_f(t) - top)
    return abs(mp.quad(f, places, method="gauss-legendre", maxdegree=4)) * exp(top)


def either_side(log_f, t, slope, curvature):
    """Both tails of a log-concave density. mpmath's own series stall at large shapes."""
    step = 1 / (1 + abs(slope) + sqrt(curvature))
    away = outwards(log_f, t, step if slope < 0 else -step)
    return (1 - away, away) if slope < 0 else (away, 1 - away)


def gamma_tails(a, y):
    if a < 100:
        return mp.gammainc(a, 0, y, regularized=True), mp.gammainc(a, y, inf, regularized=True)
    volume = loggamma(a)
    return either_side(lambda t: a * t - exp(t) - volume, log(y), a - y, y)


def beta_tails(a, b, x, y):
    if y == 0:
        return mp.mpf(1), 0
    if max(a, b) < 100:
        lesser = mp.betainc(*((a, b, 0, x) if x < y else (b, a, 0, y)), regularized=True)
        return (lesser, 1 - lesser) if x < y else (1 - lesser, lesser)
    volume = log_beta(a, b)
    log_f = lambda t: -a * log1p(exp(-t)) - b * log1p(exp(t)) - volume
    return either_side(log_f, log(x / y), a * y - b * x, (a + b) * x * y)


def by_hazard(h):
    return -expm1(-h), exp(-h)


def symmetric(z, beyond):
    return (beyond, 1 - beyond) if z < 0 else (1 - beyond, beyond)


def located(make, log_prob, beyond, mean=None, variance=None, entropy=None):
    """`beyond` gives the tail past |z|."""
    return Exact(
        make,
        "rp",
        lambda x, m, s: log_prob((x - m) / s) - log(s),
        lambda x, m, s: symmetric(x - m, beyond(abs(x - m) / s)),
        None if mean is None else lambda m, s: m,
        variance and (lambda m, s: variance() * s * s),
        entropy and (lambda m, s: entropy() + log(s)),
    )


def bell(z):
    return -z * z / 2 - log(2 * pi) / 2


def normal_mass(a, b):
    return mp.ncdf(-a) - mp.ncdf(-b) if a > 0 else mp.ncdf(b) - mp.ncdf(a)


def cut_normal(m, s, low, high):
    """The mean and variance, whose closed forms cancel by as much as 1e-100."""
    with mp.workdps(200):
        a, b = (low - m) / s, (high - m) / s
        mass = normal_mass(a, b)
        first = (mp.npdf(a) - mp.npdf(b)) / mass
        return m + s * first, s * s * (1 + (a * mp.npdf(a) - b * mp.npdf(b)) / mass - first**2)


def truncated(base):
    """The last two parameters are the bounds."""

    def between(a, b, p):
        (below_a, above_a), (below_b, above_b) = base.tails(a, *p), base.tails(b, *p)
        return below_b - below_a if below_b < above_a else above_a - above_b

    def tails(x, *p):
        whole = between(*p[-2:], p[:-2])
        return between(p[-2], x, p[:-2]) / whole, between(x, p[-1], p[:-2]) / whole

    return Exact(
        lambda *p: dist.TruncatedDistribution(base.make(*p[:-2]), *p[-2:]),
        base.kinds + "ph",
        lambda x, *p: base.log_prob(x, *p[:-2]) - log(between(*p[-2:], p[:-2])),
        tails,
    )


def reparametrised(base, make, kinds, convert):
    of_value = lambda f: f and (lambda x, *p: f(x, *convert(*p)))
    summary = lambda f: f and (lambda *p: f(*convert(*p)))
    return Exact(make, kinds, *map(of_value, base[2:4]), *map(summary, base[4:]))


def von_mises_tails(x, m, k):
    log_f, step = lambda t: k * (mp.cos(t) - 1), 1 / (1 + sqrt(k))

    @functools.cache
    def past(t):  # From t, in 0 to pi, on to pi.
        return outwards(log_f, t, step / (1 + sqrt(k) * mp.sin(t)), +pi) if t < pi else 0

    def arc(a, b):
        pieces = [(a, b), (-b, -a), (2 * pi - b, 2 * pi - a), (2 * pi + a, 2 * pi + b)]
        return sum(past(max(u, mp.mpf(0))) - past(min(v, +pi)) for u, v in pieces if v > 0)

    m, whole = (m + pi) % (2 * pi) - pi, 2 * past(mp.mpf(0))
    return arc(-pi - m, x - m) / whole, arc(x - m, pi - m) / whole


def gamma_moment(scale, power):
    return scale * mp.gamma(1 + power)


def power_integral(s, a, b):
    return (b**s - a**s) / s


def pair(a, b):
    return jnp.stack([a, b], -1)


class Pair:
    """The first component of a distribution of two."""

    def __init__(self, whole, total):
        self.whole, self.total, self.is_discrete = whole, total, whole.is_discrete
        self.mean, self.variance = whole.mean[..., 0], whole.variance[..., 0]
        self.entropy = whole.entropy

    def log_prob(self, x):
        return self.whole.log_prob(pair(x, self.total - x))

    def sample(self, key, shape):
        return self.whole.sample(key, shape)[..., 0]


NORMAL = located(dist.Normal, bell, lambda z: mp.ncdf(-z), 0, lambda: 1, lambda: 0.5 - bell(0))
CAUCHY = located(
    dist.Cauchy,
    lambda z: -log(pi * (1 + z * z)),
    lambda z: mp.atan2(1, z) / pi,
    entropy=lambda: log(4 * pi),
)
GAMMA = Exact(
    dist.Gamma,
    "pp",
    lambda x, a, r: a * log(r) + (a - 1) * log(x) - r * x - loggamma(a),
    lambda x, a, r: gamma_tails(a, r * x),
    lambda a, r: a / r,
    lambda a, r: a / r**2,
    lambda a, r: a - log(r) + loggamma(a) + (1 - a) * psi(0, a),
)
EXPONENTIAL = reparametrised(GAMMA, dist.Exponential, "p", lambda r: (mp.mpf(1), r))
BETA = Exact(
    dist.Beta,
    "pp",
    lambda x, a, b: (a - 1) * log(x) + (b - 1) * log1p(-x) - log_beta(a, b),
    lambda x, a, b: beta_tails(a, b, x, 1 - x),
    lambda a, b: a / (a + b),
    lambda a, b: a * b / (a + b) ** 2 / (a + b + 1),
    lambda a, b: (
        log_beta(a, b) - (a - 1) * psi(0, a) - (b - 1) * psi(0, b) + (a + b - 2) * psi(0, a + b)
    ),
)
SKEWED = Exact(
    dist.AsymmetricLaplace,
    "rpp",
    lambda x, m, s, k: (x - m) / s * (1 / k if x < m else -k) - log(s * (k + 1 / k)),
    lambda x, m, s, k: symmetric(
        x - m, (k * k * exp((x - m) / s / k) if x < m else exp((m - x) / s * k)) / (1 + k * k)
    ),
    lambda m, s, k: m + s / k - s * k,
    lambda m, s, k: s * s * (k * k + 1 / k**2),
)
BINOMIAL = Exact(
    dist.BinomialProbs,
    "uc",
    lambda k, p, n: log_choose(n, k) + k * log(p) + (n - k) * log1p(-p),
    lambda k, p, n: beta_tails(n - k, k + 1, 1 - p, p) if k < n else (1, 0),
    lambda p, n: n * p,
    lambda p, n: n * p * (1 - p),
)
WAITING = Exact(
    dist.NegativeBinomial2,
    "pp",
    lambda k, m, r: log_choose(r + k - 1, k) - r * log1p(m / r) - k * log1p(r / m),
    lambda k, m, r: beta_tails(r, k + 1, r / (r + m), m / (r + m)),
    lambda m, r: m,
    lambda m, r: m + m * m / r,
)
URN = Exact(
    dist.BetaBinomial,
    "ppc",
    lambda k, a, b, n: log_choose(n, k) + log_beta(a + k, b + n - k) - log_beta(a, b),
    None,
    lambda a, b, n: n * a / (a + b),
    lambda a, b, n: n * a * b * (a + b + n) / (a + b) ** 2 / (a + b + 1),
)

FAMILIES = {
    "Normal": NORMAL,
    "Cauchy": CAUCHY,
    "Laplace": located(
        dist.Laplace, lambda z: -abs(z) - log(2), lambda z: exp(-z) / 2, 0, lambda: 2
    ),
    "Logistic": located(
        dist.Logistic,
        lambda z: log(expit(z) * expit(-z)),
        lambda z: expit(-z),
        0,
        lambda: pi**2 / 3,
    ),
    "SoftLaplace": located(
        dist.SoftLaplace,
        lambda z: -log(pi * mp.cosh(z)),
        lambda z: 2 / pi * atan(exp(-z)),
        0,
        lambda: pi**2 / 4,
    ),
    "AsymmetricLaplace": SKEWED,
    "AsymmetricLaplaceQuantile": reparametrised(
        SKEWED,
        dist.AsymmetricLaplaceQuantile,
        "rpu",
        lambda m, s, q: (m, s / sqrt(q * (1 - q)), sqrt(q / (1 - q))),
    ),
    "StudentT": Exact(
        dist.StudentT,
        "prp",
        lambda x, v, m, s: (
            -(v + 1) / 2 * log1p(((x - m) / s) ** 2 / v) - log(s * sqrt(v)) - log_beta(v / 2, 0.5)
        ),
        lambda x, v, m, s: symmetric(
            x - m,
            beta_tails(v / 2, mp.mpf(0.5), v / (v + (w := ((x - m) / s) ** 2)), w / (v + w))[0] / 2,
        ),
        entropy=lambda v, m, s: (
            (v + 1) / 2 * (psi(0, v / 2 + 0.5) - psi(0, v / 2))
            + log(s * sqrt(v))
            + log_beta(v / 2, 0.5)
        ),
    ),
    "Gumbel": Exact(
        dist.Gumbel,
        "rp",
        lambda x, m, s: (m - x) / s - exp((m - x) / s) - log(s),
        lambda x, m, s: by_hazard(exp((m - x) / s))[::-1],
        lambda m, s: m + euler * s,
        lambda m, s: (pi * s) ** 2 / 6,
    ),
    "HalfNormal": Exact(
        dist.HalfNormal,
        "p",
        lambda x, s: bell(x / s) + log(2 / s),
        lambda x, s: (mp.erf(x / s / sqrt(2)), mp.erfc(x / s / sqrt(2))),
        lambda s: s * sqrt(2 / pi),
    ),
    "HalfCauchy": Exact(
        dist.HalfCauchy,
        "p",
        lambda x, s: log(2 * s / pi / (s * s + x * x)),
        lambda x, s: (2 / pi * atan(x / s), 2 / pi * atan(s / x)),
    ),
    "LogNormal": Exact(
        dist.LogNormal,
        "rp",
        lambda x, m, s: NORMAL.log_prob(log(x), m, s) - log(x),
        lambda x, m, s: NORMAL.tails(log(x), m, s),
        lambda m, s: exp(m + s * s / 2),
        lambda m, s: expm1(s * s) * exp(2 * m + s * s),
    ),
    "Levy": Exact(
        dist.Levy,
        "rp",
        lambda x, m, s: log(s / (2 * pi * (x - m) ** 3)) / 2 - s / (2 * (x - m)),
        lambda x, m, s: (mp.erfc(sqrt(s / 2 / (x - m))), mp.erf(sqrt(s / 2 / (x - m)))),
    ),
    "Uniform": Exact(
        dist.Uniform,
        "rh",
        lambda x, a, b: -log(b - a),
        lambda x, a, b: ((x - a) / (b - a), (b - x) / (b - a)),
        lambda a, b: (a + b) / 2,
        lambda a, b: (b - a) ** 2 / 12,
    ),
    "LogUniform": Exact(
        dist.LogUniform,
        "ph",
        lambda x, a, b: -log(x * log(b / a)),
        lambda x, a, b: (log(x / a) / log(b / a), log(b / x) / log(b / a)),
        lambda a, b: (b - a) / log(b / a),
        lambda a, b: (b * b - a * a) / 2 / log(b / a) - ((b - a) / log(b / a)) ** 2,
    ),
    "Exponential": EXPONENTIAL,
    "Gamma": GAMMA,
    "Chi2": reparametrised(GAMMA, dist.Chi2, "p", lambda v: (v / 2, mp.mpf(0.5))),
    "InverseGamma": Exact(
        dist.InverseGamma,
        "pp",
        lambda x, a, r: GAMMA.log_prob(1 / x, a, r) - 2 * log(x),
        lambda x, a, r: gamma_tails(a, r / x)[::-1],
        entropy=lambda a, r: a + log(r) + loggamma(a) - (1 + a) * psi(0, a),
    ),
    "Weibull": Exact(
        dist.Weibull,
        "pp",
        lambda x, s, k: log(k / x) + k * log(x / s) - (x / s) ** k,
        lambda x, s, k: by_hazard((x / s) ** k),
        lambda s, k: gamma_moment(s, 1 / k),
        lambda s, k: gamma_moment(s * s, 2 / k) - gamma_moment(s, 1 / k) ** 2,
    ),
    "Gompertz": Exact(
        dist.Gompertz,
        "pp",
        lambda x, c, r: log(c * r) + r * x - c * expm1(r * x),
        lambda x, c, r: by_hazard(c * expm1(r * x)),
        lambda c, r: exp(c) * mp.e1(c) / r,
    ),
    "Pareto": Exact(
        dist.Pareto,
        "pp",
        lambda x, s, a: log(a / x) - a * log(x / s),
        lambda x, s, a: by_hazard(a * log(x / s)),
    ),
    "Beta": BETA,
    "BetaProportion": reparametrised(
        BETA, dist.BetaProportion, "up", lambda m, c: (m * c, (1 - m) * c)
    ),
    "Kumaraswamy": Exact(
        dist.Kumaraswamy,
        "pp",
        lambda x, a, b: log(a * b) + (a - 1) * log(x) + (b - 1) * log1p(-(x**a)),
        lambda x, a, b: by_hazard(-b * log1p(-(x**a))),
        lambda a, b: b * exp(log_beta(1 + 1 / a, b)),
        lambda a, b: b * exp(log_beta(1 + 2 / a, b)) - (b * exp(log_beta(1 + 1 / a, b))) ** 2,
    ),
    "VonMises": Exact(
        dist.VonMises,
        "up",
        lambda x, m, k: k * mp.cos(x - m) - log(2 * pi * mp.besseli(0, k)),
        von_mises_tails,
        variance=lambda m, k: 1 - mp.besseli(1, k) / mp.besseli(0, k),
    ),
    "Dagum": Exact(
        dist.Dagum,
        "ppp",
        lambda x, p, a, b: log(a * p / x) - p * log1p((b / x) ** a) - log1p((x / b) ** a),
        lambda x, p, a, b: by_hazard(p * log1p((b / x) ** a))[::-1],
    ),
    "RelaxedBernoulliLogits": Exact(
        dist.RelaxedBernoulliLogits,
        "pr",
        lambda x, t, m: log(t / x / (1 - x) / 4) - 2 * log(mp.cosh((t * log(x / (1 - x)) - m) / 2)),
        lambda x, t, m: (expit(t * log(x / (1 - x)) - m), expit(m - t * log(x / (1 - x)))),
    ),
    "DoublyTruncatedPowerLaw": Exact(
        dist.DoublyTruncatedPowerLaw,
        "rph",
        lambda x, s, a, b: s * log(x) - log(power_integral(s + 1, a, b)),
        lambda x, s, a, b: [
            power_integral(s + 1, *e) / power_integral(s + 1, a, b) for e in ((a, x), (x, b))
        ],
        lambda s, a, b: power_integral(s + 2, a, b) / power_integral(s + 1, a, b),
    ),
    "TruncatedNormal": truncated(NORMAL)._replace(
        mean=lambda *p: cut_normal(*p)[0], variance=lambda *p: cut_normal(*p)[1]
    ),
    "TruncatedCauchy": truncated(CAUCHY),
    "TruncatedExponential": truncated(EXPONENTIAL),
    "Poisson": Exact(
        dist.Poisson,
        "p",
        lambda k, r: k * log(r) - r - loggamma(k + 1),
        lambda k, r: gamma_tails(k + 1, r)[::-1],
        lambda r: r,
    ),
    "BinomialProbs": BINOMIAL,
    "BinomialLogits": reparametrised(
        BINOMIAL,
        lambda p, n: dist.BinomialLogits(jnp.log(p), n),
        "pc",
        lambda odds, n: (odds / (1 + odds), n),
    ),
    "NegativeBinomial2": WAITING,
    "GammaPoisson": reparametrised(WAITING, dist.GammaPoisson, "pp", lambda r, b: (r / b, r)),
    "NegativeBinomialProbs": reparametrised(
        WAITING, dist.NegativeBinomialProbs, "pu", lambda r, p: (r * p / (1 - p), r)
    ),
    "NegativeBinomialLogits": reparametrised(
        WAITING,
        lambda r, odds: dist.NegativeBinomialLogits(r, jnp.log(odds)),
        "pp",
        lambda r, odds: (r * odds, r),
    ),
    "Geometric": reparametrised(WAITING, dist.Geometric, "u", lambda p: ((1 - p) / p, mp.mpf(1))),
    "BetaBinomial": URN,
    "Dirichlet": BETA._replace(make=lambda a, b: Pair(dist.Dirichlet(pair(a, b)), 1), tails=None),
    "Multinomial": BINOMIAL._replace(
        make=lambda p, n: Pair(dist.Multinomial(n, pair(p, 1 - p)), n), tails=None
    ),
    "DirichletMultinomial": URN._replace(
        make=lambda a, b, n: Pair(dist.DirichletMultinomial(pair(a, b), n), n)
    ),
}
