"""All that fixes a sweep's results, checked as a whole before any work."""

import dataclasses
import enum
import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from somatize_jax import limits
from somatize_jax import sampler as samplers
from somatize_jax._sweep.default import DefaultSampler
from somatize_jax._sweep.groups import Groups
from somatize_jax._sweep.inputs import Inputs
from somatize_jax._sweep.training import Training
from somatize_jax._util import checks
from somatize_jax.budget import Auto, Pbt
from somatize_jax.errors import SweepError
from somatize_jax.goal import agree
from somatize_jax.pruner.curves import Scoring
from somatize_jax.space import Point, Space
from somatize_jax.trials import feed
from somatize_jax.trials.hints import WarmStart
from somatize_jax.trials.rules import StoppingRules

Source = feed.AnySampler | np.ndarray
"""Where the points come from: a sampler, or the numbers of a list of points."""


class Aggregate(enum.StrEnum):
    """How the runs of a trial make one report."""

    MEAN = "mean"
    MEDIAN = "median"
    IQM = "iqm"

    @classmethod
    def read(cls, text: object) -> "Aggregate":
        """The rule that `text` names."""
        if text not in tuple(cls):
            raise SweepError(f'aggregate must be "mean", "median" or "iqm", not {text!r}.')
        return cls(str(text))

    def counted(self, losses: Any, xp: Any) -> Any:
        """Those of `losses[..., runs]` that are averaged. Numpy and JAX, as `xp`, sort NaN last."""
        runs = losses.shape[-1]
        if self is not Aggregate.MEAN:
            trimmed = (runs - 1) // 2 if self is Aggregate.MEDIAN else runs // 4
            losses = xp.sort(losses, axis=-1)[..., trimmed : runs - trimmed]
        return losses


@dataclasses.dataclass
class Plan:
    """A sweep's settings, less those that only say where and how fast it runs.

    Attributes:
        wave: The size of every wave, if that is fixed.
        schedules: For a list of points, the `(report, point)` pairs that each is to follow.
    """

    training: Training
    space: Space
    source: Source
    n_trials: int
    rules: StoppingRules
    aggregate: Aggregate
    inputs: Inputs
    groups: Groups
    wave: int | None
    warm_start: WarmStart | None = None
    schedules: Sequence[Sequence[tuple[int, Point]]] = ()

    def __post_init__(self) -> None:
        agree(self.rules.objectives.for_sampler, self.source)
        cells = max(self.training.reports, len(self.space), self.inputs.runs)
        if self.n_trials * cells > limits.CELLS:
            raise SweepError(
                f"{self.n_trials:,} trials of {cells:,} reports, knobs or runs each are more than "
                f"{limits.CELLS:,} values. Use fewer, or report less often with every=."
            )
        if isinstance(self.rules.budget, Pbt) and self.rules.scoring is not Scoring.LAST:
            raise SweepError(
                f"under {self.rules.budget} a trial's earlier reports may be of a state that "
                'it has given up, so it needs score="last".'
            )
        if self.warm_start and isinstance(self.source, np.ndarray | samplers.Grid):
            raise SweepError(
                "a grid or a list of points is run as it is, so warm_start= could change nothing. "
                "Leave one of them out."
            )
        if self.wave is not None:
            self.wave = checks.whole(self.wave, "wave", SweepError, 1, limits.TRIALS)
        elif isinstance(self.rules.budget, Pbt):
            self.wave = limits.TRIALS  # the whole population
        elif isinstance(self.source, samplers.Base):
            self.wave = self.source._wave_size(self.space)
        self.stretches(self.n_trials)  # which raises if the budget does not fit the steps

    @property
    def guided(self) -> bool:
        """Whether a wave's points depend on the waves before it."""
        return not isinstance(self.source, np.ndarray) and feed.learns(self.source)

    @property
    def source_name(self) -> str:
        """What a store knows the source by."""
        if isinstance(self.source, np.ndarray):
            return f"list:{hashlib.sha256(self.source.tobytes()).hexdigest()[:32]}"
        if isinstance(self.source, samplers.Base):
            return str(self.source)
        return type(self.source).__qualname__

    def waves(self, earlier: Sequence[int] = ()) -> list[range]:
        """The trials of each wave. One ends at the `n_trials` of each `earlier` run."""
        starts = [0]
        for count in sorted({*earlier, self.n_trials}):
            while starts[-1] < count:
                starts.append(min(starts[-1] + self._wave_size(starts[-1], count), count))
        return [range(start, stop) for start, stop in itertools.pairwise(starts)]

    def stretches(self, trials: int) -> list[tuple[int, int]]:
        """From each rung to the next in a wave of so many trials: the trials, and the steps."""
        budget, training = self.rules.budget, self.training
        brackets = (
            budget.plan(trials, training.reports) if budget else [[(trials, training.reports)]]
        )
        return [
            (count, training._steps_at(end) - training._steps_at(start))
            for bracket in brackets
            for (_, start), (count, end) in itertools.pairwise([(0, 0), *bracket])
        ]

    def _wave_size(self, before: int, n_trials: int) -> int:
        if self.wave:
            return self.wave
        if not (self.guided or self.rules.compares):
            return self.n_trials
        saves_steps = self.guided and isinstance(self.rules.budget, Auto)
        usual = max(3, before // 8) if saves_steps else max(8, before // 4)
        if isinstance(self.source, DefaultSampler):
            judged = bool(self.rules.budget or self.rules.compares)
            return self.source.wave_size(n_trials, usual, judged)
        return usual


def read_source(given: object, space: Space, n_trials: int | None) -> tuple[Source, int]:
    """The source that a user gave, and how many trials it is to give."""
    if feed.is_sampler(given):
        sampler: Any = given
        return sampler, feed.trial_count(sampler, space, n_trials, limits.TRIALS)
    if not isinstance(given, Iterable) or isinstance(given, str | Mapping):
        raise SweepError(f"a sweep takes a Sampler or a list of points, not {given!r}.")
    numbers = np.reshape([space.point(point).numbers for point in given], (-1, len(space)))
    if not len(numbers) or n_trials not in (None, len(numbers)):
        advice = "Leave n_trials out." if len(numbers) else "List at least one."
        raise SweepError(
            f"a list of points is run as given, and this one has {len(numbers)}. {advice}"
        )
    return numbers, len(numbers)
