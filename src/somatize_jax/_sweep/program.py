"""One group's rung function, compiled in the background for its device."""

import collections
import math
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from somatize_jax._jax import runtime
from somatize_jax._sweep import convolution, fingerprint, sizing
from somatize_jax._sweep.device import Device
from somatize_jax._sweep.model import Model
from somatize_jax._sweep.plan import Plan
from somatize_jax._sweep.rung import Chunk, Common, RungFunction, Settings
from somatize_jax._sweep.trees import Leaves
from somatize_jax.errors import SweepError
from somatize_jax.pruner.curves import Scoring

CALL_SECONDS = 2.0
"""About the longest that one call should take, since Ctrl-C and saving wait for it."""

_METRIC_BYTES = 2**25  # the most that one call returns
_ZEROS_ON_HOST = 2**26  # bytes of an empty pool, past which it is quicker to compile its making


class CompiledPrograms:
    """The programs of recent sweeps, by a digest of what they compute, so that none is out of date.

    Every sweep traces the user's functions afresh. Keying on the functions, as `jit` does, would
    keep stale values of any global that they read. `jax.clear_caches()` empties this.
    """

    _MOST = 128

    def __init__(self) -> None:
        self._programs: collections.OrderedDict[Hashable, Future[Any]] = collections.OrderedDict()
        self._lock = threading.Lock()
        runtime.clear_with_jax(self._programs.clear)

    def get(self, key: Hashable, build: Callable[[], Future[Any]]) -> Future[Any]:
        """The program that was compiled under a key, or else a new one."""
        with self._lock:
            known = self._programs.pop(key, None)
        if not known or not known.done() or known.cancelled() or known.exception():
            known = build()
        with self._lock:
            self._programs[key] = known
            if len(self._programs) > self._MOST:
                self._programs.popitem(last=False)
        return known


_COMPILED = CompiledPrograms()


