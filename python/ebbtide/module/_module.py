"""Module: a frozen dataclass that is a pytree of its fields."""

import abc
import dataclasses
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any, Generic, TypeVar

from ebbtide._engine.pytree import tree_flatten
from ebbtide.module._methods import Method
from ebbtide.module._printing import tree_pformat
from ebbtide.module._trees import tree_equal
from ebbtide.tree_util import GetAttrKey

T = TypeVar("T")

# The identities of the modules whose __init__ is running, which alone may be assigned to.
_initialising: set[int] = set()


class AbstractVar(Generic[T]):
    """Annotates an attribute that a subclass must supply, as a field or a property."""


class AbstractClassVar(Generic[T]):
    """Annotates a class attribute that a subclass must supply."""


def field(
    *, converter: Callable[[Any], Any] | None = None, static: bool = False, **kwargs: Any
) -> Any:
    """As `dataclasses.field`.

    A `static` field belongs to the pytree's structure and not to its leaves. A `converter` is
    applied to the value when the module is made.
    """
    metadata = dict(kwargs.pop("metadata", None) or {})
    if converter is not None:
        metadata["converter"] = converter
    if static:
        metadata["static"] = True
    return dataclasses.field(metadata=metadata, **kwargs)


def static_field(**kwargs: Any) -> Any:
    """A module's field that is part of its structure, and not a leaf."""
    return field(static=True, **kwargs)


def _is_abstract(annotation: Any) -> bool:
    annotation = getattr(annotation, "__forward_arg__", annotation)
    if isinstance(annotation, str):
        return annotation.partition("[")[0].endswith(("AbstractVar", "AbstractClassVar"))
    return (typing.get_origin(annotation) or annotation) in (AbstractVar, AbstractClassVar)


