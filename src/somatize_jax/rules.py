"""How a loop scores its trials and ends them: the settings that both loops share."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from somatize_jax import budget as budgets
from somatize_jax import check
from somatize_jax import pruner as pruning
from somatize_jax.curves import Scoring
from somatize_jax.errors import BudgetError, GoalError, PrunerError, SamplerError
from somatize_jax.goal import Goal, Goals, agree, read_goals, signs
from somatize_jax.sampler import Grid
from somatize_jax.space import Space
from somatize_jax.state import State


@dataclasses.dataclass(frozen=True)
class Objectives:
    """The metrics that are optimised, and which way each is better."""

    names: tuple[str, ...]
    goals: tuple[Goal, ...]
    watched: int
    """The one that pruners and budgets look at."""

    @classmethod
    def of(cls, goal: Any, watch: str | int | None) -> "Objectives":
        """From a goal, a list of them, or the pairs or mapping of each metric and its goal."""
        if (
            isinstance(goal, list | tuple)
            and goal
            and all(isinstance(x, list | tuple) for x in goal)
        ):
            if any(len(pair) != 2 for pair in goal) or len(dict(goal)) < len(goal):
                raise GoalError(
                    f"objectives are (metric, goal) pairs, each metric once, not {goal}."
                )
            goal = dict(goal)
        if isinstance(goal, Mapping) and not all(isinstance(name, str) for name in goal):
            raise GoalError(f"a metric's name is a string, unlike some of {list(goal)}.")
        read = read_goals(list(goal.values()) if isinstance(goal, Mapping) else goal)
        goals = read if isinstance(read, tuple) else (read,)
        numbered = (
            [f"score[{number}]" for number in range(len(goals))] if len(goals) > 1 else ["score"]
        )
        names = tuple(goal if isinstance(goal, Mapping) else numbered)
        if watch is not None and watch not in (*names, *range(len(names))):
            raise GoalError(
                f"watch={watch!r} is not one of the objectives {list(names)}, or its position."
            )
        return cls(names, goals, names.index(watch) if isinstance(watch, str) else watch or 0)

    @property
    def given(self) -> Goals:
        """The goals as a sampler holds them."""
        return read_goals(self.goals)

    def losses(self, scores: np.ndarray) -> np.ndarray:
        """Scores `[..., objectives]`, turned so that lower is better."""
        return scores * signs(self.goals)


@dataclasses.dataclass(frozen=True)
class Rules:
    """The objectives, and the schemes that have been checked to agree with them."""

    objectives: Objectives
    scoring: Scoring
    pruners: tuple[pruning.Base, ...]
    stops: tuple[pruning.Base, ...]
    budget: budgets.Base | None

    @classmethod
    def of(cls, goal: Any, watch: Any, score: Any, pruner: Any, stop: Any, budget: Any) -> "Rules":
        """The rules as a user gave them."""
        if not isinstance(budget, budgets.Base | None):
            raise BudgetError(
                f'budget= takes a Budget, such as Budget.halving("min"), not {budget!r}.'
            )
        objectives, stops = Objectives.of(goal, watch), _pruners(stop, "stop")
        scoring = Scoring.read(("best" if stops else "last") if score is None else score)
        rules = cls(objectives, scoring, _pruners(pruner, "pruner"), stops, budget)
        if (
            len(objectives.goals) > 1
            and watch is None
            and (rules.judges or budget or scoring == "best")
        ):
            raise GoalError(
                'a pruner, a budget or score="best" follows one objective, and there are '
                f"{len(objectives.goals)}. Say which, as in watch={objectives.names[0]!r}."
            )
        agree(rules.goal, *rules.judges, budget)
        return rules

    @property
    def goal(self) -> Goal:
        """The goal of the watched objective."""
        return self.objectives.goals[self.objectives.watched]

    @property
    def judges(self) -> tuple[pruning.Base, ...]:
        """The schemes that look at every report, in the order in which they speak."""
        return self.pruners + self.stops


def one_rung(
    rungs: list[int],
    knobs: int,
    steps: np.ndarray,
    scores: np.ndarray,
    scores_at: Callable[[np.ndarray, int], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """The states and steps to show a guided sampler under Hyperband. `scores` is changed to match.

    Getting far proves nothing in a bracket that starts late. So the sampler learns from the highest
    rung that enough trials have reached, and the others count only as tried.
    """
    rung = max((r for r in rungs if (steps >= r).sum() >= knobs + 8), default=rungs[0])
    reached = steps >= rung
    scores[reached] = scores_at(reached, rung)
    return np.where(reached, State.COMPLETED.code, State.PRUNED.code), np.zeros_like(steps)


def trial_count(sampler: Any, space: Space, n_trials: Any, most: int) -> int:
    """How many trials to run: `n_trials`, or all that the sampler has if that is fewer."""
    total = sampler.total(space) if hasattr(sampler, "total") else None
    if n_trials is None:
        if total is None:
            raise SamplerError(f"{sampler} never runs out, so give n_trials.")
        return check.whole(total, f"the number of points of {sampler}", SamplerError, 1, most)
    n_trials = check.whole(n_trials, "n_trials", SamplerError, 1, most)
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
