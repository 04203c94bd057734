"""The kernels for processes."""
