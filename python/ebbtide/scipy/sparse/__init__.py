"""Of `jax.scipy.sparse`, which has solvers but no sparse arrays."""

from ebbtide.scipy.sparse import linalg

__all__ = ["linalg"]
