"""Hyperparameter search and cross-validation as pure jitted functions of a key and an index."""

import importlib
from typing import TYPE_CHECKING

from somatize_jax import budget, limits, pareto, partition, pruner, sampler, splitmix
from somatize_jax.budget import Budget
from somatize_jax.errors import (
    BudgetError,
    GoalError,
    GraphError,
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
from somatize_jax.limits import KNOBS
from somatize_jax.partition import Fault, Fold, Partition, Samples
from somatize_jax.pruner import Pruner
from somatize_jax.pruner.curves import Curves
from somatize_jax.reason import Reason, Verdicts
from somatize_jax.sampler import Sampler
from somatize_jax.sampler.history import History
from somatize_jax.space import Point, Points, Space
from somatize_jax.state import State

if TYPE_CHECKING:
    from somatize_jax._sweep import Reports, SweepResults, SweepTrial, Training, sweep
    from somatize_jax.declare.search import search
    from somatize_jax.declare.searchable import Searchable
    from somatize_jax.graph import Graph, Node
    from somatize_jax.interop.conversion import from_optuna as from_optuna
    from somatize_jax.interop.conversion import to_optuna as to_optuna
    from somatize_jax.interop.optuna import OptunaSampler as OptunaSampler
    from somatize_jax.interop.ray import RayExecutor
    from somatize_jax.interop.sklearn import SearchCV as SearchCV
    from somatize_jax.report.folds import plot_folds
    from somatize_jax.study import LiveTrial, Study, events
    from somatize_jax.trials.trial import Trial

_ON_DEMAND = {
    "declare": ("Searchable", "search"),
    "graph": ("Graph", "Node"),
    "interop.conversion": ("from_optuna", "to_optuna"),
    "interop.optuna": ("OptunaSampler",),
    "interop.ray": ("RayExecutor",),
    "interop.sklearn": ("SearchCV",),
    "trials.trial": ("Trial",),
    "report.folds": ("plot_folds",),
    "study": ("LiveTrial", "Study", "events"),
    "_sweep": ("Reports", "SweepResults", "SweepTrial", "Training", "sweep"),
}


def __getattr__(name: str) -> object:
    """Import what a bare loop does not need when it is first named."""
    for module, names in _ON_DEMAND.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [
    "KNOBS",
    "Budget",
    "BudgetError",
    "Curves",
    "Fault",
    "Fold",
    "Goal",
    "GoalError",
    "Graph",
    "GraphError",
    "History",
    "HistoryError",
    "LiveTrial",
    "Node",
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
    "Reports",
    "ResultsError",
    "Sampler",
    "SamplerError",
    "Samples",
    "SamplesError",
    "ScoreError",
    "Searchable",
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
    "plot_folds",
    "pruner",
    "sampler",
    "search",
    "splitmix",
    "sweep",
]
