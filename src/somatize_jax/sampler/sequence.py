"""Samplers that draw each knob on its own, from the seed and the index alone."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import x64
from somatize_jax.sampler import base
from somatize_jax.space import Points, Space, scale
from somatize_jax.space.points import Drawn, register

LARGE = 2**17
"""From this many rows on, filling memory with every float64 costs more than drawing them."""


class Sequence(base.Base):
    """An endless sequence of points in the unit cube."""

    def _constants(self, knobs: range) -> Any:
        """On the host: what `_units` needs to know of these knobs, as uint32 arrays."""
        return np.array(knobs, np.uint32)

    def _units(self, constants: Any, index: Array) -> Array:
        """In a kernel: float64 `[..., knobs]` in [0, 1), for uint32 indices `[..., 1]`."""
        raise NotImplementedError

    def units(self, knobs: int, index: Array) -> Array:
        """In a kernel: the points `[..., knobs]` of the unit cube at uint32 indices."""
        return self._units(
            jax.tree.map(jnp.asarray, self._constants(range(knobs))), index[..., None]
        )

    def _propose(self, space: Space, index: Array, history: Any) -> tuple[Array, bool]:
        forms, rows = scale.Forms.of(space.layout), scale.rows(space.table)
        return scale.from_unit(forms, rows, self.units(len(space), index)), True

    def _draw(self, space: Space, index: Any, history: Any) -> Points:
        if index.size < LARGE:
            return super()._draw(space, index, history)
        return Deferred(self, space, index if x64.traced(index) else jax.device_put(index.copy()))

    def _ask_many(self, space: Space, index: np.ndarray, history: Any) -> Points:
        if index.size < LARGE:
            return super()._ask_many(space, index, history)
        return Deferred(self, space, jax.device_put(index.copy(), x64.host()))


@register
class Deferred(Points):
    """A large batch that keeps its indices, and draws a column or a row when it is read."""

    def __init__(self, sampler: Sequence, space: Space, index: Array) -> None:
        self.layout = space.layout
        self._sampler, self._space, self._index = sampler, space, index

    @property
    def drawn(self) -> Drawn:  # type: ignore[override]
        """Every value. They are kept once drawn, unless they belong to a trace."""
        if x64.traced(self._sampler, self._space, self._index):
            return base.draw(self._sampler, self._space, self._index, None).drawn
        return self._kept

    @functools.cached_property
    def _kept(self) -> Drawn:
        with jax.core.eval_context():
            return base.draw(self._sampler, self._space, self._index, None).drawn

    @property
    def valid(self) -> Array:
        """Which rows hold a point."""
        return _valid(self._index)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch's axes."""
        return self._index.shape

    def _column(self, position: int, dtype: np.dtype) -> Array:
        knob = slice(position, position + 1)
        forms = scale.Forms.of(self.layout.slots[knob])
        constants = self._sampler._constants(range(position, position + 1))
        return _column(self._sampler, constants, self._space.table[knob], self._index, forms, dtype)

    def _row(self, at: tuple[int, ...]) -> Drawn:
        index = self._index[at] if x64.traced(self._index) else np.asarray(self._index)[at]
        return base.draw.on_host(self._sampler, self._space, index, None)._row(())


_valid = x64.kernel()(base.in_range)


@x64.kernel("forms", "dtype")
def _column(
    sampler: Sequence,
    constants: Any,
    table: x64.Pairs,
    index: Array,
    forms: scale.Forms,
    dtype: Any,
) -> Array:
    units = sampler._units(constants, index.astype(jnp.uint32)[..., None])
    numbers = scale.from_unit(forms, scale.rows(table), units)[..., 0]
    return jnp.where(base.in_range(index), numbers, jnp.nan).astype(dtype)
