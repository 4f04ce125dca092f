"""Taking running trials to a rung: giving them slots in pools, and running a job for each pool."""

import itertools
from collections.abc import Callable
from concurrent import futures
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from somatize_jax._sweep import sizing
from somatize_jax._sweep.device import cores
from somatize_jax._sweep.inputs import BatchLoader
from somatize_jax._sweep.job import Context, Job, out_of_memory
from somatize_jax._sweep.model import Model
from somatize_jax._sweep.pool import FREE, Pool
from somatize_jax._sweep.program import Program
from somatize_jax._sweep.trees import Leaves
from somatize_jax._util import signals
from somatize_jax.budget import Auto
from somatize_jax.state import State
from somatize_jax.trials import ranking
from somatize_jax.trials.curves import Rows

_TICK = 0.2  # seconds between looks at the clock


class Resident(NamedTuple):
    """The states of some trials of one group, on the host."""

    trials: Rows
    steps: np.ndarray
    states: Leaves


class Engine:
    """A sweep's programs, pools and threads.

    Attributes:
        members: Each trial's group.
        kept: The states of the best completed trials, on the host, by index.
    """

    def __init__(
        self, context: Context, batch_size: int | None, keep: int, check_nans: bool
    ) -> None:
        self._context, self._plan, self._device = context, context.plan, context.device
        self._recorder, self._table = context.recorder, context.recorder.table
        self._batch_size, self._keep, self._check_nans = batch_size, keep, check_nans
        self.members = np.zeros(self._plan.n_trials, np.int32)
        self.programs: list[Program] = []
        self.kept: dict[int, Leaves] = {}
        self._pools: list[list[Pool]] = []
        self._jobs: dict[futures.Future[None], Job] = {}
        self.loader = BatchLoader(self._plan.inputs, self._plan.training.steps, self._device.put)
        self._threads = futures.ThreadPoolExecutor(self._device.threads, "somatize")
        self.compilers = futures.ThreadPoolExecutor(cores() + 1, "somatize-compile")

    def add_groups(self, waves: list[range], possible: int | None, compile_now: bool) -> None:
        """Trace each group that is new, and perhaps start compiling it.

        `possible` is how many groups there may be, unless every trial's group is known.
        """
        plan, groups = self._plan, self._plan.groups
        for group in range(len(self.programs), len(groups.examples)):
            lanes = groups.lanes(np.zeros(1), groups.examples[group][None])
            example = jax.tree.map(lambda column: column[0], lanes)
            model = Model(
                plan.training, plan.inputs, plan.rules.objectives, groups.params(group), example
            )
            load = self._load(group, waves, possible)
            program = Program(model, plan, self._device, load, self.compilers, self._check_nans)
            self._pools.append(self._new_pools(program))
            self.programs.append(program)
            if compile_now:
                program.prepare()

    def advance(
        self, trials: Rows, reports: int, tick: Callable[[], bool], rest: Callable[[], None]
    ) -> None:
        """Take the running ones of some trials to so many reports.

        `tick` is called now and then. If it returns True, the jobs pause and `rest` is called.
        """
        recorder, stop = self._recorder, self._plan.training._steps_at(reports)
        while True:  # more than once only if the pools cannot hold them all
            trials = trials[recorder.running(trials) & (recorder.lengths[trials] < reports)]
            if not len(trials):
                return
            self._run(self._admit(trials), stop, tick, rest, ended=False)
            self.keep_best()

    def keep_best(self) -> None:
        """Copy out the states of the best completed trials that are still in the pools."""
        held = {
            trial: (pool, slot)
            for pools in self._pools
            for pool in pools
            for trial, slot in self._completed_in(pool)
        }
        if not held:
            return
        candidates = np.array(sorted(held.keys() | self.kept.keys()))
        best = ranking.top(self._table, self._keep, candidates).tolist()
        self.kept = {
            trial: self.kept[trial] if trial in self.kept else self._state(*held[trial])
            for trial in best
        }
        for pool, slot in held.values():
            pool.trials[slot] = FREE

    def keep_missing(self) -> None:
        """Run again any of the best trials whose state was not kept, as when `keep` grows."""
        best = ranking.top(self._table, self._keep).tolist()
        self.kept = {
            trial: self.kept[trial] if trial in self.kept else self._run_again(trial)
            for trial in best
        }

    def residents(self, group: int) -> Resident | None:
        """The states of a group's running trials, but for those that a job is still working on."""
        busy = [job.pool for task, job in self._jobs.items() if not task.done()]
        running, parts = self._table.having(State.RUNNING), []
        for pool in self._pools[group]:
            slots = pool.slots_of(running)
            slots = slots[pool.steps[slots] > 0]
            if len(slots) and pool not in busy:
                parts.append([pool.trials[slots], pool.steps[slots], *pool.read(slots)])
        if not parts:
            return None
        trials, steps, *states = map(np.concatenate, zip(*parts, strict=True))
        return Resident(trials, steps, states)

    def restore(self, group: int, saved: Resident) -> None:
        """Put saved states back in a group's pools, as many as there is room for."""
        training, objectives = self._plan.training, self._plan.rules.objectives
        curves, pools = self._table.curve(objectives.watched_name), self._pools[group]
        for turn, pool in enumerate(pools):
            own = np.arange(len(saved.trials))[turn :: len(pools)][: len(pool.usable)]
            slots, trials = pool.usable[: len(own)], saved.trials[own]
            pool.admit(slots, trials)
            pool.load(slots, [array[own] for array in saved.states])
            pool.steps[slots] = saved.steps[own]
            for same, reports in curves.by_length(trials, saved.steps[own] // training.every):
                losses = reports * objectives.watched_goal.sign
                pool.lowest[slots[same]] = np.fmin.reduce(losses, axis=1, initial=np.inf)

    def copy_states(self, group: int, sources: Rows, targets: Rows) -> None:
        """Give some trials of a group the states of others, on the device."""
        pools = self._pools[group]
        trials = np.concatenate([pool.trials for pool in pools])
        steps = np.concatenate([pool.steps for pool in pools])
        slot_of = dict(zip(trials.tolist(), range(len(trials)), strict=True))
        origin = np.arange(len(trials), dtype=np.int32)
        for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
            if target in slot_of and source in slot_of:
                origin[slot_of[target]] = slot_of[source]
            elif target in slot_of:  # it is run again, as its source was
                steps[slot_of[target]] = 0
        arrays = [pool.arrays or pool.program.empty_pool() for pool in pools]
        moved = self._device.put(_gather(arrays, self._device.put(origin)), spread=True)
        for pool, own, taken in zip(pools, moved, np.split(steps[origin], len(pools)), strict=True):
            pool.arrays, pool.steps = own, taken

    def pause(self) -> None:
        """Wait for the calls in flight, and start no more."""
        self._context.pause.set()
        futures.wait(self._jobs)
        for pool in itertools.chain(*self._pools):
            if any(array.is_deleted() for array in pool.arrays or ()):  # by a call that was cut off
                pool.drop()

    def close(self) -> None:
        """Let go of the threads and the pools."""
        self._context.pause.set()
        self.loader.close()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.compilers.shutdown(wait=False, cancel_futures=True)
        self._pools, self._jobs = [], {}

    def _new_pools(self, program: Program) -> list[Pool]:
        return [Pool(program, self._device) for _ in range(program.fit.pools)]

    def _load(self, group: int, waves: list[range], possible: int | None) -> sizing.Load:
        plan, rules = self._plan, self._plan.rules
        own = np.arange(plan.n_trials) if possible else np.flatnonzero(self.members == group)
        wave = int(np.diff(own.searchsorted([wave.stop for wave in waves]), prepend=0).max())
        share = 1 / possible if possible else len(own) / plan.n_trials
        return sizing.Load(
            wave=wave,
            stretches=plan.stretches(wave),
            waves=share * plan.n_trials / wave,
            room=int(share * self._device.room),
            pruned=bool(rules.judges) or isinstance(rules.budget, Auto),
            together=bool(rules.budget or plan.inputs.batches),
            batch_size=self._batch_size,
        )

    def _admit(self, trials: Rows) -> dict[Pool, np.ndarray]:
        """The slots of as many of some trials as there is room for."""
        admitted: dict[Pool, np.ndarray] = {}
        room, groups = self._device.room, self.members[trials]
        for group in np.unique(groups).tolist():
            room -= sum(pool.nbytes for pool in self._pools[group])
            if room < 0 and admitted:
                break
            self.programs[group].prepare()
            admitted |= self._admit_to(self._pools[group], trials[groups == group])
        idle = [
            pool for pools in self._pools for pool in pools if pool.arrays and pool not in admitted
        ]
        room = self._device.room - sum(pool.nbytes for pool in [*admitted, *idle])
        for pool in idle:
            if room < 0:
                room += pool.nbytes
                pool.drop()
        return admitted

    def _admit_to(self, pools: list[Pool], trials: Rows) -> dict[Pool, np.ndarray]:
        """Deal trials to one group's pools a chunk at a time, so that the threads share them.

        Free slots go first, and then those that hold a running trial, which is evicted.
        """
        waiting = trials[~np.isin(trials, np.concatenate([pool.trials for pool in pools]))]
        size = pools[0].program.fit.width * self._device.shards
        places = []  # a row for each slot on offer: whether it is held, its turn, its pool, itself
        for number, pool in enumerate(pools if len(waiting) else ()):
            slots = pool.usable[~np.isin(pool.trials[pool.usable], trials)]
            held = (pool.trials[slots] != FREE) & self._recorder.running(pool.trials[slots].clip(0))
            slots, held = slots[np.argsort(held, kind="stable")], np.sort(held)
            turn = np.arange(len(slots)) // size
            places.append(np.stack([held, turn, np.full(len(slots), number), slots]))
        if places:
            held, turn, numbers, slots = np.hstack(places)
            chosen = np.lexsort((numbers, turn, held))[: len(waiting)]
            numbers, slots, waiting = numbers[chosen], slots[chosen], waiting[: len(chosen)]
            for number, pool in enumerate(pools):
                pool.admit(slots[numbers == number], waiting[numbers == number])
        return {pool: slots for pool in pools if len(slots := pool.slots_of(trials))}

    def _run(
        self,
        admitted: dict[Pool, np.ndarray],
        stop: int,
        tick: Callable[[], bool],
        rest: Callable[[], None],
        ended: bool,
    ) -> bool:
        """Take some slots to a step, a block of batches at a time. False if memory ran out."""
        while True:
            behind = {}
            for pool, slots in admitted.items():
                wanted = ended | self._recorder.running(pool.trials[slots])
                going = wanted & (pool.steps[slots] < stop)
                if going.any():
                    behind[pool] = slots[going]
            if not behind:
                return True
            start = min(int(pool.steps[slots].min()) for pool, slots in behind.items())
            batches, size = self.loader.block(start), self.loader.size
            until = min(stop, (start // size + 1) * size)
            self._jobs = {}
            with signals.deferred():  # so that no job runs unknown to `pause`
                for pool, slots in behind.items():
                    job = Job(self._context, pool, slots, until, batches, ended)
                    self._jobs[self._threads.submit(job.run)] = job
            if not self._wait(tick, rest):
                return False

    def _wait(self, tick: Callable[[], bool], rest: Callable[[], None]) -> bool:
        pause, due = self._context.pause, False
        timeout = None if self._device.spans_processes else _TICK
        while True:
            done, running = futures.wait(self._jobs, timeout, futures.FIRST_EXCEPTION)
            due = tick()
            if not running or due or any(task.exception() for task in done):
                break
        self.pause()
        pause.clear()
        exhausted = {}
        for task, job in self._jobs.items():
            if error := task.exception():
                if not out_of_memory(error) or self._device.spans_processes:
                    raise error
                exhausted[job.pool.program] = error.with_traceback(None)  # whose frames hold arrays
        self._jobs = {}
        for program, error in exhausted.items():
            program.narrow(error)
            self._pools[self.programs.index(program)] = self._new_pools(program)
        if due:
            self.keep_best()
            rest()
        return not exhausted

    def _completed_in(self, pool: Pool) -> list[tuple[int, int]]:
        """The best few completed trials whose final states a pool holds, with their slots."""
        slots = np.flatnonzero((pool.trials != FREE) & (pool.steps > 0))
        slots = slots[self._table.states[pool.trials[slots]] == State.COMPLETED.code]
        slots = slots[pool.steps[slots] >= self._recorder.steps_taken(pool.trials[slots])]
        if not len(slots) or not self._keep:
            return []
        best = ranking.top(self._table, self._keep, np.sort(pool.trials[slots]))
        slots = slots[np.isin(pool.trials[slots], best)]
        return list(zip(pool.trials[slots].tolist(), slots.tolist(), strict=True))

    def _run_again(self, trial: int) -> Leaves:
        """A completed trial's state, made again."""
        if not self.programs[self.members[trial]].model.state:
            return []
        rows = np.array([trial])
        stop = self._recorder.steps_taken(rows).item()
        while True:  # more than once only if memory runs out
            admitted = self._admit(rows)
            if self._run(admitted, stop, lambda: False, lambda: None, ended=True):
                ((pool, slots),) = admitted.items()
                return self._state(pool, slots.item())

    def _state(self, pool: Pool, slot: int) -> Leaves:
        if not pool.program.model.state:
            return []
        batches = self.loader.given
        return Job(self._context, pool, np.array([slot]), 0, batches, ended=True).state()


@jax.jit
def _gather(pools: list[Leaves], origin: jax.Array) -> list[Leaves]:
    """The pools, with each slot taken from the one at `origin` among all of theirs."""
    joined = [jnp.concatenate(leaves)[origin] for leaves in zip(*pools, strict=True)]
    return [[jnp.split(x, len(pools))[at] for x in joined] for at in range(len(pools))]
