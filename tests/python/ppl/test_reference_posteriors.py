"""NUTS with its default settings, against the moments that posteriordb has from long runs of Stan.

The data are not ours to ship: set POSTERIORDB to a checkout of stan-dev/posteriordb.
"""

import functools
import json
import os
import runpy
import warnings
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import ebbtide
from ebbtide.ppl.infer import MCMC, NUTS, ConvergenceWarning

MODELS = runpy.run_path(str(Path(__file__).with_name("reference_models.py")))["MODELS"]
DATABASE = Path(os.environ.get("POSTERIORDB", ""), "posterior_database")
SUMMARIES = DATABASE / "reference_posteriors" / "summary_statistics"
NAMES = sorted(path.stem for path in SUMMARIES.glob("mean_value/mean_value/*.json"))
# In the model of one compartment, their density falls off as a cube along a ridge.
NO_VARIANCE = {"K_m", "V_m"}
pytestmark = pytest.mark.skipif(not NAMES, reason="POSTERIORDB names no checkout of posteriordb")


def reference(name, moment):
    summary = json.loads((SUMMARIES / moment / moment / f"{name}.json").read_text())
    return summary["names"], np.array(summary[moment])


def data_set(name):
    with zipfile.ZipFile(DATABASE / "data" / "data" / f"{name}.json.zip") as archive:
        raw = json.loads(archive.read(f"{name}.json"))
    return {key: np.asarray(x) if isinstance(x, list) else x for key, x in raw.items()}


def element(samples, label):
    """The draws that Stan calls `beta[2]`, chain by chain."""
    site, _, place = label.removesuffix("]").partition("[")
    return np.asarray(samples[site], float)[..., int(place) - 1] if place else samples[site]


class Outcome(NamedTuple):
    shift: float  # The worst error in a mean, in reference deviations.
    spread: float  # The worst relative error in a deviation.
    best_shift: float  # Of the chain that is nearest by itself.
    troubles: tuple[str, ...]

    @property
    def agrees(self):
        return self.shift < 0.2 and self.spread < 0.25


@functools.cache
def outcome(name, seed=0):
    data, model = name.split("-")
    mcmc = MCMC(NUTS(MODELS[model]), 1000, 1000, num_chains=4, progress_bar=False)
    with (
        ebbtide.enable_x64(),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        mcmc.run(ebbtide.random.key(seed), **data_set(data))
    labels, mean = reference(name, "mean_value")
    deviation = np.sqrt(reference(name, "mean_squared_value")[1] - mean**2)
    draws = np.stack([element(mcmc.get_samples(True), label) for label in labels], -1)
    scores = (draws - mean) / deviation
    return Outcome(
        abs(scores.mean((0, 1))).max(),
        abs(scores.std((0, 1)) - 1)[[label not in NO_VARIANCE for label in labels]].max(),
        abs(scores.mean(1)).max(1).min(),
        mcmc.health.troubles,
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_fit_agrees_or_warns_of_a_chain_in_a_minor_mode(name):
    fit = outcome(name)
    assert fit.agrees or ("r_hat" in fit.troubles and fit.best_shift < 0.4)


def test_healthy_fits_are_seldom_flagged():
    fits = [fit for fit in map(outcome, NAMES) if fit.agrees]
    assert sum(bool(fit.troubles) for fit in fits) < 0.05 * len(fits)
