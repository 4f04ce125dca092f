"""`study.json`: what every score in a folder has in common, so that they can be compared."""

import json
import math
import os
import pathlib
from typing import Any

from somatize_jax.errors import StoreError
from somatize_jax.pruner.curves import Scoring
from somatize_jax.space import Space
from somatize_jax.store import files, journal, spaces
from somatize_jax.trials.constraints import Constraints
from somatize_jax.trials.objectives import Objectives
from somatize_jax.trials.rules import StoppingRules
from somatize_jax.trials.table import TrialTable

VERSION = 2
FILE = "study.json"
Header = dict[str, Any]

_REQUIRED = "kind", "space", "objectives", "watch", "score", "steps", "budget"
_SINCE_FORMAT_1: Header = {"rules": [], "constraints": {}}
_FREE_IN_A_STUDY = "space", "rules", "budget", "constraints"


def describe(space: Space, rules: StoppingRules, sweep: Header | None = None) -> Header:
    """The header of a study or, given what else must stay the same, of a sweep."""
    objectives = rules.objectives
    header = {
        "version": VERSION,
        "kind": "sweep" if sweep else "study",
        **spaces.for_json(space),
        "objectives": list(zip(objectives.names, objectives.goals, strict=True)),
        "watch": objectives.watched_name,
        "score": rules.scoring,
        "steps": rules.steps,
        "budget": rules.budget and str(rules.budget),
        "constraints": rules.constraints.for_json(),
    }
    return json.loads(json.dumps(header | (sweep or {})))


def establish(folder: pathlib.Path, header: Header) -> None:
    """Make a folder a store with this header, or raise if it is a store with another."""

    def create() -> None:
        if FILE not in os.listdir(folder):  # which sees past what NFS has cached
            _refuse_orphans(folder)
            (folder / journal.FILE).touch()
            _write(folder, header)

    with files.explained(folder):
        if not (folder / FILE).exists():
            folder.mkdir(parents=True, exist_ok=True)
            files.FileLock(folder, "journal").hold(create, math.inf)
    refuse_another(folder, read(folder), header)


def read(folder: pathlib.Path) -> Header:
    """A folder's header, with the fields of today's format whatever its version."""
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
    return header | {key: x for key, x in _SINCE_FORMAT_1.items() if key not in header}


def migrate(folder: pathlib.Path) -> None:
    """With the journal's lock held: bring a folder up to today's format, before writing to it.

    Every entry of format 1 means the same in format 2, so only the header changes, and that in one
    rename. A kill leaves a whole store of one format or the other.
    """
    header = read(folder)
    if header["version"] < VERSION:
        _write(folder, header | {"version": VERSION})


def open_journal(folder: pathlib.Path, header: Header) -> journal.FileJournal:
    """A folder's journal, not yet read, as a search of the space that it began with."""
    return journal.FileJournal(folder, new_table(folder, header), lambda: migrate(folder))


def latest_journal(folder: pathlib.Path) -> tuple[Header, journal.FileJournal]:
    """A folder's header and its journal, read as the search that last ran in it."""
    header = read(folder)
    opened = open_journal(folder, header)
    settings, table = opened.read(lambda: opened.state.settings), opened.table
    if settings.get("space"):
        table.points.switch(table.points.spaces[settings["space"]])
    if "constraints" in settings:
        table.constraints = Constraints.of(settings["constraints"])
    return header, opened


def new_table(folder: pathlib.Path, header: Header) -> TrialTable:
    """An empty table for the trials that a header is about."""
    try:
        objectives = Objectives.of(header["objectives"], header["watch"])
        scoring, constraints = Scoring.read(header["score"]), Constraints.of(header["constraints"])
        return TrialTable(spaces.rebuilt(header), objectives, scoring, constraints)
    except (ValueError, LookupError, TypeError) as error:
        raise StoreError(f"{folder / FILE} is damaged: {error!r}.") from None


def refuse_another(folder: pathlib.Path, stored: Header, ours: Header) -> None:
    """Raise if the folder's scores could not be compared with ours."""
    is_sweep = stored["kind"] == "sweep"
    for key, wanted in ours.items():
        found, advice = stored.get(key), "Use the same, or another folder."
        if found == wanted or key == "version" or (key in _FREE_IN_A_STUDY and not is_sweep):
            continue
        if key == "space":
            advice = "Use the same, or another folder with this one as warm_start=."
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


def _write(folder: pathlib.Path, header: Header) -> None:
    text = json.dumps(header, indent=1, allow_nan=False) + "\n"
    files.replace(folder / FILE, lambda file: file.write(text.encode()))


def _refuse_orphans(folder: pathlib.Path) -> None:
    """Raise if a folder with no header holds trials, which nothing then says the meaning of."""
    for path in (folder / journal.FILE, folder / "checkpoint.npz"):
        if path.is_file() and path.stat().st_size and not (folder / FILE).exists():
            raise StoreError(
                f"{folder / FILE} is missing, so the trials in {path.name} could be of any search. "
                "Put it back, or use another folder."
            )
