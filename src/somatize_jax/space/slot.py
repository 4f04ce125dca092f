"""The part of a knob that fixes a kernel's shape, and so is static: all but its bounds.

A `Layout` is a whole space's slots and rules. Spaces with one layout share their compiled kernels.
"""

import bisect
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, Literal, SupportsFloat

import numpy as np

from somatize_jax import limits, x64
from somatize_jax._util import notation
from somatize_jax.errors import SpaceError
from somatize_jax.space.rule import Rule

Kind = Literal["real", "int", "choice"]
Scale = Literal["linear", "log", "reverse_log"]
Option = str | int | float | bool | tuple["Option", ...] | None
Condition = tuple[int, tuple[float, ...]]
"""The position of a parent knob, and the ascending numbers of it for which its child is active."""


class _Ascending(tuple[float, ...]):
    """A condition's numbers. There may be thousands, so `in` bisects."""

    def __contains__(self, number: SupportsFloat) -> bool:  # type: ignore[override]
        at = bisect.bisect_left(self, float(number))
        return at < len(self) and self[at] == number


class PickledByFields:
    """A dataclass that pickles as its fields, so that what it has cached changes no hash of it."""

    def __reduce__(self: Any) -> tuple[type, tuple[object, ...]]:
        return type(self), tuple(getattr(self, field.name) for field in dataclasses.fields(self))


@dataclasses.dataclass(frozen=True)
class Slot(PickledByFields):
    """A knob's name and kind.

    Kernels hold each value as a float64, called its number: a real or an int is itself, and an
    option is its position.
    """

    name: str
    kind: Kind
    scale: Scale = "linear"
    stepped: bool = False
    wide: bool = False  # an int whose range does not fit in int32
    options: tuple[Option, ...] = dataclasses.field(default=(), compare=False)
    # Options compare by their names, which tell 1 from 1.0 and True.
    option_names: tuple[str, ...] = ()
    when: tuple[Condition, ...] = ()
    named: bool = False  # a choice whose options are the names of objects
    objects: tuple[Any, ...] = dataclasses.field(default=(), compare=False)  # none, from a store

    def __post_init__(self) -> None:
        vars(self)["when"] = tuple((parent, _Ascending(allowed)) for parent, allowed in self.when)

    @property
    def discrete(self) -> bool:
        """Whether its values can be listed."""
        return self.kind != "real" or self.stepped

    @functools.cached_property
    def numeric(self) -> bool:
        """Whether every value is an int or a float."""
        return all(type(option) in (int, float) for option in self.options)

    def value(self, number: float) -> Any:
        """The plain value that a number stands for, which for an object is its name."""
        if self.kind == "real":
            return number
        return int(number) if self.kind == "int" else self.options[int(number)]

    def given(self, number: float) -> Any:
        """What an objective gets for a number: the `value`, or the object of that name."""
        return self.objects[int(number)] if self.objects else self.value(number)

    def write(self, value: Any) -> str:
        """A value as it stands in a point's name."""
        return notation.number(value) if self.kind == "real" else notation.write(value)

    def dtype(self) -> np.dtype | None:
        """The dtype of a column of values, or None if an array cannot hold them."""
        types = {type(option) for option in self.options}
        if types == {bool}:
            return np.dtype(bool)
        if not self.numeric:
            return None
        if self.kind == "real" or float in types:
            return x64.widest(float)
        dtype = x64.widest(int)
        info = np.iinfo(dtype)
        options_fit = all(option in range(info.min, info.max + 1) for option in self.options)
        if not options_fit or (self.wide and info.bits < 64):
            raise SpaceError(
                f"knob {self.name!r} has values that do not fit in {dtype}. "
                "Turn on jax_enable_x64, or read whole points with point(i) or ask."
            )
        return dtype


class Layout:
    """The slots of a space, in order, and the rules between them."""

    def __init__(self, slots: tuple[Slot, ...], rules: tuple[Rule, ...] = ()) -> None:
        self.slots, self.rules = slots, rules

    def __iter__(self) -> Iterator[Slot]:
        return iter(self.slots)

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, position: int) -> Slot:
        return self.slots[position]

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Layout):
            return self is other
        return self.slots == other.slots and self.rules == other.rules

    def __hash__(self) -> int:
        return len(self.slots)

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        """Each knob's position, by its name."""
        return {slot.name: position for position, slot in enumerate(self.slots)}

    @functools.cached_property
    def parents(self) -> frozenset[int]:
        """The positions of the knobs that some `when=` names."""
        return frozenset(parent for slot in self.slots for parent, _ in slot.when)

    @functools.cached_property
    def static(self) -> tuple["Layout", tuple[int, ...]]:
        """What a pytree holds of it. `jit` must not take one space's objects for another's."""
        return self, tuple(id(each) for slot in self.slots for each in slot.objects)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Layout, (self.slots, self.rules)

    def extended(self, slots: list[Slot]) -> "Layout":
        """These slots and then some more, if there is room for them and their names are new."""
        longer = Layout(self.slots + tuple(slots), self.rules)
        if len(longer) > limits.KNOBS:
            raise SpaceError(f"a space holds at most {limits.KNOBS:,} knobs, not {len(longer):,}.")
        longer.positions = self.positions.copy()  # or declaring a space would take quadratic time
        for position, slot in enumerate(slots, len(self)):
            if longer.positions.setdefault(slot.name, position) != position:
                raise SpaceError(f"there are two knobs named {slot.name!r}. Rename one.")
        return longer

    def rule_texts(self) -> list[str]:
        """Each rule, as `Space.where` takes it."""
        return [rule.text(self.slots) for rule in self.rules]

    def difference(self, other: "Layout") -> str:
        """The first way in which this differs from `other`, for a message."""
        if self.positions != other.positions:
            return f"its knobs are {list(self.positions)}, not {list(other.positions)}"
        if self.slots == other.slots:
            return f"its rules are {self.rule_texts()}, not {other.rule_texts()}"
        slot = next(ours for ours, theirs in zip(self, other, strict=True) if ours != theirs)
        return f"its knob {slot.name!r} has another kind, scale, options or condition"

    def position(self, knob: str) -> int:
        """A knob's position, or an error that lists the knobs."""
        if knob not in self.positions:
            raise SpaceError(f"there is no knob {knob!r}. The knobs are {list(self.positions)}.")
        return self.positions[knob]
