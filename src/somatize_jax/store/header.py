"""`study.json`: what every score in a folder has in common, so that they can be compared."""

import dataclasses
import json
import pathlib
from typing import Any

from somatize_jax._util import notation
from somatize_jax.errors import StoreError
from somatize_jax.space import Space
from somatize_jax.space.knob import Knob, listed, ranged
from somatize_jax.trials.rules import Rules

VERSION = 1
FILE = "study.json"
Header = dict[str, Any]


def describe(space: Space, rules: Rules, steps: int | None, sweep: Header | None = None) -> Header:
    """The header of a study or, given what else must stay the same, of a sweep."""
    objectives = rules.objectives
    header = {
        "version": VERSION,
        "kind": "sweep" if sweep else "study",
        "space": list(map(_knob, space.knobs)),
        "objectives": list(zip(objectives.names, objectives.goals, strict=True)),
        "watch": rules.watched,
        "score": rules.scoring,
        "steps": steps,
        "budget": rules.budget and str(rules.budget),
    }
    return json.loads(json.dumps(header | (sweep or {})))


def read(folder: pathlib.Path) -> Header:
    """A folder's header."""
    try:
        header = json.loads((folder / FILE).read_bytes())
        version = int(header["version"])
    except (FileNotFoundError, NotADirectoryError):
        raise StoreError(f"{folder} holds no study: it has no {FILE}.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(f"{folder / FILE} is damaged: {error!r}.") from None
    if version > VERSION:
        raise StoreError(
            f"{folder} is in format version {version}, and this release reads up to {VERSION}. "
            "Upgrade somatize-jax."
        )
    return header


def refuse_another(folder: pathlib.Path, stored: Header, ours: Header) -> None:
    """Raise if the folder's scores could not be compared with ours."""
    for key, wanted in ours.items():
        if (found := stored.get(key)) != wanted:
            if key == "space":
                found, wanted = (f"\n{space_of(header)}\n" for header in (stored, ours))
            elif key == "static":
                names = [knob["name"] for knob in ours["space"]]
                found, wanted = ([names[at] for at in header[key]] for header in (stored, ours))
            label = "objectives and goals" if key == "objectives" else key
            raise StoreError(
                f"{folder} was made with {label} {found}, not {wanted}, so their scores cannot be "
                "compared. Use the same, or another folder."
            )


def space_of(header: Header) -> Space:
    """The space that a header describes."""
    return Space(map(_rebuilt, header["space"]))


def _knob(knob: Knob) -> Header:
    slot = knob.slot
    own = {"options": slot.option_names} if slot.options else {"scale": slot.scale}
    step = {"step": knob.step} if slot.stepped else {}
    bounds = {"low": knob.low, "high": knob.high, "default": knob.default, "when": slot.when}
    return {"name": slot.name, "kind": slot.kind} | own | step | bounds


def _rebuilt(stored: Header) -> Knob:
    if stored["kind"] == "choice":
        knob = listed(stored["name"], list(map(notation.read, stored["options"])))
    else:
        fields = (stored[key] for key in ("name", "kind", "low", "high"))
        knob = ranged(*fields, log=False, scale=stored["scale"], step=stored.get("step"))  # type: ignore[misc]
    when = tuple((parent, tuple(values)) for parent, values in stored["when"])
    bounds = {key: stored[key] for key in ("low", "high", "default")}
    return dataclasses.replace(knob, slot=dataclasses.replace(knob.slot, when=when), **bounds)
