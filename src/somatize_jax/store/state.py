"""Replaying a journal's entries into a table of trials, and making the entries that end trials.

Applying an entry twice in a row does no more than applying it once. So if Ctrl-C comes in the
middle of one, the journal simply applies it again.
"""

import collections
import json
import math
from collections.abc import Iterable, Sequence
from types import UnionType
from typing import Any

import numpy as np

from somatize_jax import reason
from somatize_jax._util.waiting import LOG
from somatize_jax.reason import Kind
from somatize_jax.space import Point
from somatize_jax.state import STATES, State
from somatize_jax.store import spaces
from somatize_jax.trials.constraints import Constraints
from somatize_jax.trials.table import TrialTable

Entry = dict[str, Any]
"""One line of a journal, as docs/store.md describes it."""

_ENDED = {str(state): state.code for state in (State.COMPLETED, State.PRUNED, State.FAILED)}
_SETTINGS: dict[str, type | UnionType] = {
    "n_trials": int | None,
    "sampler": str | None,
    "seed": int,
}


class JournalState:
    """The table, and who holds which trial, as of the entries applied so far.

    Attributes:
        running: The worker that holds each running trial. None for one that is being added.
        attempts: How often each trial has been started.
        deaths: How often a trial's worker has died since the trial last got further.
        requests: The trials that came from each distinct call of `enqueue` or `add`.
        settings: The latest entry with a study's settings.
        warm_start: The latest entry with a related search's trials, if any.
        stopped: Whether the study has been told to stop, and no new run has begun since.
        stops: How often it has been told to.
        space_changed_at: How many trials had ended when a run last began on another space.
    """

    def __init__(self, table: TrialTable) -> None:
        self.table = table
        self.pending: set[int] = set()
        self.running: dict[int, str | None] = {}
        self.attempts: collections.Counter[int] = collections.Counter()
        self.deaths: collections.Counter[int] = collections.Counter()
        self.requests: dict[str, set[int]] = collections.defaultdict(set)
        self.settings: Entry = {}
        self.warm_start: Entry | None = None
        self.stopped, self.stops, self.space_changed_at = False, 0, 0
        self._queued: dict[int, str] = {}  # the names of the points that no sampler chose
        self._furthest: dict[int, int] = {}

    @property
    def sampled(self) -> int:
        """How many points came from the sampler."""
        return self.table.size - len(self._queued)

    def holds(self, index: int, attempt: int) -> bool:
        """Whether this attempt at a trial is the one that is running."""
        return index in self.running and self.attempts[index] == attempt

    def apply(self, entry: Entry) -> None:
        """Take in the next entry."""
        getattr(self, f"_on_{entry['do']}")(entry)

    def _on_open(self, entry: Entry) -> None:
        for key, kind in _SETTINGS.items():
            if not isinstance(entry[key], kind):
                raise ValueError(f"{key} cannot be {entry[key]!r}")
        Constraints.of(entry.get("constraints"))
        if entry.get("space", 0) not in range(len(self.table.points.spaces)):
            raise ValueError(f"there is no space {entry['space']!r}")
        if entry.get("space", 0) != self.settings.get("space", 0):
            self.space_changed_at = self.table.n_committed
        self.settings = entry

    def _on_space(self, entry: Entry) -> None:
        self.table.points.declare(entry["number"], spaces.rebuilt(entry))

    def _on_warm(self, entry: Entry) -> None:
        self.warm_start = entry

    def _on_stop(self, entry: Entry) -> None:
        self.stops += not self.stopped
        self.stopped = True

    def _on_resume(self, entry: Entry) -> None:
        self.stopped = False

    def _on_note(self, entry: Entry) -> None:
        self.table.notes.setdefault(self._known(entry["trial"]), {}).update(entry["notes"])

    def _on_discard(self, entry: Entry) -> None:
        index = self._known(entry["trial"])
        self.pending.discard(index)
        self.running.pop(index, None)
        self.table.discard(index, str(entry["why"]))

    def _on_queue(self, entry: Entry) -> None:
        if self._is_in(State.PENDING, entry):
            index, name = entry["trial"], str(entry.get("asked", entry["point"]))
            self.pending.add(index)
            self._queued[index] = name
            self.requests[name].add(index)

    def _on_start(self, entry: Entry) -> None:
        if self._is_in(State.PENDING, entry):
            index, table = entry["trial"], self.table
            if "moved" in entry:
                table.points.place(index, entry["point"], entry.get("space", 0))
            if entry["worker"] and not table.seeded[index]:
                table.seeds[index] = entry.get("seed", self.settings.get("seed", 0))
                table.seeded[index] = True
            if index not in self.running:
                attempt, worker = self.attempts[index] + 1, entry["worker"] and str(entry["worker"])
                self.attempts[index], self.running[index] = attempt, worker
            self.pending.discard(index)
            if self.attempts[index] > 1:
                self._inherit(index, not entry.get("same", False))
            table.started[index] = entry.get("time") or 0
            table.states[index] = State.RUNNING.code

    def _on_report(self, entry: Entry) -> None:
        if not self._is_in(State.RUNNING, entry):
            return
        index, label, value = entry["trial"], int(entry["step"]), _number(entry["value"])
        column = self.table.curve(entry["metric"], entry.get("fold"))
        position, last = column.lengths.item(index), column.last_label(index)
        if "keep" in entry:
            position = min(position, max(entry["keep"], 0))
        elif last is not None and label <= last:
            position = next(iter(np.flatnonzero(column.labels(index) == label).tolist()), position)
        if "restart" in entry:
            self._drop_inherited(index)
        column.append(index, position, label, value)
        if self.attempts[index] > 1:
            column.inherited[index] = False
            if self.deaths[index] and self._progress(index) > self._furthest[index]:
                del self.deaths[index]

    def _on_back(self, entry: Entry) -> None:
        if self._is_in(State.RUNNING, entry):
            index = entry["trial"]
            self._furthest[index] = max(self._furthest.get(index, 0), self._progress(index))
            self._inherit(index, True)
            self.pending.add(index)
            if index in self.running:
                self.deaths[index] += entry["died"]
            self._stop(entry, State.PENDING.code)

    def _on_end(self, entry: Entry) -> None:
        index, table = entry["trial"], self.table
        added = "metrics" in entry
        if not self._is_in(State.RUNNING, entry) or (added and self.running.get(index)):
            return
        scores = list(map(_number, entry.get("scores", ())))
        if scores and len(scores) != len(table.objectives.names):
            raise ValueError(f"it needs {len(table.objectives.names)} scores")
        if entry["state"] == "completed" and (not scores or any(map(math.isnan, scores))):
            raise ValueError("a completed trial needs scores")
        if scores:
            table.scores[index], table.scored[index] = scores, True
        self._take_details(index, entry)
        if self.attempts[index] > 1 and entry["state"] != State.FAILED:
            self._inherit(index, False)
        table.commit([index])
        self._stop(entry, _ENDED[entry["state"]])

    def _take_details(self, index: int, entry: Entry) -> None:
        table = self.table
        if why := entry.get("reason"):
            numbers = why["step"], why["value"], why["bar"] or 0, why["count"]
            table.reasons[index] = table.kind_code(why["kind"]), *map(float, numbers)
        if "error" in entry:
            table.errors[index] = str(entry["error"])
        if "message" in entry:
            table.messages[index] = str(entry["message"])
        if "restart" in entry:
            self._drop_inherited(index)
        if "fold_scores" in entry:
            table.fold_scores.assign(index, list(map(float, entry["fold_scores"])))
        if "schedule" in entry:
            legs = [(at, table.points.read(table.space, name)) for at, name in entry["schedule"]]
            table.reschedule(index, legs)
        if "notes" in entry:
            self._on_note(entry)
        if "metrics" in entry:
            for metric, values in entry["metrics"].items():
                labels = entry.get("steps", {}).get(metric)
                table.curve(metric).assign(index, list(map(float, values)), labels or None)
            if index in self._queued:  # by `add`, and not by `enqueue` after all
                self.requests[self._queued[index]].discard(index)
                self.requests[request(self._queued[index], entry)].add(index)

    def _on_retry(self, entry: Entry) -> None:
        rows = self.table.having(State.FAILED, np.array(entry["trials"], int))
        for index in rows.tolist():
            self._inherit(index, True)
            self.pending.add(index)
            del self.deaths[index]
        self.table.reopen(rows)

    def _is_in(self, state: State, entry: Entry) -> bool:
        """Whether an entry's trial is in the state that it expects. A new trial is added.

        If it is not, the entry lost a race through a lock that failed, and its writer has raised.
        """
        index, table = entry["trial"], self.table
        if state is State.RUNNING and index in self.running:
            return True
        if index == table.size and "point" in entry:
            table.append_one(entry["point"], entry.get("space", 0))
            return True
        found = STATES[table.states[self._known(index)]]
        if found is not state:
            LOG.warning(
                "the journal's %r of trial %d is ignored: it is %s", entry["do"], index, found
            )
        return found is state

    def _known(self, index: int) -> int:
        if not 0 <= index < self.table.size:
            raise ValueError(f"there is no trial {index}")
        return index

    def _stop(self, entry: Entry, code: int) -> None:
        index = entry["trial"]
        if index in self.running:
            self.table.durations[index] += entry["seconds"]
            del self.running[index]
        self.table.states[index] = code

    def _progress(self, index: int) -> int:
        return sum(column.lengths.item(index) for column in self.table.curves.values())

    def _inherit(self, index: int, inherited: bool) -> None:
        for column in self.table.curves.values():
            column.inherited[index] = inherited and column.lengths[index] > 0

    def _drop_inherited(self, index: int) -> None:
        for column in self.table.curves.values():
            if column.inherited[index]:
                column.assign(index, [])
                column.inherited[index] = False


