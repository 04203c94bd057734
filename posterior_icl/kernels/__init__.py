"""The hot loops, once in numba and once in torch, behind one interface."""
