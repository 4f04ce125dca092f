"""Random numbers and shuffles that kernels build on splitmix64."""
