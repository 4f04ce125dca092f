"""Our samplers inside Optuna."""

import functools
import operator
import threading
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from somatize_jax import sampler as samplers
from somatize_jax._util.extras import need
from somatize_jax.goal import agree, read_goals
from somatize_jax.interop.distributions import ENDED, STATES, THEIRS, with_knob
from somatize_jax.sampler import Sampler
from somatize_jax.sampler.history import History
from somatize_jax.space import Points, Space

T = TypeVar("T")
_BaseSampler: Any = need("optuna.samplers", "optuna").BaseSampler
_LAST = threading.local()


class OptunaSampler(_BaseSampler):  # type: ignore[misc]
    """One of our samplers as an Optuna study's. The default is `auto`, with the study's directions.

    The parameters that every completed trial has are chosen together. Any other is chosen on its
    own, from the trials that have it.
    """

    def __init__(self, sampler: samplers.Base | None = None) -> None:
        self._sampler = sampler

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        """Optuna's protocol."""
        completed = study.get_trials(deepcopy=False, states=(THEIRS.COMPLETE,))
        shared = _folded(None, completed, _shared, None) or {}
        return {knob: found for knob, found in sorted(shared.items()) if not found.single()}

    def sample_relative(
        self, study: Any, trial: Any, search_space: dict[str, Any]
    ) -> dict[str, Any]:
        """Optuna's protocol."""
        return self._ask(study, trial.number, search_space) if search_space else {}

    def sample_independent(
        self, study: Any, trial: Any, param_name: str, param_distribution: Any
    ) -> Any:
        """Optuna's protocol."""
        # Each parameter takes its own part of the sequence, or they would all move together.
        index = (trial.number + zlib.crc32(param_name.encode())) % 2**32
        return self._ask(study, index, {param_name: param_distribution})[param_name]

    def _ask(self, study: Any, index: int, found: dict[str, Any]) -> dict[str, Any]:
        goals = read_goals([direction.name for direction in study.directions])
        sampler = self._sampler or Sampler.auto(goals)
        agree(goals, sampler)
        empty = _empty(tuple(found.values()), len(study.directions))
        add, ended = functools.partial(_added, found), study.get_trials(False, ENDED)
        history = _folded((tuple(found), empty), ended, add, empty)
        history = add(history, study.get_trials(False, (THEIRS.RUNNING,)))
        point = sampler.ask(empty.space, index, history) or Sampler.random().ask(empty.space, index)
        assert point is not None
        return {k: found[k].to_external_repr(x) for k, x in zip(found, point.numbers, strict=True)}


def _folded(purpose: Any, trials: list[Any], add: Callable[[T, list[Any]], T], start: T) -> T:
    """`add(start, trials)`. Optuna gives ended trials as the same objects, so each is read once."""
    kept = vars(_LAST)
    seen, value = kept.pop(purpose, ([], start))
    if len(seen) > len(trials) or not all(map(operator.is_, seen, trials)):
        seen, value = [], start
    kept[purpose] = trials, (value := add(value, trials[len(seen) :]))
    if len(kept) > 64:
        del kept[next(iter(kept))]
    return value


def _shared(shared: dict[str, Any] | None, trials: list[Any]) -> dict[str, Any] | None:
    """The distributions that these trials have too."""
    for trial in trials:
        own = trial.distributions
        shared = own if shared is None else {k: x for k, x in shared.items() if own.get(k) == x}
    return shared


def _added(found: dict[str, Any], history: History, trials: list[Any]) -> History:
    """A history, with those of some trials that have all of the distributions `found`."""
    if not (trials := [trial for trial in trials if found.items() <= trial.distributions.items()]):
        return history
    numbers = [[found[k].to_internal_repr(trial.params[k]) for k in found] for trial in trials]
    return history.add(
        Points.of(history.space.layout, np.array(numbers, float)),
        np.array([trial.values or [np.nan] * history.shape.objectives for trial in trials]),
        np.array([STATES[trial.state].code for trial in trials]),
        np.array([len(trial.intermediate_values) for trial in trials]),
    )


@functools.lru_cache(64)
def _empty(found: tuple[Any, ...], objectives: int) -> History:
    """Its knobs are named by their position, so that alike parameters share what is compiled."""
    space = Space()
    for one in found:
        space = with_knob(space, str(len(space)), [one])
    return History.empty(space, objectives=objectives)
