"""Turns a model over a whole sequence into one over a few frames, with explicit states."""
