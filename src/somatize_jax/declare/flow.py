"""`a >> b` and `b | c`: how nodes are wired, before they are a graph."""

from typing import Any, NamedTuple


class Wiring:
    """Gives a class `>>`, which feeds one into another, and `|`, which sets two side by side."""

    __slots__ = ()

    def __rshift__(self, other: Any) -> "Flow":
        return Flow.of(self).then(Flow.of(other))

    def __rrshift__(self, other: Any) -> "Flow":
        return Flow.of(other).then(Flow.of(self))

    def __or__(self, other: Any) -> "Flow":
        return Flow.of([self, other])

    def __ror__(self, other: Any) -> "Flow":
        return Flow.of([other, self])


class Node(Wiring):
    """Wraps any object, such as a scikit-learn estimator, to wire it or give it an id."""

    def __init__(self, model: Any, id: str | None = None) -> None:
        self.model, self.id = model, id or type(model).__name__


class Edges(NamedTuple):
    """Some nodes and their edges, with those that take the input and those that give the output."""

    nodes: list[Any]
    links: list[tuple[Any, Any]]
    heads: list[Any]
    tails: list[Any]


class Flow(Wiring):
    """An expression of nodes."""

    def __init__(self, edges: Edges) -> None:
        self.edges = edges

    @classmethod
    def of(cls, part: Any) -> "Flow":
        """A flow, a node, or a list of those side by side."""
        if isinstance(part, Flow):
            return part
        if not isinstance(part, list | tuple):
            return cls(Edges([part], [], [part], [part]))
        each = [cls.of(one).edges for one in part]
        return cls(
            Edges(*([item for edges in each for item in edges[field]] for field in range(4)))
        )

    def then(self, other: "Flow") -> "Flow":
        """This flow, feeding another."""
        a, b = self.edges, other.edges
        joins = [(tail, head) for tail in a.tails for head in b.heads]
        return Flow(Edges(a.nodes + b.nodes, a.links + b.links + joins, a.heads, b.tails))
