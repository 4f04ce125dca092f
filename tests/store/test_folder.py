import json
import math
import pathlib
import shutil

import pytest

from somatize_jax import (
    Budget,
    Goal,
    Sampler,
    Space,
    StoreError,
    Study,
    StudyError,
    pruner,
    scheme,
    x64,
)
from somatize_jax.cli import main
from somatize_jax.reason import Verdicts
from tests.schemes import space
from tests.study.worker import SPACE, score, study
from tests.sweep.toys import LINE, noisy_curves, scripted, sweep

FIRST = pathlib.Path(__file__).parents[1] / "data/store-v1"


def test_a_study_of_format_version_1_opens_whole_and_goes_on(tmp_path):
    loaded = Study.load(shutil.copytree(FIRST / "study", tmp_path / "copy"))
    assert loaded.space == space(0)
    assert [(t.state, t.score, t.metrics) for t in loaded.trials] == [
        ("completed", 0.5, {"loss": [1, 0.5]}),
        ("pruned", math.inf, {"loss": [math.inf]}),
        ("completed", 0.25, {}),
        ("failed", None, {}),
        ("pending", None, {"loss": [0.75]}),
    ]
    assert [t.params for t in loaded.trials[1:]] == list(
        Sampler.sobol(7).ask_many(space(0), range(4))
    )
    assert (loaded.trials[1].reason.bar, loaded.trials[3].error) == (2, "ValueError: no data\n")
    assert loaded.optimize(lambda trial: 0.1, progress=False).counts()["completed"] == 4


def test_format_1_is_left_as_it_is_by_readers_and_migrated_by_the_first_writer(tmp_path):
    folder = shutil.copytree(FIRST / "study", tmp_path / "copy")
    before = list(Study.load(folder).trials)
    assert (folder / "study.json").read_bytes() == (FIRST / "study/study.json").read_bytes()
    wider = Study.load(folder, space=space(0).real("new", 0, 1, default=0), n_trials=7)
    wider.optimize(lambda trial: trial.note(new=trial.params["new"]) or 0.1, progress=False)
    assert json.loads((folder / "study.json").read_text())["version"] == 2
    assert list(Study.load(folder).trials)[:4] == before[:4]
    assert Study.load(folder).counts()["completed"] == 5


KILLED_AT = """
import os, signal, sys, traceback
from somatize_jax import Study
for fatal in range(1, 5):
    if not os.fork():
        calls = []
        def fsync(descriptor, sync=os.fsync):
            calls.append(descriptor)
            os.kill(os.getpid(), signal.SIGKILL) if len(calls) == fatal else sync(descriptor)
        os.fsync = fsync
        Study.load(f"{sys.argv[1]}/{fatal}").stop()
        os._exit(0)
    print(os.wait()[1])
"""


def test_a_kill_at_any_step_of_the_migration_leaves_a_whole_store(tmp_path, python):
    folders = [shutil.copytree(FIRST / "study", tmp_path / str(step)) for step in range(1, 5)]
    assert python("-c", KILLED_AT, tmp_path).stdout.split() == ["9", "9", "9", "0"]
    versions = [json.loads((folder / "study.json").read_text())["version"] for folder in folders]
    assert versions == [1, 2, 2, 2]
    for folder in folders:
        assert list(Study.load(folder).trials) == list(Study.load(FIRST / "study").trials)
        finished = Study.load(folder).optimize(lambda trial: 0.1, progress=False)
        assert finished.counts()["completed"] == 4


def test_a_study_of_format_version_2_opens_whole_and_goes_on(tmp_path):
    loaded = Study.load(shutil.copytree(FIRST.with_name("store-v2") / "study", tmp_path / "copy"))
    assert loaded.space == Space().int("x", 0, 9).int("y", 0, 9, default=2).where("x != y")
    assert [(t.state, t.params, t.score, t.feasible, t.notes) for t in loaded.trials] == [
        ("discarded", {"x": 0}, 0.0, True, {}),
        ("completed", {"x": 1}, 1.0, False, {"run": [1, "a"]}),
        ("completed", {"x": 3}, 3.0, True, {}),
        ("completed", {"x": 7, "y": 2}, 7.0, True, {}),
        ("pending", {"x": 4, "y": 2}, None, False, {}),
    ]
    assert (loaded.best_trial.index, loaded.best_trial.fold_scores) == (2, [2.0, 4.0])
    loaded.optimize(lambda trial: {"loss": 2.0, "ms": 1}, progress=False)
    assert [str(trial.params) for trial in loaded.trials[4:]] == ["x=4,y=2", "x=8,y=2"]


