"""Derivatives across a switch on the state, against closed forms."""

import gc

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as xp
from ebbtide import diffeq, lax, module

SOLVERS = [diffeq.Tsit5(), diffeq.Dopri8(), diffeq.Rodas5P(), diffeq.BDF(), diffeq.Kvaerno5()]
MODES = pytest.mark.parametrize("jacobian", [ebbtide.jacfwd, ebbtide.jacrev])


def last(field, y0, args=None, solver=SOLVERS[0], end=2, tolerance=1e-9, **options):
    term, steps = diffeq.ODETerm(field), diffeq.PIDController(tolerance, tolerance)
    found = diffeq.diffeqsolve(
        term, solver, 0, end, None, y0, args, stepsize_controller=steps, **options
    )
    return found.ys[0]


def lockdown(t, y, p):
    return xp.where(y < p[1], p[2], -0.1 * p[2] + 0.5) * y


def after_lockdown(p):
    return p[1] * xp.exp((0.5 - 0.1 * p[2]) * (2 - xp.log(p[1] / p[0]) / p[2]))


@MODES
@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: type(solver).__name__)
def test_a_rate_that_changes_at_a_level(solver, jacobian):
    p = xp.array([0.2, 1.1, 2.0])
    found = jacobian(lambda p: last(lockdown, p[0], p, solver))(p)
    np.testing.assert_allclose(found, jacobian(after_lockdown)(p), atol=1e-5)


def test_in_32_bits_and_in_a_batch():
    with ebbtide.enable_x64(False):
        ps = xp.array([[0.2, 1.1, 2.0], [0.3, 0.7, 1.0]])
        total = lambda ps: ebbtide.vmap(lambda p: last(lockdown, p[0], p, tolerance=1e-6))(ps).sum()
        wanted = ebbtide.vmap(ebbtide.grad(after_lockdown))(ps)
        np.testing.assert_allclose(ebbtide.grad(total)(ps), wanted, atol=1e-2)


FIELDS = {
    "branch": (lambda t, y, _: lax.cond(y < 1, lambda: 1.0, lambda: 3.0), 3),
    "said twice": (lambda t, y, _: (y < 1) + 3.0 * (2 * y >= 2), 3),
    "sign": (lambda t, y, _: 2 + xp.sign(y - 1), 3),
    "curved": (lambda t, y, _: xp.where(y**3 < 1, 1, 3), 3),
    "moving": (lambda t, y, _: xp.where(y < 1 - t, 1, 3), 2),
    "absorbing": (lambda t, y, _: xp.where(y < 1, 1, 0), 0),
    "kink": (lambda t, y, _: xp.where(y < 1, 1, y), np.exp(1.2)),
    "rectifier": (lambda t, y, _: 1 + xp.where(y - 1 > 0, y - 1, 0), np.exp(1.2)),
    "no rectifier": (lambda t, y, _: 1 + xp.where(y - 1 > 0, 2, 0 * (y - 1)), 3),
    "guard": (lambda t, y, _: 1 + 0 * xp.where(y > 1, xp.log(y - 1), 0), 1),
}


@MODES
@pytest.mark.parametrize("name", FIELDS)
def test_the_ways_to_write_a_threshold(name, jacobian):
    field, wanted = FIELDS[name]
    assert jacobian(lambda y: last(field, y))(0.2) == pytest.approx(wanted, abs=1e-5)


def test_backwards_and_with_several_thresholds():
    field = lambda t, y, levels: xp.where(y > levels, 1, xp.array([2, 3, 5]))
    levels = xp.array([-0.5, -1, -0.25])
    found = ebbtide.jacrev(lambda levels: last(field, xp.zeros(3), levels, end=-2))(levels)
    np.testing.assert_allclose(found, np.diag([-1, -2, -4]), atol=1e-5)


