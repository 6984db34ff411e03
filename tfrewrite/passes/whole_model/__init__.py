"""Changes that no single op's rule can make, since they span the whole model."""
