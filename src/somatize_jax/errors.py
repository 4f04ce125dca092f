"""What the library raises. Each message gives the fact and the way out.

The type of an error names what was wrong, and all are a `SomatizeError`. `Pruned` is no error: it
is how a trial ends early.
"""


class SomatizeError(ValueError):
    """Something was asked that cannot be honoured. It is the base of all the library's errors.

    Examples:
        >>> from somatize_jax import Goal, SomatizeError
        >>> try:
        ...     Goal.read("best")
        ... except SomatizeError as error:
        ...     print(type(error).__name__, error)
        GoalError 'best' is not a goal. Say "min" or "max".
    """


class SeedError(SomatizeError):
    """A seed is not a whole number from 0 to 2^64 - 1, nor a key."""


class GoalError(SomatizeError):
    """A goal is neither `"min"` nor `"max"`, or two goals disagree."""


class SpaceError(SomatizeError):
    """A knob cannot be searched as it was declared, or was given a value that it cannot take."""


class ReadError(SomatizeError):
    """A text is not the name of a point or a scheme."""


class SamplesError(SomatizeError):
    """Classes or groups are not one label for each sample."""


class PartitionError(SomatizeError):
    """The samples cannot be cut that way."""


class SamplerError(SomatizeError):
    """The sampler cannot be set up or asked that way."""


class HistoryError(SomatizeError):
    """The trials that a sampler was told of are not a history of this search."""


class ScoreError(SomatizeError):
    """A score is missing or is not a number, or a curve is not a list of scores."""


class PrunerError(SomatizeError):
    """The pruner cannot be set up that way."""


class BudgetError(SomatizeError):
    """Steps cannot be shared out that way."""


class SweepError(SomatizeError):
    """The sweep cannot be run as it was written."""


class StudyError(SomatizeError):
    """The study cannot be set up that way, or cannot go on."""


class StoreError(SomatizeError):
    """The folder cannot be read or written, or holds another search.

    Attributes:
        results: If it ended a sweep: the `SweepResults` of the trials that had finished.
    """

    results: object = None


class GraphError(SomatizeError):
    """The nodes cannot be wired or run that way."""


class ResultsError(SomatizeError):
    """The trials do not hold what was asked for."""


class Pruned(Exception):
    """Ends a trial early, and is no fault. `report_metric` raises it, and so may your own code.

    Examples:
        >>> from somatize_jax import Pruned, Sampler, Space, Study
        >>> def objective(trial):
        ...     if trial.params["layers"] > 2:
        ...         raise Pruned("too large for the phone")
        ...     return 1 / trial.params["layers"]
        >>> space = Space().int("layers", 1, 4)
        >>> study = Study(space, objectives="min", sampler=Sampler.grid(4), n_trials=4)
        >>> _ = study.optimize(objective, progress=False)
        >>> [str(trial.state) for trial in study.trials]
        ['completed', 'completed', 'pruned', 'pruned']
    """


class TrialError(Exception):
    """A trial has failed, and the message says all that there is to say: it needs no traceback."""


class WorkerDied(Exception):
    """An executor lost the process that ran a task, and can go on with the others."""
