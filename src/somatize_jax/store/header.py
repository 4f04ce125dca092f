"""`study.json`: what every score in a folder has in common, so that they can be compared."""

import dataclasses
import json
import math
import os
import pathlib
from typing import Any

from somatize_jax._util import notation
from somatize_jax.errors import StoreError
from somatize_jax.pruner.curves import Scoring
from somatize_jax.space import Space
from somatize_jax.space.knob import Knob, listed, ranged
from somatize_jax.store import files, journal
from somatize_jax.trials.objectives import Objectives
from somatize_jax.trials.rules import StoppingRules
from somatize_jax.trials.table import TrialTable

VERSION = 1
FILE = "study.json"
Header = dict[str, Any]

_REQUIRED = "kind", "space", "objectives", "watch", "score", "steps", "budget"


def describe(space: Space, rules: StoppingRules, sweep: Header | None = None) -> Header:
    """The header of a study or, given what else must stay the same, of a sweep."""
    objectives = rules.objectives
    header = {
        "version": VERSION,
        "kind": "sweep" if sweep else "study",
        "space": list(map(_knob, space.knobs)),
        "objectives": list(zip(objectives.names, objectives.goals, strict=True)),
        "watch": objectives.watched_name,
        "score": rules.scoring,
        "steps": rules.steps,
        "budget": rules.budget and str(rules.budget),
    }
    return json.loads(json.dumps(header | (sweep or {})))


def establish(folder: pathlib.Path, header: Header) -> None:
    """Make a folder a store with this header, or raise if it is a store with another."""

    def create() -> None:
        if FILE not in os.listdir(folder):  # which sees past what NFS has cached
            _refuse_orphans(folder)
            (folder / journal.FILE).touch()
            text = json.dumps(header, indent=1, allow_nan=False) + "\n"
            files.replace(folder / FILE, lambda file: file.write(text.encode()))

    with files.explained(folder):
        if not (folder / FILE).exists():
            folder.mkdir(parents=True, exist_ok=True)
            files.FileLock(folder, "journal").hold(create, math.inf)
    refuse_another(folder, read(folder), header)


def read(folder: pathlib.Path) -> Header:
    """A folder's header."""
    path = folder / FILE
    with files.explained(path):
        if not path.exists():
            _refuse_orphans(folder)
            raise StoreError(f"{folder} holds no study: it has no {FILE}.")
        text = path.read_bytes()
    try:
        header = json.loads(text)
        version = int(header["version"])
        if version <= VERSION and (missing := [key for key in _REQUIRED if key not in header]):
            raise KeyError(missing[0])
        if version <= VERSION and not isinstance(header["steps"], int | None):
            raise ValueError(f"steps cannot be {header['steps']!r}")
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(f"{path} is damaged: {error!r}.") from None
    if version > VERSION:
        raise StoreError(
            f"{folder} is in format version {version}, and this release reads up to {VERSION}. "
            "Upgrade somatize-jax."
        )
    return header


def new_table(folder: pathlib.Path, header: Header) -> TrialTable:
    """An empty table for the trials that a header is about."""
    try:
        objectives = Objectives.of(header["objectives"], header["watch"])
        space = Space(map(_rebuilt, header["space"]))
        return TrialTable(space, objectives, Scoring.read(header["score"]))
    except (ValueError, LookupError, TypeError) as error:
        raise StoreError(f"{folder / FILE} is damaged: {error!r}.") from None


def refuse_another(folder: pathlib.Path, stored: Header, ours: Header) -> None:
    """Raise if the folder's scores could not be compared with ours."""
    for key, wanted in ours.items():
        found, advice = stored.get(key), "Use the same, or another folder."
        if found == wanted:
            continue
        if key == "space":
            found, wanted = (f"\n{new_table(folder, each).space}\n" for each in (stored, ours))
        elif key == "static":
            names = [knob["name"] for knob in ours["space"]]
            found, wanted = ([names[at] for at in each[key]] for each in (stored, ours))
        elif key == "budget" and str(found).startswith(f"{wanted}:from:"):
            advice = f"Give the budget min_steps={str(found).rpartition(':')[2]} to go on with it."
        label = "objectives and goals" if key == "objectives" else key
        raise StoreError(
            f"{folder} was made with {label} {found}, not {wanted}, so their scores cannot be "
            f"compared. {advice}"
        )


def _refuse_orphans(folder: pathlib.Path) -> None:
    """Raise if a folder with no header holds trials, which nothing then says the meaning of."""
    for path in (folder / journal.FILE, folder / "checkpoint.npz"):
        if path.is_file() and path.stat().st_size and not (folder / FILE).exists():
            raise StoreError(
                f"{folder / FILE} is missing, so the trials in {path.name} could be of any search. "
                "Put it back, or use another folder."
            )


def _knob(knob: Knob) -> Header:
    slot = knob.slot
    own = {"options": slot.option_names} if slot.options else {"scale": slot.scale}
    step = {"step": knob.step} if slot.stepped else {}
    bounds = {"low": knob.low, "high": knob.high, "default": knob.default, "when": slot.when}
    return {"name": slot.name, "kind": slot.kind} | own | step | bounds


def _rebuilt(stored: Header) -> Knob:
    if stored["kind"] == "choice":
        knob = listed(stored["name"], list(map(notation.read, stored["options"])))
    elif stored["kind"] in ("real", "int"):
        fields = (stored[key] for key in ("name", "kind", "low", "high"))
        knob = ranged(*fields, log=False, scale=stored["scale"], step=stored.get("step"))  # type: ignore[misc]
    else:
        raise ValueError(f"{stored['kind']!r} is no kind of knob")
    when = tuple((int(parent), tuple(values)) for parent, values in stored["when"])
    bounds = {key: stored[key] for key in ("low", "high", "default")}
    return dataclasses.replace(knob, slot=dataclasses.replace(knob.slot, when=when), **bounds)
