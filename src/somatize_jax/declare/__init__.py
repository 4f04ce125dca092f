"""Spaces that are declared on the model, beside the attributes that they set.

`search(...)` leaves a marker on a class or an object. `searchable` collects the markers into a
`Space`, and writes a point's values back. `flow` lets such objects be wired into a `Graph`.
"""

from somatize_jax.declare.search import search
from somatize_jax.declare.searchable import Searchable

__all__ = ["Searchable", "search"]
