"""The one function that a sweep runs on the device. It takes a chunk of trials over some steps.

It starts the trials or gathers their states from the pool, takes the steps in a loop whose bounds
are traced, and writes the states back. On the way it keeps each trial's best state, and notes the
first report that a pruner objects to. The policy on the host then says what that objection means.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import x64
from somatize_jax._jax import exact
from somatize_jax._sweep.inputs import Shared
from somatize_jax._sweep.model import Lane, Model
from somatize_jax._sweep.plan import Aggregate, Plan
from somatize_jax._sweep.trees import Leaves
from somatize_jax.pruner import base as pruning
from somatize_jax.pruner.curves import Scoring


class Chunk(NamedTuple):
    """Some trials, each in a lane. Spare lanes repeat one. Each leaf leads with the lanes."""

    lanes: Lane
    slots: Any  # where in the pool each state is
    live: Any
    recorded: Any  # how many of its reports the table has. Those are only being made again.
    lowest: Any  # its lowest loss so far as a pair, if its best report is its score
    memory: Any  # [lanes, judges, 2] as pairs, if there are judges


class Common(NamedTuple):
    """What holds for all the lanes."""

    start: Any
    stop: Any
    bars: Any  # [reports, judges, 2] as pairs, from the first report after `start` on
    batches: Leaves  # a block of steps
    shared: Shared


class Returned(NamedTuple):
    """What the host reads after a call."""

    metrics: Any  # [lanes, reports, runs, metrics], from the first report after `start` on
    reports: Any  # how many each lane has made up to its first objection, if there are judges
    memory: Any  # the judges' memory before that report
    nans: Any  # under `jax.debug_nans`: whether each lane's state has a NaN


class _Carry(NamedTuple):
    step: Array
    state: Leaves
    kept: Leaves  # the state that counts, where that may not be the latest
    metrics: Array
    live: Array
    lowest: Any
    reports: Any
    memory: Any
    memory_before: Any


class Settings(NamedTuple):
    """All that the function depends on, beside the model and the shapes of its arguments.

    Attributes:
        reports: The most that one call can make.
        keeps_a_copy: Whether the state that goes with a trial's score may not be its latest.
        judges: None of them unless all can read one report at a time.
    """

    steps: int
    every: int
    repeats: int
    watched: int
    sign: int
    aggregate: Aggregate
    keeps_a_copy: bool
    judges: tuple[pruning.Base, ...]
    check_nans: bool
    reports: int = 1

    @classmethod
    def of(cls, plan: Plan, check_nans: bool) -> "Settings":
        """Those of a sweep."""
        rules = plan.rules
        return cls(
            steps=plan.training.steps,
            every=plan.training.every,
            repeats=plan.inputs.repeats,
            watched=rules.objectives.watched,
            sign=rules.objectives.watched_goal.sign,
            aggregate=plan.aggregate,
            keeps_a_copy=rules.scoring is Scoring.BEST or bool(rules.stops),
            judges=rules.judges if all(map(pruning.is_incremental, rules.judges)) else (),
            check_nans=check_nans,
        )


class RungFunction:
    """`(pool, chunk, common) -> (pool, returned, the first lane's state that counts)`."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self._model, self._settings, self.__name__ = model, settings, "sweep"

    def __call__(
        self, pool: Leaves, chunk: Chunk, common: Common
    ) -> tuple[Leaves, Returned, Leaves]:
        """Take the steps from `common.start` to `common.stop`, or until no lane is live."""
        model, settings, leaves = self._model, self._settings, len(self._model.state)

        def started(gathered: Leaves) -> Leaves:
            state = self._stage(model.init, [], chunk, common, jnp.int32(0))
            return state + state if settings.keeps_a_copy else state

        states = [array.at[chunk.slots].get(mode="promise_in_bounds") for array in pool]
        if states:
            states = lax.cond(common.start == 0, started, lambda gathered: gathered, states)
        shape = len(chunk.slots), settings.reports, model.inputs.runs, len(model.metrics)
        carry = _Carry(
            step=common.start,
            state=states[:leaves],
            kept=states[leaves:],
            metrics=jnp.zeros(shape, x64.widest(float)),
            live=chunk.live,
            lowest=chunk.lowest,
            reports=chunk.recorded if settings.judges else None,
            memory=chunk.memory,
            memory_before=chunk.memory,
        )
        carry = lax.while_loop(
            lambda carry: (carry.step < common.stop) & carry.live.any(),
            lambda carry: self._to_next_report(carry, chunk, common),
            carry,
        )
        pool = [  # the last slot takes what the spare lanes have made
            array.at[jnp.where(chunk.live, chunk.slots, len(array) - 1)].set(
                new, mode="promise_in_bounds"
            )
            for array, new in zip(pool, carry.state + carry.kept, strict=True)
        ]
        nans = None
        if settings.check_nans:
            nans = sum(
                jnp.isnan(x).reshape(len(x), -1).any(axis=1) for x in [*carry.state, carry.metrics]
            )
        returned = Returned(carry.metrics, carry.reports, carry.memory_before, nans)
        return pool, returned, [array[:1] for array in carry.kept or carry.state]

    def _stage(self, stage: Any, state: Leaves, chunk: Chunk, common: Common, step: Array) -> Any:
        batch = [block[step % len(block)] for block in common.batches]
        return self._model.over_chunk(stage, state, chunk.lanes, common.shared, step, batch)

    def _to_next_report(self, carry: _Carry, chunk: Chunk, common: Common) -> _Carry:
        model, settings = self._model, self._settings
        report = lax.div(carry.step, jnp.int32(settings.every))
        if model.evaluate is None:
            state, metrics = self._stage(model.step, carry.state, chunk, common, carry.step)
            return self._report(
                carry._replace(step=carry.step + 1, state=state), metrics, report, chunk, common
            )

        def take_step(step: Array, state: Leaves) -> Leaves:
            return self._stage(model.step, state, chunk, common, step)[0]

        def evaluate(rest: _Carry) -> _Carry:
            metrics = self._stage(model.evaluate, state, chunk, common, end - 1)
            return self._report(
                rest._replace(state=state), metrics, report, chunk, common
            )._replace(state=[])

        due = jnp.minimum((report + 1) * settings.every, settings.steps)
        end = jnp.minimum(due, common.stop)
        state = lax.fori_loop(carry.step, end, take_step, carry.state)
        rest = lax.cond(end == due, evaluate, lambda rest: rest, carry._replace(step=end, state=[]))
        return rest._replace(state=state)

    def _report(
        self, carry: _Carry, metrics: Array, report: Array, chunk: Chunk, common: Common
    ) -> _Carry:
        """Take in the metrics `[lanes, runs, metrics]` of a report, counted from 0."""
        settings = self._settings
        position = report - lax.div(common.start, jnp.int32(settings.every))
        buffer = lax.dynamic_update_index_in_dim(
            carry.metrics, metrics, position, 1, allow_negative_indices=False
        )
        carry = carry._replace(metrics=buffer)
        runs, counts = metrics[..., settings.watched], carry.live
        aggregate, sign = settings.aggregate, settings.sign
        if carry.lowest is not None:
            improved, lowest = _improved(runs, carry.lowest, aggregate, sign)
            carry, counts = carry._replace(lowest=lowest), counts & (improved | (report == 0))
        if carry.kept:
            carry = carry._replace(kept=_where(counts, carry.state, carry.kept))
        if not settings.judges:
            return carry
        bars = common.bars[position]
        objected, memory = _objections(
            settings.judges, runs, carry.memory, report + 1, bars, aggregate, sign
        )
        judged = carry.live & (report >= chunk.recorded)
        return carry._replace(
            live=carry.live & ~(judged & objected),
            reports=jnp.where(judged, report + 1, carry.reports),
            memory=_where(judged, memory, carry.memory),
            memory_before=_where(judged, carry.memory, carry.memory_before),
        )


