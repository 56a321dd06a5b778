"""Covariance functions of two points."""

import functools
import math
import operator
from typing import Any

import ebbtide.numpy as jnp
from ebbtide._core import Array
from ebbtide._tensors.creation import rand, randn
from ebbtide._tensors.matrix import LazyMatrix, matrix_type
from ebbtide._tensors.tensor import Tensor, apply, as_tensor, defer_as
from ebbtide.gp import _numerics as numerics
from ebbtide.gp._checks import as_points
from ebbtide.gp.kernels._base import Kernel
from ebbtide.gp.module import Constrained


class _OfDistance(Kernel):
    """One that C evaluates, with no tracing of `forward`."""

    has_lengthscale = is_stationary = True
    _family = "rbf"

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        if params.get("last_dim_is_batch"):
            raise NotImplementedError("last_dim_is_batch is taken by a call, and not by forward")
        return apply(numerics.kernel, self._family, x1, x2, diag, self.lengthscale)

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        operands = x1, x2, self.lengthscale
        shapes = [x._own.type.shape for x in operands]
        like = matrix_type([shape[:-2] for shape in shapes], operands, shapes[0][-2], shapes[1][-2])
        return defer_as(like, numerics.operator, self._family, *operands)


class RBFKernel(_OfDistance):
    """exp(-r^2 / 2), for the distance r in length scales."""

    _is_of_lags = True


class MaternKernel(_OfDistance):
    """On one dimension, an exact model with these takes linear time."""

    def __init__(self, nu: float = 2.5, **kwargs: Any) -> None:
        if nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {nu}")
        super().__init__(**kwargs)
        self.nu = nu

    @property
    def _family(self) -> str:  # type: ignore[override]
        return f"matern{2 * self.nu:g}2"