class Program:
    """A group's model on a device.

    Attributes:
        leaves: The shapes of what a pool holds for one run.
        fit: The sizes of its chunks and pools.
        seconds: How long one step of a chunk takes: measured, or guessed, or None if unknown.
    """

    def __init__(
        self,
        model: Model,
        plan: Plan,
        device: Device,
        load: sizing.Load,
        compilers: Executor,
        check_nans: bool,
    ) -> None:
        self.model, self._plan, self._device = model, plan, device
        self._load, self._compilers = load, compilers
        self.settings = Settings.of(plan, check_nans)
        runs = plan.inputs.runs
        self.cost = sizing.measure(model.jaxprs[1], runs)
        self.callbacks = frozenset().union(*(sizing.measure(x).callbacks for x in model.jaxprs))
        self.leaves = model.state * (2 if self.settings.keeps_a_copy else 1)
        self.state_bytes = runs * sum(math.prod(x.shape) * x.dtype.itemsize for x in self.leaves)
        # A call that fails loses what was donated, and a solver's check fails by a callback.
        self.donates = all(name.startswith("debug") for name in self.callbacks)
        self._zeros: Future[Any] | None = None
        self._resize(sizing.fit(self.cost, self.state_bytes, load, device))

    @property
    def pool_shapes(self) -> Leaves:
        """The arrays of a pool. Each shard has a last slot for lanes that have no trial."""
        axes = self._device.shards * (self.fit.slots + 1), self._plan.inputs.runs
        return [jax.ShapeDtypeStruct(axes + x.shape, x.dtype) for x in self.leaves]

    def prepare(self) -> None:
        """Start compiling, unless that has been done. This traces, so is for the user's thread."""
        if self._compiled:
            return
        runtime.before_compiling()
        shapes, device = self.pool_shapes, self._device
        digest = None if self.callbacks else fingerprint.of_reusable(self.model)
        function = device.jit(RungFunction(self.model, self.settings), self.donates)
        for width in filter(None, (self.fit.width, self.fit.thin)):
            self._compiled[width] = self._compile(digest, function, shapes, *self._arguments(width))
        if self.fit.slots * self.state_bytes > _ZEROS_ON_HOST:
            zeros = jax.jit(
                lambda: [jnp.zeros(x.shape, x.dtype) for x in shapes],
                out_shardings=device.sharding(True),
            )
            self._zeros = self._compile(f"zeros{shapes}", zeros)

    def empty_pool(self) -> Leaves:
        """The arrays of a pool with no trial in it."""
        if self._zeros:
            return self._zeros.result()()
        return self._device.put([np.zeros(x.shape, x.dtype) for x in self.pool_shapes], spread=True)

    def compiled(self, width: int) -> Any:
        """The `RungFunction` for a width, once it has been compiled."""
        return self._compiled[width].result()

    def narrow(self, cause: BaseException) -> None:
        """Use smaller chunks and pools from now on, since these ran out of memory."""
        fit = self.fit
        if fit.width == fit.slots == fit.pools == 1:
            raise SweepError(
                f"the device ran out of memory with one trial at a time, on "
                f"{self._plan.inputs.runs} folds and repeats. Use fewer, or a smaller model."
            ) from cause
        if fit.width == 1:
            self._resize(fit._replace(slots=1, pools=1))
        else:
            width = fit.width // 2
            self._resize(fit._replace(width=width, thin=0, slots=max(fit.slots // 2, width)))

    def _compile(self, digest: str | None, function: Any, *arguments: Any) -> Future[Any]:
        """Start compiling a jitted function, unless one with this digest has been compiled."""
        device = self._device

        def build() -> Future[Any]:
            effort, substitutes = self.fit.effort, {}
            convolutions = convolution.within(self.model.jaxprs)
            if convolutions and convolution.suits(convolutions):
                substitutes[lax.conv_general_dilated_p] = convolution.as_product
            elif convolutions:
                effort = "full"  # a GPU's untuned choice of algorithm has measured 40 times slower
            lowered = runtime.lower_with(function.trace(*arguments), substitutes)
            return self._compilers.submit(
                runtime.compile_for, lowered, effort, device.handle.platform
            )

        if digest is None:
            return build()
        key = (
            digest,
            repr(arguments),
            self.settings,
            self.fit.effort,
            device,
            runtime.configuration(),
        )
        return _COMPILED.get(key, build)

    def _resize(self, fit: sizing.Fit) -> None:
        plan, self.fit = self._plan, fit
        self._compiled: dict[int, Future[Any]] = {}
        self._zeros = None
        self.seconds = fit.seconds if self.cost.known else None
        longest = -(-max(steps for _, steps in self._load.stretches) // plan.training.every)
        each = 8 * fit.width * plan.inputs.runs * len(self.model.metrics)
        reports = min(longest, max(_METRIC_BYTES // each, 1))
        if self.callbacks or len(self.settings.judges) < len(plan.rules.judges):
            reports = 1  # so that no lane calls the host once its trial should have ended
        self.settings = self.settings._replace(reports=reports)

    def _arguments(self, width: int) -> tuple[Chunk, Common]:
        plan, lanes = self._plan, width * self._device.shards
        judges = len(self.settings.judges)
        shape: Any = jax.ShapeDtypeStruct
        chunk = Chunk(
            lanes=jax.tree.map(lambda x: shape((lanes,), x.dtype), self.model.lane),
            slots=shape((lanes,), np.int32),
            live=shape((lanes,), bool),
            recorded=shape((lanes,), np.int32) if judges else None,
            lowest=shape((lanes, 2), np.uint32) if plan.rules.scoring is Scoring.BEST else None,
            memory=shape((lanes, judges, 2, 2), np.uint32) if judges else None,
        )
        block = min(plan.inputs.block, plan.training.steps)
        common = Common(
            start=shape((), np.int32),
            stop=shape((), np.int32),
            bars=shape((self.settings.reports, judges, 2, 2), np.uint32) if judges else None,
            batches=[shape((block, *x.shape), x.dtype) for x in plan.inputs.first_batch],
            shared=jax.tree.map(lambda x: shape(x.shape, x.dtype), plan.inputs.shared),
        )
        return chunk, common
