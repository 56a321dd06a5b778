"""Stepping by hand, and solvers written in Python."""

import math

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as xp
from ebbtide import diffeq as dfx
from ebbtide.diffeq import RESULTS, ODETerm, PIDController, SaveAt, diffeqsolve

DECAY = ODETerm(lambda t, y, rate: -rate * y)


class Trapezoid(dfx.AbstractSolver):
    """Heun's method, which also counts its steps."""

    term_structure = ODETerm
    interpolation_cls = dfx.LocalLinearInterpolation

    def order(self, terms):
        return 2

    def init(self, terms, t0, t1, y0, args):
        return {"steps": 0}

    def step(self, terms, t0, t1, y0, args, solver_state, made_jump):
        first = terms.vf_prod(t0, y0, args, t1 - t0)
        second = terms.vf_prod(t1, y0 + first, args, t1 - t0)
        y1, state = y0 + (first + second) / 2, {"steps": solver_state["steps"] + 1}
        return y1, (second - first) / 2, {"y0": y0, "y1": y1}, state, RESULTS.successful


class AtLeastHalf(dfx.Tsit5):
    def step(self, *args):
        y1, *rest = super().step(*args)
        return xp.maximum(y1, 0.5), *rest


@pytest.mark.parametrize("solver", [dfx.Euler(), dfx.Tsit5(), dfx.ReversibleHeun(), dfx.Rodas5P()])
def test_steps_by_hand_match_a_solve(solver):
    y, state = 1.0, solver.init(DECAY, 0, 0.25, 1.0, 2.0)
    for t in np.arange(4) / 4:
        y, error, _, state, result = solver.step(DECAY, t, t + 0.25, y, 2.0, state, False)
    assert float(y) == pytest.approx(float(diffeqsolve(DECAY, solver, 0, 1, 0.25, 1.0, 2.0).ys[0]))
    assert result == RESULTS.successful and (error is None) == isinstance(solver, dfx.Euler)


def test_a_step_gives_its_error_and_interpolant():
    solver = dfx.Heun()
    y1, error, info, _, _ = solver.step(DECAY, 0, 0.5, 1.0, 1.0, None, False)
    assert y1 == 0.625 and abs(error) == 0.125
    assert solver.interpolation_cls(t0=0, t1=0.5, **info).evaluate(0.25) == 0.78125


def test_a_solver_in_python_takes_the_steps_of_its_built_in_twin():
    saveat = SaveAt(ts=[0.3, 1.0], solver_state=True)
    options = {"stepsize_controller": PIDController(1e-5, 1e-5), "saveat": saveat}
    solve = lambda solver, rate: diffeqsolve(DECAY, solver, 0, 1, 0.5, 1.0, rate, **options)
    own, twin = solve(Trapezoid(), 1.0), solve(dfx.Heun(), 1.0)
    assert own.stats["num_steps"] == twin.stats["num_steps"]
    assert own.solver_state["steps"] == twin.stats["num_accepted_steps"]
    np.testing.assert_allclose(own.ys, np.exp([-0.3, -1]), atol=1e-5)
    slope = ebbtide.grad(lambda rate: solve(Trapezoid(), rate).ys[1])(1.0)
    assert float(slope) == pytest.approx(-1 / math.e, rel=1e-4)


def test_a_subclass_may_wrap_a_built_in_step():
    solution = diffeqsolve(DECAY, AtLeastHalf(), 0, 2, 0.1, 1.0, 1.0, saveat=SaveAt(ts=[0.33, 2]))
    np.testing.assert_allclose(solution.ys, [math.exp(-0.33), 0.5], atol=1e-7)


class Classic(dfx.AbstractERK):
    tableau = dfx.ButcherTableau(
        c=[0.5, 0.5, 1],
        a_lower=([0.5], [0, 0.5], [0, 0, 1]),
        b_sol=np.array([1, 2, 2, 1]) / 6,
        b_error=np.zeros(4),
    )

    def order(self, terms):
        return 4


class OwnBosh3(dfx.AbstractERK):
    tableau = dfx.ButcherTableau(
        c=[0.5, 0.75, 1],
        a_lower=([0.5], [0, 0.75], [2 / 9, 1 / 3, 4 / 9]),
        b_sol=[2 / 9, 1 / 3, 4 / 9, 0],
        b_error=[-5 / 72, 1 / 12, 1 / 9, -1 / 8],
    )

    def order(self, terms):
        return 3


def test_a_tableau_gives_its_taylor_polynomial():
    y1 = diffeqsolve(DECAY, Classic(), 0, 1, 1, 1.0, 1.0).ys[0]
    assert float(y1) == pytest.approx(1 - 1 + 1 / 2 - 1 / 6 + 1 / 24)
    with pytest.raises(ValueError, match="no error estimate"):
        diffeqsolve(DECAY, Classic(), 0, 1, 1, 1.0, 1.0, stepsize_controller=PIDController(1, 1))
    with pytest.raises(ValueError, match="sum to its time"):
        dfx.ButcherTableau(c=[1], a_lower=([0.5],), b_sol=[0, 1], b_error=None)


