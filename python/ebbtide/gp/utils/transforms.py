"""The inverses of the functions that constraints use."""

from ebbtide.gp.constraints import _inverse_softplus as inv_softplus
from ebbtide.gp.constraints import _logit as inv_sigmoid

__all__ = ["inv_sigmoid", "inv_softplus"]
