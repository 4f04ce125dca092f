"""What a study tells its listeners. A listener hears of this worker's trials only."""

import dataclasses

from somatize_jax.space import Point
from somatize_jax.trials.trial import Trial


@dataclasses.dataclass(frozen=True)
class Event:
    """Anything that happens in a study."""


@dataclasses.dataclass(frozen=True)
class StudyStarted(Event):
    """This worker is about to ask for its first trial.

    Attributes:
        name: The study's name.
        n_trials: How many trials it is to have, if that was given.
    """

    name: str
    n_trials: int | None


@dataclasses.dataclass(frozen=True)
class TrialStarted(Event):
    """A trial has been claimed.

    Attributes:
        index: The trial's index.
        params: Its point.
        attempt: 1 the first time that it is run, 2 the next, and so on.
    """

    index: int
    params: Point
    attempt: int


@dataclasses.dataclass(frozen=True)
class TrialMetric(Event):
    """A trial has reported.

    Attributes:
        index: The trial's index.
        name: The metric.
        value: The number.
        step: The report's label.
        fold: The fold that it is from, if one was given.
    """

    index: int
    name: str
    value: float
    step: int
    fold: int | None = None


@dataclasses.dataclass(frozen=True)
class TrialCompleted(Event):
    """A trial has ended with a score that counts.

    Attributes:
        trial: The trial, as it ended.
    """

    trial: Trial


@dataclasses.dataclass(frozen=True)
class TrialPruned(Event):
    """A trial has been given up on.

    Attributes:
        trial: The trial, as it ended.
    """

    trial: Trial


@dataclasses.dataclass(frozen=True)
class TrialFailed(Event):
    """A trial has raised, or has killed its worker too often.

    Attributes:
        trial: The trial, as it ended.
    """

    trial: Trial


@dataclasses.dataclass(frozen=True)
class BestUpdated(Event):
    """A trial has become the best or, with several objectives, has joined the front.

    Attributes:
        trial: The trial, as it ended.
    """

    trial: Trial


@dataclasses.dataclass(frozen=True)
class StudyProgress(Event):
    """How far all the workers have got, after one of this worker's trials.

    Attributes:
        ended: How many trials have ended.
        total: The study's `n_trials`.
        best: The best score so far. None if there is none, or there are several objectives.
    """

    ended: int
    total: int | None
    best: float | None


@dataclasses.dataclass(frozen=True)
class StudyCompleted(Event):
    """Every trial has ended.

    Attributes:
        best_trials: The completed trials that no other beats.
    """

    best_trials: list[Trial]


@dataclasses.dataclass(frozen=True)
class RunStarted(Event):
    """A trial has begun to fit a graph.

    Attributes:
        index: The trial's index.
    """

    index: int


@dataclasses.dataclass(frozen=True)
class NodeStarted(Event):
    """A trial has begun to fit a node.

    Attributes:
        index: The trial's index.
        node: The node's id.
    """

    index: int
    node: str


@dataclasses.dataclass(frozen=True)
class NodeCompleted(Event):
    """A trial has fitted a node.

    Attributes:
        index: The trial's index.
        node: The node's id.
        seconds: How long it took.
    """

    index: int
    node: str
    seconds: float


@dataclasses.dataclass(frozen=True)
class RunCompleted(Event):
    """A trial has fitted and scored a graph.

    Attributes:
        index: The trial's index.
        seconds: How long it took.
    """

    index: int
    seconds: float
