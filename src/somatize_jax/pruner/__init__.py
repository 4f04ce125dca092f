"""When to give up."""

from somatize_jax.pruner.base import Base
from somatize_jax.pruner.family import Pruner
from somatize_jax.pruner.patience import Patience
from somatize_jax.pruner.percentile import Percentile
from somatize_jax.pruner.threshold import Threshold

__all__ = ["Base", "Patience", "Percentile", "Pruner", "Threshold"]
