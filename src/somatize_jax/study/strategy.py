"""The ready combinations that `strategy=` names."""

from collections.abc import Callable
from typing import Any

from somatize_jax.budget import Budget
from somatize_jax.errors import StudyError
from somatize_jax.sampler import Sampler
from somatize_jax.splitmix import Seed
from somatize_jax.trials.objectives import Objectives


def schemes(
    strategy: Any, objectives: Objectives, seed: Seed, sampler: Any, budget: Any
) -> tuple[Any, Any]:
    """A study's sampler and budget."""
    goals = objectives.goals
    makers: dict[str, Callable[[], Any]] = {
        "grid": lambda: Sampler.grid(shuffle=seed),
        "random": lambda: Sampler.random(seed),
        "bayesian": lambda: Sampler.tpe(goals, seed),
        "hyperband": lambda: Sampler.auto(goals, seed),
        "multi_objective": lambda: Sampler.auto(goals, seed),
    }
    if strategy is None:
        if sampler is not None and (not hasattr(sampler, "ask") or isinstance(sampler, type)):
            raise StudyError(
                f"sampler= takes a Sampler or an object with its ask, not {sampler!r}."
            )
        return Sampler.auto(goals, seed) if sampler is None else sampler, budget
    if strategy not in tuple(makers):
        raise StudyError(f"strategy must be one of {list(makers)}, not {strategy!r}.")
    if sampler is not None or (budget and strategy == "hyperband"):
        raise StudyError(
            f"strategy={strategy!r} has chosen that already. Drop it, or what it replaces."
        )
    if strategy == "multi_objective" and len(goals) < 2:
        raise StudyError('strategy="multi_objective" needs two objectives or more.')
    if strategy == "hyperband":
        budget = Budget.hyperband(goals[objectives.watched])
    return makers[strategy](), budget
