"""Workarounds for faults of the TFLite converter and of LiteRT."""
