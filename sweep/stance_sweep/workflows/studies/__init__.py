"""Name, create and resume studies."""