def test_an_event_on_the_threshold_does_not_count_it_twice():
    event = diffeq.Event(lambda t, y, args, **_: y - 1, reset=lambda t, y, args: y)
    found = ebbtide.grad(lambda y: last(FIELDS["branch"][0], y, event=event))(0.2)
    assert found == pytest.approx(3, rel=1e-4)


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: type(solver).__name__)
def test_the_time_at_which_a_tank_runs_dry(solver):
    def time(p):
        drain = diffeq.ODETerm(lambda t, y, _: xp.where(y > 0, -p[1], -0.1))
        dry = diffeq.Event(lambda t, y, args, **_: y, diffeq.optimistix.Newton(1e-9, 1e-9))
        options = {"stepsize_controller": diffeq.PIDController(1e-9, 1e-9), "event": dry}
        return diffeq.diffeqsolve(drain, solver, 0, 9, None, p[0], **options).ts[0]

    np.testing.assert_allclose(ebbtide.grad(time)(xp.array([3.0, 2])), [0.5, -0.75], rtol=1e-5)


def test_a_smooth_switch_keeps_its_second_derivative():
    field = lambda t, y, _: xp.where(y < 1, 1, 1 + (y - 1) ** 2)  # 1 + tan(y0 + t - 1)
    found = ebbtide.hessian(lambda y: last(field, y, end=1.5))(0.2)
    assert found == pytest.approx(2 * np.tan(0.7) / np.cos(0.7) ** 2, rel=1e-5)


class OwnHeun(diffeq.AbstractAdaptiveSolver):
    term_structure = diffeq.AbstractTerm
    interpolation_cls = diffeq.LocalLinearInterpolation

    def order(self, terms):
        return 2

    def init(self, terms, t0, t1, y0, args):
        return None

    def func(self, terms, t0, y0, args):
        return terms.vf(t0, y0, args)

    def step(self, terms, t0, t1, y0, args, solver_state, made_jump):
        dx = terms.contr(t0, t1)
        first = terms.vf_prod(t0, y0, args, dx)
        second = terms.vf_prod(t1, y0 + first, args, dx)
        y1 = y0 + (first + second) / 2
        return y1, (second - first) / 2, {"y0": y0, "y1": y1}, None, diffeq.RESULTS.successful


def solve(terms, solver, y0, args, end=2, tolerance=1e-9, **options):
    steps = diffeq.PIDController(tolerance, tolerance)
    options |= {"stepsize_controller": steps, "max_steps": 10**5}
    return diffeq.diffeqsolve(terms, solver, 0, end, None, y0, args, **options).ys[-1]


P = np.array([0.2, 1.1, 2.0])
hessian = lambda f: ebbtide.jacfwd(ebbtide.jacfwd(f))
by_rows = lambda row: lambda p: xp.stack([row(p, v) for v in np.eye(3)])
HESSIANS = {
    "forward twice": hessian,
    "forward of reverse": lambda f: by_rows(
        lambda p, v: ebbtide.jvp(ebbtide.grad(f), (p,), (v,))[1]
    ),
    "reverse twice": lambda f: by_rows(ebbtide.grad(lambda p, v: ebbtide.grad(f)(p) @ v)),
    "around a jit": lambda f: ebbtide.jit(hessian(ebbtide.jit(f))),
}


@pytest.mark.parametrize("how", HESSIANS)
@pytest.mark.parametrize("solver", SOLVERS[::2], ids=lambda solver: type(solver).__name__)
def test_second_derivatives_across_a_jump(solver, how):
    found = HESSIANS[how](lambda p: last(lockdown, p[0], p, solver))(P)
    np.testing.assert_allclose(found, ebbtide.hessian(after_lockdown)(P), atol=1e-3)


