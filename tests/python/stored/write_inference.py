"""Writes inference.zip, with a build that writes MCMC checkpoint 3 and saved fit 1.

The stored one is from before the default mass could have directions. It is never written again.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import stored_objects as objects

from ebbtide import random
from ebbtide.ppl import infer


def write_files():
    key = random.key(0)
    objects.sampler(checkpoint="warming.state", stop_at=100).run(key, 2.0)
    kernel = infer.NUTS(objects.model, mass_adaptation="low_rank")
    options = {"progress_bar": False, "checkpoint": "low_rank.state", "stop_at": 100}
    infer.MCMC(kernel, 200, 2000, **options).run(key, 2.0)

    batches = objects.sampler(draws=400, stream_to="draws", checkpoint="batch.state")
    batches.run(key, 2.0)
    batches.post_warmup_state, batches.stop_at = batches.last_state, 150
    batches.run(key, 2.0)

    mcmc = objects.sampler(draws=100, num_chains=2)
    mcmc.run(key, 2.0, extra_fields=["num_steps"])
    mcmc.to_fit().save("fit.npz")
    np.save("centre.npy", mcmc.get_samples(True)["centre"])


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("inference")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_files()
        shutil.make_archive(str(archive), "zip", folder)
