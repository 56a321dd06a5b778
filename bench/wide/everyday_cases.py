"""What scripts in statistics, physics and learning do between their solves and fits, under jit."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.ndimage
import jax.scipy.signal
import jax.scipy.stats
import numpy as np
from jax import Array, lax
from suite import Timed, case, definite, integers, jitted, normal, uniform


@case((1, 1_000_000, 1), (1000, 1000, 0), (1000, 1000, 1), (100_000, 10, 1))
def argmax(rows: int, columns: int, axis: int) -> Timed:
    return jitted(lambda x: x.argmax(axis), normal(rows, columns))


@case((1, 200_000), (2000, 100))
def median(rows: int, columns: int) -> Timed:
    return jitted(lambda x: jnp.median(x, 1), normal(rows, columns))


@case()
def percentiles_of_draws() -> Timed:
    return jitted(lambda x: jnp.percentile(x, jnp.array([5, 50, 95]), 0), normal(2000, 100))


@case((2000, 500))
def standardise(rows: int, columns: int) -> Timed:
    return jitted(lambda x: (x - x.mean(0)) / x.std(0), normal(rows, columns))


@case((4000, 256), x64=False)
def layer_norm_grad(rows: int, columns: int) -> Timed:
    def loss(x: Array) -> Array:
        centred = x - x.mean(1, keepdims=True)
        return jnp.sum(jnp.tanh(centred * lax.rsqrt(x.var(1, keepdims=True) + 1e-5)))

    return jitted(jax.grad(loss), normal(rows, columns))


@case((8, 128, 64), x64=False)
def attention_grad(heads: int, length: int, width: int) -> Timed:
    def loss(q: Array, k: Array, v: Array) -> Array:
        weights = jax.nn.softmax(jnp.einsum("hqd,hkd->hqk", q, k) / 8)
        return jnp.sum(jnp.einsum("hqk,hkd->hqd", weights, v) ** 2)

    parts = [normal(heads, length, width, seed=i) for i in range(3)]
    return jitted(jax.grad(loss, (0, 1, 2)), *parts)


@case((2000, 1000), x64=False)
def cross_entropy_grad(rows: int, classes: int) -> Timed:
    def loss(x: Array, labels: Array) -> Array:
        return -jnp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], 1).mean()

    return jitted(jax.grad(loss), normal(rows, classes), integers(classes, rows))


@case(x64=False)
def embedding_grad() -> Timed:
    loss = jax.grad(lambda table, words: jnp.sum(table[words] ** 2))
    return jitted(loss, normal(20_000, 64), integers(20_000, 128, 64))


@case(x64=False)
def max_pool_grad() -> Timed:
    def loss(x: Array) -> Array:
        window = (1, 2, 2, 1)
        return jnp.sum(lax.reduce_window(x, -jnp.inf, lax.max, window, window, "VALID") ** 2)

    return jitted(jax.grad(loss), normal(16, 32, 32, 32))


@case(1, 2, x64=False)
def channels_last_conv_grad(stride: int) -> Timed:
    def loss(w: Array, x: Array) -> Array:
        order = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(x, w, (stride, stride), "SAME", dimension_numbers=order)
        return jnp.sum(y**2)

    return jitted(jax.grad(loss), normal(3, 3, 32, 32), normal(8, 32, 32, 32))


@case(5, 15)
def blur(width: int) -> Timed:
    smooth = jax.scipy.signal.convolve2d
    return jitted(lambda x, w: smooth(x, w, "same"), normal(256, 256), normal(width, width))


@case(64, 512)
def spectral_poisson(n: int) -> Timed:
    k = np.fft.fftfreq(n)[:, None] ** 2 + np.fft.rfftfreq(n) ** 2 + 1
    return jitted(lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) / k), normal(n, n))


@case()
def autocorrelation() -> Timed:
    def lags(x: Array) -> Array:
        return jnp.fft.irfft(jnp.abs(jnp.fft.rfft(x, 4000, 0)) ** 2, axis=0)[:100]

    return jitted(lags, normal(2000, 50))


@case(64)
def laplacian_3d(n: int) -> Timed:
    def apply(u: Array) -> Array:
        return sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in range(3)) - 6 * u

    return jitted(apply, normal(n, n, n))


@case(1000)
def symmetrise(n: int) -> Timed:
    return jitted(lambda a: (a + a.T) / 2, normal(n, n))


@case(x64=False)
def channels_first() -> Timed:
    return jitted(lambda x: x.transpose(0, 3, 1, 2) / 255, normal(16, 128, 128, 3))


@case(300_000)
def stack_columns(n: int) -> Timed:
    return jitted(lambda x: jnp.stack([x, 2 * x, x * x], 1), normal(n))


@case(200_000)
def cross_and_norm(n: int) -> Timed:
    return jitted(
        lambda a, b: jnp.linalg.norm(jnp.cross(a, b), axis=1), normal(n, 3), normal(n, 3, seed=1)
    )


@case(1000)
def interpolate(knots: int) -> Timed:
    return jitted(jnp.interp, uniform(200_000), np.linspace(0, 1, knots), normal(knots))


@case()
def warp_image() -> Timed:
    def warp(image: Array, places: Array) -> Array:
        return jax.scipy.ndimage.map_coordinates(image, list(places), 1)

    return jitted(warp, normal(256, 256), uniform(2, 256, 256, high=255))


@case()
def bincount() -> Timed:
    return jitted(lambda x: jnp.bincount(x, length=1000), integers(1000, 1_000_000))


@case()
def unique_and_nonzero() -> Timed:
    def find(x: Array) -> tuple[Any, ...]:
        return jnp.unique(x, size=1000), jnp.nonzero(x > 990, size=2000)

    return jitted(find, integers(1000, 100_000))


@case(200_000)
def ranks(n: int) -> Timed:
    return jitted(lambda x: jnp.argsort(jnp.argsort(x)), normal(n))


@case((5000, 16, 20))
def k_means_step(n: int, width: int, k: int) -> Timed:
    def step(x: Array, centres: Array) -> Any:
        nearest = jax.nn.one_hot(((x[:, None] - centres) ** 2).sum(-1).argmin(1), k)
        return nearest.T @ x / (1 + nearest.sum(0)[:, None])

    return jitted(step, normal(n, width), normal(k, width))


@case(2000)
def kernel_density(n: int) -> Timed:
    def density(x: Array, grid: Array) -> Array:
        return jax.scipy.stats.norm.pdf(grid[:, None], x, 0.2).mean(1)

    return jitted(density, normal(n), np.linspace(-3, 3, 500))


@case((20_000, 30))
def covariance(rows: int, columns: int) -> Timed:
    return jitted(lambda x: jnp.corrcoef(x, rowvar=False), normal(rows, columns))


@case((2000, 10), (500, 100))
def least_squares(rows: int, columns: int) -> Timed:
    return jitted(lambda a, b: jnp.linalg.lstsq(a, b)[0], normal(rows, columns), normal(rows))


@case(16, 200)
def pseudo_inverse(n: int) -> Timed:
    return jitted(jnp.linalg.pinv, normal(n + 4, n))


@case(300)
def eigenvalues_only(n: int) -> Timed:
    return jitted(jnp.linalg.eigvalsh, definite(1, n))


@case(200)
def condition_number(n: int) -> Timed:
    return jitted(jnp.linalg.cond, normal(n, n))


@case(50)
def normal_log_density(n: int) -> Timed:
    density = jax.scipy.stats.multivariate_normal.logpdf
    return jitted(density, normal(5000, n), normal(n), definite(1, n))


@case(5, 64)
def forward_algorithm_grad(states: int) -> Timed:
    def likelihood(moves: Array, emissions: Array) -> Array:
        def step(belief: Array, emission: Array) -> tuple[Any, ...]:
            return jax.nn.logsumexp(belief[:, None] + moves, 0) + emission, None

        return jax.nn.logsumexp(lax.scan(step, emissions[0], emissions[1:])[0])

    return jitted(jax.grad(likelihood), normal(states, states), normal(500, states))


@case(300)
def sinkhorn(n: int) -> Timed:
    def plan(cost: Array) -> Array:
        def step(_: Array, f: Array) -> Any:
            g = -jax.nn.logsumexp(f[:, None] - cost, 0)
            return -jax.nn.logsumexp(g - cost, 1)

        return lax.fori_loop(0, 20, step, jnp.zeros(n))

    return jitted(plan, 10 * uniform(n, n))


@case(100_000)
def newton_logistic(n: int) -> Timed:
    def step(w: Array, x: Array, y: Array) -> Any:
        p = jax.nn.sigmoid(x @ w)
        return w - jnp.linalg.solve((x.T * (p * (1 - p))) @ x, x.T @ (p - y))

    return jitted(step, np.zeros(8), normal(n, 8), integers(2, n))


@case(128)
def game_of_life(n: int) -> Timed:
    def step(_: Array, board: Array) -> Any:
        near = sum(jnp.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1))
        return ((near == 3) | ((board == 1) & (near == 4))).astype(board.dtype)

    return jitted(lambda board: lax.fori_loop(0, 50, step, board), integers(2, n, n))


@case(200_000)
def angles_and_powers(n: int) -> Timed:
    return jitted(lambda x, y: jnp.arctan2(x, y) + y**x + x % 0.3, normal(n), uniform(n))


@case(500_000)
def integer_digits(n: int) -> Timed:
    return jitted(lambda x: x % 10 + x // 7 % 13, integers(10**9, n).astype("int64"))


@case(200_000)
def running_extremes(n: int) -> Timed:
    return jitted(lambda x: lax.cummax(x) - jnp.cumprod(1 + x / 1e3), normal(n))


@case(500_000)
def missing_values(n: int) -> Timed:
    x = np.where(uniform(n // 50, 50) < 0.1, np.nan, normal(n // 50, 50))
    return jitted(lambda x: jnp.nanmean(x, 0) + jnp.nanstd(x, 0) + jnp.nanmax(x, 0), x)


@case(100_000, tolerance=0.05)
def counts_and_shares(n: int) -> Timed:
    def draw(key: Array) -> Array:
        counts = jax.random.poisson(key, 20.0, (n,))
        return counts.mean() + jax.random.beta(key, 2.0, 3.0, (n // 10,)).mean()

    return jitted(draw, jax.random.PRNGKey(0))


@case(1000, tolerance=0.1)
def bootstrap(n: int) -> Timed:
    def spread(key: Array, x: Array) -> Array:
        means = jax.vmap(lambda key: jax.random.choice(key, x, (n,)).mean())
        return means(jax.random.split(key, 500)).std()

    return jitted(spread, jax.random.PRNGKey(0), normal(n))
