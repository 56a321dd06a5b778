"""Large stiff systems against CVODE at equal error, and what their size and gradient cost."""

import ctypes
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from harness import Race, address, best_in_turns, best_seconds, native_library, threads

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import diffeq

WANTED_ERROR, END_TIME = 1e-4, 10.0
TOLERANCES = 10.0 ** -np.arange(3, 10, 0.25)
FIRST_TRIED, SLOW_SECONDS = 10, 1.0
SPECIES, REACTIONS = 500, 2000
LIBRARIES = "-lsundials_cvode -lsundials_nvecserial -lsundials_sunlinsolklu"


class System(NamedTuple):
    """`rates` is for Ebbtide, and what follows it for native/large.c, whose state is y[order]."""

    start: Any
    parameters: Any
    rates: Callable[[Any, Any], Any]
    order: Any
    table: Any
    rows: Any  # Of each term of the Jacobian, as are the columns.
    columns: Any


def brusselator(shape: tuple[int, ...]) -> System:
    def rates(y: Any, diffusion: Any) -> Any:
        u, v = y.reshape(2, *shape)
        du, dv = (sum(jnp.roll(x, *shift) for shift in shifts) - len(shifts) * x for x in (u, v))
        changes = [1 + u * u * v - 4 * u + diffusion * du, 3 * u - u * u * v + diffusion * dv]
        return jnp.stack(changes).ravel()

    shifts = [(step, axis) for axis in range(len(shape)) for step in (-1, 1)]
    waves = np.prod(np.sin(2 * np.pi * np.indices(shape) / shape[0]), axis=0)
    start = np.stack([1 + 0.5 * waves, 3 + 0 * waves]).ravel()
    cells = np.arange(waves.size)
    if len(shape) == 1:  # A ring folded in half is a narrow band.
        cells = np.argsort(np.minimum(2 * cells, 2 * (waves.size - cells) - 1) + (cells == 0))
    places = np.argsort(cells).reshape(shape)
    table = np.stack([np.roll(places, *shift).ravel()[cells] for shift in shifts], 1)
    u = 2 * np.arange(waves.size)[:, None]
    rows = np.hstack([u, u, u + 1, u + 1, u + 0 * table, u + 1 + 0 * table])
    columns = np.hstack([u, u + 1, u, u + 1, 2 * table, 2 * table + 1])
    order = np.stack([cells, cells + waves.size], 1).ravel()
    return System(start, np.array(shape[0] ** 2 / 50), rates, order, table, rows, columns)


