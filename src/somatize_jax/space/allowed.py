"""Which points a space's rules allow, and drawing again until one is allowed.

Only the knobs that the rules depend on are drawn again, by the rule in docs/portable-seeds.md.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import splitmix, x64
from somatize_jax.space import scale
from somatize_jax.space.slot import Layout

RAREST = 10_000
"""The rules must allow one point in so many."""

WORD = 5  # of a seed, from which the points are drawn again
_PROBES, _BLOCK = 2**18, 2**12
_ATTEMPTS = 100 * RAREST  # only traced bounds, which nothing has checked, can use them up


class _Ruled(NamedTuple):
    """The knobs that the rules name, and their ancestors, as a space of their own."""

    positions: np.ndarray
    layout: Layout


def ruled_knobs(layout: Layout) -> list[int]:
    """The positions of the knobs on which it depends whether a point is allowed."""
    knobs = {position for rule in layout.rules for position in rule.knobs}
    for position in reversed(range(len(layout))):
        if position in knobs:
            knobs.update(parent for parent, _ in layout[position].when)
    return sorted(knobs)


def holds(layout: Layout, numbers: Any, xp: Any = np) -> Any:
    """Which of `numbers[..., knobs]`, in which an inactive knob is NaN, meet every rule."""
    each = (rule.holds(numbers, xp) for rule in layout.rules)
    return functools.reduce(xp.logical_and, each, xp.ones(numbers.shape[:-1], bool))


def allows(layout: Layout, numbers: Array) -> Array:
    """In a kernel: `holds`, for numbers whose inactive knobs are not NaN yet."""
    return holds(layout, jnp.where(scale.active(layout, numbers), numbers, jnp.nan), jnp)


def streams(seed: splitmix.Seed, index: Array) -> Array:
    """In a kernel: the generator with which each trial draws again."""
    return splitmix.output(splitmix.output(splitmix.state(seed), WORD), index)


def redrawn(layout: Layout, table: x64.Pairs, numbers: Array, stream: Array) -> Array:
    """In a kernel: `numbers[..., knobs]`, with each point that breaks a rule drawn again.

    `stream` is a uint64 for each point.
    """
    if not layout.rules:
        return numbers
    ruled = _ruled(layout)

    def unfinished(search: tuple[Array, Array, Array]) -> Array:
        attempt, _, allowed = search
        return ~allowed.all() & (attempt < _ATTEMPTS)

    def draw(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        attempt, own, allowed = search
        fresh = _drawn(ruled, table, splitmix.output(stream, attempt))
        own = jnp.where(allowed[..., None], own, fresh)
        return attempt + 1, own, allows(ruled.layout, own)

    own = numbers[..., ruled.positions]
    start = jnp.int32(0), own, allows(ruled.layout, own)
    return numbers.at[..., ruled.positions].set(lax.while_loop(unfinished, draw, start)[1])


def is_rare(layout: Layout, table: x64.Pairs) -> bool:
    """On the host: whether the rules allow fewer than one random point in `RAREST`."""
    return not _is_common.on_host_unoptimized(layout, table)


@x64.kernel("layout")
def _is_common(layout: Layout, table: x64.Pairs) -> Array:
    ruled, enough = _ruled(layout), _PROBES // RAREST

    def count(probed: tuple[Array, Array]) -> tuple[Array, Array]:
        start, found = probed
        stream = splitmix.output(jnp.uint64(0), start + jnp.arange(_BLOCK))
        allowed = allows(ruled.layout, _drawn(ruled, table, stream))
        return start + _BLOCK, found + allowed.sum(dtype=jnp.int32)

    def unsure(probed: tuple[Array, Array]) -> Array:
        return (probed[0] < _PROBES) & (probed[1] < enough)

    return lax.while_loop(unsure, count, (jnp.int32(0), jnp.int32(0)))[1] >= enough


def _drawn(ruled: _Ruled, table: x64.Pairs, stream: Array) -> Array:
    units = splitmix.unit(splitmix.output(stream[..., None], ruled.positions))
    rows = scale.rows(jnp.asarray(table)[ruled.positions])
    return scale.from_unit(scale.Forms.of(ruled.layout), rows, units)


def _ruled(layout: Layout) -> _Ruled:
    positions = ruled_knobs(layout)
    place = {position: at for at, position in enumerate(positions)}
    slots = [
        dataclasses.replace(slot, when=tuple((place[parent], some) for parent, some in slot.when))
        for slot in map(layout.__getitem__, positions)
    ]
    rules = [rule.at([place[knob] for knob in rule.knobs]) for rule in layout.rules]
    return _Ruled(np.array(positions), Layout(tuple(slots), tuple(rules)))
