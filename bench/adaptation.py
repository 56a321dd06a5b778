"""Ways to adapt the mass, on posteriordb's models: python adaptation.py REFERENCE [WAY...]

It counts gradients, so the figures do not depend on the machine's speed.
"""

import importlib
import json
import statistics
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ebbtide
import ebbtide.compat
from ebbtide import ppl
from ebbtide.ppl.diagnostics import effective_sample_size
from ebbtide.ppl.infer import MCMC, NUTS

SEEDS, WARMUP, DRAWS = 40, 1000, 2000


class Outcome(NamedTuple):
    efficiency: float
    divergences: int
    agrees: bool


def outcome(kernel: NUTS, seed: int, data: dict[str, Any], moments: dict[str, Any]) -> Outcome:
    mcmc = MCMC(kernel, WARMUP, DRAWS, progress_bar=False)
    mcmc.warmup(ebbtide.random.key(seed), extra_fields=["num_steps"], collect_warmup=True, **data)
    gradients = int(mcmc.get_extra_fields()["num_steps"].sum())
    mcmc.run(mcmc.post_warmup_state.rng_key, extra_fields=["num_steps"], **data)
    fields, samples = mcmc.get_extra_fields(), mcmc.get_samples()
    gradients += int(fields["num_steps"].sum())
    draws = np.column_stack([samples[site] for site in moments])
    mean, sd = (np.concatenate([site[key] for site in moments.values()]) for key in ("mean", "sd"))
    shift, spread = np.abs(draws.mean(0) - mean) / sd, np.abs(draws.std(0) / sd - 1)
    size = float(np.min(np.asarray(effective_sample_size(draws[None]))))
    agrees = bool(shift.max() < 0.2 and spread.max() < 0.25)
    return Outcome(1000 * size / gradients, int(fields["diverging"].sum()), agrees)


def cells(outcomes: list[Outcome]) -> str:
    good = [each for each in outcomes if each.agrees]
    efficiency = statistics.median([each.efficiency for each in good] or [0])
    divergences = sum(each.divergences for each in good)
    return f"{efficiency:.3g} | {divergences} | {len(outcomes) - len(good)}"


def print_row(
    title: str, model: Any, options: Any, data: Any, moments: Any, ways: list[str]
) -> None:
    kernels = (NUTS(model, **options, mass_adaptation=way) for way in ways)
    parts = (cells([outcome(k, seed, data, moments) for seed in range(SEEDS)]) for k in kernels)
    print(f"| {title} |", " | ".join(parts), "|", flush=True)


def normals(scales: Any) -> None:
    ppl.sample("x", ppl.distributions.Normal(0, scales))


def main(reference: Path, ways: list[str]) -> None:
    ebbtide.compat.install()
    sys.path.insert(0, str(reference))
    moments = json.loads((reference / "posterior_moments.json").read_text())
    print("| Posterior |", *(f'`"{way}"`: effective | Divergent | Lost |' for way in ways))
    for name, (model, options) in importlib.import_module("posteriors").MODELS.items():
        dataset = name.split("-")[0]
        raw = json.loads((reference / "posteriordb" / f"{dataset}.json").read_text())
        data = {key: np.asarray(x) if isinstance(x, list) else x for key, x in raw.items()}
        print_row(f"`{dataset}`", model, options, data, moments[name], ways)
    scales = np.logspace(-2, 2, 100)
    exact = {"x": {"mean": 0 * scales, "sd": scales}}
    print_row("100 normals, of scales 0.01 to 100", normals, {}, {"scales": scales}, exact, ways)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["auto", "draws"])
