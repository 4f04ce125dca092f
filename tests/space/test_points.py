import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from somatize_jax import Sampler, Space, SpaceError
from tests.schemes import space

SPACE = space(0).choice("width", [32, 64]).choice("rate", [1, 0.5]).choice("flag", [True, False])
SAMPLER = Sampler.sobol(2)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("traced", [False, True])
def test_a_column_is_the_full_value_rounded_once(x64, traced):
    def columns(index):
        points = SAMPLER.draw(SPACE, index)
        return {name: points[name] for name in ("lr", "batch", "width", "rate", "flag")}

    asked = [SAMPLER.ask(SPACE, trial) for trial in range(50)]
    real, whole = (np.float64, np.int64) if x64 else (np.float32, np.int32)
    dtypes = {"lr": real, "batch": whole, "width": whole, "rate": real, "flag": bool}
    expected = {name: np.array([p[name] for p in asked], dtype) for name, dtype in dtypes.items()}
    with jax.enable_x64(x64):
        found = (jax.jit(columns) if traced else columns)(np.arange(50))
    chex.assert_trees_all_equal(jax.device_get(found), expected, strict=True)


def test_index_and_active_describe_choices_and_conditions():
    points = SAMPLER.ask_many(SPACE, range(20))
    assert points["opt"].tolist() == [["adam", "sgd", None][i] for i in points.index("opt")]
    assert points.active("momentum").tolist() == [point["opt"] == "sgd" for point in points]
    assert points.active("lr").all()


def test_a_batch_can_be_vmapped_over_and_have_any_shape():
    points = SAMPLER.draw(SPACE, jnp.arange(6).reshape(2, 3))
    chex.assert_trees_all_equal(jax.vmap(jax.vmap(lambda point: point["lr"]))(points), points["lr"])
    assert points.point(1, 2) == SAMPLER.ask(SPACE, 5)


def test_the_values_of_a_choice_of_strings_cannot_be_traced():
    with pytest.raises(SpaceError, match=r"points\.index\('opt'\)"):
        jax.jit(lambda index: SAMPLER.draw(SPACE, index)["opt"])(0)


@pytest.mark.parametrize("wide", [Space().int("n", 0, 2**40), Space().choice("n", [1, 2**40])])
def test_an_int_that_does_not_fit_is_refused_and_not_cut(wide):
    points = SAMPLER.ask_many(wide, range(4))
    with pytest.raises(SpaceError, match="do not fit in int32"):
        points["n"]
    with jax.enable_x64(True):
        assert points["n"].tolist() == [point["n"] for point in points]
