"""What is known of a graph before it runs: shapes, constants, counters and variables."""