def point_fields(table: TrialTable, point: Point) -> Entry:
    """The fields of an entry that hold a point of the table's space."""
    number = table.points.current
    return {"point": point, "space": number} if number else {"point": point}


def request(point: str, end: Entry) -> str:
    """What tells one call of `add` from another."""
    facts = [end.get(key) for key in ("state", "scores", "metrics", "message", "error")]
    return json.dumps([point, *facts, float(end["seconds"])], sort_keys=True)


def for_json(values: Iterable[float]) -> list[float | str]:
    """Floats as JSON can hold them: NaN and the infinities as text."""
    return [value if math.isfinite(value) else str(value) for value in values]


def _number(stored: object) -> float:
    """A float that `for_json` gave."""
    if type(stored) not in (float, int) and stored not in ("nan", "inf", "-inf"):
        raise ValueError(f"{stored!r} is not a number")
    return float(stored)  # type: ignore[arg-type]


def end_entry(
    table: TrialTable,
    index: int,
    state: State,
    seconds: float,
    scores: Sequence[float] | None = None,
    why: np.ndarray | None = None,
) -> Entry:
    """The entry that ends a trial. `why` is a row of `reason.FIELDS`."""
    entry: Entry = {"do": "end", "trial": index, "state": state, "seconds": round(seconds, 6)}
    if scores is not None:
        entry["scores"] = for_json(scores)
    if why is not None and why[reason.CODE]:
        code, step, value, bar, count = why.tolist()
        kind, (value, bar) = table.kinds[int(code)], for_json([value, bar])
        entry["reason"] = {
            "kind": kind,
            "step": int(step),
            "value": value,
            "bar": None if kind == Kind.DIVERGED else bar,
            "count": int(count),
        }
    return entry
