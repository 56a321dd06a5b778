"""Problems of the Test Set for IVP Solvers (Mazzia and Magherini, University of Bari, release 2.4).
bari_references.json holds its published values at the end of each, and bari_emep.json the
constants of EMEP's reactions at 298 K."""

import json
import runpy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ebbtide.numpy as xp
from ebbtide import diffeq

HERE = Path(__file__).parent
REFERENCES = json.loads((HERE / "bari_references.json").read_text())
SMOG = json.loads((HERE / "bari_emep.json").read_text())
circuits = runpy.run_path(str(HERE / "bari_circuits.py"))


class Problem(NamedTuple):
    field: Any
    start: Any
    end_time: float
    small: float = 1  # atol, as a share of rtol.
    mass: Any = None
    jumps: Any = None
    published: Any = slice(None)
    start_time: float = 0

    def solve(self, solver, rtol):
        field = lambda t, y, args: self.field(t, y)
        has_mass = self.mass is not None
        term = diffeq.MassMatrixTerm(field, self.mass) if has_mass else diffeq.ODETerm(field)
        steps = diffeq.PIDController(rtol, rtol * self.small, jump_ts=self.jumps)
        start = np.array(self.start() if callable(self.start) else self.start, float)
        times = self.start_time, self.end_time, None
        return diffeq.diffeqsolve(
            term, solver, *times, start, stepsize_controller=steps, max_steps=None
        ).ys[0, self.published]


def reactions(text):
    """Mass action, from `rate: reactants > products` with species numbered from 1."""
    steps = [step.replace(":", ">").split(">") for step in text.split(";")]

    def field(t, y):
        change = [0.0] * len(y)
        for rate, reactants, products in steps:
            flow = float(rate)
            for species in reactants.split():
                flow = flow * y[int(species) - 1]
            for sign, side in (-1, reactants), (1, products):
                for species in side.split():
                    change[int(species) - 1] += sign * flow
        return xp.array(change)

    return field


hires = reactions("""0.0007: > 1; 1.71: 1 > 2; 0.43: 2 > 1; 8.32: 2 > 4; 8.32: 3 > 1; 1.71: 3 > 4;
    0.43: 4 > 3; 0.69: 4 > 6; 0.035: 5 > 3; 1.71: 5 > 6; 0.43: 6 > 5; 280: 6 8 > 7;
    0.43: 7 > 5 8; 0.69: 7 > 6 8; 0.69: 7 > 8""")
pollution = reactions("""0.35: 1 > 2 3; 26.6: 2 4 > 1; 12300: 5 2 > 1 6; 8.6e-4: 7 > 5 5 8;
    8.2e-4: 7 > 8; 15000: 7 6 > 5 8; 1.3e-4: 9 > 10 5 8; 24000: 9 6 > 11; 16500: 11 2 > 1 10 12;
    9000: 11 1 > 13; 0.022: 13 > 11 1; 12000: 10 2 > 14 1; 1.88: 14 > 7 5; 16300: 1 6 > 15;
    4.8e6: 3 > 4; 3.5e-4: 4 > 16; 0.0175: 4 > 3; 1e8: 16 > 6 6; 4.44e11: 16 > 3;
    1240: 17 6 > 18 5; 2.1: 19 > 2; 5.78: 19 > 1 3; 0.0474: 1 4 > 19; 1780: 19 1 > 20;
    3.12: 20 > 19 1""")
robertson = reactions("0.04: 1 > 2; 3e7: 2 2 > 2 3; 1e4: 2 3 > 1 3")


def pyrolysis(t, y):
    """The invariant stands for the second equation, or rounding would break it by 1% in the end."""
    decay, binding = 7.89e-10 * y[0], 1.1e7 * y[0] * y[2]
    fourth = binding - 1.13e3 * y[3]
    third = decay - 1.13e9 * y[1] * y[2] - fourth
    return xp.array([-decay - binding, y[2] + y[3] - y[1], third, fourth])


