"""What both loops' `confirm` share: who is run again, on which seed, and the table that results."""

import numpy as np

from somatize_jax import limits, splitmix
from somatize_jax._util import checks
from somatize_jax.errors import ResultsError
from somatize_jax.trials import ranking
from somatize_jax.trials.curves import Rows
from somatize_jax.trials.table import TrialTable

_WORD = 6  # of a seed


def finalists(table: TrialTable, top: int, repeats: int) -> tuple[Rows, int]:
    """The best few trials in the order of their indices, and how often to run each."""
    top = checks.whole(top, "top", ResultsError, 1, limits.REPEATS)
    repeats = checks.whole(repeats, "repeats", ResultsError, 1, limits.REPEATS)
    rows = np.sort(ranking.top(table, top))
    if not len(rows):
        raise ResultsError("no trial has completed and is feasible, so there is none to confirm.")
    return rows, repeats


def fresh_seed(seed: splitmix.Seed, round_: int) -> int:
    """The seed of a confirmation, which shares no draw with the search or with another round."""
    path = np.array([_WORD, round_], np.uint32)
    return splitmix.seed(splitmix.descend.on_host_unoptimized(splitmix.key(seed), path))
