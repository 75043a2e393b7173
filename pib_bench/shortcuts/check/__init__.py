"""`check`: test a trained classifier for a shortcut."""