def network() -> System:
    """Reversible reactions A + B <> C + D among near species, a fifth with a common cofactor."""
    rng = np.random.default_rng(0)
    half = REACTIONS // 2
    table = (np.arange(half)[:, None] // 2 + rng.integers(-15, 16, (half, 4))) % SPECIES
    table[::5, 1::2] = rng.integers(0, 6, (half // 5, 2))
    table = np.vstack([table, table[:, ::-1]])
    first, second, *products = np.ascontiguousarray(table.T)

    def rates(y: Any, constants: Any) -> Any:
        flow = constants * y[first] * y[second]
        gains = jnp.zeros(SPECIES).at[products[0]].add(flow).at[products[1]].add(flow)
        return gains.at[first].add(-flow).at[second].add(-flow)

    constants = np.tile(10 ** rng.uniform(-2, 4, half), 2) * rng.uniform(0.5, 2, REACTIONS)
    start, terms = rng.uniform(0.1, 1, SPECIES), (np.repeat(table, 2, 1), np.tile(table[:, :2], 4))
    return System(start, constants, rates, np.arange(SPECIES), table, *terms)


class Model(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("size", "count", "each", "half_width")),
        *((name, ctypes.c_void_p) for name in ("table", "slots", "starts", "rows", "rates")),
        ("diffusion", ctypes.c_double),
    )


def by_cvode(c: ctypes.CDLL, system: System, tolerance: float) -> Callable[[], Any]:
    n, rows, columns = len(system.start), system.rows.ravel(), system.columns.ravel()
    width = int(np.abs(rows - columns).max())
    width = width if width < 20 else 0
    keys, slots = np.unique(
        np.append(columns * n + rows, np.arange(n) * (n + 1)), return_inverse=True
    )
    if width:
        slots = columns * (3 * width + 1) + rows - columns + 2 * width
    lists = system.table, slots, np.searchsorted(keys, n * np.arange(n + 1)), keys % n
    arrays = [np.ascontiguousarray(items, np.intc) for items in lists]
    is_mesh = system.parameters.ndim == 0
    last = (None, float(system.parameters)) if is_mesh else (address(system.parameters), 0)

    def solve() -> Any:
        model = Model(n, *system.table.shape, width, *map(address, arrays), *last)
        y = system.start[system.order]
        numbers = map(ctypes.c_double, (END_TIME, tolerance, tolerance))
        failed = c.large_solve(ctypes.byref(model), address(y), *numbers) < 0
        return y * np.nan if failed else y[np.argsort(system.order)]

    return solve


def our_end(system: System, method: Any, tolerance: float, parameters: Any) -> Any:
    term = diffeq.ODETerm(lambda t, y, args: system.rates(y, args))
    control = diffeq.PredictiveController(tolerance, tolerance)
    return diffeq.diffeqsolve(
        term, method, 0, END_TIME, None, system.start, parameters, stepsize_controller=control
    ).ys[0]


def by_us(system: System, method: Any, tolerance: float) -> Callable[[], Any]:
    """Each solve traces, analyses and compiles afresh, as CVODE's orders its matrix afresh."""
    return lambda: our_end(system, method, tolerance, system.parameters)


def seconds_at_loosest(make: Callable[[float], Callable[[], Any]], exact: Any) -> float:
    """The time at a tolerance that meets the error, where the next looser one does not.

    Errors go about as the tolerance, which guides the search. Slow solves are timed only in it.
    """
    seconds: dict[int, float] = {}
    fails, meets, place = -1, len(TOLERANCES), FIRST_TRIED
    while meets - fails > 1:
        solve, start = make(float(TOLERANCES[place])), time.perf_counter()
        error = np.max(np.abs(np.asarray(solve()) / exact - 1))
        excess = np.nan_to_num(error / WANTED_ERROR, nan=10)
        seconds[place] = time.perf_counter() - start
        fails, meets = (place, meets) if excess > 1 else (fails, place)
        place = min(max(place + math.ceil(4 * math.log10(excess)), fails + 1), meets - 1)
    if seconds[meets] > SLOW_SECONDS:
        return seconds[meets]
    return best_seconds(make(float(TOLERANCES[meets])))


def seconds_of(*solves: Callable[[], Any]) -> list[float]:
    return best_in_turns(*(functools.partial(best_seconds, s, 0) for s in solves), rounds=2)


def races_on(c: ctypes.CDLL, name: str, system: System) -> Iterator[Race]:
    exact = np.asarray(by_us(system, diffeq.Rodas5P(), 1e-8)())
    makers = [functools.partial(by_us, system, m) for m in (diffeq.Rodas5P(), diffeq.BDF())]
    makers.append(functools.partial(by_cvode, c, system))
    *ours, theirs = (seconds_at_loosest(make, exact) for make in makers)
    yield Race(f"{name}, to an error of 1e-4", "CVODE", min(ours), theirs, 1.5)


def gradient_race(system: System) -> Race:
    loss = lambda rates: jnp.sum(our_end(system, diffeq.Rodas5P(), 1e-6, rates) ** 2)
    both = (
        functools.partial(ebbtide.jit(f), system.parameters) for f in (ebbtide.grad(loss), loss)
    )
    gradient, solve = seconds_of(*both)
    return Race("The network's gradient in 2,000 rates", "Five solves", gradient, 5 * solve, 1)


def growth_race() -> Race:
    lines = (by_us(brusselator((cells,)), diffeq.Rodas5P(), 1e-6) for cells in (100_000, 10_000))
    long, short = seconds_of(*lines)
    return Race("A line of 200,000 states", "Ten lines of 20,000", long, 10 * short, 0.67)


def races() -> list[Race]:
    c = native_library("large", "-I/usr/include/suitesparse", LIBRARIES)
    systems = {
        "A line of 20,000 states": brusselator((10_000,)),
        "A square of 20,000 states": brusselator((100, 100)),
        "A network of 500 species": network(),
    }
    with threads(1):
        found = [race for name, system in systems.items() for race in races_on(c, name, system)]
        return [*found, gradient_race(network()), growth_race()]
