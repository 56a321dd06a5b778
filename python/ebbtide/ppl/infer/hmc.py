"""Hamiltonian Monte Carlo, and the No-U-Turn sampler."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ebbtide._core import as_array
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._ext.enums import Field, MassAdaptation, McmcKernel
from ebbtide.ppl.infer._kernel import (
    COMMON_READINGS,
    Reading,
    Start,
    by_site,
    checked_count,
    plain,
)
from ebbtide.ppl.infer._mass import LowRankMass, MassLayout
from ebbtide.ppl.infer._posterior import Posterior
from ebbtide.ppl.infer._stepping import BuiltInKernel
from ebbtide.ppl.infer.initialization import init_to_uniform
from ebbtide.tree_util import tree_map

__all__ = ["HMC", "NUTS", "HMCAdaptState", "HMCState", "LowRankMass"]

_USUAL_RANK = 32
_MASS_ADAPTATIONS = {"auto": MassAdaptation.AUTOMATIC, "draws": MassAdaptation.FROM_DRAWS}
_MASS_ADAPTATIONS |= dict.fromkeys(("gradients", "low_rank"), MassAdaptation.FROM_GRADIENTS)


class HMCAdaptState(NamedTuple):
    """The step size, and the mass matrix in three forms."""

    step_size: Any
    inverse_mass_matrix: Any
    mass_matrix_sqrt: Any
    mass_matrix_sqrt_inv: Any
    estimates: Any = None  # What warm-up has gathered, in a state from `init` or `sample`.
    correction: Any = None  # What an "auto" mass adds to the diagonal above.


class HMCState(NamedTuple):
    """A chain after `i` steps. `z` holds its unconstrained values."""

    i: Any
    z: Any
    z_grad: Any
    potential_energy: Any
    energy: Any
    r: Any
    trajectory_length: Any
    num_steps: Any
    accept_prob: Any
    mean_accept_prob: Any
    diverging: Any
    adapt_state: HMCAdaptState
    rng_key: Any


def _mass_reading(form: str) -> Reading:
    def convert(kernel: "HMC", posterior: Posterior, packed: Any) -> Any:
        return tree_map(as_array, kernel._layout(posterior).unpack(packed, form))

    return Reading((Field.INVERSE_MASS,), convert)


def _low_rank_mass(kernel: "HMC", posterior: Posterior, *parts: Any) -> Any:
    return tree_map(as_array, kernel._layout(posterior).unpack_low_rank(*parts))


def _correction(kernel: "HMC", posterior: Posterior, *parts: Any) -> Any:
    return _low_rank_mass(kernel, posterior, *parts) if parts[-1].shape[-1] else None


def _readings_with(*masses: Reading) -> dict[str, Reading]:
    """`masses` read HMCAdaptState's matrices in order, from the same fields; any more are None."""

    def adapt_state(kernel: "HMC", posterior: Posterior, step_size: Any, *parts: Any) -> Any:
        matrices = [mass.convert(kernel, posterior, *parts) for mass in masses]
        return HMCAdaptState(*[as_array(step_size), *matrices, None, None][:4])

    return {
        **COMMON_READINGS,
        **{f"adapt_state.{name}": mass for name, mass in zip(HMCAdaptState._fields[1:], masses)},
        "z_grad": by_site(Field.GRADIENT),
        "energy": plain(Field.ENERGY),
        "num_steps": plain(Field.NUM_STEPS),
        "adapt_state": Reading((Field.STEP_SIZE, *masses[0].fields), adapt_state),
        "adapt_state.step_size": plain(Field.STEP_SIZE),
    }


_LOW_RANK_FIELDS = Field.INVERSE_MASS, Field.MASS_DIRECTIONS, Field.MASS_EIGENVALUES
_READINGS = _readings_with(*map(_mass_reading, ("inverse", "root", "whitener")))
_READINGS["adapt_state.correction"] = Reading(_LOW_RANK_FIELDS, _correction)
_LOW_RANK_READINGS = _readings_with(Reading(_LOW_RANK_FIELDS, _low_rank_mass))


