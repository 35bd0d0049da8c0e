"""Looks into any Keras model, runs it under observation, and copies it."""
