"""Gaussian process regression in float32, for `Sampler.gp`. It all runs inside a kernel.

`covariance` is the prior, `fitting` learns its hyperparameters, `acquisition` scores candidates
under the posterior, and `feasibility` models the constraints. The notation follows Rasmussen and
Williams, "Gaussian Processes for Machine Learning" (2006).
"""