KINKS = {
    "maximum": lambda t, y, p: p[2] * xp.maximum(y, p[1]),
    "minimum": lambda t, y, p: -p[2] * xp.minimum(-y, -p[1]),
    "abs": lambda t, y, p: p[2] * (y + p[1] + xp.abs(y - p[1])) / 2,
    "where": lambda t, y, p: p[2] * xp.where(y < p[1], p[1], y),
    "relu": lambda t, y, p: p[2] * (p[1] + ebbtide.nn.relu(y - p[1])),
}


@pytest.mark.parametrize("name", KINKS)
def test_second_derivatives_across_a_kink(name):
    exact = lambda p: p[1] * xp.exp(p[2] - 1 + p[0] / p[1])
    found = hessian(lambda p: last(KINKS[name], p[0], p, end=1))(P)
    np.testing.assert_allclose(found, hessian(exact)(P), rtol=1e-4)


def test_second_derivatives_across_a_curved_and_moving_threshold():
    field = lambda t, y, p: xp.where(y**2 < p[1] + t, y * 0 + p[2], y)

    def exact(p):
        b, c = 2 * p[0] * p[2] - 1, p[0] ** 2 - p[1]
        t = (xp.sqrt(b**2 - 4 * p[2] ** 2 * c) - b) / (2 * p[2] ** 2)
        return (p[0] + p[2] * t) * xp.exp(2 - t)

    found = hessian(lambda p: last(field, p[0], p))(P)
    np.testing.assert_allclose(found, hessian(exact)(P), atol=1e-4)


def test_derivatives_that_cannot_follow_a_crossing_are_refused():
    end = lambda level: last(lockdown, 0.2, xp.array([0, level, 2.0]), tolerance=1e-6)
    third = ebbtide.jacfwd(ebbtide.jacfwd(ebbtide.jacfwd(end)))
    with pytest.raises(NotImplementedError, match="jump or a kink"):
        third(1.1)
    assert third(100.0) == 0


@MODES
def test_thresholds_that_are_crossed_together_move_apart(jacobian):
    field = lambda t, y, _: xp.where(y < 1, 1, 3)
    np.testing.assert_allclose(
        jacobian(lambda y: last(field, y))(xp.zeros(3)), 3 * np.eye(3), atol=1e-5
    )


def test_many_thresholds_within_one_step():
    field = lambda t, y, level: xp.where(y < level, 1, 3)
    end = lambda level: last(field, xp.linspace(0, 0.9, 1000), level, tolerance=1e-3).mean()
    assert ebbtide.grad(end)(1.0) == pytest.approx(-2)


cube = ebbtide.custom_jvp(lambda x: x**3)
cube.defjvp(lambda xs, dxs: (xs[0] ** 3, 3 * xs[0] ** 2 * dxs[0]))
STAIRS = {
    "own rule": lambda t, y, _: xp.where(cube(y) < 1, 1, 3),
    "floor": lambda t, y, _: 1 + 2 * xp.floor(y),
    "ceil": lambda t, y, _: 2 * xp.ceil(y) - 1,
    "round": lambda t, y, _: 1 + 2 * xp.round(y - 0.5),
    "integer": lambda t, y, _: xp.array([1.0, 3.0])[y.astype(int)],
    "remainder": lambda t, y, _: 1 + 2 * (y - y % 1),
    "negative remainder": lambda t, y, _: 1 + 2 * (y - (y - 5) % 1),
    "search": lambda t, y, _: 1.0 + 2 * xp.searchsorted(xp.array([-3.0, 1, 4]), y) - 2,
    "inner branch": lambda t, y, _: lax.cond(y < 9, lambda: xp.where(y < 1, 1.0, 3), lambda: 0.0),
    "heaviside": lambda t, y, _: 1 + 2 * xp.heaviside(y - 1, 0.5),
    "quotient": lambda t, y, _: 2 + (y - 1) / (abs(y - 1)),
    "loop": lambda t, y, _: lax.fori_loop(0, 2, lambda i, x: x + xp.where(y < 1, 0.5, 1.5), 0.0),
    "argmax": lambda t, y, _: 1.0 + xp.argmax(xp.stack([1.0, -y, y])),
    "argmin": lambda t, y, _: xp.array([3.0, 1])[xp.argmin(xp.stack([2 - y, y])[None], axis=1)[0]],
    "copysign": lambda t, y, _: 2 + xp.copysign(1.0, y - 1),
    "checked": lambda t, y, _: xp.where(module.error_if(y, y > 9, "too high") < 1, 1, 3),
}


