"""Computations found in public JAX scripts, each written afresh, at sizes of our choosing."""

import itertools

import jax
import jax.numpy as jnp
import jax.scipy.stats
import numpy as np
from jax import Array, lax, random
from jax.experimental import sparse
from suite import Timed, case, definite, integers, jitted, normal, uniform, waves


@case(x64=False)
def lattice_boltzmann() -> Timed:
    moves = np.array(list(itertools.product((0, 1, -1), repeat=2)))
    shares = 4 / 9 / 4.0 ** np.abs(moves).sum(1)

    def step(f: Array) -> Array:
        density = f.sum(-1, keepdims=True)
        flow = jnp.einsum("xyq,qd->xyd", f, 1.0 * moves) / density
        along = jnp.einsum("xyd,qd->xyq", flow, 1.0 * moves)
        rest = 1 + 3 * along + 4.5 * along**2 - 1.5 * (flow**2).sum(-1, keepdims=True)
        f = f + 1.2 * (density * shares * rest - f)
        for q, move in enumerate(moves.tolist()):
            f = f.at[:, :, q].set(jnp.roll(f[:, :, q], move, (0, 1)))
        return f

    return jitted(step, uniform(300, 100, 9, low=0.9))


@case()
def vorticity() -> Timed:
    curl = lambda u, v: jnp.gradient(v, 0.1, axis=0) - jnp.gradient(u, 0.1, axis=1)
    return jitted(curl, normal(400, 400), normal(400, 400, seed=1))


@case()
def mixture_expectations() -> Timed:
    def shares(x: Array, means: Array, spreads: Array) -> Array:
        each = jax.vmap(jax.scipy.stats.multivariate_normal.logpdf, (None, 0, 0), 1)
        return jax.nn.softmax(each(x, means, spreads))

    return jitted(shares, normal(10_000, 4), normal(6, 4), definite(6, 4))


@case()
def weighted_scatter_matrices() -> Timed:
    spread = lambda r, x: jnp.einsum("nk,ni,nj->kij", r, x, x)
    return jitted(spread, uniform(5000, 8), normal(5000, 12))


@case(x64=False)
def lennard_jones_forces() -> Timed:
    def energy(x: Array) -> Array:
        gaps = x[:, None] - x
        gaps -= 8 * jnp.round(gaps / 8)
        inverse = ((gaps**2).sum(-1) + jnp.eye(len(x))) ** -3
        return jnp.triu(inverse**2 - inverse, 1).sum()

    sites = np.indices((8, 8, 8)).reshape(3, -1).T
    return jitted(jax.grad(energy), sites + 0.05 * normal(512, 3))


@case()
def pairs_by_index() -> Timed:
    def overlap(x: Array) -> Array:
        i, j = jnp.triu_indices(len(x), 1)
        return (jnp.maximum(1 - jnp.linalg.norm(x[i] - x[j], axis=1), 0) ** 2).sum()

    return jitted(jax.grad(overlap), normal(300, 2))


@case()
def unpack_symmetric() -> Timed:
    def unpack(x: Array) -> Array:
        upper = jnp.zeros((len(x), 10, 10)).at[:, *np.triu_indices(10)].set(x)
        return upper + upper.mT

    return jitted(unpack, normal(2000, 55))


@case()
def savings_bellman() -> Timed:
    def improve(value: Array, wealth: Array, income: Array, moves: Array) -> Array:
        spent = 1.01 * wealth[:, None, None] + income[:, None] - wealth
        expected = (value * moves[:, None]).sum(-1)
        return jnp.where(spent > 0, -1 / spent + 0.98 * expected, -jnp.inf).max(2)

    grids = np.linspace(0.01, 5, 150), np.linspace(0.5, 2, 50)
    return jitted(improve, normal(150, 50), *grids, uniform(50, 50) / 25)


@case(x64=False)
def option_greeks() -> Timed:
    def price(spot: float, volatility: float, strike: Array, noise: Array) -> Array:
        for row in noise:
            spot *= jnp.exp(volatility * row / 4 - volatility**2 / 32)
        return jnp.maximum(spot - strike, 0).mean()

    greeks = jax.vmap(jax.value_and_grad(price, (0, 1)), (None, None, 0, None))
    return jitted(greeks, 100.0, 0.2, np.linspace(50, 150, 40), normal(15, 10_000))


