import json
import math
import pathlib
import shutil

import pytest

from somatize_jax import Budget, Sampler, Space, StoreError, Study
from tests.schemes import space
from tests.study.worker import SPACE, score, study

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
        ({"freeze": {"x": 1}}, r"(?s)space.*0 to 5.*not.*x  int     1"),
        ({"objectives": [("loss", "max")]}, "goals.*'min'.*not.*'max'"),
        ({"score": "best"}, "score last, not best"),
        ({"steps": 4}, "steps 9, not 4"),
        ({"budget": Budget.halving("min")}, "budget None, not halving"),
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
    header.write_text(header.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(StoreError, match="format version 2"):
        Study(SPACE, objectives="min", store=tmp_path)


def test_a_journal_saved_with_windows_line_ends_and_blank_lines_reads_the_same(tmp_path):
    trials = list(study(tmp_path).optimize(score, progress=False).trials)
    journal = tmp_path / "journal.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert list(Study.load(tmp_path).trials) == trials


def test_the_trial_of_a_study_that_was_dropped_in_this_process_is_taken_over(tmp_path):
    study(tmp_path).ask()
    resumed = study(tmp_path, lease=1e5).optimize(score, timeout=20, progress=False)
    assert resumed.counts() == {"completed": 18}
