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
    """Prunes a trial whose best so far is outside the best `p` percent of the others' at that step.

    It is silent for the first `warmup` reports, and until `startup` others have got as far.
    """

    compares = True
    p: float = scheme.real(0, 100)
    goal: Goal = scheme.direction()
    warmup: int = scheme.count(0, default=0)
    startup: int = scheme.count(0, default=5)

    def digest(self, others: Curves) -> Array:
        """The bar, and how many set it, at each report from 0 to one past the longest curve."""
        keys, lengths = self._field(others)
        reached = lengths > jnp.arange(keys.shape[1])[:, None]  # [reports, others]
        bars = self._bar(jnp.where(reached, _lowest_so_far(keys.T), arrays.LAST))
        return x64.pack(jnp.pad(bars, ((1, 1), (0, 0))))

    def _judge(self, mine: Curves, others: Curves | Array) -> Verdicts:
        if isinstance(others, Curves) and mine.lengths.size == 1:  # one bar is needed, not all
            (keys, lengths), reports = self._field(others), mine.lengths.reshape(())
            counted = (jnp.arange(keys.shape[1]) < reports) & (lengths[:, None] >= reports)
            found = self._bar(jnp.where(counted, keys, arrays.LAST).min(axis=1))
        else:
            bars = x64.unpack(self.digest(others) if isinstance(others, Curves) else others)
            found = arrays.look_up(bars, jnp.minimum(mine.lengths, len(bars) - 1))
        bar, count = found[..., 0], found[..., 1]
        best = arrays.unsortable(self._keys(mine).min(axis=-1))
        speaks = (mine.lengths > self.warmup) & (count >= jnp.maximum(self.startup, 1))
        evidence = loss(self.goal, best), loss(self.goal, bar), count
        return Verdicts.of(Kind.PERCENTILE, speaks & (best > bar), mine.lengths, *evidence)

    def _keys(self, curves: Curves) -> Array:
        return arrays.sortable_or_last(loss(self.goal, curves.reports()))

    def _field(self, others: Curves) -> tuple[Array, Array]:
        """The keys `[others, reports]`, and the lengths. With no others, one that is empty."""
        if not others.lengths.size:
            return jnp.full((1, 1), arrays.LAST), jnp.zeros(1, jnp.int32)
        keys = self._keys(others)
        return keys.reshape(-1, keys.shape[-1]), others.lengths.ravel()

    def _bar(self, field: Array) -> Array:
        """`[..., 2]`: the percentile and the count of the losses whose keys are `[..., others]`."""
        count = (field != arrays.LAST).sum(axis=-1)
        position = exact.times(exact.over(x64.unpack(self.p), 100.0), jnp.maximum(count - 1, 0))
        places = jnp.stack([jnp.floor(position), jnp.ceil(position)], axis=-1).astype(jnp.int32)
        ends = jnp.fmin(arrays.unsortable(arrays.ranked(field, places)), jnp.inf)
        below, above = ends[..., 0], ends[..., 1]
        between = below + exact.times(position - jnp.floor(position), above - below)
        bar = jnp.where(jnp.isinf(above), above, jnp.where(jnp.isinf(below), below, between))
        return jnp.stack([bar, count], axis=-1)


def _lowest_so_far(keys: Array) -> Array:
    """Down the first axis. On a CPU a loop is quicker to compile and to run."""

    def by_loop(keys: Array) -> Array:
        return lax.scan(lambda best, new: (jnp.minimum(best, new),) * 2, keys[0], keys)[1]

    return runtime.by_platform(keys, cpu=by_loop, default=lax.cummin)
