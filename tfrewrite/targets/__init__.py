"""What a model must suit. Each module here is one target."""
