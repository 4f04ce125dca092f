"""The base class of `random`, `halton` and `sobol`, which draw each knob on its own.

Unless a rule ties the knobs together, a large batch need not hold every float64: it is a
`LazyPoints`, which draws a column when that is read.
"""

import functools
import math
from collections.abc import Iterator
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits, splitmix, x64
from somatize_jax._jax import runtime
from somatize_jax.sampler import base
from somatize_jax.sampler.history import Finished
from somatize_jax.space import Point, Points, Space, allowed, scale
from somatize_jax.space.points import Drawn, register

_LAZY = 2**13  # from this many rows on, storing every float64 costs more than drawing them

C = TypeVar("C")


class Sequence(base.Base, Generic[C]):
    """An endless sequence of points in the unit cube. `C` is what it tabulates for each knob."""

    seed: splitmix.Seed

    def _constants(self, knobs: range) -> C:
        """On the host: what `_units` needs to know of these knobs, as uint32 arrays."""
        raise NotImplementedError

    def _units(self, constants: C, index: Array) -> Array:
        """In a kernel: float64 `[..., knobs]` in [0, 1), for uint32 indices `[...]`."""
        raise NotImplementedError

    def _consecutive(self, constants: C, first: Array, size: int) -> Array:
        """`_units` for at least `size` indices in a row, along any axes that make that quick."""
        return self._units(constants, first + jnp.arange(size, dtype=jnp.uint32))

    def _unit_points(self, knobs: int, index: Array) -> Array:
        """In a kernel: `_units` for the first so many knobs."""
        return self._units(jax.tree.map(jnp.asarray, self._constants(range(knobs))), index)

    def _propose(self, space: Space, index: Array, context: None) -> tuple[Array, Array | bool]:
        forms, rows = scale.Forms.of(space.layout), scale.rows(space.table)
        numbers = scale.from_unit(forms, rows, self._unit_points(len(space), index))
        if not space.layout.rules:
            return numbers, True
        streams = allowed.streams(self.seed, index)
        numbers = allowed.redrawn(space.layout, space.table, numbers, streams)
        return numbers, allowed.allows(space.layout, numbers)

    def _draw(self, space: Space, index: Array | np.ndarray, finished: Finished) -> Points:
        if index.size < _LAZY or space.layout.rules:
            return super()._draw(space, index, finished)
        return LazyPoints(self, space, index, on_host=False)

    def _ask_many(self, space: Space, index: np.ndarray, finished: Finished) -> Points:
        if index.size < _LAZY or space.layout.rules:
            return super()._ask_many(space, index, finished)
        return LazyPoints(self, space, index, on_host=True)


@register
class LazyPoints(Points):
    """A large batch that keeps its indices, and draws a column or a row when it is read."""

    def __init__(
        self, sampler: Sequence[C], space: Space, index: Array | np.ndarray, on_host: bool
    ) -> None:
        self.layout = space.layout
        self._sampler = sampler
        self._space = space
        self._index = index
        self._on_host = on_host
        self._is_range = (
            not x64.traced(index)
            and index.ndim == 1
            and int(index[-1]) - int(index[0]) == len(index) - 1
            and bool((index[1:] > index[:-1]).all())
        )

    @property
    def drawn(self) -> Drawn:  # type: ignore[override]
        """Every value. They are kept once drawn, unless they belong to a trace."""
        if x64.traced(self._sampler, self._space, self._index):
            return base.draw_points(self._sampler, self._space, self._index).drawn
        return self._concrete

    @functools.cached_property
    def _concrete(self) -> Drawn:
        draw = base.draw_points.on_host if self._on_host else base.draw_points
        with runtime.outside_trace():
            return draw(self._sampler, self._space, self._index).drawn

    @property
    def valid(self) -> Array | np.ndarray:
        """Which rows hold a point."""
        return np.ones(self.shape, bool) if self._on_host else _in_range(self._index)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch's axes."""
        return self._index.shape

    def _column(self, position: int, dtype: np.dtype) -> Array:
        knob = slice(position, position + 1)
        constants = self._sampler._constants(range(position, position + 1))
        table, forms = self._space.table[knob], scale.Forms.of(self.layout.slots[knob])
        index, size = self._index, None
        if self._is_range:
            index, size = self._index[0], limits.capacity(len(self))
        draw = _draw_column.on_host if self._on_host else _draw_column
        column = draw(self._sampler, constants, table, index, size, forms, dtype)
        column = column.ravel()[: math.prod(self.shape)].reshape(self.shape)
        return jax.device_put(column, may_alias=True) if self._on_host else column

    def _row(self, at: tuple[int, ...]) -> Drawn:
        return base.draw_points.on_host(self._sampler, self._space, self._index[at])._row(())

    def __iter__(self) -> Iterator[Point | None]:
        return iter(Points(self.layout, self.drawn))

    def __reduce__(self) -> tuple[object, ...]:
        return Points, (self.layout, jax.device_get(self.drawn))


_in_range = x64.kernel()(base.in_range)


@x64.kernel("size", "forms", "dtype", effort="tables")
def _draw_column(
    sampler: Sequence[C],
    constants: C,
    table: x64.Pairs,
    index: Array | np.ndarray,
    size: int | None,
    forms: scale.Forms,
    dtype: np.dtype,
) -> Array:
    """One knob's values at `index` or, given a `size`, at that many or more from it on."""
    sampler.refuse_stack()
    trial = jnp.asarray(index, jnp.uint32)
    if size is None:
        units = sampler._units(constants, trial)
    else:  # flattened by the caller, since XLA would fuse that in and no longer vectorise
        units = sampler._consecutive(constants, trial, size)
    numbers = scale.from_unit(forms, scale.rows(table), units)[..., 0]
    return jnp.where(base.in_range(index), numbers, jnp.nan).astype(dtype)
