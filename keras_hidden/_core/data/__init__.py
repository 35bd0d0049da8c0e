"""Reads the user's data and labels, samples them, and streams them in tf.data."""
