import numpy as np
import pytest
from scipy import stats

import ebbtide
from ebbtide import numpy as jnp
from ebbtide.sde import SDEProblem, SDESolver, _ensemble


def rotor(dtype=np.float64):
    return SDEProblem(
        lambda x: -jnp.tanh(x),
        lambda x: jnp.array([[jnp.cos(x[1]), 0.5, 0], [0, jnp.sin(x[0]), 1]]),
        np.array([0.5, 1], dtype),
        0.5,
    )


def solve(problem, count, solver=None, **options):
    paths = (solver or SDESolver()).solve_many(problem, count, progress_bar=False, **options)
    return {name: np.asarray(values) for name, values in paths.items()}


def states(*args, **options):
    return solve(*args, **options)["solution_values"]


def test_euler_steps_follow_the_wiener_path():
    problem = rotor()
    paths = SDESolver().solve(problem, progress_bar=False)
    x = np.asarray(problem.x0)
    for dw, got in zip(
        np.diff(paths["wiener_values"], axis=0, prepend=0), np.asarray(paths["solution_values"])
    ):
        x = x - 0.01 * np.tanh(x) + np.asarray(problem.b(x)) @ dw
        np.testing.assert_allclose(got, x, atol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scheme", ["euler", "milstein", "wagner_platen"])
def test_a_path_depends_on_its_seed_and_number_alone(scheme, dtype, monkeypatch):
    problem, solver = rotor(dtype), SDESolver(scheme, 0.05)
    whole = states(problem, 150, solver)
    assert whole.dtype == dtype
    same = np.testing.assert_array_equal
    same(states(problem, 1, solver), whole[:1])
    same(states(problem, 7, solver, first_path=100), whole[100:107])
    same(states(problem, 9, solver, chunk_size=5), whole[:9, 4::5])
    same(states(problem, 9, solver, chunk_size=4), whole[:9, [3, 7, 9]])
    same(states(problem, 9, solver, chunk_size=None), whole[:9, -1:])
    assert (states(problem, 9, solver, seed=1) != whole[:9]).all()
    monkeypatch.setattr(_ensemble, "_STEPS_IN_BLOCK", 1)
    monkeypatch.setattr(_ensemble, "_PATHS_IN_BLOCK", 33)
    problem.x0 = np.tile(problem.x0, (150, 1))
    same(solver.solve_many(problem, None)["solution_values"], whole)


def test_threads_change_no_bit():
    results = []
    for threads in (1, 2, 7):
        ebbtide.set_num_threads(threads)
        try:
            results.append(
                (states(rotor(), 3000), SDESolver().statistics(rotor(), 3000)["variance"])
            )
        finally:
            ebbtide.set_num_threads(None)
    for other in results[1:]:
        for got, wanted in zip(other, results[0]):
            np.testing.assert_array_equal(got, wanted)


def test_schemes_and_precisions_share_the_wiener_path():
    wanted = solve(rotor(), 5)["wiener_values"]
    np.testing.assert_allclose(
        solve(rotor(), 5, SDESolver("wagner_platen"))["wiener_values"], wanted, atol=1e-14
    )
    np.testing.assert_allclose(solve(rotor(np.float32), 5)["wiener_values"], wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("tmax", "dt", "chunk", "wanted"),
    [
        (0.3, 0.1, 1, [0.1, 0.2, 0.3]),
        (0.3, np.float32(0.1), 2, [0.2, 0.3]),
        (0.39, 0.1, None, [0.3]),
        (1, 0.25, 9, [1]),
    ],
)
def test_no_run_passes_tmax(tmax, dt, chunk, wanted):
    problem = SDEProblem(lambda x: 1, lambda x: 0, 0, tmax)
    paths = solve(problem, 2, SDESolver(dt=dt), chunk_size=chunk, chunks_per_randomization=7)
    assert paths["time_values"].max() <= tmax
    np.testing.assert_allclose(paths["time_values"], [wanted] * 2, 1e-7)
    np.testing.assert_allclose(paths["solution_values"][..., 0], [wanted] * 2, 1e-7)


def test_time_is_not_accumulated():
    problem = SDEProblem(lambda x: -x, lambda x: 1, np.float32(0), 1000)
    assert solve(problem, 1, chunk_size=1000)["time_values"][0, -1] == 1000


def test_times_are_shared_but_act_as_an_array():
    times = SDESolver().solve_many(rotor(), 4, progress_bar=False)["time_values"]
    assert times.strides[0] == 0
    assert ebbtide.jit(lambda i: times[0, i])(9) == times.block_until_ready()[3, 9] == 0.1
    assert times.at[0, 0].set(5).max() == 5
    assert (times * jnp.ones(50)).shape == (times + 1).shape == (4, 50)


def test_nothing_is_stale():
    rate = np.array([1.0, 0])
    problem = SDEProblem(lambda x: rate, lambda x: jnp.eye(2) * 0, np.zeros(2), 1)
    solver = SDESolver()
    np.testing.assert_allclose(states(problem, 1, solver)[0, -1], [1, 0])
    rate[1], solver.dt, problem.tmax, problem.x0 = 2, 0.5, 2, [[1, 1], [2, 2]]
    np.testing.assert_allclose(states(problem, None, solver)[:, 3], [[3, 5], [4, 6]])


def test_post_processing_leaves_the_wiener_path():
    problem = SDEProblem(lambda x: 0, lambda x: 1, 0.0, 1)
    paths = solve(problem, 4000, step_post_processing=jnp.abs, chunk_size=None)
    assert stats.kstest(paths["solution_values"].ravel(), "halfnorm").pvalue > 1e-4
    assert stats.kstest(paths["wiener_values"].ravel(), "norm").pvalue > 1e-4


def test_a_wide_state():
    problem = SDEProblem(lambda x: 0 * x, lambda x: jnp.diag(0.3 * x), np.ones(75), 1)
    paths = solve(problem, 20, SDESolver("milstein"), chunk_size=None)
    np.testing.assert_allclose(
        paths["solution_values"], np.exp(0.3 * paths["wiener_values"] - 0.045), 5e-3
    )


def test_statistics_are_those_of_the_paths():
    problem = rotor()
    x = states(problem, 301, chunk_size=7)
    summary = SDESolver().statistics(problem, 301, chunk_size=7)
    np.testing.assert_allclose(summary["mean"], x.mean(0), 1e-12)
    np.testing.assert_allclose(summary["variance"], x.var(0, ddof=1), 1e-12)
    shifted = SDESolver().statistics(problem, 301, lambda x: 1e9 + x[0], chunk_size=7)
    np.testing.assert_allclose(shifted["variance"], x[..., 0].var(0, ddof=1), 1e-6)


def test_first_passages():
    line = SDEProblem(lambda x: 1, lambda x: 0, 0.0, 1)
    for passage, wanted in (
        (lambda x: x - 0.255, 0.255),
        (lambda x: x > 0.255, 0.26),
        (lambda x: x, 0),
        (lambda x: x - 2, np.inf),
    ):
        np.testing.assert_allclose(solve(line, 1, passage=passage)["first_passage_times"], wanted)
    drifting = SDEProblem(lambda x: 4, lambda x: 1, 0.0, 2)
    summary = SDESolver(dt=2e-4).statistics(
        drifting, 2000, chunk_size=None, passage=lambda x: x - 2
    )
    assert (
        stats.kstest(summary["first_passage_times"], stats.invgauss(1 / 8, scale=4).cdf).pvalue
        > 1e-4
    )


@pytest.mark.parametrize(
    ("scheme", "chunk"), [("euler", None), ("milstein", 3), ("wagner_platen", 1)]
)
def test_gradients_of_an_average(scheme, chunk):
    def average(p):
        problem = SDEProblem(lambda x: -p[0] * x, lambda x: p[1] * rotor().b(x), p[2:], 0.5)
        summary = SDESolver(scheme, 0.05).statistics(problem, 50, lambda x: x @ x, chunk_size=chunk)
        return summary["mean"][-1] + summary["variance"][-1]

    p, average = np.array([1.0, 0.7, 0.2, 0.4]), ebbtide.jit(average)
    wanted = [(average(p + h) - average(p - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(ebbtide.grad(average)(p), wanted, 1e-6)


def test_solving_under_transforms():
    def end(rate, seed):
        problem = SDEProblem(lambda x: rate * x, lambda x: x, 1.0, 1)
        return SDESolver("wagner_platen").solve(problem, seed)["solution_values"][-1, 0]

    values, slopes = ebbtide.vmap(ebbtide.value_and_grad(end), (None, 0))(0.5, jnp.arange(3))
    np.testing.assert_allclose(values, [end(0.5, seed) for seed in range(3)], 1e-12)
    np.testing.assert_allclose(slopes, values, 5e-3)


def test_results_go_where_they_are_sent(tmp_path):
    wanted, mine = solve(rotor(), 20), np.empty((20, 50, 3))
    path = tmp_path / "states {0}.npy"
    paths = SDESolver().solve_many(
        rotor(), 20, progress_bar=False, out={"solution_values": path, "wiener_values": mine}
    )
    assert paths["wiener_values"] is mine
    np.testing.assert_array_equal(mine, wanted["wiener_values"])
    np.testing.assert_array_equal(np.load(path), wanted["solution_values"])
    assert solve(rotor(), 2, out=tmp_path / "other.npy").keys() == {
        "time_values",
        "solution_values",
    }


def test_a_failed_run_leaves_the_old_file(tmp_path):
    def refuse(x):
        raise KeyError

    path = tmp_path / "kept.npy"
    np.save(path, [7])
    with pytest.raises(KeyError):
        solve(
            rotor(), 2, out=path, step_post_processing=lambda x: ebbtide.pure_callback(refuse, x, x)
        )
    assert np.load(path).tolist() == [7]
    assert list(tmp_path.iterdir()) == [path]


def test_a_nan_spoils_no_other_path():
    problem = SDEProblem(lambda x: -1 + 0 * jnp.sqrt(x), lambda x: 0, 1.0, 1)
    problem.x0 = np.array([[5], [0.255], [7], [0.555]])
    with pytest.warns(RuntimeWarning, match="2 of 4 paths turned NaN; .* path 1, at time 0.27"):
        np.testing.assert_allclose(
            states(problem, None, chunk_size=None).ravel(), [4, np.nan, 6, np.nan]
        )
    with pytest.warns(RuntimeWarning, match="2 of 4"):
        summary = SDESolver().statistics(problem, None, chunk_size=25)
    np.testing.assert_allclose(summary["mean"].ravel(), [problem.x0.mean() - 0.25, *[np.nan] * 3])
    np.testing.assert_allclose(summary["variance"].ravel(), [problem.x0.var(ddof=1), *[np.nan] * 3])


def test_an_observable_that_is_nan_for_some_paths_has_no_mean():
    problem = SDEProblem(lambda x: 0, lambda x: 1, 1.0, 1)
    assert np.isnan(SDESolver().statistics(problem, 100, jnp.log, chunk_size=None)["mean"]).all()


def test_the_progress_bar_counts_rows(capsys):
    SDESolver().solve_many(rotor(), 3, chunk_size=5)
    assert "10/10" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (
            lambda: SDEProblem(jnp.sin, jnp.sin, np.ones(2), 1),
            ValueError,
            r"\(2,\), \(2,\) and \(2,\)",
        ),
        (lambda: SDEProblem(jnp.sin, jnp.sin, 1, np.inf), ValueError, "tmax"),
        (lambda: SDEProblem(jnp.sin, jnp.sin, 1, 0), ValueError, "tmax"),
        (lambda: solve(rotor(), 1, SDESolver("heun")), NotImplementedError, "milstein"),
        (lambda: solve(rotor(), 1, SDESolver(dt=np.nan)), ValueError, "dt must be positive"),
        (lambda: solve(rotor(), 1, SDESolver(dt=2)), ValueError, "longer than tmax"),
        (lambda: solve(rotor(), 1, SDESolver(dt=1e-30)), ebbtide.errors.LimitError, "steps"),
        (lambda: solve(rotor(), 1, SDESolver(series_terms=0)), ValueError, "series_terms"),
        (lambda: solve(rotor(), None), TypeError, "n_trajectories"),
        (lambda: solve(rotor(), 1, chunk_size=-1), ValueError, "chunk_size"),
        (lambda: solve(rotor(), 1, step_post_processing=jnp.sum), ValueError, "post-processing"),
        (lambda: solve(rotor(), 1, passage=jnp.sin), ValueError, "passage"),
        (lambda: solve(rotor(), 1, out=np.empty(3)), ValueError, r"\(1, 50, 2\)"),
        (lambda: solve(rotor(), 1, out={"states": None}), ValueError, "solution_values"),
        (lambda: solve(rotor(), 10**9, SDESolver(dt=1e-3)), MemoryError, "GB.*chunk_size"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()
