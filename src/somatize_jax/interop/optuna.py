"""Studies converted to Optuna's, and from them."""

import datetime
from typing import Any

import numpy as np

from somatize_jax.errors import SpaceError
from somatize_jax.extras import need
from somatize_jax.interop.distributions import (
    STATES,
    THEIRS,
    choices_of,
    distribution_of,
    space_of,
)
from somatize_jax.results import Results
from somatize_jax.space import Space
from somatize_jax.state import State
from somatize_jax.study import Study

optuna = need("optuna", "optuna")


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
        {v: k for k, v in STATES.items()},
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
    trials = study.get_trials(deepcopy=False, states=(THEIRS.COMPLETE, THEIRS.PRUNED, THEIRS.FAIL))
    whole = [trial for trial in trials if trial.state is not THEIRS.FAIL]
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
            if trial.state is THEIRS.FAIL:
                continue
            raise SpaceError(
                f"Optuna's trial {trial.number} does not fit the space: {error}"
            ) from None
        curve = [trial.intermediate_values[step] for step in sorted(trial.intermediate_values)]
        metrics = {ours.objectives.names[0]: curve} if curve else {}
        ours.add(
            point,
            trial.values,
            state=STATES[trial.state],
            metrics=metrics,
            duration=trial.duration.total_seconds(),
        )
    return ours
