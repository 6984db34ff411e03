"""Fixed shapes and narrow integers, for the targets that have no others."""
