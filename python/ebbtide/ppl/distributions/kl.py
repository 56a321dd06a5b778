"""Kullback-Leibler divergences that have a closed form."""

from ebbtide._core import Array
from ebbtide.ppl._arrays import broadcast_against, broadcast_shapes, rule, sum_rightmost
from ebbtide.ppl.distributions._family import Family
from ebbtide.ppl.distributions.distribution import (
    Delta,
    Distribution,
    ExpandedDistribution,
    Independent,
)

__all__ = ["kl_divergence"]

_RULES = {
    "normal": "kl_normal",
    "log_normal": "kl_normal",
    "gamma": "kl_gamma",
    "inverse_gamma": "kl_gamma",
    "beta": "kl_beta",
    "dirichlet": "kl_dirichlet",
    "multivariate_normal": "kl_multivariate_normal",
}


def kl_divergence(p: Distribution, q: Distribution) -> Array:
    """The mean under p of log p - log q. Raises NotImplementedError if there is no closed form."""
    if any(type(d).log_prob is not Distribution.log_prob for d in (p, q)):
        raise NotImplementedError("no closed form is known for a subclass's own density")
    if isinstance(p, ExpandedDistribution) or isinstance(q, ExpandedDistribution):
        shape = broadcast_shapes(p.batch_shape, q.batch_shape)
        p, q = (d.base_dist if isinstance(d, ExpandedDistribution) else d for d in (p, q))
        return broadcast_against(kl_divergence(p, q), shape)
    if isinstance(p, Delta) and p.event_shape == q.event_shape:
        return p.log_density - q.log_prob(p.v)
    if isinstance(p, Independent) and isinstance(q, Independent):
        inner = p.base_dist, q.base_dist
        if p.event_shape == q.event_shape and inner[0].event_dim == inner[1].event_dim:
            return sum_rightmost(kl_divergence(*inner), p.reinterpreted_batch_ndims)
    if isinstance(p, Family) and isinstance(q, Family) and p._row == q._row and p._row in _RULES:
        return rule(_RULES[p._row], *p._values(), *q._values())
    raise NotImplementedError(f"no closed form for KL({type(p).__name__}, {type(q).__name__})")
