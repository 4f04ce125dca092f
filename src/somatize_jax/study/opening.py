"""Opening a study's record, and bringing it into line with the space that is searched now."""

import pathlib

import numpy as np

from somatize_jax.errors import SpaceError, StoreError
from somatize_jax.space import Space
from somatize_jax.store import header as headers
from somatize_jax.store import spaces
from somatize_jax.store.journal import FileJournal, Journal
from somatize_jax.store.state import Entry
from somatize_jax.trials.hints import WarmStart
from somatize_jax.trials.rules import StoppingRules
from somatize_jax.trials.table import TrialTable


class NewKnobError(StoreError, SpaceError):
    """A space cannot go on from a folder's trials, since it has a new knob with no default."""


def journal_in(folder: pathlib.Path, space: Space, rules: StoppingRules) -> FileJournal:
    """The journal of a folder that exists, read as a search of this space under these rules."""
    journal = headers.open_journal(folder, headers.read(folder))
    adapt(journal.table, space, rules)
    return journal


def adapt(table: TrialTable, space: Space, rules: StoppingRules) -> None:
    """Make a table that has only been read from its folder that of the present search."""
    table.objectives, table.constraints = rules.objectives, rules.constraints
    if space != table.space or not table.size:
        table.points.switch(space)
    table.points.space = space  # an equal one from the folder lacks its objects


def refuse_unknown_values(table: TrialTable) -> None:
    """Raise if earlier trials would have a knob whose value in them nothing gives."""
    points, fills = table.points, table.points.fills()
    for position, slot in enumerate(table.space.layout):
        known = any(slot.name in space.layout.positions for space in points.spaces)
        if known or slot.name in fills:
            continue
        active = np.count_nonzero(~np.isnan(points.numbers(np.arange(table.size))[:, position]))
        if active:
            raise NewKnobError(
                f"the knob {slot.name!r} is new, and {active:,} trials ran without it. Give it "
                "default=, the value that it had in them."
            )


def declare(journal: Journal, space: Space) -> int:
    """Inside `write`: a space's number in the record. It is given one if it has none."""
    points = journal.table.points
    if space not in points.spaces:
        journal.append({"do": "space", "number": len(points.spaces)} | spaces.for_json(space))
    return points.spaces.index(space)


def stored_warm_start(entry: Entry | None, table: TrialTable) -> WarmStart | None:
    """The warm start that a journal's entry holds."""
    if not entry:
        return None
    try:
        return WarmStart.from_json(
            entry["trials"], table.points.spaces[entry["space"]], table.space
        )
    except (ValueError, LookupError, TypeError) as error:
        raise StoreError(f"the journal's warm start is damaged: {error!r}.") from None
