"""Studies converted to Optuna's, and from them.

What Optuna has no place for, such as a rule or a second metric, goes in a system attribute of the
study or the trial, from which `from_optuna` takes it back.
"""

import datetime
import json
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from somatize_jax._util.extras import need
from somatize_jax.errors import SpaceError, StudyError
from somatize_jax.interop.distributions import (
    CONSTRAINTS,
    ENDED,
    STATES,
    THEIRS,
    constraints_of,
    distribution_of,
    point_of,
    space_of,
    with_choices,
)
from somatize_jax.report.results import Results
from somatize_jax.space import Point, Space, carry
from somatize_jax.state import State
from somatize_jax.store import spaces
from somatize_jax.store.state import for_json
from somatize_jax.study import Study
from somatize_jax.study.reporter import read_notes
from somatize_jax.trials.constraints import Bound
from somatize_jax.trials.objectives import Objectives
from somatize_jax.trials.scoring import violations
from somatize_jax.trials.table import TrialTable

optuna = need("optuna", "optuna")

_OURS = "somatize_jax:record"


def to_optuna(results: Results, storage: Any = None, study_name: str | None = None) -> Any:
    """Write the ended trials of a study or a sweep to an Optuna study.

    Args:
        results: A `Study`, or what `sweep` returned.
        storage: An Optuna storage or its URL, which `optuna-dashboard` can then open. It gets the
            names of options that are tuples or objects, since it could not hold them.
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
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        warnings.filterwarnings("ignore", "Choices for a categorical distribution")
        if not results.objectives.unnamed:
            study.set_metric_names(list(results.objectives.names))
        study.add_trials(results._read(lambda table: _ended_trials(table, storage is not None)))
    bounds = results._read(lambda table: table.constraints.for_json())
    record = json.dumps(spaces.for_json(results.space) | {"constraints": bounds})
    study._storage.set_study_system_attr(study._study_id, _OURS, record)
    return study


def _ended_trials(table: TrialTable, stored: bool) -> list[Any]:
    rows = np.flatnonzero(table.states > State.RUNNING.code).tolist()
    known = {
        space: [distribution_of(knob, stored) for knob in space.knobs]
        for space in set(map(table.points.space_of, rows))
    }
    return [_frozen(table, row, known[table.points.space_of(row)]) for row in rows]


def _frozen(table: TrialTable, row: int, distributions: list[Any]) -> Any:
    """A trial as Optuna's, given each knob's distribution."""
    trial, objectives = table.trial(row), table.objectives.names
    knobs = zip(trial.params.layout, distributions, trial.params.numbers, strict=True)
    active = {slot.name: (theirs, x) for slot, theirs, x in knobs if not math.isnan(x)}
    scores = np.ravel(np.nan if trial.score is None else trial.score)
    state = State.FAILED if trial.state is State.DISCARDED else trial.state
    scored = state is not State.FAILED and not np.isnan(scores).any()

    curves = {}
    for metric, values in trial.metrics.items():
        column = table.curves.get((metric, None))
        labels = column.labels(row).tolist() if column and column.has(row) else range(len(values))
        curves[metric] = dict(zip(labels, values, strict=False))
    reported = curves.pop(objectives[0], {}) if len(objectives) == 1 else {}
    causes = {key: str(why) for key in ("reason", "error") if (why := getattr(trial, key))}
    record = {
        "metrics": {name: [list(x), for_json(x.values())] for name, x in curves.items()},
        "causes": [key for key in causes if key not in trial.notes],
        "message": trial.error or table.messages.get(row) or causes.get("reason", ""),
    }
    theirs = optuna.trial.create_trial(
        state=next(theirs for theirs, ours in STATES.items() if ours is state),
        params={name: theirs.to_external_repr(x) for name, (theirs, x) in active.items()},
        distributions={name: theirs for name, (theirs, _) in active.items()},
        values=scores.tolist() if scored else None,
        intermediate_values=reported,
        user_attrs={**causes, **trial.notes},
        system_attrs={_OURS: record} | _constraint_attributes(table, row),
    )
    theirs.datetime_start = start = datetime.datetime.fromtimestamp(trial.started or 0)
    theirs.datetime_complete = start + datetime.timedelta(seconds=trial.duration)
    return theirs


def _constraint_attributes(table: TrialTable, row: int) -> dict[str, Any]:
    """By name, unless they came as a list, or this Optuna has only lists."""
    past = np.nan_to_num(violations(table, np.array([row]))[0], nan=1).tolist()
    named = dict(zip(map(_constraint_name, table.constraints.bounds), past, strict=True))
    positions = [f"constraint_{position}" for position in range(len(past))]
    if past and set(named) == set(positions):
        return {CONSTRAINTS: [named[name] for name in positions]}
    if past and not hasattr(optuna.Trial, "set_constraint"):
        return {CONSTRAINTS: past}
    return {f"{CONSTRAINTS}:{name}": value for name, value in named.items()}


def _constraint_name(bound: Bound) -> str:
    return bound.metric if (bound.sign, bound.limit) == (1, 0) else str(bound)


def from_optuna(study: Any, space: Space | None = None, **settings: Any) -> Study:
    """Make a `Study` that starts with an Optuna study's ended trials, and so learns from them.

    A trial keeps its own parameters, even if it lacks some or one is out of range. Each of the
    study's constraints becomes a metric that must be 0 or less, which new trials must give too.

    Args:
        study: The Optuna study.
        space: The knobs. The default is the space that its trials span.
        **settings: Other arguments of `Study`. `n_trials` counts the old trials too. If
            `constraints` leaves one out, a trial that breaks it comes over as pruned.

    Returns:
        The study.

    Raises:
        SpaceError: If no space can be made of the trials, one has a parameter that is not in
            `space`, or `space` has a new knob with no default.

    Examples:
        >>> old = optuna.create_study()
        >>> old.optimize(lambda trial: trial.suggest_int("x", 0, 4), n_trials=3)
        >>> from_optuna(old).best_trial.score == old.best_value
        True
    """
    trials = study.get_trials(deepcopy=False, states=ENDED)
    record = json.loads(study._storage.get_study_system_attrs(study._study_id).get(_OURS, "{}"))
    space = space or _space(trials, record)
    goals = [direction.name for direction in study.directions]
    objectives = list(zip(study.metric_names, goals, strict=True)) if study.metric_names else goals
    settings = {"name": study.study_name, "objectives": objectives} | settings
    names = Objectives.of(settings["objectives"]).names
    bounds = {name: (None, 0) for trial in trials for name in _own_constraints(trial, names)}
    ours = Study(space, **{"constraints": bounds | record.get("constraints", {})} | settings)
    is_new = set(ours.space.names()).difference(*(trial.params for trial in trials))
    lacks_values = is_new - carry.defaults(ours.space).keys()
    for trial in trials:
        try:
            point, own_space = point_of(trial, ours.space)
            if own_space is not None and lacks_values and trial.state is THEIRS.COMPLETE:
                _refuse_new_knobs(point, own_space, ours.space, lacks_values)
        except SpaceError as error:
            if trial.state is THEIRS.FAIL:
                continue
            raise SpaceError(
                f"Optuna's trial {trial.number} does not fit the space: {error}"
            ) from None
        ours._request(point, point, _ending(trial, ours), own_space)
    return ours


def _space(trials: list[Any], record: dict[str, Any]) -> Space:
    """The space that `to_optuna` recorded, unless Optuna has added parameters since."""
    since = [trial for trial in trials if _OURS not in trial.system_attrs]
    recorded = spaces.rebuilt(record) if record else Space()
    if len(recorded) and all(trial.params.keys() <= set(recorded.names()) for trial in since):
        return Space([with_choices(knob, trials) for knob in recorded.knobs], recorded.layout.rules)
    if not any(trial.params for trial in trials):
        raise SpaceError("the Optuna study has no ended trial to take a space from. Pass space=.")
    return space_of(trials)


def _refuse_new_knobs(point: Point, own: Space, space: Space, new: set[str]) -> None:
    numbers = carry.carried(point, own, space, {}, 0).numbers
    if active := new.intersection(Point(space.layout, numbers)):
        raise SpaceError(
            f"no trial has {min(active)!r}. Give that knob default=, its value in them."
        )


def _own_constraints(trial: Any, objectives: Sequence[str]) -> dict[str, float]:
    """A trial's constraints as metrics, unless `to_optuna` made them of its metrics."""
    found = {} if _OURS in trial.system_attrs else constraints_of(trial)
    return {f"{name}_constraint" if name in objectives else name: x for name, x in found.items()}


