"""What an objective returns, and trials that come from elsewhere."""

import collections
import dataclasses

import numpy as np
import pandas as pd
import pytest

from somatize_jax import Sampler, ScoreError, Space, Study
from tests.study.searches import run, send, study

GOALS = {"loss": "min", "acc": "max"}
POINT = {"x": 0.5, "y": 0.5}


@pytest.mark.parametrize(
    "scores",
    [
        {"acc": 0.9, "loss": 0.3},
        pd.Series({"acc": 0.9, "loss": 0.3}),
        pd.DataFrame({"acc": [0.9], "loss": [0.3]}),
        collections.namedtuple("Scores", "acc loss")(0.9, 0.3),
        dataclasses.make_dataclass("Scores", ["acc", "loss"])(0.9, 0.3),
        np.array((0.9, 0.3), [("acc", float), ("loss", float)]),
        pd.Series([0.3, 0.9]),
    ],
    ids=lambda scores: type(scores).__name__,
)
def test_scores_that_have_names_are_read_by_name(scores):
    search = run(study(1, objectives=GOALS), lambda trial: scores)
    search.add(POINT, scores)
    assert [trial.score for trial in search.trials] == [(0.3, 0.9)] * 2


@pytest.mark.parametrize(
    "scores",
    [
        (0.3, None),
        (0.3, pd.NA),
        {"loss": 0.3},
        {"loss": 0.3, "acc": np.ma.masked},
        np.ma.array([0.3, 0.9], mask=[False, True]),
        pd.Series({"loss": 0.3, "acc": None}, dtype="Float64"),
        pd.Series([1, None], dtype="Int64"),
        pd.Series({"loss": 0.3, "accuracy": 0.9}),
    ],
    ids=range(8),
)
def test_a_missing_score_is_never_read_as_a_number(scores):
    search = study(objectives=GOALS)
    with pytest.raises(ScoreError):
        search.tell(search.ask(), scores)


def test_every_metric_that_is_returned_is_kept(store):
    def objective(trial):
        for fold, value in enumerate([0.1, 0.2]):
            send(trial, [value], fold, "f1")
        return {"loss": 0.3, "acc": 0.9, "f1": 0.5, "model": object()}

    search = run(study(1, objectives={"loss": "min"}, store=store), objective)
    search = Study.load(store) if store else search
    assert search.best_trial.metrics == {"acc": [0.9], "f1": [0.5]}
    assert search.trials_dataframe().loc[0, ["loss", "acc", "f1"]].tolist() == [0.3, 0.9, 0.5]


def test_only_the_very_same_call_of_add_is_not_repeated(tmp_path):
    calls = [
        {"score": 0.9},
        {"score": 0.2},
        {"score": {"score": 0.2, "acc": 1}},
        {"score": 0.2, "state": "pruned"},
        {"state": "failed", "message": "out of memory"},
        {"state": "failed", "message": "no data"},
    ]
    for count, call in enumerate(calls, 1):
        for _ in range(2):
            study(store=tmp_path).add(POINT, **call)
            assert len(Study.load(tmp_path).trials) == count
    study(store=tmp_path).enqueue(POINT)
    assert Study.load(tmp_path).trials[-1].state == "pending"


@pytest.mark.parametrize("shuffle", [None, 3])
def test_a_grid_covers_each_point_once_whatever_the_record_holds(tmp_path, shuffle):
    space = Space().real("lr", 1e-4, 0.1, log=True).choice("opt", ["adam", "sgd"])
    grid = Sampler.grid(4, shuffle=shuffle)
    search = Study(space, objectives="min", sampler=grid, store=tmp_path)
    search.enqueue({"lr": 0.001, "opt": "sgd"})
    search.add({"lr": 0.01, "opt": "adam"}, 1.0)
    search.tell(search.ask(), 1.0)
    search.tell(search.ask(), 1.0)
    other = Study.load(tmp_path, sampler=Sampler.grid(4, shuffle=7))
    points = [(f"{t.params['lr']:.3g}", t.params["opt"]) for t in run(other, lambda t: 0).trials]
    assert len(points) == len(set(points)) == 8
