"""Taking the trials of one pool to some step, a chunk at a time, on one thread."""

import dataclasses
import re
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from somatize_jax import x64
from somatize_jax._sweep.device import Device
from somatize_jax._sweep.inputs import Shared
from somatize_jax._sweep.model import Lane
from somatize_jax._sweep.plan import Plan
from somatize_jax._sweep.pool import Pool
from somatize_jax._sweep.program import CALL_SECONDS
from somatize_jax._sweep.recorder import Recorder
from somatize_jax._sweep.rung import Chunk, Common, Returned
from somatize_jax._sweep.trees import Leaves
from somatize_jax.pruner.curves import Scoring
from somatize_jax.trials.curves import Rows

_HOPELESS = 16  # if so many trials fail before any reports, the fault is the code's


class FoundNan(Exception):
    """Under `jax.debug_nans`: the trial that is the argument has a NaN."""


@dataclasses.dataclass
class Context:
    """What all the jobs of a sweep share.

    Attributes:
        lanes: Gives the lanes of some trials at a step.
        boundary: Gives the next step after one at which those may change.
        pause: While it is set, a job returns after its call.
    """

    plan: Plan
    device: Device
    recorder: Recorder
    shared: Shared
    lanes: Callable[[Rows, int], Lane]
    boundary: Callable[[int], int]
    x64: bool
    pause: threading.Event = dataclasses.field(default_factory=threading.Event)


class _Call(NamedTuple):
    """A call that the device may still be working on."""

    slots: np.ndarray
    start: int
    stop: int
    live: np.ndarray
    places: np.ndarray
    returned: Returned
    began: float


