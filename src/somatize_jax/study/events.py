"""What a study tells its listeners. A listener hears of this worker's trials only."""

import dataclasses

from somatize_jax.space import Point
from somatize_jax.trials.trial import Trial


@dataclasses.dataclass(frozen=True)
class Event:
    """Anything that happens in a study."""


@dataclasses.dataclass(frozen=True)
class StudyStarted(Event):
    """This worker is about to ask for its first trial."""

    name: str
    n_trials: int | None


@dataclasses.dataclass(frozen=True)
class TrialStarted(Event):
    """A trial has been claimed."""

    index: int
    params: Point
    attempt: int


@dataclasses.dataclass(frozen=True)
class TrialMetric(Event):
    """A trial has reported."""

    index: int
    name: str
    value: float
    step: int


@dataclasses.dataclass(frozen=True)
class TrialCompleted(Event):
    """A trial has ended with a score that counts."""

    trial: Trial


@dataclasses.dataclass(frozen=True)
class TrialPruned(Event):
    """A trial has been given up on."""

    trial: Trial


@dataclasses.dataclass(frozen=True)
class TrialFailed(Event):
    """A trial has raised, or has killed its worker too often."""

    trial: Trial


@dataclasses.dataclass(frozen=True)
class BestUpdated(Event):
    """A trial has become the best or, with several objectives, has joined the front."""

    trial: Trial


@dataclasses.dataclass(frozen=True)
class StudyProgress(Event):
    """How far all the workers have got, after one of this worker's trials."""

    ended: int
    total: int | None
    best: float | None  # None with several objectives


@dataclasses.dataclass(frozen=True)
class StudyCompleted(Event):
    """Every trial has ended."""

    best_trials: list[Trial]


@dataclasses.dataclass(frozen=True)
class RunStarted(Event):
    """A trial has begun to fit a graph."""

    index: int


@dataclasses.dataclass(frozen=True)
class NodeStarted(Event):
    """A trial has begun to fit a node."""

    index: int
    node: str


@dataclasses.dataclass(frozen=True)
class NodeCompleted(Event):
    """A trial has fitted a node."""

    index: int
    node: str
    seconds: float


@dataclasses.dataclass(frozen=True)
class RunCompleted(Event):
    """A trial has fitted and scored a graph."""

    index: int
    seconds: float
