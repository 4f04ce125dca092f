"""How the library runs on JAX: its device, its compiler options, and idioms for kernels."""