def _ending(trial: Any, ours: Study) -> dict[str, Any]:
    record, state = trial.system_attrs.get(_OURS, {}), STATES[trial.state]
    message = record.get("message") or trial.system_attrs.get("fail_reason", "")
    metrics: dict[str, Any] = {
        name: dict(zip(labels, map(float, values), strict=True))
        for name, (labels, values) in record.get("metrics", {}).items()
    }
    if trial.intermediate_values:
        metrics[ours.objectives.names[0]] = trial.intermediate_values

    own = _own_constraints(trial, ours.objectives.names)
    bounded = ours._table.constraints.metrics
    metrics |= {name: [value] for name, value in own.items()}
    if state is State.COMPLETED:
        for name in bounded:
            if name not in metrics and name not in ours.objectives.names:
                metrics[name] = [_unmeasured(ours, name)]
        if not all(value <= 0 for name, value in own.items() if name not in bounded):
            state, message = State.PRUNED, "it breaks a constraint of the Optuna study"

    causes = record.get("causes", ())
    notes = {name: _note(x) for name, x in trial.user_attrs.items() if name not in causes}
    seconds = max(trial.duration.total_seconds(), 0)
    return ours._ending(trial.values, state, metrics, seconds, message, notes)


def _unmeasured(ours: Study, metric: str) -> float:
    """Optuna takes a constraint that a trial never set to be met. A bound of ours is not."""
    return 0.0 if Bound(metric, 1, 0) in ours._table.constraints.bounds else math.nan


def _note(value: object) -> object:
    """A user attribute, or its text if JSON cannot hold it."""
    try:
        return read_notes({"value": value})["value"]
    except StudyError:
        return repr(value)
