"""Replaces ops that would block conversion, or convert and then answer wrongly."""
