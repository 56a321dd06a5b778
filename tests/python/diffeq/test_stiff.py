"""Standard stiff problems (Hairer and Wanner, section IV.10), against SciPy's Radau."""

import functools

import numpy as np
import pytest
import scipy.sparse
from scipy.integrate import solve_ivp

import ebbtide
import ebbtide.numpy as xp
from ebbtide import diffeq as dfx
from ebbtide.nonlinear import optimistix


def robertson(y, lib, k=0.04):
    slow, medium, fast = k * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return lib.array([medium - slow, slow - medium - fast, fast])


def hires(y, lib):
    bound = 280 * y[5] * y[7]
    return lib.array(
        [
            -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
            1.71 * y[0] - 8.75 * y[1],
            -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
            8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
            -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
            -bound + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
            bound - 1.81 * y[6],
            1.81 * y[6] - bound,
        ]
    )


def van_der_pol(y, lib):
    return lib.array([y[1], 1e6 * ((1 - y[0] ** 2) * y[1] - y[0])])


def oregonator(y, lib):
    first = 77.27 * (y[1] + y[0] * (1 - 8.375e-6 * y[0] - y[1]))
    return lib.array([first, (y[2] - (1 + y[0]) * y[1]) / 77.27, 0.161 * (y[0] - y[2])])


def brusselator(y, lib):
    def diffusion(z, edge):
        padded = lib.concatenate([lib.array([edge]), z, lib.array([edge])])
        return 0.02 * 101**2 * (padded[:-2] - 2 * z + padded[2:])

    u, v = y[:100], y[100:]
    made = u * u * v
    return lib.concatenate([1 + made - 4 * u + diffusion(u, 1.0), 3 * u - made + diffusion(v, 3.0)])


