"""A search space over a pipeline."""

from somatize_jax.declare.flow import Node
from somatize_jax.graph.graph import Graph

__all__ = ["Graph", "Node"]
