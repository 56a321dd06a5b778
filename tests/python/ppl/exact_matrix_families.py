"""Families of vectors and matrices of side 3, as textbooks define them.

All arguments come as one list of scalars: those of the value, and then those of the parameters.
"""

from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

import ebbtide.numpy as xp
import ebbtide.ppl.distributions as dist

N = 3


class Part(NamedTuple):
    """An array that is made of scalars. Each place has the number of its scalar, or -1 for 0."""

    places: np.ndarray
    draw: Callable | None = None

    @property
    def count(self):
        return self.places.max() + 1

    def ours(self, scalars):
        return xp.array([*scalars, 0 * scalars[0]])[self.places]

    def exact(self, scalars):
        picked = np.array([*scalars, 0], object)[self.places]
        return mp.matrix(picked.tolist()) if self.places.ndim else picked

    def scalars(self, array):
        return [np.asarray(array)[self.places == i][0] for i in range(self.count)]


def size(rng):
    return 10 ** (rng.uniform(-6, 12) if rng.random() < 0.7 else rng.uniform(-1, 2))


def scales(rng):
    return 10 ** (rng.uniform(-5, 5) + rng.uniform(-1, 1, N))


def some_factor(rng):
    return scales(rng)[:, None] * (np.eye(N) + np.tril(rng.normal(size=(N, N)), -1))


TRIANGLE = np.array([[0, -1, -1], [1, 2, -1], [3, 4, 5]])
DEGREES = Part(np.array(0), lambda rng: N + size(rng))
VECTOR, VARIANCES = (
    Part(np.arange(N), lambda rng: rng.normal(size=N) * 1e-5),
    Part(np.arange(N), scales),
)
FACTOR, SYMMETRIC = Part(TRIANGLE, some_factor), Part(np.maximum(TRIANGLE, TRIANGLE.T))
LOADINGS = Part(np.arange(N)[:, None], lambda rng: rng.normal(size=(N, 1)) * size(rng) ** 0.3)
SQUARE = Part(np.arange(N * N).reshape(N, N), lambda rng: rng.normal(size=(N, N)) * 1e-10)


def log_det(S):
    return mp.log(mp.det(S))


def trace(S):
    return sum(S[i, i] for i in range(N))


def distance(x, S):
    return (x.T * S**-1 * x)[0]


def normal(x, loc, S):
    return -(distance(x - loc, S) + log_det(S) + N * mp.log(2 * mp.pi)) / 2


def student(x, df, loc, L):
    peak = mp.loggamma((df + N) / 2) - mp.loggamma(df / 2) - N / 2 * mp.log(df * mp.pi)
    return peak - log_det(L) - (df + N) / 2 * mp.log1p(distance(x - loc, L * L.T) / df)


def matrix_normal(X, loc, A, B):
    spread = trace((B * B.T) ** -1 * (X - loc).T * (A * A.T) ** -1 * (X - loc))
    return -spread / 2 - N * (log_det(A) + log_det(B)) - N * N / 2 * mp.log(2 * mp.pi)


def log_volume(df):
    gammas = sum(mp.loggamma((df - i) / 2) for i in range(N))
    return df * N / 2 * mp.log(2) + N * (N - 1) / 4 * mp.log(mp.pi) + gammas


def wishart(X, df, L):
    spread = trace((L * L.T) ** -1 * X)
    return ((df - N - 1) * log_det(X) - spread) / 2 - df * log_det(L) - log_volume(df)


def inverse_wishart(X, df, L):
    return wishart(X**-1, df, (L**-1).T) - (N + 1) * log_det(X)


def mean_log_det(df, L):
    return sum(mp.digamma((df - i) / 2) + mp.log(2) for i in range(N)) + 2 * log_det(L)


def wishart_entropy(df, L):
    return log_volume(df) + df * log_det(L) + (df * N - (df - N - 1) * mean_log_det(df, L)) / 2


def inverse_wishart_entropy(df, L):
    return wishart_entropy(df, L**-1) - (N + 1) * mean_log_det(df, L**-1)


def of_factor(density):
    slope = lambda X: sum((N - i) * mp.log(X[i, i]) + mp.log(2) for i in range(N))
    return lambda X, *parameters: density(X * X.T, *parameters) + slope(X)


def lkj_volume(eta):
    shapes = [(k, eta + mp.mpf(k - 1) / 2) for k in range(1, N)]
    return sum(k * ((2 * b - 1) * mp.log(2) + mp.log(mp.beta(b, b))) for k, b in shapes)


def lkj(X, eta):
    return (eta - 1) * log_det(X) - lkj_volume(eta)


def lkj_factor(X, eta):
    return sum((2 * eta - 2 + N - 1 - i) * mp.log(X[i, i]) for i in range(N)) - lkj_volume(eta)


class Family(NamedTuple):
    make: Callable
    parts: list[Part]
    log_prob: Callable
    entropy: Callable | None = None


def by_factor(family):
    return lambda *parameters: family(*parameters[:-1], scale_tril=parameters[-1])


def unchecked(family):
    """A step in one element leaves the set of correlations, where the formula still holds."""
    return lambda eta: family(N, eta, validate_args=False)


ABOVE_1 = Part(np.array(0), lambda rng: 1 + size(rng) ** 0.4)
FAMILIES = {
    "MultivariateNormal": Family(
        by_factor(dist.MultivariateNormal),
        [VECTOR, VECTOR, FACTOR],
        lambda x, loc, L: normal(x, loc, L * L.T),
        lambda loc, L: N / 2 - normal(loc, loc, L * L.T),
    ),
    "LowRankMultivariateNormal": Family(
        dist.LowRankMultivariateNormal,
        [VECTOR, VECTOR, LOADINGS, VARIANCES],
        lambda x, loc, W, d: normal(x, loc, W * W.T + mp.diag(d)),
    ),
    "MultivariateStudentT": Family(
        dist.MultivariateStudentT, [VECTOR, ABOVE_1, VECTOR, FACTOR], student
    ),
    "MatrixNormal": Family(dist.MatrixNormal, [SQUARE, SQUARE, FACTOR, FACTOR], matrix_normal),
    "Wishart": Family(
        by_factor(dist.Wishart), [SYMMETRIC, DEGREES, FACTOR], wishart, wishart_entropy
    ),
    "WishartCholesky": Family(
        by_factor(dist.WishartCholesky), [FACTOR, DEGREES, FACTOR], of_factor(wishart)
    ),
    "InverseWishart": Family(
        by_factor(dist.InverseWishart),
        [SYMMETRIC, DEGREES, FACTOR],
        inverse_wishart,
        inverse_wishart_entropy,
    ),
    "InverseWishartCholesky": Family(
        by_factor(dist.InverseWishartCholesky),
        [FACTOR, DEGREES, FACTOR],
        of_factor(inverse_wishart),
    ),
    "LKJ": Family(unchecked(dist.LKJ), [SYMMETRIC, ABOVE_1], lkj),
    "LKJCholesky": Family(unchecked(dist.LKJCholesky), [FACTOR, ABOVE_1], lkj_factor),
}
