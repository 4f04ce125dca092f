"""Nodes and edges, and the knobs that they add up to."""

import copy
import graphlib
from collections.abc import Callable, Mapping
from typing import Any

from somatize_jax.declare import searchable
from somatize_jax.declare.flow import Flow, Node
from somatize_jax.declare.search import Search, usual
from somatize_jax.errors import GraphError
from somatize_jax.graph import running
from somatize_jax.space import Space
from somatize_jax.study import LiveTrial, Study, events


class Graph:
    """A pipeline of nodes, each with `fit`, and with `transform` or `predict`."""

    def __init__(self, flow: Any) -> None:
        edges = Flow.of(flow).edges
        self.nodes: dict[str, Any] = {}
        """Each node by its id."""
        for node in edges.nodes:
            name, model = (
                (node.id, node.model) if isinstance(node, Node) else (type(node).__name__, node)
            )
            if self.nodes.setdefault(name, model) is not model:
                raise GraphError(
                    f'two nodes have the id {name!r}. Give one another: Node(model, id="...").'
                )
            if isinstance(model, type) or not hasattr(model, "fit"):
                raise GraphError(
                    f"node {name!r} must be an instance with a fit method, not {model!r}."
                )
        self._knobs = {name: searchable.declared(model) for name, model in self.nodes.items()}
        self._edges = {(self._id(a), self._id(b)): True for a, b in edges.links}
        self._optional: dict[str, tuple[str, str]] = {}
        self._order(self._edges)
        self.search_space()

    @classmethod
    def somatize(cls, flow: Any) -> "Graph":
        """The graph of an expression such as `scaler >> (pca | kernel) >> svm`."""
        return cls(flow)

    def optional(self, source: Any, target: Any) -> "Graph":
        """Make an edge a knob, named `edge:source->target`. An edge that is not there is added."""
        edge = self._id(source), self._id(target)
        self._order(self._edges | {edge: True})
        self._edges.setdefault(edge, True)
        self._optional["edge:{}->{}".format(*edge)] = edge
        return self

    def search_space(self) -> Space:
        """Every node's knobs as `id.name`, and then the optional edges."""
        space = Space()
        for name, knobs in self._knobs.items():
            space = space.merge(searchable.space_of(knobs), prefix=name)
        for knob in self._optional:
            space = space.choice(knob, [True, False])
        return space

    def apply_params(self, params: Mapping[str, Any]) -> None:
        """Write values onto the live nodes, and keep or cut the optional edges."""
        space = self.search_space()
        for knob, value in params.items():
            space.knobs[space.layout.position(knob)].number(value)
        for name, model in self.nodes.items():
            knobs = self._knobs[name]
            held = (
                model.get_params()
                if hasattr(model, "get_params")
                else {k: getattr(model, k) for k in knobs}
            )
            values = {
                k: usual(space, f"{name}.{k}") for k in knobs if isinstance(held.get(k), Search)
            }
            values |= {k: params[f"{name}.{k}"] for k in knobs if f"{name}.{k}" in params}
            searchable.configure(model, searchable.values_of(knobs, values))
        self._edges |= {
            edge: params[knob] for knob, edge in self._optional.items() if knob in params
        }

    def fit(self, x: Any, y: Any = None) -> "Graph":
        """Fit the live nodes, each on what the nodes before it make of `x`."""
        self.apply_params({})
        running.fit(self.nodes, self._inputs(), x, y)
        return self

    def predict(self, x: Any) -> Any:
        """What the last node makes of `x`."""
        return running.predict(self.nodes, self._inputs(), x)

    def study(self, name: str = "tune", **settings: Any) -> Study:
        """A `Study` of this graph, to `run` on some data."""
        return Study(name=name, graph=self, **settings)

    def objective(
        self,
        train: Any,
        held_out: Any,
        metrics: Mapping[str, Callable[[Any, Any], float] | None],
        tell: Callable[[events.Event], Any],
    ) -> Callable[[LiveTrial], Any]:
        """What `Study.run` optimises: fresh copies fitted on `train`, and scored on `held_out`."""
        for name, pair in (("train", train), ("eval", held_out)):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise GraphError(f"{name} must be a pair (x, y), not {type(pair).__name__}.")
        running.refuse_unscorable(self.nodes, metrics)

        def objective(trial: LiveTrial) -> Any:
            fresh = copy.copy(self)
            fresh.nodes, fresh._edges = running.fresh(self.nodes), dict(self._edges)
            fresh.apply_params(trial.params)
            return running.run(fresh.nodes, fresh._inputs(), trial, train, held_out, metrics, tell)

        return objective

    def _id(self, node: Any) -> str:
        wanted = node.model if isinstance(node, Node) else node
        for name, model in self.nodes.items():
            if model is wanted or (isinstance(node, str) and name == node):
                return name
        raise GraphError(f"{node!r} is not one of the nodes {list(self.nodes)}.")

    def _order(self, edges: Mapping[tuple[str, str], bool]) -> list[str]:
        before = {name: [a for a, b in edges if b == name] for name in self.nodes}
        try:
            order = list(graphlib.TopologicalSorter(before).static_order())
        except graphlib.CycleError as error:
            raise GraphError(f"the nodes {error.args[1]} feed one another in a ring.") from None
        if len(last := [name for name in order if all(a != name for a, _ in edges)]) != 1:
            raise GraphError(f"a graph ends in one node, and this one ends in {last}. Join them.")
        return order

    def _inputs(self) -> running.Inputs:
        """The nodes that the last one needs, in order. One with every edge cut skips a stage."""
        inputs: running.Inputs = {}
        for name in self._order(self._edges):
            feeders = {a: kept for (a, b), kept in self._edges.items() if b == name}
            bypass = list(dict.fromkeys(source for a in feeders for source in inputs[a]))
            inputs[name] = [a for a, kept in feeders.items() if kept] or bypass or [None]
        needed: set[str | None] = {name}
        for name in reversed(inputs):
            needed.update(inputs[name] if name in needed else ())
        return {name: sources for name, sources in inputs.items() if name in needed}
