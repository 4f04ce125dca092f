"""Learning from a related search."""

import shutil

import pytest

from somatize_jax import GoalError, Sampler, Space, Study, StudyError, SweepError
from tests.sampler.searching import PLANE, bowl
from tests.study.searches import run, study
from tests.sweep.toys import sweep


def related(trial):
    """Its optimum is near the bowl's, and its scores are far lower."""
    return 10 * bowl({"x": trial.params["x"] + 0.03, "y": trial.params["y"]}) - 100


def test_its_best_points_go_first_and_its_trials_neither_count_nor_win(tmp_path):
    run(study(32, store=tmp_path / "a"), related)
    search = study(4, warm_start=tmp_path / "a", store=tmp_path / "b")
    assert len(search.trials) == 0
    search.tell(search.ask(), 1.0)
    shutil.move(tmp_path / "a", tmp_path / "moved")
    trials = run(Study.load(tmp_path / "b")).trials
    best = Study.load(tmp_path / "moved").top(2)
    assert [trial.params for trial in trials[:2]] == [trial.params for trial in best]
    assert len(trials) == 4
    assert search.best_trial.score >= 0


def test_a_related_search_speeds_the_sampler_up_and_a_misleading_one_does_not_hold_it():
    helped = run(study(7, sampler=None, warm_start=run(study(64), related)))
    unaided = run(study(7, sampler=None)).best_trial.score
    assert helped.best_trial.score < min(helped.trials[0].score, unaided)
    misleading = run(study(64), lambda trial: -related(trial))
    assert run(study(20, sampler=None, warm_start=misleading)).best_trial.score < 1e-3


@pytest.mark.parametrize("sampler", [None, Sampler.sobol(1)], ids=str)
def test_a_sweep_starts_from_a_search_of_another_space(sampler):
    other = Space().real("y", 0, 2).real("x", 0, 1).choice("gone", [1, 2])
    source = sweep(related, other, Sampler.sobol(), 64)
    space = PLANE.int("new", 1, 9, default=4)
    results = sweep(lambda trial: bowl(trial.params), space, sampler, 200, warm_start=source)
    best = source.best_trial.params
    assert results.trials[0].params == {"x": best["x"], "y": best["y"], "new": 4}
    assert len({trial.params for trial in results.trials}) == 200


def test_a_search_that_can_teach_nothing_is_refused():
    source = run(study())
    with pytest.raises(GoalError, match="do not match"):
        study(objectives="max", warm_start=source)
    with pytest.raises(StudyError, match="no completed trial"):
        study(warm_start=study())
    with pytest.raises(StudyError, match=r"none of \['z'\]"):
        Study(Space().real("z", 0, 1), objectives="min", warm_start=source)
    with pytest.raises(StudyError, match="takes a folder"):
        study(warm_start=[{"x": 0, "y": 0}])
    with pytest.raises(SweepError, match="a grid or a list"):
        sweep(related, PLANE, Sampler.grid(), warm_start=source)
