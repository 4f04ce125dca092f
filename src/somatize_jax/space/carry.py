"""Carrying a point from one space into another, as when a search's space has been edited."""

import contextlib
import math
from collections.abc import Mapping
from typing import NamedTuple

from somatize_jax.errors import SpaceError
from somatize_jax.space.knob import Knob
from somatize_jax.space.point import Point
from somatize_jax.space.space import Space

# Distances, where a knob's range is 1 wide.
_OTHER_OPTION, _GUESSED, _DROPPED = 1.0, 0.5, 0.25


class Carried(NamedTuple):
    """The nearest point of the other space, and from 0 to 1 how far off that is."""

    numbers: list[float]
    distance: float


def carried(
    point: Point, old: Space, new: Space, fills: Mapping[str, object], turn: int
) -> Carried:
    """A point of `old`, in `new`. The rules of neither are looked at.

    Args:
        point: The point.
        old: Its own space.
        new: The other space.
        fills: The value that the trial had for each knob that `old` lacks, where that is known.
        turn: Any number that differs between trials, by which guesses are spread over a knob.
    """
    numbers: list[float] = []
    gaps, values = [], point.named
    for knob in new.knobs:
        name, own = knob.slot.name, _knob(old, knob.slot.name)
        if not all(numbers[parent] in allowed for parent, allowed in knob.slot.when):
            number, gap = math.nan, _DROPPED if name in point else 0.0
        elif name in point:
            number, gap = _nearest(knob, values[name], own, turn)
        elif own is None and name in fills:
            number, gap = _nearest(knob, fills[name], None, turn)
        else:
            number, gap = _guess(knob, turn), _GUESSED if knob.low < knob.high else 0.0
        numbers.append(number)
        gaps.append(gap)
    for knob, number in zip(old.knobs, point.numbers, strict=True):
        usual = knob.low == knob.high or number == knob.default or math.isnan(number)
        if not usual and _knob(new, knob.slot.name) is None:
            gaps.append(_DROPPED)
    return Carried(numbers, min(math.hypot(*gaps), 1.0))


def defaults(space: Space) -> dict[str, object]:
    """The value of each knob that has a default, or only one value."""
    return {
        knob.slot.name: knob.slot.value(knob.low if knob.default is None else knob.default)
        for knob in space.knobs
        if knob.default is not None or knob.low == knob.high
    }


def with_objects(old: Space, new: Space) -> Space:
    """A space from a store, with the objects that another has under the same names."""
    knobs = list(old.knobs)
    for position, slot in enumerate(old.layout):
        if (other := _knob(new, slot.name)) and other.slot.objects:
            known = dict(zip(other.slot.options, other.slot.objects, strict=True))
            objects = tuple(known.get(name, name) for name in slot.options)
            knobs[position] = knobs[position].with_slot(objects=objects)
    return Space(knobs, old.layout.rules)


def _knob(space: Space, name: str) -> Knob | None:
    position = space.layout.positions.get(name)
    return None if position is None else space.knobs[position]


def _nearest(knob: Knob, value: object, own: Knob | None, turn: int) -> tuple[float, float]:
    """The number that is nearest a value, and how far off it is. `own` is the value's knob."""
    with contextlib.suppress(SpaceError):
        return knob.number(value), 0.0
    if isinstance(value, bool) or not isinstance(value, int | float) or math.isinf(value):
        return _guess(knob, turn), _OTHER_OPTION
    if not knob.slot.numeric:
        return _guess(knob, turn), _OTHER_OPTION
    if knob.slot.options:
        positions = range(int(knob.low), int(knob.high) + 1)
        number = float(min(positions, key=lambda at: abs(knob.slot.value(at) - value)))
    else:
        number = _on_a_level(knob, min(max(value, knob.low), knob.high))
    nearest = knob.slot.value(number)
    ends = [value, *_ends(knob), *(_ends(own) if own and own.slot.numeric else ())]
    along = math.log if knob.slot.scale == "log" and min(ends) > 0 else float
    span = along(max(ends)) - along(min(ends))
    return number, abs(along(value) - along(nearest)) / span if span else 0.0


def _ends(knob: Knob) -> list[float]:
    if knob.slot.options:
        return [x for x in knob.slot.options if isinstance(x, int | float) and math.isfinite(x)]
    return [knob.low, knob.high]


def _on_a_level(knob: Knob, number: float) -> float:
    if not knob.slot.discrete:
        return float(number)
    last = math.floor((knob.high - knob.low) / knob.step + 1e-9)
    level = knob.low + min(round((number - knob.low) / knob.step), last) * knob.step
    return knob.number(level) if knob.slot.kind == "real" else level


def _guess(knob: Knob, turn: int) -> float:
    if knob.default is not None and not knob.slot.options:
        return knob.default
    share = (0.5 + turn * 0.6180339887) % 1
    if knob.slot.options:
        return knob.low + math.floor(share * (knob.high - knob.low + 1))
    if knob.slot.scale == "log":
        return _on_a_level(knob, min(knob.low * (knob.high / knob.low) ** share, knob.high))
    return _on_a_level(knob, knob.low + share * (knob.high - knob.low))
