"""The sizes past which input is refused, and the capacities that growing input is padded to."""

KNOBS = 4096
"""Knobs in a space: as many as the Sobol table reaches."""

SAMPLES = 2**31 - 1
"""Samples in a partition."""

CELLS = 2**32
"""Entries in one array whose size is a product: folds by samples, trials by knobs or steps."""

LAST_TRIAL = 2**32 - 1
"""The highest trial index."""

TRIALS = 2**24
"""Trials in one sweep."""

STEPS = 2**24
"""Steps in one trial."""

OBJECTIVES = 16
"""Scores of one trial."""

GRID_STEPS = 2**16
"""Levels that a grid lays over a range."""

RULED_POINTS = 2**20
"""Combinations of a grid's levels among the knobs that rules name."""

CONSTRAINTS = 32
"""Bounds on metrics in one search."""

REPEATS = 2**16
"""Repeats of one trial or of a partition, and trials that `confirm` runs again."""

NOTE_BYTES = 2**20
"""Bytes of JSON in one call of `note`."""


def capacity(size: int, least: int = 1, coarse: int = 2**16) -> int:
    """The padded size that holds `size`, so that growing input compiles only now and then.

    Capacities double up to `coarse`. Past that, padding costs more than compiling does, and there
    are four capacities to each doubling.

    Args:
        size: How many items there are.
        least: The smallest capacity to give.
        coarse: The last capacity that is reached by doubling.

    Returns:
        The least capacity that is no smaller than `size`.

    Examples:
        >>> from somatize_jax import limits
        >>> limits.capacity(100), limits.capacity(70_000)
        (128, 81920)
    """
    size = max(size, least)
    doubled = 1 << (size - 1).bit_length()
    if doubled <= coarse:
        return doubled
    return size + -size % (doubled // 8)
