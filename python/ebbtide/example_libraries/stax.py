"""Layers as pairs of functions.

`init(key, input_shape)` gives (output_shape, params), and `apply(params, inputs, rng=None)` the
outputs. Keys are split as in JAX, so a seed gives the same first weights.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import ebbtide.numpy as jnp
from ebbtide import ShapeDtypeStruct, eval_shape, lax, random
from ebbtide.nn import (
    elu,
    gelu,
    initializers,
    leaky_relu,
    log_softmax,
    relu,
    selu,
    sigmoid,
    softmax,
    softplus,
    standardize,
)

__all__ = [
    "AvgPool",
    "BatchNorm",
    "Conv",
    "Conv1DTranspose",
    "ConvTranspose",
    "Dense",
    "Dropout",
    "Elu",
    "Exp",
    "FanInConcat",
    "FanInSum",
    "FanOut",
    "Flatten",
    "Gelu",
    "GeneralConv",
    "GeneralConvTranspose",
    "Identity",
    "LeakyRelu",
    "LogSoftmax",
    "MaxPool",
    "Relu",
    "Selu",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "SumPool",
    "Tanh",
    "elementwise",
    "elu",
    "gelu",
    "glorot",
    "glorot_normal",
    "leaky_relu",
    "log_softmax",
    "logsoftmax",
    "normal",
    "ones",
    "parallel",
    "randn",
    "relu",
    "selu",
    "serial",
    "shape_dependent",
    "sigmoid",
    "softmax",
    "softplus",
    "standardize",
    "zeros",
]

Layer = tuple[Callable[..., tuple[Any, Any]], Callable[..., Any]]

glorot = glorot_normal = initializers.glorot_normal
randn = normal = initializers.normal
ones, zeros = initializers.ones, initializers.zeros
logsoftmax = log_softmax

_GLOROT, _SMALL_NORMAL, _TINY_NORMAL = glorot(), randn(), randn(1e-6)


def Dense(out_dim: int, W_init: Any = _GLOROT, b_init: Any = _SMALL_NORMAL) -> Layer:
    """A layer that multiplies by a matrix of weights and adds a bias."""

    def init(rng: Any, input_shape: tuple[int, ...]) -> tuple[Any, Any]:
        weight_key, bias_key = random.split(rng)
        params = W_init(weight_key, (input_shape[-1], out_dim)), b_init(bias_key, (out_dim,))
        return (*input_shape[:-1], out_dim), params

    return init, lambda params, inputs, **_: jnp.dot(inputs, params[0]) + params[1]


def _shape_after(function: Callable[..., Any], *shapes: Sequence[int]) -> tuple[int, ...]:
    """The first size of the first shape may be -1, for a batch of any size."""
    known = [ShapeDtypeStruct([abs(size) for size in shape], "float32") for shape in shapes]
    shape = eval_shape(function, *known).shape
    return (-1, *shape[1:]) if shapes[0][0] < 0 else shape


def _convolution(
    convolve: Callable[..., Any],
    dimension_numbers: tuple[str, str, str],
    out_chan: int,
    filter_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    W_init: Any = None,
    b_init: Any = _TINY_NORMAL,
) -> Layer:
    """A convolution and a bias, with axes in orders such as ("NHWC", "HWIO", "NHWC")."""
    inputs, kernel, outputs = dimension_numbers
    strides = strides or [1] * len(filter_shape)
    W_init = W_init or glorot(kernel.index("I"), kernel.index("O"))

    def linear(x: Any, weights: Any) -> Any:
        return convolve(x, weights, strides, padding, dimension_numbers=dimension_numbers)

    def init(rng: Any, input_shape: tuple[int, ...]) -> tuple[Any, Any]:
        sizes = dict(zip((axis for axis in kernel if axis not in "IO"), filter_shape))
        sizes.update(I=input_shape[inputs.index("C")], O=out_chan)
        shape = tuple(sizes[axis] for axis in kernel)
        weight_key, bias_key = random.split(rng)
        bias = b_init(bias_key, tuple(out_chan if axis == "C" else 1 for axis in outputs))
        return _shape_after(linear, input_shape, shape), (W_init(weight_key, shape), bias)

    return init, lambda params, inputs, **_: linear(inputs, params[0]) + params[1]


GeneralConv = functools.partial(_convolution, lax.conv_general_dilated)
GeneralConvTranspose = functools.partial(_convolution, lax.conv_transpose)
Conv = functools.partial(GeneralConv, ("NHWC", "HWIO", "NHWC"))
ConvTranspose = functools.partial(GeneralConvTranspose, ("NHWC", "HWIO", "NHWC"))
Conv1DTranspose = functools.partial(GeneralConvTranspose, ("NHC", "HIO", "NHC"))


def _pooling(
    combine: Callable[..., Any],
    identity: float,
    averages: bool,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    spec: str | None = None,
) -> Layer:
    """Pools windows. `spec` names the axes; by default the batch is first and features last."""
    axes = spec or f"N{'x' * len(window_shape)}C"
    window, steps = (
        [1 if axis in "NC" else next(sizes) for axis in axes]
        for sizes in (iter(window_shape), iter(strides or [1] * len(window_shape)))
    )

    def pooled(x: Any) -> Any:
        return lax.reduce_window(x, identity, combine, window, steps, padding)

    layer = (lambda x: pooled(x) / pooled(jnp.ones_like(x))) if averages else pooled
    return _without_parameters(functools.partial(_shape_after, pooled), layer)


MaxPool = functools.partial(_pooling, lax.max, -math.inf, False)
SumPool = functools.partial(_pooling, lax.add, 0.0, False)
AvgPool = functools.partial(_pooling, lax.add, 0.0, True)


def BatchNorm(
    axis: int | tuple[int, ...] = (0, 1, 2),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    beta_init: Any = zeros,
    gamma_init: Any = ones,
) -> Layer:
    """Standardises over `axis` with the batch's own statistics."""
    axes = (axis,) if isinstance(axis, int) else tuple(axis)

    def init(rng: Any, input_shape: tuple[int, ...]) -> tuple[Any, Any]:
        shape = tuple(size for i, size in enumerate(input_shape) if i not in axes)
        shift_key, scale_key = random.split(rng)
        shift = beta_init(shift_key, shape) if center else ()
        return input_shape, (shift, gamma_init(scale_key, shape) if scale else ())

    def apply(params: Any, x: Any, **_: Any) -> Any:
        z = standardize(x, axes, epsilon=epsilon)
        z = z * jnp.expand_dims(params[1], axes) if scale else z
        return z + jnp.expand_dims(params[0], axes) if center else z

    return init, apply


