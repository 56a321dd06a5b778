"""Time the chosen cases in a given Python, and add the figures to a JSON file.

    python run.py ours.json --python VENV/bin/python --side ebbtide --core 1
    python run.py peers.json --python PEERS/bin/python --side peers --core 1 --cases 'linalg.*'
    python run.py numpy.json --side numpy --core 1
    python compare.py ours.json peers.json

Each area's cases share a process. One that crashes or overruns is recorded as failed, and a new
process takes up the rest.
"""

import argparse
import fnmatch
import gc
import importlib
import json
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # Only the chosen Python need have NumPy.
    from suite import Case

Record = dict[str, Any]

HERE = Path(__file__).resolve().parent
AREAS = sorted(path.stem.removesuffix("_cases") for path in HERE.glob("*_cases.py"))
THREAD_SETTINGS = [f"{name}_NUM_THREADS" for name in ("EBBTIDE", "OMP", "OPENBLAS", "MKL")]
BATCH_SECONDS = 0.01  # Quick calls are timed in batches at least this long.
ENOUGH_SECONDS = 0.4  # Slow calls get fewer repeats.
WALL_ALLOWANCE = 20  # Times the CPU limit, for a case that hangs without computing.
MARK = "wide-suite:"


def cpu_seconds() -> float:
    """Not time.process_time, which Linux advances only in ticks while a CPU timer is set."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def leaves(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        return [leaf for part in value for leaf in leaves(part)]
    return [] if value is None else [value]


def digest(result: object) -> list[float]:
    """The count, norm and projection on a fixed direction of all the numbers in a result."""
    import numpy as np

    parts = [np.asarray(leaf, dtype=float).ravel() for leaf in leaves(result)]
    values = np.concatenate([np.zeros(0), *parts])
    finite = values[np.isfinite(values)]
    direction = np.arange(finite.size) * 0.6180339887498949 % 1 * 2 - 1
    # Not by BLAS, whose threads would go on spinning while the case is timed.
    return [finite.size, float(np.sqrt((finite**2).sum())), float((finite * direction).sum())]


def timed(
    call: Callable[[], object], count: int, clock: Callable[[], float]
) -> tuple[float, object]:
    start = clock()
    for _ in range(count):
        result = call()
    for leaf in leaves(result):
        if hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    return (clock() - start) / count, result


def measure(case: "Case", options: argparse.Namespace) -> Record:
    clock = cpu_seconds if options.clock == "cpu" else time.perf_counter
    if "jax" in sys.modules or case.takes_namespace:
        importlib.import_module("jax").config.update("jax_enable_x64", case.x64)
    if case.takes_namespace:
        call = case.build(
            xp=importlib.import_module("numpy" if options.side == "numpy" else "jax.numpy")
        )
    else:
        call = case.build()
    first, result = timed(call, 1, clock)
    summary = digest(result)
    del result
    gc.collect()
    count, spent, times = 1, 0.0, []
    while len(times) < options.repeats and spent < ENOUGH_SECONDS:
        seconds = timed(call, count, clock)[0]
        spent += seconds * count
        if seconds * count < BATCH_SECONDS / 2:
            count = min(20 * count, int(BATCH_SECONDS / max(seconds, 1e-9)))
        else:
            times.append(seconds)
    return {"warm_s": min(times), "first_s": first, "digest": summary, "tolerance": case.tolerance}


def work(options: argparse.Namespace) -> None:
    """Runs in the chosen Python. The timers' signals end it even inside native code."""
    from suite import CASES

    def send(name: str, record: Record | None) -> None:
        print(f"\n{MARK}{json.dumps([name, record])}", flush=True)

    importlib.import_module(f"{options.worker}_cases")
    gc.freeze()  # Or each collection walks everything that was imported.
    for name, case in CASES.items():
        chosen = any(fnmatch.fnmatchcase(name, pattern) for pattern in options.cases)
        if not chosen or name in options.done:
            continue
        if options.side == "numpy" and not case.takes_namespace:
            continue
        send(name, None)
        if options.clock == "cpu":
            signal.setitimer(signal.ITIMER_PROF, options.timeout)
        allowance = WALL_ALLOWANCE if options.clock == "cpu" else 1
        signal.setitimer(signal.ITIMER_REAL, options.timeout * allowance)
        try:
            send(name, measure(case, options))
        except Exception as error:
            send(name, {"error": f"{type(error).__name__}: {error}"[:300]})


def run_area(area: str, options: argparse.Namespace) -> Iterator[tuple[str, Record]]:
    """Yields (name, record) for each chosen case of an area."""
    launcher = ["-m", "ebbtide", "run"] if options.side == "ebbtide" else []
    command = [options.python, *launcher, str(HERE / "run.py"), *sys.argv[1:], "--worker", area]
    done = []
    while True:
        running = None
        with subprocess.Popen([*command, "--done", *done], stdout=subprocess.PIPE) as worker:
            for line in map(bytes.decode, worker.stdout):
                if line.startswith(MARK):
                    name, record = json.loads(line.removeprefix(MARK))
                    running = name if record is None else None
                    if record is not None:
                        done.append(name)
                        yield name, record
        if running is None:
            if worker.returncode:
                yield f"{area}.(process)", {"error": f"exit status {worker.returncode}"}
            return
        overran = -worker.returncode in (signal.SIGPROF, signal.SIGALRM)
        reason = f"over {options.timeout:g} s" if overran else f"exit status {worker.returncode}"
        done.append(running)
        yield running, {"error": reason}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path, help="JSON file; other cases in it are kept")
    parser.add_argument("--python", default=sys.executable, help="the interpreter to time")
    parser.add_argument("--side", choices=["ebbtide", "peers", "numpy"], default="ebbtide")
    parser.add_argument("--cases", nargs="+", default=["*"], help="patterns, as in 'linalg.qr*'")
    parser.add_argument("--clock", choices=["cpu", "wall"], default="cpu")
    parser.add_argument("--core", type=int, help="pin to this core, with one thread")
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--timeout", type=float, default=40, help="seconds for each case")
    parser.add_argument("--keep-best", action="store_true", help="keep a better earlier time")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    parser.add_argument("--done", nargs="*", default=[], help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    options = parse()
    if options.worker:
        return work(options)
    if options.core is not None:
        os.sched_setaffinity(0, {options.core})
        os.environ.update(dict.fromkeys(THREAD_SETTINGS, "1"))
    records = json.loads(options.output.read_text()) if options.output.exists() else {}
    for area in AREAS:
        if not any(fnmatch.fnmatchcase(area, p.partition(".")[0]) for p in options.cases):
            continue
        records.pop(f"{area}.(process)", None)
        for name, record in run_area(area, options):
            if options.keep_best and "warm_s" in record and "warm_s" in records.get(name, {}):
                record["warm_s"] = min(record["warm_s"], records[name]["warm_s"])
            records[name] = record | {"clock": options.clock}
            options.output.write_text(json.dumps(records, indent=1))
            print(f"{name:44}", record.get("error") or f"{record['warm_s']:.3g} s", flush=True)


if __name__ == "__main__":
    main()
