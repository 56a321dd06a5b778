"""Print how many times faster one run of run.py was than the best of its rivals, worst first.

The exit status is 1 if a case failed, two answers differ, or a figure is below its threshold.
A case that failed or is missing on our side is a loss, and is left out of the geometric means.
"""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

HEAVY_SECONDS = 1e-3  # From here on, the cost of a call itself no longer matters.


def duration(seconds: float) -> str:
    unit, scale = next(u for u in (("s", 1), ("ms", 1e-3), ("us", 0)) if seconds >= u[1])
    return f"{seconds / (scale or 1e-6):.3g} {unit}"


def difference(ours: list[float], theirs: list[float]) -> float:
    """Roughly the relative error of one answer against the other, from their digests."""
    if ours[0] != theirs[0]:
        return float("inf")
    gap = max(abs(a - b) for a, b in zip(ours[1:], theirs[1:]))
    return gap / max(ours[1], theirs[1], 1e-300)


def judge(ours: dict[str, Any], rivals: list[dict[str, Any]]) -> tuple[float, str]:
    """The ratio (0 for a failure) and the rest of the row. The first rival gives the answer."""
    if "error" in ours:
        return 0.0, f"FAILED: {ours['error'].splitlines()[0][:80]}"
    if any(ours["clock"] != rival["clock"] for rival in rivals):
        sys.exit("the runs used different clocks")
    error = difference(ours["digest"], rivals[0]["digest"])
    if error > (sys.float_info.max if ours["tolerance"] is None else ours["tolerance"]):
        return 0.0, f"ANSWERS DIFFER by {error:.1e}"
    best = min(rivals, key=lambda rival: rival["warm_s"])
    times = [side[key] for key in ("warm_s", "first_s") for side in (ours, best)]
    return best["warm_s"] / ours["warm_s"], "".join(f"{duration(t):>11}" for t in times)


def mean(ratios: Iterable[float]) -> float:
    finished = [ratio for ratio in ratios if ratio]
    return statistics.geometric_mean(finished) if finished else 0.0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ours", type=Path)
    parser.add_argument("rivals", type=Path, nargs="+")
    parser.add_argument("--worst", type=float, default=0.9, help="the least ratio that passes")
    parser.add_argument("--mean", type=float, default=0, help="the least geometric mean")
    parser.add_argument("--heavy", type=float, default=0, help="the same, over the heavy cases")
    options = parser.parse_args()
    ours, rivals = json.loads(options.ours.read_text()), defaultdict(list)
    for path in options.rivals:
        for name, record in json.loads(path.read_text()).items():
            if "error" in record:
                print(f"{path.stem} failed on {name}: {record['error'].splitlines()[0][:60]}")
            else:
                rivals[name].append(record)
    if not rivals:
        sys.exit("there is nothing to compare")
    rows = sorted(
        (*judge(ours.get(name, {"error": "not run"}), rivals[name]), name) for name in rivals
    )
    heads = "".join(f"{head:>11}" for head in ("warm", "theirs", "first call", "theirs"))
    print(f"{'ratio':>8}  {'case':44}{heads}")
    by_area = defaultdict(list)
    for ratio, row, name in rows:
        print(f"{ratio:8.3g}  {name:44}{row}")
        by_area[name.partition(".")[0]].append(ratio)
    for area, ratios in sorted(by_area.items()):
        print(f"{area:10} geometric mean {mean(ratios):6.2f}, worst {min(ratios):.3g}")
    ratios = [row[0] for row in rows]
    heavy = [
        r for r, _, name in rows if min(one["warm_s"] for one in rivals[name]) >= HEAVY_SECONDS
    ]
    short = sum(not ratio or ratio < options.worst for ratio in ratios)
    print(
        f"geometric mean {mean(ratios):.2f} of {options.mean:g}; heavy {mean(heavy):.2f} of "
        f"{options.heavy:g}; {short} of {len(ratios)} below {options.worst:g}; "
        f"worst {ratios[0]:.3g}"
    )
    return int(short > 0 or mean(ratios) < options.mean or mean(heavy) < options.heavy)


if __name__ == "__main__":
    sys.exit(main())
