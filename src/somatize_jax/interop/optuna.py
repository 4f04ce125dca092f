"""Our samplers inside an Optuna study, which is read into a `History` for each proposal."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import threading
import zlib
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from somatize_jax import limits
from somatize_jax import sampler as samplers
from somatize_jax._util.extras import need
from somatize_jax.goal import agree, read_goals
from somatize_jax.interop import grid_walk
from somatize_jax.interop.distributions import CONSTRAINTS, ENDED, STATES, THEIRS, constraints_of
from somatize_jax.interop.parameters import Parameter, Survey, at_share
from somatize_jax.sampler import Sampler
from somatize_jax.sampler.history import History
from somatize_jax.space import Space

if TYPE_CHECKING:
    from optuna import Study
    from optuna.distributions import BaseDistribution
    from optuna.samplers import BaseSampler
    from optuna.trial import FrozenTrial, TrialState

    Distributions = dict[str, BaseDistribution]
else:
    BaseSampler = need("optuna.samplers", "optuna").BaseSampler

# System attributes of a trial: the values that were proposed to it, and the shares of ranges.
_PROPOSED, _SHARES = "somatize_jax:proposed", "somatize_jax:shares"
_SUMMARIES = 64  # that one sampler keeps

T = TypeVar("T")


class OptunaSampler(BaseSampler):
    """One of our samplers as the sampler of an Optuna study.

    The parameters that every completed trial has are chosen together. Any other is chosen on its
    own, from the trials that have it. A range that depends on another parameter is searched as a
    share of itself. A grid covers each point once, and then stops the study. An instance can be
    pickled, and shared between threads and studies.

    Args:
        sampler: The sampler to use. The default is `Sampler.auto`, with the study's directions.
        constraints_func: As for Optuna's samplers: gives a finished trial's constraints, each of
            which is met at 0 or less. Those from `trial.set_constraint` need no such function.

    Examples:
        >>> import optuna
        >>> from somatize_jax import OptunaSampler, Sampler
        >>> study = optuna.create_study(sampler=OptunaSampler(Sampler.tpe("min")))
        >>> study.optimize(lambda trial: trial.suggest_float("x", -1, 1) ** 2, n_trials=30)
        >>> study.best_value < 0.01
        True
    """

    def __init__(
        self,
        sampler: samplers.Base | None = None,
        *,
        constraints_func: Callable[[FrozenTrial], Sequence[float]] | None = None,
    ) -> None:
        self._sampler, self._constraints_func = sampler, constraints_func
        self._summaries = _Summaries()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        """The parameters to choose together. Optuna calls this.

        Args:
            study: The study.
            trial: The trial that is starting.

        Returns:
            Those with a fixed range that every completed trial has. Until one completes, those of
            any ended trial.
        """
        if isinstance(self._sampler, samplers.Grid):
            return {}
        shared = self._survey(study).shared()
        return {
            name: x.latest for name, x in shared.items() if not (x.depends or x.latest.single())
        }

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        """Choose several parameters together. Optuna calls this.

        Args:
            study: The study.
            trial: The trial that is starting.
            search_space: What `infer_relative_search_space` returned.

        Returns:
            A value for each parameter.

        Raises:
            GoalError: If the sampler's goal is not the study's direction.
        """
        if isinstance(self._sampler, samplers.Grid):
            return {}
        dependent = [name for name, seen in self._survey(study).shared().items() if seen.depends]
        parameters = [*map(Parameter.of, search_space, search_space.values())]
        parameters += [Parameter(name) for name in dependent if name not in search_space]
        if not parameters:
            return {}
        numbers = self._ask(study, trial.number, tuple(parameters))
        # Optuna records a parameter only when it is asked for, which a trial may never get to.
        proposed = {name: numbers.pop(name) for name in search_space}
        _record(study, trial, _PROPOSED, proposed)
        if numbers:
            _record(study, trial, _SHARES, numbers)
        return {name: search_space[name].to_external_repr(proposed[name]) for name in search_space}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """Choose one parameter on its own. Optuna calls this.

        Args:
            study: The study.
            trial: The trial that asks for the parameter.
            param_name: The parameter's name.
            param_distribution: The values that it can take.

        Returns:
            Its value.

        Raises:
            GoalError: If the sampler's goal is not the study's direction.
        """
        parameter = Parameter.of(param_name, param_distribution)
        if isinstance(self._sampler, samplers.Grid):
            others = [self._path(each) for each in _running(study) if each.number != trial.number]
            levels = _levels(self._sampler, parameter)
            number = self._tree(study).next_level(self._path(trial), param_name, levels, others)
            return param_distribution.to_external_repr(number)
        # Each parameter takes its own part of the sequence, or they would all move together.
        index = (trial.number + zlib.crc32(param_name.encode())) % 2**32
        seen = self._survey(study).parameters.get(param_name)
        if not (seen and seen.depends):
            return param_distribution.to_external_repr(
                self._ask(study, index, (parameter,))[param_name]
            )
        shares = _attribute(study, trial, _SHARES)
        if param_name not in shares:
            shares = shares | self._ask(study, index, (Parameter(param_name),))
            _record(study, trial, _SHARES, shares)
        return param_distribution.to_external_repr(at_share(param_distribution, shares[param_name]))

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        """Record a trial's constraints, and stop a study whose grid is done. Optuna calls this.

        Args:
            study: The study.
            trial: The trial that is ending.
            state: How it ends.
            values: Its scores.
        """
        if self._constraints_func and state in (THEIRS.COMPLETE, THEIRS.PRUNED):
            _record(study, trial, CONSTRAINTS, list(map(float, self._constraints_func(trial))))
        is_grid = isinstance(self._sampler, samplers.Grid)
        if is_grid and trial.params and self._tree(study).done_with([self._path(trial)]):
            with contextlib.suppress(RuntimeError):  # a loop of `ask` and `tell` cannot be stopped
                study.stop()

    def _ask(self, study: Study, index: int, parameters: tuple[Parameter, ...]) -> dict[str, float]:
        """Each parameter's number: its value in Optuna's internal form, or its share."""
        goals = read_goals([direction.name for direction in study.directions])
        sampler = self._sampler or Sampler.auto(goals)
        agree(goals, sampler)
        history = self._history(study, parameters)
        point = sampler.ask(history.space, index, history)
        assert point is not None
        return {each.name: x for each, x in zip(parameters, point.numbers, strict=True)}

    def _history(self, study: Study, parameters: tuple[Parameter, ...]) -> History:
        """The trials that have ended, and then the running."""
        objectives, constraints = len(study.directions), self._survey(study).constraints

        def empty() -> History:
            space = Space()
            for parameter in parameters:
                space = parameter.added_to(space)
            return History.empty(space, None, objectives, min(len(constraints), limits.CONSTRAINTS))

        def extend(history: History, trials: list[FrozenTrial]) -> History:
            return _extend(history, trials, parameters, constraints)

        key = study.study_name, objectives, parameters, constraints
        return extend(self._summaries.fold(key, _ended(study), extend, empty), _running(study))

    def _survey(self, study: Study) -> Survey:
        return self._summaries.fold(study.study_name, _ended(study), Survey.extended, Survey)

    def _tree(self, study: Study) -> grid_walk.Node:
        def extend(root: grid_walk.Node, trials: list[FrozenTrial]) -> grid_walk.Node:
            for path in filter(None, map(self._path, trials)):
                root.add(path)
            return root

        return self._summaries.fold((study.study_name,), _ended(study), extend, grid_walk.Node)

    def _path(self, trial: FrozenTrial) -> grid_walk.Path:
        """The choices that a trial has made of the grid, in order."""
        return [
            grid_walk.Choice(
                name,
                distribution.to_internal_repr(trial.params[name]),
                _levels(self._sampler, Parameter.of(name, distribution)),
            )
            for name, distribution in trial.distributions.items()
        ]


def _ended(study: Study) -> list[FrozenTrial]:
    """In the order in which they ended, so that the list only grows."""
    trials = study.get_trials(deepcopy=False, states=ENDED)
    return sorted(trials, key=operator.attrgetter("datetime_complete"))


def _running(study: Study) -> list[FrozenTrial]:
    return study.get_trials(deepcopy=False, states=(THEIRS.RUNNING,))


# Optuna gives a sampler no public way to a running trial's system attributes.
def _record(study: Study, trial: FrozenTrial, key: str, value: Any) -> None:
    study._storage.set_trial_system_attr(trial._trial_id, key, value)


def _attribute(study: Study, trial: FrozenTrial, key: str) -> dict[str, float]:
    return study._storage.get_trial_system_attrs(trial._trial_id).get(key, {})


@functools.lru_cache(256)
def _levels(grid: samplers.Grid, parameter: Parameter) -> tuple[float, ...]:
    space = parameter.added_to(Space())
    return tuple(grid._ask_numbers(space, range(grid.total(space)), None)[:, 0].tolist())


class _Summaries:
    """What has been worked out from lists of ended trials, so that each trial is read once.

    A storage gives an ended trial as the same object every time, and never changes it. So a summary
    is reused only for a list that starts with the very trials that it was made from.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[Hashable, tuple[list[FrozenTrial], Any]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return _Summaries, ()

    def fold(
        self,
        key: Hashable,
        trials: list[FrozenTrial],
        extend: Callable[[T, list[FrozenTrial]], T],
        start: Callable[[], T],
    ) -> T:
        """`extend(start(), trials)`, where `key` stands for all that the two functions do."""
        with self._lock:
            read, summary = self._kept.pop(key, ([], None))
            if not 0 < len(read) <= len(trials) or not all(map(operator.is_, read, trials)):
                read, summary = [], start()
            summary = extend(summary, trials[len(read) :])
            self._kept[key] = trials, summary
            if len(self._kept) > _SUMMARIES:
                del self._kept[next(iter(self._kept))]  # the one that was used longest ago
            return summary


def _extend(
    history: History,
    trials: list[FrozenTrial],
    parameters: tuple[Parameter, ...],
    constraints: tuple[str, ...],
) -> History:
    """A history, with those of some trials that tell of these parameters."""
    rows = []
    for trial in trials:
        numbers = [_number(trial, parameter) for parameter in parameters]
        if None not in numbers:
            scores = trial.values or [math.nan] * history._shape.objectives
            measured = [*scores, *_violations(trial, constraints)]
            rows.append(
                (numbers, measured, STATES[trial.state].code, len(trial.intermediate_values))
            )
    if not rows:
        return history
    return history._extended(*map(np.array, zip(*rows, strict=True)))


def _number(trial: FrozenTrial, parameter: Parameter) -> float | None:
    """A trial that is running, or that gave up early, has the number that was proposed to it."""
    is_share = not parameter.options and parameter.range is None
    proposed = trial.system_attrs.get(_SHARES if is_share else _PROPOSED, {}).get(parameter.name)
    if parameter.name in trial.params or trial.values is not None:
        return parameter.number(trial, proposed)
    return proposed if proposed is not None and parameter.takes(proposed) else None


def _violations(trial: FrozenTrial, constraints: tuple[str, ...]) -> list[float]:
    """Past the most that a history holds, the last stands for the worst of the rest."""
    own, most = constraints_of(trial) if constraints else {}, limits.CONSTRAINTS
    values = [
        math.inf if math.isnan(own.get(name, 0)) else own.get(name, math.nan)
        for name in constraints
    ]
    return values if len(values) <= most else [*values[: most - 1], max(values[most - 1 :])]
