"""As `jax.scipy.sparse`, which holds only iterative solvers."""

from ebbtide.scipy.sparse import linalg

__all__ = ["linalg"]