def test_any_name_and_option_comes_back_with_its_type_and_the_files_are_strict_json(tmp_path):
    odd = (
        Space()
        .choice('../a,"b"\n=é', [0, False, None, 1, True, 1.0, "1", (1, "x")])
        .int("n", 1, 2**40)
        .freeze({"n": 3})
    )
    first = Study(odd, "../<b>", [("a/b\n", "max")], sampler=Sampler.grid(), store=tmp_path)
    first.optimize(lambda trial: trial.report_metric("a/b\n", -math.inf), progress=False)
    again = Study.load(str(tmp_path))
    assert list(again.trials) == list(first.trials)
    assert [repr(t.params) for t in again.trials] == [repr(t.params) for t in first.trials]
    for line in [
        (tmp_path / "study.json").read_text(),
        *(tmp_path / "journal.jsonl").read_text().splitlines(),
    ]:
        json.loads(line, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"objectives": [("loss", "max")]}, "goals.*'min'.*not.*'max'"),
        ({"score": "best"}, "score last, not best"),
        ({"steps": 4}, "steps 9, not 4"),
    ],
)
def test_a_folder_whose_scores_could_not_be_compared_is_refused_by_name(tmp_path, changes, message):
    study(tmp_path, steps=9)
    with pytest.raises(StoreError, match=message):
        study(tmp_path, **{"steps": 9} | changes)


def test_another_sampler_or_more_trials_may_go_on_from_a_folder(tmp_path):
    study(tmp_path, sampler=Sampler.random(), n_trials=2).optimize(score, progress=False)
    assert (
        len(
            Study.load(tmp_path, n_trials=5, strategy="bayesian")
            .optimize(score, progress=False)
            .trials
        )
        == 5
    )
    assert Study.load(tmp_path).sampler == Sampler.tpe("min")


def test_a_newer_version_a_missing_study_and_a_damaged_line_are_refused(tmp_path):
    with pytest.raises(StoreError, match="holds no study"):
        Study.load(tmp_path)
    study(tmp_path).optimize(score, progress=False)
    journal, header = tmp_path / "journal.jsonl", tmp_path / "study.json"
    journal.write_bytes(damaged := journal.read_bytes().replace(b'"trial":4,"state"', b"\0\0"))
    with pytest.raises(StoreError, match="damaged at byte"):
        study(tmp_path)
    assert journal.read_bytes() == damaged
    header.write_text(header.read_text().replace('"version": 2', '"version": 3'))
    with pytest.raises(StoreError, match="format version 3"):
        Study(SPACE, objectives="min", store=tmp_path)


@scheme.scheme("relapse:{margin}:{goal}")
class Relapse(pruner.Base):
    margin: float = scheme.real(0)
    goal: Goal = scheme.direction()

    def _judge(self, mine, others):
        latest, bar = mine.latest(), mine.reports()[..., 0] + x64.unpack(self.margin)
        return Verdicts.of("relapse", latest > bar, mine.lengths, latest, bar, 0)


def test_a_users_pruner_with_its_own_kind_loads_with_its_class_or_without(tmp_path, capsys):
    def objective(trial):
        for value in (1, trial.params["x"], 0):
            trial.report_metric("loss", value)

    first = study(tmp_path, pruner=Relapse(2, "min")).optimize(objective, progress=False)
    assert str(first.trials[5].reason) == "relapse at step 2: 5 against a bar of 3"
    again = Study.load(tmp_path)
    again.enqueue({"x": 4, "c": None})
    assert again.optimize(objective, progress=False).trials[18].reason.kind == "relapse"

    journal = tmp_path / "journal.jsonl"
    journal.write_text(journal.read_text().replace("relapse:", "undefined:"))
    assert main(["status", str(tmp_path)]) == 0
    assert "12 completed, 7 pruned (relapse)" in capsys.readouterr().out
    with pytest.raises(StudyError, match=r"undefined:2:min.*Pass pruner="):
        Study.load(tmp_path).ask()
    assert Study.load(tmp_path, pruner=Relapse(2, "min")).ask() is None


def test_a_sweep_loads_whatever_its_budget_and_can_only_be_read(tmp_path):
    budget, training = Budget.pbt("min", every=2), scripted(noisy_curves(0, 8, 4))
    results = sweep(training, LINE, Sampler.sobol(), 8, budget=budget, store=tmp_path)
    loaded = Study.load(tmp_path)
    assert loaded.best_trial == results.best_trial
    with pytest.raises(StudyError, match="holds a sweep"):
        loaded.ask()
