"""Digests of what a stored `SearchCV` fitted, so that no other search takes its scores."""

import inspect
from collections.abc import Mapping
from typing import Any

from somatize_jax._sweep.fingerprint import of_objects
from somatize_jax.errors import StoreError
from somatize_jax.space import Point
from somatize_jax.study import Study

_NOTE = "fingerprint"
_CHANGE_NO_SCORE = "n_jobs", "verbose", "memory"


def of(search: Any, X: Any, y: Any, splits: list[Any], routed: Any) -> dict[str, str]:
    """A digest of each thing that the scores depend on, beside the points."""
    parts = {
        "estimator": search.estimator,
        "data": [X, y, routed.estimator.fit, routed.scorer.score],
        "folds": splits,
        "scoring": search.scoring,
    }
    return {name: _digest(part) for name, part in parts.items()}


def notes(source: Mapping[str, str], point: Point) -> dict[str, Any]:
    """What a trial notes: the search's digests, and one of each object in its point."""
    return {_NOTE: {**source, **_of_options(point)}}


def refuse_another(study: Study, source: Mapping[str, str], store: object) -> None:
    """Raise if any trial in a study's folder was fitted otherwise than it would be now."""
    for trial in study.trials:
        noted = trial.notes.get(_NOTE)
        if noted is None and trial.score is not None and trial.seed is not None:
            raise StoreError(
                f"{store} holds a study that SearchCV did not run. Use another folder."
            )
        for name, digest in {**source, **_of_options(trial.params)}.items():
            if noted and noted.get(name, digest) != digest:
                advice = " A splitter that shuffles needs a seed." if name == "folds" else ""
                raise StoreError(
                    f"the {name} of trial {trial.index} in {store} differed from this search's, so "
                    f"their scores cannot be compared. Use the same, or another folder.{advice}"
                )


def _of_options(point: Point) -> dict[str, str]:
    """One that has left the space is only a name, and cannot be checked."""
    return {
        f"option {name!r} for {knob!r}": _digest(point[knob])
        for knob, name in point.named.items()
        if point.layout[point.layout.position(knob)].objects and point[knob] is not name
    }


def _digest(value: object) -> str:
    return of_objects([_described(value)])


def _described(value: Any) -> object:
    """A value in the terms that `of_objects` reads. It does not look into a library's objects."""
    if isinstance(value, Mapping):
        return {key: _described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_described, value))
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, type):
        return [value.__qualname__, value]
    if hasattr(value, "get_params"):
        return [_described(type(value)), _described(_settings(value))]
    if hasattr(value, "tocsr"):
        rows = value.tocsr()
        return [rows.shape, rows.indptr, rows.indices, rows.data]
    if hasattr(value, "_score_func"):  # from `make_scorer`
        return [repr(value).partition(" at 0x")[0], value._score_func, _described(value._kwargs)]
    if hasattr(value, "split") and hasattr(value, "get_n_splits"):
        return repr(value)
    return value


def _settings(estimator: Any) -> dict[str, object]:
    """The parameters that were set, so that a release which adds others changes no digest."""
    declared = inspect.signature(type(estimator).__init__).parameters
    return {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if name not in _CHANGE_NO_SCORE
        and not (name in declared and repr(declared[name].default) == repr(value))
    }
