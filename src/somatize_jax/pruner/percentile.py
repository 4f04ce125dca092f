"""Judging a trial against the others at the same step."""

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import scheme, x64
from somatize_jax._jax import arrays, exact, runtime
from somatize_jax.goal import Goal, loss
from somatize_jax.pruner.base import Base
from somatize_jax.pruner.curves import Curves
from somatize_jax.reason import Kind, Verdicts


@scheme.scheme("percentile:{p}:{goal}:warmup:{warmup}:startup:{startup}")
class Percentile(Base):
    """The pruner that `Pruner.percentile` and `Pruner.median` make.

    Losses are compared as `arrays.sortable` keys, among which a missing one comes last.
    """

    compares = True
    p: float = scheme.real(0, 100)
    goal: Goal = scheme.direction()
    warmup: int = scheme.count(0, default=0)
    startup: int = scheme.count(0, default=5)

    def _judge(self, mine: Curves, others: Curves) -> Verdicts:
        keys, lengths = self._rivals(others)  # [others, reports], [others]
        position = jnp.arange(keys.shape[1])
        if mine.lengths.size == 1:  # one bar is needed, and not one for each report
            reports = mine.lengths.reshape(())
            counted = (position < reports) & (lengths[:, None] >= reports)
            bar = self._percentile(jnp.where(counted, keys, arrays.LAST).min(axis=1))
        else:
            reached = lengths > position[:, None]  # [reports, others]
            bars = self._percentile(jnp.where(reached, _lowest_so_far(keys.T), arrays.LAST))
            bars = jnp.pad(bars, ((1, 1), (0, 0)))  # none before the first report or after the last
            bar = arrays.look_up(bars, jnp.minimum(mine.lengths, len(bars) - 1))
        best = arrays.unsortable(self._keys(mine).min(axis=-1))
        return self._verdicts(best, mine.lengths, bar)

    def _judge_next(
        self, memory: Array, latest: Array, reports: Array, bar: Array
    ) -> tuple[Array, Verdicts]:
        best = jnp.fmin(memory[:, 0], loss(self.goal, latest))
        return jnp.stack([best, best], axis=1), self._verdicts(best, reports, bar)

    def _bar(self, best: Array) -> Array:
        return self._percentile(arrays.sortable_or_last(best))

    def _verdicts(self, best: Array, reports: Array, bar: Array) -> Verdicts:
        limit, count = bar[..., 0], bar[..., 1]
        speaks = (reports > self.warmup) & (count >= jnp.maximum(self.startup, 1))
        evidence = loss(self.goal, best), loss(self.goal, limit), count
        return Verdicts.of(Kind.PERCENTILE, speaks & (best > limit), reports, *evidence)

    def _keys(self, curves: Curves) -> Array:
        return arrays.sortable_or_last(loss(self.goal, curves.reports()))

    def _rivals(self, others: Curves) -> tuple[Array, Array]:
        """The others' keys and lengths. If there are none, one that is empty."""
        if not others.lengths.size:
            return jnp.full((1, 1), arrays.LAST), jnp.zeros(1, jnp.int32)
        keys = self._keys(others)
        return keys.reshape(-1, keys.shape[-1]), others.lengths.ravel()

    def _percentile(self, keys: Array) -> Array:
        """`[..., 2]`: the percentile and the count of the losses whose keys are `[..., others]`."""
        count = (keys != arrays.LAST).sum(axis=-1)
        position = exact.times(exact.over(x64.unpack(self.p), 100.0), jnp.maximum(count - 1, 0))
        places = jnp.stack([jnp.floor(position), jnp.ceil(position)], axis=-1).astype(jnp.int32)
        neighbours = jnp.fmin(arrays.unsortable(arrays.ranked(keys, places)), jnp.inf)
        below, above = neighbours[..., 0], neighbours[..., 1]
        limit = below + exact.times(position - jnp.floor(position), above - below)
        limit = jnp.where(jnp.isinf(below), below, limit)
        limit = jnp.where(jnp.isinf(above), above, limit)
        return jnp.stack([limit, count], axis=-1)


def _lowest_so_far(keys: Array) -> Array:
    """Down the first axis. On a CPU a loop is quicker to compile and to run."""

    def lower(lowest: Array, key: Array) -> tuple[Array, Array]:
        lowest = jnp.minimum(lowest, key)
        return lowest, lowest

    def by_loop(keys: Array) -> Array:
        return lax.scan(lower, keys[0], keys)[1]

    return runtime.by_platform(keys, cpu=by_loop, default=lax.cummin)