PROBLEMS = {
    robertson: ([1, 0, 0], 1e5),
    hires: ([1, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122),
    van_der_pol: ([2, 0], 1.0),
    oregonator: ([1, 2, 3], 30.0),
    brusselator: ([*(1 + np.sin(2 * np.pi * np.arange(1, 101) / 101)), *[3] * 100], 10.0),
}


@functools.cache
def radau(field):
    y0, t1 = PROBLEMS[field]
    options = {"rtol": 1e-8, "atol": 1e-13}
    if field is brusselator:
        options["jac_sparsity"] = scipy.sparse.diags([1.0] * 5, [-100, -1, 0, 1, 100], (200, 200))
    return solve_ivp(lambda t, y: field(y, np), (0, t1), y0, "Radau", **options).y[:, -1]


def solve(field, solver, y0, t1, rtol=1e-9):
    return dfx.diffeqsolve(
        dfx.ODETerm(lambda t, y, _: field(y, xp)),
        solver,
        0,
        t1,
        None,
        np.array(y0, float),
        stepsize_controller=dfx.PIDController(rtol, rtol * 1e-3),
        max_steps=100_000,
    )


@pytest.mark.parametrize("solver", [dfx.Kvaerno3, dfx.Kvaerno4, dfx.Kvaerno5, dfx.Rodas5P])
@pytest.mark.parametrize("field", PROBLEMS)
def test_matches_radau(field, solver):
    solution = solve(field, solver(), *PROBLEMS[field])
    np.testing.assert_allclose(solution.ys[0], radau(field), rtol=1e-6, atol=1e-11)


def test_implicit_euler_takes_steps_far_past_the_explicit_limit():
    solution = solve(robertson, dfx.ImplicitEuler(), *PROBLEMS[robertson], rtol=1e-4)
    np.testing.assert_allclose(solution.ys[0], radau(robertson), rtol=0.03)
    assert solution.stats["num_steps"] < 2000


@pytest.mark.parametrize("solver", [dfx.Kvaerno5, dfx.Rodas5P])
def test_batched_gradients_match_differences(solver):
    last = lambda k: solve(functools.partial(robertson, k=k), solver(), [1, 0, 0], 40).ys[0, 2]
    ks = np.array([0.02, 0.04, 0.1])
    batch = ebbtide.jit(ebbtide.vmap(last))
    differences = (batch(ks * 1.001) - batch(ks * 0.999)) / (0.002 * ks)
    np.testing.assert_allclose(ebbtide.vmap(ebbtide.grad(last))(ks), differences, rtol=1e-5)


@pytest.mark.parametrize("solver", [dfx.Kvaerno4, dfx.Rodas5P])
def test_gradient_of_a_large_system_in_several_arrays(solver):
    rates = np.logspace(-1, 4, 20)

    def total(scale):
        term = dfx.ODETerm(lambda t, y, _: {"a": -scale * rates * y["a"], "b": y["a"].sum()})
        y0, controller = {"a": np.ones(20), "b": 0.0}, dfx.PIDController(1e-8, 1e-10)
        return dfx.diffeqsolve(term, solver(), 0, 1, None, y0, stepsize_controller=controller).ys[
            "b"
        ][0]

    exact = np.sum(np.exp(-rates) - (1 - np.exp(-rates)) / rates)
    assert float(ebbtide.grad(total)(1.0)) == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("solver", [dfx.Kvaerno4, dfx.Rodas5P])
@pytest.mark.parametrize("size", [2, 3, 4, 5, 12, 13, 32, 33])
def test_linear_systems_that_need_pivots(size, solver):
    """Each rate feeds the next far more strongly than it damps itself."""
    rng = np.random.default_rng(size)
    turns = np.roll(np.eye(size), 1, 0) * rng.uniform(100, 1000, size)
    matrix = turns - turns.T - np.diag(rng.uniform(5, 50, size))
    y0, forcing = rng.normal(size=(2, size))
    last = lambda a: solve(lambda y, _: a * (matrix @ y) + forcing, solver(), y0, 1e4, 1e-5).ys[0]
    steady = np.linalg.solve(matrix, -forcing)
    np.testing.assert_allclose(last(1.0), steady, atol=1e-9)
    np.testing.assert_allclose(ebbtide.jvp(last, (1.0,), (1.0,))[1], -steady, atol=1e-8)


@pytest.mark.parametrize("solver", [dfx.Kvaerno5, dfx.Rodas5P])
@pytest.mark.parametrize("copies", [1, 3])
def test_mass_is_conserved_through_extreme_stiffness(copies, solver):
    field = lambda y, lib: robertson(y.reshape(3, copies), lib).ravel()
    y = solve(field, solver(), np.repeat([1, 0, 0], copies), 1e11, 1e-11).ys[0].reshape(3, copies)
    np.testing.assert_allclose(y.sum(0), 1, rtol=1e-12)
    np.testing.assert_allclose(y[0], 0.2083340149701255e-7, rtol=1e-5)  # The IVP test set's value.


@pytest.mark.parametrize("size", [2, 4, 8, 40])
def test_a_singular_stage_fails(size):
    rates = np.array([*[-1.0] * (size - 1), 1])
    term = dfx.ODETerm(lambda t, y, _: rates * y + y[0])
    solver = dfx.ImplicitEuler(root_finder=dfx.VeryChord(1e-6, 1e-6))
    found = dfx.diffeqsolve(term, solver, 0, 1, 1.0, np.ones(size), throw=False)
    assert found.result == dfx.RESULTS.nonfinite


@pytest.mark.parametrize("solver", [dfx.Rodas5P, dfx.Kvaerno5, dfx.KenCarp4])
@pytest.mark.parametrize("start", [0.0, 1e-300, 1e-30])
@pytest.mark.parametrize(
    "field",
    [
        lambda t, y, _=None: 1 - y**0.5,
        lambda t, y, _=None: 1 - y**0.2 / (1 + y**0.2),
        lambda t, y, _=None: t**0.5 - y,
        lambda t, y, _=None: 1 - y * (y @ y) ** 0.5 - y[::-1] ** 0.5 / 2,
    ],
)
def test_an_infinite_slope_at_the_start_freezes_nothing(solver, start, field):
    y0 = np.full(2, start)
    expected = solve_ivp(field, (0, 1), y0, rtol=1e-11, atol=1e-11).y[:, -1]
    steps = dfx.PIDController(1e-8, 1e-8)
    end = dfx.diffeqsolve(dfx.ODETerm(field), solver(), 0, 1, None, y0, stepsize_controller=steps)
    np.testing.assert_allclose(end.ys[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("solver", "order"), [(dfx.KenCarp3, 3), (dfx.KenCarp4, 4), (dfx.KenCarp5, 5), (dfx.Sil3, 2)]
)
def test_implicit_explicit_methods_have_their_order(solver, order):
    explicit = lambda t, y, _=None: xp.array([y[1] * xp.cos(t), -xp.sin(y[0])])
    implicit = lambda t, y, _=None: -y * y[::-1] ** 2
    total = lambda t, y: np.asarray(explicit(t, y) + implicit(t, y))
    expected = solve_ivp(total, (0, 1), [1.0, 0.5], "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]
    terms = dfx.MultiTerm(dfx.ODETerm(explicit), dfx.ODETerm(implicit))
    method = solver(root_finder=dfx.VeryChord(1e-13, 1e-13))
    ends = [
        dfx.diffeqsolve(terms, method, 0, 1, h, xp.array([1, 0.5])).ys[0] for h in (1 / 16, 1 / 32)
    ]
    coarse, fine = (np.abs(end - expected).max() for end in ends)
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.4)


@pytest.mark.parametrize("adjoint", [dfx.DirectAdjoint(), dfx.BacksolveAdjoint()])
def test_gradients_reach_both_parts_of_an_implicit_explicit_solve(adjoint):
    def end(rates):
        terms = dfx.MultiTerm(*(dfx.ODETerm(lambda t, y, _, k=k: -k * y) for k in rates))
        options = {"stepsize_controller": dfx.PIDController(1e-9, 1e-9), "adjoint": adjoint}
        return dfx.diffeqsolve(terms, dfx.KenCarp4(), 0, 1, None, 1.0, **options).ys[0]

    np.testing.assert_allclose(ebbtide.grad(end)([1.0, 2.0]), -np.exp(-3), rtol=1e-6)


def test_the_explicit_part_is_never_differentiated():
    opaque = lambda t, y, _: ebbtide.pure_callback(np.negative, y, y)
    terms = dfx.MultiTerm(dfx.ODETerm(opaque), dfx.ODETerm(lambda t, y, _: -2 * y))
    options = {"stepsize_controller": dfx.PIDController(1e-7, 1e-7)}
    end = dfx.diffeqsolve(terms, dfx.KenCarp3(), 0, 1, 0.01, 1.0, **options)
    np.testing.assert_allclose(end.ys[0], np.exp(-3), atol=1e-5)


def test_only_newton_takes_a_long_step_of_cubic_decay():
    def step(finder):
        solver = dfx.ImplicitEuler(root_finder=finder(1e-9, 1e-11), root_find_max_steps=50)
        term = dfx.ODETerm(lambda t, y, _: -(y**3))
        return dfx.diffeqsolve(term, solver, 0, 0.5, 0.5, 10.0, throw=False)

    end = step(optimistix.Newton).ys[0]
    assert end + 0.5 * end**3 == pytest.approx(10)
    for finder in optimistix.Chord, dfx.VeryChord:
        assert step(finder).result == dfx.RESULTS.nonlinear_divergence
    with pytest.raises(TypeError, match="VeryChord, Chord or Newton"):
        step(optimistix.Bisection)


@pytest.mark.parametrize("solver", [dfx.Kvaerno5(), dfx.KenCarp5()], ids=["whole", "split"])
def test_a_stiff_equation_with_a_control(solver):
    def end(k):
        driven = lambda t, y, _: k * y[0] * xp.array([1, 0])
        control = dfx.ControlTerm(driven, lambda start, end: xp.sin(end) - xp.sin(start))
        follows = dfx.ODETerm(lambda t, y, _: xp.array([0, 1e9 * (1 - y[1])]))
        terms, steps = dfx.MultiTerm(control, follows), dfx.PIDController(1e-8, 1e-8)
        start = xp.array([1.0, 0])
        return dfx.diffeqsolve(terms, solver, 0, 2, None, start, stepsize_controller=steps).ys[0]

    np.testing.assert_allclose(end(1.0), [np.exp(np.sin(2)), 1], rtol=1e-6)
    assert ebbtide.jacrev(end)(1.0)[0] == pytest.approx(np.sin(2) * np.exp(np.sin(2)), rel=1e-6)
