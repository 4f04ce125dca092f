"""What every pruner shares: the kernel `judge`, the shell `verdict`, and pruning what diverged.

A pruner's rule is its `_judge`, which reads whole curves. A loop asks after every report, so
reading the whole curve each time would be quadratic. A pruner may therefore also have
`_judge_next`, which reads one report and two numbers that it remembers of those before.
"""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import goal, limits, x64
from somatize_jax._util import scores
from somatize_jax.errors import PrunerError
from somatize_jax.pruner import curves
from somatize_jax.pruner.curves import Curves
from somatize_jax.reason import Packed, Reason, Verdicts, unpack_reason
from somatize_jax.scheme import Scheme

LEAST_REPORTS, LEAST_TRIALS = 64, 128
"""The least capacities to which curves are padded on the host."""


class Base(Scheme):
    """A pruner says when to give up on a trial. It stops nothing itself: the loop stops stepping.

    To write one, subclass this and define `_judge`, as the manual's page on the architecture shows.

    Attributes:
        compares: Whether it looks at other trials.
    """

    _error = PrunerError
    compares: ClassVar[bool] = False

    def verdict(self, mine: object, others: object = ()) -> Reason | None:
        """Judge one trial at its latest report.

        Args:
            mine: The trial's scores so far: a list, or a numpy, JAX or torch array.
            others: The curves of the completed trials: a list of them, an array, or `Curves`.

        Returns:
            Why the trial should stop, or None if it should go on.

        Raises:
            ScoreError: If a curve is not a list of numbers.

        Examples:
            >>> from somatize_jax import Pruner
            >>> Pruner.median("min", startup=2).verdict([0.9], [[0.25], [0.75]]).bar
            0.5
        """
        reports = scores.curve(mine)
        length = len(reports)
        # The curve leads with its length, since passing an array costs more than reading it.
        own = np.zeros(1 + limits.capacity(length, LEAST_REPORTS))
        own[0], own[1 : 1 + length] = length, reports
        rivals, run = None, _verdict.on_host
        if self.compares:
            rivals = pad_others(*curves.as_matrix(others), length)
            if rivals.values.size <= 2 * LEAST_TRIALS * LEAST_REPORTS:
                run = _verdict.on_host_unoptimized
        return unpack_reason(run(self, x64.to_pairs(own), rivals))

    def judge(self, mine: object, others: object = ()) -> Verdicts:
        """Judge a population, each trial at its latest report. This works under `jit` and `vmap`.

        Args:
            mine: The curves to judge: an array `[..., reports]`, a list of curves, or `Curves`.
            others: The curves of the completed trials, in any of the same forms.

        Returns:
            A verdict for each curve of `mine`.

        Raises:
            ScoreError: If a curve is not a list of numbers.

        Examples:
            >>> from somatize_jax import Pruner
            >>> Pruner.threshold(upper=1).judge([[0.5], [2.0]]).pruned.tolist()
            [False, True]
        """
        rivals = Curves.of(others) if self.compares else None
        return _judge(self, Curves.of(mine), rivals)

    def _judge(self, mine: Curves, others: Curves) -> Verdicts:
        """In a kernel: the scheme's own rule. `others` is None unless it `compares`."""
        raise NotImplementedError

    def _judge_next(
        self, memory: Array, latest: Array, reports: Array, bar: Array
    ) -> tuple[Array, Verdicts]:
        """In a kernel: the same rule, one report at a time.

        Args:
            memory: `[trials, 2]`: what this returned for the report before, or NaN at the first.
            latest: `[trials]`: the new report.
            reports: `[trials]`: how many there are with it.
            bar: `[trials, 2]`: if it `compares`, what its `_bar` made of the other trials.

        Returns:
            The next memory, and the verdicts.
        """
        raise NotImplementedError

    def _bar(self, best: Array) -> Array:
        """In a kernel: `[..., 2]`, from the others' lowest losses so far, `[..., others]`."""
        raise NotImplementedError


def pad_others(values: np.ndarray, lengths: np.ndarray, reports: int) -> Curves:
    """On the host: at least the first `reports` of other trials' curves, padded to capacities."""
    trials = limits.capacity(len(values), LEAST_TRIALS)
    return curves.padded(values, lengths, trials, limits.capacity(reports, LEAST_REPORTS))


def _or_diverged(pruner: Base, verdicts: Verdicts, latest: Array, reports: Array) -> Verdicts:
    hopeless = jnp.isnan(latest)
    if hasattr(pruner, "goal"):
        hopeless |= goal.loss(pruner.goal, latest) == jnp.inf
    return verdicts._unless_diverged(hopeless & (reports > 0), latest)


def is_incremental(pruner: Base) -> bool:
    """Whether a pruner has `_judge_next`. A subclass with only a `_judge` of its own does not."""
    return "_judge_next" in vars(type(pruner))


def next_verdicts(
    pruner: Base, memory: Array, latest: Array, reports: Array, bar: Array
) -> tuple[Array, Verdicts]:
    """In a kernel: `_judge_next`, with no memory at the first report, and pruning what diverged."""
    memory = jnp.where(reports[:, None] > 1, memory, jnp.nan)
    memory, verdicts = pruner._judge_next(memory, latest, reports, bar)
    return memory, _or_diverged(pruner, verdicts, latest, reports)


@x64.kernel()
def _judge(pruner: Base, mine: Curves, others: Curves | None) -> Verdicts:
    verdicts = pruner._judge(mine, others)  # type: ignore[arg-type]
    return _or_diverged(pruner, verdicts, mine.latest(), mine.lengths)


@x64.kernel()
def _verdict(pruner: Base, mine: x64.Pairs, others: Curves | None) -> Packed:
    length = x64.unpack(mine[0]).astype(jnp.int32)
    return _judge(pruner, Curves.tree_unflatten(None, (mine[1:], length)), others)._packed()


@x64.kernel()
def judge_curves(pruner: Base, mine: Curves, others: Curves | None) -> Packed:
    """The verdicts of `_judge`, for a loop."""
    return _judge(pruner, mine, others)._packed()


@x64.kernel()
def judge_next(pruner: Base, packet: x64.Pairs) -> Packed:
    """The verdicts of `_judge_next`, each followed by the trial's next memory.

    A row of `packet` has a trial's memory, its latest report, their count, and the bar.
    """
    given = x64.unpack(packet)
    latest, reports = given[:, 2], given[:, 3].astype(jnp.int32)
    memory, verdicts = next_verdicts(pruner, given[:, :2], latest, reports, given[:, 4:])
    packed = verdicts._packed()
    return {kind: jnp.hstack([rows, x64.pack(memory)]) for kind, rows in packed.items()}


@x64.kernel(effort="small")
def bars(pruner: Base, best: x64.Pairs) -> Array:
    """The pruner's `_bar` at each of some steps."""
    return x64.pack(pruner._bar(x64.unpack(best)))
