"""Layers that drop activations."""
