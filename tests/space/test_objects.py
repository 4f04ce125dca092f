"""A choice between objects, by their names."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from somatize_jax import History, Sampler, Space, SpaceError, StoreError, Study, StudyError, sweep

PICKS = {"low": min, "high": max}
SPACE = Space().choice("pick", PICKS).int("n", 1, 2, when={"pick": "high"})


def objective(trial):
    return trial.params["pick"](0, trial.params.get("n", 3))


def test_a_point_holds_the_object_and_its_name_the_name():
    objects = {"array": np.arange(3), "dict": {"a": 1}, "text": "other", "big": 10**6}
    space = Space().choice("x", objects, default="dict")
    for point, name in zip(Sampler.grid().ask_many(space, range(4)), objects, strict=True):
        assert point["x"] is objects[name]
        assert (str(point), point.named) == (f"x={name}", {"x": name})
        copies = space.point(point), space.point({"x": name}), space.read(str(point))
        assert {point, pickle.loads(pickle.dumps(point)), *copies} == {point}
    assert space.point({}) == space.point({"x": {"a": 1}})
    with pytest.raises(SpaceError, match="It takes array, dict, text, big"):
        space.point({"x": np.arange(4)})


def test_jit_never_gives_the_objects_of_another_space_with_the_same_names():
    draw = jax.jit(Sampler.grid().draw)
    for one in (abs, len):
        space = Space().choice("f", {"only": one})
        assert draw(space, 0).point()["f"] is Sampler.grid().ask_many(space, [0])["f"][0] is one


def test_a_guided_sampler_learns_from_plain_dicts_of_objects():
    pairs = [({"pick": min}, 0.0), ({"pick": max, "n": 1}, 1.0)]
    history = History.empty(SPACE).add(*pairs[0]).add(*pairs[1])
    for finished in (pairs, pickle.loads(pickle.dumps(history))):
        assert Sampler.tpe("min").ask(SPACE, 2, finished) == {"pick": max, "n": 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({1: min}, "must be a string"),
        ({"a": min, "b": min}, "both 'b' and 'a'"),
        ({"a": "b", "b": min}, "both 'a' and 'b'"),
        ({}, "has none"),
        ([min], "a mapping from names to objects"),
    ],
)
def test_options_that_could_not_be_told_apart_are_refused(options, message):
    with pytest.raises(SpaceError, match=message):
        Space().choice("x", options)


def test_a_store_holds_the_names_and_needs_the_space_again_to_run(tmp_path):
    def study(space, n_trials):
        return Study(space, "s", "max", n_trials, strategy="random", store=tmp_path)

    study(SPACE, 6).optimize(objective, progress=False)
    loaded = Study.load(tmp_path, n_trials=7)
    assert loaded.best_trial.params["pick"] == "high"
    with pytest.raises(StudyError, match="Pass space= to load"):
        loaded.ask()
    assert Study.load(tmp_path, space=SPACE, n_trials=7).optimize(
        objective, progress=False
    ).counts() == {"completed": 7}

    wider = Space().choice("pick", {"first": lambda a, b: a} | PICKS)
    again = study(wider.int("n", 1, 2, when={"pick": "high"}), 9).optimize(
        objective, progress=False
    )
    assert again.best_trial.params["pick"] is max
    assert set(again.trials_dataframe()["params.pick"]) <= {"first", "low", "high"}
    assert again.confirm(objective, 1, 2, progress=False).best_trial.score == again.best_trial.score


def test_a_sweep_gets_the_objects_and_refuses_a_folder_once_they_compute_something_else(tmp_path):
    def run(functions):
        space = Space().choice("f", functions).real("x", 0.5, 1)
        return sweep(
            lambda trial: trial.params["f"](trial.params["x"]),
            space,
            Sampler.grid(2),
            goal="max",
            store=tmp_path,
            progress=False,
        )

    assert run({"a": jnp.sin, "b": jnp.exp}).best_trial.params == {"f": jnp.exp, "x": 1}
    with pytest.raises(StoreError):
        run({"a": jnp.sin, "b": jnp.cos})
