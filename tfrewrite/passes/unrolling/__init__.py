"""Removes loops and branches, for delegates and NPUs that have none."""
