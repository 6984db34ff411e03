"""Turns a float flatbuffer into an integer one, loops and variables included."""
