"""Judging a trial against itself."""

import sys

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import scheme, x64
from somatize_jax._jax import arrays, runtime
from somatize_jax.goal import Goal, loss
from somatize_jax.pruner.base import Base
from somatize_jax.pruner.curves import Curves
from somatize_jax.reason import Kind, Verdicts

Report = tuple[Array, Array]
"""A loss, and its position in its curve."""


@scheme.scheme("patience:{steps}:delta:{min_delta}:{goal}")
class Patience(Base):
    """The pruner that `Pruner.patience` makes.

    It counts the reports since the anchor. That is the first report that is not NaN, and moves to
    any report that is better than it by more than `min_delta`.
    """

    steps: int = scheme.count(1)
    goal: Goal = scheme.direction()
    min_delta: float = scheme.real(0, sys.float_info.max, default=0.0)

    def _judge(self, mine: Curves, others: Curves) -> Verdicts:
        losses, delta = loss(self.goal, mine.reports()), x64.unpack(self.min_delta)
        anchor = runtime.by_platform(losses, delta, cpu=_anchor_by_loop, default=_anchor_by_jumps)
        return self._verdicts(anchor, mine.latest(), mine.lengths)

    def _judge_next(
        self, memory: Array, latest: Array, reports: Array, bar: Array
    ) -> tuple[Array, Verdicts]:
        report = loss(self.goal, latest), reports - 1
        anchor = _moved((memory[:, 0], memory[:, 1]), report, x64.unpack(self.min_delta))
        return jnp.stack(anchor, axis=1), self._verdicts(anchor, latest, reports)

    def _verdicts(self, anchor: Report, latest: Array, reports: Array) -> Verdicts:
        best, position = anchor
        waited = jnp.where(jnp.isnan(best), 0, reports - 1 - position)
        evidence = latest, loss(self.goal, best), waited
        return Verdicts.of(Kind.PATIENCE, waited >= self.steps, reports, *evidence)


def _moved(anchor: Report, report: Report, delta: Array) -> Report:
    """The anchor after one more report."""
    (best, best_position), (value, position) = anchor, report
    moves = (value < best - delta) | (jnp.isnan(best) & ~jnp.isnan(value))
    return jnp.where(moves, value, best), jnp.where(moves, position, best_position)


def _anchor_by_loop(losses: Array, delta: Array) -> Report:
    """The last anchor of each curve `[..., reports]`. Its loss is NaN if there is none."""
    reports = jnp.moveaxis(losses, -1, 0), jnp.arange(losses.shape[-1], dtype=jnp.int32)
    unset = jnp.full(losses.shape[:-1], jnp.nan), jnp.zeros(losses.shape[:-1], jnp.int32)
    return lax.scan(lambda anchor, report: (_moved(anchor, report, delta), None), unset, reports)[0]


def _anchor_by_jumps(losses: Array, delta: Array) -> Report:
    """The same in logarithmic depth, for devices on which a long loop is slow.

    No report before an anchor beats it by `delta`, so the anchor that follows it is the first
    report at which the lowest so far does.
    """

    def one(losses: Array) -> Report:
        size, lowest = len(losses), lax.cummin(jnp.fmin(losses, jnp.inf))
        bars = jnp.where(jnp.isnan(losses), -jnp.inf, losses - delta)
        beaten = jnp.searchsorted(-lowest, -bars, side="right").astype(jnp.int32)
        following = jnp.where(beaten < size, beaten, jnp.arange(size, dtype=jnp.int32))
        last = arrays.followed(following)[arrays.first_lowest(jnp.isnan(losses))]
        return jnp.where(jnp.isnan(losses[last]), jnp.nan, losses[last]), last

    return jnp.vectorize(one, signature="(n)->(),()")(losses)
