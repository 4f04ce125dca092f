"""The knobs, in the order that they were declared."""

from __future__ import annotations

import builtins
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax

from somatize_jax import x64
from somatize_jax._util import notation
from somatize_jax.errors import ReadError, SpaceError
from somatize_jax.space.knob import Knob, Row, listed, ranged
from somatize_jax.space.point import Point
from somatize_jax.space.slot import Condition, Layout, Scale

When = Mapping[str, Any]
_NO_DEFAULT: Any = object()  # None is an option like any other


@jax.tree_util.register_pytree_node_class
class Space:
    """What a search may try. Every method gives a new space, and bounds are its only leaf.

    >>> space = Space().real("lr", 1e-5, 1e-1, log=True).choice("opt", ["adam", "sgd"])
    >>> space = space.real("momentum", 0, 0.99, when={"opt": ["sgd"]})
    >>> print(space)
    lr        real    0.00001 to 0.1, log
    opt       choice  adam, sgd
    momentum  real    0 to 0.99, when opt is sgd
    >>> space.read("opt=adam, lr=1e-3")
    Point({'lr': 0.001, 'opt': 'adam'})
    """

    def __init__(self, knobs: Iterable[Knob] = ()) -> None:
        vars(self)["knobs"] = knobs = tuple(knobs)
        self.layout = Layout(()).extended([knob.slot for knob in knobs])

    def real(
        self,
        name: str,
        low: float,
        high: float,
        *,
        log: bool = False,
        scale: Scale | None = None,
        step: float | None = None,
        when: When | None = None,
        default: Any = _NO_DEFAULT,
    ) -> Space:
        """Add a float from `low` to `high`. `log=True` is short for `scale="log"`."""
        return self._add(ranged(name, "real", low, high, log, scale, step), when, default)

    def int(
        self,
        name: str,
        low: builtins.int,
        high: builtins.int,
        *,
        log: bool = False,
        scale: Scale | None = None,
        step: builtins.int | None = None,
        when: When | None = None,
        default: Any = _NO_DEFAULT,
    ) -> Space:
        """Add a whole number from `low` to `high`, both included."""
        return self._add(ranged(name, "int", low, high, log, scale, step), when, default)

    def choice(
        self,
        name: str,
        options: Iterable[Any],
        *,
        when: When | None = None,
        default: Any = _NO_DEFAULT,
    ) -> Space:
        """Add one of `options`: each a str, int, float, bool, None or a tuple of them."""
        return self._add(listed(name, options), when, default)

    def freeze(self, values: Mapping[str, Any]) -> Space:
        """Hold some knobs at fixed values. They stay in every point, and no other draw moves."""
        knobs = list(self.knobs)
        for knob, value in values.items():
            position = self.layout.position(knob)
            knobs[position] = knobs[position].frozen(value)
        return Space(knobs)

    def merge(self, other: Space, prefix: str | None = None) -> Space:
        """These knobs and then those of `other`, renamed to `prefix.name` if there is a prefix."""

        def moved(knob: Knob) -> Knob:
            when = tuple((parent + len(self), allowed) for parent, allowed in knob.slot.when)
            full = f"{prefix}.{knob.slot.name}" if prefix else knob.slot.name
            return _with_slot(knob, name=full, when=when)

        return self._extended(*map(moved, other.knobs))

    def names(self) -> list[str]:
        """The knobs' names, in order."""
        return list(self.layout.positions)

    def point(self, values: Mapping[str, Any]) -> Point:
        """The point with these values. A knob that has a default or is constant may be left out."""
        if not isinstance(values, Mapping):
            raise SpaceError(f"a point is a mapping from names to values, not {values!r}.")
        return self._point(values, Knob.number)

    def read(self, text: str) -> Point:
        """The point that `text` is the name of."""
        fields: dict[str, str] = {}
        for field in filter(str.strip, notation.split(text, ",")):
            sides = [side.strip() for side in notation.split(field, "=")]
            if len(sides) != 2:
                raise ReadError(f"{field.strip()!r} is not of the form name=value.")
            knob = knob if isinstance(knob := notation.read(sides[0]), str) else sides[0]
            if knob in fields:
                raise ReadError(f"knob {knob!r} is given twice.")
            fields[knob] = sides[1]
        try:
            return self._point(fields, lambda knob, text: knob.number(notation.read(text)))
        except SpaceError as error:
            raise ReadError(str(error)) from None

    def __len__(self) -> builtins.int:
        return len(self.layout)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Space) and self.knobs == other.knobs)

    def __hash__(self) -> builtins.int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Space, (self.knobs,)

    def __repr__(self) -> str:
        names = [notation.write(slot.name) for slot in self.layout]
        width = max(map(len, names), default=0)
        lines = [
            f"{text:{width}}  {knob.slot.kind:6}  {knob}"
            + f", when {self._describe(knob.slot.when)}" * bool(knob.slot.when)
            for text, knob in zip(names, self.knobs, strict=True)
        ]
        return "\n".join(lines) or "Space()"

    @functools.cached_property
    def table(self) -> x64.Pairs:
        """Each knob's `Row`, as `uint32[knobs, fields, 2]`."""
        return x64.to_pairs([knob.row for knob in self.knobs]).reshape(-1, len(Row._fields), 2)

    @functools.cached_property
    def knobs(self) -> tuple[Knob, ...]:
        """The knobs. A space that came out of a transformation has only its table to go by."""
        rows = (Row(*row) for row in x64.from_pairs(self.table).tolist())
        return tuple(
            Knob(
                slot, row.low, row.high, row.step, None if math.isnan(row.default) else row.default
            )
            for slot, row in zip(self.layout, rows, strict=True)
        )

    def tree_flatten(self) -> tuple[tuple[x64.Pairs], Layout]:
        """The pytree protocol."""
        return (self.table,), self.layout

    @classmethod
    def tree_unflatten(cls, layout: Layout, leaves: tuple[x64.Pairs]) -> Space:
        """The pytree protocol."""
        self = object.__new__(cls)
        vars(self).update(layout=layout, table=leaves[0])
        return self

    @functools.cached_property
    def _hash(self) -> builtins.int:
        return hash(self.knobs)

    def _add(self, knob: Knob, when: When | None, default: Any) -> Space:
        child = knob.slot.name
        if not isinstance(child, str) or not child:
            raise SpaceError(f"a knob's name is a string that is not empty, not {child!r}.")
        if not isinstance(when, Mapping | None):
            raise SpaceError(f"when= of knob {child!r} maps a parent to its values, not {when!r}.")
        conditions = sorted(self._condition(child, *item) for item in (when or {}).items())
        if conditions or type(child) is not str:
            knob = _with_slot(knob, name=str(child), when=tuple(conditions))
        return self._extended(knob if default is _NO_DEFAULT else knob.with_default(default))

    def _extended(self, *knobs: Knob) -> Space:
        """These knobs and some more, without looking at each of the old ones again."""
        space = object.__new__(Space)
        layout = self.layout.extended([knob.slot for knob in knobs])
        vars(space).update(knobs=self.knobs + knobs, layout=layout)
        return space

    def _condition(self, child: str, parent: str, values: Any) -> Condition:
        if parent not in self.layout.positions:
            raise SpaceError(f"knob {child!r} depends on {parent!r}, which must be declared first.")
        position = self.layout.position(parent)
        knob = self.knobs[position]
        if not knob.slot.discrete:
            raise SpaceError(
                f"knob {child!r} depends on the real {parent!r}, which never hits a given value. "
                "Give it a step, or make it a choice."
            )
        single = isinstance(values, str) or not isinstance(values, Iterable)
        if single or (isinstance(values, tuple) and values in knob.slot.options):
            values = [values]
        if not (allowed := sorted(set(map(knob.number, values)))):
            raise SpaceError(f"knob {child!r} lists no value of {parent!r}, so is never active.")
        return position, tuple(allowed)

    def _describe(self, when: tuple[Condition, ...]) -> str:
        return " and ".join(
            f"{notation.write(self.layout[parent].name)} is "
            + " or ".join(map(self.knobs[parent].write, allowed))
            for parent, allowed in when
        )

    def _point(self, given: Mapping[str, Any], number: Callable[[Knob, Any], float]) -> Point:
        for unknown in given.keys() - self.layout.positions.keys():
            self.layout.position(unknown)
        numbers: list[float] = []
        for knob in self.knobs:
            slot = knob.slot
            if not all(numbers[parent] in allowed for parent, allowed in slot.when):
                if slot.name in given:
                    raise SpaceError(
                        f"knob {slot.name!r} exists only when {self._describe(slot.when)}. "
                        "Leave it out."
                    )
                numbers.append(math.nan)
            elif slot.name in given:
                numbers.append(number(knob, given[slot.name]))
            elif knob.default is not None or knob.low == knob.high:
                numbers.append(float(knob.low if knob.default is None else knob.default))
            else:
                raise SpaceError(f"knob {slot.name!r} is missing. It takes {knob}.")
        return Point(self.layout, numbers)


def _with_slot(knob: Knob, **changes: Any) -> Knob:
    return dataclasses.replace(knob, slot=dataclasses.replace(knob.slot, **changes))
