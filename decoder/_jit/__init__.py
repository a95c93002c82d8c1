"""How kernels are compiled and cached, and the machine operations that numba lacks."""
