"""Settings and the flag grammar. Nothing here imports TensorFlow."""
