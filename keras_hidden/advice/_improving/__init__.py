"""Searches for the techniques that help a model, and confirms them."""
