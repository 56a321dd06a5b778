"""Kernels that first map their points to other features."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import ebbtide.numpy as jnp
from ebbtide import linop
from ebbtide._core import is_tracing
from ebbtide._tensors.calls import apply, defer
from ebbtide._tensors.creation import rand, randn
from ebbtide._tensors.matrix import LazyMatrix, as_matrix
from ebbtide._tensors.tensor import Tensor, as_tensor
from ebbtide.gp import _numerics as numerics
from ebbtide.gp._checks import as_points
from ebbtide.gp.constraints import Interval
from ebbtide.gp.kernels._base import Kernel, StructuredKernel
from ebbtide.gp.kernels._families import least_gaps, spectrum_of
from ebbtide.gp.module import Constrained
from ebbtide.gp.utils.interactions import interaction_terms


def _side_by_side(*parts: Tensor) -> Tensor:
    return apply(lambda *parts: jnp.concatenate(parts, -1), *parts)


def _mapped(function: Callable[[Tensor], Tensor], x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    first = function(x1)
    return first, first if x1 is x2 else function(x2)


class _OfWaves(StructuredKernel):
    """The mean, over some frequencies, of the cosine of the difference in phase."""

    has_lengthscale = True

    def _frequencies(self, dimensions: int) -> Tensor:
        """As columns."""
        raise NotImplementedError

    def _featurize(self, x: Tensor, normalize: bool = False) -> Tensor:
        phases = (x / self.lengthscale) @ self._frequencies(x.shape[-1])
        waves = _side_by_side(phases.cos(), phases.sin())
        return waves / math.sqrt(phases.shape[-1]) if normalize else waves

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        first, second = _mapped(lambda x: self._featurize(x, True), x1, x2)
        if first is second:
            return defer(linop.RootLinearOperator, first)
        return defer(linop.MatmulLinearOperator, first, second.mT)


class RFFKernel(_OfWaves):
    """The RBF kernel, approximated by random Fourier features (Rahimi and Recht, 2007)."""

    def __init__(self, num_samples: int, num_dims: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_samples = num_samples
        if num_dims is not None:
            self._init_weights(num_dims, num_samples)

    def _init_weights(
        self, num_dims: Any = None, num_samples: Any = None, randn_weights: Any = None
    ) -> None:
        if randn_weights is None:
            randn_weights = randn((*self._batch_shape, num_dims, num_samples), self.dtype)
        self.register_buffer("randn_weights", randn_weights)

    def _frequencies(self, dimensions: int) -> Tensor:
        if "randn_weights" not in vars(self):
            self._init_weights(dimensions, self.num_samples)
        return self.randn_weights


class SpectralDeltaKernel(_OfWaves):
    """Its spectrum is `num_deltas` learned frequencies, `Z`."""

    Z = Constrained()

    def __init__(
        self, num_dims: int, num_deltas: int = 128, Z_constraint: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_dims = num_dims
        self._add_positive("Z", (num_deltas, num_dims), Z_constraint, None)
        self.raw_Z.data = rand(self.raw_Z.shape)

    def _frequencies(self, dimensions: int) -> Tensor:
        return 2 * math.pi * self.Z.mT

    def initialize_from_data(self, train_x: Any, train_y: Any) -> None:
        """Draws the frequencies from the spectrum of evenly spaced observations."""
        x, y = self._active(as_points(train_x)).detach(), as_tensor(train_y).detach()
        shares, spans = spectrum_of(x, y)
        edges = np.maximum(np.arange(len(shares) + 1) - 0.5, 1e-3)
        cycles = np.interp(rand(self.raw_Z.shape).numpy(), [0, *shares], edges)
        self.Z = as_tensor(cycles) * self.lengthscale / spans.reshape(-1, x.shape[-1]).amax(0)

    def initialize_from_data_simple(self, train_x: Any, train_y: Any) -> None:
        """Draws them below the highest that the points resolve."""
        gaps = least_gaps(self._active(as_points(train_x)).detach())
        self.Z = (1 - rand(self.raw_Z.shape)) * self.lengthscale / (2 * gaps)


class ArcKernel(StructuredKernel):
    """`base_kernel` on arcs, for spaces where `delta_func` says which inputs count (Swersky and
    others, 2014)."""

    has_lengthscale = True
    angle, radius = Constrained(), Constrained()

    def __init__(
        self,
        base_kernel: Kernel,
        delta_func: Any = None,
        angle_prior: Any = None,
        radius_prior: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.base_kernel, self.delta_func = base_kernel, delta_func
        shape = (1, self.ard_num_dims or 1)
        self._add_positive("angle", shape, Interval(0.1, 0.9), angle_prior)
        self._add_positive("radius", shape, None, radius_prior)
        if base_kernel.has_lengthscale:
            base_kernel.lengthscale = 1
            base_kernel.raw_lengthscale.requires_grad_(False)

    def embedding(self, x: Tensor) -> Tensor:
        radius = self.radius if self.delta_func is None else self.radius * self.delta_func(x)
        angle = math.pi * self.angle * x / self.lengthscale
        return _side_by_side(radius * angle.sin(), radius * angle.cos())

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        return as_matrix(self.base_kernel(*_mapped(self.embedding, x1, x2), **params))


class CylindricalKernel(Kernel):
    """In the unit ball: a kernel of warped radii, times a polynomial of the cosine between the
    points (Oh, Gavves and Welling, 2018)."""

    angular_weights, alpha, beta = Constrained(), Constrained(), Constrained()

    def __init__(
        self,
        num_angular_weights: int,
        radial_base_kernel: Kernel,
        eps: float = 1e-6,
        angular_weights_prior: Any = None,
        angular_weights_constraint: Any = None,
        alpha_prior: Any = None,
        alpha_constraint: Any = None,
        beta_prior: Any = None,
        beta_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(eps=eps, **kwargs)
        self.num_angular_weights, self.radial_base_kernel = num_angular_weights, radial_base_kernel
        self._add_positive(
            "angular_weights",
            (num_angular_weights,),
            angular_weights_constraint,
            angular_weights_prior,
        )
        self._add_positive("alpha", (1,), alpha_constraint, alpha_prior)
        self._add_positive("beta", (1,), beta_constraint, beta_prior)

    def kuma(self, x: Tensor) -> Tensor:
        """Kumaraswamy's distribution function, which warps the radii."""
        return 1 - (1 - x ** self.alpha[..., None] + self.eps) ** self.beta[..., None]

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        if not is_tracing() and any((x.detach().norm(dim=-1) > 1).any() for x in (x1, x2)):
            raise RuntimeError("a cylindrical kernel needs points within the unit ball")
        return super()._matrix(x1, x2, params)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        r1, r2 = (x.where(x != 0, self.eps).norm(dim=-1, keepdim=True) for x in (x1, x2))
        cosines = apply(numerics.kernel, "linear", x1 / r1, x2 / r2, diag)
        weights = self.angular_weights[..., None] if diag else self.angular_weights[..., None, None]
        angular = sum(w * cosines**p for p, w in enumerate(weights.unbind(-2 if diag else -3)))
        radial = self.radial_base_kernel(self.kuma(r1), self.kuma(r2), diag=diag, **params)
        return as_tensor(radial) * angular


