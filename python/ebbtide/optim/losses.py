"""Common losses, for each element or each example."""

from typing import Any

import ebbtide.numpy as jnp
from ebbtide import nn

__all__ = [
    "huber_loss",
    "l2_loss",
    "sigmoid_binary_cross_entropy",
    "softmax_cross_entropy",
    "softmax_cross_entropy_with_integer_labels",
    "squared_error",
]


def squared_error(predictions: Any, targets: Any = None) -> Any:
    if targets is not None and jnp.shape(predictions) != jnp.shape(targets):
        raise ValueError(
            f"predictions of shape {jnp.shape(predictions)} need targets of that shape, not "
            f"{jnp.shape(targets)}"
        )
    return jnp.square(predictions if targets is None else jnp.subtract(predictions, targets))


def l2_loss(predictions: Any, targets: Any = None) -> Any:
    """Half the squared error."""
    return 0.5 * squared_error(predictions, targets)


def huber_loss(predictions: Any, targets: Any = None, delta: float = 1.0) -> Any:
    """Half the squared error up to `delta`, and linear beyond."""
    distance = jnp.abs(predictions if targets is None else jnp.subtract(predictions, targets))
    return jnp.where(distance <= delta, 0.5 * distance**2, delta * (distance - 0.5 * delta))


def sigmoid_binary_cross_entropy(logits: Any, labels: Any) -> Any:
    chances = jnp.asarray(labels, jnp.result_type(logits))
    return -chances * nn.log_sigmoid(logits) - (1 - chances) * nn.log_sigmoid(-logits)


def softmax_cross_entropy(logits: Any, labels: Any, axis: int = -1) -> Any:
    """`labels` are probabilities over the classes along `axis`."""
    return -jnp.sum(labels * nn.log_softmax(logits, axis), axis)


def softmax_cross_entropy_with_integer_labels(logits: Any, labels: Any, axis: int = -1) -> Any:
    chosen = jnp.take_along_axis(nn.log_softmax(logits, axis), jnp.expand_dims(labels, axis), axis)
    return -jnp.squeeze(chosen, axis)
