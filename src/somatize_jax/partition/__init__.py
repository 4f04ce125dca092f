"""How to cut the data for cross-validation.

`family.Partition` names the schemes, one to a file. Each is a `base.Base`, which turns the
scheme's one kernel into `folds`, `assign` and `masks`. `samples` is what goes in, as read by
`labels`, `targets` and `times`. `fold` is what comes out, and `fault` says why a cut cannot be
made.
"""

from somatize_jax.partition.base import Base
from somatize_jax.partition.family import Partition
from somatize_jax.partition.fault import Fault
from somatize_jax.partition.fold import Fold
from somatize_jax.partition.grouped import Grouped
from somatize_jax.partition.kfold import KFold
from somatize_jax.partition.samples import Samples
from somatize_jax.partition.stratified import Stratified
from somatize_jax.partition.stratified_grouped import StratifiedGrouped
from somatize_jax.partition.time_series import TimeSeries

__all__ = [
    "Base",
    "Fault",
    "Fold",
    "Grouped",
    "KFold",
    "Partition",
    "Samples",
    "Stratified",
    "StratifiedGrouped",
    "TimeSeries",
]
