"""Solving problems."""

from collections.abc import Callable, Mapping
from typing import Any

from ebbtide import numpy as jnp
from ebbtide._core import Array
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._engine.tracing import staged
from ebbtide._ext import sde as _sde
from ebbtide._ext.enums import SdeScheme
from ebbtide.sde._checks import scheme_number, whole
from ebbtide.sde._ensemble import Ensemble, coefficients, owner_of
from ebbtide.sde._operators import L_t_operator, L_w_operator, contract_all, tensordot1, tensordot2
from ebbtide.sde.sde_problem import SDEProblem, as_state
from ebbtide.sde.vectorized_I_generation import get_wiener_integrals

__all__ = [
    "L_t_operator",
    "L_w_operator",
    "SDEProblem",
    "SDESolver",
    "contract_all",
    "get_wiener_integrals",
    "tensordot1",
    "tensordot2",
]

Function = Callable[..., Any]


class SDESolver:
    """Fixed steps of `dt` by the scheme "euler", "milstein" or "wagner_platen".

    Their strong orders are 0.5, 1 and 1.5. Noise that does not commute needs iterated integrals,
    from a series of `series_terms` terms and its tail; `commutative` promises that it does commute.
    The other arguments are only stored, as in Pychastic. Attributes are read at each solve.
    """

    calculus = "ito"

    def __init__(
        self,
        scheme: str = "euler",
        dt: Any = 0.01,
        dt_adapting_factor: float = 10,
        min_dt: float | None = None,
        max_dt: float | None = None,
        error_terms: int = 1,
        target_mse_density: float = 1e-2,
        adaptive: bool = False,
        *,
        series_terms: int = 10,
        commutative: bool = False,
    ) -> None:
        self.scheme, self.dt = scheme, dt
        self.min_dt = min_dt or dt / dt_adapting_factor
        self.max_dt = max_dt or dt * dt_adapting_factor
        self.error_terms, self.target_mse_density = error_terms, target_mse_density
        self.adaptive = adaptive
        self.series_terms, self.commutative = series_terms, commutative

    def solve_many(
        self,
        problem: SDEProblem,
        n_trajectories: int | None = 1,
        step_post_processing: Function | None = None,
        seed: Any = 0,
        chunk_size: int | None = 1,
        chunks_per_randomization: int | None = None,
        progress_bar: bool = True,
        *,
        passage: Function | None = None,
        out: Any = None,
        first_path: int = 0,
    ) -> dict[str, Any]:
        """`time_values` (n, k), `solution_values` (n, k, d) and `wiener_values` (n, k, m).

        There is a row after every `chunk_size` steps and at the end; None keeps the end alone.
        `step_post_processing(x)` replaces the state after each step. `seed` is an integer or a key,
        and paths are numbered from `first_path`. `chunks_per_randomization` changes nothing.

        `passage(x)` adds `first_passage_times` (n,): when it first was true, or at least 0.
        `out` is a NumPy array or the name of a .npy file for the states, or a dict of those by
        result; then only the results that it names are kept.
        """
        whole("chunks_per_randomization", chunks_per_randomization or 1)
        ensemble = Ensemble(
            self,
            problem,
            n_trajectories,
            step_post_processing,
            seed,
            chunk_size,
            passage,
            first_path,
        )
        return ensemble.paths(out, progress_bar)

    def solve(
        self,
        problem: SDEProblem,
        seed: Any = 0,
        chunk_size: int | None = 1,
        chunks_per_randomization: int | None = None,
        progress_bar: bool = True,
        *,
        step_post_processing: Function | None = None,
        passage: Function | None = None,
    ) -> dict[str, Array]:
        """The first path of `solve_many`, without the axis over paths."""
        if jnp.ndim(problem.x0) == 2:
            raise ValueError("x0 holds several starts; use solve_many with n_trajectories=None")
        paths = self.solve_many(
            problem,
            1,
            step_post_processing,
            seed,
            chunk_size,
            chunks_per_randomization,
            progress_bar,
            passage=passage,
        )
        return {name: jnp.asarray(values)[0] for name, values in paths.items()}

    def statistics(
        self,
        problem: SDEProblem,
        n_trajectories: int | None,
        observable: Function | None = None,
        *,
        step_post_processing: Function | None = None,
        seed: Any = 0,
        chunk_size: int | None = 1,
        passage: Function | None = None,
        first_path: int = 0,
    ) -> dict[str, Array]:
        """`time_values` (k,), and the `mean` and `variance` at each of `observable(x)` or of x.

        The paths are those of `solve_many`, but are not kept. One NaN makes both NaN.
        """
        ensemble = Ensemble(
            self,
            problem,
            n_trajectories,
            step_post_processing,
            seed,
            chunk_size,
            passage,
            first_path,
        )
        return ensemble.statistics(observable)

    def step(
        self, problem: SDEProblem, x: Any, integrals: Mapping[str, Any], t: Any = 0.0
    ) -> Array:
        """The state one step of `dt` after x, for noise that the caller supplies.

        `integrals` has the keys and shapes of one step of `get_wiener_integrals`, but is over `dt`.
        Without `d_ww` and `d_www`, the noise is taken to commute.
        """
        scheme = scheme_number(self.scheme)

        def build() -> Array:
            state = jnp.atleast_1d(as_state(x))
            drift, noise = coefficients(problem, state.shape, state.dtype)
            m = noise.output_types[0].shape[-1:]

            def given(name: str, rank: int, needed: bool) -> Array | None:
                if not needed:
                    return None
                if name not in integrals:
                    raise ValueError(f"the scheme {self.scheme!r} needs the integral {name!r}")
                return jnp.asarray(integrals[name], state.dtype).reshape(m * rank)

            iterated = scheme != SdeScheme.EULER and ("d_ww" in integrals or "d_www" in integrals)
            highest = scheme == SdeScheme.WAGNER_PLATEN
            noises = {"w": given("d_w", 1, True), "wt": given("d_wt", 1, highest)}
            noises["ww"] = given("d_ww", 2, iterated)
            noises["www"] = given("d_www", 3, iterated and highest)
            now, h = (jnp.asarray(time, state.dtype).reshape(()) for time in (t, self.dt))
            sde = {"scheme": scheme, "drift": drift, "noise": noise}
            return _sde.step(sde, state, now, h, noises)

        return staged(owner_of(problem), build)


_publish(__name__)
