"""Control flow and low-level operations, with the interface of `jax.lax`."""

from ebbtide.lax._control import cond, fori_loop, map, scan, stop_gradient, switch, while_loop

__all__ = ["cond", "fori_loop", "map", "scan", "stop_gradient", "switch", "while_loop"]
