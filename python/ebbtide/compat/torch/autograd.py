"""Gradients that are returned rather than stored."""

from ebbtide.gp import grad

__all__ = ["grad"]
