"""One knob: the values that it may take, checked on the line that declared it.

`ranged` and `listed` make a `Knob` from a user's arguments. A knob turns a value into its number,
and its bounds into the `Row` that kernels read.
"""

import dataclasses
import functools
import itertools
import math
import reprlib
from collections.abc import Iterable, Mapping, Set
from fractions import Fraction
from typing import Any, NamedTuple

from somatize_jax._jax import exact
from somatize_jax._util import checks, notation
from somatize_jax.errors import SpaceError
from somatize_jax.space.slot import Kind, Option, PickledByFields, Slot

_EXACT = 2**53  # float64 holds every int up to here
_LARGEST, _SMALLEST = 1e300, 1e-290  # leave room to add bounds, and stay clear of subnormals
_MAX_OPTIONS = 2**20


class Row(NamedTuple):
    """A knob's bounds as float64, which is how kernels see them.

    A unit draw `u` lands at `start + u * span` on the knob's scale. A linear knob with levels has
    `span` of them, and level `i` is `(start + i * stride) / denominator`. A field is a float on the
    host, and `float64[knobs]` in a kernel.
    """

    low: Any
    high: Any
    step: Any
    default: Any  # NaN for none
    start: Any
    span: Any
    top: Any  # `high` on the knob's scale
    stride: Any
    denominator: Any


@dataclasses.dataclass(frozen=True)
class Knob(PickledByFields):
    """A slot and its bounds. `low`, `high` and `default` are numbers, as `Slot` defines them."""

    slot: Slot
    low: float
    high: float
    step: float  # 0 for a real that has no levels
    default: float | None = None

    def __str__(self) -> str:
        slot = self.slot
        if slot.kind == "choice":
            text = ", ".join(slot.option_names[int(self.low) : int(self.high) + 1])
        elif self.low == self.high:
            text = self.write(self.low)
        else:
            text = f"{self.write(self.low)} to {self.write(self.high)}"
            if slot.stepped:
                text += f" by {self.write(self.step)}"
            if slot.scale != "linear":
                text += f", {slot.scale}"
        return text if self.default is None else f"{text} (default {self.write(self.default)})"

    def write(self, number: float) -> str:
        """A number as it stands in a point's name."""
        return self.slot.write(self.slot.value(number))

    @functools.cached_property
    def row(self) -> Row:
        """The bounds, with what follows from them worked out exactly on the host."""
        default = math.nan if self.default is None else self.default
        given = (self.low, self.high, self.step, default)
        if self.slot.scale != "linear":
            start, top = exact.ln(self.low), exact.ln(self.high)
            end = exact.ln(self.high + 1) if self.slot.kind == "int" else top
            return Row(*given, start, end - start, top, 1, 1)
        if not self.step:
            return Row(*given, self.low, self.high - self.low, self.high, 1, 1)
        low, high, step = map(_meant, (self.low, self.high, self.step))
        levels = (high - low) // step + 1
        denominator = math.lcm(low.denominator, step.denominator)
        if max(Fraction(1), abs(low), abs(high), high - low) * denominator > _EXACT:
            denominator = 1  # too many digits to be meant as decimals
        start, stride = float(low * denominator), float(step * denominator)
        return Row(*given, start, levels, self.high, stride, denominator)

    def number(self, value: object) -> float:
        """The number of a value that this knob can take."""
        slot = self.slot
        number: float
        if slot.kind == "choice":
            number = self._position(value)
        elif slot.kind == "int":
            number = checks.whole(value, f"knob {slot.name!r}", SpaceError, -_EXACT, _EXACT)
        else:
            number = checks.real(value, f"knob {slot.name!r}", SpaceError)
        if slot.stepped and math.isfinite(number):
            number = self._level(number)
        if not self.low <= number <= self.high:
            raise SpaceError(f"knob {slot.name!r} cannot be {value!r}. It takes {self}.")
        return float(number)

    def frozen(self, value: object) -> "Knob":
        """This knob held at one value. Its slot is the same, so nothing compiles again."""
        number = self.number(value)
        return dataclasses.replace(self, low=number, high=number, default=None)

    def with_slot(self, **changes: Any) -> "Knob":
        """This knob, with some fields of its slot changed."""
        return dataclasses.replace(self, slot=dataclasses.replace(self.slot, **changes))

    def with_default(self, value: object) -> "Knob":
        """This knob with a default value."""
        return dataclasses.replace(self, default=self.number(value))

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {text: position for position, text in enumerate(self.slot.option_names)}

    @functools.cached_property
    def _numeric_positions(self) -> dict[Option, int]:
        options = enumerate(self.slot.options)
        return {option: position for position, option in options if type(option) in (int, float)}

    def _position(self, value: object) -> float:
        """An option's position, or NaN. `1.0` may stand for `1` where no `1.0` is listed."""
        if self.slot.objects:
            return self._position_of_object(value)
        option = _option(self.slot.name, tuple(value) if isinstance(value, list) else value)
        position = self._positions.get(notation.write(option), math.nan)
        if math.isnan(position) and type(option) in (int, float):
            return self._numeric_positions.get(option, math.nan)
        return position

    def _position_of_object(self, value: object) -> float:
        """The position of an object, or of its name, or else of one that equals it."""
        objects = list(enumerate(self.slot.objects))
        found = itertools.chain(
            (at for at, each in objects if each is value),
            (at for at, name in enumerate(self.slot.options) if _equal(name, value)),
            (at for at, each in objects if _equal(each, value)),
        )
        return next(found, math.nan)

    def _level(self, number: float) -> float:
        """The level that `number` is, give or take a real's rounding (0.1 + 0.2), or NaN."""
        row = self.row
        steps = round((number - self.low) / self.step)
        level = min((row.start + steps * row.stride) / row.denominator, self.high)
        slack = 1e-9 * self.step if self.slot.kind == "real" else 0
        return level if 0 <= steps < row.span and abs(level - number) <= slack else math.nan


