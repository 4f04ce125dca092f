"""Our samplers inside an Optuna study, which is read into a `History` for each proposal."""

from __future__ import annotations

import operator
import threading
import zlib
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from somatize_jax import sampler as samplers
from somatize_jax._util.extras import need
from somatize_jax.goal import agree, read_goals
from somatize_jax.interop.distributions import ENDED, STATES, THEIRS, with_knob
from somatize_jax.sampler import Sampler
from somatize_jax.sampler.history import History
from somatize_jax.space import Space

if TYPE_CHECKING:
    from optuna import Study
    from optuna.distributions import BaseDistribution
    from optuna.samplers import BaseSampler
    from optuna.trial import FrozenTrial

    Distributions = dict[str, BaseDistribution]
else:
    BaseSampler = need("optuna.samplers", "optuna").BaseSampler

_PROPOSED = "somatize_jax:proposed"  # a system attribute of a trial
_SUMMARIES = 64  # that one sampler keeps

T = TypeVar("T")


class OptunaSampler(BaseSampler):
    """One of our samplers as the sampler of an Optuna study.

    The parameters that every completed trial has are chosen together. Any other is chosen on its
    own, from the trials that have it. An instance can be pickled, and shared between threads and
    studies.

    Args:
        sampler: The sampler to use. The default is `Sampler.auto`, with the study's directions.

    Examples:
        >>> import optuna
        >>> from somatize_jax import OptunaSampler, Sampler
        >>> study = optuna.create_study(sampler=OptunaSampler(Sampler.tpe("min")))
        >>> study.optimize(lambda trial: trial.suggest_float("x", -1, 1) ** 2, n_trials=30)
        >>> study.best_value < 0.01
        True
    """

    def __init__(self, sampler: samplers.Base | None = None) -> None:
        self._sampler = sampler
        self._summaries = _Summaries()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        """The parameters to choose together. Optuna calls this.

        Args:
            study: The study.
            trial: The trial that is starting.

        Returns:
            Those that every completed trial has. Until one completes, those of any ended trial.
        """
        completed = study.get_trials(deepcopy=False, states=(THEIRS.COMPLETE,))
        if completed:
            key, first = study.study_name, completed[0].distributions
            shared = self._summaries.fold(key, completed, _intersect, lambda: first)
        else:
            shared = {}
            for ended in study.get_trials(deepcopy=False, states=ENDED):
                shared |= ended.distributions
        return {name: shared[name] for name in sorted(shared) if not shared[name].single()}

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
        if not search_space:
            return {}
        numbers = self._ask(study, trial.number, search_space)
        # Optuna records a parameter only when it is asked for, which a trial may never get to.
        study._storage.set_trial_system_attr(trial._trial_id, _PROPOSED, numbers)
        return {name: search_space[name].to_external_repr(numbers[name]) for name in numbers}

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
        # Each parameter takes its own part of the sequence, or they would all move together.
        index = (trial.number + zlib.crc32(param_name.encode())) % 2**32
        numbers = self._ask(study, index, {param_name: param_distribution})
        return param_distribution.to_external_repr(numbers[param_name])

    def _ask(self, study: Study, index: int, distributions: Distributions) -> dict[str, float]:
        """Each parameter's number, which is its value in Optuna's internal form."""
        goals = read_goals([direction.name for direction in study.directions])
        sampler = self._sampler or Sampler.auto(goals)
        agree(goals, sampler)
        history = self._history(study, distributions)
        point = sampler.ask(history.space, index, history)
        if point is None:  # a grid has run out
            point = Sampler.random().ask(history.space, index)
        assert point is not None
        return dict(zip(distributions, point.numbers, strict=True))

    def _history(self, study: Study, distributions: Distributions) -> History:
        """The trials in the order in which they ended, so that it only grows; then the running."""
        objectives = len(study.directions)

        def empty() -> History:
            space = Space()  # knobs are named by position, so alike spaces share compiled code
            for position, distribution in enumerate(distributions.values()):
                space = with_knob(space, str(position), [distribution])
            return History.empty(space, objectives=objectives)

        def extend(history: History, trials: list[FrozenTrial]) -> History:
            return _extend(history, trials, distributions, objectives)

        trials = study.get_trials(deepcopy=False, states=(*ENDED, THEIRS.RUNNING))
        ended = [trial for trial in trials if trial.state != THEIRS.RUNNING]
        ended.sort(key=operator.attrgetter("datetime_complete"))
        key = study.study_name, objectives, tuple(distributions.items())
        history = self._summaries.fold(key, ended, extend, empty)
        return extend(history, [trial for trial in trials if trial.state == THEIRS.RUNNING])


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


def _intersect(shared: Distributions, trials: list[FrozenTrial]) -> Distributions:
    """Those of some distributions that these trials have too."""
    for trial in trials:
        shared = {name: own for name, own in shared.items() if trial.distributions.get(name) == own}
    return shared


def _extend(
    history: History, trials: list[FrozenTrial], distributions: Distributions, objectives: int
) -> History:
    """A history, with those of some trials that tell of these distributions."""
    rows = []
    for trial in trials:
        numbers = _numbers(trial, distributions)
        if numbers is not None:
            scores = trial.values or [np.nan] * objectives
            rows.append((numbers, scores, STATES[trial.state].code, len(trial.intermediate_values)))
    if not rows:
        return history
    return history._extended(*map(np.array, zip(*rows, strict=True)))


def _numbers(trial: FrozenTrial, distributions: Distributions) -> list[float] | None:
    """A trial's numbers for some distributions, or None if it does not have them all.

    A trial that is running, or that gave up early, has those that were proposed to it.
    """
    proposed = trial.system_attrs.get(_PROPOSED, {}) if trial.values is None else {}
    numbers = []
    for name, distribution in distributions.items():
        if trial.distributions.get(name) == distribution:
            numbers.append(distribution.to_internal_repr(trial.params[name]))
        elif name in proposed and name not in trial.params:
            numbers.append(proposed[name])
        else:
            return None
    return numbers
