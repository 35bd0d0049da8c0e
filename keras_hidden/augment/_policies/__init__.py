"""Policies as data, their magnitudes, and the layers that apply them."""
