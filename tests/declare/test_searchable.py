from __future__ import annotations

import dataclasses
import enum
import itertools
from typing import Literal

import equinox as eqx
import flax.linen
import jax
import jax.numpy as jnp
import pytest
import torch

from somatize_jax import Sampler, Searchable, Space, SpaceError, search


class Norm(enum.Enum):
    BATCH = 1
    LAYER = 2


class Model(Searchable):
    lr: float = search(1e-5, 1e-1, scale="log")
    width: int = search(16, 512, log=True, default=64)
    drop: float = search(0, 1)
    bias: bool = search()
    kernel: str = search(choices=["rbf", "poly"])
    degree: int = search(2, 5, when={"kernel": "poly"})
    act: Literal["relu", "gelu"] | None = search()
    norm: Norm = search()
    verbose: bool = False


def test_the_kind_of_each_knob_comes_from_its_annotation():
    assert Model.search_space() == (
        Space()
        .real("lr", 1e-5, 1e-1, log=True)
        .int("width", 16, 512, log=True, default=64)
        .real("drop", 0, 1)
        .choice("bias", [True, False])
        .choice("kernel", ["rbf", "poly"])
        .int("degree", 2, 5, when={"kernel": "poly"})
        .choice("act", ["relu", "gelu", None])
        .choice("norm", ["BATCH", "LAYER"])
    )
    assert (Model().lr, Model().width, Model(verbose=True).verbose, Model().norm) == (
        1e-3,
        64,
        True,
        Norm.BATCH,
    )


def test_an_instance_made_from_a_point_gives_that_point_back():
    for point in Sampler.sobol().ask_many(Model.search_space(), range(8)):
        model = Model.from_sample(point)
        assert (model.current_params(), model.norm) == (dict(point), Norm[point["norm"]])
    with pytest.raises(SpaceError, match="no knob 'lrr'"):
        Model.from_sample({"lrr": 0.1})
    with pytest.raises(SpaceError, match="cannot be 5"):
        Model.from_sample({"lr": 5})


@pytest.mark.parametrize(
    ("annotation", "marker", "message"),
    [
        (str, lambda: search(0.1, 10), "has no range"),
        (bool, lambda: search(0, 1), "has no range"),
        (float, lambda: search(10, 0.1), "above high"),
        (float, lambda: search(0, 1, scale="log"), "above 0"),
        (int, lambda: search(0.5, 3), "whole number"),
        (float, search, "needs low and high"),
        (int, lambda: search(choices=["a"]), "choice 'a' is not"),
        (Literal["a"], lambda: search(choices=["b"]), "choice 'b' is not"),
        (str, lambda: search(choices="abc"), "not the str"),
        (float, lambda: search(0, 1, choices=[1]), "not both"),
        (float, lambda: search(0, 1, default=2), "cannot be 2"),
        (int, lambda: search(choices=range(10**12)), "has more"),
        (int, lambda: search(choices=itertools.count()), "has more"),
        (int, lambda: search(0, 1, when={"n": range(5, 10**9)}), "65,536 values"),
        (int, lambda: search(0, 1, when={"n": itertools.count()}), "65,536 values"),
        ("Missing", lambda: search(0, 1), "cannot tell the type"),
    ],
)
def test_a_mistake_fails_when_the_class_is_defined(annotation, marker, message):
    with pytest.raises(SpaceError, match=message):
        type("Bad", (Searchable,), {"__annotations__": {"x": annotation}, "x": marker()})


@pytest.mark.parametrize("options", [{}, {"frozen": True, "slots": True}], ids=str)
def test_dataclasses_inherit_narrow_and_fix_knobs(options):
    class Local(enum.Enum):
        A = 0

    @dataclasses.dataclass(**options)
    class Base(Searchable):
        data: str
        lr: float = search(1e-4, 1, log=True)
        depth: int = dataclasses.field(default=search(1, 9), repr=False)
        kind: Local = search()

    @dataclasses.dataclass(**options)
    class Child(Base):
        lr: float = search(0.01, 1)
        depth: int = 3

    assert Base.search_space().names() == ["lr", "depth", "kind"]
    assert Child.search_space() == Space().real("lr", 0.01, 1).choice("kind", ["A"])
    assert Child.from_sample({"lr": 0.5, "kind": "A"}, "iris") == Child("iris", 0.5, 3, Local.A)


