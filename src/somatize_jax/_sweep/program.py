"""A model, compiled for a few fixed sizes of chunk."""

import collections
import functools
import hashlib
import math
import threading
from concurrent.futures import Executor, Future
from typing import Any

import jax
import numpy as np

from somatize_jax._jax import runtime
from somatize_jax._sweep import sizing
from somatize_jax._sweep.device import Device
from somatize_jax._sweep.model import Model
from somatize_jax.errors import SweepError

_RECENT: collections.OrderedDict[Any, Future[Any]] = collections.OrderedDict()
_RECENT_LOCK = threading.Lock()


class Program:
    """One group's `init` and `step`, each compiled in the background when first needed."""

    def __init__(
        self, group: int, model: Model, device: Device, pool: Executor, load: sizing.Load
    ) -> None:
        self.group, self.model, self._device, self._pool = group, model, device, pool
        self._common = model.common
        self.fit = sizing.fit(model.jaxpr, self._common.runs, load, device)
        sizes = (math.prod(array.shape) * array.dtype.itemsize for array in model.state)
        self.state_bytes = self._common.runs * sum(sizes)
        self._compiled: dict[int, tuple[Future[Any] | None, Future[Any]]] = {}

    def width(self, trials: int) -> int:
        """The size of chunk for this many trials. Its compilation starts now, if it has not yet."""
        width = self.fit.width(trials)
        width += -width % self._device.count
        if width not in self._compiled:
            self._compiled[width] = self._compile(width)
        return width

    def narrow(self, width: int, cause: BaseException) -> None:
        """Use smaller chunks from now on, since one of this width ran out of memory."""
        if width <= self._device.count:
            raise SweepError(
                f"the device ran out of memory with one trial at a time, on {self._common.runs} "
                "folds and repeats. Use fewer of those, or a smaller model."
            ) from cause
        self.fit = self.fit._replace(widest=min(self.fit.widest, width // 2))

    def init(self, lanes: Any) -> list[Any]:
        """The first states of a chunk."""
        compiled = self._compiled[len(lanes.index)][0]
        return (
            compiled.result()(self._device.spread(lanes), self._common.arrays) if compiled else []
        )

    def step(self, state: list[Any], lanes: Any, step: int) -> tuple[list[Any], Any]:
        """A chunk's next states, which take over the memory of `state`, and its metrics."""
        compiled = self._compiled[len(lanes.index)][1].result()
        return compiled(*self._device.spread((state, lanes)), np.int32(step), self._common.arrays)

    def _compile(self, width: int) -> tuple[Future[Any] | None, Future[Any]]:
        def stacked(tree: Any, *axes: int) -> Any:
            return jax.tree.map(lambda x: jax.ShapeDtypeStruct(axes + x.shape, x.dtype), tree)

        model, common = self.model, self._common
        lanes, state = stacked(model.lane, width), stacked(model.state, width, common.runs)
        # On a CPU donation costs a third more time, which only large states repay in memory.
        donated = not self._device.is_cpu or width * self.state_bytes > 2**24
        stepping = self._device.jitted(model.step, 2, 2, donated=(0,) * donated)
        step = self._start(stepping, self.fit.step, state, lanes, np.int32(0), common.arrays)
        if not state:
            return None, step
        starting = self._device.jitted(model.init, 1, 1)
        return self._start(starting, self.fit.init, lanes, common.arrays), step

    def _start(self, function: Any, effort: runtime.Effort, *args: Any) -> Future[Any]:
        """Compile, unless a recent sweep compiled the very same program.

        Every sweep traces the user's functions afresh. Keying on the functions, as `jit` does,
        would keep stale values of any global that they read.
        """
        lowered = function.lower(*args)
        options = runtime.compiler_options(effort) if self._device.is_cpu else None
        build = functools.partial(lowered.compile, options)
        text = lowered.as_text()
        if "callback" in text or "jax.const" in text:  # these stand for things outside the text
            return self._pool.submit(build)
        digest = hashlib.sha256(f"{text}{lowered.in_avals}{effort}".encode()).digest()
        key = digest, self._device
        with _RECENT_LOCK:
            known = _RECENT.pop(key, None)
            usable = known and known.done() and not known.cancelled() and not known.exception()
            _RECENT[key] = compiled = known if known and usable else self._pool.submit(build)
            if len(_RECENT) > 128:
                _RECENT.popitem(last=False)
        return compiled
