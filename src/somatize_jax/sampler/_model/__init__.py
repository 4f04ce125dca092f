"""What the guided samplers share.

`guided` is their base class, and `generational` adds a state that evolves. They read a history as
`observations`, work in the unit `cube`, and learn from `failures` where not to look. `batches`
proposes several points at once, and `linalg` factors a covariance.
"""
