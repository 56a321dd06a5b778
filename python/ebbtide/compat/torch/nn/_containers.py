"""Modules that only hold others, or parameters."""

from collections.abc import Iterable, Iterator
from typing import Any

from ebbtide.gp import Module, Parameter
from ebbtide.gp.module import ModuleList


def _as_parameter(x: Any) -> Any:
    return x if isinstance(x, Parameter) else Parameter(x)


class ParameterList(ModuleList):
    """A list of parameters, which count as its holder's."""

    def append(self, module: Any) -> Any:
        return super().append(_as_parameter(module))

    def _of_members(self, members: list[Any]) -> Any:
        return ParameterList(members)

    def __iter__(self) -> Iterator[Any]:
        return (x for _, x in self._own_parameters())


class ModuleDict(Module):
    """Modules by name."""

    def __init__(self, members: Any = ()) -> None:
        self.update(members)

    def update(self, members: Any) -> None:
        for name, member in dict(members).items():
            self[name] = member

    def _members(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if isinstance(x, (Module, Parameter))}

    def __setitem__(self, name: str, member: Any) -> None:
        if hasattr(type(self), name):
            raise KeyError(f"{name!r} is the name of a method")
        setattr(self, name, member)

    def __getitem__(self, name: str) -> Any:
        return self._members()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members())

    def __len__(self) -> int:
        return len(self._members())

    def keys(self) -> Iterable[str]:
        return self._members().keys()

    def values(self) -> Iterable[Any]:
        return self._members().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._members().items()


class ParameterDict(ModuleDict):
    """Parameters by name."""

    def __setitem__(self, name: str, member: Any) -> None:
        super().__setitem__(name, _as_parameter(member))
