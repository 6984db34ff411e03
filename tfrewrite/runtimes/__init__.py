"""The tools that convert, compile and run a model. Their work is done in child processes."""
