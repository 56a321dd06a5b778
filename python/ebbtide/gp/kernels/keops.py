"""GPyTorch's kernels that store no matrix for a product, as none here does."""

from ebbtide.gp.kernels._families import MaternKernel, PeriodicKernel, RBFKernel

__all__ = ["MaternKernel", "PeriodicKernel", "RBFKernel"]