def test_choices_and_conditions_may_be_iterators_that_can_be_read_only_once():
    class Once(Searchable):
        norm: Norm = search(choices=iter(Norm))
        groups: int = search(1, 8, when={"norm": iter([Norm.LAYER])})

    expected = Space().choice("norm", ["BATCH", "LAYER"])
    assert Once.search_space() == expected.int("groups", 1, 8, when={"norm": "LAYER"})


def test_a_marker_may_be_a_constructors_argument():
    class Agent(Searchable):
        def __init__(self, model, heat=0.0):
            self.model, self.heat = model, heat

    agent = Agent(model=search(choices=["small", "large"]), heat=search(0.0, 2.0))
    assert agent.search_space() == Space().choice("model", ["small", "large"]).real("heat", 0, 2)
    assert agent.current_params() == {"model": "small", "heat": 1.0}


@pytest.mark.parametrize("order", [1, -1])
def test_a_torch_module_is_built_around_its_values(order):
    class Net(*(torch.nn.Module, Searchable)[::order]):
        width: int = search(2, 9)

        def __init__(self, inputs):
            super().__init__()
            self.layer = torch.nn.Linear(inputs, self.width)

    net = Net.from_sample({"width": 7}, 3)
    assert (net.layer.weight.shape, net.current_params()) == ((7, 3), {"width": 7})


@pytest.mark.parametrize("order", [1, -1])
def test_flax_and_equinox_modules_are_built_around_their_values(order):
    class Linen(*(flax.linen.Module, Searchable)[::order]):
        width: int = search(2, 9)

        @flax.linen.compact
        def __call__(self, x):
            return flax.linen.Dense(self.width)(x)

    class Equinox(*(eqx.Module, Searchable)[::order]):
        layer: eqx.nn.Linear
        width: int = eqx.field(static=True, default=search(2, 9))

        def __init__(self, key, width):
            self.layer, self.width = eqx.nn.Linear(3, width, key=key), width

    class Fields(*(eqx.Module, Searchable)[::order]):
        scale: float = search(1, 9)

    key, x, point = jax.random.key(0), jnp.ones(3), {"width": 7}
    assert Linen.from_sample(point).init_with_output(key, x)[0].shape == (7,)
    assert jax.jit(lambda model: model.layer(x))(Equinox.from_sample(point, key)).shape == (7,)
    assert jax.tree.leaves(Fields.from_sample({"scale": 2.0})) == [2.0]


@pytest.mark.parametrize("order", [1, -1])
def test_an_nnx_module_is_built_around_its_values(order):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # it lags behind the newest JAX

    class Nnx(*(nnx.Module, Searchable)[::order]):
        width: int = search(2, 9)

        def __init__(self, rngs):
            self.layer = nnx.Linear(3, self.width, rngs=rngs)

    assert Nnx.from_sample({"width": 7}, nnx.Rngs(0)).layer(jnp.ones(3)).shape == (7,)


def test_mypy_accepts_a_users_class_and_still_checks_it(python, tmp_path):
    (tmp_path / "user.py").write_text(
        "import dataclasses\nfrom somatize_jax import Searchable, search\n"
        "@dataclasses.dataclass\nclass Model(Searchable):\n"
        '    lr: float = search(1e-5, 1e-1, scale="log")\n'
        "names: list[str] = Model.search_space().names()\n"
        "rate: float = Model.from_sample({}).lr + Model().lr\n"
        "wrong: str = Model().lr  # type: ignore[assignment]\n"
    )
    assert "Success" in python("-m", "mypy", tmp_path / "user.py").stdout