@case()
def price_paths() -> Timed:
    paths = lambda key: jnp.exp((0.01 * random.normal(key, (250, 1000))).cumsum(0))
    return jitted(paths, random.PRNGKey(0))


@case()
def stein_step() -> Timed:
    def step(x: Array) -> Array:
        squares = (x**2).sum(1, keepdims=True)
        apart = squares - 2 * x @ x.T + squares.T
        width = jnp.median(apart) / np.log(len(x))
        kernel = jnp.exp(-apart / width)
        return kernel @ -x + 2 * (x * kernel.sum(1, keepdims=True) - kernel @ x) / width

    return jitted(step, normal(300, 5))


@case(x64=False)
def cloud_in_cell() -> Timed:
    def deposit(x: Array) -> Array:
        low, grid = jnp.floor(x), jnp.zeros((32, 32, 32))
        for corner in itertools.product((0, 1), repeat=3):
            place = low + jnp.array(corner)
            grid = grid.at[*(place.astype(int) % 32).T].add((1 - abs(x - place)).prod(1))
        return grid

    return jitted(deposit, uniform(30_000, 3, high=32))


@case(x64=False)
def mesh_gravity() -> Timed:
    k = np.meshgrid(*[np.fft.fftfreq(48)] * 2, np.fft.rfftfreq(48), indexing="ij", sparse=True)
    green = 1 / (sum(part**2 for part in k) + 1e-3)

    def forces(density: Array) -> list[Array]:
        potential = jnp.fft.rfftn(density) * green
        return [jnp.fft.irfftn(1j * part * potential) for part in k]

    return jitted(forces, normal(48, 48, 48))


@case()
def element_stiffness() -> Timed:
    corners = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))

    def stiffness(nodes: Array) -> Array:
        jacobian = corners.T @ nodes / 8
        slopes = jnp.linalg.inv(jacobian) @ corners.T / 8
        return slopes.T @ slopes * jnp.linalg.det(jacobian)

    return jitted(jax.vmap(stiffness), corners + 0.1 * normal(4000, 8, 3))


@case()
def align_structures() -> Timed:
    def aligned(x: Array, target: Array) -> Array:
        x -= x.mean(0)
        u, _, vt = jnp.linalg.svd(x.T @ target)
        return x @ u @ vt.at[-1].multiply(jnp.sign(jnp.linalg.det(u @ vt)))

    return jitted(jax.vmap(aligned, (0, None)), normal(1000, 30, 3), normal(30, 3))


@case()
def fock_matrix() -> Timed:
    fock = lambda g, d: 2 * jnp.einsum("pqrs,rs->pq", g, d) - jnp.einsum("prqs,rs->pq", g, d)
    return jitted(fock, normal(30, 30, 30, 30), normal(30, 30))


@case()
def implicit_diffusion() -> Timed:
    def solve(u: Array) -> Array:
        side = jnp.full(len(u), -0.4)
        return lax.linalg.tridiagonal_solve(side.at[0].set(0), 1 - 2 * side, side.at[-1].set(0), u)

    return jitted(lambda u: solve(solve(u).T).T, normal(300, 300))


@case()
def filtered_variance() -> Timed:
    def variance(k: Array, radii: Array) -> Array:
        x = k * radii[:, None]
        window = 3 * (jnp.sin(x) - x * jnp.cos(x)) / x**3
        return jnp.trapezoid(k**3 / (1 + k**4) * window**2, jnp.log(k))

    return jitted(variance, np.geomspace(0.1, 100, 1000), np.linspace(1, 20, 200))


@case()
def many_interpolations() -> Timed:
    each = jax.vmap(jnp.interp, (0, None, 0))
    return jitted(each, uniform(2000, 50), np.linspace(0, 1, 100), normal(2000, 100))


