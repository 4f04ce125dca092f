"""A search space over a pipeline of estimators.

`graph` holds the nodes, their edges and their knobs, and makes the objective that `Study.run`
optimises. `running` fits and scores the nodes.
"""

from somatize_jax.declare.flow import Node
from somatize_jax.graph.graph import Graph

__all__ = ["Graph", "Node"]
