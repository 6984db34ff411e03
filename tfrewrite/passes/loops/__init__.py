"""Fits loops to the way LiteRT runs them."""
