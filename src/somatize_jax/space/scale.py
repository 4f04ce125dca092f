"""From a unit draw to a knob's number. Everything here runs inside a kernel.

Knobs lie along the last axis, and are all worked at once, so a kernel's size does not grow with
their count.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import x64
from somatize_jax._jax import arrays, exact
from somatize_jax.space.knob import Row
from somatize_jax.space.slot import Condition, Layout, Slot


class Forms(NamedTuple):
    """Which formulas apply to which knobs."""

    discrete: tuple[bool, ...]
    logarithmic: tuple[bool, ...]
    reverse: tuple[bool, ...]

    @classmethod
    def of(cls, slots: Iterable[Slot]) -> "Forms":
        """The forms of some slots."""
        flags = [(s.discrete, s.scale != "linear", s.scale == "reverse_log") for s in slots]
        return cls(*zip(*flags, strict=True))


def rows(table: x64.Pairs) -> Row:
    """A space's table as a `Row` of `float64[knobs]`."""
    return Row(*x64.unpack(table).T)


def pick(flags: Iterable[bool], then: Callable[[], Array], otherwise: Array) -> Array:
    """`then()` for the flagged knobs and `otherwise` for the rest, compiling only what is used."""
    mask = np.array(flags)
    if not mask.any():
        return otherwise
    return then() if mask.all() else jnp.where(mask, then(), otherwise)


def from_unit(forms: Forms, row: Row, units: Array) -> Array:
    """The numbers at `units`, each in [0, 1)."""
    along = exact.times(pick(forms.reverse, lambda: 1 - units, units), row.span)
    position = row.start + along

    def logarithmic() -> Array:
        value = exact.exp(position)
        return mirrored(forms, row, pick(forms.discrete, lambda: jnp.floor(value), value))

    linear = pick(
        forms.discrete, lambda: level(row, jnp.minimum(jnp.floor(along), row.span - 1)), position
    )
    return clamp(row, pick(forms.logarithmic, logarithmic, linear))


def to_unit(forms: Forms, row: Row, numbers: Array) -> Array:
    """The inverse of `from_unit`, for models. A level gives the middle of its units."""
    along = pick(forms.reverse, lambda: row.high - numbers, numbers - row.low)
    along = pick(forms.discrete, lambda: along / row.step + 0.5, along)
    along = pick(forms.logarithmic, lambda: jnp.log(row.low + along) - row.start, along)
    units = along / jnp.where(row.span > 0, row.span, 1)
    return pick(forms.reverse, lambda: 1 - units, units)


def levels(forms: Forms, row: Row) -> Array:
    """How many values each knob has: infinity for a real with no step."""
    counts = pick(forms.logarithmic, lambda: row.high - row.low + 1, row.span)
    return pick(forms.discrete, lambda: counts, jnp.full_like(counts, jnp.inf))


def level(row: Row, position: Array) -> Array:
    """The number of a linear knob's level. Dividing whole numbers once makes it the decimal one."""
    return exact.over(row.start + exact.times(position, row.stride), row.denominator)


def counted(forms: Forms, row: Row, position: Array) -> Array:
    """The number at a position among all of a discrete knob's values, whatever its scale."""
    start = pick(forms.logarithmic, lambda: row.low, row.start)
    return clamp(row, level(row._replace(start=start), position))


def mirrored(forms: Forms, row: Row, numbers: Array) -> Array:
    """Numbers on a log scale, seen from the other end for the knobs whose scale is reversed."""
    return pick(forms.reverse, lambda: row.low + row.high - clamp(row, numbers), numbers)


def clamp(row: Row, numbers: Array) -> Array:
    """Numbers held to their ranges, which rounding can leave: `floor(exp(ln 5))` is 4."""
    return jnp.clip(numbers, row.low, row.high)


def active(layout: Layout, numbers: Array) -> Array:
    """Which knobs exist at `numbers`: those whose parents exist and have a value they ask for."""
    conditions = list(dict.fromkeys(condition for slot in layout for condition in slot.when))
    if not conditions:
        return jnp.ones(numbers.shape, bool)
    column = {condition: at for at, condition in enumerate(conditions)}
    needs: list[set[int]] = []  # each knob's conditions, and its ancestors'
    for slot in layout:
        own = {column[condition] for condition in slot.when}
        needs.append(own.union(*(needs[parent] for parent, _ in slot.when)))
    most = max(map(len, needs))
    needed = np.array([np.resize(sorted(need or {0}), most) for need in needs])  # [knobs, most]
    unconditional = np.array([not need for need in needs])
    return _met(conditions, numbers)[..., needed].all(axis=-1) | unconditional


def _met(conditions: list[Condition], numbers: Array) -> Array:
    """`[..., conditions]`: whether each lists its parent's number. A long list is bisected."""
    parents, lists = zip(*conditions, strict=True)
    lengths = np.array([len(allowed) for allowed in lists], np.int32)
    ends = lengths.cumsum(dtype=np.int32)
    allowed = jnp.asarray(np.concatenate(lists))
    number = numbers[..., np.array(parents)]
    at = jnp.asarray(ends - lengths)
    for bit in reversed(range(int(lengths.max() - 1).bit_length())):
        further = jnp.minimum(at + 2**bit, ends - 1)
        at = jnp.where(arrays.look_up(allowed, further) <= number, further, at)
    return arrays.look_up(allowed, at) == number
