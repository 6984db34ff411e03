"""Computes on strings as bytes, which TFLite's builtins can do. docs/text.md describes the design."""
