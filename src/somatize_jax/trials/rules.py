"""The settings that say how trials are scored and ended, checked once for every loop."""

import dataclasses
import functools
from collections.abc import Sequence

from somatize_jax import budget as budgets
from somatize_jax import pruner as pruning
from somatize_jax.errors import BudgetError, GoalError, PrunerError
from somatize_jax.goal import agree
from somatize_jax.pruner.curves import Scoring
from somatize_jax.space import Space
from somatize_jax.trials.constraints import Constraints, GivenConstraints
from somatize_jax.trials.objectives import Objectives
from somatize_jax.trials.table import TrialTable

Pruners = pruning.Base | Sequence[pruning.Base] | None


@dataclasses.dataclass(frozen=True)
class StoppingRules:
    """The objectives, and the schemes that have been checked to agree with them.

    Attributes:
        pruners: They end a trial as pruned.
        stops: They end a trial as completed.
        steps: How many reports a whole trial makes, if that is known.
    """

    objectives: Objectives
    scoring: Scoring = Scoring.LAST
    pruners: tuple[pruning.Base, ...] = ()
    stops: tuple[pruning.Base, ...] = ()
    budget: budgets.Base | None = None
    steps: int | None = None
    constraints: Constraints = dataclasses.field(default_factory=Constraints)

    @classmethod
    def of(
        cls,
        objectives: Objectives,
        score: str | None,
        pruner: Pruners,
        stop: Pruners,
        budget: budgets.Base | None,
        steps: int | None,
        constraints: GivenConstraints | None,
    ) -> "StoppingRules":
        """The rules as a user gave them."""
        if not isinstance(budget, budgets.Base | None):
            raise BudgetError(
                f'budget= takes a Budget, such as Budget.halving("min"), not {budget!r}.'
            )
        stops = _pruners(stop, "stop")
        if score is None:
            score = "best" if stops else "last"
        pruners, bounds = _pruners(pruner, "pruner"), Constraints.of(constraints)
        rules = cls(objectives, Scoring.read(score), pruners, stops, budget, steps, bounds)
        if objectives.ambiguous and (rules.ends_early or rules.scoring is Scoring.BEST):
            raise GoalError(
                'a pruner, a budget or score="best" follows one objective, and there are '
                f"{len(objectives.goals)}. Say which, as in watch={objectives.names[0]!r}."
            )
        agree(objectives.watched_goal, *rules.judges, budget)
        return rules

    @functools.cached_property
    def judges(self) -> tuple[pruning.Base, ...]:
        """The schemes that look at every report, in the order in which they speak."""
        return self.pruners + self.stops

    @functools.cached_property
    def ends_early(self) -> bool:
        """Whether anything can end a trial before its last step."""
        return bool(self.judges or self.budget)

    @functools.cached_property
    def compares(self) -> bool:
        """Whether any of the judges looks at other trials."""
        return any(judge.compares for judge in self.judges)

    def unpruned(self) -> "StoppingRules":
        """These rules, with nothing that gives up on a trial."""
        return dataclasses.replace(self, pruners=(), budget=None)

    def new_table(self, space: Space, capacity: int = 64) -> TrialTable:
        """An empty table for a search under these rules."""
        return TrialTable(space, self.objectives, self.scoring, self.constraints, capacity)


def _pruners(given: object, argument: str) -> tuple[pruning.Base, ...]:
    if given is None:
        return ()
    schemes = tuple(given) if isinstance(given, list | tuple) else (given,)
    for scheme in schemes:
        if not isinstance(scheme, pruning.Base):
            advice = " A Budget goes in budget=." if isinstance(scheme, budgets.Base) else ""
            raise PrunerError(
                f"{argument}= takes a Pruner or a list of them, not {scheme!r}.{advice}"
            )
    return schemes
