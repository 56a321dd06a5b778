"""Kernel density estimates."""

from collections.abc import Sequence
from typing import Any

from ebbtide import lax, random
from ebbtide import numpy as jnp
from ebbtide._core import Array
from ebbtide._ext import dist, ufuncs
from ebbtide.errors import ShapeError
from ebbtide.numpy._arguments import option
from ebbtide.scipy.special import logsumexp
from ebbtide.scipy.stats import multivariate_normal
from ebbtide.tree_util import register_pytree_node


class gaussian_kde:
    """A mixture of normals centred on the columns of `dataset`."""

    def __init__(self, dataset: Any, bw_method: Any = None, weights: Any = None) -> None:
        self.dataset = jnp.atleast_2d(ufuncs.to_float(dataset))
        if self.dataset.ndim != 2 or self.n < 2:
            raise ShapeError(f"a density needs several columns, not shape {self.dataset.shape}")
        given = jnp.ones(self.n, self.dataset.dtype) if weights is None else jnp.asarray(weights)
        if given.shape != (self.n,):
            raise ShapeError(f"{self.n} points cannot have weights of shape {given.shape}")
        self.weights = given / given.sum()
        spread = jnp.atleast_2d(jnp.cov(self.dataset, aweights=self.weights))
        self.covariance = spread * self._bandwidth(bw_method) ** 2

    def _bandwidth(self, rule: Any) -> Any:
        if rule is None or isinstance(rule, str):
            is_silverman = option("bw_method", rule, {None: 0, "scott": 0, "silverman": 1})
            return dist.rule("bandwidth", (self.neff, self.d, is_silverman))
        return rule(self) if callable(rule) else rule

    @property
    def d(self) -> int:
        return self.dataset.shape[0]

    @property
    def n(self) -> int:
        return self.dataset.shape[1]

    @property
    def neff(self) -> Array:
        return dist.rule("effective_count", (self.weights,))

    @property
    def inv_cov(self) -> Array:
        inverse: Array = jnp.linalg.inv(self.covariance)
        return inverse

    def logpdf(self, x: Any) -> Array:
        """At each column of x."""
        points = jnp.atleast_2d(x)
        points = points.T if points.shape == (1, self.d) else points
        if points.ndim != 2 or len(points) != self.d:
            raise ShapeError(f"points of shape {jnp.shape(x)} do not have {self.d} dimensions")

        def at(point: Array) -> Any:
            terms = multivariate_normal.logpdf(self.dataset.T, point, self.covariance)
            return logsumexp(terms, b=self.weights)

        densities: Array = lax.map(at, points.T)
        return densities

    def evaluate(self, points: Any) -> Array:
        return jnp.exp(self.logpdf(points))

    __call__ = evaluate

    def pdf(self, x: Any) -> Array:
        return self.evaluate(x)

    def integrate_box_1d(self, low: Any, high: Any) -> Array:
        if self.d != 1:
            raise ValueError(f"integrate_box_1d needs one dimension, not {self.d}")
        kernels = self.weights, self.dataset[0], self.covariance[0, 0]
        return dist.rule("kernels_between", (*kernels, low, high))

    def integrate_gaussian(self, mean: Any, cov: Any) -> Array:
        """The integral of this density times a normal one."""
        mean, cov = jnp.reshape(mean, self.d), jnp.reshape(cov, (self.d, self.d))
        overlaps = multivariate_normal.pdf(self.dataset.T, mean, self.covariance + cov)
        return jnp.dot(overlaps, self.weights)

    def integrate_kde(self, other: "gaussian_kde") -> Array:
        """The integral of the product of two such densities."""
        if other.d != self.d:
            raise ShapeError(f"the densities have {self.d} and {other.d} dimensions")
        each = lax.map(lambda x: self.integrate_gaussian(x, other.covariance), other.dataset.T)
        return jnp.dot(each, other.weights)

    def resample(self, key: Any, shape: Sequence[int] = ()) -> Array:
        """Draws of shape (d, *shape)."""
        first, second = random.split(key)
        chosen = random.choice(first, self.n, shape, p=self.weights)
        origin = jnp.zeros(self.d, self.dataset.dtype)
        noise = random.multivariate_normal(second, origin, self.covariance, shape, origin.dtype)
        return self.dataset[:, chosen] + jnp.moveaxis(noise, -1, 0)


def _rebuilt(_: None, parts: Sequence[Any]) -> gaussian_kde:
    kde = object.__new__(gaussian_kde)
    kde.dataset, kde.weights, kde.covariance = parts
    return kde


register_pytree_node(
    gaussian_kde, lambda kde: ((kde.dataset, kde.weights, kde.covariance), None), _rebuilt
)
