"""How to share steps out over a population."""

from somatize_jax.budget.auto import Auto
from somatize_jax.budget.base import Base
from somatize_jax.budget.family import Budget
from somatize_jax.budget.halving import Halving
from somatize_jax.budget.hyperband import Hyperband
from somatize_jax.budget.pbt import Pbt

__all__ = ["Auto", "Base", "Budget", "Halving", "Hyperband", "Pbt"]
