"""A missing value is never read as a number."""

import numpy as np
import pandas as pd
import pytest

from somatize_jax import (
    Partition,
    Pruner,
    Sampler,
    SamplerError,
    SamplesError,
    ScoreError,
    SeedError,
    SomatizeError,
    Space,
    pareto,
    splitmix,
)

SPACE = Space().real("x", 0, 1)
MASKED = np.ma.array([1, 1, 0, 0], mask=[False, False, False, True])
COLUMNS = {
    "masked ints": MASKED,
    "masked floats": MASKED.astype(float),
    "a list": list(MASKED),
    "nullable ints": pd.Series([1, 1, 0, None], dtype="Int64"),
    "nullable floats": pd.array([1, 1, 0, None], dtype="Float64"),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_with_a_missing_entry_is_refused(name):
    column = COLUMNS[name]
    with pytest.raises(ScoreError):
        Pruner.patience(1, "min").verdict(column)
    with pytest.raises(SamplesError, match="no value at position 3"):
        Partition.stratified(2).folds(4, column)
    with pytest.raises(SamplerError):
        Sampler.sobol().ask_many(SPACE, column)
    with pytest.raises(SeedError):
        splitmix.key(column)


def test_a_table_with_a_missing_entry_is_refused():
    frame = pd.DataFrame({"a": [1.0, None], "b": [0.0, 1.0]}, dtype="Float64")
    for table in (MASKED.reshape(2, 2), list(MASKED.reshape(2, 2)), frame):
        with pytest.raises(ScoreError):
            pareto.ranks(table, ["min", "min"])
    with pytest.raises(SeedError):
        splitmix.key(MASKED.reshape(2, 2).astype(np.uint32))


@pytest.mark.parametrize("missing", [np.ma.masked, np.ma.array(1, mask=True), pd.NA], ids=repr)
@pytest.mark.parametrize(
    "use",
    [
        lambda value: Sampler.sobol(value),
        lambda value: Sampler.sobol().ask(SPACE, value),
        lambda value: Pruner.threshold(value),
        lambda value: Space().real("x", value, 2),
        lambda value: Space().int("n", value, 2),
        lambda value: Space().choice("o", [value, 2]),
    ],
    ids=["seed", "index", "setting", "real bound", "int bound", "option"],
)
def test_a_missing_setting_is_refused(use, missing):
    with pytest.raises(SomatizeError):
        use(missing)


def test_a_masked_array_with_nothing_masked_and_pandas_nan_are_numbers():
    pruner = Pruner.patience(1, "min")
    assert pruner.verdict(np.ma.array([1.0, 2.0], mask=False)).kind == "patience"
    assert pruner.verdict(pd.Series([1.0, np.nan])).kind == "diverged"
