"""Measurements of speed and size. Each file says how to run it."""
