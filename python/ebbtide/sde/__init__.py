"""Ensembles of Itô stochastic differential equations, with Pychastic's interface."""

from ebbtide.sde import sde_problem, sde_solver, vectorized_I_generation, wiener_integral_moments
from ebbtide.sde.sde_problem import SDEProblem
from ebbtide.sde.sde_solver import SDESolver

__all__ = [
    "SDEProblem",
    "SDESolver",
    "sde_problem",
    "sde_solver",
    "vectorized_I_generation",
    "wiener_integral_moments",
]