def _own_annotations(cls: type) -> dict[str, Any]:
    """They may name classes that do not exist yet."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(cls)


def _is_computed(cls: type, name: str) -> bool:
    """Whether a property has taken the place of a field, which is then not stored."""
    return isinstance(getattr(cls, name, None), property | functools.cached_property)


def _source_of_init(cls: type) -> type:
    return next(base for base in cls.__mro__ if "__init__" in vars(base))


def _has_own_init(cls: type) -> bool:
    """Whether the first __init__ that a new class finds was written by hand."""
    source = _source_of_init(cls)
    if source is cls or source is object or source.__module__ == "typing":
        return source is cls
    return bool(vars(source).get("_has_own_init", not dataclasses.is_dataclass(source)))


@typing.dataclass_transform(field_specifiers=(dataclasses.field, field, static_field))
class _ModuleMeta(abc.ABCMeta):
    _dynamic_fields: tuple[str, ...]
    _static_fields: tuple[str, ...]
    _field_names: frozenset[str]
    _converters: dict[str, Callable[[Any], Any]]
    _abstract_vars: frozenset[str]
    _has_own_init: bool
    _only_assigns: bool  # Its __init__ is the generated one, and runs nothing of the user's.
    _checks: tuple[Callable[[Any], None], ...]
    pytree_functions: tuple[Callable[..., Any], ...]

    def __new__(
        mcs,
        name: str,
        bases: tuple[type, ...],
        namespace: dict[str, Any],
        strict: Any = False,
        **kwargs: Any,
    ) -> "_ModuleMeta":
        cls = super().__new__(mcs, name, bases, namespace, **kwargs)
        if getattr(cls.__subclasshook__, "__func__", None):
            _heed_virtual_subclasses()
        annotations = _own_annotations(cls)
        declared = {key for key, annotation in annotations.items() if _is_abstract(annotation)}
        if declared:
            cls.__annotations__ = {k: v for k, v in annotations.items() if k not in declared}
        cls._has_own_init = _has_own_init(cls)
        cls.__doc__ = cls.__doc__ or name  # Or `dataclass` would spend long on making one up.
        dataclasses.dataclass(init=not cls._has_own_init, repr=False, eq=False)(cls)  # type: ignore[arg-type]
        declared_fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fields = [f for f in declared_fields if not _is_computed(cls, f.name)]
        cls._dynamic_fields = tuple(f.name for f in fields if not f.metadata.get("static"))
        cls._static_fields = tuple(f.name for f in fields if f.metadata.get("static"))
        cls._field_names = frozenset(f.name for f in fields)
        cls._converters = {
            f.name: f.metadata["converter"] for f in fields if "converter" in f.metadata
        }
        cls._only_assigns = not cls._has_own_init and not hasattr(cls, "__post_init__")
        cls._checks = tuple(
            vars(base)["__check_init__"] for base in cls.__mro__ if "__check_init__" in vars(base)
        )
        owed = declared.union(*(getattr(base, "_abstract_vars", ()) for base in bases))
        supplied = {f.name for f in fields}
        if not cls.__module__.startswith("ebbtide."):  # Plain methods are quicker to call.
            for key, value in namespace.items():
                if type(value) is FunctionType and not key.startswith("__") and key not in supplied:
                    setattr(cls, key, Method(value))
        cls._abstract_vars = frozenset(
            key for key in owed if key not in supplied and not hasattr(cls, key)
        )
        return cls

    @property
    def __signature__(cls) -> inspect.Signature:
        whole = inspect.signature(cls.__init__)  # type: ignore[misc]
        return whole.replace(parameters=list(whole.parameters.values())[1:])

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls._abstract_vars:
            raise TypeError(f"{cls.__name__} is abstract: it lacks {sorted(cls._abstract_vars)}")
        self: Any = object.__new__(cls)  # type: ignore[arg-type]
        values = self.__dict__
        if cls._only_assigns:  # Then each assignment need not pass through __setattr__.
            assigned = SimpleNamespace()
            type(self).__init__(assigned, *args, **kwargs)
            values.update(assigned.__dict__)
        else:
            _initialising.add(id(self))
            try:
                self.__init__(*args, **kwargs)
            finally:
                _initialising.discard(id(self))
        if not cls._field_names <= values.keys():
            cls._take_defaults(self)
        if cls._converters:
            values.update({name: f(values[name]) for name, f in cls._converters.items()})
        for check in cls._checks:
            check(self)
        return self

    def _take_defaults(cls, module: object) -> None:
        for name in cls._dynamic_fields + cls._static_fields:
            if name not in vars(module):
                if not hasattr(module, name):
                    raise TypeError(f"{cls.__name__}.__init__ did not set the field `{name}`")
                vars(module)[name] = getattr(module, name)

    # ABCMeta's test is slow, and differs only once some class has a hook or a virtual subclass.
    __instancecheck__ = type.__instancecheck__

    def register(cls, subclass: type[T]) -> type[T]:
        _heed_virtual_subclasses()
        return super().register(subclass)


def _heed_virtual_subclasses() -> None:
    _ModuleMeta.__instancecheck__ = abc.ABCMeta.__instancecheck__  # type: ignore[method-assign,assignment]


class Module(metaclass=_ModuleMeta):
    """Subclass this and annotate the fields. Instances are immutable; see `tree_at`."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "__orig_class__":  # Set on instances of a subscripted Generic.
            if id(self) not in _initialising:
                raise dataclasses.FrozenInstanceError(
                    f"cannot assign to `{name}`: a {type(self).__name__} is immutable; use tree_at"
                )
            if name not in self.__dataclass_fields__:  # type: ignore[attr-defined]
                raise AttributeError(
                    f"cannot assign to `{name}`: annotate it as a field of {type(self).__name__}"
                )
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot delete `{name}` from a module")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A field that was added since the module was pickled takes its default."""
        fields = dataclasses.fields(self)
        defaults = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
        self.__dict__.update(defaults, **state)

    def __repr__(self) -> str:
        return tree_pformat(self)

    def __eq__(self, other: object) -> Any:
        return tree_equal(self, other)

    def _compared_parts(self) -> tuple[Any, ...]:
        leaves, structure = tree_flatten(self)
        return structure.nodes, *leaves

    def __hash__(self) -> int:
        return hash(tuple(tree_flatten(self)[0]))


def _flatten(module: Any) -> tuple[list[Any], tuple[Any, ...]]:
    cls, values = type(module), module.__dict__
    try:
        static = (cls, *[values[name] for name in cls._static_fields])
        return [values[name] for name in cls._dynamic_fields], static
    except KeyError as missing:
        raise AttributeError(f"the field {missing} of this {cls.__name__} is not set yet") from None


def _flatten_with_keys(module: Any) -> tuple[list[tuple[Any, Any]], Any]:
    children, static = _flatten(module)
    return list(zip(map(GetAttrKey, type(module)._dynamic_fields), children)), static


def _unflatten(static: tuple[Any, ...], children: Sequence[Any]) -> Any:
    cls = static[0]
    module = object.__new__(cls)
    module.__dict__.update(zip(cls._dynamic_fields + cls._static_fields, (*children, *static[1:])))
    return module


# The registry would keep every module class alive.
_ModuleMeta.pytree_functions = (_flatten, _unflatten, _flatten_with_keys)


class Partial(Module):
    """As `functools.partial`, but a pytree of its function and arguments."""

    func: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: dict[str, Any]

    def __init__(self, func: Callable[..., Any], /, *args: Any, **keywords: Any) -> None:
        self.func, self.args, self.keywords = func, args, keywords

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.func(*self.args, *args, **{**self.keywords, **keywords})
