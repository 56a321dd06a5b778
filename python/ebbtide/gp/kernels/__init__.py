"""Covariance functions. Calling one gives a lazy matrix, of which only what is used is computed."""

from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide.gp.kernels import keops
from ebbtide.gp.kernels._base import AdditiveKernel, Kernel, ProductKernel, ScaleKernel
from ebbtide.gp.kernels._derivatives import (
    Matern52KernelGrad,
    PolynomialKernelGrad,
    RBFKernelGrad,
    RBFKernelGradGrad,
)
from ebbtide.gp.kernels._families import (
    ConstantKernel,
    CosineKernel,
    GaussianSymmetrizedKLKernel,
    HammingIMQKernel,
    LinearKernel,
    MaternKernel,
    PeriodicKernel,
    PiecewisePolynomialKernel,
    PolynomialKernel,
    RBFKernel,
    RQKernel,
    SpectralMixtureKernel,
)
from ebbtide.gp.kernels._features import (
    AdditiveStructureKernel,
    ArcKernel,
    CylindricalKernel,
    NewtonGirardAdditiveKernel,
    ProductStructureKernel,
    RFFKernel,
    SpectralDeltaKernel,
)
from ebbtide.gp.kernels._grids import GridInterpolationKernel, GridKernel
from ebbtide.gp.kernels._inducing import InducingPointKernel
from ebbtide.gp.kernels._tasks import IndexKernel, LCMKernel, MultitaskKernel

__all__ = [
    "AdditiveKernel",
    "AdditiveStructureKernel",
    "ArcKernel",
    "ConstantKernel",
    "CosineKernel",
    "CylindricalKernel",
    "GaussianSymmetrizedKLKernel",
    "GridInterpolationKernel",
    "GridKernel",
    "HammingIMQKernel",
    "IndexKernel",
    "InducingPointKernel",
    "Kernel",
    "LCMKernel",
    "LinearKernel",
    "Matern52KernelGrad",
    "MaternKernel",
    "MultitaskKernel",
    "NewtonGirardAdditiveKernel",
    "PeriodicKernel",
    "PiecewisePolynomialKernel",
    "PolynomialKernel",
    "PolynomialKernelGrad",
    "ProductKernel",
    "ProductStructureKernel",
    "RBFKernel",
    "RBFKernelGrad",
    "RBFKernelGradGrad",
    "RFFKernel",
    "RQKernel",
    "ScaleKernel",
    "SpectralDeltaKernel",
    "SpectralMixtureKernel",
    "keops",
]


_publish(__name__)
