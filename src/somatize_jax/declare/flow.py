"""`a >> b` and `b | c`: how nodes are wired, before `Graph` makes a pipeline of them."""

import dataclasses


class Wiring:
    """Gives a class `>>`, which feeds one into another, and `|`, which sets two side by side."""

    __slots__ = ()

    def __rshift__(self, other: object) -> "Flow":
        return _in_series(flow_of(self), flow_of(other))

    def __rrshift__(self, other: object) -> "Flow":
        return _in_series(flow_of(other), flow_of(self))

    def __or__(self, other: object) -> "Flow":
        return flow_of([self, other])

    def __ror__(self, other: object) -> "Flow":
        return flow_of([other, self])


class Node(Wiring):
    """Wraps any object, such as a scikit-learn estimator, to wire it or give it an id.

    Args:
        model: An object with `fit`, and with `transform` or `predict`.
        id: What its knobs' names start with. By default, the name of its class.

    Examples:
        >>> from sklearn.svm import SVC
        >>> from somatize_jax import Graph, search
        >>> Graph(Node(SVC(C=search(0.1, 10.0)), id="svm")).search_space().names()
        ['svm.C']
    """

    def __init__(self, model: object, id: str | None = None) -> None:
        self.model = model
        self.id = id or type(model).__name__


@dataclasses.dataclass(eq=False)
class Flow(Wiring):
    """An expression of nodes."""

    nodes: list[object]
    edges: list[tuple[object, object]]
    heads: list[object]  # the nodes that take the input
    tails: list[object]  # the nodes that give the output


def flow_of(part: object) -> Flow:
    """A flow, a node, or a list of those side by side."""
    if isinstance(part, Flow):
        return part
    if not isinstance(part, list | tuple):
        return Flow([part], [], [part], [part])
    flows = [flow_of(each) for each in part]
    return Flow(
        [node for flow in flows for node in flow.nodes],
        [edge for flow in flows for edge in flow.edges],
        [head for flow in flows for head in flow.heads],
        [tail for flow in flows for tail in flow.tails],
    )


def _in_series(a: Flow, b: Flow) -> Flow:
    joins = [(tail, head) for tail in a.tails for head in b.heads]
    return Flow(a.nodes + b.nodes, a.edges + b.edges + joins, a.heads, b.tails)