def test_a_tableau_takes_the_steps_of_its_built_in_twin():
    options = {"stepsize_controller": PIDController(1e-5, 1e-5), "saveat": SaveAt(ts=[0.3, 1])}
    own, twin = (
        diffeqsolve(DECAY, s, 0, 1, None, 1.0, 3.0, **options) for s in (OwnBosh3(), dfx.Bosh3())
    )
    assert own.stats["num_steps"] == twin.stats["num_steps"]
    np.testing.assert_allclose(own.ys, twin.ys, rtol=1e-12)


@pytest.mark.parametrize(
    "solver", [dfx.Euler(), dfx.Bosh3(), dfx.Rodas5P(), Trapezoid(), Classic()]
)
def test_a_halved_step_is_two_half_steps(solver):
    last = lambda solver, dt: diffeqsolve(DECAY, solver, 0, 1, dt, 1.0, 1.0).ys[0]
    y1, error, *_ = dfx.HalfSolver(solver).step(DECAY, 0, 1, 1.0, 1.0, None, False)
    np.testing.assert_allclose([y1, error], [last(solver, 0.5), y1 - last(solver, 1)])


@pytest.mark.parametrize("inner", [dfx.Euler(), Classic(), dfx.Kvaerno3()])
@pytest.mark.parametrize("adjoint", [dfx.DirectAdjoint(), dfx.BacksolveAdjoint(max_steps=9000)])
def test_halving_makes_steps_adaptive(inner, adjoint):
    options = {"stepsize_controller": PIDController(1e-7, 1e-7), "adjoint": adjoint}
    last = lambda k: diffeqsolve(DECAY, dfx.HalfSolver(inner), 0, 1, None, 1.0, k, **options).ys[0]
    np.testing.assert_allclose(ebbtide.value_and_grad(last)(1.0), [1 / math.e, -1 / math.e], 1e-3)


def test_leapfrog_starts_with_an_euler_step_and_then_leaps():
    solver, saveat = dfx.LeapfrogMidpoint(), SaveAt(steps=True)
    ys = diffeqsolve(DECAY, solver, 0, 0.3, 0.1, 1.0, 1.0, saveat=saveat, max_steps=3).ys
    np.testing.assert_allclose(ys, [0.9, 1 - 0.2 * 0.9, 0.9 - 0.2 * 0.82])
    y, state = 1.0, solver.init(DECAY, 0, 0.1, 1.0, 1.0)
    for t in (0, 0.1, 0.2):
        y, _, _, state, _ = solver.step(DECAY, t, t + 0.1, y, 1.0, state, False)
    np.testing.assert_allclose(y, ys[-1])


@pytest.mark.parametrize("solver", [dfx.KenCarp3(), dfx.KenCarp4(), dfx.KenCarp5()])
def test_a_split_stiff_equation(solver):
    terms = dfx.MultiTerm(
        ODETerm(lambda t, y, _: xp.cos(t)), ODETerm(lambda t, y, _: 1e5 * (xp.sin(t) - y))
    )
    solution = diffeqsolve(
        terms, solver, 0, 2, None, 1.0, stepsize_controller=PIDController(1e-6, 1e-6)
    )
    assert float(solution.ys[0]) == pytest.approx(math.sin(2), abs=1e-5)


def test_the_seminorm_leaves_the_parameters_out_of_the_backward_error():
    def slope(norm):
        controller = PIDController(1e-6, 1e-6, norm=norm)
        adjoint = dfx.BacksolveAdjoint(stepsize_controller=controller, max_steps=12)
        term = ODETerm(lambda t, y, k: k[0] * xp.sin(500 * t) - k[1] * y)
        last = lambda k: diffeqsolve(term, dfx.Tsit5(), 0, 1, 0.1, 1.0, k, adjoint=adjoint).ys[0]
        return ebbtide.grad(last)(xp.array([0.0, 1.0]))[1]

    assert float(slope(dfx.adjoint_rms_seminorm)) == pytest.approx(-1 / math.e, rel=1e-4)
    with pytest.raises(RuntimeError, match="maximum number"):
        slope(dfx.optimistix.rms_norm)


def test_local_interpolants():
    line = dfx.LocalLinearInterpolation
    assert line(t0=1, t1=1, y0=2.0, y1=3.0).evaluate(1) == 2
    assert line(t0=1, t1=0, y0=2.0, y1=3.0).evaluate(0.25) == 2.75
    cubic = dfx.ThirdOrderHermitePolynomialInterpolation.from_k
    assert cubic(t0=1, t1=3, y0=1.0, y1=27.0, k=xp.array([6.0, 54.0])).evaluate(1.5) == 1.5**3


