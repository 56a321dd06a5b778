"""Optimisers."""

from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide.compat.torch.optim import lr_scheduler
from ebbtide.compat.torch.optim._lbfgs import LBFGS
from ebbtide.gp.optim import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, Optimizer, RMSprop

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Optimizer",
    "RMSprop",
    "lr_scheduler",
]

_publish(__name__)
