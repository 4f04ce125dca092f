"""Studies converted to Optuna's, and from them."""

import datetime
import math
from typing import Any

import numpy as np

from somatize_jax._util.extras import need
from somatize_jax.errors import SpaceError
from somatize_jax.interop.distributions import (
    ENDED,
    STATES,
    THEIRS,
    choices_of,
    distribution_of,
    space_of,
)
from somatize_jax.report.results import Results
from somatize_jax.space import Space
from somatize_jax.space.knob import Knob
from somatize_jax.state import State
from somatize_jax.study import Study
from somatize_jax.trials.scoring import violations
from somatize_jax.trials.table import TrialTable

optuna = need("optuna", "optuna")


def to_optuna(results: Results, storage: Any = None, study_name: str | None = None) -> Any:
    """Write the ended trials of a study or a sweep to an Optuna study.

    Args:
        results: A `Study`, or what `sweep` returned.
        storage: An Optuna storage or its URL, which `optuna-dashboard` can then open.
        study_name: Its name there. The default is the study's own.

    Returns:
        The Optuna study.

    Examples:
        >>> study = Study(Space().int("x", 0, 4), objectives="min")
        >>> study.add({"x": 3}, 0.5)
        >>> to_optuna(study).best_params
        {'x': 3}
    """
    study = optuna.create_study(
        storage=storage,
        study_name=study_name or getattr(results, "name", None),
        directions=[f"{goal}imize" for goal in results.objectives.goals],
    )
    for trial in results._read(_ended_trials):
        study.add_trial(trial)
    return study


def _ended_trials(table: TrialTable) -> list[Any]:
    spaces = [table.space, *table.points.spaces]
    knobs = {space: {knob: distribution_of(knob) for knob in space.knobs} for space in spaces}
    return [
        _frozen(table, row, knobs[table.points.space_of(row)])
        for row in np.flatnonzero(table.states > State.RUNNING.code).tolist()
    ]


def _frozen(table: TrialTable, row: int, knobs: dict[Knob, Any]) -> Any:
    """A trial as Optuna's, given each knob's distribution."""
    trial, objectives = table.trial(row), table.objectives.names
    params, distributions = {}, {}
    for (knob, distribution), x in zip(knobs.items(), trial.params.numbers, strict=True):
        if not math.isnan(x):
            slot = knob.slot
            params[slot.name] = choices_of(knob)[int(x)] if slot.options else slot.value(x)
            distributions[slot.name] = distribution
    scores = np.ravel(np.nan if trial.score is None else trial.score)
    state = State.FAILED if trial.state is State.DISCARDED else trial.state
    scored = state is not State.FAILED and not np.isnan(scores).any()
    curve = trial.metrics.get(objectives[0], ()) if len(objectives) == 1 else ()
    column = table.curves.get((objectives[0], None))
    labels = column.labels(row).tolist() if column and column.has(row) else range(len(curve))
    causes = {key: str(why) for key in ("reason", "error") if (why := getattr(trial, key))}
    past = violations(table, np.array([row]))[0]
    theirs = optuna.trial.create_trial(
        state=next(theirs for theirs, ours in STATES.items() if ours is state),
        params=params,
        distributions=distributions,
        values=scores.tolist() if scored else None,
        intermediate_values=dict(zip(labels, curve, strict=False)),
        user_attrs={**causes, **trial.notes},
        system_attrs={"constraints": np.nan_to_num(past, nan=1).tolist()} if len(past) else {},
    )
    theirs.datetime_start = start = datetime.datetime.fromtimestamp(trial.started or 0)
    theirs.datetime_complete = start + datetime.timedelta(seconds=trial.duration)
    return theirs


def from_optuna(study: Any, space: Space | None = None, **settings: Any) -> Study:
    """Make a `Study` that starts with an Optuna study's ended trials, and so learns from them.

    A trial that breaks one of the study's constraints comes over as pruned, so it is never the
    best. A failed trial that lacks a parameter is left out.

    Args:
        study: The Optuna study.
        space: The knobs. The default is the space that its trials span.
        **settings: Other arguments of `Study`. `n_trials` counts the old trials too.

    Returns:
        The study.

    Raises:
        SpaceError: If no space can be made of the trials, or one does not fit `space`.

    Examples:
        >>> old = optuna.create_study()
        >>> old.optimize(lambda trial: trial.suggest_int("x", 0, 4), n_trials=3)
        >>> from_optuna(old).best_trial.score == old.best_value
        True
    """
    trials = study.get_trials(deepcopy=False, states=ENDED)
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
        curve, state, message = trial.intermediate_values, STATES[trial.state], ""
        if state is State.COMPLETED and not _feasible(trial):
            state, message = State.PRUNED, "it breaks a constraint of the Optuna study"
        ours.add(
            point,
            trial.values,
            state=state,
            metrics={ours.objectives.names[0]: curve} if curve else {},
            duration=max(trial.duration.total_seconds(), 0),
            message=message,
        )
    return ours


def _feasible(trial: Any) -> bool:
    """Whether no constraint is above 0, or unknown. Optuna keeps them in a list, or one by one."""
    values = [
        np.ravel(np.array(value, float))
        for key, value in trial.system_attrs.items()
        if key.partition(":")[0] == "constraints"
    ]
    return all((each <= 0).all() for each in values)
