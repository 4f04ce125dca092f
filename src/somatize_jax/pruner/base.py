"""What every pruner shares: the kernel `judge`, the shell `verdict`, and pruning what diverged."""

from typing import Any, ClassVar

import jax.numpy as jnp

from somatize_jax import curves, goal, limits, x64
from somatize_jax.curves import Curves
from somatize_jax.errors import PrunerError
from somatize_jax.reason import Reason, Verdicts
from somatize_jax.scheme import Scheme

REPORTS = 64
"""The least capacity of a curve in a shell."""


class Base(Scheme):
    """A pruner: when to give up. It stops nothing itself; the loop stops stepping."""

    _error = PrunerError
    compares: ClassVar[bool] = False
    """Whether it looks at other trials."""

    def verdict(self, mine: Any, others: Any = ()) -> Reason | None:
        """Why the trial whose reports so far are `mine` should stop, or None."""
        reports = curves.curve(mine)
        capacity = limits.capacity(len(reports), REPORTS)
        own = curves.padded(reports, len(reports), (capacity,))
        return judge.on_host(self, own, field(others, capacity) if self.compares else None).reason()

    def judge(self, mine: Any, others: Any = ()) -> Verdicts:
        """The kernel: a verdict on each curve of `mine` at its latest report.

        Each side is `Curves`, an array `[..., reports]` or a list of curves.
        """
        return judge(self, Curves.of(mine), Curves.of(others) if self.compares else None)

    def digest(self, others: Curves) -> Any:
        """In a kernel: all that it needs of `others`, for judging many curves against them."""
        return None

    def _judge(self, mine: Curves, others: Any) -> Verdicts:
        """In a kernel: the scheme's own rule. `others` is `Curves`, or their `digest`."""
        raise NotImplementedError


def field(others: Any, reports: int) -> Curves:
    """On the host: the first `reports` of other trials' curves, padded to a capacity."""
    values, lengths = curves.table(others)
    return curves.padded(values, lengths, (limits.capacity(len(values), 128), reports))


@x64.kernel()
def judge(pruner: Base, mine: Curves, others: Any) -> Verdicts:
    """The one kernel behind every verdict."""
    latest = mine.latest()
    hopeless = jnp.isnan(latest)
    if hasattr(pruner, "goal"):
        hopeless |= goal.loss(pruner.goal, latest) == jnp.inf
    return pruner._judge(mine, others).unless_diverged(hopeless & (mine.lengths > 0), latest)


@x64.kernel()
def digest(pruner: Base, others: Curves) -> Any:
    """`pruner.digest`, as a kernel."""
    return pruner.digest(others)