class RQKernel(Kernel):
    """The rational quadratic `(1 + r**2 / (2 alpha)) ** -alpha`, with r in length scales."""

    has_lengthscale = is_stationary = _is_of_lags = True
    alpha = Constrained()

    def __init__(self, alpha_constraint: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._add_positive("alpha", (1,), alpha_constraint, None)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        return apply(numerics.kernel, "rq", x1, x2, diag, self.lengthscale, self.alpha[..., None])


class PeriodicKernel(Kernel):
    """`exp(-2 sum(sin(pi (x - y) / period_length)**2 / lengthscale))`."""

    has_lengthscale = is_stationary = _is_of_lags = True
    period_length = Constrained()

    def __init__(
        self, period_length_prior: Any = None, period_length_constraint: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        shape = (1, self.ard_num_dims or 1)
        self._add_positive("period_length", shape, period_length_constraint, period_length_prior)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        return apply(
            numerics.kernel, "periodic", x1, x2, diag, self.lengthscale, self.period_length
        )


class LinearKernel(Kernel):
    """The inner product of two points, times a learnt variance."""

    variance = Constrained()

    def __init__(
        self,
        ard_num_dims: int | None = None,
        variance_prior: Any = None,
        variance_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(ard_num_dims, **kwargs)
        self._add_positive("variance", (1, ard_num_dims or 1), variance_constraint, variance_prior)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        return apply(numerics.kernel, "linear", x1, x2, diag, None, self.variance)


class PolynomialKernel(Kernel):
    """`(x . y + offset) ** power`."""

    offset = Constrained()

    def __init__(
        self, power: float, offset_prior: Any = None, offset_constraint: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.power = int(power) if float(power) % 1 == 0 else float(power)
        self._add_positive("offset", (1,), offset_constraint, offset_prior)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        products = apply(numerics.kernel, "linear", x1, x2, diag)
        return (products + (self.offset if diag else self.offset[..., None])) ** self.power


class ConstantKernel(Kernel):
    """The same learnt covariance for every pair of points."""

    is_stationary = _is_of_lags = True
    constant = Constrained()

    def __init__(
        self,
        batch_shape: Any = None,
        constant_prior: Any = None,
        constant_constraint: Any = None,
        active_dims: Any = None,
    ) -> None:
        super().__init__(batch_shape=batch_shape, active_dims=active_dims)
        self._add_positive("constant", (1,), constant_constraint, constant_prior)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        ones = (x.new_ones(*x.shape[:-1], 1) for x in (x1, x2))
        return apply(numerics.kernel, "linear", *ones, diag, None, self.constant[..., None])


class CosineKernel(Kernel):
    """cos(pi r / period_length): as in GPyTorch, that length is half of the period."""

    is_stationary = _is_of_lags = True
    period_length = Constrained()

    def __init__(
        self, period_length_prior: Any = None, period_length_constraint: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._add_positive("period_length", (1, 1), period_length_constraint, period_length_prior)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        return apply(numerics.kernel, "cosine", x1, x2, diag, self.period_length)


class SpectralMixtureKernel(Kernel):
    """In each dimension, the spectrum is a mixture of normals; the dimensions multiply."""

    is_stationary = _is_of_lags = True
    mixture_weights, mixture_means, mixture_scales = Constrained(), Constrained(), Constrained()

    def __init__(
        self,
        num_mixtures: int,
        ard_num_dims: int = 1,
        batch_shape: Any = None,
        mixture_scales_prior: Any = None,
        mixture_scales_constraint: Any = None,
        mixture_means_prior: Any = None,
        mixture_means_constraint: Any = None,
        mixture_weights_prior: Any = None,
        mixture_weights_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(ard_num_dims, batch_shape, **kwargs)
        self.num_mixtures, shape = num_mixtures, (num_mixtures, 1, ard_num_dims)
        self._add_positive(
            "mixture_weights", shape[:1], mixture_weights_constraint, mixture_weights_prior
        )
        self._add_positive("mixture_means", shape, mixture_means_constraint, mixture_means_prior)
        self._add_positive("mixture_scales", shape, mixture_scales_constraint, mixture_scales_prior)

    def initialize_from_data(self, train_x: Any, train_y: Any) -> None:
        """Draws frequencies below the highest that the points resolve, and widths to their span."""
        x = self._active(as_points(train_x)).detach()
        x = x.reshape(-1, x.shape[-1]).sort(0).values
        gaps = x[1:] - x[:-1]
        least = gaps.masked_fill(gaps == 0, math.inf).amin(0)
        shape = self.raw_mixture_means.shape
        self.mixture_scales = 1 / (randn(shape) * (x[-1] - x[0])).abs()
        self.mixture_means = rand(shape) / (2 * least)
        self.mixture_weights = as_tensor(train_y).std() / self.num_mixtures

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        def product(x1: Array, x2: Array, weights: Array, means: Array, scales: Array) -> Array:
            weights = weights[..., None] if diag else weights[..., None, None]
            mixtures = []
            for d in range(x1.shape[-1]):
                a, b = x1[..., None, :, d : d + 1], x2[..., None, :, d : d + 1]
                width, frequency = 2 * math.pi * scales[..., d : d + 1], 2 * means[..., d : d + 1]
                width, frequency = (jnp.where(abs(r) < 1e-15, 1e-15, r) for r in (width, frequency))
                envelopes = numerics.kernel("rbf", a, b, diag, 1 / width)
                waves = numerics.kernel("cosine", a, b, diag, 1 / frequency)
                mixtures.append((weights * envelopes * waves).sum(-2 if diag else -3))
            return functools.reduce(operator.mul, mixtures)

        return apply(product, x1, x2, self.mixture_weights, self.mixture_means, self.mixture_scales)


class PiecewisePolynomialKernel(Kernel):
    """0 beyond one length scale, with 2q derivatives (Rasmussen and Williams, equation 4.21)."""

    has_lengthscale = is_stationary = _is_of_lags = True

    def __init__(self, q: int = 2, **kwargs: Any) -> None:
        if q not in (0, 1, 2, 3):
            raise ValueError(f"q must be 0, 1, 2 or 3, not {q}")
        super().__init__(**kwargs)
        self.q = q

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        origin, j = x1.detach().mean(-2, True), x1.shape[-1] // 2 + self.q + 1
        r = self.covar_dist(
            (x1 - origin) / self.lengthscale, (x2 - origin) / self.lengthscale, diag
        )
        coefficients: list[list[float]] = [
            [1],
            [1, j + 1],
            [1, j + 2, (j**2 + 4 * j + 3) / 3],
            [1, j + 3, (6 * j**2 + 36 * j + 45) / 15, (j**3 + 9 * j**2 + 23 * j + 15) / 15],
        ]
        polynomial = sum(c * r**power for power, c in enumerate(coefficients[self.q]))
        return (1 - r).clamp_min(0) ** (j + self.q) * polynomial


class GaussianSymmetrizedKLKernel(Kernel):
    """exp(-d / lengthscale), for the symmetrised divergence d between two normal inputs.

    A point is its means and then the logs of its variances.
    """

    has_lengthscale = True

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        if not diag:
            x1, x2 = x1.unsqueeze(-2), x2.unsqueeze(-3)
        (mean1, log1), (mean2, log2) = x1.chunk(2, -1), x2.chunk(2, -1)
        misses = (mean1 - mean2) ** 2 * ((-log1).exp() + (-log2).exp()) / 2
        divergence = (misses + (log1 - log2).cosh() - 1).sum(-1)
        return (-divergence / (self.lengthscale[..., 0] if diag else self.lengthscale)).exp()
