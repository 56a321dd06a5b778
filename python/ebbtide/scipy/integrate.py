"""Integrals of sampled values, as in `jax.scipy.integrate`."""

from ebbtide.numpy import trapezoid

__all__ = ["trapezoid"]
