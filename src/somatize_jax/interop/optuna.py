"""Our samplers inside Optuna, and studies converted either way."""

import datetime
import functools
import zlib
from typing import Any

import numpy as np

from somatize_jax import sampler as samplers
from somatize_jax.errors import SpaceError
from somatize_jax.extras import need
from somatize_jax.goal import agree, read_goals
from somatize_jax.history import History
from somatize_jax.interop.distributions import choices_of, distribution_of, space_of, with_knob
from somatize_jax.results import Results
from somatize_jax.sampler import Sampler
from somatize_jax.space import Points, Space
from somatize_jax.state import State
from somatize_jax.study import Study

optuna = need("optuna", "optuna")
_THEIRS = optuna.trial.TrialState
_STATES = {
    _THEIRS.COMPLETE: State.COMPLETED,
    _THEIRS.PRUNED: State.PRUNED,
    _THEIRS.FAIL: State.FAILED,
    _THEIRS.RUNNING: State.RUNNING,
}


class OptunaSampler(optuna.samplers.BaseSampler):  # type: ignore[name-defined,misc]
    """One of our samplers as an Optuna study's. The default is `auto`, with the study's directions.

    The parameters that every completed trial has are chosen together. Any other is chosen on its
    own, from the trials that have it.
    """

    def __init__(self, sampler: samplers.Base | None = None) -> None:
        self._sampler = sampler

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        """Optuna's protocol."""
        shared = optuna.search_space.intersection_search_space(study.get_trials(deepcopy=False))
        return {knob: found for knob, found in shared.items() if not found.single()}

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
        space, blank = _space(tuple(found.values())), [np.nan] * len(study.directions)
        trials = [
            trial
            for trial in study.get_trials(deepcopy=False, states=tuple(_STATES))
            if all(trial.distributions.get(knob) == found[knob] for knob in found)
        ]
        numbers = [[found[k].to_internal_repr(trial.params[k]) for k in found] for trial in trials]
        history = History.empty(space, objectives=len(blank)).add(
            Points.of(space.layout, np.reshape(numbers, (-1, len(found))).astype(float)),
            np.reshape([trial.values or blank for trial in trials], (-1, len(blank))),
            np.array([_STATES[trial.state].code for trial in trials], int),
            np.array([len(trial.intermediate_values) for trial in trials], int),
        )
        point = sampler.ask(space, index, history) or Sampler.random().ask(space, index)
        assert point is not None
        return {k: found[k].to_external_repr(x) for k, x in zip(found, point.numbers, strict=True)}


@functools.lru_cache(64)
def _space(found: tuple[Any, ...]) -> Space:
    """Knobs named by their position, so that alike parameters share what is compiled."""
    return functools.reduce(
        lambda space, one: with_knob(space, str(len(space)), [one]), found, Space()
    )


def to_optuna(results: Results, storage: Any = None, study_name: str | None = None) -> Any:
    """An Optuna study of the ended trials of a study or sweep, in `storage` for a dashboard."""
    names, space = results.objectives.names, results.space
    study = optuna.create_study(
        storage=storage,
        study_name=study_name or getattr(results, "name", None),
        directions=[f"{goal}imize" for goal in results.objectives.goals],
    )
    found, states = (
        [distribution_of(knob) for knob in space.knobs],
        {v: k for k, v in _STATES.items()},
    )
    for trial in results.trials:
        if trial.state in (State.PENDING, State.RUNNING):
            continue
        active = [
            (k, d, x)
            for k, d, x in zip(space.knobs, found, trial.params.numbers, strict=True)
            if x == x
        ]
        scores = np.ravel(np.nan if trial.score is None else trial.score)
        theirs = optuna.trial.create_trial(
            state=states[trial.state],
            params={
                k.slot.name: choices_of(k)[int(x)] if k.slot.options else k.slot.value(x)
                for k, _, x in active
            },
            distributions={knob.slot.name: one for knob, one, _ in active},
            values=None
            if trial.state is State.FAILED or np.isnan(scores).any()
            else scores.tolist(),
            intermediate_values=dict(enumerate(trial.metrics.get(names[0], ())))
            if len(names) == 1
            else {},
            user_attrs={
                key: str(why) for key in ("reason", "error") if (why := getattr(trial, key))
            },
        )
        theirs.datetime_start = datetime.datetime.fromtimestamp(trial.started or 0)
        theirs.datetime_complete = theirs.datetime_start + datetime.timedelta(
            seconds=trial.duration
        )
        study.add_trial(theirs)
    return study


def from_optuna(study: Any, space: Space | None = None, **settings: Any) -> Study:
    """A `Study` that starts with an Optuna study's ended trials, and so learns from them.

    Without a `space`, it is the one that those trials span. `settings` are those of `Study`, and
    `n_trials` counts the old trials too. A failed trial that lacks a parameter is left out.
    """
    trials = study.get_trials(
        deepcopy=False, states=(_THEIRS.COMPLETE, _THEIRS.PRUNED, _THEIRS.FAIL)
    )
    whole = [trial for trial in trials if trial.state is not _THEIRS.FAIL]
    if space is None and not whole:
        raise SpaceError(
            "the Optuna study has no finished trial to take a space from. Pass space=."
        )
    space = space or space_of(whole)
    goals = [direction.name for direction in study.directions]
    objectives = list(zip(study.metric_names, goals, strict=True)) if study.metric_names else goals
    ours = Study(space, **{"name": study.study_name, "objectives": objectives} | settings)
    for trial in trials:
        try:
            point = space.point(trial.params)
        except SpaceError as error:
            if trial.state is _THEIRS.FAIL:
                continue
            raise SpaceError(
                f"Optuna's trial {trial.number} does not fit the space: {error}"
            ) from None
        curve = [trial.intermediate_values[step] for step in sorted(trial.intermediate_values)]
        metrics = {ours.objectives.names[0]: curve} if curve else {}
        ours.add(
            point,
            trial.values,
            state=_STATES[trial.state],
            metrics=metrics,
            duration=trial.duration.total_seconds(),
        )
    return ours
