"""Runs in the Stan samplers' environment: python sample.py SAMPLER PROGRAM DATA OUTPUT SITE...

Writes one chain for each seed, and the seconds that it took without compiling, to an .npz file.
"""

import json
import logging
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

WARMUP, DRAWS, SEEDS = 1000, 3000, (1, 2, 3)

Chain = Callable[[int], tuple[float, Callable[[str], Any]]]


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def with_cmdstan(program: Path, data: dict[str, Any]) -> Chain:
    import cmdstanpy

    cmdstanpy.utils.get_logger().setLevel(logging.ERROR)
    copy = Path(sys.prefix) / "models" / program.name  # It builds beside the source.
    copy.parent.mkdir(exist_ok=True)
    if not copy.exists() or copy.read_text() != program.read_text():
        shutil.copy(program, copy)
    model = cmdstanpy.CmdStanModel(stan_file=copy, stanc_options={"O1": True})

    def chain(seed: int) -> tuple[float, Any]:
        options = {"iter_warmup": WARMUP, "iter_sampling": DRAWS, "show_progress": False}
        fit = model.sample(data, chains=1, seed=seed, **options)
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
    import stanli

    bridged = stanli.bridgestan_model(program, data=data)
    library = nutpie._lib.StanLibrary(str(bridged.lib_path))
    blank = dict.fromkeys(["dims", "_coords", "model", "data"])
    model = nutpie.compile_stan.CompiledStanModel(code="", library=library, **blank)
    model = model.with_data(**json.loads(bridged.data))

    def chain(seed: int) -> tuple[float, Any]:
        options = {"chains": 1, "tune": WARMUP, "draws": DRAWS, "progress_bar": False}
        # The raw trace leaves out the time that building an xarray takes.
        seconds, _ = timed(
            lambda: nutpie.sample(model, seed=seed, return_raw_trace=True, **options)
        )
        posterior = nutpie.sample(model, seed=seed, **options).posterior
        return seconds, lambda site: posterior[site].values[0]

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


def main(sampler: str, program: str, data: str, output: str, *sites: str) -> None:
    samplers = {"CmdStan": with_cmdstan, "stanli": with_stanli, "nutpie": with_nutpie}
    chain = {**samplers, "source": from_source}[sampler](
        Path(program), json.loads(Path(data).read_text())
    )
    runs = [chain(seed) for seed in SEEDS]
    draws = [np.column_stack([read(site) for site in sites]) for _, read in runs]
    np.savez(output, seconds=[seconds for seconds, _ in runs], draws=draws)


if __name__ == "__main__":
    main(*sys.argv[1:])
