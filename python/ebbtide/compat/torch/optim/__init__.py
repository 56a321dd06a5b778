"""Optimisers."""

from ebbtide.compat.torch.optim import lr_scheduler
from ebbtide.gp.optim import SGD, Adam, AdamW, Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "lr_scheduler"]
