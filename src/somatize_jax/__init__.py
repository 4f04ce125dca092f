"""Hyperparameter search and cross-validation as pure jitted functions of a key and an index."""

from somatize_jax import budget, limits, pareto, partition, pruner, sampler, splitmix
from somatize_jax.budget import Budget
from somatize_jax.curves import Curves
from somatize_jax.errors import (
    BudgetError,
    GoalError,
    HistoryError,
    PartitionError,
    Pruned,
    PrunerError,
    ReadError,
    ResultsError,
    SamplerError,
    SamplesError,
    ScoreError,
    SeedError,
    SomatizeError,
    SpaceError,
    StoreError,
    StudyError,
    SweepError,
)
from somatize_jax.goal import Goal
from somatize_jax.history import History
from somatize_jax.interop.ray import RayExecutor
from somatize_jax.limits import KNOBS
from somatize_jax.partition import Fault, Fold, Partition, Samples
from somatize_jax.pruner import Pruner
from somatize_jax.reason import Reason, Verdicts
from somatize_jax.record import Trial
from somatize_jax.sampler import Sampler
from somatize_jax.space import Point, Points, Space
from somatize_jax.state import State
from somatize_jax.study import LiveTrial, Study, events
from somatize_jax.sweep import SweepResults, SweepTrial, Training, sweep

__all__ = [
    "KNOBS",
    "Budget",
    "BudgetError",
    "Curves",
    "Fault",
    "Fold",
    "Goal",
    "GoalError",
    "History",
    "HistoryError",
    "LiveTrial",
    "Partition",
    "PartitionError",
    "Point",
    "Points",
    "Pruned",
    "Pruner",
    "PrunerError",
    "RayExecutor",
    "ReadError",
    "Reason",
    "ResultsError",
    "Sampler",
    "SamplerError",
    "Samples",
    "SamplesError",
    "ScoreError",
    "SeedError",
    "SomatizeError",
    "Space",
    "SpaceError",
    "State",
    "StoreError",
    "Study",
    "StudyError",
    "SweepError",
    "SweepResults",
    "SweepTrial",
    "Training",
    "Trial",
    "Verdicts",
    "budget",
    "events",
    "limits",
    "pareto",
    "partition",
    "pruner",
    "sampler",
    "splitmix",
    "sweep",
]
