"""`evaluate`: from a model to an entry."""
