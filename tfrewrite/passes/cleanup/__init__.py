"""Tidies a graph: dead code, facts, and the names that users rely on."""
