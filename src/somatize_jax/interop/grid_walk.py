"""Covering a grid in an Optuna study, whose space is known only as the objective asks for it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple


class Choice(NamedTuple):
    """One `suggest` of a trial."""

    name: str
    level: float  # in Optuna's internal form
    levels: tuple[float, ...]  # all that the grid has for it, in the order in which to try them


Path = Sequence[Choice]


@dataclasses.dataclass
class Node:
    """The ended trials that began with the same choices, as a tree.

    Attributes:
        children: By the name and the level of the next choice.
        done: Whether every point that begins so has been tried.
    """

    children: dict[tuple[str, float], "Node"] = dataclasses.field(default_factory=dict)
    visits: int = 0
    done: bool = False

    def add(self, path: Path) -> None:
        """Take in a trial that has ended."""
        nodes = [self]
        for name, level, _ in path:
            nodes.append(nodes[-1].children.setdefault((name, level), Node()))
        # One that gave up where others went on says nothing of what lies beyond.
        nodes[-1].done |= not nodes[-1].children
        for node, (name, _, levels) in zip(nodes[-2::-1], path[::-1], strict=True):
            node.done = all(node.child(name, level).done for level in levels)
        for node in nodes:
            node.visits += 1

    def child(self, name: str, level: float) -> "Node":
        """The trials that went on with a choice."""
        return self.children.get((name, level)) or Node()

    def done_with(self, running: list[Path]) -> bool:
        """Whether it would be `done` if some trials ended where they now are."""
        going_on = [path for path in running if path]
        if self.done or not going_on:
            return self.done or (bool(running) and not self.children)
        name, _, levels = going_on[0][0]
        return all(self.child(name, x).done_with(_after(going_on, name, x)) for x in levels)

    def next_level(
        self, so_far: Path, name: str, levels: Sequence[float], running: list[Path]
    ) -> float:
        """For a trial that has come `so_far`: the least tried level that leads to a new point."""
        node = self
        for earlier, level, _ in so_far:
            node, running = node.child(earlier, level), _after(running, earlier, level)

        def cost(level: float) -> tuple[bool, bool, int]:
            child, within = node.child(name, level), _after(running, name, level)
            return child.done, child.done_with(within), child.visits + len(within)

        return min(levels, key=cost)


def _after(paths: list[Path], name: str, level: float) -> list[Path]:
    """The rest of each path that starts with a choice."""
    return [path[1:] for path in paths if path and path[0][:2] == (name, level)]