class HMC(BuiltInKernel):
    """Trajectories of a fixed length, or of a fixed number of steps.

    `dense_mass` is a flag, or a list of tuples of site names, one for each dense block.
    `mass_adaptation` is "draws", for their variance; "gradients", which also weighs the variance of
    the gradients; or "low_rank", which then corrects that diagonal in up to `mass_rank` directions.
    "auto" takes such directions where they pay. It means "draws" for HMC, for a step that is not
    tuned, and where `dense_mass` or `inverse_mass_matrix` is given.
    """

    _rank = 0

    def __init__(
        self,
        model: Any = None,
        potential_fn: Any = None,
        kinetic_fn: None = None,
        step_size: float = 1.0,
        inverse_mass_matrix: Any = None,
        adapt_step_size: bool = True,
        adapt_mass_matrix: bool = True,
        dense_mass: bool | Sequence[tuple[str, ...]] | None = None,
        target_accept_prob: float = 0.8,
        num_steps: int | None = None,
        trajectory_length: float | None = 2 * math.pi,
        init_strategy: Any = init_to_uniform,
        find_heuristic_step_size: bool = False,
        forward_mode_differentiation: bool = False,
        regularize_mass_matrix: bool = True,
        *,
        mass_adaptation: str = "auto",
        mass_rank: int | None = None,
    ) -> None:
        super().__init__(model, potential_fn, init_strategy)
        if kinetic_fn is not None:
            raise NotImplementedError("kinetic_fn is not supported: the kinetic energy is Gaussian")
        if mass_adaptation not in _MASS_ADAPTATIONS:
            raise ValueError(
                f"mass_adaptation must be one of {list(_MASS_ADAPTATIONS)}, not {mass_adaptation!r}"
            )
        if adapt_step_size and num_steps is not None and trajectory_length is not None:
            warnings.warn(
                "num_steps and trajectory_length together fix the step size, so it is not adapted; "
                "pass trajectory_length=None to adapt it",
                stacklevel=2,
            )
        if mass_adaptation == "auto" and not (dense_mass is None and inverse_mass_matrix is None):
            mass_adaptation = "draws"
        self._dense_mass, self._inverse_mass_matrix = dense_mass, inverse_mass_matrix
        self._settings: dict[str, Any] = {
            "kernel": McmcKernel.HMC,
            "step_size": step_size,
            "adapt_step_size": bool(adapt_step_size),
            "mass_adaptation": _MASS_ADAPTATIONS[mass_adaptation]
            if adapt_mass_matrix
            else MassAdaptation.FIXED,
            "target_accept_prob": target_accept_prob,
            "num_steps": num_steps,
            "trajectory_length": 0.0 if trajectory_length is None else trajectory_length,
            "forward_mode": bool(forward_mode_differentiation),
            "regularize_mass": bool(regularize_mass_matrix),
        }
        if mass_adaptation == "low_rank":
            self._rank = (
                _USUAL_RANK if mass_rank is None else checked_count("mass_rank", mass_rank, 1)
            )
        elif mass_rank is not None:
            raise ValueError("mass_rank needs mass_adaptation='low_rank'")

    @property
    def _readings(self) -> Mapping[str, Reading]:
        return _LOW_RANK_READINGS if self._rank else _READINGS

    @property
    def _is_automatic(self) -> bool:
        return bool(self._settings["mass_adaptation"] == MassAdaptation.AUTOMATIC)

    def _layout(self, posterior: Posterior) -> MassLayout:
        return MassLayout(
            posterior,
            self._dense_mass,
            self._inverse_mass_matrix,
            self._model is not None,
            self._rank,
        )

    def _options(self, posterior: Posterior) -> dict[str, Any]:
        options = {**self._settings, "mass_rank": self._rank}
        if isinstance(self._dense_mass, Sequence) and self._dense_mass:
            return {**options, "mass_blocks": self._layout(posterior).labels()}
        return {**options, "dense_mass": bool(self._dense_mass)}

    def _first_settings(self, posterior: Posterior) -> Mapping[int, Any]:
        if self._inverse_mass_matrix is None:
            return {}
        return self._layout(posterior).settings(self._inverse_mass_matrix)

    def _state(self, read: Callable[[str], Any], estimates: Any = None) -> Any:
        parts = {name: read(name) for name in HMCState._fields if name in self._readings}
        correction = None if self._rank else read("adapt_state.correction")
        parts["adapt_state"] = parts["adapt_state"]._replace(
            estimates=estimates, correction=correction
        )
        return HMCState(**parts, r=None, trajectory_length=None)

    def _start_from(self, posterior: Posterior, state: Any) -> Start:
        tuned, layout = state.adapt_state, self._layout(posterior)
        mass = layout.settings(tuned.inverse_mass_matrix)
        if tuned.correction is not None and self._is_automatic:
            corrected = layout.settings(tuned.correction, any_rank=True)
            # It is of no use to another diagonal.
            if np.array_equal(corrected[Field.INVERSE_MASS], mass[Field.INVERSE_MASS]):
                mass = corrected
        return Start(state.z, {Field.STEP_SIZE: tuned.step_size, **mass})


class NUTS(HMC):
    """Trajectories that double until they turn back.

    `max_tree_depth` may be a pair: for warm-up, and for afterwards. The rest is as for `HMC`.
    """

    def __init__(
        self,
        model: Any = None,
        potential_fn: Any = None,
        kinetic_fn: None = None,
        step_size: float = 1.0,
        inverse_mass_matrix: Any = None,
        adapt_step_size: bool = True,
        adapt_mass_matrix: bool = True,
        dense_mass: bool | Sequence[tuple[str, ...]] | None = None,
        target_accept_prob: float = 0.8,
        trajectory_length: float | None = None,
        max_tree_depth: int | tuple[int, int] = 10,
        init_strategy: Any = init_to_uniform,
        find_heuristic_step_size: bool = False,
        forward_mode_differentiation: bool = False,
        regularize_mass_matrix: bool = True,
        *,
        mass_adaptation: str = "auto",
        mass_rank: int | None = None,
    ) -> None:
        super().__init__(
            model, potential_fn, kinetic_fn, step_size, inverse_mass_matrix, adapt_step_size,
            adapt_mass_matrix, dense_mass, target_accept_prob, None, trajectory_length,
            init_strategy, find_heuristic_step_size, forward_mode_differentiation,
            regularize_mass_matrix, mass_adaptation=mass_adaptation, mass_rank=mass_rank,
        )  # fmt: skip
        warming, sampling = (
            max_tree_depth if isinstance(max_tree_depth, Sequence) else (None, max_tree_depth)
        )
        self._settings.update(
            kernel=McmcKernel.NUTS, max_tree_depth=sampling, max_warmup_tree_depth=warming
        )


_publish(__name__)
