"""Samplers that draw each knob on its own, from the seed and the index alone."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits, x64
from somatize_jax._jax import arrays, runtime
from somatize_jax.sampler import base
from somatize_jax.sampler.history import Finished
from somatize_jax.space import Point, Points, Space, scale
from somatize_jax.space.points import Drawn, register

LARGE = 2**13
"""From this many rows on, filling memory with every float64 costs more than drawing them."""

_SIZE, _SMALL = 2**26, 2**18  # in bytes
_OVERLAPPED = 2**18  # rows, from which it pays to fault memory in while another thread draws


class Sequence(base.Base):
    """An endless sequence of points in the unit cube."""

    def _unit_points(self, knobs: int, index: Array) -> Array:
        """In a kernel: the points `[..., knobs]` of the unit cube at uint32 indices `[...]`."""
        return self._units(jax.tree.map(jnp.asarray, self._constants(range(knobs))), index)

    def _constants(self, knobs: range) -> Any:
        """On the host: what `_units` needs to know of these knobs, as uint32 arrays."""
        return np.array(knobs, np.uint32)

    def _units(self, constants: Any, index: Array) -> Array:
        """In a kernel: float64 `[..., knobs]` in [0, 1), for uint32 indices `[...]`."""
        raise NotImplementedError

    def _consecutive(self, constants: Any, first: Array, size: int) -> Array:
        """`_units` for at least `size` indices in a row, along any axes that make that quick."""
        return self._units(constants, first + jnp.arange(size, dtype=jnp.uint32))

    def _propose(self, space: Space, index: Array, context: None) -> tuple[Array, bool]:
        forms, rows = scale.Forms.of(space.layout), scale.rows(space.table)
        return scale.from_unit(forms, rows, self._unit_points(len(space), index)), True

    def _draw(self, space: Space, index: Array | np.ndarray, finished: Finished) -> Points:
        if index.size < LARGE:
            return super()._draw(space, index, finished)
        return Deferred(self, space, index, on_host=False)

    def _ask_many(self, space: Space, index: np.ndarray, finished: Finished) -> Points:
        if index.size < LARGE:
            return super()._ask_many(space, index, finished)
        return Deferred(self, space, index, on_host=True)


@register
class Deferred(Points):
    """A large batch that keeps its indices, and draws a column or a row when it is read."""

    def __init__(self, sampler: Sequence, space: Space, index: Any, on_host: bool) -> None:
        self.layout = space.layout
        self._sampler, self._space, self._index, self._on_host = sampler, space, index, on_host
        self._slab = Slab()
        self._consecutive = (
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
        return self._kept

    def __reduce__(self) -> tuple[Any, ...]:
        return Points, (self.layout, jax.device_get(self.drawn))

    @functools.cached_property
    def _kept(self) -> Drawn:
        with runtime.outside_trace():
            return self._call(base.draw_points, self._sampler, self._space, self._index).drawn

    @property
    def valid(self) -> Any:
        """Which rows hold a point."""
        return np.ones(self.shape, bool) if self._on_host else _valid(self._index)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch's axes."""
        return self._index.shape

    def _column(self, position: int, dtype: np.dtype) -> Array:
        knob = slice(position, position + 1)
        constants = self._sampler._constants(range(position, position + 1))
        index, size = (
            (self._index[0], limits.capacity(len(self)))
            if self._consecutive
            else (self._index, None)
        )
        table, forms = self._space.table[knob], scale.Forms.of(self.layout.slots[knob])
        arguments = self._sampler, constants, table, index, size, forms, dtype
        if self._on_host and self._index.size >= _OVERLAPPED:
            with jax.default_device(jax.local_devices(backend="cpu")[0]), runtime.outside_trace():
                column = _column(*arguments)
        else:
            column = self._call(_column, *arguments)
        return self._slab.move(column, self.shape)

    def _row(self, at: tuple[int, ...]) -> Drawn:
        return base.draw_points.on_host(self._sampler, self._space, self._index[at])._row(())

    def __iter__(self) -> Iterator[Point | None]:
        return iter(Points(self.layout, self.drawn))

    def _call(self, kernel: x64.Kernel[..., Any], *args: Any) -> Any:
        return kernel.on_host(*args) if self._on_host else kernel(*args)


class Slab:
    """Moves CPU arrays into blocks that numpy allocates.

    XLA's fresh memory comes in small pages, and faulting those in costs twice as much as drawing
    a column. numpy asks for huge pages, and XLA then reuses its one buffer for every column.
    """

    def __init__(self) -> None:
        self._free = np.empty(0, np.uint8)

    def move(self, array: Array | np.ndarray, shape: tuple[int, ...]) -> Array:
        """An array's first values, in a shape. If traced or on an accelerator, it stays there."""
        size = math.prod(shape)
        if isinstance(array, jax.Array) and (x64.traced(array) or not _on_cpu(array)):
            return array.ravel()[:size].reshape(shape)
        if array.nbytes <= _SMALL:
            return jax.device_put(np.asarray(array).ravel()[:size].reshape(shape))
        room = array.nbytes + -array.nbytes % 64  # so that the next one is aligned too
        if len(self._free) < room:
            self._free = arrays.aligned((max(_SIZE, room),), np.uint8)
        copy, self._free = self._free[:room].view(array.dtype)[:size], self._free[room:]
        copy[::1024] = 0  # faults the pages in while XLA is still at work on the array
        copy[...] = np.asarray(array).ravel()[:size]
        return jax.device_put(copy.reshape(shape), may_alias=True)


def _on_cpu(array: Array) -> bool:
    return {device.platform for device in array.devices()} == {"cpu"}


_valid = x64.kernel()(base.in_range)


@x64.kernel("size", "forms", "dtype", effort="tables")
def _column(
    sampler: Sequence,
    constants: Any,
    table: x64.Pairs,
    index: Any,
    size: int | None,
    forms: scale.Forms,
    dtype: np.dtype,
) -> Array:
    """One knob's values at `index` or, given a `size`, at that many or more from it on."""
    sampler.refuse_stack()
    trial = index.astype(jnp.uint32)
    if size is None:
        units = sampler._units(constants, trial)
    else:  # flattened by the caller, since XLA would fuse that in and no longer vectorise
        units = sampler._consecutive(constants, trial, size)
    numbers = scale.from_unit(forms, scale.rows(table), units)[..., 0]
    return jnp.where(base.in_range(index), numbers, jnp.nan).astype(dtype)
