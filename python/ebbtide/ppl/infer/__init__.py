"""Inference: MCMC, variational inference and prediction."""

from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide.ppl.infer import autoguide, reparam, util
from ebbtide.ppl.infer._calibration import Calibration, calibrate
from ebbtide.ppl.infer._cross_validation import CrossValidation, cross_validate
from ebbtide.ppl.infer._fit import Fit
from ebbtide.ppl.infer._health import ConvergenceWarning, Health, SiteHealth
from ebbtide.ppl.infer._many import FitTable, fit_many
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
from ebbtide.ppl.infer.hmc_gibbs import DiscreteHMCGibbs, HMCGibbs
from ebbtide.ppl.infer.importance import psis_diagnostic
from ebbtide.ppl.infer.initialization import (
    init_to_feasible,
    init_to_mean,
    init_to_median,
    init_to_sample,
    init_to_uniform,
    init_to_value,
)
from ebbtide.ppl.infer.mcmc import MCMC
from ebbtide.ppl.infer.mixed_hmc import MixedHMC
from ebbtide.ppl.infer.sa import SA
from ebbtide.ppl.infer.svi import SVI
from ebbtide.ppl.infer.util import initialize_model

__all__ = [
    "ELBO",
    "HMC",
    "MCMC",
    "NUTS",
    "SA",
    "SVI",
    "Calibration",
    "ConvergenceWarning",
    "CrossValidation",
    "DiscreteHMCGibbs",
    "Fit",
    "FitTable",
    "HMCGibbs",
    "Health",
    "MixedHMC",
    "Predictive",
    "RenyiELBO",
    "SiteHealth",
    "TraceEnum_ELBO",
    "TraceGraph_ELBO",
    "TraceMeanField_ELBO",
    "Trace_ELBO",
    "autoguide",
    "calibrate",
    "cross_validate",
    "fit_many",
    "init_to_feasible",
    "init_to_mean",
    "init_to_median",
    "init_to_sample",
    "init_to_uniform",
    "init_to_value",
    "initialize_model",
    "log_likelihood",
    "psis_diagnostic",
    "reparam",
    "util",
]

_publish(__name__)
