"""Inference: MCMC, variational inference and prediction."""

from ebbtide.ppl.infer import autoguide, reparam, util
from ebbtide.ppl.infer._predictive import Predictive, log_likelihood
from ebbtide.ppl.infer.elbo import (
    ELBO,
    RenyiELBO,
    Trace_ELBO,
    TraceEnum_ELBO,
    TraceGraph_ELBO,
    TraceMeanField_ELBO,
)
from ebbtide.ppl.infer.hmc import HMC, NUTS
from ebbtide.ppl.infer.hmc_gibbs import DiscreteHMCGibbs
from ebbtide.ppl.infer.initialization import (
    init_to_feasible,
    init_to_mean,
    init_to_median,
    init_to_sample,
    init_to_uniform,
    init_to_value,
)
from ebbtide.ppl.infer.mcmc import MCMC
from ebbtide.ppl.infer.sa import SA
from ebbtide.ppl.infer.svi import SVI

__all__ = [
    "ELBO",
    "HMC",
    "MCMC",
    "NUTS",
    "SA",
    "SVI",
    "DiscreteHMCGibbs",
    "Predictive",
    "RenyiELBO",
    "TraceEnum_ELBO",
    "TraceGraph_ELBO",
    "TraceMeanField_ELBO",
    "Trace_ELBO",
    "autoguide",
    "init_to_feasible",
    "init_to_mean",
    "init_to_median",
    "init_to_sample",
    "init_to_uniform",
    "init_to_value",
    "log_likelihood",
    "reparam",
    "util",
]
