"""Standard test problems, for NumPy or Ebbtide. native/problems.h has the same ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

BODIES = 7


def lorenz(y: Any, xp: Any) -> Any:
    return xp.array([10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]])


def lotka_volterra(y: Any, xp: Any) -> Any:
    return xp.array([1.5 * y[0] - y[0] * y[1], y[0] * y[1] - 3 * y[1]])


def pleiades(state: Any, xp: Any) -> Any:
    x, y = state[:BODIES], state[BODIES : 2 * BODIES]
    ax, ay = [0.0] * BODIES, [0.0] * BODIES
    for i in range(BODIES):
        for j in range(i):
            dx, dy = x[j] - x[i], y[j] - y[i]
            square = dx * dx + dy * dy
            pull = 1 / (square * xp.sqrt(square))
            ax[i] += (j + 1) * (pull * dx)
            ay[i] += (j + 1) * (pull * dy)
            ax[j] -= (i + 1) * (pull * dx)
            ay[j] -= (i + 1) * (pull * dy)
    return xp.concatenate([state[2 * BODIES :], xp.array(ax + ay)])


def robertson(y: Any, xp: Any) -> Any:
    slow, medium, fast = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] * y[1]
    return xp.array([medium - slow, slow - medium - fast, fast])


def hires(y: Any, xp: Any) -> Any:
    reaction = 280 * y[5] * y[7]
    return xp.array(
        [
            -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
            1.71 * y[0] - 8.75 * y[1],
            -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
            8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
            -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
            -reaction + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
            reaction - 1.81 * y[6],
            1.81 * y[6] - reaction,
        ]
    )


class Problem(NamedTuple):
    rates: Callable[[Any, Any], Any]
    start: list[float]
    end_time: float
    stiff: bool = False


_PLEIADES_POSITIONS = [3, 3, -1, -3, 2, -2, 2, 3, -3, 2, 0, 0, -4, 4]
_PLEIADES_VELOCITIES = [0, 0, 0, 0, 0, 1.75, -1.5, 0, 0, 0, -1.25, 1, 0, 0]

# In the order that native/solvers.c numbers them.
PROBLEMS = {
    "Lorenz": Problem(lorenz, [1, 1, 1], 10),
    "Lotka-Volterra": Problem(lotka_volterra, [1, 1], 10),
    "Pleiades": Problem(pleiades, [*_PLEIADES_POSITIONS, *_PLEIADES_VELOCITIES], 3),
    "Robertson": Problem(robertson, [1, 0, 0], 1e5, stiff=True),
    "HIRES": Problem(hires, [1, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122, stiff=True),
}