def ozone(t, y):
    """Light, humidity and deposition follow the time of day."""
    rows, place = SMOG["reactions"], {name: i for i, name in enumerate(SMOG["species"])}
    column = lambda key: np.array([row.get(key, 0.0) for row in rows], float)
    seconds = t % 86400
    is_day = (seconds >= 4 * 3600) & (seconds < 20 * 3600)
    latitude, declination = np.radians([50, 23.5])
    height = -xp.cos(np.pi * seconds / 43200) * np.cos(latitude) * np.cos(declination)
    height = xp.where(is_day, height + np.sin(latitude) * np.sin(declination), 1)
    light = xp.where(is_day | (column("light") == 0), xp.exp(-column("light") / height), 0)
    heat = (597.3 - 0.57 * (298 - 273.16)) * 18 / 1.986 * (1 / 298 - 1 / 273.16)
    humidity = 23 * xp.sin(2.43 - 7.93e-5 * seconds) + 66.5
    water = 61.078 * np.exp(-heat) / (1.38e-16 * 298) * humidity
    rates = column("rate") * light * xp.where(column("humid") > 0, water, 1)
    rates *= xp.where(is_day | (column("deposit") == 0), 1, 0.25)
    pairs = np.array([[*map(place.get, row["of"]), -1, -1][:2] for row in rows])
    changes = np.array([[row["changes"].get(name, 0) for row in rows] for name in place], float)
    return changes @ (rates * xp.prod(xp.append(y, 1)[pairs], axis=1))


def oregonator(t, y):
    first = 77.27 * (y[1] + y[0] * (1 - 8.375e-6 * y[0] - y[1]))
    return xp.array([first, (y[2] - (1 + y[0]) * y[1]) / 77.27, 0.161 * (y[0] - y[2])])


def van_der_pol(t, y):
    return xp.array([y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]])


def pleiades(t, y):
    places = y[:14].reshape(2, 7)
    apart = places[:, None, :] - places[:, :, None]
    cubes = (xp.sum(apart**2, 0) + xp.eye(7)) ** 1.5
    return xp.concatenate([y[14:], xp.sum(xp.arange(1, 8) * apart / cubes, 2).ravel()])


DIODES = np.array([[1, 0, -1, 0, -1], [0, -1, 0, 1, -1], [0, 1, 1, 0, 1], [-1, 0, 0, -1, 1]], float)


def ring_modulator(t, y):
    signal, carrier = 0.5 * xp.sin(2e3 * np.pi * t), 2 * xp.sin(2e4 * np.pi * t)
    through = 40.67286402e-9 * xp.expm1(17.7493332 * (DIODES @ y[2:7] + DIODES[:, 4] * carrier))
    signs, coils = np.array([1, -1, 1, -1]), y[9:13]
    outer = y[7:9] - (coils[::2] - coils[1::2]) / 2 + y[13:] - y[:2] / 25e3
    inner = xp.append(signs * coils, -y[6] / 50) - through @ DIODES
    windings = signs * (xp.repeat(y[:2], 2) / 2 - y[2:6]) - 17.3 * coils
    ports = xp.array([signal - 86.3 * y[13], -636.3 * y[14]]) - y[:2]
    charging = [outer / 1.6e-8, inner / np.array([2e-12] * 4 + [1e-8])]
    return xp.concatenate([*charging, -y[:2] / 4.45, windings / 5e-4, ports / 2e-3])


def antibodies(t, y):
    u, v, n = y[::2], y[1::2], len(y) // 2
    depth = np.arange(1, n + 1) / n - 1
    wide = xp.concatenate([xp.where(t <= 5, 2.0, 0.0)[None], u, u[-1:]])
    carried = depth**3 / 8 * (wide[2:] - wide[:-2]) * n / 2
    spread = depth**4 / 16 * (wide[2:] - 2 * u + wide[:-2]) * n**2
    return xp.stack([carried + spread - 100 * u * v, -100 * u * v], 1).ravel()


def beam(t, y):
    n = len(y) // 2
    angles, turning = y[:n], y[n:]
    force = xp.where(t <= np.pi, 1.5 * xp.sin(t) ** 2, 0)
    wide = xp.concatenate([-angles[:1], angles, angles[-1:]])
    v = n**4 * xp.diff(wide, 2) + n**2 * force * (xp.cos(angles) + xp.sin(angles))
    cosines, sines = xp.diag(xp.cos(xp.diff(angles)), 1), xp.diag(xp.sin(xp.diff(angles)), 1)
    c, d = np.diag([1] + [2] * (n - 2) + [3]) - cosines - cosines.T, sines - sines.T
    return xp.concatenate([turning, c @ v + d @ xp.linalg.solve(c, d @ v + turning**2)])


