"""Makes loops over lists faster, without changing what they compute."""
