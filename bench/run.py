"""Measures Ebbtide and its rivals in one run, and rewrites the performance page from that."""

import argparse
import dataclasses
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import memory_plot
import report
from harness import BUILD, HERE

SECTIONS = (
    "workloads",
    "wide",
    "hosted",
    "c",
    "solvers",
    "large",
    "processes",
    "bari",
    "stan",
    "chains",
    "machine",
    "breakdown",
    "scaling",
    "memory",
)
NEED_REFERENCE = {"stan": "against_stan", "chains": "many_chains"}
DOCS = HERE.parent / "docs"


def measure(section: str, args: argparse.Namespace) -> Any:
    """Imports only what the section needs, as some map the peers' names onto Ebbtide."""
    if section == "workloads":
        import against_peers

        earlier = json.loads((BUILD / "workloads.json").read_text()) if args.only else {}
        names = args.only or against_peers.TARGETS
        return earlier | {name: against_peers.compare(name, args.peers) for name in names}
    if section == "wide":
        import against_wide

        return against_wide.compare(args.peers, args.cases)
    if section == "breakdown":
        import within

        return within.breakdown()
    if section == "scaling":
        import scaling

        return scaling.growth()
    if section in ("hosted", "processes"):
        races = __import__(f"against_{section}").races(args.peers)
    elif section in NEED_REFERENCE:
        races = __import__(NEED_REFERENCE[section]).races(args.reference, args.peers)
    else:
        module = {
            "c": "against_c",
            "solvers": "against_solvers",
            "large": "large_systems",
            "machine": "within",
        }[section]
        races = __import__(module).races()
    return [dataclasses.asdict(race) for race in races]


def run_section(section: str, args: argparse.Namespace) -> None:
    if section in NEED_REFERENCE and not (args.reference / "posteriors.py").exists():
        print(f"Skipping {section}: there are no reference posteriors in {args.reference}.")
        return
    if section == "memory":
        memory_plot.draw(args.peers, DOCS / "images" / "memory.png")
        return
    if section == "bari":
        import work_precision

        work_precision.draw(DOCS / "images" / "work-precision.png")
        image = "![Time against error for three stiff solvers](images/work-precision.png)"
        report.rewrite(DOCS / "performance.md", section, image)
        return
    results = measure(section, args)
    BUILD.mkdir(parents=True, exist_ok=True)
    (BUILD / f"{section}.json").write_text(json.dumps(results, indent=1))
    table = report.table_for(section, results)
    print(table, end="\n\n", flush=True)
    report.rewrite(DOCS / "performance.md", section, table)
    if section == "workloads":
        report.plot_workloads(results, DOCS / "images" / "speed.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="as given to install-peers")
    parser.add_argument(
        "--reference", type=Path, required=True, help="posteriordb's models and data"
    )
    parser.add_argument(
        "--section", choices=SECTIONS, help="default: each, in a process of its own"
    )
    parser.add_argument("--only", nargs="+", help="measure only these workloads again")
    parser.add_argument("--cases", nargs="+", default=["*"], help="patterns, for the wide suite")
    args = parser.parse_args()
    if args.section:
        run_section(args.section, args)
        return
    report.rewrite(DOCS / "performance.md", "hardware", report.machine())
    command = [sys.executable, *sys.argv, "--section"]
    failed = [name for name in SECTIONS if subprocess.run([*command, name]).returncode]
    if failed:
        sys.exit(f"These sections failed, and keep their earlier figures: {', '.join(failed)}")


if __name__ == "__main__":
    main()
