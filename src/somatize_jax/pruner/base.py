"""What every pruner shares: the kernel `judge`, the shell `verdict`, and pruning what diverged."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import goal, limits, x64
from somatize_jax._jax import runtime
from somatize_jax._util import scores
from somatize_jax.errors import PrunerError
from somatize_jax.pruner import curves
from somatize_jax.pruner.curves import Curves
from somatize_jax.reason import Reason, Verdicts, unpacked
from somatize_jax.scheme import Scheme

REPORTS = 64
"""The least capacity of a curve in a shell."""

_TRIALS = 128  # the least capacity for others


class Base(Scheme):
    """A pruner: when to give up. It stops nothing itself; the loop stops stepping."""

    _error = PrunerError
    compares: ClassVar[bool] = False
    """Whether it looks at other trials."""

    def verdict(self, mine: Any, others: Any = ()) -> Reason | None:
        """Why the trial whose reports so far are `mine` should stop, or None."""
        reports = scores.curve(mine)
        rest = field(curves.table(others), len(reports)) if self.compares else None
        return self.against(reports, rest)

    def against(self, reports: np.ndarray | list[float], others: Any) -> Reason | None:
        """`verdict`, given the others' `field` or its `digest`."""
        mine = np.zeros(1 + limits.capacity(len(reports), REPORTS))
        mine[0], mine[1 : 1 + len(reports)] = len(reports), reports
        pairs = mine.view(np.uint32).reshape(-1, 2)
        if others is None:
            return unpacked(np.asarray(_alone(self, len(pairs))(pairs)))
        few = isinstance(others, Curves) and others.values.size <= 2 * _TRIALS * REPORTS
        kernel = _verdict.on_host_unoptimized if few else _verdict.on_host
        return unpacked(kernel(runtime.placed(self), others, pairs))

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


def field(others: scores.Table, reports: int) -> Curves:
    """On the host: at least the first `reports` of other trials' curves, padded to capacities."""
    trials = limits.capacity(len(others[0]), _TRIALS)
    return curves.padded(*others, trials, limits.capacity(reports, REPORTS))


def digests(pruners: Iterable[Base], others: scores.Table) -> list[Any]:
    """On the host: all that each pruner needs of other trials, for judging many against them."""
    return [
        _digest.on_host(pruner, field(others, others[0].shape[1])) if pruner.compares else None
        for pruner in pruners
    ]


@x64.kernel()
def judge(pruner: Base, mine: Curves, others: Any) -> Verdicts:
    """The one kernel behind every verdict."""
    latest = mine.latest()
    hopeless = jnp.isnan(latest)
    if hasattr(pruner, "goal"):
        hopeless |= goal.loss(pruner.goal, latest) == jnp.inf
    return pruner._judge(mine, others).unless_diverged(hopeless & (mine.lengths > 0), latest)


@x64.kernel()
def _verdict(pruner: Base, others: Any, mine: x64.Pairs) -> Array:
    """`mine` leads with its length, since passing each array costs more than reading it."""
    length = x64.unpack(mine[0]).astype(jnp.int32)
    return judge(pruner, Curves.tree_unflatten(None, (mine[1:], length)), others).packed()


@functools.lru_cache(16, typed=True)
def _alone(pruner: Base, size: int) -> Callable[[np.ndarray], Any]:
    like = np.zeros((size, 2), np.uint32)
    return x64.bound(_verdict, runtime.placed(pruner), None, like=like, effort="quick")


@x64.kernel(effort="small")
def _digest(pruner: Base, others: Curves) -> Any:
    return pruner.digest(others)
