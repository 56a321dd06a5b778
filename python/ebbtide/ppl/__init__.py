"""Probabilistic programming, with the interface of NumPyro."""

from ebbtide.ppl import diagnostics, distributions, handlers, infer, optim, util
from ebbtide.ppl.distributions.distribution import enable_validation, validation_enabled
from ebbtide.ppl.infer.inspect import render_model
from ebbtide.ppl.primitives import (
    deterministic,
    factor,
    get_mask,
    module,
    param,
    plate,
    plate_stack,
    prng_key,
    sample,
    subsample,
)
from ebbtide.ppl.util import enable_x64, set_host_device_count, set_platform

__all__ = [
    "deterministic",
    "diagnostics",
    "distributions",
    "enable_validation",
    "enable_x64",
    "factor",
    "get_mask",
    "handlers",
    "infer",
    "module",
    "optim",
    "param",
    "plate",
    "plate_stack",
    "prng_key",
    "render_model",
    "sample",
    "set_host_device_count",
    "set_platform",
    "subsample",
    "util",
    "validation_enabled",
]
