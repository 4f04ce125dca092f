"""`finished`, in any of its forms, as a `History` that suits a space and a sampler."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from somatize_jax import x64
from somatize_jax._util.scores import floats, same
from somatize_jax.errors import HistoryError, SpaceError
from somatize_jax.sampler.history import History
from somatize_jax.space import Point, Points, Space
from somatize_jax.state import State

_LAST = threading.local()


def history_of(finished: Any, space: Space, objectives: int) -> History:
    """`finished` as a history, refused if it is from another space or has other objectives."""
    history = finished if isinstance(finished, History) else _of_pairs(finished, space, objectives)
    if history.space is not space:
        if history.space.layout != space.layout:
            difference = history.space.layout.difference(space.layout)
            raise HistoryError(f"the history is from another space: {difference}.")
        if not x64.traced(space, history.space):
            for theirs, ours in zip(history.space.knobs, space.knobs, strict=True):
                if theirs != ours:
                    raise HistoryError(
                        f"the history is from another space: its knob {ours.slot.name!r} is "
                        f"{theirs}, not {ours}."
                    )
    known = type(history.size) is int or not x64.traced(history.size)
    if history.shape.objectives != objectives:
        if known and not history.size:
            return History.empty(space, history.capacity, objectives)
        raise HistoryError(
            f"the sampler has {objectives} goals, but the history has "
            f"{history.shape.objectives} scores for each trial."
        )
    if known:
        history.refuse_overflow()
    return history


def _of_pairs(finished: Any, space: Space, objectives: int) -> History:
    """A loop passes a list that grows, so only the pairs that differ from last time are read."""
    if not isinstance(finished, Iterable) or isinstance(finished, Mapping | str):
        raise HistoryError(f"finished is a History or a list of (point, score), not {finished!r}.")
    pairs = finished if type(finished) is list else list(finished)
    seen: list[Any]
    seen, history = getattr(_LAST, "read", ([], None))
    if history is None or history.space is not space or history.shape.objectives != objectives:
        seen, history = [], History.empty(space, objectives=objectives)
    kept = len(seen)
    while not same(seen if kept == len(seen) else seen[:kept], pairs[:kept]):
        kept = max(0, kept - max(16, len(seen) - kept))
    if kept < len(seen) and len(pairs) <= history.capacity // 2:  # a fresh one would be smaller
        kept, history = 0, History.empty(space, None, objectives)
    elif kept < len(seen):
        history = history.first(kept)
    new = [_settled(pair, at, space, objectives) for at, pair in enumerate(pairs[kept:], kept)]
    if len(new) == 1:
        history = history.add(*new[0])
    elif new:
        blank = np.nan if objectives == 1 else (np.nan,) * objectives
        states = [(State.RUNNING if score is None else State.COMPLETED).code for _, score in new]
        points = Points.stack(space.layout, [point for point, _ in new], (len(new),))
        scores = np.array([blank if score is None else score for _, score in new])
        history = history.add(points, scores, np.array(states))
    if not x64.traced(space):
        seen[kept:] = new
        _LAST.read = seen, history
    return history


def _settled(pair: Any, at: int, space: Space, objectives: int) -> tuple[Point, Any]:
    """A pair that cannot change: the very one that was given, if that is so of it."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise HistoryError(f"finished[{at}] must be (point, score), not {pair!r}.")
    point, score = pair
    if type(point) is not Point or point.layout is not space.layout:
        try:
            point = space.point(point)
        except SpaceError as error:
            raise HistoryError(f"finished[{at}] is from another space: {error}") from None
    if score is not None and not (isinstance(score, float) and objectives == 1):
        values = floats(score).ravel().tolist()
        if len(values) != objectives:
            raise HistoryError(f"finished[{at}] has {len(values)} scores, for {objectives} goals.")
        score = values[0] if objectives == 1 else tuple(values)
    return pair if type(pair) is tuple and pair[0] is point and pair[1] is score else (point, score)