def akzo_nobel(t, y):
    first, last = 18.7 * y[0] ** 4 * xp.sqrt(y[1]), 0.42 * y[5] ** 2 * xp.sqrt(y[1])
    net, side = 0.58 * (y[2] * y[3] - y[0] * y[4] / 34.4), 0.09 * y[0] * y[3] ** 2
    gas = 3.3 * (0.9 / 737 - y[1]) - (first + last) / 2 - side
    balance = 115.83 * y[0] * y[3] - y[5]
    return xp.array(
        [net - 2 * first - side, gas, first - net, -net - 2 * side, net + last, balance]
    )


def amplifier(t, y):
    currents = [(y[0] - 0.1 * xp.sin(200 * np.pi * t)) / 1000]
    for base, emitter, collector in y[1:4], y[4:7]:
        flow = 1e-6 * xp.expm1((base - emitter) / 0.026)
        currents += [(2 * base - 6) / 9000 + 0.01 * flow, emitter / 9000 - flow]
        currents += [(collector - 6) / 9000 + 0.99 * flow]
    return xp.array([*currents, y[7] / 9000])


UNITS = np.eye(8)
CAPACITORS = np.array(
    [UNITS[0] - UNITS[1], UNITS[2], UNITS[3] - UNITS[4], UNITS[5], UNITS[6] - UNITS[7]]
)
CAPACITANCE = -1e-6 * CAPACITORS.T @ np.diag([1, 2, 3, 4, 5]) @ CAPACITORS
AIR = [0, 0.2, 0, 0.04, 0, 0, 0.1, 0.3, 0.01, 0, 0, 0, 0, 0, 0, 0, 0.007, 0, 0, 0]
STARS = [3, 3, -1, -3, 2, -2, 2, 3, -3, 2, 0, 0, -4, 4]
STARS += [0, 0, 0, 0, 0, 1.75, -1.5, 0, 0, 0, -1.25, 1, 0, 0]
CLEAN_AIR = [1e9, 5e9, 5e9, 3.8e12, 3.5e13, *[1e7] * 8, 5e11, *[100] * 23, 1e-3, *[100] * 28]
LASTING = np.delete(np.arange(66), [35, 37])  # The two free atoms fall at dusk, which is the end.
MIXTURE = [0.444, 0.00123, 0, 0.007, 0, 115.83 * 0.444 * 0.007]

PROBLEMS = {
    "HIRES": Problem(hires, [1, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122, 1e-3),
    "POLLU": Problem(pollution, AIR, 60, 1e-4),
    "RINGMOD": Problem(ring_modulator, [0] * 15, 1e-3, 1e-2),
    "MEDAKZO": Problem(antibodies, [0, 1] * 200, 20, 1e-3, None, np.array([5.0]), slice(76, 81, 2)),
    "PLEI": Problem(pleiades, STARS, 3),
    "BEAM": Problem(beam, [0] * 80, 5),
    "VDPOL": Problem(van_der_pol, [2, 0], 2000, 1e-3),
    "OREGO": Problem(oregonator, [1, 2, 3], 360),
    "ROBER": Problem(robertson, [1, 0, 0], 1e11, 1e-10),
    "E5": Problem(
        pyrolysis, [1.76e-3, 0, 0, 0], 1e13, 1e-24, np.array([1, 0, 1, 1]), published=slice(1, 3)
    ),
    "CHEMAKZO": Problem(akzo_nobel, MIXTURE, 180, 1e-3, np.array([1, 1, 1, 1, 1, 0])),
    "TRANSAMP": Problem(amplifier, [0, 3, 3, 6, 3, 3, 6, 0], 0.2, 1, CAPACITANCE),
    "EMEP": Problem(ozone, CLEAN_AIR, 417600, published=LASTING, start_time=14400),
    "NAND": Problem(circuits["nand_gate"], circuits["GATE_START"], 80),
    "TBA": Problem(
        circuits["two_bit_adder"],
        lambda: circuits["adder_start"](REFERENCES["TBA at the start"]),
        320,
        mass=circuits["ADDER_MASS"],
        published=175 + circuits["OUTPUTS"] - 1,
    ),
}


def error_of(name, end):
    """The largest relative error of a published component."""
    return np.max(np.abs(np.asarray(end) / np.array(REFERENCES[name]) - 1))
