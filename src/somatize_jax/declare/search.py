"""`search(...)`: a marker that stands where a value would, and says what to search.

A marker does not know its name or its type. `searchable` finds those, and `Search.add_to` then
makes it a knob of a `Space`.
"""

import dataclasses
import enum
import math
import numbers
import types
import typing
from collections.abc import Iterable, KeysView, Mapping
from typing import Any

from somatize_jax._util import checks
from somatize_jax.errors import SpaceError
from somatize_jax.space import Space
from somatize_jax.space.knob import option_list
from somatize_jax.space.slot import Scale
from somatize_jax.space.space import When, condition_values

UNSET: object = dataclasses.MISSING


@dataclasses.dataclass(frozen=True, eq=False)
class Search:
    """A knob that does not yet know its name or its type."""

    low: float | None
    high: float | None
    choices: list[object] | None
    range_settings: dict[str, object]  # scale, log and step
    settings: dict[str, Any]  # when and default, with an enum's members by their names

    def __repr__(self) -> str:
        if self.choices:
            return f"search(choices={self.choices})"
        return f"search({self.low}, {self.high})"

    def __deepcopy__(self, _: object) -> "Search":
        return self

    def add_to(self, space: Space, name: str, annotation: object = None) -> Space:
        """`space`, with this knob as the annotation says. Without one, the arguments say."""
        kinds = _kinds(annotation)
        if self.low is None and self.high is None:
            options = self.choices or _all_values(kinds)
            if options is None:
                raise SpaceError(
                    f"{name!r} needs low and high, or choices=. "
                    "Only a bool, Literal or Enum lists its own."
                )
            misfits = [x for x in options if not any(_fits(x, kind) for kind in kinds)]
            if kinds and misfits:
                raise SpaceError(
                    f"{name!r} is {annotation}, which its choice {misfits[0]!r} is not."
                )
            return space.choice(name, option(options), **self.settings)
        if not kinds:
            whole = all(isinstance(x, numbers.Integral) for x in (self.low, self.high))
            kinds = [int if whole else float]
        if float not in kinds and int not in kinds:
            raise SpaceError(f"{name!r} is {annotation}, which has no range. Use choices=.")
        add: Any = space.real if float in kinds else space.int
        return add(name, self.low, self.high, **self.range_settings, **self.settings)

    def members(self, annotation: object = None) -> dict[str, enum.Enum]:
        """The members of an enum among its values, by the names that stand for them in a point."""
        values = self.choices or _all_values(_kinds(annotation)) or ()
        return {value.name: value for value in values if isinstance(value, enum.Enum)}


def search(
    low: float | None = None,
    high: float | None = None,
    *,
    choices: Iterable[object] | None = None,
    scale: Scale | None = None,
    log: bool = False,
    step: float | None = None,
    when: When | None = None,
    default: object = UNSET,
) -> Any:
    """Mark a class's attribute, or a constructor's argument, as a knob.

    Give a range or `choices`. An attribute that is annotated as a bool, a `Literal` or an `Enum`
    needs neither. With no annotation, two int bounds make an int knob.

    Args:
        low: The least value of a range.
        high: The greatest value of a range, which is included.
        choices: The options, in place of a range.
        scale: `"linear"` (the default), `"log"` or `"reverse_log"`, as in `Space.real`.
        log: Short for `scale="log"`.
        step: Take only `low`, `low + step` and so on.
        when: Makes the knob conditional. It maps earlier knobs to a value or a list of values.
        default: What the attribute holds until a point sets it. If it is not given, that is the
            first option or the middle of the range.

    Returns:
        A marker. It is typed `Any`, so that it can stand for a value of any type.

    Raises:
        SpaceError: If the arguments do not describe a knob.

    Examples:
        >>> from somatize_jax import Searchable
        >>> class Model(Searchable):
        ...     depth: int = search(1, 8, default=3)
        >>> print(Model.search_space())
        depth  int     1 to 8 (default 3)
    """
    ranged = low is not None or high is not None
    if ranged and choices is not None:
        raise SpaceError("search takes a range or choices=, not both.")
    if not ranged and (scale or log or step is not None):
        raise SpaceError("scale=, log= and step= belong to a range. Give low and high.")
    # Trying the knob on an empty space raises a mistake on the line that made it.
    if ranged:
        Space().real("search(...)", low, high, scale=scale, log=log)  # type: ignore[arg-type]
    options = None
    if choices is not None:
        is_keys = isinstance(choices, Mapping | KeysView)
        options = option_list("search(...)", list(choices) if is_keys else choices)
        Space().choice("search(...)", option(options))
    if isinstance(when, Mapping):
        when = {parent: _parent_values(parent, values) for parent, values in when.items()}
    settings = {"when": when} if default is UNSET else {"when": when, "default": option(default)}
    return Search(low, high, options, {"scale": scale, "log": log, "step": step}, settings)


def _parent_values(parent: str, values: object) -> object:
    """One entry of a `when=`, in a form that can be read each time that the space is built."""
    values = checks.plain(values)
    if isinstance(values, Iterable) and not isinstance(values, str | tuple | enum.Enum):
        values = condition_values(parent, values)
    return option(values)


def option(value: object) -> Any:
    """A value, or a list of them, as a point holds it: a member of an enum by its name."""
    if isinstance(value, list):
        return list(map(option, value))
    return value.name if isinstance(value, enum.Enum) else value


def default_of(space: Space, name: str) -> object:
    """A knob's default, or else its first option or the middle of its range."""
    knob = space.knobs[space.layout.position(name)]
    if knob.default is not None:
        return knob.slot.value(knob.default)
    if knob.slot.kind == "choice" or knob.slot.stepped:
        return knob.slot.value(knob.low)
    if knob.slot.scale == "log":
        middle = math.sqrt(knob.low) * math.sqrt(knob.high)
    else:
        middle = (knob.low + knob.high) / 2
    rounded = float(f"{middle:.3g}")
    return knob.slot.value(min(max(rounded, knob.low), knob.high))


def _kinds(annotation: object) -> list[object]:
    """The types that an annotation allows. None are listed if it allows any."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Annotated, typing.Final):
        return _kinds(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return [kind for argument in arguments for kind in _kinds(argument)]
    return [] if annotation in (None, Any, object) else [annotation]


def _all_values(kinds: list[object]) -> list[object] | None:
    """Every value of these types, or None if they cannot be listed."""
    values: list[object] = []
    for kind in kinds:
        if typing.get_origin(kind) is typing.Literal:
            values += typing.get_args(kind)
        elif isinstance(kind, enum.EnumType):
            values += kind
        elif kind in (bool, types.NoneType):
            values += [True, False] if kind is bool else [None]
        else:
            return None
    return values or None


def _fits(value: object, kind: Any) -> bool:
    if typing.get_origin(kind) is typing.Literal:
        return value in typing.get_args(kind)
    kind = {float: numbers.Real, int: numbers.Integral}.get(kind, typing.get_origin(kind) or kind)
    return not isinstance(kind, type) or isinstance(value, kind)
