"""Removes what nothing needs."""
