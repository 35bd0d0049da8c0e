"""Layers that change the kernels of another, or add a penalty on it."""
