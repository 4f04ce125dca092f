"""Judging against a constant."""

import jax.numpy as jnp
from jax import Array

from somatize_jax import scheme, x64
from somatize_jax.errors import PrunerError
from somatize_jax.pruner.base import Base
from somatize_jax.pruner.curves import Curves
from somatize_jax.reason import Kind, Verdicts


@scheme.scheme("threshold:lower:{lower}:upper:{upper}")
class Threshold(Base):
    """The pruner that `Pruner.threshold` and `Pruner.diverged` make."""

    lower: float | None = scheme.real(default=None)
    upper: float | None = scheme.real(default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lower is not None and self.upper is not None and self.lower > self.upper:
            raise PrunerError(
                f"lower {self.lower} is above upper {self.upper}, which prunes everything. "
                "Swap them."
            )

    def _judge(self, mine: Curves, others: Curves) -> Verdicts:
        return self._verdicts(mine.latest(), mine.lengths)

    def _judge_next(
        self, memory: Array, latest: Array, reports: Array, bar: Array
    ) -> tuple[Array, Verdicts]:
        return memory, self._verdicts(latest, reports)

    def _verdicts(self, latest: Array, reports: Array) -> Verdicts:
        lower, upper = x64.unpack(self.lower), x64.unpack(self.upper)  # NaN for None
        outside = (latest < lower) | (latest > upper)
        bound = jnp.where(latest < lower, lower, upper)
        return Verdicts.of(Kind.THRESHOLD, outside, reports, latest, bound, 0)
