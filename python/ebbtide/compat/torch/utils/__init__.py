"""Minibatches."""

from ebbtide.compat.torch.utils import data

__all__ = ["data"]
