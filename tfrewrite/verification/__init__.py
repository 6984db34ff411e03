"""Runs the original and the result on the same inputs, and compares their answers."""