@MODES
@pytest.mark.parametrize("name", STAIRS)
def test_steps_that_are_not_plain_comparisons(name, jacobian):
    assert jacobian(lambda y: last(STAIRS[name], y, end=1))(0.2) == pytest.approx(3, abs=1e-5)


def test_a_square_wave_moves_with_its_frequency():
    field = lambda t, y, rate: xp.where(xp.sin(rate * t) >= 0, 1.0, 0.0)  # pi / rate
    assert ebbtide.grad(lambda rate: last(field, 0.0, rate))(2.0) == pytest.approx(-np.pi / 4)


@pytest.mark.parametrize("solver", SOLVERS[2:4], ids=lambda solver: type(solver).__name__)
@pytest.mark.parametrize("mass", [[2.0, 0], [[2.0, 0], [2, 0]]], ids=["diagonal", "full"])
def test_a_threshold_of_a_constrained_unknown(mass, solver):
    def field(t, y, p):
        rate = 2 * xp.where(y[1] < p[1] ** 2, p[2], 0.5 - 0.1 * p[2]) * y[0]
        return xp.stack([rate, y[0] ** 2 - y[1] + (rate if np.ndim(mass) == 2 else 0)])

    term = diffeq.MassMatrixTerm(field, xp.array(mass))
    end = lambda p: solve(term, solver, xp.stack([p[0], 1.0]), p, tolerance=1e-8)[0]
    np.testing.assert_allclose(ebbtide.grad(end)(P), ebbtide.grad(after_lockdown)(P), atol=1e-4)
    np.testing.assert_allclose(hessian(end)(P), hessian(after_lockdown)(P), atol=1e-2)


