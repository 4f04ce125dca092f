"""`search(...)`, and the knob that it makes together with an annotation."""

import dataclasses
import enum
import math
import numbers
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any

from somatize_jax.errors import SpaceError
from somatize_jax.space import Space
from somatize_jax.space.slot import Scale

UNSET: Any = dataclasses.MISSING


@dataclasses.dataclass(frozen=True, eq=False)
class Search:
    """A knob that does not yet know its name or its type."""

    low: Any
    high: Any
    choices: Any
    default: Any
    settings: dict[str, Any]  # of a range
    when: Mapping[str, Any] | None

    def __repr__(self) -> str:
        return (
            f"search(choices={self.choices})"
            if self.choices
            else f"search({self.low}, {self.high})"
        )

    def __deepcopy__(self, _: Any) -> "Search":
        return self

    def add_to(self, space: Space, name: str, annotation: Any = None) -> Space:
        """`space`, with this knob as the annotation says. Without one, the arguments say."""
        kinds = _kinds(annotation)
        shared: dict[str, Any] = {
            "when": self.when and {k: option(v) for k, v in self.when.items()}
        }
        shared |= {} if self.default is UNSET else {"default": option(self.default)}
        if self.low is None and self.high is None:
            options = _all_values(kinds) if self.choices is None else self.choices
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
            return space.choice(name, option(options), **shared)
        if not kinds:
            whole = all(isinstance(x, numbers.Integral) for x in (self.low, self.high))
            kinds = [int if whole else float]
        if float not in kinds and int not in kinds:
            raise SpaceError(f"{name!r} is {annotation}, which has no range. Use choices=.")
        add: Any = space.real if float in kinds else space.int
        return add(name, self.low, self.high, **self.settings, **shared)

    def members(self, annotation: Any = None) -> dict[str, enum.Enum]:
        """The members of an enum among its values, by the names that stand for them in a point."""
        values = (_all_values(_kinds(annotation)) if self.choices is None else self.choices) or ()
        return {value.name: value for value in values if isinstance(value, enum.Enum)}


def search(
    low: float | None = None,
    high: float | None = None,
    *,
    choices: Iterable[Any] | None = None,
    scale: Scale | None = None,
    log: bool = False,
    step: float | None = None,
    when: Mapping[str, Any] | None = None,
    default: Any = UNSET,
) -> Any:
    """Mark a class's attribute, or a constructor's argument, as a knob.

    Give a range or `choices`. A bool, a `Literal` and an `Enum` need neither.
    """
    ranged = low is not None or high is not None
    if ranged and choices is not None:
        raise SpaceError("search takes a range or choices=, not both.")
    if not ranged and (scale or log or step is not None):
        raise SpaceError("scale=, log= and step= belong to a range. Give low and high.")
    if ranged:  # so that a mistake is raised on the line that made it
        Space().real("search(...)", low, high, scale=scale, log=log)  # type: ignore[arg-type]
    elif choices is not None:
        unordered = isinstance(choices, str | set | frozenset)
        choices = choices if unordered else list(choices)
        Space().choice("search(...)", choices if unordered else option(choices))
    return Search(low, high, choices, default, {"scale": scale, "log": log, "step": step}, when)


def option(value: Any) -> Any:
    """A value, or a list of them, as a point holds it: a member of an enum by its name."""
    if isinstance(value, list):
        return list(map(option, value))
    return value.name if isinstance(value, enum.Enum) else value


def usual(space: Space, name: str) -> Any:
    """A knob's default, or else its first option or the middle of its range."""
    knob = space.knobs[space.layout.position(name)]
    if knob.default is not None or knob.slot.kind == "choice" or knob.slot.stepped:
        return knob.slot.value(knob.low if knob.default is None else knob.default)
    middle = (
        math.sqrt(knob.low) * math.sqrt(knob.high)
        if knob.slot.scale == "log"
        else (knob.low + knob.high) / 2
    )
    return knob.slot.value(min(max(float(f"{middle:.3g}"), knob.low), knob.high))


def _kinds(annotation: Any) -> list[Any]:
    """The types that an annotation allows. None are listed if it allows any."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Annotated, typing.Final):
        return _kinds(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return [kind for argument in arguments for kind in _kinds(argument)]
    return [] if annotation in (None, Any, object) else [annotation]


def _all_values(kinds: list[Any]) -> list[Any] | None:
    values: list[Any] = []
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


def _fits(value: Any, kind: Any) -> bool:
    if typing.get_origin(kind) is typing.Literal:
        return value in typing.get_args(kind)
    kind = {float: numbers.Real, int: numbers.Integral}.get(kind, typing.get_origin(kind) or kind)
    return not isinstance(kind, type) or isinstance(value, kind)