class NewtonGirardAdditiveKernel(Kernel):
    """A weighted sum of the products of `base_kernel` over all sets of up to `max_degree`
    dimensions (Duvenaud, Nickisch and Rasmussen, 2011)."""

    outputscale = Constrained()

    def __init__(
        self, base_kernel: Kernel, num_dims: int, max_degree: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.base_kernel, self.num_dims = base_kernel, num_dims
        self.max_degree = min(max_degree or num_dims, num_dims)
        self._add_positive("outputscale", (self.max_degree,), None, None)
        self.outputscale = 1 / self.max_degree

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        lines = self.base_kernel(x1, x2, diag=diag, last_dim_is_batch=True, **params)
        terms = interaction_terms(lines, self.max_degree, -2 if diag else -3)
        scales = self.outputscale[..., None] if diag else self.outputscale[..., None, None]
        first, *others = map(operator.mul, scales.unbind(-2 if diag else -3), terms)
        return sum(others, first)


class _OverDimensions(StructuredKernel):
    _combine: Any

    def __init__(self, base_kernel: Kernel, num_dims: int, active_dims: Any = None) -> None:
        super().__init__(active_dims=active_dims)
        self.base_kernel, self.num_dims = base_kernel, num_dims
        self.is_stationary = base_kernel.is_stationary

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        return functools.reduce(self._combine, self.base_kernel._along_each(x1, x2, params))


class AdditiveStructureKernel(_OverDimensions):
    """The sum, over the dimensions, of `base_kernel` along each alone."""

    _combine = operator.add


class ProductStructureKernel(_OverDimensions):
    """Their product."""

    _combine = operator.mul
