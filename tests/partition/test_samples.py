import itertools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

from somatize_jax import Partition, Samples, SamplesError

CODES = np.random.default_rng(0).permutation(30) % 3
WORDS = np.array(["ant", "bee", "éel"])[CODES]
MASKED = np.ma.array([0, 1, 0, 1], mask=[False, False, True, False])
FORMS = {
    "list": CODES.tolist(),
    "tuple": tuple(CODES),
    "jax": jnp.asarray(CODES),
    "torch": torch.tensor(CODES),
    "torch scalars": list(torch.tensor(CODES)),
    "series": pd.Series(CODES, index=range(90, 60, -1)),
    "nullable": pd.Series(CODES, dtype="Int64"),
    "frame": pd.DataFrame({"y": WORDS}),
    "categorical": pd.Categorical(WORDS, categories=["éel", "unused", "bee", "ant"]),
    "strings": WORDS,
    "string list": WORDS.tolist(),
    "string series": pd.Series(WORDS),
    "bytes": np.array([b"a", b"b", b"c"])[CODES],
    "negative": CODES - 5,
    "int8": np.array([-128, 0, 127], np.int8)[CODES],
    "64-bit": CODES * 2**32 + 2**60,
    "unsigned": CODES.astype(np.uint64) + 2**63,
    "past int64": [[-1, 2**63, 2**63 + 1][code] for code in CODES],
    "whole floats": CODES * 1.0,
    "column": CODES[:, None],
    "nested column": CODES[:, None].tolist(),
    "nothing masked": np.ma.array(CODES, mask=False),
    "off a grid": np.array([-(2**62), 2**61, 2**62 + 1])[CODES],
    "polars": pl.Series(WORDS),
    "dates": np.datetime64("2020-01-01") + CODES.astype("m8[D]"),
}


@pytest.mark.parametrize("form", FORMS)
def test_labels_that_sort_alike_give_the_same_folds(form):
    for partition in (Partition.stratified(4, shuffle=0), Partition.grouped(3)):
        found = partition.folds(30, classes=FORMS[form], groups=FORMS[form])
        expected = partition.folds(30, classes=CODES, groups=CODES)
        assert [f.test.tolist() for f in found] == [f.test.tolist() for f in expected]


def test_a_label_that_is_off_the_grid_of_the_first_thousands_keeps_a_code_of_its_own():
    times = np.append(np.arange(9000) * 10**6, 1)
    assert Samples(9001, times=times).times.tolist() == [0, *range(2, 9001), 1]


def test_bools_are_two_classes():
    assert Samples(3, classes=[True, False, True]).classes.tolist() == [1, 0, 1]


@pytest.mark.parametrize("key", ["classes", "groups"])
@pytest.mark.parametrize(
    "labels",
    [
        [0, 1, None, 1],
        ["a", "b", float("nan"), "a"],
        np.array([0, 1, np.nan, 1]),
        pd.Series(["a", "b", None, "a"]),
        pd.Series([0, 1, pd.NA, 1], dtype=object),
        pd.Categorical(["a", "b", None, "a"]),
        MASKED,
        MASKED.astype(float),
        MASKED.astype(str),
        MASKED.astype("M8[D]"),
        MASKED[:, None],
        list(MASKED),
        list(MASKED[:, None]),
    ],
    ids=itertools.count(),
)
def test_a_missing_label_is_refused_with_its_position(key, labels):
    with pytest.raises(SamplesError, match=f"{key} has no value at position 2"):
        Samples(4, **{key: labels})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"n": 3, "classes": np.eye(3) / 2}, "column 0 of classes is continuous.* argmax"),
        ({"n": 3, "groups": np.eye(3)}, "one label for each sample"),
        ({"n": 2, "classes": [["a", 1], ["b", None]]}, "no value at position 1"),
        ({"n": 4, "groups": [0, 1, 2]}, "4 samples but 3 groups"),
        ({"n": 4, "groups": range(10**12)}, "4 samples but 1000000000000 groups"),
        ({"n": range(10**12)}, r"Pass len\(x\)"),
        ({"n": 2, "classes": [1, "1"]}, "int and str"),
        ({"n": 3, "classes": "abc"}, "one label for each sample"),
        ({"n": 10**12}, "2,147,483,647, not 1,000,000,000,000"),
        ({"n": 0}, "not 0"),
        ({"n": np.zeros((5, 2))}, r"Pass len\(x\)"),
    ],
)
def test_what_is_not_one_label_for_each_sample_is_refused(given, message):
    with pytest.raises(SamplesError, match=message):
        Samples(**given)
