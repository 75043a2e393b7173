"""`fix`: train a classifier against a shortcut, and save it."""
