"""Common losses, for each element or each example."""

from typing import Any

import ebbtide.numpy as jnp
from ebbtide import nn
from ebbtide._ext.ufuncs import to_float

__all__ = [
    "huber_loss",
    "l2_loss",
    "sigmoid_binary_cross_entropy",
    "softmax_cross_entropy",
    "softmax_cross_entropy_with_integer_labels",
    "squared_error",
]


def _errors(predictions: Any, targets: Any) -> Any:
    """In floats, as unsigned differences and integer squares would wrap around."""
    return (
        to_float(predictions) if targets is None else jnp.subtract(to_float(predictions), targets)
    )


def squared_error(predictions: Any, targets: Any = None) -> Any:
    """The square of each prediction's distance from its target."""
    if targets is not None and jnp.shape(predictions) != jnp.shape(targets):
        raise ValueError(
            f"predictions of shape {jnp.shape(predictions)} need targets of that shape, not "
            f"{jnp.shape(targets)}"
        )
    return jnp.square(_errors(predictions, targets))


def l2_loss(predictions: Any, targets: Any = None) -> Any:
    """Half the squared error."""
    return 0.5 * squared_error(predictions, targets)


def huber_loss(predictions: Any, targets: Any = None, delta: float = 1.0) -> Any:
    """Half the squared error up to `delta`, and linear beyond."""
    distance = jnp.abs(_errors(predictions, targets))
    return jnp.where(distance <= delta, 0.5 * distance**2, delta * (distance - 0.5 * delta))


def _weighted(chances: Any, log_probabilities: Any) -> Any:
    """An outcome that cannot happen costs nothing, even if the model rules it out."""
    ruled_out = jnp.equal(chances, 0) & jnp.isneginf(log_probabilities)
    return jnp.multiply(chances, jnp.where(ruled_out, 0, log_probabilities))


def sigmoid_binary_cross_entropy(logits: Any, labels: Any) -> Any:
    """Minus the log probability of each yes-or-no label, from its logit."""
    logits = to_float(logits)
    chances = jnp.asarray(labels, logits.dtype)
    for_one, for_zero = nn.log_sigmoid(logits), nn.log_sigmoid(-logits)
    return -_weighted(chances, for_one) - _weighted(1 - chances, for_zero)


def softmax_cross_entropy(logits: Any, labels: Any, axis: nn.Axis = -1, where: Any = None) -> Any:
    """`labels` are probabilities over the classes along `axis`; `where` leaves classes out."""
    return -jnp.sum(_weighted(labels, nn.log_softmax(logits, axis, where)), axis, where=where)


def softmax_cross_entropy_with_integer_labels(
    logits: Any, labels: Any, axis: int | tuple[int, ...] = -1, where: Any = None
) -> Any:
    """Minus the log probability of each label. Several axes of classes count as one, flattened."""
    log_probabilities = nn.log_softmax(logits, axis, where)
    if isinstance(axis, tuple):
        last = jnp.moveaxis(log_probabilities, axis, range(-len(axis), 0))
        log_probabilities, axis = last.reshape(*last.shape[: -len(axis)], -1), -1
    chosen = jnp.take_along_axis(log_probabilities, jnp.expand_dims(labels, axis), axis)
    return -jnp.squeeze(chosen, axis)
