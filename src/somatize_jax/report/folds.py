"""A picture of a partition's folds."""

import numpy as np
from numpy.typing import ArrayLike

from somatize_jax import partition as partitions
from somatize_jax.report.figures import Figure, figure
from somatize_jax.trials.ranking import thinned

_SAMPLES, _FOLDS = 1000, 50


def plot_folds(
    partition: partitions.Base,
    n: int,
    classes: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
) -> Figure:
    """Plot a row for each fold, showing which samples train, are held out, or sit out.

    A large cut is shown by at most 1000 of its samples and 50 of its folds.

    Args:
        partition: How to cut the data.
        n: The number of samples.
        classes: Each sample's class, if the partition needs that.
        groups: Each sample's group, if the partition needs that.
        times: Each sample's time, for a time series.

    Returns:
        A plotly figure.

    Raises:
        PartitionError: If the samples cannot be cut that way.

    Examples:
        >>> from somatize_jax import Partition
        >>> plot_folds(Partition.time_series(5, gap=4), 100).layout.title.text
        'timeseries:5:gap:4'
    """
    folds = partition.folds(n, classes, groups, times)
    at, rows = thinned(np.arange(n), _SAMPLES), thinned(np.arange(len(folds)), _FOLDS).tolist()
    roles = np.zeros((len(rows), n), np.int8)
    for role, fold in zip(roles, map(folds.__getitem__, rows), strict=True):
        role[fold.train], role[fold.test] = 1, 2
    colours = ["#f3f4f6", "#93c5fd", "#ea580c"]
    key = {"tickvals": [0, 1, 2], "ticktext": ["unused", "train", "held out"], "len": 0.6}
    scale = [[(band + edge) / 3, colour] for band, colour in enumerate(colours) for edge in (0, 1)]
    heatmap = {"type": "heatmap", "z": roles[:, at], "x": at, "y": list(map(str, rows)), "ygap": 4}
    heatmap |= {"zmin": -0.5, "zmax": 2.5, "colorscale": scale, "colorbar": key}
    axes = {
        "xaxis": {"title": "sample"},
        "yaxis": {"title": "fold", "type": "category", "autorange": "reversed"},
    }
    return figure(str(partition), [heatmap], n, n, **axes)
