"""All that fixes a sweep's results, checked as a whole before any work."""

from typing import NamedTuple, Self

from somatize_jax import limits
from somatize_jax._sweep.common import Common
from somatize_jax._sweep.groups import Groups
from somatize_jax._sweep.schedule import Schedule
from somatize_jax._sweep.source import Source
from somatize_jax._sweep.training import Training
from somatize_jax.errors import SweepError
from somatize_jax.goal import agree
from somatize_jax.trials.rules import Rules


class Plan(NamedTuple):
    """A sweep's settings, less those that only say where and how fast it runs."""

    training: Training
    rules: Rules
    source: Source
    common: Common
    groups: Groups
    schedule: Schedule

    @classmethod
    def of(
        cls,
        training: Training,
        rules: Rules,
        source: Source,
        common: Common,
        groups: Groups,
        wave: int | None,
    ) -> Self:
        """The plan of some parts, if they suit one another."""
        agree(rules.objectives.given, source.sampler)
        cells = max(training.steps, len(source.space), common.runs)
        if source.count * cells > limits.CELLS:
            raise SweepError(
                f"{source.count:,} trials of {cells:,} steps, knobs or runs each are more than "
                f"{limits.CELLS:,} values. Use fewer, or do more work in each step."
            )
        wave = source.generation if wave is None else wave
        learns = source.guided or rules.compares
        schedule = Schedule(source.count, training.steps, rules.budget, wave, learns)
        return cls(training, rules, source, common, groups, schedule)
