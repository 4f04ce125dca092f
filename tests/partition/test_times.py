"""Time series with a window, a size of test set, and dated rows."""

import datetime
import zoneinfo

import chex
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import TimeSeriesSplit

from somatize_jax import Partition, PartitionError, Samples, SamplesError

TICKS = np.random.default_rng(0).permutation(90) % 20
# These half hours span the night on which Madrid's clocks go back.
INSTANTS = np.datetime64("2024-10-26T21:00", "us") + TICKS * np.timedelta64(30, "m")
UTC = pd.Series(INSTANTS).dt.tz_localize("UTC")
MADRID = [time.astimezone(zoneinfo.ZoneInfo("Europe/Madrid")) for time in UTC.dt.to_pydatetime()]
DAYS = np.datetime64("2024-12-20") + TICKS
FORMS = {
    "numpy": INSTANTS,
    "numpy scalars": list(DAYS),
    "numbers": TICKS / 3,
    "pandas": pd.Series(INSTANTS),
    "pandas in a zone": UTC.dt.tz_convert("Europe/Madrid"),
    "pandas index": pd.DatetimeIndex(UTC),
    "pandas periods": pd.Series(DAYS).dt.to_period("D"),
    "timestamps": list(UTC),
    "polars": pl.Series(INSTANTS),
    "polars in a zone": pl.Series(INSTANTS).dt.convert_time_zone("Europe/Madrid"),
    "polars dates": pl.Series(DAYS),
    "dates": DAYS.tolist(),
    "datetimes": INSTANTS.tolist(),
    "datetimes in a zone": MADRID,
    "datetimes in two zones": [*MADRID[:45], *UTC[45:]],
    "text": [f" {time.isoformat()}" for time in MADRID],
}


@pytest.mark.parametrize("window", [None, 1, 9, 1000])
@pytest.mark.parametrize("test_size", [None, 1, 12])
def test_a_window_and_a_test_size_agree_with_scikit_learn(window, test_size):
    partition = Partition.time_series(3, 2, window, test_size)
    theirs = TimeSeriesSplit(3, max_train_size=window, test_size=test_size, gap=2)
    expected = list(theirs.split(np.empty(41)))
    chex.assert_trees_all_equal(list(map(tuple, partition.folds(41))), expected)
    masks = zip(*partition.masks(Samples(41)), strict=True)
    chex.assert_trees_all_equal([tuple(map(np.flatnonzero, fold)) for fold in masks], expected)


@pytest.mark.parametrize("form", FORMS)
def test_dated_rows_come_in_any_order_and_settings_count_distinct_times(form):
    partition = Partition.time_series(3, gap=1, window=5, test_size=4)
    expected = [
        tuple(np.flatnonzero(np.isin(TICKS, side)) for side in fold) for fold in partition.folds(20)
    ]
    found = partition.folds(90, times=FORMS[form])
    chex.assert_trees_all_equal(list(map(tuple, found)), expected)


def test_the_masks_of_dated_rows_are_the_same_folds_and_their_batches_hold_every_row():
    partition, samples = Partition.time_series(3, gap=1), Samples(90, times=np.minimum(TICKS, 14))
    masks = partition.masks(samples)
    for fold, *sides in zip(partition.folds(samples), *masks, strict=True):
        chex.assert_trees_all_equal(tuple(fold), tuple(map(np.flatnonzero, sides)))
    chex.assert_trees_all_close(masks.batches(0, 8)[1].sum(axis=(1, 2)), masks.train.sum(axis=1))


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "02/01/2024"], "'01/02/2024' is text, and not an ISO date"),
        ([MADRID[0], INSTANTS[0].item()], "some times have a time zone"),
        ([DAYS[0].item(), datetime.datetime(2024, 1, 1)], "date and datetime"),
        (np.array(["2024-01-01", "NaT"], "M8[D]"), "no value at position 1"),
        (pd.Series([UTC[0], pd.NaT]), "no value at position 1"),
        ([UTC[0], pd.NaT], "no value at position 1"),
        (pl.Series([DAYS[0].item(), None]), "no value at position 1"),
    ],
)
def test_times_whose_order_is_not_known_are_refused(times, message):
    with pytest.raises(SamplesError, match=message):
        Samples(2, times=times)


def test_times_are_refused_by_a_partition_that_would_ignore_them():
    with pytest.raises(PartitionError, match="would train on the future"):
        Partition.kfold(3).folds(90, times=DAYS)
