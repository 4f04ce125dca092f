"""Judging a trial against itself."""

import sys
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import scheme, x64
from somatize_jax.curves import Curves
from somatize_jax.goal import Goal, loss
from somatize_jax.pruner.base import Base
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
        losses = jnp.moveaxis(loss(self.goal, mine.reports()), -1, 0)  # [reports, ...]
        delta = x64.unpack(self.min_delta)

        def follow(anchor: tuple[Array, Array], report: tuple[Array, Array]) -> tuple[Any, None]:
            (best, at), (value, number) = anchor, report
            moves = (value < best - delta) | (jnp.isnan(best) & ~jnp.isnan(value))
            return (jnp.where(moves, value, best), jnp.where(moves, number, at)), None

        numbers = jnp.arange(1, len(losses) + 1, dtype=jnp.int32)
        unset = jnp.full(mine.lengths.shape, jnp.nan), mine.lengths
        best, at = lax.scan(follow, unset, (losses, numbers))[0]
        waited = mine.lengths - at
        evidence = mine.latest(), loss(self.goal, best), waited
        return Verdicts.of(Kind.PATIENCE, waited >= self.steps, mine.lengths, *evidence)
