"""Optuna's distributions, states and constraints as ours, and ours as theirs."""

import contextlib
import math
import re
from collections.abc import Sequence
from typing import Any

from somatize_jax._util import notation
from somatize_jax._util.extras import need
from somatize_jax.errors import SpaceError
from somatize_jax.space import Point, Space
from somatize_jax.space.knob import Knob
from somatize_jax.state import State

distributions = need("optuna.distributions", "optuna")
THEIRS = need("optuna.trial", "optuna").TrialState
ENDED = THEIRS.COMPLETE, THEIRS.PRUNED, THEIRS.FAIL
STATES = {
    THEIRS.COMPLETE: State.COMPLETED,
    THEIRS.PRUNED: State.PRUNED,
    THEIRS.FAIL: State.FAILED,
    THEIRS.RUNNING: State.RUNNING,
}
_LISTED = 256  # the most values that a condition is extended by
CONSTRAINTS = "constraints"
"""A trial's system attribute for a list of them. One that has a name is `constraints:name`."""


def is_categorical(distribution: Any) -> bool:
    """Whether a distribution lists its choices."""
    return isinstance(distribution, distributions.CategoricalDistribution)


def constraints_of(trial: Any) -> dict[str, float]:
    """A trial's constraints, each met at 0 or less. A list's are `constraint_0` and so on."""
    listed = enumerate(trial.system_attrs.get(CONSTRAINTS) or ())
    found = {f"constraint_{position}": float(value) for position, value in listed}
    for key, value in trial.system_attrs.items():
        if key.startswith(f"{CONSTRAINTS}:"):
            found[key.partition(":")[2]] = float(value)
    return found


def with_range(space: Space, knob: str, found: Sequence[Any], when: Any = None) -> Space:
    """`space`, with a knob that covers all the ranges that one parameter has had."""
    whole = all(isinstance(one, distributions.IntDistribution) for one in found)
    add: Any = space.int if whole else space.real
    low, high = min(one.low for one in found), max(one.high for one in found)
    step = found[0].step
    if not step or not all(one.step == step and (one.low - low) % step == 0 for one in found):
        step = None
    return add(knob, low, high, log=all(one.log for one in found), step=step, when=when)


def space_of(trials: Sequence[Any]) -> Space:
    """The space of some trials. A parameter that only some have hangs on one that explains that."""
    # One that gave up early lacks parameters for that reason, and so says nothing of conditions.
    completed = [trial for trial in trials if trial.state is THEIRS.COMPLETE]
    space = Space()
    for name in dict.fromkeys(name for trial in [*completed, *trials] for name in trial.params):
        having = [trial for trial in trials if name in trial.params]
        lacking = [trial for trial in completed if name not in trial.params]
        found = [trial.distributions[name] for trial in having]
        space = _with_knob(space, name, found, _condition(space, having, lacking))
    return space


def point_of(trial: Any, space: Space) -> tuple[Point, Space | None]:
    """A trial's point; and if that is not in `space`, the space of its own that it is in."""
    values = {name: _value(trial, name, space) for name in trial.params}
    with contextlib.suppress(SpaceError):
        if (point := space.point(values)).keys() == values.keys():  # and no default was filled in
            return point, None
    own = Space()
    for name, value in values.items():
        knob = _knob(space, name).with_slot(when=())
        try:
            knob.number(value)
            own = Space([*own.knobs, knob])
        except SpaceError:
            own = _with_one_value(own, name, trial)
            values[name] = own.knobs[-1].slot.value(own.knobs[-1].low)
    return own.point(values), own


def with_choices(knob: Knob, trials: Sequence[Any]) -> Knob:
    """A knob from a record, with its objects if Optuna still holds them as its choices."""
    for trial in reversed(trials) if knob.slot.named else ():
        choices = getattr(trial.distributions.get(knob.slot.name), "choices", ())
        if len(choices) == len(knob.slot.options):
            return knob.with_slot(objects=choices)
    return knob


