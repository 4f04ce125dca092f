"""What an Optuna study's trials show of its parameters, and the knobs that stand for those."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple

from somatize_jax.interop.distributions import THEIRS, constraints_of, is_categorical, with_range
from somatize_jax.space import Space

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution
    from optuna.trial import FrozenTrial

_CHANGES = 3  # of a range, before it is taken to depend on another parameter


class Seen(NamedTuple):
    """One parameter, over the trials that have it."""

    latest: BaseDistribution
    first: BaseDistribution
    trials: int = 0
    completed: int = 0
    changes: int = 0
    came_back: bool = False  # to the first range, or to the one before the last
    before: BaseDistribution | None = None

    def after(self, distribution: BaseDistribution, completed: bool) -> Seen:
        """The same with one more trial."""
        seen = self._replace(trials=self.trials + 1, completed=self.completed + completed)
        if is_categorical(distribution) or distribution == self.latest:
            return seen
        came_back = self.came_back or distribution in (self.first, self.before)
        return seen._replace(
            latest=distribution, before=self.latest, changes=self.changes + 1, came_back=came_back
        )

    @property
    def depends(self) -> bool:
        """Whether its range follows another parameter, and was not just edited between runs."""
        return self.changes >= _CHANGES and (self.came_back or 4 * self.changes > self.trials)


@dataclasses.dataclass(frozen=True)
class Survey:
    """The parameters and the constraints of the trials that have ended."""

    parameters: dict[str, Seen] = dataclasses.field(default_factory=dict)
    constraints: tuple[str, ...] = ()
    completed: int = 0

    def extended(self, trials: list[FrozenTrial]) -> Survey:
        """The same with some more trials."""
        parameters, constraints, count = (
            dict(self.parameters),
            set(self.constraints),
            self.completed,
        )
        for trial in trials:
            completed = trial.state is THEIRS.COMPLETE
            for name, own in trial.distributions.items():
                parameters[name] = parameters.get(name, Seen(own, own)).after(own, completed)
            constraints |= constraints_of(trial).keys()
            count += completed
        return Survey(parameters, tuple(sorted(constraints)), count)

    def shared(self) -> dict[str, Seen]:
        """The parameters that no completed trial lacks, in the order of their names."""
        each = sorted(self.parameters.items())
        return {name: seen for name, seen in each if seen.completed == self.completed}


class Parameter(NamedTuple):
    """A parameter as a knob. It is all that the knob depends on, so it can be a key.

    A range that depends on another parameter is searched as a share of whatever it turns out to
    be, from 0 to 1. It has neither `options` nor a `range`.
    """

    name: str
    options: int = 0  # a categorical is searched by position, so its choices may be anything
    range: BaseDistribution | None = None

    @classmethod
    def of(cls, name: str, distribution: Any) -> Parameter:
        """A parameter whose distribution is fixed."""
        if is_categorical(distribution):
            return cls(name, options=len(distribution.choices))
        return cls(name, range=distribution)

    def added_to(self, space: Space) -> Space:
        """Knobs are named by position, so that alike spaces share compiled code."""
        knob = str(len(space))
        if self.options:
            return space.choice(knob, range(self.options))
        return (
            space.real(knob, 0, 1) if self.range is None else with_range(space, knob, [self.range])
        )

    def takes(self, number: float) -> bool:
        """Whether the knob can take a number."""
        if self.range is not None:
            return self.range._contains(number)
        return 0 <= number <= max(self.options - 1, 1)

    def number(self, trial: FrozenTrial, proposed: float | None) -> float | None:
        """A trial's number for this knob, or None if it has none that the knob can take."""
        if self.name not in trial.params:
            return None
        own = trial.distributions[self.name]
        number = own.to_internal_repr(trial.params[self.name])
        if self.options:
            return number if self == self.of(self.name, own) else None
        if is_categorical(own):
            return None
        if self.range is not None:
            return number if self.takes(number) else None
        # Many shares give one int, and the sampler must see that its own has been tried.
        taken = proposed is not None and at_share(own, proposed) == number
        return proposed if taken else _share_of(own, number)


def at_share(distribution: Any, share: float) -> float:
    """The number that lies a share of the way through a range."""
    low, high, step = distribution.low, distribution.high, distribution.step
    start, end = _ends(distribution)
    number = start + share * (end - start)
    if distribution.log:
        number = math.exp(number)
    if step:
        number = low + round((number - low) / step) * step
    return min(max(number, low), high)


def _share_of(distribution: Any, number: float) -> float:
    start, end = _ends(distribution)
    along = math.log(number) if distribution.log else number
    return min(max((along - start) / (end - start), 0), 1) if end > start else 0.5


def _ends(distribution: Any) -> tuple[float, float]:
    """A range on its own scale, with half a step more at each end."""
    half = (distribution.step or 0) / 2
    scale = math.log if distribution.log else float
    return scale(distribution.low - half), scale(distribution.high + half)
