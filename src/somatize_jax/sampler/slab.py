"""Memory for large columns that is quick to fill."""

import math

import jax
import numpy as np
from jax import Array

from somatize_jax import x64
from somatize_jax._jax import arrays

_SIZE, _SMALL = 2**26, 2**18  # in bytes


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
