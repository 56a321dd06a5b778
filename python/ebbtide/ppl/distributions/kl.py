"""Kullback-Leibler divergences that have a closed form."""

from typing import Any

from ebbtide import numpy as jnp
from ebbtide._core import Array
from ebbtide.ppl._arrays import broadcast_against, broadcast_shapes, rule, sum_rightmost
from ebbtide.ppl.distributions._degenerate import Delta
from ebbtide.ppl.distributions._distribution import (
    Distribution,
    ExpandedDistribution,
    Independent,
    MaskedDistribution,
    density,
)
from ebbtide.ppl.distributions._family import Family
from ebbtide.ppl.distributions.continuous import Normal
from ebbtide.ppl.distributions.discrete import (
    BernoulliLogits,
    BernoulliProbs,
    CategoricalLogits,
    CategoricalProbs,
)
from ebbtide.ppl.distributions.multivariate import MultivariateNormal
from ebbtide.ppl.distributions.series import CirculantNormal

__all__ = ["kl_divergence"]

_ALIKE = "normal gamma beta dirichlet multivariate_normal exponential half_normal laplace poisson"
_RULES = {
    **{(row, row): f"kl_{row}" for row in _ALIKE.split()},
    ("log_normal", "log_normal"): "kl_normal",
    ("inverse_gamma", "inverse_gamma"): "kl_gamma",
    ("weibull", "gamma"): "kl_weibull_gamma",
    ("kumaraswamy", "beta"): "kl_kumaraswamy_beta",
}


def _log_probs(d: Any) -> Any:
    if isinstance(d, BernoulliProbs | BernoulliLogits):
        return jnp.stack([density(d, outcome, True) for outcome in (0, 1)], -1)
    return d.logits if isinstance(d, CategoricalProbs) else rule("category_log_probs", d.logits)


def _is_diagonal(d: Any) -> bool:
    inner = d.base_dist if isinstance(d, Independent) and d.event_dim == 1 else None
    return type(inner.base_dist if isinstance(inner, ExpandedDistribution) else inner) is Normal


def _with_circulant(p: Any, q: Any) -> Array:
    """Each is circulant or diagonal, and no matrix is formed."""
    if _is_diagonal(q):
        z = rule("whitened", p.mean - q.mean, q.variance)
        return rule("kl_circulant_independent", p.covariance_rfft, q.variance, z)
    z = q._whitened(p.mean)
    if _is_diagonal(p):
        return rule("kl_independent_circulant", p.variance, q.covariance_rfft, z)
    return rule("kl_circulant", p.covariance_rfft, q.covariance_rfft, z)


def _as_dense(d: Any) -> Any:
    if isinstance(d, CirculantNormal):
        return MultivariateNormal(d.loc, d.covariance_matrix)
    if _is_diagonal(d):
        factor = jnp.sqrt(d.variance)[..., None] * jnp.eye(d.event_shape[0])
        return MultivariateNormal(d.mean, scale_tril=factor)
    return d


def _between_families(p: Any, q: Any) -> Array:
    for kind in (CategoricalProbs | CategoricalLogits, BernoulliProbs | BernoulliLogits):
        if isinstance(p, kind) and isinstance(q, kind):
            if p.support.upper_bound != q.support.upper_bound:
                raise ValueError("the distributions have different numbers of categories")
            return rule("kl_categorical", _log_probs(p), _log_probs(q))
    if p.event_dim == q.event_dim and p.event_shape != q.event_shape:
        raise ValueError(f"the event shapes differ: {p.event_shape} and {q.event_shape}")
    if all(isinstance(d, CirculantNormal) or _is_diagonal(d) for d in (p, q)):
        return _with_circulant(p, q)
    if any(isinstance(d, MultivariateNormal) for d in (p, q)):
        p, q = _as_dense(p), _as_dense(q)
    if isinstance(p, Family) and isinstance(q, Family) and (name := _RULES.get((p._row, q._row))):
        return rule(name, *p._values(), *q._values())
    raise NotImplementedError(f"no closed form for KL({type(p).__name__}, {type(q).__name__})")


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
    if isinstance(p, MaskedDistribution) and isinstance(q, MaskedDistribution):
        return jnp.where(p._mask & q._mask, kl_divergence(p.base_dist, q.base_dist), 0.0)
    return _between_families(p, q)
