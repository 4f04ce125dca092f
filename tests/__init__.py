"""A package of its own, since some of the peers install one named `tests`."""
