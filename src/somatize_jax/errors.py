"""What the library raises. Each message gives the fact and the way out."""


class SomatizeError(ValueError):
    """Something was asked that cannot be honoured."""


class SeedError(SomatizeError):
    """That is not a seed."""


class GoalError(SomatizeError):
    """That does not say which way is better, or two goals disagree."""


class SpaceError(SomatizeError):
    """That is not a knob that can be searched, or not a value that it can take."""


class ReadError(SomatizeError):
    """That text is not the name of a point or a scheme."""


class SamplesError(SomatizeError):
    """That is not one label for each sample."""


class PartitionError(SomatizeError):
    """The samples cannot be cut that way."""


class SamplerError(SomatizeError):
    """The sampler cannot be set up or asked that way."""


class HistoryError(SomatizeError):
    """That is not a history of this search."""


class ScoreError(SomatizeError):
    """That is not a score, or not a curve of them."""


class PrunerError(SomatizeError):
    """The pruner cannot be set up that way."""


class BudgetError(SomatizeError):
    """Steps cannot be shared out that way."""


class SweepError(SomatizeError):
    """The sweep cannot be run as it was written."""


class StudyError(SomatizeError):
    """The study cannot be set up that way, or cannot go on."""


class StoreError(SomatizeError):
    """The folder cannot be read or written, or holds another search."""


class GraphError(SomatizeError):
    """The nodes cannot be wired or run that way."""


class ResultsError(SomatizeError):
    """The trials do not hold what was asked for."""


class Pruned(Exception):
    """Ends a trial early, and is no fault. `report_metric` raises it, and so may your own code."""


class WorkerDied(Exception):
    """An executor lost the process that ran a task, and can go on with the others."""
