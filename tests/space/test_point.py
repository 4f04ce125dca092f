import copy
import json
import pickle
import random

import jax
import pytest

from somatize_jax import ReadError, Sampler, Space

SPACE = Space().real("lr", 1e-5, 1, log=True).int("batch", 8, 64).choice("opt", ["adam", "sgd"])
POINT = SPACE.point({"batch": 32, "opt": "sgd", "lr": 0.001})
SEVEN = [0, False, None, 1, True, 1.0, "1"]


def test_a_point_is_an_immutable_mapping_in_the_spaces_order():
    assert (lambda **given: list(given.items()))(**POINT) == [
        ("lr", 0.001),
        ("batch", 32),
        ("opt", "sgd"),
    ]
    assert pickle.loads(pickle.dumps(POINT)) in {POINT}
    with pytest.raises(TypeError):
        POINT["lr"] = 1


def test_a_name_has_no_exponent_and_no_needless_digits():
    space = Space().real("a", 0, 9).real("b", 0, 9).choice("c", [(64, 64), (1,)]).choice("d", [1.0])
    assert str(POINT) == "lr=0.001,batch=32,opt=sgd"
    assert str(space.point({"a": 2, "b": 1e-7, "c": (64, 64)})) == "a=2,b=0.0000001,c=(64,64),d=1.0"


def test_options_that_python_calls_equal_stay_seven_and_keep_their_types():
    space = Space().choice("o", SEVEN)
    points = [Sampler.grid().ask(space, trial) for trial in range(7)]
    assert len(set(points)) == 7
    for point, option in zip(points, SEVEN, strict=True):
        for value in (point["o"], space.read(str(point))["o"], space.point({"o": option})["o"]):
            assert (type(value), value) == (type(option), option)


def test_any_name_and_any_option_reads_back():
    rng = random.Random(0)
    pieces = [*" ,=|()\"'\\\n\té名-+.e01", "None", "True", "inf", "nan", "\u00a0", "\ud800", "a"]

    def text():
        return "".join(rng.choices(pieces, k=rng.randrange(4)))

    def option(depth=0):
        if depth < 2 and rng.random() < 0.3:
            return tuple(option(depth + 1) for _ in range(rng.randrange(3)))
        return rng.choice([text(), text(), -3, 1e-9, 1e22, -0.0, float("inf"), None, True])

    for _ in range(3000):
        values = {text() or "x": option() for _ in range(3)}
        space = Space()
        for name, value in values.items():
            space = space.choice(name, [value, "another"])
        read = space.read(str(space.point(values)))
        assert repr(dict(read)) == repr(values)


@pytest.mark.parametrize(
    "text",
    [
        " lr = 0.001 , batch = 32 , opt = sgd ",
        "opt=sgd,batch=32,lr=1e-3",
        'lr=1E-3,batch=32.0,opt="sgd",\r\n',
        "lr=.001,\tbatch=+32,opt='sgd'",
    ],
)
def test_text_as_people_type_it_reads_as_the_same_point(text):
    assert SPACE.read(text) == POINT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr=0.001,batch=32,opt=sgd,depth=3", "no knob 'depth'"),
        ("lr=0.001,opt=sgd", "'batch' is missing"),
        ("lr=2,batch=32,opt=sgd", "'lr' cannot be 2"),
        ("lr=0.001,batch=32.5,opt=sgd", "'batch' must be a whole number"),
        ("lr=nan,batch=32,opt=sgd", "'lr' must be a number"),
        ("lr=0.001,batch=32,opt=lion", "'opt' cannot be 'lion'"),
        ("lr=0.001,lr=0.01,batch=32,opt=sgd", "'lr' is given twice"),
        ("lr=0,001,batch=32,opt=sgd", "'001' is not of the form"),
        ('lr=0.001,batch=32,opt="sgd', "do not match"),
        ("lr=" + "(" * 5000 + ")" * 5000, "do not match"),
        ("lr=1" + "0" * 400 + ",batch=32,opt=sgd", "'lr'"),
    ],
    ids=lambda text: text[:40],
)
def test_text_that_is_not_a_point_is_refused_by_the_knobs_name(text, message):
    with pytest.raises(ReadError, match=message):
        SPACE.read(text)


def test_a_value_between_levels_is_refused_but_a_rounding_error_is_not():
    space = Space().real("x", 0.1, 0.7, step=0.2)
    assert space.point({"x": 0.1 + 0.2})["x"] == 0.3
    with pytest.raises(ReadError, match=r"0\.1 to 0\.7 by 0\.2"):
        space.read("x=0.4")


def test_a_point_goes_wherever_a_dict_does_and_stays_as_it_is():
    point = Space().real("lr", 0, 1).int("depth", 1, 8).point({"lr": 0.5, "depth": 3})
    assert json.loads(json.dumps(point)) == point
    assert (point | {"lr": 1}, {"lr": 1} | point) == ({"lr": 1, "depth": 3}, point)
    assert jax.jit(lambda params: params["lr"] * params["depth"])(point) == 1.5
    merged = point
    merged |= {"seed": 0}
    for changed in (merged, point.copy(), copy.copy(point), copy.deepcopy(point)):
        changed["lr"] = 0
    for change in (lambda: point.update(lr=0), lambda: point.pop("lr"), point.clear):
        with pytest.raises(TypeError, match="cannot be changed"):
            change()
    assert str(pickle.loads(pickle.dumps(point))) == "lr=0.5,depth=3"
