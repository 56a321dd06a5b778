"""Which transform maps onto which constraint. `transforms` fills it in."""

from collections.abc import Callable
from typing import Any

Factory = Callable[[Any], Any]


class _Registry:
    """`biject_to(constraint)` maps the real line, or vectors on it, onto the constraint."""

    def __init__(self) -> None:
        self._by_name: dict[str | None, Factory] = {}

    def register(self, constraint: Any, factory: Factory | None = None) -> Any:
        """Sets the factory for a class of constraints; without one, this is a decorator."""
        if factory is None:
            return lambda decorated: self.register(constraint, decorated)
        if not isinstance(constraint, type):
            constraint = getattr(constraint, "_name", type(constraint))
        if isinstance(constraint, str):
            self._by_name[constraint] = factory
        else:  # On the class, so that it does not keep one that was made in a loop.
            constraint._bijection = staticmethod(factory)
        return factory

    def __call__(self, constraint: Any) -> Any:
        named = self._by_name.get(getattr(constraint, "_name", None))
        if factory := named or getattr(type(constraint), "_bijection", None):
            return factory(constraint)
        raise NotImplementedError(f"no transform is registered for the constraint {constraint!r}")


biject_to = _Registry()
