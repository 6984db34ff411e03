"""From a user's files to a module, and back."""