def distribution_of(knob: Knob, stored: bool) -> Any:
    """A knob as Optuna has it, which is without a reverse scale."""
    slot = knob.slot
    if slot.kind == "choice":
        return distributions.CategoricalDistribution(_choices_of(knob, stored))
    log = slot.scale == "log"
    top = knob.high
    if slot.stepped:
        top = (knob.row.start + (knob.row.span - 1) * knob.row.stride) / knob.row.denominator
    if slot.kind == "int":
        return distributions.IntDistribution(int(knob.low), int(top), log, int(knob.step))
    return distributions.FloatDistribution(knob.low, top, log, knob.step or None)


def _choices_of(knob: Knob, stored: bool) -> Sequence[Any]:
    """A choice's options, or their names if Optuna could not tell them apart or store them."""
    slot = knob.slot
    if slot.named:
        has_array = any(hasattr(each, "shape") for each in slot.objects)  # which has no plain ==
        return slot.options if stored or has_array else slot.objects or slot.options
    has_tuple = any(isinstance(option, tuple) for option in slot.options)
    fit = len(set(slot.options)) == len(slot.options) and not (stored and has_tuple)
    return slot.options if fit else slot.option_names


def _with_knob(space: Space, name: str, found: Sequence[Any], when: Any) -> Space:
    if len(set(map(is_categorical, found))) > 1:
        raise SpaceError(f"{name!r} changes its kind between trials. Pass a space= of your own.")
    if not is_categorical(found[0]):
        return with_range(space, name, found, when)
    return space.choice(name, _options(found[-1].choices), when=when)


def _with_one_value(space: Space, name: str, trial: Any) -> Space:
    value = trial.params[name]
    if is_categorical(trial.distributions[name]) or not math.isfinite(value):
        return space.choice(name, _options([value]))
    add: Any = space.int if isinstance(value, int) else space.real
    return add(name, value, value)


def _options(choices: Sequence[Any]) -> Any:
    """Optuna's choices as a list of options or, if any is no plain value, by names."""
    with contextlib.suppress(SpaceError):
        plain = list({repr(choice): choice for choice in choices}.values())
        Space().choice("plain", plain)
        return plain
    named: dict[str, Any] = {choice: choice for choice in choices if isinstance(choice, str)}
    for choice in choices:
        if not isinstance(choice, str) and not any(choice is each for each in named.values()):
            name = getattr(choice, "__name__", None) or re.sub(" at 0x[0-9a-f]+", "", repr(choice))
            named[f"{name} #{len(named)}" if name in named else name] = choice
    return named


def _knob(space: Space, name: str) -> Knob:
    return space.knobs[space.layout.position(name)]


def _value(trial: Any, name: str, space: Space) -> Any:
    """A parameter's value as a space takes it, where `to_optuna` may have written its name."""
    value, slot, own = trial.params[name], _knob(space, name).slot, trial.distributions[name]
    if is_categorical(own) and own.choices == slot.option_names and not slot.named:
        return notation.read(value)
    if isinstance(value, float) and math.isnan(value):  # which equals no other NaN
        return next((x for x in slot.objects if isinstance(x, float) and math.isnan(x)), value)
    return value


def _condition(space: Space, having: list[Any], lacking: list[Any]) -> dict[str, Any] | None:
    """An earlier knob, and those of its values that only the trials `having` a parameter have."""
    for knob in sorted(space.knobs, key=lambda knob: knob.slot.kind != "choice") if lacking else ():
        name = knob.slot.name
        if knob.slot.discrete and all(name in trial.params for trial in having):
            on, off = (_numbers(knob, trials, space) for trials in (having, lacking))
            if on and not on & off:
                if knob.slot.kind == "int" and off and max(off) < min(on):  # as a count of layers
                    on = set(range(int(min(on)), int(knob.high) + 1, int(knob.step))[:_LISTED]) | on
                return {name: list(map(knob.slot.value, on))}
    return None


def _numbers(knob: Knob, trials: list[Any], space: Space) -> set[float]:
    numbers = set()
    for trial in trials:
        with contextlib.suppress(KeyError, SpaceError):  # it lacks the knob, or was out of range
            numbers.add(knob.number(_value(trial, knob.slot.name, space)))
    return numbers
