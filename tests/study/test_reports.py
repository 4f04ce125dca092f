"""What a trial's reports mean: labels, attempts and folds."""

import tracemalloc

import pytest

from somatize_jax import Budget, Pruned, Pruner, Study, StudyError
from tests.study.searches import report, run, send, study


def interrupted(search, *curves, metric="score"):
    """Start a trial that reports a curve, or one in each fold, and is then handed back."""
    trial = search.ask()
    for fold, curve in enumerate(curves):
        send(trial, curve, fold if len(curves) > 1 else None, metric)
    search.tell(trial, error=KeyboardInterrupt())
    return trial


def test_a_trial_that_is_run_again_keeps_its_seed_folder_and_reports_up_to_a_repeated_label(store):
    search = study(2, store=store)
    first = interrupted(search, {10: 10, 20: 20, 30: 30})
    (first.dir / "weights").write_text("kept")
    with search.ask() as again:
        assert (again.index, again.attempt, again.last_step, again.seed) == (0, 2, 30, first.seed)
        assert (again.dir / "weights").read_text() == "kept"
        again.report_metric("score", 1.5, 20)
    assert search.trials[0].metrics == {"score": [10, 1.5]}
    assert first.seed != search.ask().seed < 2**32


@pytest.mark.parametrize("curve", [[9, 8, 7], {0: 9, 1: 8, 2: 7}, {-5: 9, 7: 8, 8: 7}], ids=str)
def test_an_attempt_that_starts_again_owes_nothing_to_the_one_before(store, curve):
    search = study(store=store, stop=Pruner.patience(2, "min"))
    first = search.ask()
    send(first, [1, 0])
    send(first, [3], metric="memory")
    search.tell(first, error="out of memory")
    search.retry_failed()
    trial = report(Study.load(store) if store else search, curve)
    assert (trial.score, trial.metrics, trial.reason, trial.error) == (
        7,
        {"score": [9, 8, 7]},
        None,
        None,
    )


def test_an_attempt_that_prunes_itself_at_once_has_no_score_from_the_one_before():
    search = study()
    interrupted(search, [1, 0])
    search.tell(search.ask(), error=Pruned)
    assert (search.trials[0].score, search.trials[0].metrics) == (None, {})


def test_the_reports_of_an_attempt_that_died_set_no_bar_for_a_budget():
    search = study(budget=Budget.halving("min", min_steps=1), steps=3)
    dead, other = search.ask(), search.ask()
    send(dead, [0])
    search.tell(dead, error=KeyboardInterrupt())
    send(other, [5, 4, 3])
    search.tell(other)
    assert search.trials[1].state == "completed"


@pytest.mark.parametrize("again", [0, 10, 12])
def test_labels_that_start_again_are_an_error_that_names_fold(again):
    def objective(trial):
        send(trial, {10: 3, 20: 2, 30: 1})
        send(trial, {again: 3})

    search = study()
    with pytest.raises(StudyError, match="fold="):
        run(search, objective)
    assert search.trials[0].metrics == {"score": [3, 2, 1]}


def test_a_trial_that_is_retried_with_folds_owes_nothing_to_its_attempt_without(store):
    search = study(store=store)
    interrupted(search, [1, 0])
    trial = report(search, [8, 7], fold=0)
    assert (trial.score, trial.metrics) == (7, {"score": [8, 7]})


def test_going_back_to_a_label_replaces_the_reports_from_there_on():
    search = study(score="best")
    with search.ask() as trial:
        send(trial, {10: 3, 20: 0, 30: 1})
        send(trial, {20: 2})
    assert (search.best_trial.score, search.best_trial.metrics) == (2, {"score": [3, 2]})


def test_each_fold_is_compared_with_the_same_fold_and_the_score_is_their_mean(store):
    folds = [[[2, 1], [20, 10]], [[1, 1], [9, 7]], [[1, 0], [30, 30]]]

    def objective(trial):
        for fold, curve in enumerate(folds[trial.index]):
            send(trial, curve, fold)

    search = run(study(3, store=store, pruner=Pruner.median("min", startup=1)), objective)
    first, second, third = (Study.load(store) if store else search).trials
    assert (first.score, first.fold_scores, first.stderr) == (5.5, [1, 10], pytest.approx(4.5))
    assert (second.state, second.metrics) == ("completed", {"score": [5, 4]})
    assert (third.state, third.reason.value, third.reason.bar) == ("pruned", 30, 14.5)


@pytest.mark.parametrize(("fold", "scores"), [(0, [7]), (1, [1, 7])])
def test_an_attempt_resumes_at_a_later_fold_or_starts_again_at_the_first(store, fold, scores):
    search = study(store=store)
    interrupted(search, [2, 1], [0])
    assert report(search, [8, 7], fold).fold_scores == scores


@pytest.mark.parametrize(
    "rules",
    [
        {"pruner": Pruner.median("min", startup=1)},
        {"budget": Budget.halving("min", min_steps=1), "steps": 9},
    ],
    ids=["median", "halving"],
)
def test_trials_are_compared_at_equal_labels_and_the_reason_quotes_the_label(rules):
    search = study(**rules)
    report(search, {20: 1.0, 40: 0.5, 60: 0.25})
    assert report(search, {5: 4, 10: 2, 20: 0.9, 40: 0.4}).state == "completed"
    why = report(search, {20: 3}).reason
    assert (why.step, why.value, "at step 20" in str(why)) == (20, 3, True)


def test_a_trial_with_all_its_work_done_completes_unless_it_has_diverged(store):
    search = study(store=store, pruner=Pruner.patience(2, "min"), steps=3)
    assert report(search, [1, 2, 3]).state == "completed"
    assert report(search, [3, 2, float("nan")]).reason.kind == "diverged"


@pytest.mark.parametrize("returned", [None, 0.5])
@pytest.mark.parametrize(
    "rules",
    [
        {"pruner": Pruner.median("min")},
        {"stop": Pruner.patience(2, "min")},
        {"budget": Budget.halving("min"), "steps": 9},
    ],
    ids=["pruner", "stop", "budget"],
)
def test_watching_a_metric_that_is_not_reported_is_an_error_that_names_both(rules, returned):
    def objective(trial):
        trial.report_metric("val_loss", 0.5)
        return returned

    search = study(**rules)
    search.add({"x": 0, "y": 0}, metrics={"score": [1, 2]})
    with pytest.raises(StudyError, match=r"'score'.*'val_loss'"):
        run(search, objective)


def test_the_message_of_pruned_is_kept(store):
    search = study(store=store)
    with search.ask() as trial:
        send(trial, [1])
        raise Pruned("too slow")
    search = Study.load(store) if store else search
    assert "too slow" in str(search.trials[0].reason)
    assert search.trials_dataframe()["reason"].tolist() == ["too slow"]


@pytest.mark.parametrize(
    "rules",
    [{"pruner": Pruner.median("min", startup=1)}, {"stop": Pruner.patience(5, "min")}],
    ids=["median", "patience"],
)
def test_the_memory_that_a_report_touches_does_not_grow_with_the_curve(rules):
    def peak(trial, labels):
        tracemalloc.start()
        try:
            send(trial, {label: -label for label in labels})
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    search = study(**rules)
    search.add({"x": 0, "y": 0}, metrics={"score": [1] * 4000})
    with search.ask() as trial:
        send(trial, {label: -label for label in range(66)})
        early = peak(trial, range(66, 70))
        send(trial, {label: -label for label in range(70, 3202)})
        late = peak(trial, range(3202, 3206))
    assert search.trials[1].score == -3205
    assert late < early + 8 * 3200 / 2  # less than half a copy of the curve
