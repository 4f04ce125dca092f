"""Which knobs and keys led to each trial's state. Only population-based training changes them."""

import bisect
import math
from typing import Any, NamedTuple

import numpy as np

from somatize_jax._sweep.model import Lane
from somatize_jax._sweep.plan import Plan
from somatize_jax.budget import Pbt
from somatize_jax.space import Point
from somatize_jax.trials.curves import Rows
from somatize_jax.trials.table import TrialTable


class Leg(NamedTuple):
    """A part of the way to a state."""

    report: int  # after which it began
    trial: int  # that took it, with its own keys
    numbers: list[float]


class Lineage:
    """The legs of each trial that has copied another's state, so that it can be run again.

    Attributes:
        copied_at: The first trial of the latest wave that has copied, and the report at which it
            did.
    """

    def __init__(self, plan: Plan, table: TrialTable) -> None:
        self._plan, self._table = plan, table
        self._legs: dict[int, list[Leg]] = {}
        self.copied_at = 0, 0
        budget = plan.rules.budget
        turns = [report for schedule in plan.schedules for report, _ in schedule]
        self._every = budget.every if isinstance(budget, Pbt) else math.gcd(*turns)

    def follow_schedules(self) -> None:
        """Give the trials the legs of the plan's schedules, with keys of their own."""
        for trial, schedule in enumerate(self._plan.schedules):
            if len(schedule) > 1:
                self._set(trial, [Leg(report, trial, point.numbers) for report, point in schedule])

    def lanes(self, trials: Rows, step: int) -> Lane:
        """The lanes in which some trials' states take a step."""
        owners, numbers = trials.copy(), self._table.numbers(trials)
        report = step // self._plan.training.every
        for at, trial in enumerate(trials.tolist() if self._legs else ()):
            if legs := self._legs.get(trial):
                leg = legs[bisect.bisect_right(legs, report, key=lambda leg: leg.report) - 1]
                owners[at], numbers[at] = leg.trial, leg.numbers
        return self._plan.groups.lanes(owners, numbers)

    def boundary(self, step: int) -> int:
        """The first step after this one at which `lanes` may change."""
        span = self._every * self._plan.training.every
        return (step // span + 1) * span if span else self._plan.training.steps

    def copy(self, sources: Rows, targets: Rows, numbers: np.ndarray, report: int) -> None:
        """Note that some trials have taken others' states, and go on at `numbers`."""
        before = [self._legs_of(source) for source in sources.tolist()]
        for legs, target, own in zip(before, targets.tolist(), numbers.tolist(), strict=True):
            self._set(target, [*legs, Leg(report, target, own)])

    def for_json(self) -> dict[str, Any]:
        """What `restore` takes."""
        return {"copied_at": self.copied_at, "legs": list(self._legs.items())}

    def restore(self, saved: dict[str, Any]) -> None:
        """Take up what was saved."""
        self.copied_at = tuple(saved["copied_at"])
        for trial, legs in saved["legs"]:
            self._set(trial, [Leg(*leg) for leg in legs])

    def _legs_of(self, trial: int) -> list[Leg]:
        return self._legs.get(trial) or [Leg(0, trial, self._table.point(trial).numbers)]

    def _set(self, trial: int, legs: list[Leg]) -> None:
        self._legs[trial], layout = legs, self._table.space.layout
        self._table.reschedule(trial, [(leg.report, Point(layout, leg.numbers)) for leg in legs])
