"""Brings all control flow into While and If."""