def test_a_coarse_interpolant_still_meets_the_tolerance():
    class Chords(dfx.Dopri5):
        interpolation_cls = dfx.LocalLinearInterpolation

        def step(self, terms, t0, t1, y0, *rest):
            y1, error, _, state, result = super().step(terms, t0, t1, y0, *rest)
            return y1, error, {"y0": y0, "y1": y1}, state, result

    ts, term = np.linspace(0, 5, 41), dfx.ODETerm(lambda t, y, _: xp.cos(t))
    options = {"saveat": dfx.SaveAt(ts=ts), "stepsize_controller": dfx.PIDController(0, 1e-5)}
    found = diffeqsolve(term, Chords(), 0, 5, 0.1, 0.0, **options)
    np.testing.assert_allclose(found.ys, np.sin(ts), atol=2e-5)


GAMMA = 1 - 0.5**0.5
IMPLICIT = {  # With what a step multiplies y by if h times the rate is z.
    "midpoint": (dfx.ButcherTableau([], [1], None, (), [0.5], c1=0.5), lambda z: (2 + z) / (2 - z)),
    "Alexander": (
        dfx.ButcherTableau([1], [1 - GAMMA, GAMMA], None, ([1 - GAMMA],), 2 * [GAMMA], c1=GAMMA),
        lambda z: (1 + (1 - 2 * GAMMA) * z) / (1 - GAMMA * z) ** 2,
    ),
}


@pytest.mark.parametrize("name", IMPLICIT)
def test_an_implicit_tableau_has_its_stability_function(name):
    class Own(dfx.AbstractSDIRK):
        tableau = IMPLICIT[name][0]

    solver = Own(root_finder=dfx.VeryChord(1e-10, 1e-10))
    end = lambda rate: diffeqsolve(DECAY, solver, 0, 1, 0.5, 1.0, rate).ys[0]
    exact = lambda rate: IMPLICIT[name][1](-rate / 2) ** 2
    np.testing.assert_allclose(end(30.0), exact(30), rtol=1e-9)
    np.testing.assert_allclose(ebbtide.grad(end)(30.0), exact(30 + 1e-20j).imag * 1e20, rtol=1e-8)


@pytest.mark.parametrize("twin", [dfx.KenCarp4, dfx.Sil3])
def test_two_tableaus_take_the_steps_of_their_built_in_twin(twin):
    class Reversed(dfx.AbstractDIRK):
        tableau = dfx.MultiButcherTableau(*twin.tableau.tableaus[::-1])

    terms, finder = (ODETerm(lambda t, y, _: xp.sin(t * y)), DECAY), dfx.VeryChord(1e-10, 1e-10)
    ends = [
        diffeqsolve(dfx.MultiTerm(*parts), kind(root_finder=finder), 0, 1, 0.25, 1.0, 9.0).ys
        for kind, parts in [(twin, terms), (Reversed, terms[::-1])]
    ]
    np.testing.assert_allclose(*ends, rtol=1e-9)


def test_after_a_jump_a_resumed_solver_starts_afresh():
    solver, saveat = dfx.ReversibleHeun(), SaveAt(t1=True, solver_state=True)
    first = diffeqsolve(DECAY, solver, 0, 1, 0.5, 1.0, 1.0, saveat=saveat)
    rest = lambda **given: diffeqsolve(DECAY, solver, 1, 2, 0.5, first.ys[0], 2.0, **given).ys[0]
    assert rest(solver_state=first.solver_state, made_jump=True) == rest()
    assert rest(solver_state=first.solver_state, made_jump=False) != rest()


def test_a_subclass_of_a_sum_or_of_a_solver_is_heeded():
    class Doubled(dfx.MultiTerm):
        def vf_prod(self, *args):
            return 2 * super().vf_prod(*args)

    class Timid(dfx.Tsit5):
        def error_order(self, terms):
            return 50

    assert diffeqsolve(Doubled(DECAY), dfx.Euler(), 0, 1, 1, 1.0, 0.25).ys[0] == 0.5
    options = {"stepsize_controller": PIDController(1e-6, 1e-6)}
    usual, timid = (
        diffeqsolve(DECAY, kind(), 0, 1, 1e-4, 1.0, 1.0, **options).stats["num_steps"]
        for kind in (dfx.Tsit5, Timid)
    )
    assert timid > 2 * usual


@pytest.mark.parametrize(
    ("base", "member", "options"),
    [
        (dfx.DirectAdjoint, "loop", lambda own: {"solver": dfx.Tsit5(), "adjoint": own()}),
        (dfx.VeryChord, "terminate", lambda own: {"solver": dfx.Kvaerno3(root_finder=own(1, 1))}),
        (dfx.lineax.LU, "compute", lambda own: {"solver": dfx.Rodas5P(own())}),
        (dfx.Tsit5, "interpolation_cls", lambda own: {"solver": own(), "saveat": SaveAt(ts=[0.3])}),
    ],
)
def test_a_method_that_would_never_run_is_refused(base, member, options):
    own = type(base)("Own", (base,), {member: lambda *args: None})
    with pytest.raises(NotImplementedError, match=member):
        diffeqsolve(DECAY, t0=0, t1=1, dt0=0.5, y0=1.0, args=1.0, **options(own))
