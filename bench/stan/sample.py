"""Runs in the Stan samplers' environment: python sample.py SAMPLER PROGRAM DATA MOMENTS OUTPUT

Writes the chains that find the posterior, and their seconds without compiling, to an .npz file.
MOMENTS is JSON text: each site's reference mean and standard deviation.
"""

import json
import logging
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

WARMUP, DRAWS = 1000, 3000
MOST_SEEDS, MOST_MISSES, BUDGET_SECONDS = 20, 3, 3.0
PATIENCE_SECONDS = 90  # A trapped chain can take many times longer than a sound one.

Chain = Callable[[int], tuple[float, Callable[[str], Any]]]


class Chains(NamedTuple):
    seconds: Any
    draws: Any
    misses: Any


def collect(chain: Chain, moments: dict[str, Any]) -> Chains:
    """One seed after another, until the budget is spent. Any sampler can be trapped in a minor
    mode by its start, so a chain that misses the reference is counted, and its time is not."""
    mean, sd = (np.concatenate([site[key] for site in moments.values()]) for key in ("mean", "sd"))
    times: list[float] = []
    found, misses = [], 0
    for seed in range(1, MOST_SEEDS + 1):
        try:
            seconds, read = chain(seed)
            draws = np.column_stack([read(site) for site in moments])
        except TimeoutError:
            draws = np.full((1, mean.size), np.inf)
        if np.max(np.abs(draws.mean(0) - mean) / sd) < 0.3:
            times.append(seconds)
            found.append(draws)
        else:
            misses += 1
        if sum(times) > BUDGET_SECONDS or (misses == MOST_MISSES and not found):
            break
    return Chains(times, found, misses)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def with_cmdstan(program: Path, data: dict[str, Any]) -> Chain:
    import cmdstanpy

    cmdstanpy.utils.get_logger().setLevel(logging.ERROR)
    copy = Path(sys.prefix) / "models" / program.name  # It builds beside the source, once.
    copy.parent.mkdir(exist_ok=True)
    if not copy.exists() or copy.read_text() != program.read_text():
        print(f"Compiling {program.name} for CmdStan, for this run and later ones", flush=True)
        shutil.copy(program, copy)
    model = cmdstanpy.CmdStanModel(stan_file=copy, stanc_options={"O1": True})

    def chain(seed: int) -> tuple[float, Any]:
        options = {"iter_warmup": WARMUP, "iter_sampling": DRAWS, "show_progress": False}
        fit = model.sample(data, chains=1, seed=seed, timeout=PATIENCE_SECONDS, **options)
        return fit.time[0]["total"], fit.stan_variable

    return chain


def with_stanli(program: Path, data: dict[str, Any]) -> Chain:
    import stanli

    model = stanli.Model(program, data, fast_math=True)

    def chain(seed: int) -> tuple[float, Any]:
        options = {"chains": 1, "warmup": WARMUP, "samples": DRAWS, "refresh": 0}
        seconds, fit = timed(lambda: model.sample(seed=seed, **options))
        return seconds, fit.__getitem__

    return chain


def with_nutpie(program: Path, data: dict[str, Any]) -> Chain:
    """Over stanli's BridgeStan interface, which needs no download of Stan's sources."""
    import nutpie
    import pyarrow
    import stanli

    bridged = stanli.bridgestan_model(program, data=data)
    library = nutpie._lib.StanLibrary(str(bridged.lib_path))
    blank = dict.fromkeys(["dims", "_coords", "model", "data"])
    model = nutpie.compile_stan.CompiledStanModel(code="", library=library, **blank)
    model = model.with_data(**json.loads(bridged.data))

    def chain(seed: int) -> tuple[float, Any]:
        options = {"chains": 1, "tune": WARMUP, "draws": DRAWS, "progress_bar": False}
        # The raw trace leaves out the time that building an xarray takes.
        start = time.perf_counter()
        job = nutpie.sample(model, seed=seed, return_raw_trace=True, blocking=False, **options)
        try:
            trace = job.wait(timeout=PATIENCE_SECONDS)
        except TimeoutError:
            job.cancel()
            raise
        seconds = time.perf_counter() - start
        kept = pyarrow.record_batch(trace.get_arrow_trace()[0][0]).slice(WARMUP)
        return seconds, lambda site: np.array(kept[site].to_pylist())

    return chain


def from_source(program: Path, data: dict[str, Any]) -> Chain:
    """stanli again, timed from the program's text to 1,000 draws."""
    import stanli

    def chain(seed: int) -> tuple[float, Any]:
        code = program.read_text()
        options = {"chains": 1, "seed": seed, "refresh": 0}
        seconds, fit = timed(lambda: stanli.Model(stan_code=code, data=data).sample(**options))
        return seconds, fit.__getitem__

    return chain


def main(sampler: str, program: str, data: str, moments: str, output: str) -> None:
    samplers = {"CmdStan": with_cmdstan, "stanli": with_stanli, "nutpie": with_nutpie}
    chain = {**samplers, "source": from_source}[sampler](
        Path(program), json.loads(Path(data).read_text())
    )
    np.savez(output, **collect(chain, json.loads(moments))._asdict())


if __name__ == "__main__":
    main(*sys.argv[1:])
