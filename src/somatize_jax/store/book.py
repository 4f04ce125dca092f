"""What a journal's entries add up to. docs/store.md describes each kind of entry."""

import collections
import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from somatize_jax.reason import Kind, Reason
from somatize_jax.space import Point, Space
from somatize_jax.state import State
from somatize_jax.trials.trial import Trial

Entry = dict[str, Any]


@dataclasses.dataclass(slots=True)
class Row:
    """One trial."""

    point: Point | str  # its name, until someone reads it
    state: State = State.PENDING
    attempt: int = 0
    worker: str | None = None
    deaths: int = 0  # of its workers, since it last got further
    reports: dict[str, dict[Any, float]] = dataclasses.field(default_factory=dict)  # by label
    furthest: int = 0
    seconds: float = 0.0
    started: float | None = None
    ending: Entry | None = None

    def curve(self, metric: str) -> list[float]:
        """A metric's reports, in order."""
        return list(self.reports.get(metric, {}).values())

    @property
    def scores(self) -> list[float] | None:
        """The score on each objective, if it has ended with one."""
        scores = self.ending and self.ending.get("scores")
        return list(map(float, scores)) if scores else None

    @property
    def score(self) -> float | tuple[float, ...] | None:
        """`scores` as users see them."""
        scores = self.scores
        return None if scores is None else tuple(scores) if len(scores) > 1 else scores[0]

    @property
    def reason(self) -> Reason | None:
        """Why it was pruned or stopped."""
        if not (why := self.ending and self.ending.get("reason")):
            return None
        bar = None if why["bar"] is None else float(why["bar"])
        return Reason(Kind(why["kind"]), why["step"], float(why["value"]), bar, why["count"])


class Book:
    """Every trial, as of the entries applied so far."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.rows: dict[int, Row] = {}
        self.pending: set[int] = set()
        self.running: set[int] = set()
        self.ended: list[int] = []
        """In the order in which they ended. It only grows, until a retry replaces it."""
        self.sampled = 0
        """How many points came from the sampler, and not from the queue."""
        self.queued: collections.Counter[str] = collections.Counter()
        self.settings: Entry = {}

    def apply(self, entry: Entry) -> None:
        """Take in the next entry."""
        getattr(self, f"_on_{entry['do']}")(entry)

    def holds(self, index: int, attempt: int) -> bool:
        """Whether this attempt at a trial is the one that is running."""
        return index in self.running and self.rows[index].attempt == attempt

    def point(self, index: int) -> Point:
        """A trial's point."""
        row = self.rows[index]
        if isinstance(row.point, str):
            row.point = self.space.read(row.point)
        return row.point

    def trial(self, index: int) -> Trial:
        """A trial, as plain data."""
        row = self.rows[index]
        ending = row.ending or {}
        return Trial(
            index=index,
            params=self.point(index),
            state=row.state,
            score=row.score,
            metrics={metric: row.curve(metric) for metric in row.reports},
            duration=row.seconds,
            started=row.started,
            reason=row.reason,
            error=ending.get("error"),
            fold_scores=list(map(float, ending.get("fold_scores", ()))),
        )

    def scores(self, indices: Any, objectives: int) -> np.ndarray:
        """`[trials, objectives]`, with NaN for a trial that has none."""
        blank = [math.nan] * objectives
        return np.array([self.rows[at].scores or blank for at in indices]).reshape(-1, objectives)

    def _on_open(self, entry: Entry) -> None:
        self.settings = entry

    def _on_queue(self, entry: Entry) -> None:
        self.pending.add(self._new(entry))
        self.queued[str(entry["point"])] += 1

    def _on_start(self, entry: Entry) -> None:
        index = entry["trial"]
        if "point" in entry:
            self._new(entry)
            self.sampled += 1
        row = self.rows[index]
        row.state, row.attempt, row.worker = State.RUNNING, row.attempt + 1, entry["worker"]
        row.started = entry.get("time")
        self.pending.discard(index)
        self.running.add(index)

    def _on_report(self, entry: Entry) -> None:
        row, label = self.rows[entry["trial"]], entry["step"]
        reports = row.reports.setdefault(entry["metric"], {})
        while label in reports:
            reports.popitem()
        reports[label] = float(entry["value"])
        if len(reports) > row.furthest:
            row.furthest, row.deaths = len(reports), 0

    def _on_back(self, entry: Entry) -> None:
        self._stop(entry, State.PENDING).deaths += entry["died"]
        self.pending.add(entry["trial"])

    def _on_end(self, entry: Entry) -> None:
        row = self._stop(entry, _STATES[entry["state"]])
        row.ending = entry
        self.ended.append(entry["trial"])
        if "metrics" in entry:
            for metric, values in entry.pop("metrics").items():
                row.reports[metric] = dict(enumerate(map(float, values)))

    def _on_retry(self, entry: Entry) -> None:
        again = set(entry["trials"])
        for index in again:
            row = self.rows[index]
            row.state, row.ending, row.deaths = State.PENDING, None, 0
        self.pending |= again
        self.ended = [index for index in self.ended if index not in again]

    def _new(self, entry: Entry) -> int:
        if entry["trial"] != len(self.rows):
            raise KeyError(f"trial {entry['trial']} is out of order")
        self.rows[entry["trial"]] = Row(entry["point"])
        return entry["trial"]

    def _stop(self, entry: Entry, state: State) -> Row:
        self.running.remove(entry["trial"])
        row = self.rows[entry["trial"]]
        row.state, row.seconds = state, row.seconds + entry["seconds"]
        return row


class Bookmark:
    """How far a reader has followed the trials that have ended, so that it reads each once."""

    def __init__(self) -> None:
        self._ended: list[int] | None = None
        self._read = 0

    def lost(self, book: Book) -> bool:
        """Whether to forget what was read, since a retry has changed it. It then starts again."""
        if lost := self._ended is not book.ended:
            self._ended, self._read = book.ended, 0
        return lost

    @contextlib.contextmanager
    def news(self, book: Book) -> Iterator[list[int]]:
        """The trials that have ended since last time. After Ctrl-C inside, they are given again."""
        new = book.ended[self._read :]
        yield new
        self._read += len(new)


_STATES = {str(state): state for state in State}


def number(value: float | None) -> float | str | None:
    """A float as JSON can hold it: NaN and the infinities as text."""
    return value if value is None or math.isfinite(value) else str(value)


def ending(index: int, state: State, seconds: float, scores: Any, reason: Reason | None) -> Entry:
    """The entry that ends a trial."""
    entry: Entry = {"do": "end", "trial": index, "state": state, "seconds": round(seconds, 6)}
    if scores is not None:
        entry["scores"] = list(map(number, scores))
    if reason:
        entry["reason"] = vars(reason) | {"value": number(reason.value), "bar": number(reason.bar)}
    return entry