def ranged(
    knob: str, kind: Kind, low: float, high: float, log: bool, scale: Any, step: float | None
) -> Knob:
    """A real or an int knob."""

    def bound(value: float, what: str) -> float:
        what = f"{what} of knob {knob!r}"
        if kind == "int":
            return float(checks.whole(value, what, SpaceError, -_EXACT // 2, _EXACT // 2 - 1))
        number = checks.real(value, what, SpaceError, -_LARGEST, _LARGEST)
        if 0 < abs(number) < _SMALLEST:
            raise SpaceError(f"{what} must be 0 or at least {_SMALLEST} in size, not {value!r}.")
        return number

    if log and scale not in (None, "log"):
        raise SpaceError(f"knob {knob!r} has both log=True and scale={scale!r}. Give one of them.")
    if scale is None:
        scale = "log" if log else "linear"
    if scale not in ("linear", "log", "reverse_log"):
        raise SpaceError(
            f'knob {knob!r} has scale {scale!r}. Say "linear", "log" or "reverse_log".'
        )
    start, end = bound(low, "low"), bound(high, "high")
    if start > end:
        raise SpaceError(f"knob {knob!r} has low {low} above high {high}. Swap them.")
    if scale != "linear" and start <= 0:
        raise SpaceError(f"knob {knob!r} has a {scale} scale from {low}. Start it above 0.")
    plain_step = 1.0 if kind == "int" else 0.0
    stride = plain_step if step is None else bound(step, "step")
    finest = 1 if kind == "int" else 4 * math.ulp(max(-start, end))
    if step is not None and stride < finest:
        raise SpaceError(f"step of knob {knob!r} must be at least {finest:.2g}, not {step!r}.")
    stepped = stride != plain_step
    if stepped and scale != "linear":
        raise SpaceError(
            f"knob {knob!r} has both a step and a {scale} scale. Drop one, or list the values "
            "in a choice."
        )
    wide = kind == "int" and not -(2**31) <= start <= end < 2**31
    return Knob(Slot(knob, kind, scale, stepped, wide), start, end, stride)


def listed(knob: str, options: Iterable[object]) -> Knob:
    """A choice."""
    if isinstance(options, Mapping):
        return _named(knob, options)
    values = tuple(_option(knob, option) for option in option_list(knob, options))
    names = tuple(map(notation.write, values))
    choice = Knob(Slot(knob, "choice", options=values, option_names=names), 0, len(names) - 1, 1)
    for position, text in enumerate(names):
        if choice._positions[text] != position:
            raise SpaceError(f"knob {knob!r} lists the option {text} twice. List it once.")
    return choice


def _named(knob: str, objects: Mapping[object, object]) -> Knob:
    """A choice between objects. A value must say which option it is, as a name or as an object."""
    names: dict[int, object] = {}
    for name, each in objects.items():
        if not isinstance(name, str):
            raise SpaceError(f"knob {knob!r} names an option {name!r}. A name must be a string.")
        other = names.setdefault(id(each), name)
        if isinstance(each, str) and each != name and each in objects:
            other = each
        if other != name:
            raise SpaceError(
                f"in knob {knob!r}, {reprlib.repr(each)} would stand for both {name!r} and "
                f"{other!r}. Drop or rename one."
            )
    return listed(knob, list(objects)).with_slot(named=True, objects=tuple(objects.values()))


def _equal(a: object, b: object) -> bool:
    """Whether `==` plainly says so. On an array it gives an array, or raises."""
    try:
        return checks.plain(a == b) is True
    except (ValueError, TypeError, RuntimeError):
        return False


def option_list(knob: str, options: Iterable[object]) -> list[object]:
    """A choice's options as a list, if they have an order and are neither none nor too many."""
    options = checks.plain(options)
    if isinstance(options, str | bytes | Set | Mapping) or not isinstance(options, Iterable):
        raise SpaceError(
            f"knob {knob!r} needs its options in a list, whose order is fixed, "
            f"not the {type(options).__name__} {reprlib.repr(options)}."
        )
    given = at_most(_MAX_OPTIONS, options)
    if not given:
        count = "more" if given is None else "none"
        raise SpaceError(
            f"knob {knob!r} needs from 1 to {_MAX_OPTIONS:,} options, and has {count}."
        )
    return given


def at_most(limit: int, values: Iterable[object]) -> list[object] | None:
    """`values` as a list, or None if there are more than `limit`. They may be endless."""
    if hasattr(values, "shape") and hasattr(values, "tolist"):
        # To iterate a tensor is to split all of it first, and a JAX array is slow item by item.
        return values.tolist() if math.prod(values.shape) <= limit else None
    taken = list(itertools.islice(values, limit + 1))
    return taken if len(taken) <= limit else None


def _option(knob: str, value: Any) -> Option:
    value = checks.plain(value)
    if isinstance(value, tuple):
        return tuple(_option(knob, item) for item in value)
    if value is None or (type(value) in (str, int, float, bool) and value == value):
        return value
    raise SpaceError(
        f"knob {knob!r} cannot have the option {reprlib.repr(value)}. An option is a str, int, "
        "float (not NaN), bool, None or a tuple of them: give a mapping from names to objects."
    )


def _meant(number: float) -> Fraction:
    """The fraction that someone who wrote this float meant: 3/10 for 0.3, and 1/3 for 1 / 3."""
    decimal = Fraction(repr(number))
    if len(repr(number)) < 16:
        return decimal
    simple = decimal.limit_denominator(10**4)
    return simple if float(simple) == number else decimal
