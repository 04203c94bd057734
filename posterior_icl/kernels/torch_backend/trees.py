"""The kernels for trees."""