@case(x64=False)
def moving_average() -> Timed:
    smooth = lambda x: jnp.convolve(jnp.pad(x, (19, 0), "edge"), jnp.ones(20) / 20, "valid")
    return jitted(jax.vmap(smooth), normal(100, 2500))


@case()
def phase_space_histogram() -> Timed:
    counts = lambda x, v: jnp.histogram2d(x, v, (64, 71), [[-3, 3], [-3, 3]])[0]
    return jitted(jax.vmap(counts), normal(20, 5000), normal(20, 5000, seed=1))


@case()
def systematic_resampling() -> Timed:
    def resample(weights: Array, x: Array) -> Array:
        edges = jnp.pad(jnp.cumsum(weights) / weights.sum(), (1, 0))
        counts = jnp.histogram((jnp.arange(len(x)) + 0.3) / len(x), edges)[0].astype(int)
        return x[jnp.repeat(jnp.arange(len(x)), counts, total_repeat_length=len(x))]

    return jitted(resample, uniform(20_000), normal(20_000, 4))


@case()
def credible_region() -> Timed:
    def region(log_density: Array) -> Array:
        mass = jax.nn.softmax(log_density)
        falling = jnp.sort(mass)[::-1]
        return mass >= falling[jnp.searchsorted(falling.cumsum(), 0.9)]

    return jitted(region, normal(100_000))


@case()
def nearest_neighbours() -> Timed:
    near = lambda x: x[jnp.argsort(jnp.linalg.norm(x[:, None] - x, axis=-1), 1)[:, :8]]
    return jitted(near, normal(400, 3))


@case(x64=False)
def edge_softmax_grad() -> Timed:
    def loss(scores: Array, x: Array, source: Array, target: Array) -> Array:
        weights = jnp.exp(scores - jax.ops.segment_max(scores, target, len(x))[target])
        weights /= jax.ops.segment_sum(weights, target, len(x))[target]
        return (jax.ops.segment_sum(weights[:, None] * x[source], target, len(x)) ** 2).sum()

    edges = integers(2000, 30_000), integers(2000, 30_000, seed=1)
    return jitted(jax.grad(loss, (0, 1)), normal(30_000), normal(2000, 16), *edges)


@case(x64=False)
def ising_sweep() -> Timed:
    def sweep(spins: Array, key: Array) -> Array:
        for colour, part in enumerate(random.split(key)):
            field = sum(jnp.roll(spins, shift, axis) for shift in (1, -1) for axis in (0, 1))
            flips = random.uniform(part, spins.shape) < jnp.exp(-0.8 * spins * field)
            spins = jnp.where(
                flips & (jnp.indices(spins.shape).sum(0) % 2 == colour), -spins, spins
            )
        return spins

    return jitted(sweep, 2 * integers(2, 256, 256) - 1, random.PRNGKey(0))


@case(x64=False)
def lattice_energies() -> Timed:
    energy = lambda s: (s * (jnp.roll(s, 1, 1) + jnp.roll(s, 1, 2))).sum((1, 2, 3))
    return jitted(energy, np.sign(normal(1024, 16, 16, 1)))


@case(x64=False)
def all_translations() -> Timed:
    shifted = lambda x, i, j: jnp.roll(x, (i, j), (1, 2))
    every = jax.vmap(jax.vmap(shifted, (None, 0, None), 1), (None, None, 0), 1)
    return jitted(every, normal(64, 10, 10), np.arange(10), np.arange(10))


@case(x64=False)
def volume_rendering_grad() -> Timed:
    def loss(density: Array, colours: Array) -> Array:
        opacity = 1 - jnp.exp(-0.05 * jax.nn.relu(density))
        clear = jnp.concatenate([jnp.ones((len(density), 1)), 1 - opacity[:, :-1] + 1e-10], 1)
        return (((opacity * jnp.cumprod(clear, 1))[..., None] * colours).sum(1) ** 2).mean()

    return jitted(jax.grad(loss, (0, 1)), normal(1024, 64), uniform(1024, 64, 3))


