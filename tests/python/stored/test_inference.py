"""Checkpoints of version 3 and fits of version 1, as their first builds wrote them, still open."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import ebbtide.ppl.distributions as dist
from ebbtide import ppl
from ebbtide.ppl import infer


def model(y):
    centre = ppl.sample("centre", dist.Normal())
    ppl.deterministic("double", 2 * centre)
    ppl.sample("y", dist.Normal(centre, 1), obs=y)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(Path(__file__).with_name("inference.zip")) as archive:
        archive.extractall()


@pytest.mark.parametrize(
    ("path", "options"),
    [("warming.state", {}), ("low_rank.state", {"mass_adaptation": "low_rank"})],
)
def test_a_checkpoint_from_warmup_resumes_and_is_saved_again(path, options):
    for stop_at in (150, None):
        settings = {"progress_bar": False, "checkpoint": path, "stop_at": stop_at}
        mcmc = infer.MCMC(infer.NUTS(model, **options), 200, 2000, **settings)
        mcmc.resume(path, 2.0)
    draws = np.asarray(mcmc.get_samples()["centre"])
    assert (draws.mean(), draws.var()) == pytest.approx((1, 0.5), abs=0.1)


def test_a_further_batch_resumes():
    first = np.load("draws/centre.npy")
    mcmc = infer.MCMC(infer.NUTS(model), 200, 400, progress_bar=False, stream_to="draws")
    mcmc.resume("batch.state", 2.0)
    whole = np.load("draws/centre.npy")
    np.testing.assert_array_equal(whole[:550], first)
    np.testing.assert_array_equal(whole[400:, 0], mcmc.get_samples()["centre"])
    assert mcmc.last_state.i == 1000


def test_a_fit_loads():
    fit = infer.Fit.load("fit.npz")
    np.testing.assert_array_equal(fit.samples["centre"], np.load("centre.npy"))
    assert fit.extra_fields["num_steps"].shape == (2, 100)
    assert fit.health.num_steps == 200 and fit.health.sites["centre"].r_hat == fit.health.r_hat
