"""`Space`: the knobs in the order of their declaration, and the points that can be made of them."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from somatize_jax import x64
from somatize_jax._util import checks, notation
from somatize_jax.errors import ReadError, SpaceError
from somatize_jax.space import allowed as rules_allow
from somatize_jax.space.knob import Knob, Row, at_most, listed, ranged
from somatize_jax.space.point import Point
from somatize_jax.space.rule import Rule
from somatize_jax.space.slot import Condition, Layout, Scale

T = TypeVar("T")
When = Mapping[str, object]
MAX_CONDITION_VALUES = 2**16  # that all the conditions of one space list between them
MAX_RULES = 256
_NO_DEFAULT = object()  # None is an option like any other


class Space:
    """What a search may try: a list of knobs, each of which is one hyperparameter.

    Start from `Space()`, and add knobs with `real`, `int` and `choice`. Every method gives a new
    space. A space is a pytree whose only leaf is its bounds, so new bounds compile nothing.

    Args:
        knobs: The knobs of another space. Leave it out to start an empty one.
        rules: That space's `layout.rules`.

    Examples:
        >>> space = Space().real("lr", 1e-5, 1e-1, log=True).choice("opt", ["adam", "sgd"])
        >>> space = space.real("momentum", 0, 0.99, when={"opt": ["sgd"]})
        >>> print(space)
        lr        real    0.00001 to 0.1, log
        opt       choice  adam, sgd
        momentum  real    0 to 0.99, when opt is sgd
    """

    def __init__(self, knobs: Iterable[Knob] = (), rules: Iterable[Rule] = ()) -> None:
        self.knobs = tuple(knobs)
        self.layout = Layout((), tuple(rules)).extended([knob.slot for knob in self.knobs])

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
        default: object = _NO_DEFAULT,
    ) -> Space:
        """Add a knob that takes floats.

        Args:
            name: The knob's name.
            low: Its least value.
            high: Its greatest value. If that is `low`, the knob is a constant.
            log: Short for `scale="log"`.
            scale: `"linear"` (the default), `"log"` (dense near `low`) or `"reverse_log"` (dense
                near `high`). The last two need `low > 0`.
            step: Take only `low`, `low + step` and so on. It needs a linear scale.
            when: Makes the knob conditional. It maps earlier knobs to a value or a list of values,
                and this knob exists only where each of them has one of those.
            default: The value that `point` and `read` use when the knob is left out.

        Returns:
            A new space, with the knob at its end.

        Raises:
            SpaceError: If the name is taken, or the arguments do not describe a knob.

        Examples:
            >>> print(Space().real("drop", 0.1, 0.7, step=0.2))
            drop  real    0.1 to 0.7 by 0.2
        """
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
        default: object = _NO_DEFAULT,
    ) -> Space:
        """Add a knob that takes whole numbers.

        Args:
            name: The knob's name.
            low: Its least value.
            high: Its greatest value, which is included.
            log: Short for `scale="log"`.
            scale: `"linear"` (the default), `"log"` (dense near `low`) or `"reverse_log"` (dense
                near `high`). The last two need `low > 0`.
            step: Take only `low`, `low + step` and so on. It needs a linear scale.
            when: Makes the knob conditional. It maps earlier knobs to a value or a list of values,
                and this knob exists only where each of them has one of those.
            default: The value that `point` and `read` use when the knob is left out.

        Returns:
            A new space, with the knob at its end.

        Raises:
            SpaceError: If the name is taken, or the arguments do not describe a knob.

        Examples:
            >>> print(Space().int("batch", 16, 512, log=True))
            batch  int     16 to 512, log
        """
        return self._add(ranged(name, "int", low, high, log, scale, step), when, default)

    def choice(
        self,
        name: str,
        options: Iterable[object] | Mapping[str, object],
        *,
        when: When | None = None,
        default: object = _NO_DEFAULT,
    ) -> Space:
        """Add a knob that takes one of a list of options.

        Args:
            name: The knob's name.
            options: Each is a str, int, float, bool, None or a tuple of them. For any other
                objects, give a mapping from a name to each. A point then holds the object, and
                `str(point)`, a store, `when=` and a rule have its name.
            when: Makes the knob conditional. It maps earlier knobs to a value or a list of values,
                and this knob exists only where each of them has one of those.
            default: The value that `point` and `read` use when the knob is left out.

        Returns:
            A new space, with the knob at its end.

        Raises:
            SpaceError: If the name is taken, or the options are unordered, repeated, of another
                type, or not from 1 to 2^20 in number.

        Examples:
            >>> print(Space().choice("opt", ["adam", "sgd"], default="adam"))
            opt  choice  adam, sgd (default adam)
            >>> point = Space().choice("pick", {"low": min, "high": max}).read("pick=high")
            >>> point["pick"](1, 2), str(point)
            (2, 'pick=high')
        """
        return self._add(listed(name, options), when, default)

    def where(self, rule: str) -> Space:
        """Allow only the points that meet a rule between knobs. No sampler proposes another.

        Args:
            rule: Text with knobs, numbers, quoted options, arithmetic, comparisons, `in`, `and`,
                `or` and `not`, written as in Python. It is parsed, and never executed. A name
                with spaces or signs goes in backticks. A comparison with an inactive knob holds.

        Returns:
            A new space.

        Raises:
            SpaceError: If the text is no such rule, or the space's rules then allow fewer than
                one random point in 10,000.

        Examples:
            >>> print(Space().int("width", 8, 64).int("heads", 1, 8).where("width % heads == 0"))
            width  int     8 to 64
            heads  int     1 to 8
            where width % heads == 0
        """
        rules = [*self.layout.rules, Rule.read(rule, self.layout.slots)]
        return Space(self.knobs, dict.fromkeys(rules))._with_room()

    def freeze(self, values: Mapping[str, object]) -> Space:
        """Hold some knobs at fixed values. They stay in every point, and no other draw moves.

        Args:
            values: The value for each knob to hold, by its name.

        Returns:
            A new space.

        Raises:
            SpaceError: If there is no such knob, it cannot take that value, or the rules would
                allow next to no point.

        Examples:
            >>> print(Space().int("depth", 1, 8).freeze({"depth": 3}))
            depth  int     3
        """
        knobs = list(self.knobs)
        for knob, value in values.items():
            position = self.layout.position(knob)
            knobs[position] = knobs[position].frozen(value)
        return Space(knobs, self.layout.rules)._with_room()

    def merge(self, other: Space, prefix: str | None = None) -> Space:
        """Append the knobs of another space, with their rules.

        Args:
            other: The other space.
            prefix: If given, each of its knobs is renamed to `prefix.name`.

        Returns:
            A new space.

        Raises:
            SpaceError: If two knobs would have one name, or the space would be too large.

        Examples:
            >>> Space().int("depth", 1, 8).merge(Space().real("C", 0, 1), prefix="svm").names()
            ['depth', 'svm.C']
        """

        def moved(knob: Knob) -> Knob:
            when = tuple((parent + len(self), allowed) for parent, allowed in knob.slot.when)
            full = f"{prefix}.{knob.slot.name}" if prefix else knob.slot.name
            return knob.with_slot(name=full, when=when)

        merged = self._extended(*map(moved, other.knobs))
        if not other.layout.rules:
            return merged
        rules = [rule.at([at + len(self) for at in rule.knobs]) for rule in other.layout.rules]
        return Space(merged.knobs, [*self.layout.rules, *rules])._with_room()

    def names(self) -> list[str]:
        """List the knobs.

        Returns:
            Their names, in the order in which they were declared.

        Examples:
            >>> Space().real("lr", 0, 1).int("depth", 1, 8).names()
            ['lr', 'depth']
        """
        return list(self.layout.positions)

    def point(self, values: Mapping[str, object]) -> Point:
        """Make a point from values of your own.

        Args:
            values: Each active knob's value, by its name. A knob that has a default or is constant
                may be left out.

        Returns:
            The point.

        Raises:
            SpaceError: If a knob is unknown, missing or inactive, or cannot take its value, or
                the point breaks a rule.

        Examples:
            >>> Space().real("lr", 0, 1).int("depth", 1, 8, default=3).point({"lr": 0.5})
            Point({'lr': 0.5, 'depth': 3})
        """
        if not isinstance(values, Mapping):
            raise SpaceError(f"a point is a mapping from names to values, not {values!r}.")
        return self._obeying(self._point(values, Knob.number))

    def read(self, text: str) -> Point:
        """Make a point again from its name.

        Args:
            text: `name=value` pairs between commas, in any order, as `str(point)` gives them.

        Returns:
            The point.

        Raises:
            ReadError: If the text is not the name of a point of this space.

        Examples:
            >>> Space().real("lr", 0, 1).choice("opt", ["adam", "sgd"]).read("opt=sgd, lr=1e-3")
            Point({'lr': 0.001, 'opt': 'sgd'})
        """
        try:
            return self._obeying(self._read(text))
        except SpaceError as error:
            raise ReadError(str(error)) from None

    def _read(self, text: str) -> Point:
        """`read`, whatever the rules say."""
        fields: dict[str, str] = {}
        for field in filter(str.strip, notation.split(text, ",")):
            sides = [side.strip() for side in notation.split(field, "=")]
            if len(sides) != 2:
                raise ReadError(f"{field.strip()!r} is not of the form name=value.")
            knob = notation.read(sides[0])
            if not isinstance(knob, str):  # a name such as 1 or None, written without its quotes
                knob = sides[0]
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
        if self is other or not isinstance(other, Space):
            return self is other
        return self.knobs == other.knobs and self.layout.rules == other.layout.rules

    def __hash__(self) -> builtins.int:
        return self._hash

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Space, (self.knobs, self.layout.rules)

    def __deepcopy__(self, _: object) -> Space:
        return self  # it never changes, and copies of its objects would compile afresh

    def __repr__(self) -> str:
        names = [notation.write(slot.name) for slot in self.layout]
        width = max(map(len, names), default=0)
        lines = []
        for name, knob in zip(names, self.knobs, strict=True):
            when = f", when {self._describe(knob.slot.when)}" if knob.slot.when else ""
            lines.append(f"{name:{width}}  {knob.slot.kind:6}  {knob}{when}")
        lines += [f"where {text}" for text in self.layout.rule_texts()]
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

    def _flatten(self) -> tuple[tuple[x64.Pairs], Hashable]:
        return (self.table,), self.layout.static

    @classmethod
    def _unflatten(cls, static: Any, leaves: tuple[x64.Pairs]) -> Space:
        self = object.__new__(cls)
        self.layout, self.table = static[0], leaves[0]
        return self

    @functools.cached_property
    def _hash(self) -> builtins.int:
        return hash(self.knobs)

    def _add(self, knob: Knob, when: When | None, default: object) -> Space:
        child = knob.slot.name
        if not isinstance(child, str) or not child:
            raise SpaceError(f"a knob's name is a string that is not empty, not {child!r}.")
        if not isinstance(when, Mapping | None):
            raise SpaceError(f"when= of knob {child!r} maps a parent to its values, not {when!r}.")
        conditions = sorted(self._condition(child, *item) for item in (when or {}).items())
        if conditions or type(child) is not str:  # numpy's strings, for one, are a subclass
            knob = knob.with_slot(name=str(child), when=tuple(conditions))
        return self._extended(knob if default is _NO_DEFAULT else knob.with_default(default))

    def _with_room(self) -> Space:
        """This space, unless its rules allow next to no point."""
        layout = self.layout
        if len(layout.rules) > MAX_RULES:
            raise SpaceError(f"a space has at most {MAX_RULES} rules, not {len(layout.rules)}.")
        if layout.rules and rules_allow.is_rare(layout, self.table):
            raise SpaceError(
                f"fewer than one point in {rules_allow.RAREST:,} meets "
                f"{' and '.join(map(repr, layout.rule_texts()))}. Change the ranges, or leave a "
                "knob out and compute it from the others."
            )
        return self

    def _obeying(self, point: Point) -> Point:
        """A point, unless it breaks a rule."""
        for rule in self.layout.rules:
            if not rule.holds(np.array(point.numbers), np):
                raise SpaceError(f"{point} breaks the rule {rule.text(self.layout.slots)!r}.")
        return point

    def _extended(self, *knobs: Knob) -> Space:
        """These knobs and some more, without looking at each of the old ones again."""
        space = object.__new__(Space)
        space.layout = self.layout.extended([knob.slot for knob in knobs])
        space.knobs = self.knobs + knobs
        if any(knob.slot.when for knob in knobs):
            count = sum(len(allowed) for slot in space.layout for _, allowed in slot.when)
            if count > MAX_CONDITION_VALUES:
                raise _too_many_values(f"this space's would list {count:,}")
        return space

    def _condition(self, child: str, parent: str, values: object) -> Condition:
        if parent not in self.layout.positions:
            raise SpaceError(f"knob {child!r} depends on {parent!r}, which must be declared first.")
        position = self.layout.position(parent)
        knob = self.knobs[position]
        if not knob.slot.discrete:
            raise SpaceError(
                f"knob {child!r} depends on the real {parent!r}, which never hits a given value. "
                "Give it a step, or make it a choice."
            )
        values = checks.plain(values)
        is_option = isinstance(values, tuple) and values in knob.slot.options
        is_option |= any(values is each for each in knob.slot.objects)
        if is_option or isinstance(values, str) or not isinstance(values, Iterable):
            values = [values]
        allowed = sorted(set(map(knob.number, condition_values(parent, values))))
        if not allowed:
            raise SpaceError(f"knob {child!r} lists no value of {parent!r}, so is never active.")
        return position, tuple(allowed)

    def _describe(self, when: tuple[Condition, ...]) -> str:
        return " and ".join(
            f"{notation.write(self.layout[parent].name)} is "
            + " or ".join(map(self.knobs[parent].write, allowed))
            for parent, allowed in when
        )

    def _point(self, given: Mapping[str, T], number: Callable[[Knob, T], float]) -> Point:
        for name in given:
            self.layout.position(name)  # raises if there is no such knob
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


jax.tree_util.register_pytree_node(Space, Space._flatten, Space._unflatten)


def condition_values(parent: str, values: Iterable[object]) -> list[object]:
    """The values that a `when=` gives for a parent, unless there are too many to list."""
    taken = at_most(MAX_CONDITION_VALUES, values)
    if taken is None:
        raise _too_many_values(f"when= lists more than that for {parent!r}")
    return taken


def _too_many_values(fact: str) -> SpaceError:
    return SpaceError(
        f"a space's conditions may list {MAX_CONDITION_VALUES:,} values in all, and {fact}. "
        "Give the parent a coarser step, or make the knob depend on a choice."
    )
