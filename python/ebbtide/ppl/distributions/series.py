"""Distributions of whole time series."""

from collections.abc import Callable
from typing import Any

import ebbtide
from ebbtide import lax, random
from ebbtide import numpy as jnp
from ebbtide.ppl._arrays import (
    Shape,
    broadcast_against,
    broadcast_shapes,
    operand,
    rule,
    shape_of,
    without_last,
)
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.distributions._conditions import Condition
from ebbtide.ppl.distributions._distribution import Distribution, density
from ebbtide.ppl.distributions._family import exactly_one
from ebbtide.ppl.distributions.multivariate import MultivariateNormal
from ebbtide.ppl.distributions.transforms import RecursiveLinearTransform

__all__ = ["CirculantNormal", "EulerMaruyama", "GaussianStateSpace"]


class GaussianStateSpace(Distribution):
    """`num_steps` states, each `transition_matrix` times the one before plus normal noise."""

    arg_constraints = {
        "transition_matrix": constraints.real_matrix,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
        "initial_value": constraints.real_vector,
    }
    reparametrized_params = list(arg_constraints)
    support = constraints.real_matrix

    def __init__(
        self,
        num_steps: int,
        transition_matrix: Any,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
        initial_value: Any = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        noise = MultivariateNormal(
            0.0, covariance_matrix, precision_matrix, scale_tril, validate_args
        )
        self.num_steps, self.scale_tril = num_steps, noise.scale_tril
        self.transition_matrix = operand(transition_matrix)
        self.initial_value = (
            jnp.zeros(noise.event_shape, noise.scale_tril.dtype)
            if initial_value is None
            else operand(initial_value)
        )
        shape = self._recursion().forward_shape((*noise.batch_shape, num_steps, *noise.event_shape))
        super().__init__(shape[:-2], shape[-2:], validate_args=validate_args)

    def _fields_of(self, name: str) -> tuple[str, ...]:
        return ("scale_tril",) if name in ("covariance_matrix", "precision_matrix") else (name,)

    def _recursion(self) -> RecursiveLinearTransform:
        return RecursiveLinearTransform(self.transition_matrix, self.initial_value)

    def _noise(self) -> Distribution:
        step = MultivariateNormal(
            scale_tril=self.scale_tril[..., None, :, :]
            if self.scale_tril.ndim > 2
            else self.scale_tril,
            validate_args=False,
        )
        return step.expand(self.shape()[:-1]).to_event(1)

    @property
    def covariance_matrix(self) -> Any:
        return rule("covariance_of_factor", self.scale_tril)

    @property
    def precision_matrix(self) -> Any:
        return rule("precision_of_factor", self.scale_tril)

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        return self._recursion()(self._noise().sample(key, sample_shape))

    def _log_prob(self, value: Any, checked: bool) -> Any:
        return density(self._noise(), self._recursion().inv(value), False)

    def entropy(self) -> Any:
        return self._noise().entropy()

    @property
    def mean(self) -> Any:
        return self._recursion()(self._noise().mean)

    @property
    def variance(self) -> Any:
        def step(covariance: Any, _: None) -> tuple[Any, Any]:
            covariance = rule("covariance_step", self.transition_matrix, covariance, noise)
            return covariance, jnp.diagonal(covariance, 0, -2, -1)

        noise = self.covariance_matrix
        start = jnp.zeros(
            self.batch_shape + noise.shape[-2:], jnp.result_type(noise, self.transition_matrix)
        )
        return jnp.moveaxis(lax.scan(step, start, None, self.num_steps)[1], 0, -2)


class EulerMaruyama(Distribution):
    """A path at the times `t`, by Euler's steps. `sde_fn(x, t)` gives the drift and the diffusion,
    which is each element's own."""

    arg_constraints = {"t": constraints.ordered_vector}

    def __init__(
        self,
        t: Any,
        sde_fn: Callable[[Any, Any], tuple[Any, Any]],
        init_dist: Distribution,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.t, self.sde_fn, self.init_dist = jnp.asarray(t), sde_fn, init_dist
        batch_shape = broadcast_shapes(self.t.shape[:-1], init_dist.batch_shape)
        super().__init__(
            batch_shape, self.t.shape[-1:] + init_dist.event_shape, validate_args=validate_args
        )

    @property
    def support(self) -> Any:
        return constraints.independent(constraints.real, self.event_dim)

    def _each_path(self, function: Callable[..., Any], batch: Shape, *arrays: Any) -> Any:
        for _ in batch:
            function = ebbtide.vmap(function)
        return function(jnp.broadcast_to(self.t, batch + self.t.shape[-1:]), *arrays)

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        def step(x: Any, row: Any) -> tuple[Any, Any]:
            t, dt, z = row
            x = rule("euler_step", x, dt, *self.sde_fn(x, t), z).astype(x.dtype)
            return x, x

        def path(t: Any, start: Any, noise: Any) -> Any:
            return jnp.concatenate(
                [start[None], lax.scan(step, start, (t[:-1], jnp.diff(t), noise))[1]]
            )

        noise_key, start_key = random.split(key)
        batch, (count, *state) = (*sample_shape, *self.batch_shape), self.event_shape
        start = self.init_dist.expand(batch).sample(start_key) * 1.0
        return self._each_path(
            path, batch, start, random.normal(noise_key, (*batch, count - 1, *state))
        )

    def _log_prob(self, value: Any, checked: bool) -> Any:
        def step(t: Any, dt: Any, x: Any, after: Any) -> Any:
            return rule("euler_log_prob", x, dt, *self.sde_fn(x, t), after)

        def path(t: Any, x: Any) -> Any:
            return ebbtide.vmap(step)(t[:-1], jnp.diff(t), x[:-1], x[1:]).sum()

        value = broadcast_against(value, self.shape())
        batch = without_last(shape_of(value), self.event_dim)
        start = density(self.init_dist, jnp.take(value, 0, len(batch)), checked)
        return start + self._each_path(path, batch, value)

    def _conditions(self, value: Any, thorough: bool) -> list[Condition]:
        return self.init_dist._conditions(None, thorough) + super()._conditions(value, thorough)


class CirculantNormal(Distribution):
    """A stationary normal series on a ring, from its covariance's first row or its `rfft`."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_row": constraints.positive_definite_circulant_vector,
        "covariance_rfft": constraints.independent(constraints.positive, 1),
    }
    reparametrized_params = list(arg_constraints)
    support = constraints.real_vector

    def __init__(
        self,
        loc: Any,
        covariance_row: Any = None,
        covariance_rfft: Any = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        forms = {"covariance_row": covariance_row, "covariance_rfft": covariance_rfft}
        is_row = exactly_one("CirculantNormal", **forms) == "covariance_row"
        self.loc = jnp.asarray(loc)
        self.covariance_rfft = (
            jnp.fft.rfft(covariance_row).real if is_row else operand(covariance_rfft)
        )
        size = self.loc.shape[-1] if self.loc.ndim else 0
        given, length = (covariance_row, size) if is_row else (covariance_rfft, size // 2 + 1)
        if shape_of(given)[-1:] != (length,):
            raise ValueError(f"the covariance does not fit a loc of shape {self.loc.shape}")
        batch_shape = broadcast_shapes(self.loc.shape[:-1], self.covariance_rfft.shape[:-1])
        super().__init__(batch_shape, (size,), validate_args=validate_args)

    @classmethod
    def infer_shapes(
        cls, loc: Shape, covariance_row: Any = None, covariance_rfft: Any = None
    ) -> tuple[Shape, Shape]:  # type: ignore[override]
        return broadcast_shapes(loc[:-1], (covariance_row or covariance_rfft)[:-1]), loc[-1:]

    def _fields_of(self, name: str) -> tuple[str, ...]:
        return ("covariance_rfft",) if name == "covariance_row" else (name,)

    def _filtered(self, x: Any, power: float) -> Any:
        gain = rule("circulant_gain", self.covariance_rfft, power)
        return jnp.fft.irfft(jnp.fft.rfft(x) * gain, self.event_shape[0])

    def _whitened(self, x: Any) -> Any:
        return self._filtered(x - self.loc, -0.5)

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        return self.loc + self._filtered(random.normal(key, self.shape(sample_shape)), 0.5)

    def _log_prob(self, value: Any, checked: bool) -> Any:
        return rule("circulant_log_prob", self.covariance_rfft, self._whitened(value))

    def entropy(self) -> Any:
        entropy = rule("circulant_entropy", self.covariance_rfft, self.loc)
        return broadcast_against(entropy, self.batch_shape)

    @property
    def covariance_row(self) -> Any:
        return jnp.fft.irfft(self.covariance_rfft, self.event_shape[0])

    @property
    def covariance_matrix(self) -> Any:
        places = jnp.arange(self.event_shape[0])
        return self.covariance_row[..., (places - places[:, None]) % len(places)]

    @property
    def mean(self) -> Any:
        return jnp.broadcast_to(self.loc, self.shape())

    @property
    def variance(self) -> Any:
        return jnp.broadcast_to(self.covariance_row[..., :1], self.shape())
