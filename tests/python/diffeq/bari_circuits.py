"""The NAND gate and the two-bit adder of the Bari set, from lists of their transistors.

Nodes have the set's numbers, from 1. Each transistor has four of its own: inside its source and its
drain, and the bulk beside each. Node 0 is the ground, -1 the supply, and those below the inputs."""

import numpy as np

import ebbtide
import ebbtide.numpy as xp

GROUND, SUPPLY, VDD, VBB = 0, -1, 5.0, -2.5

# Of each transistor below the load: its first node, source and drain, from the gate's first node;
# and its strength.
NOR = [(5, None, 4, 1), (9, None, 4, 1)]
NAND = [(5, 9, 4, 2), (10, None, 9, 2)]
AND_OR = [(5, None, 4, 1), (9, 13, 4, 2), (14, None, 13, 2)]
OR_AND = [*NAND, (14, None, 9, 2)]


def logic(kind, first, *inputs):
    """Rows of (first node, source, drain, gate, strength). The load has a strength of 0."""
    rows = [(first, first + 4, SUPPLY, first + 4, 0)]
    for (own, source, drain, strength), gate in zip(kind, inputs):
        rows.append(
            (first + own, first + source if source else GROUND, first + drain, gate, strength)
        )
    return rows


class Circuit:
    def __init__(self, rows, size, pulses):
        self.first, self.source, self.drain, self.gate, self.strength = np.array(rows).T
        self.size, (self.delay, self.width, self.period) = size, np.array(pulses, float).T
        self.bulk = np.concatenate([self.first + 2, self.first + 3])
        self.inner = np.concatenate([self.first, self.first + 1])
        self.outer = np.concatenate([self.source, self.drain])
        self.gates = np.tile(self.gate, 2)

    def voltages(self, t, u):
        """Each input rises in 5 units of time, stays, and falls in 5."""
        phase = t % self.period - self.delay
        inputs = xp.clip(xp.minimum(phase, 10 + self.width - phase), 0, VDD)
        return xp.concatenate([xp.zeros(1), u, inputs[::-1], xp.full(1, VDD)])

    def gathered(self, *branches):
        """What each node gets from branches of (to, from, amount)."""
        total = xp.zeros(self.size + len(self.period) + 2)
        for to, away, amount in branches:
            total = total.at[to].add(amount).at[away].add(-amount)
        return total[1 : self.size + 1]

    def currents(self, v, resistances, leak, forward_gain, reverse_gain):
        is_load = self.strength == 0
        threshold, body, phi = np.where(is_load[:, None], [-2.43, 0.2, 1.28], [0.2, 0.035, 1.01]).T
        junctions = v[self.bulk] - v[self.outer]
        across = v[self.first + 1] - v[self.first]
        is_forward, span = across > 0, abs(across)
        bias = xp.where(is_forward, *xp.split(junctions, 2))
        drive = v[self.gate] - xp.minimum(v[self.first], v[self.first + 1])
        drive = xp.maximum(drive - threshold - body * (xp.sqrt(phi - bias) - np.sqrt(phi)), 0)
        used = xp.minimum(span, drive)
        channel = xp.where(is_forward, forward_gain, -reverse_gain) * used * (2 * drive - used)
        return self.gathered(
            (self.first, self.first + 1, channel * (1 + 0.02 * span)),
            (self.outer, self.inner, (v[self.inner] - v[self.outer]) / resistances[0]),
            (self.bulk, 0 * self.bulk, (VBB - v[self.bulk]) / resistances[1]),
            (self.outer, self.bulk, leak * xp.expm1(xp.minimum(junctions, 0) / 25.85)),
        )


def junction_capacitance(v):
    return xp.where(v > 0, 1 + v / 1.74, (1 - xp.minimum(v, 0) / 0.87) ** -0.5)


GATE = Circuit(logic(NAND, 1, -2, -3), 14, [(5, 5, 20), (15, 15, 40)])
GATE_START = [5, 5, VBB, VBB, 5, 3.62385, 5, VBB, VBB, 3.62385, 0, 3.62385, VBB, VBB]


