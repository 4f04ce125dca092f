"""A study's schemes: those that `strategy=` names, and those that a folder says it ran with."""

from collections.abc import Callable
from typing import Any

from somatize_jax import budget as budgets
from somatize_jax import pruner as pruners
from somatize_jax import sampler as samplers
from somatize_jax import scheme, splitmix
from somatize_jax.budget import Budget
from somatize_jax.errors import ReadError, StudyError
from somatize_jax.pruner import Pruner
from somatize_jax.sampler import Sampler
from somatize_jax.store.header import Header
from somatize_jax.store.state import Entry
from somatize_jax.trials.feed import AnySampler, is_sampler
from somatize_jax.trials.objectives import Objectives
from somatize_jax.trials.rules import StoppingRules


def sampler_and_budget(
    strategy: str | None,
    objectives: Objectives,
    seed: splitmix.Seed,
    sampler: AnySampler | None,
    budget: budgets.Base | None,
) -> tuple[AnySampler, budgets.Base | None]:
    """A study's sampler and budget, from a strategy or as they were given."""
    goals = objectives.goals
    makers: dict[str | None, Callable[[], AnySampler]] = {
        "grid": lambda: Sampler.grid(shuffle=seed),
        "random": lambda: Sampler.random(seed),
        "bayesian": lambda: Sampler.tpe(goals, seed),
        "hyperband": lambda: Sampler.auto(goals, seed),
        "multi_objective": lambda: Sampler.auto(goals, seed),
    }
    if strategy is None:
        if sampler is not None and not is_sampler(sampler):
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
        budget = Budget.hyperband(objectives.watched_goal)
    return makers[strategy](), budget


def entry(
    name: str, n_trials: int | None, sampler: AnySampler, rules: StoppingRules, seed: splitmix.Seed
) -> Entry:
    """The journal's entry for those settings that may change from one run to the next."""
    return {
        "do": "open",
        "name": name,
        "n_trials": n_trials,
        "sampler": str(sampler) if isinstance(sampler, samplers.Base) else None,
        "pruner": list(map(str, rules.pruners)),
        "stop": list(map(str, rules.stops)),
        "seed": splitmix.seed(splitmix.key(seed)),
        "budget": rules.budget and str(rules.budget),
        "constraints": rules.constraints.for_json(),
    }


def arguments(header: Header, last: Entry) -> tuple[dict[str, Any], dict[str, str]]:
    """The arguments of `Study` from a folder, and what is lacking of each that cannot be made."""
    found = {
        "name": last.get("name", "tune"),
        "n_trials": last.get("n_trials"),
        "seed": last.get("seed", 0),
        "constraints": last.get("constraints", header["constraints"]),
        "objectives": dict(header["objectives"]),
        **{key: header[key] for key in ("steps", "score", "watch")},
    }
    lacking = {} if last.get("sampler") else {"sampler": "a sampler of your own"}
    stored: list[tuple[str, Any, type[scheme.Scheme], Any]] = [
        ("sampler", Sampler, samplers.Base, last.get("sampler")),
        ("pruner", Pruner, pruners.Base, last.get("pruner")),
        ("stop", Pruner, pruners.Base, last.get("stop")),
        ("budget", Budget, budgets.Base, last.get("budget", header["budget"])),
    ]
    if header["kind"] == "sweep":  # which is only read, and may have a budget that no study can
        return found, {"budget": "a sweep's budget"}
    for argument, family, base, names in stored:
        try:
            if isinstance(names, list):
                found[argument] = [_read(str(name), family, base) for name in names]
            elif names:
                found[argument] = _read(str(names), family, base)
        except ReadError:
            lacking[argument] = f"{names}, whose class this process has not defined"
    return found, lacking


def _read(name: str, family: Any, base: type[scheme.Scheme]) -> scheme.Scheme:
    """One of the library's schemes, or else of the user's class that was defined last."""
    try:
        return family.read(name)
    except ReadError:
        classes = [base]
        for each in classes:
            classes += each.__subclasses__()
        return scheme.read(name, *(each for each in classes[::-1] if "_pattern" in vars(each)))
