"""Residual blocks and their parts."""