BACKSOLVE = diffeq.BacksolveAdjoint()
CONTROLLED = diffeq.ControlTerm(lockdown, lambda t0, t1: (t1**2 - t0**2) / 2)
HALF = diffeq.ODETerm(lambda t, y, p: lockdown(t, y, p) / 2)
WAYS = {
    "control": (CONTROLLED, diffeq.Tsit5(), {}),
    "own solver": (diffeq.ODETerm(lockdown), OwnHeun(), {}),
    "own solver, two terms": (diffeq.MultiTerm(HALF, HALF), OwnHeun(), {}),
    "own solver, control": (CONTROLLED, OwnHeun(), {}),
    "backsolve": (diffeq.ODETerm(lockdown), diffeq.Tsit5(), {"adjoint": BACKSOLVE}),
    "backsolve, stiff": (diffeq.ODETerm(lockdown), diffeq.BDF(), {"adjoint": BACKSOLVE}),
    "backsolve, control": (CONTROLLED, diffeq.Tsit5(), {"adjoint": BACKSOLVE}),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_kind_of_solve_follows_a_threshold(way):
    terms, solver, options = WAYS[way]
    found = ebbtide.grad(lambda p: solve(terms, solver, p[0], p, tolerance=1e-7, **options))(P)
    np.testing.assert_allclose(found, ebbtide.grad(after_lockdown)(P), atol=1e-3)


DOSES = {
    "pulse": lambda t, start: (t > start) & (t < start + 0.25),
    "periodic": lambda t, start: (t - start) % 2 < 0.25,
    "table": lambda t, start: xp.searchsorted(start + xp.array([0, 0.25]), t) == 1,
    "in a branch": lambda t, start: lax.cond(t > start, lambda: t < start + 0.25, lambda: False),
}


@pytest.mark.parametrize("name", DOSES)
@pytest.mark.parametrize("way", ["backsolve", "own solver"])
def test_every_kind_of_solve_follows_the_time_of_a_switch(way, name):
    term = diffeq.ODETerm(lambda t, y, start: DOSES[name](t, start) - y)
    _, solver, options = WAYS[way]
    saveat = diffeq.SaveAt(ts=[1.0, 2.0])  # The first is on the switch.
    end = lambda start: solve(term, solver, 0.0, start, tolerance=1e-8, saveat=saveat, **options)
    wanted = np.exp(-0.75) - np.exp(-1)
    assert ebbtide.value_and_grad(end)(1.0) == pytest.approx((wanted, wanted), abs=1e-5)


def test_the_second_derivative_of_an_event_on_a_threshold():
    def time(y0):
        drain = diffeq.ODETerm(lambda t, y, _: xp.where(y > 0, -1 - y, -0.1))
        dry = diffeq.Event(lambda t, y, args, **_: y, diffeq.optimistix.Newton(1e-9, 1e-9))
        options = {"stepsize_controller": diffeq.PIDController(1e-9, 1e-9), "event": dry}
        return diffeq.diffeqsolve(drain, SOLVERS[0], 0, 9, None, y0, **options).ts[0]

    assert hessian(time)(2.0) == pytest.approx(-1 / 9, rel=1e-4)


def test_a_jump_in_a_constraint():
    field = lambda t, y, level: xp.stack([y[1], xp.where(y[0] < level, 1, 3) - y[1]])
    term = diffeq.MassMatrixTerm(field, xp.array([1.0, 0]))
    end = lambda level: solve(term, diffeq.Rodas5P(), xp.zeros(2), level, tolerance=1e-3)[0]
    assert ebbtide.grad(end)(1.0) == pytest.approx(-2, rel=1e-2)


def test_a_jump_in_a_stochastic_equation_is_refused_and_a_kink_is_not():
    path = diffeq.VirtualBrownianTree(0, 2, 1e-3, (), ebbtide.random.key(0))
    noise = diffeq.ControlTerm(lambda t, y, _: 0.1, path)

    def end(level, beyond):
        drift = diffeq.ODETerm(lambda t, y, _: xp.where(y < level, 1, beyond(y - level)))
        solver = diffeq.HalfSolver(diffeq.Heun())
        return solve(diffeq.MultiTerm(drift, noise), solver, 0.0, None, tolerance=1e-3)

    with pytest.raises(NotImplementedError, match="stochastic equation jumps"):
        ebbtide.grad(end)(1.0, lambda x: 3 + x)
    assert ebbtide.grad(end)(1.0, lambda x: 1 + x) == pytest.approx(1 - np.e, abs=0.4)


def constrained(y0):
    field = lambda t, y, _: xp.stack([STAIRS["loop"](t, y[1], None), y[0] - y[1]])
    term = diffeq.MassMatrixTerm(field, xp.array([1.0, 0]))
    return solve(term, diffeq.Rodas5P(), xp.stack([y0, y0]), None, tolerance=1e-4)[0]


def forced(y0):
    field = lambda t, y, _: xp.interp(t, np.arange(3.0), np.ones(3)) * STAIRS["floor"](t, y, None)
    return last(field, y0, end=1, tolerance=1e-4, adjoint=BACKSOLVE)


@pytest.mark.parametrize("end", [constrained, forced])
def test_every_cap_gives_the_derivative_or_a_memory_error(end):
    slope = lambda: float(ebbtide.grad(lambda y0: end(y0))(0.2))
    assert slope() == pytest.approx(3, rel=1e-2)
    gc.collect()
    before, outcomes = ebbtide.memory.live_bytes(), set()
    for room in np.geomspace(1e3, 1e8, 150).astype(int):
        try:
            with ebbtide.memory.limit(before + int(room)):
                outcomes.add(round(slope()))
        except MemoryError:
            outcomes.add(None)
    gc.collect()
    assert outcomes == {None, 3}
    assert ebbtide.memory.live_bytes() <= before


def test_second_derivatives_across_the_kink_of_a_reduction():
    field = lambda t, y, _: xp.stack([-y, y, 1.0]).max()  # y ends at exp(1 + y0).
    assert ebbtide.hessian(lambda y: last(field, y))(0.2) == pytest.approx(np.exp(1.2), rel=1e-4)


SMOOTH = {
    "softmax": (lambda y: ebbtide.nn.softmax(xp.stack([y, 0]))[0], lambda y: 1 / (1 + xp.exp(-y))),
    "logaddexp": (lambda y: xp.logaddexp(y, 0), lambda y: xp.log(1 + xp.exp(y))),
    "hypot": (lambda y: xp.hypot(y, 0.7), lambda y: xp.sqrt(y * y + 0.49)),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_choice_inside_a_smooth_function_is_no_kink_to_refuse(name):
    def third(f):
        end = lambda y0: last(lambda t, y, _: 1 + f(y), y0)
        return float(ebbtide.grad(ebbtide.grad(ebbtide.grad(end)))(-1.0))

    assert third(SMOOTH[name][0]) == pytest.approx(third(SMOOTH[name][1]), rel=1e-5)


@ebbtide.custom_vjp
def reverse_only(x):
    return x


reverse_only.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent,))
HIDDEN = {
    "long loop": lambda y, f: lax.fori_loop(0, 20, lambda i, x: x + f(y) / 20, 0.0),
    "while": lambda y, f: lax.while_loop(lambda x: x < 0.1, lambda x: x + f(y), 0.0),
    "custom_vjp": lambda y, f: f(reverse_only(y)),
}
ADJOINTS = [diffeq.RecursiveCheckpointAdjoint(), diffeq.BacksolveAdjoint()]


