"""Results as the tables and the plot of the performance page."""

import os
import platform
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness import Race
from matplotlib.figure import Figure


def figures(number: float) -> str:
    return (
        f"{number:,.0f}" if number >= 100 else f"{number:.3g}" if number >= 10 else f"{number:.2f}"
    )


def duration(seconds: float) -> str:
    units = [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)]
    unit, size = next((pair for pair in units if seconds >= pair[1]), ("ns", 1e-9))
    return f"{figures(seconds / size)} {unit}" if seconds else "0"


def marked(text: str, holds: bool) -> str:
    return text if holds else f"**{text}, short**"


def table(heading: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def workload_row(name: str, result: dict[str, Any]) -> list[str]:
    ours, target, holds = result["ours"], result["target"], result["holds"]
    return [
        f"`{name}`",
        duration(ours["new_model_s"]),
        marked(f"{figures(result['new'])} ({target['new']})", holds["new"]),
        duration(ours["warm_s"]),
        marked(f"{figures(result['warm'])} ({target['warm']})", holds["warm"]),
        marked(f"{ours['growth_kb']:.0f} kB in {ours['models']:,}", holds["growth"]),
        marked(f"{ours['peak_mb']:.0f} ({target['peak_mb']})", holds["peak"]),
        f"{min(peer['peak_mb'] for peer in result['peers']):,.0f}",
    ]


def workloads_table(results: dict[str, Any]) -> str:
    heading = ["Workload", "New model", "Times faster", "Warm", "Times faster", "Growth"]
    heading += ["Peak MB", "Peer's peak"]
    return table(heading, (workload_row(name, result) for name, result in results.items()))


def race_row(race: Race) -> list[str]:
    ratio = figures(race.ratio) + ("" if race.target is None else f" ({race.target:.3g})")
    costs = race.ours, race.theirs
    times = [f"{figures(cost)} {race.unit}" if race.unit else duration(cost) for cost in costs]
    return [race.work, race.rival, *times, marked(ratio, not race.short)]


def races_table(races: list[dict[str, Any]]) -> str:
    heading = ["Work", "Rival", "Ebbtide", "Rival's time", "Times faster"]
    return table(heading, (race_row(Race(**race)) for race in races))


def breakdown_table(costs: dict[str, dict[str, float]]) -> str:
    parts = next(iter(costs.values()))
    rows = ([part.capitalize(), *(duration(c[part]) for c in costs.values())] for part in parts)
    return table(["Part", *(f"`{name}`" for name in costs)], rows)


def scaling_table(growth: dict[str, list[float]]) -> str:
    rows = ([job, *map(figures, factors)] for job, factors in growth.items())
    return table(["Ten times the", "Time grows by", "Peak bytes grow by"], rows)


def wide_row(result: dict[str, Any]) -> list[str]:
    cells = [
        marked(f"{figures(ratio)} ({target})", ratio >= target) if target else figures(ratio)
        for ratio, target in zip(result["figures"], result["targets"])
    ]
    name = {"peers": "The current peers", "numpy": "NumPy"}[result["rival"]]
    return [name, result["cores"], str(result["cases"]), *cells, f"`{result['worst']}`"]


def wide_table(results: list[dict[str, Any]]) -> str:
    heading = ["Rival", "Cores", "Cases", "Geometric mean", "Of heavy cases", "Worst", "Worst case"]
    return table(heading, map(wide_row, results))


def table_for(section: str, results: Any) -> str:
    special = {
        "workloads": workloads_table,
        "breakdown": breakdown_table,
        "scaling": scaling_table,
        "wide": wide_table,
    }
    return special.get(section, races_table)(results)


def machine() -> str:
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    processor = f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"
    vectors = "AVX-512" if "avx512f" in facts["flags"] else "AVX2"
    gcc = subprocess.check_output(["gcc", "-dumpfullversion"], text=True).strip()
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of an {processor} with {vectors}; {system}; gcc {gcc}."


def rewrite(page: Path, section: str, text: str) -> None:
    """Replaces what stands between the section's two comments."""
    between = re.compile(f"(<!-- {section} -->\n).*?(<!-- end -->)", re.DOTALL)
    page.write_text(between.sub(lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text()))


def plot_workloads(results: dict[str, Any], file: Path) -> None:
    figure = Figure(figsize=(9, 6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, kind, title in zip(panels, ("new", "warm"), ("A new model", "A warm run")):
        colours = ["tab:blue" if r["holds"][kind] else "tab:orange" for r in results.values()]
        axes.barh(list(results), [r[kind] for r in results.values()], color=colours, log=True)
        targets = [r["target"][kind] for r in results.values()]
        axes.plot(targets, list(results), "k|", markersize=12, label="target")
        axes.set(title=title, xlabel="times faster than the fastest peer")
        axes.set_xlim(left=min(1, *(r[kind] / 2 for r in results.values())))
    panels[0].invert_yaxis()
    panels[1].legend(loc="lower right")
    file.parent.mkdir(exist_ok=True)
    figure.savefig(file, dpi=90)