def nand_gate(t, u):
    """The capacitances depend on u, but their matrix is regular, so this is an ODE."""
    c = GATE
    v, inputs_rise = ebbtide.jvp(lambda t: c.voltages(t, u), (t,), (xp.ones_like(t),))
    gains = np.where(c.strength == 0, 5.35e-4, [[1.748e-3], [1.748e-4]])
    junctions, loaded = 2.4e-5 * junction_capacitance(v[c.bulk] - v[c.outer]), np.array([5, 10])

    def charging(rise):
        return c.gathered(
            (c.inner, c.gates, 6e-5 * (rise[c.inner] - rise[c.gates])),
            (c.bulk, c.outer, junctions * (rise[c.bulk] - rise[c.outer])),
            (loaded, 0 * loaded, 5e-5 * rise[loaded]),
        )

    matrix = ebbtide.jacfwd(charging)(inputs_rise)[:, 1 : c.size + 1]
    return xp.linalg.solve(matrix, c.currents(v, (4, 10), 1e-14, *gains) - charging(inputs_rise))


A0, B0, A1, B1, CARRY = range(-2, -7, -1)
ADDER = Circuit(
    [
        *logic(NOR, 1, A0, B0),
        *logic(AND_OR, 14, 5, B0, A0),
        *logic(NOR, 32, 18, CARRY),
        *logic(AND_OR, 45, 36, CARRY, 18),
        *logic(AND_OR, 63, 5, CARRY, 18),
        *logic(NOR, 81, A1, B1),
        *logic(AND_OR, 94, 85, B1, A1),
        *logic(NAND, 112, 67, 98),
        *logic(OR_AND, 126, 116, 67, 98),
        *logic(AND_OR, 144, 85, 5, 98),
        *[(162, 166, 148, 98, 3), (167, 171, 166, 18, 3), (172, GROUND, 171, CARRY, 3)],
    ],
    175,
    [(0, 5, 20), (10, 15, 40), (30, 35, 80), (70, 75, 160), (150, 155, 320)],
)
OUTPUTS = np.array([49, 130, 148])


def adder_charges(v):
    """The set counts the charge at a load's drain from the ground. Its code in deTestSet also ties
    one junction of each NOR to a node of the next gate, which rings at 27,000 radians a unit of
    time and moves no output by 1e-6 at the end. Here that junction is like the rest."""
    c, v = ADDER, xp.asarray(v)
    junctions = 0.24 * junction_capacitance(v[c.bulk] - v[c.outer])
    against = np.where(c.outer == SUPPLY, GROUND, c.outer)
    return c.gathered(
        (c.inner, c.gates, 0.6 * (v[c.inner] - v[c.gates])),
        (c.bulk, against, junctions * (v[c.bulk] - v[against])),
        (OUTPUTS, 0 * OUTPUTS, 2 * v[OUTPUTS]),
    )


def islands():
    """Groups of nodes whose capacitors lead nowhere else. Their charges sum to 0, and so must their
    currents: that stands for the equation of the node at the centre, and gives index 1."""
    c = ADDER
    centres = np.setdiff1d(c.outer, [GROUND, SUPPLY, *OUTPUTS])
    around = np.concatenate([c.inner, c.bulk])
    centre = np.concatenate([c.gates, c.outer])
    is_member = np.isin(centre, centres)
    return centre[is_member] - 1, around[is_member] - 1


CENTRES, MEMBERS = islands()
ADDER_MASS = np.concatenate([~np.isin(np.arange(175), CENTRES), np.zeros(175)])


def two_bit_adder(t, y):
    """The charges, and then the voltages that they constrain."""
    charges, u = xp.split(y, 2)
    v, gain = ADDER.voltages(t, u), np.where(ADDER.strength == 0, 2.675, 8.74 * ADDER.strength)
    currents = ADDER.currents(v, (8e-4, 2e-3), 5e-11, gain, gain)
    currents = currents.at[CENTRES].add(currents[MEMBERS])
    return xp.concatenate([currents, charges - adder_charges(v)])


def adder_start(u):
    return np.concatenate([adder_charges(ADDER.voltages(0.0, xp.asarray(u))), u])
