"""Judging a trial against itself."""

import sys
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import scheme, x64
from somatize_jax._jax import arrays, runtime
from somatize_jax.goal import Goal, loss
from somatize_jax.pruner.base import Base
from somatize_jax.pruner.curves import Curves
from somatize_jax.reason import Kind, Verdicts


@scheme.scheme("patience:{steps}:delta:{min_delta}:{goal}")
class Patience(Base):
    """Prunes a trial once `steps` reports have followed its anchor.

    The anchor is the first report that is not NaN, and moves to any report that is better than it
    by more than `min_delta`.
    """

    steps: int = scheme.count(1)
    goal: Goal = scheme.direction()
    min_delta: float = scheme.real(0, sys.float_info.max, default=0.0)

    def _judge(self, mine: Curves, others: Any) -> Verdicts:
        losses, delta = loss(self.goal, mine.reports()), x64.unpack(self.min_delta)
        best, at = runtime.by_platform(losses, delta, cpu=_anchor_by_loop, default=_anchor_by_jumps)
        waited = jnp.where(jnp.isnan(best), 0, mine.lengths - 1 - at)
        evidence = mine.latest(), loss(self.goal, best), waited
        return Verdicts.of(Kind.PATIENCE, waited >= self.steps, mine.lengths, *evidence)


def _anchor_by_loop(losses: Array, delta: Array) -> tuple[Array, Array]:
    """The last anchor of each curve `[..., reports]`, or NaN, and its position."""

    def follow(anchor: tuple[Array, Array], report: tuple[Array, Array]) -> tuple[Any, None]:
        (best, at), (value, position) = anchor, report
        moves = (value < best - delta) | (jnp.isnan(best) & ~jnp.isnan(value))
        return (jnp.where(moves, value, best), jnp.where(moves, position, at)), None

    reports = jnp.moveaxis(losses, -1, 0), jnp.arange(losses.shape[-1], dtype=jnp.int32)
    unset = jnp.full(losses.shape[:-1], jnp.nan), jnp.zeros(losses.shape[:-1], jnp.int32)
    return lax.scan(follow, unset, reports)[0]


def _anchor_by_jumps(losses: Array, delta: Array) -> tuple[Array, Array]:
    """The same in logarithmic depth, for devices on which a long loop is slow.

    No report before an anchor beats it by `delta`, so the anchor that follows it is the first
    report at which the lowest so far does.
    """

    def one(losses: Array) -> tuple[Array, Array]:
        size, lowest = len(losses), lax.cummin(jnp.fmin(losses, jnp.inf))
        bars = jnp.where(jnp.isnan(losses), -jnp.inf, losses - delta)
        beaten = jnp.searchsorted(-lowest, -bars, side="right").astype(jnp.int32)
        following = jnp.where(beaten < size, beaten, jnp.arange(size, dtype=jnp.int32))
        last = arrays.followed(following)[arrays.first_lowest(jnp.isnan(losses))]
        return jnp.where(jnp.isnan(losses[last]), jnp.nan, losses[last]), last

    return jnp.vectorize(one, signature="(n)->(),()")(losses)
