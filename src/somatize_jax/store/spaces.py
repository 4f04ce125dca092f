"""A space as JSON, for a store's header and for its journal."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from somatize_jax._util import notation
from somatize_jax.space import Space
from somatize_jax.space.knob import Knob, listed, ranged
from somatize_jax.space.rule import Rule

Stored = dict[str, Any]


def for_json(space: Space) -> Stored:
    """The fields that hold a space."""
    return {"space": list(map(_knob, space.knobs)), "rules": space.layout.rule_texts()}


def rebuilt(stored: Mapping[str, Any]) -> Space:
    """The space in those fields."""
    knobs = list(map(_rebuilt_knob, stored["space"]))
    slots = [knob.slot for knob in knobs]
    return Space(knobs, [Rule.read(text, slots) for text in stored["rules"]])


def _knob(knob: Knob) -> Stored:
    slot = knob.slot
    own = {"options": slot.option_names} if slot.options else {"scale": slot.scale}
    step = {"step": knob.step} if slot.stepped else {}
    bounds = {"low": knob.low, "high": knob.high, "default": knob.default, "when": slot.when}
    wide = {"wide": True} if slot.wide and -(2**31) <= knob.low <= knob.high < 2**31 else {}
    named = {"named": True} if slot.named else {}
    return {"name": slot.name, "kind": slot.kind} | own | step | bounds | wide | named


def _rebuilt_knob(stored: Stored) -> Knob:
    if stored["kind"] == "choice":
        knob = listed(stored["name"], list(map(notation.read, stored["options"])))
    elif stored["kind"] in ("real", "int"):
        name, kind, low, high = (stored[key] for key in ("name", "kind", "low", "high"))
        knob = ranged(name, kind, low, high, False, stored["scale"], stored.get("step"))
    else:
        raise ValueError(f"{stored['kind']!r} is no kind of knob")
    when = tuple((int(parent), tuple(values)) for parent, values in stored["when"])
    flags = {"wide": stored.get("wide", knob.slot.wide), "named": stored.get("named", False)}
    bounds = {key: stored[key] for key in ("low", "high", "default")}
    return dataclasses.replace(knob.with_slot(when=when, **flags), **bounds)
