"""Optuna's distributions and states as ours, and ours as theirs."""

from collections.abc import Sequence
from typing import Any

from somatize_jax._util import notation
from somatize_jax._util.extras import need
from somatize_jax.errors import SpaceError
from somatize_jax.space import Space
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


def with_knob(space: Space, knob: str, found: Sequence[Any], when: Any = None) -> Space:
    """`space`, with a knob that covers all the distributions that one parameter has had."""
    if len({type(one) for one in found}) > 1:
        raise SpaceError(f"{knob!r} changes its kind between trials. Pass a space= of your own.")
    if isinstance(first := found[0], distributions.CategoricalDistribution):
        return space.choice(knob, first.choices, when=when)
    add: Any = space.int if isinstance(first, distributions.IntDistribution) else space.real
    low, high = min(one.low for one in found), max(one.high for one in found)
    step = first.step if len(set(found)) == 1 else None
    return add(knob, low, high, log=all(one.log for one in found), step=step, when=when)


def space_of(trials: Sequence[Any]) -> Space:
    """The space of some trials. A parameter that only some have hangs on one that explains that."""
    space = Space()
    for knob in dict.fromkeys(knob for trial in trials for knob in trial.params):
        found = list(dict.fromkeys(t.distributions[knob] for t in trials if knob in t.params))
        always = all(knob in trial.params for trial in trials)
        space = with_knob(space, knob, found, None if always else _condition(space, knob, trials))
    return space


def distribution_of(knob: Knob) -> Any:
    """A knob as Optuna has it. It has no reverse scale, and holds a tuple as text."""
    slot = knob.slot
    if slot.kind == "choice":
        return distributions.CategoricalDistribution(choices_of(knob))
    log = slot.scale == "log"
    top = knob.high
    if slot.stepped:
        top = (knob.row.start + (knob.row.span - 1) * knob.row.stride) / knob.row.denominator
    if slot.kind == "int":
        return distributions.IntDistribution(int(knob.low), int(top), log, int(knob.step))
    return distributions.FloatDistribution(knob.low, top, log, knob.step or None)


def choices_of(knob: Knob) -> list[Any]:
    """A choice's options, or their names if Optuna could not hold them or tell them apart."""
    options = knob.slot.options
    fit = len(set(options)) == len(options) and not any(isinstance(x, tuple) for x in options)
    return list(options if fit else map(notation.write, options))


def _condition(space: Space, knob: str, trials: Sequence[Any]) -> dict[str, Any]:
    for slot in sorted(space.layout, key=lambda slot: slot.kind != "choice"):
        if slot.discrete and all(slot.name in t.params for t in trials if knob in t.params):
            having = [trial.params for trial in trials if slot.name in trial.params]
            on = {params[slot.name] for params in having if knob in params}
            off = {params[slot.name] for params in having if knob not in params}
            if not on & off:
                return {slot.name: list(on)}
    raise SpaceError(
        f"only some trials have {knob!r}, and no one parameter says which. "
        "Pass a space= of your own."
    )
