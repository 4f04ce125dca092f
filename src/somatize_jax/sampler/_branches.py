"""How a grid counts and walks a space with conditional knobs, meeting each point once.

The space is a product of independent parts. A part is a free knob, or a fork: a parent with the
knobs that hang on it. A fork is a sum of branches, one for each set of the parent's values that
switch on the same knobs, and each branch is a product again.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits
from somatize_jax.errors import SamplerError
from somatize_jax.space.slot import Layout

_BRANCHES = 1024
_Pending = dict[int, dict[int, tuple[float, ...]]]  # knob -> parent -> values, still undecided


class Branch(NamedTuple):
    """Some of a parent's values, and the parts that exist under them."""

    values: tuple[int, ...] | None  # positions in `Plan.named`; None for every value not named
    parts: tuple["Part", ...]


class Part(NamedTuple):
    """A knob, with its branches if other knobs hang on it."""

    knob: int
    branches: tuple[Branch, ...] = ()


class Plan(NamedTuple):
    """A space's parts, and each (parent, value) that a condition names, in ascending order."""

    parts: tuple[Part, ...]
    named: tuple[tuple[int, float], ...]

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The named parents, and their values."""
        parents, values = np.reshape(self.named, (-1, 2)).T
        return parents.astype(int), values


class Levels(NamedTuple):
    """What the bounds make of a plan."""

    counts: Array  # [knobs]: how many levels each knob has
    named: Array | np.ndarray  # [named]: the level of each named value, or -1 if the grid misses it


@functools.lru_cache(64)
def plan(layout: Layout) -> Plan:
    """The plan of any space with this layout."""
    named = sorted({(p, value) for slot in layout for p, values in slot.when for value in values})
    forks = itertools.count(1)

    def product(pending: _Pending) -> tuple[Part, ...]:
        return tuple(map(part, _components(pending)))

    def part(pending: _Pending) -> Part:
        knob, *others = pending
        asked = [pending[other][knob] for other in others if knob in pending[other]]
        alike: dict[tuple[bool, ...], list[int]] = {}  # values that switch on the same knobs
        for position, (parent, value) in enumerate(named):
            switches = tuple(value in values for values in asked) if parent == knob else ()
            if any(switches):
                alike.setdefault(switches, []).append(position)
        if others and next(forks) > _BRANCHES:
            raise SamplerError(
                f"the conditions split the grid into more than {_BRANCHES} branches. "
                "Use Sampler.sobol."
            )
        sets = [(tuple(at), named[at[0]][1]) for at in alike.values()]
        branches = [Branch(at, product(_given(pending, knob, value))) for at, value in sets]
        rest = [Branch(None, product(_given(pending, knob, math.nan)))] if others else []
        return Part(knob, (*branches, *rest))

    return Plan(product({j: dict(slot.when) for j, slot in enumerate(layout)}), tuple(named))


def knobs_of(part: Part) -> set[int]:
    """A part's knob, and those that hang on it."""
    inner = (knobs_of(each) for branch in part.branches for each in branch.parts)
    return {part.knob}.union(*inner)


def total(parts: tuple[Part, ...], levels: Levels) -> int:
    """On the host: the exact number of points."""

    def size(part: Part) -> int:
        if not part.branches:
            return int(levels.counts[part.knob])
        widths = _widths(part, levels)
        return sum(
            int(w) * total(b.parts, levels) for w, b in zip(widths, part.branches, strict=True)
        )

    return math.prod(map(size, parts))


Walk = Callable[[Array, Array], Array]
"""From a position and the levels `[..., knobs]` found so far, to those levels and more."""


def walk(parts: tuple[Part, ...], levels: Levels, spare: Array) -> tuple[Array, Walk]:
    """In a kernel: how many positions a product has, and the levels at each.

    There are only 2^32 trials, so the count stops growing once it passes that. The parts that no
    position reaches take their levels from `spare`, which is a word for each knob.
    """
    if not parts:
        return jnp.int64(1), lambda position, found: found
    forks = {at: _fork(part, levels, spare) for at, part in enumerate(parts) if part.branches}
    knobs = np.array([part.knob for part in parts])
    sizes = levels.counts[knobs]
    for at, (size, _) in forks.items():
        sizes = sizes.at[at].set(size)
    spans = jnp.minimum(jnp.cumprod(sizes.astype(jnp.float64)), 2.0**53).astype(jnp.int64)
    strides = jnp.append(1, spans[:-1])
    reached = strides <= limits.LAST_TRIAL

    def levels_at(position: Array, found: Array) -> Array:
        digits = jnp.where(reached, position[..., None] // strides, spare[..., knobs]) % sizes
        found = found.at[..., knobs].set(digits)
        for at, (_, fork) in forks.items():
            found = fork(digits[..., at], found)
        return found

    return jnp.where(reached, spans, 0).max(), levels_at


def _fork(part: Part, levels: Levels, spare: Array) -> tuple[Array, Walk]:
    widths = _widths(part, levels)
    inner = [walk(branch.parts, levels, spare) for branch in part.branches]
    sizes = [
        jnp.minimum(width * size.astype(jnp.float64), 2.0**53).astype(jnp.int64)
        for width, (size, _) in zip(widths, inner, strict=True)
    ]

    def levels_at(position: Array, found: Array) -> Array:
        for branch, width, size, (_, within) in zip(
            part.branches, widths, sizes, inner, strict=True
        ):
            rest, nth = jnp.divmod(position, jnp.maximum(width, 1))
            there = within(rest, found).at[..., part.knob].set(_nth(part, branch, levels, nth))
            found = jnp.where(((position >= 0) & (position < size))[..., None], there, found)
            position -= size
        return found

    return jnp.stack(sizes).sum(), levels_at


def _widths(part: Part, levels: Levels) -> list[Array]:
    """How many of the parent's levels each branch has."""
    named = [(levels.named[np.array(b.values)] >= 0).sum() for b in part.branches[:-1]]
    return [*named, levels.counts[part.knob] - sum(named)]


def _nth(part: Part, branch: Branch, levels: Levels, nth: Array) -> Array:
    """The parent's level that is number `nth` of a branch's."""
    positions = branch.values or sorted(at for b in part.branches for at in b.values or ())
    named = levels.named[np.array(positions)]
    before = jnp.cumsum(named >= 0) - 1
    if branch.values:
        return jnp.where(before == nth[..., None], named, -1).max(axis=-1)
    return nth + ((named >= 0) & (named - before <= nth[..., None])).sum(axis=-1)


def _components(pending: _Pending) -> Iterator[_Pending]:
    """The sets of knobs that conditions tie together, in the order of their first knobs."""
    members: dict[int, list[int]] = {}
    for knob, parents in pending.items():
        joined = sorted({knob, *(other for parent in parents for other in members[parent])})
        members.update(dict.fromkeys(joined, joined))
    for knob, joined in members.items():
        if joined[0] == knob:
            yield {member: pending[member] for member in joined}


def _given(pending: _Pending, knob: int, value: float) -> _Pending:
    """The knobs that can still exist once `knob` has `value`."""
    left: _Pending = {}
    for other, parents in pending.items():
        undecided = {parent: values for parent, values in parents.items() if parent != knob}
        allowed = knob not in parents or value in parents[knob]
        if other != knob and allowed and undecided.keys() <= left.keys():
            left[other] = undecided
    return left