class Job:
    """Some slots of one pool, to be taken to the step `stop`."""

    def __init__(
        self,
        context: Context,
        pool: Pool,
        slots: np.ndarray,
        stop: int,
        batches: Leaves,
        ended: bool,
    ) -> None:
        """`batches` is the block that holds the steps. `ended` trials are only being run again."""
        self.pool, self._slots, self._stop, self._ended = pool, slots, stop, ended
        self._context, self._batches, self._program = context, batches, pool.program
        self._recorder, self._training = context.recorder, context.plan.training
        self._on_device = bool(pool.program.settings.judges)
        self._last_read = 0.0

    def run(self) -> None:
        """Take the steps, unless the sweep is paused first."""
        context = self._context
        with jax.enable_x64(context.x64), jax.debug_nans(False):
            # Processes pause only where they can agree to, which is between jobs.
            self._advance(self._slots, self._stop, once=context.device.spans_processes)

    def state(self) -> Leaves:
        """On the host: the state that goes with the score of the trial in its first slot."""
        slots, fit = self._slots[:1], self._program.fit
        first_lanes = self._dispatch(slots, 1, 1, fit.width)[1]
        return [x[slots[0] // self.pool.per_shard] for x in self._context.device.get(first_lanes)]

    def _advance(self, slots: np.ndarray, stop: int, once: bool = False) -> None:
        pool, judged = self.pool, bool(self._context.plan.rules.judges)
        while not self._context.pause.is_set():
            slots = slots[pool.steps[slots] < stop]
            if not self._ended:
                slots = slots[self._recorder.running(pool.trials[slots])]
            if not len(slots):
                return
            # Under pruners all keep in step, to be packed together. Otherwise some finish first.
            start = int(pool.steps[slots].min() if judged else pool.steps[slots].max())
            ready, fit = slots[pool.steps[slots] == start], self._program.fit
            few = len(ready) <= 2 * fit.thin * self._context.device.shards
            width = fit.thin if few else fit.width
            chunks = pool.chunks(ready, width)
            end = min(
                stop,
                self._reach(start, repacks=judged and (len(chunks) > 1 or width > fit.thin > 0)),
            )
            self._call_each(chunks if judged or end == stop else chunks[:1], start, end, width)
            if once:
                return

    def _reach(self, start: int, repacks: bool) -> int:
        """How far one call may go."""
        training, program = self._training, self._program
        reports = program.settings.reports
        if repacks:  # so that lanes whose trials have ended take few more steps
            reports = min(reports, max(1, start // training.every // 4))
        steps = 1 if program.seconds is None else max(1, int(CALL_SECONDS / program.seconds))
        end = training._steps_at(start // training.every + reports)
        return min(end, start + steps, self._context.boundary(start))

    def _call_each(self, chunks: list[np.ndarray], start: int, stop: int, width: int) -> None:
        """The next chunk is sent before one is read, so the device never waits for the host."""
        waiting: list[_Call] = []
        ahead = 0 if self._program.callbacks or self._context.device.threads > 1 else 1
        try:
            for slots in chunks:
                if self._context.pause.is_set():
                    break
                waiting.append(self._dispatch(slots, start, stop, width)[0])
                if len(waiting) > ahead:
                    self._record(waiting.pop(0), width)
            for call in waiting:
                self._record(call, width)
            return
        except FoundNan:
            raise
        except Exception as error:
            if self._program.donates:
                self.pool.drop()
            if not self._is_a_trials_fault(error):
                raise
            # The error of a callback comes as text, after the frames of this thread.
            cause = re.split(r'\n  File ".*', str(error))[-1].strip()
        self._isolate(slots, stop, cause)

    def _is_a_trials_fault(self, error: Exception) -> bool:
        from_device = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
        alone = not self._context.device.spans_processes and not self._ended
        if not (self._program.callbacks and from_device and alone) or out_of_memory(error):
            return False
        if "KeyboardInterrupt" in str(error):
            raise KeyboardInterrupt from error
        return len(self._recorder.table.errors) < _HOPELESS or bool(self._recorder.lengths.any())

    def _isolate(self, slots: np.ndarray, stop: int, cause: str) -> None:
        """Find the trials that raise by running halves of a chunk, and fail those alone."""
        if len(slots) > 1:
            for half in np.array_split(slots, 2):
                self._advance(half, stop)
            return
        with self._recorder.lock:
            if not self._recorder.closed:
                self._recorder.fail(self.pool.trials.item(slots[0]), cause)

    def _dispatch(
        self, slots: np.ndarray, start: int, stop: int, width: int
    ) -> tuple[_Call, Leaves]:
        context, pool, recorder = self._context, self.pool, self._recorder
        places, local, live = pool.lanes(slots, width)
        trials = pool.trials[slots]
        chunk = Chunk(context.lanes(trials[places], start), local, live, None, None, None)
        common = Common(np.int32(start), np.int32(stop), None, self._batches, context.shared)
        if context.plan.rules.scoring is Scoring.BEST:
            chunk = chunk._replace(lowest=x64.to_pairs(pool.lowest[slots[places]]))
        if self._on_device:
            reports = range(self._training._reports_at(start), self._training._reports_at(stop))
            with recorder.lock:
                memory = recorder.policy.memory(trials, self._program.fit.width)
                bars = recorder.policy.bars(reports, self._program.settings.reports)
            recorded = recorder.lengths[trials[places]].astype(np.int32)
            chunk = chunk._replace(recorded=recorded, memory=x64.to_pairs(memory[places]))
            common = common._replace(bars=x64.to_pairs(bars))
        if context.device.spans_processes:
            chunk = context.device.put(chunk, spread=True)
            first, last, bars = context.device.put(common[:3])
            common = common._replace(start=first, stop=last, bars=bars)
        compiled = self._program.compiled(width)
        if pool.arrays is None:
            pool.arrays = self._program.empty_pool()
        began = time.perf_counter()
        arrays, returned, first_lanes = compiled(pool.arrays, chunk, common)
        if not self._program.donates:
            jax.block_until_ready(returned)  # so that the old states are kept if it fails
        pool.arrays = arrays
        return _Call(slots, start, stop, live, places, returned, began), first_lanes

    def _record(self, call: _Call, width: int) -> None:
        device, pool, recorder = self._context.device, self.pool, self._recorder
        returned = jax.tree.map(lambda x: x[call.live], device.get(call.returned))
        began, self._last_read = max(call.began, self._last_read), time.perf_counter()
        seconds, slots = self._last_read - began, call.slots[call.places[call.live]]
        trials, first = pool.trials[slots], self._training._reports_at(call.start)
        last = np.full(len(slots), self._training._reports_at(call.stop))
        if returned.nans is not None and returned.nans.any():
            raise FoundNan(int(trials[returned.nans.argmax()]), call.stop)
        self._note_pace(call, seconds, returned)
        runs = returned.metrics[:, : last[0] - first]
        values = recorder.aggregated(runs)
        with recorder.lock:
            if recorder.closed:
                return
            recorded = recorder.lengths[trials]
            if self._on_device:
                last = np.minimum(last, returned.reports)
            lowest = pool.lowest[slots]
            for known, made in set(zip(recorded.tolist(), last.tolist(), strict=True)):
                same, new = (
                    (recorded == known) & (last == made),
                    slice(max(known - first, 0), made - first),
                )
                before = self._lowest(lowest[same], values[:, same, : new.start])
                pool.lowest[slots[same]] = self._lowest(before, values[:, same, new])
                if made > known:
                    metrics = self._program.model.metrics
                    recorder.record(
                        trials[same], metrics, runs[same, new], values[:, same, new], before
                    )
                    if self._on_device:
                        memory = x64.from_pairs(returned.memory[same])
                        recorder.policy.remember(trials[same], memory, made - 1)
                    recorder.judge(trials[same], self._program.fit.width * device.shards)
            recorder.spend(trials, seconds)
            recorder.changed = True
            pool.steps[slots] = call.stop
            # If the policy let a trial go on that the device had stopped, its state has run ahead.
            ahead = recorder.running(trials) & (last < self._training._reports_at(call.stop))
            pool.admit(slots[ahead], trials[ahead])

    def _lowest(self, lowest: np.ndarray, values: np.ndarray) -> np.ndarray:
        objectives = self._context.plan.rules.objectives
        if self._context.plan.rules.scoring is not Scoring.BEST:
            return lowest
        losses = values[objectives.watched] * objectives.watched_goal.sign
        return np.fmin(lowest, np.fmin.reduce(losses, axis=1, initial=np.inf))

    def _note_pace(self, call: _Call, seconds: float, returned: Any) -> None:
        """A call's own cost makes a short one look slow, which only errs on the safe side."""
        if not self._context.device.spans_processes:
            steps = call.stop - call.start
            if self._on_device:
                taken = self._training._steps_at(int(returned.reports.max())) - call.start
                steps = min(steps, max(taken, 1))
            self._program.seconds = seconds / steps


def out_of_memory(error: BaseException) -> bool:
    """Whether an error says that an allocation failed."""
    if isinstance(error, jax.errors.JaxRuntimeError | ValueError):
        return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
    return isinstance(error, MemoryError)
