"""A model, compiled for a few fixed sizes of chunk."""

import collections
import hashlib
import math
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import jax
import numpy as np

from somatize_jax import limits
from somatize_jax.sweep.device import Device
from somatize_jax.sweep.model import Common, Model

_RECENT: collections.OrderedDict[Any, Future[Any]] = collections.OrderedDict()
_RECENT_LOCK = threading.Lock()


class Program:
    """One group's `init` and `step`, each compiled in the background when first needed."""

    def __init__(
        self,
        model: Model,
        common: Common,
        device: Device,
        pool: Executor,
        batch_size: int | None,
        wave: int,
    ) -> None:
        self.model, self._common, self._device, self._pool = model, common, device, pool
        widest, narrowest = device.widths(model.jaxpr, common.runs, batch_size)
        self.widest = min(widest, limits.capacity(wave))
        self._narrowest = min(narrowest, self.widest)
        self.state_bytes = common.runs * sum(
            math.prod(x.shape) * x.dtype.itemsize for x in model.state
        )
        self._compiled: dict[int, tuple[Future[Any] | None, Future[Any]]] = {}

    def width(self, trials: int) -> int:
        """The size of chunk for this many trials, whose compilation starts now if it has not yet."""
        width = self.widest
        while width // 4 >= max(trials, self._narrowest):
            width //= 4
        if width not in self._compiled:
            self._compiled[width] = self._compile(width)
        return width

    def init(self, lanes: Any) -> list[Any]:
        """The first states of a chunk."""
        compiled = self._compiled[len(lanes.index)][0]
        return compiled.result()(lanes, self._common.arrays) if compiled else []

    def step(self, state: list[Any], lanes: Any, step: int) -> tuple[list[Any], Any]:
        """A chunk's next states and its metrics."""
        compiled = self._compiled[len(lanes.index)][1].result()
        return compiled(state, lanes, np.int32(step), self._common.arrays)

    def _compile(self, width: int) -> tuple[Future[Any] | None, Future[Any]]:
        def stacked(tree: Any, *axes: int) -> Any:
            return jax.tree.map(lambda x: jax.ShapeDtypeStruct(axes + x.shape, x.dtype), tree)

        model, common = self.model, self._common
        lanes, state = stacked(model.lane, width), stacked(model.state, width, common.runs)
        step = self._start(model.step, state, lanes, np.int32(0), common.arrays)
        return self._start(model.init, lanes, common.arrays) if state else None, step

    def _start(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        """Compile, unless a recent sweep compiled the very same program.

        The user's functions are traced afresh by every sweep. Keying on the functions, as `jit`
        does, would keep stale values of any global that they read.
        """
        lowered = jax.jit(function).lower(*args)
        text = lowered.as_text()
        if "callback" in text or "jax.const" in text:  # these stand for things outside the text
            return self._pool.submit(lowered.compile)
        key = (
            hashlib.sha256(text.encode()).digest(),
            lowered.in_tree,
            self._device.handle,
            str(lowered.in_avals),
        )
        with _RECENT_LOCK:
            compiled = _RECENT.pop(key, None)
            if (
                compiled is None
                or not compiled.done()
                or compiled.cancelled()
                or compiled.exception()
            ):
                compiled = self._pool.submit(lowered.compile)
            _RECENT[key] = compiled
            if len(_RECENT) > 128:
                _RECENT.popitem(last=False)
        return compiled
