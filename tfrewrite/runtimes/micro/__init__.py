"""TFLite Micro: what it has, and its interpreter."""
