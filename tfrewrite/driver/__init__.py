"""Takes a model through the stages, derives its status, and decides what is written."""
