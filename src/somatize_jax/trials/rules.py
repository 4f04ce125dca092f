"""How a loop scores its trials and ends them: the settings that both loops share."""

import dataclasses
import functools
from typing import Any

import numpy as np

from somatize_jax import budget as budgets
from somatize_jax import pruner as pruning
from somatize_jax._util import checks
from somatize_jax.errors import BudgetError, GoalError, PrunerError, SamplerError
from somatize_jax.goal import Goal, agree
from somatize_jax.pruner.curves import Scoring
from somatize_jax.sampler import Grid, Sampler
from somatize_jax.space import Space
from somatize_jax.state import State
from somatize_jax.trials.objectives import Objectives


@dataclasses.dataclass(frozen=True)
class Rules:
    """The objectives, and the schemes that have been checked to agree with them."""

    objectives: Objectives
    scoring: Scoring
    pruners: tuple[pruning.Base, ...]
    stops: tuple[pruning.Base, ...]
    budget: budgets.Base | None

    @classmethod
    def of(cls, objectives: Objectives, score: Any, pruner: Any, stop: Any, budget: Any) -> "Rules":
        """The rules as a user gave them."""
        if not isinstance(budget, budgets.Base | None):
            raise BudgetError(
                f'budget= takes a Budget, such as Budget.halving("min"), not {budget!r}.'
            )
        stops = _pruners(stop, "stop")
        scoring = Scoring.read(("best" if stops else "last") if score is None else score)
        rules = cls(objectives, scoring, _pruners(pruner, "pruner"), stops, budget)
        if objectives.ambiguous and (rules.judges or budget or scoring is Scoring.BEST):
            raise GoalError(
                'a pruner, a budget or score="best" follows one objective, and there are '
                f"{len(objectives.goals)}. Say which, as in watch={objectives.names[0]!r}."
            )
        agree(rules.goal, *rules.judges, budget)
        return rules

    @functools.cached_property
    def goal(self) -> Goal:
        """The goal of the watched objective."""
        return self.objectives.goals[self.objectives.watched]

    @functools.cached_property
    def watched(self) -> str:
        """The name of the watched objective."""
        return self.objectives.names[self.objectives.watched]

    @functools.cached_property
    def judges(self) -> tuple[pruning.Base, ...]:
        """The schemes that look at every report, in the order in which they speak."""
        return self.pruners + self.stops

    @functools.cached_property
    def endings(self) -> tuple[State, ...]:
        """The state in which each of the judges leaves a trial, unless it has diverged."""
        return (State.PRUNED,) * len(self.pruners) + (State.COMPLETED,) * len(self.stops)

    @functools.cached_property
    def compares(self) -> bool:
        """Whether any of the judges looks at other trials."""
        return any(judge.compares for judge in self.judges)

    def scores(self, tables: list[np.ndarray]) -> np.ndarray:
        """`[trials, objectives]`, from each objective's reports `[trials, reports]`."""
        return self.scoring.of_each(tables, self.objectives.watched, self.goal)


def learns(sampler: Any) -> bool:
    """Whether a sampler looks at what has been tried. One of the user's own is taken to."""
    return not isinstance(sampler, Sampler) or sampler.guided  # type: ignore[attr-defined]


def trial_count(sampler: Any, space: Space, n_trials: Any, most: int) -> int:
    """How many trials to run: `n_trials`, or all that the sampler has if that is fewer."""
    total = sampler.total(space) if hasattr(sampler, "total") else None
    if n_trials is None:
        if total is None:
            raise SamplerError(f"{sampler} never runs out, so give n_trials.")
        return checks.whole(total, f"the number of points of {sampler}", SamplerError, 1, most)
    n_trials = checks.whole(n_trials, "n_trials", SamplerError, 1, most)
    if total is None:
        return n_trials
    if isinstance(sampler, Grid) and sampler.shuffle is None and n_trials < total:
        raise SamplerError(
            f"n_trials={n_trials} cuts short a grid of {total:,} points, which in order would not "
            "move its last knobs. Give the grid shuffle=0, or leave n_trials out."
        )
    return min(n_trials, total)


def _pruners(given: Any, argument: str) -> tuple[pruning.Base, ...]:
    schemes = () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)
    for scheme in schemes:
        if not isinstance(scheme, pruning.Base):
            advice = " A Budget goes in budget=." * isinstance(scheme, budgets.Base)
            raise PrunerError(
                f"{argument}= takes a Pruner or a list of them, not {scheme!r}.{advice}"
            )
    return schemes