def _where(lanes: Array, new: Any, old: Any) -> Any:
    """The rows of `new` in some lanes, and those of `old` in the rest."""
    return jax.tree.map(
        lambda a, b: jnp.where(lanes.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, old
    )


def _loss(runs: Array, aggregate: Aggregate, sign: int) -> Array:
    """In a kernel: what the host makes of the same runs, to the bit."""
    losses = aggregate.counted(sign * runs.astype(jnp.float64), jnp)
    return exact.over(losses.sum(axis=-1), float(losses.shape[-1]))


@x64.kernel("aggregate", "sign")
def _improved(runs: Array, lowest: Array, aggregate: Aggregate, sign: int) -> tuple[Array, Array]:
    latest, before = _loss(runs, aggregate, sign), x64.unpack(lowest)
    return latest < before, x64.pack(jnp.fmin(latest, before))


@x64.kernel("aggregate", "sign")
def _objections(
    judges: tuple[pruning.Base, ...],
    runs: Array,
    memory: Array,
    reports: Array,
    bars: Array,
    aggregate: Aggregate,
    sign: int,
) -> tuple[Array, Array]:
    """Which lanes any of the judges objects to, and their next memory."""
    latest, counts = sign * _loss(runs, aggregate, sign), jnp.full(len(runs), reports)
    objected, memories = jnp.zeros(len(runs), bool), []
    for at, judge in enumerate(judges):
        own, bar = x64.unpack(memory[:, at]), x64.unpack(bars[at])
        own, verdicts = pruning.next_verdicts(judge, own, latest, counts, bar)
        objected |= verdicts.pruned
        memories.append(x64.pack(own))
    return objected, jnp.stack(memories, axis=1)
