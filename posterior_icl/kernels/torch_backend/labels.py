"""The kernels for labels."""