@case(x64=False)
def clipped_policy_grad() -> Timed:
    def loss(logits: Array, actions: Array, before: Array, gains: Array) -> Array:
        chances = jax.nn.log_softmax(logits)
        ratio = jnp.exp(chances[jnp.arange(len(actions)), actions] - before)
        gains = (gains - gains.mean()) / gains.std()
        kept = jnp.minimum(ratio * gains, jnp.clip(ratio, 0.8, 1.2) * gains)
        return 0.01 * (jnp.exp(chances) * chances).sum(1).mean() - kept.mean()

    batch = integers(6, 16_384), -uniform(16_384, high=3), normal(16_384)
    return jitted(jax.grad(loss), normal(16_384, 6), *batch)


@case(x64=False)
def clipped_example_grads() -> Timed:
    def mean_slope(weights: list[Array], xs: Array) -> list[Array]:
        loss = lambda w, x: jax.nn.logsumexp(jnp.tanh(x @ w[0]) @ w[1])
        slopes = jax.vmap(jax.grad(loss), (None, 0))(weights, xs)
        norms = jnp.sqrt(sum((part**2).sum((1, 2)) for part in slopes))
        return [(part / jnp.maximum(norms, 1)[:, None, None]).mean(0) for part in slopes]

    return jitted(mean_slope, [normal(100, 64) / 10, normal(64, 10)], normal(128, 100))


@case(x64=False)
def rotary_embedding() -> Timed:
    def rotate(x: Array, angles: Array) -> Array:
        even, odd, c, s = x[..., ::2], x[..., 1::2], jnp.cos(angles), jnp.sin(angles)
        return jnp.stack([even * c - odd * s, even * s + odd * c], -1).reshape(x.shape)

    return jitted(rotate, normal(4, 8, 256, 64), normal(256, 32))


@case(x64=False)
def upsample_and_pool() -> Timed:
    def both(x: Array) -> list[Array]:
        return [x.repeat(2, 1).repeat(2, 2), x.reshape(8, 16, 2, 16, 2, -1).mean((2, 4))]

    return jitted(both, normal(8, 32, 32, 32))


@case("nearest", "bilinear", x64=False)
def resize(method: str) -> Timed:
    return jitted(lambda x: jax.image.resize(x, (8, 64, 64, 16), method), normal(8, 32, 32, 16))


@case(x64=False)
def decoder_layer_grad() -> Timed:
    loss = lambda x, w: (lax.conv_transpose(x, w, (2, 2), "SAME") ** 2).sum()
    return jitted(jax.grad(loss, (0, 1)), normal(8, 16, 16, 32), normal(4, 4, 32, 16))


@case()
def wavelet_synthesis() -> Timed:
    order = ("NCHW", "OIHW", "NCHW")
    merge = lambda x, w: lax.conv_transpose(x, w, (2, 2), "VALID", dimension_numbers=order)
    return jitted(merge, normal(4, 4, 64, 64), normal(1, 4, 4, 4))


@case()
def coregionalised_covariance() -> Timed:
    return jitted(jnp.kron, definite(1, 100), definite(1, 5))


@case()
def curve_energy_grad() -> Timed:
    def energy(path: Array, metrics: Array) -> Array:
        moves = jnp.diff(path, axis=0)
        return jnp.trapezoid(jnp.einsum("ti,tij,tj->t", moves, metrics, moves))

    return jitted(jax.grad(energy), normal(10_001, 4), definite(10_000, 4))


def parts(z: Array) -> list[Array]:
    return [z.real, z.imag]


