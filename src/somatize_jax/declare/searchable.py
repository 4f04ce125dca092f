"""`Searchable`: classes whose knobs are declared beside the attributes that they set.

The functions below it find the markers on any object and write values back, for `Graph`.
"""

import contextvars
import dataclasses
import inspect
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

from somatize_jax.declare.flow import Wiring
from somatize_jax.declare.search import Search, default_of, option
from somatize_jax.errors import SpaceError
from somatize_jax.space import Space
from somatize_jax.space.slot import Slot


class Declaration(NamedTuple):
    """What is known of a knob besides its name."""

    marker: Search
    annotation: object


Declared = dict[str, Declaration]

# The values that `from_sample` cannot pass to `__init__`, and so sets before it runs. Going through
# the class's own call lets a metaclass, such as flax's, do its part.
_PRESET: contextvars.ContextVar[tuple[type | None, Mapping[str, object]]] = contextvars.ContextVar(
    "preset", default=(None, {})
)


class _OnClassOrInstance:
    """A method that is given the instance if it is called on one, and otherwise the class."""

    def __init__(self, function: Callable[[Any], Space]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: object, owner: type) -> Callable[[], Space]:
        return types.MethodType(self._function, owner if instance is None else instance)


class Searchable(Wiring):
    """A base for classes with `name: type = search(...)` attributes.

    Each such attribute then holds an ordinary default, so the class can also be a dataclass, or a
    torch, flax or equinox module. A subclass inherits the knobs, and may narrow or fix them.

    Args:
        *args: Passed on to the next base class.
        **kwargs: Values for the annotated attributes. The rest are passed on.

    Raises:
        SpaceError: When a subclass is defined, if one of its knobs cannot be searched.

    Examples:
        >>> from somatize_jax import search
        >>> class Model(Searchable):
        ...     lr: float = search(1e-5, 1e-1, scale="log")
        ...     bias: bool = search()
        >>> Model.search_space().names(), Model().lr, Model(lr=0.01).lr
        (['lr', 'bias'], 0.001, 0.01)
    """

    _declared: ClassVar[Declared] = {}

    def __init_subclass__(cls, **kwargs: object) -> None:
        inherited: dict[str, Declaration | None] = {}
        for base in reversed(cls.__mro__):
            inherited |= vars(base).get("_own", {})
        own = dict(vars(cls).get("_own", {}))  # a dataclass with slots is made a second time
        for name, value in vars(cls).items():
            marker = value.default if isinstance(value, dataclasses.Field) else value
            if isinstance(marker, Search):
                annotation = _annotation(cls, name) or getattr(
                    inherited.get(name), "annotation", None
                )
                own[name] = Declaration(marker, annotation)
            elif name in inherited and name not in own:
                own[name] = None  # a plain value fixes what a base class searched
        cls._own = own  # type: ignore[attr-defined]
        cls._declared = {name: found for name, found in (inherited | own).items() if found}
        try:
            space = space_of(cls._declared)
        except SpaceError as error:
            raise SpaceError(f"in class {cls.__name__}: {error}") from None
        defaults = values_of(
            cls._declared, {name: default_of(space, name) for name in cls._declared}
        )
        for name, value in list(vars(cls).items()):
            if isinstance(value, Search):
                setattr(cls, name, defaults[name])
            elif isinstance(value, dataclasses.Field) and isinstance(value.default, Search):
                value.default = defaults[name]
        super().__init_subclass__(**kwargs)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """A node remembers its arguments, so that a graph can build it again with other values."""
        self = super().__new__(cls)
        preset_class, preset = _PRESET.get()
        if preset_class is cls:
            _PRESET.set((None, {}))
            for name, value in preset.items():
                object.__setattr__(self, name, value)
        if hasattr(cls, "fit"):
            object.__setattr__(self, "_arguments", (args, kwargs))
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        known = set(self._declared)
        for base in type(self).__mro__:
            if issubclass(base, Searchable):
                known.update(inspect.get_annotations(base))
        own = {name: kwargs.pop(name) for name in list(kwargs) if name in known}
        super().__init__(*args, **kwargs)
        for name, value in own.items():
            setattr(self, name, value)

    @_OnClassOrInstance
    def search_space(self) -> Space:
        """Collect the knobs into a space. Call it on the class, or on an instance.

        Returns:
            The declared knobs and, on an instance, those that were passed as arguments.

        Examples:
            >>> from somatize_jax import search
            >>> class Model(Searchable):
            ...     depth: int = search(1, 8, default=3)
            >>> Model.search_space().names()
            ['depth']
        """
        return space_of(declared(self))

    @classmethod
    def from_sample(cls, params: Mapping[str, object], /, *args: object, **kwargs: object) -> Self:
        """Make an instance with a point's values for its knobs.

        A value is passed to `__init__` if that has an argument of its name, and is otherwise set
        before `__init__` runs.

        Args:
            params: The point. A knob that is left out keeps its default.
            *args: Further arguments for the constructor.
            **kwargs: Further arguments for the constructor.

        Returns:
            The instance.

        Raises:
            SpaceError: If a knob is unknown, or cannot take its value.

        Examples:
            >>> from somatize_jax import search
            >>> class Model(Searchable):
            ...     depth: int = search(1, 8, default=3)
            >>> Model.from_sample({"depth": 5}).depth
            5
        """
        check_values(space_of(cls._declared), {name: option(x) for name, x in params.items()})
        values = values_of(cls._declared, params)
        passed = {name: value for name, value in values.items() if _takes(cls, name)}
        token = _PRESET.set((cls, {name: values[name] for name in values.keys() - passed.keys()}))
        try:
            return cls(*args, **passed, **kwargs)
        finally:
            _PRESET.reset(token)

    def current_params(self) -> dict[str, Any]:
        """Read the knobs' values back from the instance.

        Returns:
            The value of each active knob, as a point holds it.

        Examples:
            >>> from somatize_jax import search
            >>> class Model(Searchable):
            ...     depth: int = search(1, 8, default=3)
            >>> Model(depth=5).current_params()
            {'depth': 5}
        """
        space = space_of(declared(self))
        found: dict[str, Any] = {}

        def holds(parent: Slot, allowed: tuple[float, ...]) -> bool:
            return parent.name in found and found[parent.name] in map(parent.value, allowed)

        for slot in space.layout:
            if all(holds(space.layout[parent], allowed) for parent, allowed in slot.when):
                value = getattr(self, slot.name)
                is_unset = isinstance(value, Search)
                found[slot.name] = default_of(space, slot.name) if is_unset else option(value)
        return found


