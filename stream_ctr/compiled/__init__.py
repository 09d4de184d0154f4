"""How kernels are compiled, and the few machine operations they build on."""
