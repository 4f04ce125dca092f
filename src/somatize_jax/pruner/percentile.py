"""Judging a trial against the others at the same step."""

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import arrays, exact, scheme, x64
from somatize_jax.curves import Curves
from somatize_jax.goal import Goal, loss
from somatize_jax.pruner.base import Base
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
        losses, lengths = self._losses(others)
        best = lax.scan(lambda best, new: (jnp.fmin(best, new),) * 2, losses[:, 0], losses.T)[1]
        reached = lengths > jnp.arange(len(best))[:, None]  # [reports, others]
        bars = self._bar(jnp.where(reached, best, jnp.nan))
        return x64.pack(jnp.pad(bars, ((1, 1), (0, 0))))

    def _judge(self, mine: Curves, others: Curves | Array) -> Verdicts:
        if isinstance(others, Curves) and mine.lengths.size == 1:  # one bar is needed, not all
            losses, lengths = self._losses(others)
            reports = mine.lengths.reshape(())
            best = _lowest(jnp.where(jnp.arange(losses.shape[1]) < reports, losses, jnp.nan))
            found = self._bar(jnp.where(lengths >= reports, best, jnp.nan))
        else:
            bars = x64.unpack(self.digest(others) if isinstance(others, Curves) else others)
            found = bars[jnp.minimum(mine.lengths, len(bars) - 1)]
        bar, count = found[..., 0], found[..., 1]
        best = _lowest(loss(self.goal, mine.reports()))
        speaks = (mine.lengths > self.warmup) & (count >= jnp.maximum(self.startup, 1))
        evidence = loss(self.goal, best), loss(self.goal, bar), count
        return Verdicts.of(Kind.PERCENTILE, speaks & (best > bar), mine.lengths, *evidence)

    def _losses(self, others: Curves) -> tuple[Array, Array]:
        """`[others, reports]`, and the lengths. With no others, one that is empty."""
        losses = loss(self.goal, others.reports())
        if not others.lengths.size:
            return jnp.full((1, 1), jnp.nan), jnp.zeros(1, jnp.int32)
        return losses.reshape(-1, losses.shape[-1]), others.lengths.ravel()

    def _bar(self, field: Array) -> Array:
        """`[..., 2]`: the percentile and the count of the losses `[..., others]` but NaN."""
        count = (~jnp.isnan(field)).sum(axis=-1)
        ordered = arrays.sort(jnp.where(jnp.isnan(field), jnp.inf, field))
        position = exact.times(exact.over(x64.unpack(self.p), 100.0), jnp.maximum(count - 1, 0))
        ends = jnp.stack([jnp.floor(position), jnp.ceil(position)], axis=-1).astype(jnp.int32)
        below, above = jnp.moveaxis(jnp.take_along_axis(ordered, ends, -1, mode="clip"), -1, 0)
        between = below + exact.times(position - jnp.floor(position), above - below)
        bar = jnp.where(jnp.isinf(above), above, jnp.where(jnp.isinf(below), below, between))
        return jnp.stack([bar, count], axis=-1)


def _lowest(losses: Array) -> Array:
    """The lowest along the last axis that is not NaN, or NaN if they all are."""
    keys = jnp.where(jnp.isnan(losses), arrays.LAST, arrays.sortable(losses))
    return arrays.unsortable(keys.min(axis=-1))
