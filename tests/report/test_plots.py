import jax.numpy as jnp
import numpy as np
import pytest

from somatize_jax import (
    Budget,
    Partition,
    ResultsError,
    Sampler,
    Space,
    Study,
    Training,
    plot_folds,
)
from tests.sweep.toys import sweep

SPACE = (
    Space()
    .real("lr", 1e-4, 1, log=True)
    .choice("opt", ["adam", "sgd"])
    .real("momentum", 0, 1, when={"opt": "sgd"})
    .int("depth", 1, 4, when={"opt": "adam"})
)
PLOTS = [
    "optimization_history",
    "parallel_coordinate",
    "param_importances",
    "intermediate_values",
    "timeline",
    "slice",
]


def loss(params, step):
    return jnp.where(
        params["lr"] > 0.5, jnp.nan, jnp.log10(params["lr"] * 100) ** 2 + 1 / (1 + step)
    )


@pytest.fixture(scope="module", params=["sweep", "study"])
def results(request):
    if request.param == "sweep":
        training = Training(lambda trial: 0, lambda state, t: (state, loss(t.params, t.step)), 3)
        return sweep(training, SPACE, Sampler.sobol(), 60, budget=Budget.halving("min"))

    def objective(trial):
        for step in range(3):
            trial.report_metric("score", loss(trial.params, step))

    study = Study(
        SPACE,
        objectives="min",
        n_trials=60,
        sampler=Sampler.sobol(),
        budget=Budget.halving("min"),
        steps=3,
    )
    return study.optimize(objective, progress=False)


def test_the_history_ends_at_the_best_score(results):
    dots, best = results.plot_optimization_history().data
    assert sorted(dots.x) == [trial.index for trial in results.trials if trial.state == "completed"]
    assert best.y[-1] == min(dots.y) == results.best_trial.score


def test_slices_have_log_axes_for_log_knobs_and_leave_out_inactive_ones(results):
    figure = results.plot_slice()
    assert (figure.layout.xaxis.type, figure.layout.xaxis3.type) == ("log", "linear")
    assert figure.layout.xaxis2.ticktext == ("adam", "sgd")
    assert len(figure.data[2].x) + len(figure.data[3].x) == len(figure.data[0].x)


def test_parallel_coordinates_are_logarithmic_for_log_knobs_and_mark_inactive_ones(results):
    _, lr, _, momentum, _ = results.plot_parallel_coordinate().data[0].dimensions
    assert 10 ** lr.values[0] == pytest.approx(results.best_trial.params["lr"])
    assert momentum.ticktext[0] == "inactive"
    assert np.isfinite(momentum.values).all()


def test_pruned_curves_are_dashed_and_the_timeline_has_every_trial(results):
    dashes = {trace.name: trace.line.dash for trace in results.plot_intermediate_values().data}
    assert dashes == {"pruned": "dash", "completed": "solid"}
    assert sorted(np.concatenate([bars.y for bars in results.plot_timeline().data])) == list(
        range(60)
    )


def test_the_knob_that_got_trials_pruned_is_the_most_important(results):
    assert results.plot_param_importances().data[0].y[0] == "lr"


def test_the_dataframe_has_a_typed_row_for_each_trial(results):
    frame, best = results.trials_dataframe(), results.best_trial
    assert (len(frame), frame.loc[best.index, "score"]) == (60, best.score)
    assert frame["params.depth"].dtype == "Int64"
    assert (frame["params.momentum"].isna() == (frame["params.opt"] == "adam")).all()
    assert set(frame["reason"].dropna()) == {"halving", "diverged"}


@pytest.mark.parametrize("plot", PLOTS)
def test_with_no_trials_a_plot_says_so(plot):
    empty = Study(SPACE, objectives="min")
    assert getattr(empty, f"plot_{plot}")().layout.annotations[0].text == "No trials to show"
    assert empty.trials_dataframe().empty


def test_importances_recover_a_known_order_and_many_trials_are_thinned_but_keep_their_best():
    space = (
        Space()
        .real("idle", 0, 1)
        .real("small", 0, 1)
        .choice("large", [0, 2, 1])
        .real("middle", 0, 1)
    )
    results = sweep(
        lambda t: 4 * t.params["large"] + 4 * t.params["middle"] ** 2 + 2 * t.params["small"],
        space,
        Sampler.random(),
        20_000,
    )
    shares = results.param_importances()
    assert list(shares) == ["large", "middle", "small", "idle"]
    assert shares["idle"] < 0.01
    figure = results.plot_optimization_history()
    assert "4,000 of 20,000" in figure.layout.title.text
    assert results.best_trial.index in figure.data[0].x


def test_the_pareto_plot_marks_the_front(results):
    two = sweep(
        lambda t: (t.params["lr"], t.params.get("depth", 5) / t.params["lr"]),
        SPACE,
        Sampler.sobol(),
        50,
        goal=["min", "min"],
    )
    assert sorted(two.plot_pareto_front().data[1].customdata) == [
        trial.index for trial in two.best_trials
    ]
    with pytest.raises(ResultsError, match="two objectives"):
        results.plot_pareto_front()


def test_the_picture_of_folds_shows_each_samples_role():
    assert plot_folds(Partition.time_series(2, gap=1), 6).data[0].z.tolist() == [
        [1, 0, 2, 2, 0, 0],
        [1, 1, 1, 0, 2, 2],
    ]