def _without_parameters(shape_of: Callable[[Any], Any], function: Callable[[Any], Any]) -> Layer:
    return (
        lambda rng, input_shape: (shape_of(input_shape), ()),
        lambda params, inputs, **_: function(inputs),
    )


def elementwise(fun: Callable[..., Any], **fun_kwargs: Any) -> Layer:
    """A layer with no parameters, which applies a function."""
    return _without_parameters(lambda shape: shape, lambda x: fun(x, **fun_kwargs))


Tanh = elementwise(jnp.tanh)
Relu = elementwise(relu)
Exp = elementwise(jnp.exp)
LogSoftmax = elementwise(log_softmax, axis=-1)
Softmax = elementwise(softmax, axis=-1)
Softplus = elementwise(softplus)
Sigmoid = elementwise(sigmoid)
Elu = elementwise(elu)
LeakyRelu = elementwise(leaky_relu)
Selu = elementwise(selu)
Gelu = elementwise(gelu)
Identity = elementwise(lambda x: x)
Flatten = _without_parameters(
    lambda shape: (shape[0], math.prod(shape[1:])), lambda x: jnp.reshape(x, (len(x), -1))
)
FanInSum = _without_parameters(lambda shapes: shapes[0], sum)


def FanOut(num: int) -> Layer:
    """A layer that gives several copies of its input."""
    return _without_parameters(lambda shape: [shape] * num, lambda x: [x] * num)


def FanInConcat(axis: int = -1) -> Layer:
    """A layer that joins its inputs along an axis."""

    def shape_of(shapes: Any) -> tuple[int, ...]:
        joined = list(shapes[0])
        joined[axis] = sum(shape[axis] for shape in shapes)
        return tuple(joined)

    return _without_parameters(shape_of, lambda xs: jnp.concatenate(xs, axis))


def Dropout(rate: float, mode: str = "train") -> Layer:
    """As in JAX, `rate` is the chance that an element is kept."""

    def apply(params: Any, inputs: Any, rng: Any = None, **_: Any) -> Any:
        if rng is None:
            raise ValueError("Dropout needs a key: call apply(params, inputs, rng=key)")
        if mode != "train":
            return inputs
        return jnp.where(random.bernoulli(rng, rate, inputs.shape), inputs / rate, 0)

    return Identity[0], apply


def _keys(rng: Any, count: int) -> Any:
    return [None] * count if rng is None else random.split(rng, count)


def serial(*layers: Layer) -> Layer:
    """Layers that are applied one after another."""

    def init(rng: Any, input_shape: Any) -> tuple[Any, Any]:
        params = []
        for init_layer, _ in layers:
            rng, key = random.split(rng)
            input_shape, layer_params = init_layer(key, input_shape)
            params.append(layer_params)
        return input_shape, params

    def apply(params: Any, inputs: Any, rng: Any = None, **kwargs: Any) -> Any:
        for (_, apply_layer), own, key in zip(layers, params, _keys(rng, len(layers))):
            inputs = apply_layer(own, inputs, rng=key, **kwargs)
        return inputs

    return init, apply


def parallel(*layers: Layer) -> Layer:
    """Applies each layer to its own input."""

    def init(rng: Any, input_shape: Any) -> tuple[Any, Any]:
        keys = _keys(rng, len(layers))
        shapes, params = zip(*(f(k, shape) for (f, _), k, shape in zip(layers, keys, input_shape)))
        return shapes, params

    def apply(params: Any, inputs: Any, rng: Any = None, **kwargs: Any) -> Any:
        rows = zip(layers, params, inputs, _keys(rng, len(layers)))
        return [f(own, x, rng=key, **kwargs) for (_, f), own, x, key in rows]

    return init, apply


def shape_dependent(make_layer: Callable[[Any], Layer]) -> Layer:
    """A layer that is made once its input's shape is known."""
    return (
        lambda rng, input_shape: make_layer(input_shape)[0](rng, input_shape),
        lambda params, inputs, **kwargs: make_layer(inputs.shape)[1](params, inputs, **kwargs),
    )
