"""Gaussian process regression in float32. Everything here runs inside a kernel."""