@pytest.mark.parametrize("adjoint", ADJOINTS, ids=["steps", "backsolve"])
@pytest.mark.parametrize("name", HIDDEN)
def test_a_jump_that_cannot_be_followed_is_refused_and_a_kink_is_not(name, adjoint):
    end = lambda y0, f: last(lambda t, y, _: HIDDEN[name](y, f), y0, adjoint=adjoint)
    jump, kink = lambda y: xp.where(y < 1, 1.0, 3), lambda y: xp.where(y < 1, 1.0, y)
    assert end(0.2, jump) == pytest.approx(4.6)
    with pytest.raises(NotImplementedError, match="cannot follow"):
        ebbtide.grad(end)(0.2, jump)
    assert ebbtide.grad(end)(0.2, kink) == pytest.approx(np.exp(1.2), rel=1e-4)


@pytest.mark.parametrize("x64", [True, False])
def test_inner_iterations_and_extremes_are_not_taken_for_jumps(x64):
    def cube_root(x):
        newton = lambda z: z - (z**3 - x) / (3 * z**2)
        return lax.while_loop(lambda z: abs(z**3 - x) > 1e-4 * abs(x), newton, 2 * xp.cbrt(x) + x)

    def field(t, y, _):
        return (
            xp.where(y < 1, 1, 3) * cube_root(y**3) / y * ebbtide.nn.softmax(xp.stack([y, 1])).sum()
        )

    with ebbtide.enable_x64(x64):
        found = ebbtide.grad(lambda y: last(field, y, tolerance=1e-6))(0.2)
    assert found == pytest.approx(3, rel=1e-2)


def test_doses_in_a_long_loop_are_not_refused():
    doses = lambda t: lax.fori_loop(0, 20, lambda i, x: x + (t > i / 10), 0.0)
    found = ebbtide.grad(lambda k: last(lambda t, y, k: k * doses(t), 0.0, k))(1.0)
    assert found == pytest.approx(21)
