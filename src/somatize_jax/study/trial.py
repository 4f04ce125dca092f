"""A trial while it runs."""

import contextlib
import os
import pathlib
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from somatize_jax import splitmix
from somatize_jax._util import checks
from somatize_jax._util.scores import floats
from somatize_jax.errors import Pruned, ScoreError, StoreError, StudyError
from somatize_jax.reason import Reason
from somatize_jax.space import Point
from somatize_jax.state import State
from somatize_jax.store.book import Book
from somatize_jax.store.journal import Journal
from somatize_jax.study.desk import Desk, Verdict
from somatize_jax.study.events import TrialMetric
from somatize_jax.study.signals import orderly_exit


class Outcome(NamedTuple):
    """How a trial ended. Pending hands it back."""

    state: State
    scores: list[float] | None = None
    reason: Reason | None = None
    error: str | None = None
    died: bool = False


class Owner(Protocol):
    """What a trial needs of whoever claimed it."""

    def settle(
        self, trial: "LiveTrial", outcome: Outcome, cause: BaseException | None = None
    ) -> None:
        """Record how it ended."""

    def heard(self, report: TrialMetric) -> None:
        """Take note of a report."""


class Claim(NamedTuple):
    """One attempt at a trial."""

    index: int  # type: ignore[assignment]
    attempt: int
    params: Point
    last_step: int | None
    key: splitmix.Key  # of the study's seed
    home: Callable[[], pathlib.Path]  # the folder that holds each trial's own


class LiveTrial:
    """What `study.ask` gives. `with trial:` records how the block ended."""

    def __init__(self, claim: Claim, desk: Desk, owner: Owner) -> None:
        self.index, self.params = claim.index, claim.params
        self.attempt = claim.attempt
        """1 the first time that the trial is run, 2 the next, and so on."""
        self.last_step = claim.last_step
        """The label of its latest report of the objective, in any attempt, or None."""
        self.began, self.settled = time.perf_counter(), False
        self._claim, self._desk, self._owner, self._pid = claim, desk, owner, os.getpid()
        self._verdict: Verdict | None = None

    def __repr__(self) -> str:
        return f"LiveTrial({self.index}, {self.params})"

    def __reduce__(self) -> tuple[Any, ...]:
        home = self._claim.home().resolve
        return _elsewhere, (self._claim._replace(home=home), *self._desk.for_elsewhere(self.index))

    @property
    def seed(self) -> int:
        """A seed below 2^32 for the model's own randomness, the same on every attempt."""
        path = np.array([1, self.index], np.uint32)
        return splitmix.seed(splitmix.descend.on_host_unoptimized(self._claim.key, path)) % 2**32

    @property
    def dir(self) -> pathlib.Path:
        """A folder of its own for checkpoints, which every attempt shares."""
        folder = self._claim.home() / str(self.index)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def report_metric(self, name: str, value: Any, step: int | None = None) -> None:
        """Record a value, and raise `Pruned` if the trial should end here.

        `step` is the report's label, and by default one more than the last. Giving a label again
        replaces that report and the later ones.
        """
        if self.settled:
            raise StudyError(f"trial {self.index} has ended, so it cannot report.")
        if not isinstance(name, str):
            raise ScoreError(f"report_metric takes a name and then a value, not {name!r} first.")
        if step is not None:
            step = checks.whole(step, "a report's step", ScoreError, -(2**53), 2**53)
        (score,) = scores_of(value, 1)
        label, verdict = self._desk.report(self.index, self.attempt, name, score, step)
        if not verdict or verdict[0] is not State.PENDING:
            self.last_step = label if name == self._desk.rules.watched else self.last_step
            self._owner.heard(TrialMetric(self.index, name, score, label))
        if verdict:
            self._verdict = verdict
            raise Pruned(verdict[1] or "another worker has taken this trial over")

    def outcome(self, returned: Any = None, raised: BaseException | None = None) -> Outcome:
        """How it has ended, given what its code returned or raised."""
        if raised is None or isinstance(raised, Pruned):
            state, reason = self._verdict or (State.PRUNED if raised else State.COMPLETED, None)
            names = self._desk.rules.objectives.names
            if isinstance(returned, Mapping):
                if missing := [name for name in names if name not in returned]:
                    raise ScoreError(
                        f"the scores {list(returned)} lack the objective {missing[0]!r}."
                    )
                returned = [returned[name] for name in names]
            return Outcome(
                state, None if returned is None else scores_of(returned, len(names)), reason
            )
        if isinstance(raised, StoreError) or not isinstance(raised, Exception):
            return Outcome(State.PENDING)  # through no fault of its own
        return Outcome(State.FAILED, error="".join(traceback.format_exception(raised)))

    def __enter__(self) -> "LiveTrial":
        self._signals = contextlib.ExitStack()
        if self._desk.journal.folder:
            self._signals.enter_context(orderly_exit())
        return self

    def __exit__(self, _: Any, raised: BaseException | None, __: Any) -> bool:
        with self._signals:
            if self.settled or os.getpid() != self._pid:
                return isinstance(raised, Pruned)
            outcome = self.outcome(raised=raised)
            self._owner.settle(self, outcome, raised)
            return outcome.state is not State.PENDING or isinstance(raised, Pruned)


class Absent:
    """Stands in for the owner in another process, and keeps the reports to take back to it."""

    def __init__(self) -> None:
        self.reports: list[TrialMetric] = []

    def settle(
        self, trial: LiveTrial, outcome: Outcome, cause: BaseException | None = None
    ) -> None:
        """Refuse, since only the study can."""
        raise StudyError("a trial in another process cannot end itself. Return from the objective.")

    def heard(self, report: TrialMetric) -> None:
        """Keep a report."""
        self.reports.append(report)


def run(
    objective: Callable[[LiveTrial], Any], trial: LiveTrial
) -> tuple[Outcome, list[TrialMetric]]:
    """An executor's task: how the objective ended, and the reports that its study has not heard."""
    try:
        outcome = trial.outcome(objective(trial))
    except StoreError:
        raise
    except Exception as error:
        outcome = trial.outcome(raised=error)
    return outcome, trial._owner.reports if isinstance(trial._owner, Absent) else []


def _elsewhere(claim: Claim, rules: Any, steps: int | None, record: Journal | Book) -> LiveTrial:
    return LiveTrial(
        claim, Desk(rules, steps, Journal(record) if isinstance(record, Book) else record), Absent()
    )


def scores_of(value: Any, count: int) -> list[float]:
    """`count` floats, from numbers of any kind."""
    scores = [value] if type(value) is float else floats(value).ravel().tolist()
    if len(scores) != count:
        raise ScoreError(f"{len(scores)} numbers were given where {count} belong.")
    return scores