@case(x64=False, tolerance=0.01)
def mandelbrot() -> Timed:
    def counts(c: Array) -> Array:
        def step(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            inside = abs(state[0]) < 2
            return jnp.where(inside, state[0] ** 2 + c, state[0]), jnp.where(inside, i, state[1])

        return lax.fori_loop(0, 30, step, (0 * c, jnp.zeros(c.shape, int)))[1]

    return jitted(counts, np.linspace(-2, 1, 200) + 1j * np.linspace(-1, 1, 200)[:, None])


@case(x64=False)
def angular_spectrum() -> Timed:
    def intensity(field: Array) -> Array:
        k = jnp.fft.fftfreq(len(field))
        phase = jnp.exp(5j * jnp.sqrt(1 - k**2 - k[:, None] ** 2))
        moved = jnp.fft.ifft2(jnp.fft.fft2(jnp.fft.ifftshift(field)) * phase)
        return abs(jnp.fft.fftshift(moved)) ** 2

    return jitted(intensity, waves(256, 256))


@case(x64=False)
def ptychography_grad() -> Timed:
    def far_field(sample: Array, probe: Array, shift: Array) -> Array:
        k = jnp.fft.fftfreq(len(probe))
        ramp = jnp.exp(-2j * jnp.pi * (k * shift[0] + k[:, None] * shift[1]))
        return abs(jnp.fft.fft2(sample * jnp.fft.ifft2(jnp.fft.fft2(probe) * ramp)))

    loss = lambda phase, *rest: jax.vmap(far_field, (None, None, 0))(jnp.exp(1j * phase), *rest)
    slope = jax.grad(lambda *inputs: loss(*inputs).mean())
    return jitted(slope, normal(64, 64), waves(64, 64), normal(25, 2))


@case()
def split_step() -> Timed:
    def evolve(psi: Array) -> list[Array]:
        drift = jnp.exp(-1j * jnp.fft.fftfreq(len(psi)) ** 2)
        kick = lambda psi: psi * jnp.exp(0.01j * abs(psi) ** 2)
        step = lambda _, psi: jnp.fft.ifft(drift * jnp.fft.fft(kick(psi)))
        return parts(lax.fori_loop(0, 50, step, psi))

    return jitted(evolve, waves(1024))


@case()
def uneven_fourier_sum() -> Timed:
    spectrum = lambda k, x, y: parts(jnp.exp(-2j * jnp.pi * k @ x.T) @ y)
    return jitted(spectrum, normal(200, 3), uniform(1000, 3), waves(1000))


@case(x64=False)
def spectral_layer() -> Timed:
    def layer(x: Array, weights: Array) -> Array:
        mixed = jnp.einsum("oim,bim->bom", weights, jnp.fft.rfft(x)[..., :16])
        return jnp.fft.irfft(mixed, x.shape[-1])

    return jitted(layer, normal(20, 32, 256), waves(32, 32, 16))


@case(x64=False)
def qubit_circuit() -> Timed:
    def run(state: Array, gates: Array) -> list[Array]:
        for i, gate in enumerate(gates):
            state = jnp.tensordot(gate, state, ((2, 3), (i, i + 1)))
            state = jnp.moveaxis(state, (0, 1), (i, i + 1))
        return parts(state)

    return jitted(run, waves(*[2] * 14), waves(13, 2, 2, 2, 2) / 3)


@case()
def commutator() -> Timed:
    return jitted(lambda h, rho: parts(h @ rho - rho @ h), waves(64, 64), waves(64, 64, seed=2))


@case()
def characteristic_inversion() -> Timed:
    def distribution(t: Array, x: Array) -> Array:
        terms = (jnp.exp(-1j * t * x[:, None]) * (1 - 1j * t) ** -3).imag / t
        return 0.5 - jnp.trapezoid(terms, t) / jnp.pi

    return jitted(distribution, np.linspace(0.01, 30, 1000), np.linspace(0, 10, 100))


def sparse_graph(nodes: int, degree: int) -> sparse.BCOO:
    places = np.stack([np.arange(nodes).repeat(degree), integers(nodes, nodes * degree)], 1)
    weights = jnp.asarray(uniform(len(places)) / degree)
    return sparse.BCOO((weights, jnp.asarray(places)), shape=(nodes, nodes))


@case()
def sparse_wave_steps() -> Timed:
    operator = sparse_graph(10_000, 5)
    step = lambda _, u: (2 * u[0] - u[1] - operator @ u[0], u[0])
    return jitted(lambda u: lax.fori_loop(0, 20, step, (u, u))[0], normal(10_000))


@case(x64=False)
def sparse_propagation_grad() -> Timed:
    graph = sparse_graph(4000, 10)
    return jitted(jax.grad(lambda x: ((graph @ (graph @ x)) ** 2).sum()), normal(4000, 32))
