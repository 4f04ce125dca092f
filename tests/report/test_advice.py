import numpy as np
import pytest

from somatize_jax import Sampler, Space, Study
from somatize_jax.cli import main
from tests.study.searches import report, run, study


@pytest.mark.parametrize(("best", "side"), [(-9, "lower"), (-2, None), (3, "upper")])
def test_only_a_knob_whose_best_values_lie_on_a_bound_is_named(best, side):
    space = Space().real("lr", 1e-4, 1, log=True).real("idle", 0, 1).int("flag", 0, 1)

    def objective(trial):
        return abs(np.log10(trial.params["lr"]) - best) + trial.params["flag"] / 100

    for seed in range(5):
        search = Study(space, objectives="min", n_trials=40, sampler=Sampler.sobol(seed))
        advice = run(search, objective).advice()
        assert [each.partition(",")[0] for each in advice] == (
            [f"The best trials lie at the {side} bound of lr"] if side else []
        )


@pytest.mark.parametrize(
    ("second", "is_close"), [([1.3, 4.8, 9.2], True), ([1.1, 5.1, 9.1], False)]
)
def test_a_winner_is_within_the_noise_if_the_folds_disagree(tmp_path, capsys, second, is_close):
    search = study(store=tmp_path)
    for scores in ([1, 5, 9], second):
        with search.ask() as trial:
            for fold, score in enumerate(scores):
                trial.report_metric("score", score, fold=fold)
    main(["status", str(tmp_path)])
    main(["report", str(tmp_path)])
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert ("trial 0, is within the noise of trial 1" in text) == is_close


@pytest.mark.parametrize(("jitter", "is_close"), [(0.1, True), (0, False)])
def test_without_folds_the_noise_is_that_of_the_last_reports(jitter, is_close):
    search, steps = study(), np.arange(12)
    for offset in (0, 0.01):
        report(search, offset + 1 / (1 + steps) + jitter * (-1.0) ** steps)
    assert bool(search.advice()) == is_close
