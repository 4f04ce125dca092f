"""Spaces that are declared on the model."""

from somatize_jax.declare.search import search
from somatize_jax.declare.searchable import Searchable

__all__ = ["Searchable", "search"]
