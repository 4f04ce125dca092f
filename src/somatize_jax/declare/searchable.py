"""Classes whose knobs are declared beside the attributes that they set."""

import contextvars
import dataclasses
import inspect
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from somatize_jax.declare.flow import Wiring
from somatize_jax.declare.search import Search, option, usual
from somatize_jax.errors import SpaceError
from somatize_jax.space import Space

Declared = dict[str, tuple[Search, Any]]
"""Each knob's marker and annotation, by its name."""

# The values that `from_sample` cannot pass to `__init__`, and so sets before it runs. Going through
# the class's own call lets a metaclass, such as flax's, do its part.
_PRESET: contextvars.ContextVar[Any] = contextvars.ContextVar("preset", default=(None, {}))


class _OnClassOrInstance:
    def __init__(self, function: Callable[[Any], Space]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: Any, owner: type) -> Callable[[], Space]:
        return types.MethodType(self._function, owner if instance is None else instance)


class Searchable(Wiring):
    """A class with `name: type = search(...)` attributes. Each then holds an ordinary default.

    >>> from somatize_jax import search
    >>> class Model(Searchable):
    ...     lr: float = search(1e-5, 1e-1, scale="log")
    ...     bias: bool = search()
    >>> Model.search_space().names()
    ['lr', 'bias']
    >>> Model.from_sample({"lr": 0.01, "bias": False}).current_params()
    {'lr': 0.01, 'bias': False}
    """

    _declared: ClassVar[Declared] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        inherited = {
            k: v for base in reversed(cls.__mro__) for k, v in vars(base).get("_own", {}).items()
        }
        own = dict(vars(cls).get("_own", {}))  # a dataclass with slots is made a second time
        for name, value in vars(cls).items():
            marker = value.default if isinstance(value, dataclasses.Field) else value
            if isinstance(marker, Search):
                own[name] = (
                    marker,
                    _annotation(cls, name) or (inherited.get(name) or (None, None))[1],
                )
            elif name in inherited and name not in own:
                own[name] = None  # a plain value fixes what a base class searched
        cls._own = own  # type: ignore[attr-defined]
        cls._declared = {name: found for name, found in (inherited | own).items() if found}
        try:
            space = space_of(cls._declared)
        except SpaceError as error:
            raise SpaceError(f"in class {cls.__name__}: {error}") from None
        defaults = values_of(cls._declared, {name: usual(space, name) for name in cls._declared})
        for name, value in list(vars(cls).items()):
            if isinstance(value, Search):
                setattr(cls, name, defaults[name])
            elif isinstance(value, dataclasses.Field) and isinstance(value.default, Search):
                value.default = defaults[name]
        super().__init_subclass__(**kwargs)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """A node remembers its arguments, so that a graph can build it again with other values."""
        self, (kind, preset) = super().__new__(cls), _PRESET.get()
        if kind is cls:
            _PRESET.set((None, {}))
            for name, value in preset.items():
                object.__setattr__(self, name, value)
        if hasattr(cls, "fit"):
            object.__setattr__(self, "_arguments", (args, kwargs))
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        cls = type(self)
        known = {
            name
            for base in cls.__mro__
            if issubclass(base, Searchable)
            for name in inspect.get_annotations(base)
        }
        own = {
            name: kwargs.pop(name)
            for name in list(kwargs)
            if name in known or name in cls._declared
        }
        super().__init__(*args, **kwargs)
        for name, value in own.items():
            setattr(self, name, value)

    @_OnClassOrInstance
    def search_space(self) -> Space:
        """The declared knobs and, on an instance, those that were passed as arguments."""
        return space_of(declared(self))

    @classmethod
    def from_sample(cls, params: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Self:
        """An instance with these values for its knobs. Further arguments go to its constructor."""
        space = space_of(cls._declared)
        for name, value in params.items():
            space.knobs[space.layout.position(name)].number(option(value))
        values = values_of(cls._declared, params)
        passed = {name: value for name, value in values.items() if _takes(cls, name)}
        token = _PRESET.set((cls, {name: values[name] for name in values.keys() - passed.keys()}))
        try:
            return cls(*args, **passed, **kwargs)
        finally:
            _PRESET.reset(token)

    def current_params(self) -> dict[str, Any]:
        """The value of each active knob, as a point holds it."""
        space = space_of(declared(self))
        found: dict[str, Any] = {}
        for slot in space.layout:
            value = getattr(self, slot.name)
            parents = [(space.layout[at], allowed) for at, allowed in slot.when]
            if all(
                p.name in found and found[p.name] in map(p.value, allowed) for p, allowed in parents
            ):
                found[slot.name] = (
                    usual(space, slot.name) if isinstance(value, Search) else option(value)
                )
        return found


def declared(model: Any) -> Declared:
    """The knobs of a class or of any object: those it declares, and markers that it holds."""
    found = dict(getattr(model, "_declared", {}))
    if not isinstance(model, type):
        held = (
            model.get_params() if hasattr(model, "get_params") else getattr(model, "__dict__", {})
        )
        for name, value in held.items():
            if isinstance(value, Search):
                found[name] = (
                    value,
                    found[name][1] if name in found else _annotation(type(model), name),
                )
    return found


def space_of(knobs: Declared) -> Space:
    """The space of some declared knobs."""
    space = Space()
    for name, (marker, annotation) in knobs.items():
        space = marker.add_to(space, name, annotation)
    return space


def values_of(knobs: Declared, params: Mapping[str, Any]) -> dict[str, Any]:
    """A point's values as attributes hold them: the member of an enum in place of its name."""
    return {name: knobs[name][0].members(knobs[name][1]).get(x, x) for name, x in params.items()}


def configure(model: Any, values: Mapping[str, Any]) -> None:
    """Set an object's knobs in place. A `Searchable` node is built again around the new values."""
    if hasattr(model, "set_params"):
        model.set_params(**values)
    elif values and hasattr(model, "_arguments"):
        kept = {name: getattr(model, name) for name in declared(model)}
        args, kwargs = model._arguments
        _initialise(model, args, kwargs, kept | dict(values))
    else:
        for name, value in values.items():
            object.__setattr__(model, name, value)


def _initialise(model: Any, args: Any, kwargs: Any, values: Mapping[str, Any]) -> None:
    """Run `__init__`, with each value as an argument if it takes one, and already set if not."""
    cls = type(model)
    for name, value in values.items():
        object.__setattr__(model, name, value)
    by_position = list(inspect.signature(cls.__init__).parameters)[1:][: len(args)]
    leading = [values.get(name, arg) for name, arg in zip(by_position, args, strict=False)]
    named = {k: x for k, x in values.items() if _takes(cls, k) and k not in by_position}
    cls.__init__(model, *leading, *args[len(leading) :], **kwargs | named)


def _takes(cls: type[Any], name: str) -> bool:
    return cls.__init__ is Searchable.__init__ or name in inspect.signature(cls.__init__).parameters


def _annotation(cls: type, name: str) -> Any:
    """An attribute's annotation. A postponed one may name what is local to the class's function."""
    annotation = inspect.get_annotations(cls).get(name)
    if not isinstance(annotation, str):
        return annotation
    module = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    frame: Any = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") != cls.__module__:
        frame = frame.f_back
    scope = {**frame.f_globals, **frame.f_locals} if frame else module
    nested = {key: value for key, value in vars(cls).items() if isinstance(value, type)}
    try:
        return eval(annotation, scope | nested)
    except NameError as error:
        raise SpaceError(
            f"cannot tell the type of {name!r} from {annotation!r}: {error}."
        ) from None
