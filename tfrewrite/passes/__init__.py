"""The rewrites. Each knows the IR and what its target can do, and never a target's name."""
