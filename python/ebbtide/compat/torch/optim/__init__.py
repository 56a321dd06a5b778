"""Optimisers."""

from ebbtide.compat.torch.optim import lr_scheduler
from ebbtide.gp.optim import LBFGS, SGD, Adam, AdamW, Optimizer

__all__ = ["LBFGS", "SGD", "Adam", "AdamW", "Optimizer", "lr_scheduler"]
