"""Memory for large columns that is quick to fill."""

import jax
import numpy as np
from jax import Array

_SIZE = 2**26
_ALIGNMENT = 64  # XLA uses an array in place only if it starts on such a boundary


class Slab:
    """Moves CPU arrays into blocks that numpy allocates.

    XLA's fresh memory comes in small pages, and faulting those in costs twice as much as drawing
    a column. numpy asks for huge pages, and XLA then reuses its one buffer for every column.
    """

    def __init__(self) -> None:
        self._free = np.empty(0, np.uint8)

    def move(self, array: Array) -> Array:
        """An equal array. One that is traced or on an accelerator stays where it is."""
        if isinstance(array, jax.core.Tracer) or {d.platform for d in array.devices()} != {"cpu"}:
            return array
        if len(self._free) < array.nbytes + _ALIGNMENT:
            self._free = np.empty(max(_SIZE, array.nbytes + _ALIGNMENT), np.uint8)
        start = -self._free.ctypes.data % _ALIGNMENT
        taken, self._free = np.split(self._free[start:], [array.nbytes])
        copy = taken.view(array.dtype).reshape(array.shape)
        copy[...] = np.asarray(array)
        return jax.device_put(copy, array.sharding if array.committed else None, may_alias=True)