def declared(model: object) -> Declared:
    """The knobs of a class or of any object: those it declares, and markers that it holds."""
    found = dict(getattr(model, "_declared", {}))
    if isinstance(model, type):
        return found
    for name, value in attributes(model).items():
        if isinstance(value, Search):
            annotation = found[name].annotation if name in found else _annotation(type(model), name)
            found[name] = Declaration(value, annotation)
    return found


def attributes(model: object) -> Mapping[str, object]:
    """What an object holds, by name. For an estimator, that is its parameters."""
    return model.get_params() if hasattr(model, "get_params") else getattr(model, "__dict__", {})


def space_of(knobs: Declared) -> Space:
    """The space of some declared knobs."""
    space = Space()
    for name, (marker, annotation) in knobs.items():
        space = marker.add_to(space, name, annotation)
    return space


def check_values(space: Space, params: Mapping[str, object]) -> None:
    """Raise unless each of `params` is a value that its knob can take."""
    for name, value in params.items():
        space.knobs[space.layout.position(name)].number(value)


def values_of(knobs: Declared, params: Mapping[str, Any]) -> dict[str, object]:
    """A point's values as attributes hold them: the member of an enum in place of its name."""
    values: dict[str, object] = {}
    for name, value in params.items():
        marker, annotation = knobs[name]
        values[name] = marker.members(annotation).get(value, value)
    return values


def configure(model: object, values: Mapping[str, object]) -> None:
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


def _initialise(
    model: object, args: tuple[object, ...], kwargs: dict[str, object], values: Mapping[str, object]
) -> None:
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


def _annotation(cls: type, name: str) -> object:
    """An attribute's annotation. A postponed one may name what is local to the class's function."""
    annotation = inspect.get_annotations(cls).get(name)
    if not isinstance(annotation, str):
        return annotation
    module = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    frame = inspect.currentframe()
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
