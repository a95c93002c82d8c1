"""The `native` backend: a CPU engine written in numba."""
